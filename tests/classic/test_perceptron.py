import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jnn
from jnn import classic


def loop(x, signs, epochs, eta=1.0, start=None):
    """The weights with the bias last: after every step, and the mistakes in each epoch."""
    w, steps, mistakes = np.zeros(x.shape[1] + 1) if start is None else start, [], []
    while len(mistakes) < epochs and mistakes[-1:] != [0]:
        mistakes.append(0)
        for row, sign in zip(np.column_stack([x, np.ones(len(x))]), signs, strict=True):
            if sign * (w @ row) <= 0:
                w, mistakes[-1] = w + eta * sign * row, mistakes[-1] + 1
            steps.append(w)
    return np.array(steps), mistakes


@pytest.fixture(params=["row by row", "looking ahead"], scope="class")
def either_loop(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "looking ahead":
            patch.setattr("jnn.classic.learners.perceptron._MIN_LOOK_AHEAD_VALUES", 0)
        yield


@pytest.mark.usefixtures("either_loop")
def test_each_class_equals_the_plain_loop(real_data):
    x, y = real_data
    fitted, classes = classic.perceptron(x, y, max_epochs=4), np.unique(y)
    found = np.vstack([fitted.weights.reshape(x.shape[1], -1), np.ravel(fitted.bias)]).T
    for weights, label in zip(found, classes[1:] if len(classes) == 2 else classes, strict=True):
        np.testing.assert_array_equal(weights, loop(x, np.where(y == label, 1, -1), 4)[0][-1])


@pytest.mark.usefixtures("either_loop")
@given(st.integers(0, 2**31))
def test_path_mistakes_and_average_from_a_given_start(seed):
    rng = np.random.default_rng(seed)
    x, start = rng.integers(-3, 4, (12, 2)) * 1.0, rng.integers(-2, 3, 3) * 1.0
    signs = rng.permutation(np.arange(12) % 2 * 2 - 1)
    steps, mistakes = loop(x, signs, 6, 0.5, start)
    fitted = classic.perceptron(x, signs, 6, 0.5, (start[:2], start[2]), average=True, path=True)
    assert (fitted.mistakes.tolist(), fitted.converged) == (mistakes, mistakes[-1] == 0)
    np.testing.assert_allclose([*fitted.weights, fitted.bias], steps.mean(0), atol=1e-12)
    every = np.vstack([start, steps])
    np.testing.assert_array_equal(
        fitted.path, every[np.append(True, np.diff(every, axis=0).any(1))]
    )


@given(st.integers(0, 2**31))
def test_mistakes_stay_under_novikoffs_bound(seed):
    x = np.random.default_rng(seed).normal(size=(30, 3))
    y = x[:, 0] > np.median(x[:, 0])
    x[:, 0] += 0.2 * y
    fitted, found = classic.perceptron(x, y, max_epochs=5000), classic.novikoff(x, y)
    assert fitted.converged
    assert fitted.mistakes.sum() <= found.bound
    own_margin = (np.where(y, 1, -1) * fitted.scores(x)).min() / np.hypot(
        np.linalg.norm(fitted.weights), fitted.bias
    )
    assert own_margin <= found.margin * (1 + 1e-9)


def test_xor_cycles():
    assert not classic.perceptron(*jnn.data.xor()).converged
    assert classic.novikoff(*jnn.data.xor()).bound == np.inf


def test_vmap_over_problems_equals_each_alone():
    x = np.random.default_rng(0).integers(-9, 10, (2000, 8, 4)).astype(np.float32)
    y = np.arange(8) % 2 * 2 - 1
    together = jax.vmap(lambda x, y: classic.perceptron(x, y, 50))(x, np.tile(y, (2000, 1)))
    assert 0.3 < together.converged.mean() < 0.9
    for i in range(10):
        alone = classic.perceptron(x[i], y, 50)
        np.testing.assert_array_equal(together.weights[i], alone.weights)
        assert (together.converged[i], together.epochs[i]) == (alone.converged, alone.epochs)


def test_random_first_weights_follow_the_key():
    x, y = jnn.data.blobs(30, 2)
    starts = [classic.perceptron(x, y, key=jax.random.key(s), path=True).path[0] for s in (0, 0, 1)]
    assert starts[0].tolist() == starts[1].tolist() != starts[2].tolist()
    with pytest.raises(ValueError, match=r"\(weights, bias\)"):
        classic.perceptron(x, y, start=np.zeros(2))
