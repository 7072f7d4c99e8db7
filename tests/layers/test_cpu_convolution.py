"""The CPU's forms of a convolution and of its derivatives, against XLA's own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jnn
from jnn.layers import cpu_convolution
from jnn.layers.cpu_primitive import with_cpu_kernels
from jnn.layers.statistics import after_pass

LAYOUT = ("NHWC", "HWIO", "NHWC")
CASES = {  # the images' shape, the kernel's, the stride and the padding
    "few channels": ((3, 7, 8, 1), (3, 5, 1, 6), (1, 1), "VALID"),
    "many channels": ((5, 6, 7, 9), (3, 2, 9, 17), (1, 1), "SAME"),
    "a stride across": ((2, 11, 7, 9), (2, 3, 9, 3), (1, 2), ((0, 1), (2, 0))),
    "pixels left over": ((2, 9, 8, 2), (2, 4, 2, 10), (3, 2), ((3, 3), (1, 1))),
    "an image smaller than the kernel": ((4, 2, 2, 3), (3, 3, 3, 2), (1, 1), "SAME"),
}


def drawn(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def convolution(stride=(1, 1), padding="SAME"):
    return lambda x, k: lax.conv_general_dilated(x, k, stride, padding, dimension_numbers=LAYOUT)


def derivatives(convolve, x, kernel):
    """The value, the gradient, and a product with the Hessian by each mode."""
    gradient = jax.value_and_grad(lambda *both: jnp.sin(convolve(*both)).sum(), (0, 1))
    first, pull_back = jax.vjp(gradient, x, kernel)
    return jax.jvp(gradient, (x, kernel), (x[::-1], kernel[::-1])), pull_back(first)


def assert_same(found, expected, tolerance=1e-11):
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance * abs(b).max(), rtol=0, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_derivatives_of_the_first_two_orders(case):
    *shapes, stride, padding = CASES[case]
    plain = convolution(stride, padding)
    with jax.enable_x64():
        found, expected = (
            jax.jit(partial(derivatives, convolve))(*drawn(*shapes))
            for convolve in (partial(with_cpu_kernels, plain), plain)
        )
        assert_same(found, expected)


@pytest.mark.parametrize("channels", [2, 9])
def test_a_batch_in_pieces_of_unequal_size(channels, monkeypatch):
    x, kernel = drawn((7, 12, 12, channels), (3, 3, channels, 2))
    monkeypatch.setattr(cpu_convolution, "_CACHED_FLOATS", (channels + 2) * 7 * 12 * 12)

    def gradient(convolve):
        return jax.jit(jax.grad(lambda kernel: jnp.sin(convolve(x, kernel)).sum()))

    with jax.enable_x64():
        ours = gradient(partial(with_cpu_kernels, convolution()))
        assert "while" in ours.lower(kernel).as_text()
        assert_same(ours(kernel), gradient(convolution())(kernel))


@pytest.mark.parametrize("axes", [(1, None), (None, 4), (1, 4)])
def test_vmap(axes):
    x, kernel = (each.astype(np.float32) for each in drawn((2, 3, 5, 4, 2), (3, 3, 2, 4, 3)))
    arrays = x if axes[0] else x[:, 0], kernel if axes[1] else kernel[..., 0]
    found = jax.vmap(partial(with_cpu_kernels, convolution()), axes)(*arrays)
    assert_same(found, jax.vmap(convolution(), axes)(*arrays), 1e-5)


def test_code_for_an_accelerator_is_one_plain_convolution():
    layer, x = jnn.Conv(4, 3), np.ones((2, 8, 8, 1), np.float32)
    params = jax.eval_shape(layer.init, jax.random.key(0), x)
    code = jax.export.export(jax.jit(layer.apply), platforms=["cuda"])(params, x).mlir_module()
    assert code.count("stablehlo.convolution") == 1
    assert "stablehlo.pad" not in code


def test_without_jit_and_with_a_nan():
    layer, x = jnn.Conv(1, 1, use_bias=False), np.ones((1, 2, 2, 1), np.float32)
    params = {"kernel": np.full((1, 1, 1, 1), 3, np.float32)}
    with jax.disable_jit():
        np.testing.assert_array_equal(layer.apply(params, x), 3 * x)
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        layer.apply(params, x * np.nan).block_until_ready()


def test_in_a_loop_the_statistics_share_the_forward_pass_of_the_gradient():
    model = jnn.Sequential(jnn.Conv(4, 3), jnn.MaxPool(3, 2), jnn.Conv(4, 1), jnn.BatchNorm())
    batches, key = np.ones((2, 2, 12, 12, 1), np.float32), jax.random.key(0)

    def convolutions(update):
        def step(params, x):
            context = jnn.Context(batch_statistics=True)
            gradients = jax.grad(lambda p: (model.forward(p, x, context)[0] ** 3).sum())(params)
            params = after_pass(model, params, x, context) if update else params
            return jax.tree.map(jnp.subtract, params, gradients), None

        params = jax.eval_shape(model.init, key, batches[0])
        program = jax.jit(partial(lax.scan, step)).lower(params, batches).compile()
        return program.as_text().count(" convolution(")

    assert convolutions(update=True) == convolutions(update=False) > 0
