"""Floating-point formats, and inferring from its results which one a function uses."""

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
    """Returns the real format with the largest epsilon among `dtypes`, or float64 for none."""
    return max((np.dtype(jnp.finfo(d).dtype) for d in (FLOAT64, *dtypes)), key=eps_of)


def infer_storage_format(arrays: Iterable[np.ndarray]) -> np.dtype:
    """Infers from their mantissa bits the format that float64 values were upcast from."""
    parts = [part.ravel()[:4096] for array in arrays for part in (array.real, array.imag)]
    fractions = np.frexp(np.nan_to_num(np.concatenate([[0.0], *parts]), posinf=0, neginf=0))[0]
    # Values with very few bits, such as 3 or 0.25, are exact in any format and prove nothing.
    for bits, dtype in ((5, FLOAT64), (8, BFLOAT16), (11, FLOAT16), (24, FLOAT32)):
        if not (np.ldexp(fractions, bits) % 1).any():
            return dtype
    return FLOAT64


def quantisation_step(curve: Curve, floor: float) -> float:
    """Returns the size of the jumps that rounding causes in `curve`, and at least `floor`.

    It repeatedly halves the interval around the largest fourth difference. Curvature and kinks
    shrink with the interval, while jumps do not. It takes the smaller result of the two sides of
    the point, because rounding affects both, and a pole or a true discontinuity usually only one.
    """

    def zoom(side: float) -> float:
        offsets = side * np.linspace(0, 1 / 16, 5)
        values = np.array([curve(t) for t in offsets])
        height = 0.0
        while abs(offsets[1] - offsets[0]) > 1e-14:
            middles = (offsets[1:] + offsets[:-1]) / 2
            offsets = np.insert(offsets, range(1, 5), middles)
            values = np.insert(values, range(1, 5), [curve(t) for t in middles])
            heights = np.nan_to_num(abs(np.diff(values, 4)) / 3, nan=-1, posinf=-1)
            start, height = int(heights.argmax()), float(heights.max())
            if 0 <= height <= 8 * floor:
                return floor
            offsets, values = offsets[start : start + 5], values[start : start + 5]
        return max(height, floor)

    return first if (first := zoom(1)) <= floor else min(first, zoom(-1))


def infer_compute_format(curve: Curve, size: float) -> np.dtype:
    """Infers the format that a function uses internally. `size` is the scale of its values.

    A low-precision function is piecewise smooth, with jumps from rounding. An ill-conditioned
    float64 function is noisy at every spacing, which distinguishes the two.
    """
    height = quantisation_step(curve, eps_of(FLOAT64) * size)
    for dtype, spacing in ((FLOAT64, 1e-13), (FLOAT32, 1e-6)):
        noise = np.nan_to_num(abs(np.diff([curve(k * spacing) for k in range(8)], 4))).max()
        if height <= 30 * max(noise, eps_of(dtype) * size) and height <= 1e-3 * size:
            return dtype
    return BFLOAT16
