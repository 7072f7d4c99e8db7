"""Splitting examples into minibatches, of which the last may be short."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.pytrees import Spec
from jnn.layers.base import Layer
from jnn.training.examples import Examples


def works_row_by_row(model: Layer) -> bool:
    """Whether each example's output is known to be independent of the rest of its batch.

    A short batch can then be padded with rows of zero weight, which saves compiling a second step.
    """
    return all(map(declares_row_by_row, model.all_layers()))


def declares_row_by_row(part: Spec) -> bool:
    """Whether the class of a layer, loss or method itself sets `row_by_row = True`.

    It is not inherited, since a subclass may look across the batch where its parent does not.
    """
    return vars(type(part)).get("row_by_row", False)


class Batches(NamedTuple):
    """A group of batches of the same size, stacked along the first axis."""

    numbers: Array
    """Each batch's position in the epoch, of shape (batches,)."""
    rows: Array
    """The indices of the examples, of shape (batches, batch size)."""
    real: Array | None
    """False for padding rows, of the same shape. None if there is no padding."""


def epoch_batches(order: Array, batch_size: int, pad: bool) -> list[Batches]:
    """Splits `order` into batches. A short last one is padded, or else forms its own group."""
    size = len(order)
    full, left = divmod(size, batch_size)
    numbers = jnp.arange(full + bool(left), dtype=jnp.int32)
    if left and pad:
        indices = jnp.arange(len(numbers) * batch_size).reshape(-1, batch_size)
        return [Batches(numbers, order[jnp.minimum(indices, size - 1)], indices < size)]
    groups = [Batches(numbers[:full], order[: size - left].reshape(full, batch_size), None)]
    return groups + [Batches(numbers[full:], order[None, size - left :], None)] * bool(left)


def pad_rows(examples: Examples, size: int) -> tuple[Examples, np.ndarray]:
    """Pads to at least `size` rows by repeating the last. Also returns a mask of the real rows."""
    indices = np.arange(max(size, examples.size))
    if examples.size < size:
        return examples.rows(np.minimum(indices, examples.size - 1)), indices < examples.size
    return examples, indices < examples.size
