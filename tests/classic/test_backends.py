"""A solver gives the same answer in NumPy and compiled, and a plain call compiles nothing."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from jnn import classic
from jnn.classic import linalg
from jnn.core import devices

rng = np.random.default_rng(0)
X = (rng.normal(size=(90, 6)) * [1, 2, 3, 4, 5, 0] + 1).astype(np.float32)
Y = (X[:, 0] + rng.normal(size=90)).round().clip(0, 2).astype(np.int32)
ROWS, COLUMNS = np.divmod(rng.permutation(1200)[:900], 30)
VALUES = (rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30)))[ROWS, COLUMNS] + rng.normal(
    0, 0.1, 900
)

FITS = {
    "regression": lambda: classic.linear_regression(X, Y).predict(X),
    "collinear": lambda: classic.linear_regression(X[:, [0, 1, 1]], Y).weights,
    "softmax": lambda: classic.logistic_regression(np.float64(X), Y).probabilities(X),
    "logistic": lambda: classic.logistic_regression(X, Y > 0).weights,
    "pca": lambda: classic.pca(X, 3).transform(X),
    "linear svm": lambda: classic.svm(X[:, :5], Y == 1, "linear").scores(X[:, :5]),
    "wide svm": lambda: classic.svm(np.tile(X, 2), Y, "linear", c=0.1).scores(np.tile(X, 2)),
    "rbf svm": lambda: classic.svm(X, Y, tolerance=1e-5).scores(np.tile(X, (20, 1))),
    "factorize": lambda: classic.factorize(ROWS, COLUMNS, VALUES, 2).predict(ROWS, COLUMNS),
}


@pytest.mark.parametrize("name", FITS)
def test_numpy_compiles_nothing_and_agrees_with_jax(name, compilations, monkeypatch):
    with jax.default_device(jax.devices("cpu")[0]), compilations() as seen:
        in_numpy = FITS[name]()
    assert not seen
    monkeypatch.setattr(devices, "CPU", devices.ACCELERATOR)
    with compilations() as seen:
        compiled = FITS[name]()
    assert seen
    assert compiled.dtype == in_numpy.dtype
    np.testing.assert_allclose(compiled, in_numpy, atol=1e-4 * np.abs(in_numpy).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(90, 6), (5, 6)])
def test_a_fit_keeps_the_precision_and_leaves_the_data_alone(dtype, shape):
    x, y = dtype(X[: shape[0]]), np.arange(shape[0]) % 3
    x.flags.writeable = False
    fits = classic.linear_regression(x, y), classic.logistic_regression(x, y), classic.pca(x, 2)
    floats = [leaf for leaf in jax.tree.leaves(fits) if leaf.dtype.kind == "f"]
    assert {(a.dtype, isinstance(a, jax.Array)) for a in floats} == {(x.dtype, dtype == np.float32)}


@pytest.mark.parametrize("batch", [3, 40])
def test_a_batch_is_solved_and_an_indefinite_member_gives_nan(batch):
    roots, ridge, b = (rng.normal(size=(batch, *shape)) for shape in [(4, 4), (4,), (4,)])
    matrices, ridge = roots @ roots.mT, abs(ridge)
    ridge[0] = -1e3
    with np.errstate(invalid="ignore"):
        found = linalg.batched_solver(matrices, ridge)(b)
    expected = np.linalg.solve(matrices + ridge[:, None] * np.eye(4), b[..., None])[..., 0]
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1:], expected[1:])


def test_pca_of_few_components_among_many_features():
    x = rng.normal(size=(2000, 60)) * np.linspace(1, 3, 60) + 1e6
    expected = np.linalg.eigvalsh(np.cov(x.T))[::-1][:4]
    np.testing.assert_allclose(classic.pca(x, 4).variance, expected, rtol=1e-10)


@pytest.mark.parametrize("features", [6, 2100])
def test_an_overflow_is_not_reported_as_convergence(features):
    x = np.float32(1e25 * rng.normal(size=(30, features)))
    fitted = classic.logistic_regression(x, Y[:30])
    assert not fitted.converged
    assert np.isnan(fitted.weights).all()
    assert not classic.pca(x, 2).converged


def test_a_diagonal_preconditioner_reaches_the_optimum():
    x, y = rng.normal(size=(30, 2100)), Y[:30] > 0
    fitted = classic.logistic_regression(x, y)
    errors = fitted.probabilities(x)[:, 1] - y
    assert fitted.converged
    np.testing.assert_allclose([*(errors @ x + fitted.weights), errors.sum()], 0, atol=1e-6)


def test_concurrent_fits_restore_the_blas_threads():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        list(pool.map(lambda _: classic.logistic_regression(X, Y), range(8)))
        assert threadpool_info() == before
