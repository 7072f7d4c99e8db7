"""Equilibrium propagation: a gradient from two fixed points, with no backward pass."""

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import require_choice
from jnn.equilibrium import Equilibrium, Layers
from jnn.gradients.custom_backward import with_custom_vjps
from jnn.layers.base import Layer, Params
from jnn.layers.containers import Sequential
from jnn.layers.context import without_padded_nan
from jnn.methods.base import Gradient, Method, MethodState

if TYPE_CHECKING:
    from jnn.gradients.objective import Batch, Objective

Forward = Callable[[Params, Any], Any]


class EquilibriumPropagation(Method):
    """Equilibrium propagation (Scellier and Bengio 2017), for an `Equilibrium` layer.

    In the free phase the units relax to a fixed point. In the nudged phase they relax from there
    under the energy E + β · loss, to s(β). The symmetric estimate of the gradient is

        (∂E/∂θ(s(β)) − ∂E/∂θ(s(−β))) / 2β,

    whose bias is O(β²) (Laborieux et al. 2021). Each weight's update is local to its two units.

    The model is an `Equilibrium`, or a `Sequential` with one among its layers. Later layers count
    as part of the loss, and earlier ones get backprop from the estimate for the input. If a phase
    does not converge, the gradient is NaN. `fit` records the free phase's mean `sweeps`.

    Args:
        beta: The strength of the nudge on each example's loss.
        symmetric: If False, s(0) replaces s(−β). That saves a phase, but the bias is O(β).

    >>> import jnn
    >>> model, (x, y) = Equilibrium([4, 2]), jnn.data.xor()
    >>> problem = model, jnn.losses.hinge, model.init(jax.random.key(0), x), x, y
    >>> bool(jnn.alignment(*problem, method=EquilibriumPropagation(0.01)).angles.max() < 1)
    True
    """

    beta: float = 0.1
    symmetric: bool = True
    row_by_row = True

    def __post_init__(self) -> None:
        if not isinstance(self.beta, numbers.Real) or not 0 < abs(float(self.beta)) < math.inf:
            raise ValueError(f"beta must be a plain, finite number other than 0, not {self.beta!r}")
        require_choice("symmetric", self.symmetric, (True, False))

    def check(self, model: Layer, params: Params) -> None:
        self._find(model)

    def gradient(
        self, objective: "Objective", params: Params, batch: "Batch", state: MethodState, key: Array
    ) -> Gradient:
        name, net = self._find(objective.model)
        own = params[name] if name else params
        others = {other: params[other] for other in params if name not in ("", other)}
        before, after = _split_forward(objective.model, name, batch)
        inputs = without_padded_nan(batch.x, batch.context.mask)
        x, through_earlier = jax.vjp(lambda others: before(others, inputs), others)

        free = net.settle(own, x)
        if abs(self.beta) < (tolerance := net.tolerance_for(free.states[0])):
            raise ValueError(
                f"a nudge of beta={self.beta:g} is lost within the tolerance of rest, "
                f"{tolerance:g}; raise beta, lower the layer's tolerance, or use float64"
            )
        # The nudge on an example does not depend on the size of its batch.
        weights = jnp.full(len(x), 1 / len(x)) if batch.weights is None else batch.weights
        count = (weights > 0).sum().astype(free.energy.dtype)

        def loss_gradients(output: Array) -> tuple[Params, Array]:
            outputs, pull_back = jax.vjp(after, others, output)
            return pull_back(objective.error(outputs, batch))

        def phase(beta: Array) -> tuple[Layers, Params]:
            rest = net.settle(own, x, free.states, lambda s: -beta * count * loss_gradients(s)[1])
            states = tuple(free.or_nan(rest.or_nan(layer)) for layer in rest.states)
            return states, loss_gradients(states[-1])[0]

        betas = [self.beta, -self.beta] if self.symmetric else [self.beta]
        nudged, later = jax.lax.map(phase, jnp.array(betas, count.dtype))
        high = tuple(layer[0] for layer in nudged)
        low = tuple(layer[1] for layer in nudged) if self.symmetric else free.states
        # ab − a′b′ equals mean(a)·Δb + Δa·mean(b), which avoids catastrophic cancellation.
        middle = jax.tree.map(lambda a, b: (a + b) / 2, low, high)
        change = jax.tree.map(lambda a, b: (a - b) / (len(betas) * self.beta * count), low, high)
        d_own, d_input = net.hebbian_change(own, x, middle, change)

        # Integer inputs have no gradient.
        is_real = jnp.issubdtype(x.dtype, jnp.floating)
        (earlier,) = through_earlier(
            d_input.astype(x.dtype) if is_real else np.zeros(x.shape, jax.dtypes.float0)
        )
        d_others = jax.tree.map(lambda a, b: a + b.mean(0), earlier, later)
        outputs = after(others, free.or_nan(free.states[-1]))
        sweeps = (free.sweeps.reshape(len(x), -1).mean(1) * weights).sum()
        d_params = d_others | {name: d_own} if name else d_own
        return Gradient(outputs, d_params, metrics={"sweeps": sweeps})

    def _find(self, model: Layer) -> tuple[str, Equilibrium]:
        """Returns (name, layer) of the `Equilibrium`. The name is empty if it is the model."""
        layers = model.children() if type(model) is Sequential else {"": model}
        found = [(name, layer) for name, layer in layers.items() if isinstance(layer, Equilibrium)]
        if len(found) != 1:
            self.refuse(
                model,
                "it needs a network that relaxes, such as jnn.Equilibrium([64, 10]), "
                "alone or as exactly one layer of a Sequential",
            )
        return found[0]


def _split_forward(model: Layer, name: str, batch: "Batch") -> tuple[Forward, Forward]:
    """Returns the forward pass of the layers before the named one, and of those after it."""
    layers = list(enumerate(model.children().items())) if name else []
    place = next((index for index, (own, _) in layers if own == name), 0)

    def through(some: list[tuple[int, tuple[str, Layer]]]) -> Forward:
        def forward(params: Params, x: Any) -> Any:
            for index, (own, layer) in some:
                context = batch.context.for_child(index)
                x, _ = with_custom_vjps(layer).forward(params.get(own, {}), x, context)
            return x

        return forward

    return through(layers[:place]), through(layers[place + 1 :])
