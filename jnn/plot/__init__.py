"""Figures. Each function returns a Matplotlib figure, to show in a notebook or to `savefig`."""

from jnn.plot.boundaries import decision_regions, perceptron_path
from jnn.plot.gradients import signals
from jnn.plot.memory import recall, trace
from jnn.plot.style import COLOURS, figure
from jnn.plot.training import confusion, curves, history, predictions

__all__ = [
    "COLOURS",
    "confusion",
    "curves",
    "decision_regions",
    "figure",
    "history",
    "perceptron_path",
    "predictions",
    "recall",
    "signals",
    "trace",
]
