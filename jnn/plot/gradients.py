"""Figures of a backward pass."""

import itertools

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jnn.gradients.diagnostics import Signals, root_mean_square
from jnn.layers.base import Params
from jnn.plot.style import COLOURS, figure


def signals(found: Signals) -> Figure:
    """Plots the size of each layer's output, δ and parameter gradient, on logarithmic axes.

    Args:
        found: The result of `jnn.signals`.

    Returns:
        A figure with a panel for each of the three, and a row for each layer.

    >>> import jax, jnn
    >>> model, (x, y) = jnn.mlp([3, 2], "tanh"), jnn.data.xor()
    >>> params = model.init(jax.random.key(0), x)
    >>> found = jnn.signals(model, jnn.losses.hinge, params, x, y)
    >>> len(signals(found).axes)
    3
    """
    panels = {
        "output, root mean square": found.activations,
        "δ, root mean square": found.deltas,
        "norm of the parameters' gradient": found.gradient_norms,
    }
    result, row = figure(3, panel=(3.6, min(9, 1.4 + 0.22 * len(found.paths))))
    positions = np.arange(len(found.paths))
    labelled = positions[:: -(-len(positions) // 36)]
    for axes, (label, values) in zip(row, panels.items(), strict=True):
        sizes = np.array([root_mean_square(value) for value in values], float)
        known = ~np.isnan(sizes)
        axes.plot(sizes[known], positions[known], "o-")
        # A logarithmic axis cannot show a layer whose signal is exactly zero.
        scale = "log" if (sizes[known] > 0).all() else "linear"
        axes.set(xlabel=label, xscale=scale, ylim=(len(positions) - 0.5, -0.5))
        if scale == "log" and known.any():
            axes.set_xlim(
                10 ** np.floor(np.log10(sizes[known].min() / 1.2)),
                10 ** np.ceil(np.log10(sizes[known].max() * 1.2)),
            )
        axes.set_yticks(labelled, [""] * len(labelled))
    row[0].set_yticks(labelled, [found.paths[i] for i in labelled], parse_math=False)
    row[0].set_ylabel("layer")
    return result


def network(
    found: Signals, params: Params, x: ArrayLike, gradients: Params | None = None
) -> Figure:
    """Draws a small MLP, labelling each unit with z, a and δ = ∂loss/∂z for the first example.

    Each edge is labelled with its weight or, if `gradients` is given, with its gradient.

    Args:
        found: The result of `jnn.signals`, for dense layers of up to 6 units.
        params: The model's parameters.
        x: The inputs that were given to `jnn.signals`, of shape (batch, features).
        gradients: A pytree like `params`, such as that from `jnn.value_and_grad`.

    Returns:
        A figure with a column of units for each layer.

    >>> import jax, jnn
    >>> model, (x, y) = jnn.mlp([3, 2], "tanh"), jnn.data.xor()
    >>> params = model.init(jax.random.key(0), x)
    >>> found = jnn.signals(model, jnn.losses.hinge, params, x, y)
    >>> network(found, params, x).axes[0].get_title()
    'on the lines: the weights w'
    """
    dense = [i for i, path in enumerate(found.paths) if "kernel" in params.get(path, {})]
    kernels = [np.asarray((gradients or params)[found.paths[i]]["kernel"]) for i in dense]
    if not dense or any(kernel.ndim != 2 or max(kernel.shape) > 6 for kernel in kernels):
        raise ValueError("network draws dense layers of up to 6 units; use plot.signals")
    if np.shape(x) != (wanted := (len(found.activations[0]), len(kernels[0]))):
        raise ValueError(f"x must be the batch given to jnn.signals, {wanted}, not {np.shape(x)}")
    columns = [[f"x = {value:.3f}" for value in np.asarray(x)[0]]]
    for i, following in itertools.pairwise([*dense, len(found.paths)]):
        values = found.activations[i][0], found.activations[following - 1][0], found.deltas[i][0]
        columns.append(
            [f"z = {z:.3f}\na = {a:.3f}\nδ = {d:.3f}" for z, a, d in zip(*values, strict=True)]
        )

    result, axes = figure(panel=(2.9 * len(columns), 1.5 * max(map(len, columns))))
    heights = [(len(column) - 1) / 2 - np.arange(len(column)) for column in columns]
    box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": "0.2"}
    for layer, column in enumerate(columns):
        for height, text in zip(heights[layer], column, strict=True):
            axes.text(layer, height, text, ha="center", va="center", bbox=box, zorder=4)
    for layer, kernel in enumerate(kernels):
        for (i, j), value in np.ndenumerate(kernel):
            start, end, colour = heights[layer][i], heights[layer + 1][j], COLOURS[int(value < 0)]
            axes.plot([layer, layer + 1], [start, end], color=colour, lw=1)
            along = 0.36 if len(kernel) > kernel.shape[1] else 0.64  # where the lines are apart
            at = layer + along, float(start + along * (end - start))
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
            axes.text(
                *at, f"{value:.3f}", color=colour, size=8, ha="center", va="center", bbox=backing
            )
    reach = max(map(len, columns)) / 2
    axes.set(xlim=(-0.3, len(columns) - 0.7), ylim=(-reach, reach))
    axes.set_title(f"on the lines: {'∂loss/∂w = a · δ' if gradients else 'the weights w'}")
    axes.axis("off")
    return result
