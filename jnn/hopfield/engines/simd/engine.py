"""Running a plan on the CPU's kernels, from NumPy or, through a callback, from traced code."""

from collections.abc import Callable
from typing import Any, TypeGuard

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jnn.core.callbacks import numpy_callback
from jnn.core.devices import cores
from jnn.hopfield import bits, noise
from jnn.hopfield.bits import WORD, ceil_div
from jnn.hopfield.engines.plans import INVALID, Chains, EngineResult, Plan, Swaps, may_cycle
from jnn.hopfield.engines.simd import layouts, native
from jnn.hopfield.engines.simd.native import Scratch
from jnn.hopfield.engines.simd.validation import require_well_formed
from jnn.hopfield.exact import as_pair
from jnn.hopfield.nets.base import Couplings, Energy

_NO_SEED, _NO_COOLING = np.zeros(2, np.uint32), np.ones(1, np.float32)
_NO_SWAPS = Swaps(*np.zeros((3, 1), np.int32))
_MAX_LADDERS_PER_TASK = 8


def serves(net: Energy) -> TypeGuard[Couplings]:
    return type(net) in layouts.LAYOUTS and getattr(net, "fits_float64", True)


def result_shapes(plan: Plan, chains: Chains) -> EngineResult:
    return _results(plan, chains, jax.ShapeDtypeStruct, jax.ShapeDtypeStruct)


def _results(plan: Plan, chains: Chains, make: Any, make_states: Any) -> EngineResult:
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


def _advance_into(out: EngineResult, net: Couplings, plan: Plan, chains: Chains) -> None:
    require_well_formed(net, chains.states.shape[1])
    count, stops = len(chains.states), _flat(plan.stops, np.int32)
    sweeps = int(stops[-1]) - int(plan.first_sweep)
    layout = layouts.LAYOUTS[type(net)](net, plan, max(count, plan.whole_batch), sweeps)
    totals = np.empty((count, len(stops)))
    out.sweeps[:] = 0
    for counts, so_far in zip(out.swaps or (), chains.swaps or (), strict=True):
        counts[:] = so_far
    task = (
        layout.tile if plan.beta_gaps is None else _chains_per_task(count, plan.rungs, layout.tile)
    )
    arguments = {
        "out_states": out.states.view(np.float32),
        "out_words": out.states.view(np.uint32),
        "totals": totals,
        "sweeps": out.sweeps,
        "outcomes": out.outcomes,
        "stops": stops,
        # Without noise, a chain that has cycled is held while the others of its tile go on.
        "holds_units": chains.clamp is not None or may_cycle(net, plan),
        **_plan_arguments(net, plan),
        **_chain_arguments(net, chains),
        **_tile_arguments(net.size, layout.tile, layout.chain_words),
        **_exchange_arguments(net, plan, task),
        **(out.swaps or _NO_SWAPS)._asdict(),
        **layout.arguments,
    }
    tasks, tiles = ceil_div(count, task), ceil_div(task, layout.tile)
    work = tasks * tiles * layout.tile * net.size * layout.cost * (sweeps + len(stops))
    native.run(layout.kernel, arguments, tasks, work, tiles)
    out.scaled_energy[:] = as_pair(totals + layout.constant)
    if out.outcomes.max() == INVALID:
        out.scaled_energy[out.outcomes == INVALID] = np.nan
        out.states[out.outcomes == INVALID] = 0 if plan.packs_states else np.nan


def _chains_per_task(chains: int, rungs: int, tile: int) -> int:
    """The chains of so many whole ladders that the cores finish first, with the fewest tiles."""

    def cost(task: int) -> tuple[int, int]:
        tasks, tiles = ceil_div(chains, task), ceil_div(task, tile)
        return ceil_div(tasks, cores()) * tiles, tasks * tiles

    most = min(chains, max(tile, _MAX_LADDERS_PER_TASK * rungs))
    return min(range(rungs, most + 1, rungs), key=cost)


def _exchange_arguments(net: Couplings, plan: Plan, task: int) -> dict[str, Any]:
    beta_gaps = scale = _NO_COOLING
    if plan.beta_gaps is not None:
        beta_gaps = np.resize(_flat(plan.beta_gaps, np.float32), task + WORD)
        scale = _flat(net.energy_scale, np.float32)
    return {
        "task": task,
        "rungs": 0 if plan.beta_gaps is None else plan.rungs,
        "beta_gaps": beta_gaps,
        "energy_scale": scale,
        "row_totals": Scratch(np.float64, task + WORD),
        "row_words": Scratch(np.uint32, task + WORD),
        **dict.fromkeys(("row_accepts", "row_moves"), Scratch(np.int32, task + WORD)),
    }


def _plan_arguments(net: Couplings, plan: Plan) -> dict[str, Any]:
    return {
        "size": net.size,
        "order": layouts.unit_order(net, plan),
        "first_sweep": int(plan.first_sweep),
        "stop_count": len(plan.stops),
        "seed": _NO_SEED if plan.seed is None else _flat(plan.seed, np.uint32),
        "cooling": _NO_COOLING if plan.cooling is None else _flat(plan.cooling, np.float32),
        "cooling_step": plan.cooling is not None,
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


def _chain_arguments(net: Couplings, chains: Chains) -> dict[str, Any]:
    count, words = len(chains.states), ceil_div(net.size, WORD)
    clamp: np.ndarray = np.zeros((1, words), np.uint32)
    if chains.clamp is not None:
        mask = np.asarray(chains.clamp)
        clamp = bits.pack(mask if mask.strides[0] else mask[:1])
    numbers, noise_scale = np.zeros(count, np.uint32), np.zeros(count, np.float32)
    if chains.numbers is not None:
        numbers = _flat(chains.numbers, np.uint32)
        noise_scale = 0.5 * np.float32(net.field_scale) * _flat(chains.temperatures, np.float32)
    return {
        "chains": count,
        "states": _flat(chains.states, np.float32),
        "clamp": clamp,
        "clamp_step": words * (len(clamp) > 1),
        "numbers": numbers,
        "noise_scale": noise_scale,
    }


def _tile_arguments(size: int, tile: int, chain_words: int | None) -> dict[str, Any]:
    """The working memory of `tiles` and `lanes`."""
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
