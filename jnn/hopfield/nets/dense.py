"""Dense associative memories, whose energy −Σ F(ξ·s) grows faster than a square."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.core.arrays import AnyArray, namespace
from jnn.core.devices import matmul
from jnn.core.pytrees import static
from jnn.hopfield.exact import EXACT
from jnn.hopfield.nets.base import Block, States
from jnn.hopfield.nets.hebbian import OverlapEnergy

_EPS = float(np.finfo(np.float32).eps)
TIE_MARGIN = 16 * _EPS
"""Added to an exponential memory's fields, so that rounding does not break a tie."""


class DenseMemory(OverlapEnergy):
    """E = −Σ F(m), with F tabulated at the N + 1 possible overlaps."""

    @abstractmethod
    def values_and_slopes(self) -> tuple[AnyArray, AnyArray]:
        """F and its derivative at m = −N, −N + 2, …, N, as float32 terms of the scaled energy."""

    @abstractmethod
    def differences(self) -> tuple[np.ndarray, float, float]:
        """F(m) − F(m − 2) for m = −N, …, N + 2 in float64, its scale, and its relative error."""

    def energy_terms(self, states: States) -> jax.Array:
        m, (values, slopes) = self.summarize(states), map(jnp.asarray, self.values_and_slopes())
        places = self._places(m)
        # The second term is zero, and carries the derivative.
        terms = values[places] + lax.stop_gradient(slopes[places]) * (m - lax.stop_gradient(m))
        return -self.without_padding(terms)

    def _places(self, m: jax.Array) -> jax.Array:
        return (m.astype(jnp.int32) + self.size) >> 1

    def _energy_gaps(
        self, block: Block, own: jax.Array, below: jax.Array, above: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """2(ΣF at sᵢ = +1 minus ΣF at sᵢ = −1), and the sum of its terms' sizes, to bound rounding.

        A flip loses below = F(m) − F(m − 2) for each pattern that the unit agrees with, and gains
        above = F(m + 2) − F(m) for each of the others.
        """
        even, odd = (self.without_padding(terms) for terms in (below + above, below - above))
        gains = matmul(even, block.data.T.astype(even.dtype)) + own.astype(odd.dtype) * _sums(odd)
        return gains, _sums(abs(even) + abs(odd))


class Polynomial(DenseMemory):
    """E = −(N/n) Σ (m/N)ⁿ, leaving out negative m if rectified (Krotov and Hopfield 2016)."""

    degree: int = static()
    rectified: bool = static()

    @property
    def energy_scale(self) -> float:
        """Where float32 has the range, the scaled energy is −Σmⁿ, a sum of whole numbers."""
        n, size = self.degree, self.size
        return float(n * size ** (n - 1)) if size**n < 2**90 else 1.0

    def values_and_slopes(self) -> tuple[AnyArray, AnyArray]:
        n, x = self.degree, self._clipped(np.arange(-self.size, self.size + 1, 2) / self.size)
        values = x**n * (self.energy_scale * self.size / n)
        values = values.round() if self.energy_scale > 1 else values
        return values.astype(np.float32), (x ** (n - 1) * self.energy_scale).astype(np.float32)

    def differences(self) -> tuple[np.ndarray, float, float]:
        m, steepest = np.arange(-self.size, self.size + 3.0, 2), self.slope_bound
        is_exact = 8 * self.summary_size * steepest < 2**53
        scale = float(self.degree * self.size ** (self.degree - 1))
        return self._difference(m, m - 2, 1), scale, 0 if is_exact else 2.0**-46

    @property
    def fits_float64(self) -> bool:
        return self.slope_bound < 2**960

    @property
    def slope_bound(self) -> int:
        """An upper bound on the derivative of mⁿ, over all overlaps."""
        return self.degree * (self.size + 2) ** (self.degree - 1)

    def local_fields(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        n = self.degree
        if n > 3 and self.slope_bound >= 2**38:
            # In units of the largest overlap, nothing overflows and the largest term survives.
            unit = abs(self._clipped(summary)).max(-1, keepdims=True) + 2
            gains, reach = self._energy_gaps(block, own, *self._differences_at(summary, 1 / unit))
            return _scale_keeping_sign(
                gains + 2 * _EPS * reach, (unit / self.size) ** (n - 1) / (4 * n)
            )
        gains, reach = self._energy_gaps(block, own, *self._differences_at(summary, 1))

        def exactly() -> jax.Array:
            # int32 arithmetic is exact modulo 2³², so it is exact wherever the true sum is small.
            wrapped, _ = self._energy_gaps(
                block, own, *self._differences_at(summary.astype(jnp.int32), 1)
            )
            return jnp.where(abs(gains) < 2**30, wrapped.astype(jnp.float32), gains)

        rounding = jnp.where(reach < 0.9 * EXACT, 0, (self.summary_size + 8) * _EPS * reach)
        gains = lax.cond((abs(gains) < rounding).any(), exactly, lambda: gains)
        return gains * (1 / (4 * n * self.size ** (n - 1)))

    def _differences_at(
        self, m: jax.Array, per_unit: jax.Array | int
    ) -> tuple[jax.Array, jax.Array]:
        return self._difference(m, m - 2, per_unit), self._difference(m + 2, m, per_unit)

    def _difference[T: (jax.Array, np.ndarray)](self, high: T, low: T, per_unit: T | int) -> T:
        high, low = self._clipped(high), self._clipped(low)
        return (high - low) * _slope(high * per_unit, low * per_unit, self.degree)

    def _clipped[T: (jax.Array, np.ndarray)](self, m: T) -> T:
        return namespace(m).maximum(m, 0) if self.rectified else m


def _slope(a: AnyArray, b: AnyArray, n: int) -> AnyArray | int:
    """The divided difference (aⁿ − bⁿ)/(a − b), computed without cancellation."""
    if n == 1:
        return 1
    if n % 2:
        return a ** (n - 1) + b * _slope(a, b, n - 1)
    return _slope(a, b, n // 2) * (a ** (n // 2) + b ** (n // 2))


class Tabulated(DenseMemory):
    """E = −Σ F(m) for the user's own F."""

    values: Float[Array, " units+1"]
    mantissas: Float[Array, " units+2"]
    """F(m) − F(m − 2) is mantissas · 2^exponents, which can exceed the range of float32."""
    exponents: Int[Array, " units+2"]

    def values_and_slopes(self) -> tuple[AnyArray, AnyArray]:
        return self.values, namespace(self.values).gradient(self.values, 2.0)

    def differences(self) -> tuple[np.ndarray, float, float]:
        return np.ldexp(np.asarray(self.mantissas, float), np.asarray(self.exponents)), 1.0, _EPS

    def local_fields(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        mantissas, exponents = jnp.asarray(self.mantissas), jnp.asarray(self.exponents)
        below = self._places(summary)
        top = self.without_padding(jnp.maximum(exponents[below], exponents[below + 1]) + 2**21)
        top = top.max(-1, keepdims=True) - 2**21
        differences = (mantissas[at] * _exp2(exponents[at] - top) for at in (below, below + 1))
        gains, reach = self._energy_gaps(block, own, *differences)
        return _scale_keeping_sign(gains + _EPS * reach, _exp2(top - 2))


class Exponential(OverlapEnergy):
    """E = −log Σ exp(m) (Demircigil et al. 2017). The logarithm changes no decision."""

    def local_fields(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        odds, _ = self._shifted_exp(summary)
        vote = matmul(odds, block.data.T.astype(jnp.float32)) / _sums(odds)
        # A flip multiplies Σ exp(m) by cosh 2 − s · vote · sinh 2.
        change = float(np.cosh(2)) - own * vote * float(np.sinh(2))
        return -0.5 * own * jnp.log(change) + TIE_MARGIN

    def energy_terms(self, states: States) -> jax.Array:
        odds, top = self._shifted_exp(self.summarize(states))
        return -jnp.concatenate([top, jnp.log(_sums(odds))], -1)

    def _shifted_exp(self, m: jax.Array) -> tuple[jax.Array, jax.Array]:
        """exp(m − top), and top, which is the largest overlap."""
        top = self.without_padding(m + self.size).max(-1, keepdims=True) - self.size
        return self.without_padding(jnp.exp(m - top)), top


def _sums(values: jax.Array) -> jax.Array:
    return values.sum(-1, keepdims=True, dtype=values.dtype)


def _exp2(exponent: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type((exponent + 127).clip(0, 254) << 23, jnp.float32)


def _scale_keeping_sign(gains: jax.Array, factor: jax.Array) -> jax.Array:
    """The product, kept away from zero so that underflow does not lose its sign."""
    return jnp.sign(gains) * jnp.maximum(abs(gains) * factor, 1e-37)
