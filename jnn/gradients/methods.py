"""The two ways to a gradient: `jax.grad` of the forward pass, or the chain of `backward`s."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jnn.core.checks import known_true, require_choice
from jnn.core.tables import by_path
from jnn.gradients.loss_adapters import as_loss, unwrapped
from jnn.gradients.mixed import (
    has_backward,
    needs_own_backward,
    require_same_shapes,
    with_own_backwards,
)
from jnn.gradients.precision import needs_loss_scaling, with_loss_scaling
from jnn.gradients.problems import checked_outputs, loss_for, require_weights_for_l2
from jnn.layers.base import Layer, Params, as_arrays, require_layer
from jnn.layers.context import Context, prepared, without_padded_nan
from jnn.losses import Loss

METHODS = ("auto", "autodiff", "manual")


class Batch(NamedTuple):
    x: Any
    y: Any
    context: Context
    weights: Array | None = None
    """Each example's share of the loss, if they are not all equal."""

    def through(self, model: Layer, params: Params) -> tuple[Any, Any]:
        """The model's forward pass."""
        return model.forward(params, without_padded_nan(self.x, self.context.mask), self.context)


class Objective(NamedTuple):
    """What is minimised, apart from the data: the mean loss plus ½ · l2 · Σ‖kernel‖²."""

    model: Layer
    loss: Loss
    l2: Any = None

    def value(self, params: Params, batch: Batch) -> tuple[Array, Any]:
        """The objective, and the model's outputs."""
        outputs, _ = batch.through(self.model, params)
        return self._value_at(params, outputs, batch), outputs

    def mean_loss(self, outputs: Any, batch: Batch) -> Array:
        return self.loss.batch_mean(outputs, batch.y, batch.weights, batch.context.mask)

    def d_outputs(self, outputs: Any, batch: Batch) -> Any:
        """The hand-written derivative of `mean_loss`."""
        return self.loss.batch_backward(outputs, batch.y, batch.weights, batch.context.mask)

    def backprop(self, params: Params, batch: Batch) -> tuple[tuple[Array, Any], Params, Any]:
        """As `value`, then the hand-written gradients of the loss for the parameters and input."""
        outputs, saved = batch.through(self.model, params)
        d_params, d_input = self.model.backward(params, saved, self.d_outputs(outputs, batch))
        return (self._value_at(params, outputs, batch), outputs), d_params, d_input

    def value_and_grad(
        self, params: Params, batch: Batch, method: str
    ) -> tuple[tuple[Array, Any], Params]:
        """As `value`, then the gradient by a method that `chosen_method` gave."""
        if method == "autodiff" and not needs_loss_scaling(self.model):
            result, gradients = jax.value_and_grad(self.value, has_aux=True)(params, batch)
        else:
            outputs, gradients = self._loss_then_model(params, batch, method)
            require_same_shapes(params, gradients)
            result = self._value_at(params, outputs, batch), outputs
            gradients = self.with_decay(params, gradients)

        def final(free: bool, leaf: Array, gradient: Array) -> Array:
            return jnp.asarray(gradient, leaf.dtype) if free else jnp.zeros_like(leaf)

        return result, jax.tree.map(final, self.model.trainable(params), params, gradients)

    def with_decay(self, params: Params, gradients: Params) -> Params:
        """`gradients` plus that of the penalty, l2 · kernel."""
        kernels = self._penalised(params)
        decayed = (
            g + self.l2 * kernels[path] if path in kernels and g.shape == kernels[path].shape else g
            for path, g in by_path(gradients).items()
        )
        return jax.tree.unflatten(jax.tree.structure(gradients), decayed)

    def _loss_then_model(self, params: Params, batch: Batch, method: str) -> tuple[Any, Params]:
        """The outputs, and the gradient from δ at the outputs sent back through the model."""
        both: Callable[[Any], Any]  # from δ to the gradients for the parameters and the input
        if method == "manual":
            outputs, saved = batch.through(self.model, params)
            both = partial(self.model.backward, params, saved)
        else:
            model = with_own_backwards(self.model) if method == "mixed" else self.model
            outputs, both = jax.vjp(lambda params: batch.through(model, params)[0], params)
        if method == "manual" or (method == "mixed" and needs_own_backward(unwrapped(self.loss))):
            delta = self.d_outputs(outputs, batch)
        else:
            delta = jax.grad(self.mean_loss)(outputs, batch)
        return outputs, with_loss_scaling(self.model, lambda d: both(d)[0], delta)

    def _value_at(self, params: Params, outputs: Any, batch: Batch) -> Array:
        value = self.mean_loss(outputs, batch)
        return sum((0.5 * self.l2 * (k**2).sum() for k in self._penalised(params).values()), value)

    def _penalised(self, params: Params) -> dict[str, Array]:
        if self.l2 is None:
            return {}
        free = by_path(self.model.trainable(params))
        marks = by_path(self.model.weights_for_l2(params))
        return {p: a for p, a in by_path(params).items() if marks[p] == "yes" and free[p]}


