"""Sequential recall that pays for each flip, and nothing for the units that stay.

Each cue carries all its fields, jumps to its next unstable unit, flips it, and adds that unit's row
of weights. The results are those of the sweeps, bit for bit.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jnn.core.devices import Tuning
from jnn.hopfield import bits
from jnn.hopfield.bits import Rows
from jnn.hopfield.couplings import Couplings
from jnn.hopfield.explicit import Matrix
from jnn.hopfield.flip_tables import SHORT, Table, matrix_energy, whole_fields
from jnn.hopfield.tiles import even_tile, over_chosen, over_tiles

_LANES = 16


class _Walk(NamedTuple):
    """Time counts the units visited, through all sweeps."""

    fields: Int[Array, "batch units"]
    """Tagged: the last bit, which has no say in the sign, is set where the unit is −1."""
    time: Int[Array, " batch"]
    last_flip: Int[Array, " batch"]

    def is_running(self, limit: jax.Array) -> Bool[Array, " batch"]:
        return (self.time < limit) & (self.time <= self.last_flip + self.fields.shape[1])


def settle_by_flips(
    couplings: Couplings,
    table: Table,
    states: Rows,
    clamp: Rows | None,
    max_sweeps: Any,
    tuning: Tuning,
) -> tuple[Rows, jax.Array | None, Int[Array, " batch"], Bool[Array, " batch"]]:
    """The last states, a matrix's energy there, the sweeps made, and whether each has converged."""
    width = len(table.rows)
    limit = jnp.minimum(max_sweeps, 2**30 // width).astype(jnp.int32) * width
    tile = even_tile(len(states), min(2 * tuning.tile_cues, max(8, tuning.tile_floats // width)))

    def tagged_fields(dtype: Any, states: Rows) -> jax.Array:
        tags = bits.spin_rows(states, width) < 0
        return (whole_fields(couplings, states).astype(dtype) & -2) | tags

    def some_flips(walk: _Walk, clamp: Rows | None) -> _Walk:
        free = None if clamp is None else bits.spin_rows(clamp, width) > 0
        step = partial(_next_flip, table.rows, free, limit)
        return lax.fori_loop(0, max(16, width // 32), lambda _, walk: step(walk), walk)

    def walk_down(dtype: Any, cues: tuple[Rows, Rows | None]) -> tuple:
        states, clamp = cues
        zeros = jnp.zeros(len(states), jnp.int32)
        fields = over_tiles(partial(tagged_fields, dtype), states, even_tile(len(states), 128))
        end = lax.while_loop(
            lambda walk: walk.is_running(limit).any(),
            lambda walk: over_chosen(some_flips, walk, clamp, walk.is_running(limit), tile),
            _Walk(fields, zeros, zeros - 1),
        )
        energy = matrix_energy(couplings, end.fields) if isinstance(couplings, Matrix) else None
        return bits.pack_rows(end.fields & 1 != 0), energy, end.last_flip // width + 1

    def in_groups(dtype: Any) -> tuple:
        group = even_tile(len(states), 16 * tile)
        return over_tiles(partial(walk_down, dtype), (states, clamp), group)

    short, long = partial(in_groups, np.int16), partial(in_groups, np.int32)
    is_hebbian = not isinstance(couplings, Matrix)
    always_short = is_hebbian and couplings.size * couplings.summary_size < SHORT
    found = short() if always_short else lax.cond(table.is_short, short, long)
    ends, energy, changing_sweeps = found
    sweeps = jnp.minimum(changing_sweeps + 1, max_sweeps).astype(jnp.int32)
    return ends, energy, sweeps, changing_sweeps < max_sweeps


def _next_flip(rows: jax.Array, free: Any, limit: jax.Array, walk: _Walk) -> _Walk:
    """Flips each cue's first unstable unit in the window ahead, or else passes the window."""
    width, dtype = len(rows), walk.fields.dtype
    size = _LANES * max(2, round(0.2 * width**0.5))  # as much is then spent on search as on misses
    unit = lax.rem(walk.time, np.int32(width))
    first = jnp.minimum(unit, width - size)
    cut = partial(lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False)
    window, passed = jax.vmap(cut), (unit - first).astype(dtype)[:, None]
    fields = window(walk.fields, first)
    fields = fields if free is None else jnp.where(window(free, first), fields, 0)

    def ranks(at: int) -> jax.Array:
        """Twice the steps ahead, plus the tag. Units behind and stable ones rank above all."""
        some, top = fields[:, at : at + _LANES], 8 * dtype.itemsize - 1
        ahead = np.arange(at, at + _LANES, dtype=dtype)[None] - passed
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
