"""Recall: the zero-temperature dynamics that takes a corrupted cue to an attractor."""

import itertools
from collections.abc import Iterator
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray
from jnn.core.callbacks import numpy_callback
from jnn.core.checks import as_key, is_concrete, real_array, require_choice, require_count
from jnn.core.devices import on_device, tuning_for
from jnn.core.loops import map_tiles
from jnn.core.pytrees import Record, static
from jnn.core.sharding import flat_mesh, map_rows, unsharded, without_ambient_mesh
from jnn.hopfield import noise
from jnn.hopfield.dynamics.energy import energy_of, require_valid
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import CONVERGED, CYCLED, Chains, Plan
from jnn.hopfield.nets.base import AnyNet, RealValued, propagate_nan, require_net

MAX_SWEEPS = 2**30 - 1
_CALLS_BEFORE_COMPILING = 100
_SMALL_RESULT_BYTES = 2**18


class Recall(Record):
    """The result of `recall`. A cue that neither converged nor cycled ran out of sweeps.

    Attributes:
        states: The final states, in the shape of the cues, (*batch, *shape).
        energy: Their energies, or NaN for a directed net. This and the next three have shape
            (*batch).
        sweeps: The number of sweeps, including the last, which changed nothing or closed a cycle.
        converged: Whether the cue reached a fixed point.
        cycled: Whether it entered a limit cycle, as synchronous updates and directed nets can.
        is_directed: Whether the net was directed, in which case a cycle can have any period.

    >>> from jnn.hopfield import store
    >>> out = recall(store([[1, -1]]), [[1, -1], [1, 1]], "synchronous")
    >>> out.converged.tolist(), out.cycled.tolist(), out.period.tolist()
    ([True, False], [False, True], [1, 2])
    """

    states: Float[Array, "*batch shape"]
    energy: Float[Array, " *batch"]
    sweeps: Int[Array, " *batch"]
    converged: Bool[Array, " *batch"]
    cycled: Bool[Array, " *batch"]
    is_directed: bool = static(default=False)

    @property
    def period(self) -> Int[Array, " *batch"]:
        """The period of each cue's attractor in sweeps: 1 at a fixed point, 0 if not found."""
        # Brent's method compares with the state at the last power of two; see `plans.may_cycle`.
        watched = 1 << (31 - jax.lax.clz(jnp.maximum(self.sweeps - 1, 1)))
        length = self.sweeps - watched if self.is_directed else 2
        return jnp.where(self.cycled, length, self.converged).astype(jnp.int32)


@without_ambient_mesh
def recall(
    net: AnyNet,
    cues: ArrayLike,
    update: str | None = None,
    max_sweeps: int | None = None,
    key: jax.Array | None = None,
    clamp: ArrayLike | None = None,
    *,
    engine: str = "auto",
    mesh: Mesh | None = None,
) -> Recall:
    """Repeats sᵢ ← sgn(Σⱼ wᵢⱼ sⱼ + biasᵢ), with sgn(0) = +1, until each cue stops changing.

    Under any other energy a unit takes the state of lower energy, a graded net relaxes to a fixed
    point, and a modern net repeats `retrieve` (Hopfield 1982 and 1984; Ramsauer et al. 2021).

    Args:
        net: From `store`, `from_weights`, `from_energy`, `dense`, `graded` or `modern`.
        cues: Initial states of shape (*batch, *shape): ±1, or real for a graded or modern net.
        update: `"sequential"` (the default) updates units 0 to N−1 asynchronously. `"random"`
            draws a new order for each sweep, shared by the batch. `"synchronous"` updates all
            units in parallel, and is the only choice for a modern net.
        max_sweeps: The limit on sweeps: by default 100, or 2,000 for a graded net.
        key: The random key that `update="random"` needs. The other orders are deterministic. They
            accept a key, so that one call can serve all three, and it does not affect them.
        clamp: True for the units that are known and stay fixed; for all cues or for each.
        engine: `"auto"`, `"simd"`, `"blocked"` or `"scan"`; see `choose_engine`.
        mesh: Devices to spread the cues over. It does not change the result.

    Returns:
        A `Recall`, with each cue's final state, its energy, and how the dynamics ended. Under `jit`
        or `vmap`, an invalid cue gives NaN.

    >>> from jnn.hopfield import store
    >>> out = recall(store([[1, -1, 1, -1, 1]]), [1, 1, 1, -1, 1])
    >>> out.states.tolist(), int(out.sweeps), bool(out.converged)
    ([1.0, -1.0, 1.0, -1.0, 1.0], 2, True)
    """
    require_net(net)
    plan = recall_plan(net, update, max_sweeps, key)
    cues = unsharded(real_array("cues", cues))
    clamp = None if clamp is None else unsharded(real_array("clamp", clamp))
    if is_concrete(net, plan, cues, clamp):
        return _recall(net, plan, cues, clamp, engine, flat_mesh(mesh))
    if not net.is_binary:
        net, cues = _forbid_derivative(net, cues)
    return _recall_traced(net, plan, cues, clamp, engine, flat_mesh(mesh))


