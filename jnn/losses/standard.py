"""The losses of regression and classification, summed over each example's outputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.losses.base import Loss, sum_each
from jnn.losses.targets import (
    Shape,
    are_labels,
    as_signs,
    check_labels_or_range,
    matching,
    one_hot_or_matching,
)


class SquaredError(Loss):
    """½‖output − target‖². Derivative: output − target.

    Shapes:
        Outputs and targets of (batch, ...), alike but for a last axis of length 1.

    >>> float(squared_error([[1.0, 2.0]], [[1.0, 5.0]]))
    4.5
    """

    def per_example(self, outputs: Array, targets: Array) -> Array:
        return 0.5 * sum_each((outputs - matching(outputs, targets)) ** 2)

    def backward(self, outputs: Array, targets: Array) -> Array:
        return outputs - matching(outputs, targets)


class SoftmaxCrossEntropy(Loss):
    """−Σ t log softmax(z), for labels or rows t of probabilities. Derivative: softmax(z) − t.

    The pairing of softmax with this loss is Bridle's (1990).

    Shapes:
        Logits of (batch, ..., classes), and labels of (batch, ...) or rows like the logits.

    >>> round(float(softmax_cross_entropy([[0.0, 0.0]], [1])), 4)
    0.6931
    """

    def per_example(self, outputs: Array, targets: Array) -> Array:
        t = self._rows(outputs, targets)
        # A class ruled out by a logit of −∞ costs nothing unless it is the target.
        return -sum_each(t * jnp.where(t == 0, 0, jax.nn.log_softmax(outputs)))

    def backward(self, outputs: Array, targets: Array) -> Array:
        t = self._rows(outputs, targets)
        return jax.nn.softmax(outputs) * t.sum(-1, keepdims=True) - t

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        check_labels_or_range(output_shape, targets, lowest=0)

    def _rows(self, outputs: Array, targets: Array) -> Array:
        if outputs.ndim < 2 or outputs.shape[-1] < 2:
            raise ValueError(
                f"softmax_cross_entropy needs a logit for each class, not outputs of shape "
                f"{outputs.shape}; with one logit use sigmoid_cross_entropy"
            )
        return one_hot_or_matching(outputs, targets)


class SigmoidCrossEntropy(Loss):
    """−t log σ(z) − (1 − t) log σ(−z), for labels or t from 0 to 1. Derivative: σ(z) − t.

    Shapes:
        Logits of (batch, ..., outputs), and targets like them or labels of (batch, ...).

    >>> round(float(sigmoid_cross_entropy([[0.0]], [1])), 4)
    0.6931
    """

    def per_example(self, outputs: Array, targets: Array) -> Array:
        t = one_hot_or_matching(outputs, targets)
        return sum_each(t * jax.nn.softplus(-outputs) + (1 - t) * jax.nn.softplus(outputs))

    def backward(self, outputs: Array, targets: Array) -> Array:
        return jax.nn.sigmoid(outputs) - one_hot_or_matching(outputs, targets)

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        check_labels_or_range(output_shape, targets, lowest=0)


class Hinge(Loss):
    """max(0, margin − yz), for y of ±1 or 0/1, or labels, each class against the rest.

    Derivative: −y where yz ≤ margin.

    Args:
        margin: 1 is the support vector machine's (Cortes and Vapnik 1995), and 0 the perceptron
            criterion (Rosenblatt 1958).

    Shapes:
        Scores of (batch, ..., outputs), and targets like them or labels of (batch, ...).

    >>> float(hinge([[0.25], [-3.0]], [1, -1]))
    0.375
    """

    margin: float = 1.0

    def per_example(self, outputs: Array, targets: Array) -> Array:
        shortfall = self.margin - as_signs(outputs, targets) * outputs
        return sum_each(jnp.where(shortfall < 0, 0, shortfall))

    def backward(self, outputs: Array, targets: Array) -> Array:
        y = as_signs(outputs, targets)
        return jnp.where(y * outputs > self.margin, 0, -y)

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        check_labels_or_range(output_shape, targets, lowest=-1)
        if not are_labels(output_shape, targets.shape) and not (
            np.isin(targets, (-1, 1)).all() or np.isin(targets, (0, 1)).all()
        ):
            raise ValueError("the targets of one score must all be −1 or +1, or all 0 or 1")


squared_error = SquaredError()
softmax_cross_entropy = SoftmaxCrossEntropy()
sigmoid_cross_entropy = SigmoidCrossEntropy()
hinge = Hinge()
perceptron = Hinge(margin=0.0)
