"""Data as users have it: frames, mixed precisions, and labels that tracing hides."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jnn
from jnn import classic
from jnn.core import memory

X, Y = jnn.data.blobs(60, classes=2, spread=0.1)
FRAME = pd.DataFrame({"$u^^$": X[:, 0], "v": X[:, 1], "flag": np.arange(60) % 3 == 0})
TRACEABLE = [classic.perceptron, classic.logistic_regression]


@pytest.mark.parametrize(
    "fit",
    [*TRACEABLE, classic.svm, classic.linear_regression, lambda x, y: classic.pca(x, 2)],
)
def test_columns_are_matched_by_name_also_from_a_file(fit, tmp_path):
    jnn.save(tmp_path / "model", fit(FRAME, pd.Series(Y)))
    fitted, values = jnn.load(tmp_path / "model"), FRAME.to_numpy(np.float32)
    expected = fit(values, Y).predict(values)
    np.testing.assert_array_equal(fitted.predict(FRAME.iloc[:, ::-1]), expected)
    np.testing.assert_array_equal(fitted.predict(values), expected)
    with pytest.raises(ValueError, match="lacks the column 'v'"):
        fitted.predict(FRAME.rename(columns={"v": "w"}))


def test_a_frame_goes_through_split_and_standardizer():
    names = pd.Series(np.array(["east", "west"])[Y])
    (x, y), (_, held) = jnn.data.split(FRAME, names)
    assert sorted(held) == ["east"] * 6 + ["west"] * 6
    assert (classic.svm(x, y).predict(x) == y).all()
    scale = jnn.data.standardizer(FRAME)
    np.testing.assert_array_equal(scale(FRAME.iloc[:, ::-1]), scale(FRAME))
    np.testing.assert_allclose(scale(FRAME.iloc[0, ::-1]), scale(FRAME)[0], 1e-5)


def test_stratifying_on_request_keeps_every_class_for_training():
    y = np.array([0, 1, 2, 3, 4, 5, 6, 6, 6, 6])
    (_, kept), _ = jnn.data.split(y, y, 0.5, stratify=True)
    assert set(kept) == set(y)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, jax.numpy.int32])
def test_narrow_features_do_not_round_the_targets(dtype):
    for y in (1e9 + np.arange(4.0), 10**12 + np.arange(4)):
        fitted = classic.linear_regression(dtype(np.arange(4)), y)
        assert (fitted.weights[0], fitted.bias) == pytest.approx((1, y[0]), rel=1e-12)


def test_large_integers_of_jax_keep_their_digits():
    x = jax.numpy.asarray(2**30 + np.arange(4))
    assert classic.linear_regression(x, np.arange(4)).weights[0] == pytest.approx(1)


def test_the_standardizer_tells_rounding_from_variation():
    assert jnn.data.standardizer([[0.3], [0.1 + 0.2]])([[0.31]]) == pytest.approx(0.01)
    for x in (1e-20 * np.array([1.0, 2]), 1e9 + np.array([0, 1e-3]), np.float32([1e7, 1e7 + 11])):
        np.testing.assert_allclose(jnn.data.standardizer(x)(x), [-1, 1], rtol=1e-3)


@pytest.mark.parametrize("learner", TRACEABLE)
def test_traced_labels_come_back_as_given_and_bad_ones_give_nan(learner):
    fit_and_predict = jax.jit(jax.vmap(lambda x, y: (f := learner(x, y), f.predict(X))))
    three = np.where(np.arange(60) == 0, 7, Y)
    labels = np.stack([Y + 1, Y, -5 - Y, three, Y])
    fitted, predicted = fit_and_predict(np.stack([X, X, X, X, np.where(X > 1, np.nan, X)]), labels)
    np.testing.assert_array_equal(predicted[:3], labels[:3])
    assert fitted.converged.tolist() == [True, True, True, False, False]
    assert np.isnan(fitted.weights[3:]).all()
    assert not np.isin(predicted[3:], labels).any()


def test_class_weights_name_traced_labels():
    def weights(y):
        return classic.logistic_regression(X, y, class_weights={2: 9.0}).weights

    traced = jax.jit(weights)
    np.testing.assert_allclose(traced(Y + 1), weights(Y + 1), rtol=1e-2)
    assert np.isnan(traced(Y)).all()


def test_labels_that_jax_would_change_are_refused_under_jit():
    with pytest.raises(TypeError, match="cannot hold labels such as 1099511627776"):
        jax.jit(classic.perceptron(X, Y.astype(np.int64) * 2**40).predict)(X)


def test_too_many_classes_for_memory_are_refused_before_any_work(monkeypatch, compilations):
    monkeypatch.setattr(memory, "free_bytes", lambda on_host: 4e9)
    y = np.arange(5000) % 500
    with compilations() as seen, pytest.raises(MemoryError, match="124,750 pairs of 500 classes"):
        classic.svm(np.float64(y), y)
    assert not seen


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: classic.svm(X, Y, degree=2), "'rbf' has no degree"),
        (lambda: classic.svm(X, Y, offset=1), "'rbf' has no offset"),
        (lambda: classic.svm(X, Y, "linear", gamma=2), "'linear' has no gamma"),
        (lambda: classic.svm(X, np.where(Y, np.nan, 1).astype(object)), "missing value"),
        (lambda: classic.perceptron(X, Y, start=(X[0], 0), key=jax.random.key(0)), "start or key"),
        (lambda: classic.threshold_unit([2**24], 2**24 + 1), "adds exactly"),
        (lambda: classic.NOT().run([[1]], start=0.5), "start must be 0 or 1"),
    ],
)
def test_what_cannot_be_used_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def region_at(figure, point):
    (image,) = figure.axes[0].images
    left, right, bottom, top = image.get_extent()
    column, row = (point - [left, bottom]) / [right - left, top - bottom] * 299
    return image.get_array()[round(row), round(column)]


def test_regions_of_a_net_that_ends_in_a_sigmoid():
    run = jnn.fit(
        jnn.Sequential(jnn.Dense(1), jnn.Sigmoid()), jnn.losses.squared_error, optax.adam(0.3),
        X, np.float32(Y), key=jax.random.key(0), epochs=30,
    )  # fmt: skip
    figure = jnn.plot.decision_regions(run, X, Y)
    assert [region_at(figure, X[label == Y][0]) for label in (0, 1)] == [0, 1]


def test_regions_follow_column_names_and_the_models_classes(tmp_path):
    x, y = jnn.data.blobs(60, spread=0.1)
    frame = pd.DataFrame(np.float64(x) + 1e9, columns=["$u^^$", "v"])
    figure = jnn.plot.decision_regions(classic.svm(frame, y), frame[y > 0].iloc[:, ::-1], y[y > 0])
    figure.savefig(tmp_path / "regions.png")
    assert figure.axes[0].get_xlabel() == "$u^^$"
    assert [region_at(figure, frame[y == label].to_numpy()[0]) for label in (1, 2)] == [1, 2]
