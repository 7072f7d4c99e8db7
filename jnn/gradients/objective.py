"""The training objective, which every method works on, and its gradient for one batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jnn.core.checks import as_key, known_true
from jnn.core.tables import by_path
from jnn.gradients.custom_backward import has_custom_backward, require_same_shapes
from jnn.gradients.input_checks import adapted_loss, checked_outputs, require_weights_for_l2
from jnn.gradients.loss_adapters import as_loss, unwrap_loss
from jnn.layers.base import Layer, Params, as_arrays, require_layer
from jnn.layers.context import Context, prepared, without_padded_nan
from jnn.losses import Loss
from jnn.losses.base import is_built_in
from jnn.methods.backprop import Manual, as_method
from jnn.methods.base import Gradient, Method, MethodState, initial_method_state


class Batch(NamedTuple):
    """A batch of inputs and targets, with the context in which the model runs on them."""

    x: Any
    y: Any
    context: Context
    weights: Array | None = None
    """Each example's weight in the loss, of shape (batch,) and summing to 1. None means equal."""

    def forward(self, model: Layer, params: Params) -> tuple[Any, Any]:
        """Runs the model's forward pass. Returns the outputs and what `backward` needs."""
        return model.forward(params, without_padded_nan(self.x, self.context.mask), self.context)


class Objective(NamedTuple):
    """The function that training minimises: the mean loss plus ½ · l2 · Σ‖kernel‖²."""

    model: Layer
    loss: Loss
    l2: Any = None

    def value(self, params: Params, batch: Batch) -> tuple[Array, Any]:
        """Returns the objective's value and the model's outputs."""
        outputs, _ = batch.forward(self.model, params)
        return self._value_at(params, outputs, batch), outputs

    def mean_loss(self, outputs: Any, batch: Batch) -> Array:
        return self.loss.batch_mean(outputs, batch.y, batch.weights, batch.context.mask)

    def d_outputs(self, outputs: Any, batch: Batch) -> Any:
        """The hand-written derivative of `mean_loss`."""
        return self.loss.batch_backward(outputs, batch.y, batch.weights, batch.context.mask)

    def error(self, outputs: Any, batch: Batch) -> Any:
        """Returns δ = ∂loss/∂outputs, from the loss's custom `backward` or else by autodiff."""
        if has_custom_backward(unwrap_loss(self.loss)):
            return self.d_outputs(outputs, batch)
        return jax.grad(self.mean_loss)(outputs, batch)

    def backprop(self, params: Params, batch: Batch) -> tuple[tuple[Array, Any], Params, Any]:
        """Runs manual backprop. Returns `value`'s result, ∂loss/∂params and ∂loss/∂input."""
        outputs, saved = batch.forward(self.model, params)
        d_params, d_input = self.model.backward(params, saved, self.d_outputs(outputs, batch))
        return (self._value_at(params, outputs, batch), outputs), d_params, d_input

    def gradient(
        self, method: Method, params: Params, batch: Batch, state: MethodState, key: Any
    ) -> tuple[Array, Gradient]:
        """Returns the value and `method`'s gradient, with L2 added and fixed leaves zeroed."""
        name = type(method).__name__
        found = method.gradient(self._replace(l2=None), params, batch, state, key)
        if not isinstance(found, Gradient):
            raise TypeError(f"{name}.gradient must return jnn.methods.Gradient(outputs, d_params)")
        require_same_shapes(params, found.d_params, "backward" if method == Manual() else name)
        if found.state is not None:
            state = _state_like(state, found.state, f"the state that {name}.gradient returns")

        def final(free: bool, leaf: Array, gradient: Array) -> Array:
            return jnp.asarray(gradient, leaf.dtype) if free else jnp.zeros_like(leaf)

        decayed = self.with_decay(params, found.d_params)
        d_params = jax.tree.map(final, self.model.trainable(params), params, decayed)
        value = self._value_at(params, found.outputs, batch)
        return value, found._replace(d_params=d_params, state=state)

    def value_and_grad(
        self,
        params: Params,
        batch: Batch,
        method: str | Method,
        state: MethodState = None,
        key: Array | None = None,
    ) -> tuple[tuple[Array, Any], Params]:
        """Returns `value`'s result and the gradient, for a single batch outside training."""
        method = as_method(method, self.model, self.loss)
        start = partial(initial_method_state, method, model=self.model, params=params, x=batch.x)
        with _explaining_missing_key(method, key):
            if state is None:
                state = start(key)
            else:
                state = _state_like(jax.eval_shape(start, jax.random.key(0)), state, "state")
            # The user may pass the key that initialised the parameters, so derive a new one.
            own = None if key is None else jax.random.fold_in(key, 2**30 + 1)
            value, found = self.gradient(method, params, batch, state, own)
        return (value, found.outputs), found.d_params

    def with_decay(self, params: Params, gradients: Params) -> Params:
        """Adds the gradient of the L2 penalty, l2 · kernel, to `gradients`."""
        kernels = self._penalised(params)
        decayed = (
            g + self.l2 * kernels[path] if path in kernels and g.shape == kernels[path].shape else g
            for path, g in by_path(gradients).items()
        )
        return jax.tree.unflatten(jax.tree.structure(gradients), decayed)

    def _value_at(self, params: Params, outputs: Any, batch: Batch) -> Array:
        value = self.mean_loss(outputs, batch)
        return sum((0.5 * self.l2 * (k**2).sum() for k in self._penalised(params).values()), value)

    def _penalised(self, params: Params) -> dict[str, Array]:
        if self.l2 is None:
            return {}
        free = by_path(self.model.trainable(params))
        marks = by_path(self.model.weights_for_l2(params))
        return {p: a for p, a in by_path(params).items() if marks[p] == "yes" and free[p]}


