"""Figures of training."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, label_array, real_array
from jnn.core.checks import require_choice
from jnn.core.estimates import mean_and_error
from jnn.plot.style import COLOURS, MARKERS, add_legend, figure
from jnn.training.grids import format_value
from jnn.training.method_comparison import MethodComparison
from jnn.training.runs import Run
from jnn.training.sweeps import Sweep

if TYPE_CHECKING:
    from jnn.boltzmann import BoltzmannMachine

_ANGLE = "degrees from true gradient"


def history(run: "Run | BoltzmannMachine") -> Figure:
    """Plots the learning curves: the loss and each metric by epoch, in training and validation.

    Args:
        run: The result of `fit` or `boltzmann.train`, or one member of a sweep.

    Returns:
        A figure with a panel for the loss and one for each metric.

    >>> import jnn
    >>> history(Run(jnn.Dense(1), {}, {"loss": np.array([2.0, 1.0])})).axes[0].get_ylabel()
    'loss'
    """
    if isinstance(run, Sweep):
        raise TypeError("plot.history draws one run, such as sweep.best; for all, use plot.curves")
    if not run.history:
        raise ValueError(f"{run} has no history, since it did not come from training")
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
    """Plots a sweep's learning curves: for each setting, the mean over seeds ± a standard error.

    Args:
        runs: The result of `sweep`. Members that diverged are left out.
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
    require_choice("name", name, runs.history)
    values = np.where(runs.diverged[..., None], np.nan, runs.history[name])
    means, errors = mean_and_error(values, -2)
    result, axes = figure(panel=(7.5, 4))
    epochs = np.arange(1, values.shape[-1] + 1)
    for number, index in enumerate(np.ndindex(means.shape[:-1])):
        settings = [
            f"{key}={format_value(tried[i])}"
            for i, (key, tried) in zip(index, runs.grid, strict=True)
        ]
        diverged = runs.diverged[index].sum()
        label = (", ".join(settings) or "mean") + (f" ({diverged} diverged)" if diverged else "")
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
    """Plots a comparison of methods, as means over seeds ± one standard error.

    The first row has the loss, each metric, time and memory. Below are the angles of up to eight
    evenly spaced layers to the true gradient. Without training, one panel has all the angles.

    Args:
        found: The result of `compare_methods(..., methods=[...])`.

    Returns:
        A figure with one colour for each method.

    >>> import jax, jnn, optax
    >>> found = jnn.compare_methods(jnn.Dense(2), jnn.losses.hinge, optax.sgd(1), *jnn.data.xor(),
    ...                             methods=["manual"], key=jax.random.key(0), seeds=2, repeats=1)
    >>> [axes.get_ylabel() for axes in comparison(found).axes[:2]]
    ['loss', 'accuracy']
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
    styles: list[dict[str, Any]] = [
        {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)], "ms": 4}
        for i in range(len(found.names))
    ]

    def draw(axes: Any, values: np.ndarray, first_epoch: int, label: str) -> None:
        epochs = first_epoch + np.arange(values.shape[-1])
        kept = np.where(found.diverged[..., None], np.nan, values)
        for style, mean, error in zip(styles, *mean_and_error(kept, 1), strict=True):
            axes.plot(epochs, mean, markevery=-(-len(epochs) // 12), **style)
            axes.fill_between(
                epochs, mean - error, mean + error, color=style["color"], alpha=0.2, lw=0
            )
        axes.set_xlabel("epoch")
        axes.set_ylabel(label, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))

    for name in found.entries:
        draw(panels.pop(0), found.history(name), 1, name)
    for label, costs in (("time, ms", 1e3 * found.seconds), ("memory, MB", found.memory / 1e6)):
        axes = panels.pop(0)
        bars = axes.barh(range(len(costs)), costs, color=[style["color"] for style in styles])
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
        name + (f" ({diverged} diverged)" if diverged else "")
        for name, diverged in zip(found.names, found.diverged.sum(1), strict=True)
    ]
    lines = [Line2D([], [], **style) for style in styles]
    add_legend(result, lines, labels, loc="outside upper center", ncols=min(columns, len(lines)))
    return result


def confusion(truth: ArrayLike, predicted: ArrayLike, classes: ArrayLike | None = None) -> Figure:
    """Plots a confusion matrix.

    Args:
        truth: The true labels, of shape (examples,).
        predicted: The predicted labels, of the same shape.
        classes: The labels in the order to show. The default is those that occur, sorted.

    Returns:
        A figure with a row for each true class, and a column for each predicted one.

    >>> confusion(["a", "a", "b"], ["a", "b", "b"]).axes[0].images[0].get_array().tolist()
    [[1, 1], [0, 1]]
    """
    pairs = _paired(label_array("truth", truth), label_array("predicted", predicted))
    occurring = np.unique(pairs).tolist()
    names = occurring if classes is None else label_array("classes", classes).tolist()
    place = {name: i for i, name in enumerate(names)}
    if missing := [name for name in occurring if name not in place]:
        raise ValueError(f"classes lacks the label {missing[0]!r}")
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, tuple([place[label] for label in row] for row in pairs.tolist()), 1)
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


def predictions(truth: ArrayLike, predicted: ArrayLike, name: str = "value") -> Figure:
    """Plots predicted against true values for a regression, with the diagonal.

    Args:
        truth: The targets, of shape (examples,) or (examples, 1).
        predicted: The model's predictions, one for each target.
        name: The name of the target, for the axis labels.

    Returns:
        A figure with a point for each example.

    >>> predictions([1, 2], [1.1, 1.8], "price").axes[0].get_xlabel()
    'true price'
    """
    truth, predicted = _paired(real_array("truth", truth), real_array("predicted", predicted))
    result, axes = figure(panel=(4.6, 4.4))
    axes.plot(truth, predicted, ".", alpha=0.6)
    axes.axline((np.mean(truth),) * 2, slope=1, color="0.4", linewidth=1)
    axes.set_xlabel(f"true {name}", parse_math=False)
    axes.set_ylabel(f"predicted {name}", parse_math=False)
    return result


def _paired(truth: AnyArray, predicted: AnyArray) -> np.ndarray:
    """Stacks them to shape (2, examples), and refuses anything but one value for each example."""
    both = [np.asarray(each) for each in (truth, predicted)]
    if any(each.shape[1:] not in ((), (1,)) for each in both) or truth.size != predicted.size:
        raise ValueError(
            "truth and predicted must have one value for each example, not shapes "
            f"{truth.shape} and {predicted.shape}; for a classifier's outputs, take argmax(1)"
        )
    if (truth.dtype.kind == "U") != (predicted.dtype.kind == "U"):
        raise ValueError("one of truth and predicted holds text, and the other numbers")
    return np.stack([each.ravel() for each in both])


def _label_epochs(axes: Any, name: str, **legend: Any) -> None:
    axes.set_xlabel("epoch")
    axes.set_ylabel(name, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(axes, **legend)
