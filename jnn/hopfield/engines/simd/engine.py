"""Running a plan on the CPU's kernels, from NumPy or, through a callback, from traced code."""

import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeGuard

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jnn.core.callbacks import numpy_callback
from jnn.core.devices import cores
from jnn.hopfield import bits, noise
from jnn.hopfield.bits import WORD, ceil_div
from jnn.hopfield.engines.plans import INVALID, Chains, EngineResult, Plan, Swaps, may_cycle
from jnn.hopfield.engines.simd import layouts, native
from jnn.hopfield.engines.simd.native import Arguments, BoundKernel, Kernel, Scratch
from jnn.hopfield.engines.simd.validation import require_well_formed
from jnn.hopfield.exact import as_pair
from jnn.hopfield.nets.base import Couplings, Energy

_MAX_LADDERS_PER_TASK = 8
_MAX_CACHED_UNITS = 2048
_WORDS_PER_TASK = 2**17


class _Job(NamedTuple):
    """A kernel that is bound to a net, a plan and a size of batch."""

    kernel: BoundKernel
    tasks: int
    tiles: int
    """The number of tiles in a task."""
    cost: float
    """Roughly, the processor cycles of a run."""
    constant: float
    """The part of the scaled energy that the kernel leaves out."""


_latest: weakref.WeakKeyDictionary[Couplings, tuple[Hashable, _Job]] = weakref.WeakKeyDictionary()


def serves(net: Energy) -> TypeGuard[Couplings]:
    return type(net) in layouts.LAYOUTS and getattr(net, "fits_float64", True)


def result_shapes(plan: Plan, chains: Chains) -> EngineResult:
    return _results(plan, chains, jax.ShapeDtypeStruct, jax.ShapeDtypeStruct)


def _results(plan: Plan, chains: Chains, make: Callable, make_states: Callable) -> EngineResult:
    (count, size), stops = chains.states.shape, len(plan.stops)
    width, dtype = (ceil_div(size, WORD), np.uint32) if plan.packs_states else (size, np.float32)
    counts = [make((count,), np.int32) for _ in range(2 if plan.beta_gaps is None else 5)]
    swaps = None if plan.beta_gaps is None else Swaps(*counts[2:])
    states, energy = make_states((count, stops, width), dtype), make((count, stops, 2), np.float32)
    return EngineResult(states, energy, counts[0], counts[1], swaps)


def advance_traced(
    net: Couplings, plan: Plan, chains: Chains, elsewhere: Callable[..., EngineResult] | None
) -> EngineResult:
    return numpy_callback(
        _advance_into, result_shapes(plan, chains), (net, plan), chains, elsewhere
    )


def advance(net: Couplings, plan: Plan, chains: Chains) -> EngineResult:
    out = _results(plan, chains, np.empty, native.aligned_empty)
    _advance_into(out, net, plan, chains)
    return out


def overlaps(patterns: np.ndarray, states: np.ndarray) -> np.ndarray | None:
    """The overlaps of flat states with packed patterns, or None if a state is not ±1."""
    (count, size), (stored, words) = states.shape, patterns.shape
    out, is_invalid = native.aligned_empty((count, stored), np.float32), np.zeros(1, np.int64)
    task = ceil_div(_WORDS_PER_TASK, words * (stored + WORD))
    arguments = {
        **layouts.pattern_arguments(patterns.T, stored, stored),
        **{"size": size, "word_count": words, "word_step": 1, "chains": count, "task": task},
        "states": _flat(states, np.float32),
        "out": out,
        "is_invalid": is_invalid,
        "words": Scratch(np.uint32, words),
        "short_row": Scratch(np.float32, WORD),
    }
    cost = count * words * (stored + WORD)
    native.run(Kernel("overlap_kernels.overlaps", ()), arguments, ceil_div(count, task), cost)
    return None if is_invalid[0] else out


