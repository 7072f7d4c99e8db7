import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jnn
from tests.layers.cases import IMAGES, INDICES, PADDED, SEQUENCES

rng = np.random.default_rng(0)
X, LABELS, KEY = rng.normal(size=(8, 5)), np.arange(8) % 3, jax.random.key(0)
LOSS = jnn.losses.softmax_cross_entropy


def check(model, x=X, y=LABELS, loss=LOSS, **options):
    return jnn.check_backprop(model, loss, model.init(KEY, x), x, y, **options)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**31), gain=st.sampled_from([1e-3, 1, 30]), shift=st.sampled_from([0, -50])
)
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_no_false_alarm_on_kinks_or_on_dead_or_saturated_units(activation, seed, gain, shift):
    model, x = jnn.mlp([6, 6, 3], activation), np.where(np.arange(8)[:, None] < 2, 0, X)
    params = jax.tree.map(lambda a: gain * np.asarray(a), model.init(jax.random.key(seed), x))
    params["02_dense"]["bias"] += shift
    report = jnn.check_backprop(model, LOSS, params, x, LABELS, seed=seed)
    assert report.ok, report.summary


def test_images_full_of_ties_pass_in_a_few_passes_a_leaf():
    model = jnn.Sequential(
        jnn.Conv(4, 3), jnn.ReLU(), jnn.MaxPool(2), jnn.Flatten(), jnn.Dense(300)
    )
    report = check(model, IMAGES, LABELS[:2], l2=0.1)
    assert report.ok, report.summary
    assert len(report.leaves) == 4
    assert report.passes <= 24 * 5


def test_a_gradient_that_is_pure_rounding_is_negligible():
    layers = jnn.Embedding(4, 4), jnn.Attention(2), jnn.Dropout(0.2), jnn.Frozen(jnn.Dense(4))
    report = check(
        jnn.Sequential(*layers), INDICES, INDICES, context=jnn.Context(KEY, mask=PADDED.mask)
    )
    verdicts = {leaf.path: leaf.verdict for leaf in report.leaves}
    assert verdicts["01_attention/key/bias"] == "negligible"
    assert verdicts["03_dense/kernel"] == "fixed"
    assert report.ok


def test_another_slope_at_the_kink_is_no_fault():
    class Eager(jnn.ReLU):
        def slope(self, z, a):
            return z >= 0

    report = check(jnn.mlp([4, 3], Eager()), np.where(np.arange(8)[:, None] < 2, 0, X))
    assert report.ok
    assert "kink" in report.leaves[0].note


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda g: -g, "sign is flipped"),
        (lambda g: 8 * g, "too large by the batch size, 8"),
        (lambda g: g / 8, "too small by the batch size, 8"),
        (lambda g: 1.001 * g, "1.001 times"),
        (lambda g: g.T, "transposed"),
        (lambda g: 0 * g, "zero throughout"),
        (lambda g: g[:, :2], r"shape (5, 2)"),
        (lambda g: g.at[1, 2].set(jnp.nan), "at [1, 2] it is nan"),
        (lambda g: g.at[3, 1].add(1e-3 * g.std()), "at [3, 1]"),
    ],
)
def test_a_slip_is_named_with_its_leaf_and_layer(spoil, cause):
    class Slipped(jnn.Dense):
        def backward(self, params, x, delta):
            gradients, d_input = super().backward(params, x, delta)
            return gradients | {"kernel": spoil(gradients["kernel"])}, d_input

    report = check(jnn.Sequential(jnn.Dense(5), jnn.Sequential(Slipped(5)), jnn.Dense(3)))
    assert not report
    assert report.failures == ["01_sequential/00_slipped/kernel"]
    assert report.culprit == "01_sequential/00_slipped"
    assert cause in report.summary
    assert "\n" not in report.summary


class Forgetful(jnn.Tanh):
    def slope(self, z, a):
        return 1 - a


def test_the_culprit_may_have_no_parameters_of_its_own():
    report = check(jnn.Sequential(jnn.Dense(4), jnn.Tanh(), Forgetful(), jnn.Dense(3)))
    assert (report.failures, report.culprit) == (
        ["00_dense/bias", "00_dense/kernel"],
        "02_forgetful",
    )


@pytest.mark.parametrize("model", [Forgetful(), jnn.Sequential(Forgetful(), jnn.Dense(3))])
def test_a_wrong_input_gradient_is_caught_where_no_parameter_shows_it(model):
    assert check(model).failures == ["input"]


