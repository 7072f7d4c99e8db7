"""Sweeps as matrix products: one product gives the fields of a block of units for all chains."""

from functools import partial, singledispatch
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jnn.core.devices import Tuning
from jnn.core.loops import map_tiles
from jnn.hopfield.bits import WORD
from jnn.hopfield.engines import loops
from jnn.hopfield.engines.plans import Chains, EngineResult, Plan
from jnn.hopfield.nets.base import Block, Couplings, Energy, Pairwise, RealValued
from jnn.hopfield.nets.hebbian import Hebbian, OverlapEnergy


def serves(net: Energy) -> bool:
    return _sweeps_for.dispatch(type(net)) is not _sweeps_for.dispatch(Energy)


def advance(net: Energy, plan: Plan, chains: Chains, tuning: Tuning) -> EngineResult:
    sweeps = _sweeps_for(net, plan, tuning)
    return map_tiles(partial(loops.advance, sweeps, net, plan), chains, tuning.tile_chains)


@singledispatch
def _sweeps_for(net: Energy, plan: Plan, tuning: Tuning) -> loops.Sweeps:
    raise NotImplementedError


@_sweeps_for.register
def _(net: RealValued, plan: Plan, tuning: Tuning) -> loops.Sweeps:
    def asynchronous(states: Array, order: Array | None, thresholds: None, clamp: Any) -> Array:
        return net.sweep(states, jnp.arange(net.size) if order is None else order, clamp)

    def synchronous(states: Array, thresholds: None, clamp: Any) -> Array:
        return net.sweep(states, None, clamp)

    return loops.Sweeps(asynchronous, synchronous, None)


@_sweeps_for.register
def _(net: OverlapEnergy, plan: Plan, tuning: Tuning) -> loops.Sweeps:
    return _by_blocks(net, plan, WORD, lambda block: None, partial(_flip_by_flip, net))


@_sweeps_for.register(Hebbian)
@_sweeps_for.register(Pairwise)
def _(net: Pairwise, plan: Plan, tuning: Tuning) -> loops.Sweeps:
    def later_weights(block: Block) -> Array | None:
        is_uncoupled = plan.update == "grouped" and net.groups is not None
        return None if is_uncoupled else jnp.triu(net.weights_within(block), 1)

    width = WORD * max(1, min(tuning.block_units, net.largest_block) // WORD)
    return _by_blocks(net, plan, width, later_weights, partial(_fixed_point, net, tuning.rounds))


def _by_blocks(net: Couplings, plan: Plan, width: int, prepare: Any, update: Any) -> loops.Sweeps:
    """`update(block, prepare(block), summary, old, decide)` gives a block's new states."""

    def in_blocks(order: Array) -> Array:
        padding = jnp.arange(net.size, net.size + -net.size % width, dtype=jnp.int32)
        return jnp.concatenate([order.astype(jnp.int32), padding]).reshape(-1, width)

    def route_through(blocks: Array) -> tuple[Array, Any]:
        return blocks, lax.map(lambda units: prepare(net.block(units)), blocks)

    from_zero = in_blocks(jnp.arange(net.size))
    is_grouped = plan.update == "grouped" and net.groups is not None
    is_fixed = plan.update in ("sequential", "grouped")
    own_blocks = net.groups if is_grouped and net.groups is not None else from_zero
    own_route = route_through(own_blocks) if is_fixed else None

    def asynchronous(states: Array, order: Array | None, thresholds: Any, clamp: Any) -> Array:
        blocks, prepared = own_route or route_through(
            from_zero if order is None else in_blocks(order)
        )

        def visit(summary: Array, step: tuple[Array, Any]) -> tuple[Array, Array]:
            block = net.block(step[0])
            old, bounds, held = _columns((states, thresholds, clamp), block.units)
            is_padding = (block.units >= net.size)[None]
            held = is_padding if held is None else held | is_padding
            decide = partial(loops.decide, old=old, thresholds=bounds, clamp=held)
            return update(block, step[1], summary, old, decide)

        _, new = lax.scan(visit, net.summarize(states), (blocks, prepared))
        new, listed = new.swapaxes(0, 1).reshape(len(states), -1), blocks.ravel()
        if order is None and not is_grouped:
            return new[:, : net.size]
        places = jnp.zeros(net.size, jnp.int32).at[listed]
        return new[:, places.set(jnp.arange(len(listed), dtype=jnp.int32), mode="drop")]

    def fields(states: Array) -> Array:
        summary = net.summarize(states)

        def of_block(units: Array) -> Array:
            return net.local_fields(net.block(units), summary, _columns(states, units))

        return lax.map(of_block, from_zero).swapaxes(0, 1).reshape(len(states), -1)[:, : net.size]

    def synchronous(states: Array, thresholds: Any, clamp: Any) -> Array:
        return loops.decide(fields(states), states, thresholds, clamp)

    return loops.Sweeps(asynchronous, synchronous, fields)


def _columns(arrays: Any, units: Array) -> Any:
    return jax.tree.map(lambda array: array.at[:, units].get(mode="clip"), arrays)


def _fixed_point(
    net: Pairwise, rounds: int, block: Block, later: Any, summary: Array, old: Array, decide: Any
) -> tuple[Array, Array]:
    """Unit i must see the changes of the units before it: s′ = sgn(h + L(s′ − s)).

    L is strictly triangular, so round k of iterating that gets the first k units right, and its
    one fixed point is the unit-by-unit result. A few rounds usually reach it.
    """
    sums = net.weighted_sums(block, summary, old)

    def refine(guesses: tuple[Array, Array]) -> tuple[Array, Array]:
        for _ in range(rounds):
            corrected = sums + net.sums_within(guesses[1] - old, later)
            guesses = guesses[1], decide(net.with_biases(block, corrected))
        return guesses

    new = decide(net.with_biases(block, sums))
    if later is not None:
        # Not `!=`, which a clamped NaN would satisfy for ever.
        _, new = lax.while_loop(lambda pair: (pair[0] * pair[1] < 0).any(), refine, (old, new))
    return net.updated(block, summary, new - old), new


def _flip_by_flip(
    net: OverlapEnergy, block: Block, prepared: None, summary: Array, old: Array, decide: Any
) -> tuple[Array, Array]:
    """Where fields are not linear in the state, one product finds each chain's next flip."""
    places, patterns = jnp.arange(WORD)[None], block.data.astype(jnp.float32)

    def unstable(summary: Array, states: Array) -> Array:
        return decide(net.local_fields(block, summary, states)) != states

    def flip_next(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        summary, states, wanted = loop
        first = wanted.argmax(1)
        change = jnp.where(wanted & (places == first[:, None]), -2 * states, 0)
        summary, states = summary + change.sum(1)[:, None] * patterns[first], states + change
        ahead = (places > first[:, None]) & wanted.any(1)[:, None]
        return summary, states, unstable(summary, states) & ahead

    start = summary, old, unstable(summary, old)
    return lax.while_loop(lambda loop: loop[2].any(), flip_next, start)[:2]
