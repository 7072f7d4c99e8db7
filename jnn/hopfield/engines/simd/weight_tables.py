"""A dense net's weights, packed into panels for `field_kernel`, and cached between calls."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jnn.core.arrays import AnyArray
from jnn.hopfield.bits import WORD, ceil_div
from jnn.hopfield.engines.simd import native
from jnn.hopfield.engines.simd.native import Arguments, Kernel, aligned_empty, register_bytes
from jnn.hopfield.nets.base import Couplings

_WIDEST_PANEL = 128


class Table(NamedTuple):
    arguments: Arguments
    width: int
    """The number of units in a panel."""
    partial: type
    """The dtype in which a panel's rows are added."""
    exact: type
    """The dtype of the fields."""


_latest: weakref.WeakKeyDictionary[Couplings, Table] = weakref.WeakKeyDictionary()


def cached_table(net: Couplings, weights: AnyArray, make: Callable[[], Table]) -> Table:
    """The table of the net's `weights`, kept until the net is dropped or another is run."""
    if (kept := _latest.get(net)) is not None:
        return kept
    _latest.clear()
    made = make()
    if isinstance(weights, jax.Array):  # NumPy's could be changed in place
        _latest[net] = made
    return made


def build_table(size: int, dtypes: list[type], source: Arguments, is_hebbian: bool) -> Table:
    """Packs the weights, in the first of `dtypes` that holds all of them exactly."""
    for dtype in dtypes:
        exact = np.int32 if dtype in (np.int8, np.int16) else dtype
        partial = np.int16 if dtype is np.int8 else exact
        width = min(_WIDEST_PANEL, register_bytes() // np.dtype(partial).itemsize)
        panels, lost = ceil_div(size, width), np.zeros(1, np.int64)
        arguments = {
            "size": size,
            "panels": panels,
            "table": aligned_empty((panels, size, width), dtype),
            "later": aligned_empty((size, width), partial),
            "row_sums": np.zeros(panels * width, exact),
        }
        kernel = Kernel("table_kernels.tabulate", (width, dtype, partial, exact, is_hebbian))
        native.run(kernel, arguments | source | {"lost": lost}, ceil_div(size, WORD), size**2 / 4)
        if not lost[0]:
            break
    return Table(arguments | {"line": 64 // np.dtype(dtype).itemsize}, width, partial, exact)
