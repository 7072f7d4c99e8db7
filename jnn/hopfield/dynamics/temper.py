"""Parallel tempering, or replica exchange (Hukushima and Nemoto 1996)."""

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import is_concrete, known_true, require_count
from jnn.core.devices import on_device
from jnn.core.estimates import mean_over_time
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record, static
from jnn.core.sharding import flat_mesh, without_ambient_mesh
from jnn.core.tables import ShownAsTable, Table
from jnn.hopfield import noise
from jnn.hopfield.dynamics.chains import checked_temperatures, run_chains
from jnn.hopfield.dynamics.energy import energy_of, require_valid
from jnn.hopfield.dynamics.equilibration import Equilibration, Series, check_equilibration
from jnn.hopfield.dynamics.ladder import ladder, tempering_plan
from jnn.hopfield.dynamics.recording import Observers, Recorder, mean_spin, measure, recording_times
from jnn.hopfield.dynamics.sample import require_sweeps
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import EngineResult, Swaps
from jnn.hopfield.exact import divide
from jnn.hopfield.nets.base import Net, require_binary, require_energy
from jnn.hopfield.states import Shape, checked_rows, random_states


class Tempered(ShownAsTable, Record):
    """The result of `temper`. Arrays are indexed by temperature, and not by walker.

    Attributes:
        states: The final states, of shape (replicas, temperatures, *shape).
        energy: Their energies, of shape (replicas, temperatures).
        recorded: The measurements, in the structure of `record`, each of shape
            (replicas, temperatures, times, ...).
        temperatures: The temperature ladder.
        swap_rates: The acceptance rate of swaps between each temperature and the next, after the
            burn-in. Shape (replicas, temperatures − 1).
        round_trips: How often a walker reached the first temperature from the last, after the
            burn-in. Shape (replicas,).
        series: The time series of the energy, the magnetization and the replica overlap, from which
            `observables` and `equilibration` are computed.
        units: N, the number of spins.
        thin: The number of sweeps between measurements.

    >>> from jnn.hopfield import lattice
    >>> out = temper(lattice((4, 4)), [1, 2, 3], key=jax.random.key(0), sweeps=100)
    >>> out.series.energy.shape, out.series.replica_overlap.shape, out.round_trips.shape
    ((2, 3, 100), (1, 3, 100), (2,))
    """

    states: Float[Array, "replicas temperatures *shape"]
    energy: Float[Array, "replicas temperatures"]
    recorded: PyTree
    temperatures: Float[Array, " temperatures"]
    swap_rates: Float[Array, "replicas temperatures-1"]
    round_trips: Int[Array, " replicas"]
    series: Series
    units: int = static()
    thin: int = static()

    @property
    def equilibrated(self) -> bool:
        """Whether `equilibration` finds no problem."""
        return bool(self.equilibration())

    def equilibration(self) -> Equilibration:
        """Checks the effective sample size and round trips, and looks for freezing and drift."""
        if not self._is_one_run():
            raise ValueError(
                "equilibration is judged outside jit, for one run; take one from a stack with "
                "jax.tree.map(lambda a: a[i], runs), or pass the stack to hopfield.observables"
            )
        temperatures, trips = np.asarray(self.temperatures), np.asarray(self.round_trips)
        return check_equilibration(self.series, temperatures, trips, self.thin)

    def table(self) -> Table:
        if not self._is_one_run():
            return Table(["Tempered"], [[f"states of shape {np.shape(self.states)}"]])
        report, energy = self.equilibration(), np.asarray(self.series.energy).swapaxes(0, 1)
        columns = {
            "T": [f"{t:.4g}" for t in np.asarray(self.temperatures)],
            "energy": mean_over_time(energy).texts(),
            "swap rate": [*(f"{r:.2f}" for r in np.asarray(self.swap_rates).mean(0)), ""],
            "τ in sweeps": report.autocorrelation_time.texts(),
            "independent samples": [
                f"{n:.0f}" if n > 0 else "-" for n in report.independent_samples
            ],
        }
        trips = f"Round trips of each replica: {np.asarray(self.round_trips).tolist()}."
        rows = list(zip(*columns.values(), strict=True))
        return Table(list(columns), rows, [trips, *str(report).splitlines()])

    def _is_one_run(self) -> bool:
        return is_concrete(self) and np.ndim(self.temperatures) == 1


