"""Making, checking and comparing ±1 states."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import is_concrete, real_array, require_finite, require_fraction
from jnn.core.devices import matmul, on_device, on_host
from jnn.core.memory import require_memory
from jnn.core.sharding import unsharded
from jnn.hopfield import bits, noise
from jnn.hopfield.exact import divide
from jnn.hopfield.types import ArrayT, NanFlag, Scalar, Seed

Shape = tuple[int, ...]

_CACHED_VALUES = 2**16
_UNPACKED_VALUES = 2**24


def binarize(images: ArrayLike, threshold: ArrayLike | None = None) -> Float[Array, "..."]:
    """Converts data to ±1 patterns: +1 where a value is above `threshold`, and −1 elsewhere.

    Args:
        images: Numbers or booleans, of any shape.
        threshold: By default halfway between the least and the greatest value of the whole array,
            which suits booleans, 0/1, 0–255 and ±1. For a constant array the default is 0.

    Returns:
        float32 of the same shape.

    >>> binarize([[0, 255], [200, 30]]).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """
    images = real_array("images", images)
    require_finite("images", images)
    xp = np if isinstance(images, np.ndarray) and is_concrete(threshold) else jnp
    if threshold is None and images.size:
        low, high = images.min() / 2, images.max() / 2
        threshold = xp.where(low == high, 0, low + high)
    above = images > xp.broadcast_to(0 if threshold is None else threshold, images.shape)
    return jax.device_put(xp.where(above, np.float32(1), np.float32(-1)))


def corrupt(key: jax.Array, patterns: ArrayLike, share: Scalar) -> Float[Array, "patterns *shape"]:
    """Flips exactly `round(share * N)` of the N units of each pattern, chosen at random.

    Args:
        key: The random key that chooses the units.
        patterns: ±1, of shape (P, *shape), so give one picture as `picture[None]`. A single
            vector counts as one pattern.
        share: The fraction of units to flip, from 0 to 1.

    Returns:
        float32 of the same shape.

    >>> int((corrupt(jax.random.key(0), np.ones((1, 12, 10)), 0.25) == -1).sum())
    30
    """
    seed = noise.seed_of(key, "corrupt")
    patterns = real_array("patterns", patterns)
    shape = patterns.shape[1:] or patterns.shape
    rows, _ = checked_rows("patterns", patterns, shape)
    require_fraction("share", share)
    units = math.prod(shape)
    flips = round(float(share) * units) if is_concrete(share) else jnp.round(share * units)
    if is_concrete(share) and patterns.ndim == 2 and flips == 0 < round(float(share) * rows.size):
        raise ValueError(
            f"a share of {share} flips none of the {units} units of each of {len(rows)} patterns; "
            "raise it or, if this is one picture, give it as picture[None]"
        )
    numbers = np.arange(len(rows), dtype=np.uint32)
    if namespace(rows, seed) is jnp or not is_concrete(share):
        rows = rows if is_concrete(share) else rows + nan_unless((share >= 0) & (share <= 1))
        return _flip_on_device(seed, rows, numbers, flips).reshape(patterns.shape)
    flipped, step = np.empty_like(rows), bits.ceil_div(_CACHED_VALUES, max(1, units))
    for some in (slice(first, first + step) for first in range(0, len(rows), step)):
        flipped[some] = _flip(seed, rows[some], numbers[some], flips)
    return on_device(flipped.reshape(patterns.shape))


def _flip(seed: Seed, rows: AnyArray, numbers: AnyArray, flips: Scalar) -> AnyArray:
    """Draws a distinct random word for each unit, and flips the units with the smallest."""
    xp, units = namespace(rows), rows.shape[1]
    first = np.zeros(1, np.uint32)
    words = noise.random_words(seed, first, numbers, np.arange(units, dtype=np.uint32))
    last = xp.asarray(flips - 1).astype(np.int32)
    ordered = np.partition(words, last, 1) if xp is np else jnp.sort(words, 1)
    is_flipped = (words <= ordered[:, last][:, None]) & (last >= 0)
    return rows * (1 - 2 * is_flipped.astype(np.int8))


_flip_on_device = jax.jit(_flip)


def overlaps_with(packed: bits.Rows, states: ArrayT) -> Float[ArrayT, "... patterns"]:
    """The overlaps of flat states with packed patterns, which are unpacked in chunks."""
    size, xp = states.shape[-1], namespace(packed, states)
    step, product = bits.ceil_div(_UNPACKED_VALUES, size), np.matmul if xp is np else matmul
    parts = [packed[first : first + step] for first in range(0, len(packed), step)]
    return divide(
        xp.concatenate([product(states, bits.unpack(p, size).T) for p in parts], -1), size
    )


def centred_overlap(
    overlap: np.ndarray, activity: np.ndarray, state_mean: np.ndarray | int
) -> np.ndarray:
    """(m − a·s̄)/(1 − a²) = Σ(ξ − a)s / Σ(ξ − a)ξ, for a pattern of mean a and a state of mean s̄.

    This is the overlap for biased patterns (Tsodyks and Feigel'man 1988). It is 1 at the pattern
    and 0 at the state of all −1, whose plain overlap m with a sparse pattern is nearly 1. A uniform
    pattern keeps its plain overlap.
    """
    a = np.where(abs(activity) < 1, activity, 0)
    return (overlap - a * state_mean) / (1 - a * a)


def random_states(seed: Seed, count: int, size: int, draw: int | jax.Array = 0) -> AnyArray:
    """Uniformly random states, of shape (count, size). Each `draw` is independent of the others."""
    number = namespace(seed).asarray(draw).astype(np.uint32)[None]
    chains, units = (np.arange(n, dtype=np.uint32) for n in (count, size))
    return 1 - 2 * (noise.random_words(seed, number, chains, units) >> 31).astype(np.float32)


def pack_patterns(patterns: ArrayLike) -> tuple[bits.Rows, Shape, NanFlag]:
    """Checks patterns. Returns their packed rows, the shape of one, and their NaN flag."""
    patterns = checked_patterns(patterns)
    rows, nan_flag = pack_rows("patterns", patterns, patterns.shape[1:])
    return rows, patterns.shape[1:], nan_flag


def pack_rows(name: str, states: ArrayLike, shape: Shape) -> tuple[bits.Rows, NanFlag]:
    """Checks states of a known shape. Returns their packed rows and their NaN flag."""
    states = on_host(unsharded(real_array(name, states)))
    batch_shape(name, states, shape)
    on_cpu = namespace(states) is np
    require_memory(3 * states.size, f"checking the {name}", "give fewer at a time", on_cpu)
    require_spins(name, states)
    nan_flag = None if is_concrete(states) else nan_unless(_is_spin(states).all())
    return bits.pack(states.reshape(-1, math.prod(shape)) < 0), nan_flag


def nan_unless(is_valid: bool | np.bool_ | AnyArray) -> jax.Array:
    """0 if valid, and else NaN. Traced input cannot be refused, so this is added to results."""
    return jnp.where(is_valid, np.float32(0), np.float32(np.nan))


def as_rows(name: str, states: ArrayLike, shape: Shape) -> tuple[AnyArray, Shape]:
    """The states as float32 of shape (rows, N), and their batch shape."""
    states = on_host(unsharded(real_array(name, states)))
    batch = batch_shape(name, states, shape)
    require_memory(4 * states.size, f"the {name}", "give fewer at a time")
    rows = states.reshape(-1, math.prod(shape))
    return rows if rows.dtype == np.float32 else rows.astype(np.float32), batch


def checked_rows(name: str, states: ArrayLike, shape: Shape) -> tuple[AnyArray, Shape]:
    """`as_rows`, with a check for ±1. Under tracing, an invalid state becomes NaN."""
    rows, batch = as_rows(name, states, shape)
    require_spins(name, rows.reshape(batch + shape))
    if not is_concrete(rows):
        rows += nan_unless(_is_spin(rows).all(1, keepdims=True))
    return rows, batch


def checked_patterns(patterns: ArrayLike) -> AnyArray:
    patterns = real_array("patterns", patterns)
    if patterns.size == 0:
        raise ValueError(
            f"there are no patterns (shape {patterns.shape}); give at least one, of at least 1 unit"
        )
    if patterns.ndim < 2:
        raise ValueError(
            f"patterns must have shape (P, ...), one pattern a row, not {patterns.shape}; "
            "give a single pattern as pattern[None]"
        )
    return patterns


def batch_shape(name: str, states: AnyArray, shape: Shape) -> Shape:
    """The leading axes of `states`, whose trailing axes must equal `shape`."""
    batch = states.shape[: states.ndim - len(shape)]
    if batch + shape != states.shape:
        wanted = ", ".join(map(str, shape))
        raise ValueError(
            f"{name} must have shape (..., {wanted}) to match the patterns, not {states.shape}; "
            "reshape or resize them"
        )
    return batch


def clamp_rows(clamp: ArrayLike, batch: Shape, shape: Shape) -> Bool[AnyArray, "rows units"]:
    """Checks a mask of clamped units, and broadcasts it to shape (rows, N)."""
    clamp = on_host(unsharded(real_array("clamp", clamp)))
    if clamp.dtype != bool:
        raise ValueError(
            f"clamp must be a boolean mask of the known units, not {clamp.dtype}; "
            "make it with a comparison such as mask > 0"
        )
    try:
        spread = namespace(clamp).broadcast_to(clamp, batch + shape)
    except ValueError as error:
        raise ValueError(
            f"clamp must have the shape of one cue, {shape}, or of all, {batch + shape}, "
            f"not {clamp.shape}"
        ) from error
    return spread.reshape(-1, math.prod(shape))


def _is_spin(states: AnyArray) -> AnyArray:
    return states == 1 if states.dtype.kind in "bu" else (states == 1) | (states == -1)


def require_spins(name: str, states: AnyArray) -> None:
    if not is_concrete(states) or _is_spin(states).all():
        return
    states = np.asarray(states)
    require_finite(name, states)
    states = states.astype(float)
    index = np.unravel_index(np.argmax((states != 1) & (states != -1)), states.shape)
    raise ValueError(
        f"{name} must hold only −1 and +1, but index {tuple(map(int, index))} is "
        f"{states[index]:g}; convert 0/1 data or grey levels with hopfield.binarize({name})"
    )
