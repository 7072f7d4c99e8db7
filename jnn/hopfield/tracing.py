"""One recall, change by change."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jnn.checks import as_key, is_concrete
from jnn.hopfield.nets import Net, energy
from jnn.hopfield.retrieval import recall
from jnn.hopfield.sweeps import visiting_order
from jnn.specs import Record

_MOST_VALUES = 2**29
_STATES_PER_CALL = 64  # one size, so that traces of any length share a compilation


class Trace(Record):
    """The cue, then the state after each change."""

    states: Float[np.ndarray, "steps *shape"]
    energy: Float[np.ndarray, " steps"]
    units: Int[np.ndarray, " steps"]
    """The flat index of the unit that flipped; −1 for the cue and for a synchronous sweep."""
    converged: bool
    cycled: bool


def trace(
    net: Net,
    cue: Any,
    update: str | None = None,
    max_sweeps: int = 100,
    key: jax.Array | None = None,
    clamp: Any = None,
) -> Trace:
    """Every step of `recall` on one cue. Its length depends on the cue, so it is not for `jit`.

    >>> from jnn.hopfield import store
    >>> trace(store([[1, -1, 1, -1, 1]]), [1, 1, 1, -1, 1]).units.tolist()
    [-1, 1]
    """
    if not is_concrete(net, cue, key, clamp):
        raise ValueError("trace cannot run under jit or vmap, as its length varies; use recall")
    end = recall(net, cue, update, max_sweeps, key, clamp)
    if end.sweeps.ndim:
        raise ValueError(f"trace takes one cue of shape {net.shape}, not {np.shape(cue)}")

    state = np.asarray(cue, np.float32)
    changes: list[np.ndarray] = []
    for _ in range(int(end.sweeps)):
        after = np.asarray(recall(net, state, update, 1, key, clamp).states)
        order = np.arange(net.size)
        if update == "random":
            key, order_key = jax.random.split(as_key(key, "trace"))
            order = np.asarray(visiting_order(order_key, net.size, net.size))
        flipped = order[(after != state).ravel()[order]]
        if flipped.size:
            changes += [flipped] if update == "synchronous" else list(flipped[:, None])
        state = after

    states = _replay(cue, changes)
    units = [-1] + [-1 if update == "synchronous" else change[0] for change in changes]
    return Trace(
        states, _energies(net, states), np.array(units), bool(end.converged), bool(end.cycled)
    )


def _replay(cue: Any, changes: list[np.ndarray]) -> np.ndarray:
    steps, size = len(changes) + 1, np.size(cue)
    if steps * size > _MOST_VALUES:
        raise ValueError(
            f"a trace of {steps:,} states of {size:,} units would take {4e-9 * steps * size:.1f} "
            "GB, and the limit is 2.1; step through whole sweeps with recall(..., max_sweeps=1)"
        )
    states = np.empty((steps, size), np.float32)
    states[0] = np.ravel(cue)
    for step, change in enumerate(changes, 1):
        states[step] = states[step - 1]
        states[step, change] *= -1
    return states.reshape(steps, *np.shape(cue))


def _energies(net: Net, states: np.ndarray) -> np.ndarray:
    starts = range(0, len(states), _STATES_PER_CALL)
    groups = (states.take(range(i, i + _STATES_PER_CALL), 0, mode="clip") for i in starts)
    return np.concatenate([energy(net, group) for group in groups])[: len(states)]
