"""Sweeping a batch of cues until each has settled, spending work only on those that have not."""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from jnn.core.checks import is_concrete
from jnn.core.devices import Tuning
from jnn.core.sharding import over_rows
from jnn.hopfield.bits import Rows
from jnn.hopfield.couplings import Couplings
from jnn.hopfield.flip_tables import Table, table_for
from jnn.hopfield.flips import settle_by_flips
from jnn.hopfield.sweeps import route, sweep, tile_size, useful_threads
from jnn.hopfield.tiles import over_chosen, over_tiles


class Dynamics(NamedTuple):
    """What all cues of a batch share. A key makes the order random."""

    couplings: Couplings
    key: jax.Array | None
    max_sweeps: Int[Array, ""]
    table: Table | None = None
    """If given, cues go flip by flip. `settle` makes it, once for all threads."""


class Cues(NamedTuple):
    states: Rows
    clamp: Rows | None


class Settled(NamedTuple):
    states: Rows
    energy: Float[Array, " batch"]
    sweeps: Int[Array, " batch"]
    converged: Bool[Array, " batch"]
    cycled: Bool[Array, " batch"]


class _Progress(NamedTuple):
    states: Rows
    previous: Rows | None
    """The states a sweep ago, where a cycle is possible."""
    sweeps: Int[Array, " batch"]
    converged: Bool[Array, " batch"]
    cycled: Bool[Array, " batch"]

    @property
    def unfinished(self) -> jax.Array:
        return ~(self.converged | self.cycled)


def settle(
    dynamics: Dynamics, cues: Cues, synchronous: bool, tuning: Tuning, mesh: Mesh | None = None
) -> Settled:
    """Runs every cue to a fixed point, a cycle or the last sweep."""
    if not is_concrete(dynamics, cues):
        dynamics = lax.stop_gradient(dynamics)
        if mesh is None:
            return _folding_vmap(synchronous, tuning)(dynamics, cues)
    threads = useful_threads(dynamics.couplings, len(cues.states), tuning)
    dynamics = _with_table(dynamics, cues, synchronous, tuning)
    return over_rows(_settle, dynamics, cues, (synchronous, tuning), threads, mesh)


def _with_table(dynamics: Dynamics, cues: Cues, synchronous: bool, tuning: Tuning) -> Dynamics:
    if dynamics.key is not None or synchronous:
        return dynamics
    table = table_for(dynamics.couplings, len(cues.states), dynamics.max_sweeps, tuning)
    return dynamics._replace(table=table)


@cache
def _folding_vmap(synchronous: bool, tuning: Tuning) -> Any:
    """`_settle`, but a `vmap` over cues joins the batch, and so costs nothing extra."""

    @jax.custom_batching.custom_vmap
    def folding(dynamics: Dynamics, cues: Cues) -> Settled:
        return _settle(_with_table(dynamics, cues, synchronous, tuning), cues, synchronous, tuning)

    @folding.def_vmap
    def _(count: int, mapped: Any, dynamics: Dynamics, cues: Cues) -> tuple[Settled, Settled]:
        def fold(rows: jax.Array, is_mapped: bool) -> jax.Array:
            return (rows if is_mapped else jnp.tile(rows, (count, 1))).reshape(-1, rows.shape[-1])

        if any(jax.tree.leaves(mapped[0])):
            flags = tuple(jax.tree.leaves(mapped))
            settled = _settle_each((dynamics, cues), flags, synchronous, tuning)
        else:
            joint = settle(dynamics, jax.tree.map(fold, cues, mapped[1]), synchronous, tuning)
            batch = cues.states.shape[-2]
            settled = jax.tree.map(lambda a: a.reshape(count, batch, *a.shape[1:]), joint)
        return settled, jax.tree.map(lambda _: True, settled)

    return folding


@partial(jax.jit, static_argnums=(1, 2, 3))
def _settle_each(
    arguments: Any, mapped: tuple[bool, ...], synchronous: bool, tuning: Tuning
) -> Settled:
    """`_settle` for each of a stack of nets or keys. `mapped` says which leaves are stacks."""
    leaves, structure = jax.tree.flatten(arguments)
    stacks = {i: leaf for i, leaf in enumerate(leaves) if mapped[i]}

    def member(own: dict[int, jax.Array]) -> Settled:
        dynamics, cues = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values())
        return _settle(_with_table(dynamics, cues, synchronous, tuning), cues, synchronous, tuning)

    return lax.map(member, stacks) if tuning.loops_are_cheap else jax.vmap(member)(stacks)


@partial(jax.jit, static_argnames=("synchronous", "tuning"))
def _settle(dynamics: Dynamics, cues: Cues, synchronous: bool, tuning: Tuning) -> Settled:
    couplings, no = dynamics.couplings, jnp.zeros(len(cues.states), bool)
    if not len(no):
        return Settled(cues.states, no.astype(jnp.float32), no.astype(jnp.int32), no, no)
    if dynamics.table:
        walk = couplings, dynamics.table, *cues, dynamics.max_sweeps, tuning
        (states, energy, sweeps, converged), cycled = settle_by_flips(*walk), no
    else:
        end, energy = _settle_by_sweeps(dynamics, cues, synchronous, tuning), None
        states, _, sweeps, converged, cycled = end
    energy = energy_of(couplings, states, tuning) if energy is None else energy
    return Settled(states, energy, sweeps, converged, cycled)


def _settle_by_sweeps(
    dynamics: Dynamics, cues: Cues, synchronous: bool, tuning: Tuning
) -> _Progress:
    couplings, count = dynamics.couplings, len(cues.states)
    tile = tile_size(couplings, count, tuning)
    fixed_route = route(couplings, tuning) if dynamics.key is None else None

    def sweep_unfinished(loop: tuple[Any, Any, _Progress]) -> tuple[Any, Any, _Progress]:
        done, key, progress = loop
        key, order_key = (None, None) if key is None else jax.random.split(key)
        way = fixed_route or route(couplings, tuning, order_key)

        def sweep_tile(before: _Progress, clamp: Rows | None) -> _Progress:
            old, held = before.states, None if clamp is None else clamp.T
            new = sweep(couplings, way, old.T, held, synchronous).T
            converged, cycled = (new == old).all(1), jnp.zeros(tile, bool)
            if synchronous:
                cycled = jnp.all(new == before.previous, 1) & ~converged
            return _Progress(new, old if synchronous else None, done + 1, converged, cycled)

        progress = over_chosen(sweep_tile, progress, cues.clamp, progress.unfinished, tile)
        return done + 1, key, progress

    def goes_on(loop: tuple[Any, Any, _Progress]) -> jax.Array:
        done, _, progress = loop
        return progress.unfinished.any() & (done < dynamics.max_sweeps)

    no = jnp.zeros(count, bool)
    previous = cues.states if synchronous else None
    start = _Progress(cues.states, previous, jnp.zeros(count, jnp.int32), no, no)
    return lax.while_loop(goes_on, sweep_unfinished, (np.int32(0), dynamics.key, start))[2]


@partial(jax.jit, static_argnames="tuning")
def energy_of(couplings: Couplings, states: Rows, tuning: Tuning) -> Float[Array, " batch"]:
    tile = tile_size(couplings, max(1, len(states)), tuning)
    return over_tiles(lambda rows: couplings.energy(rows.T), states, tile)
