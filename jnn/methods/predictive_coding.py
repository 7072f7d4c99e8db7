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
"""The z of each connection, by its path."""


class PredictiveCoding(Method):
    """Each connection's output z is free, and the layer only predicts it, as μ.

    From the forward pass, the z descend the energy F = Σ ½‖z − μ‖² + β Σ loss. The gradient is
    then ∂F/∂W / (β · examples), which needs only a layer's own input and error z − μ. With the
    z at rest, it tends to backprop's as β → 0 (Whittington and Bogacz 2017).

    The history gains `residual`, ‖∂F/∂z‖ at the end over that at the start: 0 is at rest.

    Args:
        beta: β, how strongly the loss pulls on the outputs. Below 1e-4 it needs float64.
        steps: Of the descent. Each carries the error back by one connection.
        rate: The size of a step. One that would raise F is left out, and halves the rate.

    >>> import jnn
    >>> model, (x, y) = jnn.mlp([8, 2], "tanh"), jnn.data.spirals(16)
    >>> problem = model, jnn.losses.softmax_cross_entropy, model.init(jax.random.key(0), x), x, y
    >>> found = jnn.alignment(*problem, method=PredictiveCoding(beta=0.01, steps=200))
    >>> bool(found.angles.max() < 2)
    True
    """

    beta: float = 0.1
    steps: int = 20
    rate: float = 0.2

    def __post_init__(self) -> None:
        require_positive("beta", self.beta)
        require_count("steps", self.steps)
        require_positive("rate", self.rate)

    def check(self, model: Layer, params: Params) -> None:
        if isinstance(model, MixedPrecision):
            self.refuse(model, "the prediction errors are small differences, which need float32")
        require_only_linear_weights(self, model, params)
        require_no_surrogate(self, model, params)
        depth = sum(is_linear_layer(layer) for _, layer, _ in leaf_layers(model, params))
        if not depth:
            self.refuse(model, "it has no dense or convolutional layer whose output could relax")
        if self.steps < depth:
            raise ValueError(
                f"in steps={self.steps} the error cannot cross {depth} connections, so the first "
                "would never learn; use several times as many steps as connections"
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
            rest, residual = self._relaxed(partial(energy, params), start)
            d_params = optax.tree.scale(1 / nudge, jax.grad(energy)(params, rest))
        return Gradient(outputs, d_params, metrics={"residual": residual})

    def _require_a_visible_nudge(self, dtype: jnp.dtype) -> None:
        """The errors z − μ are of size β, so rounding spoils a share of about 30 ε / β of them."""
        if self.beta < (least := 800 * jnp.finfo(dtype).eps):
            raise ValueError(
                f"at beta={self.beta:g} the prediction errors are lost in the rounding of {dtype}; "
                f"raise beta to {least:.0e} or more, or use float64"
            )

    def _relaxed(
        self, energy: Callable[[Activities], Array], z: Activities
    ) -> tuple[Activities, Array]:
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
        (last, _), _ = lax.scan(step, (first, rate), length=self.steps)
        before, after = optax.tree.norm(first.slope), optax.tree.norm(last.slope)
        return last.z, after / jnp.where(before > 0, before, 1)


class _Point(NamedTuple):
    z: Activities
    energy: Array
    slope: Activities


def _predictions(
    model: Layer, params: Params, batch: Batch, z: Activities
) -> tuple[Any, Activities]:
    """The outputs and each connection's μ, in a pass where it hands on its `z`, if it has one."""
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
        return self.handed_on(CustomVJP(self.layer).forward(params, x, context)[0]), None
