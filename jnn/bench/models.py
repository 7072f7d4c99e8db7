"""The jobs that time a user's own model."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.typing import ArrayLike

from jnn import losses
from jnn.bench.jobs import Job, Sizes, in_dtype
from jnn.core.arrays import jax_ready
from jnn.gradients.objective import value_and_grad
from jnn.layers.base import Layer
from jnn.layers.context import Context
from jnn.training.fitting import fit

_ADAM = optax.adam(1e-3)  # a new optimiser would compile anew


@dataclass(frozen=True)
class Model:
    """Your own model as a job of `run`: a forward pass, a gradient, and steps of Adam.

    The loss is the squared error to random targets.

    Args:
        name: Labels its rows.
        model: Any jnn model, or a Flax module through `from_flax`.
        x: One batch of inputs.
        context: A graph's edges or a mask, if the model needs them.

    >>> import jnn
    >>> list(Model("small", jnn.mlp([8, 2]), np.ones((4, 3))).jobs())
    ['small, forward', 'small, gradient', 'small, training']
    """

    name: str
    model: Layer
    x: ArrayLike
    context: Context | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, Layer):
            raise TypeError(f"{self.name} must be a jnn model, not {type(self.model).__name__}")

    def jobs(self) -> dict[str, Callable[[Sizes, str], Job]]:
        """Its three rows by name, each as a function of the sizes and the dtype."""
        parts = ("forward", "gradient", "training")
        return {f"{self.name}, {part}": partial(self._job, part) for part in parts}

    def _job(self, part: str, sizes: Sizes, dtype: str) -> Job:
        model, params, x = in_dtype(self.model, np.asarray(jax_ready("x", self.x)), dtype)
        context, key = dataclasses.replace(self.context or Context(), key=None), jax.random.key(0)
        count = sum(leaf.size for leaf in jax.tree.leaves(params))
        description = f"{count:,} parameters, input {'×'.join(map(str, x.shape))}"

        def forward(params: Any, x: Any) -> Any:
            return model.apply(params, x, context)

        def gradient(params: Any, x: Any, y: Any) -> Any:
            with_dropout = dataclasses.replace(context, key=key)
            return value_and_grad(model, losses.squared_error, params, x, y, context=with_dropout)

        def train(params: Any, x: Any, y: Any) -> Any:
            options: Any = {"epochs": sizes.steps, "batch_size": len(x), "context": context}
            problem = model, losses.squared_error, _ADAM, x, y
            return fit(*problem, key=key, params=params, progress=False, **options)

        traced = jax.make_jaxpr(forward)(params, x)
        if part == "forward":
            return Job(description, forward, (params, x), lambda _: _operations(traced.jaxpr))
        (output,) = traced.out_avals
        y = np.random.default_rng(0).standard_normal(output.shape).astype(output.dtype)
        each = _operations(jax.make_jaxpr(gradient)(params, x, y).jaxpr)
        if part == "gradient":
            return Job(description, gradient, (params, x, y), lambda _: each)
        description += f", {sizes.steps} steps"
        return Job(
            description, train, (params, x, y), lambda _: each * sizes.steps, program=gradient
        )


def _operations(program: Jaxpr) -> float:
    """In its products and convolutions. XLA's own count takes every loop to run once."""
    total = 0.0
    for step in program.eqns:
        shapes = [getattr(each.aval, "shape", ()) for each in (*step.invars, *step.outvars)]
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            total += 2 * math.prod(shapes[2]) * math.prod(shapes[0][axis] for axis in summed)
        elif step.primitive.name.startswith("conv_general_dilated"):
            features = shapes[1][step.params["dimension_numbers"].rhs_spec[0]]
            skipped = features * math.prod(step.params["lhs_dilation"])
            total += 2 * math.prod(shapes[2]) * math.prod(shapes[1]) / skipped
        total += step.params.get("length", 1) * sum(map(_operations, jaxprs_in_params(step.params)))
    return total
