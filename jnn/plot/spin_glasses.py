"""Figures of simulated annealing, parallel tempering, and observables against temperature."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jnn.core.checks import require_choice
from jnn.core.estimates import bin_means
from jnn.hopfield.analysis.observables import SYMBOLS, Observables
from jnn.hopfield.dynamics.temper import Tempered
from jnn.plot.style import MARKERS, add_legend, figure

_LABELS = {
    "energy": "energy per unit",
    "specific_heat": "specific heat C",
    "magnetization": "magnetization |m|",
    "susceptibility": "susceptibility χ",
    "binder": "Binder cumulant U",
    "replica_overlap": "replica overlap |q|",
    "glass_susceptibility": "spin-glass susceptibility",
    "glass_binder": "spin-glass Binder ratio g",
    "autocorrelation_time": "autocorrelation time, sweeps",
}
_SHOWN_TEMPERATURES, _OVERLAP_BINS = 5, 41


def observables(
    found: Observables | Sequence[Observables] | Mapping[str, Observables],
    names: str | Sequence[str] | None = None,
    axes: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Figure:
    """Plots observables against temperature, with standard errors and one panel for each.

    Args:
        found: A result of `hopfield.observables` or `hopfield.disorder_average`, a list of them
            (one for each system size, say), or a dict of them by legend label.
        names: The fields to draw, such as `"binder"`. The default is all that were measured.
        axes: The axes to draw on, one for each name. By default a new figure is created.

    Returns:
        The figure. Its legend counts the disorder samples that have not equilibrated.

    >>> import jax
    >>> from jnn import hopfield
    >>> run = hopfield.temper(hopfield.lattice((4, 4)), [2.0, 3.0], key=jax.random.key(0))
    >>> observables(hopfield.observables(run), "binder").axes[0].get_ylabel()
    'Binder cumulant U'
    """
    listed = found if isinstance(found, Sequence) else [found]
    named: Any = found.items() if isinstance(found, Mapping) else [(None, each) for each in listed]
    if not named or not all(isinstance(each, Observables) for _, each in named):
        raise TypeError("found must come from hopfield.observables or hopfield.disorder_average")
    if names is None:
        names = [n for n in SYMBOLS if any(np.isfinite(getattr(e, n).mean).any() for _, e in named)]
    names = [names] if isinstance(names, str) else list(names)
    for name in names or [""]:
        require_choice("each of names", name, SYMBOLS)
    panels = _panels(len(names)) if axes is None else list(np.ravel(np.array(axes, object)))
    if len(panels) != len(names):
        raise ValueError(f"axes must be one for each of the {len(names)} names, not {len(panels)}")

    for panel, name in zip(panels, names, strict=True):
        for number, (label, each) in enumerate(named):
            style: Any = {"marker": MARKERS[number % len(MARKERS)], "ms": 3, "lw": 1, "capsize": 2}
            style["label"] = _legend_entry(label, each)
            panel.errorbar(each.temperatures, *getattr(each, name), **style)
        panel.set(xlabel="temperature", ylabel=_LABELS[name])
    # Passed explicitly, since Matplotlib would omit a label that starts with an underscore.
    curves = [*panels[0].get_legend_handles_labels()[0], *panels[0].containers[-len(named) :]]
    curves = list({id(curve): curve for curve in curves}.values())
    add_legend(panels[0], curves, [curve.get_label() for curve in curves], fontsize=8)
    return panels[0].figure  # type: ignore[return-value]


def _legend_entry(label: Any, found: Observables) -> str:
    text = f"N = {found.units}" if label is None else str(label)
    failures, samples = np.sum(~found.equilibrated), len(found.equilibrated)
    share = f"{failures:,} of {samples:,} " if samples > 1 else ""
    return f"{text} ({share}not equilibrated)" if failures else text


def _panels(count: int) -> list[Axes]:
    columns = 2 if count == 4 else min(count, 3)
    panels = list(np.ravel(figure(columns, -(-count // columns), (4.2, 3.1))[1]))
    for spare in panels[count:]:
        spare.remove()
    return panels[:count]


def tempering(run: Tempered) -> Figure:
    """Plots the diagnostics of parallel tempering: swap rates, energy traces and P(q).

    Args:
        run: The result of `hopfield.temper`. Up to five of its temperatures are drawn.

    Returns:
        The figure, whose title says whether the run has equilibrated.

    >>> import jax
    >>> from jnn import hopfield
    >>> run = hopfield.temper(hopfield.lattice((4, 4)), [2.0, 3.0], key=jax.random.key(0))
    >>> [axes.get_ylabel() for axes in tempering(run).axes]
    ['swap rate', 'energy per unit', 'P(q)']
    """
    if not isinstance(run, Tempered):
        raise TypeError(f"run must be a result of hopfield.temper, not {type(run).__name__}")
    verdict = "equilibrated" if run.equilibrated else "not equilibrated"
    temperatures, (energy, _, overlaps) = np.asarray(run.temperatures), map(np.asarray, run.series)
    result, (swaps, trace, *spread) = figure(3 if len(overlaps) else 2, panel=(4.2, 3.4))
    result.suptitle(f"Parallel tempering of {run.units:,} units: {verdict}")

    midpoints = (temperatures[1:] + temperatures[:-1]) / 2
    swaps.plot(midpoints, np.asarray(run.swap_rates).mean(0), marker="o", ms=3, lw=1)
    swaps.set(xlabel="temperature", ylabel="swap rate", ylim=(0, 1.02))

    # Long series are drawn as bin means.
    sweeps = run.thin * np.arange(1, energy.shape[-1] + 1)
    sweeps, energy = (bin_means(sweeps), bin_means(energy)) if len(sweeps) > 2 else (sweeps, energy)
    edges = _overlap_edges(run.units)
    places = np.linspace(0, len(temperatures) - 1, _SHOWN_TEMPERATURES).round().astype(int)
    shown = np.argsort(temperatures)[np.unique(places)]
    for rung, colour in zip(
        shown, colormaps["plasma"](np.linspace(0, 0.8, len(shown))), strict=True
    ):
        label = f"T = {temperatures[rung]:.3g}"
        trace.plot(sweeps, energy[:, rung].mean(0) / run.units, color=colour, lw=0.8, label=label)
        for panel in spread:
            panel.hist(
                overlaps[:, rung].ravel(), edges, density=True, histtype="step", color=colour
            )
            panel.set(xlabel="replica overlap q", ylabel="P(q)")
    trace.set(xlabel="sweeps after the burn-in", ylabel="energy per unit")
    add_legend(result, fontsize=8, loc="outside right center")
    return result


def annealing(
    checked: ArrayLike, history: ArrayLike, final: ArrayLike, name: str = "energy"
) -> Figure:
    """Plots the progress of `hopfield.anneal`, and a histogram of the restarts' best values.

    Args:
        checked: The sweeps at which values were recorded, of shape (checks,): `result.checked`.
        history: The values there, of shape (restarts, checks): `result.history`.
        final: Each restart's best value, of shape (restarts,): `result.energy`.
        name: The name of the quantity, for the axis labels.

    Returns:
        The figure.

    >>> history = [[-1.0, -4.0], [-2.0, -3.0]]
    >>> annealing([10, 20], history, final=[-4.0, -3.0]).axes[1].get_xlabel()
    'best energy of a restart'
    """
    history, final = np.asarray(history), np.asarray(final)
    if final.ndim != 1 or history.shape != (len(final), np.size(checked)):
        raise ValueError(
            f"history must have shape (restarts, checks) to match final and checked, which is "
            f"({final.size}, {np.size(checked)}), not {history.shape}"
        )
    result, (progress, ends) = figure(2)
    progress.plot(checked, history.mean(0), label="mean")
    progress.fill_between(
        checked, history.min(0), history.max(0), alpha=0.25, label="range of restarts"
    )
    progress.set_xlabel("sweeps")
    progress.set_ylabel(name, parse_math=False)
    add_legend(progress)
    ends.hist(final.astype(float), bins=min(25, len(np.unique(final)) + 1))
    ends.set_xlabel(f"best {name} of a restart", parse_math=False)
    ends.set_ylabel("restarts")
    ends.ticklabel_format(axis="x", useOffset=False)
    ends.locator_params(nbins=5, integer=True)
    return result


def _overlap_edges(units: int) -> np.ndarray:
    """Returns bin edges that give each bin equally many of q's N + 1 possible values."""
    width = -(-(units + 1) // _OVERLAP_BINS)
    spare = -(units + 1) % width
    return 2 * (np.arange(0, units + 2 + spare, width) - spare // 2 - 0.5) / units - 1
