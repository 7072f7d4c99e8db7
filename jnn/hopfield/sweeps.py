"""One sweep over the units for a tile of cues: what recall, sampling and annealing all repeat."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jnn.core.devices import Tuning
from jnn.core.randomness import permutation
from jnn.hopfield import bits
from jnn.hopfield.bits import WORD, Words, ceil_div
from jnn.hopfield.couplings import Block, Choice, Couplings, Units

Thresholds = Callable[[Units, Words], jax.Array]
"""From a block's units and their states to the field that each must reach to become +1."""

# Starting a thread takes about as long as this many multiplications.
_WORK_PER_THREAD = 2**23


class Route(NamedTuple):
    """The blocks that a sweep visits, stacked."""

    blocks: Block
    back: Int[Array, " units"] | None
    """Each unit's place among the blocks; None if they run from unit 0 up."""
    tuning: Tuning


def route(couplings: Couplings, tuning: Tuning, key: jax.Array | None = None) -> Route:
    """The units from 0 up, or shuffled by `key`."""
    width = block_size(couplings, tuning)
    order = jnp.arange(width * ceil_div(couplings.size, width), dtype=jnp.int32)
    if key is not None:
        order = order.at[: couplings.size].set(permutation(key, couplings.size))

    def block(units: Units) -> Block:
        data = couplings.prepare(units)
        within = couplings.within(units, data)
        return Block(units, None if within is None else jnp.tril(within, -1), data)

    blocks = lax.map(block, order.reshape(-1, width))
    return Route(blocks, None if key is None else _places(order, couplings.size), tuning)


def uncoupled_route(
    couplings: Couplings, groups: Int[Array, "blocks block"], tuning: Tuning
) -> Route:
    """Through groups of units that have no weights among themselves."""
    blocks = Block(groups, None, lax.map(couplings.prepare, groups))
    return Route(blocks, _places(groups.ravel(), couplings.size), tuning)


def _places(order: jax.Array, size: int) -> jax.Array:
    nowhere = jnp.full(size + -size % WORD, len(order), jnp.int32)
    return nowhere.at[order].set(jnp.arange(len(order), dtype=jnp.int32), mode="drop")


def sweep(
    couplings: Couplings,
    route: Route,
    states: Words,
    clamp: Words | None,
    synchronous: bool = False,
    thresholds: Thresholds | None = None,
) -> Words:
    """Sets sᵢ ← sgn(hᵢ − thresholdᵢ) once for each unit that is not clamped."""
    order, words = route.blocks.units.ravel(), len(states)

    def by_block(packed: Words) -> jax.Array:
        if route.back is None:
            packed = jnp.pad(packed, ((0, len(order) // WORD - words), (0, 0)))
        else:
            packed = bits.take(packed, order)
        return packed.reshape(len(route.blocks.units), -1, packed.shape[1])

    def visit(summary: jax.Array, step: tuple[Block, Words, Words]) -> tuple[jax.Array, Words]:
        block, old, held = step
        decide = Choice(old, held, None if thresholds is None else thresholds(block.units, old))
        if synchronous:
            return summary, decide(couplings.total(block, couplings.fields(block, summary, old)))
        return couplings.update(block, summary, decide, route.tuning)

    held = bits.pack(order[:, None] >= couplings.size).reshape(len(route.blocks.units), -1, 1)
    held = held if clamp is None else held | by_block(clamp)
    _, new = lax.scan(visit, couplings.summarize(states), (route.blocks, by_block(states), held))
    new = new.reshape(-1, states.shape[1])
    return new[:words] if route.back is None else bits.take(new, route.back)


def block_size(couplings: Couplings, tuning: Tuning) -> int:
    """The units to update together. Their order costs block², and their fields block × summary."""
    fewest, most = tuning.block_units
    units = min(max(fewest, couplings.summary_size // 12), most, couplings.largest_block)
    return WORD * max(1, units // WORD)


def tile_size(couplings: Couplings, count: int, tuning: Tuning) -> int:
    """The cues to sweep together: enough for a fast product, and no more than fit."""
    fitting = max(64, 16 * (tuning.tile_floats // couplings.summary_size // 16))
    tiles = ceil_div(count, min(tuning.tile_cues, fitting))
    lanes = 8 if count < 64 else 16
    return count if count < 8 else lanes * ceil_div(count, lanes * tiles)


def useful_threads(couplings: Couplings, count: int, tuning: Tuning, sweeps: int = 1) -> int:
    work = sweeps * count * couplings.size * (couplings.summary_size + WORD)
    return max(1, min(tuning.threads, work // _WORK_PER_THREAD, count // 16))
