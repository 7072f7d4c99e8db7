"""Ordinary least squares and ridge regression."""

import dataclasses
from functools import partial

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jnn.classic.backend import cond, run_solver
from jnn.classic.features import as_features
from jnn.classic.linalg import cholesky, cholesky_solve, solve_triangular
from jnn.classic.linear_model import Linear
from jnn.classic.moments import centred, scatter
from jnn.core.arrays import AnyArray, column_names, float_type, is_concrete, namespace, real_array
from jnn.core.checks import known_true, require_finite, require_positive

_TYPICAL_SQUARE = 1e-2
"""The squared norm of a typical feature, once it is scaled and centred."""


class Regression(Linear):
    """A linear or ridge regression, as `linear_regression` returns it.

    >>> fitted = linear_regression([[1, 2], [2, 4], [3, 6]], [5, 10, 15])
    >>> fitted.weights.round(9).tolist(), int(fitted.rank)
    ([1.0, 2.0], 1)
    """

    rank: Int[AnyArray, ""]
    """The numerical rank of the centred features. With a ridge penalty, the number of features."""

    def predict(self, x: ArrayLike) -> Float[AnyArray, "rows *outputs"]:
        """Predicts the targets, x · weights + bias.

        Args:
            x: Examples of shape (rows, features).

        Returns:
            Predictions of shape (rows,) or (rows, outputs), like the training targets.

        >>> linear_regression([1, 2, 3], [3, 5, 7]).predict([10]).round(9).tolist()
        [21.0]
        """
        return self.scores(x)


def linear_regression(
    x: ArrayLike, y: ArrayLike, ridge: float = 0.0, use_bias: bool = True
) -> Regression:
    """Fits least squares, or ridge regression (Hoerl and Kennard 1970), to each column of `y`.

        minimise ‖xw + b − y‖² + ridge · ‖w‖²

    Well-conditioned problems are solved by the normal equations with iterative refinement, and
    others by QR. Rank-deficient ones get the minimum-norm solution. It computes in float64 if `x`
    is float64, or if float32 would round `y`.

    Args:
        x: Examples of shape (rows, features), or a DataFrame. A vector is one feature.
        y: Targets of shape (rows,) or (rows, outputs).
        ridge: The strength of the L2 penalty. The bias is not penalised.
        use_bias: Whether to fit the intercept b. If False, it is 0.

    Returns:
        A `Regression` with `weights` of shape (features,) or (features, outputs).

    >>> fitted = linear_regression([1, 2, 3], [3, 5, 7])
    >>> fitted.weights.round(12).tolist(), float(fitted.bias.round(12))
    ([2.0], 1.0)
    """
    x, y, columns = as_features(x), real_array("y", y), column_names(x)
    if y.shape[:1] != (len(x),):
        raise ValueError(f"x has {len(x):,} rows, but y has shape {y.shape}")
    require_finite("y", y)
    if y.ndim > 2:
        raise ValueError(f"y must have shape (rows,) or (rows, outputs), not {y.shape}")
    if penalised := not known_true(ridge == 0):
        require_positive("ridge, unless it is 0,", ridge)
    if is_concrete(x, y, ridge) and _needs_float64(np.asarray(y)):
        x = np.asarray(x, np.float64)
    fitted = run_solver(_fit, x, y, ridge if penalised else None, use_bias)
    return dataclasses.replace(fitted, columns=columns)


