"""The mathematics of graded units, s = tanh(gain · u), whatever the layout of their weights.

`hopfield.graded` and `jnn.Equilibrium` both run on these functions. A unit's field is
h = Σ w s + bias, and the last axis of every array runs over units.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jnn.hopfield.types import Clamp

_SATURATED = 5.0
"""Beyond this gain · u, the potential u cannot be recovered accurately from a float32 state."""


def response(fields: Array, gain: ArrayLike) -> Array:
    """The activation tanh(gain · h): each unit's fixed point if the others are held still."""
    return jnp.tanh(gain * fields)


def slope(states: Array, gain: ArrayLike) -> Array:
    """The derivative of `response` with respect to the field, as a function of its value."""
    return gain * (1 - states) * (1 + states)


def energy_terms(states: Array, inputs: Array, gain: ArrayLike) -> Array:
    """Each unit's share of E = −½ sᵀws − biasᵀs + Σ ∫₀ˢ artanh / gain.

    `inputs` are the fields, with each weight counted for only one of its two units, or halved.
    """
    inside = _inside(states)
    integral = (1 + states) * jnp.log1p(inside) + (1 - states) * jnp.log1p(-inside)
    return integral / (2 * gain) - states * inputs


def fixed_point_residual(
    states: Array, fields: Array, gain: ArrayLike, rounding: ArrayLike = 0
) -> Array:
    """How far each unit is from its response to any field within `rounding` of its own."""
    low, high = response(fields - rounding, gain), response(fields + rounding, gain)
    return abs(states - jnp.clip(states, low, high))


def descend(
    states: Array,
    fields: Array,
    gain: ArrayLike,
    *,
    within: Callable[[Array], Array] | None = None,
    step: ArrayLike | None = None,
    clamp: Clamp = None,
) -> Array:
    """Moves a group of units at once, in a way that cannot raise the energy.

    Args:
        states: The states of the group's units.
        fields: Their local fields.
        gain: The slope of the response at 0.
        within: Multiplies by the weights among the group's units, if there are any.
        step: The step of Euler's method for du/dt = −u + h. Without one, u becomes h.
        clamp: True for the units that stay.
    """
    target = response(fields, gain) if step is None else _euler_step(states, fields, gain, step)
    target = target if clamp is None else jnp.where(clamp, states, target)
    if within is None:
        return target

    # Coupled units can overshoot together, so they make only a share t of the move d. That changes
    # the energy by at most −t·descent + t²·curvature/2, as the integral of artanh is strongly
    # convex. The midpoint rule gives under twice the true descent, so their ratio is a safe t.
    move = target - states
    force = fields - _potentials(states + move / 2, gain)
    stiffness = (move**2).sum(-1, keepdims=True) / gain
    descent = jnp.maximum(force * move, 0).sum(-1, keepdims=True) + stiffness / 2
    curvature = stiffness - (move * within(move)).sum(-1, keepdims=True)
    overshoots = curvature > descent
    share = descent / jnp.where(overshoots, curvature, 1)
    return jnp.where(overshoots, jnp.clip(states + share * move, -1, 1), target)


def _euler_step(states: Array, fields: Array, gain: ArrayLike, step: ArrayLike) -> Array:
    """One Euler step. A saturated unit gets the possible potential closest to its field."""
    reach, read = _SATURATED / gain, _potentials(states, gain)
    potentials = jnp.clip(read, jnp.minimum(fields, -reach), jnp.maximum(fields, reach))
    change = step * (fields - potentials)
    # A short step would be lost in the rounding of artanh and tanh, so use tanh's addition formula.
    is_short = (jnp.abs(gain * change) < 0.5) & (potentials == read) & (abs(states) < 1)
    added = response(jnp.where(is_short, change, 0), gain)
    near = jnp.clip(states + added * slope(states, 1) / (1 + states * added), -1, 1)
    return jnp.where(is_short, near, response(potentials + change, gain))


def _potentials(states: Array, gain: ArrayLike) -> Array:
    return jnp.arctanh(_inside(states)) / gain


def _inside(states: Array) -> Array:
    """The states, with ±1 moved to the nearest numbers at which artanh is finite."""
    edge = 1 - jnp.finfo(states.dtype).epsneg
    return jnp.where(abs(states) < 1, states, edge * jnp.sign(states))
