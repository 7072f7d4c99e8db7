"""Nets from weights that the user supplies."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.checks import host_or_traced, real_array, require_finite
from jnn.hopfield.couplings import EXACT, Matrix
from jnn.hopfield.nets import Net
from jnn.hopfield.states import Shape

_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def from_weights(w: Any, bias: Any = None, shape: Shape | None = None) -> Net:
    """The net with energy E = −½ sᵀws − biasᵀs, whose states have `shape` (by default (N,)).

    `w` is symmetric with a zero diagonal. Recall is exact, ties included, if it holds whole
    numbers, or whole multiples of 1/N or of its smallest entry.

    >>> from_weights([[0, 1], [1, 0]])
    Net(shape=(2,), from weights)
    """
    couplings = checked_matrix("w", w, bias)
    shape = (couplings.size,) if shape is None else tuple(shape)
    if math.prod(shape) != couplings.size:
        raise ValueError(f"shape {shape} must hold the {couplings.size} units of w")
    return Net(couplings, None, shape, None)


def checked_matrix(name: str, w: Any, bias: Any) -> Matrix:
    w = real_array(name, w)
    if w.ndim != 2 or w.shape[0] != w.shape[1] or w.size == 0:
        raise ValueError(f"{name} must be a square matrix with a row for each unit, not {w.shape}")
    size = len(w)
    bias = real_array("bias", np.zeros(size, np.int32) if bias is None else bias)
    if bias.shape not in ((), (size,)):
        raise ValueError(f"bias must have shape ({size},), one for each unit, not {bias.shape}")
    xp, (w, bias) = host_or_traced(w, bias)
    bias = xp.broadcast_to(bias, (size,))
    if xp is np:
        w, bias = w.astype(np.result_type(w, np.float32), copy=False), bias.astype(np.float64)
        require_finite(name, w)
        require_finite("bias", bias)
        _require_symmetric_and_hollow(name, w)

    divisor = xp.ones((), np.float32)
    if jnp.issubdtype(w.dtype, jnp.floating):
        w = xp.where(xp.eye(size, dtype=bool), 0, w / 2 + w.T / 2)
        divisor = _common_divisor(xp, _constant(xp, w))
        w, bias = _snapped(xp, w * divisor), _snapped(xp, bias * divisor)

    reach = _constant(xp, (abs(w.astype(np.float32)).sum(1) + abs(bias)).max())
    if xp is np and (reach < EXACT // 2 or not _is_whole(w)):
        planes, biases = w[None], bias[None]
    else:
        # Traced weights may be anything, so they are always split.
        grid = xp.ldexp(np.float32(1), xp.frexp(reach)[1] - 22)
        if xp is np and grid * size > EXACT:
            raise ValueError(
                f"{name} reaches fields of {reach:.3g}, too large to add exactly on {size} units; "
                "divide it by a common factor"
            )
        planes, biases = _split(xp, w, grid), _split(xp, bias, grid)
    return Matrix(size, *(jnp.asarray(a, jnp.float32) for a in (planes, biases, divisor)))


def _require_symmetric_and_hollow(name: str, w: np.ndarray) -> None:
    def beyond_rounding(gap: float) -> bool:
        return gap > 0 and (gap > 1e-5 * abs(w).max() or _is_whole(w))

    gaps = abs(w - w.T)
    i, j = np.unravel_index(gaps.argmax(), w.shape)
    if beyond_rounding(gaps[i, j]):
        raise ValueError(
            f"{name} must be symmetric to have an energy, but [{i}, {j}] is {w[i, j]} and "
            f"[{j}, {i}] is {w[j, i]}; use (w + w.T) / 2"
        )
    i = abs(w.diagonal()).argmax()
    if beyond_rounding(abs(w[i, i])):
        raise ValueError(
            f"{name} must have a zero diagonal, but [{i}, {i}] is {w[i, i]}; "
            "use w - np.diag(np.diag(w))"
        )


def _common_divisor(xp: ModuleType, w: Any) -> Any:
    """The d that makes d·w whole, if it is 1, N or 1/(the smallest weight); otherwise 1.

    With weights such as k/N, rounding would decide the fields that should be exactly zero.
    """
    magnitudes = abs(w)
    largest = magnitudes.max()
    smallest = xp.where(magnitudes > largest / EXACT, magnitudes, largest + (largest == 0)).min()
    sample = w[xp.argsort(magnitudes.max(1))[-16:]]  # a wrong guess only scales the weights
    divisor = xp.ones((), w.dtype)
    for candidate in (1 / smallest, len(w), 1):
        scaled = _snapped(xp, sample * candidate)
        divisor = xp.where((scaled == xp.round(scaled)).all(), candidate, divisor)
    return divisor


def _snapped(xp: ModuleType, values: Any) -> Any:
    """`values`, with those that are whole but for rounding made whole."""
    gap = _constant(xp, xp.round(values) - values)
    return values + xp.where(abs(gap) <= _ROUNDING * abs(values), gap, 0)


def _split(xp: ModuleType, values: Any, grid: Any) -> Any:
    coarse = _constant(xp, xp.round(values / grid) * grid).astype(values.dtype)
    return xp.stack([coarse.astype(np.float32), (values - coarse).astype(np.float32)])


def _constant(xp: ModuleType, value: Any) -> Any:
    return value if xp is np else jax.lax.stop_gradient(value)


def _is_whole(w: np.ndarray) -> bool:
    return bool((w == np.round(w)).all())
