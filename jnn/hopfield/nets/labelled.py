"""Problems whose variables have names: QUBO dicts and networkx graphs."""

import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jnn.core.checks import real_array
from jnn.core.pytrees import static
from jnn.hopfield.nets.base import Net
from jnn.hopfield.nets.from_weights import Weights
from jnn.hopfield.states import checked_rows
from jnn.hopfield.types import MatrixLike

if TYPE_CHECKING:
    import networkx

Labels = tuple[Hashable, ...]


class LabelledNet(Net):
    """The net of an optimisation problem, from `from_qubo` or `from_max_cut`, with its labels.

    Attributes:
        names: The label of each variable, or None if the problem was given as a matrix.

    >>> from jnn.hopfield import from_qubo
    >>> net = from_qubo({("a", "a"): -1, ("a", "b"): 3})
    >>> net.labels, net.to_labels([1, -1])
    (('a', 'b'), {'a': 1, 'b': 0})
    """

    names: Labels | None = static(default=None)

    @property
    def labels(self) -> Sequence[Hashable]:
        """The variable or node of each unit; for a matrix, the number of its row."""
        return range(self.size) if self.names is None else self.names

    def to_labels(self, state: ArrayLike) -> dict[Hashable, int]:
        """Maps each label to its bit, or its side of the cut: 1 where `state` is +1, and else 0."""
        rows, batch = checked_rows("state", state, self.shape)
        if batch:
            raise ValueError(f"to_labels takes one state, such as found.best, not {batch} of them")
        return dict(zip(self.labels, (np.asarray(rows[0]) > 0).astype(int).tolist(), strict=True))

    def from_labels[Label: Hashable](
        self, bits: Mapping[Label, int]
    ) -> tuple[Float[np.ndarray, " units"], Bool[np.ndarray, " units"]]:
        """The `states` and `clamp` for `anneal` that fix these bits. Other units start at −1."""
        units = {label: unit for unit, label in enumerate(self.labels)}
        state, is_given = -np.ones(self.size, np.float32), np.zeros(self.size, bool)
        for label, bit in bits.items():
            if label not in units:
                raise ValueError(f"the problem has no variable {label!r}; see net.labels")
            if bit not in (0, 1):
                raise ValueError(f"the bit of {label!r} must be 0 or 1, not {bit!r}")
            state[units[label]], is_given[units[label]] = 1 if bit else -1, True
        return state, is_given


def matrix_of_terms[Label: Hashable](
    terms: Mapping[tuple[Label, Label], float],
) -> tuple[MatrixLike, Labels]:
    """The matrix and labels of `{(u, v): coefficient}`. Only integer labels are sorted."""
    for pair in terms:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ValueError(
                f"each key of q must be a pair of variables, not {pair!r}; "
                "write a linear term as (v, v)"
            )
    labels: list[Any] = list(dict.fromkeys(label for pair in terms for label in pair))
    if all(isinstance(label, numbers.Integral) for label in labels):
        labels = sorted(map(int, labels))
    entries = ((*pair, coefficient) for pair, coefficient in terms.items())
    return _matrix_of("q", labels, entries), tuple(labels)


def is_graph(value: object) -> bool:
    """Whether it looks like a networkx graph. This does not need networkx to be installed."""
    return all(hasattr(value, name) for name in ("nodes", "edges", "is_directed"))


def matrix_of_graph(graph: "networkx.Graph", weight: str | None) -> tuple[MatrixLike, Labels]:
    """The adjacency matrix and labels, in the order of `graph.nodes`. Parallel edges add up."""
    if graph.is_directed():
        raise ValueError("the graph is directed, and a cut's is not; give graph.to_undirected()")
    edges = graph.edges(data=True)
    if weight not in (None, "weight") and not any(weight in data for *_, data in edges):
        raise ValueError(f"no edge has the attribute {weight!r}; weight=None counts each as 1")
    entries = ((u, v, 1 if weight is None else data.get(weight, 1)) for u, v, data in edges)
    one_way = _matrix_of("the graph", list(graph.nodes), entries)
    return one_way + one_way.T, tuple(graph.nodes)


def dense_or_sparse(matrix: scipy.sparse.sparray) -> Weights:
    """The format in which sweeps are faster. `matrix` lists each pair once."""
    size = matrix.shape[0]
    return matrix.toarray() if 2 * matrix.nnz / size > 40 + size / 20 else matrix


def _matrix_of(
    name: str, labels: Sequence[Hashable], entries: Iterable[tuple[Hashable, Hashable, float]]
) -> Weights:
    if not labels:
        raise ValueError(f"{name} is empty; a problem needs at least one variable")
    units, listed = {label: unit for unit, label in enumerate(labels)}, list(entries)
    values = np.asarray(real_array(name, [value for *_, value in listed]), float)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one number for each pair, not {listed[0][2]!r}")
    if not np.isfinite(values).all():
        u, v, value = listed[np.argmin(np.isfinite(values))]
        raise ValueError(f"{name} holds {value} at {(u, v)!r}; every number must be finite")
    ends = [np.array([units[entry[end]] for entry in listed], int) for end in (0, 1)]
    return dense_or_sparse(scipy.sparse.coo_array((values, ends), (len(labels),) * 2))
