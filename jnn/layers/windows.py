"""The geometry of a window that slides over images, shared by convolution and pooling."""

import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jnn.core.checks import require_count
from jnn.layers.base import Layer, require_axes

Size = int | tuple[int, int]
Padding = str | int | tuple[int, int]
Pair = tuple[int, int]


def pair(name: str, size: Any, least: int = 1) -> Pair:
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

    def cut(self, x: Array, fill: float = 0) -> Array:
        """Every window, as (batch, row, offset down, column, offset across, channels)."""
        padded = jnp.pad(x, ((0, 0), *self.padding, (0, 0)), constant_values=fill)
        (rows, columns), (height, width) = self.grid, self.size
        if self.stride == self.size:  # a mere reshape, and several times quicker
            tiled = padded[:, : rows * height, : columns * width]
            return tiled.reshape(len(x), rows, height, columns, width, x.shape[3])
        return self._cut_axis(self._cut_axis(padded, 1, axis=2), 0, axis=1)

    def paste(self, windows: Array) -> Array:
        """The transpose of `cut`: adds each pixel back where it came from."""
        if self.stride == self.size:
            covered = windows.reshape(
                len(windows), -1, self.grid[1] * self.size[1], windows.shape[5]
            )
        else:
            covered = self._paste_axis(self._paste_axis(windows, 0, axis=1), 1, axis=2)
        sides = zip(self.image, covered.shape[1:3], self.padding, strict=True)
        edges = [(-before, n + before - length, 0) for n, length, (before, _) in sides]
        return lax.pad(covered, jnp.zeros((), covered.dtype), [(0, 0, 0), *edges, (0, 0, 0)])

    def _cut_axis(self, x: Array, side: int, axis: int) -> Array:
        size, stride = self.size[side], self.stride[side]
        # Pixels are sorted by their place within a stride, since strided slices are slow to undo.
        count, rounds = self.grid[side], self.grid[side] + (size - 1) // stride
        edges = [(0, rounds * stride - n if a == axis else 0, 0) for a, n in enumerate(x.shape)]
        x = lax.pad(x, jnp.zeros((), x.dtype), edges)
        x = x.reshape(*x.shape[:axis], rounds, stride, *x.shape[axis + 1 :])
        phases, places = jnp.unstack(x, axis=axis + 1), (divmod(i, stride) for i in range(size))
        pixels = [lax.slice_in_dim(phases[phase], at, at + count, 1, axis) for at, phase in places]
        return jnp.stack(pixels, axis + 1)

    def _paste_axis(self, windows: Array, side: int, axis: int) -> Array:
        def spread(offset: int, pixels: Array) -> Array:
            gaps = (offset, self.size[side] - 1 - offset, self.stride[side] - 1)
            config = [gaps if a == axis else (0, 0, 0) for a in range(pixels.ndim)]
            return lax.pad(pixels, jnp.zeros((), pixels.dtype), config)

        first, *rest = itertools.starmap(spread, enumerate(jnp.unstack(windows, axis=axis + 1)))
        return sum(rest, first)
