"""The style that all figures share. No global Matplotlib setting is changed."""

import io
import math
from typing import Any, overload

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
"""The colour cycle: Okabe and Ito's colour-blind-safe palette."""
MARKERS = "os^Dv<>PX*"
"""The marker cycle, as Matplotlib's one-character codes."""


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show it without pyplot."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def blank(width: float, height: float) -> Figure:
    """Creates a figure with no axes, of the given size in inches."""
    return _Figure(figsize=(width, height), dpi=110, layout="constrained")


@overload
def figure(*, panel: tuple[float, float] = ...) -> tuple[Figure, Axes]: ...


@overload
def figure(
    columns: int = ..., rows: int = ..., panel: tuple[float, float] = ...
) -> tuple[Figure, np.ndarray]: ...


def figure(
    columns: int = 1, rows: int = 1, panel: tuple[float, float] = (4.6, 3.4)
) -> tuple[Figure, Axes | np.ndarray]:
    """Creates a figure with a grid of axes in jnn's style, without using `pyplot`.

    Args:
        columns: The number of panels across. Unlike in `pyplot.subplots`, it comes first.
        rows: The number of panels down.
        panel: The width and height of each panel, in inches.

    Returns:
        `(figure, axes)`. As from `pyplot.subplots`, `axes` is a single `Axes`, or an array of shape
        (rows, columns) from which dimensions of length 1 are dropped.

    >>> _, axes = figure(2)
    >>> axes.shape
    (2,)
    """
    result = blank(panel[0] * columns, panel[1] * rows)
    axes = result.subplots(rows, columns)
    for each in np.ravel(axes):
        styled(each)
    return result, axes


def styled(axes: Axes) -> Axes:
    """Applies jnn's colours, grid and spines to `axes`, and returns it."""
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    return axes


def add_legend(owner: Figure | Axes, *entries: Any, **options: Any) -> None:
    """Adds a frameless legend. Dollar signs in its labels are not parsed as mathtext."""
    for text in owner.legend(*entries, frameon=False, **options).texts:
        text.set_parse_math(False)


def as_picture(state: ArrayLike, black: float, white: float) -> Image.Image:
    """Converts a state to an 8-bit image. The arguments are those of `show_state`."""
    state = np.asarray(state)
    if state.ndim == 1:
        side = math.isqrt(state.size)
        state = state.reshape((side, side) if side**2 == state.size else (1, -1))
    elif state.shape[2:] != (3,):
        state = state.reshape(len(state), -1)
    levels = np.clip((state.astype(float) - black) / (white - black or 1), 0, 1)
    levels = np.nan_to_num(levels, nan=0.5)
    return Image.fromarray((255 * levels).round().astype(np.uint8))


def show_state(axes: Axes, state: ArrayLike, black: float = -1, white: float = 1) -> None:
    """Draws one state of a net as an image.

    Args:
        axes: The axes to draw on.
        state: An array of shape (height, width), or (height, width, 3) for colour. A vector is
            drawn as a square if its length is a square number, and otherwise as one row. NaN is
            drawn grey.
        black: The value drawn as black.
        white: The value drawn as white.

    >>> _, axes = figure()
    >>> show_state(axes, [1, -1, -1, 1])
    >>> axes.images[0].get_array().tolist()
    [[255, 0], [0, 255]]
    """
    picture = np.asarray(as_picture(state, black, white))
    axes.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
