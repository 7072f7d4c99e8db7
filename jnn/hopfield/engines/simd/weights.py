"""Kernels for nets that list their weights, whose summary is the state itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jnn.hopfield.engines.simd.compiler import Job, Vector, inlined, jitted
from jnn.hopfield.engines.simd.lanes import Rules, state_reader, unit_by_unit
from jnn.hopfield.engines.simd.vectors import full, load, store, where


def sparse(lanes: int, dtype: Any) -> Callable[[Job], None]:
    """hᵢ = Σ wᵢⱼsⱼ + biasᵢ over a unit's neighbours, which come in fours.

    In int8, all weights are ±`job.magnitude[0]`. The summary then holds s and, after it, −s, and
    a neighbour's place picks the one or the other, so that nothing is multiplied.
    """
    by_sign = dtype is np.int8

    @inlined
    def term(job: Job, slot: int) -> Vector:
        spins = load(job.summary, job.neighbours[slot], lanes)
        if by_sign:
            return spins
        return spins * job.weights[slot]

    @inlined
    def local_field(job: Job, unit: int, negative: Vector) -> Vector:
        a = b = c = d = full(lanes, 0, dtype)  # four sums, so that no addition waits for another
        slot, end = job.starts[unit], job.starts[unit + 1]
        while slot < end:
            a += term(job, slot)
            b += term(job, slot + 1)
            c += term(job, slot + 2)
            d += term(job, slot + 3)
            slot += 4
        total = (a + b) + (c + d)
        if by_sign:
            return total.astype(np.float32) * job.magnitude[0] + job.biases[unit]
        return total + job.biases[unit]

    return unit_by_unit(lanes, weight_rules(lanes, dtype, local_field, mirrored=by_sign))


def levels() -> Callable[[Job], None]:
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


def weight_rules(lanes: int, dtype: Any, local_field: Any, mirrored: bool) -> Rules:
    negative_at = state_reader(lanes)

    @inlined
    def put(job: Job, unit: int, negative: Vector) -> None:
        spins = where(negative, full(lanes, -1, dtype), 1)
        store(job.summary, unit * lanes, spins)
        if mirrored:
            store(job.summary, (job.size + unit) * lanes, 0 - spins)

    @jitted
    def summarize(job: Job) -> None:
        for unit in range(job.size):
            put(job, unit, negative_at(job, unit))

    @inlined
    def flip(job: Job, unit: int, negative: Vector, flips: Vector) -> None:
        put(job, unit, negative)

    @jitted
    def measure(job: Job) -> None:
        total = full(lanes, 0, np.float64)
        for unit in range(job.size):
            negative = negative_at(job, unit)
            pull = local_field(job, unit, negative).astype(np.float64) + job.biases[unit]
            total += where(negative, pull, 0 - pull)
        store(job.tile_totals, 0, total)

    return Rules(summarize, local_field, flip, measure, flips_are_cheap=True)
