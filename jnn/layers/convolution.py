"""Two-dimensional convolution, on images of shape (batch, height, width, channels)."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jnn.core.checks import require_count
from jnn.core.devices import tuning_for
from jnn.layers.base import Layer, Params, require_width
from jnn.layers.context import Context
from jnn.layers.cpu_primitive import with_cpu_kernels
from jnn.layers.dense import add_bias, bias_gradient
from jnn.layers.initializers import Initializer, affine_params, sampler
from jnn.layers.windows import Padding, Size, Windows, pair, require_padding

_LAYOUT = ("NHWC", "HWIO", "NHWC")


class Conv(Layer):
    """z[p] = Σ_q x[stride · p + q] K[q] + b, over the offsets q of a window (LeCun et al. 1989).

    Backward: ∂K[q] = Σ_p x[stride · p + q]ᵀ δ[p], and ∂x is δ convolved with the flipped kernel.

    Args:
        features: The output's channels.
        size: Of a window: one number, or (height, width).
        stride: The pixels from one window to the next.
        padding: `"same"`, `"valid"`, or the pixels to add on each side.
        groups: Splits the channels among that many independent convolutions.
        use_bias: Whether there is a b.
        initializer: Of K, whose shape is (height, width, channels / groups, features).

    Shapes:
        (batch, height, width, channels) to (batch, rows, columns, features).

    >>> ones = {"kernel": jnp.ones((2, 2, 1, 1)), "bias": jnp.zeros(1)}
    >>> Conv(1, 2, padding="valid").apply(ones, jnp.ones((1, 2, 3, 1))).ravel().tolist()
    [4.0, 4.0]
    """

    features: int
    size: Size
    stride: Size = 1
    padding: Padding = "same"
    groups: int = 1
    use_bias: bool = True
    initializer: Initializer = "lecun"
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("features", self.features)
        require_count("groups", self.groups)
        pair("size", self.size)
        pair("stride", self.stride)
        require_padding(self.padding)
        sampler(self.initializer)
        if self.features % self.groups:
            raise ValueError(f"groups={self.groups} must divide features={self.features}")

    def init(self, key: Array, x: Array) -> Params:
        size = self._windows(x).size
        if x.shape[-1] % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {x.shape[-1]} input channels")
        shape = (*size, x.shape[-1] // self.groups, self.features)
        return affine_params(key, shape, self.initializer, self.use_bias)

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        windows = self._windows(x)
        require_width(self, x, params["kernel"].shape[2] * self.groups)
        z = self._run(_convolve, x, params["kernel"], windows)
        return add_bias(params, z), x

    def backward(self, params: Params, x: Array, delta: Array) -> tuple[Params, Array]:
        windows = self._windows(x)
        d_kernel = self._run(_kernel_gradient, x, delta, windows)
        d_input = self._run(_input_gradient, params["kernel"], delta, windows)
        return {"kernel": d_kernel} | bias_gradient(params, delta), d_input

    def _run(self, operation: Callable[..., Array], a: Array, b: Array, windows: Windows) -> Array:
        """A CPU takes a few groups one by one, since its grouped kernel is ten times slower."""
        a, b = (jnp.asarray(array, jnp.result_type(a, b)) for array in (a, b))
        tuning = tuning_for()
        if tuning.convolves_in_loops or self.groups > tuning.convolution_pieces:
            return operation(a, b, windows, self.groups)
        one = partial(with_cpu_kernels, partial(operation, windows=windows, groups=1))
        groups = (jnp.split(array, self.groups, -1) for array in (a, b))
        return jnp.concatenate(list(map(one, *groups)), -1)

    def _windows(self, x: Array) -> Windows:
        return Windows.over(self, x, self.size, self.stride, self.padding)


def _convolve(x: Array, kernel: Array, windows: Windows, groups: int) -> Array:
    options = windows.stride, windows.padding, None, None, _LAYOUT, groups
    return lax.conv_general_dilated(x, kernel, *options)


def _kernel_gradient(x: Array, delta: Array, windows: Windows, groups: int) -> Array:
    """Slides δ over x, with the batch in the role of the channels."""
    options = (1, 1), windows.padding, None, windows.stride, ("CHWN", "IHWO", "HWNC"), 1, groups
    d_kernel = lax.conv_general_dilated(x, delta, *options)
    return d_kernel[: windows.size[0], : windows.size[1]]  # a stride may leave pixels over


def _input_gradient(kernel: Array, delta: Array, windows: Windows, groups: int) -> Array:
    """Spreads δ out by the stride, and convolves it with the kernel turned round."""
    by_group = kernel[::-1, ::-1].reshape(*kernel.shape[:3], groups, -1)
    turned = by_group.transpose(0, 1, 4, 3, 2).reshape(*windows.size, by_group.shape[-1], -1)
    padding = [
        (k - 1 - before, n + before - (count - 1) * s - 1)
        for n, k, s, (before, _), count in zip(*windows, windows.grid, strict=True)
    ]
    return lax.conv_general_dilated(
        delta, turned, (1, 1), padding, windows.stride, None, _LAYOUT, groups
    )
