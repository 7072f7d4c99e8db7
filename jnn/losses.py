"""Losses, each with its hand-written derivative.

An example's loss is summed over its outputs, and calling a loss gives the mean over the batch.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import is_concrete, real_array, require_finite
from jnn.core.pytrees import Spec

Shape = tuple[int, ...]


class Loss(Spec):
    """Subclass it, and write `per_example` and, for manual gradients, `backward`."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        """One loss for each example: shape (batch,)."""
        raise NotImplementedError(
            f"{type(self).__name__} must define per_example(outputs, targets)"
        )

    def backward(self, outputs: Array, targets: Array) -> Array:
        """The derivative of each example's own loss for its outputs; not divided by the batch."""
        raise NotImplementedError(
            f"{type(self).__name__} has no hand-written backward; "
            'write one, or use method="autodiff"'
        )

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        """Refuses values that the loss cannot take. It is called outside `jit`."""
        require_finite("targets", targets)

    def __call__(self, outputs: Any, targets: Any) -> Array:
        outputs, targets = real_array("outputs", outputs), real_array("targets", targets)
        if is_concrete(targets):
            self.check_targets(outputs.shape, np.asarray(targets))
        return _mean(self, outputs, targets)


@jax.jit
def _mean(loss: Loss, outputs: Array, targets: Array) -> Array:
    return each_loss(loss, outputs, targets).mean()


def each_loss(loss: Loss, outputs: Array, targets: Array) -> Array:
    """`loss.per_example`, guarded against broadcasting, which a user's loss may forget."""
    losses = loss.per_example(outputs, lined_up(outputs, targets))
    if hasattr(outputs, "shape") and losses.shape != outputs.shape[:1]:
        raise ValueError(
            f"{type(loss).__name__}.per_example must give shape {outputs.shape[:1]}, "
            f"not {losses.shape}; sum over every axis but the first"
        )
    return losses


def lined_up(outputs: Any, targets: Any) -> Any:
    """`targets`, with a last axis of length 1 added or dropped if only that differs."""
    if hasattr(outputs, "shape") and hasattr(targets, "shape"):
        shapes = outputs.shape, targets.shape
        if shapes[0] == (*shapes[1], 1) or shapes[1] == (*shapes[0], 1):
            return targets.reshape(outputs.shape)
    return targets


class SquaredError(Loss):
    """½‖output − target‖². Derivative: output − target."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        return 0.5 * _sum_each((outputs - _matching(outputs, targets)) ** 2)

    def backward(self, outputs: Array, targets: Array) -> Array:
        return outputs - _matching(outputs, targets)


class SoftmaxCrossEntropy(Loss):
    """−Σ t log softmax(z), for labels or rows t of probabilities. Derivative: softmax(z) − t."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        t = self._rows(outputs, targets)
        # A class ruled out by a logit of −∞ costs nothing unless it is the target.
        return -_sum_each(t * jnp.where(t == 0, 0, jax.nn.log_softmax(outputs)))

    def backward(self, outputs: Array, targets: Array) -> Array:
        t = self._rows(outputs, targets)
        return jax.nn.softmax(outputs) * t.sum(-1, keepdims=True) - t

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        _check_labels_or_range(output_shape, targets, lowest=0)

    def _rows(self, outputs: Array, targets: Array) -> Array:
        if outputs.ndim < 2 or outputs.shape[-1] < 2:
            raise ValueError(
                f"softmax_cross_entropy needs a logit for each class, not outputs of shape "
                f"{outputs.shape}; with one logit use sigmoid_cross_entropy"
            )
        return _one_hot_or_matching(outputs, targets)


