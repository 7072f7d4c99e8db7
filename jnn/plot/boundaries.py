"""Decision boundaries of classifiers with two input features."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jnn.classic import Machine, Perceptron
from jnn.core.arrays import column_names, label_array, real_array
from jnn.core.checks import require_count
from jnn.layers.context import Context
from jnn.plot.style import COLOURS, MARKERS, add_legend, figure
from jnn.training.runs import Run
from jnn.training.scoring import ends_in_sigmoid


class Classifier(Protocol):
    """A fitted classic learner, or a `Run`."""

    def predict(self, x: np.ndarray, /) -> ArrayLike: ...


def decision_regions(
    model: Classifier, x: ArrayLike, y: ArrayLike, axes: Axes | None = None
) -> Figure:
    """Plots a classifier's decision regions under a scatter plot of the examples.

    With two classes, the boundary and margin are drawn if the model has `scores`, and the weight
    vector if it is linear. An SVM's support vectors are circled. A network's single output is
    thresholded at 0, or at ½ if it ends in a sigmoid or fits the labels 0 and 1 better there.

    Args:
        model: A fitted classic learner or a `Run`, which takes two features.
        x: The examples, of shape (n, 2). A DataFrame's column names label the axes.
        y: Their labels, of shape (n,).
        axes: The axes to draw on. By default a new figure is created.

    Returns:
        The figure.

    >>> from jnn import classic
    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    >>> decision_regions(classic.perceptron(x, y), x, y).axes[0].get_xlabel()
    'x₁'
    """
    axes, x, classes = _scatter_examples(axes, model, x, y)
    labels = label_array("y", y)
    grid = np.stack(
        np.meshgrid(*(np.linspace(*lim, 300) for lim in (axes.get_xlim(), axes.get_ylim())))
    )
    points = grid.reshape(2, -1).T
    predicted = _predicted_classes(model, points, classes, x, labels)
    colours = ListedColormap([COLOURS[i % len(COLOURS)] for i in range(len(classes))])
    extent = (*axes.get_xlim(), *axes.get_ylim())
    options: Any = {"origin": "lower", "alpha": 0.18, "vmin": -0.5, "vmax": len(classes) - 0.5}
    axes.imshow(
        predicted.reshape(300, 300), colours, extent=extent, interpolation="nearest", **options
    )

    if len(classes) == 2 and hasattr(model, "scores"):
        scores = np.asarray(model.scores(points)).reshape(300, 300)
        closest = (np.where(labels == classes[1], 1, -1) * model.scores(x)).min()
        margin = 1 if isinstance(model, Machine) else closest
        levels, lines = ([-margin, 0, margin], [":", "-", ":"]) if margin > 0 else ([0], ["-"])
        axes.contour(*grid, scores, levels, colors="0.2", linestyles=lines, linewidths=1)
        if hasattr(model, "weights") and hasattr(model, "bias") and model.weights is not None:
            _draw_weight_vector(axes, np.asarray(model.weights), float(model.bias), x)
    if isinstance(model, Machine):
        rings = {"markersize": 9, "fillstyle": "none", "color": "0.2", "label": "support vector"}
        axes.plot(*model.support_vectors.T, "o", markeredgewidth=0.7, **rings)  # type: ignore[arg-type]
    return _set_aspect_and_legend(axes)


def _predicted_classes(
    model: Any, points: np.ndarray, classes: np.ndarray, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Returns the index in `classes` of each point's predicted class."""
    predicted = np.asarray(model.predict(points))
    if predicted.ndim > 1 and predicted.shape[1] > 1:
        return predicted.argmax(1)
    if isinstance(model, Run) and len(classes) <= 2:
        return predicted.ravel() >= _threshold(model, x, y)
    if not np.isin(predicted, classes).all():
        raise ValueError("the model predicts values that are not labels in y; give a classifier")
    return np.searchsorted(classes, predicted.ravel())


def _threshold(run: Run, x: np.ndarray, y: np.ndarray) -> float:
    """A `Run` does not keep its loss, so a least-squares fit is recognised by its outputs."""
    if ends_in_sigmoid(run.model, run.params, x, Context()):
        return 0.5
    if set(y.tolist()) != {0, 1}:
        return 0
    outputs = run.predict(x).ravel()
    between = (outputs >= 0) & (outputs < 0.5)  # these are class 1 at 0, and class 0 at ½
    return 0.5 if between[y == 0].mean() > between[y == 1].mean() + 0.2 else 0


