import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jnn
from jnn.methods import DirectFeedbackAlignment, FeedbackAlignment, PredictiveCoding, SignSymmetry
from jnn.methods.base import initial_method_state

rng = np.random.default_rng(0)
X, Y, KEY = rng.normal(size=(6, 4)), rng.uniform(size=(6, 2)), jax.random.key(0)
LOSS = jnn.losses.squared_error
METHODS = [FeedbackAlignment(), SignSymmetry(), DirectFeedbackAlignment()]


def signs(w):
    return np.sign(w) * np.sqrt((w**2).mean())


def solved(method, model, x, y, **options):
    """The parameters, the method's state and its gradient, in NumPy."""
    params = model.init(KEY, x)
    found = jnn.value_and_grad(model, LOSS, params, x, y, method, key=KEY, **options)[1]
    return jax.device_get((params, initial_method_state(method, KEY, model, params, x), found))


class Tanh(jnn.Layer):
    """It has no backward."""

    def forward(self, params, x, context):
        return jnp.tanh(x), None


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_equals_the_papers_rule_in_numpy(method):
    layers = jnn.Dense(5), Tanh(), jnn.Dense(3), jnn.Tanh(), jnn.Dense(2), jnn.Sigmoid()
    params, state, found = solved(method, jnn.Sequential(*layers), X, Y)
    w1, w2, w3 = (layer["kernel"] for layer in params.values())
    a1 = np.tanh(X @ w1)
    a2 = np.tanh(a1 @ w2)
    out = 1 / (1 + np.exp(-a2 @ w3))
    e = (out - Y) * out * (1 - out) / 6
    b2, b3 = (state["02_dense"], state["04_dense"]) if state else (signs(w2), signs(w3))
    d2 = e @ b3.T * (1 - a2**2)
    d1 = (e if method == DirectFeedbackAlignment() else d2) @ b2.T * (1 - a1**2)
    for layer, a, d in zip(found.values(), (X, a1, a2), (d1, d2, e), strict=True):
        np.testing.assert_allclose(layer["kernel"], a.T @ d, atol=1e-6)
        np.testing.assert_allclose(layer["bias"], d.sum(0), atol=1e-6)
    assert abs(np.corrcoef(b3.ravel(), w3.ravel())[0, 1]) < 0.99


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_convolutions_pass_delta_through_the_feedback(method):
    x, y = (rng.normal(size=shape).astype(np.float32) for shape in ((3, 6, 6, 2), (3, 3, 3, 4)))
    model = jnn.Sequential(jnn.Conv(4, 3), jnn.Frozen(jnn.Conv(4, 3, stride=2, groups=2)))
    params, state, found = solved(method, model, x, y)

    def conv(x, kernel, stride=1, groups=1):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, 2 * [stride], "SAME", None, None, layout, groups)

    a, to_kernel = jax.vjp(lambda kernel: conv(x, kernel), params["00_conv"]["kernel"])
    e = (conv(a, params["01_conv"]["kernel"], 2, 2) - y) / 3
    b = state["01_conv"] if state else signs(params["01_conv"]["kernel"])
    if method == DirectFeedbackAlignment():
        d = (e.reshape(3, -1) @ b.T).reshape(a.shape)
    else:
        (d,) = jax.vjp(lambda a: conv(a, b, 2, 2), a)[1](e)
    np.testing.assert_allclose(found["00_conv"]["kernel"], to_kernel(d)[0], atol=1e-4)
    assert not found["01_conv"]["kernel"].any()


