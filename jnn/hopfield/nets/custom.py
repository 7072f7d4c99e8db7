"""Nets from an energy that the user writes."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import jax_ready
from jnn.core.checks import require_count, require_finite
from jnn.core.pytrees import static
from jnn.hopfield.nets.base import Block, Couplings, Net, States
from jnn.hopfield.states import Shape


class CustomEnergy(Couplings):
    """A user's energy function. Each local field costs two evaluations of it."""

    params: PyTree
    function: Callable[[PyTree, jax.Array], jax.Array] = static()
    shape: Shape = static()

    def local_fields(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        def of_unit(unit: jax.Array) -> jax.Array:
            down, up = (self._energy(summary.at[..., unit].set(spin)) for spin in (-1, 1))
            return ((down - up) / 2).astype(jnp.float32)

        return jax.vmap(of_unit, out_axes=-1)(block.units)

    def energy_terms(self, states: States) -> jax.Array:
        return self._energy(states)[..., None].astype(jnp.float32)

    def weights(self) -> jax.Array:
        raise ValueError("a net from an energy function has no weights; they are in its params")

    def _energy(self, states: States) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            each = jax.vmap(self.function, (None, 0))(self.params, states.reshape(-1, *self.shape))
        return each.reshape(states.shape[:-1])


def from_energy(
    energy: Callable[[PyTree, jax.Array], jax.Array], params: PyTree, shape: int | Sequence[int]
) -> Net:
    """The net of ±1 units with any energy E(s) = energy(params, s).

    A unit's local field is hᵢ = (E(sᵢ = −1) − E(sᵢ = +1))/2, so recall gives it the state of lower
    energy, and +1 on a tie. The `"scan"` engine runs it, at two evaluations of E for each update.

    Args:
        energy: A JAX function from the parameters and one float32 state to one number. To load a
            saved net, pass it again, as `jnn.load(path, types=[energy])`.
        params: Any pytree of arrays, or None. It can be traced, mapped and differentiated.
        shape: The shape of one state.

    Returns:
        A `Net` for `recall`, `sample`, `anneal`, `energy`, `trace` and `landscape`.

    >>> from jnn.hopfield import recall
    >>> def three_body(strength, s):
    ...     return -strength * (s * jnp.roll(s, 1) * jnp.roll(s, 2)).sum()
    >>> recall(from_energy(three_body, 1.0, shape=(5,)), [-1, 1, 1, 1, 1]).states.tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0]
    """
    if not callable(energy):
        raise TypeError(f"energy must be a function of (params, state), not {energy!r}")
    shape = tuple(np.atleast_1d(shape).tolist())
    for length in shape:
        require_count("each length in shape", length)

    def checked(leaf: ArrayLike) -> jax.Array:
        leaf = jax_ready("params", leaf)
        require_finite("params", leaf)
        return jnp.array(leaf)

    params = jax.tree.map(checked, params)
    result = jax.eval_shape(energy, params, jax.ShapeDtypeStruct(shape, np.float32))
    if getattr(result, "shape", None) != () or jnp.iscomplexobj(result):
        raise ValueError(f"energy must give one real number for a state of {shape}, not {result}")
    return Net(CustomEnergy(math.prod(shape), params, energy, shape), None, shape, None)
