"""Sequential Hebbian recall that pays for each flip, and nothing for the units that stay.

Near its capacity and beyond, a net creeps downhill by a few flips a sweep. So here each cue carries
all its fields, jumps to its next unstable unit, flips it, and adds that unit's row of weights. The
results are those of the sweeps, bit for bit.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Int16

from jnn.backend import Tuning, matmul
from jnn.checks import is_concrete
from jnn.hopfield import bits
from jnn.hopfield.bits import Rows
from jnn.hopfield.couplings import Couplings
from jnn.hopfield.pattern_space import Hebb, column_sums
from jnn.hopfield.tiles import even_tile, over_chosen, over_tiles

# The table then takes at most 128 MB, and float32 holds every field.
_MOST_UNITS, _MOST_PATTERNS = 8192, 2048
_CROWDED = 0.11
_TYPICAL_SWEEPS = 25
_SHORT = 2**15
_LANES = 16


class Table(NamedTuple):
    rows: Int16[Array, "units units"]
    """What a unit's going from −1 to +1 adds to the tagged fields: 2N·w, and −1 to its own."""
    is_short: Bool[Array, ""]
    """Whether no field can overflow int16, in which a flip takes half the time."""


class _Walk(NamedTuple):
    """Time counts the units visited, through all sweeps."""

    fields: Int[Array, "batch units"]
    """N·h, tagged: its last bit, which has no say in the sign, is set where the unit is −1."""
    time: Int[Array, " batch"]
    last_flip: Int[Array, " batch"]

    def is_running(self, limit: jax.Array) -> Bool[Array, " batch"]:
        return (self.time < limit) & (self.time <= self.last_flip + self.fields.shape[1])


def flips_are_quicker(couplings: Couplings, cues: int, max_sweeps: Any, tuning: Tuning) -> bool:
    if tuning.products_are_cheap or not isinstance(couplings, Hebb):
        return False
    units, patterns = couplings.size, couplings.summary_size
    sweeps = min(int(max_sweeps), _TYPICAL_SWEEPS) if is_concrete(max_sweeps) else _TYPICAL_SWEEPS
    repays_the_table = cues * sweeps >= units / 6
    return (
        repays_the_table and units <= _MOST_UNITS and _CROWDED * units <= patterns <= _MOST_PATTERNS
    )


@jax.jit
def table_of(couplings: Hebb) -> Table:
    patterns = _patterns(couplings)
    words, real = bits.pack_rows(patterns.T < 0).T, patterns[0] != 0
    distances: Any = sum(lax.population_count(word[:, None] ^ word[None]) for word in words)
    doubled = (2 * couplings.stored - 4 * distances.astype(jnp.int32)).astype(jnp.int16)
    rows = jnp.where(jnp.eye(len(real), dtype=bool), -1, doubled * (real[:, None] & real[None]))
    pulls: Any = sum(abs(some).astype(jnp.int32) for some in jnp.split(rows, bits.WORD))
    return Table(rows, pulls.sum(0).max() < 2 * _SHORT)


def settle_by_flips(
    couplings: Hebb, table: Table, states: Rows, clamp: Rows | None, max_sweeps: Any, tuning: Tuning
) -> tuple[Rows, Int[Array, " batch"], Bool[Array, " batch"]]:
    """The last states, the sweeps that lead there, and whether each has converged."""
    width, patterns = len(table.rows), _patterns(couplings)
    limit = jnp.minimum(max_sweeps, 2**30 // width).astype(jnp.int32) * width
    tile = even_tile(len(states), min(2 * tuning.tile_cues, max(8, tuning.tile_floats // width)))

    def tagged_fields(dtype: Any, states: Rows) -> jax.Array:
        spins = bits.spin_rows(states, width)
        with_self = matmul(couplings.summarize(states.T).T, patterns)
        return ((with_self - column_sums(abs(patterns)) * spins).astype(dtype) & -2) | (spins < 0)

    def some_flips(walk: _Walk, clamp: Rows | None) -> _Walk:
        free = None if clamp is None else bits.spin_rows(clamp, width) > 0
        step = partial(_next_flip, table.rows, free, limit)
        return lax.fori_loop(0, max(16, width // 32), lambda _, walk: step(walk), walk)

    def walk_down(dtype: Any, cues: tuple[Rows, Rows | None]) -> tuple[Rows, jax.Array]:
        states, clamp = cues
        zeros = jnp.zeros(len(states), jnp.int32)
        fields = over_tiles(partial(tagged_fields, dtype), states, even_tile(len(states), 128))
        end = lax.while_loop(
            lambda walk: walk.is_running(limit).any(),
            lambda walk: over_chosen(some_flips, walk, clamp, walk.is_running(limit), tile),
            _Walk(fields, zeros, zeros - 1),
        )
        return bits.pack_rows(end.fields & 1 != 0), end.last_flip // width + 1

    def in_groups(dtype: Any) -> tuple[Rows, jax.Array]:
        group = even_tile(len(states), 16 * tile)
        return over_tiles(partial(walk_down, dtype), (states, clamp), group)

    short, long = partial(in_groups, np.int16), partial(in_groups, np.int32)
    always_short = couplings.size * couplings.summary_size < _SHORT
    ends, changing_sweeps = short() if always_short else lax.cond(table.is_short, short, long)
    sweeps = jnp.minimum(changing_sweeps + 1, max_sweeps).astype(jnp.int32)
    return ends, sweeps, changing_sweeps < max_sweeps


def _next_flip(rows: jax.Array, free: Any, limit: jax.Array, walk: _Walk) -> _Walk:
    """Flips each cue's first unstable unit in the window ahead, or else passes the window."""
    width, dtype = len(rows), walk.fields.dtype
    size = _LANES * max(2, round(0.2 * width**0.5))  # as much is then spent on search as on misses
    unit = lax.rem(walk.time, np.int32(width))
    first = jnp.minimum(unit, width - size)
    window = jax.vmap(
        partial(lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False)
    )
    fields = window(walk.fields, first)
    fields = fields if free is None else jnp.where(window(free, first), fields, 0)

    def ranks(at: int) -> jax.Array:
        """Twice the steps ahead, plus the tag. Units behind and stable ones rank above all."""
        some, top = fields[:, at : at + _LANES], 8 * dtype.itemsize - 1
        ahead = (
            np.arange(at, at + _LANES, dtype=dtype)[None] - (unit - first).astype(dtype)[:, None]
        )
        stable = ~(some ^ (some << top)) >> top  # all ones where the sign and the tag agree
        return (2 * ahead | (some & 1) | stable).astype(f"u{dtype.itemsize}")

    # A minimum over slices runs on vectors, where XLA's own takes one number at a time.
    rank = reduce(jnp.minimum, map(ranks, range(0, size, _LANES))).min(1).astype(dtype)
    flips, steps = (rank >= 0) & (walk.time < limit), rank.astype(jnp.int32) >> 1
    direction = jnp.where(flips, 2 * (rank & 1) - 1, 0)
    row = rows.at[unit + steps].get(mode="clip", wrap_negative_indices=False)
    return _Walk(
        walk.fields + direction[:, None] * row,
        walk.time + jnp.where(flips, steps + 1, first + size - unit),
        jnp.where(flips, walk.time + steps, walk.last_flip),
    )


def _patterns(couplings: Hebb) -> Float[Array, "patterns units"]:
    """With zeros for the units that fill up the last word, whose fields then stay at zero."""
    spins = couplings.counted(bits.spins(couplings.patterns).T)
    return jnp.where(jnp.arange(spins.shape[1])[None] < couplings.size, spins, 0)
