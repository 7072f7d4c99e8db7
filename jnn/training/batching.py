"""Cutting examples into batches, of which the last may be short."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.pytrees import Spec
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.layers import activations, attention, containers, dense, pooling, recurrent, regularizers
from jnn.layers.base import Layer
from jnn.layers.convolution import Conv
from jnn.layers.graph import GraphConv
from jnn.training.examples import Examples

# Exact classes, since a subclass may look across the batch where its parent does not.
_ROW_BY_ROW = {
    *(activations.Identity, activations.Sigmoid, activations.Tanh, activations.ReLU),
    *(activations.LeakyReLU, activations.GELU, activations.Sign, activations.Softmax),
    *(containers.Sequential, containers.Residual, containers.Frozen, MixedPrecision),
    *(dense.Dense, dense.RadialBasis, dense.Embedding, Conv, GraphConv),
    *(pooling.MaxPool, pooling.AvgPool, pooling.Flatten),
    *(regularizers.Dropout, regularizers.LayerNorm, regularizers.LocalResponseNorm),
    *(attention.Attention, attention.HopfieldLookup, recurrent.RNN, recurrent.LSTM),
}


def works_row_by_row(model: Layer) -> bool:
    """Whether it is known that no example's output depends on the others in its batch.

    A short batch can then be padded with rows of zero weight, which saves compiling a second step.
    """
    return all(type(one) in _ROW_BY_ROW or declares_row_by_row(one) for one in model.all_layers())


def declares_row_by_row(part: Spec) -> bool:
    """Whether the class of a layer, loss or method itself sets `row_by_row = True`."""
    return vars(type(part)).get("row_by_row", False)


class Batches(NamedTuple):
    """Batches of one size."""

    numbers: Array
    """Their places in the epoch."""
    rows: Array
    real: Array | None
    """Which rows are not padding, if any are."""


def epoch_batches(order: Array, batch_size: int, pad: bool) -> list[Batches]:
    """The batches of an epoch. Unless it is padded, a short one comes in a group of its own."""
    size = len(order)
    full, left = divmod(size, batch_size)
    numbers = jnp.arange(full + bool(left), dtype=jnp.int32)
    if left and pad:
        places = jnp.arange(len(numbers) * batch_size).reshape(-1, batch_size)
        return [Batches(numbers, order[jnp.minimum(places, size - 1)], places < size)]
    groups = [Batches(numbers[:full], order[: size - left].reshape(full, batch_size), None)]
    return groups + [Batches(numbers[full:], order[None, size - left :], None)] * bool(left)


def pad_rows(examples: Examples, size: int) -> tuple[Examples, np.ndarray]:
    """At least `size` rows, and which of them are real."""
    places = np.arange(max(size, examples.size))
    if examples.size < size:
        return examples.rows(np.minimum(places, examples.size - 1)), places < examples.size
    return examples, places < examples.size
