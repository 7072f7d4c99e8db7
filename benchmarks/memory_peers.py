"""The same jobs as others would write them."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy.linalg import blas


@jax.jit
def two_energies(patterns: jax.Array, states: jax.Array) -> jax.Array:
    """A sweep as the papers state it: the whole energy with each unit at +1, and at −1."""

    def update(states: jax.Array, unit: jax.Array) -> tuple[jax.Array, None]:
        up, down = ((states.at[:, unit].set(s) @ patterns.T) ** 3 for s in (1, -1))
        return states.at[:, unit].set(jnp.where((up - down).sum(1) >= 0, 1, -1)), None

    return jax.lax.scan(update, states, jnp.arange(states.shape[1]))[0]


@jax.jit
def carried_overlaps(patterns: jax.Array, states: jax.Array) -> jax.Array:
    def update(m: jax.Array, unit: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        column, old = unit
        others = m - jnp.outer(old, column)
        new = jnp.where((3 * others**2 + 1) @ column >= 0, 1.0, -1.0)
        return others + jnp.outer(new, column), new

    return jax.lax.scan(update, states @ patterns.T, (patterns.T, states.T))[1].T


def fused_attention(patterns: np.ndarray, cues: np.ndarray, beta: float) -> np.ndarray:
    queries, stored = (torch.from_numpy(rows)[None, None] for rows in (cues, patterns))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(queries, stored, stored, scale=beta)[0, 0].numpy()


def storkey(patterns: np.ndarray) -> np.ndarray:
    """Pattern by pattern on one triangle, in place, with the growth of w kept as a number."""
    size, growth = patterns.shape[1], 1.0
    w = np.zeros((size, size), np.float32, order="F")
    for pattern in patterns:
        field = blas.ssymv(growth, w, pattern)
        growth *= 1 + 2 / size
        blas.ssyr2(1 / (size * growth), pattern, pattern / 2 - field, a=w, overwrite_a=True)
        np.fill_diagonal(w, 0)
    return growth * (w + w.T)
