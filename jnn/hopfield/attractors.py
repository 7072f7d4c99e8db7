"""What states are: one by one, or for a small net all of them."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import softmax

from jnn.core.checks import (
    is_concrete,
    require_choice,
    require_count,
    require_positive,
    require_share,
)
from jnn.core.devices import matmul, tuning_for
from jnn.core.pytrees import Record, static
from jnn.hopfield import bits
from jnn.hopfield.nets import Net, require_binary
from jnn.hopfield.settling import Cues, Dynamics, energy_of, settle
from jnn.hopfield.states import Shape, divide, pack_patterns, pack_states
from jnn.hopfield.tiles import over_tiles

MOST_UNITS = 20


class Identified(NamedTuple):
    """For each state, the closest of the patterns, their inverses and their odd mixtures."""

    kind: np.ndarray
    """`"pattern"`, `"inverse"`, `"mixture"`, or `"other"` if even the closest is too far."""
    patterns: np.ndarray
    """(..., most): the indices of the patterns in it, strongest first, then −1."""
    signs: np.ndarray
    """(..., most): the sign of each, then 0."""
    overlap: np.ndarray
    """Of the state with sgn(Σ sign · pattern)."""


def identify(patterns: Any, states: Any, threshold: float = 0.95, most: int = 7) -> Identified:
    """Says what each state is. A mixture has 3, 5, … `most` patterns.

    An exact match comes first, then a single pattern that overlaps the state by `threshold`, then
    the closest mixture that does. With a threshold of 1, only exact matches count.

    >>> patterns = np.random.default_rng(0).choice([-1, 1], (5, 200))
    >>> found = identify(patterns, [-patterns[4], np.sign(patterns[:3].sum(0))])
    >>> found.kind.tolist(), found.patterns[0, :2].tolist()
    (['inverse', 'mixture'], [4, -1])
    """
    require_share("threshold", threshold)
    require_count("most", most)
    stored, shape = pack_patterns(patterns)
    rows, batch = pack_states("states", states, shape)
    found = _mixtures(stored, rows, math.prod(shape), min(most, len(stored)))
    strongest, signs, overlaps = map(np.asarray, found)
    reached = overlaps >= np.float32(threshold)
    choice = overlaps.argmax(1)
    chosen = np.where(reached[:, 0] & (overlaps.max(1) < 1), 0, choice)[:, None]
    used = np.arange(signs.shape[1]) <= 2 * chosen
    single = np.where(signs[:, 0] > 0, "pattern", "inverse")
    kind = np.where(reached.any(1), np.where(chosen[:, 0] > 0, "mixture", single), "other")
    overlap = np.take_along_axis(overlaps, chosen, 1)[:, 0]
    fields = kind, np.where(used, strongest, -1), signs * used, overlap
    return Identified(*(field.reshape(batch + field.shape[1:]) for field in fields))


@partial(jax.jit, static_argnames=("size", "most"))
def _mixtures(stored: bits.Rows, states: bits.Rows, size: int, most: int) -> tuple:
    def of_tile(rows: bits.Rows) -> tuple:
        m = bits.inner_products(rows.T, stored.T, size)
        strongest = lax.top_k(abs(m), most)[1]
        signs = jnp.where(jnp.take_along_axis(m, strongest, 1) < 0, -1, 1)
        members = bits.spin_rows(stored[strongest.ravel()], size).reshape(len(rows), most, size)
        mixtures = jnp.sign((signs[..., None] * members).cumsum(1)[:, ::2])
        agreement = matmul(mixtures, bits.spin_rows(rows, size)[..., None])[..., 0]
        return strongest, signs, divide(agreement, size)

    return over_tiles(of_tile, states, 32)


class Landscape(Record):
    """Every state of a small net. In state number k, unit i is −1 where bit i of k is set."""

    shape: Shape = static()
    energy: np.ndarray
    """Of each state."""
    basin: np.ndarray
    """For each state, the index of the attractor that it falls into."""
    attractors: np.ndarray
    """Their states, from the lowest energy up. A cycle is listed by one of its two states."""
    attractor_energy: np.ndarray
    basin_sizes: np.ndarray
    cycles: np.ndarray
    """Whether each attractor is a cycle."""

    @property
    def states(self) -> np.ndarray:
        rows = np.arange(len(self.energy), dtype=np.uint32)[:, None]
        return np.reshape(bits.spins_like(rows, math.prod(self.shape)), (-1, *self.shape))

    def number(self, states: Any) -> np.ndarray:
        """The index of each state."""
        rows, batch = pack_states("states", states, self.shape)
        return np.asarray(rows, int).reshape(batch)

    def boltzmann(self, temperature: float) -> np.ndarray:
        """Each state's probability, exp(−E/T)/Z."""
        require_positive("temperature", temperature)
        return softmax(-self.energy.astype(float) / temperature)


def landscape(net: Net, update: str = "sequential") -> Landscape:
    """Every attractor, basin and Boltzmann weight of a net of up to 20 units, by enumeration.

    >>> from jnn.hopfield import store
    >>> found = landscape(store([[-1, 1, -1], [1, -1, 1]]))
    >>> found.attractors.tolist(), found.basin_sizes.tolist()
    ([[1.0, -1.0, 1.0], [-1.0, 1.0, -1.0]], [6, 2])
    """
    require_binary(net, "landscape")
    require_choice("update", update, ("sequential", "synchronous"))
    if net.size > MOST_UNITS or not is_concrete(net):
        raise ValueError(
            f"landscape lists all 2^N states, so it takes up to {MOST_UNITS} units, outside jit; "
            f"this net has {net.size}. Use recall from random states"
        )
    numbers: Any = np.arange(2**net.size, dtype=np.uint32)[:, None]
    tuning, one_sweep = tuning_for(net), Dynamics(net.couplings, None, np.int32(1))
    step = settle(one_sweep, Cues(numbers, None), update == "synchronous", tuning)
    following = ends = np.asarray(step.states, int).ravel()
    energy = np.asarray(energy_of(net.couplings, numbers, tuning))
    for _ in range(net.size):  # each round doubles the sweeps, and no path is longer than 2^N
        ends = ends[ends]
    found, basin, sizes = np.unique(
        np.minimum(ends, following[ends]), return_inverse=True, return_counts=True
    )
    order = np.argsort(energy[found], kind="stable")
    found = found[order]
    states = np.reshape(bits.spins_like(numbers[found], net.size), (-1, *net.shape))
    cycles = following[found] != found
    return Landscape(
        net.shape, energy, order.argsort()[basin], states, energy[found], sizes[order], cycles
    )
