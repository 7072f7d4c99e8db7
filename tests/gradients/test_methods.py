import jax
import numpy as np
import optax
import pytest

import jnn

rng = np.random.default_rng(0)
X, Y, KEY = rng.normal(size=(6, 4)), rng.normal(size=(6, 2)), jax.random.key(0)
SQUARED = jnn.losses.squared_error


@pytest.mark.parametrize("method", ["manual", "autodiff"])
def test_both_methods_equal_backprop_written_out_in_numpy(method):
    model = jnn.mlp([3, 2], "sigmoid")
    params = jax.tree.map(lambda a: np.asarray(a) + 0.1, model.init(KEY, X))
    (b1, w1), (b2, w2) = (layer.values() for layer in params.values())
    hidden = 1 / (1 + np.exp(-(X @ w1 + b1)))
    error = hidden @ w2 + b2 - Y
    delta = error @ w2.T * hidden * (1 - hidden)
    penalty = 0.15 * ((w1**2).sum() + (w2**2).sum())
    expected = [
        delta.mean(0),
        X.T @ delta / 6 + 0.3 * w1,
        error.mean(0),
        hidden.T @ error / 6 + 0.3 * w2,
    ]

    value, grads = jnn.value_and_grad(model, SQUARED, params, X, Y, method, l2=0.3)
    assert float(value) == pytest.approx((error**2).sum() / 12 + penalty, rel=1e-5)
    for found, wanted in zip(jax.tree.leaves(grads), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_a_surrogate_is_followed_by_default():
    model = jnn.mlp([3, 2], "sign")
    problem = (model, SQUARED, model.init(KEY, X), X, Y)
    assert jnn.value_and_grad(*problem)[1]["00_dense"]["kernel"].any()
    assert not jnn.value_and_grad(*problem, "autodiff")[1]["00_dense"]["kernel"].any()


@pytest.mark.parametrize("method", ["manual", "autodiff"])
def test_fixed_parameters_get_no_gradient_and_no_penalty(method):
    class FixedKernel(jnn.Dense):
        fixed = ("kernel",)

    model = jnn.Sequential(FixedKernel(3), jnn.Frozen(jnn.Dense(2)))
    problem = (model, SQUARED, model.init(KEY, X), X, Y, method)
    value, grads = jnn.value_and_grad(*problem, l2=1)
    assert [bool(g.any()) for g in jax.tree.leaves(grads)] == [True, False, False, False]
    assert value == jnn.value_and_grad(*problem)[0]


def test_without_a_backward_only_autodiff_works():
    model = jnn.Sequential(jnn.Dense(2), Sine())
    params = model.init(KEY, X)
    value, _ = jnn.value_and_grad(model, lambda a, b: optax.l2_loss(a, b).mean(), params, X, Y)
    assert 2 * value == pytest.approx(jnn.value_and_grad(model, SQUARED, params, X, Y)[0])
    with pytest.raises(NotImplementedError, match="Sine has no hand-written backward"):
        jnn.value_and_grad(model, SQUARED, params, X, Y, "manual")


def test_labels_are_checked():
    model = jnn.Dense(2)
    with pytest.raises(ValueError, match="from 0 to 1"):
        jnn.value_and_grad(model, jnn.losses.hinge, model.init(KEY, X), X, np.arange(6))


def test_signals_are_those_of_the_chain_rule():
    model = jnn.mlp([3, 2], "tanh")
    params = model.init(KEY, X)
    found = jnn.signals(model, SQUARED, params, X, Y)
    assert found.paths == ("00_dense", "01_tanh", "02_dense")
    _, hidden, outputs = map(np.asarray, found.activations)
    np.testing.assert_allclose(found.deltas[2], (outputs - Y) / 6, atol=1e-6)
    np.testing.assert_allclose(found.deltas[0], found.deltas[1] * (1 - hidden**2), atol=1e-6)
    grads = jnn.value_and_grad(model, SQUARED, params, X, Y)[1]
    np.testing.assert_allclose(found.gradient_norms[0], optax.tree.norm(grads["00_dense"]), 1e-5)
    assert found.gradient_norms[1] is None
    assert len(jnn.plot.signals(found).axes) == 3


def test_alignment_under_jit():
    class Backwards(jnn.Identity):
        surrogate = True

        def slope(self, z, a):
            return -3.0

    model = jnn.mlp([3, 2], Backwards())
    found = jax.jit(jnn.alignment)(model, SQUARED, model.init(KEY, X), X, Y)
    assert found.paths == ("00_dense", "02_dense")
    np.testing.assert_allclose(found.angles, [180, 0], atol=1e-3)
    np.testing.assert_allclose(found.norm_ratios, [3, 1], rtol=1e-5)


def test_comparison_sees_rounding_and_a_wrong_backward():
    class Halved(jnn.Identity):
        def slope(self, z, a):
            return 0.5

    model = jnn.mlp([2], output=Halved())
    found = jnn.compare_methods(model, SQUARED, model.init(KEY, X), X, Y, repeats=1)
    assert 0 < found.autodiff.error < 1e-6
    assert found.manual.error == pytest.approx(0.5)
    assert found.manual.memory >= 40
    assert "error against float64" in str(found)


class Sine(jnn.Layer):
    def forward(self, params, x, context):
        return jax.numpy.sin(x), "not an array"


class Reversal(jnn.Layer):
    def forward(self, params, x, context):
        return x, None

    def backward(self, params, saved, delta):
        return {}, -delta


class Chain(jnn.Layer):
    """A container that has no backward, and keeps its layers in a tuple."""

    parts: tuple

    def forward(self, params, x, context):
        for part in self.parts:
            x = part.apply({}, x)
        return x, None


class Halving(jnn.Layer):
    """A container with a backward, around a layer that may have none."""

    inner: jnn.Layer

    def forward(self, params, x, context):
        return self.inner.forward({}, x, context)

    def backward(self, params, saved, delta):
        return self.inner.backward({}, saved, delta / 2)


class Cubed(jnn.Tanh):
    """The slope that it inherits is not its own."""

    def value(self, z):
        return z**3


@pytest.mark.parametrize(
    ("layers", "output", "slope"),
    [
        (
            (Sine(), jnn.Sign(0.7)),
            lambda z: np.sign(np.sin(z)),
            lambda z: np.cos(z) * (abs(np.sin(z)) <= 0.7),
        ),
        ((Cubed(), jnn.Sign()), np.sign, lambda z: 3 * z**2 * (abs(z) <= 1)),
        ((Chain((jnn.Sign(),)),), np.sign, lambda z: abs(z) <= 1),
        ((jnn.Sign(),), np.sign, lambda z: abs(z) <= 1),
        ((Halving(Sine()),), np.sin, lambda z: np.cos(z) / 2),
        ((Reversal(),), lambda z: z, lambda z: -1),
    ],
)
@pytest.mark.parametrize("loss", [SQUARED, optax.l2_loss])
def test_by_default_own_backwards_are_followed_and_autodiff_does_the_rest(
    layers, output, slope, loss
):
    model = jnn.Sequential(jnn.Dense(2), *layers)
    params = model.init(KEY, X)
    z = X @ np.asarray(params["00_dense"]["kernel"])
    found = jnn.value_and_grad(model, loss, params, X, Y)[1]["00_dense"]["kernel"]
    np.testing.assert_allclose(found, X.T @ ((output(z) - Y) * slope(z)) / 6, atol=1e-5)


def test_by_default_a_loss_of_ones_own_gives_its_backward():
    class Clipped(jnn.losses.SquaredError):
        def backward(self, outputs, targets):
            return (outputs - targets).clip(-0.1, 0.1)

    zeros = {"kernel": np.zeros((4, 2)), "bias": np.zeros(2)}
    found = jnn.value_and_grad(jnn.Dense(2), Clipped(), zeros, X, Y)[1]["bias"]
    np.testing.assert_allclose(found, -Y.clip(-0.1, 0.1).mean(0), atol=1e-6)


def test_targets_that_are_missing_or_would_broadcast_are_refused():
    model, params = jnn.Dense(2), {"kernel": np.ones((4, 2)), "bias": np.ones(2)}
    with pytest.raises(ValueError, match="a row for each of the 6 outputs"):
        jnn.value_and_grad(model, lambda o, t: ((o - t) ** 2).mean(), params, X, Y[:1])
    with pytest.raises(ValueError, match="needs the targets y"):
        jnn.value_and_grad(model, SQUARED, params, X, None)
