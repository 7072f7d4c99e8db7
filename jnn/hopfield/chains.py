"""Markov chains over the states of a net, observed now and then."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jnn.core.checks import AnyArray, known_true, real_array
from jnn.core.devices import Tuning
from jnn.core.sharding import over_rows
from jnn.hopfield import bits, noise
from jnn.hopfield.bits import Rows, Words
from jnn.hopfield.couplings import Couplings, Units
from jnn.hopfield.sweeps import route, sweep, tile_size, uncoupled_route, useful_threads
from jnn.hopfield.tiles import over_tiles


class Bath(NamedTuple):
    """What all chains share."""

    couplings: Couplings
    key: jax.Array
    stops: Int[Array, " stops"]
    """The counts of sweeps after which the chains are observed. They end at the last."""
    observe: Callable[[Words], Any]
    """A pytree of a function, as `jax.tree_util.Partial` makes. Its results run over chains."""
    cooling: Float[Array, " sweeps"] | None = None
    """A factor on the temperature for each sweep."""
    groups: Int[Array, "blocks block"] | None = None
    """Uncoupled units to visit together, where the order is free."""


class Chains(NamedTuple):
    states: Rows
    clamp: Rows | None
    numbers: Int[Array, " batch"]
    temperatures: Float[Array, " batch"]


def checked_temperatures(name: str, value: Any) -> AnyArray:
    array = real_array(name, value)
    if known_true(~((array >= 0) & (array < jnp.inf)).all()):
        raise ValueError(f"{name} must be finite and not negative, not {array}")
    return array


def run_chains(
    bath: Bath,
    chains: Chains,
    rule: Any,
    update: str,
    sweeps: int,
    tuning: Tuning,
    mesh: Mesh | None,
) -> tuple[Rows, Any]:
    """The last states, and the observations as (chains, stops, ...). `rule` is one of `noise`'s."""
    threads = useful_threads(bath.couplings, len(chains.states), tuning, sweeps)
    return over_rows(_run, lax.stop_gradient(bath), chains, (rule, update, tuning), threads, mesh)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _run(bath: Bath, chains: Chains, rule: Any, update: str, tuning: Tuning) -> tuple[Rows, Any]:
    couplings, (noise_key, order_key) = bath.couplings, jax.random.split(bath.key)
    if bath.groups is not None:
        fixed_route: Any = uncoupled_route(couplings, bath.groups, tuning)
    else:
        fixed_route = None if update == "random" else route(couplings, tuning)

    def run_tile(tile: Chains) -> tuple[Rows, Any]:
        clamp = None if tile.clamp is None else tile.clamp.T
        chain_keys = jax.vmap(jax.random.fold_in, (None, 0))(noise_key, tile.numbers)

        def one_sweep(number: jax.Array, states: Words) -> Words:
            keys = jax.vmap(jax.random.fold_in, (0, None))(chain_keys, number)
            cooling = 1 if bath.cooling is None else bath.cooling[number]
            heat = (0.5 * cooling * couplings.field_scale * tile.temperatures)[None]

            def thresholds(units: Units, old: Words) -> jax.Array:
                return heat * rule(noise.random_words(keys, units), bits.spins(old))

            way = fixed_route or route(couplings, tuning, jax.random.fold_in(order_key, number))
            return sweep(couplings, way, states, clamp, update == "synchronous", thresholds)

        def until_stop(at: tuple[jax.Array, Words], stop: jax.Array) -> tuple[Any, Any]:
            states = lax.fori_loop(at[0], stop, one_sweep, at[1])
            return (stop, states), bath.observe(states)

        (_, last), seen = lax.scan(until_stop, (jnp.int32(0), tile.states.T), bath.stops)
        return last.T, jax.tree.map(lambda by_stop: by_stop.swapaxes(0, 1), seen)

    return over_tiles(run_tile, chains, tile_size(couplings, max(1, len(chains.states)), tuning))
