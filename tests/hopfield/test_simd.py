"""The CPU engine: each kernel, each width of number on both sides of its bound, and its cache."""

import dataclasses
import os
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jnn import hopfield
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, Plan
from jnn.hopfield.engines.simd import layouts, native
from tests.hopfield.oracle import assert_same, by_energy_difference, hebb, noisy, settle, spins

KEY = jax.random.key(0)


@pytest.fixture
def kernels(monkeypatch):
    """The kernels that are run, as (name, *options)."""
    seen, run = [], native.BoundKernel.run

    def recording(bound, *arguments):
        seen.append((bound.kernel.factory, *bound.kernel.options))
        run(bound, *arguments)

    monkeypatch.setattr(native.BoundKernel, "run", recording)
    return seen


@given(
    seed=st.integers(0, 2**31),
    units=st.integers(1, 300),
    cues=st.sampled_from([1, 4, 5, 33]),
    kind=st.sampled_from(["hebb", "crowded", "matrix", "sparse", "signs"]),
    synchronous=st.booleans(),
)
def test_any_size_equals_the_loop(seed, units, cues, kind, synchronous):
    rng = np.random.default_rng(seed)
    patterns = spins(seed, 1 + units // (4 if kind == "crowded" else 30), units)
    w, bias = hebb(patterns), 0
    if kind in ("hebb", "crowded"):
        net = hopfield.store(patterns)
    else:
        w = np.triu(rng.integers(-3, 4, (units, units)) * (rng.random((units, units)) < 0.1), 1)
        w, bias = np.sign(w + w.T) if kind == "signs" else w + w.T, rng.integers(-6, 6, units) / 4
        net = hopfield.from_weights(w if kind == "matrix" else scipy.sparse.csr_array(w), bias)
    start, clamp = noisy(seed, patterns, cues, 0.3), rng.random((cues, units)) < 0.1
    out = hopfield.recall(net, start, "synchronous" if synchronous else None, 9, clamp=clamp)
    pairs = zip(start, clamp, strict=True)
    assert_same(out, [settle(w, cue, bias, known, 9, synchronous) for cue, known in pairs])
    states, scale = np.asarray(out.states), units if kind in ("hebb", "crowded") else 1
    exact = (-0.5 * (states @ w * states).sum(1) - (states * bias).sum(1)) / scale
    np.testing.assert_allclose(out.energy, exact, rtol=2e-7)


@pytest.mark.parametrize("cues", [1, 6])
@pytest.mark.parametrize(("units", "dtype"), [(2**15 - 1, np.int16), (2**15, np.int32)])
def test_overlaps_up_to_and_past_int16(units, dtype, cues, kernels):
    pattern = spins(0, 1, units)
    start = noisy(1, np.vstack([pattern, -pattern]), cues, 0.01)
    out = hopfield.recall(hopfield.store(np.tile(pattern, (3, 1))), start)
    assert kernels[-1][-1] is dtype
    np.testing.assert_array_equal(out.states, np.sign(start @ pattern.T) * pattern)
    np.testing.assert_allclose(out.energy, -1.5 * (units - 1), rtol=2e-7)


@pytest.mark.parametrize(("count", "dtype"), [(8191, np.int32), (8193, np.float64)])
def test_fields_up_to_and_past_int32(count, dtype, kernels):
    units = 2**18  # at the pattern, each field is P(N − 1)
    one = hopfield.store(np.ones((1, units), np.int8))
    patterns = np.broadcast_to(np.uint32(0), (units // 32, count))
    net = hopfield.Net(type(one.couplings)(units, patterns), None, one.shape, None)
    cue = np.where(np.arange(units) < 3, -1, 1)
    assert (hopfield.recall(net, cue, max_sweeps=1).states == 1).all()
    assert kernels[-1][-1] is dtype


@pytest.mark.parametrize(
    ("weight", "partial"),
    [(127, np.int16), (128, np.int32), (2**15 - 1, np.int32), (2**15, np.float32)],
)
def test_weights_up_to_and_past_each_width_with_a_whole_panel_flipping(weight, partial, kernels):
    size = 300 if weight < 200 else 200
    w, bias = weight * (1 - np.eye(size, dtype=int)), np.full(size, weight)
    cues = np.where(np.arange(size)[None] < np.array([[130], [145], [size - 130], [size]]), -1, 1)
    cues = np.vstack([cues, -cues])
    out = hopfield.recall(hopfield.from_weights(w, bias), cues)
    assert kernels[-1][2] is partial
    assert_same(out, [settle(w, cue, bias) for cue in cues])


@pytest.mark.parametrize(("count", "partial"), [(127, np.int16), (128, np.int32)])
def test_hebbian_weights_up_to_and_past_int8(count, partial, kernels):
    patterns = np.tile(spins(0, 300), (count, 1))  # fields of P(N − 1) also pass int16
    cues = noisy(1, np.vstack([patterns, -patterns]), 8, 0.45)
    out = hopfield.recall(hopfield.store(patterns), cues)
    assert (kernels[-1][0], kernels[-1][2]) == ("field_kernel.cached_fields", partial)
    assert_same(out, [settle(hebb(patterns), cue) for cue in cues])


@pytest.mark.parametrize(
    ("degree", "dtype"), [(124, np.int8), (125, np.float32), (128, np.float32)]
)
def test_neighbours_up_to_and_past_int8(degree, dtype, kernels):
    w, cues = 1 - np.eye(degree + 1, dtype=int), noisy(0, np.ones((1, degree + 1), int), 5, 0.01)
    assert (
        hopfield.recall(hopfield.from_weights(scipy.sparse.csr_array(w)), cues).states == 1
    ).all()
    assert kernels[-1][-1] is dtype


@pytest.mark.parametrize("update", ["sequential", "random", "synchronous"])
@pytest.mark.parametrize("kind", ["hebb", "matrix", "sparse"])
def test_a_chain_is_the_same_alone_abreast_and_on_the_scan_engine(kind, update):
    patterns, options = spins(0, 4, 150), {"key": KEY, "sweeps": 5, "update": update}
    w = hebb(patterns)
    w = scipy.sparse.csr_array(np.sign(w) * (abs(w) == 4)) if kind == "sparse" else w
    net = hopfield.store(patterns) if kind == "hebb" else hopfield.from_weights(w)
    options |= {"temperature": 0.8 if kind == "hebb" else 30, "clamp": np.arange(150) % 7 == 0}
    start = spins(1, 40, 150)
    abreast = hopfield.sample(net, start, **options)
    assert (abreast.states != start).mean() > 0.2
    np.testing.assert_array_equal(
        hopfield.sample(net, start[0], **options).states, abreast.states[0]
    )
    scanned = hopfield.sample(net, start, engine="scan", **options)
    jax.tree.map(np.testing.assert_array_equal, scanned, abreast)


@pytest.mark.parametrize("weight", [1, 0.37])
def test_reordering_a_lattice_changes_no_sample_or_annealing(weight):
    ring = scipy.sparse.eye_array(47, k=1) + scipy.sparse.eye_array(47, k=46)
    w = scipy.sparse.kronsum(ring + ring.T, weight * (ring + ring.T))
    net, start = hopfield.from_weights(w), spins(0, 3, 47**2)

    def both(chains, engine):
        options = {"key": KEY, "sweeps": 20, "engine": engine}
        sampled = hopfield.sample(net, start[:chains], temperature=2, **options).states[0]
        return sampled, hopfield.anneal(net, restarts=chains, **options).states[0]

    expected = both(1, "scan")
    for chains in (1, 3):
        jax.tree.map(np.testing.assert_array_equal, both(chains, "simd"), expected)


@pytest.mark.parametrize("scale", [1, 2**22 + 1])
def test_one_chain_in_runs_equals_the_loop(scale, kernels):
    rng = np.random.default_rng(0)
    net = hopfield.lattice((13, 14), rng.integers(-3, 4, (13, 14, 2)))
    w, bias = np.asarray(hopfield.weights(net), np.int64) * scale, rng.integers(-2, 3, 182)
    net, cue, clamp = (
        hopfield.from_weights(scipy.sparse.csr_array(w), bias),
        spins(1, 1, 182),
        bias > 1,
    )
    out = hopfield.recall(net, cue, clamp=clamp)
    assert kernels[-1] == ("single_chain_kernel.single_chain",)
    assert_same(out, [settle(w, cue[0], bias, clamp)])
    assert out.energy == hopfield.energy(net, out.states, engine="scan")
    plan, start = Plan(np.int32([20]), "grouped", wants_fields=True), Chains(np.float32(cue))
    found = advance(net.couplings, plan, start, "simd").states
    assert kernels[-1] == ("single_chain_kernel.single_chain",)
    np.testing.assert_array_equal(found, advance(net.couplings, plan, start, "scan").states)


@pytest.mark.parametrize("kind", ["matrix", "hebb"])
def test_fields_after_a_sweep_are_those_of_its_states(kind, kernels, monkeypatch):
    # So few sweeps leave flips pending, but would not pay for a table.
    monkeypatch.setattr("jnn.hopfield.engines.simd.layouts._prefers_cached_fields", lambda *_: True)
    patterns, start = spins(0, 90, 300), Chains(spins(1, 40, 300).astype(np.float32))
    net = hopfield.store(patterns) if kind == "hebb" else hopfield.from_weights(hebb(patterns))
    plan = Plan(np.int32([3]), wants_energy=False)
    states = advance(net.couplings, plan, start, "simd").states
    fields = advance(net.couplings, dataclasses.replace(plan, wants_fields=True), start, "simd")
    assert kernels[-1][0] == "field_kernel.cached_fields"
    np.testing.assert_array_equal(fields.states, states @ hebb(patterns))


def test_a_stack_of_nets_or_a_stray_index_never_reaches_a_kernel():
    patterns, w = spins(0, 2, 40), hebb(spins(0, 2, 40))
    sparse = hopfield.from_weights(scipy.sparse.csr_array(w))
    nets = [hopfield.store(patterns, rule) for rule in ("hebb", "pseudo_inverse", "storkey")]
    broken = [jax.tree.map(lambda array: np.stack([array]), net) for net in (*nets, sparse)]
    stray = dataclasses.replace(sparse.couplings, neighbours=sparse.couplings.neighbours + 1)
    for net in (*broken, dataclasses.replace(sparse, couplings=stray)):
        with pytest.raises(ValueError, match="do not fit one net of 40 units"):
            hopfield.recall(net, patterns)


@pytest.mark.parametrize("interaction", ["polynomial", "rectified"])
@pytest.mark.parametrize(("count", "kernel"), [(800, "polynomial"), (801, "dense")])
def test_polynomial_terms_on_both_sides_of_int32(kernels, interaction, count, kernel):
    # Nearly equal patterns make every term nearly as large as it can be, and of one sign.
    patterns = np.ones((count, 10), int)
    patterns[::7] = spins(0, *patterns[::7].shape)
    cues = np.stack([patterns[1], -patterns[1], *spins(1, 2, 10)])
    out = hopfield.recall(hopfield.dense(patterns, 7, interaction), cues, engine="simd")
    assert kernels[-1][0] == f"overlap_kernels.{kernel}"
    floor = 0 if interaction == "rectified" else -10
    for cue, state, sweeps in zip(cues, out.states, out.sweeps, strict=True):
        expected = by_energy_difference(patterns, cue, lambda m: max(m, floor) ** 7)
        assert (state.tolist(), sweeps) == (expected[0].tolist(), expected[1])


@pytest.mark.parametrize(("units", "count"), [(7, 1), (64, 32), (203, 45)])
def test_many_overlaps_are_those_of_numpy_and_are_checked(kernels, units, count):
    patterns, states = spins(0, count, units), spins(1, 2, 2**17 // units + 1, units)
    expected = (states @ patterns.T).astype(np.float32) / np.float32(units)
    np.testing.assert_array_equal(hopfield.overlaps(patterns, states), expected)
    assert kernels == [("overlap_kernels.overlaps",)]
    states[1, 5, -1] = 0
    with pytest.raises(ValueError, match=rf"index \(1, 5, {units - 1}\) is 0"):
        hopfield.overlaps(patterns, states)


def test_repeated_calls_keep_nothing_of_one_another():
    patterns = spins(0, 4, 37)
    net, w = hopfield.store(patterns), hebb(patterns)
    for call in range(120):  # past the point where results are converted by compiled code
        cues, clamp = spins(call, 2, 37), None if call % 5 > 2 else spins(call + 1, 37) > 0
        limit = 1 if call % 7 > 4 else 100
        out = hopfield.recall(net, cues, max_sweeps=limit, clamp=clamp)
        assert_same(out, [settle(w, cue, clamp=clamp, max_sweeps=limit) for cue in cues])
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(out))
    runs = [(0, 2.0), (1, 2.0), (1, 0.1)]
    run = [hopfield.sample(net, cues, key=jax.random.key(k), temperature=t) for k, t in runs]
    for (k, t), found in zip(runs, run, strict=True):
        fresh = hopfield.sample(
            hopfield.store(patterns), cues, key=jax.random.key(k), temperature=t
        )
        np.testing.assert_array_equal(found.states, fresh.states)


def test_the_number_of_threads_changes_nothing(monkeypatch):
    patterns = spins(0, 100, 600)
    net, cues = hopfield.store(patterns), noisy(1, patterns, 150, 0.2)

    def both(threads):
        for module in (native, layouts):
            monkeypatch.setattr(module, "cores", lambda: threads)
        return hopfield.recall(net, cues), hopfield.sample(net, cues, key=KEY, sweeps=3)

    jax.tree.map(np.testing.assert_array_equal, both(1), both(5))


PROGRAM = """
import sys, numpy as np, jax, scipy.sparse
from jnn import hopfield
net = hopfield.from_max_cut(scipy.sparse.csr_array(1 - np.eye(9)))
print(hopfield.anneal(net, key=jax.random.key(0)).energy.min(), "numba" in sys.modules, flush=True)
"""


def test_kernels_are_kept_on_disk_and_a_bad_cache_only_costs_time(tmp_path):
    def run(folder):
        environment = os.environ | {"JNN_CACHE": str(folder)}
        done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True)
        assert done.stderr == b""
        return done.stdout.decode().split()

    assert run(tmp_path) == ["-20.0", "True"]
    assert run(tmp_path) == ["-20.0", "False"]
    file = next((tmp_path / "kernels").iterdir())
    assert native._read(file)
    file.write_bytes(file.read_bytes()[:-1])
    assert native._read(file) is None
    assert run(file / "no folder can be made here") == ["-20.0", "True"]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_ends_a_long_run():
    endless = "hopfield.sample(net, np.ones((64, 9)), key=jax.random.key(0), sweeps=10**9)"
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", handler + PROGRAM + endless], **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()