class SigmoidCrossEntropy(Loss):
    """−t log σ(z) − (1 − t) log σ(−z), for labels or t from 0 to 1. Derivative: σ(z) − t."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        t = _one_hot_or_matching(outputs, targets)
        return _sum_each(t * jax.nn.softplus(-outputs) + (1 - t) * jax.nn.softplus(outputs))

    def backward(self, outputs: Array, targets: Array) -> Array:
        return jax.nn.sigmoid(outputs) - _one_hot_or_matching(outputs, targets)

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        _check_labels_or_range(output_shape, targets, lowest=0)


class Hinge(Loss):
    """max(0, margin − yz), for y of ±1 or 0/1, or labels, each class against the rest.

    Derivative: −y where yz ≤ margin. A margin of 0 is the perceptron criterion.
    """

    margin: float = 1.0

    def per_example(self, outputs: Array, targets: Array) -> Array:
        shortfall = self.margin - _signs(outputs, targets) * outputs
        return _sum_each(jnp.where(shortfall < 0, 0, shortfall))

    def backward(self, outputs: Array, targets: Array) -> Array:
        y = _signs(outputs, targets)
        return jnp.where(y * outputs > self.margin, 0, -y)

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        _check_labels_or_range(output_shape, targets, lowest=-1)
        if not _are_labels(output_shape, targets.shape) and not (
            np.isin(targets, (-1, 1)).all() or np.isin(targets, (0, 1)).all()
        ):
            raise ValueError("the targets of one score must all be −1 or +1, or all 0 or 1")


class ZeroOne(Loss):
    """1 for a wrong class and 0 for the right one: a metric, with no useful derivative.

    The class is the largest output or, of a single output, its sign, where 0 counts as +1.
    """

    def per_example(self, outputs: Array, targets: Array) -> Array:
        y = _signs(outputs, targets)
        if outputs.ndim == 1 or outputs.shape[-1] == 1:
            right = jnp.where(y > 0, outputs >= 0, outputs < 0)
        else:
            right = outputs.argmax(-1) == _one_hot_or_matching(outputs, targets).argmax(-1)
            right &= ~jnp.isnan(outputs + y).any(-1)
        return 1 - right.reshape(len(right), -1).mean(1, dtype=jnp.float32)

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        _check_labels_or_range(output_shape, targets, lowest=-1)


squared_error = SquaredError()
softmax_cross_entropy = SoftmaxCrossEntropy()
sigmoid_cross_entropy = SigmoidCrossEntropy()
hinge = Hinge()
perceptron = Hinge(margin=0.0)
zero_one = ZeroOne()


def _sum_each(values: Array) -> Array:
    return values.sum(tuple(range(1, values.ndim)))


def _matching(outputs: Array, targets: Array) -> Array:
    targets = lined_up(outputs, targets)
    if targets.shape != outputs.shape:
        raise ValueError(
            f"targets of shape {targets.shape} do not match outputs of shape {outputs.shape}; "
            "check the last layer's width, and that images pass through jnn.Flatten()"
        )
    return jnp.asarray(targets, jnp.result_type(outputs, 1.0))


def _are_labels(output_shape: Shape, target_shape: Shape) -> bool:
    leading = output_shape[:-1]
    return bool(leading) and output_shape[-1] > 1 and target_shape in (leading, (*leading, 1))


def _one_hot_or_matching(outputs: Array, targets: Array) -> Array:
    if not _are_labels(outputs.shape, targets.shape):
        return _matching(outputs, targets)
    classes = jnp.arange(outputs.shape[-1]).reshape(*[1] * (outputs.ndim - 1), -1)
    labels = targets.reshape(*outputs.shape[:-1], 1).astype(jnp.float32)
    # Under jit a bad label cannot be refused, but it must not pass for a good one.
    valid = (labels >= 0) & (labels < classes.size) & (labels == jnp.round(labels))
    return jnp.where(valid, labels == classes, jnp.nan).astype(jnp.result_type(outputs, 1.0))


def _signs(outputs: Array, targets: Array) -> Array:
    t = _one_hot_or_matching(outputs, targets)
    return jnp.where(t == 0, -1, jnp.sign(t))


def _check_labels_or_range(output_shape: Shape, targets: np.ndarray, lowest: int) -> None:
    require_finite("targets", targets)
    if _are_labels(output_shape, targets.shape):
        classes = output_shape[-1]
        bad = (targets < 0) | (targets >= classes) | (targets != np.round(targets))
        wanted = f"labels for {classes} outputs must be whole numbers from 0 to {classes - 1}"
        fix = "renumber them with np.unique(y, return_inverse=True), or widen the last layer"
    elif targets.size == np.prod(output_shape):
        bad = (targets < lowest) | (targets > 1)
        wanted, fix = f"targets must lie between {lowest} and 1", "for two classes use y == y.max()"
    else:
        return  # the shapes disagree, which the loss itself reports
    if bad.any():
        row = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"{wanted}, but example {row[0]} has {targets[row]}; {fix}")
