"""Sequence memory through asymmetric couplings, which have no energy and so are not a `Net`."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jnn.core.checks import require_choice, require_count
from jnn.core.devices import matmul
from jnn.core.memory import require_memory
from jnn.hopfield import bits
from jnn.hopfield.exact import EXACT, whole_product
from jnn.hopfield.nets.base import propagate_nan
from jnn.hopfield.rules.pseudo_inverse import gram_inverse
from jnn.hopfield.states import checked_rows, pack_patterns


def replay(
    patterns: ArrayLike, cues: ArrayLike, steps: int, rule: str = "hebb", cyclic: bool = True
) -> Float[Array, "*batch steps shape"]:
    """Recalls a sequence by synchronous updates under w = (1/N) Σ ξᵘ⁺¹ξᵘᵀ (Amari 1972).

    Args:
        patterns: ±1, of shape (P, *shape). They form the sequence, in order.
        cues: ±1, of shape (*batch, *shape).
        steps: The number of updates.
        rule: `"hebb"` or, for correlated patterns such as pictures, `"pseudo_inverse"`, which
            puts Ξ⁺ in place of Ξᵀ/N.
        cyclic: If true, the last pattern leads back to the first. Otherwise it is a fixed point.

    Returns:
        The state after each update, of shape (*batch, steps, *shape).

    >>> frames = [[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1]]
    >>> replay(frames, frames[0], steps=3).astype(int).tolist() == frames[1:] + frames[:1]
    True
    """
    require_choice("rule", rule, ("hebb", "pseudo_inverse"))
    require_count("steps", steps)
    stored, shape, nan_flag = pack_patterns(patterns)
    rows, batch = checked_rows("cues", cues, shape)
    size, count = math.prod(shape), len(stored)
    require_memory(8 * len(rows) * steps * size, "the states", "ask for fewer steps or cues")
    signs = bits.unpack(stored, size, np.int8)
    gram_inv = gram_inverse(signs.astype(np.float32)) if rule == "pseudo_inverse" else None
    successors = signs[np.append(np.arange(1, count), 0 if cyclic else count - 1)]
    visited = _run_sequence(signs, successors, gram_inv, propagate_nan(rows, nan_flag), steps)
    return visited.reshape(*batch, steps, *shape)


@partial(jax.jit, static_argnames="steps")
def _run_sequence(
    patterns: jax.Array,
    successors: jax.Array,
    gram_inv: jax.Array | None,
    cues: jax.Array,
    steps: int,
) -> jax.Array:
    def step(states: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        m = matmul(states, patterns.T.astype(jnp.float32))
        if gram_inv is None and patterns.size > EXACT:
            fields = whole_product(m, successors, patterns.shape[1])
        else:
            m = m if gram_inv is None else matmul(m, gram_inv)
            fields = matmul(m, successors.astype(jnp.float32))
        return (jnp.where(fields < 0, np.float32(-1), 1),) * 2

    visited = lax.scan(step, cues, length=steps)[1].swapaxes(0, 1)
    return visited + 0 * cues[:, None, :1]  # NaN marks an invalid cue
