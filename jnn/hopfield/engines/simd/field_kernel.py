"""Sweeps with cached local fields, for dense weights. Their cost grows with the number of flips.

Each chain carries its local fields, and lanes run over the units of a panel: `width` columns of
the weights, which stay in cache while every chain of the tile visits them. A visit first adds the
rows of the flips that the chain has logged since its last one, and then flips the panel's unstable
units in order.

Those rows are added in `partial`, which is int16 for int8 weights: at most `width` ≤ 128 of them,
each times 2, sum to at most 2 · 127 · 128 < 2¹⁵ − 1.
"""

import numpy as np

from jnn.hopfield import noise
from jnn.hopfield.engines.simd.compiler import Job, KernelFunction, Vector, inlined, jitted
from jnn.hopfield.engines.simd.main_loop import (
    WORD,
    TileKernel,
    flags_of,
    hash_all,
    over_tiles,
    thresholds,
)
from jnn.hopfield.engines.simd.overlap_kernels import hebbian_totals, overlap_counter, pair_up
from jnn.hopfield.engines.simd.table_kernels import clip
from jnn.hopfield.engines.simd.vectors import (
    any_lane,
    arange,
    as_bits,
    bitcast,
    ceil,
    dot_pairs,
    first_lane,
    fold,
    full,
    load,
    prefetch,
    store,
    trailing_zeros,
    where,
)


