"""Modern Hopfield nets, whose patterns and states are real numbers (Ramsauer et al. 2021)."""

import dataclasses
import math
import numbers
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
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
from jnn.hopfield.bits import ceil_div
from jnn.hopfield.nets.base import RealValued, States
from jnn.hopfield.nets.closest_pair import closest_pair
from jnn.hopfield.nets.separation import (
    Separation,
    is_potential,
    require_separation,
    separated_update,
)
from jnn.hopfield.nets.similarity import unit_rows
from jnn.hopfield.nets.softmax_update import softmax_update
from jnn.hopfield.states import Shape, checked_patterns
from jnn.hopfield.types import Clamp, Scalar

SIMILARITIES = ("euclidean", "dot", "cosine")
SEPARATIONS = {"softmax": None, "sparsemax": 2.0, "entmax": 1.5}
"""The named separation functions, each with its default entmax α."""
_TOLERANCE = 1e-5
"""A state has converged when an update moves it by less than this fraction of its size."""
_SAMPLE = 2048


class Modern(RealValued):
    """A modern Hopfield net, from `modern`. It is an immutable pytree.

    Attributes:
        patterns: The stored patterns, flattened to shape (P, N).
        origin: The point about which squared distances are expanded into dot products, to avoid
            cancellation. Shape (N,).
        beta: The inverse temperature β.
        shape: The shape of one state.
        similarity: `"euclidean"`, `"dot"` or `"cosine"`.
        count: The number of real patterns if later rows are padding, and otherwise None.
        has_close_pairs: Whether two patterns are too close for float32 dot products to tell apart,
            so that distances are computed directly. None means no.
        beta_is_default: Whether β was chosen automatically, in which case `add` chooses it again.
        separation: `"softmax"`, `"sparsemax"`, `"entmax"` or a function.
        alpha: The α of sparsemax or entmax, and otherwise None.

    >>> modern([[0.0, 1.0], [2.0, 3.0]], beta=2.0)
    Modern(shape=(2,), patterns=2, beta=2.0, similarity=euclidean)
    """

    updates = ("synchronous",)

    patterns: Float[Array, "patterns units"]
    origin: Float[Array, " units"]
    beta: Float[Array, ""]
    shape: Shape = static()
    similarity: str = static()
    count: Int[AnyArray, ""] | None = None
    has_close_pairs: Bool[AnyArray, ""] | None = None
    beta_is_default: bool = static(default=False)
    separation: str | Separation = static(default="softmax")
    alpha: float | None = static(default=None)

    @property
    def has_energy(self) -> bool:
        """Weights from a function need not be the gradient of any potential."""
        count = self.patterns.shape[-2]
        return not callable(self.separation) or is_potential(self.separation, count)

    @property
    def sweep_cost(self) -> int:
        return self.patterns.size

    def __repr__(self) -> str:
        name = getattr(self.separation, "__name__", self.separation)
        separation = f", separation={name}" * (name != "softmax" or callable(self.separation))
        alpha = f", alpha={self.alpha}" * (self.separation == "entmax")
        return (
            f"Modern(shape={self.shape}, patterns={self.patterns.shape[-2]}, "
            f"beta={self.beta}, similarity={self.similarity}{separation}{alpha})"
        )

    def update(self, states: States, clamp: Clamp) -> tuple[jax.Array, jax.Array]:
        """The next states, and the energy of the given ones."""
        update = softmax_update if self.separation == "softmax" else separated_update
        return update(self, states, clamp)

    def add_patterns(self, patterns: ArrayLike) -> "Modern":
        xp, parts = host_or_traced(self.patterns, self.flat_states("patterns", patterns)[0])
        patterns = xp.concatenate(parts).reshape(-1, *self.shape)
        beta = None if self.beta_is_default else self.beta
        alpha = self.alpha if self.separation == "entmax" else None
        return modern(patterns, beta, self.similarity, self.separation, alpha=alpha)

    def scaled_energy(self, states: States) -> jax.Array:
        energy = self.update(states, None)[1]
        return jnp.stack([energy, jnp.zeros_like(energy)], -1)

    def is_state(self, states: States) -> jax.Array:
        return jnp.isfinite(states).all(-1)

    def is_unchanged(self, old: States, new: States) -> jax.Array:
        size = abs(new - self.origin[None]).max(1) + 0.01 * abs(new).max(1)
        return abs(new - old).max(1) <= _TOLERANCE * size

    def pad_patterns(self, count: int) -> Self:
        if callable(self.separation):
            return self  # a user's function would see the padding
        real = np.array(len(self.patterns), np.int32)
        padded = np.pad(self.patterns, ((0, count - len(self.patterns)), (0, 0)))
        return dataclasses.replace(self, patterns=on_device(padded), count=real)

    def flat_states(
        self, name: str, states: ArrayLike, clamp: ArrayLike | None = None
    ) -> tuple[AnyArray, Clamp, Shape]:
        rows, clamp, batch = super().flat_states(name, states, clamp)
        if clamp is not None:
            xp = namespace(rows, clamp)
            rows = xp.where(clamp | xp.isfinite(rows), rows, 0)  # NaN may mark unknown units
        return rows, clamp, batch

    def require_states(self, name: str, rows: AnyArray, batch: Shape) -> None:
        require_finite(name, rows.reshape(batch + self.shape))


