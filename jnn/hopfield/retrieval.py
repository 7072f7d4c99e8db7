"""Recall: from corrupted cues to the attractors that they fall into."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jnn.core.checks import as_key, is_concrete, real_array, require_choice, require_count
from jnn.core.devices import Tuning, tuning_for
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record
from jnn.core.sharding import flattened, outside_the_current_mesh
from jnn.hopfield import bits
from jnn.hopfield.continuous import Modern
from jnn.hopfield.nets import Net, require_net
from jnn.hopfield.settling import Cues, Dynamics, Settled, settle
from jnn.hopfield.states import Shape, pack_clamp, pack_states
from jnn.hopfield.sweeps import useful_threads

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


@outside_the_current_mesh
def recall(
    net: Net | Modern,
    cues: Any,
    update: str | None = None,
    max_sweeps: int = 100,
    key: jax.Array | None = None,
    clamp: Any = None,
    *,
    mesh: Any = None,
) -> Recall:
    """Repeats sᵢ ← sgn(Σⱼ wᵢⱼ sⱼ + biasᵢ), with sgn(0) = +1, until each cue stops changing.

    A dense memory takes the state of lower energy, and a modern net repeats `retrieve`.

    Args:
        net: From `store`, `from_weights`, `dense` or `modern`.
        cues: ±1 (any numbers for a modern net), with any batch axes before the shape of a pattern.
        update: `"sequential"` (the default) visits units 0 to N−1, each seeing the latest state.
            `"random"` draws a new order for each sweep, shared by the batch. `"synchronous"`
            updates all units at once, and is the only choice for a modern net.
        max_sweeps: When to give up on a cue.
        key: Draws the random order.
        clamp: True for the units that are known and stay fixed; for all cues or for each.
        mesh: Devices to spread the cues over. The result is the same.

    >>> from jnn.hopfield import store
    >>> out = recall(store([[1, -1, 1, -1, 1]]), [1, 1, 1, -1, 1])
    >>> out.states.tolist(), int(out.sweeps), bool(out.converged)
    ([1.0, -1.0, 1.0, -1.0, 1.0], 2, True)
    """
    require_net(net)
    limit: Any = max_sweeps
    if not isinstance(limit, jax.Array):
        require_count("max_sweeps", limit, least=0)
        limit = np.int32(min(limit, 2**31 - 1))
    mesh = flattened(mesh)
    if isinstance(net, Modern):
        require_choice("a modern net's update", update, [None, "synchronous"])
        return Recall(*net.settle(cues, clamp, limit, mesh))
    update = "sequential" if update is None else update
    require_choice("update", update, UPDATES)
    key = as_key(key, 'update="random"') if update == "random" else None
    cues = real_array("cues", cues)
    require_memory(4 * cues.size, "the recalled states", "give fewer cues at a time")
    rows, batch = pack_states("cues", cues, net.shape)
    packed = Cues(rows, None if clamp is None else pack_clamp(clamp, batch, net.shape))
    dynamics, tuning = Dynamics(net.couplings, key, limit), tuning_for(net, rows)
    alone = mesh is None and useful_threads(net.couplings, len(rows), tuning) == 1
    run = _recall_in_one_call if alone and is_concrete(dynamics, packed) else _recall
    return run(dynamics, packed, update == "synchronous", tuning, mesh, batch, net.shape)


def is_stable(net: Net | Modern, states: Any) -> Bool[Array, "..."]:
    """Whether each state is a fixed point: no unit would change."""
    return recall(net, states, "synchronous", max_sweeps=1).converged


def _recall(
    dynamics: Dynamics,
    cues: Cues,
    synchronous: bool,
    tuning: Tuning,
    mesh: Any,
    batch: Shape,
    shape: Shape,
) -> Recall:
    return _unpack(settle(dynamics, cues, synchronous, tuning, mesh), batch, shape)


_recall_in_one_call = jax.jit(_recall, static_argnums=(2, 3, 4, 5, 6))


@partial(jax.jit, static_argnames=("batch", "shape"))
def _unpack(settled: Settled, batch: Shape, shape: Shape) -> Recall:
    states = bits.unpacked(settled.states, batch + shape, math.prod(shape))
    return Recall(states, *(per_cue.reshape(batch) for per_cue in settled[1:]))
