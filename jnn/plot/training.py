"""Figures of training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jnn.core.estimates import mean_and_error
from jnn.plot.style import COLOURS, MARKERS, add_legend, figure
from jnn.training.grids import format_value
from jnn.training.method_comparison import MethodComparison
from jnn.training.runs import Run
from jnn.training.sweeps import Sweep

_ANGLE = "degrees from true gradient"


def history(run: Run) -> Figure:
    """The loss and each metric by epoch, in training and validation.

    Args:
        run: From `fit`, or one member of a sweep.

    Returns:
        A figure with a panel for the loss and one for each metric.

    >>> import jnn
    >>> history(Run(jnn.Dense(1), {}, {"loss": np.array([2.0, 1.0])})).axes[0].get_ylabel()
    'loss'
    """
    names = [name for name in run.history if not name.startswith("val_")]
    result, row = figure(len(names))
    epochs = np.arange(1, run.epochs + 1)
    for axes, name in zip(np.ravel(row), names, strict=True):
        for label, entry, line in (("training", name, "-"), ("validation", f"val_{name}", "--")):
            if entry in run.history:
                axes.plot(
                    epochs, run.history[entry], line, label=label, marker="." * (run.epochs < 30)
                )
        if run.best_epoch:
            axes.axvline(run.best_epoch, color="0.5", linestyle=":", label="kept")
        _label_epochs(axes, name)
    return result


def curves(runs: Sweep, name: str | None = None) -> Figure:
    """A curve for each setting of a sweep: the mean over seeds, in a band of one standard error.

    Args:
        runs: From `sweep`. Members that diverged are left out.
        name: An entry of the history. By default `"val_loss"`, or else `"loss"`.

    Returns:
        A figure with one panel.

    >>> import jax, jnn, optax
    >>> runs = jnn.sweep(jnn.Dense(2), jnn.losses.hinge, optax.sgd, *jnn.data.xor(),
    ...                  key=jax.random.key(0), grid={"learning_rate": [0.1, 1]})
    >>> [line.get_label() for line in curves(runs).axes[0].lines]
    ['learning_rate=0.1', 'learning_rate=1']
    """
    name = name or ("val_loss" if "val_loss" in runs.history else "loss")
    values = np.where(runs.diverged[..., None], np.nan, runs.history[name])
    means, errors = mean_and_error(values, -2)
    result, axes = figure(panel=(7.5, 4))
    epochs = np.arange(1, values.shape[-1] + 1)
    for number, index in enumerate(np.ndindex(means.shape[:-1])):
        settings = [
            f"{key}={format_value(tried[i])}"
            for i, (key, tried) in zip(index, runs.grid, strict=True)
        ]
        lost = runs.diverged[index].sum()
        label = (", ".join(settings) or "mean") + (f" ({lost} diverged)" if lost else "")
        style = ["-", "--", ":", "-."][number // len(COLOURS) % 4]
        mean, error = means[index], errors[index]
        (line,) = axes.plot(epochs, mean, style, label=label, marker="." * (len(epochs) < 3))
        axes.fill_between(
            epochs, mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0
        )
    if "loss" in name and np.isfinite(means).any() and 0 < 20 * np.nanmin(means) < np.nanmax(means):
        axes.set_yscale("log")
    _label_epochs(axes, name, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return result


def comparison(found: MethodComparison) -> Figure:
    """The result of `compare_methods`: means over seeds, in bands of one standard error.

    The first row has the loss, each metric, time and memory. Below are the angles of up to eight
    evenly spaced layers to the true gradient. Without training, one panel has all the angles.

    Args:
        found: From `compare_methods(..., methods=[...])`, which has an example.

    Returns:
        A figure with one colour for each method.
    """
    if not isinstance(found, MethodComparison):
        raise TypeError(
            "plot.comparison draws the result of compare_methods(..., methods=[...]), "
            f"not a {type(found).__name__}"
        )
    layers, is_trained = found.some_layers(8), found.angles.shape[2] > 1
    columns = max(len(found.entries) + 2, min(4, len(layers))) if is_trained else 3
    rows = 1 + is_trained * -(-len(layers) // columns)
    result, grid = figure(columns, rows, panel=(3.4, 2.9))
    panels, below = list(grid[0] if rows > 1 else grid), list(np.ravel(grid)[columns:])
    looks: list[dict[str, Any]] = [
        {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)], "ms": 4}
        for i in range(len(found.names))
    ]

    def draw(axes: Any, values: np.ndarray, first_epoch: int, label: str) -> None:
        epochs = first_epoch + np.arange(values.shape[-1])
        kept = np.where(found.diverged[..., None], np.nan, values)
        for look, mean, error in zip(looks, *mean_and_error(kept, 1), strict=True):
            axes.plot(epochs, mean, markevery=-(-len(epochs) // 12), **look)
            axes.fill_between(
                epochs, mean - error, mean + error, color=look["color"], alpha=0.2, lw=0
            )
        axes.set_xlabel("epoch")
        axes.set_ylabel(label, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))

    for name in found.entries:
        draw(panels.pop(0), found.history(name), 1, name)
    for label, costs in (("time, ms", 1e3 * found.seconds), ("memory, MB", found.memory / 1e6)):
        axes = panels.pop(0)
        bars = axes.barh(range(len(costs)), costs, color=[look["color"] for look in looks])
        axes.bar_label(bars, fmt="%.3g", padding=2, size=8)
        axes.set(xlabel=f"one gradient's {label}", yticks=[], xlim=(0, 1.2 * costs.max()))
        axes.invert_yaxis()
    highest = 1.05 * np.nanmax(found.angles, initial=90)
    if is_trained:
        for layer in layers:
            axes = below.pop(0)
            draw(axes, found.angles[..., layer], 0, _ANGLE)
            axes.set_title(found.paths[layer], parse_math=False, size=10)
            axes.set_ylim(-3, highest)
    else:
        axes, paths = panels.pop(0), [found.paths[layer] for layer in layers]
        draw(axes, found.angles[:, :, 0], 0, _ANGLE)
        axes.set_xticks(layers, paths, rotation=30, ha="right", size=8, parse_math=False)
        axes.set(xlabel="layer", ylim=(-3, highest))
    for unused in panels + below:
        unused.axis("off")
    labels = [
        name + (f" ({lost} diverged)" if lost else "")
        for name, lost in zip(found.names, found.diverged.sum(1), strict=True)
    ]
    lines = [Line2D([], [], **look) for look in looks]
    add_legend(result, lines, labels, loc="outside upper center", ncols=min(columns, len(lines)))
    return result


def confusion(
    truth: Any, predicted: Any, classes: Sequence[Any] | np.ndarray | None = None
) -> Figure:
    """How often each true class was taken for each other: the confusion matrix.

    Args:
        truth: Each example's class.
        predicted: The class that the model gave it.
        classes: In the order to show. By default those that occur, sorted.

    Returns:
        A figure with a row for each true class.

    >>> confusion(["a", "a", "b"], ["a", "b", "b"]).axes[0].images[0].get_array().tolist()
    [[1, 1], [0, 1]]
    """
    names = np.unique([*truth, *predicted]).tolist() if classes is None else list(classes)
    place = {name: i for i, name in enumerate(names)}
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, ([place[t] for t in truth], [place[p] for p in predicted]), 1)
    side = min(8, 3.4 + 0.3 * len(names))
    result, axes = figure(panel=(side, side))
    axes.imshow(counts, cmap="Blues")
    axes.grid(False)
    axes.set(xlabel="predicted", ylabel="true")
    if len(names) <= 25:
        labels = [str(name)[:24] for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(names)), labels, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, str(count or ""), ha="center", va="center", color=colour, size=8)
    return result


def predictions(truth: Any, predicted: Any, name: str = "value") -> Figure:
    """Predicted against true values, with the line on which they would be equal.

    Args:
        truth: Each example's target.
        predicted: The value that the model gave it.
        name: The target's, for the axes' labels.

    Returns:
        A figure with a point for each example.

    >>> predictions([1, 2], [1.1, 1.8], "price").axes[0].get_xlabel()
    'true price'
    """
    result, axes = figure(panel=(4.6, 4.4))
    axes.plot(truth, predicted, ".", alpha=0.6)
    axes.axline((np.mean(truth),) * 2, slope=1, color="0.4", linewidth=1)
    axes.set_xlabel(f"true {name}", parse_math=False)
    axes.set_ylabel(f"predicted {name}", parse_math=False)
    return result


def _label_epochs(axes: Any, name: str, **legend: Any) -> None:
    axes.set_xlabel("epoch")
    axes.set_ylabel(name, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(axes, **legend)
