"""The trajectory of one recall, flip by flip."""

import dataclasses
import itertools

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jnn.core.checks import is_concrete, require_count
from jnn.core.pytrees import Record
from jnn.hopfield import noise
from jnn.hopfield.dynamics.energy import energy
from jnn.hopfield.dynamics.recall import recall, recall_plan
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains
from jnn.hopfield.nets.base import AnyNet

_MAX_VALUES = 2**29
_STATES_PER_CALL = 64  # one size, so that traces of any length share a compilation


class Trace(Record):
    """The result of `trace`: the cue, and then the state after each change, as NumPy arrays.

    Attributes:
        states: The trajectory, of shape (steps, *shape).
        energy: The energy of each state, of shape (steps,).
        units: The flat index of the unit that flipped at each step. It is −1 for the cue, and where
            a step is a whole sweep.
        changes: The number of changes before each state: 0, 1, 2, … unless `most` thinned them.
        converged: Whether the trajectory ended at a fixed point.
        cycled: Whether it ended in a limit cycle.

    >>> from jnn.hopfield import store
    >>> steps = trace(store([[1, -1, 1, -1]]), [1, 1, 1, -1])
    >>> steps.states.shape, steps.energy.tolist(), steps.converged
    ((2, 4), [0.0, -1.5], True)
    """

    states: Float[np.ndarray, "steps *shape"]
    energy: Float[np.ndarray, " steps"]
    units: Int[np.ndarray, " steps"]
    changes: Int[np.ndarray, " steps"]
    converged: bool
    cycled: bool


def trace(
    net: AnyNet,
    cue: ArrayLike,
    update: str | None = None,
    max_sweeps: int | None = None,
    key: jax.Array | None = None,
    clamp: ArrayLike | None = None,
    most: int | None = None,
) -> Trace:
    """Records every step of `recall` on one cue. Its length varies, so it cannot run under `jit`.

    Args:
        net: Any net.
        cue: One initial state, of shape `net.shape`.
        update: The update order, as for `recall`.
        max_sweeps: The limit on sweeps, as for `recall`.
        key: The random key for `update="random"`, as for `recall`.
        clamp: True for the units that stay fixed.
        most: The largest number of steps to keep, evenly spaced from the first to the last.

    Returns:
        A `Trace`, with the cue and the state after each flip. For synchronous updates and for
        real-valued units, a step is a whole sweep.

    >>> from jnn.hopfield import store
    >>> trace(store([[1, -1, 1, -1, 1]]), [1, 1, 1, -1, 1]).units.tolist()
    [-1, 1]
    """
    if not is_concrete(net, cue, key, clamp):
        raise ValueError("trace cannot run under jit or vmap, as its length varies; use recall")
    end = recall(net, cue, update, max_sweeps, key, clamp)
    if end.sweeps.ndim:
        raise ValueError(f"trace takes one cue of shape {net.shape}, not {np.shape(cue)}")

    if most is not None:
        require_count("most", most, least=2)

    plan, (state, clamp, _) = recall_plan(net, update, 1, key), net.flat_states("cue", cue, clamp)
    first = np.reshape(np.asarray(state), net.shape)
    at_once = plan.update == "synchronous" or not net.is_binary
    changes: list[tuple[np.ndarray, np.ndarray]] = []
    for sweep in np.arange(int(end.sweeps) - int(end.converged), dtype=np.int32):
        plan = dataclasses.replace(plan, first_sweep=sweep, stops=np.array([sweep + 1], np.int32))
        after = np.asarray(advance(net.couplings, plan, Chains(state, clamp)).states[:, 0])
        order = np.arange(net.size)
        if plan.update == "random":
            order = noise.random_order(plan.seed, np.array([sweep], np.uint32), net.size).astype(
                int
            )
        moved = order[(after != np.asarray(state)).ravel()[order]]
        changes += [
            (units, after.flat[units]) for units in ([moved] if at_once else moved[:, None])
        ]
        state = after

    count = min(len(changes) + 1, most or np.inf)
    kept = np.linspace(0, len(changes), int(count)).round().astype(int)
    states = _apply_changes(first, changes, kept)
    units = np.array([-1] + [-1 if at_once else units[0] for units, _ in changes])[kept]
    return Trace(states, _energies(net, states), units, kept, bool(end.converged), bool(end.cycled))


def _apply_changes(
    cue: np.ndarray, changes: list[tuple[np.ndarray, np.ndarray]], kept: np.ndarray
) -> np.ndarray:
    if len(kept) * cue.size > _MAX_VALUES:
        raise ValueError(
            f"a trace of {len(kept):,} states of {cue.size:,} units would take "
            f"{4e-9 * len(kept) * cue.size:.1f} GB, and the limit is 2.1; keep fewer with most=100"
        )
    states, state = np.empty((len(kept), *cue.shape), np.float32), cue.copy()
    for row, (start, end) in enumerate(itertools.pairwise([0, *kept])):
        for units, values in changes[start:end]:
            state.flat[units] = values
        states[row] = state
    return states


def _energies(net: AnyNet, states: np.ndarray) -> np.ndarray:
    if not net.couplings.has_energy:
        return np.full(len(states), np.nan, np.float32)
    starts = range(0, len(states), _STATES_PER_CALL)
    groups = (states.take(range(i, i + _STATES_PER_CALL), 0, mode="clip") for i in starts)
    return np.concatenate([energy(net, group) for group in groups])[: len(states)]
