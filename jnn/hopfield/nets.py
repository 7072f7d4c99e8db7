"""A stored memory, and what can be read from it."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, Float

from jnn.core.devices import tuning_for
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record, static
from jnn.hopfield.bits import Rows
from jnn.hopfield.continuous import Modern
from jnn.hopfield.couplings import Couplings
from jnn.hopfield.settling import energy_of
from jnn.hopfield.states import Shape, pack_states

Rule = str | Callable[[Any], Any]


class Net(Record):
    """An immutable pytree of ±1 units, as `store`, `dense` and `from_weights` make it."""

    couplings: Couplings
    packed_patterns: Rows | None
    shape: Shape = static()
    """The shape of one state."""
    rule: Rule | None = static()
    options: tuple[tuple[str, Any], ...] = static(default=())
    """The rule's."""

    @property
    def size(self) -> int:
        """N, the number of units."""
        return math.prod(self.shape)

    def __repr__(self) -> str:
        if self.packed_patterns is None or self.rule is None:
            return f"Net(shape={self.shape}, from weights)"
        rule = getattr(self.rule, "__name__", self.rule)
        options = "".join(f", {name}={value}" for name, value in self.options)
        count = self.packed_patterns.shape[-2]
        return f"Net(shape={self.shape}, patterns={count}, rule={rule}{options})"


def require_net(net: Any) -> None:
    if not isinstance(net, Net | Modern):
        raise TypeError(
            f"net must be a Hopfield net, not {type(net).__name__}; "
            "make one with hopfield.store(patterns) or hopfield.from_weights(w)"
        )


def require_binary(net: Any, purpose: str) -> None:
    require_net(net)
    if isinstance(net, Modern):
        raise TypeError(f"{purpose} is for nets of ±1 units, and a modern net's are real numbers")


def stored_patterns(net: Net, purpose: str) -> Rows:
    if net.packed_patterns is None:
        raise ValueError(f"this net was made from weights, and has no patterns to {purpose}")
    return net.packed_patterns


def weights(net: Net) -> Float[Array, "units units"]:
    """The symmetric N×N weights, with a zero diagonal. Only this call builds them all.

    >>> from jnn.hopfield import store
    >>> (3 * weights(store([[-1, 1, -1], [1, -1, 1]]))).tolist()
    [[0.0, -2.0, 2.0], [-2.0, 0.0, -2.0], [2.0, -2.0, 0.0]]
    """
    require_binary(net, "weights")
    require_memory(8 * net.size**2, "the N×N weights", "recall and energy work without them")
    return _matrix(net.couplings)


@jax.jit
def _matrix(couplings: Couplings) -> jax.Array:
    return couplings.matrix()


def energy(net: Net | Modern, states: Any) -> Float[Array, "..."]:
    """E = −½ sᵀws − biasᵀs for each state; `dense` and `modern` give their own.

    >>> from jnn.hopfield import store
    >>> float(energy(store([[1, -1, 1, 1]]), [1, -1, 1, 1]))
    -1.5
    """
    require_net(net)
    if isinstance(net, Modern):
        return net.energy(states)
    rows, batch = pack_states("states", states, net.shape)
    return energy_of(net.couplings, rows, tuning_for(net, rows)).reshape(batch)
