import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.sparse.linalg

import jnn
from jnn import classic
from jnn.classic.learners import factorization


def planted(noise, scale=1):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 200)) + rng.normal(size=(300, 1)) + 5
    i, j = np.divmod(rng.permutation(60_000)[:20_000], 200)
    return i, j, scale * (truth[i, j] + noise * rng.normal(size=20_000))


@pytest.mark.parametrize(
    ("noise", "scale", "rank"), [(0.1, 1, 3), (0.1, 1e4, 8), (1, 1, 8), (0.01, 1e-3, 3)]
)
def test_factorisation_recovers_a_planted_matrix_to_the_noise_level(noise, scale, rank):
    i, j, values = planted(noise, scale)
    fitted = classic.factorize(i[2000:], j[2000:], values[2000:], rank)
    error = np.mean((fitted.predict(i[:2000], j[:2000]) - values[:2000]) ** 2) ** 0.5
    assert fitted.converged
    assert error < 1.2 * noise * scale
    own_error = np.mean((fitted.predict(np.stack([i, j], 1)[2000:]) - values[2000:]) ** 2) ** 0.5
    assert fitted.rmse[-1] == pytest.approx(own_error, rel=0.02)


def test_an_exact_matrix_is_recovered_and_converges():
    i, j, values = planted(0)
    fitted = classic.factorize(i[2000:], j[2000:], values[2000:], 3)
    assert fitted.converged
    np.testing.assert_allclose(fitted.predict(i[:2000], j[:2000]), values[:2000], atol=1e-3)


def test_columns_of_many_entries_keep_their_accuracy():
    rng, (i, j) = np.random.default_rng(0), np.divmod(np.arange(120_000), 6)
    values = rng.normal(size=20_000)[i] * (1 + rng.normal(size=6)[j])
    fitted = classic.factorize(i, j, values, 1, l2=1e-3)
    assert fitted.converged
    assert fitted.rmse[-1] < 5e-4  # the floor of float32, as it comes from a difference of squares


@pytest.mark.parametrize("compiled", [False, True])
def test_collinear_factors_survive_any_penalty(compiled, monkeypatch):
    monkeypatch.setattr(factorization, "can_use_numpy", lambda: not compiled)
    rng, (i, j) = np.random.default_rng(0), np.divmod(np.arange(6000), 20)
    by_column = rng.normal(size=20)[j]
    for values in (by_column, rng.normal(size=300)[i] * by_column, i % 2 == j % 2, 0 * i):
        for l2 in (1e-3, 1e-6, 1e-50):
            fitted = classic.factorize(i, j, values, l2=l2, max_epochs=12)
            np.testing.assert_allclose(fitted.predict(i, j), values, atol=2e-3)
    fitted = classic.factorize(i, j, by_column, l2=1e39, max_epochs=12)
    np.testing.assert_allclose(fitted.predict(i, j), by_column.mean())


@pytest.mark.parametrize("scale", [1e-200, 1e-50, 1e50, 1e200])
def test_values_beyond_float32_are_refused(scale):
    with pytest.raises(ValueError, match="rescale"):
        classic.factorize([0, 1], [0, 0], [scale, 3 * scale])


def test_any_ids_and_unseen_ones_fall_back_on_the_biases(tmp_path):
    i, j, values = planted(0.1)
    jnn.save(tmp_path / "model", classic.factorize([f"user {n}" for n in i], j * 10**12, values, 3))
    fitted = jnn.load(tmp_path / "model")
    expected = fitted.mean + np.array([fitted.rows.biases[0], fitted.columns.biases[1], 0])
    np.testing.assert_allclose(fitted.predict(["user 0", "zed", "a"], [7, 10**12, -1]), expected)
    with pytest.raises(ValueError, match="one length"):
        classic.factorize(i, j[1:], values)


def rmse(predicted, values):
    return np.mean((predicted - values) ** 2) ** 0.5


