import itertools

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy import special, stats

from jnn import hopfield
from jnn.core import devices
from jnn.hopfield import noise
from jnn.hopfield.dynamics import chains
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, Plan
from tests.hopfield.oracle import assert_same, noisy, settle, spins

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
    "matrix": (
        lambda: hopfield.from_weights(W, BIAS),
        -0.5 * ((STATES @ W) * STATES).sum(1) - STATES @ BIAS,
    ),
    "pseudo-inverse": (
        lambda: hopfield.store(PATTERNS, "pseudo_inverse"),
        -0.5 * (STATES @ np.linalg.pinv(PATTERNS) * M).sum(1),
    ),
    "from an energy": (
        lambda: hopfield.from_energy(lambda p, s: abs(p @ s).max() / -3, PATTERNS, 10),
        abs(M).max(1) / -3,
    ),
    "cubic": (lambda: hopfield.dense(PATTERNS), -10 / 3 * ((M / 10) ** 3).sum(1)),
    "degree 14": (lambda: hopfield.dense(PATTERNS, 14), -10 / 14 * ((M / 10) ** 14).sum(1)),
    "exp": (lambda: hopfield.dense(PATTERNS, interaction="exp"), -special.logsumexp(M, 1)),
    "own": (lambda: hopfield.dense(PATTERNS, interaction=lambda m: m / 3), -M.sum(1) / 3),
}


def assert_boltzmann(states, energy, temperature):
    counts = np.bincount((np.asarray(states) < 0) @ 2 ** np.arange(10), minlength=1024)
    expected = len(states) * special.softmax(-energy / temperature)
    bins = np.where(expected > 5, np.arange(1024), expected.argmin())
    counts, expected = (np.bincount(bins, a)[np.unique(bins)] for a in (counts, expected))
    assert stats.chisquare(counts, expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("kind", "engine"),
    [(kind, "auto") for kind in NETS]
    + [("hebb", "scan"), ("sparse", "scan"), ("sparse", "blocked"), ("cubic", "blocked")],
)
def test_samples_follow_the_enumerated_boltzmann_distribution(kind, engine):
    build, energy = NETS[kind]
    options = {"temperature": 3 if kind == "exp" else 1, "sweeps": 50, "engine": engine}
    update = "random" if kind == "hebb" else None
    out = hopfield.sample(build(), np.ones((20_000, 10)), key=KEY, update=update, **options)
    assert_boltzmann(out.states, energy, options["temperature"])


@pytest.mark.parametrize(
    ("kind", "engine"), [("sparse", "simd"), ("matrix", "simd"), ("sparse", "blocked")]
)
def test_metropolis_sweeps_do_too(kind, engine):
    (build, energy), count = NETS[kind], 20_000
    plan = Plan(np.int32([50]), "grouped", "metropolis", noise.seed_of(KEY, ""))
    ones = np.ones((count, 10), np.float32)
    start = Chains(ones, None, np.arange(count, dtype=np.uint32), ones[:, 0])
    assert_boltzmann(advance(build().couplings, plan, start, engine).states[:, 0], energy, 1)


def test_noise_is_uniform_and_independent_across_units_chains_sweeps_and_keys():
    def words(key=0, sweep=0):
        seed, counters = noise.seed_of(jax.random.key(key), ""), np.arange(2048, dtype=np.uint32)
        return noise.random_words(seed, np.uint32([sweep]), counters[:512], counters)

    own = words()
    corners = own[::2, ::2] + own[1::2, 1::2], own[::2, 1::2] + own[1::2, ::2]
    neighbours = [(own[1::2], own[::2]), (own[:, 1::2], own[:, ::2]), corners]
    for a, b in [*neighbours, (own, words(sweep=1)), (own, words(key=1))]:
        for shift in (8, 18, 28):
            pairs = (a >> shift & 15) * 16 + (b >> shift & 15)
            assert 1e-4 < stats.chisquare(np.bincount(pairs.ravel())).pvalue < 1 - 1e-4


def test_thresholds_are_the_quantiles_of_their_distributions():
    words = np.r_[0:1000, 1000 : 2**31 : 99_991, 2**31 - 1].astype(np.uint32)
    uniform = (words + 0.5) / 2**31
    np.testing.assert_allclose(noise.exponential(words), -np.log(uniform), 3e-7, 5e-7)
    np.testing.assert_allclose(noise.logistic(words), -special.logit(uniform / 2), 3e-7, 5e-7)
    np.testing.assert_array_equal(noise.logistic(words + 2**31), -noise.logistic(words))


