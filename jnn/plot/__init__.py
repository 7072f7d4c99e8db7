"""Figures. Each function returns a Matplotlib figure, to show in a notebook or to `savefig`."""

from jnn.plot.benchmarks import bench
from jnn.plot.boundaries import decision_regions, perceptron_path
from jnn.plot.gradients import network, signals
from jnn.plot.memory import animate, recall, trace
from jnn.plot.studies import annealing, capacity
from jnn.plot.style import COLOURS, MARKERS, figure, show_state
from jnn.plot.training import confusion, curves, history, predictions

__all__ = [
    "COLOURS",
    "MARKERS",
    "animate",
    "annealing",
    "bench",
    "capacity",
    "confusion",
    "curves",
    "decision_regions",
    "figure",
    "history",
    "network",
    "perceptron_path",
    "predictions",
    "recall",
    "show_state",
    "signals",
    "trace",
]
