"""Lattices and parallel tempering, against enumeration and a plain loop."""

import itertools
import threading

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jnn import hopfield
from jnn.hopfield import noise
from jnn.hopfield.dynamics import chains
from jnn.hopfield.engines.simd import engine, native
from tests.hopfield.oracle import spins

KEY, LADDER = jax.random.key(0), [0.7, 1.0, 1.5, 2.2, 3.5]
GLASS = hopfield.lattice((3, 4), "bimodal", key=KEY)
STATES = np.array(list(itertools.product([1, -1], repeat=12)))[:, ::-1]
SHORT = {"key": KEY, "sweeps": 41, "burn_in": 5, "thin": 5, "replicas": 9}


def assert_equal(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def lattice_energy(bonds, bias, state, periodic):
    total = -(bias * state).sum()
    for site in np.ndindex(state.shape):
        for axis, side in enumerate(state.shape):
            if side > 1 and (periodic or site[axis] < side - 1):
                other = (*site[:axis], (site[axis] + 1) % side, *site[axis + 1 :])
                total -= bonds[site][axis] * state[site] * state[other]
    return total


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.booleans(), st.integers(0, 2**31))
def test_a_lattice_has_the_energy_of_its_bonds_and_none_within_a_colour(shape, periodic, seed):
    rng, state = np.random.default_rng(seed), spins(seed, *shape)
    bonds, bias = rng.integers(1, 9, (*shape, len(shape))), rng.integers(-3, 4, shape)
    net = hopfield.lattice(shape, bonds, bias=bias, periodic=periodic)
    assert hopfield.energy(net, state) == lattice_energy(bonds, bias, state, periodic)
    neighbours, weights = np.asarray(net.couplings.neighbours), np.asarray(net.couplings.planes[0])
    for group in np.asarray(net.couplings.groups):
        units = group[group < net.size]
        assert not np.isin(neighbours[units][weights[units] != 0], units).any()


def test_one_coupling_serves_all_bonds_or_all_along_an_axis():
    stripes = np.tile([1, -1], (4, 3))
    assert hopfield.energy(hopfield.lattice((4, 6), -1), np.ones((4, 6))) == 48
    assert hopfield.energy(hopfield.lattice((4, 6), [1, 3]), stripes) == -24 + 3 * 24


def test_the_energy_of_many_aligned_units_does_not_overflow():
    """124 neighbours are the most that the kernel adds in int8."""
    w = scipy.sparse.csr_array(np.kron(np.eye(5), 1 - np.eye(125)))
    found = hopfield.energy(hopfield.from_weights(w, 0.25), np.ones((4, 625)))
    assert (found == -625 * (124 / 2 + 0.25)).all()


