"""Dense and modern memories and learning rules, each beside its peer."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import jnn
from benchmarks import memory_peers as peers
from benchmarks.report import ms, ratio, table, timed
from jnn import hopfield
from jnn.bench import patterns_and_cues


def run(quick: bool) -> None:
    header = ["job", "peer", "jnn", "peer's", "ratio", "compile, s", "jnn's result", "peer's"]
    table("Memory, ms", header, _small() if quick else _full())


def _small() -> Iterator[list[str]]:
    yield from _dense(32, 20, 4)
    yield _modern(50, 8, 4, 1)
    yield _storkey(30, 5)


def _full() -> Iterator[list[str]]:
    yield from _dense(256, 2000, 128)
    yield from _dense(1001, 777, 33)
    yield _modern(10_000, 784, 512, 784**-0.5)
    yield _modern(10_000, 784, 512, 0.005)
    yield _modern(200_000, 64, 1024, 64**-0.5)
    yield _storkey(2000, 400)


def _row(job: str, peer: str, ours: jnn.Timing, theirs: jnn.Timing, *results: str) -> list[str]:
    times = ms(ours), ms(theirs), ratio(theirs.median, ours.median), f"{ours.compile_time:.1f}"
    return [job, peer, *times, *(results or ("the same", "the same"))]


def _dense(units: int, count: int, cues: int) -> Iterator[list[str]]:
    patterns, starts = patterns_and_cues(units, count, cues, 0.2)
    ours = timed(partial(hopfield.recall, max_sweeps=1), hopfield.dense(patterns), starts)
    job = f"a sweep of degree 3, N {units}, P {count}, {cues} cues"
    scans = {
        "JAX, two energies": peers.two_energies,
        "JAX, carried overlaps": peers.carried_overlaps,
    }
    for name, scan in scans.items():
        theirs = timed(scan, patterns, starts)
        agreeing = np.mean(np.all(theirs.result == ours.result.states, 1))
        yield _row(job, name, ours, theirs, "exact", f"{agreeing:.0%} of states the same")


def _modern(count: int, units: int, cues: int, beta: float) -> list[str]:
    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((count, units), np.float32)
    noisy = patterns[:cues] + np.float32(0.5) * rng.standard_normal((cues, units), np.float32)
    ours = timed(hopfield.retrieve, hopfield.modern(patterns, beta, "dot"), noisy)
    theirs = timed(peers.fused_attention, patterns, noisy, beta)
    np.testing.assert_allclose(ours.result, theirs.result, atol=1e-4)
    job = f"a modern update, {count:,}×{units}, {cues} cues, β {beta:.2g}"
    return _row(job, "PyTorch, fused", ours, theirs)


def _storkey(units: int, count: int) -> list[str]:
    patterns, _ = patterns_and_cues(units, count, 1, 0)
    ours, theirs = timed(hopfield.store, patterns, "storkey"), timed(peers.storkey, patterns)
    np.testing.assert_allclose(hopfield.weights(ours.result), theirs.result, atol=1e-5)
    return _row(f"Storkey's rule, N {units}, P {count}", "BLAS, rank 2", ours, theirs)
