"""The look that all figures share. No global Matplotlib setting is changed."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show it without pyplot."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def blank(width: float, height: float) -> Figure:
    return _Figure(figsize=(width, height), dpi=110, layout="constrained")


def figure(
    columns: int = 1, rows: int = 1, panel: tuple[float, float] = (4.6, 3.4)
) -> tuple[Figure, Any]:
    """A figure and its axes in jnn's style, as `pyplot.subplots` would give them."""
    result = blank(panel[0] * columns, panel[1] * rows)
    axes = result.subplots(rows, columns)
    for each in np.ravel(axes):
        styled(each)
    return result, axes


def styled(axes: Axes) -> Axes:
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    return axes


def as_image(state: Any) -> np.ndarray:
    """A state in two dimensions: a vector is folded into a square if it makes one."""
    state = np.asarray(state)
    if state.ndim > 1:
        return state.reshape(len(state), -1)
    side = math.isqrt(state.size)
    return state.reshape((side, side) if side**2 == state.size else (1, -1))


def show_state(axes: Axes, state: Any) -> None:
    """+1 is white and −1 is black."""
    axes.imshow(as_image(state), cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
