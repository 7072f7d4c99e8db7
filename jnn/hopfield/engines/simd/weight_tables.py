"""A dense net's weights as the flip-by-flip kernel reads them, made once for each net."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jnn.hopfield.bits import WORD, ceil_div
from jnn.hopfield.engines.simd import native
from jnn.hopfield.engines.simd.native import Kernel, aligned_empty, register_bytes
from jnn.hopfield.nets.base import Couplings

_WIDEST_PANEL = 128


class Table(NamedTuple):
    arguments: dict[str, Any]
    width: int
    """The units of a panel."""
    partial: Any
    """The dtype in which a panel's rows are added."""
    exact: Any
    """The dtype of the fields."""


_latest: weakref.WeakKeyDictionary[Couplings, Table] = weakref.WeakKeyDictionary()


def cached_table(net: Couplings, weights: Any, make: Callable[[], Table]) -> Table:
    """The table of the net's `weights`, kept until the net is dropped or another is run."""
    if (kept := _latest.get(net)) is not None:
        return kept
    _latest.clear()
    made = make()
    if isinstance(weights, jax.Array):  # NumPy's could be changed in place
        _latest[net] = made
    return made


def build_table(size: int, dtypes: list[Any], source: dict[str, Any], is_hebbian: bool) -> Table:
    """With the weights in the first of `dtypes` that holds them all."""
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
