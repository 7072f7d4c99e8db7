"""One chain of a sparse net, with lanes over a run of units that have no weights among them.

The chain carries its local fields, and a flip adds to those of the unit's neighbours. Arrays go by
*place* in `job.order`, so a run's entries lie side by side. Fields are float64, which adds float32
weights without rounding unless their sizes are more than about 2²⁴ apart.
"""

import numpy as np

from jnn.hopfield import noise
from jnn.hopfield.engines.simd.compiler import Job, KernelFunction, inlined, jitted
from jnn.hopfield.engines.simd.layouts import NOISE_BUFFER
from jnn.hopfield.engines.simd.main_loop import (
    WORD,
    TileKernel,
    hash_all,
    over_tiles,
    signed,
    thresholds,
)
from jnn.hopfield.engines.simd.native import register_bytes
from jnn.hopfield.engines.simd.vectors import (
    any_lane,
    arange,
    as_bits,
    first_lane,
    full,
    load,
    store,
    trailing_zeros,
)

_SWEEPS_BETWEEN_SUMS = 1024


def single_chain() -> KernelFunction:
    wide = register_bytes() // 4

    @jitted
    def sweep_chain(job: Job, sweep: int) -> None:
        if job.is_thermal:
            hash_all(job, sweep, noise.CHAINS, job.tile_numbers, 1, job.chain_words)
            hash_all(job, sweep, noise.UNITS, job.order, job.size, job.unit_words)
        start, run, moved = 0, 0, 0
        for first in range(0, job.size, NOISE_BUFFER):
            count = min(NOISE_BUFFER, job.size - first)
            if job.is_thermal:
                draw(job, sweep, first, count)
            while start < first + count:
                end = job.run_ends[run]
                negative = load(job.spins, start, WORD) < 0
                threshold = signed(job, load(job.thresholds, start - first, WORD), negative)
                changes = (load(job.fields, start, WORD).astype(np.float32) < threshold) ^ negative
                is_free = (load(job.is_held, start, WORD) == 0) & (arange(WORD) < end - start)
                flips = as_bits(changes & is_free)
                while any_lane(flips):
                    _flip(job, start + first_lane(trailing_zeros(flips)))
                    flips &= flips - 1
                    moved = 1
                start, run = end, run + 1
        job.moved[0] = moved
        if sweep % _SWEEPS_BETWEEN_SUMS == _SWEEPS_BETWEEN_SUMS - 1:  # or rounding could add up
            _begin(job)

    @inlined
    def draw(job: Job, sweep: int, first: int, count: int) -> None:
        of_chain = full(wide, job.chain_words[0], np.uint32)
        noise_scale = (
            full(wide, job.tile_noise_scale[0], np.float32) * job.cooling[sweep * job.cooling_step]
        )
        for at in range(0, count, wide):
            of_units = load(job.unit_words, first + at, wide)
            store(job.thresholds, at, thresholds(job, of_units, of_chain, noise_scale))

    return over_tiles(TileKernel(_begin, sweep_chain, _measure, _write_fields))


@inlined
def _flip(job: Job, place: int) -> None:
    unit, spin = np.int64(job.order[place]), -job.spins[place]
    job.spins[place] = spin
    job.words[unit >> 5] ^= 1 << (unit & 31)
    fields, neighbours, weights, change = job.fields, job.neighbours, job.weights, 2.0 * spin
    slot, end = job.starts[place], job.starts[place + 1]
    while slot < end:
        for i in range(4):
            fields[neighbours[slot + i]] += change * weights[slot + i]
        slot += 4


@jitted
def _begin(job: Job) -> None:
    for place in range(job.size):
        unit = np.int64(job.order[place])
        job.spins[place] = 1 - 2 * (np.int64(job.words[unit >> 5]) >> (unit & 31) & 1)
        job.is_held[place] = job.held[unit >> 5] >> (unit & 31) & 1
    for place in range(job.size):
        field = np.float64(job.biases[place])
        for slot in range(job.starts[place], job.starts[place + 1]):
            field += np.float64(job.weights[slot]) * job.spins[job.neighbours[slot]]
        job.fields[place] = field


@jitted
def _measure(job: Job) -> None:
    total = 0.0
    for place in range(job.size):
        total -= job.spins[place] * (job.fields[place] + job.biases[place])
    job.tile_totals[0] = total


@jitted
def _write_fields(job: Job, chain: int, start: int) -> None:
    for place in range(job.size):
        job.out_states[start + job.order[place]] = job.fields[place]
