"""Three ways to hold symmetric weights, behind the one interface that a sweep needs."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.backend import matmul
from jnn.hopfield import bits
from jnn.hopfield.bits import Words
from jnn.hopfield.states import divide
from jnn.specs import Record, static

EXACT = 2**24
"""float32 holds every whole number up to here."""

Units = Int[Array, " block"]


class Block(NamedTuple):
    """What a sweep needs to know about some units that it visits in a row."""

    within: Float[Array, "... block block"]
    """The weights among these units."""
    data: Any


class Couplings(Record, ABC):
    """Weights, up to a positive factor, that give the fields of a block of units for many cues.

    A sweep carries a *summary* of each state, from which fields are quick to find. A block may
    list units past the last; they never change, and their fields are ignored.
    """

    size: int = static()

    @property
    @abstractmethod
    def summary_size(self) -> int: ...

    @property
    def largest_block(self) -> int:
        return self.size

    @abstractmethod
    def summarize(self, states: Words) -> jax.Array: ...

    @abstractmethod
    def block(self, units: Units) -> Block: ...

    @abstractmethod
    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        """Σⱼ wᵢⱼ sⱼ for the block's units, whose own states are `own`."""

    def total(self, block: Block, fields: jax.Array) -> Float[Array, "block batch"]:
        """What a unit takes the sign of."""
        return fields

    @abstractmethod
    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        """The summary after the block's units have gone from `old` to `new`."""

    @abstractmethod
    def energy(self, states: Words) -> Float[Array, " batch"]: ...

    @abstractmethod
    def matrix(self) -> Float[Array, "units units"]: ...


class Hebb(Couplings):
    """N·w = ΞᵀΞ − P·I, held as the packed patterns Ξ.

    The summary is the overlaps m = Ξs, so a field is Ξᵀm − P·s: a whole number.
    """

    patterns: Words

    @property
    def summary_size(self) -> int:
        return self.patterns.shape[1]

    @property
    def largest_block(self) -> int:
        # Changes within a block move a field by up to 2P each, and their sum must stay exact.
        return min(self.size, EXACT // (2 * self.summary_size))

    def summarize(self, states: Words) -> jax.Array:
        # A few words at a time: XLA spills a longer sum to memory, and does not fuse it.
        def add(distance: jax.Array, group: tuple[Words, Words]) -> tuple[jax.Array, None]:
            patterns, states = group
            return distance + bits.count(patterns[:, :, None] ^ states[:, None]), None

        groups = (_in_groups(self.patterns, 8), _in_groups(states, 8))
        nothing = jnp.zeros((self.summary_size, states.shape[1]), jnp.int32)
        return (self.size - 2 * lax.scan(add, nothing, groups)[0]).astype(jnp.float32)

    def block(self, units: Units) -> Block:
        patterns = bits.take(self.patterns, units)
        return Block(matmul(bits.spins(patterns), bits.spins(patterns).T), patterns)

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        with_self = _whole_product(bits.spins(block.data), summary, largest=self.size)
        return with_self - self.summary_size * bits.spins(own)

    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        # Each flip raises an overlap by 2 if the unit now agrees with the pattern, or lowers it.
        flipped = old ^ new
        toward = bits.count((block.data[:, :, None] ^ old[:, None]) & flipped[:, None])
        return summary + (4 * toward - 2 * bits.count(flipped)[None]).astype(jnp.float32)

    def energy(self, states: Words) -> jax.Array:
        return -0.5 * divide((self.summarize(states) ** 2 - self.size).sum(0), self.size)

    def matrix(self) -> jax.Array:
        patterns = bits.spins(self.patterns)[: self.size]
        return _hollow(divide(matmul(patterns, patterns.T), self.size))


class Projection(Couplings):
    """w = QQᵀ less its diagonal, held as the basis Q. The summary is Qᵀs."""

    basis: Float[Array, "units rank"]

    @property
    def summary_size(self) -> int:
        return self.basis.shape[1]

    def summarize(self, states: Words) -> jax.Array:
        return matmul(self.basis.T, bits.spins(states)[: self.size])

    def block(self, units: Units) -> Block:
        rows = self.basis.at[units].get(mode="fill", fill_value=0)
        return Block(matmul(rows, rows.T), (rows, (rows**2).sum(1, keepdims=True)))

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        rows, diagonal = block.data
        # A unit without weights is one that the patterns leave open, and it keeps its state.
        self_weight = jnp.where(diagonal == 0, 1, -diagonal)
        # A field within rounding of zero is a tie, and could otherwise flip its unit for ever.
        rounding = 2 * np.finfo(np.float32).eps * jnp.sqrt(diagonal * self.size)
        return matmul(rows, summary) + self_weight * bits.spins(own) + rounding

    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        return summary + matmul(block.data[0].T, bits.spins(new) - bits.spins(old))

    def energy(self, states: Words) -> jax.Array:
        return -0.5 * ((self.summarize(states) ** 2).sum(0) - (self.basis**2).sum())

    def matrix(self) -> jax.Array:
        return _hollow(matmul(self.basis, self.basis.T))


class Matrix(Couplings):
    """Any weights and biases: the sum over `planes`, divided by `divisor`.

    One plane is the rule. Whole numbers too large for float32 to add are split into a coarse
    and a fine plane, each of which adds exactly. The summary is the state itself.
    """

    planes: Float[Array, "planes units units"]
    biases: Float[Array, "planes units"]
    divisor: Float[Array, ""]

    @property
    def summary_size(self) -> int:
        return self.size

    def summarize(self, states: Words) -> jax.Array:
        return bits.spins(states)[: self.size]

    def block(self, units: Units) -> Block:
        within = self.planes.at[:, units[:, None], units[None, :]].get(mode="clip")
        return Block(within, (units, self.biases.at[:, units, None].get(mode="clip")))

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        return matmul(self.planes.at[:, block.data[0]].get(mode="clip"), summary)

    def total(self, block: Block, fields: jax.Array) -> jax.Array:
        return (fields + block.data[1]).sum(0)

    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        return summary.at[block.data[0]].set(bits.spins(new), mode="drop", unique_indices=True)

    def energy(self, states: Words) -> jax.Array:
        spins = self.summarize(states)
        pull = (0.5 * matmul(self.planes, spins) + self.biases[..., None]).sum(0)
        return -divide((spins * pull).sum(0), self.divisor)

    def matrix(self) -> jax.Array:
        return divide(self.planes.sum(0), self.divisor)


def _whole_product(signs: jax.Array, values: jax.Array, largest: int) -> jax.Array:
    """`signs @ values` for whole `values` up to `largest`, rounded only once, at the end.

    So a result up to 2²⁴ is exact, however large its terms, and a larger one has the right sign.
    """
    if len(values) * largest <= EXACT:
        return matmul(signs, values)

    def in_two_parts() -> jax.Array:
        grid = 2 ** (EXACT // len(values)).bit_length()
        coarse = jnp.round(values / grid) * grid
        parts = lax.optimization_barrier((matmul(signs, coarse), matmul(signs, values - coarse)))
        return parts[0] + parts[1]

    reach = matmul(jnp.ones(len(values), jnp.float32), abs(values))  # far quicker than .sum(0)
    fits = reach.max() < 0.9 * EXACT  # the margin is for that sum's own rounding
    return lax.cond(fits, lambda: matmul(signs, values), in_two_parts)


def _in_groups(rows: jax.Array, size: int) -> jax.Array:
    return jnp.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, rows.shape[1])


def _hollow(matrix: jax.Array) -> jax.Array:
    return jnp.fill_diagonal(matrix, 0, inplace=False)
