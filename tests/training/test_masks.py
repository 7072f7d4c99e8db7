"""Padded steps count in no loss, gradient or metric."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

import jnn
from tests.training.task import KEY, LOSS, assert_close, fit

random = np.random.default_rng(0)
X, Y = random.normal(size=(5, 4, 2)), random.integers(3, size=(5, 4))
MASK = np.arange(4) < np.array([[4], [1], [3], [2], [3]])
MODEL = jnn.Sequential(jnn.RNN(3), jnn.Dense(3))
PARAMS = MODEL.init(KEY, X)
HOLES = np.where(MASK[..., None], X, np.nan), np.where(MASK, Y, -100)


class Steps(jnn.Loss):
    reduce: str

    def per_example(self, outputs, targets):
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs, targets)
        return getattr(losses, self.reduce)(1)


def step_losses(logits):
    return -np.take_along_axis(log_softmax(logits, -1), Y[..., None], -1)[..., 0]


@pytest.mark.parametrize("method", ["manual", "autodiff"])
def test_the_gradient_is_that_of_the_sequences_cut_to_length(method):
    def of_cut_sequences(params):
        cut = [(X[None, i, :n], Y[None, i, :n]) for i, n in enumerate(MASK.sum(1))]
        return sum(LOSS(MODEL.apply(params, x), y) for x, y in cut) / 5

    found = jnn.value_and_grad(MODEL, LOSS, PARAMS, *HOLES, method, context=jnn.Context(mask=MASK))
    assert_close(found, jax.jit(jax.value_and_grad(of_cut_sequences))(PARAMS))


@pytest.mark.parametrize(
    ("loss", "averages"),
    [
        (LOSS, False),
        (Steps("sum"), False),
        (Steps("mean"), True),
        (optax.softmax_cross_entropy_with_integer_labels, False),
        (lambda o, y: optax.softmax_cross_entropy_with_integer_labels(o, y).mean(), True),
    ],
)
@given(st.lists(st.integers(0, 4), min_size=5, max_size=5).filter(any))
def test_a_sum_over_steps_stays_a_sum_and_a_mean_a_mean(loss, averages, lengths):
    logits, weights = np.dstack([X, X.sum(2)]), np.arange(1, 6)
    mask = np.arange(4) < np.array(lengths)[:, None]
    options = {"context": jnn.Context(mask=mask), "weights": weights, "batch_size": 3}
    found = jnn.evaluate(jnn.Identity(), loss, {}, logits, Y - 9 * ~mask, ["accuracy"], **options)
    shares = mask * weights[:, None]
    total = (step_losses(logits) * shares).sum() / (shares if averages else weights).sum()
    accuracy = np.average(logits.argmax(2) == Y, weights=shares)
    assert_close(found, {"loss": total, "accuracy": accuracy})


@pytest.mark.parametrize("streamed", [False, True])
def test_fit_and_a_metric_of_the_whole_data(streamed):
    def spread(outputs, y):
        return jnp.std(outputs.max(-1) - y)

    batches = [(*(a[rows] for a in HOLES), None, MASK[rows]) for rows in (slice(3), slice(3, 5))]
    options = {} if streamed else {"context": jnn.Context(mask=MASK), "batch_size": 3}
    options |= {"validation": (*HOLES, None, MASK), "metrics": {"spread": spread}, "epochs": 1}
    data = (batches, None) if streamed else HOLES
    run = fit(*data, MODEL, LOSS, optax.sgd(0.0), params=PARAMS, **options)
    logits = np.asarray(MODEL.apply(PARAMS, X))
    expected = step_losses(logits)[MASK].sum() / 5, np.std((logits.max(2) - Y)[MASK])
    assert_close(tuple(values[0] for values in run.history.values()), expected * 2)


def test_a_metric_of_one_class_is_masked_and_one_of_whole_sequences_refused():
    def recall(outputs, y):
        return ((outputs.argmax(-1) == 7) & (y == 7)).sum() / (y == 7).sum()

    def exact(outputs, y):
        return (outputs.argmax(-1) == y).all(1).mean()

    guesses = np.where(X[..., 0] > 0, 7, 0)
    problem = (jnn.Identity(), LOSS, {}, np.eye(9)[guesses], Y + 6)
    found = jnn.evaluate(*problem, {"recall": recall}, context=jnn.Context(mask=MASK))
    assert_close(found["recall"], (guesses[MASK & (Y == 1)] == 7).mean())
    with pytest.raises(ValueError, match="mask cannot be applied to the function exact"):
        jnn.evaluate(*problem, {"exact": exact}, context=jnn.Context(mask=MASK))


def test_an_axis_that_is_only_as_long_as_time_is_not_masked():
    model = jnn.Sequential(jnn.RNN(3, last_only=True), jnn.Dense(4))
    params, context, targets = model.init(KEY, X), jnn.Context(mask=MASK), X[..., 0]
    found = jnn.evaluate(model, jnn.losses.squared_error, params, X, targets, context=context)
    assert_close(found["loss"], ((model.apply(params, X, context) - targets) ** 2).sum() / 10)


def test_a_loss_that_joins_the_steps_is_refused_unless_it_handles_padding():
    class Worst(Steps):
        handles_padding = True

    problem, context = (PARAMS, X, Y), jnn.Context(mask=MASK)
    with pytest.raises(ValueError, match="handles_padding"):
        jnn.evaluate(MODEL, Steps("max"), *problem, context=context)
    expected = step_losses(MODEL.apply(PARAMS, X, context)).max(1).mean()
    assert_close(jnn.evaluate(MODEL, Worst("max"), *problem, context=context)["loss"], expected)


@pytest.mark.parametrize(
    ("mask", "y", "message"),
    [
        (MASK[:, :3], Y, r"shape \(batch, time\)"),
        (MASK[:, 0], Y, "use weights="),
        (MASK & False, Y, "no real step"),
        (MASK, Y - 1, "from 0 to 2"),
    ],
)
def test_mistakes_are_refused(mask, y, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, jnn.Dense(3), context=jnn.Context(mask=mask))