def _advance_into(out: EngineResult, net: Couplings, plan: Plan, chains: Chains) -> None:
    totals = np.empty((len(chains.states), len(plan.stops)))
    out.sweeps[:] = 0
    for counts, so_far in zip(out.swaps or (), chains.swaps or (), strict=True):
        counts[:] = so_far
    arguments = {
        "out_states": out.states.view(np.float32),
        "out_words": out.states.view(np.uint32),
        "totals": totals,
        "sweeps": out.sweeps,
        "outcomes": out.outcomes,
        **_inputs(net, plan, chains),
        **(out.swaps._asdict() if out.swaps else {}),
    }
    job = _cached_job(net, plan, chains, arguments)
    job.kernel.run(arguments, job.tasks, job.cost, job.tiles)
    out.scaled_energy[:] = as_pair(totals + job.constant)
    if out.outcomes.max() == INVALID:
        out.scaled_energy[out.outcomes == INVALID] = np.nan
        out.states[out.outcomes == INVALID] = 0 if plan.packs_states else np.nan


def _inputs(net: Couplings, plan: Plan, chains: Chains) -> Arguments:
    """The arguments whose values may differ between two runs of one `_Job`."""
    inputs: Arguments = {
        "states": _flat(chains.states, np.float32),
        "stops": _flat(plan.stops, np.int32),
        "first_sweep": int(plan.first_sweep),
    }
    if plan.seed is not None:
        inputs["seed"] = _flat(plan.seed, np.uint32)
    if plan.cooling is not None:
        inputs |= {"cooling": _flat(plan.cooling, np.float32), "cooling_step": 1}
    if chains.clamp is not None:
        mask = np.asarray(chains.clamp)
        clamp = bits.pack(mask if mask.strides[0] else mask[:1])
        inputs |= {"clamp": clamp, "clamp_step": clamp.shape[1] * (len(clamp) > 1)}
    if chains.numbers is not None:
        temperatures = _flat(chains.temperatures, np.float32)
        inputs["numbers"] = _flat(chains.numbers, np.uint32)
        inputs["noise_scale"] = 0.5 * np.float32(net.field_scale) * temperatures
    if plan.beta_gaps is not None:
        inputs["beta_gaps"] = np.resize(
            _flat(plan.beta_gaps, np.float32), len(chains.states) + WORD
        )
        inputs["energy_scale"] = _flat(net.energy_scale, np.float32)
    return inputs


def _cached_job(net: Couplings, plan: Plan, chains: Chains, arguments: Arguments) -> _Job:
    """Preparing a job takes longer than a small net's sweeps, so the last one is kept."""
    sweeps = int(arguments["stops"][-1]) - arguments["first_sweep"]
    settings = plan.update, plan.rule, plan.wants_energy, plan.wants_fields, plan.packs_states
    sizes = chains.states.shape, len(plan.stops), sweeps, plan.whole_batch, plan.rungs
    signature = settings, sizes, tuple(arguments)
    if (kept := _latest.get(net)) is not None and kept[0] == signature:
        return kept[1]
    _latest.clear()
    job = _prepare_job(net, plan, chains, arguments, sweeps)
    # NumPy weights could be changed in place. jnn itself leaves only constants in NumPy.
    is_mutable = any(isinstance(a, np.ndarray) and a.size > 2 for a in jax.tree.leaves(net))
    if net.size <= _MAX_CACHED_UNITS and not is_mutable:
        _latest[net] = signature, job
    return job


def _prepare_job(
    net: Couplings, plan: Plan, chains: Chains, example: Arguments, sweeps: int
) -> _Job:
    require_well_formed(net, chains.states.shape[1])
    count = len(chains.states)
    layout = layouts.LAYOUTS[type(net)](net, plan, max(count, plan.whole_batch), sweeps)
    task = (
        layout.tile if plan.beta_gaps is None else _chains_per_task(count, plan.rungs, layout.tile)
    )
    fixed = {
        "chains": count,
        # Without noise, a chain that has cycled is held while the others of its tile go on.
        "holds_units": chains.clamp is not None or may_cycle(net, plan),
        **_default_inputs(net, count),
        **_plan_arguments(net, plan),
        **_tile_arguments(net.size, layout.tile, layout.chain_words),
        **_exchange_arguments(plan, task),
        **layout.arguments,
    }
    tasks, tiles = ceil_div(count, task), ceil_div(task, layout.tile)
    cost = tasks * tiles * layout.tile * net.size * layout.cost * (sweeps + len(plan.stops))
    return _Job(BoundKernel(layout.kernel, fixed, example), tasks, tiles, cost, layout.constant)


