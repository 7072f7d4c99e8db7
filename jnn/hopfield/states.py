"""Making, checking and comparing ±1 states."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jnn.core.checks import (
    AnyArray,
    as_key,
    is_concrete,
    known_true,
    real_array,
    require_finite,
    require_share,
)
from jnn.core.devices import tuning_for
from jnn.core.memory import require_memory
from jnn.core.randomness import drawn
from jnn.hopfield import bits
from jnn.hopfield.tiles import even_tile, over_tiles

Shape = tuple[int, ...]


def binarize(images: Any, threshold: Any = None) -> Float[Array, "..."]:
    """+1 where a value is above `threshold`, and −1 elsewhere.

    The default threshold lies halfway between the least and the greatest value of the whole
    array, so booleans, 0/1, 0–255 and ±1 all come out right. In an array of one value it is 0.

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


def corrupt(key: jax.Array, patterns: Any, share: Any) -> Float[Array, "patterns *shape"]:
    """Flips exactly `round(share * N)` of the N units of each pattern, chosen at random.

    The first axis counts the patterns, so give one picture as `picture[None]`. A single vector
    is one pattern.

    >>> int((corrupt(jax.random.key(0), np.ones((1, 12, 10)), 0.25) == -1).sum())
    30
    """
    key = as_key(key, "corrupt")
    patterns = real_array("patterns", patterns)
    shape = patterns.shape[1:] or patterns.shape
    rows, _ = pack_states("patterns", patterns, shape)
    require_share("share", share)
    units = math.prod(shape)
    require_memory(10 * patterns.size, "corrupting the patterns", "give fewer at a time")
    flips = round(float(share) * units) if is_concrete(share) else jnp.round(share * units)
    return _flip_some(key, rows, flips, units).reshape(patterns.shape)


@partial(jax.jit, static_argnames="units")
def _flip_some(key: jax.Array, rows: bits.Rows, flips: Any, units: int) -> jax.Array:
    # Selection sampling: flip each unit with probability (flips left) / (units left). Every
    # subset is equally likely, and there is no sort, which XLA is slow at.
    draws = drawn(jax.random.uniform, key, (units, len(rows)), jnp.float32)

    def choose(wanted: jax.Array, unit: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        draw, units_left = unit
        chosen = (draw * units_left < wanted) | (wanted == units_left)
        return wanted - chosen, chosen

    wanted = jnp.full(len(rows), flips, jnp.int32)
    _, chosen = jax.lax.scan(choose, wanted, (draws, jnp.arange(units, 0, -1, dtype=jnp.int32)))
    return bits.spin_rows(rows ^ bits.pack_rows(chosen.T), units)


def overlaps(patterns: Any, states: Any) -> Float[Array, "... patterns"]:
    """m = ξ·s / N for each state and pattern: 1 at the pattern, −1 at its inverse.

    >>> overlaps([[1, 1, 1, 1], [1, -1, 1, -1]], [1, 1, 1, -1]).tolist()
    [0.5, 0.5]
    """
    pattern_rows, shape = pack_patterns(patterns)
    state_rows, batch = pack_states("states", states, shape)
    needed = 4 * len(pattern_rows) * len(state_rows)
    require_memory(needed, "the overlaps", "give fewer states at a time")
    tile = tuning_for(state_rows).tile_cues
    return _overlaps(pattern_rows, state_rows, math.prod(shape), tile).reshape(
        *batch, len(pattern_rows)
    )


@partial(jax.jit, static_argnames=("units", "tile"))
def _overlaps(patterns: bits.Rows, states: bits.Rows, units: int, tile: int) -> jax.Array:
    products = over_tiles(
        lambda rows: bits.inner_products(patterns.T, rows.T, units).T,
        states,
        even_tile(len(states), tile),
    )
    return divide(products, units)


def divide(whole: jax.Array, divisor: Any) -> jax.Array:
    """A correctly rounded quotient. XLA would multiply by 1/N, and N × (1/N) is not always 1."""
    spread = jnp.broadcast_to(jnp.asarray(divisor, jnp.float32), whole.shape)
    return whole / jax.lax.optimization_barrier(spread)


def pack_patterns(patterns: Any) -> tuple[bits.Rows, Shape]:
    """The checked patterns as packed rows, and the shape of one."""
    patterns = checked_patterns(patterns)
    return pack_states("patterns", patterns, patterns.shape[1:])[0], patterns.shape[1:]


def checked_patterns(patterns: Any) -> AnyArray:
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


def pack_states(name: str, states: Any, shape: Shape) -> tuple[bits.Rows, Shape]:
    """The checked states as packed rows, and the batch shape that stood before `shape`."""
    states = real_array(name, states)
    batch = batch_shape(name, states, shape)
    require_memory(3 * states.size, f"checking the {name}", "give fewer at a time")
    pack = _pack_and_check if isinstance(states, np.ndarray) else _pack_and_check_on_device
    rows, has_other_values = pack(states, math.prod(shape))
    if known_true(has_other_values):
        _refuse(name, np.asarray(states))
    return rows, batch


def batch_shape(name: str, states: AnyArray, shape: Shape) -> Shape:
    batch = states.shape[: states.ndim - len(shape)]
    if batch + shape != states.shape:
        wanted = ", ".join(map(str, shape))
        raise ValueError(
            f"{name} must have shape (..., {wanted}) to match the patterns, not {states.shape}; "
            "reshape or resize them"
        )
    return batch


def clamp_rows(clamp: Any, batch: Shape, shape: Shape) -> Any:
    """The checked mask of known units, with a row for each cue."""
    clamp = real_array("clamp", clamp)
    if clamp.dtype != bool:
        raise ValueError(
            f"clamp must be a boolean mask of the known units, not {clamp.dtype}; "
            "make it with a comparison such as mask > 0"
        )
    try:
        spread = (np if isinstance(clamp, np.ndarray) else jnp).broadcast_to(clamp, batch + shape)
    except ValueError as error:
        raise ValueError(
            f"clamp must have the shape of one cue, {shape}, or of all, {batch + shape}, "
            f"not {clamp.shape}"
        ) from error
    return spread.reshape(-1, math.prod(shape))


def pack_clamp(clamp: Any, batch: Shape, shape: Shape) -> bits.Rows:
    return bits.pack_rows(clamp_rows(clamp, batch, shape))


def _pack_and_check(states: AnyArray, units: int) -> tuple[bits.Rows, Any]:
    flat = states.reshape(-1, units)
    negative = flat < 0
    valid = flat == 1
    if flat.dtype.kind != "u":
        valid |= flat == -1
    return bits.pack_rows(negative), ~valid.all()


_pack_and_check_on_device = jax.jit(_pack_and_check, static_argnums=1)


def _refuse(name: str, states: np.ndarray) -> None:
    require_finite(name, states)
    index = np.unravel_index(np.argmax((states != 1) & (states != -1)), states.shape)
    raise ValueError(
        f"{name} must hold only −1 and +1, but index {tuple(map(int, index))} is {states[index]}; "
        f"convert 0/1 data or grey levels with hopfield.binarize({name})"
    )
