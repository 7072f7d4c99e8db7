"""Time sequences, through asymmetric couplings. They have no energy, so they are not a `Net`."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.core.checks import host_or_traced, require_choice, require_count
from jnn.core.devices import matmul
from jnn.core.memory import require_memory
from jnn.hopfield import bits
from jnn.hopfield.pattern_space import whole_product
from jnn.hopfield.states import pack_patterns, pack_states


def replay(
    patterns: Any, cues: Any, steps: int, rule: str = "hebb", cyclic: bool = True
) -> Float[Array, "*batch steps shape"]:
    """The states after each synchronous update under w = (1/N) Σ ξᵘ⁺¹ξᵘᵀ (Amari 1972).

    Each pattern leads to the next, and the last to the first if `cyclic`, or else to itself. For
    patterns that are alike, such as pictures, `rule="pseudo_inverse"` puts Ξ⁺ in place of Ξᵀ/N.

    >>> frames = [[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1]]
    >>> replay(frames, frames[0], steps=3).astype(int).tolist() == frames[1:] + frames[:1]
    True
    """
    require_choice("rule", rule, ("hebb", "pseudo_inverse"))
    require_count("steps", steps)
    stored, shape = pack_patterns(patterns)
    rows, batch = pack_states("cues", cues, shape)
    size, count = math.prod(shape), len(stored)
    require_memory(8 * len(rows) * steps * size, "the states", "ask for fewer steps or cues")
    xp, (spins,) = host_or_traced(bits.spins_like(stored, size))
    unmixing = None
    if rule == "pseudo_inverse":
        with jax.enable_x64():
            wide = spins.astype(np.float64)
            unmixing = xp.linalg.pinv(wide @ wide.T, 1e-12, hermitian=True).astype(np.float32)
    successors = spins[np.append(np.arange(1, count), 0 if cyclic else count - 1)]
    return _play(stored, successors, unmixing, rows, steps).reshape(*batch, steps, *shape)


@partial(jax.jit, static_argnames="steps")
def _play(stored: Any, successors: Any, unmixing: Any, cues: bits.Rows, steps: int) -> jax.Array:
    size = successors.shape[1]

    def step(rows: bits.Rows, _: None) -> tuple[bits.Rows, bits.Rows]:
        m = bits.inner_products(stored.T, rows.T, size)
        if unmixing is None:
            fields = whole_product(successors.T, m, size)
        else:
            fields = matmul(successors.T, matmul(unmixing, m))
        return (bits.pack_rows(fields.T < 0),) * 2

    visited = lax.scan(step, jnp.asarray(cues), length=steps)[1].swapaxes(0, 1)
    return bits.spin_rows(visited.reshape(-1, cues.shape[1]), size)
