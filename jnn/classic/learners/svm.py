"""Support vector machines (Cortes and Vapnik 1995)."""

import itertools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from jnn.classic.backend import map_blocks, run_compiled, run_solver
from jnn.classic.features import as_features
from jnn.classic.kernels import KERNELS, Kernel
from jnn.classic.labels import Classes, ClassWeights, encode_labels, row_costs
from jnn.classic.linear_model import affine_map
from jnn.classic.solvers.one_vs_one import solve_pairs
from jnn.core.arrays import AnyArray, ColumnNames, column_names, namespace
from jnn.core.checks import (
    host_or_traced,
    is_concrete,
    require_choice,
    require_count,
    require_positive,
)
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record, static

_KERNEL_VALUES_AT_ONCE = {False: 2**23, True: 2**16}
"""By whether it runs in NumPy, whose temporaries should stay in the cache."""
_SCORES_AT_ONCE = 2**24
_BYTES_PER_PAIR = 8000
"""The overhead of one pair's Python objects and small arrays."""


class Machine(Record):
    """A support vector machine, as `svm` returns it.

    It holds one binary classifier for each pair of classes (one-vs-one), in the order (0, 1),
    (0, 2), …, (1, 2), …. With two classes, the arrays have no axis of pairs.

    >>> fitted = svm([0, 1, 3, 4], ["a", "a", "b", "b"], "linear", c=100)
    >>> fitted.support_vectors.tolist(), fitted.coefficients.round(6).tolist()
    ([[1.0], [3.0]], [-0.5, 0.5])
    """

    support: Int[AnyArray, " vectors"]
    """The indices of the training rows that are support vectors."""
    support_vectors: Float[AnyArray, "vectors features"]
    """Those rows."""
    coefficients: Float[AnyArray, "vectors *pairs"]
    """The dual coefficients yᵢαᵢ."""
    bias: Float[AnyArray, "*pairs"]
    """The intercept of each pair's decision function."""
    weights: Float[AnyArray, "features *pairs"] | None
    """The primal weights if the kernel is linear, and otherwise None."""
    kernel: Kernel
    """The kernel function, with its `gamma`, `degree` and `offset`."""
    classes: Classes
    """The sorted labels. `classes[i]` is the label of class i."""
    converged: bool
    """Whether the solver reached its tolerance on every pair."""
    columns: ColumnNames = static(default=None)
    """The column names of the training DataFrame, by which later frames are matched."""

    def scores(self, x: ArrayLike) -> Float[AnyArray, "rows *pairs"]:
        """Computes the decision function of each pair of classes, Σᵢ yᵢαᵢ k(xᵢ, x) + bias.

        Args:
            x: Examples of shape (rows, features).

        Returns:
            Scores of shape (rows,) for two classes, and otherwise (rows, pairs). A score is
            positive for the second class of its pair, and ±1 on the margins.

        >>> svm([0, 2], ["a", "b"], "linear").scores([0, 3]).round(3).tolist()
        [-1.0, 2.0]
        """
        x = as_features(x, self.support_vectors.shape[1], self.columns)
        if self.weights is not None:
            return affine_map(x, self.weights, self.bias)
        run = run_compiled if callable(self.kernel.kind) else run_solver
        return run(_kernel_scores, x.astype(self.support_vectors.dtype), self)

    def predict(self, x: ArrayLike) -> Shaped[AnyArray, " rows"]:
        """Predicts the class that wins the most one-vs-one votes. A tie goes to the first.

        Args:
            x: Examples of shape (rows, features).

        Returns:
            Labels of shape (rows,), of the same type as the training labels.

        >>> svm([0, 2], ["a", "b"], "linear").predict([0, 3]).tolist()
        ['a', 'b']
        """
        x = as_features(x, self.support_vectors.shape[1], self.columns)
        size = max(1, _SCORES_AT_ONCE // np.size(self.bias))
        parts = (self._vote(x[i : i + size]) for i in range(0, len(x), size))
        xp, winners = host_or_traced(*parts)
        return self.classes[xp.concatenate(winners)]

    def _vote(self, x: AnyArray) -> AnyArray:
        xp, (scores,) = host_or_traced(self.scores(x))
        count = len(self.classes)
        # For each class, the columns of its pairs, and whether it is the second in them.
        order = np.argsort(_pairs(count).ravel(), kind="stable").reshape(count, -1)
        second_wins = scores.reshape(len(scores), -1) > 0
        wins = xp.take(second_wins, order // 2, axis=1) == (order % 2 == 1)[None]
        return wins.sum(2).argmax(1)


@jax.jit
def _kernel_scores(x: AnyArray, machine: Machine) -> AnyArray:
    xp, kernel = namespace(x), machine.kernel.against(machine.support_vectors)

    def of_rows(rows: AnyArray) -> AnyArray:
        sums = kernel(rows) @ machine.coefficients
        return sums + xp.broadcast_to(machine.bias, sums.shape)

    at_once = _KERNEL_VALUES_AT_ONCE[xp is np] // len(machine.support_vectors)
    return map_blocks(of_rows, x, max(256, at_once))


def svm(
    x: ArrayLike,
    y: ArrayLike,
    kernel: str | Callable[[Array, Array], Array] = "rbf",
    c: float = 1.0,
    gamma: float | None = None,
    degree: int = 3,
    offset: float = 0.0,
    class_weights: ClassWeights = None,
    tolerance: float = 1e-4,
    max_rounds: int = 10_000,
) -> Machine:
    """Fits a soft-margin support vector machine (Cortes and Vapnik 1995).

        minimise ½‖w‖² + c · Σᵢ max(0, 1 − yᵢ(⟨w, φ(xᵢ)⟩ + b))

    The kernel is k(a, b) = ⟨φ(a), φ(b)⟩, and the bias is not penalised. More than two classes are
    fitted one-vs-one. It cannot run under `jit` or `vmap`, but the fitted model can.

    Args:
        x: Examples of shape (rows, features), or a DataFrame. A vector is one feature.
        y: Labels of shape (rows,): numbers or text.
        kernel: `"linear"`, `"polynomial"` = (γ⟨a, b⟩ + offset)^degree, `"rbf"` = exp(−γ‖a − b‖²),
            or a JAX function from (m, features) and (n, features) to the (m, n) kernel matrix.
        c: The inverse of the regularisation strength, as scikit-learn's `C`.
        gamma: γ of the RBF or polynomial kernel. By default 1/(features × the variance of `x`).
        degree: The degree of the polynomial kernel.
        offset: The constant term of the polynomial kernel, as scikit-learn's `coef0`.
        class_weights: A dict from labels to a factor on their `c`, or `"balanced"` for factors
            inversely proportional to the class frequencies.
        tolerance: The largest violation of the optimality (KKT) conditions at which to stop.
        max_rounds: The limit on the working sets that a solver tries, for each pair. If it is
            reached, `converged` is False; a linear SVM first tries an interior-point method.

    Returns:
        A `Machine` with `support_vectors` of shape (vectors, features), and their `coefficients`.

    >>> svm([0, 1, 3, 4], ["a", "a", "b", "b"], "linear", c=100).support.tolist()
    [1, 2]
    """
    if not is_concrete(x, y, c, gamma):
        raise ValueError(
            "svm cannot run under jit or vmap, as its number of support vectors varies"
        )
    x, columns = np.asarray(as_features(x)), column_names(x)
    classes, labels = encode_labels(y, len(x))
    assert isinstance(classes, Classes)
    function = _checked_kernel(x, kernel, gamma, degree, offset)
    require_positive("c", c)
    require_positive("tolerance", tolerance)
    require_count("max_rounds", max_rounds)
    _require_memory_for_pairs(x, len(classes), kernel == "linear")
    costs = np.asarray(row_costs(c, class_weights, classes, labels))

    pairs = _pairs(len(classes))
    of_class = [np.flatnonzero(labels == label) for label in range(len(classes))]
    members = [np.sort(np.concatenate([of_class[a], of_class[b]])) for a, b in pairs]
    solved = solve_pairs(x, np.asarray(labels), costs, members, function, tolerance, max_rounds)
    solutions, weights = zip(*solved, strict=True)
    supports = [
        rows[s.coefficients[: len(rows)] != 0] for rows, s in zip(members, solutions, strict=True)
    ]
    support = np.unique(np.concatenate(supports))
    coefficients = np.zeros((len(support), len(pairs)), x.dtype)
    for column, rows, solution in zip(coefficients.T, supports, solutions, strict=True):
        column[np.searchsorted(support, rows)] = solution.coefficients[solution.coefficients != 0]
    bias = np.array([solution.bias for solution in solutions], x.dtype)
    if not np.isfinite(bias).all():
        raise ValueError("the kernel's values are not finite; scale the features, or lower gamma")

    pair_axis = 0 if len(pairs) == 1 else slice(None)
    primal = np.stack(weights, 1)[:, pair_axis].astype(x.dtype) if kernel == "linear" else None
    converged = all(solution.converged for solution in solutions)
    return Machine(
        support,
        x[support],
        coefficients[:, pair_axis],
        bias[pair_axis],
        primal,
        function,
        classes,
        converged,
        columns,
    )


def _checked_kernel(
    x: np.ndarray,
    kind: str | Callable[[Array, Array], Array],
    gamma: float | None,
    degree: int,
    offset: float,
) -> Kernel:
    kind = "polynomial" if kind == "poly" else kind
    if not callable(kind):
        require_choice("kernel", kind, KERNELS)
    for name, is_unused in {
        "gamma": gamma is not None and kind not in ("polynomial", "rbf"),
        "degree": degree != 3 and kind != "polynomial",
        "offset": offset != 0 and kind != "polynomial",
    }.items():
        if is_unused:
            raise ValueError(f"the kernel {kind!r} has no {name}; leave it out, or choose another")
    if gamma is None:
        gamma = 1 / (x.shape[1] * float(x.var()) or 1) if kind in ("polynomial", "rbf") else 1
    require_positive("gamma", gamma)
    require_count("degree", degree)
    return Kernel(kind, degree, float(gamma), float(offset), x.mean(0, float).astype(x.dtype))


def _require_memory_for_pairs(x: np.ndarray, classes: int, is_linear: bool) -> None:
    """Assumes that every row is a support vector, as nearly all are with many classes."""
    pairs = classes * (classes - 1) // 2
    # Predicting copies the coefficients to the device, and a linear machine stacks its weights.
    each = _BYTES_PER_PAIR + x.itemsize * len(x) * (2 - is_linear) + 20 * x.shape[1] * is_linear
    require_memory(
        pairs * each + 32 * len(x) * classes,
        f"an SVM for each of the {pairs:,} pairs of {classes:,} classes",
        "use logistic_regression, which fits all classes at once",
    )


def _pairs(classes: int) -> np.ndarray:
    return np.array(list(itertools.combinations(range(classes), 2)))
