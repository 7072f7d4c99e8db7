"""Sweeping a batch of cues until each has settled, spending work only on those that have not."""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jnn.backend import Tuning, side_by_side
from jnn.checks import is_concrete
from jnn.hopfield import bits
from jnn.hopfield.bits import WORD, Rows, ceil_div
from jnn.hopfield.couplings import Block, Couplings
from jnn.hopfield.sweeps import Order, cut_into_blocks, sweep, visiting_order

# Starting a thread takes about as long as this many multiplications.
_WORK_PER_THREAD = 2**23


class Dynamics(NamedTuple):
    """What all cues of a batch share. A key makes the order random."""

    couplings: Couplings
    key: jax.Array | None
    max_sweeps: Int[Array, ""]


class Cues(NamedTuple):
    states: Rows
    clamp: Rows | None


class Settled(NamedTuple):
    states: Rows
    energy: Float[Array, " batch"]
    sweeps: Int[Array, " batch"]
    converged: Bool[Array, " batch"]
    cycled: Bool[Array, " batch"]


class _Progress(NamedTuple):
    states: Rows
    previous: Rows | None
    """The states a sweep ago, where a cycle is possible."""
    sweeps: Int[Array, " batch"]
    converged: Bool[Array, " batch"]
    cycled: Bool[Array, " batch"]

    @property
    def unfinished(self) -> jax.Array:
        return ~(self.converged | self.cycled)


def settle(dynamics: Dynamics, cues: Cues, synchronous: bool, tuning: Tuning) -> Settled:
    """Runs every cue to a fixed point, a cycle or the last sweep."""
    if not is_concrete(dynamics, cues):
        return _folding_vmap(synchronous, tuning)(lax.stop_gradient(dynamics), cues)
    count = len(cues.states)
    threads = useful_threads(dynamics.couplings, count, tuning)
    if threads == 1:
        return _settle(dynamics, cues, synchronous, tuning)

    # Shares of one length need one compilation. The last cue fills up the last share.
    shares = np.arange(threads * ceil_div(count, threads)).reshape(threads, -1)
    cues = jax.tree.map(np.asarray, cues)

    def settle_share(i: int) -> Settled:
        share = jax.tree.map(lambda rows: rows.take(shares[i], 0, mode="clip"), cues)
        return _settle(dynamics, share, synchronous, tuning)

    return _join(side_by_side(settle_share, threads), count)


def useful_threads(couplings: Couplings, count: int, tuning: Tuning) -> int:
    work = count * couplings.size * (couplings.summary_size + WORD)
    return max(1, min(tuning.threads, work // _WORK_PER_THREAD, count // 16))


@partial(jax.jit, static_argnames="count")
def _join(shares: list[Settled], count: int) -> Settled:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[:count], *shares)


@cache
def _folding_vmap(synchronous: bool, tuning: Tuning) -> Any:
    """`_settle`, but a `vmap` over cues joins the batch, and so costs nothing extra."""

    @jax.custom_batching.custom_vmap
    def folding(dynamics: Dynamics, cues: Cues) -> Settled:
        return _settle(dynamics, cues, synchronous, tuning)

    @folding.def_vmap
    def _(count: int, mapped: Any, dynamics: Dynamics, cues: Cues) -> tuple[Settled, Settled]:
        def fold(rows: jax.Array, is_mapped: bool) -> jax.Array:
            return (rows if is_mapped else jnp.tile(rows, (count, 1))).reshape(-1, rows.shape[-1])

        if any(jax.tree.leaves(mapped[0])):
            flags = tuple(jax.tree.leaves(mapped))
            settled = _settle_each((dynamics, cues), flags, synchronous, tuning)
        else:
            joint = settle(dynamics, jax.tree.map(fold, cues, mapped[1]), synchronous, tuning)
            batch = cues.states.shape[-2]
            settled = jax.tree.map(lambda a: a.reshape(count, batch, *a.shape[1:]), joint)
        return settled, jax.tree.map(lambda _: True, settled)

    return folding


@partial(jax.jit, static_argnums=(1, 2, 3))
def _settle_each(
    arguments: Any, mapped: tuple[bool, ...], synchronous: bool, tuning: Tuning
) -> Settled:
    """`_settle` for each of a stack of nets or keys. `mapped` says which leaves are stacks."""
    leaves, structure = jax.tree.flatten(arguments)
    stacks = {i: leaf for i, leaf in enumerate(leaves) if mapped[i]}

    def member(own: dict[int, jax.Array]) -> Settled:
        dynamics, cues = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values())
        return _settle(dynamics, cues, synchronous, tuning)

    return lax.map(member, stacks) if tuning.loops_are_cheap else jax.vmap(member)(stacks)


