"""Figures of a backward pass."""

import numpy as np
from matplotlib.figure import Figure

from jnn.gradients.inside import Signals, root_mean_square
from jnn.plot.style import figure


def signals(found: Signals) -> Figure:
    """The size of each layer's output, δ and parameter gradient, on logarithmic axes."""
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
        # A layer that is exactly dead has no place on a logarithmic axis.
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
