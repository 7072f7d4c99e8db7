"""Couplings of dense memories, whose energy −Σ F(ξ·s) grows faster than a square."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.backend import matmul
from jnn.hopfield import bits
from jnn.hopfield.bits import Words
from jnn.hopfield.couplings import EXACT, Block, Decide, Units
from jnn.hopfield.pattern_space import ByOverlaps, column_sums
from jnn.hopfield.states import divide
from jnn.specs import static

_EPS = float(np.finfo(np.float32).eps)


class Interacting(ByOverlaps):
    """Fields are not linear in the other units, so each flip calls for new ones."""

    @property
    def largest_block(self) -> int:
        return bits.WORD

    def within(self, units: Units, data: Any) -> None:
        return None

    def update(
        self, block: Block, summary: jax.Array, old: Words, decide: Decide
    ) -> tuple[jax.Array, Words]:
        # One product finds each cue's next flip, and skips all the units before it.
        def flip_next(loop: tuple[jax.Array, Words, Words]) -> tuple[jax.Array, Words, Words]:
            summary, state, ahead = loop
            wanted = (decide(self.fields(block, summary, state)) ^ state) & ahead
            first = wanted & -wanted
            new = state ^ first
            return self.absorb(block, summary, state, new), new, ~(first | (first - 1))

        start = summary, old, ~jnp.zeros_like(old)
        return lax.while_loop(lambda loop: loop[2].any(), flip_next, start)[:2]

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
        n, per_gain = self.degree, 1 / (4 * self.degree)
        if n <= 3 or n * self.size ** (n - 1) < 2**38:
            return self._whole_gains(block, summary, own) * (per_gain / self.size ** (n - 1))
        # In units of each cue's largest overlap, nothing overflows and the largest term survives.
        unit = abs(self._clipped(summary)).max(0, keepdims=True) + 2
        gains, reach = self._gains(block, own, *self._rises(summary, 1 / unit))
        return _times(gains + 2 * _EPS * reach, per_gain * (unit / self.size) ** (n - 1))

    def energy(self, states: Words) -> jax.Array:
        terms = divide(self._clipped(self.summarize(states)), self.size) ** self.degree
        return -self.size / self.degree * self.counted(terms).sum(0)

    def _reach(self, even: jax.Array, odd: jax.Array) -> jax.Array:
        only_rises = self.rectified or self.degree % 2
        return 2 * column_sums(even) if only_rises else super()._reach(even, odd)

    def _whole_gains(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        gains, reach = self._gains(block, own, *self._rises(summary, 1))

        def exactly() -> jax.Array:
            # int32 overflows, yet is right modulo 2³²: so it is right wherever the sum is small.
            whole, _ = self._gains(block, own, *self._rises(summary.astype(jnp.int32), 1))
            return jnp.where(abs(gains) < 2**30, whole.astype(jnp.float32), gains)

        rounding = jnp.where(reach < 0.9 * EXACT, 0, (self.summary_size + 8) * _EPS * reach)
        return lax.cond((abs(gains) < rounding).any(), exactly, lambda: gains)

    def _rises(self, m: jax.Array, per_unit: Any) -> tuple[jax.Array, jax.Array]:
        def rise(high: jax.Array, low: jax.Array) -> jax.Array:
            return (high - low) * _slope(high * per_unit, low * per_unit, self.degree)

        lower, same, higher = map(self._clipped, (m - 2, m, m + 2))
        return rise(same, lower), rise(higher, same)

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
