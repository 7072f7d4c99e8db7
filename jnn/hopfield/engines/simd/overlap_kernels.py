"""Kernels for nets whose local field is a row of weights times a summary of the state.

A summary is an array of shape (entries, lanes), which vectors of `width` run through flat. With
many chains a vector spans a few entries, and with one chain many, so one loop serves both.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jnn.hopfield.engines.simd.compiler import Job, Pointer, Vector, inlined, jitted
from jnn.hopfield.engines.simd.main_loop import WORD
from jnn.hopfield.engines.simd.unit_loop import NetKernels, state_reader, unit_by_unit
from jnn.hopfield.engines.simd.vectors import (
    bitcast,
    dot_pairs,
    fold,
    full,
    load,
    load_repeated,
    popcount,
    store,
    tile,
    where,
)
from jnn.hopfield.nets.dense import TIE_MARGIN
from jnn.hopfield.noise import log

Kernel = Callable[[Job], None]
_COSH, _SINH = math.cosh(2), math.sinh(2)


def hebbian(lanes: int, width: int, dtype: Any) -> Kernel:
    """N·hᵢ = Σ ξᵢm − P·sᵢ. In int16, patterns p and p + `entries` share an int32 entry."""
    in_pairs = dtype is np.int16
    carried = np.int32 if in_pairs else dtype
    count_overlaps = overlap_counter(lanes, width)
    dot, add_row = _products(lanes, width, carried, in_pairs)

    @jitted
    def summarize(job: Job) -> None:
        count_overlaps(job, 0)
        if in_pairs:
            pair_up(job, job.entries * lanes, 0)
        for at in range(0 if in_pairs else job.entries * lanes):
            job.summary[at] = job.overlaps[at]

    @inlined
    def local_field(job: Job, unit: int, negative: Vector) -> Vector:
        for entry in range(0, job.entries, 16):
            signs = _pattern_signs(job, unit, entry)
            if in_pairs:
                signs = (signs & 0xFFFF) | (_pattern_signs(job, unit, entry + job.entries) << 16)
            store(job.row, entry, signs.astype(carried))
        own = where(negative, full(lanes, job.stored, carried), -job.stored)
        return dot(job, job.row, 0) + own

    @inlined
    def flip(job: Job, unit: int, negative: Vector, flips: Vector) -> None:
        add_row(job, job.row, 0, where(flips, where(negative, full(lanes, -2, carried), 2), 0))

    @jitted
    def measure(job: Job) -> None:
        count_overlaps(job, 0)
        store(job.tile_totals, 0, hebbian_totals(job, lanes))

    return unit_by_unit(lanes, NetKernels(summarize, local_field, flip, measure))


def dense(lanes: int, width: int, is_exponential: bool) -> Kernel:
    """E = −ΣF(m): 4hᵢ = Σ ξᵢ·even(m) + sᵢ·Σ odd(m), with both looked up in a table over m.

    Its columns are even, odd, their rounding, and −F. For E = −log Σ exp(m), both are exp(m − top),
    where top is the largest overlap, and the field follows as in `Exponential`.
    """
    count_overlaps = overlap_counter(lanes, WORD)
    dot, _ = _products(lanes, width, np.float64, False)

    @jitted
    def look_up(job: Job) -> None:
        for lane in range(lanes):
            odd, reach, top = 0.0, 0.0, -job.size if is_exponential else job.size
            for at in range(lane, job.stored * lanes * is_exponential, lanes):
                top = max(top, job.overlaps[at])
            for at in range(lane, job.stored * lanes, lanes):
                row = 2 * (job.overlaps[at] - top) + 4 * job.size
                job.summary[at] = job.table[row]
                odd += job.table[row + 1]
                reach += job.table[row + 2]
            job.odd[lane], job.rounding[lane], job.top[lane] = odd, reach, top

    @jitted
    def summarize(job: Job) -> None:
        count_overlaps(job, 0)
        look_up(job)

    @inlined
    def local_field(job: Job, unit: int, negative: Vector) -> Vector:
        for entry in range(0, job.entries, 16):
            store(job.row, entry, _pattern_signs(job, unit, entry).astype(np.float64))
        odd = load(job.odd, 0, lanes)
        if is_exponential:
            own = where(negative, full(lanes, -1, np.float64), 1)
            change = (_COSH - own * dot(job, job.row, 0) / odd * _SINH).astype(np.float32)
            return own * log(change).astype(np.float64) * -0.5 + TIE_MARGIN
        gain = dot(job, job.row, 0) + where(negative, 0 - odd, odd) + load(job.rounding, 0, lanes)
        field = gain * job.scale[0]
        return where((gain < 0) & (field > -1e-37), -1e-37, field)  # float32 must keep the sign

    @inlined
    def flip(job: Job, unit: int, negative: Vector, flips: Vector) -> None:
        change = tile(where(flips, where(negative, full(lanes, -2, np.int32), 2), 0), WORD)
        for entry in range(0, job.entries, WORD // lanes):
            signs = load_repeated(job.row, entry, WORD, lanes).astype(np.int32)
            at = entry * lanes
            store(job.overlaps, at, load(job.overlaps, at, WORD) + signs * change)
        look_up(job)

    @jitted
    def measure(job: Job) -> None:
        for lane in range(lanes):
            job.tile_totals[lane] = 0
            for at in range(lane, job.stored * lanes, lanes):
                job.tile_totals[lane] += job.table[2 * (job.overlaps[at] + job.size) + 3]
        if is_exponential:
            logs = log(load(job.odd, 0, lanes).astype(np.float32)).astype(np.float64)
            store(job.tile_totals, 0, 0 - load(job.top, 0, lanes) - logs)

    return unit_by_unit(lanes, NetKernels(summarize, local_field, flip, measure))


def projection(lanes: int, width: int) -> Kernel:
    """hᵢ = Qᵢ·(Qᵀs) + self-weight·sᵢ + bias."""
    dot, add_row = _products(lanes, width, np.float32, False)
    negative_at = state_reader(lanes)

    @jitted
    def summarize(job: Job) -> None:
        for at in range(job.entries * lanes):
            job.summary[at] = 0
        for unit in range(job.size):
            spins = where(negative_at(job, unit), full(lanes, -1, np.float32), 1)
            add_row(job, job.basis, unit * job.entries, spins)

    @inlined
    def local_field(job: Job, unit: int, negative: Vector) -> Vector:
        own = full(lanes, job.self_weights[unit], np.float32)
        field = dot(job, job.basis, unit * job.entries)
        return field + where(negative, 0 - own, own) + job.biases[unit]

    @inlined
    def flip(job: Job, unit: int, negative: Vector, flips: Vector) -> None:
        change = where(flips, where(negative, full(lanes, -2, np.float32), 2), 0)
        add_row(job, job.basis, unit * job.entries, change)

    @jitted
    def measure(job: Job) -> None:
        total = full(lanes, 0, np.float64)
        for entry in range(job.entries):
            coordinate = load(job.summary, entry * lanes, lanes).astype(np.float64)
            total -= coordinate * coordinate
        store(job.tile_totals, 0, total)

    return unit_by_unit(lanes, NetKernels(summarize, local_field, flip, measure, rounds=True))


def _products(lanes: int, width: int, dtype: Any, in_pairs: bool) -> tuple[Any, Any]:
    step = width // lanes

    @inlined
    def dot(job: Job, rows: Pointer, start: int) -> Vector:
        total = full(width, 0, dtype)
        for entry in range(0, job.entries, step):
            row = load_repeated(rows, start + entry, width, lanes)
            summary = load(job.summary, entry * lanes, width)
            total += dot_pairs(row, summary) if in_pairs else row * summary
        return fold(total, lanes)

    @inlined
    def add_row(job: Job, rows: Pointer, start: int, factor: Vector) -> None:
        factors, summaries = tile(factor, width), job.summary
        if in_pairs:
            factors = (factors & 0xFFFF) | (factors << 16)
        for entry in range(0, job.entries, step):
            row = load_repeated(rows, start + entry, width, lanes)
            summary = load(summaries, entry * lanes, width)
            if in_pairs:
                pairs = bitcast(summary, np.int16) + bitcast(row, np.int16) * bitcast(
                    factors, np.int16
                )
                store(summaries, entry * lanes, bitcast(pairs, np.int32))
            else:
                store(summaries, entry * lanes, summary + row * factors)

    return dot, add_row


def overlap_counter(lanes: int, width: int) -> Any:
    """`count_overlaps(job, start)` fills `job.overlaps` for the states at `job.words[start:]`."""

    @jitted
    def count_overlaps(job: Job, start: int) -> None:
        for pattern in range(0, job.stored, width // lanes):
            distances = full(width, 0, np.uint32)
            for word in range(job.word_count):
                stored = load_repeated(job.patterns, word * job.columns + pattern, width, lanes)
                own = tile(load(job.words, start + word * lanes, lanes), width)
                distances += popcount(stored ^ own)
            store(job.overlaps, pattern * lanes, job.size - 2 * bitcast(distances, np.int32))

    return count_overlaps


@inlined
def pair_up(job: Job, half: int, start: int) -> None:
    """Two overlaps in each int32 of `job.summary[start:]`."""
    for at in range(0, half, WORD):
        low, high = load(job.overlaps, at, WORD), load(job.overlaps, half + at, WORD)
        store(job.summary, start + at, (low & 0xFFFF) | (high << 16))


@inlined
def hebbian_totals(job: Job, lanes: int) -> Vector:
    """−Σm², with each square rounded to float32, as `Hebbian.energy_terms` has it."""
    total = full(lanes, 0, np.float64)
    for pattern in range(job.stored):
        m = load(job.overlaps, pattern * lanes, lanes).astype(np.float32)
        total -= (m * m).astype(np.float64)
    return total


@inlined
def _pattern_signs(job: Job, unit: int, first: int) -> Vector:
    """The unit's value in 16 patterns, and 0 past the last pattern."""
    words = load(job.patterns, (unit >> 5) * job.columns + first, 16)
    ones = load(job.is_stored, first, 16)
    return where((words & (1 << (unit & 31))) != 0, 0 - ones, ones)
