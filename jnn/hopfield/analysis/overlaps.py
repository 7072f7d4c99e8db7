"""Overlaps of states with patterns: the order parameters of a Hopfield net."""

import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.devices import on_device
from jnn.core.memory import require_memory
from jnn.hopfield.engines.simd import engine as simd
from jnn.hopfield.nets.base import propagate_nan
from jnn.hopfield.states import as_rows, checked_rows, overlaps_with, pack_patterns

_MIN_VALUES_FOR_KERNEL = 2**18
"""For fewer values in the states, loading the simd engine's kernel is not worth its time."""


def overlaps(patterns: ArrayLike, states: ArrayLike) -> Float[Array, "... patterns"]:
    """Overlaps m = ξ·s / N of states with patterns (Amit, Gutfreund and Sompolinsky 1985).

    It is 1 at the pattern, −1 at its inverse, and of order 1/√N for an unrelated state.

    Args:
        patterns: ±1, of shape (P, *shape).
        states: ±1, of shape (*batch, *shape).

    Returns:
        float32 of shape (*batch, P).

    >>> overlaps([[1, 1, 1, 1], [1, -1, 1, -1]], [1, 1, 1, -1]).tolist()
    [0.5, 0.5]
    """
    packed, shape, nan_flag = pack_patterns(patterns)
    rows, batch = as_rows("states", states, shape)
    needed = 4 * len(packed) * len(rows)
    require_memory(needed, "the overlaps", "give fewer states", on_host=namespace(rows) is np)
    found: AnyArray | None = None
    if namespace(packed, rows) is np and rows.size >= _MIN_VALUES_FOR_KERNEL:
        found = simd.overlaps(np.asarray(packed), np.asarray(rows))
    if found is None:  # or the kernel met a value that is not ±1, which the check will name
        found = overlaps_with(packed, checked_rows("states", rows.reshape(batch + shape), shape)[0])
    return on_device(propagate_nan(found.reshape(*batch, len(packed)), nan_flag))