def test_feedback_that_equals_the_kernels_is_backprop_in_any_nesting():
    block = jnn.Residual(jnn.mlp([3, 5], "gelu"), jnn.Dense(5))
    model = jnn.Sequential(jnn.LayerNorm(), jnn.Dense(4), block, jnn.Dropout(0.3), jnn.Dense(2))
    params = model.init(KEY, X)
    state = {
        "01_dense": params["01_dense"]["kernel"],
        "02_residual/body/00_dense": params["02_residual"]["body"]["00_dense"]["kernel"],
        "02_residual/body/02_dense": params["02_residual"]["body"]["02_dense"]["kernel"],
        "02_residual/shortcut": params["02_residual"]["shortcut"]["kernel"],
        "04_dense": params["04_dense"]["kernel"],
    }
    problem = model, LOSS, params, X, Y, jnn.Context(key=KEY)
    found = jnn.alignment(*problem, method=FeedbackAlignment(), state=state)
    np.testing.assert_allclose(found.angles, 0, atol=1e-3)
    np.testing.assert_allclose(found.norm_ratios, 1, 1e-5)


def test_a_layer_that_carries_its_own_feedback_agrees():
    class RandomFeedback(jnn.Dense):
        surrogate, fixed = True, ("feedback",)

        def init(self, key, x):
            return super().init(key, x) | {"feedback": jax.random.uniform(key, (3, 2))}

        def backward(self, params, x, delta):
            gradients, d_input = super().backward(params | {"kernel": params["feedback"]}, x, delta)
            return gradients | {"feedback": 0 * params["feedback"]}, d_input

    own = jnn.Sequential(jnn.Dense(3), jnn.Tanh(), RandomFeedback(2))
    first, last = (params := own.init(KEY, X)).values()
    wanted = jnn.value_and_grad(own, LOSS, params, X, Y)[1]["00_dense"]["kernel"]
    state = {"02_dense": last.pop("feedback")}
    plain = jnn.mlp([3, 2], "tanh"), LOSS, {"00_dense": first, "02_dense": last}, X, Y
    found = jnn.value_and_grad(*plain, FeedbackAlignment(), state=state)[1]
    np.testing.assert_allclose(found["00_dense"]["kernel"], wanted, atol=1e-6)


def test_direct_feedback_reaches_no_padded_step():
    model = jnn.Sequential(jnn.Dense(3), jnn.Dense(3), jnn.Flatten(), jnn.Dense(2))
    x, mask = rng.normal(size=(6, 4, 2)), np.arange(4) < np.full((6, 1), 3)
    x[:, :3, 1] = 0  # so this feature shows only in the padding
    found = solved(DirectFeedbackAlignment(), model, x, Y, context=jnn.Context(mask=mask))[2]
    assert found["00_dense"]["kernel"].any(1).tolist() == [True, False]


def test_direct_feedback_in_float16_follows_float32():
    problem = jnn.mlp([5, 3, 2], "tanh"), LOSS, optax.sgd(0.1), X, Y
    options = {"key": KEY, "method": DirectFeedbackAlignment(), "epochs": 5, "batch_size": 4}
    low, full = jnn.fit(*problem, compute_dtype="f2", **options), jnn.fit(*problem, **options)
    for a, b in zip(*map(jax.tree.leaves, (low.params, full.params)), strict=True):
        np.testing.assert_allclose(a, b, atol=3e-3)


class OwnDense(jnn.Dense):
    def forward(self, params, x, context):
        return super().forward(params | {"kernel": params["kernel"] ** 3}, x, context)


@pytest.mark.parametrize("method", [*METHODS, PredictiveCoding()], ids=repr)
@pytest.mark.parametrize("layer", [jnn.LSTM(2), OwnDense(2)], ids=repr)
def test_a_layer_with_other_weights_is_refused_by_name(method, layer):
    model, x = jnn.Sequential(jnn.Dense(2), layer), np.ones((2, 3, 2))
    params = jax.tree.map(lambda a: np.zeros(a.shape), jax.eval_shape(model.init, KEY, x))
    name, path = type(layer).__name__, f"01_{layer.name}"
    with pytest.raises(ValueError, match=rf"{type(method).__name__} .* {name}\(2\) at {path}"):
        jnn.value_and_grad(model, LOSS, params, x, x, method, key=KEY)
