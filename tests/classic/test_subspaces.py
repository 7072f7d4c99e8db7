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
