"""Counting wrong and right classes: metrics, which have no useful derivative."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.losses.base import Loss
from jnn.losses.targets import (
    Shape,
    are_labels,
    check_labels_or_range,
    is_multilabel,
    is_yes,
    one_hot_or_matching,
)


class ZeroOne(Loss):
    """1 for a wrong class and 0 for the right one: a metric, with no useful derivative.

    The class is the largest output. A single output says yes from `threshold` up. So does each
    output where an example may have several labels or none, and then all of them must be right.

    Args:
        threshold: `fit` and `evaluate` choose it from the model and the loss. Elsewhere it is 0.
        multilabel: Whether to judge each output alone even in a batch whose targets are one-hot.

    >>> float(zero_one([[2.0, 1.0], [2.0, 1.0]], [0, 1]))
    0.5
    """

    threshold: float | None = None
    multilabel: bool = False

    def per_example(self, outputs: Array, targets: Array) -> Array:
        t = one_hot_or_matching(outputs, targets)
        right = ((outputs >= (self.threshold or 0)) == is_yes(t)) & ~jnp.isnan(outputs + t)
        if outputs.ndim > 1 and outputs.shape[-1] > 1:
            largest = (outputs.argmax(-1) == t.argmax(-1)) & ~jnp.isnan(outputs + t).any(-1)
            if are_labels(outputs.shape, targets.shape):
                right = largest
            else:
                right = jnp.where(self.multilabel | is_multilabel(t), right.all(-1), largest)
        return 1 - right.reshape(len(right), -1).mean(1, dtype=jnp.float32)

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        check_labels_or_range(output_shape, targets, lowest=-1)


class Accuracy(ZeroOne):
    """The share of classes that are right: 1 − `zero_one`, with the same arguments.

    >>> float(Accuracy()([[2.0, 1.0], [0.0, 1.0]], [0, 1]))
    1.0
    """

    def per_example(self, outputs: Array, targets: Array) -> Array:
        return 1 - super().per_example(outputs, targets)


zero_one = ZeroOne()
