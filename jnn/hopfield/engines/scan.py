"""The textbook algorithm: `vmap` over states of a `lax.scan` over units. It serves any energy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.hopfield.engines import loops
from jnn.hopfield.engines.plans import Chains, EngineResult, Plan
from jnn.hopfield.nets.base import Couplings, Energy


def sweep(net: Couplings, state: Array, order: Array, thresholds: Array, clamp: Array) -> Array:
    """Updates each unit of one state in turn. Thresholds are 0 for recall, and else noise."""

    def update(carry: tuple[Array, Array], unit: Array) -> tuple[tuple[Array, Array], None]:
        state, summary = carry  # a summary, such as the overlaps, makes a local field cheap
        block, old = net.block(unit[None]), state[unit][None]
        field = net.local_fields(block, summary, old)
        new = jnp.where(clamp[unit], old, jnp.where(field < thresholds[unit], -1, 1))
        return (state.at[unit].set(new[0]), net.updated(block, summary, new - old)), None

    (state, _), _ = lax.scan(update, (state, net.summarize(state)), order)
    return state


sweep_batch = jax.vmap(sweep, in_axes=(None, 0, None, 0, 0))


def local_fields(net: Couplings, state: Array) -> Array:
    summary = net.summarize(state)

    def of_unit(unit: Array) -> Array:
        return net.local_fields(net.block(unit[None]), summary, state[unit][None])[0]

    return lax.map(of_unit, jnp.arange(net.size))


def serves(net: Energy) -> bool:
    return isinstance(net, Couplings)


def advance(net: Couplings, plan: Plan, chains: Chains) -> EngineResult:
    own_order = jnp.arange(net.size)
    if plan.update == "grouped" and net.groups is not None:
        listed = jnp.ravel(net.groups)
        own_order = listed[jnp.flatnonzero(listed < net.size, size=net.size)]
    fields = jax.vmap(partial(local_fields, net))

    def asynchronous(states: Array, order: Array | None, thresholds: Array, clamp: Array) -> Array:
        order = own_order if order is None else order.astype(np.int32)
        thresholds = jnp.zeros_like(states) if thresholds is None else thresholds
        clamp = jnp.zeros(states.shape, bool) if clamp is None else clamp
        return sweep_batch(net, states, order, thresholds, clamp)

    def synchronous(states: Array, thresholds: Array, clamp: Array) -> Array:
        return loops.decide(fields(states), states, thresholds, clamp)

    return loops.advance(loops.Sweeps(asynchronous, synchronous, fields), net, plan, chains)