def cached_fields(width: int, partial: type, exact: type, is_hebbian: bool) -> KernelFunction:
    """Fields have the dtype `exact`. A Hebbian net initialises them from its patterns."""
    words_in_panel, is_whole = width // WORD, exact is np.int32
    limit = int(np.iinfo(partial).max) if is_whole else 0
    count_overlaps = overlap_counter(1, WORD)

    @inlined
    def apply_logged_flips(job: Job, chain: int, panel: int, end: int) -> Vector:
        """The panel's fields once the log has been applied up to `end`."""
        visit, log, wrap = panel * job.tile + chain, chain * job.log_size, job.log_size - 1
        fields, entry = load(job.fields, visit * width, width), job.seen[visit]
        while entry < end:
            change, last = full(width, 0, partial), min(end, entry + width)
            while entry < last:
                at = log + (entry & wrap)
                row = load(job.table, (panel * job.size + job.log_units[at]) * width, width)
                change += row.astype(partial) * job.log_changes[at]
                entry += 1
            fields += change.astype(exact)
        store(job.fields, visit * width, fields)
        job.seen[visit] = end
        return fields

    @inlined
    def prefetch_panel(job: Job, panel: int) -> None:
        """Reading a whole panel in order takes as long as reading an eighth of it at random."""
        pending = 0
        for chain in range(job.tile):
            pending += job.logged[chain] - job.seen[panel * job.tile + chain]
        if 8 * pending > job.size:
            for at in range(panel * job.size * width, (panel + 1) * job.size * width, job.line):
                prefetch(job.table, at)

    @jitted
    def apply_all_logged_flips(job: Job) -> None:
        for panel in range(job.panels):
            prefetch_panel(job, panel)
            for chain in range(job.tile):
                apply_logged_flips(job, chain, panel, job.logged[chain])

    @jitted
    def begin_from_rows(job: Job) -> None:
        """Starts from the row sums, the fields of the all +1 state, and applies each −1 as a flip.

        The 16 combinations of four rows are summed once for the tile (the Four Russians method).
        """
        for panel in range(job.panels):
            for chain in range(job.tile):
                visit = panel * job.tile + chain
                job.seen[visit] = job.logged[chain] = 0
                store(job.fields, visit * width, load(job.row_sums, panel * width, width))
            for word in range(job.word_count):
                for place in range(min(WORD, job.size - word * WORD)):
                    row = load(job.table, (panel * job.size + word * WORD + place) * width, width)
                    flip, first, bit = row.astype(partial) * -2, place // 4 * 16, 1 << place % 4
                    for way in range(first, first + bit):
                        store(
                            job.ways, (way + bit) * width, load(job.ways, way * width, width) + flip
                        )
                for chain in range(job.tile):
                    flips, change = (
                        job.words[chain * job.chain_step + word],
                        full(width, 0, partial),
                    )
                    for four in range(WORD // 4):
                        change += load(
                            job.ways, (16 * four + (flips >> 4 * four & 15)) * width, width
                        )
                    at = (panel * job.tile + chain) * width
                    store(job.fields, at, load(job.fields, at, width) + change.astype(exact))

    @jitted
    def begin_from_patterns(job: Job) -> None:
        for chain in range(job.tile):
            count_overlaps(job, chain * job.chain_step)
            pair_up(job, job.entries, chain * job.summary_step)
            job.logged[chain] = 0
        for first in range(0, job.panels * width, 64):
            for entry in range(job.entries):
                for half in range(0, 64, WORD):
                    low = _pattern_values(job, entry, first + half)
                    high = _pattern_values(job, entry + job.entries, first + half)
                    store(job.pairs, entry * 64 + half, (low & 0xFFFF) | (high << 16))
            for chain in range(job.tile):
                fields = full(64, 0, np.int32)
                for entry in range(job.entries):
                    m = full(64, job.summary[chain * job.summary_step + entry], np.int32)
                    fields += dot_pairs(load(job.pairs, entry * 64, 64), m)
                visit = first // width * job.tile + chain
                at = visit * width + first % width
                store(job.fields, at, fields)
                for half in range(0, 64, WORD):
                    own = where(_negative(job, chain, first + half), full(WORD, 1, np.int32), -1)
                    store(
                        job.fields, at + half, load(job.fields, at + half, WORD) + own * job.stored
                    )
                job.seen[visit] = 0

    @inlined
    def draw(job: Job, sweep: int, chain: int, first: int) -> None:
        """Fills `job.cutoffs`. A unit becomes −1 if its field, less the bias, is below that."""
        of_chain = full(WORD, job.chain_words[chain], np.uint32)
        noise_scale = (
            full(WORD, job.tile_noise_scale[chain], np.float32)
            * job.cooling[sweep * job.cooling_step]
        )
        for at in range(first, first + width, WORD):
            threshold = thresholds(job, load(job.unit_words, at, WORD), of_chain, noise_scale)
            if job.is_metropolis:
                threshold = where(_negative(job, chain, at), 0 - threshold, threshold)
            cut = threshold.astype(np.float64) - load(job.biases, at, WORD)
            store(job.cutoffs, at, (clip(ceil(cut), 2**30) if is_whole else cut).astype(exact))

    @inlined
    def settle_panel(job: Job, first: int, at: int, slack: Vector, free: Vector) -> Vector:
        """Updates a panel's units in order, and gives those that flipped.

        As in the blocked engine, it flips all that are unstable, adds their weights to the later
        units, and repeats for those that now decide otherwise.
        """
        old = now = as_bits(load(job.words, at, words_in_panel))
        change = full(width, 0, partial)
        while True:
            revised = (as_bits(change < slack) ^ now) & free
            if not any_lane(revised):
                return old ^ now
            now ^= revised
            store(job.words, at, bitcast(now, np.uint32))
            while any_lane(revised) and not job.is_synchronous:
                place = _lowest(revised)
                row = load(job.later, (first + place) * width, width)
                change += row * _change_to(job, at, place)
                revised &= revised - 1

    @jitted
    def sweep_tile(job: Job, sweep: int) -> None:
        if job.is_thermal:
            hash_all(job, sweep, noise.CHAINS, job.tile_numbers, job.tile, job.chain_words)
            hash_all(job, sweep, noise.UNITS, job.order, job.size, job.unit_words)
        cutoffs = job.cutoffs if job.is_thermal else job.cold_cutoffs
        for chain in range(job.tile):
            job.logged_before[chain] = job.logged[chain]
        for panel in range(job.panels):
            prefetch_panel(job, panel)
            first = panel * width
            real_units = as_bits(arange(width) < job.size - first)
            for chain in range(job.tile):
                if not job.running[chain]:
                    continue
                if job.is_thermal and not is_hebbian:
                    draw(job, sweep, chain, first)
                end = job.logged_before[chain] if job.is_synchronous else job.logged[chain]
                gap = load(cutoffs, first, width) - apply_logged_flips(job, chain, panel, end)
                slack = (clip(gap, limit) if is_whole else gap).astype(partial)
                at = chain * job.chain_step + panel * words_in_panel
                free = real_units & (as_bits(load(job.held, at, words_in_panel)) ^ real_units)
                flips = settle_panel(job, first, at, slack, free)
                entry = job.logged[chain]
                while any_lane(flips):
                    place = _lowest(flips)
                    slot = chain * job.log_size + (entry & (job.log_size - 1))
                    job.log_units[slot] = first + place
                    job.log_changes[slot] = _change_to(job, at, place)
                    entry += 1
                    flips &= flips - 1
                job.logged[chain] = entry
        for chain in range(job.tile):
            job.moved[chain] = job.logged[chain] != job.logged_before[chain]
        if not is_whole and sweep % 64 == 63:  # or rounding would add up
            begin_from_rows(job)

    @inlined
    def fields_at(job: Job, chain: int, first: int) -> Vector:
        at = (first // width * job.tile + chain) * width + first % width
        return load(job.fields, at, WORD).astype(np.float64) + load(job.biases, first, WORD)

    @jitted
    def measure_from_fields(job: Job) -> None:
        apply_all_logged_flips(job)
        for chain in range(job.tile):
            total = full(WORD, 0, np.float64)
            for first in range(0, job.size, WORD):
                pull = fields_at(job, chain, first) + load(job.biases, first, WORD)
                total += where(_negative(job, chain, first), pull, 0 - pull)
            store(job.tile_totals, chain, fold(total, 1))

    @jitted
    def measure_from_patterns(job: Job) -> None:
        for chain in range(job.tile):
            count_overlaps(job, chain * job.chain_step)
            store(job.tile_totals, chain, hebbian_totals(job, 1))

    @jitted
    def write_fields(job: Job, chain: int, start: int) -> None:
        if chain == 0:  # the first call serves the whole tile
            apply_all_logged_flips(job)
        for first in range(0, job.size, WORD):
            store(job.short_row, 0, fields_at(job, chain, first).astype(np.float32))
            for unit in range(first, min(job.size, first + WORD)):
                job.out_states[start + unit] = job.short_row[unit - first]

    if is_hebbian:
        return over_tiles(
            TileKernel(begin_from_patterns, sweep_tile, measure_from_patterns, write_fields)
        )
    return over_tiles(TileKernel(begin_from_rows, sweep_tile, measure_from_fields, write_fields))


@inlined
def _pattern_values(job: Job, pattern: int, first: int) -> Vector:
    """Of 32 units; 0 past the last unit or pattern."""
    word = job.patterns[min(first >> 5, job.word_count - 1) * job.columns + pattern]
    ones = where(arange(WORD) + first < job.size, full(WORD, job.is_stored[pattern], np.int32), 0)
    return where(flags_of(word), 0 - ones, ones)


@inlined
def _lowest(flags: Vector) -> int:
    return first_lane(trailing_zeros(flags).astype(np.int64))


@inlined
def _change_to(job: Job, at: int, place: int) -> int:
    """The ±2 by which a unit has come to its present state."""
    return 2 - 4 * (job.words[at + (place >> 5)] >> (place & 31) & 1)


@inlined
def _negative(job: Job, chain: int, first: int) -> Vector:
    return flags_of(job.words[chain * job.chain_step + (first >> 5)])
