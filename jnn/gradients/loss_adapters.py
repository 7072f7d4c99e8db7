"""Adapting any loss, or a plain function, to example weights and to a sequence mask."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import host_or_traced
from jnn.gradients.synthetic_batches import TRIAL_ROWS, Function, Shapes, functions_agree, with_rows
from jnn.losses import Loss, ZeroOne
from jnn.losses.base import each_loss, is_built_in
from jnn.losses.targets import lined_up


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if not callable(loss) or isinstance(loss, type):
        raise TypeError(f"loss must be a loss such as jnn.losses.squared_error, not {loss!r}")
    return FunctionLoss(loss)


class FunctionLoss(Loss):
    """Wraps a function of (outputs, targets) that gives a scalar or per-example losses."""

    function: Function

    def values(self, outputs: Any, targets: Any) -> Array:
        values = self.function(outputs, lined_up(outputs, targets))
        rows = len(jax.tree.leaves(outputs)[0])
        if not hasattr(values, "shape") or values.shape[:1] not in ((), (rows,)):
            raise ValueError(
                f"{self} must give one number, or an array with a row for each of the {rows} "
                f"examples, not {jax.tree.map(np.shape, values)}"
            )
        return values

    def per_example(self, outputs: Any, targets: Any) -> Array:
        values = self.values(outputs, targets)
        if not values.ndim:
            raise _cannot_be_weighted(self)
        return values.sum(range(1, values.ndim))

    def batch_mean(self, outputs: Any, targets: Any, weights: Any = None, mask: Any = None) -> Any:
        if weights is not None:
            return super().batch_mean(outputs, targets, weights)
        values = self.values(outputs, targets)
        return values.sum(range(1, values.ndim)).mean()

    def __repr__(self) -> str:
        return f"the function {getattr(self.function, '__name__', self.function)}"


class PerExampleFunctionLoss(FunctionLoss):
    """Wraps a function that gives a batch mean. It runs on each example alone, to allow weights."""

    def values(self, outputs: Any, targets: Any) -> Array:
        batches_of_one = jax.tree.map(lambda a: a[:, None], (outputs, targets))
        return jax.vmap(lambda *one: FunctionLoss.values(self, *one).mean())(*batches_of_one)


class MaskedLoss(Loss):
    """Applies `loss` with each time step as a separate example, leaving out padded steps."""

    loss: Loss
    averages: bool
    """Whether `loss` is a mean over the steps of a sequence, and not their sum."""

    def per_example(self, outputs: Any, targets: Any) -> Array:
        return self.loss.per_example(outputs, targets)

    def batch_mean(self, outputs: Any, targets: Any, weights: Any = None, mask: Any = None) -> Any:
        if mask is None:
            return self.loss.batch_mean(outputs, targets, weights)
        step_weights = self._normalised_weights(weights, mask)
        losses = each_loss(self.loss, *_masked_steps(outputs, targets, mask))
        return (jnp.where(step_weights > 0, losses, 0) * step_weights).sum()

    def batch_backward(self, outputs: Any, targets: Any, weights: Any, mask: Any) -> Any:
        if mask is None:
            return self.loss.batch_backward(outputs, targets, weights, mask)
        steps, their_targets = _masked_steps(outputs, targets, mask)
        d_steps = self.loss.batch_backward(
            steps, their_targets, self._normalised_weights(weights, mask), None
        )
        return jax.tree.map(lambda d, o: _where(mask, d.reshape(o.shape), 0), d_steps, outputs)

    def batch_weight(self, weights: Any, mask: Any) -> Any:
        return _step_weights(weights, mask).sum() if self.averages and mask is not None else 1

    def _normalised_weights(self, weights: Any, mask: Array) -> Array:
        total = self.batch_weight(weights, mask)
        return _step_weights(weights, mask).ravel() / jnp.where(total > 0, total, 1)

    def __repr__(self) -> str:
        return repr(self.loss)


def unwrap_loss(loss: Loss) -> Loss:
    """Returns the loss inside a `MaskedLoss`, or any other loss unchanged."""
    return loss.loss if isinstance(loss, MaskedLoss) else loss


def adapt_loss(loss: Loss, shapes: Shapes, weighted: bool, steps: tuple[int, ...] | None) -> Loss:
    """Returns a form of `loss` that respects weights and a mask. Raises ValueError if none does.

    Args:
        loss: The user's loss.
        shapes: The outputs and targets, or their shapes.
        weighted: Whether the examples have weights.
        steps: The mask's shape (batch, time), if outputs and targets have a value for each step.
    """
    if steps is not None and loss.handles_padding:
        steps = None
    if type(loss) is FunctionLoss and (weighted or steps):
        loss = _per_example_loss(loss, shapes, bool(steps))
    if steps is None:
        return loss
    if all(leaf.shape[:2] == steps for leaf in jax.tree.leaves(shapes)):
        if is_built_in(loss):
            return MaskedLoss(loss, isinstance(loss, ZeroOne))
        for averages in (False, True):
            by_step = MaskedLoss(loss, averages)
            if functions_agree(loss.batch_mean, _with_full_mask(by_step), shapes, by_step=True):
                return by_step
    raise ValueError(
        f"the mask cannot be applied to {loss}, which is neither a sum nor a mean over time "
        "steps; subclass jnn.Loss, set handles_padding = True, and pass the mask in the targets"
    )


def _per_example_loss(loss: FunctionLoss, shapes: Shapes, by_step: bool) -> Loss:
    if jax.eval_shape(loss.values, *with_rows(shapes, TRIAL_ROWS)).ndim:
        return loss
    split = PerExampleFunctionLoss(loss.function)
    if not functions_agree(loss.batch_mean, split.batch_mean, shapes, by_step):
        raise _cannot_be_weighted(loss)
    return split


def _cannot_be_weighted(loss: Loss) -> ValueError:
    return ValueError(
        f"weights or a mask cannot be applied to {loss}, whose one number is not a mean over "
        "the examples; make it return a value for each example or step"
    )


def steps_as_examples(tree: Any) -> Any:
    """Reshapes (batch, time, ...) to (batch · time, 1, ...), so that each step is a sequence."""
    return jax.tree.map(lambda a: a.reshape(-1, 1, *a.shape[2:]), tree)


def fill_padding(targets: Any, mask: Any) -> Any:
    """Replaces the targets of padded steps, which may be −1 or NaN, by that of a real step."""

    def filled(leaf: Any) -> Any:
        xp, (leaf, real) = host_or_traced(leaf, mask != 0)
        real_value = leaf[xp.unravel_index(real.argmax(), real.shape)]
        return _where(real, leaf, xp.broadcast_to(real_value, leaf.shape), xp)

    return jax.tree.map(filled, targets)


def _with_full_mask(loss: MaskedLoss) -> Function:
    def mean(outputs: Any, targets: Any) -> Array:
        mask = jnp.ones(jax.tree.leaves(outputs)[0].shape[:2])
        return loss.batch_mean(outputs, targets, None, mask)

    return mean


def _masked_steps(outputs: Any, targets: Any, mask: Array) -> Any:
    outputs = jax.tree.map(lambda o: _where(mask, o, 0), outputs)
    return steps_as_examples((outputs, fill_padding(targets, mask)))


def _step_weights(weights: Any, mask: Array) -> Array:
    return (mask != 0) * (1 / len(mask) if weights is None else weights[:, None])


def _where(mask: Any, real: Any, padding: Any, xp: Any = jnp) -> Any:
    return xp.where((mask != 0).reshape(*mask.shape, *[1] * (real.ndim - 2)), real, padding)
