"""`anneal` as a dimod sampler, with the keywords of dwave-samplers' simulated annealing."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jnn.core.checks import real_array, require_choice, require_count
from jnn.core.memory import require_memory
from jnn.hopfield.dynamics.anneal import RESTARTS, SWEEPS, anneal, annealing_schedule
from jnn.hopfield.dynamics.sample import require_sweeps
from jnn.hopfield.nets.base import Net
from jnn.hopfield.nets.from_weights import from_weights
from jnn.hopfield.nets.labelled import dense_or_sparse
from jnn.hopfield.nets.qubo import from_qubo, max_exact_scale

try:
    import dimod
    from dimod import Initialized, Sampler
except ModuleNotFoundError as error:
    if error.name != "dimod":
        raise
    # Without dimod this module still imports, and only creating a sampler fails.
    dimod = None  # type: ignore[assignment]
    Sampler, Initialized = (type(name, (), {}) for name in ("Sampler", "Initialized"))  # type: ignore[assignment, misc]

_SPACINGS: dict[str, Callable[..., np.ndarray]] = {"linear": np.linspace, "geometric": np.geomspace}
_RULES = {"Metropolis": "metropolis", "Gibbs": "glauber"}
_TINY = 1e-15
_HOTTEST = 1e25
"""The temperature for β = 0: far above any local field, but its noise still fits in float32."""


class AnnealingSampler(Sampler, Initialized):
    """A `dimod.Sampler` that can replace `dwave.samplers.SimulatedAnnealingSampler`.

    It needs dimod, which jnn's `dimod` extra installs.

    >>> found = AnnealingSampler().sample_ising({"a": 1}, {("a", "b"): -2}, seed=0)
    >>> float(found.first.energy), int(found.first.sample["b"])
    (-3.0, -1)
    """

    def __init__(self) -> None:
        if dimod is None:
            raise ModuleNotFoundError(
                "AnnealingSampler needs dimod: run `pip install dimod`, or use hopfield.anneal",
                name="dimod",
            )

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The keywords of `sample`, each with the properties that bear on it."""
        names = ["num_reads", "num_sweeps", "seed", "beta_range", "beta_schedule"]
        names += ["num_sweeps_per_beta", "initial_states", "initial_states_generator"]
        names += ["randomize_order", "proposal_acceptance_criteria", "interrupt_function"]
        return {name: [] for name in names} | {"beta_schedule_type": ["beta_schedule_options"]}

    @property
    def properties(self) -> dict[str, tuple[str, ...]]:
        """The choices for `beta_schedule_type`."""
        return {"beta_schedule_options": (*_SPACINGS, "custom")}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        seed: int | None = None,
        *,
        beta_range: Sequence[float] | None = None,
        beta_schedule_type: str | None = None,
        beta_schedule: Sequence[float] | np.ndarray | None = None,
        num_sweeps_per_beta: int = 1,
        initial_states: dimod.typing.SamplesLike | None = None,
        initial_states_generator: dimod.core.initialized.InitialStateGenerator = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        interrupt_function: Callable[[], bool] | None = None,
        **unknown: object,
    ) -> dimod.SampleSet:
        """Anneals a binary quadratic model.

        A read is a restart's best state, after greedy descent. With your own
        `beta_range` or `beta_schedule` it is the state after the last sweep instead, so that the
        reads are samples at the last β, as those of dwave-samplers are.

        Args:
            bqm: The model, of spins or bits, with any labels.
            num_reads: The number of restarts. By default one for each initial state, or else 64.
            num_sweeps: The sweeps in each read. By default 1000, or those of `beta_schedule`.
            seed: The random seed, from 0 to 2³² − 1. By default each call draws a new one.
            beta_range: The first and the last inverse temperature.
            beta_schedule_type: `"geometric"` or `"linear"` in β, or `"custom"`. By default it is
                geometric with a `beta_range`, and otherwise `hopfield.annealing_schedule`.
            beta_schedule: Every inverse temperature, in order.
            num_sweeps_per_beta: The number of sweeps at each inverse temperature.
            initial_states: Anything that `dimod.as_samples` takes.
            initial_states_generator: How to get more of them: `"random"`, `"tile"` or `"none"`.
            randomize_order: Whether each sweep visits the variables in a new random order.
            proposal_acceptance_criteria: `"Metropolis"` or `"Gibbs"`.
            interrupt_function: Called after every 64 reads. If it gives True, no more are made.
            **unknown: Dropped with a warning, as dimod asks of a sampler.

        Returns:
            A row for each read, with the model's own energy. `info` holds the `beta_range`, the
            `beta_schedule_type`, the `seed` and the `timing`.
        """
        began = time.perf_counter_ns()
        self.remove_unknown_kwargs(**unknown)
        if not isinstance(bqm, dimod.BinaryQuadraticModel):
            raise TypeError(
                f"bqm must be a dimod.BinaryQuadraticModel, not {type(bqm).__name__}; "
                "give dicts to sample_qubo or sample_ising"
            )
        require_choice("randomize_order", randomize_order, (False, True))
        require_choice("proposal_acceptance_criteria", proposal_acceptance_criteria, _RULES)
        if interrupt_function is not None and not callable(interrupt_function):
            raise TypeError(f"interrupt_function must be a function, not {interrupt_function!r}")
        seed = _checked_seed(seed)
        starts = self._starts(bqm, num_reads, initial_states, initial_states_generator, seed)
        net, scale = _net_of(bqm)
        betas, kind = _betas(
            lambda count: scale / np.asarray(annealing_schedule(net, count), float),
            *(beta_schedule_type, beta_range, beta_schedule, num_sweeps, num_sweeps_per_beta),
        )
        options: dict[str, Any] = {
            "temperatures": scale / np.maximum(betas, scale / _HOTTEST),
            "rule": _RULES[proposal_acceptance_criteria],
            "update": "random" if randomize_order else None,
            "keep": "best" if beta_range is None and beta_schedule is None else "last",
        }

        prepared = time.perf_counter_ns()
        if starts.size and betas.size:
            reads = _reads(net, starts, seed, interrupt_function, options)
        else:
            reads = starts
        sampled = time.perf_counter_ns()

        values = np.where(reads > 0, 1, min(bqm.vartype.value)).astype(np.int8)
        # A Float32BQM would add up its energies in float32.
        model = bqm if bqm.dtype == np.float64 else dimod.BQM(bqm, dtype=np.float64)
        found = dimod.SampleSet.from_samples_bqm((values, bqm.variables), model)
        ends = [float(beta) for beta in (*betas[:1], *betas[-1:])]
        timing = {
            "preprocessing_ns": prepared - began,
            "sampling_ns": sampled - prepared,
            "postprocessing_ns": time.perf_counter_ns() - sampled,
        }
        found.info.update(beta_range=ends, beta_schedule_type=kind, seed=seed, timing=timing)
        return found

    def _starts(self, bqm: Any, reads: Any, given: Any, generator: Any, seed: int) -> np.ndarray:
        """Returns the initial ±1 states, of shape (reads, variables), in the model's order."""
        if reads is not None:
            require_count("num_reads", reads)
            needed = 40 * reads * (len(bqm) + 30)
            require_memory(needed, "the reads", "lower num_reads", on_host=True)
        elif given is None:
            reads = RESTARTS
        starts = self.parse_initial_states(bqm, given, generator, reads, seed, True).initial_states
        values = starts.record.sample[:, [starts.variables.index(v) for v in bqm.variables]]
        return np.where(values > 0, np.float32(1), np.float32(-1))


