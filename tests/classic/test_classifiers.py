import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import linear_model, svm
from sklearn.metrics import pairwise_kernels
from sklearn.preprocessing import scale

import jnn
from jnn import classic
from jnn.classic.solvers import linear_svm, one_vs_one

X, Y = jnn.data.blobs(60, spread=0.6)
LEARNERS = [classic.perceptron, classic.logistic_regression, classic.svm]


def logistic_objective(x, y, w, b):
    scores = x @ np.asarray(w, float).reshape(x.shape[1], -1) + np.ravel(b)
    scores = np.column_stack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    labels = np.unique(y, return_inverse=True)[1]
    return -log_softmax(scores, 1)[np.arange(len(y)), labels].sum() + 0.5 * np.sum(np.square(w))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logistic_regression_reaches_the_optimum_on_unscaled_data(real_data, dtype):
    x, y = real_data
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    fitted = classic.logistic_regression(dtype(x), y)
    best = logistic_objective(x, y, peer.coef_.T, peer.intercept_)
    assert fitted.converged
    assert logistic_objective(x, y, fitted.weights, fitted.bias) == pytest.approx(best, rel=1e-4)
    assert (fitted.predict(x) == peer.predict(x)).mean() >= 0.99
    np.testing.assert_allclose(fitted.probabilities(x), peer.predict_proba(x), atol=0.01)


def test_softmax_regression_converges_on_rare_features_of_any_scale():
    rng = np.random.default_rng(0)
    x = rng.random((1000, 40)) * (rng.random((1000, 40)) < 0.02)
    y = (x / x.std(0) @ rng.normal(size=(40, 6)) + rng.gumbel(size=(1000, 6))).argmax(1)
    x *= np.logspace(-2, 4, 40)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    fitted = classic.logistic_regression(x, y, max_iterations=1000)
    best = logistic_objective(x, y, peer.coef_.T, peer.intercept_)
    assert fitted.converged
    assert logistic_objective(x, y, fitted.weights, fitted.bias) == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("weights", ["balanced", {0: 5.0}])
def test_class_weights(weights):
    x, y = np.float64(X), Y > 0
    peer = linear_model.LogisticRegression(class_weight=weights, tol=1e-10)
    peer.fit(x, y, sample_weight=np.full(len(x), 2.0))  # which is c = 2
    np.testing.assert_allclose(
        classic.logistic_regression(x, y, 2, weights).weights, peer.coef_[0], 1e-4
    )
    peer = svm.SVC(class_weight=weights, tol=1e-8).fit(x, y)
    found = classic.svm(x, y, class_weights=weights).scores(x)
    np.testing.assert_allclose(found, peer.decision_function(x), atol=1e-3)


def test_running_out_of_steps_is_reported():
    assert not classic.logistic_regression(X, Y, max_iterations=2).converged
    assert not classic.svm(*jnn.data.spirals(900, noise=0.2), c=100, max_rounds=1).converged


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_an_svm_reaches_libsvms_objective(real_data, kernel):
    x, y = scale(real_data[0]), real_data[1]
    peer = svm.SVC(kernel=kernel, tol=1e-7, coef0=1, decision_function_shape="ovo").fit(x, y)
    fitted = classic.svm(x, y, kernel, offset=int(kernel == "poly"))
    assert fitted.converged
    assert (fitted.predict(x) == peer.predict(x)).mean() >= 0.99
    sign = 1 if len(fitted.classes) == 2 else -1
    np.testing.assert_allclose(fitted.scores(x), sign * peer.decision_function(x), atol=5e-3)

    y = y == y[0]
    peer, fitted = peer.fit(x, y), classic.svm(x, y, kernel, offset=int(kernel == "poly"))
    gamma = 1 / (x.shape[1] * x.var())
    squares = ((x[:, None] - x[None]) ** 2).sum(2) if kernel == "rbf" else 0
    k = {"linear": x @ x.T, "poly": (gamma * x @ x.T + 1) ** 3, "rbf": np.exp(-gamma * squares)}[
        kernel
    ]

    def dual(beta, rows):
        return abs(beta).sum() - 0.5 * beta @ k[np.ix_(rows, rows)] @ beta

    best = dual(peer.dual_coef_[0], peer.support_)
    assert dual(fitted.coefficients, fitted.support) == pytest.approx(best, rel=1e-4)
    assert abs(fitted.coefficients.sum()) < 1e-4


