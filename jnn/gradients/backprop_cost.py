"""Manual against automatic differentiation: cost and accuracy on one model."""

import time
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.devices import full_precision
from jnn.core.memory import program_bytes
from jnn.core.tables import ShownAsTable, Table
from jnn.core.timing import Timing, duration, measure
from jnn.gradients.checker.arguments import is_inexact, require_concrete, to_numpy
from jnn.gradients.objective import Batch, Objective, compiled_value_and_grad, objective_and_batch
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.losses import Loss


@dataclass(frozen=True)
class Cost:
    """What one gradient costs by one method, and how accurate it is."""

    timing: Timing
    """The run times of the compiled gradient."""
    compile_time: float
    """Seconds to trace and compile."""
    memory: int
    """Bytes that the compiled program needs for its results and intermediate values."""
    error: float
    """The relative distance of its gradient from that of `jax.grad` in float64."""


@dataclass(frozen=True, repr=False)
class Comparison(ShownAsTable):
    """The cost of manual backprop and of autodiff, from `compare_methods`. It prints as a table."""

    manual: Cost
    autodiff: Cost

    def table(self) -> Table:
        rows = [
            [
                name,
                duration(cost.timing.median),
                duration(cost.timing.spread),
                duration(cost.compile_time),
                f"{cost.memory / 1e6:.4g} MB",
                f"{cost.error:.1e}",
            ]
            for name, cost in vars(self).items()
        ]
        ratio = self.manual.timing.median / self.autodiff.timing.median
        header = ["method", "time", "spread", "compile", "memory", "error against float64"]
        return Table(header, rows, [f"Manual takes {ratio:.2f} times as long as autodiff."])


def compare_backprop(
    model: Layer,
    loss: Loss,
    params: Params,
    x: Any,
    y: Any,
    context: Context | None = None,
    repeats: int | None = None,
) -> Comparison:
    """Measures the time, compile time, memory and rounding error of each method's gradient."""
    objective, batch = objective_and_batch(model, loss, params, x, y, 0, context)
    require_concrete((params, batch))
    params, batch = jax.device_put((params, batch))
    with full_precision():
        wide = jax.tree.map(_in_float64, (params, batch))
        exact = _flat(compiled_value_and_grad(objective, *wide, "autodiff")[1])

    def cost(method: str) -> Cost:
        def gradient(objective: Objective, params: Params, batch: Batch) -> Params:
            return objective.value_and_grad(params, batch, method)[1]

        start = time.perf_counter()  # a new function, so that no cache hides the compilation
        compiled = jax.jit(gradient).lower(objective, params, batch).compile()
        compile_time = time.perf_counter() - start
        timing = measure(compiled, objective, params, batch, repeats=repeats, seconds=0.25)
        error = np.linalg.norm(_flat(timing.result) - exact) / (np.linalg.norm(exact) or 1)
        return Cost(timing, compile_time, program_bytes(compiled), float(error))

    return Comparison(cost("manual"), cost("autodiff"))


def _in_float64(leaf: Any) -> Any:
    return jnp.asarray(to_numpy(leaf)) if is_inexact(leaf) else leaf


def _flat(gradients: Params) -> np.ndarray:
    return np.concatenate([np.asarray(g, np.float64).ravel() for g in jax.tree.leaves(gradients)])