def test_giving_all_of_delta_to_each_tied_pixel_is_caught():
    class Generous(jnn.MaxPool):
        def backward(self, params, saved, delta):
            x, y = saved
            return {}, (x == y) * delta

    model = jnn.Sequential(jnn.Conv(3, 1), Generous(2), jnn.Flatten())
    assert check(model, np.ones((8, 2, 2, 1))).culprit == "01_generous"


def test_the_loss_may_be_the_culprit():
    class Doubled(jnn.losses.SquaredError):
        def backward(self, outputs, targets):
            return 2 * (outputs - targets)

    assert check(jnn.Dense(6), SEQUENCES, SEQUENCES, Doubled()).culprit == "loss"


def test_a_surrogate_is_pointed_to_alignment():
    assert "jnn.alignment" in check(jnn.mlp([4, 3], "sign")).summary


class Unmasked(jnn.Dropout):
    def backward(self, params, kept, delta):
        return {}, delta


@pytest.mark.parametrize("context", [None, jnn.Context()])
def test_dropout_is_on_without_being_asked_for(context):
    def model(dropout):
        return jnn.Sequential(jnn.Dense(6), dropout(0.5), jnn.Dense(3))

    right = check(model(jnn.Dropout), context=context)
    assert (right.ok, right.precision) == (True, "float64")
    assert check(model(Unmasked), context=context).culprit == "01_unmasked"


class Gain(jnn.Layer):
    def init(self, key, x):
        return {"gain": jnp.full((1, x.shape[-1]), 1.5)}

    def forward(self, params, x, context):
        return jnp.sin(params["gain"] * x), None


class Twice(jnn.Layer):
    """A container without a backward."""

    inner: jnn.Layer

    def forward(self, params, x, context):
        return 2 * self.inner.forward({}, x, context)[0], None


@pytest.mark.parametrize(
    ("middle", "culprit"),
    [
        ((jnn.Tanh(), Gain()), None),
        ((Forgetful(), Gain()), "01_forgetful"),
        ((Gain(), Forgetful()), "02_forgetful"),
        ((Gain(), Twice(Forgetful())), "02_twice"),
    ],
)
def test_one_missing_backward_leaves_the_others_checked(middle, culprit):
    report = check(jnn.Sequential(jnn.Dense(4), *middle, jnn.Dense(3)))
    assert (report.ok, report.culprit) == (culprit is None, culprit)
    assert "stood in for the backward of Gain" in str(report)


def test_a_plain_function_serves_as_the_loss():
    def loss(outputs, labels):
        return -jax.nn.log_softmax(outputs)[jnp.arange(len(labels)), labels].mean()

    assert check(jnn.mlp([4, 3], "tanh"), loss=loss).ok
    assert check(jnn.mlp([4, 3], Forgetful()), loss=loss).culprit == "01_forgetful"


@pytest.mark.parametrize(("factor", "culprit"), [(1, None), (1.1, "01_coarse")])
def test_a_layer_that_computes_in_bfloat16(factor, culprit):
    class Coarse(jnn.Layer):
        def forward(self, params, x, context):
            x = x.astype(jnp.bfloat16)
            return jax.lax.erf(x), x

        def backward(self, params, x, delta):
            return {}, factor * delta * 2 / np.pi**0.5 * jnp.exp(-x * x)

    report = check(jnn.Sequential(jnn.Dense(4), Coarse(), jnn.Dense(3)))
    assert (report.ok, report.culprit, report.precision) == (not culprit, culprit, "bfloat16")


def test_a_layer_that_cannot_run_in_float64():
    class Blur(jnn.Layer):
        def forward(self, params, x, context):
            return jax.lax.add(x, jnp.ones(x.shape, jnp.float32)), None

        def backward(self, params, saved, delta):
            return {}, delta

    # Whatever JAX remembers of the labels from one precision must not reach the other.
    labels = LABELS.copy()
    for dtype in (np.int64, np.int32):
        with jax.enable_x64(dtype is np.int64):
            held = jax.make_jaxpr(lambda z: z + labels)(np.zeros(8, np.float32))
        assert check(jnn.Sequential(jnn.Dense(4), Blur(), jnn.Dense(3)), y=labels).ok, held
    assert check(jnn.Sequential(jnn.Dense(4), Forgetful(), Blur())).culprit == "01_forgetful"
