"""Floating-point formats, and telling from numbers alone which one made them."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

FLOAT64, FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)
FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(jnp.bfloat16)
Curve = Callable[[float], float]
"""A function's change along a line through the point, in units of the parameters' own sizes."""


@cache
def eps_of(dtype: np.dtype) -> float:
    return float(jnp.finfo(dtype).eps)


def narrowest(*dtypes: Any) -> np.dtype:
    """The real format with the fewest bits."""
    return max((np.dtype(jnp.finfo(d).dtype) for d in (FLOAT64, *dtypes)), key=eps_of)


def format_of(arrays: Iterable[np.ndarray]) -> np.dtype:
    """The format whose rounding these float64 numbers bear, even if they were cast up since."""
    parts = [part.ravel()[:4096] for array in arrays for part in (array.real, array.imag)]
    fractions = np.frexp(np.nan_to_num(np.concatenate([[0.0], *parts]), posinf=0, neginf=0))[0]
    # Numbers as short as 3 or 0.25 are exact in any format.
    for bits, dtype in ((5, FLOAT64), (8, BFLOAT16), (11, FLOAT16), (24, FLOAT32)):
        if not (np.ldexp(fractions, bits) % 1).any():
            return dtype
    return FLOAT64


def stair_height(curve: Curve, floor: float) -> float:
    """The height of the jumps that rounding leaves in `curve`, or `floor` if they are lower.

    It zooms in on the largest fourth difference. Curvature and kinks fade as it does, and jumps
    stay. Rounding is on both sides of the point, as a pole or a true step seldom is.
    """

    def zoom(side: float) -> float:
        places = side * np.linspace(0, 1 / 16, 5)
        values = np.array([curve(t) for t in places])
        height = 0.0
        while abs(places[1] - places[0]) > 1e-14:
            middles = (places[1:] + places[:-1]) / 2
            places = np.insert(places, range(1, 5), middles)
            values = np.insert(values, range(1, 5), [curve(t) for t in middles])
            heights = np.nan_to_num(abs(np.diff(values, 4)) / 3, nan=-1, posinf=-1)
            start, height = int(heights.argmax()), float(heights.max())
            if 0 <= height <= 8 * floor:
                return floor
            places, values = places[start : start + 5], values[start : start + 5]
        return max(height, floor)

    return first if (first := zoom(1)) <= floor else min(first, zoom(-1))


def format_behind(curve: Curve, size: float) -> np.dtype:
    """The format in which a function computes, whose values are of about `size`.

    An ill-conditioned function is noisy too, but at every spacing. A narrow format is smooth
    between its stairs.
    """
    height = stair_height(curve, eps_of(FLOAT64) * size)
    for dtype, spacing in ((FLOAT64, 1e-13), (FLOAT32, 1e-6)):
        noise = np.nan_to_num(abs(np.diff([curve(k * spacing) for k in range(8)], 4))).max()
        if height <= 30 * max(noise, eps_of(dtype) * size) and height <= 1e-3 * size:
            return dtype
    return BFLOAT16
