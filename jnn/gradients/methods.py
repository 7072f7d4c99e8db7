"""The two ways to a gradient: `jax.grad` of the forward pass, or the chain of `backward`s."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import is_concrete, known_true, require_choice
from jnn.core.tables import by_path
from jnn.layers.base import Layer, Params, output_of, require_layer
from jnn.layers.context import Context, prepared
from jnn.losses import Loss, each_loss, lined_up

METHODS = ("auto", "autodiff", "manual")


class Batch(NamedTuple):
    x: Any
    y: Any
    context: Context
    weights: Array | None = None
    """Each example's share of the loss, if they are not all equal."""

    def average(self, losses: Array) -> Array:
        return losses.mean() if self.weights is None else (losses * self.weights).sum()


class Objective(NamedTuple):
    """What is minimised, apart from the data: the mean loss plus ½ · l2 · Σ‖kernel‖²."""

    model: Layer
    loss: Loss
    l2: Any = None

    def value(self, params: Params, batch: Batch) -> tuple[Array, Any]:
        """The objective, and the model's outputs."""
        outputs, _ = self.model.forward(params, batch.x, batch.context)
        return self._value_at(params, outputs, batch), outputs

    def backprop(self, params: Params, batch: Batch) -> tuple[tuple[Array, Any], Params, Any]:
        """As `value`, then the hand-written gradients of the loss for the parameters and input."""
        outputs, saved = self.model.forward(params, batch.x, batch.context)
        d_losses = self.loss.backward(outputs, lined_up(outputs, batch.y))
        d_params, d_input = self.model.backward(params, saved, self._averaged(d_losses, batch))
        return (self._value_at(params, outputs, batch), outputs), d_params, d_input

    def value_and_grad(
        self, params: Params, batch: Batch, method: str
    ) -> tuple[tuple[Array, Any], Params]:
        if method == "manual":
            result, gradients, _ = self.backprop(params, batch)
            _require_same_shapes(params, gradients)
            gradients = self.with_decay(params, gradients)
        else:
            result, gradients = jax.value_and_grad(self.value, has_aux=True)(params, batch)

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

    def _value_at(self, params: Params, outputs: Any, batch: Batch) -> Array:
        value = batch.average(each_loss(self.loss, outputs, batch.y))
        return sum((0.5 * self.l2 * (k**2).sum() for k in self._penalised(params).values()), value)

    def _penalised(self, params: Params) -> dict[str, Array]:
        if self.l2 is None:
            return {}
        free = by_path(self.model.trainable(params))
        return {p: a for p, a in by_path(params).items() if p.endswith("kernel") and free[p]}

    @staticmethod
    def _averaged(d_losses: Any, batch: Batch) -> Any:
        def share(d: Array) -> Array:
            if batch.weights is None:
                return d / len(d)
            return d * jnp.expand_dims(batch.weights, range(1, d.ndim)).astype(d.dtype)

        return jax.tree.map(share, d_losses)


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
        method: `"autodiff"` is `jax.grad` of the forward pass, and `"manual"` chains the
            hand-written `backward`s. `"auto"` is autodiff unless a layer's backward is a surrogate.
        l2: Adds ½ · l2 · Σ‖kernel‖². Biases are not penalised.

    >>> import jnn
    >>> params = {"kernel": np.zeros((1, 1)), "bias": np.zeros(1)}
    >>> x, y = np.array([[2.0]]), np.array([3.0])
    >>> loss = jnn.losses.squared_error
    >>> value, grads = value_and_grad(jnn.Dense(1), loss, params, x, y, "manual")
    >>> float(value), grads["kernel"].tolist(), grads["bias"].tolist()
    (4.5, [[-6.0]], [-3.0])
    """
    objective, batch = checked_problem(model, loss, params, x, y, l2, context)
    return compiled_value_and_grad(objective, params, batch, chosen_method(model, method))


@partial(jax.jit, static_argnames="method")
def compiled_value_and_grad(
    objective: Objective, params: Params, batch: Batch, method: str
) -> tuple[Array, Params]:
    (value, _), gradients = objective.value_and_grad(params, batch, method)
    return value, gradients


def chosen_method(model: Layer, method: str) -> str:
    require_choice("method", method, METHODS)
    if method != "auto":
        return method
    return "manual" if model.has_surrogate() else "autodiff"


def checked_problem(
    model: Layer, loss: Loss, params: Params, x: Any, y: Any, l2: Any, context: Context | None
) -> tuple[Objective, Batch]:
    """The arguments that every gradient tool takes, checked and bundled."""
    require_layer("model", model)
    loss, context = as_loss(loss), prepared(context)
    if known_true(l2 < 0):
        raise ValueError(f"l2 must not be negative, but is {l2}")
    model.check_input(x)
    shape = getattr(_output_shape(model, params, x, context), "shape", None)
    if shape is not None and 0 in shape[:1]:
        raise ValueError("the batch is empty; give at least one example")
    if shape is not None and hasattr(y, "shape") and is_concrete(y):
        loss.check_targets(shape, np.asarray(y))
    return Objective(model, loss, None if known_true(l2 == 0) else l2), Batch(x, y, context)


def _output_shape(*arguments: Any) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    types: Any = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
    return _shape_for(structure, types)


@lru_cache(256)  # even a cached trace costs more than a small gradient does
def _shape_for(structure: Any, leaves: tuple[Any, ...]) -> Any:
    canonical = partial(jax.dtypes.canonicalize_dtype, allow_extended_dtype=True)
    blanks = [jax.ShapeDtypeStruct(shape, canonical(dtype)) for shape, dtype in leaves]
    return jax.eval_shape(output_of, *jax.tree.unflatten(structure, blanks))


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if not callable(loss) or isinstance(loss, type):
        raise TypeError(f"loss must be a loss such as jnn.losses.squared_error, not {loss!r}")
    return PlainFunctionLoss(loss)


class PlainFunctionLoss(Loss):
    """A function of (outputs, targets) that gives their mean loss. It has no manual gradient."""

    function: Callable[[Any, Any], Array]

    def per_example(self, outputs: Any, targets: Any) -> Array:
        batches_of_one = jax.tree.map(lambda a: a[:, None], (outputs, targets))
        return jax.vmap(self.function)(*batches_of_one)


def _require_same_shapes(params: Params, gradients: Params) -> None:
    wanted, given = (by_path(jax.tree.map(jnp.asarray, tree)) for tree in (params, gradients))
    for path in wanted | given:
        shapes = [tree[path].shape if path in tree else "nothing" for tree in (wanted, given)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"backward must give a gradient shaped like each parameter, "
                f"but for {path} of {shapes[0]} it gives {shapes[1]}"
            )
