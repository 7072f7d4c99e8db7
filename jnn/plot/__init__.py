"""Figures. Each function returns a Matplotlib figure, to show in a notebook or to `savefig`."""

from jnn.plot.gradients import signals
from jnn.plot.memory import recall, trace
from jnn.plot.style import COLOURS, figure

__all__ = ["COLOURS", "figure", "recall", "signals", "trace"]
