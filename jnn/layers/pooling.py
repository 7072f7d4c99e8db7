"""Layers that shrink images, and those that end them."""

import math
from collections.abc import Iterable, Iterator
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jnn.layers.activations import as_float, widened
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context, sequence_mask
from jnn.layers.windows import WITHIN, Padding, Pair, Size, Windows, pair, require_padding


class _Pool(Layer):
    size: Size
    stride: Size | None = None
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
    """y = the largest pixel of each window. Backward: δ goes to it; tied pixels share δ equally.

    Args:
        size: Of a window: one number, or (height, width).
        stride: By default the size, so that windows do not overlap.
        padding: `"valid"`, `"same"`, or the pixels to add on each side.

    Shapes:
        (batch, height, width, channels) to (batch, rows, columns, channels).

    >>> MaxPool(2).apply({}, jnp.arange(4.0).reshape(1, 2, 2, 1)).item()
    3.0
    """

    row_by_row = True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        x = as_float(x)
        # Winners are found by equality, so XLA must not compute x again and round it otherwise.
        values = lax.optimization_barrier(lax.stop_gradient(x))
        y = _largest(self._windows(x), values, x)
        return y, (values, y)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, y = saved
        windows = self._windows(x)
        share = delta / _ties(windows, x, y).astype(delta.dtype)
        d_tiles = (
            jnp.where(won, windows.spread(share, at), 0) for at, won in _winners(windows, x, y)
        )
        return {}, windows.untiled(_total(d_tiles))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _largest(windows: Windows, values: Array, x: Array) -> Array:
    """`values` is a copy of x, which itself only brings its tangent."""
    return reduce(jnp.maximum, (part.max(WITHIN) for part in windows.parts(values, -jnp.inf)))


@_largest.defjvp
def _largest_and_tangent(windows: Windows, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The rule of `jnp.max`, the mean tangent of the winners, without a copy of every window."""
    x, y, tangent = primals[0], _largest(windows, *primals), windows.tiles(tangents[1])
    winning = (
        windows.gathered(jnp.where(won, tangent, 0), at) for at, won in _winners(windows, x, y)
    )
    return y, _total(winning) / _ties(windows, x, y)


def _winners(windows: Windows, x: Array, y: Array) -> Iterator[tuple[Pair, Array]]:
    """For each tile of a window, which of its pixels are the window's largest.

    All win where the largest is NaN, so that the gradient there does not pass for a zero.
    """
    tiles = windows.tiles(x, -jnp.inf)
    for shift, covered in windows.shifts():
        yield shift, ~(tiles < windows.spread(y, shift)) & covered


def _ties(windows: Windows, x: Array, y: Array) -> Array:
    """The number of winners in each window."""
    won = (part == jnp.expand_dims(y, WITHIN) for part in windows.parts(x, -jnp.inf))
    return _total(each.sum(WITHIN, y.dtype) for each in won)


def _total(terms: Iterable[Array]) -> Array:
    return reduce(jnp.add, terms)


class AvgPool(_Pool):
    """y = the mean of each window, with padding as zero. Backward: δ is spread evenly.

    Args:
        size: Of a window: one number, or (height, width).
        stride: By default the size, so that windows do not overlap.
        padding: `"valid"`, `"same"`, or the pixels to add on each side.

    Shapes:
        (batch, height, width, channels) to (batch, rows, columns, channels).

    >>> AvgPool(2).apply({}, jnp.arange(4.0).reshape(1, 2, 2, 1)).item()
    1.5
    """

    row_by_row = True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        windows = self._windows(x)
        x = as_float(x)
        tiles = windows.tiles(widened(x))
        sums = (
            windows.gathered(jnp.where(inside, tiles, 0), at) for at, inside in windows.shifts()
        )
        return (_total(sums) / math.prod(windows.size)).astype(x.dtype), x

    def backward(self, params: Params, x: Array, delta: Array) -> tuple[Params, Array]:
        windows = self._windows(x)
        share = delta / math.prod(windows.size)
        d_tiles = (
            jnp.where(inside, windows.spread(share, at), 0) for at, inside in windows.shifts()
        )
        return {}, windows.untiled(_total(d_tiles))


class GlobalAvgPool(Layer):
    """y = the mean of each channel over all pixels, or all real steps (Lin, Chen and Yan 2014).

    Backward: δ is spread evenly over them.

    Shapes:
        (batch, ..., channels) to (batch, channels).

    >>> GlobalAvgPool().apply({}, [[[1.0], [3.0], [9.0]]], Context(mask=[[1, 1, 0]])).tolist()
    [[2.0]]
    """

    row_by_row = True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        if x.ndim < 3:
            raise ValueError(f"{self} takes a batch of images or sequences, not shape {x.shape}")
        x, mask, within = as_float(x), sequence_mask(context, x), tuple(range(1, x.ndim - 1))
        if mask is None:
            return x.mean(within), (x, None, 1.0)
        real = jnp.expand_dims(mask, range(2, x.ndim))
        # A sequence with no real step gives 0.
        gain = x.shape[1] / jnp.maximum(mask.sum(1, keepdims=True), 1).astype(x.dtype)
        return gain * jnp.where(real, x, 0).mean(within), (x, real, gain)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, real, gain = saved
        share = jnp.expand_dims(delta * (gain / math.prod(x.shape[1:-1])), range(1, x.ndim - 1))
        return {}, jnp.broadcast_to(share if real is None else jnp.where(real, share, 0), x.shape)


class Flatten(Layer):
    """Makes each example a vector. Backward gives δ the input's shape again.

    Shapes:
        (batch, ...) to (batch, the product of the rest).

    >>> Flatten().apply({}, jnp.ones((8, 5, 4, 3))).shape
    (8, 60)
    """

    row_by_row = True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        return x.reshape(len(x), math.prod(x.shape[1:])), x

    def backward(self, params: Params, x: Array, delta: Array) -> tuple[Params, Array]:
        return {}, delta.reshape(x.shape)