def value_and_grad(
    model: Layer,
    loss: Loss,
    params: Params,
    x: Any,
    y: Any,
    method: str = "auto",
    l2: Any = 0.0,
    context: Context | None = None,
) -> tuple[Array, Params]:
    """The mean loss on the batch, and its gradient as a tree like `params`.

    Args:
        loss: One of `jnn.losses`, a `Loss` of your own, or a function of the batch's outputs and
            targets that gives one number, or one for each example.
        method: `"autodiff"` is `jax.grad` of the forward pass, and `"manual"` chains the
            hand-written `backward`s. `"auto"` follows surrogates and every `backward` of your own,
            and uses autodiff for the rest.
        l2: Adds ½ · l2 · Σ‖kernel‖². Biases are not penalised.
        context: A key for dropout, a graph's edges, or a mask of real time steps.

    Returns:
        The loss, with the penalty, and its gradient.

    >>> import jnn, numpy as np
    >>> params = {"kernel": np.zeros((1, 1)), "bias": np.zeros(1)}
    >>> x, y = np.array([[2.0]]), np.array([3.0])
    >>> loss = jnn.losses.squared_error
    >>> value, grads = value_and_grad(jnn.Dense(1), loss, params, x, y, "manual")
    >>> float(value), grads["kernel"].tolist(), grads["bias"].tolist()
    (4.5, [[-6.0]], [-3.0])
    """
    objective, batch = checked_problem(model, loss, params, x, y, l2, context)
    return compiled_value_and_grad(objective, params, batch, chosen_method(objective, method))


@partial(jax.jit, static_argnames="method")
def compiled_value_and_grad(
    objective: Objective, params: Params, batch: Batch, method: str
) -> tuple[Array, Params]:
    (value, _), gradients = objective.value_and_grad(params, batch, method)
    return value, gradients


def chosen_method(objective: Objective, method: str) -> str:
    """`method`, or what "auto" stands for: "mixed" is autodiff with some backwards plugged in."""
    require_choice("method", method, METHODS)
    return _automatic(objective.model, unwrapped(objective.loss)) if method == "auto" else method


@lru_cache(256)
def _automatic(model: Layer, loss: Loss) -> str:
    parts: list[Layer | Loss] = [*model.all_layers(), loss]
    if model.has_surrogate() and all(map(has_backward, parts)):
        return "manual"
    return "mixed" if any(map(needs_own_backward, parts)) else "autodiff"


def checked_problem(
    model: Layer, loss: Loss, params: Params, x: Any, y: Any, l2: Any, context: Context | None
) -> tuple[Objective, Batch]:
    """The arguments that every gradient tool takes, checked and bundled."""
    require_layer("model", model)
    loss, context = as_loss(loss), prepared(context)
    x, y = as_arrays("x", x), as_arrays("y", y)
    outputs, steps = checked_outputs(model, loss, params, x, y, context)
    if steps is not None:
        loss = loss_for(loss, outputs, y, weighted=False, steps=steps)
    return Objective(model, loss, checked_l2(model, params, l2)), Batch(x, y, context)


def checked_l2(model: Layer, params: Params, l2: Any) -> Any:
    """`l2`, or None if it is 0."""
    if jnp.ndim(l2) or known_true(l2 < 0) or known_true(l2 != l2):
        raise ValueError(f"l2 must be one number that is not negative, but is {l2}")
    if known_true(l2 == 0):
        return None
    require_weights_for_l2(model, params)
    return l2
