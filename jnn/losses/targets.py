"""Reading targets: labels, one-hot rows, signs, and the checks on each."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jnn.core.checks import require_finite

Shape = tuple[int, ...]
Values = Array | np.ndarray


def lined_up(outputs: PyTree, targets: PyTree) -> PyTree:
    """`targets`, with a last axis of length 1 added or dropped if only that differs."""
    if hasattr(outputs, "shape") and hasattr(targets, "shape"):
        shapes = outputs.shape, targets.shape
        if shapes[0] == (*shapes[1], 1) or shapes[1] == (*shapes[0], 1):
            return targets.reshape(outputs.shape)
    return targets


def matching(outputs: Array, targets: Array) -> Array:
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


def one_hot_or_matching(outputs: Array, targets: Array) -> Array:
    if not are_labels(outputs.shape, targets.shape):
        return matching(outputs, targets)
    classes = jnp.arange(outputs.shape[-1]).reshape(*[1] * (outputs.ndim - 1), -1)
    labels = targets.reshape(*outputs.shape[:-1], 1).astype(jnp.float32)
    # Under jit a bad label cannot be refused, but it must not pass for a good one.
    valid = (labels >= 0) & (labels < classes.size) & (labels == jnp.round(labels))
    return jnp.where(valid, labels == classes, jnp.nan).astype(jnp.result_type(outputs, 1.0))


def as_signs(outputs: Array, targets: Array) -> Array:
    t = one_hot_or_matching(outputs, targets)
    return jnp.where(t == 0, -1, jnp.sign(t))


def check_labels_or_range(output_shape: Shape, targets: np.ndarray, lowest: int) -> None:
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


def is_multilabel(targets: Values) -> Values:
    """Whether any row names no class or several, and is not a distribution over them either."""
    is_distribution = (abs(targets.sum(-1) - 1) < 0.02) & (targets >= 0).all(-1)
    return ((is_yes(targets).sum(-1) != 1) & ~is_distribution).any()


def is_yes(targets: Values) -> Values:
    """Above the middle of the targets' range, which is from −1 or from 0 to 1."""
    return targets > 0.5 * (1 - (targets < 0).any())