def test_random_couplings_have_their_distributions_and_can_be_traced():
    def bonds(kind, key=KEY):
        return hopfield.lattice((30, 31, 32), kind, key=key).couplings.planes[0, :-1, :6:2]

    gaussian, signs = np.asarray(bonds("gaussian")), np.asarray(bonds("bimodal"))
    assert stats.kstest(gaussian.ravel(), "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount((signs < 0) @ [1, 2, 4])).pvalue > 1e-3
    assert (abs(signs) == 1).all()
    assert abs((signs * np.asarray(bonds("bimodal", jax.random.key(1)))).mean()) < 0.015
    traced = jax.jit(lambda key: (bonds("bimodal", key), bonds("gaussian", key)))(KEY)
    np.testing.assert_array_equal(traced[0], signs)
    np.testing.assert_allclose(traced[1], gaussian, rtol=1e-5, atol=1e-6)


PATTERNS = spins(0, 2, 12)
NETS = {
    "bimodal": lambda: GLASS,
    "gaussian in a field": lambda: hopfield.lattice((2, 2, 3), "gaussian", key=KEY, bias=0.3),
    "matrix": lambda: hopfield.from_weights(hopfield.weights(GLASS), np.linspace(-1, 1, 12)),
    "hebb": lambda: hopfield.store(PATTERNS),
}


@pytest.mark.parametrize("kind", NETS)
def test_every_temperature_follows_the_enumerated_distribution(kind):
    net, replicas = NETS[kind](), 4000
    w, bias = np.asarray(hopfield.weights(net), float), np.asarray(hopfield.biases(net))
    energy = -0.5 * (STATES @ w * STATES).sum(1) - STATES @ bias
    out = hopfield.temper(net, LADDER, key=KEY, sweeps=130, burn_in=120, replicas=replicas)
    found = (np.asarray(out.states).reshape(replicas, 5, 12) < 0) @ 2 ** np.arange(12)
    np.testing.assert_allclose(out.energy, energy[found], atol=1e-5)
    shares = special.softmax(-energy / np.array(LADDER)[:, None], 1)
    for visited, share in zip(found.T, shares, strict=True):
        order, bins = share.argsort(), np.empty(4096, int)
        bins[order] = 100 * (share[order].cumsum() - share[order])  # each holds about 1% or more
        counts, expected = (
            np.bincount(bins, a)[np.unique(bins)]
            for a in (np.bincount(visited, minlength=4096), replicas * share)
        )
        assert stats.chisquare(counts, expected).pvalue > 1e-4

    levels, level_of = np.unique(energy.round(1 if kind[0] == "g" else 4), return_inverse=True)
    for rung, rate in enumerate(np.asarray(out.swap_rates).mean(0)):
        cold, hot = (np.bincount(level_of, share) for share in shares[rung : rung + 2])
        gap = 1 / LADDER[rung] - 1 / LADDER[rung + 1]
        exact = cold @ np.exp(np.minimum(0, gap * (levels[:, None] - levels))) @ hot
        assert rate == pytest.approx(exact, abs=0.02)


def test_it_is_the_plain_loop_with_the_same_noise():
    w, start, seed = np.asarray(hopfield.weights(GLASS)), spins(1, 5, 12), noise.seed_of(KEY, "")
    order = [unit for unit in np.ravel(GLASS.couplings.groups).tolist() if unit < 12]
    states, walkers, was_hot = start.copy(), list(range(5)), set()
    energies, accepted, trips = [], np.zeros(4), 0
    rungs, units = np.arange(5, dtype=np.uint32), np.arange(12, dtype=np.uint32)
    for sweep in range(200):
        number = np.uint32([sweep])
        thresholds = noise.logistic(noise.random_words(seed, number, rungs, units))
        for rung, unit in itertools.product(range(5), order):
            field, threshold = w[unit] @ states[rung], thresholds[rung, unit] * LADDER[rung] / 2
            states[rung, unit] = 1 if field >= threshold else -1
        barriers = noise.exponential(noise.stream(seed[:1], seed[1:], number, noise.SWAPS, rungs))
        for k in range(sweep % 2, 4, 2):
            cold, hot = (-0.5 * state @ w @ state for state in states[k : k + 2])
            if (1 / LADDER[k] - 1 / LADDER[k + 1]) * (hot - cold) < barriers[k]:
                states[[k, k + 1]], walkers[k : k + 2] = (
                    states[[k + 1, k]],
                    walkers[k : k + 2][::-1],
                )
                accepted[k] += sweep >= 21
        trips += walkers[0] in was_hot and sweep >= 21
        was_hot = (was_hot | {walkers[-1]}) - {walkers[0]}
        energies.append(-0.5 * (states @ w * states).sum(1))

    options = {"sweeps": 200, "burn_in": 21, "thin": 4, "replicas": 1}
    out = hopfield.temper(GLASS, LADDER, key=KEY, states=start.reshape(5, 3, 4), **options)
    np.testing.assert_array_equal(out.states[0].reshape(5, 12), states)
    np.testing.assert_array_equal(out.recorded[0].T, energies[24::4])
    np.testing.assert_allclose(out.swap_rates[0], accepted / [89, 90, 89, 90], rtol=1e-6)
    assert out.round_trips[0] == trips > 5


@pytest.mark.parametrize(
    ("kind", "name"), [("bimodal", "scan"), ("bimodal", "blocked"), ("hebb", "blocked")]
)
def test_every_engine_gives_the_same_bits(kind, name):
    net, options = NETS[kind](), SHORT | {"replicas": 60}  # more chains than a tile of any engine
    own = hopfield.temper(net, LADDER, engine=name, **options)
    assert_equal(own, hopfield.temper(net, LADDER, engine="simd", **options))


def test_an_energy_of_ones_own_is_tempered_like_its_weights():
    w = np.asarray(hopfield.weights(GLASS))
    own = hopfield.from_energy(lambda w, s: -0.5 * s @ w @ s, w, 12)
    assert_equal(*(hopfield.temper(n, LADDER, **SHORT) for n in (own, hopfield.from_weights(w))))


@pytest.mark.parametrize("rungs", [1, 2, 20, 70])
def test_a_ladder_is_the_same_however_tiles_and_threads_divide_it(rungs, monkeypatch):
    net, temperatures = hopfield.lattice((10, 13), "bimodal", key=KEY), np.linspace(2, 1, rungs)

    def first_replica(replicas, threads):
        monkeypatch.setattr(engine, "cores", lambda: threads)
        out = hopfield.temper(net, temperatures, **SHORT | {"replicas": replicas})
        return jax.tree.map(lambda a: np.asarray(a)[0], (out.states, out.recorded, out.swap_rates))

    assert_equal(first_replica(1, 1), first_replica(7, 1))
    assert_equal(first_replica(1, 1), first_replica(7, 16))


def test_jit_vmap_and_many_calls_change_no_bit(monkeypatch):
    def run(key):
        net = hopfield.lattice((3, 4), "bimodal", key=key)
        return hopfield.temper(net, **SHORT | {"key": key})

    keys = jax.random.split(KEY)
    plain = run(keys[1])
    monkeypatch.setattr(chains, "_CHUNK_VALUES", 3500)
    assert_equal(run(keys[1]), plain)
    stack = jax.jit(jax.vmap(run))(keys)
    assert_equal(jax.tree.map(lambda array: np.asarray(array)[1], stack), plain)
    assert "(2, 9, 8, 3, 4)" in repr(stack)
    with pytest.raises(ValueError, match="for one run"):
        stack.equilibration()


def test_what_tracing_hides_gives_nan():
    run = jax.jit(lambda t, s: hopfield.temper(GLASS, t, states=s, **SHORT))
    ladder, start = np.float32(LADDER), np.ones((5, 3, 4), np.float32)
    assert np.isfinite(run(ladder, start).series.replica_overlap).all()
    for out in (run(ladder - 0.7, start), run(ladder, start * ladder[:, None, None])):
        for array in (out.states, out.energy, out.recorded, out.swap_rates, *out.series):
            assert np.isnan(array).all()
        assert not out.equilibrated


def test_records_and_series_are_those_of_the_states():
    net = hopfield.store(spins(0, 2, 70))
    record = {"s": lambda s: s, "m": "magnetization", "e": "energy", "o": "overlaps"}
    out = hopfield.temper(net, LADDER, record=record, **SHORT)
    states = np.asarray(out.recorded["s"])
    assert states.shape == (9, 5, 7, 70)
    np.testing.assert_array_equal(out.recorded["e"], hopfield.energy(net, states))
    np.testing.assert_array_equal(out.recorded["o"], hopfield.overlaps(spins(0, 2, 70), states))
    expected = out.recorded["e"], states.mean(-1), (states[:8:2] * states[1::2]).mean(-1)
    assert_equal(tuple(out.series), expected)
    assert_equal(out.recorded["m"], expected[1])
    assert_equal(hopfield.temper(net, LADDER, record=None, **SHORT).series, out.series)


def test_a_plain_call_at_a_new_size_compiles_nothing(compilations):
    with compilations() as seen:
        net = hopfield.lattice((5, 7), "gaussian", key=KEY)
        repr(hopfield.observables(hopfield.temper(net, key=KEY, sweeps=33, engine="auto")))
    assert not seen or hopfield.choose_engine(net).name != "simd"


@pytest.mark.parametrize(
    ("make", "critical"),
    [
        (lambda: hopfield.lattice((16, 16)), 2.269),
        (lambda: hopfield.lattice((6, 6, 6), "bimodal", key=KEY), 1.102),
        (lambda: hopfield.lattice((12, 12), np.full((12, 12, 2), 1e-4)), 2.269e-4),
        (lambda: hopfield.store(np.ones((1, 200))), 1),
    ],
)
def test_the_default_ladder_spans_the_transition_and_swaps_evenly(make, critical):
    out = hopfield.temper(make(), key=KEY, sweeps=4000, burn_in=1000, thin=10, record=None)
    temperatures, rates = np.asarray(out.temperatures), np.asarray(out.swap_rates).mean(0)
    assert temperatures[0] < critical / 1.1 < critical * 1.1 < temperatures[-1]
    assert (np.diff(temperatures) > 0).all()
    assert rates.min() > max(0.25, np.median(rates) - 0.2)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, None),
        ({"replicas": 1}, "One replica"),
        ({"sweeps": 1020}, "independent samples"),
        ({"sweeps": 1001}, "whole ladder"),
        ({"temperatures": [0.8, 4]}, "round trips"),
        ({"temperatures": np.linspace(0.3, 0.35, 16)}, "whole ladder"),
        ({"temperatures": [0.01]}, "whole ladder"),
        ({"burn_in": 0, "sweeps": 1500, "states": np.ones((4, 4, 4))}, "raise burn_in"),
    ],
)
def test_the_report_names_what_is_wrong(options, problem):
    usual = {"temperatures": np.geomspace(0.8, 2.5, 12), "sweeps": 9000, "burn_in": 1000}
    out = hopfield.temper(
        hopfield.lattice((4, 4, 4), "bimodal", key=KEY), key=KEY, **usual | options
    )
    assert out.equilibrated == (problem is None)
    assert (problem or "Equilibrated") in repr(out)
    assert str(out.equilibration()) in repr(out)


