"""Couplings of dense memories, whose energy −Σ F(ξ·s) grows faster than a square."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.core.devices import Tuning, matmul
from jnn.core.pytrees import static
from jnn.hopfield import bits
from jnn.hopfield.bits import Words
from jnn.hopfield.couplings import EXACT, Block, Choice, Units
from jnn.hopfield.pattern_space import ByOverlaps, UnitField, column_sums
from jnn.hopfield.states import divide

_EPS = float(np.finfo(np.float32).eps)
_BUSY = 3
"""From so many flips in a block, it is quicker to visit every unit."""


class Interacting(ByOverlaps):
    """Fields are not linear in the other units, so each flip calls for new ones."""

    @property
    def largest_block(self) -> int:
        return bits.WORD

    def within(self, units: Units, data: Any) -> None:
        return None

    def update(
        self, block: Block, summary: jax.Array, decide: Choice, tuning: Tuning
    ) -> tuple[jax.Array, Words]:
        def unstable(summary: jax.Array, state: Words) -> Words:
            return decide(self.fields(block, summary, state)) ^ state

        # One product finds each cue's next flip, and skips all the units before it.
        def flip_next(loop: tuple[jax.Array, Words, Words]) -> tuple[jax.Array, Words, Words]:
            summary, state, wanted = loop
            first = wanted & -wanted
            summary, state = self.absorb(block, summary, state, state ^ first), state ^ first
            return summary, state, unstable(summary, state) & ~(first | (first - 1))

        def flip_by_flip() -> tuple[jax.Array, Words]:
            start = summary, decide.old, wanted
            return lax.while_loop(lambda loop: loop[2].any(), flip_next, start)[:2]

        wanted, field = unstable(summary, decide.old), self._unit_field(summary)
        if field is None or tuning.products_are_cheap:
            return flip_by_flip()
        one_by_one = partial(self.one_by_one, block, summary, decide, field, axis=1)
        return lax.cond(bits.count(wanted).max() >= _BUSY, one_by_one, flip_by_flip)

    def _unit_field(self, summary: jax.Array) -> UnitField | None:
        """For a block that starts from `summary`, if there is a quick formula."""
        return None

    def matrix(self) -> jax.Array:
        raise ValueError("a dense memory couples more than pairs of units, so it has no weights")

    def _gains(self, block: Block, own: Words, below: Any, above: Any) -> tuple[Any, Any]:
        """2(ΣF at sᵢ = +1, less ΣF at sᵢ = −1), and the size of its terms, for its rounding.

        A flip costs below = F(m) − F(m − 2) for a pattern that the unit agrees with, and gains
        above = F(m + 2) − F(m) for each of the others.
        """
        below, above = self.counted(below), self.counted(above)
        patterns, own = (bits.spins(words).astype(below.dtype) for words in (block.data, own))
        even, odd = below + above, below - above
        return matmul(patterns, even) + own * column_sums(odd), self._reach(even, odd)

    def _reach(self, even: jax.Array, odd: jax.Array) -> jax.Array:
        return column_sums(abs(even) + abs(odd))


class Polynomial(Interacting):
    """E = −(N/n) Σ (m/N)ⁿ, leaving out negative m if rectified (Krotov and Hopfield 2016)."""

    degree: int = static()
    rectified: bool = static()

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        n = self.degree
        if self._is_whole:
            gains, reach = self._gains(block, own, *self._rises(summary, 1))

            def wrapped() -> jax.Array:
                return self._gains(block, own, *self._rises(summary.astype(jnp.int32), 1))[0]

            return self._exact_fields(gains, reach, wrapped)
        # In units of each cue's largest overlap, nothing overflows and the largest term survives.
        unit = abs(self._clipped(summary)).max(0, keepdims=True) + 2
        gains, reach = self._gains(block, own, *self._rises(summary, 1 / unit))
        return _times(gains + 2 * _EPS * reach, (unit / self.size) ** (n - 1) / (4 * n))

    def energy(self, states: Words) -> jax.Array:
        terms = divide(self._clipped(self.summarize(states)), self.size) ** self.degree
        return -self.size / self.degree * self.counted(terms).sum(0)

    def _reach(self, even: jax.Array, odd: jax.Array) -> jax.Array:
        only_rises = self.rectified or self.degree % 2
        return 2 * column_sums(even) if only_rises else super()._reach(even, odd)

    @property
    def _is_whole(self) -> bool:
        """Whether float32 can tell which sums of whole numbers have overflowed int32."""
        return self.degree <= 3 or self.degree * self.size ** (self.degree - 1) < 2**38

    def _unit_field(self, summary: jax.Array) -> UnitField | None:
        if not self._is_whole:
            return None
        power = self.degree - 1
        norm = column_sums(self.counted(abs(summary) ** power))[0] ** (1 / power)

        def field(column: jax.Array, m: jax.Array, spin: jax.Array, flips: jax.Array) -> jax.Array:
            def gains(dtype: Any) -> jax.Array:
                signs = column.astype(dtype)
                others = m.astype(dtype) - spin.astype(dtype)[:, None] * signs[None]
                return 2 * matmul(self._rise(others + 1, others - 1, 1), signs)

            # Each flip has moved each overlap by 2, so Minkowski's inequality bounds the terms.
            moved = (2 * flips + 2) * self.summary_size ** (1 / power)
            reach = 4 * self.degree * (norm + moved) ** power
            grain = 2 if self.rectified else 4
            return self._exact_fields(gains(jnp.float32), reach, partial(gains, jnp.int32), grain)

        return field

    def _exact_fields(
        self, gains: jax.Array, reach: jax.Array, wrapped: Any, grain: int = 1
    ) -> jax.Array:
        """From sums of multiples of `grain`, whose sizes add up to at most `reach`."""

        def exactly() -> jax.Array:
            # int32 overflows, yet is right modulo 2³²: so it is right wherever the sum is small.
            return jnp.where(abs(gains) < 2**30, wrapped().astype(jnp.float32), gains)

        rounding = jnp.where(reach < 0.9 * grain * EXACT, 0, (self.summary_size + 8) * _EPS * reach)
        gains = lax.cond((abs(gains) < rounding).any(), exactly, lambda: gains)
        return gains * (1 / (4 * self.degree * self.size ** (self.degree - 1)))

    def _rises(self, m: jax.Array, per_unit: Any) -> tuple[jax.Array, jax.Array]:
        return self._rise(m, m - 2, per_unit), self._rise(m + 2, m, per_unit)

    def _rise(self, high: jax.Array, low: jax.Array, per_unit: Any) -> jax.Array:
        high, low = self._clipped(high), self._clipped(low)
        step = high - low if self.rectified else 2
        return step * _slope(high * per_unit, low * per_unit, self.degree)

    def _clipped(self, m: jax.Array) -> jax.Array:
        return jnp.maximum(m, 0) if self.rectified else m


def _slope(a: jax.Array, b: jax.Array, n: int) -> Any:
    """(aⁿ − bⁿ)/(a − b), with no subtraction to lose digits in."""
    if n == 1:
        return 1
    if n % 2:
        return a ** (n - 1) + b * _slope(a, b, n - 1)
    return _slope(a, b, n // 2) * (a ** (n // 2) + b ** (n // 2))


class Exponential(Interacting):
    """E = −log Σ exp(m) (Demircigil et al. 2017). The logarithm changes no decision."""

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        odds = self.counted(jnp.exp(summary - summary.max(0, keepdims=True)))
        vote, state = matmul(bits.spins(block.data), odds) / column_sums(odds), bits.spins(own)
        # A flip multiplies Σ exp(m) by cosh 2 − s · vote · sinh 2. Rounding must not break a tie.
        change = float(np.cosh(2)) - state * vote * float(np.sinh(2))
        return -0.5 * state * jnp.log(change) + 16 * _EPS

    def energy(self, states: Words) -> jax.Array:
        m = self.summarize(states)
        return -m.max(0) - jnp.log(self.counted(jnp.exp(m - m.max(0, keepdims=True))).sum(0))


class Tabulated(Interacting):
    """E = −Σ F(m) for any F, listed at the N + 1 overlaps that there are."""

    values: Float[Array, " units+1"]
    mantissas: Float[Array, " units+2"]
    """With `exponents`, the rises of F from one overlap to the next, beyond float32's range."""
    exponents: Int[Array, " units+2"]

    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        below = self._places(summary)
        top = jnp.maximum(self.exponents[below], self.exponents[below + 1]).max(0, keepdims=True)
        rises = (
            self.mantissas[at] * _two_to(self.exponents[at] - top) for at in (below, below + 1)
        )
        gains, reach = self._gains(block, own, *rises)
        return _times(gains + _EPS * reach, _two_to(top - 2))

    def energy(self, states: Words) -> jax.Array:
        return -self.counted(self.values[self._places(self.summarize(states))]).sum(0)

    def _places(self, m: jax.Array) -> jax.Array:
        return (m.astype(jnp.int32) + self.size) >> 1


def _two_to(exponent: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type((exponent + 127).clip(0, 254) << 23, jnp.float32)


def _times(gains: jax.Array, factor: jax.Array) -> jax.Array:
    """The product, which keeps its sign where it would underflow."""
    return jnp.sign(gains) * jnp.maximum(abs(gains) * factor, 1e-37)
