"""Backprop without weight transport: δ returns through matrices other than the kernels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jnn.core.memory import require_memory
from jnn.gradients.custom_backward import LayerProxy, with_autodiff_fallback
from jnn.gradients.mixed_precision import with_loss_scaling
from jnn.gradients.objective import Batch, Objective
from jnn.layers.base import Layer, Params
from jnn.layers.context import SHAPES_ONLY, Context
from jnn.layers.initializers import Initializer, sampler
from jnn.methods.base import Gradient, Method
from jnn.methods.linear_layers import (
    layers_needing_feedback,
    replace_linear_layers,
    require_only_linear_weights,
)

Matrices = dict[str, Array]
"""The feedback matrix of each linear layer that propagates δ, by the layer's path."""


class FeedbackAlignment(Method):
    """Feedback alignment (Lillicrap et al. 2016): backprop through fixed random matrices.

    Each linear layer passes back ∂a = δBᵀ in place of δWᵀ. The method's state maps the layer's
    path to its B, which has the shape of its kernel.

    Args:
        initializer: How each B is drawn. It takes the same values as in `Dense`.

    >>> import jnn
    >>> model, (x, y) = jnn.mlp([8, 2], "tanh"), jnn.data.spirals(16)
    >>> problem = model, jnn.losses.hinge, model.init(jax.random.key(0), x), x, y
    >>> found = jnn.alignment(*problem, method=FeedbackAlignment(), key=jax.random.key(1))
    >>> (found.angles > 1).tolist()  # the last layer's gradient is the true one
    [True, False]
    """

    initializer: Initializer = "glorot"
    row_by_row = True

    def __post_init__(self) -> None:
        sampler(self.initializer)

    def check(self, model: Layer, params: Params) -> None:
        require_only_linear_weights(self, model, params)

    def init(self, key: Array, model: Layer, params: Params, x: PyTree) -> Matrices:
        shapes = {
            path: own["kernel"].shape
            for path, own in layers_needing_feedback(model, params).items()
        }
        return _random_feedback(key, self.initializer, shapes)

    def gradient(
        self, objective: Objective, params: Params, batch: Batch, state: Matrices, key: Array
    ) -> Gradient:
        return _backprop_with_feedback(state, objective, params, batch)


class SignSymmetry(Method):
    """Sign-symmetric feedback: backprop through B = sign(W) · rms(W) in place of each kernel W.

    This is the uniform sign-concordant feedback of Liao, Leibo and Poggio (2016).

    >>> import jnn
    >>> model, (x, y) = jnn.mlp([32, 2], "tanh"), jnn.data.spirals(16)
    >>> problem = model, jnn.losses.hinge, model.init(jax.random.key(0), x), x, y
    >>> bool(jnn.alignment(*problem, method=SignSymmetry()).angles[0] < 60)
    True
    """

    row_by_row = True

    def check(self, model: Layer, params: Params) -> None:
        require_only_linear_weights(self, model, params)

    def gradient(
        self, objective: Objective, params: Params, batch: Batch, state: None, key: Array
    ) -> Gradient:
        kernels = {
            path: own["kernel"]
            for path, own in layers_needing_feedback(objective.model, params).items()
        }
        signs = {path: jnp.sign(w) * jnp.sqrt((w**2).mean()) for path, w in kernels.items()}
        return _backprop_with_feedback(signs, objective, params, batch)


