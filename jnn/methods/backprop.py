"""Backpropagation: `jax.grad` of the forward pass, the chain of `backward`s, or a mixture."""

from functools import lru_cache
from typing import TYPE_CHECKING

import jax
from jax import Array

from jnn.gradients.custom_backward import has_backward, has_custom_backward, with_custom_vjps
from jnn.gradients.loss_adapters import unwrap_loss
from jnn.gradients.mixed_precision import with_loss_scaling
from jnn.layers.base import Layer, Params
from jnn.losses import Loss
from jnn.methods.base import Gradient, Method, MethodState

if TYPE_CHECKING:
    from jnn.gradients.objective import Batch, Objective


class Autodiff(Method):
    """The true gradient, by JAX's reverse-mode autodiff. The same as `method="autodiff"`.

    >>> import jnn
    >>> problem = {"kernel": jax.numpy.zeros((1, 1))}, [[2.0]], [3.0]
    >>> model, loss = jnn.Dense(1, use_bias=False), jnn.losses.squared_error
    >>> jnn.value_and_grad(model, loss, *problem, Autodiff())[1]["kernel"].tolist()
    [[-6.0]]
    """

    row_by_row = True

    def gradient(
        self, objective: "Objective", params: Params, batch: "Batch", state: MethodState, key: Array
    ) -> Gradient:
        outputs, pull_back = jax.vjp(lambda p: batch.forward(objective.model, p)[0], params)
        delta = jax.grad(objective.mean_loss)(outputs, batch)
        return Gradient(outputs, with_loss_scaling(objective.model, pull_back, delta))


class Manual(Method):
    """Backprop through the hand-written `backward`s (Rumelhart, Hinton and Williams 1986).

    The same as `method="manual"`.

    >>> import jnn
    >>> problem = {"kernel": jax.numpy.zeros((1, 1))}, [[2.0]], [3.0]
    >>> model, loss = jnn.Dense(1, use_bias=False), jnn.losses.squared_error
    >>> jnn.value_and_grad(model, loss, *problem, Manual())[1]["kernel"].tolist()
    [[-6.0]]
    """

    row_by_row = True

    def gradient(
        self, objective: "Objective", params: Params, batch: "Batch", state: MethodState, key: Array
    ) -> Gradient:
        model = objective.model
        outputs, saved = batch.forward(model, params)
        delta = objective.d_outputs(outputs, batch)
        d_params = with_loss_scaling(model, lambda d: model.backward(params, saved, d), delta)
        return Gradient(outputs, d_params)


class Mixed(Method):
    """Autodiff that uses surrogate gradients and users' own `backward`s, for `method="auto"`."""

    row_by_row = True

    def gradient(
        self, objective: "Objective", params: Params, batch: "Batch", state: MethodState, key: Array
    ) -> Gradient:
        model = with_custom_vjps(objective.model)
        outputs, pull_back = jax.vjp(lambda p: batch.forward(model, p)[0], params)
        delta = objective.error(outputs, batch)
        return Gradient(outputs, with_loss_scaling(objective.model, pull_back, delta))


def as_method(method: str | Method, model: Layer, loss: Loss) -> Method:
    """Converts a value of `method=` to a `Method`."""
    match method:
        case Method():
            return method
        case "autodiff":
            return Autodiff()
        case "manual":
            return Manual()
        case "auto":
            return _automatic(model, unwrap_loss(loss))
    if isinstance(method, type):
        raise TypeError(f"method must be an object, not its class; write {method.__name__}()")
    raise ValueError(
        "method must be one of 'auto', 'autodiff', 'manual', or an object such as "
        f"jnn.methods.FeedbackAlignment(), not {method!r}"
    )


@lru_cache(256)
def _automatic(model: Layer, loss: Loss) -> Method:
    parts: list[Layer | Loss] = [*model.all_layers(), loss]
    if model.has_surrogate() and all(map(has_backward, parts)):
        return Manual()
    return Mixed() if any(map(has_custom_backward, parts)) else Autodiff()
