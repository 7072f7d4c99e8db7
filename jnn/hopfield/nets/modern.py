"""Modern Hopfield nets, whose patterns and states are real numbers (Ramsauer et al. 2021)."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.core.checks import (
    host_or_traced,
    is_concrete,
    known_true,
    require_choice,
    require_finite,
    require_positive,
)
from jnn.core.devices import aligned, on_device
from jnn.core.pytrees import static
from jnn.hopfield.bits import ceil_div, namespace
from jnn.hopfield.nets.base import AnyNet, Energy, States
from jnn.hopfield.nets.separation import closest_pair
from jnn.hopfield.nets.softmax_update import softmax_update, unit_rows
from jnn.hopfield.states import Shape, checked_patterns

SIMILARITIES = ("euclidean", "dot", "cosine")
_STILL = 1e-5
"""A state has settled when an update moves it by less than this share of its size."""
_SAMPLE = 2048


class Modern(AnyNet, Energy):
    """A modern Hopfield net, as `modern` makes it. An immutable pytree."""

    updates = ("synchronous",)
    is_binary = False

    patterns: Float[Array, "patterns units"]
    origin: Float[Array, " units"]
    """From where distances are expanded into products, so that they do not cancel."""
    beta: Float[Array, ""]
    shape: Shape = static()
    similarity: str = static()
    count: Any = None
    """The number of real patterns, if later rows are padding."""
    has_close_pairs: Any = None
    """Whether two patterns are too close for products in float32 to tell apart; None for no."""
    beta_is_default: bool = static(default=False)

    @property
    def couplings(self) -> Self:  # type: ignore[override]
        return self

    @property
    def sweep_cost(self) -> int:
        return self.patterns.size

    def __repr__(self) -> str:
        return (
            f"Modern(shape={self.shape}, patterns={self.patterns.shape[-2]}, "
            f"beta={self.beta}, similarity={self.similarity})"
        )

    def update(self, states: States, clamp: Any) -> tuple[jax.Array, jax.Array]:
        """The next states, and the energy of these."""
        return softmax_update(self, states, clamp)

    def scaled_energy(self, states: States) -> jax.Array:
        energy = self.update(states, None)[1]
        return jnp.stack([energy, jnp.zeros_like(energy)], -1)

    def is_state(self, states: States) -> jax.Array:
        return jnp.isfinite(states).all(-1)

    def is_unchanged(self, old: States, new: States) -> jax.Array:
        size = abs(new - self.origin[None]).max(1) + 0.01 * abs(new).max(1)
        return abs(new - old).max(1) <= _STILL * size

    def pad_patterns(self, count: int) -> Self:
        padded = np.pad(self.patterns, ((0, count - len(self.patterns)), (0, 0)))
        return dataclasses.replace(self, patterns=padded, count=np.int32(len(self.patterns)))

    def flat_states(self, name: str, states: Any, clamp: Any = None) -> tuple[Any, Any, Shape]:
        rows, clamp, batch = super().flat_states(name, states, clamp)
        if clamp is not None:
            xp = namespace(rows, clamp)
            rows = xp.where(clamp | xp.isfinite(rows), rows, 0)  # NaN may mark what is unknown
        return rows, clamp, batch

    def require_states(self, name: str, rows: Any, batch: Shape) -> None:
        require_finite(name, rows.reshape(batch + self.shape))


def modern(patterns: Any, beta: Any = None, similarity: str = "euclidean") -> Modern:
    """A net that updates ξ ← Σ softmax(β · similarity(x, ξ)) x over its patterns x.

    Each update lowers the energy, where lse(β, ·) = log Σ exp(β ·)/β:

    - `"euclidean"`: the similarity is −½‖x − ξ‖², and E = −lse(β, similarity).
    - `"dot"`: ⟨x, ξ⟩, which makes the update attention; E = ½‖ξ‖² − lse(β, similarity). Long
      patterns capture the cues of short ones.
    - `"cosine"`: E = −lse(β, similarity). Directions and lengths are averaged apart.

    Args:
        patterns: Real numbers, of shape (P, *shape).
        beta: By default 8(ln P + 16)/d², where no two different patterns are closer than d. All
            other patterns then weigh under e⁻¹⁶, even at a quarter of that distance squared.
        similarity: As above.

    Returns:
        A net for `recall`, `retrieve`, `energy` and `trace`.

    >>> from jnn.hopfield import recall
    >>> net = modern([[0.0, 1.0, 2.0], [4.0, 4.0, 0.5]])
    >>> recall(net, [4, 0, 0], clamp=[True, False, False]).states.tolist()
    [4.0, 4.0, 0.5]
    """
    require_choice("similarity", similarity, SIMILARITIES)
    patterns = checked_patterns(patterns)
    require_finite("patterns", patterns)
    xp, (rows,) = host_or_traced(patterns.reshape(len(patterns), -1))
    if xp is np and max(rows.max(), -float(rows.min())) > 1e15:
        raise ValueError("patterns beyond 1e15 overflow float32 when squared; scale them down")
    rows = rows if rows.dtype == np.float32 else rows.astype(np.float32)
    fixed = rows if xp is np else lax.stop_gradient(rows)
    origin = fixed[:: ceil_div(len(rows), _SAMPLE)].mean(0) * (similarity == "euclidean")
    if beta is not None:
        require_positive("beta", beta)
    chosen, is_close = _separation(fixed, origin, beta, similarity)
    own = jax.device_put(aligned(rows, copy=True))
    settings = patterns.shape[1:], similarity, None, is_close, beta is None
    return Modern(own, on_device(origin), on_device(chosen), *settings)


def _separation(rows: Any, origin: Any, beta: Any, similarity: str) -> tuple[Any, Any]:
    """β, and `has_close_pairs`."""
    xp = namespace(rows)
    points = unit_rows(xp, rows) if similarity == "cosine" else rows
    some = points[:: ceil_div(len(rows), _SAMPLE)] - origin[None]
    # About how far rounding moves a score that is computed from products.
    rounding = 2**-23 * xp.sqrt(((some**2).sum(1) * ((some + origin[None]) ** 2).sum(1)).max())
    if beta is not None:
        beta = (np if is_concrete(beta) else jnp).asarray(beta, np.float32)
        blurs = (beta * rounding > 0.01) & (similarity != "dot")
        if known_true(~blurs) or similarity == "dot":
            return beta, None
        if xp is not np:
            return beta, blurs
    bound, found = closest_pair(points)
    if beta is None:
        beta = xp.minimum(8 * (math.log(len(rows)) + 16) / bound, 1e30).astype(np.float32)
    is_close = found < 100 * rounding
    return beta, None if similarity == "dot" or known_true(~is_close) else is_close
