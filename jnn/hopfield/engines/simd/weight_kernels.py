"""Unit-by-unit kernels for nets with explicit weights."""

import numpy as np

from jnn.hopfield.engines.simd.compiler import Job, KernelFunction, Vector, inlined, jitted
from jnn.hopfield.engines.simd.main_loop import WORD
from jnn.hopfield.engines.simd.unit_loop import NetKernels, state_reader, unit_by_unit
from jnn.hopfield.engines.simd.vectors import (
    any_lane,
    as_bits,
    first_lane,
    full,
    load,
    store,
    trailing_zeros,
    where,
)

_INT8_IN_INT16 = 256
"""This many int8 numbers can be summed in int16."""


def sparse(lanes: int, dtype: type) -> KernelFunction:
    """hᵢ = Σ wᵢⱼsⱼ + biasᵢ over a unit's neighbours, which come in fours.

    In int8, all weights are ±`job.magnitude[0]`. The summary then holds s and, after it, −s, and
    a neighbour's place picks the one or the other, so that nothing is multiplied.
    """
    by_sign, negative_at = dtype is np.int8, state_reader(lanes)
    wider = np.int16 if by_sign else np.float64

    @inlined
    def term(job: Job, slot: int) -> Vector:
        spins = load(job.summary, job.neighbours[slot], lanes)
        if by_sign:
            return spins
        return spins * job.weights[slot]

    @inlined
    def over_neighbours(job: Job, unit: int) -> Vector:
        a = b = c = d = full(lanes, 0, dtype)  # four sums, so that no addition waits for another
        slot, end = job.starts[unit], job.starts[unit + 1]
        while slot < end:
            a += term(job, slot)
            b += term(job, slot + 1)
            c += term(job, slot + 2)
            d += term(job, slot + 3)
            slot += 4
        return (a + b) + (c + d)

    @inlined
    def local_field(job: Job, unit: int, negative: Vector) -> Vector:
        total = over_neighbours(job, unit)
        if by_sign:
            return total.astype(np.float32) * job.magnitude[0] + job.biases[unit]
        return total + job.biases[unit]

    @inlined
    def flip(job: Job, unit: int, negative: Vector, flips: Vector) -> None:
        spins = where(negative, full(lanes, -1, dtype), 1)
        store(job.summary, unit * lanes, spins)
        if by_sign:
            store(job.summary, (job.size + unit) * lanes, 0 - spins)

    @jitted
    def summarize(job: Job) -> None:
        for unit in range(job.size):
            negative = negative_at(job, unit)
            flip(job, unit, negative, negative)

    @jitted
    def measure(job: Job) -> None:
        """Tempering calls it after every sweep, so it adds in the narrowest type that is exact."""
        pairs = full(lanes, 0, np.float64)
        for first in range(0, job.size, _INT8_IN_INT16):
            part = full(lanes, 0, wider)
            for unit in range(first, min(first + _INT8_IN_INT16, job.size)):
                spins = load(job.summary, unit * lanes, lanes)
                part += (over_neighbours(job, unit) * spins).astype(wider)
            pairs += part.astype(np.float64)
        total = pairs * job.magnitude[0] if by_sign else pairs
        for unit in range(job.size * job.has_biases):
            spins = load(job.summary, unit * lanes, lanes)
            total += spins.astype(np.float64) * (2.0 * job.biases[unit])
        store(job.tile_totals, 0, 0 - total)

    return unit_by_unit(lanes, NetKernels(summarize, local_field, flip, measure, is_sparse=True))


def matrix(lanes: int, dtype: type) -> KernelFunction:
    """Each chain carries Σ wᵢⱼsⱼ for all units, and a flip adds a row of weights to that."""
    negative_at = state_reader(lanes)

    @inlined
    def local_field(job: Job, unit: int, negative: Vector) -> Vector:
        for lane in range(lanes):
            job.row[lane] = job.summary[lane * job.entries + unit]
        return load(job.row, 0, lanes) + job.biases[unit]

    @inlined
    def flip(job: Job, unit: int, negative: Vector, flips: Vector) -> None:
        downward, left = as_bits(negative).astype(np.uint32), as_bits(flips).astype(np.uint32)
        while any_lane(left):
            change = -2 if any_lane(downward & left & (0 - left)) else 2
            sums = first_lane(trailing_zeros(left)) * job.entries
            for at in range(0, job.entries, WORD):
                row = load(job.weights, unit * job.entries + at, WORD)
                store(job.summary, sums + at, load(job.summary, sums + at, WORD) + row * change)
            left &= left - 1

    @jitted
    def summarize(job: Job) -> None:
        """Starts from the row sums, the fields of the all +1 state, and flips each −1."""
        for lane in range(lanes):
            for unit in range(job.size):
                job.summary[lane * job.entries + unit] = job.row_sums[unit]
        for unit in range(job.size):
            negative = negative_at(job, unit)
            flip(job, unit, negative, negative)

    @jitted
    def measure(job: Job) -> None:
        total = full(lanes, 0, np.float64)
        for unit in range(job.size):
            negative = negative_at(job, unit)
            pull = local_field(job, unit, negative).astype(np.float64) + job.biases[unit]
            total += where(negative, pull, 0 - pull)
        store(job.tile_totals, 0, total)

    return unit_by_unit(lanes, NetKernels(summarize, local_field, flip, measure, rounds=True))


def levels() -> KernelFunction:
    """Gives each unit a level above those of its neighbours that come before it in `job.order`.

    Sweeping level by level then has the same result, and the units of a level need not wait for
    one another. Each `job.window` of units stays together, to keep its part of the state in cache.
    """

    def kernel(job: Job) -> None:
        floor, top = 0, 0
        for i in range(job.size):
            floor = floor if i % job.window else top
            unit, level = job.order[i], floor
            for slot in range(job.starts[unit], job.starts[unit + 1]):
                level = max(level, job.levels[job.neighbours[slot]])
            job.levels[unit] = level + 1
            top = max(top, level + 1)

    return kernel
