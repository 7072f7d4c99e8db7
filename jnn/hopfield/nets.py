"""A stored memory, and what can be read from it."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, Float

from jnn.backend import tuning_for
from jnn.hopfield.bits import Rows
from jnn.hopfield.couplings import Couplings
from jnn.hopfield.settling import energy_of
from jnn.hopfield.states import Shape, pack_states
from jnn.specs import Record, static

Rule = str | Callable[[Any], Any]


class Net(Record):
    """A Hopfield network, as `store` and `from_weights` make it. An immutable pytree."""

    couplings: Couplings
    packed_patterns: Rows | None
    shape: Shape = static()
    """The shape of one state."""
    rule: Rule | None = static()

    @property
    def size(self) -> int:
        """N, the number of units."""
        return math.prod(self.shape)

    def __repr__(self) -> str:
        if self.packed_patterns is None:
            return f"Net(shape={self.shape}, from weights)"
        rule = getattr(self.rule, "__name__", self.rule)
        return f"Net(shape={self.shape}, patterns={self.packed_patterns.shape[-2]}, rule={rule})"


def require_net(net: Any) -> None:
    if not isinstance(net, Net):
        raise TypeError(
            f"net must be a Hopfield net, not {type(net).__name__}; "
            "make one with hopfield.store(patterns) or hopfield.from_weights(w)"
        )


def weights(net: Net) -> Float[Array, "units units"]:
    """The symmetric N×N weights, with a zero diagonal. Only this call builds them all.

    >>> from jnn.hopfield import store
    >>> (3 * weights(store([[-1, 1, -1], [1, -1, 1]]))).tolist()
    [[0.0, -2.0, 2.0], [-2.0, 0.0, -2.0], [2.0, -2.0, 0.0]]
    """
    require_net(net)
    return _matrix(net.couplings)


@jax.jit
def _matrix(couplings: Couplings) -> jax.Array:
    return couplings.matrix()


def energy(net: Net, states: Any) -> Float[Array, "..."]:
    """E = −½ sᵀws − biasᵀs for each state.

    >>> from jnn.hopfield import store
    >>> float(energy(store([[1, -1, 1, 1]]), [1, -1, 1, 1]))
    -1.5
    """
    require_net(net)
    rows, batch = pack_states("states", states, net.shape)
    return energy_of(net.couplings, rows, tuning_for(net, rows)).reshape(batch)
