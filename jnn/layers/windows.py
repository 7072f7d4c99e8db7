"""The geometry of a window that slides over images, shared by convolution and pooling."""

import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jnn.checks import require_count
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

    @property
    def offsets(self) -> list[tuple[int, ...]]:
        return list(itertools.product(*map(range, self.size)))

    def cut(self, x: Array, fill: float = 0) -> list[Array]:
        """For each offset within the window, that pixel of every window."""
        padded = jnp.pad(x, ((0, 0), *self.padding, (0, 0)), constant_values=fill)
        rows, columns = ((n - 1) * s + 1 for n, s in zip(self.grid, self.stride, strict=True))
        return [
            lax.slice(
                padded,
                (0, i, j, 0),
                (len(x), i + rows, j + columns, x.shape[3]),
                (1, *self.stride, 1),
            )
            for i, j in self.offsets
        ]

    def paste(self, pieces: list[Array]) -> Array:
        """The transpose of `cut`: adds each piece back where it came from."""

        def in_place(offset: tuple[int, ...], piece: Array) -> Array:
            axes = zip(offset, self.image, self.grid, self.stride, self.padding, strict=True)
            spread = [
                (i - before, n - (count - 1) * s - 1 - i + before, s - 1)
                for i, n, count, s, (before, _) in axes
            ]
            return lax.pad(piece, jnp.zeros((), piece.dtype), [(0, 0, 0), *spread, (0, 0, 0)])

        first, *rest = map(in_place, self.offsets, pieces)
        return sum(rest, first)
