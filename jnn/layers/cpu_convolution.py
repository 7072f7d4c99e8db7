"""Any one convolution, rearranged into forms that XLA's CPU kernels run nearer their peak.

Images are NHWC and kernels HWIO. The form follows from the shapes alone, so it is found for
derivatives of any order. Nothing here is differentiated itself: see `cpu_primitive`.
"""

import math
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jnn.core.devices import CPU
from jnn.layers.windows import Pair, Windows, padded

_VECTOR = 16  # the features that XLA's kernels compute at once
_WORTH_SKIPPING = 1.2  # rows of zeros matter once they make a product this much longer
_BLOCK_ROWS = 256
_CACHED_FLOATS = 2**21


class Geometry(NamedTuple):
    """The arguments of `lax.conv_general_dilated`, in its order."""

    stride: Pair = (1, 1)
    padding: tuple[Pair, ...] = ((0, 0), (0, 0))
    image_dilation: Pair = (1, 1)
    kernel_dilation: Pair = (1, 1)

    def grid(self, x: Array, kernel: Array) -> tuple[int, ...]:
        """The output's height and width."""
        sides = zip(x.shape[1:3], kernel.shape[:2], *self, strict=True)
        return tuple(
            ((n - 1) * spread + sum(pads) - (k - 1) * gap) // stride + 1
            for n, k, stride, pads, spread, gap in sides
        )


def convolve(x: Array, kernel: Array, geometry: Geometry) -> Array:
    """`lax.conv_general_dilated`, but for rounding."""
    if not x.size or not kernel.size:
        return _plain(x, kernel, geometry)
    grid, (height, width, channels, features) = geometry.grid(x, kernel), kernel.shape
    is_strided, is_spread = geometry.stride != (1, 1), geometry.image_dilation != (1, 1)
    if not is_strided and not is_spread and math.prod(grid) < height * width:
        return _with_large_kernel(x, kernel, geometry)
    if geometry.kernel_dilation != (1, 1) or (is_strided and is_spread):
        return _plain(x, kernel, geometry)
    if is_spread:
        return _in_tiles(x, kernel, geometry, geometry.image_dilation)
    if not is_strided and height > 1 and grid[0] >= _WORTH_SKIPPING * x.shape[1]:
        return _by_kernel_rows(x, kernel, geometry)
    if (tile := _tile_width(channels, features)) > 1:
        return _in_tiles(x, kernel, geometry, (1, tile))
    return _plain(x, kernel, geometry)


def _plain(x: Array, kernel: Array, geometry: Geometry) -> Array:
    return lax.conv_general_dilated(x, kernel, *geometry, ("NHWC", "HWIO", "NHWC"))


def _padded_apart(x: Array, padding: tuple[Pair, ...]) -> Array:
    """XLA would merge the padding into the next operation, which is then several times slower."""
    return lax.optimization_barrier(padded(x, padding))