def modern(
    patterns: ArrayLike,
    beta: Scalar | None = None,
    similarity: str = "euclidean",
    separation: str | Separation = "softmax",
    *,
    alpha: float | None = None,
) -> Modern:
    """A net that updates ξ ← Σ separation(β · similarity(x, ξ)) x over its patterns x.

    The separation is the gradient of a convex potential Φ, and no update raises the energy:

    - `"euclidean"`: the similarity is −½‖x − ξ‖², and E = −Φ(β · similarity)/β.
    - `"dot"`: ⟨x, ξ⟩, which makes the update attention; E = ½‖ξ‖² − Φ(β · similarity)/β.
      Long patterns capture the cues of short ones.
    - `"cosine"`: E = −Φ(β · similarity)/β. Directions and lengths are averaged apart.

    The separation is one of:

    - `"softmax"`: Φ is log-sum-exp. Every pattern has some weight (Ramsauer et al. 2021).
    - `"entmax"`: Φ(z) is the greatest p·z + (1 − Σpᵅ)/(α(α − 1)) of any distribution p. A pattern
      whose score trails by 1/(α − 1) has no weight at all, so retrieval is exact (Martins, Niculae
      and McNamee 2023).
    - `"sparsemax"`: entmax with α = 2.
    - A JAX function of one state's P scores. If it returns one number, that is Φ, whose gradient
      must be a distribution. If it returns the P weights, the net has no energy.

    Args:
        patterns: Real numbers, of shape (P, *shape).
        beta: The inverse temperature. By default it is 8(ln P + 16)/d², where d is the smallest
            distance between patterns. The other patterns then have a total weight below e⁻¹⁶,
            even at a quarter of that distance squared.
        similarity: `"euclidean"`, `"dot"` or `"cosine"`.
        separation: A name or a function. To load a net that has a function, pass it in `types=`.
        alpha: The α of entmax, from 1.01 to 2; by default 1.5.

    Returns:
        A `Modern` net for `recall`, `retrieve`, `energy` and `trace`.

    >>> from jnn.hopfield import recall
    >>> net = modern([[0.0, 1.0, 2.0], [4.0, 4.0, 0.5]])
    >>> recall(net, [4, 0, 0], clamp=[True, False, False]).states.tolist()
    [4.0, 4.0, 0.5]
    >>> recall(modern([[0.0], [2.0]], 1.0, separation="sparsemax"), [1.6]).states.tolist()
    [2.0]
    """
    require_choice("similarity", similarity, SIMILARITIES)
    patterns = checked_patterns(patterns)
    alpha = _checked_alpha(separation, alpha, len(patterns))
    require_finite("patterns", patterns)
    xp, (rows,) = host_or_traced(patterns.reshape(len(patterns), -1))
    if xp is np and max(rows.max(), -float(rows.min())) > 1e15:
        raise ValueError("patterns beyond 1e15 overflow float32 when squared; scale them down")
    rows = rows if rows.dtype == np.float32 else rows.astype(np.float32)
    fixed = rows if xp is np else lax.stop_gradient(rows)
    origin = fixed[:: ceil_div(len(rows), _SAMPLE)].mean(0) * (similarity == "euclidean")
    if beta is not None:
        require_positive("beta", beta)
    chosen, is_close = _beta_and_closeness(fixed, origin, beta, similarity)
    own = jax.device_put(aligned(rows, copy=True))
    settings = patterns.shape[1:], similarity, None, is_close, beta is None, separation, alpha
    return Modern(own, on_device(origin), on_device(chosen), *settings)


def _checked_alpha(separation: str | Separation, alpha: float | None, count: int) -> float | None:
    if callable(separation):
        require_separation(separation, count)
    else:
        require_choice("separation, unless it is a function,", separation, SEPARATIONS)
    if alpha is None:
        return None if callable(separation) else SEPARATIONS[separation]
    if separation != "entmax":
        raise ValueError('alpha is for separation="entmax" alone')
    if not isinstance(alpha, numbers.Real) or not 1.01 <= float(alpha) <= 2:
        raise ValueError(
            f"alpha must be a plain number from 1.01 to 2, not {alpha!r}; softmax is its limit at 1"
        )
    return float(alpha)


def _beta_and_closeness(
    rows: AnyArray, origin: AnyArray, beta: Scalar | None, similarity: str
) -> tuple[Scalar, Bool[AnyArray, ""] | None]:
    """The net's `beta` and `has_close_pairs`."""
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
