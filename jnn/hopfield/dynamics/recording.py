"""The measurements that `sample` and `temper` record along a run."""

from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PyTree

from jnn.core.arrays import AnyArray
from jnn.core.checks import is_concrete, require_choice, require_count
from jnn.core.devices import on_device, on_host
from jnn.hopfield.bits import spin_sum
from jnn.hopfield.dynamics.energy import energy_of
from jnn.hopfield.engines.plans import EngineResult
from jnn.hopfield.exact import divide
from jnn.hopfield.nets.base import Net, require_energy, stored_patterns
from jnn.hopfield.states import Shape, overlaps_with

type Observer = str | Callable[[jax.Array], PyTree]
"""The name of a quantity, or a JAX function of one state."""
type Observers = Observer | Sequence[Observers] | Mapping[str, Observers] | None

_FROM_PACKED_STATES = ("energy", "magnetization")
"""What can be recorded from packed states."""


def recording_times(sweeps: int, burn_in: int, thin: int, records: bool = True) -> range:
    """The sweep numbers after which a measurement is recorded."""
    require_count("burn_in", burn_in, least=0)
    require_count("thin", thin)
    if records and burn_in + thin > sweeps:
        raise ValueError(
            f"burn_in + thin is {burn_in + thin}, so {sweeps} sweeps record nothing; make more"
        )
    return range(burn_in + thin, sweeps + 1, thin)


class Recorder:
    """Checks the `record` argument of `sample` or `temper`, and takes its measurements."""

    def __init__(self, net: Net, record: Observers) -> None:
        self.net = net
        self.observers, self.structure = jax.tree.flatten(record, is_leaf=callable)
        self.width = sum(_record_width(net, observer) for observer in self.observers)
        """The number of values that one chain records at one time."""
        self.takes_packed_states = all(
            observer in _FROM_PACKED_STATES for observer in self.observers
        )

    def observe(self, result: EngineResult) -> list[PyTree]:
        """For each observer, its measurements, of shape (chains, stops, ...)."""
        return [measure(self.net, observer, result) for observer in self.observers]

    def recorded(self, seen: list[PyTree], batch: Shape) -> PyTree:
        """The measurements as JAX arrays, in the pytree structure of `record`."""
        seen = jax.tree.map(lambda a: on_device(a.reshape(batch + a.shape[1:])), seen)
        return jax.tree.unflatten(self.structure, seen)


def measure(net: Net, observer: Observer, result: EngineResult) -> PyTree:
    """One observer's measurements, of shape (chains, stops, ...)."""
    states = result.states
    if callable(observer):
        shaped = states.reshape(*states.shape[:2], *net.shape)
        return jax.tree.map(on_host, _map_over_states(_as_pytree(observer), shaped))
    if observer == "energy":
        # The states are needed only for a derivative, so they are unpacked only under tracing.
        states = states if is_concrete(net, states) else result.spins(net.size)
        return energy_of(net.couplings, states, result.scaled_energy)
    if observer == "magnetization":
        return mean_spin(result.words(), net.size) + result.nan_flags()[:, None]
    found = overlaps_with(stored_patterns(net, "record"), states.reshape(-1, net.size))
    return found.reshape(*states.shape[:2], found.shape[1])


def mean_spin(words: AnyArray, size: int) -> AnyArray:
    """The magnetization of packed states. For `a ^ b`, this is the overlap of a and b."""
    return divide(spin_sum(words, size).astype(np.float32), size)


def _record_width(net: Net, observer: Observer) -> int:
    if callable(observer):
        state = jax.ShapeDtypeStruct((1, 1, *net.shape), np.float32)
        shapes = _map_over_states.eval_shape(_as_pytree(observer), state)
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))
    require_choice(
        "record, unless it is a function,", observer, ("energy", "overlaps", "magnetization")
    )
    if observer == "energy":
        require_energy(net, 'record="energy"')
    return len(stored_patterns(net, "record overlaps with")) if observer == "overlaps" else 1


def _as_pytree(function: Callable[[jax.Array], PyTree]) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


@jax.jit
def _map_over_states(function: Partial, states: jax.Array) -> PyTree:
    return jax.vmap(jax.vmap(function))(states)
