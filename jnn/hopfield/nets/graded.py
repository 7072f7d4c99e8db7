"""Nets of graded units, whose states are real numbers from −1 to 1 (Hopfield 1984)."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import (
    host_or_traced,
    is_concrete,
    known_true,
    real_array,
    require_finite,
    require_positive,
)
from jnn.core.devices import matmul
from jnn.core.memory import require_memory
from jnn.core.pytrees import static
from jnn.hopfield.exact import pair_sum
from jnn.hopfield.nets.base import AnyNet, RealValued, States, Units
from jnn.hopfield.nets.from_weights import as_square, exceeds_rounding, require_symmetric
from jnn.hopfield.nets.graded_units import descend, energy_terms, fixed_point_residual, response
from jnn.hopfield.states import Shape, nan_unless
from jnn.hopfield.types import Clamp, MatrixLike, NanFlag, Scalar

_TOLERANCE = 1e-5
"""A unit has converged when it is this close to tanh(gain · field)."""
_LARGEST = 1e15
"""Products of two numbers up to here, and their sums, fit float32."""


class Graded(RealValued):
    """A net of graded-response units, from `graded`. It is an immutable pytree.

    Attributes:
        w: The symmetric weights, of shape (N, N).
        bias: The biases, of shape (N,).
        gain: The slope of the activation tanh(gain · u) at 0.
        step: The step of Euler's method, or None if units jump straight to their response.
        shape: The shape of one state.
        has_diagonal: False if no unit is coupled to itself, in which case an asynchronous update
            cannot overshoot.

    >>> net = graded([[0, 1], [1, 0]], gain=2.0)
    >>> net, net.bias.tolist()
    (Graded(shape=(2,), gain=2.0), [0.0, 0.0])
    """

    updates = ("sequential", "random", "synchronous")
    max_sweeps = 2000  # convergence is geometric, and slow near a bifurcation

    w: Float[Array, "units units"]
    bias: Float[Array, " units"]
    gain: Float[Array, ""]
    step: Float[Array, ""] | None
    shape: Shape = static()
    has_diagonal: bool = static(default=True)

    def __repr__(self) -> str:
        step = "" if self.step is None else f", step={self.step!s}"
        return f"Graded(shape={self.shape}, gain={self.gain!s}{step})"

    @property
    def sweep_cost(self) -> int:
        return 3 * self.size**2

    def weights(self) -> jax.Array:
        return self.w

    def biases(self) -> jax.Array:
        return self.bias

    def scaled_energy(self, states: States) -> jax.Array:
        inputs = matmul(states, self.w) / 2 + self.bias[None]
        return pair_sum(energy_terms(states, inputs, self.gain))

    def is_state(self, states: States) -> jax.Array:
        return (abs(states) <= 1).all(-1)

    def require_states(self, name: str, rows: AnyArray, batch: Shape) -> None:
        states = rows.reshape(batch + self.shape)
        require_finite(name, states)
        if is_concrete(states) and (outside := np.argwhere(abs(np.asarray(states)) > 1)).size:
            index = tuple(outside[0].tolist())
            raise ValueError(
                f"{name} of a graded net must lie from −1 to 1, but index {index} is "
                f"{states[index]:g}; scale them, or turn potentials u into np.tanh(gain * u)"
            )

    def update(self, states: States, clamp: Clamp) -> tuple[jax.Array, jax.Array]:
        return self._asynchronous_sweep(states, jnp.arange(self.size), clamp), self.scaled_energy(
            states
        )[:, 0]

    def sweep(self, states: States, order: Units | None, clamp: Clamp) -> jax.Array:
        """A state changes if and only if it has not converged, however small the step is."""
        fields = matmul(states, self.w) + self.bias[None]
        if order is None:
            within = partial(matmul, b=self.w)
            new = descend(states, fields, self.gain, within=within, step=self.step, clamp=clamp)
        else:
            new = self._asynchronous_sweep(states, order, clamp)

        # A high gain magnifies the rounding of the fields beyond any fixed tolerance.
        rounding = 2**-23 * (abs(self.w).sum(0) + abs(self.bias))[None]
        moves = fixed_point_residual(states, fields, self.gain, rounding) > _TOLERANCE
        moves = moves if clamp is None else moves & ~clamp
        is_stuck = moves & (new == states).all(-1, keepdims=True)
        new = jnp.where(is_stuck, jnp.nextafter(states, response(fields, self.gain)), new)
        return jnp.where(moves.any(-1, keepdims=True), new, states)

    def _asynchronous_sweep(self, states: States, order: Units, clamp: Clamp) -> jax.Array:
        def visit(by_unit: jax.Array, unit: jax.Array) -> tuple[jax.Array, None]:
            row = self.w[unit]
            new = descend(
                by_unit[unit][:, None],
                (matmul(row, by_unit) + self.bias[unit])[:, None],
                self.gain,
                within=partial(jnp.multiply, row[unit]) if self.has_diagonal else None,
                step=self.step,
                clamp=None if clamp is None else clamp[:, unit, None],
            )
            return by_unit.at[unit].set(new[:, 0]), None

        return lax.scan(visit, states.T, order)[0].T


def graded(
    w: MatrixLike,
    bias: ArrayLike | None = None,
    gain: Scalar = 1.0,
    *,
    step: Scalar | None = None,
    shape: Shape | None = None,
) -> Graded:
    """The net du/dt = −u + ws + bias, with the states s = tanh(gain · u) (Hopfield 1984).

    Its energy is E = −½ sᵀws − biasᵀs + Σᵢ ∫₀^sᵢ artanh(v) dv / gain. `recall` relaxes it until
    each unit is within 1e-5 of tanh(gain · (ws + bias)). A move that would overshoot is shortened,
    so no update raises the energy, in any order and at any gain.

    Args:
        w: The symmetric (N, N) weights, with any diagonal. A SciPy sparse matrix is made dense.
        bias: One number, or one for each unit.
        gain: The slope of a unit's response at 0. As it grows, the units become ±1 units.
        step: By default a unit goes straight to its response, which converges fastest.
            With a step, up to 1, a sweep is a step of Euler's method that follows the equation.
        shape: The shape of one state; by default (N,).

    Returns:
        A `Graded` net for `recall`, `retrieve`, `energy`, `trace`, `is_stable`, `weights` and
        `biases`. Under `jit` or `vmap`, invalid arguments make its results NaN.

    >>> from jnn.hopfield import recall
    >>> out = recall(graded([[0, 1], [1, 0]], gain=1.4), [0.1, 0.3])
    >>> [round(s, 3) for s in out.states.tolist()], bool(out.converged)
    ([0.815, 0.815], True)
    """
    if isinstance(w, AnyNet):
        raise TypeError("w must be a matrix, not a net; use graded(weights(net), biases(net))")
    w = as_square("w", w)
    size = w.shape[0]
    fix = "use fewer, or ±1 units with hopfield.from_weights, which keeps a sparse matrix sparse"
    require_memory(20 * size**2, f"a graded net of {size:,} units", fix, on_host=is_concrete(w))
    shape = (size,) if shape is None else tuple(shape)
    if math.prod(shape) != size:
        raise ValueError(f"shape {shape} must hold the {size} units of w")
    bias = real_array("bias", 0 if bias is None else bias)
    if bias.shape not in ((), (size,), shape):
        raise ValueError(f"bias must be one number or have shape {shape}, not {bias.shape}")
    require_finite("bias", bias)
    require_positive("gain", real_array("gain", gain))
    if step is not None:
        require_positive("step", real_array("step", step))

    w = w if isinstance(w, AnyArray) else w.toarray()
    has_diagonal = not is_concrete(w) or bool(np.diagonal(w).any())
    # Whatever is not traced stays in NumPy, so that its faults are refused even under `jit`.
    w, bias, gain, length = (
        (np if is_concrete(a) else jnp).asarray(a) * 1.0
        for a in (w, bias, gain, 1 if step is None else step)
    )
    nan_flag = _check_parameters(w, bias, gain, length)
    xp, (w, bias, gain, length) = host_or_traced(w / 2 + w.T / 2, bias, gain, length)
    arrays = w, xp.broadcast_to(bias.ravel(), (size,)), gain, length
    own = [jax.device_put(xp.array(a, np.float32)) for a in arrays]
    euler_step = None if step is None else own[3]
    return Graded(own[0], own[1], own[2], euler_step, shape, has_diagonal, nan_flag=nan_flag)


def _check_parameters(w: AnyArray, bias: AnyArray, gain: AnyArray, step: AnyArray) -> NanFlag:
    """Refuses invalid concrete parameters, and returns the NaN flag for traced ones."""
    xp = namespace(w)
    if xp is np:
        require_symmetric("w", w, "use (w + w.T) / 2")
    largest = xp.abs(w).max()
    limits = {
        "w beyond 1e15 overflows float32; scale it down": largest <= _LARGEST,
        "bias beyond 1e15 overflows float32; scale it down": namespace(bias).abs(bias).max()
        <= _LARGEST,
        "gain must be from 1e-15 to 1e15; for ±1 units use hopfield.from_weights": (
            (gain >= 1 / _LARGEST) & (gain <= _LARGEST)
        ),
        "step is in units of the time constant, and must be at most 1": (step > 0) & (step <= 1),
    }
    for message, holds in limits.items():
        if known_true(~holds):
            raise ValueError(message)
    if is_concrete(w, bias, gain, step):
        return None
    is_symmetric = ~exceeds_rounding(xp.abs(w - w.T).max(), w)
    return nan_unless(jnp.array([is_symmetric, *limits.values()]).all())
