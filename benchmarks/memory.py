"""Sampling, dense and modern memories, annealing and learning rules, each beside its peer."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.sparse

import jnn
from benchmarks import memory_peers as peers
from benchmarks.report import ms, ratio, table, timed
from jnn import hopfield
from jnn.bench import patterns_and_cues

KEY = jax.random.key(0)


def run(quick: bool, gset: Path | None = None) -> None:
    header = ["job", "peer", "jnn", "peer's", "ratio", "compile, s", "jnn's result", "peer's"]
    table("Memory, ms", header, _small() if quick else _full(gset))


def _small() -> Iterator[list[str]]:
    yield _sampling(64, 2, 8, 0.6)
    yield from _dense(32, 20, 4)
    yield _modern(50, 8, 4, 1)
    yield _annealing("a random graph", _random_graph(30, 60))
    yield _storkey(30, 5)


def _full(gset: Path | None) -> Iterator[list[str]]:
    yield from (_sampling(4096, 100, 256, temperature) for temperature in (0.6, 0.9))
    yield _sampling(777, 13, 1001, 0.5)
    yield from _dense(256, 2000, 128)
    yield from _dense(1001, 777, 33)
    yield _modern(10_000, 784, 512, 784**-0.5)
    yield _modern(10_000, 784, 512, 0.005)
    yield _modern(200_000, 64, 1024, 64**-0.5)
    for name, size in {"G1": (800, 19_176), "G22": (2000, 19_990)}.items():
        graph = jnn.data.read_graph(gset / f"{name}.txt") if gset else _random_graph(*size)
        yield _annealing(name if gset else f"a graph like {name}", graph)
    yield _annealing("3,001 nodes, 6,000 edges", _random_graph(3001, 6000))
    yield _storkey(2000, 400)


def _row(job: str, peer: str, ours: jnn.Timing, theirs: jnn.Timing, *results: str) -> list[str]:
    times = ms(ours), ms(theirs), ratio(theirs.median, ours.median), f"{ours.compile_time:.1f}"
    return [job, peer, *times, *(results or ("the same", "the same"))]


def _sampling(units: int, count: int, chains: int, temperature: float) -> list[str]:
    patterns, starts = patterns_and_cues(units, count, chains, 0)
    sample = partial(hopfield.sample, key=KEY, temperature=temperature, sweeps=20)
    ours = timed(sample, hopfield.store(patterns), starts)
    theirs = timed(peers.glauber_with_numba(patterns, temperature, 20), starts)
    overlaps = (f"overlap {np.mean(s * starts):.3f}" for s in (ours.result.states, theirs.result))
    job = f"20 Glauber sweeps, N {units}, P {count}, {chains} chains, T {temperature}"
    return _row(job, "Numba", ours, theirs, *overlaps)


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


def _annealing(name: str, graph: Any) -> list[str]:
    ours = timed(partial(hopfield.anneal, key=KEY), hopfield.from_max_cut(graph))
    with warnings.catch_warnings(action="ignore"):
        theirs = timed(peers.cuts_by_dwave(graph, restarts=64, sweeps=1000))
    cuts = (f"mean cut {np.mean(found):.1f}" for found in (-ours.result.energy, theirs.result))
    return _row(f"64×1,000 annealing sweeps, {name}", "dwave-samplers", ours, theirs, *cuts)


def _storkey(units: int, count: int) -> list[str]:
    patterns, _ = patterns_and_cues(units, count, 1, 0)
    ours, theirs = timed(hopfield.store, patterns, "storkey"), timed(peers.storkey, patterns)
    np.testing.assert_allclose(hopfield.weights(ours.result), theirs.result, atol=1e-5)
    return _row(f"Storkey's rule, N {units}, P {count}", "BLAS, rank 2", ours, theirs)


def _random_graph(nodes: int, edges: int) -> Any:
    chosen = np.random.default_rng(0).choice(nodes * (nodes - 1) // 2, edges, replace=False)
    ends = np.stack(np.triu_indices(nodes, 1))[:, chosen]
    upper = scipy.sparse.coo_array((np.ones(edges), ends), (nodes, nodes))
    return upper + upper.T