def perceptron_path(
    fitted: Perceptron,
    x: ArrayLike,
    y: ArrayLike,
    most: int = 12,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """Plots how a perceptron's boundary moves in training, and its mistakes in each epoch.

    Args:
        fitted: The result of `classic.perceptron(x, y, path=True)`, for two features and two
            classes.
        x: The examples, of shape (n, 2).
        y: Their labels, of shape (n,).
        most: The maximum number of boundaries. Later ones are darker.
        axes: A pair of axes, for the boundaries and the mistakes. By default a new figure is
            created.

    Returns:
        The figure.

    >>> from jnn import classic
    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    >>> perceptron_path(classic.perceptron(x, y, path=True), x, y).axes[1].get_ylabel()
    'mistakes'
    """
    if fitted.path is None or fitted.path.shape[1:] != (3,):
        raise ValueError("fit a perceptron on two features and two classes, with path=True")
    require_count("most", most)
    plane, count = figure(2, panel=(5.2, 4.2))[1] if axes is None else axes
    _scatter_examples(plane, fitted, x, y)
    steps = np.flatnonzero(fitted.path[:, :2].any(1))
    shown = steps[np.unique(np.linspace(0, len(steps) - 1, min(most, len(steps))).astype(int))]
    for rank, step in enumerate(shown, 1):
        w, b = fitted.path[step, :2], fitted.path[step, 2]
        foot, last = -b * w / (w @ w), rank == len(shown)
        shade = str(0 if last else 0.88 - 0.45 * rank / len(shown))
        label = f"after mistake {step}" if last or rank == 1 else None
        plane.axline(foot, foot + np.array([-w[1], w[0]]), color=shade, lw=1 + last, label=label)
    count.plot(np.arange(1, len(fitted.mistakes) + 1), fitted.mistakes, ".-")
    count.set(xlabel="epoch", ylabel="mistakes", ylim=(0, None))
    count.locator_params(integer=True)
    return _set_aspect_and_legend(plane)


def _scatter_examples(
    axes: Axes | None, model: Any, x: ArrayLike, y: ArrayLike
) -> tuple[Axes, np.ndarray, np.ndarray]:
    """Draws the examples. Returns the axes, `x` as an array, and the classes of data and model."""
    fitted_on = getattr(model, "columns", None)
    names = fitted_on or column_names(x) or ("x₁", "x₂")
    x, y = np.asarray(real_array("x", x, fitted_on), float), label_array("y", y)
    if x.shape != (len(y), 2):
        raise ValueError(
            f"x must have two features for each of {len(y)} labels, not shape {x.shape}"
        )
    axes = axes or figure(panel=(5.8, 4.2))[1]
    if hasattr(model, "classes"):
        classes = np.union1d(y, model.classes.values)
    elif (outputs := np.size(model.predict(x[:1]))) > 1 and y.dtype.kind in "iuf":
        classes = np.union1d(y, np.arange(outputs, dtype=y.dtype))
    else:
        classes = np.unique(y)
    for i, label in enumerate(classes):
        style: Any = {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)]}
        axes.scatter(x[y == label, 0], x[y == label, 1], s=18, label=f" {label}", zorder=3, **style)
    low, high, edge = x.min(0), x.max(0), 0.12 * np.where(np.ptp(x, 0) > 0, np.ptp(x, 0), 1)
    xlim, ylim = zip(low - edge, high + edge, strict=True)
    axes.set(xlim=xlim, ylim=ylim)
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)
    axes.grid(False)
    return axes, x, classes


def _draw_weight_vector(axes: Axes, w: np.ndarray, b: float, x: np.ndarray) -> None:
    if w.any():
        foot = x.mean(0) - (x.mean(0) @ w + b) * w / (w @ w)
        length = min(0.5 * np.ptp(x, 0).min(), 0.25 * np.ptp(x, 0).max())
        tip = foot + length * w / np.linalg.norm(w)
        axes.annotate(
            "w", foot, tip, arrowprops={"arrowstyle": "<-", "lw": 1.5}, weight="bold", zorder=4
        )


def _set_aspect_and_legend(axes: Axes) -> Figure:
    widths = np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())
    is_squarish = max(widths) < 3 * min(widths)
    axes.set_aspect("equal" if is_squarish else "auto")  # so w looks perpendicular
    add_legend(axes, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return axes.figure  # type: ignore[return-value]