def test_every_order_of_the_units_is_equally_likely():
    seed = noise.seed_of(KEY, "")
    orders = [noise.random_order(seed, np.uint32([sweep]), 4) for sweep in range(720)]
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert found.tolist() == list(map(list, itertools.permutations(range(4))))
    assert stats.chisquare(counts).pvalue > 1e-3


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


def test_records_and_annealing_are_the_same_in_many_calls_of_the_engine(monkeypatch):
    net = hopfield.store(PATTERNS)

    def both(key):
        record = ("energy", "overlaps", lambda state: state[:2])
        sampled = hopfield.sample(
            net, PATTERNS, key=key, sweeps=24, thin=2, burn_in=1, record=record
        )
        return sampled, hopfield.anneal(net, key=key, restarts=3, sweeps=30)

    whole = both(KEY)
    monkeypatch.setattr(chains, "_CHUNK_VALUES", 100)
    for other in (both(KEY), jax.jit(both)(KEY)):
        jax.tree.map(np.testing.assert_array_equal, other, whole)


def test_sampling_does_not_depend_on_how_jax_draws_random_bits():
    def sampled():
        return hopfield.sample(hopfield.store(PATTERNS), STATES, key=KEY, sweeps=3).states

    plain = sampled()
    with jax.threefry_partitionable(False):
        np.testing.assert_array_equal(sampled(), plain)


def test_vmap_changes_no_bit_of_a_schedule_or_an_energy():
    q = scipy.sparse.random_array((300, 300), density=0.05, random_state=1)
    net, keys = hopfield.from_qubo(q - 2 * q.T), jax.random.split(KEY)

    def run(key):
        sampled = hopfield.sample(hopfield.store(spins(0, 7, 45)), spins(1, 12, 45), key=key)
        return sampled, hopfield.anneal(net, key=key, restarts=3, sweeps=20)

    second = jax.tree.map(lambda array: array[1], jax.vmap(run)(keys))
    jax.tree.map(np.testing.assert_array_equal, second, run(keys[1]))
    traced = jax.jit(lambda net: hopfield.anneal(net, key=keys[1], restarts=3, sweeps=20))(net)
    jax.tree.map(np.testing.assert_array_equal, traced, second[1])


def test_chains_do_not_depend_on_tiles_threads_or_jit(monkeypatch):
    patterns = spins(0, 9, 300)
    net, cues = hopfield.store(patterns), noisy(1, patterns, 150, 0.3)
    plain = hopfield.sample(net, cues, key=KEY, sweeps=20).states
    monkeypatch.setattr(devices, "CPU", devices.ACCELERATOR)
    traced = jax.jit(lambda t: hopfield.sample(net, cues, key=KEY, sweeps=20, temperature=t).states)
    np.testing.assert_array_equal(traced(0.5), plain)
    np.testing.assert_array_equal(traced(0.0), hopfield.recall(net, cues, max_sweeps=20).states)


@pytest.mark.parametrize("scale", [1, 2**22 + 1])
@pytest.mark.parametrize("engine", ["simd", "blocked"])
def test_sparse_recall_is_exact_with_a_hub_and_a_loner(scale, engine):
    w = symmetric(1, 150, 0.04)
    w[0, 1:] = w[1:, 0] = 1
    w[7] = w[:, 7] = 0
    w, cues = w * scale, spins(2, 5, 150)
    w[3, 4] = w[4, 3] = 1
    net = hopfield.from_weights(scipy.sparse.coo_matrix(w))
    assert_same(hopfield.recall(net, cues, engine=engine), [settle(w, cue) for cue in cues])
    np.testing.assert_allclose(hopfield.weights(net), w, rtol=1e-6)


def test_a_sparse_star_stays_sparse():
    star = scipy.sparse.coo_array(
        (np.ones(99_999), ([0] * 99_999, range(1, 100_000))), (100_000,) * 2
    )
    assert sum(a.size for a in jax.tree.leaves(hopfield.from_max_cut(star + star.T))) < 2_000_000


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
