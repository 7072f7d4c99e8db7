"""The outer loop of every kernel: take some chains, sweep them, and write them out at each stop.

A task is one tile of chains or, for parallel tempering, the tiles that hold some whole ladders. A
swap leaves the states where they are, and changes which row of the batch each one stands for.

Inside, a state is a bit for each unit, set for −1. Word w of the tile's chain c is at
`job.words[w * job.word_step + c * job.chain_step]`, and likewise in `job.held`.
"""

from typing import NamedTuple

import numpy as np

from jnn.hopfield import noise
from jnn.hopfield.bits import WORD as WORD
from jnn.hopfield.engines.plans import CONVERGED, CYCLED, INVALID, RUNNING
from jnn.hopfield.engines.simd.compiler import (
    Jitted,
    Job,
    KernelFunction,
    Pointer,
    Vector,
    inlined,
    jitted,
    job_of_tile,
)
from jnn.hopfield.engines.simd.vectors import (
    any_lane,
    arange,
    as_bits,
    bitcast,
    first_lane,
    full,
    load,
    store,
    take_next,
    where,
)


class TileKernel(NamedTuple):
    """The functions by which a kernel processes one tile."""

    begin: Jitted
    """`(job)`: initialises the overlaps or fields from the packed states."""
    sweep: Jitted
    """`(job, sweep)`: sets `job.moved` for each chain that changed."""
    measure: Jitted
    """`(job)`: puts each chain's scaled energy in `job.tile_totals`."""
    write_fields: Jitted
    """`(job, chain, start)`: puts one chain's local fields in `job.visited[start:]`."""


def over_tiles(parts: TileKernel) -> KernelFunction:
    begin, sweep_tile, measure, write_fields = parts

    def kernel(job: Job) -> None:
        while not job.counter[1]:
            first = take_next(job.counter) * job.task
            count = min(job.task, job.chains - first)
            if count <= 0:
                break
            tiles, running = (count + job.tile - 1) // job.tile, 0
            for tile in range(tiles):
                own = job_of_tile(job, tile)
                running += _load_tile(own, first + tile * job.tile, _chains_in(job, tile, count))
                begin(own)
            sweep, is_measured = job.first_sweep, False
            for stop in range(job.stop_count):
                while sweep < job.stops[stop] and running and not job.counter[1]:
                    is_measured = job.rungs > 0
                    for tile in range(tiles):
                        sweep_tile(job_of_tile(job, tile), sweep)
                        if is_measured:
                            measure(job_of_tile(job, tile))
                    if job.rungs:
                        _swap(job, sweep, first, count, tiles)
                    sweep += 1
                    if not job.is_thermal:
                        running = _retire_finished(job, first, count)
                for tile in range(tiles):
                    own = job_of_tile(job, tile)
                    if job.wants_energy and not is_measured:
                        measure(own)
                    for chain in range(_chains_in(job, tile, count)):
                        row = own.tile_rows[chain] * job.stop_count + stop
                        job.totals[row] = own.tile_totals[chain]
                        if job.wants_fields:
                            write_fields(own, chain, row * job.size)
                        elif job.packs_states:
                            _copy_words(own, chain * job.chain_step, row * job.word_count)
                        else:
                            _unpack(own, chain * job.chain_step, row * job.size)

    return kernel


@inlined
def _chains_in(job: Job, tile: int, count: int) -> int:
    return min(job.tile, count - tile * job.tile)


@jitted
def _swap(job: Job, sweep: int, first: int, count: int, tiles: int) -> None:
    """`exchange_replicas`, for the task's `count` rows from `first` on."""
    for tile in range(tiles):
        own = job_of_tile(job, tile)
        for chain in range(_chains_in(job, tile, count)):
            row = own.tile_rows[chain]
            job.row_totals[row - first] = own.tile_totals[chain]
            job.row_words[row - first] = job.numbers[row]
    hash_all(job, sweep, noise.SWAPS, job.row_words, count, job.row_words)
    scale = full(WORD, job.energy_scale[0], np.float32)
    for at in range(0, count, WORD):
        rise = load(job.row_totals, at + 1, WORD) - load(job.row_totals, at, WORD)
        words, beta_gaps = load(job.row_words, at, WORD), load(job.beta_gaps, at, WORD)
        accepts = noise.accepts_swap(words, rise.astype(np.float32), beta_gaps, scale)
        store(job.row_accepts, at, where(accepts, full(WORD, 1, np.int32), 0))
    for ladder in range(first, first + count, job.rungs):
        last = ladder + job.rungs - 1
        job.row_moves[ladder - first] = job.row_moves[last - first] = 0
        for row in range(ladder + sweep % 2, last, 2):
            accepted = job.row_accepts[row - first]
            job.row_moves[row - first], job.row_moves[row + 1 - first] = accepted, -accepted
            job.accepted[row] += accepted
            change = accepted * (job.from_last[row + 1] - job.from_last[row])
            job.from_last[row] += change
            job.from_last[row + 1] -= change
        job.trips[ladder] += job.from_last[ladder]
        job.from_last[last] = 1
        job.from_last[ladder] = 0
    for tile in range(tiles):
        own = job_of_tile(job, tile)
        for chain in range(_chains_in(job, tile, count)):
            row = own.tile_rows[chain]
            _assign_row(own, chain, row + job.row_moves[row - first])


