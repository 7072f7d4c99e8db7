"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jnn.core.checks import as_key, host_or_traced, require_count
from jnn.core.devices import tuning_for
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record
from jnn.core.sharding import flattened, outside_the_current_mesh
from jnn.hopfield import bits, noise
from jnn.hopfield.bits import Rows, Words
from jnn.hopfield.chains import Bath, Chains, checked_temperatures, run_chains
from jnn.hopfield.colouring import uncoupled_groups
from jnn.hopfield.couplings import Block, Couplings
from jnn.hopfield.explicit import Sparse
from jnn.hopfield.nets import Net, require_binary
from jnn.hopfield.settling import Cues, Dynamics, settle

_CHECKS = 20


class Annealed(Record):
    states: Float[Array, "restarts *shape"]
    """The best state of each restart: a local minimum."""
    energy: Float[Array, " restarts"]
    temperatures: Float[Array, " sweeps"]
    checked: Any
    """The counts of sweeps after which the energy was looked at."""
    history: Float[Array, "restarts checks"]
    """The energy at those moments."""

    @property
    def best(self) -> Float[Array, " *shape"]:
        """The state of lowest energy."""
        return self.states[self.energy.argmin()]


@outside_the_current_mesh
def anneal(
    net: Net,
    *,
    key: jax.Array,
    restarts: int = 64,
    sweeps: int = 1000,
    temperatures: Any = None,
    mesh: Any = None,
) -> Annealed:
    """Seeks the lowest energy by Metropolis sweeps at a falling temperature, from random states.

    Args:
        net: Any net of ±1 units, such as those of `from_weights`, `from_qubo` and `from_max_cut`.
        temperatures: One for each sweep, in place of `sweeps`. By default they fall geometrically
            from where the strongest fields start to matter to where the weakest freeze.
        mesh: Devices to spread the restarts over. The result is the same.

    >>> from jnn.hopfield import from_max_cut
    >>> triangle = from_max_cut([[0, 1, 1], [1, 0, 1], [1, 1, 0]])
    >>> float(-anneal(triangle, key=jax.random.key(0), restarts=4, sweeps=10).energy.min())
    2.0
    """
    require_binary(net, "anneal")
    require_count("restarts", restarts)
    require_count("sweeps", sweeps)
    require_memory(
        6 * restarts * (net.size + 100) + 40 * sweeps, "annealing", "make fewer restarts"
    )
    couplings, tuning, mesh = net.couplings, tuning_for(net), flattened(mesh)
    start_key, chain_key = jax.random.split(as_key(key, "anneal"))
    if temperatures is None:
        temperatures = _schedule(couplings, sweeps)
    temperatures = checked_temperatures("temperatures", temperatures).astype(np.float32)
    if temperatures.ndim != 1 or not temperatures.size:
        raise ValueError(
            f"temperatures must list one for each sweep, not shape {temperatures.shape}"
        )

    sweeps = len(temperatures)
    stops = np.ceil(np.arange(1, _CHECKS + 1) * sweeps / _CHECKS).astype(np.int32)
    groups = uncoupled_groups(couplings, tuning) if isinstance(couplings, Sparse) else None
    bath = Bath(couplings, chain_key, stops, Partial(_check, couplings), temperatures, groups)
    chains = Chains(
        bits.random_rows(start_key, restarts, net.size),
        None,
        np.arange(restarts, dtype=np.uint32),
        np.ones(restarts, np.float32),
    )
    _, (visited, history) = run_chains(
        bath, chains, noise.metropolis, "sequential", sweeps, tuning, mesh
    )
    xp, (visited, lowest) = host_or_traced(visited, history)
    best = Cues(visited[xp.arange(restarts), lowest.argmin(1)], None)
    end = settle(Dynamics(couplings, None, np.int32(1000)), best, False, tuning, mesh)
    states = bits.unpacked(end.states, (restarts, *net.shape), net.size)
    return Annealed(states, end.energy, temperatures, stops, history)


def _check(couplings: Couplings, states: Words) -> tuple[Rows, jax.Array]:
    return states.T, couplings.energy(states)


def _schedule(couplings: Couplings, sweeps: int) -> Any:
    """From the fields of random states, whose mean square at a unit is Σⱼ wᵢⱼ² + biasᵢ²."""
    xp, (strengths,) = host_or_traced(_field_strengths(couplings))
    ordered = xp.sort(strengths)
    free = (ordered <= 1e-6 * ordered[-1]).sum()  # units that nothing pulls on
    weak, strong = (
        xp.maximum(
            ordered[(free + share * (len(ordered) - free)).astype(int).clip(0, len(ordered) - 1)],
            1e-30,
        )
        for share in (0.05, 0.95)
    )
    return xp.geomspace(0.1 * weak, 0.6 * strong, sweeps)[::-1]


@jax.jit
def _field_strengths(couplings: Couplings) -> jax.Array:
    states = bits.random_rows(jax.random.key(0), 32, couplings.size).T
    summary = couplings.summarize(states)

    def of_word(step: tuple[jax.Array, jax.Array]) -> jax.Array:
        units, own = step
        block = Block(units, None, couplings.prepare(units))
        fields = couplings.total(block, couplings.fields(block, summary, own[None]))
        largest = abs(fields).max(1, keepdims=True) + 1e-30  # or squares could overflow
        return largest[:, 0] * jnp.sqrt(((fields / largest) ** 2).mean(1))

    units = jnp.arange(len(states) * bits.WORD).reshape(len(states), -1)
    return lax.map(of_word, (units, states)).ravel()[: couplings.size] / couplings.field_scale
