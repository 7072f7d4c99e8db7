"""Kernels for nets whose local field is a row of weights times a summary of the state.

A summary is an array of shape (entries, lanes), which vectors of `width` run through flat. With
many chains a vector spans a few entries, and with one chain many, so one loop serves both.
"""

import math

import numpy as np

from jnn.hopfield.engines.simd.compiler import (
    Jitted,
    Job,
    KernelFunction,
    Pointer,
    Vector,
    inlined,
    jitted,
)
from jnn.hopfield.engines.simd.main_loop import WORD, pack_state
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
    take_next,
    tile,
    where,
)
from jnn.hopfield.nets.dense import TIE_MARGIN
from jnn.hopfield.noise import log

_COSH, _SINH = math.cosh(2), math.sinh(2)


def hebbian(lanes: int, width: int, dtype: type) -> KernelFunction:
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


def dense(lanes: int, width: int, is_exponential: bool) -> KernelFunction:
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
            job.tile_totals[lane] = _tabulated_energy(job, lane, lanes)
        if is_exponential:
            logs = log(load(job.odd, 0, lanes).astype(np.float32)).astype(np.float64)
            store(job.tile_totals, 0, 0 - load(job.top, 0, lanes) - logs)

    return unit_by_unit(lanes, NetKernels(summarize, local_field, flip, measure))


def polynomial() -> KernelFunction:
    """`dense` for one chain and F(m) = max(m, floor)ⁿ, where int32 holds the terms of a field.

    The terms are computed in vectors, which is several times faster than looking them up. Powers
    may wrap around, since only their differences need to fit.
    """
    count_overlaps = overlap_counter(1, WORD)

    @jitted
    def update_terms(job: Job) -> None:
        even_sums, odd_sums = full(WORD, 0, np.int32), full(WORD, 0, np.int32)
        for at in range(0, job.entries, WORD):
            m, is_stored = load(job.overlaps, at, WORD), 0 - load(job.is_stored, at, WORD)
            below, middle, above = _power(job, m - 2), _power(job, m), _power(job, m + 2)
            even = (above - below) & is_stored
            store(job.summary, at, even)
            even_sums += even
            odd_sums += (middle + middle - above - below) & is_stored
        store(job.even, 0, fold(even_sums.astype(np.float64), 1))
        store(job.odd, 0, fold(odd_sums.astype(np.float64), 1))

    @jitted
    def summarize(job: Job) -> None:
        count_overlaps(job, 0)
        update_terms(job)

    @inlined
    def local_field(job: Job, unit: int, negative: Vector) -> Vector:
        opposed = full(WORD, 0, np.int32)
        for at in range(0, job.entries, WORD):
            opposed += load(job.summary, at, WORD) & _negative_mask(job, unit, at)
        gain = load(job.even, 0, 1) - fold(opposed.astype(np.float64), 1) * 2
        odd = load(job.odd, 0, 1)
        return (gain + where(negative, 0 - odd, odd)) * job.scale[0]

    @inlined
    def flip(job: Job, unit: int, negative: Vector, flips: Vector) -> None:
        change = tile(where(negative, full(1, -2, np.int32), 2), WORD)
        for at in range(0, job.entries, WORD):
            mask = _negative_mask(job, unit, at)
            store(job.overlaps, at, load(job.overlaps, at, WORD) + ((change ^ mask) - mask))
        update_terms(job)

    @jitted
    def measure(job: Job) -> None:
        job.tile_totals[0] = _tabulated_energy(job, 0, 1)

    return unit_by_unit(1, NetKernels(summarize, local_field, flip, measure))


@inlined
def _power(job: Job, m: Vector) -> Vector:
    base = power = where(m < job.floor, job.floor, m)
    for _ in range(job.degree - 1):
        power *= base
    return power


@inlined
def _negative_mask(job: Job, unit: int, first: int) -> Vector:
    """For 32 patterns, all ones where the unit is −1 in the pattern, and zero elsewhere."""
    words = load(job.patterns, (unit >> 5) * job.columns + first, WORD)
    return bitcast(words << (31 - (unit & 31)), np.int32) >> 31


@inlined
def _tabulated_energy(job: Job, lane: int, lanes: int) -> float:
    total = 0.0
    for at in range(lane, job.stored * lanes, lanes):
        total += job.table[2 * (job.overlaps[at] + job.size) + 3]
    return total


def overlaps() -> KernelFunction:
    """Fills `job.out` with ξ·s / N, or sets `job.is_invalid[0]` if a state is not ±1."""
    count_overlaps = overlap_counter(1, WORD)

    def kernel(job: Job) -> None:
        while not job.counter[1]:
            first = take_next(job.counter) * job.task
            if first >= job.chains:
                break
            for chain in range(first, min(first + job.task, job.chains)):
                if not pack_state(job, chain, 0):
                    job.is_invalid[0] = 1
                count_overlaps(job, 0)
                out, counts, size = job.out, job.overlaps, np.float32(job.size)
                for pattern in range(job.stored):
                    out[chain * job.stored + pattern] = np.float32(counts[pattern]) / size

    return kernel


def projection(lanes: int, width: int) -> KernelFunction:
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


def _products(lanes: int, width: int, dtype: type, in_pairs: bool) -> tuple[Jitted, Jitted]:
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


def overlap_counter(lanes: int, width: int) -> Jitted:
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
