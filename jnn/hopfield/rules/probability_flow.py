"""Minimum probability flow (Sohl-Dickstein et al. 2011) as a learning rule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from jnn.core.arrays import AnyArray
from jnn.core.devices import matmul
from jnn.hopfield.nets.base import zero_diagonal
from jnn.hopfield.rules.iterative import pad_to_power_of_two
from jnn.hopfield.types import Scalar

Parameters = tuple[Float[Array, "units units"], Float[Array, " units"]]

HISTORY = 6
"""The history size of L-BFGS. Each step takes two N×N matrices."""
_PATIENCE = 10
"""The solver stops when this many steps together lower K by a fraction less than `_GAIN`."""
_GAIN = 1e-5


class _SolverState(NamedTuple):
    point: jax.Array
    """w/√2, which holds each weight twice, and a last row for the biases."""
    memory: optax.OptState
    lowest: jax.Array
    idle: jax.Array
    steps: jax.Array


def minimum_flow(
    patterns: Float[AnyArray, "patterns units"], l2: Scalar, max_steps: int
) -> Parameters:
    """The w and bias that minimise K = Σ exp(−ξᵢhᵢ) + ½·l2·(½‖w‖² + ‖bias‖²), with h = wξ + bias.

    The sum is over all units of all patterns. Each term is the rate at which probability would
    flow from a pattern to its neighbour with that unit flipped. K is convex.
    """
    return _minimum_flow(pad_to_power_of_two(patterns), l2, max_steps)


@jax.jit
def _minimum_flow(patterns: jax.Array, l2: jax.Array, max_steps: jax.Array) -> Parameters:
    # Optax's line search takes seconds to compile, and ours needs no product for a trial step.
    lbfgs, size, is_real = optax.scale_by_lbfgs(HISTORY), patterns.shape[1], abs(patterns)

    def stabilities(point: jax.Array) -> jax.Array:
        return patterns * (matmul(patterns, point[:-1]) * 2**0.5 + point[-1:])

    def step(now: _SolverState) -> _SolverState:
        stable = stabilities(now.point)
        flows = jnp.exp(-stable) * is_real
        flow = flows.sum() + 0.5 * l2 * (now.point**2).sum()
        pulls = matmul(patterns.T, flows * patterns)
        by_row = [
            zero_diagonal(pulls + pulls.T) * 0.5**0.5,
            (flows * patterns).sum(0, keepdims=True),
        ]
        gradient = l2 * now.point - jnp.concatenate(by_row)
        uphill, memory = lbfgs.update(gradient, now.memory, now.point)
        change, slope = stabilities(uphill), (uphill * gradient).sum()
        along, squared = (uphill * now.point).sum(), (uphill**2).sum()

        def is_too_long(rate: jax.Array) -> jax.Array:
            rise = (jnp.exp(rate * change - stable) * is_real - flows).sum()
            rise += l2 * rate * (0.5 * rate * squared - along)
            return ~(rise <= -1e-4 * rate * slope) & (rate > 2**-30)

        rate = lax.while_loop(is_too_long, lambda rate: rate / 2, jnp.float32(1))
        has_gained = flow < now.lowest * (1 - _GAIN)
        return _SolverState(
            jnp.where(rate > 2**-30, now.point - rate * uphill, now.point),
            memory,
            jnp.where(has_gained, flow, now.lowest),
            jnp.where(has_gained, 0, now.idle + 1),
            now.steps + 1,
        )

    def should_continue(now: _SolverState) -> jax.Array:
        return (now.idle < _PATIENCE) & (now.steps < max_steps)

    zeros, l2 = jnp.zeros((size + 1, size), jnp.float32), jnp.asarray(l2, jnp.float32)
    with jax.default_matmul_precision("highest"):
        start = _SolverState(
            zeros, lbfgs.init(zeros), jnp.float32(np.inf), jnp.int32(0), jnp.int32(0)
        )
        point = lax.while_loop(should_continue, step, start).point
    # Averaging makes w symmetric to the last bit, whatever order a device rounded in.
    return (point[:-1] + point[:-1].T) * 0.5**0.5, point[-1]