def test_a_linear_svm_needs_no_scaling(real_data):
    # libsvm takes minutes here. Any feasible dual value lies below the optimum, and so proves it.
    x, y = real_data[0], np.where(real_data[1] == real_data[1][-1], 1, -1)
    fitted = classic.svm(x, y, "linear")
    primal = 0.5 * fitted.weights @ fitted.weights + np.maximum(0, 1 - y * fitted.scores(x)).sum()
    alpha = fitted.coefficients * y[fitted.support]
    dual = alpha.sum() - 0.5 * np.sum(
        (fitted.coefficients @ (fitted.support_vectors - x.mean(0))) ** 2
    )
    assert fitted.converged
    assert 0 < alpha.min() <= alpha.max() <= 1 + 1e-9
    assert primal == pytest.approx(dual, rel=1e-5)


@pytest.mark.parametrize(("rows", "spread"), [(900, 0), (1500, 0), (1500, 3)])
def test_a_linear_svm_on_many_features_closes_the_duality_gap(rows, spread, monkeypatch):
    # Even features suit the optimising of pairs, and those across six powers of ten defeat it.
    monkeypatch.setattr(one_vs_one, "can_use_numpy", lambda: False)
    by_newton, solve = [], linear_svm._by_interior_point
    monkeypatch.setattr(
        linear_svm, "_by_interior_point", lambda *a: by_newton.append(1) or solve(*a)
    )
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], rows)
    x = 0.1 * (rng.normal(size=(rows, 600)) + 0.1 * y[:, None]) + 5
    x = (x * np.logspace(-spread, spread, 600)).astype(np.float32)
    fitted, wide = classic.svm(x, y, "linear"), x - x.mean(0, float)
    w = fitted.weights.astype(float)
    primal = 0.5 * w @ w + np.maximum(0, 1 - y * fitted.scores(x.astype(float))).sum()
    beta = fitted.coefficients.astype(float)
    dual = abs(beta).sum() - 0.5 * np.sum((beta @ wide[fitted.support]) ** 2)
    assert fitted.converged
    assert bool(by_newton) == bool(spread)
    assert primal == pytest.approx(dual, rel=1e-3)


def awkward_problem(rng):
    """Random sizes and balance, with duplicate rows, some of them in both classes."""
    rows, features = rng.integers(2, 200), rng.choice([8, 20, 150])
    y = np.append([-1, 1], rng.choice([-1, 1], rows, p=[share := rng.uniform(0.1, 0.9), 1 - share]))
    x = rng.normal(size=(len(y), features)) + rng.uniform(0, 1) * y[:, None] + 3
    copies = rng.integers(len(y), size=rng.choice([0, 10]))
    return np.vstack([x, x[copies]]), np.append(y, y[copies] * rng.choice([1, 1, -1], len(copies)))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_what_the_active_set_method_returns_has_no_duality_gap(kernel):
    rng, finished = np.random.default_rng(0), 0
    for _ in range(40):
        (x, y), c = awkward_problem(rng), 10 ** rng.uniform(-4, 1)
        function = classic.svm(x[:2], y[:2], kernel).kernel
        found = one_vs_one.solve_active_set(x, 1.0 * y, np.full(len(y), c), function, 1e-6, 100)
        if found:
            (beta, bias, converged), _ = found
            options = {"gamma": function.gamma, "coef0": 0, "filter_params": True}
            sums = pairwise_kernels(x, metric=kernel, **options) @ beta
            primal = 0.5 * beta @ sums + c * np.maximum(0, 1 - y * (sums + bias)).sum()
            assert converged
            assert 0 <= (beta * y).min() <= (beta * y).max() <= c
            assert abs(beta.sum()) < 1e-9 * c
            assert primal == pytest.approx(beta @ y - 0.5 * beta @ sums, abs=1e-6 * c * len(y))
            finished += 1
    assert finished >= 30


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_without_free_rows_the_bias_is_the_middle_of_its_range(kernel):
    x, y = np.random.default_rng(0).normal(size=(40, 10)), np.arange(40) % 2
    peer, fitted = svm.SVC(C=1e-3, kernel=kernel).fit(x, y), classic.svm(x, y, kernel, 1e-3)
    assert (abs(fitted.coefficients) == 1e-3).all()
    assert fitted.bias == pytest.approx(peer.intercept_[0], abs=1e-7)