def test_closing_the_samples_stops_the_kernels_under_way():
    def run(sweeps):
        return hopfield.sample(GLASS, np.ones((3, 3, 4)), key=KEY, sweeps=sweeps, engine="simd")

    results = native.thread_map(run, [1, 10**9, 10**9, 10**9], 2)
    assert_equal(next(results), run(1))
    closing = threading.Thread(target=results.close, daemon=True)
    closing.start()
    closing.join(20)
    assert not closing.is_alive()


def test_refusals():
    for options, message in [
        ({"temperatures": 2}, "must be a list"),
        ({"temperatures": [0, 1]}, "above 0"),
        ({"temperatures": [1, np.nan]}, "finite"),
        ({"temperatures": [1, 3, 2]}, "in order"),
        ({"replicas": 0}, "replicas"),
        ({"burn_in": 1000}, "record nothing"),
        ({"states": np.ones((3, 3, 4))}, r"\(2, 5\)"),
        ({"states": np.zeros((3, 4))}, "only −1 and"),
        ({"record": "overlaps"}, "not made from patterns"),
        ({"net": hopfield.from_weights([[0, 1], [-1, 0]], directed=True)}, "needs an energy"),
    ]:
        with pytest.raises(ValueError, match=message):
            hopfield.temper(**{"net": GLASS, "temperatures": LADDER, "key": KEY} | options)
    for options, message in [
        ({"coldest": 50}, "below hottest"),
        ({"coldest": 1e-50}, "rescale"),
        ({"count": 1}, "at least 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            hopfield.ladder(GLASS, **options)
    for arguments, options, message in [
        [((4, 0),), {}, "each side"],
        [((),), {}, "each side"],
        [(4, "bimodal"), {}, "needs a random key"],
        [(4,), {"key": KEY}, "leave it out"],
        [(4, "glass"), {}, "'ferro', 'bimodal', 'gaussian'"],
        [((4, 4), np.ones((4, 4))), {}, r"\(4, 4, 2\)"],
        [((4, 4),), {"bias": np.ones(4)}, "one number or"],
        [(4, np.full((4, 1), 1e7)), {}, "too large"],
    ]:
        with pytest.raises(ValueError, match=message):
            hopfield.lattice(*arguments, **options)
    with pytest.raises(MemoryError, match="raise thin"):
        hopfield.temper(GLASS, LADDER, key=KEY, sweeps=10**9, replicas=1000)
    with pytest.raises(MemoryError, match="shorten its sides"):
        hopfield.lattice((10**5,) * 3)
