"""Couplings that are held weight by weight, in a dense or a sparse matrix."""

import dataclasses
import math
from abc import abstractmethod
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.core.devices import matmul
from jnn.hopfield import bits
from jnn.hopfield.bits import Words
from jnn.hopfield.couplings import Block, Couplings, Units
from jnn.hopfield.states import divide

SLOTS_AT_ONCE = 8


class Explicit(Couplings):
    """Any weights and biases: the sum over their planes, divided by `divisor`.

    One plane is the rule. Whole numbers too large for float32 to add are split into a coarse
    and a fine plane, each of which adds exactly. The summary is the state itself.
    """

    biases: Float[Array, "planes units"]
    divisor: Float[Array, ""]
    offset: Any = dataclasses.field(default=0.0, kw_only=True)
    """Added to the energy, so that it equals the cost of the problem that the net came from."""

    @abstractmethod
    def all_fields(self, spins: jax.Array) -> Float[Array, "planes units batch"]: ...

    @property
    def summary_size(self) -> int:
        return self.size

    @property
    def field_scale(self) -> jax.Array:
        return self.divisor

    def summarize(self, states: Words) -> jax.Array:
        return bits.spins(states)[: self.size]

    def total(self, block: Block, fields: jax.Array) -> jax.Array:
        return (fields + self.biases.at[:, block.units, None].get(mode="clip")).sum(0)

    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        return summary.at[block.units].set(bits.spins(new), mode="drop", unique_indices=True)

    def energy(self, states: Words) -> jax.Array:
        spins = self.summarize(states)
        return self.energy_at(spins, self.all_fields(spins))

    def energy_at(self, spins: jax.Array, fields: jax.Array) -> jax.Array:
        pull = (0.5 * fields + self.biases[..., None]).sum(0)
        return self.offset - divide((spins * pull).sum(0), self.divisor)


class Matrix(Explicit):
    planes: Float[Array, "planes units units"]

    def prepare(self, units: Units) -> None:
        return None

    def within(self, units: Units, data: None) -> jax.Array:
        return self.planes.at[:, units[:, None], units[None, :]].get(mode="clip")

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        return matmul(self.planes.at[:, block.units].get(mode="clip"), summary)

    def all_fields(self, spins: jax.Array) -> jax.Array:
        return matmul(self.planes, spins)

    def matrix(self) -> jax.Array:
        return divide(self.planes.sum(0), self.divisor)


class Sparse(Explicit):
    """Each unit's weights in runs of one length: one run for most, and more for a hub.

    Zeros fill up a unit's last run, and the very last run is empty.
    """

    starts: Int[Array, " units+1"]
    neighbours: Int[Array, "runs length"]
    planes: Float[Array, "planes runs length"]

    def prepare(self, units: Units) -> tuple[jax.Array, jax.Array, jax.Array]:
        first, end = (self.starts.at[at].get(mode="clip") for at in (units, units + 1))
        return first, end, (end - first).max()

    def within(self, units: Units, data: Any) -> jax.Array:
        return self._weighted(data, lambda others: others[:, None] == units[None], len(units))

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        return self._fields(block.data, summary)

    def all_fields(self, spins: jax.Array) -> jax.Array:
        blocks = jnp.arange(self.size + -self.size % 64).reshape(-1, 64)
        fields = lax.map(lambda units: self._fields(self.prepare(units), spins), blocks)
        return fields.swapaxes(0, 1).reshape(len(self.planes), -1, spins.shape[1])[:, : self.size]

    def matrix(self) -> jax.Array:
        owners = jnp.searchsorted(self.starts, jnp.arange(len(self.neighbours)), "right") - 1
        entries = jnp.zeros((self.size, self.size), jnp.float32).at[
            owners[:, None], self.neighbours
        ]
        return divide(entries.add(self.planes.sum(0), mode="drop"), self.divisor)

    def _fields(self, data: Any, spins: jax.Array) -> jax.Array:
        return self._weighted(data, partial(_rows, spins), spins.shape[1])

    def _weighted(self, data: Any, row_of: Any, width: int) -> jax.Array:
        """Σⱼ wᵢⱼ row_of(j) for the units of a block."""
        first, end, longest = data
        together = math.gcd(self.neighbours.shape[1], SLOTS_AT_ONCE)

        def add_slots(
            total: jax.Array, slots: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, None]:
            for others, weights in zip(*slots, strict=True):  # written out, the gathers fuse
                total += weights[..., None] * row_of(others)[None]
            return total, None

        def add_run(number: jax.Array, total: jax.Array) -> jax.Array:
            run = jnp.where(first + number < end, first + number, len(self.neighbours) - 1)
            others = _rows(self.neighbours, run).T.reshape(-1, together, len(run))
            weights = jnp.moveaxis(self.planes[:, run], 2, 0).reshape(
                *others.shape[:2], -1, len(run)
            )
            return lax.scan(add_slots, total, (others, weights))[0]

        nothing = jnp.zeros((len(self.planes), len(first), width), jnp.float32)
        return lax.fori_loop(0, longest, add_run, nothing)


def _rows(array: jax.Array, indices: jax.Array) -> jax.Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
