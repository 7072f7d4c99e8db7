"""The textbook loop, unit by unit, with a chain in each lane of a vector."""

from typing import NamedTuple

import numpy as np

from jnn.hopfield import noise
from jnn.hopfield.engines.simd.compiler import Jitted, Job, KernelFunction, Vector, inlined, jitted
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
    full,
    load,
    load_repeated,
    store,
    tile,
    where,
)
from jnn.hopfield.noise import SHUFFLE_ROUNDS


class NetKernels(NamedTuple):
    """What the loop needs of a kind of net. `negative` is a mask of the chains with sᵢ = −1."""

    summarize: Jitted
    """`(job)`: builds the summary of the states from their words."""
    local_field: Jitted
    """`(job, unit, negative)`."""
    flip: Jitted
    """`(job, unit, negative, flips)`: updates the summary to the unit's new states."""
    measure: Jitted
    """As in `TileKernel`."""
    is_sparse: bool = False
    """If so, a flip costs less than a mispredicted branch."""
    rounds: bool = False
    """Whether flips leave rounding in the summary."""


def unit_by_unit(lanes: int, rules: NetKernels) -> KernelFunction:
    summarize, local_field, flip, measure, is_sparse, rounds = rules
    negative_at, units_per_draw = state_reader(lanes), NOISE_BUFFER // lanes
    wide = register_bytes() // 4  # noise is a long chain of operations, so many go together

    @jitted
    def sweep_tile(job: Job, sweep: int) -> None:
        if job.is_shuffled:
            _shuffle(job, sweep)
        order = job.shuffled if job.is_shuffled else job.order
        if job.is_thermal:
            hash_all(job, sweep, noise.CHAINS, job.tile_numbers, lanes, job.chain_words)
            hash_all(job, sweep, noise.UNITS, order, job.size, job.unit_words)
        holds = job.holds_units
        for first in range(0, job.size, units_per_draw):
            count = min(units_per_draw, job.size - first)
            if job.is_thermal:
                draw(job, sweep, first, count)
            for i in range(count):
                unit = int(order[first + i])
                at, bit = (unit >> 5) * lanes, 1 << (unit & 31)
                negative = (load(job.words, at, lanes) & bit) != 0
                threshold = signed(job, load(job.thresholds, i * lanes, lanes), negative)
                if holds:  # by thresholds, since a mask that crosses a branch is slow on AVX2
                    out_of_reach = where(negative, full(lanes, np.inf, np.float32), -np.inf)
                    threshold = where(
                        (load(job.held, at, lanes) & bit) != 0, out_of_reach, threshold
                    )
                below = local_field(job, unit, negative).astype(np.float32) < threshold
                flips = below ^ negative
                if is_sparse or any_lane(flips):
                    # The words change after the sweep, or each unit would wait for the last.
                    flipped = load(job.flipped, at, lanes)
                    store(job.flipped, at, where(flips, flipped | bit, flipped))
                    if not job.is_synchronous:
                        flip(job, unit, below, flips)
        moved = full(lanes, 0, np.uint32)
        for at in range(0, job.word_count * lanes, lanes):
            flipped = load(job.flipped, at, lanes)
            store(job.words, at, load(job.words, at, lanes) ^ flipped)
            store(job.flipped, at, flipped & 0)
            moved |= flipped
        store(job.moved, 0, moved)
        if job.is_synchronous or (rounds and sweep % 16 == 15):
            summarize(job)

    @inlined
    def draw(job: Job, sweep: int, first: int, count: int) -> None:
        of_chains = tile(load(job.chain_words, 0, lanes), wide)
        noise_scale = (
            tile(load(job.tile_noise_scale, 0, lanes), wide) * job.cooling[sweep * job.cooling_step]
        )
        for i in range(0, count, wide // lanes):
            of_units = load_repeated(job.unit_words, first + i, wide, lanes)
            store(job.thresholds, i * lanes, thresholds(job, of_units, of_chains, noise_scale))

    @jitted
    def write_fields(job: Job, chain: int, start: int) -> None:
        if chain == 0:  # the first call serves the whole tile
            count = min(lanes, job.chains - start // (job.size * job.stop_count))
            for unit in range(job.size):
                field = local_field(job, unit, negative_at(job, unit))
                store(job.short_row, 0, field.astype(np.float32))
                for lane in range(count):
                    job.out_states[start + lane * job.stop_count * job.size + unit] = job.short_row[
                        lane
                    ]

    return over_tiles(TileKernel(summarize, sweep_tile, measure, write_fields))


def state_reader(lanes: int) -> Jitted:
    @inlined
    def negative_at(job: Job, unit: int) -> Vector:
        return (load(job.words, (unit >> 5) * lanes, lanes) & (1 << (unit & 31))) != 0

    return negative_at


@jitted
def _shuffle(job: Job, sweep: int) -> None:
    """`noise.random_order`. In a shuffled job, `job.order` counts from 0 up."""
    hash_all(job, sweep, noise.ORDER, job.order, SHUFFLE_ROUNDS, job.secrets)
    size = full(WORD, job.size, np.uint32)
    store(job.pivots, 0, noise.pivots_of(load(job.secrets, 0, SHUFFLE_ROUNDS), size))
    for turn in range(SHUFFLE_ROUNDS):
        secret = full(WORD, job.secrets[turn], np.uint32)
        pivot = full(WORD, job.pivots[turn], np.uint32)
        source = job.shuffled if turn else job.order
        for at in range(0, job.size, WORD):
            places = noise.shuffle_round(load(source, at, WORD), secret, pivot, size)
            store(job.shuffled, at, places)
