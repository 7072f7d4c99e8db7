"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983)."""

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import is_concrete, require_choice, require_count, require_positive
from jnn.core.devices import on_device, on_host
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record
from jnn.core.sharding import flat_mesh, without_ambient_mesh
from jnn.core.tags import Fields
from jnn.hopfield import noise
from jnn.hopfield.dynamics.chains import checked_temperatures, run_chains
from jnn.hopfield.dynamics.energy import NO_SWEEPS, energy_of, require_valid
from jnn.hopfield.dynamics.sample import require_sweeps
from jnn.hopfield.dynamics.schedule import PROBES, pilot_schedule
from jnn.hopfield.dynamics.time_to_solution import TimeToSolution, time_to_solution
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, EngineResult, Plan
from jnn.hopfield.exact import divide, lowest
from jnn.hopfield.nets.base import Net, require_binary, require_energy
from jnn.hopfield.states import checked_rows, clamp_rows, random_states
from jnn.hopfield.types import Clamp, Seed

BestSoFar = tuple[Float[AnyArray, "restarts units"], Float[AnyArray, "restarts 2"]]
"""The best state of each restart so far, and its scaled energy."""

RESTARTS, SWEEPS = 64, 1000
_CHECKPOINTS = 20
_MAX_QUENCH_SWEEPS, _SWEEPS_PER_QUENCH_SWEEP = 2, 500
_QUENCH = np.array([1000], np.int32)
_PILOT_SEED = np.array([1, 2], np.uint32)


class Annealed(Record):
    """The result of `anneal`: the state that each restart found.

    Attributes:
        states: Each restart's state, of shape (restarts, *shape). By default it is the best one
            seen, quenched to a local minimum.
        energy: The energy of each of those states, of shape (restarts,).
        temperatures: The schedule that was used, of shape (sweeps,).
        checked: The sweep numbers of the 20 checkpoints at which the energy was measured.
        history: The energy at each checkpoint, of shape (restarts, checkpoints).
        best_restart: The index of the restart with the lowest energy, compared to 48 bits.
        scaled_energy: Two float32 terms whose sum is the energy times `energy_scale`, to 48 bits.
            Shape (restarts, 2). `exact_energy` is the convenient form.
        energy_scale: The factor by which `scaled_energy` exceeds the energy.

    >>> from jnn.hopfield import from_qubo
    >>> found = anneal(from_qubo([[-1, 3], [0, -2]]), key=jax.random.key(0), restarts=4, sweeps=10)
    >>> found.best.tolist(), float(found.exact_energy.min())
    ([-1.0, 1.0], -2.0)
    """

    states: Float[Array, "restarts *shape"]
    energy: Float[Array, " restarts"]
    temperatures: Float[AnyArray, " sweeps"]
    checked: Int[np.ndarray, " checks"]
    history: Float[Array, "restarts checks"]
    best_restart: Int[Array, ""]
    scaled_energy: Float[Array, "restarts 2"]
    energy_scale: Float[Array, ""]

    @classmethod
    def migrate(cls, fields: Fields) -> Fields:
        energy = np.asarray(fields["energy"])
        return {
            "best_restart": np.argmin(energy, -1),
            "scaled_energy": np.stack([energy, np.zeros_like(energy)], -1),
            "energy_scale": np.ones(energy.shape[:-1], np.float32),
        } | fields

    @property
    def best(self) -> Float[Array, " *shape"]:
        """The state of lowest energy."""
        return on_device(on_host(self.states)[on_host(self.best_restart)])

    @property
    def exact_energy(self) -> Float[np.ndarray, " restarts"]:
        """`energy` in NumPy's float64, with every digit of a whole-number problem's cost."""
        if not is_concrete(self):
            raise TypeError("exact_energy is float64 on the host; read it outside jit and vmap")
        scale = np.asarray(self.energy_scale, float)[..., None]
        return np.asarray(self.scaled_energy, float).sum(-1) / scale

    def time_to_solution(
        self,
        target: float,
        seconds: float | None = None,
        *,
        confidence: float = 0.99,
        tolerance: float | None = None,
    ) -> TimeToSolution:
        """The time that restarts need to reach an energy; see `hopfield.time_to_solution`.

        Args:
            target: A restart succeeds if its energy is at most this.
            seconds: The duration of the whole `anneal` call. Without it, time is counted in sweeps.
            confidence: The required probability of at least one success.
            tolerance: How far above the target an energy still counts as a success.

        Returns:
            A `TimeToSolution`, in sweeps or in seconds.
        """
        energies, time = self.exact_energy, float(len(self.temperatures))
        if seconds is not None:
            require_positive("seconds", seconds)
            time = seconds / len(energies)
        return time_to_solution(energies, target, time, confidence=confidence, tolerance=tolerance)