def _needs_float64(y: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return float_type(y) == np.float64 and bool((y.astype(np.float32) != y).any())


@partial(jax.jit, static_argnames="use_bias")
def _fit(x: AnyArray, y: AnyArray, ridge: float | None, use_bias: bool) -> Regression:
    xp = namespace(x)
    targets = y.reshape(len(y), -1).astype(x.dtype)
    # Scaling before centring equalises the columns' rounding errors. A power of two scales exactly.
    exponents = xp.frexp(xp.maximum(x.max(0), -x.min(0)) * len(x) ** 0.5)[1]
    scale = xp.ldexp(xp.ones((), x.dtype), exponents)[:, None]
    (a, a_mean), (b, b_mean) = (
        centred(m) if use_bias else (m, xp.zeros_like(m[0])) for m in (x / scale.T, targets)
    )
    if len(x) <= x.shape[1]:
        weights, rank = (
            _minimum_norm(a, b, scale) if ridge is None else _wide_ridge(a * scale.T, b, ridge)
        )
    else:
        penalty = None if ridge is None else xp.sqrt(xp.asarray(ridge, x.dtype)) / scale[:, 0]
        weights, rank = _tall(a, b, scale, penalty)
    bias = b_mean - (a_mean * scale[:, 0]) @ weights
    converged = xp.isfinite(weights).all()
    return Regression(weights.reshape(-1, *y.shape[1:]), bias.reshape(y.shape[1:]), converged, rank)


def _tall(
    a: AnyArray, b: AnyArray, scale: AnyArray, penalty: AnyArray | None
) -> tuple[AnyArray, AnyArray]:
    """Returns the weights and the rank, for more rows than features."""
    xp, width = namespace(a), a.shape[1]
    squares = xp.zeros(width, a.dtype) if penalty is None else penalty**2
    gram = scatter(a)[0] + xp.diag(squares)
    # A constant feature is all zeros here. Any positive diagonal entry gives it a weight of 0.
    is_constant = gram.diagonal() == 0
    gram += xp.diag(is_constant.astype(a.dtype) * _TYPICAL_SQUARE)
    inverse = cholesky_solve(cholesky(gram), xp.eye(width, dtype=a.dtype))

    def by_normal_equations() -> tuple[AnyArray, AnyArray]:
        """With iterative refinement, as accurate as QR on well-conditioned data, and faster."""
        w = inverse @ (b.T @ a).T
        for _ in range(2):
            w += inverse @ (((b - a @ w).T @ a).T - squares[:, None] * w)
        return w / scale, (~is_constant).sum(dtype=xp.int32)

    def by_qr() -> tuple[AnyArray, AnyArray]:
        joined = xp.hstack([a, b])
        if penalty is not None:
            joined = xp.vstack([joined, xp.pad(xp.diag(penalty), ((0, 0), (0, b.shape[1])))])
        r, rotated = xp.split(xp.linalg.qr(joined, mode="r")[:width], [width], axis=1)
        direct = solve_triangular(r, rotated) / scale
        if penalty is not None:
            return direct, xp.int32(width)
        minimum_norm, rank = _minimum_norm(r, rotated, scale)
        return xp.where(rank == width, direct, minimum_norm), rank

    # Each refinement shrinks the error by about eps × condition. A failed Cholesky gives NaN.
    condition = xp.linalg.norm(inverse, 1) * xp.maximum(xp.linalg.norm(gram, 1), _TYPICAL_SQUARE)
    return cond(condition * xp.finfo(a.dtype).eps < 1e-3, by_normal_equations, by_qr)


def _minimum_norm(a: AnyArray, b: AnyArray, scale: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the least-squares weights of minimum norm in the unscaled features, and the rank."""
    xp = namespace(a)
    u, singular, vt = xp.linalg.svd(a, full_matrices=False)
    kept = singular > 2 * xp.finfo(a.dtype).eps * (2 * singular[0] + a.shape[1] ** 0.5)
    coordinates = xp.where(kept[:, None], u.T @ b / singular[:, None], 0)
    # Solve (V·scale)ᵀ w = coordinates. QR is accurate on badly scaled rows if they are sorted.
    order = xp.argsort(-scale[:, 0])
    q, r = xp.linalg.qr((vt.T * scale * kept[None])[order])
    along = solve_triangular(r + xp.diag(~kept), coordinates, transpose=True)
    return (q @ along)[xp.argsort(order)], kept.sum(dtype=xp.int32)


def _wide_ridge(a: AnyArray, b: AnyArray, ridge: float) -> tuple[AnyArray, AnyArray]:
    xp = namespace(a)
    u, singular, vt = xp.linalg.svd(a, full_matrices=False)
    gains = singular / (singular**2 + xp.asarray(ridge, a.dtype))
    return vt.T @ (gains[:, None] * (u.T @ b)), xp.int32(a.shape[1])
