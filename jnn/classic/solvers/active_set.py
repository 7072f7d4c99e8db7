"""A primal-dual active-set method (Hintermüller, Ito and Kunisch 2002) for a two-class SVM.

It solves the dual problem of `smo`, in NumPy. Each step guesses which coefficients β are free,
that is, strictly between their bounds, and solves a linear system that puts those rows on the
margin. Coefficients that overshoot a bound are then fixed there, and the rows that most violate
the KKT conditions are freed. The system is damped while the guess is still changing.

With few support vectors this ends in about ten steps, and compiles nothing. It has no guarantee of
convergence, so it gives up early, and another solver takes over.
"""

import numpy as np
from scipy.linalg.blas import dsymv, dsyrk
from scipy.linalg.lapack import dposv

from jnn.classic.kernels import Kernel
from jnn.classic.solvers.smo import MAX_FULL_KERNEL_ROWS, Box, Solution

_MAX_STEPS, _MAX_LINEAR_STEPS = 100, 20
"""The solver that takes over must compile, unless the kernel is linear."""
_MIN_LINEAR_FEATURES = 8
"""At most features + 1 rows end up free. With only a few, the guesses tend to cycle."""
_MAX_UNCACHED_FEATURES = 256
"""With more features, and too many rows to cache K, compiled SMO is faster."""
_FIRST_ROWS_PER_CLASS = 32
_FIRST_DAMPING, _MIN_DAMPING = 0.5, 1e-11
"""Relative to the variance of the first rows in the kernel's feature space."""
_LINEAR_TOLERANCE = 1e-8
"""As exact as the interior-point method, so that the result does not depend on which one ran."""


def solve_active_set(
    x: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    kernel: Kernel,
    tolerance: float,
    max_steps: int,
) -> tuple[Solution, np.ndarray | None] | None:
    """Returns the dual solution and, for a linear kernel, the weights. None if it gives up."""
    rows, features = x.shape
    can_cache = rows <= MAX_FULL_KERNEL_ROWS
    if kernel.kind != "linear":
        if callable(kernel.kind) or not can_cache:
            return None
        gram = _CachedGram(x.astype(float, copy=False), kernel)
        found = _solve(gram, signs, costs, tolerance, min(max_steps, _MAX_STEPS))
        return None if found is None else (found, None)
    if features < _MIN_LINEAR_FEATURES or (features > _MAX_UNCACHED_FEATURES and not can_cache):
        return None
    origin = kernel.origin.astype(float)
    x = x - origin
    found = _solve(
        _CachedGram(x, kernel) if can_cache and rows < 2 * features else _LinearGram(x),
        signs,
        costs,
        min(tolerance, _LINEAR_TOLERANCE),
        min(max_steps, _MAX_LINEAR_STEPS),
        # With more, the classes overlap, which suits the interior-point method.
        max_support=3 * (_FIRST_ROWS_PER_CLASS + features),
    )
    if found is None:
        return None
    weights = found.coefficients @ x
    return found._replace(bias=found.bias - origin @ weights), weights


class _LinearGram:
    """The matrix K = xxᵀ, which is never formed."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x

    def select(self, rows: np.ndarray) -> np.ndarray:
        """Returns K[rows, rows], in Fortran order. Only its lower triangle need be valid."""
        self.selected = self.x.take(rows, 0)
        return dsyrk(1, self.selected.T, trans=True, lower=True)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Returns vector · K[rows], for the rows that were selected last."""
        return self.x.dot(vector.dot(self.selected))

    def times_all(self, beta: np.ndarray) -> np.ndarray:
        """Returns Kβ, where β is 0 for every row that was never selected."""
        return self.x.dot(beta.dot(self.x))


class _CachedGram:
    """The same for any kernel. A row of K is computed when it is first selected."""

    def __init__(self, x: np.ndarray, kernel: Kernel) -> None:
        self.x, self.rows_of = x, kernel.against(x)
        self.cache, self.count = np.empty((len(x), len(x))), 0
        self.places = np.full(len(x), -1)

    def select(self, rows: np.ndarray) -> np.ndarray:
        if len(new := rows[self.places[rows] < 0]):
            first, self.count = self.count, self.count + len(new)
            self.cache[first : self.count] = self.rows_of(self.x[new])
            self.places[new] = np.arange(first, self.count)
        self.selected = self.cache.take(self.places[rows], 0)
        return self.selected.take(rows, 1).T

    def times(self, vector: np.ndarray) -> np.ndarray:
        return vector.dot(self.selected)

    def times_all(self, beta: np.ndarray) -> np.ndarray:
        return beta[self.places.argsort()[-self.count :]].dot(self.cache[: self.count])