def _recall(
    net: AnyNet, plan: Plan, cues: AnyArray, clamp: AnyArray | None, engine: str, mesh: Mesh | None
) -> Recall:
    rows, clamp, batch = net.flat_states("cues", cues, clamp)
    found = advance(net.couplings, plan, Chains(rows, clamp), engine, mesh)
    require_valid(net, "cues", rows, batch, found)
    states, outcomes = found.states[:, 0], found.outcomes.reshape(batch)
    energy = energy_of(net.couplings, states, found.scaled_energy[:, 0]).reshape(batch)
    arrays = {
        "states": states.reshape(batch + net.shape),
        "energy": energy,
        "sweeps": found.sweeps.reshape(batch),
        "converged": outcomes == CONVERGED,
        "cycled": outcomes == CYCLED,
    }
    return Recall(**_to_jax(arrays), is_directed=net.couplings.is_directed)


_recall_traced = jax.jit(_recall, static_argnums=(4, 5))  # else `vmap` copies at each step


def _to_jax(arrays: dict[str, AnyArray]) -> dict[str, jax.Array]:
    """`on_device` for the arrays of a result, which can take longer than a small net's recall.

    A compiled identity converts them five times faster. It is compiled only for a shape that has
    come often enough to repay that.
    """
    states = arrays["states"]
    if isinstance(states, np.ndarray) and states.nbytes <= _SMALL_RESULT_BYTES:
        calls = next(_call_counter(states.shape, arrays["sweeps"].shape))
        if calls >= _CALLS_BEFORE_COMPILING:
            return _identity(arrays)
    return on_device(arrays)


@lru_cache(64)
def _call_counter(*shapes: tuple[int, ...]) -> Iterator[int]:
    return itertools.count()


