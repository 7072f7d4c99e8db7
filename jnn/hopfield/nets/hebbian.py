"""Nets that are represented by their patterns, with no N×N matrix."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, UInt32

from jnn.core.arrays import AnyArray
from jnn.hopfield import bits
from jnn.hopfield.exact import EXACT, divide, in_digits, small_product, whole_product
from jnn.hopfield.nets.base import Block, Couplings, Pairwise, States, Units, zero_diagonal


class OverlapEnergy(Couplings):
    """An energy that depends only on the overlaps m = Ξs, which are its summary."""

    patterns: UInt32[AnyArray, "words patterns"]
    count: Int[AnyArray, ""] | None = dataclasses.field(default=None, kw_only=True)
    """The number of real patterns, if later columns are padding."""

    @property
    def summary_size(self) -> int:
        return self.patterns.shape[1]

    @property
    def stored(self) -> int | AnyArray:
        return self.summary_size if self.count is None else self.count

    def summarize(self, states: States) -> jax.Array:
        return small_product(states, self.block(jnp.arange(self.size)).data)

    def block(self, units: Units) -> Block:
        """Its data is each unit's value in each pattern, and 0 in the padding."""
        words = jnp.asarray(self.patterns).at[units // bits.WORD].get(mode="clip")
        negative = words >> (units % bits.WORD).astype(jnp.uint32)[:, None] & 1
        return Block(units, self.without_padding(1 - 2 * negative.astype(jnp.int8)))

    def updated(self, block: Block, summary: jax.Array, change: jax.Array) -> jax.Array:
        return summary + small_product(change, block.data)

    def pad_patterns(self, count: int) -> Self:
        padded = np.pad(self.patterns, ((0, 0), (0, count - self.summary_size)))
        return dataclasses.replace(
            self, patterns=padded, count=np.array(self.summary_size, np.int32)
        )

    def without_padding(self, by_pattern: jax.Array) -> jax.Array:
        if self.count is None:
            return by_pattern
        is_real = jnp.broadcast_to(jnp.arange(self.summary_size) < self.count, by_pattern.shape)
        return jnp.where(is_real, by_pattern, 0)


class Hebbian(OverlapEnergy, Pairwise, tag="Hebb"):
    """N·w = ΞᵀΞ − P·I, so N times a field is Ξᵀm − P·s: a whole number."""

    @property
    def largest_block(self) -> int:
        return min(self.size, EXACT // (2 * self.summary_size))

    @property
    def field_scale(self) -> int:
        return self.size

    @property
    def energy_scale(self) -> int:
        return 2 * self.size

    def weighted_sums(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        return (whole_product(summary, block.data.T, self.size) - self.stored * own)[..., None, :]

    def weights_within(self, block: Block) -> jax.Array:
        return small_product(block.data, block.data.T)[None]

    def sums_within(self, change: jax.Array, weights: jax.Array) -> jax.Array:
        digits, base = in_digits(weights[0], self.summary_size, len(weights[0]))
        parts = (base**place * small_product(change, digit) for place, digit in enumerate(digits))
        return sum(parts, jnp.float32(0))[..., None, :]

    def energy_terms(self, states: States) -> jax.Array:
        m = self.summarize(states)
        diagonal = jnp.broadcast_to((states**2).sum(-1, keepdims=True), m.shape)
        return jnp.concatenate([-m * m, self.without_padding(diagonal)], -1)

    def weights(self) -> jax.Array:
        return zero_diagonal(
            divide(self.weights_within(self.block(jnp.arange(self.size)))[0], self.size)
        )
