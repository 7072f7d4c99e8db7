"""Observables against enumeration, and how often their error bars cover the truth."""

import itertools

import jax
import numpy as np
import pytest
import scipy.signal
from scipy import special

import jnn
from jnn import hopfield
from jnn.core.estimates import Estimate
from jnn.hopfield.analysis.observables import SYMBOLS, average_over_disorder, run_observables

KEY, LADDER = jax.random.key(0), np.array([1.0, 1.5, 2.2, 3.5])
STATES = np.array(list(itertools.product([1, -1], repeat=9)))
EXACT_NAMES = [name for name in SYMBOLS if name != "autocorrelation_time"]


def glass(key):
    return hopfield.lattice((3, 3), "bimodal", key=key)


def enumerated(bonds):
    """The exact observables of 3×3 lattices, averaged over the first axis of their bonds."""
    grid, t = STATES.reshape(-1, 3, 3), LADDER[:, None]
    pairs = np.stack([grid * np.roll(grid, -1, axis) for axis in (1, 2)], -1)
    energy = -bonds.reshape(-1, 18) @ pairs.reshape(-1, 18).T
    p = special.softmax(-energy / t[..., None], -1)  # (temperatures, samples, states)
    m, q = abs(STATES.mean(1)), abs(STATES @ STATES.T) / 9
    e1, e2 = ((p * energy**k).sum(-1) for k in (1, 2))
    m1, m2, m4 = (p @ m**k for k in (1, 2, 4))
    q1, q2, q4 = ((p @ q**k * p).sum(-1).mean(1) for k in (1, 2, 4))
    return {
        "energy": e1.mean(1) / 9,
        "specific_heat": ((e2 - e1**2) / (9 * t**2)).mean(1),
        "magnetization": m1.mean(1),
        "susceptibility": (9 * (m2 - m1**2) / t).mean(1),
        "binder": 1 - m4.mean(1) / (3 * m2.mean(1) ** 2),
        "replica_overlap": q1,
        "glass_susceptibility": 9 * q2,
        "glass_binder": (3 - q4 / q2**2) / 2,
    }


def deviations(results, exact):
    """In standard errors: (names, results, temperatures)."""
    estimates = [np.array([getattr(each, name) for each in results]) for name in EXACT_NAMES]
    pairs = zip(estimates, EXACT_NAMES, strict=True)
    return np.array([abs(both[:, 0] - exact[name]) / both[:, 1] for both, name in pairs])


def test_errors_over_time_cover_the_enumerated_values():
    bonds = np.random.default_rng(0).choice([-1, 1], (3, 3, 2))
    net, options = hopfield.lattice((3, 3), bonds), {"sweeps": 2100, "burn_in": 100}
    runs = (hopfield.temper(net, LADDER, key=jax.random.key(i), **options) for i in range(100))
    gaps = deviations([hopfield.observables(run) for run in runs], enumerated(bonds))
    assert 0.64 < (gaps < 1).mean() < 0.76
    assert ((gaps < 2).mean((1, 2)) > 0.91).all()


def test_errors_over_disorder_cover_the_enumerated_average():
    exact = enumerated(np.random.default_rng(0).choice([-1, 1], (2000, 18)))
    found = hopfield.disorder_average(glass, LADDER, key=KEY, samples=20, sweeps=400)
    assert deviations([found], exact).max() < 4

    # Many studies of 30 samples each, drawn from one pool of runs whose own mean is the truth.
    keys = [jax.random.key(i) for i in range(300)]
    pool = [
        run_observables(hopfield.temper(glass(k), LADDER, key=k, sweeps=600, burn_in=50))
        for k in keys
    ]
    whole = average_over_disorder(pool)
    assert deviations([whole], exact).max() < 4
    draws = np.random.default_rng(1).integers(300, size=(200, 30))
    studies = [average_over_disorder([pool[i] for i in draw]) for draw in draws]
    gaps = deviations(studies, {name: getattr(whole, name).mean for name in EXACT_NAMES})
    assert 0.62 < (gaps < 1).mean() < 0.73
    assert ((gaps < 2).mean((1, 2)) > 0.88).all()


@pytest.mark.parametrize("memory", [0, 0.8, 0.98])
def test_the_error_and_time_of_an_autoregressive_series(memory):
    noise = np.random.default_rng(0).normal(size=(300, 2, 6000))
    series = scipy.signal.lfilter([1], [1, -memory], noise)[..., 500:] + 1e4
    mean, error = hopfield.time_average(series, chains=1)
    assert 0.62 < (abs(mean - 1e4) < error).mean() < 0.78
    assert (abs(mean - 1e4) < 2 * error).mean() > 0.92
    tau, exact = hopfield.autocorrelation_time(series, chains=-2), (1 + memory) / (2 - 2 * memory)
    assert np.median(tau.mean) == pytest.approx(exact, rel=0.15)
    assert (abs(tau.mean - exact) < 2 * tau.error).mean() > 0.9