@without_ambient_mesh
def anneal(
    net: Net,
    *,
    key: jax.Array,
    states: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    restarts: int | None = None,
    sweeps: int | None = None,
    temperatures: ArrayLike | None = None,
    rule: str = "metropolis",
    update: str | None = None,
    keep: str = "best",
    engine: str = "auto",
    mesh: Mesh | None = None,
) -> Annealed:
    """Minimises the energy by simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983).

    Each restart makes Metropolis sweeps, P(flip) = min(1, exp(−ΔE/T)), while T falls.

    Args:
        net: A net of ±1 units, such as those of `from_weights`, `from_qubo` and `from_max_cut`.
        key: The random key for the initial states and the thermal noise.
        states: Initial states in place of random ones, of shape `net.shape` or (restarts, *shape).
            The default schedule is hot enough to forget them, so to refine them give your own.
        clamp: True for the units that keep their values in `states`; for all restarts or for each.
        restarts: The number of independent runs: by default the number of `states`, or else 64.
        sweeps: The number of sweeps in each run; by default 1,000.
        temperatures: The schedule, with one temperature for each sweep, in place of `sweeps`. By
            default it is `annealing_schedule(net)`.
        rule: The acceptance rule: `"metropolis"`, or `"glauber"` (heat bath) as in `sample`.
        update: `"sequential"` or `"random"`, as for `recall`. By default a sparse net is swept by
            the colour classes of its graph, and any other sequentially.
        keep: `"best"` takes the best state among 20 checkpoints and the given initial state, and
            quenches it to a local minimum. `"last"` returns the final state unchanged.
        engine: As for `recall`.
        mesh: Devices to spread the restarts over. It does not change the result.

    Returns:
        An `Annealed`, with each restart's state and energy.

    >>> from jnn.hopfield import from_max_cut
    >>> triangle = from_max_cut([[0, 1, 1], [1, 0, 1], [1, 1, 0]])
    >>> float(-anneal(triangle, key=jax.random.key(0), restarts=4, sweeps=10).energy.min())
    2.0
    """
    require_binary(net, "anneal")
    require_energy(net, "anneal")
    if sweeps is not None:
        require_sweeps(sweeps, least=1)
    require_choice("rule", rule, ("metropolis", "glauber"))
    require_choice("update", update, (None, "sequential", "random"))
    require_choice("keep", keep, ("best", "last"))
    couplings, mesh, seed = net.couplings, flat_mesh(mesh), noise.seed_of(key, "anneal")
    starts = _initial_states(net, noise.seed_of(key, "anneal", salt=1), states, clamp, restarts)
    if temperatures is None:
        temperatures = _default_schedule(net, starts, sweeps or SWEEPS, engine)
    else:
        temperatures = checked_temperatures("temperatures", temperatures)
        if not is_concrete(temperatures):  # an invalid temperature makes the result NaN
            starts = starts._replace(states=starts.states + 0 * temperatures.max(initial=0))
    if temperatures.ndim != 1 or not temperatures.size:
        raise ValueError(
            f"temperatures must list one for each sweep, not shape {temperatures.shape}"
        )
    if sweeps not in (None, len(temperatures)):
        raise ValueError(
            f"temperatures makes {len(temperatures):,} sweeps, and sweeps is {sweeps:,}; "
            "leave sweeps out, or hold each temperature for longer with np.repeat"
        )

    count, report = len(starts.states), Plan(NO_SWEEPS, None)
    so_far: AnyArray = np.full((count, 2), np.inf, np.float32)
    if states is not None and keep == "best":
        so_far = advance(couplings, report, starts, engine, mesh).scaled_energy[:, 0]
    stops = np.ceil(np.arange(1, _CHECKPOINTS + 1) * len(temperatures) / _CHECKPOINTS).astype(
        np.int32
    )
    # Short quenches from the checkpoints add at most 4% to the sweeps.
    descent = min(_MAX_QUENCH_SWEEPS, len(temperatures) // _SWEEPS_PER_QUENCH_SWEEP)

    def observe(kept: BestSoFar, result: EngineResult) -> tuple[BestSoFar, AnyArray]:
        seen = result.states, result.scaled_energy
        if keep == "last":
            kept = seen[0][:, -1], seen[1][:, -1]
        elif descent:
            kept = _update_best(kept, *_quench(net, seen[0], starts.clamp, descent, engine, mesh))
        else:
            kept = _update_best(kept, *seen)
        return kept, result.scaled_energy[..., 0]

    (kept, _), history = run_chains(
        couplings,
        Plan(stops, update or "grouped", rule, seed, temperatures),
        Chains(*starts[:2], np.arange(count, dtype=np.uint32), np.ones(count, np.float32)),
        engine,
        mesh,
        observe,
        (starts.states, so_far),
    )
    finish = Plan(_QUENCH, "grouped") if keep == "best" else report
    end = advance(couplings, finish, Chains(kept, starts.clamp), engine, mesh)
    require_valid(net, "states", np.ones(net.size), (), end)
    rows, scaled, scale = end.states[:, 0], end.scaled_energy[:, 0], couplings.energy_scale
    return Annealed(
        on_device(rows.reshape(count, *net.shape)),
        on_device(energy_of(couplings, rows, scaled)),
        temperatures,
        stops,
        on_device(divide(history, scale)),
        on_device(lowest(scaled).astype(np.int32)),
        on_device(scaled),
        on_device(namespace(scaled).asarray(scale, np.float32)),
    )


@without_ambient_mesh
def annealing_schedule(
    net: Net, sweeps: int = SWEEPS, *, engine: str = "auto"
) -> Float[Array, " sweeps"]:
    """The default temperature schedule of `anneal`, for a net with no clamped units.

    A short pilot run quenches eight random states, and measures the gap ΔE by which each flip would
    raise the energy of those local minima. Most sweeps are then spent between T = ΔE/3, where such
    flips become rare, and ΔE/15, where they freeze. The first few are hot enough for every gap.

    Args:
        net: A net of ±1 units.
        sweeps: The length of the schedule.
        engine: As for `recall`.

    Returns:
        Non-increasing temperatures, of shape (sweeps,). They are deterministic.

    >>> from jnn.hopfield import from_weights
    >>> pair = from_weights([[0, 50], [50, 0]])  # every gap is 100
    >>> annealing_schedule(pair, 5).round().tolist()
    [75.0, 23.0, 17.0, 14.0, 11.0]
    """
    require_binary(net, "annealing_schedule")
    require_energy(net, "annealing_schedule")
    require_sweeps(sweeps, least=1)
    return on_device(_default_schedule(net, None, sweeps, engine))


def _initial_states(
    net: Net, seed: Seed, states: ArrayLike | None, clamp: ArrayLike | None, restarts: int | None
) -> Chains:
    if states is None and clamp is not None:
        raise ValueError("clamp holds units at their values in states, so give states= too")
    rows, batch = (None, ()) if states is None else checked_rows("states", states, net.shape)
    if restarts is None:
        restarts = batch[0] if batch and batch[0] else RESTARTS
    require_count("restarts", restarts)
    if batch not in ((), (1,), (restarts,)):
        raise ValueError(
            f"states must be one state of shape {net.shape}, or one for each of the {restarts} "
            f"restarts, not shape {batch + net.shape}"
        )
    require_memory(32 * (restarts + PROBES) * (net.size + 30), "annealing", "make fewer restarts")
    if rows is None:
        return Chains(random_states(seed, restarts, net.size))
    rows = namespace(rows).broadcast_to(rows, (restarts, net.size))
    return Chains(rows, None if clamp is None else clamp_rows(clamp, (restarts,), net.shape))


def _default_schedule(net: Net, starts: Chains | None, sweeps: int, engine: str) -> AnyArray:
    """The pilot run starts from fixed random states, but respects the clamp."""
    require_memory(48 * sweeps, "the schedule", "make fewer sweeps")
    probes = Chains(random_states(_PILOT_SEED, PROBES, net.size))
    if starts is not None and starts.clamp is not None:
        some = np.arange(PROBES) * len(starts.states) // PROBES
        given, clamp = starts.states[some], starts.clamp[some]
        probes = Chains(namespace(given, clamp).where(clamp, given, probes.states), clamp)
    return pilot_schedule(net.couplings, probes, sweeps, engine)


def _quench(
    net: Net, states: AnyArray, clamp: Clamp, sweeps: int, engine: str, mesh: Mesh | None
) -> tuple[AnyArray, AnyArray]:
    """Makes some sweeps at T = 0 from states of shape (restarts, stops, units).

    With penalty terms, a warm state is seldom feasible even when it is close to the optimum.
    """
    clamp = None if clamp is None else clamp.repeat(states.shape[1], 0)
    chains, plan = (
        Chains(states.reshape(-1, net.size), clamp),
        Plan(np.array([sweeps], np.int32), "grouped"),
    )
    found = advance(net.couplings, plan, chains, engine, mesh)
    return found.states.reshape(states.shape), found.scaled_energy.reshape(len(states), -1, 2)


def _update_best(kept: BestSoFar, states: AnyArray, scaled_energy: AnyArray) -> BestSoFar:
    """Ties go to the latest state, so the result does not depend on how stops are chunked."""
    xp, each, stops = namespace(*kept, states), np.arange(len(states)), states.shape[1]
    energies = xp.concatenate([scaled_energy[:, ::-1], kept[1][:, None]], 1)
    choice = lowest(energies)
    newer = states[each, xp.maximum(stops - 1 - choice, 0)]
    return xp.where((choice < stops)[:, None], newer, kept[0]), energies[each, choice]
