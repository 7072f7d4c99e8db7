"""Losses, metrics, layers and monitors see the real rows: all of them, and no copies."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.special import log_softmax
from sklearn import metrics

import jnn
from tests.training.task import KEY, LOSS, X, Y, assert_close, fit

STILL, SQUARED = optax.sgd(0.0), jnn.losses.squared_error
UNIT = {"kernel": np.eye(2, dtype=np.float32), "bias": np.zeros(2, np.float32)}
TARGETS = np.random.default_rng(0).normal(size=X.shape)
PARTS = np.split(np.arange(50), [16, 32, 48])


def contrastive(outputs, targets):
    return -jnp.diag(jax.nn.log_softmax(outputs @ targets.T)).mean()


def contrastive_in_numpy(rows):
    return -np.diag(log_softmax(X[rows] @ TARGETS[rows].T, 1)).mean()


def recall(outputs, y):
    return ((outputs[..., 0] > 0) & (y == 1)).sum() / (y == 1).sum()


def test_a_function_is_given_the_whole_batch():
    value, grads = jnn.value_and_grad(jnn.Dense(2), contrastive, UNIT, X, TARGETS)
    errors = np.exp(log_softmax(X @ TARGETS.T, 1)) - np.eye(50)
    assert_close(value, contrastive_in_numpy(slice(None)))
    assert_close(grads["kernel"], X.T @ errors @ TARGETS / 50)

    options = {"params": UNIT, "shuffle": False, "validation": (X, TARGETS), "epochs": 1}
    run = fit(X, TARGETS, jnn.Dense(2), contrastive, STILL, **options)
    expected = sum(len(rows) * contrastive_in_numpy(rows) for rows in PARTS) / 50
    assert_close(run.history, dict.fromkeys(["loss", "val_loss"], np.array([expected])))


def test_optaxs_losses_train_as_jnns_own():
    theirs, ours = fit(loss=optax.softmax_cross_entropy_with_integer_labels), fit()
    assert_close((theirs.params, theirs.history), (ours.params, ours.history))


def test_a_function_with_one_number_is_weighted_only_if_that_is_a_mean():
    problem = (UNIT, X, TARGETS)
    mean = jnn.evaluate(jnn.Dense(2), lambda o, t: abs(o - t).mean(), *problem, weights=1 + Y)
    assert_close(mean["loss"], metrics.mean_absolute_error(X, TARGETS, sample_weight=1 + Y))
    with pytest.raises(ValueError, match="cannot be applied to the function contrastive"):
        jnn.evaluate(jnn.Dense(2), contrastive, *problem, weights=1 + Y)
    with pytest.raises(ValueError, match="cannot be applied to the function recall"):
        jnn.evaluate(jnn.Dense(2), LOSS, UNIT, X, Y % 2, {"r": recall}, weights=1 + Y)


@pytest.mark.parametrize("form", ["arrays", "some rows", "iterable", "step by step"])
def test_a_metric_is_that_of_the_whole_data(form, monkeypatch):
    y, chosen = (
        (TARGETS[:, 0] > 0).astype(int),
        np.arange(50) % (2 if form == "some rows" else 1) == 0,
    )
    weights = chosen if form == "some rows" else None
    data = ([(X[rows], y[rows]) for rows in PARTS], None) if form == "iterable" else (X, y)
    monkeypatch.setattr("jnn.training.loop._has_convolution", lambda *_: form == "step by step")
    options = {"params": UNIT, "weights": weights, "validation": (X, y, weights), "epochs": 1}
    run = fit(*data, jnn.Dense(2), LOSS, STILL, metrics={"recall": recall}, **options)
    expected = metrics.recall_score(y[chosen], X[chosen, 0] > 0)
    assert 0 < expected < 1
    assert_close([run.history["recall"][0], run.history["val_recall"][0]], [expected] * 2)


class Centred(jnn.Dense):
    """Takes off the batch's mean."""

    def forward(self, params, x, context):
        return super().forward(params, x - x.mean(0, keepdims=True), context)


