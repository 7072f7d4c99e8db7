"""What every loss is: a value for each example, and its derivative written beside it."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, PyTree

from jnn.core.arrays import jax_ready
from jnn.core.checks import is_concrete, require_finite
from jnn.core.pytrees import Spec
from jnn.losses.targets import (
    Shape,
    lined_up,
)


class Loss(Spec):
    """Subclass it, and write `per_example` and, for manual gradients, `backward`.

    >>> class AbsoluteError(Loss):
    ...     def per_example(self, outputs, targets):
    ...         return abs(outputs - targets).sum(1)
    ...
    ...     def backward(self, outputs, targets):
    ...         return jnp.sign(outputs - targets)
    >>> float(AbsoluteError()([[1.0, 2.0]], [[0.0, 4.0]]))
    3.0
    """

    handles_padding: ClassVar[bool] = False
    """Whether it leaves out padded steps by itself, and so wants whole sequences despite a mask."""
    reads_mask: ClassVar[bool] = False
    """Whether it does so by the context's mask, so that padded targets may hold anything."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        """Computes each example's loss.

        Args:
            outputs: The model's outputs, of shape (batch, ...).
            targets: The targets, with the batch first.

        Returns:
            The losses, of shape (batch,).
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define per_example(outputs, targets)"
        )

    def backward(self, outputs: Array, targets: Array) -> Array:
        """The hand-written derivative of each example's own loss, not divided by the batch size.

        Args:
            outputs: The model's outputs, of shape (batch, ...).
            targets: The targets, with the batch first.

        Returns:
            ∂loss/∂outputs, in the shape of the outputs.
        """
        raise NotImplementedError(
            f"{type(self).__name__} has no hand-written backward; "
            'write one, or train with method="auto"'
        )

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        """Raises a `ValueError` for targets that the loss cannot take. It runs outside `jit`.

        Args:
            output_shape: The shape of the model's outputs.
            targets: The targets, with the batch first.
        """
        require_finite("targets", targets)

    def batch_mean(
        self,
        outputs: PyTree,
        targets: PyTree,
        weights: Array | None = None,
        mask: Array | None = None,
    ) -> Array:
        """Computes the loss of a whole batch.

        Args:
            outputs: The model's outputs, of shape (batch, ...).
            targets: The targets, with the batch first.
            weights: Each example's share of the batch, of shape (batch,), or None for equal shares.
            mask: (batch, time), False for padded steps, or None.

        Returns:
            The weighted mean of the examples' losses, a scalar.
        """
        losses = each_loss(self, outputs, targets)
        return losses.mean() if weights is None else (losses * weights).sum()

    def batch_backward(
        self, outputs: PyTree, targets: PyTree, weights: Array | None, mask: Array | None
    ) -> PyTree:
        """The hand-written derivative of `batch_mean`.

        Args:
            outputs: The model's outputs, of shape (batch, ...).
            targets: The targets, with the batch first.
            weights: Each example's share of the batch, of shape (batch,), or None for equal shares.
            mask: (batch, time), False for padded steps, or None.

        Returns:
            ∂mean/∂outputs, in the shape of the outputs.
        """

        def share(d: Array) -> Array:
            if weights is None:
                return d / len(d)
            return d * jnp.expand_dims(weights, range(1, d.ndim)).astype(d.dtype)

        return jax.tree.map(share, self.backward(outputs, lined_up(outputs, targets)))

    def batch_weight(self, weights: Array | None, mask: Array | None) -> Array | float:
        """Says how much `batch_mean` counts in a mean over many batches.

        Args:
            weights: Each example's share of the batch, of shape (batch,), or None for equal shares.
            mask: (batch, time), False for padded steps, or None.

        Returns:
            The weight for each example of the batch; by default 1.
        """
        return 1

    def batch_count(
        self, targets: PyTree, weights: Array | None, mask: Array | None
    ) -> Array | float:
        """As `batch_weight`, for a loss whose targets say which steps count.

        Args:
            targets: The targets, with the batch first.
            weights: Each example's share of the batch, of shape (batch,), or None for equal shares.
            mask: (batch, time), False for padded steps, or None.

        Returns:
            The weight for each example of the batch.
        """
        return self.batch_weight(weights, mask)

    def matching_metric(self, metric: "Loss") -> "Loss":
        """`metric`, in a form that reads targets as this loss does."""
        return metric

    def __call__(self, outputs: ArrayLike | list, targets: ArrayLike | list) -> Array:
        """Checks the targets, and computes the loss of a batch.

        Args:
            outputs: The model's outputs, of shape (batch, ...).
            targets: The targets, with the batch first.

        Returns:
            The mean of the examples' losses, a scalar.
        """
        z, t = jax_ready("outputs", outputs), jax_ready("targets", targets)
        if is_concrete(t):
            self.check_targets(z.shape, np.asarray(t))
        return _mean(self, z, t)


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


def is_built_in(loss: Loss) -> bool:
    """Whether it is one of `jnn.losses`, and neither a user's subclass nor an adapter."""
    return type(loss).__module__.startswith("jnn.losses.")


def sum_each(values: Array) -> Array:
    return values.sum(tuple(range(1, values.ndim)))
