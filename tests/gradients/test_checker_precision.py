"""The checker on narrow formats, and on other libraries' code."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import jnn
from benchmarks.checker_corpus import corpus
from benchmarks.checker_faults import FAULT_SIZES, trials, with_jnn
from jnn.gradients.checker.interpreter import NumpyInterpreter
from tests.gradients.rules import W, custom_vjp

STEPS = np.float32(W[:8, :4].reshape(2, 4, 4))
NARROW = [jnp.bfloat16, jnp.float16, jnp.float32]
CORPUS = [function for functions in corpus().values() for function in functions]


@pytest.fixture(autouse=True)
def as_other_libraries_need_it():
    with jax.numpy_rank_promotion("allow"):
        yield


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
@pytest.mark.parametrize("dtype", NARROW)
def test_rounding_is_no_fault_and_hides_none(dtype, seed):
    def check(error):
        one = 1 + error * (np.arange(30) == seed % 30)
        tanh = custom_vjp(jnp.tanh, lambda w, c: (one * c / jnp.cosh(w) ** 2).astype(dtype))
        return jnn.check_gradient(lambda w: tanh(w.astype(dtype)).sum(), W[seed % 29], seed=seed)

    right = check(0)
    assert (right.ok, right.precision) == (True, dtype.dtype.name)
    assert check(0.05).leaves[0].index == (seed % 30,)


@pytest.mark.parametrize("dtype", NARROW)
def test_constants_that_were_rounded_are_no_fault(dtype):
    assert jnn.check_gradient(lambda w: jax.nn.gelu(w.astype(dtype), False), W[0]).ok
    third = custom_vjp(lambda w: w * (1 / 3) - w * 0.3, lambda w, c: c / 30)
    assert not jnn.check_gradient(lambda w: third(w.astype(dtype)), W[0]).failures


def test_a_fault_on_the_path_of_the_given_dtype_alone():
    f = custom_vjp(jnp.sin, lambda w, c: c * jnp.cos(w) * (2 if w.dtype == jnp.bfloat16 else 1))
    assert jnn.check_gradient(f, np.float32(W[0])).ok
    assert jnn.check_gradient(f, W[0].astype(jnp.bfloat16)).failures == ["params"]


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 0.02), (jnp.bfloat16, 0.5)])
def test_rounding_hidden_inside_numpy_is_found(dtype, error, seed):
    def f(w):
        return np.sin(w.astype(dtype).astype(float)).sum() + 0.1 * (w**2).sum()

    def check(factor):
        return jnn.check_gradient(
            f, W[seed % 30, :8], lambda w: factor * (np.cos(w) + 0.2 * w), seed=seed
        )

    right = check(1)
    assert (right.ok, right.precision) == (True, np.dtype(dtype).name)
    assert check(1 + error).failures == ["params"]


def test_a_callback_in_float32():
    def sine(w):
        return jax.pure_callback(
            np.sin, jax.ShapeDtypeStruct(w.shape, "float32"), w.astype("float32")
        )

    for factor in (1, 1.02):
        f = custom_vjp(sine, lambda w, c, factor=factor: factor * c * jnp.cos(w))
        report = jnn.check_gradient(f, W[0, :4])
        assert (report.ok, report.precision) == (factor == 1, "float32")


def test_code_that_cannot_run_in_float64():
    def scanned(w):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h + x), None), jnp.zeros(4, "float32"), w)[0]

    kernel = jnp.ones((3, 4, 2))
    for f, w in ((scanned, STEPS[0]), (lambda x: jax.lax.conv(x, kernel, (1,), "SAME"), STEPS)):
        report = jnn.check_gradient(f, w)
        assert (report.ok, report.precision) == (True, "float32")
        assert report.resolution < 1e-3


def test_an_ill_conditioned_cholesky():
    t = np.linspace(0, 1, 20)

    def log_determinant(width):
        kernel = jnp.exp(-((t[:, None] - t) ** 2) / width**2) + 1e-6 * jnp.eye(20)
        return jnp.log(jnp.diag(jnp.linalg.cholesky(kernel))).sum()

    assert jnn.check_gradient(log_determinant, 0.5).ok
    assert not jnn.check_gradient(
        log_determinant, 0.5, jax.grad(lambda w: 1.001 * log_determinant(w))
    ).ok


def test_a_function_that_reads_one_triangle_is_checked_on_symmetric_matrices():
    definite = W[:3] @ W[:3].T
    mirrored = custom_vjp(lambda a: jnp.tril(a) + jnp.tril(a, -1).T, lambda a, c: c)
    report = jnn.check_gradient(mirrored, definite)
    assert report.ok
    assert "symmetric" in report.leaves[0].note
    transposed = custom_vjp(lambda a: W[:3, :3] @ a, lambda a, c: (W[:3, :3].T @ c).T)
    assert jnn.check_gradient(transposed, definite).failures == ["params"]


def test_an_nnx_module_goes_in_as_it_is_and_stays_as_it_was():
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(4, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
    module = nnx.Sequential(*layers)

    def loss(module, x):
        return jnp.sin(module(x)).sum()

    report = jnn.check_gradient(loss, module, nnx.grad(loss), args=(STEPS,))
    assert report.ok, report.summary
    paths = ["layers/0/bias", "layers/0/kernel", "layers/1/bias", "layers/1/scale"]
    assert [leaf.path for leaf in report.leaves] == paths
    assert not layers[1].mean[...].any()
    assert layers[2].rngs.count[...] == 0


def test_an_equinox_module_goes_in_as_it_is():
    module = eqx.nn.MultiheadAttention(2, 4, key=jax.random.key(0))

    def loss(module):
        return (module(STEPS[0], STEPS[1], STEPS[1]) ** 2).sum()

    report = jnn.check_gradient(loss, module, eqx.filter_grad(loss))
    assert report.ok, report.summary
    assert [leaf.path for leaf in report.leaves][:2] == ["query_proj/weight", "key_proj/weight"]
    assert len(report.leaves) == 4


@pytest.mark.parametrize(("dtype", "error"), FAULT_SIZES.items())
def test_pytorch(dtype, error):
    torch = pytest.importorskip("torch")

    def f(w):
        return torch.tanh(w.to(getattr(torch, dtype)))

    for factor in (1, 1 + error):

        def vjp(w, cotangent, factor=factor):
            return factor * torch.autograd.grad(f(w), w, cotangent)[0]

        report = jnn.check_gradient(f, torch.tensor(W[0], requires_grad=True), vjp=vjp)
        assert (report.failures, report.undecided) == (["params"] * (factor != 1), [])
        assert report.precision == dtype


@pytest.mark.parametrize(
    "name", ["dot_product_attention", "RNN of SimpleCell", "solve, complex", "max_pool", "mish"]
)
def test_a_sample_of_the_corpus(name):
    function = next(function for function in CORPUS if function.name == name)
    verdicts = [with_jnn(trial) for trial in trials(function, "float32", 0)]
    assert verdicts == ["ok", "wrong", "wrong"]


def _plain_operations(a, b):
    products = jnp.einsum("bij,bkj->bki", a, b), jnp.einsum("bij,bik->kj", a, b), jnp.outer(a, b)
    moved = (
        a[:, ::2, 1:].T,
        jnp.stack([a, b], 1),
        jnp.concatenate([a, b], 2),
        a[0, 0] * jnp.arange(4),
    )
    clipped = jnp.where(a > b, jnp.floor(a), jnp.arctan2(a, b)).max(1), (1 + a**2) ** b / a**-3
    activations = [f(a) for f in (jax.nn.gelu, jax.nn.softplus, jax.nn.standardize, jax.nn.silu)]
    return *products, *moved, *clipped, *activations, a.astype(int) * 2.0


@pytest.mark.parametrize("differentiate", [False, True])
def test_numpy_runs_a_jaxpr_as_xla_does(differentiate):
    def gradients(a, b):
        outputs, pull_back = jax.vjp(_plain_operations, a, b)
        return pull_back(outputs)

    f, inputs = gradients if differentiate else _plain_operations, W[:8, :8].reshape(2, 2, 4, 4)
    with jax.enable_x64():
        ours = NumpyInterpreter(jax.make_jaxpr(f)(*inputs))(*inputs)
        for mine, xlas in zip(ours, jax.jit(f)(*inputs), strict=True):
            np.testing.assert_allclose(mine, xlas, rtol=1e-10, strict=True)
