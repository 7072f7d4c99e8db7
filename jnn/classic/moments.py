"""Means and sums of outer products, on which most of the classic learners spend their time."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax

_ROWS_AT_ONCE, _STRIP = 768, 128


def centred(matrix: Array, wanted: bool = True) -> tuple[Array, Array]:
    """The columns less their means, and those means. A second pass removes the first's rounding."""
    mean = jnp.zeros(matrix.shape[1], matrix.dtype)
    for _ in range(2 * wanted):
        left = jnp.ones(len(matrix), matrix.dtype) @ matrix / len(matrix)
        matrix, mean = matrix - left[None], mean + left
    return matrix, mean


def scatter(
    x: Array, origin: Array | None = None, weights: Array | None = None
) -> tuple[Array, Array]:
    """Σ weight · (x − origin)ᵀ(x − origin), and Σ weight · (x − origin), over the rows.

    It computes one triangle, from a few rows at a time, and makes no copy of `x`.
    """
    count, width = x.shape
    parts = -(-count // _ROWS_AT_ONCE)
    size = -(-count // parts)
    roots = jnp.ones(count, x.dtype) if weights is None else jnp.sqrt(weights)
    strips = list(itertools.pairwise([*range(0, width, max(_STRIP, width // 8)), width]))

    def add(part: Array, totals: tuple) -> tuple:
        first = jnp.minimum(part * size, count - size)
        rows, own = (lax.dynamic_slice_in_dim(array, first, size) for array in (x, roots))
        own = jnp.where(first + jnp.arange(size) >= part * size, own, 0)  # the last part overlaps
        rows = own[:, None] * (rows if origin is None else rows - origin[None])
        columns = lax.optimization_barrier(rows.T)
        products = [columns[i:] @ rows[:, i:j] for i, j in strips]
        return jax.tree.map(jnp.add, totals, (products, own @ rows))

    nothing = [jnp.zeros((width - i, j - i), x.dtype) for i, j in strips], jnp.zeros_like(x[0])
    products, total = lax.fori_loop(0, parts, add, nothing)
    lower = jnp.hstack([jnp.pad(strip, ((width - len(strip), 0), (0, 0))) for strip in products])
    return jnp.tril(lower) + jnp.tril(lower, -1).T, total
