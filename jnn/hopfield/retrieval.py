"""Recall: from corrupted cues to the attractors that they fall into."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jnn.backend import Tuning, tuning_for
from jnn.checks import as_key, is_concrete, real_array, require_choice, require_count
from jnn.hopfield import bits
from jnn.hopfield.nets import Net, require_net
from jnn.hopfield.settling import Cues, Dynamics, Settled, settle, useful_threads
from jnn.hopfield.states import Shape, pack_states
from jnn.specs import Record

UPDATES = ("sequential", "random", "synchronous")


class Recall(Record):
    """Where each cue ended. One that neither converged nor cycled ran out of sweeps."""

    states: Float[Array, "*batch shape"]
    energy: Float[Array, " *batch"]
    sweeps: Int[Array, " *batch"]
    """The sweeps made, counting the last, which changed nothing or closed a cycle."""
    converged: Bool[Array, " *batch"]
    cycled: Bool[Array, " *batch"]
    """Whether the state returned to that of two sweeps before. Only synchronous updates cycle."""


def recall(
    net: Net,
    cues: Any,
    update: str | None = None,
    max_sweeps: int = 100,
    key: jax.Array | None = None,
    clamp: Any = None,
) -> Recall:
    """Repeats sᵢ ← sgn(Σⱼ wᵢⱼ sⱼ + biasᵢ), with sgn(0) = +1, until each cue stops changing.

    Args:
        net: From `store` or `from_weights`.
        cues: ±1, with any batch axes before the shape of a pattern.
        update: `"sequential"` (the default) visits units 0 to N−1, each seeing the latest state.
            `"random"` draws a new order for each sweep, shared by the batch. `"synchronous"`
            updates all units at once.
        max_sweeps: When to give up on a cue.
        key: Draws the random order.
        clamp: True for the units that are known and stay fixed; for all cues or for each.

    >>> from jnn.hopfield import store
    >>> out = recall(store([[1, -1, 1, -1, 1]]), [1, 1, 1, -1, 1])
    >>> out.states.tolist(), int(out.sweeps), bool(out.converged)
    ([1.0, -1.0, 1.0, -1.0, 1.0], 2, True)
    """
    require_net(net)
    update = "sequential" if update is None else update
    require_choice("update", update, UPDATES)
    key = as_key(key, 'update="random"') if update == "random" else None
    limit: Any = max_sweeps
    if not isinstance(limit, jax.Array):
        require_count("max_sweeps", limit, least=0)
        limit = np.int32(min(limit, 2**31 - 1))
    rows, batch = pack_states("cues", cues, net.shape)
    packed = Cues(rows, None if clamp is None else _pack_clamp(clamp, batch, net.shape))
    dynamics = Dynamics(net.couplings, key, limit)
    tuning = tuning_for(net, rows)
    small = is_concrete(dynamics, packed) and useful_threads(net.couplings, len(rows), tuning) == 1
    run = _recall_in_one_call if small else _recall
    return run(dynamics, packed, update == "synchronous", tuning, batch, net.shape)


def is_stable(net: Net, states: Any) -> Bool[Array, "..."]:
    """Whether each state is a fixed point: no unit would change."""
    return recall(net, states, "synchronous", max_sweeps=1).converged


def _pack_clamp(clamp: Any, batch: Shape, shape: Shape) -> bits.Rows:
    clamp = real_array("clamp", clamp)
    if clamp.dtype != bool:
        raise ValueError(
            f"clamp must be a boolean mask of the known units, not {clamp.dtype}; "
            "make it with a comparison such as mask > 0"
        )
    try:
        spread = (np if isinstance(clamp, np.ndarray) else jnp).broadcast_to(clamp, batch + shape)
    except ValueError as error:
        raise ValueError(
            f"clamp must have the shape of one cue, {shape}, or of all, {batch + shape}, "
            f"not {clamp.shape}"
        ) from error
    return bits.pack_rows(spread.reshape(-1, math.prod(shape)))


def _recall(
    dynamics: Dynamics, cues: Cues, synchronous: bool, tuning: Tuning, batch: Shape, shape: Shape
) -> Recall:
    return _unpack(settle(dynamics, cues, synchronous, tuning), batch, shape)


_recall_in_one_call = jax.jit(_recall, static_argnums=(2, 3, 4, 5))


@partial(jax.jit, static_argnames=("batch", "shape"))
def _unpack(settled: Settled, batch: Shape, shape: Shape) -> Recall:
    states = bits.spin_rows(settled.states, math.prod(shape)).reshape(batch + shape)
    return Recall(states, *(per_cue.reshape(batch) for per_cue in settled[1:]))
