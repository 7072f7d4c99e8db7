"""The look that all figures share. No global Matplotlib setting is changed."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "os^Dv<>PX*"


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


def add_legend(owner: Any, *entries: Any, **options: Any) -> None:
    """To a figure or its axes. A user's label stays text, whatever dollar signs it holds."""
    for text in owner.legend(*entries, frameon=False, **options).texts:
        text.set_parse_math(False)


def as_picture(state: Any, black: float, white: float) -> Image.Image:
    """A state in grey, or in colour if it has three channels. A vector is folded into a square."""
    state = np.asarray(state)
    if state.ndim == 1:
        side = math.isqrt(state.size)
        state = state.reshape((side, side) if side**2 == state.size else (1, -1))
    elif state.shape[2:] != (3,):
        state = state.reshape(len(state), -1)
    levels = np.clip((state - black) / (white - black or 1), 0, 1)
    return Image.fromarray((255 * levels).round().astype(np.uint8))


def show_state(axes: Axes, state: Any, black: float = -1, white: float = 1) -> None:
    """Draws one state as a picture."""
    picture = np.asarray(as_picture(state, black, white))
    axes.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
