"""The swaps of parallel tempering, for the two engines that are written in JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jnn.hopfield import noise
from jnn.hopfield.engines.plans import Chains, EngineResult, Plan, Swaps
from jnn.hopfield.nets.base import Couplings, States


class ExchangeState(NamedTuple):
    """What parallel tempering carries from one sweep to the next, beside the states."""

    scaled_energy: Float[Array, "chains 2"]
    swaps: Swaps


def exchange_replicas(
    net: Couplings, plan: Plan, chains: Chains, sweep: jax.Array, states: States, swaps: Swaps
) -> tuple[States, ExchangeState]:
    """Proposes swaps between the even or the odd pairs of rungs. `sweep` has shape (1,)."""
    rows = np.arange(len(states), dtype=np.int32)
    rung = rows % plan.rungs
    is_first, is_last = rung == 0, rung == plan.rungs - 1

    energy = net.scaled_energy(states)
    rise = (jnp.roll(energy, -1, 0) - energy).sum(1)
    seed, beta_gaps = jnp.asarray(plan.seed), jnp.asarray(plan.beta_gaps)[rung]
    words = noise.stream(seed[:1], seed[1:], sweep, noise.SWAPS, chains.numbers)
    offers = (rung % 2 == sweep % 2) & ~is_last
    accepts = offers & noise.accepts_swap(words, rise, beta_gaps, net.energy_scale)
    accepted = accepts.astype(np.int32)
    source = rows + accepted - jnp.roll(accepted, 1)

    from_last = swaps.from_last[source]
    swaps = Swaps(
        swaps.accepted + accepted,
        (from_last | is_last) * ~is_first,
        swaps.trips + from_last * is_first,
    )
    return states[source], ExchangeState(energy[source], swaps)


def by_ladder[T: (Chains, EngineResult)](chains: T, rungs: int) -> T:
    """Reshapes arrays from (chains, ...) to (ladders, rungs, ...)."""
    return jax.tree.map(lambda a: a.reshape(len(a) // rungs, rungs, *a.shape[1:]), chains)


def by_chain[T: (Chains, EngineResult)](ladders: T) -> T:
    """The inverse of `by_ladder`."""
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), ladders)