def _checked_seed(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(32)
    require_count("seed", seed, least=0)
    if seed >= 2**32:
        raise ValueError(f"seed must be below 2³², not {seed}")
    return int(seed)


def _net_of(bqm: Any) -> tuple[Net, float]:
    """The net, and the power of two by which its energies are scaled if they would not fit."""
    linear, (rows, columns, values), _ = bqm.to_numpy_vectors(list(bqm.variables))
    linear, values = np.asarray(linear, float), np.asarray(values, float)
    if not (np.isfinite(linear).all() and np.isfinite(values).all()):
        raise ValueError("bqm holds a bias that is NaN or infinite; use a large finite penalty")
    linear = linear if linear.size else np.zeros(1)  # an empty model still has a schedule
    one_way = scipy.sparse.coo_array((values, (rows, columns)), (len(linear),) * 2)
    room = max_exact_scale(one_way + one_way.T, linear)
    is_tiny = 0 < max(abs(linear).max(), abs(values).max(initial=0)) < _TINY
    scale = room if is_tiny else min(1.0, room)
    if bqm.vartype is dimod.BINARY:
        return from_qubo(scale * dense_or_sparse(one_way + scipy.sparse.diags_array(linear))), scale
    one_way = scale * dense_or_sparse(one_way)
    return from_weights(-one_way - one_way.T, -scale * linear), scale


def _betas(
    default: Callable[[int], np.ndarray],
    kind: str | None,
    ends: Any,
    listed: Any,
    sweeps: int | None,
    repeats: int,
) -> tuple[np.ndarray, str]:
    """An inverse temperature for each sweep, and the kind of schedule that they make."""
    require_choice("beta_schedule_type", kind, (None, *_SPACINGS, "custom"))
    require_count("num_sweeps_per_beta", repeats)
    if sweeps is not None:
        require_count("num_sweeps", sweeps, least=0)
    if ends is not None and len(ends := _checked_betas("beta_range", ends)) != 2:
        raise ValueError(f"beta_range must be the first and the last β, not {len(ends)} numbers")
    if kind is not None and (kind == "custom") != (listed is not None):
        raise ValueError('beta_schedule and beta_schedule_type="custom" go together')

    if listed is not None:
        betas = _checked_betas("beta_schedule", listed)
        if sweeps not in (None, len(betas) * repeats):
            raise ValueError(
                f"beta_schedule makes {len(betas) * repeats} sweeps, and num_sweeps is {sweeps}; "
                "leave num_sweeps out"
            )
        if ends is not None and list(ends) != [*betas[:1], *betas[-1:]]:
            raise ValueError("beta_range differs from the ends of beta_schedule; leave it out")
        _require_schedule_fits(len(betas) * repeats)
        return betas.repeat(repeats), "custom"

    count, left = divmod(SWEEPS if sweeps is None else sweeps, repeats)
    if left:
        raise ValueError(f"num_sweeps must be a multiple of num_sweeps_per_beta, {repeats}")
    _require_schedule_fits(count * repeats)
    if ends is None:
        betas = default(max(count, 1))[:count]
        if kind is None or not count:
            return betas.repeat(repeats), kind or "custom"
        ends = betas[[0, -1]]
    kind = kind or "geometric"
    if not np.isfinite(ends).all() or (kind == "geometric" and not ends.all()):
        raise ValueError(f"a {kind} schedule cannot span {ends}; give a beta_schedule")
    betas = ends[1:] if count == 1 else _SPACINGS[kind](*ends, count)
    return betas.repeat(repeats), kind


def _checked_betas(name: str, values: Any) -> np.ndarray:
    betas = np.asarray(real_array(name, values), float)
    if betas.ndim != 1 or not (betas >= 0).all():
        raise ValueError(f"{name} must list inverse temperatures of at least 0, not {betas}")
    return betas


def _require_schedule_fits(sweeps: int) -> None:
    require_sweeps(sweeps, least=0)
    require_memory(48 * sweeps, "the schedule", "lower num_sweeps", on_host=True)


def _reads(
    net: Net, starts: np.ndarray, seed: int, interrupt: Callable[[], bool] | None, options: Any
) -> np.ndarray:
    together, parts = len(starts) if interrupt is None else RESTARTS, []
    for first in range(0, len(starts), together):
        words: Any = np.array([first, seed], np.uint32)  # `fold_in` would compile
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        found = anneal(net, key=key, states=starts[first : first + together], **options)
        parts.append(np.asarray(found.states))
        if interrupt is not None and interrupt():
            break
    return np.concatenate(parts)
