"""A convolution that JAX differentiates by its own rules, and that a CPU runs by faster means.

JAX's derivatives of a convolution are convolutions again, in shapes that XLA's CPU kernels run
badly, and up to 100 times slower inside a loop (jax issue 12868). The primitive here is a twin of
`lax.conv_general_dilated`. It asks JAX for each derivative and makes the convolutions in the
answer twins too, so that all of them reach `cpu_convolution`. No derivative is written by hand.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jnn.layers import cpu_convolution

_ORIGINAL = lax.conv_general_dilated_p
_TWIN = Primitive("conv_general_dilated_cpu")


def with_cpu_kernels(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, with the twin for each of its convolutions, which have one group."""
    traced = jax.make_jaxpr(function)(*arrays)
    steps = [
        step.replace(primitive=_TWIN) if step.primitive is _ORIGINAL else step
        for step in traced.jaxpr.eqns
    ]
    return jaxpr_as_fun(traced.replace(jaxpr=traced.jaxpr.replace(eqns=steps)))(*arrays)[0]


def _transposed(linear: Callable[[Array], Array], input_: Any, cotangent: Array) -> Array:
    return with_cpu_kernels(jax.linear_transpose(linear, input_.aval), cotangent)


def _for_images(cotangent: Array, x: Any, kernel: Array, **settings: Any) -> Array:
    return _transposed(lambda x: _ORIGINAL.bind(x, kernel, **settings), x, cotangent)


def _for_kernel(cotangent: Array, x: Array, kernel: Any, **settings: Any) -> Array:
    return _transposed(lambda kernel: _ORIGINAL.bind(x, kernel, **settings), kernel, cotangent)


def _batched(arrays: list[Array], axes: list[Any], **settings: Any) -> tuple[Array, int]:
    if None in axes:
        return with_cpu_kernels(jax.vmap(partial(_ORIGINAL.bind, **settings), axes), *arrays), 0
    # JAX would make groups of these, and a CPU's grouped kernel is ten times slower.
    pairs = [jnp.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True)]
    return lax.map(lambda pair: _TWIN.bind(*pair, **settings), pairs), 0


def _on_cpu(x: Array, kernel: Array, **settings: Any) -> Array:
    """Brings the axes into the one order that XLA's fast kernels take: NHWC and HWIO."""
    (n, c, *image), (o, i, *window), (batch, features, *grid) = settings["dimension_numbers"]
    names = ("window_strides", "padding", "lhs_dilation", "rhs_dilation")
    dtype = jax.eval_shape(partial(_ORIGINAL.bind, **settings), x, kernel).dtype
    wide = jnp.float32 if dtype in (jnp.float16, jnp.bfloat16) else dtype  # for partial sums
    z = cpu_convolution.convolve(
        x.transpose(n, *image, c).astype(wide),
        kernel.transpose(*window, i, o).astype(wide),
        cpu_convolution.Geometry(*(settings[name] for name in names)),
    )
    return jnp.moveaxis(z, range(4), (batch, *grid, features)).astype(dtype)


@partial(jax.jit, static_argnames="settings")
def _eagerly(x: Array, kernel: Array, settings: tuple) -> Array:
    return _TWIN.bind(x, kernel, **dict(settings))


def _evaluated(x: Array, kernel: Array, **settings: Any) -> Array:
    with jax.disable_jit(False), jax.debug_nans(False):  # or each would call the other for ever
        return _eagerly(x, kernel, tuple(settings.items()))


_TWIN.def_impl(_evaluated)
_TWIN.def_effectful_abstract_eval(_ORIGINAL.abstract_eval)
ad.defbilinear(_TWIN, _for_images, _for_kernel)
batching.primitive_batchers[_TWIN] = _batched
mlir.register_lowering(_TWIN, mlir.lower_fun(_ORIGINAL.bind, multiple_results=False))
mlir.register_lowering(_TWIN, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