def _default_inputs(net: Couplings, count: int) -> Arguments:
    """Stand-ins for what `_inputs` leaves out, so that one compilation serves every plan."""
    one = np.ones(1, np.float32)
    return {
        "seed": np.zeros(2, np.uint32),
        "cooling": one,
        "cooling_step": 0,
        "clamp": np.zeros(ceil_div(net.size, WORD), np.uint32),
        "clamp_step": 0,
        "numbers": np.zeros(count, np.uint32),
        "noise_scale": np.zeros(count, np.float32),
        "beta_gaps": one,
        "energy_scale": one,
        **dict.fromkeys(Swaps._fields, np.zeros(1, np.int32)),
    }


def _chains_per_task(chains: int, rungs: int, tile: int) -> int:
    """The task size, in whole ladders, with the shortest makespan and the fewest tiles."""

    def cost(task: int) -> tuple[int, int]:
        tasks, tiles = ceil_div(chains, task), ceil_div(task, tile)
        return ceil_div(tasks, cores()) * tiles, tasks * tiles

    most = min(chains, max(tile, _MAX_LADDERS_PER_TASK * rungs))
    return min(range(rungs, most + 1, rungs), key=cost)


def _exchange_arguments(plan: Plan, task: int) -> Arguments:
    return {
        "task": task,
        "rungs": 0 if plan.beta_gaps is None else plan.rungs,
        "row_totals": Scratch(np.float64, task + WORD),
        "row_words": Scratch(np.uint32, task + WORD),
        **dict.fromkeys(("row_accepts", "row_moves"), Scratch(np.int32, task + WORD)),
    }


def _plan_arguments(net: Couplings, plan: Plan) -> Arguments:
    return {
        "size": net.size,
        "order": layouts.unit_order(net, plan),
        "stop_count": len(plan.stops),
        "is_thermal": plan.rule is not None,
        "is_metropolis": plan.rule == "metropolis",
        "is_shuffled": plan.update == "random",
        "is_synchronous": plan.update == "synchronous",
        "may_cycle": may_cycle(net, plan),
        "is_directed": net.is_directed,
        "wants_energy": plan.wants_energy,
        "wants_fields": plan.wants_fields,
        "packs_states": plan.packs_states,
    }


def _tile_arguments(size: int, tile: int, chain_words: int | None) -> Arguments:
    """The working memory of `main_loop` and `unit_loop`."""
    words, by_unit = ceil_div(size, WORD), Scratch(np.uint32, size + layouts.PADDING)
    bits_of_tile = Scratch(np.uint32, tile * (chain_words or words))
    by_chain = Scratch(np.uint32, tile + WORD)
    return {
        "tile": tile,
        "word_count": words,
        "word_step": 1 if chain_words else tile,
        "chain_step": chain_words or 1,
        **dict.fromkeys(("words", "flipped", "held", "last_words", "older_words"), bits_of_tile),
        **dict.fromkeys(("tile_numbers", "chain_words", "running", "moved"), by_chain),
        **dict.fromkeys(("secrets", "pivots"), Scratch(np.uint32, noise.SHUFFLE_ROUNDS)),
        **dict.fromkeys(("shuffled", "unit_words"), by_unit),
        "tile_rows": Scratch(np.int64, tile),
        "tile_noise_scale": Scratch(np.float32, tile),
        "tile_totals": Scratch(np.float64, tile),
        "short_row": Scratch(np.float32, layouts.PADDING),
        "thresholds": Scratch(np.float32, layouts.NOISE_BUFFER + layouts.PADDING),
    }


def _flat(array: ArrayLike | None, dtype: DTypeLike) -> np.ndarray:
    return np.ascontiguousarray(array, dtype).ravel()
