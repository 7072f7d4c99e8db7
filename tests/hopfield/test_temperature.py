import itertools

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy import special, stats

import jnn
from jnn import hopfield
from jnn.core import devices
from jnn.hopfield import noise
from tests.hopfield.oracle import assert_same, hebb, noisy, settle, spins

KEY, PATTERNS = jax.random.key(0), spins(0, 3, 10)
STATES = np.array(list(itertools.product([1, -1], repeat=10)))[:, ::-1]
M = STATES @ PATTERNS.T


def symmetric(seed, size, density=1.0):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.integers(-3, 4, (size, size)) * (rng.random((size, size)) < density), 1)
    return upper + upper.T


W, BIAS = symmetric(0, 10, 0.5) / 10, np.linspace(-0.3, 0.3, 10)
NETS = {
    "hebb": (lambda: hopfield.store(PATTERNS), -(M**2).sum(1) / 20),
    "sparse": (
        lambda: hopfield.from_weights(scipy.sparse.csr_array(W), BIAS),
        -0.5 * ((STATES @ W) * STATES).sum(1) - STATES @ BIAS,
    ),
    "cubic": (lambda: hopfield.dense(PATTERNS), -10 / 3 * ((M / 10) ** 3).sum(1)),
    "degree 14": (lambda: hopfield.dense(PATTERNS, 14), -10 / 14 * ((M / 10) ** 14).sum(1)),
    "exp": (lambda: hopfield.dense(PATTERNS, interaction="exp"), -special.logsumexp(M, 1)),
    "own": (lambda: hopfield.dense(PATTERNS, interaction=lambda m: m / 3), -M.sum(1) / 3),
}


@pytest.mark.parametrize("kind", NETS)
def test_samples_follow_the_enumerated_boltzmann_distribution(kind):
    build, energy = NETS[kind]
    temperature, update = 3 if kind == "exp" else 1, "random" if kind == "hebb" else None
    out = hopfield.sample(
        build(), np.ones((20_000, 10)), key=KEY, temperature=temperature, sweeps=50, update=update
    )
    counts = np.bincount((np.asarray(out.states) < 0) @ 2 ** np.arange(10), minlength=1024)
    expected = 20_000 * special.softmax(-energy / temperature)
    bins = np.where(expected > 5, np.arange(1024), expected.argmin())
    counts, expected = (np.bincount(bins, a)[np.unique(bins)] for a in (counts, expected))
    assert stats.chisquare(counts, expected).pvalue > 1e-3


def test_noise_is_uniform_and_independent_across_units_and_chains():
    words = np.asarray(noise.random_words(jax.random.split(KEY, 512), np.arange(2048)))
    for a, b in ((words[1::2], words[::2]), (words[:, 1::2], words[:, ::2])):
        for shift in (0, 14, 28):
            pairs = (a >> shift & 15) * 16 + (b >> shift & 15)
            assert 1e-4 < stats.chisquare(np.bincount(pairs.ravel())).pvalue < 1 - 1e-4


def test_records_temperatures_and_clamps():
    patterns = spins(0, 2, 400)
    net, clamp = hopfield.store(patterns), np.arange(400) < 4
    options = {"key": KEY, "temperature": [0, 0.5, 3], "clamp": clamp}
    record = {"m": "overlaps", "e": "energy", "own": lambda state: state[:5]}
    out = hopfield.sample(net, patterns[0], sweeps=45, burn_in=5, thin=4, record=record, **options)
    assert out.recorded["m"].shape == (3, 10, 2)
    np.testing.assert_allclose(out.recorded["m"][..., 0].mean(1), [1, 0.9575, 0.015], atol=0.04)
    np.testing.assert_array_equal(out.recorded["m"][:, -1], hopfield.overlaps(patterns, out.states))
    np.testing.assert_allclose(out.recorded["e"][:, -1], out.energy, rtol=1e-6)
    assert (np.asarray(out.recorded["own"])[..., :4] == patterns[0, :4]).all()
    early = hopfield.sample(net, patterns[0], sweeps=9, **options)
    np.testing.assert_allclose(early.energy, out.recorded["e"][:, 0], rtol=1e-6)


