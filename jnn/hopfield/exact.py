"""Arithmetic that gives the same bits on every device, without float64."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Int8

from jnn.core.arrays import AnyArray, namespace
from jnn.core.devices import matmul
from jnn.hopfield.types import ArrayT, Scalar

EXACT = 2**24
"""float32 holds every whole number up to here."""


def divide(values: ArrayT, divisor: Scalar) -> ArrayT:
    """The quotient as NumPy rounds it. XLA's can be an ulp or two off, so that N/N is not 1."""
    if namespace(values) is np and not isinstance(divisor, jax.core.Tracer):
        return values / np.float32(divisor)
    return _corrected_quotient(
        values, divisor if isinstance(divisor, AnyArray) else np.float32(divisor)
    )


@jax.jit
def _corrected_quotient(values: jax.Array, divisor: jax.Array) -> jax.Array:
    quotient = lax.optimization_barrier(values / divisor)
    remainder = values
    for high_or_low in _halves(quotient):
        for part in _halves(divisor):
            remainder -= high_or_low * part
    correction = lax.stop_gradient(remainder / divisor)
    return jnp.where(jnp.isfinite(correction), quotient + correction, quotient)


def _halves(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two numbers of 12 bits with that sum, so that products of them are exact (Dekker 1971)."""
    words = lax.bitcast_convert_type(values.astype(jnp.float32), jnp.uint32)
    high = lax.bitcast_convert_type(words & np.uint32(0xFFFFF000), jnp.float32)
    return high, values - high


def as_pair(values: AnyArray) -> Float[np.ndarray, "... 2"]:
    """float64 numbers as their nearest float32, and what that leaves over."""
    pair = np.empty((*np.shape(values), 2), np.float32)
    pair[..., 0] = values
    pair[..., 1] = values - pair[..., 0]
    return pair


@jax.custom_jvp
def pair_sum(terms: Float[Array, "... terms"]) -> Float[Array, "... 2"]:
    """The sum to 48 bits, in the form of `as_pair`. It is exact for whole numbers up to 2⁴⁷."""

    def add(a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
        high, error = _two_sum(a[0], b[0])
        return _two_sum(high, error + (a[1] + b[1]))

    # The barrier keeps a product in the terms from being fused, unrounded, with an addition.
    terms, zero = lax.optimization_barrier(terms), np.float32(0)
    pair = lax.reduce((terms, jnp.zeros_like(terms)), (zero, zero), add, (terms.ndim - 1,))
    return jnp.stack(pair, -1)


@pair_sum.defjvp
def _(terms: tuple[jax.Array], changes: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    change = changes[0].sum(-1)
    return pair_sum(*terms), jnp.stack([change, 0 * change], -1)


def _two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum and its error (Knuth 1969)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def lowest(pairs: Float[AnyArray, "... count 2"]) -> Int[AnyArray, "..."]:
    """The index of the least of some sums from `pair_sum`."""
    xp, high = namespace(pairs), pairs[..., 0]
    return xp.where(high == high.min(-1, keepdims=True), pairs[..., 1], np.inf).argmin(-1)


@jax.custom_jvp
def small_product(a: Any, b: Any) -> jax.Array:
    """`a @ b` for whole numbers that fit int8, which tensor cores multiply and sum exactly."""
    a, b = a.astype(jnp.int8), b.astype(jnp.int8)
    return jnp.matmul(a, b, preferred_element_type=jnp.int32).astype(jnp.float32)


@small_product.defjvp
def _(factors: tuple[Any, Any], changes: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
    """Only for `a`, which holds states where a derivative is wanted."""
    return small_product(*factors), matmul(changes[0], factors[1].astype(jnp.float32))


def in_digits(values: jax.Array, largest: int, terms: int) -> tuple[list[Int8[Array, "..."]], int]:
    """Whole numbers up to ±`largest` as int8 digits, the least first, and their base.

    The base is such that a sum of so many `terms`, each twice a digit, is exact in float32.
    """
    shift = int(np.clip(24 - (terms - 1).bit_length(), 2, 8))
    half, rest, digits = 2 ** (shift - 1), values.astype(jnp.int32), []
    while largest >= half:
        digits.append((((rest + half) & (2 * half - 1)) - half).astype(jnp.int8))
        rest, largest = (rest + half) >> shift, (largest + half) >> shift
    return [*digits, rest.astype(jnp.int8)], 2 * half


def whole_product(values: jax.Array, signs: jax.Array, largest: int) -> jax.Array:
    """`values @ signs`, for whole `values` up to ±`largest` and `signs` from −2 to 2.

    A result up to 2²⁴ is exact, however large its terms, and a larger one has the right sign.
    """
    digits, base = in_digits(values, largest, values.shape[-1])
    total = small_product(digits.pop(), signs)
    while digits:
        total = base * total + small_product(digits.pop(), signs)
    return total
