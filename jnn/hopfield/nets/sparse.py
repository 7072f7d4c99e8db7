"""Nets in which each unit has few neighbours."""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.core.devices import on_device
from jnn.core.pytrees import static
from jnn.core.tags import Fields
from jnn.hopfield.exact import divide
from jnn.hopfield.nets.base import Block, States, Units
from jnn.hopfield.nets.matrix import ExplicitWeights

_STATIC_RUNS = 4
_MAX_PADDING = 4
_GROUP_WIDTHS = 32 * 2 ** np.arange(8)
_GROUP_OVERHEAD = 128
"""Visiting a group costs about as much as this many of its units."""


class Sparse(ExplicitWeights):
    """Sparse weights in a sliced ELLPACK format: each unit owns one or more runs of equal length.

    Most units have one run, and hubs have more. Zero weights pad a unit's last run, and the very
    last run is all padding.
    """

    starts: Int[Array, " units+1"]
    """The index of each unit's first run."""
    neighbours: Int[Array, "runs length"]
    planes: Float[Array, "planes runs length"]
    colour_groups: Int[Array, "groups width"] | None
    most_runs: int = static()

    @classmethod
    def migrate(cls, fields: Fields) -> Fields:
        if "most_runs" not in fields:
            fields |= structure_of(np.asarray(fields["starts"]), np.asarray(fields["neighbours"]))
        return super().migrate(fields)

    @property
    def groups(self) -> jax.Array | None:
        return self.colour_groups

    def block(self, units: Units) -> Block:
        starts = jnp.asarray(self.starts)
        return Block(units, tuple(starts.at[at].get(mode="clip") for at in (units, units + 1)))

    def weighted_sums(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        return self._over_neighbours(block, lambda others: summary[..., others], own.shape[:-1])

    def weights_within(self, block: Block) -> jax.Array:
        def is_unit(others: jax.Array) -> jax.Array:
            return others[None] == block.units[:, None, None]

        return self._over_neighbours(block, is_unit, block.units.shape).swapaxes(0, 1)

    def pair_terms(self, states: States) -> jax.Array:
        owners = states.at[..., self._owners()].get(mode="clip")
        return owners[..., None, :] * _weighted(states[..., self.neighbours], self.planes)

    def weights(self) -> jax.Array:
        nothing = jnp.zeros((self.size, self.size), jnp.float32)
        entries = nothing.at[self._owners()[:, None], self.neighbours]
        return divide(entries.add(self.planes.sum(0), mode="drop"), self.divisor)

    def _owners(self) -> jax.Array:
        return jnp.searchsorted(self.starts, jnp.arange(len(self.neighbours)), "right") - 1

    def _over_neighbours(
        self, block: Block, value_of: Callable[[jax.Array], jax.Array], batch: tuple[int, ...]
    ) -> jax.Array:
        """Σⱼ wᵢⱼ value_of(j) for the units of a block: (*batch, planes, block)."""
        (first, end), neighbours = block.data, jnp.asarray(self.neighbours)

        def add_run(number: jax.Array, total: jax.Array) -> jax.Array:
            run = jnp.where(first + number < end, first + number, len(neighbours) - 1)
            return total + _weighted(value_of(neighbours[run]), jnp.asarray(self.planes)[:, run])

        # An accelerator waits for the host at each turn of a loop whose length is not static.
        runs = self.most_runs if self.most_runs <= _STATIC_RUNS else (end - first).max()
        nothing = jnp.zeros((*batch, len(self.planes), len(first)), jnp.float32)
        return lax.fori_loop(0, runs, add_run, nothing)


def _weighted(values: Float[Array, "... runs length"], planes: jax.Array) -> jax.Array:
    values = values[..., None, :, :]
    return (values * jnp.expand_dims(planes, range(values.ndim - 3))).sum(-1)


def structure_of(starts: np.ndarray, neighbours: np.ndarray, directed: bool = False) -> Fields:
    """The fields of a `Sparse` that follow from its graph."""
    groups = None if directed else colour_classes(_greedy_colours(starts, neighbours))
    return {"colour_groups": on_device(groups), "most_runs": int(np.diff(starts).max())}


def _greedy_colours(starts: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Each unit in turn takes the first colour that none of its earlier neighbours has."""
    owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    is_earlier = neighbours[:-1] < owners[:, None]
    earlier = memoryview(neighbours[:-1][is_earlier])
    ends = np.concatenate([[0], is_earlier.sum(1).cumsum()])[starts].tolist()
    colours: list[int] = []  # as single bits
    for first, end in itertools.pairwise(ends):
        taken = 0
        for other in earlier[first:end]:
            taken |= colours[other]
        colours.append(~taken & (taken + 1))
    return np.array([colour.bit_length() - 1 for colour in colours])


def colour_classes(colours: np.ndarray) -> np.ndarray | None:
    """Rows of units of one colour, padded with indices from N up; None if mostly padding."""
    size, counts = len(colours), np.bincount(colours)
    costs = (-(-counts // _GROUP_WIDTHS[:, None])).sum(1) * (_GROUP_WIDTHS + _GROUP_OVERHEAD)
    width = _GROUP_WIDTHS[costs.argmin()]
    padded = -(-counts // width) * width
    if padded.sum() > _MAX_PADDING * (size + width):
        return None
    shifts = (padded.cumsum() - padded) - (counts.cumsum() - counts)
    groups = np.arange(size, size + padded.sum(), dtype=np.int32)
    groups[np.arange(size) + np.repeat(shifts, counts)] = np.argsort(colours, kind="stable")
    return groups.reshape(-1, width)
