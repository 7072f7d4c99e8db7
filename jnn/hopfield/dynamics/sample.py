"""Gibbs sampling at a finite temperature (Glauber dynamics)."""

import math

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import is_concrete, require_count
from jnn.core.devices import on_device
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record
from jnn.core.sharding import flat_mesh, without_ambient_mesh
from jnn.hopfield import noise
from jnn.hopfield.dynamics.chains import checked_temperatures, run_chains
from jnn.hopfield.dynamics.energy import energy_of, require_valid
from jnn.hopfield.dynamics.recall import MAX_SWEEPS, checked_update
from jnn.hopfield.dynamics.recording import Observers, Recorder, recording_times
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, EngineResult, Plan
from jnn.hopfield.nets.base import Net, require_binary
from jnn.hopfield.states import Shape, as_rows, clamp_rows


class Samples(Record):
    """The result of `sample`: the final state of each Markov chain, and its measurements.

    Attributes:
        states: The final states, of shape (*batch, *shape).
        energy: Their energies, of shape (*batch).
        recorded: The measurements, in the structure of `record`, each of shape
            (*batch, times, ...). None if nothing was recorded.

    >>> from jnn.hopfield import store
    >>> start = np.ones((3, 100))
    >>> out = sample(store(start[:1]), start, key=jax.random.key(0), record={"m": "magnetization"})
    >>> out.states.shape, out.energy.shape, out.recorded["m"].shape
    ((3, 100), (3,), (3, 100))
    """

    states: Float[Array, "*batch shape"]
    energy: Float[Array, " *batch"]
    recorded: PyTree


@without_ambient_mesh
def sample(
    net: Net,
    states: ArrayLike,
    *,
    key: jax.Array,
    temperature: ArrayLike = 0.5,
    sweeps: int = 100,
    update: str | None = None,
    clamp: ArrayLike | None = None,
    record: Observers = None,
    burn_in: int = 0,
    thin: int = 1,
    engine: str = "auto",
    mesh: Mesh | None = None,
) -> Samples:
    """Gibbs sampling: runs a chain from each state, with P(sᵢ = +1) = 1/(1 + exp(−2hᵢ/T)).

    Here hᵢ is the local field. Asynchronous updates converge to the Boltzmann distribution,
    exp(−E/T)/Z (Glauber 1963). Synchronous updates are Little's model (1974), which does not.

    Args:
        net: A net of ±1 units.
        states: Initial states, ±1, of shape (*batch, *shape).
        key: The random key for each chain's independent noise, and for a random update order.
        temperature: One number, or an array that broadcasts against the batch axes of `states`.
        sweeps: The total number of sweeps, including the burn-in.
        update: The update order, as for `recall`.
        clamp: True for the units that stay fixed; for all chains or for each.
        record: What to measure: `"overlaps"`, `"energy"`, `"magnetization"`, a JAX function of one
            state, or a dict or tuple of these. Measurements follow sweeps `burn_in + thin`,
            `burn_in + 2 * thin` and so on.
        burn_in: The number of initial sweeps without measurements.
        thin: The number of sweeps between measurements.
        engine: As for `recall`.
        mesh: Devices to spread the chains over. It does not change the result.

    Returns:
        A `Samples`, with the final states, their energies, and the measurements.

    >>> from jnn.hopfield import store
    >>> patterns = np.ones((1, 100))
    >>> out = sample(store(patterns), patterns, key=jax.random.key(0), temperature=0.6,
    ...              sweeps=1000, record="overlaps", burn_in=100)
    >>> out.recorded.shape, round(float(out.recorded.mean()), 1)  # m = tanh(m/T)
    ((1, 900, 1), 0.9)
    """
    require_binary(net, "sample")
    update, seed = checked_update(net, update), noise.seed_of(key, "sample")
    require_sweeps(sweeps, least=0)
    times = recording_times(sweeps, burn_in, thin, record is not None)
    recorder = Recorder(net, record)
    chains, batch = _chains(net, states, temperature, clamp)
    mesh, recorded, first_sweep = flat_mesh(mesh), None, 0
    if recorder.observers:
        width = recorder.width
        needed = 4 * len(chains.states) * (3 * width * len(times) + net.size) + 8 * len(times)
        require_memory(needed, "the record and the states", "raise thin, or run fewer chains")

        def observe(last: AnyArray, result: EngineResult) -> tuple[AnyArray, PyTree]:
            return result.last_states(net.size), recorder.observe(result)

        stops = np.arange(times.start, times.stop, times.step, dtype=np.int32)
        wants_energy, packs = "energy" in recorder.observers, recorder.takes_packed_states
        plan = Plan(stops, update, "glauber", seed, wants_energy=wants_energy, packs_states=packs)
        last, seen = run_chains(net.couplings, plan, chains, engine, mesh, observe, chains.states)
        chains, first_sweep = chains._replace(states=last), times[-1]
        recorded = recorder.recorded(seen, batch)

    stop = np.array([sweeps], np.int32)
    plan = Plan(stop, update, "glauber", seed, first_sweep=np.int32(first_sweep))
    end = advance(net.couplings, plan, chains, engine, mesh)
    require_valid(net, "states", np.ones(net.size), (), end)
    energy = energy_of(net.couplings, end.states[:, 0], end.scaled_energy[:, 0]).reshape(batch)
    return Samples(on_device(end.states.reshape(batch + net.shape)), on_device(energy), recorded)


def require_sweeps(sweeps: int, least: int) -> None:
    require_count("sweeps", sweeps, least)
    if sweeps > MAX_SWEEPS:
        raise ValueError(f"sweeps can be up to {MAX_SWEEPS:,}, not {sweeps:,}; make several runs")


def _chains(
    net: Net, states: ArrayLike, temperature: ArrayLike, clamp: ArrayLike | None
) -> tuple[Chains, Shape]:
    rows, given = as_rows("states", states, net.shape)
    net.require_states("states", rows, given)
    temperature = checked_temperatures("temperature", temperature)
    try:
        batch = np.broadcast_shapes(given, temperature.shape)
    except ValueError as error:
        raise ValueError(
            f"temperature must be one number or one for each chain, {given}, "
            f"not shape {temperature.shape}"
        ) from error
    require_memory(8 * math.prod(batch) * net.size, "the chains", "run fewer")
    xp = namespace(rows, temperature)
    rows = xp.broadcast_to(rows.reshape(*given, net.size), (*batch, net.size)).reshape(-1, net.size)
    temperatures = xp.broadcast_to(temperature, batch).ravel()
    return Chains(
        rows if is_concrete(temperature) else rows + 0 * temperatures[:, None],  # keeps NaN
        None if clamp is None else clamp_rows(clamp, batch, net.shape),
        np.arange(math.prod(batch), dtype=np.uint32),
        temperatures,
    ), batch
