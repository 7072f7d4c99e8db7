"""Learning from local prediction errors, after the activities have relaxed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jnn.core.checks import require_count, require_positive
from jnn.gradients.custom_backward import CustomVJP, LayerProxy
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.gradients.objective import Batch, Objective
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.methods.base import Gradient, Method
from jnn.methods.linear_layers import (
    is_linear_layer,
    leaf_layers,
    replace_linear_layers,
    require_no_surrogate,
    require_only_linear_weights,
)

Activities = dict[str, Array]
"""The output z of each linear layer, by its path."""


class PredictiveCoding(Method):
    """Predictive coding (Whittington and Bogacz 2017): learning from local prediction errors.

    The output z of each linear layer is a free variable, which the layer predicts as μ. Inference
    starts from the forward pass, and runs gradient descent in z on the energy

        F = Σ ½‖z − μ‖² + β Σ loss.

    The gradient is then ∂F/∂W / (β · examples), which needs only a layer's own input and error
    z − μ. Once inference has converged, it tends to backprop's gradient as β → 0.

    `fit` logs `residual`: ‖∂F/∂z‖ after inference over that before, so 0 means converged.

    Args:
        beta: β, the weight of the loss in the energy. Below 1e-4 it needs float64.
        steps: The number of inference steps. Each carries the error back by one linear layer, so
            the default is 4 for each such layer, and at least 20.
        rate: The inference step size. A step that would raise F is rejected, and halves the rate.

    >>> import jnn
    >>> model, (x, y) = jnn.mlp([8, 2], "tanh"), jnn.data.spirals(16)
    >>> problem = model, jnn.losses.softmax_cross_entropy, model.init(jax.random.key(0), x), x, y
    >>> found = jnn.alignment(*problem, method=PredictiveCoding(beta=0.01, steps=200))
    >>> bool(found.angles.max() < 2)
    True
    """

    beta: float = 0.1
    steps: int | None = None
    rate: float = 0.2

    def __post_init__(self) -> None:
        require_positive("beta", self.beta)
        if self.steps is not None:
            require_count("steps", self.steps)
        require_positive("rate", self.rate)

    def check(self, model: Layer, params: Params) -> None:
        if isinstance(model, MixedPrecision):
            self.refuse(model, "the prediction errors are small differences, which need float32")
        require_only_linear_weights(self, model, params)
        require_no_surrogate(self, model, params)
        depth = _depth(model, params)
        if not depth:
            self.refuse(model, "it has no dense or convolutional layer whose output could relax")
        if self.steps is not None and self.steps < depth:
            raise ValueError(
                f"in steps={self.steps} the error cannot cross {depth} layers, so the first "
                "would never learn; use several times as many steps as layers, or the default"
            )

    def gradient(
        self, objective: Objective, params: Params, batch: Batch, state: None, key: Array
    ) -> Gradient:
        nudge = self.beta * len(jax.tree.leaves(batch.x)[0])

        def energy(params: Params, z: Activities) -> Array:
            outputs, predictions = _predictions(objective.model, params, batch, z)
            errors = sum(((z[path] - predictions[path]) ** 2).sum() for path in z)
            return errors / 2 + nudge * objective.mean_loss(outputs, batch)

        # A GPU's default rounding of products is as large as the errors themselves.
        with jax.default_matmul_precision("highest"):
            outputs, start = _predictions(objective.model, params, batch, {})
            self._require_a_visible_nudge(jnp.result_type(*start.values()))
            steps = self.steps or max(20, 4 * _depth(objective.model, params))
            rest, residual = self._infer(partial(energy, params), start, steps)
            d_params = optax.tree.scale(1 / nudge, jax.grad(energy)(params, rest))
        return Gradient(outputs, d_params, metrics={"residual": residual})

    def _require_a_visible_nudge(self, dtype: jnp.dtype) -> None:
        """The errors z − μ are of size β, so their relative rounding error is about 30 ε / β."""
        if self.beta < (least := 800 * jnp.finfo(dtype).eps):
            raise ValueError(
                f"at beta={self.beta:g} the prediction errors are lost in the rounding of {dtype}; "
                f"raise beta to {least:.0e} or more, or use float64"
            )

    def _infer(
        self, energy: Callable[[Activities], Array], z: Activities, steps: int
    ) -> tuple[Activities, Array]:
        """Descends the energy from `z`. Returns the final activities and the residual."""

        def at(z: Activities) -> _Point:
            return _Point(z, *jax.value_and_grad(energy)(z))

        def step(loop: tuple[_Point, Array], _: None) -> tuple[tuple[_Point, Array], None]:
            here, rate = loop
            there = at(optax.tree.add_scale(here.z, -rate, here.slope))
            rounding = 16 * jnp.finfo(here.energy.dtype).eps * abs(here.energy)
            falls = there.energy <= here.energy + rounding
            return (optax.tree.where(falls, there, here), jnp.where(falls, rate, rate / 2)), None

        first = at(z)
        rate = jnp.asarray(self.rate, first.energy.dtype)
        (last, _), _ = lax.scan(step, (first, rate), length=steps)
        before, after = optax.tree.norm(first.slope), optax.tree.norm(last.slope)
        return last.z, after / jnp.where(before > 0, before, 1)


class _Point(NamedTuple):
    z: Activities
    energy: Array
    slope: Activities


def _depth(model: Layer, params: Params) -> int:
    return sum(is_linear_layer(layer) for _, layer, _ in leaf_layers(model, params))


def _predictions(
    model: Layer, params: Params, batch: Batch, z: Activities
) -> tuple[Any, Activities]:
    """Returns the outputs and each linear layer's μ, when its output is clamped to `z[path]`."""
    predictions: Activities = {}

    def substitute(path: str, prediction: Array) -> Array:
        predictions[path] = prediction
        return z.get(path, prediction)

    clamped = replace_linear_layers(
        model, lambda path, layer: _Clamped(layer, partial(substitute, path))
    )
    return batch.forward(clamped, params)[0], predictions


class _Clamped(LayerProxy):
    substitute: Callable[[Array], Array]

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, None]:
        # Inside a loop, a CPU runs autodiff's transposed convolution slowly (jax issue 12868).
        return self.substitute(CustomVJP(self.layer).forward(params, x, context)[0]), None
