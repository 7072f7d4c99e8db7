"""The loops over sweeps and stops, for the two engines that are written in JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.hopfield import bits, noise
from jnn.hopfield.engines.plans import (
    CONVERGED,
    CYCLED,
    INVALID,
    RUNNING,
    Chains,
    EngineResult,
    Plan,
    may_cycle,
)
from jnn.hopfield.engines.replica_exchange import ExchangeState, exchange_replicas
from jnn.hopfield.nets.base import Couplings, States


class Sweeps(NamedTuple):
    """What an engine supplies for one net. `thresholds` and `clamp` may be None."""

    asynchronous: Callable[..., States] | None
    """`(states, order, thresholds, clamp)`: an asynchronous sweep. None is the plan's own order."""
    synchronous: Callable[..., States]
    """`(states, thresholds, clamp)`: a synchronous sweep."""
    fields: Callable[[States], jax.Array] | None


class _Progress(NamedTuple):
    sweep: jax.Array
    states: States
    watched: States | None
    """The earlier states to which a return would close a cycle."""
    sweeps: jax.Array
    outcomes: jax.Array
    ladders: ExchangeState | None = None


def advance(sweeps: Sweeps, net: Any, plan: Plan, chains: Chains) -> EngineResult:
    def one_sweep(now: _Progress) -> _Progress:
        number = now.sweep.astype(jnp.uint32)[None]
        thresholds = None if plan.rule is None else _thresholds(net, plan, chains, now)
        if plan.update == "synchronous":
            new = sweeps.synchronous(now.states, thresholds, chains.clamp)
        else:
            is_random = plan.update == "random"
            order = noise.random_order(plan.seed, number, net.size) if is_random else None
            new = sweeps.asynchronous(now.states, order, thresholds, chains.clamp)  # type: ignore[misc]
        if now.ladders is not None:
            new, ladders = exchange_replicas(net, plan, chains, number, new, now.ladders.swaps)
            now = now._replace(ladders=ladders)
        if plan.rule is not None:
            return now._replace(sweep=now.sweep + 1, states=new)
        has_cycled = False if now.watched is None else (new == now.watched).all(-1)
        outcomes = jnp.select([net.is_unchanged(now.states, new), has_cycled], [CONVERGED, CYCLED])
        running, watched = now.outcomes == RUNNING, now.watched
        if watched is not None:
            moves_on = (now.sweep + 1) & now.sweep == 0
            watched = jnp.where(moves_on, new, watched) if net.is_directed else now.states
        return _Progress(
            now.sweep + 1,
            jnp.where(running[:, None], new, now.states),
            watched,
            now.sweeps + running,
            jnp.where(running, outcomes.astype(jnp.int32), now.outcomes),
        )

    def until(now: _Progress, stop: jax.Array) -> tuple[_Progress, Any]:
        def goes_on(now: _Progress) -> jax.Array:
            return (now.sweep < stop) & (now.outcomes == RUNNING).any()

        now = now if plan.update is None else lax.while_loop(goes_on, one_sweep, now)
        nothing = jnp.zeros((len(now.states), 2), jnp.float32)
        if now.ladders is not None:
            energy = now.ladders.scaled_energy
        else:
            energy = net.scaled_energy(now.states) if plan.wants_energy else nothing
        report = sweeps.fields(now.states) if plan.wants_fields else now.states  # type: ignore[misc]
        return now, (bits.pack(report < 0) if plan.packs_states else report, energy)

    states = jnp.asarray(chains.states)
    valid = net.is_state(states)
    watched = states if may_cycle(net, plan) else None
    zeros = jnp.zeros(len(states), jnp.int32)
    first = jnp.asarray(plan.first_sweep, jnp.int32)
    start = _Progress(first, states, watched, zeros, zeros + ~valid * INVALID)
    if chains.swaps is not None:
        start = start._replace(ladders=ExchangeState(net.scaled_energy(states), chains.swaps))
    end, by_stop = lax.scan(until, start, jnp.asarray(plan.stops))
    states, energy = (jnp.where(valid[:, None, None], a.swapaxes(0, 1), np.nan) for a in by_stop)
    states = by_stop[0].swapaxes(0, 1) if plan.packs_states else states
    return EngineResult(states, energy, end.sweeps, end.outcomes, end.ladders and end.ladders.swaps)


def _thresholds(net: Couplings, plan: Plan, chains: Chains, now: _Progress) -> jax.Array:
    """The scaled field that each unit of each chain must reach to become +1."""
    units, number = np.arange(net.size, dtype=np.uint32), now.sweep.astype(jnp.uint32)[None]
    words = noise.random_words(plan.seed, number, chains.numbers, units)
    noise_scale = 0.5 * net.field_scale * chains.temperatures[:, None]  # type: ignore[index]
    noise_scale = (
        noise_scale if plan.cooling is None else noise_scale * jnp.asarray(plan.cooling)[now.sweep]
    )
    if plan.rule == "glauber":
        return noise_scale * noise.logistic(words)
    return noise_scale * noise.exponential(words) * now.states


def decide(fields: jax.Array, old: States, thresholds: Any, clamp: Any) -> Float[Array, "..."]:
    """sgn(field − threshold), with sgn(0) = +1, for the units that are not clamped."""
    new = jnp.where(fields < (0 if thresholds is None else thresholds), np.float32(-1), 1)
    return new if clamp is None else jnp.where(clamp, old, new)
