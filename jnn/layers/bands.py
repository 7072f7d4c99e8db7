"""Convolution as one matrix product, for a CPU, whose own kernels idle on a few channels.

A row of the output is cut into tiles. All the pixels that a tile depends on make one row of a
matrix, and the kernel, repeated along a band, turns that row into the whole tile.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.layers.windows import Windows

_OUTPUTS_PER_TILE = 96  # enough to fill vector registers; more would mostly multiply zeros


class Bands(NamedTuple):
    """The layout for a convolution with a stride of 1 and one group."""

    windows: Windows
    tile: int
    """Output pixels in a tile."""
    tiles: int

    @classmethod
    def of(cls, windows: Windows, features: int) -> "Bands":
        width = windows.grid[1]
        tiles = math.ceil(width / max(1, _OUTPUTS_PER_TILE // features))
        return cls(windows, math.ceil(width / tiles), tiles)

    def convolve(self, x: Array, kernel: Array) -> tuple[Array, Array]:
        """The output, and the matrix of pixels that it came from."""
        pixels = self._gather(x)
        z = pixels.reshape(-1, pixels.shape[-1]) @ self._band(kernel)
        height, width = self.windows.grid
        return z.reshape(len(x), height, -1, kernel.shape[3])[:, :, :width], pixels

    def gradients(self, pixels: Array, kernel: Array, delta: Array) -> tuple[Array, Array]:
        """∂kernel and ∂x: those of a dense layer, folded back the way each side was spread."""
        spare = self.tiles * self.tile - delta.shape[2]
        delta = jnp.pad(delta, ((0, 0), (0, 0), (0, spare), (0, 0)))
        delta = delta.reshape(-1, self.tile * kernel.shape[3])
        d_band = pixels.reshape(len(delta), -1).T @ delta
        d_band = d_band.reshape(len(kernel), -1, kernel.shape[2], self.tile, kernel.shape[3])
        d_kernel = jnp.einsum("wjq,hwcjo->hqco", self._places(kernel.dtype), d_band)
        d_pixels = (delta @ self._band(kernel).T).reshape(pixels.shape)
        return d_kernel, self._scatter(d_pixels, kernel.shape[2])

    @property
    def _span(self) -> int:
        """The input pixels of one row that a tile depends on."""
        return self.tile + self.windows.size[1] - 1

    def _places(self, dtype: np.dtype) -> np.ndarray:
        """1 at [w, j, q] where output pixel j sees input pixel w at offset q."""
        w, j, q = np.indices((self._span, self.tile, self.windows.size[1]))
        return (w == j + q).astype(dtype)

    def _band(self, kernel: Array) -> Array:
        band = jnp.einsum("wjq,hqco->hwcjo", self._places(kernel.dtype), kernel)
        return band.reshape(-1, self.tile * kernel.shape[3])

    def _padding(self) -> list[tuple[int, int]]:
        """The layer's own, and on the right enough for whole tiles."""
        vertical, (left, _) = self.windows.padding
        reach = (self.tiles + (self._span - 1) // self.tile) * self.tile
        return [(0, 0), vertical, (left, reach - left - self.windows.image[1]), (0, 0)]

    def _gather(self, x: Array) -> Array:
        """(batch, output rows, tiles, the pixels that each tile depends on)."""
        padded, channels = jnp.pad(x, self._padding()), x.shape[3]
        tiled = padded.reshape(*padded.shape[:2], -1, self.tile * channels)
        neighbours = (
            tiled[:, :, i : i + self.tiles] for i in range(tiled.shape[2] - self.tiles + 1)
        )
        spans = jnp.concatenate(list(neighbours), -1)[..., : self._span * channels]
        rows = range(self.windows.size[0])
        return jnp.concatenate([spans[:, i : i + self.windows.grid[0]] for i in rows], -1)

    def _scatter(self, d_pixels: Array, channels: int) -> Array:
        """The transpose of `_gather`."""
        spans = _overlap_and_add(jnp.split(d_pixels, self.windows.size[0], -1), axis=1)
        spare = -self._span % self.tile * channels
        spans = jnp.pad(spans, ((0, 0), (0, 0), (0, 0), (0, spare)))
        tiled = _overlap_and_add(jnp.split(spans, math.ceil(self._span / self.tile), -1), axis=2)
        padded = tiled.reshape(*tiled.shape[:2], -1, channels)
        (height, width), (_, (top, _), (left, _), _) = self.windows.image, self._padding()
        return padded[:, top : top + height, left : left + width]


def _overlap_and_add(pieces: list[Array], axis: int) -> Array:
    """The sum of the pieces, each one step further along `axis`."""

    def shifted(steps: int, piece: Array) -> Array:
        return jnp.pad(
            piece, [(steps, len(pieces) - 1 - steps) if a == axis else (0, 0) for a in range(4)]
        )

    first, *rest = map(shifted, range(len(pieces)), pieces)
    return sum(rest, first)