def test_chains_that_disagree_widen_the_error():
    series = np.random.default_rng(0).normal(size=(4, 10_000)) + np.array([[0], [0], [1], [1]])
    assert (hopfield.time_average(series).error < 0.015).all()
    assert hopfield.time_average(series, chains=0).error > 0.15
    assert hopfield.time_average(np.ones(100)).error == 0
    assert np.isnan(hopfield.autocorrelation_time(np.full(100, 0.1)).mean)


def test_samples_are_the_same_on_threads_in_stacks_and_in_fewer():
    def average(samples, **options):
        return hopfield.disorder_average(
            glass, LADDER, key=KEY, samples=samples, sweeps=60, **options
        )

    found = average(5, engine="simd")
    jax.tree.map(np.testing.assert_array_equal, average(5, engine="blocked"), found)
    np.testing.assert_array_equal(average(3).by_sample["q4"], found.by_sample["q4"][:3])
    assert len(np.unique(found.by_sample["energy"][:, 0])) == 5
    assert "5 have not equilibrated" in repr(found)


def test_a_list_and_a_stack_of_runs_agree():
    runs = [
        hopfield.temper(glass(k), LADDER, key=k, sweeps=50) for k in map(jax.random.key, (1, 2))
    ]
    stack = jax.tree.map(lambda *arrays: np.stack(arrays), *runs)
    jax.tree.map(np.testing.assert_array_equal, *map(hopfield.observables, (runs, stack)))


def test_one_replica_has_no_overlap_and_results_are_drawn_and_saved(tmp_path):
    alone, pair = (hopfield.temper(glass(KEY), LADDER, key=KEY, replicas=n) for n in (1, 2))
    found = hopfield.observables(alone)
    assert np.isnan(found.glass_binder).all()
    assert np.isfinite(found.binder).all()
    assert [len(jnn.plot.tempering(run).axes) for run in (alone, pair)] == [2, 3]
    assert len(jnn.plot.observables(found).axes) == 6
    (panel,) = jnn.plot.observables({"$a": found, "_b": hopfield.observables(pair)}, "binder").axes
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), found.binder.mean)
    labels = [text.get_text() for text in panel.get_legend().texts]
    assert labels == [
        "$a (not equilibrated)",
        "_b" + " (not equilibrated)" * (not pair.equilibrated),
    ]
    panel.figure.savefig(tmp_path / "binder.png")
    for result in (pair, found, pair.equilibration()):
        jnn.save(tmp_path / "result", result)
        assert repr(jnn.load(tmp_path / "result")) == repr(result)


def test_a_mean_is_printed_to_the_digits_of_its_error():
    found = Estimate(np.array([-1.99694321, 0.123456, 3, np.nan]), np.array([2e-4, 0.3, np.nan, 1]))
    assert found.texts() == ["-1.99694 ± 0.0002", "0.1235 ± 0.3", "3", "-"]


def test_refusals():
    sides = iter(range(3, 10**6))
    with pytest.raises(ValueError, match="of 3 and of 4 units"):
        hopfield.disorder_average(
            lambda _: hopfield.lattice(next(sides)), key=KEY, sweeps=2, samples=10**4
        )
    with pytest.raises(MemoryError, match="ask for fewer"):
        hopfield.disorder_average(glass, key=KEY, samples=10**12)
    runs = [hopfield.temper(glass(KEY), LADDER * k, key=KEY, sweeps=9) for k in (1, 2)]
    with pytest.raises(ValueError, match="same temperatures"):
        hopfield.observables(runs)
    with pytest.raises(TypeError, match="time_average"):
        hopfield.observables(np.ones(5))
    with pytest.raises(TypeError, match="function from a key"):
        hopfield.disorder_average(glass(KEY), key=KEY)
    with pytest.raises(TypeError, match="must return a net"):
        hopfield.disorder_average(lambda key: np.eye(3), key=KEY)
    with pytest.raises(ValueError, match="at least 8 times"):
        hopfield.time_average(np.ones((100, 3)))
    with pytest.raises(ValueError, match="other than the last"):
        hopfield.time_average(np.ones((3, 100)), chains=1)
    with pytest.raises(ValueError, match="each of names"):
        jnn.plot.observables(hopfield.observables(runs[0]), "heat")