def _state_like(wanted: MethodState, given: MethodState, name: str) -> MethodState:
    """Casts a method state to the structure and dtypes of `wanted`. The shapes must match."""
    old, new = by_path(wanted), by_path(given)
    shapes = [{path: jnp.shape(leaf) for path, leaf in tree.items()} for tree in (old, new)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"{name} must have the shapes from init, {shapes[0]}, not {shapes[1]}")
    leaves = (jnp.asarray(new[path], jnp.result_type(leaf)) for path, leaf in old.items())
    return jax.tree.unflatten(jax.tree.structure(wanted), leaves)


@contextmanager
def _explaining_missing_key(method: Method, key: Array | None) -> Iterator[None]:
    """Turns `jax.random`'s error about a key of None into one that names the method."""
    try:
        yield
    except TypeError as error:
        if key is None and "PRNG key" in str(error):
            raise ValueError(f"{method} needs a random key: pass key=jax.random.key(0)") from error
        raise


def value_and_grad(
    model: Layer,
    loss: Loss,
    params: Params,
    x: PyTree,
    y: PyTree,
    method: str | Method = "auto",
    l2: float | Array = 0.0,
    context: Context | None = None,
    *,
    key: Array | None = None,
    state: MethodState = None,
) -> tuple[Array, Params]:
    """Computes the mean loss on a batch and its gradient, by autodiff, by hand or by any method.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: One of `jnn.losses`, your own `Loss`, or a function of a batch's (outputs, targets)
            that returns a scalar or one value for each example.
        params: The model's parameters, from `model.init` or `run.params`.
        x: The inputs, of shape (batch, ...), or a pytree of such arrays.
        y: The targets, of shape (batch, ...).
        method: `"autodiff"` is `jax.grad` of the forward pass, and `"manual"` chains the
            hand-written `backward`s. `"auto"` uses surrogate gradients and every `backward` that
            you wrote, and autodiff for the rest. `jnn.methods` has the alternatives to backprop.
        l2: Adds ½ · l2 · Σ‖kernel‖² to the loss. Biases are not penalised. It may be traced.
        context: A dropout key, a graph's edges, or a sequence mask.
        key: A PRNG key, for a method that draws random numbers. It gives the same method state
            that `fit` starts from with this key.
        state: The method's state, such as `run.method_state`. By default it is drawn from `key`.

    Returns:
        `(value, gradients)`: the scalar loss, including the penalty, and a pytree like `params`.

    >>> import jnn, numpy as np
    >>> params = {"kernel": np.zeros((1, 1)), "bias": np.zeros(1)}
    >>> x, y = np.array([[2.0]]), np.array([3.0])
    >>> loss = jnn.losses.squared_error
    >>> value, grads = value_and_grad(jnn.Dense(1), loss, params, x, y, "manual")
    >>> float(value), grads["kernel"].tolist(), grads["bias"].tolist()
    (4.5, [[-6.0]], [-3.0])
    """
    objective, batch = objective_and_batch(model, loss, params, x, y, l2, context)
    method, key = checked_method(objective, method, key)
    return compiled_value_and_grad(objective, params, batch, method, state, key)


@partial(jax.jit, static_argnames="method")
def compiled_value_and_grad(
    objective: Objective,
    params: Params,
    batch: Batch,
    method: str | Method,
    state: MethodState = None,
    key: Array | None = None,
) -> tuple[Array, Params]:
    (value, _), gradients = objective.value_and_grad(params, batch, method, state, key)
    return value, gradients


def checked_method(
    objective: Objective, method: str | Method, key: Array | None
) -> tuple[Method, Array | None]:
    method = as_method(method, objective.model, objective.loss)
    return method, None if key is None else as_key(key, type(method).__name__)


def objective_and_batch(
    model: Layer, loss: Loss, params: Params, x: Any, y: Any, l2: Any, context: Context | None
) -> tuple[Objective, Batch]:
    """Validates the arguments that all gradient tools share, and bundles them."""
    require_layer("model", model)
    loss, context = as_loss(loss), prepared(context)
    if y is None and is_built_in(loss):
        raise ValueError(f"{loss} needs the targets y; to reconstruct the input, pass x twice")
    x, y = as_arrays("x", x), as_arrays("y", y)
    outputs, steps = checked_outputs(model, loss, params, x, y, context)
    if steps is not None:
        loss = adapted_loss(loss, outputs, y, weighted=False, steps=steps)
    return Objective(model, loss, checked_l2(model, params, l2)), Batch(x, y, context)


def checked_l2(model: Layer, params: Params, l2: Any) -> Any:
    """Validates `l2` against the model. Returns None if it is 0."""
    if jnp.ndim(l2) or known_true(l2 < 0) or known_true(l2 != l2):
        raise ValueError(f"l2 must be one number that is not negative, but is {l2}")
    if known_true(l2 == 0):
        return None
    require_weights_for_l2(model, params)
    return l2
