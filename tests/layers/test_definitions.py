"""Making layers and models: settings, parameters and errors."""

import dataclasses

import jax
import numpy as np
import pytest

import jnn
from tests.layers.cases import IMAGES, SEQUENCES, VECTORS

KEY = jax.random.key(0)


def test_a_subclass_never_runs_another_instances_code():
    class Shifted(jnn.Identity):
        by: float = 0

        def value(self, z):
            return z + self.by

    @dataclasses.dataclass(frozen=True)
    class Doubled(Shifted):
        def value(self, z):
            return 2 * z + self.by

    layers = [jnn.Identity(), Shifted(1), Shifted(2), Doubled(2)]
    assert [float(layer.apply({}, np.ones(1))[0]) for layer in layers] == [1, 2, 3, 4]
    with pytest.raises(dataclasses.FrozenInstanceError):
        layers[1].by = 5


def test_parameters_sort_in_layer_order():
    names = list(jnn.Sequential(*[jnn.LayerNorm()] * 101).children())
    assert names == sorted(names)


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [("lecun", 1 / 900), ("he", 2 / 900), ("glorot", 2 / 1350), ((-0.3, 0.3), 0.03)],
)
def test_initialisers_have_their_variance(initializer, variance):
    kernel = jnn.Conv(50, 3, initializer=initializer).init(KEY, np.ones((1, 4, 4, 100)))["kernel"]
    assert np.var(kernel) == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize(
    ("model", "shape", "count"),
    [
        (jnn.alexnet(), (227, 227, 3), "60,965,224"),
        (jnn.lenet5(), (28, 28, 1), "61,706"),
        (jnn.autoencoder(10, [6, 2]), (10,), "168"),
    ],
)
def test_parameter_counts(model, shape, count):
    assert jnn.summary(model, np.ones((1, *shape))).notes == [f"{count} parameters"]


def test_a_frozen_twin_takes_the_same_parameters():
    model = jnn.mlp([4, 2])
    twin = jnn.Sequential(jnn.Frozen(model.layers[0]), *model.layers[1:])
    params = model.init(KEY, VECTORS)
    np.testing.assert_array_equal(twin.apply(params, VECTORS), model.apply(params, VECTORS))
    assert jnn.summary(twin, VECTORS).notes == ["38 parameters, 28 of them fixed"]


def run(layer, x, init_on=None, context=None):
    return layer.apply(layer.init(KEY, x if init_on is None else init_on), x, context)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jnn.Dense(0), "features"),
        (lambda: jnn.Dense(3, initializer="xavier"), "'glorot'"),
        (lambda: jnn.Sequential(jnn.ReLU), r"write ReLU\(\)"),
        (lambda: jnn.mlp(10), r"\[64, 10\]"),
        (lambda: jnn.mlp([3, 2], "rleu"), "'relu'"),
        (lambda: jnn.Dropout(1), "less than 1"),
        (lambda: jnn.Conv(3, 3, padding="full"), "'valid'"),
        (lambda: jnn.MaxPool(2, padding=2), "less than size"),
        (lambda: run(jnn.Conv(3, 3), SEQUENCES), "height, width, channels"),
        (lambda: run(jnn.Conv(3, 3, groups=3), IMAGES), "4 input channels"),
        (lambda: run(jnn.MaxPool(8), IMAGES), "larger than its input"),
        (lambda: run(jnn.Dense(2), VECTORS, VECTORS.T), r"of shape \(5, 2\), .* needs \(6, 2\)"),
        (lambda: run(jnn.Attention(4), SEQUENCES), "head_features"),
        (lambda: run(jnn.Residual(jnn.Dense(1)), VECTORS), r"shortcut=jnn.Dense\(1\)"),
        (lambda: run(jnn.Sequential(jnn.Embedding(3, 2)), np.array([[-1]])), "from 0 to 2"),
        (lambda: run(jnn.GraphConv(2), VECTORS), "edges="),
        (lambda: run(jnn.GraphConv(2), VECTORS, None, jnn.Context(edges=[[0, 5]])), "node 5"),
        (lambda: run(jnn.LSTM(2), SEQUENCES, None, jnn.Context(mask=np.ones(5))), r"\(3, 5\)"),
        (lambda: jnn.mlp([2]).apply({"01_dense": {}}, VECTORS), "this model's init"),
    ],
)
def test_mistakes_are_refused_with_the_fix(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("name", ["lecun", "he", "glorot"])
def test_named_initializers_draw_what_jaxs_own_do(name):
    scale, mode, kind = {
        "lecun": (1, "fan_in", "normal"),
        "he": (2, "fan_in", "normal"),
        "glorot": (1, "fan_avg", "uniform"),
    }[name]
    key, own = jax.random.key(3), jax.nn.initializers.variance_scaling(scale, mode, kind)
    found = jnn.Conv(7, (3, 2), initializer=name).init(key, np.ones((1, 4, 4, 5)))["kernel"]
    # Releases of JAX multiply by the deviation in different orders.
    np.testing.assert_allclose(found, own(key, (3, 2, 5, 7), np.float32), rtol=3e-7)
