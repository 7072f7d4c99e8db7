import jax
import numpy as np
import optax
import pytest
import scipy.linalg
from sklearn import decomposition

import jnn
from jnn import classic


@pytest.mark.parametrize("rows", [None, 8])
def test_pca_equals_scikit_learns(real_data, rows):
    x = real_data[0][:rows]
    count = min(len(x) - 1, x.shape[1], 30) - (rows is not None)
    peer, fitted = decomposition.PCA(count, svd_solver="full").fit(x), classic.pca(x, count)
    np.testing.assert_allclose(fitted.variance, peer.explained_variance_, rtol=1e-7)
    np.testing.assert_allclose(abs(fitted.transform(x)), abs(peer.transform(x)), atol=1e-6)
    np.testing.assert_allclose(
        fitted.predict(x), peer.inverse_transform(peer.transform(x)), atol=1e-6
    )
    np.testing.assert_allclose(
        fitted.variance / fitted.total_variance, peer.explained_variance_ratio_, 1e-7
    )


def test_a_linear_autoencoder_reaches_the_principal_subspace():
    rng = np.random.default_rng(0)
    x = np.float32(
        rng.normal(size=(200, 6))
        * [3, 2, 1, 1, 0.5, 0.5]
        @ scipy.linalg.orth(rng.normal(size=(6, 6)))
    )
    options = {"key": jax.random.key(0), "epochs": 1500, "batch_size": None, "method": "manual"}
    run = jnn.fit(
        jnn.autoencoder(6, [2]), jnn.losses.squared_error, optax.adam(0.01), x, x, **options
    )
    decoder = np.asarray(run.params["01_sequential"]["00_dense"]["kernel"])
    assert (
        scipy.linalg.subspace_angles(decoder.T, np.asarray(classic.pca(x, 2).components).T).max()
        < 0.01
    )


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


def test_any_ids_and_unseen_ones_fall_back_on_the_biases(tmp_path):
    i, j, values = planted(0.1)
    jnn.save(tmp_path / "model", classic.factorize([f"user {n}" for n in i], j * 10**12, values, 3))
    fitted = jnn.load(tmp_path / "model")
    expected = fitted.mean + np.array([fitted.rows.biases[0], fitted.columns.biases[1], 0])
    np.testing.assert_allclose(fitted.predict(["user 0", "zed", "a"], [7, 10**12, -1]), expected)
    with pytest.raises(ValueError, match="one length"):
        classic.factorize(i, j[1:], values)
