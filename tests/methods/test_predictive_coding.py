import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jnn
from jnn.methods import PredictiveCoding

rng = np.random.default_rng(0)
X, Y, KEY = rng.normal(size=(6, 4)), rng.normal(size=(6, 2)), jax.random.key(0)
MODEL, LOSS = jnn.mlp([3, 2], "tanh"), jnn.losses.squared_error


def test_equals_the_local_rule_in_numpy():
    params = jax.device_get(MODEL.init(KEY, X))
    w1, w2 = (layer["kernel"] for layer in params.values())
    z1 = X @ w1
    z2 = np.tanh(z1) @ w2
    for _ in range(7):
        e1, e2 = z1 - X @ w1, z2 - np.tanh(z1) @ w2
        z1 = z1 - 0.1 * (e1 - e2 @ w2.T / np.cosh(z1) ** 2)
        z2 = z2 - 0.1 * (e2 + 0.5 * (z2 - Y))
    e1, e2 = z1 - X @ w1, z2 - np.tanh(z1) @ w2
    found = jnn.value_and_grad(MODEL, LOSS, params, X, Y, PredictiveCoding(0.5, 7, 0.1))[1]
    np.testing.assert_allclose(found["00_dense"]["kernel"], -X.T @ e1 / 3, atol=1e-5)
    np.testing.assert_allclose(found["02_dense"]["kernel"], -np.tanh(z1).T @ e2 / 3, atol=1e-5)


def test_its_distance_from_backprop_falls_as_beta():
    block = jnn.Residual(jnn.mlp([3, 8], "tanh"))
    model = jnn.Sequential(jnn.Conv(2, 2), jnn.Tanh(), jnn.Flatten(), block, jnn.Dense(2))
    with jax.enable_x64():
        x = X.reshape(6, 2, 2, 1)
        params = jax.tree.map(lambda a: a.astype(float), model.init(KEY, x))

        def gradient(method):
            return ravel_pytree(jnn.value_and_grad(model, LOSS, params, x, Y, method)[1])[0]

        true = gradient("manual")
        gaps = [gradient(PredictiveCoding(beta, 3000)) - true for beta in (1e-3, 1e-4)]
        larger, smaller = np.linalg.norm(gaps, axis=1) / np.linalg.norm(true)
    assert smaller < 2e-3
    assert larger / smaller == pytest.approx(10, rel=0.05)


def test_a_beta_that_float32_cannot_resolve_is_refused():
    with pytest.raises(ValueError, match="raise beta to 1e-04 or more, or use float64"):
        jnn.fit(MODEL, LOSS, optax.sgd(1), X, Y, key=KEY, method=PredictiveCoding(1e-6))


def test_a_rate_that_is_too_large_is_lowered_and_the_residual_is_reported():
    method = PredictiveCoding(steps=300, rate=50.0)
    run = jnn.fit(MODEL, LOSS, optax.sgd(0.2), X, Y, key=KEY, epochs=20, method=method)
    assert run.history["residual"].max() < 0.05
    assert run.history["loss"][-1] < 0.7 * run.history["loss"][0]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MODEL, {"compute_dtype": "bfloat16"}, "cannot serve compute_dtype=bfloat16"),
        (jnn.mlp([3, 2], "sign"), {}, r"cannot serve Sign\(\) at 01_sign"),
        (jnn.mlp([3, 3, 2]), {}, "cannot cross 3 layers"),
    ],
)
def test_what_it_cannot_serve_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        jnn.fit(model, LOSS, optax.sgd(1), X, Y, key=KEY, method=PredictiveCoding(1, 2), **options)


def test_the_default_steps_grow_with_the_depth():
    model = jnn.mlp([3] * 5 + [2], "tanh")
    params = jax.tree.map(
        lambda like: np.random.default_rng(0).normal(0, 0.7, like.shape),
        jax.eval_shape(model.init, KEY, X),
    )

    def first_kernel(method):
        return jnn.value_and_grad(model, LOSS, params, X, Y, method)[1]["00_dense"]["kernel"]

    np.testing.assert_array_equal(
        first_kernel(PredictiveCoding()), first_kernel(PredictiveCoding(steps=24))
    )
