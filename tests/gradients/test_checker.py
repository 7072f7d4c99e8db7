import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jnn
from tests.gradients.rules import W, custom_vjp, sines, with_backward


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


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda w: f(w).sum()])
def test_a_rule_that_ignores_its_cotangent(wrap):
    report = jnn.check_gradient(wrap(custom_vjp(jnp.sin, lambda w, c: jnp.cos(w))), W[0])
    assert "ignores the cotangent" in report.summary


def test_a_rule_that_is_right_only_for_positive_cotangents():
    f = custom_vjp(sines, lambda w, c: abs(c) * jnp.cos(w))
    assert jnn.check_gradient(f, W[0]).failures == ["params"]


def test_a_rule_whose_value_is_not_the_functions():
    f = custom_vjp(jnp.sin, lambda w, c: c * jnp.cos(w), forward=lambda w: jnp.sin(w) + 1e-3)
    assert jnn.check_gradient(f, W[0]).failures == ["value in reverse mode"]

    g = jax.custom_jvp(jnp.sin)
    g.defjvp(lambda w, t: (jnp.tan(*w), t[0] * jnp.cos(*w)))
    report = jnn.check_gradient(g, W[0])
    assert report.failures == ["value in forward mode", "value in reverse mode"]


@pytest.mark.parametrize("slope", [3.0, 3.01])
def test_forward_mode_must_agree_with_reverse_mode(slope):
    triple = jax.extend.core.Primitive("triple")
    triple.def_impl(lambda x: 3 * x)
    triple.def_abstract_eval(lambda x: x)
    jax.interpreters.mlir.register_lowering(
        triple, jax.interpreters.mlir.lower_fun(lambda x: [3 * x])
    )
    jax.interpreters.ad.deflinear2(triple, lambda c, x: [c * 9 / slope])
    f = jax.custom_jvp(lambda w: 3 * w)
    f.defjvp(lambda w, t: (f(*w), triple.bind(*t) * slope / 3))
    report = jnn.check_gradient(f, W[0])
    assert (report.modes, report.ok) == (("reverse", "forward"), slope == 3)
    assert report.ok or "forward mode gives" in report.summary


def test_a_mode_that_is_demanded_must_run():
    f = with_backward(sines, jnp.cos)
    assert jnn.check_gradient(f, W[0]).modes == ("reverse",)
    with pytest.raises(TypeError, match="forward"):
        jnn.check_gradient(f, W[0], modes=["reverse", "forward"])


def test_second_derivatives():
    def failures(backward, **options):
        return jnn.check_gradient(custom_vjp(jnp.sin, backward), W[0], **options).failures

    def frozen_slope(w, c):
        return c * jnp.cos(jax.lax.stop_gradient(w))

    assert failures(lambda w, c: c * jnp.cos(w), order=2) == failures(frozen_slope) == []
    assert failures(frozen_slope, order=2) == ["params (order 2)"]
    frozen_cotangent = failures(lambda w, c: jax.lax.stop_gradient(c) * jnp.cos(w), order=2)
    assert frozen_cotangent == ["cotangent/0 (order 2)"]
    assert len(jnn.check_gradient(sines, W[0], jnp.cos, order=3).leaves) == 4


@given(seed=st.integers(0, 999), decades=st.integers(0, 7), entry=st.integers(0, 5))
@pytest.mark.parametrize("source", ["grad", "custom_vjp", "NumPy"])
def test_a_large_entry_hides_no_small_one(source, seed, decades, entry):
    weights = np.logspace(decades, 0, 6)

    def f(w):
        return (weights * (np.asarray(w) if source == "NumPy" else w) ** 2).sum()

    def check(error):
        def grad(w):
            return 2 * weights * w * (1 + error * (np.arange(6) == entry))

        if source == "custom_vjp":
            return jnn.check_gradient(with_backward(f, grad), np.ones(6), seed=seed)
        return jnn.check_gradient(f, np.ones(6), grad, seed=seed)

    assert check(0).ok
    assert [(leaf.verdict, leaf.index) for leaf in check(1e-3).leaves] == [("WRONG", (entry,))]


def test_a_large_output_hides_no_small_one():
    small = custom_vjp(jnp.sin, lambda w, c: 1.01 * c * jnp.cos(w))
    assert not jnn.check_gradient(lambda w: (1e6 * jnp.exp(w), small(w)), W[0]).ok


