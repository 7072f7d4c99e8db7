"""Layers that shrink images, and the one that ends them."""

import math

import jax.numpy as jnp
from jax import Array

from jnn.layers.activations import as_float
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.layers.windows import Padding, Size, Windows, pair, require_padding

_WITHIN = (2, 4)
"""The axes of `Windows.cut` that run within a window."""


class _Pool(Layer):
    size: Size
    stride: Size | None = None
    """By default the size, so that windows do not overlap."""
    padding: Padding = "valid"

    def __post_init__(self) -> None:
        size = pair("size", self.size)
        pair("stride", self.size if self.stride is None else self.stride)
        require_padding(self.padding)
        pads = (0, 0) if isinstance(self.padding, str) else pair("padding", self.padding, least=0)
        if pads[0] >= size[0] or pads[1] >= size[1]:
            raise ValueError(f"padding={self.padding} must be less than size={self.size}")

    def _windows(self, x: Array) -> Windows:
        return Windows.over(self, x, self.size, self.stride or self.size, self.padding)


class MaxPool(_Pool):
    """y = the largest pixel of each window. Backward: δ goes to it; tied pixels share δ equally."""

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        pixels = self._windows(x).cut(as_float(x), -jnp.inf)
        y = pixels.max(_WITHIN)
        return y, (x, pixels, y)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, pixels, y = saved
        winners = (pixels == jnp.expand_dims(y, _WITHIN)).astype(delta.dtype)
        share = delta / winners.sum(_WITHIN)
        return {}, self._windows(x).paste(winners * jnp.expand_dims(share, _WITHIN))


class AvgPool(_Pool):
    """y = the mean of each window, with padding as zero. Backward: δ is spread evenly."""

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        return self._windows(x).cut(as_float(x)).mean(_WITHIN), x

    def backward(self, params: Params, x: Array, delta: Array) -> tuple[Params, Array]:
        windows = self._windows(x)
        share = jnp.expand_dims(delta / math.prod(windows.size), _WITHIN)
        return {}, windows.paste(jnp.tile(share, (1, 1, windows.size[0], 1, windows.size[1], 1)))


class Flatten(Layer):
    """Makes each example a vector. Backward gives δ the input's shape again."""

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        return x.reshape(len(x), math.prod(x.shape[1:])), x

    def backward(self, params: Params, x: Array, delta: Array) -> tuple[Params, Array]:
        return {}, delta.reshape(x.shape)
