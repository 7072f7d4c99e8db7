"""Optimisation problems as nets, whose energy is the problem's own cost."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jnn.core.arrays import AnyArray
from jnn.core.checks import host_or_traced, is_concrete
from jnn.core.devices import on_device
from jnn.hopfield.exact import as_pair
from jnn.hopfield.nets.from_weights import (
    HostWeights,
    Weights,
    as_square,
    checked_matrix,
    entries_of,
    require_not_tiny,
    require_symmetric,
)
from jnn.hopfield.nets.labelled import (
    LabelledNet,
    Labels,
    is_graph,
    matrix_of_graph,
    matrix_of_terms,
)
from jnn.hopfield.types import MatrixLike, Scalar

if TYPE_CHECKING:
    import networkx

_EXACT_REACH = 2.0**43
"""Fields are exact while a row's L1 norm, times its number of weights, stays below this."""
_MAX_DECIMALS = 4


def from_qubo[Label: Hashable](q: MatrixLike | Mapping[tuple[Label, Label], float]) -> LabelledNet:
    """A QUBO problem as a net, whose energy is xᵀqx for the bits x = (s + 1)/2 (Lucas 2014).

    Coefficients are kept beyond float32, so that a large penalty does not round a small cost away.

    Args:
        q: A square matrix, which may be triangular or sparse, or a dict `{(u, v): coefficient}`
            with any labels, in which `(v, v)` is a linear term.

    Returns:
        A `LabelledNet` for `anneal`. Its `to_labels` gives the bits of a state by their labels.

    >>> from jnn.hopfield import energy
    >>> energy(from_qubo([[-1, 3], [0, -2]]), [[-1, -1], [1, -1], [-1, 1], [1, 1]]).tolist()
    [0.0, -1.0, -2.0, 0.0]
    >>> from_qubo({("a", "a"): -1, ("a", "b"): 3, ("b", "b"): -2}).to_labels([-1, 1])
    {'a': 0, 'b': 1}
    """
    if is_graph(q) or hasattr(q, "to_qubo"):
        raise TypeError(
            f"q must be a matrix or a dict, not a {type(q).__name__}; "
            "give a graph to from_max_cut, and a dimod model to jnn.AnnealingSampler"
        )
    q, labels = matrix_of_terms(q) if isinstance(q, Mapping) else (q, None)
    pairs, diagonal = _off_and_on_diagonal("q", q)
    pairs, scale = pairs + pairs.T, 1.0
    if is_concrete(diagonal):
        require_not_tiny("q", pairs, diagonal)
        # Biases are sums of penalties that nearly cancel in a field, and float32 would lose costs.
        scale = _fixed_point_scale(pairs, np.asarray(diagonal))
        pairs, diagonal = np.rint(scale * pairs), scale * diagonal
    offset = pairs.sum() / 8 + diagonal.sum() / 2
    return _problem_net("q", -pairs, -pairs.sum(1) - 2 * diagonal, offset, labels, scale)


def from_max_cut(
    adjacency: "MatrixLike | networkx.Graph", weight: str | None = "weight"
) -> LabelledNet:
    """A Max-Cut problem as a net, whose energy is minus the weight of the cut.

    The cut is the set of edges between the +1 and the −1 units (Barahona et al. 1988).

    Args:
        adjacency: A networkx graph, or a symmetric matrix, which may be sparse, as
            `jnn.data.read_graph` gives it. Self-loops are ignored.
        weight: The attribute that holds the weights of a networkx graph's edges. An edge without
            it weighs 1, and with None all do.

    Returns:
        A `LabelledNet` for `anneal`. Its `to_labels` gives each node's side in a state.

    >>> from jnn.hopfield import energy
    >>> float(energy(from_max_cut([[0, 3], [3, 0]]), [1, -1]))
    -3.0
    """
    labels = None
    if is_graph(adjacency):
        adjacency, labels = matrix_of_graph(adjacency, weight)
    elif isinstance(adjacency, Mapping):
        raise TypeError("adjacency must be a matrix or a graph; make one with networkx.Graph")
    elif weight != "weight":
        raise ValueError("weight names an attribute of a networkx graph; a matrix holds its own")
    edges, loops = _off_and_on_diagonal("adjacency", adjacency)
    if is_concrete(loops):
        require_symmetric("adjacency", edges, "if it lists each edge once, add its transpose")
    return _problem_net("adjacency", -2 * edges, None, -edges.sum() / 4, labels)


def max_exact_scale(pairs: HostWeights, diagonal: np.ndarray) -> float:
    """The largest power of two by which a problem can be multiplied, and still add exactly."""
    reach = (abs(pairs).sum(1) + abs(diagonal)).max() * max(1, (pairs != 0).sum(1).max())
    return 2.0 ** np.floor(np.log2(_EXACT_REACH / max(reach, 1e-17)))


def _fixed_point_scale(pairs: HostWeights, diagonal: np.ndarray) -> float:
    """A power of ten that makes the coefficients whole, or else as many bits as there is room for.

    The first keeps ties exact and the numbers small, which lets an engine use narrow types.
    """
    entries = entries_of(pairs)

    def is_whole(scale: float) -> bool:
        scaled = (scale * values for values in (diagonal, entries))
        return all((abs(np.rint(each) - each) <= 1e-14 * abs(each)).all() for each in scaled)

    if is_whole(1):
        return 1.0
    most = max(1.0, max_exact_scale(pairs, diagonal))
    powers = (10.0**decimals for decimals in range(1, _MAX_DECIMALS + 1))
    return next((scale for scale in powers if scale <= most and is_whole(scale)), most)


def _off_and_on_diagonal(name: str, matrix: MatrixLike) -> tuple[Weights, AnyArray]:
    matrix = as_square(name, matrix)
    if scipy.sparse.issparse(matrix):
        diagonal = matrix.diagonal().astype(float)
        return matrix.astype(float) - scipy.sparse.diags_array(diagonal), diagonal
    xp, (matrix,) = host_or_traced(matrix)
    matrix = matrix.astype(float)
    return matrix - xp.diag(matrix.diagonal()), matrix.diagonal()


def _problem_net(
    name: str,
    four_w: Weights,
    four_bias: AnyArray | None,
    offset: Scalar,
    labels: Labels | None,
    scale: float = 1.0,
) -> LabelledNet:
    """`four_w` and `four_bias` are scaled by 4, to keep integers whole. All carry `scale`."""
    couplings = checked_matrix(name, four_w, four_bias)
    xp, (divisor, offset) = host_or_traced(couplings.divisor, offset)
    constant = 8 * divisor * offset
    pair = as_pair(constant) if xp is np else jnp.stack([constant, 0]).astype(jnp.float32)
    divisor = on_device(np.float32(4 * scale) * divisor)
    couplings = dataclasses.replace(couplings, divisor=divisor, constant=pair)
    return LabelledNet(couplings, None, (couplings.size,), None, names=labels)