@inlined
def _assign_row(job: Job, chain: int, row: int) -> None:
    job.tile_rows[chain] = row
    job.tile_numbers[chain], job.tile_noise_scale[chain] = job.numbers[row], job.noise_scale[row]


@jitted
def _load_tile(job: Job, first: int, count: int) -> int:
    """Packs a tile's states and clamps. Gives the number of chains that are to run."""
    running = 0
    for chain in range(job.tile):
        own, at = first + min(chain, count - 1), chain * job.chain_step
        is_valid = pack_state(job, own, at)
        for word in range(job.word_count):
            job.last_words[at] = job.older_words[at] = job.words[at]
            job.held[at] = job.clamp[own * job.clamp_step + word]
            at += job.word_step
        _assign_row(job, chain, own)
        job.running[chain] = is_valid and chain < count
        running += job.running[chain]
        if chain < count:
            job.outcomes[own] = RUNNING if is_valid else INVALID
    return running


@inlined
def pack_state(job: Job, chain: int, at: int) -> bool:
    """Packs a row of `job.states` into `job.words[at:]`. Returns whether every value is ±1."""
    size, row = job.size, chain * job.size
    invalid_bits = full(WORD, 0, np.uint32)
    for first in range(0, size, WORD):
        # The last word is read from where it still fits in the row, and shifted.
        start = min(first, size - WORD)
        if start >= 0:
            values = load(job.states, row + start, WORD)
        else:
            for unit in range(WORD):
                job.short_row[unit] = job.states[row + max(0, start + unit)]
            values = load(job.short_row, 0, WORD)
        invalid_bits |= (bitcast(values, np.uint32) << 1) ^ (0x3F800000 << 1)
        job.words[at] = first_lane(as_bits(values < 0) >> (first - start))
        at += job.word_step
    return not any_lane(invalid_bits != 0)


@inlined
def _copy_words(job: Job, at: int, row: int) -> None:
    for word in range(job.word_count):
        job.out_words[row + word] = job.words[at + word * job.word_step]


@inlined
def _unpack(job: Job, at: int, row: int) -> None:
    size = job.size
    for first in range(0, size - WORD + 1, WORD):
        store(job.out_states, row + first, _spins(job.words[at]))
        at += job.word_step
    left = size % WORD
    if left and size > WORD:
        last_two = np.int64(job.words[at]) << WORD | job.words[at - job.word_step]
        store(job.out_states, row + size - WORD, _spins(last_two >> left))
    else:
        for unit in range(left):
            job.out_states[row + unit] = 1 - 2 * (np.int64(job.words[at]) >> unit & 1)


@inlined
def _spins(word: int) -> Vector:
    return where(flags_of(word), full(WORD, -1, np.float32), 1)


@inlined
def flags_of(word: int) -> Vector:
    """A lane for each bit."""
    return (full(WORD, word, np.uint32) & (1 << arange(WORD))) != 0


@jitted
def _retire_finished(job: Job, first: int, count: int) -> int:
    """Stops the chains that converged or cycled, and returns how many are still running."""
    running = 0
    for chain in range(count):
        if not job.running[chain]:
            continue
        job.sweeps[first + chain] += 1
        start, has_returned = chain * job.chain_step, job.may_cycle != 0
        made = job.sweeps[first + chain]
        for word in range(job.word_count * job.may_cycle):
            at = start + word * job.word_step
            has_returned &= job.words[at] == job.older_words[at]
            if not job.is_directed:
                job.older_words[at], job.last_words[at] = job.last_words[at], job.words[at]
            elif made & (made - 1) == 0:
                job.older_words[at] = job.words[at]
        if not job.moved[chain]:
            job.outcomes[first + chain], job.running[chain] = CONVERGED, 0
        elif has_returned:
            job.outcomes[first + chain], job.running[chain] = CYCLED, 0
            _hold(job, start)
        running += job.running[chain]
    return running


@inlined
def _hold(job: Job, at: int) -> None:
    for word in range(job.word_count):
        job.held[at + word * job.word_step] = 0xFFFFFFFF


@jitted
def hash_all(job: Job, sweep: int, which: int, counters: Pointer, count: int, out: Pointer) -> None:
    """`noise.stream` of the counters. Both arrays are padded to whole vectors."""
    low, high = full(WORD, job.seed[0], np.uint32), full(WORD, job.seed[1], np.uint32)
    number = full(WORD, sweep, np.uint32)
    for at in range(0, count, WORD):
        store(out, at, noise.stream(low, high, number, which, load(counters, at, WORD)))


@inlined
def thresholds(job: Job, unit_words: Vector, chain_words: Vector, noise_scale: Vector) -> Vector:
    """Thermal thresholds for the local fields. For Metropolis, they assume that sᵢ = +1."""
    words = noise.combine(unit_words, chain_words)
    return noise_scale * (noise.exponential(words) if job.is_metropolis else noise.logistic(words))


@inlined
def signed(job: Job, thresholds: Vector, negative: Vector) -> Vector:
    """Metropolis' thresholds change sign with the unit's state."""
    bits, sign = bitcast(thresholds, np.uint32), np.uint32(job.is_metropolis << 31)
    return bitcast(where(negative, bits ^ sign, bits), np.float32)