@jax.jit
def _identity(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return arrays


def recall_plan(
    net: AnyNet, update: str | None, max_sweeps: int | jax.Array | None, key: jax.Array | None
) -> Plan:
    update = checked_update(net, update)
    max_sweeps = net.max_sweeps if max_sweeps is None else max_sweeps
    if not isinstance(max_sweeps, jax.core.Tracer):
        max_sweeps = max_sweeps.item() if isinstance(max_sweeps, jax.Array) else max_sweeps
        require_count("max_sweeps", max_sweeps, least=0)
        stops: AnyArray = np.array([min(max_sweeps, MAX_SWEEPS)], np.int32)
    else:
        stops = jnp.clip(max_sweeps, 0, MAX_SWEEPS).astype(jnp.int32)[None]
    if update == "random":
        return Plan(stops, update, seed=noise.seed_of(key, 'update="random"'))
    if key is not None:
        as_key(key, "recall")  # a loop over the update orders may pass one key to all of them
    return Plan(stops, update)


def checked_update(net: AnyNet, update: str | None) -> str:
    if update is None:
        return net.updates[0]
    require_choice("update", update, net.updates)
    return update


def is_stable(net: AnyNet, states: ArrayLike) -> Bool[Array, "..."]:
    """Whether each state is a fixed point: no unit would change.

    Args:
        net: Any net.
        states: States of shape (*batch, *shape).

    Returns:
        Booleans of shape (*batch). They cannot be NaN, so under `jit` or `vmap` invalid input is
        an error when the code runs on a CPU, and False on an accelerator.

    >>> from jnn.hopfield import store
    >>> is_stable(store([[1, -1, 1]]), [[1, -1, 1], [1, 1, 1]]).tolist()
    [True, False]
    """
    out = recall(net, states, "synchronous", max_sweeps=1)
    if is_concrete(out):
        return out.converged
    return _raise_on_nan(out.converged, out.states.reshape(*out.sweeps.shape, net.size)[..., 0])


@jax.jit
def _raise_on_nan(flags: jax.Array, marks: jax.Array) -> jax.Array:
    def copy(out: np.ndarray, flags: np.ndarray, marks: np.ndarray, rows: None) -> None:
        if np.isnan(marks).any():
            raise ValueError("is_stable was given a net or states that are invalid, such as 0/1")
        out[...] = flags

    shared = flags, jax.lax.stop_gradient(marks)
    return numpy_callback(
        copy, jax.ShapeDtypeStruct(flags.shape, bool), shared, None, lambda *a: a[0]
    )


@jax.custom_jvp
def _forbid_derivative(*arguments: PyTree) -> PyTree:
    return arguments


@_forbid_derivative.defjvp
def _(arguments: PyTree, changes: PyTree) -> PyTree:
    raise TypeError(
        "recall of real-valued units stops when it converges, and cannot be differentiated; "
        "use hopfield.retrieve(net, cues, steps), or jax.lax.stop_gradient on the arguments"
    )


@without_ambient_mesh
def retrieve(
    net: RealValued,
    cues: ArrayLike,
    steps: int = 1,
    clamp: ArrayLike | None = None,
    *,
    mesh: Mesh | None = None,
) -> Float[Array, "*batch shape"]:
    """Applies exactly `steps` updates ξ ← Σ softmax(β · similarity(x, ξ)) x (Ramsauer et al. 2021).

    For a graded net, an update is a sequential sweep. Unlike `recall`, this is differentiable with
    respect to the cues and the net's parameters.

    Args:
        net: From `modern` or `graded`.
        cues: Real initial states, of shape (*batch, *shape).
        steps: The number of updates.
        clamp: As for `recall`. Units that are not clamped may hold NaN.
        mesh: As for `recall`.

    Returns:
        The final states, as float32 in the shape of the cues.

    >>> from jnn.hopfield import modern
    >>> retrieve(modern([[0.0], [8.0]], beta=1.0), [4.0]).tolist()
    [4.0]
    """
    require_net(net)
    if net.is_binary:
        raise TypeError("retrieve is for modern and graded nets; for others, use recall")
    require_count("steps", steps, least=0)
    rows, clamp, batch = net.flat_states("cues", cues, clamp)
    net.require_states("cues", rows, batch)
    options = steps, tuning_for(net, rows).tile_chains
    found = map_rows(_retrieve, net, Chains(rows, clamp), options, flat_mesh(mesh), net.sweep_cost)
    return on_device(found.reshape(batch + net.shape))


@partial(jax.jit, static_argnums=(2, 3))
def _retrieve(net: RealValued, cues: Chains, steps: int, tile: int) -> AnyArray:
    def of_tile(cues: Chains) -> jax.Array:
        def step(states: jax.Array, _: None) -> tuple[jax.Array, None]:
            return net.update(states, cues.clamp)[0], None

        start = propagate_nan(jnp.asarray(cues.states), net.nan_flag)
        found = jax.lax.scan(step, start, length=steps)[0]
        return jnp.where(net.is_state(start)[:, None], found, np.nan)

    return map_tiles(of_tile, cues, tile) if len(cues.states) else cues.states
