"""Figures of what memories hold, and of annealing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jnn import hopfield
from jnn.plot.style import MARKERS, add_legend, figure


def capacity(
    found: Any, theory: bool = False, limit: float | None = None, axes: Axes | None = None
) -> Figure:
    """The overlap against the load, with standard errors, for a `Capacity` or a dict of named ones.

    With `theory`, the replica-symmetric curve of Hebb's rule is laid over it. `limit` marks a load.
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
    if limit and not theory:
        axes.axvline(limit, color="k", ls="--", lw=1.2, label=f"theory's limit, {limit:.3g}")
    axes.set(xlabel="load P/N", ylabel="overlap with the pattern", ylim=(-0.03, 1.03))
    axes.set_xlim(left=0)
    add_legend(axes, fontsize=8, loc="lower left")
    return axes.figure  # type: ignore[return-value]


def annealing(checked: Any, history: Any, final: Any, name: str = "energy") -> Figure:
    """The restarts of `anneal` on their way, from its `checked` and `history`, and their ends."""
    history, final = np.asarray(history), np.asarray(final)
    result, (way, ends) = figure(2)
    way.plot(checked, history.mean(0), label="mean")
    way.fill_between(checked, history.min(0), history.max(0), alpha=0.25, label="range of restarts")
    way.set_xlabel("sweeps")
    way.set_ylabel(name, parse_math=False)
    add_legend(way)
    ends.hist(final.astype(float), bins=min(25, len(np.unique(final)) + 1))
    ends.set_xlabel(f"best {name} of a restart", parse_math=False)
    ends.set_ylabel("restarts")
    ends.ticklabel_format(axis="x", useOffset=False)
    ends.locator_params(nbins=5, integer=True)
    return result
