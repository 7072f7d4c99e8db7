"""Associative memory: store ±1 patterns, and recall them from corrupted cues."""

from jnn.hopfield.matrices import from_weights
from jnn.hopfield.nets import Net, energy, weights
from jnn.hopfield.retrieval import Recall, is_stable, recall
from jnn.hopfield.rules import add, store
from jnn.hopfield.states import binarize, corrupt, overlaps
from jnn.hopfield.tracing import Trace, trace

__all__ = [
    "Net",
    "Recall",
    "Trace",
    "add",
    "binarize",
    "corrupt",
    "energy",
    "from_weights",
    "is_stable",
    "overlaps",
    "recall",
    "store",
    "trace",
    "weights",
]