@pytest.mark.parametrize("form", ["arrays", "iterable", "step by step"])
def test_a_short_batch_is_short_for_a_layer_and_a_monitor(form, monkeypatch):
    data = ([(X[r], TARGETS[r]) for r in PARTS], None) if form == "iterable" else (X, TARGETS)
    monkeypatch.setattr("jnn.training.loop._has_convolution", lambda *_: form == "step by step")
    options = {"params": UNIT, "shuffle": False, "epochs": 2, "monitor": seen_by_a_monitor}
    run = fit(*data, Centred(2), SQUARED, STILL, **options)
    outputs = np.concatenate([X[rows] - X[rows].mean(0) for rows in PARTS])
    assert_close(run.history["loss"], np.full(2, ((outputs - TARGETS) ** 2).sum() / 100))
    assert run.monitored["size"].tolist() == [16, 16, 16, 2] * 2
    assert_close(run.monitored["x"][3], np.concatenate([X[48:], np.full((14, 2), np.nan)]))
    assert_close(jnn.predict(Centred(2), UNIT, X, batch_size=16), outputs)


def test_a_monitor_may_read_only_the_length_of_a_batch():
    assert fit(epochs=1, monitor=lambda step: len(step.y)).monitored.tolist() == [16, 16, 16, 2]


def seen_by_a_monitor(step):
    return {"size": len(step.x), "x": step.x}


def test_a_sweeps_members_see_short_batches_and_whole_data():
    options = {"metrics": {"recall": recall}, "monitor": seen_by_a_monitor, "epochs": 2}
    problem = (Centred(3), LOSS, optax.sgd(0.1), X, Y)
    member = jnn.sweep(*problem, key=KEY, seeds=2, batch_size=16, **options)[1]
    alone = jnn.fit(*problem, key=jax.random.fold_in(KEY, 1), batch_size=16, **options)
    assert_close((member.history, member.monitored), (alone.history, alone.monitored))


SIGNS = np.float32([[1, -1, 1], [-1, -1, -1], [-1, 1, -1], [1, 1, -1]])
ONE_HOT = np.float32([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]])


@pytest.mark.parametrize(
    ("model", "loss", "x", "y", "expected"),
    [
        (jnn.Sigmoid(), SQUARED, SIGNS[:, :1], SIGNS[:, 0] > 0, 1),
        (jnn.Sequential(jnn.Sigmoid()), optax.l2_loss, SIGNS[:, :1], SIGNS[:, 0] > 0, 1),
        (jnn.Identity(), SQUARED, 0.5 + SIGNS[:, :1] / 4, 0.5 + 0.4 * SIGNS[:, 0], 1),
        (jnn.Tanh(), SQUARED, SIGNS[:, :1] / 9, SIGNS[:, 0], 1),
        (jnn.Identity(), jnn.losses.sigmoid_cross_entropy, SIGNS / 9, SIGNS > 0, 1),
        (jnn.Identity(), jnn.losses.hinge, SIGNS * [1, 2, 3], SIGNS, 1),
        (jnn.Sigmoid(), SQUARED, SIGNS, SIGNS > 0, 1),
        # The third row is one-hot and alone in its batch, and its second label is missed.
        (jnn.Identity(), jnn.losses.hinge, SIGNS - 2 * np.eye(4, 3, -1) * [0, 0.6, 0], SIGNS, 0.75),
        (jnn.Identity(), LOSS, ONE_HOT - 5, ONE_HOT, 1),
        (jnn.Identity(), LOSS, ONE_HOT - 5, 0.3 + ONE_HOT / 10, 1),
    ],
)
def test_accuracy(model, loss, x, y, expected):
    named = {"error": jnn.losses.zero_one, "accuracy": jnn.losses.Accuracy()}
    found = jnn.evaluate(model, loss, {}, x, y, named, batch_size=1)
    assert (found["accuracy"], found["error"]) == (expected, 1 - expected)


def test_large_integers_keep_their_values():
    big, unit = np.full((2, 1), 3_000_000_000), {"kernel": np.ones((1, 1)), "bias": np.zeros(1)}
    model, small = jnn.Dense(1), np.zeros((2, 1))
    assert model.apply(unit, big)[0, 0] == jnn.predict(model, unit, big)[0, 0] == 3e9
    assert jnn.value_and_grad(model, SQUARED, unit, small, big)[1]["bias"][0] == -3e9
    run = fit(big, big, model, SQUARED, STILL, epochs=1, monitor=lambda step: (step.x, step.y))
    assert (np.array(run.monitored) == 3e9).all()


def test_a_frames_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0})
    run = fit(frame, validation=(frame[["b", "a"]], Y), epochs=1)
    jnn.save(tmp_path / "run", run)
    outputs = jnn.load(tmp_path / "run").predict(frame[["b", "a"]])
    assert_close(outputs, run.predict(frame.to_numpy(float)), 0)
    assert_close(run.history["val_loss"][0], LOSS(outputs, Y))