def _in_tiles(x: Array, kernel: Array, geometry: Geometry, tile: Pair) -> Array:
    """Computes a tile of output pixels as one pixel, from shifted copies of the kernel.

    That fills the vectors where features are few. In a dilated image, which the input's gradient
    has after a stride, each tile has its zeros in the same places, so those taps are dropped.
    """
    grid, (tall, wide), (down, across) = geometry.grid(x, kernel), tile, geometry.stride
    ((top, _), (left, _)), (a, b) = geometry.padding, geometry.image_dilation
    joint = _shifted_copies(kernel, 1, wide, across)[:, left % b :: b]
    joint = _shifted_copies(joint, 0, tall, down)[top % a :: a]
    stride = down * tall // a, across * wide // b
    tiles = math.ceil(grid[0] / tall), math.ceil(grid[1] / wide)
    sides = zip(tiles, stride, joint.shape[:2], x.shape[1:3], (top // a, left // b), strict=True)
    padding = tuple((first, (count - 1) * s + k - n - first) for count, s, k, n, first in sides)
    z = _plain(_padded_apart(x, padding), joint, Geometry(stride))
    z = z.reshape(len(x), *tiles, *tile, -1).swapaxes(2, 3)
    return z.reshape(len(x), tiles[0] * tall, tiles[1] * wide, -1)[:, : grid[0], : grid[1]]


def _shifted_copies(kernel: Array, axis: int, count: int, step: int) -> Array:
    """Copies side by side as more features, each one `step` taps further along `axis`."""
    edges = ((i * step, (count - 1 - i) * step) for i in range(count))
    widths = ([edge if each == axis else (0, 0) for each in range(4)] for edge in edges)
    return jnp.concatenate([jnp.pad(kernel, width) for width in widths], 3)


def _by_kernel_rows(x: Array, kernel: Array, geometry: Geometry) -> Array:
    """Convolves with each row of the kernel, and adds the results at their heights.

    No product then falls on the rows of padding, which are many in the gradient of a small input.
    """
    ((top, bottom), sideways), height = geometry.padding, len(kernel)
    rows = jnp.concatenate(jnp.split(kernel, height), 3)
    z = _plain(_padded_apart(x, ((0, 0), sideways)), rows, Geometry())
    first, *rest = (
        padded(part, ((top - i, bottom - (height - 1 - i)), (0, 0)))
        for i, part in enumerate(jnp.split(z, height, 3))
    )
    return sum(rest, first)


def _with_large_kernel(x: Array, kernel: Array, geometry: Geometry) -> Array:
    """For a kernel's gradient, in which δ is the kernel and the examples are the channels.

    XLA would read all of δ again for every few outputs. So this is one sum of products over the
    pixels, taken for as many examples at a time as keep the copies of their windows in the cache.
    """
    rows, columns = geometry.grid(x, kernel)
    x, delta = x.transpose(3, 1, 2, 0), kernel.transpose(2, 0, 1, 3)
    image = x.shape[1], x.shape[2]
    windows = Windows(image, (rows, columns), geometry.kernel_dilation, geometry.padding)
    is_flush = windows.stride[0] == 1 and x.shape[1] < _WORTH_SKIPPING * delta.shape[1]
    correlate = _by_rows_and_columns if is_flush and x.shape[3] > CPU.few_channels else _by_windows
    total = jnp.zeros((rows, columns, x.shape[3], delta.shape[3]), x.dtype)
    copied = rows * (x.size + delta.size)
    count = min(len(x), math.ceil(copied / max(_CACHED_FLOATS, 4 * total.size)))
    piece = math.ceil(len(x) / count)

    def add_piece(total: Array, start: Array) -> tuple[Array, None]:
        inside = jnp.minimum(start, len(x) - piece)  # the last piece may overlap the one before
        is_new = jnp.expand_dims(inside + jnp.arange(piece) >= start, (1, 2, 3))
        images, deltas = (lax.dynamic_slice_in_dim(each, inside, piece) for each in (x, delta))
        return total + correlate(images, jnp.where(is_new, deltas, 0), windows), None

    if count == 1:
        return correlate(x, delta, windows).transpose(2, 0, 1, 3)
    return lax.scan(add_piece, total, jnp.arange(0, len(x), piece))[0].transpose(2, 0, 1, 3)


def _by_windows(x: Array, delta: Array, windows: Windows) -> Array:
    """Σ windowᵀ δ. Where channels are few, a few neighbouring windows make one wider window."""
    (height, width), (down, across), channels = windows.size, windows.stride, x.shape[3]
    most = _tile_width(channels, delta.shape[3], least=2)
    tile = next(count for count in range(most, 0, -1) if delta.shape[2] % count == 0)
    span = width + (tile - 1) * across
    wide = _patches(_padded_apart(x, windows.padding), (height, span), (down, tile * across))
    z = _sum_of_outer_products(wide, delta.reshape(len(wide), -1))
    z = z.reshape(height, span, channels, tile, -1)
    return reduce(jnp.add, (z[:, i * across :][:, :width, :, i] for i in range(tile)))


def _by_rows_and_columns(x: Array, delta: Array, windows: Windows) -> Array:
    """The same from a row of x and a column of δ at each pixel, which are fewer copies."""
    (height, width), ((top, bottom), sideways) = windows.size, windows.padding
    rows = _patches(_padded_apart(x, ((0, 0), sideways)), (1, width), windows.stride)
    delta = _padded_apart(delta, ((height - 1 - top, height - 1 - bottom), (0, 0)))
    z = _sum_of_outer_products(rows, _patches(delta, (height, 1), (1, 1)))
    return z.reshape(width, x.shape[3], height, -1).transpose(2, 0, 1, 3)[::-1]


def _patches(x: Array, size: Pair, stride: Pair) -> Array:
    """Every window as a row. A gather of whole runs is three times as fast as joining slices."""
    batch, height, width, channels = x.shape
    grid = Windows((height, width), size, stride, ((0, 0), (0, 0))).grid
    image, row, column, offset = jnp.indices((batch, *grid, size[0]), sparse=True)
    starts = ((image * height + row * stride[0] + offset) * width + column * stride[1]) * channels
    run = lax.GatherDimensionNumbers((1,), (), (0,))
    runs = lax.gather(
        x.ravel(), starts.reshape(-1, 1), run, (size[1] * channels,), mode="promise_in_bounds"
    )
    return runs.reshape(batch * math.prod(grid), -1)


def _sum_of_outer_products(a: Array, b: Array) -> Array:
    """aᵀb, in blocks of rows that stay in the cache, and that the cores can share."""
    least = min(len(a), max(_BLOCK_ROWS, 2 * min(a.shape[1], b.shape[1])))
    rows = next(count for count in range(least, len(a) + 1) if len(a) % count == 0)
    a, b = (each.reshape(-1, rows, each.shape[1]) for each in (a, b))
    return lax.optimization_barrier(jnp.einsum("kri,krj->kij", a, b)).sum(0)


def _tile_width(channels: int, features: int, least: int = 1) -> int:
    """The neighbouring pixels that it takes to fill the vectors."""
    if channels > CPU.few_channels:
        return 1
    return 4 if 2 * features <= _VECTOR else 2 if features <= _VECTOR else least