def by_biases(i, j, values, held):
    """Ridge regression on one-hot rows and columns, with the penalty that is best on `held`."""
    design = scipy.sparse.hstack(
        [scipy.sparse.eye_array(k.max() + 1, format="csr")[k] for k in (i, j)], "csr"
    )
    mean = values[~held].mean()
    fits = (
        scipy.sparse.linalg.lsqr(design[~held], values[~held] - mean, damp=penalty**0.5)[0]
        for penalty in (1, 3, 10, 30, 100, 1e6)
    )
    return min(rmse(mean + design[held] @ biases, values[held]) for biases in fits)


@pytest.fixture(scope="module")
def regimes():
    """Values on the same skewed cells, so that they share their compilations."""
    rng = np.random.default_rng(0)
    popularity = np.exp(rng.normal(size=(400, 1)) + rng.normal(size=(1, 300))).ravel()
    i, j = np.divmod(rng.choice(120_000, 20_000, False, popularity / popularity.sum()), 300)

    def of_both(*shape):
        return rng.normal(size=(400, *shape))[i], rng.normal(size=(300, *shape))[j]

    noise, biases, tastes = rng.normal(size=len(i)), sum(of_both()), np.prod(of_both(3), 0).sum(1)
    return i, j, {
        "noise": noise,
        "heavy tails": 0.3 * biases + rng.standard_t(3, len(i)),
        "erratic raters": 0.3 * biases + noise * np.exp(0.5 * sum(of_both())),
        "counts": rng.poisson(np.exp(0.5 * biases + 0.5 * noise)),
        "stars, little taste": (3.6 + 0.4 * biases + 0.1 * tastes + noise).round().clip(1, 5),
        "stars": (3.6 + 0.4 * biases + 0.4 * tastes + 0.7 * noise).round().clip(1, 5),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("name", "share"),
    [
        *[(name, 1.005) for name in ("noise", "heavy tails", "erratic raters", "counts")],
        ("stars, little taste", 1.005),
        ("stars", 0.9),
    ],
)
def test_the_default_is_no_worse_than_the_best_biases(regimes, name, share):
    i, j, values = regimes[0], regimes[1], regimes[2][name]
    held = np.arange(len(i)) % 5 == 0
    fitted = classic.factorize(i[~held], j[~held], values[~held])
    predicted = fitted.predict(i[held], j[held])
    assert fitted.converged
    assert rmse(predicted, values[held]) < share * by_biases(i, j, values, held)
    assert "stars" not in name or 1 <= predicted.min() < predicted.max() <= 5


def test_a_given_penalty_gives_a_stationary_point_of_its_objective():
    i, j, values = planted(0.5)
    fitted, spread = classic.factorize(i, j, values, 3, l2=5.0), values.std()
    errors = (values - fitted.predict(i, j)) / spread
    np.testing.assert_allclose(
        np.bincount(j, errors), 5 * fitted.columns.biases / spread, atol=1e-3
    )
    pulls = np.bincount(j, errors * fitted.rows.factors[i, 0])
    np.testing.assert_allclose(pulls, 5 * fitted.columns.factors[:, 0], atol=1e-3)


def test_pairs_keep_the_kind_of_each_id():
    fitted = classic.factorize(["x", "y"], [2**60 + 1, 2**60], [1.0, 3.0], rank=0, l2=0.01)
    pairs = [("x", 2**60 + 1), ("y", 2**60)]
    for given in (pairs, pd.DataFrame(pairs)):
        np.testing.assert_allclose(fitted.predict(given), [1, 3], atol=0.01)
    with pytest.raises(ValueError, match="mixes text"):
        classic.factorize(["1", 1], [0, 0], [1, 2])
    with pytest.raises(ValueError, match="rows holds NaN or a missing value, first in row 1"):
        classic.factorize(["x", None], [0, 0], [1, 2])
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(lambda values: classic.factorize([0, 1], [0, 0], values))(np.ones(2))
