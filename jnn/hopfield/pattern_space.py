"""Couplings that are held as the patterns themselves, with no N×N matrix."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.core.devices import Tuning, matmul
from jnn.hopfield import bits
from jnn.hopfield.bits import Words
from jnn.hopfield.couplings import EXACT, Block, Choice, Couplings, Units, hollow
from jnn.hopfield.states import divide

_FEW_PATTERNS = 12

UnitField = Callable[[jax.Array, jax.Array, jax.Array, jax.Array], Float[Array, " batch"]]
"""A unit's field, from its value in each pattern, the overlaps, its state and the flips so far."""


class ByOverlaps(Couplings):
    """An energy that depends on the overlaps m = Ξs alone, which are the summary."""

    patterns: Words
    count: Int[Array, ""] | None = dataclasses.field(default=None, kw_only=True)
    """If given, the patterns after so many only fill the room."""

    @property
    def summary_size(self) -> int:
        return self.patterns.shape[1]

    @property
    def stored(self) -> Any:
        return self.summary_size if self.count is None else self.count

    def summarize(self, states: Words) -> jax.Array:
        return bits.inner_products(self.patterns, states, self.size)

    def prepare(self, units: Units) -> Words:
        return bits.take(self.patterns, units)

    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        # Each flip raises an overlap by 2 if the unit now agrees with the pattern, or lowers it.
        flipped = old ^ new
        toward = bits.count((block.data[:, :, None] ^ old[:, None]) & flipped[:, None])
        # XLA would count the flips again for each pattern, but it does not repeat a division.
        twice_the_flips = divide(bits.count(flipped).astype(jnp.float32), 0.5)
        return summary + 4 * toward.astype(jnp.float32) - twice_the_flips[None]

    def one_by_one(
        self, block: Block, summary: jax.Array, decide: Choice, field: UnitField, axis: int
    ) -> tuple[jax.Array, Words]:
        """`update` for one word of units as a textbook has it. The patterns run along `axis`."""
        held = decide.held[0]

        def visit(now: tuple[jax.Array, jax.Array], unit: tuple) -> tuple[tuple, None]:
            (m, word), (column, bit, threshold) = now, unit
            spin = bits.signs(word & bit != 0)
            flipped = bits.count((word ^ decide.old[0])[None])
            below = field(column, m, spin, flipped) < (0 if threshold is None else threshold)
            flips = (below != (spin < 0)) & (held & bit == 0)
            change = jnp.expand_dims(jnp.where(flips, -2 * spin, 0), axis)
            return (m + jnp.expand_dims(column, 1 - axis) * change, word ^ flips * bit), None

        units = self.counted(bits.spins(block.data).T).T, bits.BIT, decide.thresholds
        (m, word), _ = lax.scan(visit, (summary.swapaxes(0, axis), decide.old[0]), units)
        return m.swapaxes(0, axis), word[None]

    def with_room(self, patterns: int) -> Self:
        filled = np.pad(self.patterns, ((0, 0), (0, patterns - self.summary_size)), "edge")
        return dataclasses.replace(self, patterns=filled, count=np.int32(self.summary_size))

    def counted(self, by_pattern: jax.Array) -> jax.Array:
        """Zero in the rows of patterns that only fill the room."""
        if self.count is None:
            return by_pattern
        return jnp.where(jnp.arange(self.summary_size)[:, None] < self.count, by_pattern, 0)


class Hebb(ByOverlaps):
    """N·w = ΞᵀΞ − P·I, so a field is Ξᵀm − P·s: a whole number."""

    @property
    def largest_block(self) -> int:
        # Changes within a block move a field by up to 2P each, and their sum must stay exact.
        return min(self.size, EXACT // (2 * self.summary_size))

    @property
    def field_scale(self) -> int:
        return self.size

    def within(self, units: Units, data: Words) -> jax.Array:
        return matmul(bits.spins(data), self.counted(bits.spins(data).T))

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        with_self = whole_product(bits.spins(block.data), self.counted(summary), self.size)
        return with_self - self.stored * bits.spins(own)

    def update(
        self, block: Block, summary: jax.Array, decide: Choice, tuning: Tuning
    ) -> tuple[jax.Array, Words]:
        # With a few patterns, putting a block in order costs more than its product saves.
        few = self.summary_size <= min(_FEW_PATTERNS, EXACT // self.size)
        if tuning.products_are_cheap or not few or len(block.units) > bits.WORD:
            return super().update(block, summary, decide, tuning)
        return self.one_by_one(
            block, summary, decide, lambda column, m, s, _: matmul(column, m) - self.stored * s, 0
        )

    def energy(self, states: Words) -> jax.Array:
        return -0.5 * divide(
            self.counted(self.summarize(states) ** 2 - self.size).sum(0), self.size
        )

    def matrix(self) -> jax.Array:
        patterns = bits.spins(self.patterns)[: self.size]
        return hollow(divide(matmul(patterns, self.counted(patterns.T)), self.size))


class Projection(Couplings):
    """w = QQᵀ less its diagonal, held as the basis Q. The summary is Qᵀs."""

    basis: Float[Array, "units rank"]

    @property
    def summary_size(self) -> int:
        return self.basis.shape[1]

    def summarize(self, states: Words) -> jax.Array:
        return matmul(self.basis.T, bits.spins(states)[: self.size])

    def prepare(self, units: Units) -> Any:
        rows = self.basis.at[units].get(mode="fill", fill_value=0)
        return rows, (rows**2).sum(1, keepdims=True)

    def within(self, units: Units, data: Any) -> jax.Array:
        return matmul(data[0], data[0].T)

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        rows, diagonal = block.data
        # A unit without weights is one that the patterns leave open, and it keeps its state. Its
        # weight is too slight to bias a sample.
        self_weight = jnp.where(diagonal == 0, 1e-30, -diagonal)
        # A field within rounding of zero is a tie, and could otherwise flip its unit for ever.
        rounding = 2 * np.finfo(np.float32).eps * jnp.sqrt(diagonal * self.size)
        return matmul(rows, summary) + self_weight * bits.spins(own) + rounding

    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        return summary + matmul(block.data[0].T, bits.spins(new) - bits.spins(old))

    def energy(self, states: Words) -> jax.Array:
        return -0.5 * ((self.summarize(states) ** 2).sum(0) - (self.basis**2).sum())

    def matrix(self) -> jax.Array:
        return hollow(matmul(self.basis, self.basis.T))

    def with_room(self, patterns: int) -> Self:
        spare = min(patterns, self.size) - self.summary_size
        return dataclasses.replace(self, basis=np.pad(self.basis, ((0, 0), (0, spare))))


def whole_product(signs: jax.Array, values: jax.Array, largest: int) -> jax.Array:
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

    fits = column_sums(abs(values)).max() < 0.9 * EXACT  # the margin is for that sum's rounding
    return lax.cond(fits, lambda: matmul(signs, values), in_two_parts)


def column_sums(values: jax.Array) -> jax.Array:
    return matmul(jnp.ones(len(values), values.dtype), values)[None]  # far quicker than .sum(0)