@partial(jax.jit, static_argnames=("synchronous", "tuning"))
def _settle(dynamics: Dynamics, cues: Cues, synchronous: bool, tuning: Tuning) -> Settled:
    couplings, count, words = dynamics.couplings, *cues.states.shape
    if count == 0:
        none = jnp.zeros(0, bool)
        return Settled(cues.states, none.astype(jnp.float32), none.astype(jnp.int32), none, none)

    block_units = block_size(couplings, tuning)
    padded = block_units * ceil_div(couplings.size, block_units)
    tile = tile_size(couplings, count, tuning)
    padding = bits.pack(jnp.arange(padded)[:, None] >= couplings.size)

    def route(key: jax.Array | None) -> tuple[Order, Order, Block]:
        order = visiting_order(key, couplings.size, padded)
        back = jnp.zeros_like(order).at[order].set(jnp.arange(padded, dtype=jnp.int32))
        return order, back[: words * WORD], cut_into_blocks(couplings, order, block_units)

    fixed_route = route(None) if dynamics.key is None else None

    def sweep_unfinished(loop: tuple[Any, Any, _Progress]) -> tuple[Any, Any, _Progress]:
        done, key, progress = loop
        key, order_key = (None, None) if key is None else jax.random.split(key)
        order, back, blocks = fixed_route or route(order_key)
        (queue,) = jnp.nonzero(progress.unfinished, size=count + -count % tile, fill_value=count)

        def in_order(states: bits.Words) -> bits.Words:
            if fixed_route:
                return jnp.pad(states, ((0, padded // WORD - words), (0, 0)))
            return bits.take(states, order)

        def sweep_tile(index: jax.Array, progress: _Progress) -> _Progress:
            chosen = lax.dynamic_slice_in_dim(queue, index * tile, tile)
            old, clamp, previous = jax.tree.map(
                lambda rows: rows.at[chosen].get(mode="clip").T,
                (progress.states, cues.clamp, progress.previous),
            )
            held = padding if clamp is None else padding | in_order(clamp)
            summary = couplings.summarize(old)
            new = sweep(couplings, blocks, summary, in_order(old), held, synchronous)
            new = new[:words] if fixed_route else bits.take(new, back)
            converged = (new == old).all(0)
            cycled = (new == previous).all(0) & ~converged if synchronous else jnp.zeros(tile, bool)
            outcome = _Progress(new.T, old.T if synchronous else None, done + 1, converged, cycled)
            return jax.tree.map(lambda a, b: a.at[chosen].set(b, mode="drop"), progress, outcome)

        tiles = (progress.unfinished.sum() + tile - 1) // tile
        return done + 1, key, lax.fori_loop(0, tiles, sweep_tile, progress)

    def goes_on(loop: tuple[Any, Any, _Progress]) -> jax.Array:
        done, _, progress = loop
        return progress.unfinished.any() & (done < dynamics.max_sweeps)

    no = jnp.zeros(count, bool)
    previous = cues.states if synchronous else None
    start = _Progress(cues.states, previous, jnp.zeros(count, jnp.int32), no, no)
    *_, end = lax.while_loop(goes_on, sweep_unfinished, (np.int32(0), dynamics.key, start))
    energy = energy_of(couplings, end.states, tuning)
    return Settled(end.states, energy, end.sweeps, end.converged, end.cycled)


@partial(jax.jit, static_argnames="tuning")
def energy_of(couplings: Couplings, states: Rows, tuning: Tuning) -> Float[Array, " batch"]:
    tile = tile_size(couplings, max(1, len(states)), tuning)
    tiles = jnp.pad(states, ((0, -len(states) % tile), (0, 0))).reshape(-1, tile, states.shape[1])
    return lax.map(lambda rows: couplings.energy(rows.T), tiles).ravel()[: len(states)]


def block_size(couplings: Couplings, tuning: Tuning) -> int:
    """The units to update together. Their order costs block², and their fields block × summary."""
    fewest, most = tuning.block_units
    units = min(max(fewest, couplings.summary_size // 12), most, couplings.largest_block)
    return WORD * max(1, units // WORD)


def tile_size(couplings: Couplings, count: int, tuning: Tuning) -> int:
    """The cues to sweep together: enough for a fast product, and no more than fit."""
    fitting = max(64, 16 * (tuning.tile_floats // couplings.summary_size // 16))
    tiles = ceil_div(count, min(tuning.tile_cues, fitting))
    return count if count < 8 else 16 * ceil_div(count, 16 * tiles)
