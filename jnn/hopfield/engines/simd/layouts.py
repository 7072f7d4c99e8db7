"""For each kind of net: the kernel that suits a job, and the net's arrays laid out for it.

Each integer dtype is chosen here, from a bound that no state can exceed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jnn.core.devices import cores
from jnn.hopfield.bits import WORD, ceil_div
from jnn.hopfield.engines.plans import Plan
from jnn.hopfield.engines.simd import native
from jnn.hopfield.engines.simd.native import Arguments, Kernel, Scratch, register_bytes
from jnn.hopfield.engines.simd.weight_tables import Table, build_table, cached_table
from jnn.hopfield.exact import EXACT
from jnn.hopfield.nets.base import Couplings
from jnn.hopfield.nets.dense import DenseMemory, Exponential, Polynomial, Tabulated
from jnn.hopfield.nets.hebbian import Hebbian, OverlapEnergy
from jnn.hopfield.nets.matrix import ExplicitWeights, Matrix
from jnn.hopfield.nets.projection import Projection
from jnn.hopfield.nets.sparse import Sparse

LANES = 32
NOISE_BUFFER = 2048
PADDING = 128
"""Kernels read and write whole vectors, so arrays go on for this many entries past their end."""

_MIN_CHAINS_FOR_LANES = 5
_MAX_TABLE_UNITS = 8192
_SWEEPS_TO_REORDER = 16
_INT8, _INT16, _INT32 = 2**7 - 1, 2**15 - 1, 2**31 - 1


class Layout(NamedTuple):
    kernel: Kernel
    arguments: Arguments
    tile: int
    """The chains that are swept together."""
    cost: float
    """Roughly, the processor cycles for one update of one chain."""
    constant: float = 0.0
    """The part of the scaled energy that the kernel leaves out."""
    chain_words: int | None = None
    """The number of words of a chain if they are contiguous, or None if chains are interleaved."""


def _hebbian(net: Hebbian, plan: Plan, chains: int, sweeps: int) -> Layout:
    size, stored = net.size, int(net.stored)
    # No overlap exceeds N, and no partial sum of a field P(N + 1).
    is_narrow = stored * (size + 1) <= _INT32
    dtype = np.float64 if not is_narrow else np.int16 if size <= _INT16 else np.int32
    in_turn = plan.rule is None and plan.update in ("sequential", "grouped")
    if in_turn and dtype is np.int16 and _prefers_cached_fields(size, stored, chains, sweeps):
        return _hebbian_panels(net, chains)
    carried = np.int32 if dtype is np.int16 else dtype
    lanes, width = _lanes_and_width(chains, carried)
    leaves_cores_idle = chains <= LANES * cores() // 2 and size * stored > 2**22
    if lanes > 1 and (leaves_cores_idle or dtype is not np.int16):
        lanes //= 2  # wide overlaps then stay in cache, too
    entries = _round_up(ceil_div(stored, 2) if dtype is np.int16 else stored, width // lanes)
    arguments = _patterns(net, entries, lanes, carried)
    cost = 2 + entries / 16 + 20 * (lanes == 1)
    kernel = Kernel("overlap_kernels.hebbian", (lanes, width, dtype))
    return Layout(kernel, arguments, lanes, cost, stored * size)


def _prefers_cached_fields(size: int, stored: int, chains: int, sweeps: int) -> bool:
    """Whether cached local fields beat computing each from the overlaps, by a model of their cost.

    The higher the load, the more sweeps the slowest chain takes, with few flips in each.
    """
    likely_sweeps = min(sweeps, 3 + (stored / size / 0.035) ** 2)
    by_units = likely_sweeps * (stored / 32 + 0.5) * (1 if chains >= LANES else 2)
    by_flips = 8 + size / 160 + stored / 64 + size * (stored + 200) / (400 * chains)
    return by_flips < by_units and size <= _MAX_TABLE_UNITS and stored <= _INT16


def _dense_memory(net: DenseMemory, plan: Plan, chains: int, sweeps: int) -> Layout:
    differences, scale, precision = net.differences()
    even, odd = differences[:-1] + differences[1:], differences[:-1] - differences[1:]
    values = np.asarray(net.values_and_slopes()[0], float)
    return _dense(net, chains, [even, odd, precision * (abs(even) + abs(odd)), -values], scale)


def _polynomial(net: Polynomial, plan: Plan, chains: int, sweeps: int) -> Layout:
    layout, stored = _dense_memory(net, plan, chains, sweeps), int(net.stored)
    # Each of 32 lanes sums its share of the terms, and no term exceeds four times F's slope.
    if layout.tile > 1 or ceil_div(stored, WORD) * 4 * net.slope_bound > _INT32:
        return layout
    arguments = layout.arguments | {
        "degree": net.degree,
        "floor": 0 if net.rectified else -_INT32,
        "even": Scratch(np.float64, 1),
        "summary": Scratch(np.int32, layout.arguments["entries"]),
    }
    return Layout(Kernel("overlap_kernels.polynomial", ()), arguments, 1, 20 + stored / 4)


def _exponential(net: Exponential, plan: Plan, chains: int, sweeps: int) -> Layout:
    odds = np.exp(np.arange(-2.0 * net.size, 1, 2).clip(-600))  # subnormal numbers are slow
    return _dense(net, chains, [odds, odds, 0 * odds, 0 * odds], None)


def _dense(
    net: OverlapEnergy, chains: int, columns: list[np.ndarray], scale: float | None
) -> Layout:
    stored = int(net.stored)
    # A flip in any lane recomputes the terms of all lanes, which pays only with few patterns.
    lanes, width = _lanes_and_width(chains if stored < 24 else 1, np.float64)
    entries = _round_up(stored, max(width, WORD) // lanes)
    arguments = _patterns(net, entries, lanes, np.float64) | {
        "table": np.column_stack(columns),
        "scale": np.array([0.25 / (scale or 1)]),
        **dict.fromkeys(("odd", "rounding", "top"), Scratch(np.float64, lanes)),
    }
    kernel = Kernel("overlap_kernels.dense", (lanes, width, scale is None))
    return Layout(kernel, arguments, lanes, 20 + stored / 2)


def _patterns(net: OverlapEnergy, entries: int, lanes: int, dtype: type) -> Arguments:
    return pattern_arguments(np.asarray(net.patterns), int(net.stored), entries, lanes) | {
        "row": Scratch(dtype, entries + WORD),
        "summary": Scratch(dtype, (entries + WORD) * lanes),
    }


def pattern_arguments(words: np.ndarray, stored: int, entries: int, lanes: int = 1) -> Arguments:
    """The first `stored` patterns of `words`, which is (words, patterns), with padding."""
    columns = 2 * entries + 64
    patterns = np.zeros((len(words), columns), np.uint32)
    patterns[:, :stored] = words[:, :stored]
    return {
        "patterns": patterns,
        "stored": stored,
        "columns": columns,
        "entries": entries,
        "is_stored": (np.arange(columns, dtype=np.int32) < stored).astype(np.int32),
        "overlaps": Scratch(np.int32, columns * lanes),
    }


def _projection(net: Projection, plan: Plan, chains: int, sweeps: int) -> Layout:
    lanes, width = _lanes_and_width(chains, np.float32)
    basis = _padded_columns(np.asarray(net.basis), width // lanes)
    diagonal = np.einsum("ij,ij->i", basis, basis)
    self_weights, biases = net.corrections(diagonal)
    arguments = {
        "basis": basis,
        "entries": basis.shape[1],
        "self_weights": self_weights,
        "biases": biases,
        "summary": Scratch(np.float32, basis.shape[1] * lanes),
    }
    kernel, cost = Kernel("overlap_kernels.projection", (lanes, width)), 2 + basis.shape[1] / 16
    return Layout(kernel, arguments, lanes, cost + 20 * (lanes == 1), diagonal.sum(dtype=float))


def _matrix(net: Matrix, plan: Plan, chains: int, sweeps: int) -> Layout:
    if plan.update != "random":
        table = cached_table(net, net.planes, lambda: _matrix_table(net))
        biases = np.asarray(net.bias_planes).sum(0, float)
        return _panels(table, chains, biases, {})._replace(constant=_constant(net))
    weights, biases, constant = _joined_planes(net)
    outgoing = weights.T if net.is_directed else weights  # a flip adds a row of these
    dtype = weights.dtype.type
    lanes, _ = _lanes_and_width(chains, dtype)
    padded = _padded_columns(outgoing, WORD)
    arguments = {
        "weights": padded,
        "entries": padded.shape[1],
        "row_sums": weights.sum(1),
        "biases": biases,
        "row": Scratch(dtype, lanes),
        "summary": Scratch(dtype, padded.shape[1] * lanes),
    }
    kernel = Kernel("weight_kernels.matrix", (lanes, dtype))
    return Layout(kernel, arguments, lanes, 4 + net.size / 32, constant)


def _sparse(net: Sparse, plan: Plan, chains: int, sweeps: int) -> Layout:
    weights, biases, constant = _joined_planes(net)
    # A place in the summary is a uint32.
    lanes, dtype = LANES if chains >= 3 and net.size < 2**26 else 1, weights.dtype.type
    # Each unit keeps its slots up to the last four that hold a weight.
    fours, listed = weights.reshape(-1, 4), np.asarray(net.neighbours).reshape(-1, 4)
    kept = (fours != 0).view(np.uint32).ravel() != 0
    before = np.concatenate([[0], kept.cumsum()])
    starts = 4 * before[np.asarray(net.starts) * np.int64(weights.shape[1] // 4)]
    weights, neighbours = (array.compress(kept, 0).ravel() for array in (fours, listed))
    order, ends = unit_order(net, plan), np.zeros(1, np.int64)
    in_turn = plan.update in ("sequential", "grouped")
    if sweeps >= _SWEEPS_TO_REORDER and in_turn and not net.is_directed:
        order[: net.size], ends = _level_schedule(order, starts, neighbours)
    graph = {"starts": starts, "order": order, "weights": weights, "biases": biases}
    if lanes == 1 and 1 < len(ends) < net.size / 4:
        return _sparse_runs(graph, neighbours, ends)._replace(constant=constant)
    sizes = abs(weights)
    magnitude = sizes.max(initial=0, keepdims=True)
    is_one_size = ((sizes == magnitude) | (sizes == 0)).all()
    if dtype is np.float32 and is_one_size and np.diff(starts).max() <= _INT8:
        dtype = np.int8
        if lanes > 1 and chains > LANES and len(weights) > 12 * net.size and net.size < 2**25:
            lanes = 2 * LANES  # a whole cache line for each of many neighbours
        neighbours = np.where(sizes == 0, 2 * net.size, neighbours + net.size * (weights < 0))
    arguments = graph | {
        "neighbours": neighbours.astype(np.uint32) * np.uint32(lanes),
        "magnitude": magnitude,
        "has_biases": bool(biases.any()),
        "summary": Scratch(dtype, (2 * net.size + 1 if dtype is np.int8 else net.size) * lanes),
    }
    cost = (1 + len(weights) / net.size / 16) * (8 if lanes == 1 else 1)
    return Layout(Kernel("weight_kernels.sparse", (lanes, dtype)), arguments, lanes, cost, constant)


def _sparse_runs(graph: Arguments, neighbours: np.ndarray, ends: np.ndarray) -> Layout:
    """Permutes all arrays into sweep order, so that a sweep reads memory sequentially."""
    size = len(graph["biases"])
    order, places = graph["order"][:size], np.empty(size, np.uint32)
    places[order] = np.arange(size)
    firsts, counts = graph["starts"][order] // 4, np.diff(graph["starts"])[order] // 4
    starts = np.append(0, counts.cumsum())
    fours = np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])
    arguments = graph | {
        "starts": 4 * starts,
        "weights": graph["weights"].reshape(-1, 4).take(fours, 0),
        "biases": graph["biases"][order],
        "neighbours": places.take(neighbours.reshape(-1, 4).take(fours, 0)),
        "run_ends": ends,
        "fields": Scratch(np.float64, size + WORD),
        **dict.fromkeys(("spins", "is_held"), Scratch(np.int8, size + WORD)),
    }
    return Layout(
        Kernel("single_chain_kernel.single_chain", ()), arguments, 1, 6 + len(neighbours) / size / 4
    )


def unit_order(net: Couplings, plan: Plan) -> np.ndarray:
    order = np.arange(net.size + PADDING, dtype=np.uint32)
    if plan.update == "grouped" and net.groups is not None:
        listed = np.asarray(net.groups).ravel()
        order[: net.size] = listed[listed < net.size]
    return order


def _level_schedule(
    order: np.ndarray, starts: np.ndarray, neighbours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An equivalent update order, by level scheduling, and the ends of its runs of uncoupled units.

    A run has up to 32 units. A level is sorted by degree, so that loop lengths are predictable.
    """
    levels, degrees = np.zeros(len(starts) - 1, np.int64), np.diff(starts)
    graph = {"order": order, "starts": starts, "neighbours": neighbours, "levels": levels}
    native.run(
        Kernel("weight_kernels.levels", ()), graph | {"size": len(levels), "window": 2**13}, 1, 0
    )
    order = np.argsort(levels * 256 + (degrees // 4).clip(max=255), kind="stable")
    places, counts = np.arange(len(order)), np.bincount(levels)
    within = places - np.repeat(counts.cumsum() - counts, counts)
    begins_run = (within % WORD == 0) | (places % NOISE_BUFFER == 0)
    return order, np.append(places[begins_run][1:], len(order))


def _joined_planes(net: Matrix | Sparse) -> tuple[np.ndarray, np.ndarray, float]:
    """Weights and biases in float32 if that adds them exactly, and the energy's constant."""
    planes, biases = np.asarray(net.planes), np.asarray(net.bias_planes)
    constant = _constant(net)
    if len(planes) == 1:
        return planes[0], biases[0], constant
    weights, biases = planes.sum(0, float), biases.sum(0, float)
    # A matrix that was made under `jit` has two planes, whether it needs them or not.
    is_matrix = isinstance(net, Matrix)
    fits = is_matrix and (abs(weights).sum(1) + abs(biases)).max() < EXACT // 2
    dtype = np.float32 if fits else np.float64
    return weights.astype(dtype), biases.astype(dtype), constant


def _constant(net: ExplicitWeights) -> float:
    return float(np.asarray(net.constant).sum(dtype=float))


def _matrix_table(net: Matrix) -> Table:
    weights = _joined_planes(net)[0]
    # One plane of whole weights has fields below 2²³, which int32 holds.
    dtypes: list[type] = (
        [np.float64] if weights.dtype == np.float64 else [np.int8, np.int16, np.float32]
    )
    outgoing = np.ascontiguousarray(weights.T if net.is_directed else weights)
    source = {"weights": outgoing, "last": Scratch(weights.dtype, WORD)}
    table = build_table(net.size, dtypes, source, is_hebbian=False)
    if net.is_directed:
        table.arguments["row_sums"][: net.size] = weights.sum(1)
    return table


def _hebbian_panels(net: Hebbian, chains: int) -> Layout:
    size, stored = net.size, int(net.stored)
    entries = ceil_div(stored, 2)
    own, step = _patterns(net, entries, 1, np.int32), _round_up(entries, WORD)

    def from_patterns() -> Table:
        padded, depth = _round_up(size, PADDING), ceil_div(stored, 64)
        by_unit = np.zeros((depth, padded), np.uint64)
        source = {"by_unit": by_unit, "depth": depth, "padded": padded, "stored": stored}
        patterns = {name: own[name] for name in ("patterns", "columns")}
        native.run(Kernel("table_kernels.transpose", ()), source | patterns | {"size": size}, 1, 0)
        return build_table(size, [np.int8, np.int16], source, is_hebbian=True)

    own |= {"pairs": Scratch(np.int32, 64 * entries), "summary_step": step}
    layout = _panels(cached_table(net, net.patterns, from_patterns), chains, np.zeros(size), own)
    layout.arguments["summary"] = Scratch(np.int32, layout.tile * step)
    return layout._replace(constant=stored * size)


def _panels(table: Table, chains: int, biases: np.ndarray, own: Arguments) -> Layout:
    shared, width, partial, exact = table
    size, panels = shared["size"], shared["panels"]
    tiles = cores() * ceil_div(chains, 128 * cores())
    tile, log_size = ceil_div(chains, tiles), 2 ** (2 * size - 1).bit_length()
    biases = np.pad(biases.astype(float), (0, panels * width - size))
    cutoffs = np.ceil(-biases).clip(-(2**30), 2**30) if exact is np.int32 else -biases
    arguments = {
        "biases": biases,
        "cold_cutoffs": cutoffs.astype(exact),
        "cutoffs": Scratch(exact, panels * width),
        "fields": Scratch(exact, panels * tile * width),
        "seen": Scratch(np.int64, panels * tile),
        **dict.fromkeys(("logged", "logged_before"), Scratch(np.int64, tile)),
        "ways": Scratch(partial, 8 * 16 * width),
        "log_size": log_size,
        "log_units": Scratch(np.uint32, tile * log_size),
        "log_changes": Scratch(partial, tile * log_size),
    }
    kernel = Kernel("field_kernel.cached_fields", (width, partial, exact, bool(own)))
    return Layout(kernel, shared | arguments | own, tile, 4 + size / 64, 0, panels * width // WORD)


def _lanes_and_width(chains: int, dtype: type) -> tuple[int, int]:
    """The number of chains in a vector, and the vector width for their summary."""
    if chains < _MIN_CHAINS_FOR_LANES:
        return 1, WORD
    return LANES, max(LANES, register_bytes() // np.dtype(dtype).itemsize)


def _padded_columns(matrix: np.ndarray, multiple: int) -> np.ndarray:
    spare = -matrix.shape[1] % multiple
    return np.ascontiguousarray(np.pad(matrix, ((0, 0), (0, spare))) if spare else matrix)


def _round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


LAYOUTS: dict[type, Callable[..., Layout]] = {
    Hebbian: _hebbian,
    Polynomial: _polynomial,
    Tabulated: _dense_memory,
    Exponential: _exponential,
    Projection: _projection,
    Matrix: _matrix,
    Sparse: _sparse,
}