@without_ambient_mesh
def temper(
    net: Net,
    temperatures: ArrayLike | None = None,
    *,
    key: jax.Array,
    sweeps: int = 1000,
    replicas: int = 2,
    burn_in: int = 0,
    thin: int = 1,
    record: Observers = "energy",
    states: ArrayLike | None = None,
    engine: str = "auto",
    mesh: Mesh | None = None,
) -> Tempered:
    """Parallel tempering: samples exp(−E/T)/Z at many temperatures (Hukushima and Nemoto 1996).

    After each Glauber sweep, neighbouring temperatures swap their states with probability
    min(1, exp((1/T − 1/T′)(E − E′))), alternating between the even and the odd pairs. A state can
    thus leave a local minimum by way of the high temperatures.

    Args:
        net: A net of ±1 units.
        temperatures: Positive temperatures in rising or falling order; by default `ladder(net)`.
        key: The random key for the initial states and the thermal noise.
        sweeps: The total number of sweeps, including the burn-in.
        replicas: The number of independent copies of the ladder. Replica overlaps and the
            equilibration test need at least 2.
        burn_in: The number of initial sweeps without measurements.
        thin: The number of sweeps between measurements.
        record: What to measure, as for `sample`.
        states: Initial states that broadcast to (replicas, temperatures, *shape), such as those of
            an earlier run. By default they are random.
        engine: As for `recall`.
        mesh: Devices to spread the replicas over. It does not change the result.

    Returns:
        A `Tempered`, with the final states, the measurements and the swap rates. It prints as a
        report on equilibration, and `observables` computes thermal averages from it.

    >>> from jnn.hopfield import lattice
    >>> glass = lattice((4, 4), "bimodal", key=jax.random.key(0))
    >>> out = temper(glass, [1, 1.5, 2, 3], key=jax.random.key(1), sweeps=3000, burn_in=500)
    >>> out.states.shape, out.recorded.shape, out.swap_rates.shape, out.equilibrated
    ((2, 4, 4, 4), (2, 4, 2500), (2, 3), True)
    """
    require_binary(net, "temper")
    require_energy(net, "temper")
    require_sweeps(sweeps, least=1)
    require_count("replicas", replicas)
    times, recorder = recording_times(sweeps, burn_in, thin), Recorder(net, record)
    mesh, seed = flat_mesh(mesh), noise.seed_of(key, "temper")
    temperatures = ladder(net, engine=engine) if temperatures is None else temperatures
    temperatures = checked_ladder(temperatures)
    batch = replicas, len(temperatures)
    needed = 4 * replicas * batch[1] * (3 * (recorder.width + 3) * len(times) + 6 * net.size)
    fix = "raise thin, or run fewer replicas or temperatures"
    require_memory(needed + 8 * len(times), "the records and the states", fix)

    def until(
        stop: int, states: AnyArray, first_sweep: int, swaps: Swaps | None = None
    ) -> EngineResult:
        plan, chains = tempering_plan(
            np.array([stop], np.int32), seed, states, temperatures, first_sweep
        )
        chains = chains if swaps is None else chains._replace(swaps=swaps)
        return advance(net.couplings, plan, chains, engine, mesh)

    def observe(last: PyTree, result: EngineResult) -> tuple[PyTree, PyTree]:
        seen = _series(net, result, batch), recorder.observe(result)
        return (result.last_states(net.size), result.swaps), seen

    states = _initial_states(net, states, key, batch)
    states = states if is_concrete(temperatures) else states + 0 * temperatures.sum()  # keeps NaN
    warm = until(burn_in, states, 0)
    stops = np.arange(times.start, times.stop, times.step, dtype=np.int32)
    packs = recorder.takes_packed_states
    plan, chains = tempering_plan(
        stops, seed, warm.states[:, 0], temperatures, burn_in, packs_states=packs
    )
    # The counts restart after the burn-in, but a round trip that began during it still counts.
    zeros = np.zeros(len(states), np.int32)
    chains = chains._replace(swaps=Swaps(zeros, warm.swap_counts().from_last, zeros))
    (states, swaps), (series, seen) = run_chains(
        net.couplings, plan, chains, engine, mesh, observe, (chains.states, chains.swaps)
    )
    end = until(sweeps, states, times[-1], swaps)
    require_valid(net, "states", np.ones(net.size), (), end)

    accepted, _, trips = (counts.reshape(batch) for counts in end.swap_counts())
    rates = _swap_rates(accepted, burn_in, sweeps) + end.nan_flags().reshape(batch)[:, 1:]
    energy = energy_of(net.couplings, end.states[:, 0], end.scaled_energy[:, 0])
    arrays = {
        "states": end.states.reshape(batch + net.shape),
        "energy": energy.reshape(batch),
        "temperatures": temperatures,
        "swap_rates": rates,
        "round_trips": trips[:, 0],
        "series": jax.tree.map(lambda a: a.reshape(-1, batch[1], len(times)), series),
    }
    recorded = recorder.recorded(seen, batch)
    return Tempered(recorded=recorded, units=net.size, thin=thin, **on_device(arrays))


