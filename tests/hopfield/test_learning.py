import jax
import numpy as np
import pytest

import jnn
from jnn import hopfield
from tests.hopfield.oracle import hebb, spins

KEY = jax.random.key(0)


def test_storkey_equals_its_definition():
    patterns, w = spins(0, 70, 30), np.zeros((30, 30))
    for x in patterns:
        h = (w @ x)[:, None] - w * x[None]  # h[i, j] leaves out k = j; the diagonal is zero
        w = w + (np.outer(x, x) - x[:, None] * h.T - h * x[None]) / 30
        np.fill_diagonal(w, 0)
    net = hopfield.add(hopfield.store(patterns[:3], "storkey"), patterns[3:])
    np.testing.assert_allclose(hopfield.weights(net), w, atol=2e-5)


@pytest.mark.parametrize(("count", "margin"), [(90, 0), (20, 1.0)])
def test_the_perceptron_rule_reaches_its_margin_near_gardners_capacity(count, margin):
    patterns = spins(0, count, 60)
    assert count / 60 > 0.6 * hopfield.theory.gardner_capacity(margin)
    w = np.asarray(hopfield.weights(hopfield.store(patterns, "perceptron", margin=margin)))
    np.testing.assert_array_equal(w, w.T)
    assert (patterns * (patterns @ w) / np.linalg.norm(w, axis=0)).min() > margin


def test_the_biased_rule_holds_sparse_patterns_that_hebbs_loses():
    patterns = np.where(np.random.default_rng(0).random((20, 400)) < 0.15, 1, -1)
    assert hopfield.is_stable(hopfield.store(patterns, "biased"), patterns).all()
    assert not hopfield.is_stable(hopfield.store(patterns), patterns).any()


def test_unlearning_steadies_an_overloaded_net():
    patterns = spins(0, 25, 100)
    net = hopfield.store(patterns)
    assert hopfield.is_stable(net, patterns).mean() < 0.3
    assert hopfield.is_stable(hopfield.unlearn(net, key=KEY), patterns).all()


def test_dilution_cuts_that_share_of_pairs_and_keeps_the_rest():
    patterns = spins(0, 3, 200)
    w = np.asarray(hopfield.weights(hopfield.dilute(hopfield.store(patterns), 0.7, key=KEY)))
    assert (w != 0).mean() == pytest.approx(0.3, abs=0.02)
    np.testing.assert_allclose(w, np.where(w.T != 0, hebb(patterns) / 200, 0), rtol=1e-6)


def test_a_sequence_equals_the_plain_loop_and_pictures_need_the_pseudo_inverse():
    patterns, state = spins(0, 12, 50), spins(1, 50)
    w = np.roll(patterns, -1, 0).T @ patterns
    for found in hopfield.replay(patterns, state, 9):
        state = np.where(w @ state >= 0, 1, -1)
        np.testing.assert_array_equal(found, state)
    digits = jnn.data.digits()
    counted = hopfield.replay(digits, digits[:1], 11, "pseudo_inverse", cyclic=False)
    np.testing.assert_array_equal(counted[0], digits[[*range(1, 10), 9, 9]])


def test_a_wrong_option_is_named():
    with pytest.raises(TypeError, match="no option 'margin'; it takes none"):
        hopfield.store(spins(0, 2, 8), margin=1)


def test_every_kind_of_net_is_saved_and_loaded(tmp_path):
    import scipy.sparse

    patterns = spins(0, 3, 12)
    nets = [
        hopfield.store(patterns, "biased"),
        hopfield.dense(patterns, interaction=np.cosh),
        hopfield.modern(patterns),
        hopfield.from_qubo(scipy.sparse.eye_array(12, k=1)),
    ]
    jnn.save(tmp_path / "nets", nets)
    for net, loaded in zip(nets, jnn.load(tmp_path / "nets"), strict=True):
        assert repr(loaded) == repr(net)
        np.testing.assert_array_equal(*(hopfield.energy(n, patterns) for n in (net, loaded)))