@settings(max_examples=5)
@given(seed=st.integers(0, 999), entry=st.integers(0, 29))
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_error_of_the_stated_resolution_is_seen(dtype, seed, entry):
    def check(error):
        def grad(w):
            g = np.cos(dtype(w))
            g[entry] += error * max(abs(g[entry]), np.sqrt(np.mean(g**2)))
            return g

        return jnn.check_gradient(lambda w: np.sin(dtype(w)).sum(), W[1], grad, seed=seed)

    resolution = check(0).resolution
    assert resolution < 5e-3
    assert not check(resolution).ok


def test_complex_numbers_follow_jaxs_convention():
    z = W[0] + 1j * W[1]
    assert jnn.check_gradient(lambda z: {"a": jnp.sin(z) * z.conj(), "b": abs(z)}, z).ok
    assert jnn.check_gradient(jnp.fft.rfft, W[0]).ok
    assert jnn.check_gradient(lambda z: (np.abs(z) ** 2).sum(), z, lambda z: 2 * z.conj()).ok
    report = jnn.check_gradient(lambda z: (np.abs(z) ** 2).sum(), z, lambda z: 2 * z)
    assert "complex conjugate" in report.summary


def test_aux_is_ignored_or_else_checked():
    def f(w):
        return sines(w), {"metric": jax.lax.stop_gradient(w), "steps": 3, "name": "text"}

    assert jnn.check_gradient(f, W[0], has_aux=True).ok
    assert jnn.check_gradient(f, W[0], jnp.cos, has_aux=True).ok
    assert jnn.check_gradient(f, W[0], lambda w: (jnp.cos(w), None), has_aux=True).ok
    assert jnn.check_gradient(f, W[0]).failures == ["params"]


@pytest.mark.parametrize(("half", "failures"), [(0.5, []), (0.5005, ["params"])])
def test_a_while_loop(half, failures):
    def roots(a):
        return jax.lax.while_loop(
            lambda s: abs(s * s - a).max() > 1e-12, lambda s: (s + a / s) / 2, a
        )

    a = 1 + abs(W[0, :5])
    report = jnn.check_gradient(lambda a: roots(a).sum(), a, lambda a: half / jnp.sqrt(a))
    assert (report.failures, report.undecided) == (failures, [])
    alone = jnn.check_gradient(roots, a)
    assert (alone.ok, alone.modes) == (True, ("forward",))


def test_masked_logits_and_saturation_are_no_fault():
    mask = np.arange(30) % 3 > 0
    assert jnn.check_gradient(lambda w: jax.nn.log_softmax(w, where=mask), W[0]).ok
    assert jnn.check_gradient(lambda w: jnp.log(1 + jnp.exp(w)), np.array([-40.0, -30, -20, 3])).ok


def test_a_true_step_is_not_taken_for_rounding():
    w = W.ravel()
    assert jnn.check_gradient(lambda w: jnp.floor(w) + w**2, w).ok
    straight_through = jnn.check_gradient(lambda w: w + jax.lax.stop_gradient(w.round() - w), w)
    assert straight_through.failures == ["params"]


@pytest.mark.parametrize("w", [[1e-20] * 3, [1e-20, 1.0], [1e-13, 0.0]])
def test_entries_that_are_nearly_zero_are_still_judged(w):
    def check(first):
        slopes = np.where(np.arange(len(w)) == 0, first, 3.0)
        return jnn.check_gradient(
            lambda w: 1 + 3 * np.asarray(w).sum(), np.array(w), lambda w: slopes
        )

    assert (check(3).ok, check(3.003).failures) == (True, ["params"])


def test_tolerance_admits_an_approximate_gradient():
    assert not jnn.check_gradient(sines, W[0], lambda w: 1.002 * jnp.cos(w)).ok
    assert jnn.check_gradient(sines, W[0], lambda w: 1.002 * jnp.cos(w), tolerance=5e-3).ok


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (jnp.sin, {"grad": jnp.cos}, "pass vjp="),
        (sines, {"has_aux": True}, "pair"),
        (jnp.argmax, {}, "must give floats"),
        (sines, {"grad": jnp.cos, "vjp": jnp.cos}, "not both"),
        (sines, {"modes": "rev"}, "'reverse', 'forward'"),
        (sines, {"modes": ()}, "no derivative"),
        (sines, {"order": 0}, "order"),
        (sines, {"args": W}, "tuple"),
        (lambda w: np.sin(w).sum(), {}, "pass grad="),
    ],
)
def test_a_misuse_is_named(f, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jnn.check_gradient(f, W[0], **options)
