"""Sampling at a temperature, by Glauber dynamics."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jnn.core.checks import as_key, host_or_traced, require_choice, require_count
from jnn.core.devices import tuning_for
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record
from jnn.core.sharding import flattened, outside_the_current_mesh
from jnn.hopfield import bits, noise
from jnn.hopfield.bits import Words
from jnn.hopfield.chains import Bath, Chains, checked_temperatures, run_chains
from jnn.hopfield.nets import Net, require_binary, stored_patterns
from jnn.hopfield.retrieval import UPDATES
from jnn.hopfield.settling import energy_of
from jnn.hopfield.states import Shape, divide, pack_clamp, pack_states


class Samples(Record):
    states: Float[Array, "*batch shape"]
    """Where each chain ended."""
    energy: Float[Array, " *batch"]
    recorded: Any
    """What `record` asked for, each of shape (*batch, times, ...)."""


@outside_the_current_mesh
def sample(
    net: Net,
    states: Any,
    *,
    key: jax.Array,
    temperature: Any = 0.5,
    sweeps: int = 100,
    update: str | None = None,
    clamp: Any = None,
    record: Any = None,
    burn_in: int = 0,
    thin: int = 1,
    mesh: Any = None,
) -> Samples:
    """Runs a chain from each state, with P(sᵢ = +1) = 1/(1 + exp(−2hᵢ/T)) (Glauber 1963).

    Sequential and random updates tend to the Boltzmann distribution, exp(−E/T)/Z. Synchronous
    ones are Little's model, which has another.

    Args:
        temperature: One number, or an array that broadcasts against the batch axes of `states`.
        sweeps: In all, the burn-in included.
        record: `"overlaps"`, `"energy"`, a JAX function of one state, or a dict or tuple of these.
            It is taken after sweeps `burn_in + thin`, `burn_in + 2 * thin` and so on.
        mesh: Devices to spread the chains over. The result is the same.

    >>> from jnn.hopfield import store
    >>> patterns = np.ones((1, 100))
    >>> out = sample(store(patterns), patterns, key=jax.random.key(0), temperature=0.5,
    ...              sweeps=1000, record="overlaps", burn_in=100)
    >>> out.recorded.shape, round(float(out.recorded.mean()), 1)  # m = tanh(m/T)
    ((1, 900, 1), 1.0)
    """
    require_binary(net, "sample")
    update = "sequential" if update is None else update
    require_choice("update", update, UPDATES)
    require_count("sweeps", sweeps, least=0)
    require_count("burn_in", burn_in, least=0)
    require_count("thin", thin)
    if record is not None and burn_in + thin > sweeps:
        raise ValueError(
            f"burn_in + thin is {burn_in + thin}, so {sweeps} sweeps record nothing; make more"
        )
    chains, batch = _chains(net, states, temperature, clamp)
    observables = jax.tree.map(_observable, record, is_leaf=callable)
    observe = Partial(_observe, net, observables)
    times = range(0) if record is None else range(burn_in + thin, sweeps + 1, thin)
    one = jax.ShapeDtypeStruct((chains.states.shape[1], 1), np.uint32)
    width = sum(leaf.size for leaf in jax.tree.leaves(_called.eval_shape(observe, one)))
    needed = 4 * len(chains.numbers) * (3 * width * len(times) + net.size)
    require_memory(needed, "the record and the states", "raise thin, or run fewer chains")

    stops = np.append(np.arange(times.start, times.stop, times.step), sweeps).astype(np.int32)
    bath = Bath(net.couplings, as_key(key, "sample"), stops, observe)
    tuning = tuning_for(net, chains)
    rows, seen = run_chains(bath, chains, noise.glauber, update, sweeps, tuning, flattened(mesh))
    return _unpack(rows, energy_of(net.couplings, rows, tuning), seen, batch, net.shape)


def _chains(net: Net, states: Any, temperature: Any, clamp: Any) -> tuple[Chains, Shape]:
    rows, given = pack_states("states", states, net.shape)
    temperature = checked_temperatures("temperature", temperature)
    try:
        batch = np.broadcast_shapes(given, temperature.shape)
    except ValueError as error:
        raise ValueError(
            f"temperature must be one number or one for each chain, {given}, "
            f"not shape {temperature.shape}"
        ) from error
    xp, (rows, temperature) = host_or_traced(rows, temperature)
    rows = xp.broadcast_to(rows.reshape(*given, rows.shape[1]), (*batch, rows.shape[1]))
    return Chains(
        rows.reshape(-1, rows.shape[-1]),
        None if clamp is None else pack_clamp(clamp, batch, net.shape),
        np.arange(math.prod(batch), dtype=np.uint32),
        xp.broadcast_to(temperature, batch).ravel().astype(np.float32),
    ), batch


def _observable(wanted: Any) -> Partial:
    if callable(wanted):
        return Partial(_of_each_state, wanted if isinstance(wanted, Partial) else Partial(wanted))
    require_choice("record, unless it is a function,", wanted, _NAMED)
    return Partial(_NAMED[wanted])


def _observe(net: Net, observables: Any, states: Words) -> Any:
    return jax.tree.map(lambda each: each(net, states), observables, is_leaf=callable)


@jax.jit
def _called(function: Partial, argument: Any) -> Any:
    return function(argument)


def _of_each_state(function: Any, net: Net, states: Words) -> Any:
    return jax.vmap(function)(bits.spin_rows(states.T, net.size).reshape(-1, *net.shape))


def _energy(net: Net, states: Words) -> jax.Array:
    return net.couplings.energy(states)


def _overlaps(net: Net, states: Words) -> jax.Array:
    patterns = stored_patterns(net, "record overlaps with").T
    return divide(bits.inner_products(patterns, states, net.size), net.size).T


_NAMED = {"energy": _energy, "overlaps": _overlaps}


@partial(jax.jit, static_argnames=("batch", "shape"))
def _unpack(rows: bits.Rows, energy: jax.Array, seen: Any, batch: Shape, shape: Shape) -> Samples:
    recorded = jax.tree.map(lambda a: a[:, :-1].reshape(*batch, a.shape[1] - 1, *a.shape[2:]), seen)
    states = bits.unpacked(rows, batch + shape, math.prod(shape))
    return Samples(states, energy.reshape(batch), recorded)
