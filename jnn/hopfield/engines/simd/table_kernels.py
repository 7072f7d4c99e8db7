"""Laying dense weights out in the panels that `field_kernel` reads."""

import numpy as np

from jnn.hopfield.engines.simd.compiler import Job, KernelFunction, Vector, inlined
from jnn.hopfield.engines.simd.main_loop import (
    WORD,
)
from jnn.hopfield.engines.simd.vectors import (
    any_lane,
    arange,
    as_bits,
    fold,
    full,
    load,
    popcount,
    store,
    take_next,
    where,
)


def transpose() -> KernelFunction:
    """Packs each unit's values in the patterns, 64 to a word."""

    def kernel(job: Job) -> None:
        for unit in range(job.size):
            for word in range(job.depth):
                words = load(job.patterns, (unit >> 5) * job.columns + 64 * word, 64)
                store(
                    job.by_unit, word * job.padded + unit, as_bits((words >> (unit & 31) & 1) != 0)
                )

    return kernel


def tabulate(
    width: int, dtype: type, partial: type, exact: type, is_hebbian: bool
) -> KernelFunction:
    """Lays the weights out in panels. `job.lost[0]` is set if `dtype` cannot hold one of them."""

    @inlined
    def from_patterns(job: Job, unit: int, first: int) -> Vector:
        distances = full(WORD, 0, np.uint64)
        for at in range(0, job.depth * job.padded, job.padded):
            distances += popcount(load(job.by_unit, at + first, WORD) ^ job.by_unit[at + unit])
        others = arange(WORD) + first
        weights = job.stored - 2 * distances.astype(np.int32)
        return where((others < job.size) & (others != unit), weights, 0)

    @inlined
    def from_matrix(job: Job, unit: int, first: int) -> Vector:
        if first + WORD <= job.size:
            return load(job.weights, unit * job.size + first, WORD)
        for i in range(WORD):
            job.last[i] = job.weights[unit * job.size + first + i] if first + i < job.size else 0
        return load(job.last, 0, WORD)

    read = from_patterns if is_hebbian else from_matrix
    source = np.int32 if is_hebbian else np.float64 if dtype is np.float64 else np.float32
    largest = int(np.iinfo(dtype).max) if exact is np.int32 else np.inf

    def kernel(job: Job) -> None:
        while not job.lost[0]:
            start = take_next(job.counter) * WORD
            if start >= job.size:
                break
            for unit in range(start, min(job.size, start + WORD)):
                total, lost = full(WORD, 0, source), arange(WORD) > WORD
                for first in range(0, job.panels * width, WORD):
                    weights = read(job, unit, first)
                    kept = clip(weights, largest).astype(dtype)
                    lost |= kept.astype(source) != weights
                    total += weights
                    at = (first // width * job.size + unit) * width + first % width
                    store(job.table, at, kept)
                    if first // width == unit // width:
                        later = where(arange(WORD) + first > unit, kept.astype(partial), 0)
                        store(job.later, unit * width + first % width, later)
                store(job.row_sums, unit, fold(total, 1).astype(exact))
                if any_lane(lost):
                    job.lost[0] = 1

    return kernel


@inlined
def clip(values: Vector, limit: float) -> Vector:
    return where(values < -limit, -limit, where(values > limit, limit, values))
