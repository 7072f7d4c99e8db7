import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jnn
from tests.layers.cases import IMAGES, INDICES, PADDED, SEQUENCES

rng = np.random.default_rng(0)
X, LABELS, KEY = rng.normal(size=(8, 5)), np.arange(8) % 3, jax.random.key(0)
LOSS = jnn.losses.softmax_cross_entropy
W = rng.normal(size=(30, 30))


def check(model, x=X, y=LABELS, loss=LOSS, **options):
    return jnn.check_backprop(model, loss, model.init(KEY, x), x, y, **options)


def with_backward(f, backward):
    wrapped = jax.custom_vjp(lambda w: f(w))
    wrapped.defvjp(lambda w: (f(w), w), lambda w, g: (g * backward(w),))
    return wrapped


def sines(w):
    return jnp.sin(w).sum()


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
            x, _, y = saved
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


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_one_wrong_entry_of_a_custom_vjp_is_found_by_differences_alone(scale):
    def backward(w):
        return scale * jnp.cos(w).at[17, 4].add(7e-4)

    assert jnn.check_gradient(
        with_backward(lambda w: scale * sines(w), lambda w: scale * jnp.cos(w)), W
    ).ok
    (leaf,) = jnn.check_gradient(with_backward(lambda w: scale * sines(w), backward), W).leaves
    assert (leaf.verdict, leaf.index) == ("WRONG", (17, 4))


def test_it_says_when_jax_grad_is_the_wrong_one():
    report = jnn.check_gradient(with_backward(sines, jnp.sin), W, grad=jnp.cos)
    assert "jax.grad is the wrong one" in report.summary


def test_a_small_leaf_is_judged_on_its_own_scale():
    def f(p):
        return sines(p["large"]) + 1e-9 * sines(p["small"])

    def grad(p):
        return {"large": jnp.cos(p["large"]), "small": 1.01e-9 * jnp.cos(p["small"])}

    assert jnn.check_gradient(f, {"large": W[0], "small": W[1]}, grad).failures == ["small"]


def test_a_nan_at_the_given_point_alone_fails():
    assert jnn.check_gradient(lambda w: jnp.linalg.norm(w) ** 2, np.zeros(3)).failures == ["params"]


@pytest.mark.parametrize(
    "f",
    [
        lambda w: 1e15 + sines(w),
        lambda w: sines(w) + 1e-2 * jax.lax.stop_gradient(jnp.sin(1e13 * w)).sum(),
        lambda w: sines(w.astype(jnp.float16)).astype(float),
    ],
)
def test_where_it_cannot_tell_it_says_so(f):
    report = jnn.check_gradient(f, W[0])
    assert (report.ok, report.failures, report.undecided) == (False, [], ["params"])


@pytest.mark.parametrize(
    ("f", "params", "options"),
    [
        (lambda p: jnp.log(p).sum(), np.array([1e-9, 1.0, 50.0]), {}),
        (lambda p: jnp.sin(p).sum(), W[0] + 1e5, {}),
        (lambda p: (p**2).sum(), np.zeros(4), {}),
        (lambda p: 0 * p.sum() + 1, W[0], {}),
        (lambda p: p**3 if p > 0 else -p, 2.0, {}),
        (lambda p: np.sin(p).sum(), W, {"grad": np.cos}),
        (lambda p, a, name: (a * p[0]).sum() * p[1], (np.float32(W), 3), {"args": (W, "text")}),
    ],
)
def test_awkward_but_right_functions_pass(f, params, options):
    report = jnn.check_gradient(f, params, **options)
    assert report.ok, report.summary


def test_it_works_at_full_precision_and_restores_the_callers_settings():
    seen = set()

    def f(w):
        seen.add((w.dtype.name, jax.config.jax_default_matmul_precision))
        return (w @ w).sum()

    with jax.default_matmul_precision("bfloat16"):
        assert jnn.check_gradient(f, jnp.asarray(W, jnp.bfloat16)).ok
        assert jax.config.jax_default_matmul_precision == "bfloat16"
    assert seen == {("float64", "highest")}
    assert not jax.config.jax_enable_x64


def test_names_stay_text_in_a_notebook():
    page = jnn.check_gradient(lambda p: p["<b>"] ** 2, {"<b>": 1.0})._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
