"""A gradient with no backward pass, from derivatives along random directions."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jnn.core.checks import require_count
from jnn.core.memory import bytes_of, require_memory
from jnn.gradients.objective import Batch, Objective
from jnn.layers.base import Layer, Params
from jnn.layers.watching import Log, watched
from jnn.methods.base import Gradient, Method
from jnn.methods.linear_layers import require_no_surrogate


class ForwardGradient(Method):
    """The forward gradient g = (∇L · v) v, for a random direction v (Baydin et al. 2022).

    Forward-mode autodiff gives ∇L · v, so there is no backward pass. The estimate is unbiased.
    The entries of v are ±1, which has the least variance among independent entries: with n
    trainable parameters, E‖g − ∇L‖² = (n − 1)‖∇L‖² / `directions`.

    Args:
        directions: The number of directions to average over. They share one forward pass.

    >>> import jnn, numpy as np
    >>> problem = {"kernel": np.zeros((1, 1))}, np.array([[2.0]]), np.array([3.0])
    >>> model, loss = jnn.Dense(1, use_bias=False), jnn.losses.squared_error
    >>> found = jnn.value_and_grad(model, loss, *problem, ForwardGradient(), key=jax.random.key(0))
    >>> found[1]["kernel"].tolist()  # exact, with one parameter
    [[-6.0]]
    """

    directions: int = 1
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("directions", self.directions)

    def check(self, model: Layer, params: Params) -> None:
        require_no_surrogate(self, model, params)
        needed = 2 * self.directions * bytes_of(params)
        require_memory(needed, f"{self.directions:,} directions", "use fewer")

    def gradient(
        self, objective: Objective, params: Params, batch: Batch, state: None, key: Array
    ) -> Gradient:
        model = objective.model

        def along_a_direction(key: Array) -> tuple[Any, Params]:
            v = _direction(key, params, model.trainable(params))
            outputs, change = jax.jvp(lambda p: batch.forward(model, p)[0], (params,), (v,))
            slope = optax.tree.vdot(objective.error(outputs, batch), change)
            return outputs, optax.tree.scale(slope, v)

        keys = jax.random.split(key, self.directions)
        try:
            outputs, estimates = jax.vmap(along_a_direction, out_axes=(None, 0))(keys)
        except TypeError as error:
            if "custom_vjp" in str(error):
                self._refuse_custom_vjp(model, params, batch)
            raise
        return Gradient(outputs, jax.tree.map(lambda stack: stack.mean(0), estimates))

    def _refuse_custom_vjp(self, model: Layer, params: Params, batch: Batch) -> None:
        log = Log()
        batch.forward(watched(model, log), params)
        for visit in log.forward:
            code = jax.make_jaxpr(visit.layer.apply)(visit.params, visit.x, visit.context)
            if "custom_vjp" in str(code):
                reason = "it holds a jax.custom_vjp, which has no forward mode"
                self.refuse(visit.layer, reason, visit.path)


def _direction(key: Array, params: Params, trainable: Any) -> Params:
    """Draws ±1 for each trainable parameter. The others, which would only add variance, get 0."""

    def signs(key: Array, leaf: Array, free: bool) -> Array:
        if not free:
            return jnp.zeros_like(leaf)
        # Use all 32 bits of each random word, or the generator would cost more than the model.
        words = jax.random.bits(key, (-(-leaf.size // 32),), jnp.uint32)
        bits = (words[None] >> jnp.arange(32, dtype=jnp.uint32)[:, None]) & 1
        return 2 * bits.ravel()[: leaf.size].reshape(leaf.shape).astype(leaf.dtype) - 1

    return jax.tree.map(signs, optax.tree.split_key_like(key, params), params, trainable)
