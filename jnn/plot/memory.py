"""Figures of associative memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image

from jnn import hopfield
from jnn.core.checks import require_count
from jnn.hopfield import Trace
from jnn.plot.style import (
    COLOURS,
    MARKERS,
    add_legend,
    as_picture,
    blank,
    figure,
    show_state,
    styled,
)


def recall(
    stored: ArrayLike,
    cues: ArrayLike,
    recalled: ArrayLike,
    names: Sequence[str] | None = None,
    most: int = 10,
) -> Figure:
    """Plots stored patterns, corrupted cues and recalled states, with one column for each cue.

    Args:
        stored: The target pattern of each cue, of shape (cues, *shape).
        cues: The initial states, of the same shape.
        recalled: The final states, of the same shape.
        names: A title for each cue.
        most: The maximum number of columns. With more cues than this, the first successes and
            failures are shown, in proportion to their numbers.

    Returns:
        The figure. Its title counts the exact recalls among all cues.

    >>> stored = [[1, 1, -1, -1]]
    >>> recall(stored, cues=[[1, 1, -1, 1]], recalled=stored).get_suptitle()
    '1 of 1 cues recalled exactly'
    """
    stored, cues, recalled = map(np.asarray, (stored, cues, recalled))
    if not stored.shape == cues.shape == recalled.shape or stored.ndim < 2 or not stored.size:
        raise ValueError(
            "stored, cues and recalled must have one shape (cues, ...), not "
            f"{stored.shape}, {cues.shape} and {recalled.shape}; give each cue's own pattern"
        )
    if names is not None and len(names) != len(cues):
        raise ValueError(f"names must have one entry for each of the {len(cues):,} cues")
    require_count("most", most)
    black, white = _pixel_range(stored)
    is_right = abs(stored.astype(float) - recalled) < (white - black) / 255  # False for NaN
    wrong = (~is_right).reshape(len(cues), -1).sum(1)
    failures = np.flatnonzero(wrong)[: int(np.ceil(most * (wrong > 0).mean()))]
    successes = np.flatnonzero(wrong == 0)[: most - len(failures)]
    shown = np.union1d(failures, successes)

    result = blank(max(4.5, 0.5 + 1.05 * len(shown)), 4.2)
    grid = result.subplots(3, len(shown), squeeze=False)
    for column, cue in zip(grid.T, shown, strict=True):
        for axes, states in zip(column, (stored, cues, recalled), strict=True):
            show_state(axes, states[cue], black, white)
        if names is not None:
            name = names[int(cue)]
            name = name if len(name) <= 14 else f"{name[:6]}…{name[-7:]}"
            column[0].set_title(name, fontsize=8, parse_math=False)
        verdict = f"{wrong[cue]:,} wrong" if wrong[cue] else "exact"
        column[2].set_xlabel(verdict, color=COLOURS[1 if wrong[cue] else 0])
    for axes, label in zip(grid[:, 0], ("stored", "corrupted", "recalled"), strict=True):
        axes.set_ylabel(label)
    result.suptitle(f"{(wrong == 0).sum():,} of {len(cues):,} cues recalled exactly")
    return result


def trace(steps: Trace, frames: int = 8) -> Figure:
    """Plots snapshots of one recall, above its energy after each change of state.

    A directed net has no energy, so the Hamming distance from the final state is plotted instead.

    Args:
        steps: The result of `hopfield.trace`.
        frames: The maximum number of snapshots, which are evenly spaced.

    Returns:
        The figure.

    >>> from jnn import hopfield
    >>> steps = hopfield.trace(hopfield.store([[1, 1, -1, -1]]), [1, 1, -1, 1])
    >>> trace(steps).axes[-1].get_ylabel()
    'energy'
    """
    shown = _frame_indices(steps, frames)
    result = blank(max(5, 1.1 * len(shown)), 4.6)
    grid = result.add_gridspec(2, len(shown), height_ratios=[1, 1.9])
    for column, step in enumerate(shown):
        axes = result.add_subplot(grid[0, column])
        show_state(axes, steps.states[step], *_pixel_range(steps.states[-1]))
        axes.set_title(f"change {steps.changes[step]}" if step else "cue", fontsize=9)
    axes = styled(result.add_subplot(grid[1, :]))
    values, name = steps.energy, "energy"
    if np.isnan(values).all():  # a directed net has no energy
        values = (steps.states != steps.states[-1]).reshape(len(values), -1).sum(1)
        name = "distance from the last state"
    axes.plot(steps.changes, values, drawstyle="steps-post")
    axes.plot(steps.changes[shown], values[shown], "o", label="shown above")
    axes.set(xlabel="changes made", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(axes)
    return result


def animate(steps: Trace, path: str | Path, frames: int = 60) -> None:
    """Writes one recall as a looping GIF, which pauses on the cue and on the final state.

    Args:
        steps: The result of `hopfield.trace`.
        path: The file to write.
        frames: The maximum number of frames, which are evenly spaced.

    >>> import tempfile
    >>> from jnn import hopfield
    >>> steps = hopfield.trace(hopfield.store([[1, 1, -1, -1]]), [1, 1, -1, 1])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     animate(steps, f"{folder}/recall.gif")
    ...     Path(folder, "recall.gif").read_bytes()[:3]
    b'GIF'
    """
    shown = _frame_indices(steps, frames)
    pictures = [as_picture(steps.states[step], *_pixel_range(steps.states[-1])) for step in shown]
    zoom = max(1, 240 // max(pictures[0].size))
    size = (zoom * pictures[0].width, zoom * pictures[0].height)
    first, *rest = (picture.resize(size, Image.Resampling.NEAREST) for picture in pictures)
    milliseconds = [min(500, 3000 // len(shown))] * len(shown)
    milliseconds[0] = milliseconds[-1] = 1000
    first.save(
        path,
        "GIF",
        save_all=True,
        append_images=rest,
        duration=milliseconds if rest else 1000,
        loop=0,
    )


def capacity(
    found: hopfield.Capacity | Mapping[str, hopfield.Capacity],
    theory: bool = False,
    limit: float | None = None,
    axes: Axes | None = None,
) -> Figure:
    """Plots the final overlap against the load P/N, with standard errors.

    Args:
        found: The result of `hopfield.capacity`, or a dict of results keyed by legend label. Each
            combination of noise and temperature gets a curve.
        theory: Whether to add the replica-symmetric curve of Hebb's rule.
        limit: A load to mark with a vertical line, such as another rule's theoretical capacity.
        axes: The axes to draw on. By default a new figure is created.

    Returns:
        The figure.

    >>> import jax
    >>> found = hopfield.capacity(32, [0.1, 0.3], key=jax.random.key(0), sets=2, cues=2)
    >>> capacity(found, limit=0.138).axes[0].get_xlabel()
    'load P/N'
    """
    named = found if isinstance(found, Mapping) else {f"N = {found.units}": found}
    axes = axes or figure(panel=(6, 4))[1]
    for number, (name, each) in enumerate(named.items()):
        means, errors = (a.reshape(each.load.size, -1).T for a in each.overlap)
        settings = [(n, t) for n in each.noise.ravel() for t in each.temperature.ravel()]
        for (noise, temperature), mean, error in zip(settings, means, errors, strict=True):
            label = f"{name}{f', noise {noise:g}' * bool(noise)}"
            label += f", T = {temperature:g}" * bool(temperature)
            style: Any = {"marker": MARKERS[number % len(MARKERS)], "ms": 4, "lw": 1, "capsize": 2}
            axes.errorbar(each.load.ravel(), mean, error, label=label, **style)
    highest = max(each.load.max() for each in named.values())
    temperatures = np.unique(np.concatenate([e.temperature.ravel() for e in named.values()]))
    for number, temperature in enumerate(temperatures if theory else ()):
        loads = np.linspace(0, 1, 40) ** 0.5 * hopfield.theory.critical_load(temperature)
        overlaps = [*hopfield.theory.overlap(loads, temperature), 0, 0]
        loads = np.append(loads, [loads[-1], max(highest, loads[-1])])
        axes.plot(loads, overlaps, "k--", lw=1.2, label=None if number else "theory")
    if limit:
        axes.axvline(limit, color="k", ls="--", lw=1.2, label=f"theory's limit, {limit:.3g}")
    axes.set(xlabel="load P/N", ylabel="overlap with the pattern", ylim=(-0.03, 1.03))
    axes.set_xlim(left=0)
    add_legend(axes, fontsize=8, loc="lower left")
    return axes.figure  # type: ignore[return-value]


def _frame_indices(steps: Trace, frames: int) -> np.ndarray:
    require_count("frames", frames, least=2)
    return np.unique(np.linspace(0, len(steps.states) - 1, frames).round().astype(int))


def _pixel_range(states: np.ndarray) -> tuple[float, float]:
    """Returns the values to draw as black and as white."""
    low, high = float(states.min()), float(states.max())
    return (low, high) if low < high else (-1, 1)
