"""Two-dimensional convolution, on images of shape (batch, height, width, channels)."""

import jax.numpy as jnp
from jax import Array, lax

from jnn.backend import tuning_for
from jnn.checks import require_count
from jnn.layers.bands import Bands
from jnn.layers.base import Layer, Params, require_width
from jnn.layers.context import Context
from jnn.layers.dense import add_bias, bias_gradient
from jnn.layers.initializers import Initializer, affine_params, sampler
from jnn.layers.windows import Padding, Size, Windows, pair, require_padding

_LAYOUT = ("NHWC", "HWIO", "NHWC")


class Conv(Layer):
    """z[p] = Σ_q x[stride · p + q] K[q] + b, over the offsets q of a window (LeCun et al. 1989).

    Backward: ∂K[q] = Σ_p x[stride · p + q]ᵀ δ[p], and ∂x is δ convolved with the flipped kernel.
    With `groups`, the channels are split into that many independent convolutions.
    """

    features: int
    size: Size
    stride: Size = 1
    padding: Padding = "same"
    groups: int = 1
    use_bias: bool = True
    initializer: Initializer = "lecun"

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

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        windows, pixels = self._windows(x), None
        require_width(self, x, params["kernel"].shape[2] * self.groups)
        x, kernel = _in_one_dtype(x, params["kernel"])
        if (
            self.groups == 1
            and windows.stride == (1, 1)
            and x.shape[3] <= tuning_for().few_channels
        ):
            z, pixels = Bands.of(windows, self.features).convolve(x, kernel)
        else:
            z = lax.conv_general_dilated(
                x, kernel, windows.stride, windows.padding, None, None, _LAYOUT, self.groups
            )
        return add_bias(params, z), (x, pixels)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        windows, pixels = self._windows(saved[0]), saved[1]
        x, kernel, delta = _in_one_dtype(saved[0], params["kernel"], delta)
        if pixels is None:
            d_kernel = _kernel_gradient(x, delta, windows, self.groups)
            d_input = _input_gradient(kernel, delta, windows, self.groups)
        else:
            d_kernel, d_input = Bands.of(windows, self.features).gradients(pixels, kernel, delta)
        return {"kernel": d_kernel} | bias_gradient(params, delta), d_input

    def _windows(self, x: Array) -> Windows:
        return Windows.over(self, x, self.size, self.stride, self.padding)


def _kernel_gradient(x: Array, delta: Array, windows: Windows, groups: int) -> Array:
    """Slides δ over x, with the batch in the role of the channels."""
    layout = ("CHWN", "IHWO", "HWNC")
    gradient = lax.conv_general_dilated(
        x, delta, (1, 1), windows.padding, None, windows.stride, layout, batch_group_count=groups
    )
    return gradient[: windows.size[0], : windows.size[1]]  # a stride may leave pixels over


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


def _in_one_dtype(*arrays: Array) -> list[Array]:
    return [jnp.asarray(array, jnp.result_type(*arrays)) for array in arrays]