def test_chains_do_not_depend_on_tiles_threads_or_jit(monkeypatch):
    patterns = spins(0, 9, 300)
    net, cues = hopfield.store(patterns), noisy(1, patterns, 150, 0.3)
    plain = hopfield.sample(net, cues, key=KEY, sweeps=20).states
    monkeypatch.setattr(devices, "CPU", devices.ACCELERATOR)
    traced = jax.jit(lambda t: hopfield.sample(net, cues, key=KEY, sweeps=20, temperature=t).states)
    np.testing.assert_array_equal(traced(0.5), plain)
    np.testing.assert_array_equal(traced(0.0), hopfield.recall(net, cues, max_sweeps=20).states)


@pytest.mark.parametrize("scale", [1, 2**22 + 1])
def test_sparse_recall_is_exact_with_a_hub_and_a_loner(scale):
    w = symmetric(1, 150, 0.04)
    w[0, 1:] = w[1:, 0] = 1
    w[7] = w[:, 7] = 0
    w, cues = w * scale, spins(2, 5, 150)
    w[3, 4] = w[4, 3] = 1
    net = hopfield.from_weights(scipy.sparse.coo_matrix(w))
    assert_same(hopfield.recall(net, cues), [settle(w, cue) for cue in cues])
    np.testing.assert_allclose(hopfield.weights(net), w, rtol=1e-6)


def test_a_sparse_star_stays_sparse():
    star = scipy.sparse.coo_array(
        (np.ones(99_999), ([0] * 99_999, range(1, 100_000))), (100_000,) * 2
    )
    assert sum(a.size for a in jax.tree.leaves(hopfield.from_max_cut(star + star.T))) < 2_000_000


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_annealing_solves_a_qubo_at_any_scale(form):
    q, bits = np.random.default_rng(0).integers(-9, 10, (10, 10)), (STATES + 1) // 2
    costs = ((bits @ q) * bits).sum(1)
    for scale in (1, 1e-6):
        net = hopfield.from_qubo(form(q * scale))
        out = hopfield.anneal(net, key=KEY, restarts=8, sweeps=100)
        assert out.energy.min() == pytest.approx(costs.min() * scale, rel=1e-5)
        best = (np.asarray(out.best) + 1) // 2
        assert best @ q @ best == costs.min()


def test_annealing_finds_a_stored_pattern():
    patterns = spins(0, 2, 100)
    out = hopfield.anneal(hopfield.store(patterns), key=KEY, restarts=4, sweeps=50)
    assert abs(patterns @ out.best).max() == 100
    assert out.energy.min() == -0.5 * (out.best @ hebb(patterns) @ out.best) / 100


@pytest.mark.parametrize(("name", "least"), [("G1", 11624), ("G11", 562), ("G22", 13293)])
def test_the_g_set_with_default_settings(outside_data, name, least):
    graph = jnn.data.read_graph(outside_data / "gset" / f"{name}.txt")
    out = hopfield.anneal(hopfield.from_max_cut(graph), key=KEY)
    side = np.asarray(out.best) > 0
    assert side @ graph @ ~side == -out.energy.min() >= least


def test_refusals():
    net = hopfield.store(PATTERNS)
    for options, message in [
        ({"temperature": -1}, "not negative"),
        ({"temperature": [1, 2]}, "one for each chain"),
        ({"record": "energy", "burn_in": 100}, "record nothing"),
        ({"record": "magnet"}, "'energy', 'overlaps'"),
    ]:
        with pytest.raises(ValueError, match=message):
            hopfield.sample(net, PATTERNS, key=KEY, **options)
    with pytest.raises(MemoryError, match="GB is free; raise thin"):
        hopfield.sample(net, np.ones((10**4, 10)), key=KEY, record="overlaps", sweeps=10**9)
    with pytest.raises(ValueError, match="symmetric"):
        hopfield.from_max_cut(scipy.sparse.csr_array([[0, 1], [0, 0]]))
