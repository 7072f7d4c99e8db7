import jax
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import jnn
from jnn import hopfield
from tests.hopfield.oracle import assert_same, hebb, noisy, settle, spins
from tests.hopfield.test_composition import RULES


def test_the_lectures_three_units():
    w = hopfield.weights(hopfield.store([[-1, 1, -1], [1, -1, 1]]))
    np.testing.assert_allclose(w, np.array([[0, -2, 2], [-2, 0, -2], [2, -2, 0]]) / 3)


def test_haykins_digits_have_the_published_energies(outside_data):
    digits = jnn.data.read_bitmaps(outside_data / "haykin-digits.txt")
    net = hopfield.store(digits)
    expected = [-67.73, -67.87, -82.33, -86.60, -77.73, -90.47, -66.93, -83.13]
    np.testing.assert_allclose(hopfield.energy(net, digits), expected, atol=0.005)
    assert hopfield.is_stable(net, digits).all()


@pytest.mark.parametrize("rule", RULES)
def test_weights_and_energy_follow_their_equations(rule):
    patterns, states = spins(0, 9, 53), spins(1, 6, 53)
    w = np.linalg.pinv(patterns) @ patterns if rule == "pseudo_inverse" else hebb(patterns) / 53
    np.fill_diagonal(w, 0)
    net = hopfield.store(patterns, rule)
    np.testing.assert_allclose(hopfield.weights(net), w, atol=1e-6)
    energies = -0.5 * np.einsum("bi,ij,bj->b", states, w, states)
    np.testing.assert_allclose(hopfield.energy(net, states), energies, atol=1e-4)


def test_pseudo_inverse_recall_equals_the_loop():
    patterns = noisy(0, spins(0, 1, 83), 20, 0.25)
    w = np.linalg.pinv(patterns) @ patterns
    np.fill_diagonal(w, 0)
    cues = noisy(1, patterns, 16, 0.25)
    out = hopfield.recall(hopfield.store(patterns, "pseudo_inverse"), cues)
    assert_same(out, [settle(w, cue) for cue in cues])


def test_pseudo_inverse_holds_repeated_nearly_equal_and_dependent_patterns():
    a, b, c = spins(0, 3, 4001)
    near = a.copy()
    near[7] *= -1
    left = np.arange(4001) < 2000
    dependent = [b, c, np.where(left, b, c), np.where(left, c, b)]
    patterns = np.stack([a, a, -a, near, *dependent])
    net = hopfield.store(patterns, "pseudo_inverse")
    assert hopfield.is_stable(net, patterns).all()
    cues = np.where(np.arange(4001)[None] % 11 == 0, -patterns, patterns)
    np.testing.assert_array_equal(hopfield.recall(net, cues).states, patterns)


@given(st.integers(0, 2**31))
def test_small_pseudo_inverse_nets_hold_their_patterns_and_always_settle(seed):
    patterns = spins(seed, 12, 3)[:, np.random.default_rng(seed).integers(3, size=8)]
    patterns[:2] = spins(seed + 1, 2, 8)
    assume(np.linalg.matrix_rank(patterns) < 8)
    every_state = 1 - 2 * (np.arange(256)[:, None] >> np.arange(8)[None] & 1)
    net = hopfield.store(patterns, "pseudo_inverse")
    assert hopfield.is_stable(net, patterns).all()
    assert hopfield.recall(net, every_state).converged.all()


@pytest.mark.parametrize("rule", RULES)
def test_add_gives_the_net_of_all_the_patterns(rule):
    patterns = spins(0, 7, 5, 8)
    grown = hopfield.add(
        hopfield.add(hopfield.store(patterns[:4], rule), patterns[4:6]), patterns[6]
    )
    whole = hopfield.store(patterns, rule)
    np.testing.assert_array_equal(hopfield.weights(grown), hopfield.weights(whole))


@pytest.mark.parametrize("update", ["sequential", "random"])
@pytest.mark.parametrize("rule", RULES)
def test_a_trace_flips_one_unit_at_a_time_downhill_to_recalls_end(rule, update):
    net, cue, key = hopfield.store(spins(0, 9, 7, 9), rule), spins(1, 7, 9), jax.random.key(2)
    steps = hopfield.trace(net, cue, update, key=key)
    np.testing.assert_array_equal(steps.states[0], cue)
    np.testing.assert_array_equal(
        steps.states[-1], hopfield.recall(net, cue, update, key=key).states
    )
    flips = np.diff(steps.states.reshape(-1, 63), axis=0) != 0
    np.testing.assert_array_equal(flips, np.eye(63, dtype=bool)[steps.units[1:]])
    assert len(flips) > 5
    assert (np.diff(steps.energy) <= 1e-5).all()
