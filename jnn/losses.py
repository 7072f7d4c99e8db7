"""Losses, each with its hand-written derivative.

An example's loss is summed over its outputs, and calling a loss gives the mean over the batch.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.arrays import jax_ready
from jnn.core.checks import is_concrete, require_finite
from jnn.core.pytrees import Spec

Shape = tuple[int, ...]


class Loss(Spec):
    """Subclass it, and write `per_example` and, for manual gradients, `backward`."""

    handles_padding: ClassVar[bool] = False
    """Whether it leaves out padded steps by itself, and so wants whole sequences despite a mask."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        """One loss for each example: shape (batch,)."""
        raise NotImplementedError(
            f"{type(self).__name__} must define per_example(outputs, targets)"
        )

    def backward(self, outputs: Array, targets: Array) -> Array:
        """The derivative of each example's own loss for its outputs; not divided by the batch."""
        raise NotImplementedError(
            f"{type(self).__name__} has no hand-written backward; "
            'write one, or train with method="auto"'
        )

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        """Refuses values that the loss cannot take. It is called outside `jit`."""
        require_finite("targets", targets)

    def batch_mean(self, outputs: Any, targets: Any, weights: Any = None, mask: Any = None) -> Any:
        """The loss of a batch. `weights` are the examples' shares, if those are not all equal."""
        losses = each_loss(self, outputs, targets)
        return losses.mean() if weights is None else (losses * weights).sum()

    def batch_backward(self, outputs: Any, targets: Any, weights: Any, mask: Any) -> Any:
        """The hand-written derivative of `batch_mean` for the outputs."""

        def share(d: Array) -> Array:
            if weights is None:
                return d / len(d)
            return d * jnp.expand_dims(weights, range(1, d.ndim)).astype(d.dtype)

        return jax.tree.map(share, self.backward(outputs, lined_up(outputs, targets)))

    def batch_weight(self, weights: Any, mask: Any) -> Any:
        """How much `batch_mean` counts for each example, in a mean over many batches."""
        return 1

    def __call__(self, outputs: Any, targets: Any) -> Array:
        outputs, targets = jax_ready("outputs", outputs), jax_ready("targets", targets)
        if is_concrete(targets):
            self.check_targets(outputs.shape, np.asarray(targets))
        return _mean(self, outputs, targets)


@jax.jit
def _mean(loss: Loss, outputs: Array, targets: Array) -> Array:
    return loss.batch_mean(outputs, targets)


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
        if not are_labels(output_shape, targets.shape) and not (
            np.isin(targets, (-1, 1)).all() or np.isin(targets, (0, 1)).all()
        ):
            raise ValueError("the targets of one score must all be −1 or +1, or all 0 or 1")


class ZeroOne(Loss):
    """1 for a wrong class and 0 for the right one: a metric, with no useful derivative.

    The class is the largest output. A single output says yes from `threshold` up. So does each
    output where an example may have several labels or none, and then all of them must be right.
    """

    threshold: float | None = None
    """`fit` and `evaluate` choose it from the model and the loss. Elsewhere it is 0."""
    multilabel: bool = False
    """Whether to judge each output alone even in a batch whose targets are all one-hot."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        t = _one_hot_or_matching(outputs, targets)
        right = ((outputs >= (self.threshold or 0)) == _is_yes(t)) & ~jnp.isnan(outputs + t)
        if outputs.ndim > 1 and outputs.shape[-1] > 1:
            largest = (outputs.argmax(-1) == t.argmax(-1)) & ~jnp.isnan(outputs + t).any(-1)
            if are_labels(outputs.shape, targets.shape):
                right = largest
            else:
                right = jnp.where(self.multilabel | is_multilabel(t), right.all(-1), largest)
        return 1 - right.reshape(len(right), -1).mean(1, dtype=jnp.float32)

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        _check_labels_or_range(output_shape, targets, lowest=-1)


class Accuracy(ZeroOne):
    """The share of classes that are right: 1 − `zero_one`."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        return 1 - super().per_example(outputs, targets)


def is_multilabel(targets: Any) -> Any:
    """Whether any row names no class or several, and is not a distribution over them either."""
    is_distribution = (abs(targets.sum(-1) - 1) < 0.02) & (targets >= 0).all(-1)
    return ((_is_yes(targets).sum(-1) != 1) & ~is_distribution).any()


def _is_yes(targets: Any) -> Any:
    """Above the middle of the targets' range, which is from −1 or from 0 to 1."""
    return targets > 0.5 * ~(targets < 0).any()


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


def are_labels(output_shape: Shape, target_shape: Shape) -> bool:
    """Whether targets of this shape are class numbers, one for each row of outputs."""
    leading = output_shape[:-1]
    return bool(leading) and output_shape[-1] > 1 and target_shape in (leading, (*leading, 1))


def _one_hot_or_matching(outputs: Array, targets: Array) -> Array:
    if not are_labels(outputs.shape, targets.shape):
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
    if are_labels(output_shape, targets.shape):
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