def checked_ladder(temperatures: ArrayLike) -> AnyArray:
    """The temperatures as float32. Under tracing, one that is not positive becomes NaN."""
    temperatures = checked_temperatures("temperatures", temperatures)
    if temperatures.ndim != 1 or not temperatures.size:
        raise ValueError(
            f"temperatures must be a list, not of shape {temperatures.shape}; "
            "hopfield.ladder(net, count=...) makes one"
        )
    xp, is_warm = namespace(temperatures), temperatures >= np.finfo(np.float32).tiny
    if known_true(~is_warm.all()):
        raise ValueError(f"temperatures must be above 0, not {temperatures}; recall is for T = 0")
    rises = xp.diff(temperatures)
    if known_true((rises > 0).any() & (rises < 0).any()):
        raise ValueError(f"temperatures must be in order, as neighbours swap; sort {temperatures}")
    return xp.where(is_warm, temperatures, np.float32(np.nan))


def _initial_states(net: Net, states: ArrayLike | None, key: jax.Array, batch: Shape) -> AnyArray:
    if states is None:
        return random_states(noise.seed_of(key, "temper", salt=1), batch[0] * batch[1], net.size)
    rows, given = checked_rows("states", states, net.shape)
    try:
        rows = namespace(rows).broadcast_to(rows.reshape(*given, net.size), (*batch, net.size))
    except ValueError as error:
        raise ValueError(
            f"states must be one state, or broadcast to (replicas, temperatures) = {batch}, "
            f"not {given} of them"
        ) from error
    rows = rows.reshape(-1, net.size)
    return rows if is_concrete(rows) else rows + 0 * rows.sum()  # keeps NaN


def _series(net: Net, result: EngineResult, batch: Shape) -> Series:
    """The energy, magnetization and replica overlap, each of shape (chains, stops)."""
    words = result.words()
    pairs = words[: batch[0] // 2 * 2 * batch[1]].reshape(-1, 2, batch[1], *words.shape[1:])
    overlap = mean_spin(pairs[:, 0] ^ pairs[:, 1], net.size).reshape(-1, words.shape[1])
    energy, magnetization = (measure(net, name, result) for name in ("energy", "magnetization"))
    return Series(energy, magnetization, overlap + result.nan_flags()[0])


def _swap_rates(accepted: AnyArray, burn_in: int, sweeps: int) -> AnyArray:
    """Accepted over proposed swaps; NaN for a pair to which none was proposed."""
    parity = np.arange(accepted.shape[1] - 1) % 2
    offered = ((sweeps + 1 - parity) // 2 - (burn_in + 1 - parity) // 2).astype(np.float32)
    return divide(accepted[:, :-1].astype(np.float32), np.where(offered, offered, np.nan)[None])
