import jax
import numpy as np
import optax
import pytest

import jnn

X, KEY = np.random.default_rng(0).normal(size=(12, 3)), jax.random.key(0)
PROBLEM = jnn.autoencoder(3, [2]), jnn.losses.squared_error, optax.sgd(0.1)


def test_the_inputs_stand_for_the_targets():
    options = {"key": KEY, "epochs": 2, "batch_size": 6, "shuffle": False}
    wanted = jnn.fit(*PROBLEM, X, X, validation=(X[:4], X[:4]), **options)
    for x, validation in ((X, X[:4]), (X.tolist(), (X[:4],)), ([X[:6], (X[6:],)], X[:4])):
        found = jnn.fit(*PROBLEM, x, validation=validation, **options)
        for name, values in wanted.history.items():
            np.testing.assert_allclose(found.history[name], values, 1e-5)


def test_targets_that_were_forgotten_are_missed():
    with pytest.raises(ValueError, match="give the targets y too"):
        jnn.fit(jnn.Dense(2), *PROBLEM[1:], X, key=KEY)
    with pytest.raises(ValueError, match="the first batch has none"):
        jnn.fit(*PROBLEM, [(X[:6],), (X[6:], 2 * X[6:])], key=KEY)
    with pytest.raises(ValueError, match=r"validation must be a pair \(x, y\)"):
        jnn.fit(*PROBLEM, X, 2 * X, key=KEY, validation=X)
    with pytest.raises(ValueError, match=r"batch 1 must be a pair \(x, y\)"):
        jnn.fit(*PROBLEM, [(X, 2 * X), X], key=KEY)


@pytest.mark.parametrize("pair", [(X, 2 * X), [X, 2 * X]])
def test_x_and_y_in_one_argument_are_not_taken_for_two_batches(pair):
    with pytest.raises(ValueError, match="as two arguments"):
        jnn.fit(*PROBLEM, pair, key=KEY)
