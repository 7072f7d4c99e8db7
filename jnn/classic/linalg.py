"""Linear algebra on NumPy or JAX arrays, where the two libraries differ.

SciPy's LAPACK routines are called directly, because on small matrices the checks in its wrappers
take longer than the work. As in JAX, a factorisation that fails gives NaN.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.linalg import get_lapack_funcs

from jnn.core.arrays import AnyArray


def cholesky(matrix: AnyArray) -> AnyArray:
    """Returns the upper triangular U with UᵀU = matrix."""
    if isinstance(matrix, jax.Array):
        return jnp.linalg.cholesky(matrix, upper=True)
    factor, failed = get_lapack_funcs("potrf", (matrix,))(matrix.T, lower=True)
    return factor.T * np.nan if failed else factor.T


def cholesky_solve(upper: AnyArray, b: AnyArray) -> AnyArray:
    """Solves UᵀUx = b."""
    if isinstance(upper, jax.Array):
        return jax.scipy.linalg.cho_solve((upper, False), b)
    return get_lapack_funcs("potrs", (upper,))(upper.T, b, lower=True)[0]


def solve_triangular(upper: AnyArray, b: AnyArray, transpose: bool = False) -> AnyArray:
    """Solves Ux = b, or Uᵀx = b."""
    if isinstance(upper, jax.Array):
        return jax.scipy.linalg.solve_triangular(upper, b, trans=int(transpose))
    x, failed = get_lapack_funcs("trtrs", (upper,))(upper.T, b, lower=True, trans=not transpose)
    return x * np.nan if failed else x


def invert_triangular(upper: AnyArray) -> AnyArray:
    """Returns U⁻¹."""
    if isinstance(upper, jax.Array):
        return solve_triangular(upper, jnp.eye(len(upper), dtype=upper.dtype))
    inverse, failed = get_lapack_funcs("trtri", (upper,))(upper.T, lower=True)
    return inverse.T * np.nan if failed else inverse.T


def leading_eigenpairs(matrix: AnyArray, count: int) -> tuple[AnyArray, AnyArray]:
    """Returns a symmetric matrix's largest eigenvalues, descending, and their vectors as rows."""
    size = len(matrix)
    if isinstance(matrix, jax.Array):
        values, vectors = jnp.linalg.eigh(matrix)
    elif not np.isfinite(matrix).all():
        values, vectors = matrix[0] * np.nan, matrix * np.nan
    elif 6 * count <= size:
        subset = size - count, size - 1
        values, vectors = scipy.linalg.eigh(matrix.T, subset_by_index=subset, check_finite=False)
    else:
        values, vectors = scipy.linalg.eigh(matrix.T, driver="evd", check_finite=False)
    return values[::-1][:count], vectors.T[::-1][:count]


def batched_solver(matrices: AnyArray, ridge: AnyArray) -> Callable[[AnyArray], AnyArray]:
    """Factors the positive definite `matrices + diag(ridge)`, and returns a solver for them.

    `matrices` has shape (batch, n, n). `ridge` and the right-hand sides have shape (batch, n).
    """
    if isinstance(matrices, jax.Array):
        upper = cholesky(
            matrices + ridge[:, None] * jnp.eye(ridge.shape[1], dtype=ridge.dtype)[None]
        )
        return lambda vectors: cholesky_solve(upper, vectors[..., None])[..., 0]
    is_many = len(matrices) > 5 * matrices.shape[1]
    matrices = matrices.transpose(1, 2, 0).copy().transpose(2, 0, 1) if is_many else matrices.copy()
    np.einsum("bii->bi", matrices)[...] += ridge
    if is_many:
        return _solver_across_the_batch(matrices.transpose(1, 2, 0))
    potrf, potrs = get_lapack_funcs(("potrf", "potrs"), (matrices,))
    for matrix in matrices:
        if potrf(matrix.T, lower=True, clean=False, overwrite_a=True)[1]:
            matrix[...] = np.nan
    return lambda vectors: np.array(
        [potrs(m.T, v, True)[0] for m, v in zip(matrices, vectors, strict=True)]
    )


def _solver_across_the_batch(lower: np.ndarray) -> Callable[[AnyArray], AnyArray]:
    """Cholesky's algorithm in place on (n, n, batch), which beats LAPACK on many tiny matrices."""
    for j in range(len(lower)):
        column = lower[j:, j]
        column -= np.einsum("ikb,kb->ib", lower[j:, :j], lower[j, :j])
        column /= np.sqrt(column[0])

    def solve(vectors: AnyArray) -> np.ndarray:
        x = np.array(vectors.T, order="C")
        for j, entry in enumerate(x):
            entry /= lower[j, j]
            x[j + 1 :] -= lower[j + 1 :, j] * entry
        for j in reversed(range(len(x))):
            x[j] /= lower[j, j]
            x[:j] -= lower[j, :j] * x[j]
        return x.T

    return solve
