"""The energy of states, and the handling of the energies that engines return."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray
from jnn.core.checks import is_concrete
from jnn.core.devices import on_device
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import INVALID, Chains, EngineResult, Plan
from jnn.hopfield.exact import divide
from jnn.hopfield.nets.base import AnyNet, Energy, require_energy, require_net
from jnn.hopfield.states import Shape

NO_SWEEPS = np.zeros(1, np.int32)


def energy(net: AnyNet, states: ArrayLike, *, engine: str = "auto") -> Float[Array, "..."]:
    """The energy of each state: E = −½ sᵀws − biasᵀs (Hopfield 1982), or the net's own function.

    It is differentiable with respect to the states and the net's parameters.

    Args:
        net: Any net that has an energy.
        states: States of shape (*batch, *shape).
        engine: As for `recall`.

    Returns:
        float32 of shape (*batch).

    >>> from jnn.hopfield import store
    >>> float(energy(store([[1, -1, 1, 1]]), [1, -1, 1, 1]))
    -1.5
    """
    require_net(net)
    require_energy(net, "energy")
    rows, _, batch = net.flat_states("states", states)
    found = advance(net.couplings, Plan(NO_SWEEPS, None), Chains(rows), engine)
    require_valid(net, "states", rows, batch, found)
    return on_device(energy_of(net.couplings, rows, found.scaled_energy[:, 0]).reshape(batch))


def energy_of(net: Energy, states: AnyArray, scaled: Float[AnyArray, "chains 2"]) -> AnyArray:
    """Unscales an engine's energies, and gives them the derivative of the net's formula."""
    values = divide(scaled[..., 0], net.energy_scale)
    values = values + np.float32(np.nan) if net.is_directed else values
    return values if is_concrete(net, states) else _with_derivative(net, states, values)


@jax.custom_jvp
def _with_derivative(net: Energy, states: jax.Array, values: jax.Array) -> jax.Array:
    return values


@_with_derivative.defjvp
def _(
    arguments: tuple[Energy, jax.Array, jax.Array], changes: tuple[Energy, jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    def formula(net: Energy, states: jax.Array) -> jax.Array:
        flat = net.scaled_energy(states.reshape(-1, states.shape[-1]))[:, 0] / net.energy_scale
        return flat.reshape(states.shape[:-1])

    net, states, values = arguments
    _, change = jax.jvp(formula, jax.tree.map(jnp.asarray, (net, states)), changes[:2])
    return _with_derivative(*arguments), change + 0 * jax.lax.stop_gradient(values)


def require_valid(
    net: AnyNet, name: str, rows: AnyArray, batch: Shape, found: EngineResult
) -> None:
    """Raises an error that explains an engine's NaN, unless the result is traced."""
    is_traced = isinstance(found.outcomes, jax.core.Tracer)
    if is_traced or not np.isnan(found.scaled_energy[..., 0]).any():
        return
    net.require_states(name, rows, batch)
    if (np.asarray(found.outcomes) == INVALID).any():
        raise ValueError(
            "this net was made under jit or vmap from patterns that are not ±1, or from weights "
            "that are not finite and symmetric with a zero diagonal"
        )
    if net.couplings.has_energy or np.isnan(found.states).any():
        raise ValueError(
            "the net's energy is NaN at some state; look at its function and parameters"
        )
