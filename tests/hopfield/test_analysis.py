import jax
import numpy as np
import pytest

from jnn import hopfield
from jnn.core import devices
from jnn.hopfield import theory
from tests.hopfield.oracle import hebb, settle, spins

KEY = jax.random.key(0)


def test_theory_gives_the_published_figures():
    loads = theory.critical_load([0, 0.2, 0.5, 0.8, 1])
    np.testing.assert_allclose(loads, [0.137906, 0.12256, 0.05882, 0.01010, 0], atol=5e-6)
    overlaps = theory.overlap([loads[0], 0.1, 0.12, 0.02, 0.14], [0, 0, 0, 0.5, 0])
    np.testing.assert_allclose(overlaps, [0.96742, 0.998, 0.99322, 0.945, 0], atol=1e-5)
    mixtures = theory.mixture_temperature([2, 3, 5, 7])
    np.testing.assert_allclose(mixtures, [0, 0.4598, 0.3847, 0.3439], atol=5e-5)
    assert theory.critical_temperature(loads[2]) == pytest.approx(0.5)
    assert theory.overlap(0, 0.5) == pytest.approx(np.tanh(2 * theory.overlap(0, 0.5)))
    z = np.random.default_rng(0).normal(size=10**6)
    assert theory.gardner_capacity(1) == pytest.approx(1 / np.mean((z + 1).clip(0) ** 2), rel=0.01)
    with pytest.raises(ValueError, match="from 0 up"):
        theory.overlap(-0.1)


def test_dense_capacity_predicts_the_error_rate():
    patterns = spins(0, round(theory.dense_capacity(64, 3, error_rate=0.05)), 64)
    after = hopfield.recall(hopfield.dense(patterns), patterns, "synchronous", 1).states
    assert (after != patterns).mean() == pytest.approx(0.05, rel=0.15)


def test_simulation_meets_theory():
    cold = hopfield.capacity(4000, [0.08, 0.12], key=KEY, sets=2)
    np.testing.assert_allclose(cold.overlap.mean, theory.overlap(cold.load), atol=0.003)
    warm = hopfield.capacity(4000, 0.02, key=KEY, temperature=0.5, sets=2, sweeps=40)
    assert warm.overlap.mean == pytest.approx(theory.overlap(0.02, 0.5), abs=0.003)


RULES = {
    "hebb": hopfield.store,
    "pseudo_inverse": lambda patterns: hopfield.store(patterns, "pseudo_inverse"),
    "dense": lambda patterns: hopfield.dense(patterns, 5),
    "exp": lambda patterns: hopfield.dense(patterns, interaction="exp"),
    "modern": lambda patterns: hopfield.modern(patterns, 0.1),
}


@pytest.mark.parametrize("engine", ["auto", "blocked"])
@pytest.mark.parametrize("rule", RULES)
def test_padding_with_more_patterns_changes_nothing(rule, engine):
    net, cues = RULES[rule](spins(0, 5, 33)), spins(1, 6, 33)
    plain, padded = (
        hopfield.recall(net, cues),
        hopfield.recall(net.pad_patterns(9), cues, engine=engine),
    )
    np.testing.assert_allclose(padded.states, plain.states, atol=1e-4)
    np.testing.assert_allclose(padded.energy, plain.energy, rtol=1e-5)


@pytest.mark.parametrize("tuning", [devices.CPU, devices.ACCELERATOR])
@pytest.mark.parametrize("rule", ["hebb", "storkey", lambda p: p.T @ p - len(p) * np.eye(64)])
def test_other_loads_compile_nothing_and_basins_shrink(rule, tuning, compilations, monkeypatch):
    monkeypatch.setattr(devices, "CPU", tuning)
    options = {"key": KEY, "rule": rule, "noise": [0, 0.15, 0.3, 0.4, 0.5], "sets": 3}
    hopfield.capacity(64, [0.9], **options)
    with compilations() as seen:
        found = hopfield.capacity(64, [0.03, 0.1, 0.9], **options)
    assert seen == []
    assert found.overlaps.shape == (3, 5, 3, 32)
    radius = found.basin().mean
    assert 0.5 > radius[0] > radius[1] > radius[2] == 0
    np.testing.assert_allclose(
        found.overlap.error, found.overlaps.mean(-1).std(-1, ddof=1) / 3**0.5, atol=1e-6
    )


def test_states_are_identified():
    p = spins(0, 8, 300)
    near = p[1] * np.where(np.arange(300) < 3, -1, 1)
    states = [near, -p[2], np.sign(p[0] - p[3] + p[5]), np.sign(p[:5].sum(0)), spins(1, 300)]
    found = hopfield.identify(p, states)
    assert found.kind.tolist() == ["pattern", "inverse", "mixture", "mixture", "other"]
    assert dict(zip(found.patterns[2], found.signs[2], strict=True)) == {0: 1, 3: -1, 5: 1, -1: 0}
    assert sorted(found.patterns[3, :5]) == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(found.overlap[:4], [0.98, 1, 1, 1])


@pytest.mark.parametrize("update", ["sequential", "synchronous"])
def test_a_landscape_equals_brute_force(update):
    patterns = spins(3, 3, 8)
    w, found = hebb(patterns), hopfield.landscape(hopfield.store(patterns), update)
    states = found.states.astype(int)
    np.testing.assert_array_equal(found.number(states), np.arange(256))
    odds = np.exp(((states @ w) * states).sum(1) / 16 / 0.7)
    np.testing.assert_allclose(found.boltzmann(0.7), odds / odds.sum(), rtol=1e-5)
    for state, basin in zip(states, found.basin, strict=True):
        end, _, _, cycled = settle(w, state, synchronous=update == "synchronous")
        pair = [end.tolist(), np.where(w @ end >= 0, 1, -1).tolist()]
        assert found.attractors[basin].tolist() in pair
        assert found.cycles[basin] == cycled
    np.testing.assert_array_equal(found.basin_sizes, np.bincount(found.basin))
    with pytest.raises(ValueError, match="up to 20 units"):
        hopfield.landscape(hopfield.store(spins(0, 2, 21)))


def test_the_silent_state_is_no_recall_of_a_sparse_pattern():
    options = {"key": KEY, "activity": -0.96, "sets": 2, "cues": 8}
    assert hopfield.capacity(1000, [3], **options).recalled().mean == 0
    warm = hopfield.capacity(1000, 0.5, temperature=0.1, sweeps=4, **options)
    assert abs(warm.overlap.mean) < 0.05
    assert hopfield.capacity(1000, 0.01, rule="pseudo_inverse", **options).overlap.mean == 1

    patterns = np.where(np.random.default_rng(0).random((6, 1000)) < 0.02, 1, -1)
    found = hopfield.identify(patterns, [-np.ones(1000), patterns[2], -patterns[4]])
    assert found.kind.tolist() == ["other", "pattern", "inverse"]
    assert found.patterns[1:, 0].tolist() == [2, 4]


def test_a_crossing_outside_the_grid_is_nan():
    def found(*shares_by_set):
        overlaps = np.array(shares_by_set, float).T[..., None] > np.linspace(0.05, 0.95, 10)
        return hopfield.Capacity(9, np.array([0.1, 0.2]), np.array(0), np.array(0), overlaps)

    assert found([1, 0], [1, 0]).critical_load().mean == pytest.approx(0.15)
    for sets in ([[1, 1], [1, 1]], [[0, 0], [0, 0]], [[1, 0], [1, 0.9]]):
        assert np.isnan(found(*sets).critical_load().mean)
