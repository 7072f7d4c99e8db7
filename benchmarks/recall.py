"""Sequential recall to convergence, against NumPy, plain JAX and Numba."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from benchmarks import recall_peers as peers
from benchmarks.report import ms, ratio, table, timed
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
]


def run(quick: bool) -> None:
    jobs = [Job(67, 5, 40, 0.2)] * 3 if quick else JOBS
    header = ["N, patterns, cues, noise", "jnn", "NumPy", "plain JAX", "Numba"]
    header += ["vs NumPy or JAX", "vs Numba", "compile, s"]
    table("Recall of a batch, ms", header, map(against_peers, jobs))
    header = ["N, patterns, noise", "jnn", "NumPy loop", "ratio"]
    table("Recall of one cue, ms", header, map(one_cue, jobs[:3]))
    header = [f"call at {jobs[2]}", "ms", "times the plain call"]
    table("Other ways to call it", header, other_calls(jobs[2]))


def against_peers(job: Job) -> list[str]:
    patterns, cues = job.draw()
    ours = timed(partial(hopfield.recall, max_sweeps=MAX_SWEEPS), hopfield.store(patterns), cues)
    w = peers.hebb_weights(patterns)
    numpy = timed(peers.with_numpy(w, MAX_SWEEPS), cues)
    plain = timed(peers.with_plain_jax(w, MAX_SWEEPS), cues)
    numba = timed(peers.with_numba(w, patterns, MAX_SWEEPS), cues)
    for peer in (numpy, plain, numba):
        np.testing.assert_array_equal(ours.result.states, peer.result)
    return [
        str(job),
        *map(ms, (ours, numpy, plain, numba)),
        ratio(min(numpy.median, plain.median), ours.median),
        ratio(numba.median, ours.median),
        f"{ours.compile_time:.1f}",
    ]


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
    dense = hopfield.from_weights(peers.hebb_weights(patterns))
    projection = hopfield.store(patterns, "pseudo_inverse")
    calls: dict[str, Callable[..., hopfield.Recall]] = {
        "plain": recall,
        "random order": partial(recall, update="random", key=jax.random.key(0)),
        "`jax.vmap(recall)`": jax.vmap(recall),
        "`jax.jit(recall)`": jax.jit(recall),
        "`jax.jit(jax.vmap(recall))`": jax.jit(jax.vmap(recall)),
        "pseudo-inverse": partial(hopfield.recall, projection, max_sweeps=MAX_SWEEPS),
        "the same weights as a matrix": partial(hopfield.recall, dense, max_sweeps=MAX_SWEEPS),
    }
    timings = {name: timed(call, jax.device_put(cues)) for name, call in calls.items()}
    for name, timing in timings.items():
        yield [name, ms(timing), ratio(timing.median, timings["plain"].median)]