def test_pairs_that_the_active_set_method_gives_up_keep_their_places(monkeypatch):
    x, y = np.float64(np.tile(X, 4)), np.minimum(np.arange(len(X)) % 7, 3)
    expected, solve = classic.svm(x, y).scores(x), one_vs_one.solve_active_set
    monkeypatch.setattr(
        one_vs_one, "solve_active_set", lambda x, *a: solve(x, *a) if len(x) < 33 else None
    )
    np.testing.assert_allclose(classic.svm(x, y).scores(x), expected, atol=1e-3)


def test_decomposition_reaches_libsvms_scores():
    x, y = jnn.data.spirals(1400, noise=0.1)
    peer = svm.SVC(tol=1e-7, gamma=5).fit(x, y)
    found = classic.svm(x, y, gamma=5).scores(x)
    np.testing.assert_allclose(found, peer.decision_function(x), atol=5e-3)


def laplacian(a, b):
    return jnp.exp(-abs(a[:, None] - b[None]).sum(2))


def test_a_users_kernel(tmp_path):
    peer = svm.SVC(kernel=lambda a, b: np.asarray(laplacian(a, b)), tol=1e-7).fit(X, Y == 1)
    jnn.save(tmp_path / "svm", classic.svm(X, Y == 1, laplacian))
    found = jnn.load(tmp_path / "svm", types=[laplacian]).scores(X)
    np.testing.assert_allclose(found, peer.decision_function(X), atol=1e-3)


def test_the_dual_solver_needs_no_square_matrix():
    from jnn.classic.solvers.smo import solve_dual

    kernel, rows = classic.svm(X, Y).kernel, np.zeros(100_000, np.float32)
    compiled = solve_dual.lower(
        np.zeros((len(rows), 2), np.float32), rows, rows, kernel, 1e-3, 9
    ).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 1000 * len(rows)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    "names", [["ü", "b", "a"], [30, -1, 2**40], [0.5, 1.5, 2.5], [True, False, False]]
)
def test_labels_come_back_as_given_also_from_a_file(learner, names, tmp_path):
    x, y = jnn.data.blobs(60, spread=0.1)
    labels = np.array(names)[y]
    jnn.save(tmp_path / "model", learner(x, labels))
    np.testing.assert_array_equal(jnn.load(tmp_path / "model").predict(x), labels, strict=True)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_fitted_model_is_a_pytree(learner):
    fitted = learner(X, Y)
    np.testing.assert_array_equal(jax.jit(lambda m, x: m.predict(x))(fitted, X), fitted.predict(X))


@pytest.mark.parametrize("learner", [*LEARNERS, classic.linear_regression])
def test_bad_input(learner):
    cases = [
        (np.where(X > 1, np.nan, X), Y, "x holds NaN"),
        (X[:0], Y[:0], "no rows"),
        (X, Y[1:], "60 rows"),
    ]
    cases += [
        (X, Y * np.nan, "y holds NaN"),
        *[(X, Y * 0, "only the class")] * (learner in LEARNERS),
    ]
    for x, y, message in cases:
        with pytest.raises(ValueError, match=message):
            learner(x, y)
    with pytest.raises(ValueError, match="takes 2 features"):
        learner(X, Y).predict(X[:, :1])


def test_logistic_regression_is_a_stationary_point_of_its_network():
    model, params = classic.logistic_regression(X, Y, c=2).as_network()
    loss = jnn.losses.softmax_cross_entropy
    _, gradients = jnn.value_and_grad(model, loss, params, X, Y, "manual", l2=1 / (2 * len(X)))
    assert max(abs(leaf).max() for leaf in jax.tree.leaves(gradients)) < 1e-4


def test_figures_show_labels_as_text(tmp_path):
    x, y = jnn.data.blobs(40, 2)
    labels = np.array(["$a^^$", "_b"])[y]
    regions = jnn.plot.decision_regions(classic.svm(x, labels, "linear"), x, labels)
    regions.savefig(tmp_path / "regions.png")
    assert [t.get_text().strip() for t in regions.axes[0].get_legend().texts] == [
        "$a^^$",
        "_b",
        "support vector",
    ]
    fitted = classic.perceptron(x, y, path=True)
    assert len(jnn.plot.perceptron_path(fitted, x, y).axes[0].lines) == len(fitted.path) - 1
