"""Sampling and annealing, each beside its peers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.sparse

import jnn
from benchmarks import temperature_peers as peers
from benchmarks.report import ms, processor_timed, ratio, table, timed
from jnn import hopfield
from jnn.bench import patterns_and_cues

KEY = jax.random.key(0)
CRITICAL = 2 / np.log(1 + 2**0.5)
GSET_SIZES = {"G1": (800, 19_176), "G11": (800, 1600), "G22": (2000, 19_990)}


def run(quick: bool, gset: Path | None = None) -> None:
    jobs = [(4096, 100, 256, 0.6), (4096, 100, 256, 0.9), (777, 13, 1001, 0.5)]
    header = ["N, patterns, chains, T", "jnn", "Numba", "ratio", "jnn's overlap", "peer's"]
    rows = (_hebbian(*job) for job in ([(64, 2, 8, 0.6)] if quick else jobs))
    table("20 Glauber sweeps of a Hebbian net, ms", header, rows)

    lattices = [(8, 2, 10)] if quick else [(64, 64, 500), (64, 1, 5000), (101, 37, 300)]
    header = ["side, chains, sweeps", "jnn", "mcising", "ratio", "jnn's energy a site", "peer's"]
    table("A square lattice at T_c, processor ms", header, (_lattice(*job) for job in lattices))

    header = ["graph", "jnn", "dwave-samplers", "OpenJij", "ratio", "mean cuts of the three"]
    rows = (_annealing(*named) for named in _graphs(quick, gset))
    table("64 restarts of 1,000 annealing sweeps, processor ms", header, rows)


def _hebbian(units: int, count: int, chains: int, temperature: float) -> list[str]:
    patterns, starts = patterns_and_cues(units, count, chains, 0)
    sample = partial(hopfield.sample, key=KEY, temperature=temperature, sweeps=20)
    ours = timed(sample, hopfield.store(patterns), starts)
    theirs = timed(peers.glauber_with_numba(patterns, temperature, 20), starts)
    overlaps = (f"{np.mean(s * starts):.3f}" for s in (ours.result.states, theirs.result))
    job = f"{units}, {count}, {chains}, {temperature}"
    return [job, ms(ours), ms(theirs), ratio(theirs.median, ours.median), *overlaps]


def _lattice(side: int, chains: int, sweeps: int) -> list[str]:
    ring = scipy.sparse.eye_array(side, k=1) + scipy.sparse.eye_array(side, k=side - 1)
    net = hopfield.from_weights(scipy.sparse.kronsum(ring + ring.T, ring + ring.T))
    options: Any = {"key": KEY, "temperature": CRITICAL, "sweeps": sweeps}
    ours = processor_timed(partial(hopfield.sample, net, np.ones((chains, side**2)), **options))
    theirs = processor_timed(partial(peers.lattice_by_mcising, side, chains, sweeps, CRITICAL), 3)
    energies = (f"{np.mean(e):.2f}" for e in (ours.result.energy / side**2, theirs.result))
    job = f"{side}, {chains}, {sweeps}"
    return [job, ms(ours), ms(theirs), ratio(theirs.median, ours.median), *energies]


def _graphs(quick: bool, gset: Path | None) -> Iterator[tuple[str, Any]]:
    if quick:
        yield "30 nodes, 60 edges", _random_graph(30, 60)
        return
    for name, size in GSET_SIZES.items():
        graph = jnn.data.read_graph(gset / f"{name}.txt") if gset else _random_graph(*size)
        name = name if gset else f"a graph like {name}"
        yield name, graph
        upper = scipy.sparse.triu(graph).astype(float)
        upper.data *= np.random.default_rng(0).uniform(0.5, 1.5, upper.nnz)
        yield f"{name}, real weights", upper + upper.T
    yield "3,001 nodes, 6,000 edges", _random_graph(3001, 6000)


def _annealing(name: str, graph: Any) -> list[str]:
    ours = processor_timed(partial(hopfield.anneal, hopfield.from_max_cut(graph), key=KEY))
    makers = peers.cuts_by_dwave, peers.cuts_by_openjij
    theirs = [processor_timed(make(graph, 64, ours.result.temperatures), 2) for make in makers]
    cuts = (-ours.result.energy, *(peer.result for peer in theirs))
    lead = ratio(min(peer.median for peer in theirs), ours.median)
    return [name, ms(ours), *map(ms, theirs), lead, ", ".join(f"{np.mean(c):.1f}" for c in cuts)]


def _random_graph(nodes: int, edges: int) -> Any:
    chosen = np.random.default_rng(0).choice(nodes * (nodes - 1) // 2, edges, replace=False)
    ends = np.stack(np.triu_indices(nodes, 1))[:, chosen]
    upper = scipy.sparse.coo_array((np.ones(edges), ends), (nodes, nodes))
    return upper + upper.T
