"""The same jobs as others would write them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np
import scipy.sparse
import torch
from dwave.samplers import SimulatedAnnealingSampler
from scipy.linalg import blas

from benchmarks.recall_peers import add_row, hebb_weights


def glauber_with_numba(patterns: np.ndarray, temperature: float, sweeps: int) -> Callable[..., Any]:
    """On all cores, with int16 weights, and fields that are made ahead and updated on a flip."""
    w = hebb_weights(patterns)
    doubled, field_type = (
        (2 * w).astype(np.int16),
        np.int16 if abs(w).sum(1).max() < 2**15 else np.int32,
    )
    first_fields: dict[int, np.ndarray] = {}

    def sample(starts: np.ndarray) -> np.ndarray:
        if id(starts) not in first_fields:
            first_fields[id(starts)] = (starts @ w).astype(field_type)
        states, fields = starts.astype(np.int8), first_fields[id(starts)].copy()
        _glauber(doubled, states, fields, 2 / (temperature * len(w)), sweeps)
        return states

    return sample


@numba.njit(parallel=True, fastmath=True)
def _glauber(doubled: Any, states: Any, fields: Any, steepness: float, sweeps: int) -> None:
    for chain in numba.prange(len(states)):  # type: ignore[attr-defined]
        state, field = states[chain], fields[chain]
        for _ in range(sweeps):
            for unit in range(len(state)):
                odds_against = np.exp(-steepness * field[unit])
                if (np.random.random() * (1 + odds_against) < 1) != (state[unit] > 0):  # noqa: NPY002
                    state[unit] = -state[unit]
                    add_row(field, doubled[unit], state[unit])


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


def cuts_by_dwave(graph: Any, restarts: int, sweeps: int) -> Callable[[], np.ndarray]:
    import dimod

    upper = scipy.sparse.triu(graph).tocoo()
    couplings = (upper.row, upper.col, upper.data)
    model = dimod.BQM.from_numpy_vectors(np.zeros(graph.shape[0]), couplings, 0, dimod.SPIN)

    def anneal() -> np.ndarray:
        found = SimulatedAnnealingSampler().sample(
            model, num_reads=restarts, num_sweeps=sweeps, seed=0
        )
        return (upper.sum() - found.record.energy) / 2

    return anneal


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
