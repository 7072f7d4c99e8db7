"""Sequential recall to convergence, against NumPy, plain JAX and Numba."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from benchmarks import recall_peers as peers
from benchmarks.report import ms, ratio, table, timed
from benchmarks.starting import starting_times
from jnn import hopfield
from jnn.bench import patterns_and_cues

MAX_SWEEPS = 30


class Job(NamedTuple):
    units: int
    patterns: int
    cues: int
    noise: float

    def __str__(self) -> str:
        return f"{self.units}, {self.patterns}, {self.cues}, {self.noise:.0%}"

    def draw(self) -> tuple[np.ndarray, ...]:
        return patterns_and_cues(*self)


JOBS = [
    Job(120, 8, 4096, 0.25),
    Job(1024, 100, 1024, 0.2),
    Job(4096, 200, 512, 0.2),
    Job(2048, 330, 256, 0.1),
    Job(16384, 800, 256, 0.2),
    Job(331, 23, 20011, 0.15),
    Job(3001, 257, 97, 0.3),
    Job(77, 5, 100_000, 0.2),
]
_SLOW_PEERS_UP_TO = 4096


def run(quick: bool) -> None:
    jobs = [Job(67, 5, 40, 0.2)] * 3 if quick else JOBS
    header = ["N, patterns, cues, noise", "jnn", "NumPy", "plain JAX", "Numba"]
    table(
        "Recall of a batch, ms", [*header, "vs NumPy or JAX", "vs Numba"], map(against_peers, jobs)
    )
    header = ["N, patterns, cues, noise", "jnn", "Numba", "ratio"]
    smaller = (job for job in jobs if job.units <= _SLOW_PEERS_UP_TO)
    table("The same from a dense matrix of weights, ms", header, map(from_a_matrix, smaller))
    header = ["N, patterns, noise", "jnn", "NumPy loop", "ratio"]
    table("Recall of one cue, ms", header, map(one_cue, jobs[:3]))
    header = [f"call at {jobs[2]}", "ms", "times the plain call"]
    table("Other ways to call it", header, other_calls(jobs[2]))
    table("Starting, ms", ["call", "first", "again"], starting_times())


def against_peers(job: Job) -> list[str]:
    patterns, cues = job.draw()
    ours = timed(partial(hopfield.recall, max_sweeps=MAX_SWEEPS), hopfield.store(patterns), cues)
    w = peers.hebb_weights(patterns)
    numba = timed(peers.with_numba(w, patterns, MAX_SWEEPS), cues)
    slow = [peers.with_numpy, peers.with_plain_jax] * (job.units <= _SLOW_PEERS_UP_TO)
    others = [timed(peer(w, MAX_SWEEPS), cues) for peer in slow]
    for peer in (numba, *others):
        np.testing.assert_array_equal(ours.result.states, peer.result)
    times = [ms(peer) for peer in others] or ["-", "-"]
    lead = ratio(min(peer.median for peer in others), ours.median) if others else "-"
    return [str(job), ms(ours), *times, ms(numba), lead, ratio(numba.median, ours.median)]


def from_a_matrix(job: Job) -> list[str]:
    patterns, cues = job.draw()
    w = peers.hebb_weights(patterns)
    ours = timed(partial(hopfield.recall, max_sweeps=MAX_SWEEPS), hopfield.from_weights(w), cues)
    numba = timed(peers.with_numba(w, None, MAX_SWEEPS), cues)
    np.testing.assert_array_equal(ours.result.states, numba.result)
    return [str(job), ms(ours), ms(numba), ratio(numba.median, ours.median)]


def one_cue(job: Job) -> list[str]:
    patterns, cue = job._replace(cues=1).draw()
    ours = timed(partial(hopfield.recall, max_sweeps=MAX_SWEEPS), hopfield.store(patterns), cue)
    loop = timed(peers.with_numpy_one_cue(peers.hebb_weights(patterns), MAX_SWEEPS), cue)
    np.testing.assert_array_equal(ours.result.states, loop.result)
    name = f"{job.units}, {job.patterns}, {job.noise:.0%}"
    return [name, ms(ours), ms(loop), ratio(loop.median, ours.median)]


def other_calls(job: Job) -> Iterator[list[str]]:
    patterns, cues = job.draw()
    recall = partial(hopfield.recall, hopfield.store(patterns), max_sweeps=MAX_SWEEPS)
    projection = hopfield.store(patterns, "pseudo_inverse")
    calls: dict[str, Callable[..., hopfield.Recall]] = {
        "plain": recall,
        "random order": partial(recall, update="random", key=jax.random.key(0)),
        "`jax.vmap(recall)`": jax.vmap(recall),
        "`jax.jit(recall)`": jax.jit(recall),
        "`jax.jit(jax.vmap(recall))`": jax.jit(jax.vmap(recall)),
        "pseudo-inverse": partial(hopfield.recall, projection, max_sweeps=MAX_SWEEPS),
        '`engine="blocked"`': partial(recall, engine="blocked"),
        '`engine="scan"`': partial(recall, engine="scan"),
    }
    timings = {name: timed(call, jax.device_put(cues)) for name, call in calls.items()}
    for name, timing in timings.items():
        yield [name, ms(timing), ratio(timing.median, timings["plain"].median)]