def _solve(
    gram: _LinearGram | _CachedGram,
    signs: np.ndarray,
    costs: np.ndarray,
    tolerance: float,
    max_steps: int,
    max_support: float = np.inf,
) -> Solution | None:
    box = Box.of(signs, costs)
    beta, free = np.zeros(len(signs)), _nearest_the_boundary(gram.x, signs)
    residual, ones = right_sides = np.array([signs, np.ones(len(signs))])
    # The direction in which each coefficient can leave its bound, or 0 if it is free.
    inward = signs.copy()
    inward[free] = 0
    damping, scale = _FIRST_DAMPING, 0.0
    for step in range(max_steps):
        # Solve block · move + bias = residual, with the bias for which Σβ becomes 0.
        block, count = gram.select(free), len(free)
        scale = scale or _variance(block)
        block.ravel("F")[:: count + 1] += damping * scale
        _, solved, failed = dposv(block, right_sides.take(free, 1).T, True, True, True)
        if failed:
            return None
        total, total_per_bias = ones[:count].dot(solved).tolist()
        bias = (total + ones.dot(beta)) / total_per_bias
        old = beta[free]
        wanted = old + solved.dot((1, -bias))
        beta[free] = allowed = np.minimum(np.maximum(wanted, box.lowest[free]), box.highest[free])
        residual -= gram.times(allowed - old)

        # Other rows are judged at the unclipped solution, to which the bias belongs.
        overshoot, errors = allowed - wanted, residual - bias
        kept = free[overshoot == 0]
        if len(kept) < count:
            errors += gram.times(overshoot)
        violations = inward * errors
        inward[free] = np.sign(overshoot)
        entering = (violations > tolerance / 2).nonzero()[0]
        if len(entering) > (room := max(_FIRST_ROWS_PER_CLASS, len(kept))):
            entering = entering[violations[entering].argpartition(-room)[-room:]]
        changed = count - len(kept) + len(entering)

        if not len(kept) or (not changed and np.abs(errors[free]).max() <= tolerance / 2):
            snapped = _snapped(beta, box)  # judged by new residuals, as the updated ones drift
            solution = box.solution(snapped, signs - gram.times_all(snapped), tolerance)
            if solution.converged and abs(ones.dot(beta)) <= 1e-10 * signs.dot(beta):
                return solution
        if not len(kept) + len(entering):
            entering = (inward * (residual - bias)).argsort()[-8:]
        # The damping falls faster as the guess settles, and slower with time, which ends cycles.
        factor = min(2, max(0.05, (1.2 + step / 15) * changed / count)) if changed else 1e-6
        damping = max(_MIN_DAMPING, factor * damping)
        free = np.concatenate((kept, entering))
        inward[entering] = 0
        if np.count_nonzero(beta) + len(entering) > max_support:
            return None
    return None


def _variance(block: np.ndarray) -> float:
    """The variance in feature space of rows with this kernel matrix, from its lower triangle."""
    mean = np.full(len(block), 1 / len(block))
    return block.diagonal().dot(mean) - dsymv(1, block, mean, lower=True).dot(mean)


def _nearest_the_boundary(x: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The rows of each class that lie furthest toward the other class's mean."""
    first, second = (signs < 0).nonzero()[0], (signs > 0).nonzero()[0]
    depths = signs * (x @ (np.where(signs > 0, 1 / len(second), -1 / len(first)) @ x))
    return np.concatenate(
        [rows[depths[rows].argsort()[:_FIRST_ROWS_PER_CLASS]] for rows in (first, second)]
    )


def _snapped(beta: np.ndarray, box: Box) -> np.ndarray:
    """Puts a coefficient on its bound if only rounding keeps it off, as Σβ = 0 can."""
    rounding, far = 1e-13 * np.abs(beta).max(), box.lowest + box.highest
    return np.where(np.abs(beta - far) < rounding, far, beta * (np.abs(beta) > rounding))
