"""The geometry of a window that slides over images, shared by convolution and pooling."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.core.checks import require_count
from jnn.layers.base import Layer, require_axes

Size = int | tuple[int, int]
Padding = str | int | tuple[int, int]
Pair = tuple[int, int]

WITHIN = (2, 4)
"""The axes that run within a tile."""
_FEW_PIXELS = 16  # up to here, a slice for each pixel of a tile is quicker than a reduction


def pair(name: str, size: Size, least: int = 1) -> Pair:
    sizes = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sizes) != 2:
        raise ValueError(f"{name} must be one number or (height, width), not {size!r}")
    for each in sizes:
        require_count(name, each, least)
    return sizes


def require_padding(padding: Padding) -> None:
    if not isinstance(padding, str):
        pair("padding", padding, least=0)
    elif padding.lower() not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or a number of pixels, not {padding!r}")


class Windows(NamedTuple):
    image: Pair
    size: Pair
    stride: Pair
    padding: tuple[Pair, ...]
    """The pixels before and after each of the two axes."""

    @classmethod
    def over(cls, layer: Layer, x: Array, size: Size, stride: Size, padding: Padding) -> "Windows":
        require_axes(layer, x, "batch", "height", "width", "channels")
        image, size, stride = (x.shape[1], x.shape[2]), pair("size", size), pair("stride", stride)
        if isinstance(padding, str):
            pads = lax.padtype_to_pads(image, size, stride, padding.upper())
        else:
            pads = [(each, each) for each in pair("padding", padding, least=0)]
        windows = cls(image, size, stride, tuple((int(lo), int(hi)) for lo, hi in pads))
        if min(windows.grid) < 1:
            raise ValueError(f"{layer} has a window of {size}, larger than its input of {image}")
        return windows

    @property
    def grid(self) -> tuple[int, ...]:
        """The output's height and width."""
        return tuple((n + sum(pads) - k) // s + 1 for n, k, s, pads in zip(*self, strict=True))

    def parts(self, x: Array, fill: float) -> list[Array]:
        """Arrays with the axes of `tiles`, which between them hold every pixel of every window."""
        (rows, columns), (down, across) = self.grid, self.stride
        if down * across > _FEW_PIXELS:
            tiles = self.tiles(x, fill)
            return [
                jnp.where(covered, tiles[:, i : i + rows, :, j : j + columns], fill)
                for (i, j), covered in self.shifts()
            ]
        x, steps = padded(x, self.padding, fill), (1, down, across, 1)
        extent = len(x), (rows - 1) * down + 1, (columns - 1) * across + 1, x.shape[3]
        starts = [(0, i, j, 0) for i, j in np.ndindex(self.size)]
        pixels = (lax.slice(x, at, np.add(at, extent).tolist(), steps) for at in starts)
        return [jnp.expand_dims(pixel, WITHIN) for pixel in pixels]

    def tiles(self, x: Array, fill: float = 0) -> Array:
        """The image in tiles of one stride each, so that every window starts on a tile.

        The axes are (batch, tile down, pixel down, tile across, pixel across, channels).
        """
        (rows, columns), (down, across) = self._tile_counts, self.stride
        x = padded(x, self._tile_padding, fill)
        x = x.reshape(len(x), rows, down, *x.shape[2:])  # a sharded array splits one axis at a time
        return x.reshape(len(x), rows, down, columns, across, x.shape[4])

    def untiled(self, tiles: Array) -> Array:
        """The transpose of `tiles`."""
        batch, rows, down, columns, across, channels = tiles.shape
        x = tiles.reshape(batch, rows, down, columns * across, channels)
        x = x.reshape(batch, rows * down, columns * across, channels)
        return padded(x, tuple((-before, -after) for before, after in self._tile_padding))

    def shifts(self) -> Iterator[tuple[Pair, np.ndarray]]:
        """The place of each tile within a window, and which of its pixels the window covers."""
        for i, j in np.ndindex(self._reach):
            sides = zip((i, j), self.stride, self.size, strict=True)
            down, across = (shift * s + np.arange(s) < k for shift, s, k in sides)
            yield (i, j), np.expand_dims(np.outer(down, across), (0, 1, 3, 5))

    def spread(self, values: Array, shift: Pair) -> Array:
        """Moves each window's value to the tile at that place within it. Other tiles get 0."""
        wide = padded(values, tuple((reach - 1, reach - 1) for reach in self._reach))
        (top, left), (rows, columns) = np.subtract(self._reach, shift) - 1, self._tile_counts
        return wide[:, top : top + rows, None, left : left + columns, None]

    def gathered(self, tiles: Array, shift: Pair) -> Array:
        """The transpose of `spread`: for each window, the sum of the tile at that place."""
        (top, left), (rows, columns) = shift, self.grid
        return tiles.sum(WITHIN)[:, top : top + rows, left : left + columns]

    @property
    def _reach(self) -> tuple[int, ...]:
        """The tiles that a window touches, down and across."""
        return tuple(math.ceil(k / s) for k, s in zip(self.size, self.stride, strict=True))

    @property
    def _tile_counts(self) -> tuple[int, ...]:
        return tuple(n + reach - 1 for n, reach in zip(self.grid, self._reach, strict=True))

    @property
    def _tile_padding(self) -> tuple[Pair, ...]:
        sides = zip(self.image, self.padding, self._tile_counts, self.stride, strict=True)
        return tuple((before, count * s - n - before) for n, (before, _), count, s in sides)


def padded(x: Array, padding: tuple[Pair, ...], fill: float = 0) -> Array:
    """Images with pixels added before and after each axis, or removed by a negative number."""
    edges = [(*pads, 0) for pads in ((0, 0), *padding, (0, 0))]
    return lax.pad(x, jnp.asarray(fill, x.dtype), edges)