class DirectFeedbackAlignment(Method):
    """Direct feedback alignment (Nøkland 2016): the output error is sent straight to each layer.

    The input a of each linear layer gets ∂a = eBᵀ, where e is δ at the last linear layer. From
    there δ passes back through activations, pooling and normalisation as usual. B is fixed and
    random, of shape (inputs, outputs). It acts on each time step or pixel if a and e share those
    axes, and otherwise on flattened examples. The method's state maps the layer's path to its B.

    Args:
        initializer: How each B is drawn. It takes the same values as in `Dense`.

    >>> import jnn
    >>> model, (x, _) = jnn.mlp([8, 5, 3]), jnn.data.xor()
    >>> key = jax.random.key(0)
    >>> jax.tree.map(jnp.shape, DirectFeedbackAlignment().init(key, model, model.init(key, x), x))
    {'02_dense': (8, 3), '04_dense': (5, 3)}
    """

    initializer: Initializer = "glorot"
    row_by_row = True

    def __post_init__(self) -> None:
        sampler(self.initializer)

    def check(self, model: Layer, params: Params) -> None:
        require_only_linear_weights(self, model, params)

    def init(self, key: Array, model: Layer, params: Params, x: PyTree) -> Matrices:
        shapes: dict[str, tuple[int, ...]] = {}

        def note_shape(path: str, a: Array, error: Array) -> Array:
            shapes[path] = _shape_of_feedback(a, error)
            return a

        def one_pass(params: Params, x: Any) -> None:
            outputs, backward = _direct_pass(model, params, Batch(x, None, SHAPES_ONLY), note_shape)
            backward(outputs)

        jax.eval_shape(one_pass, params, x)
        needed = 8 * sum(map(math.prod, shapes.values()))
        require_memory(needed, "direct feedback from so many outputs", "use FeedbackAlignment")
        return _random_feedback(key, self.initializer, shapes)

    def gradient(
        self, objective: Objective, params: Params, batch: Batch, state: Matrices, key: Array
    ) -> Gradient:
        def project(path: str, a: Array, error: Array) -> Array:
            matrix, mask = state[path].astype(error.dtype), batch.context.mask
            if matrix.shape != _shape_of_feedback(a, error):
                raise ValueError(
                    f"the feedback to {path} was drawn for {len(matrix)} values an example, and "
                    f"cannot serve shape {a.shape}; pad all sequences to one length"
                )
            d_input = (error.reshape(-1, matrix.shape[1]) @ matrix.T).reshape(a.shape)
            if mask is None or a.ndim < 3 or a.shape[:2] != mask.shape:
                return d_input
            return jnp.where(jnp.expand_dims(mask != 0, range(2, a.ndim)), d_input, 0)

        outputs, backward = _direct_pass(objective.model, params, batch, project)
        delta = objective.error(outputs, batch)
        return Gradient(outputs, with_loss_scaling(objective.model, backward, delta))


def _random_feedback(
    key: Array, initializer: Initializer, shapes: dict[str, tuple[int, ...]]
) -> Matrices:
    draw = sampler(initializer)
    return {
        path: draw(jax.random.fold_in(key, index), shapes[path], jnp.float32)
        for index, path in enumerate(sorted(shapes))
    }


def _backprop_with_feedback(
    feedback: Matrices, objective: Objective, params: Params, batch: Batch
) -> Gradient:
    """Runs backprop with the `feedback` matrices replacing the kernels in the backward pass."""
    model = replace_linear_layers(
        with_autodiff_fallback(objective.model),
        lambda path, layer: _WithFeedback(layer, feedback[path]) if path in feedback else layer,
    )
    outputs, saved = batch.forward(model, params)
    backward, delta = partial(model.backward, params, saved), objective.error(outputs, batch)
    return Gradient(outputs, with_loss_scaling(objective.model, backward, delta))


class _WithFeedback(LayerProxy):
    feedback: Array

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Any]:
        return self.layer.forward(params, x, context)

    def backward(self, params: Params, saved: Any, delta: Array) -> tuple[Params, Array]:
        feedback = self.feedback.astype(params["kernel"].dtype)
        return self.layer.backward(params | {"kernel": feedback}, saved, delta)


def _direct_pass(
    model: Layer, params: Params, batch: Batch, project: Callable[[str, Array, Array], Array]
) -> tuple[Any, Callable[[Any], tuple[Params, Any]]]:
    """Returns the outputs, and a backward pass in which each ∂a is `project(path, a, e)`."""
    deltas: list[Array] = []
    paths = layers_needing_feedback(model, params)

    def d_input(path: str, a: Array, delta: Array) -> Array:
        deltas.append(delta)  # the first entry is the last linear layer's δ
        return project(path, a, deltas[0])

    direct = replace_linear_layers(
        with_autodiff_fallback(model),
        lambda path, layer: (
            _WithDirectFeedback(layer, partial(d_input, path)) if path in paths else layer
        ),
    )
    outputs, saved = batch.forward(direct, params)

    def backward(delta: Any) -> tuple[Params, Any]:
        deltas.clear()  # loss scaling traces the pass more than once
        return direct.backward(params, saved, delta)

    return outputs, backward


class _WithDirectFeedback(LayerProxy):
    d_input: Callable[[Array, Array], Array]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        z, saved = self.layer.forward(params, x, context)
        return z, (x, saved)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        return self.layer.backward(params, saved[1], delta)[0], self.d_input(saved[0], delta)


def _shape_of_feedback(a: Array, error: Array) -> tuple[int, int]:
    if a.shape[:-1] == error.shape[:-1]:
        return a.shape[-1], error.shape[-1]
    return math.prod(a.shape[1:]), math.prod(error.shape[1:])
