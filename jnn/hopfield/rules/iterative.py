"""Storkey's rule and the perceptron rule, whose updates depend on the current weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.core.arrays import AnyArray
from jnn.core.checks import host_or_traced
from jnn.core.devices import matmul
from jnn.hopfield.bits import ceil_div
from jnn.hopfield.nets.base import zero_diagonal
from jnn.hopfield.types import Scalar

Weights = Float[Array, "units units"]
_BLOCK = 64


def storkey(patterns: Float[AnyArray, "patterns units"]) -> Weights:
    """For each ξ in turn, wᵢⱼ += (ξᵢξⱼ − ξᵢhⱼᵢ − hᵢⱼξⱼ)/N, with hᵢⱼ = Σ wᵢₖξₖ over k ≠ i, j."""
    return _storkey(pad_to_power_of_two(patterns), ceil_div(len(patterns), _BLOCK))


@jax.jit
def _storkey(patterns: jax.Array, blocks: jax.Array) -> Weights:
    size = patterns.shape[1]

    def learn_block(index: jax.Array, w: Weights) -> Weights:
        return _storkey_block(w, lax.dynamic_slice_in_dim(patterns, index * _BLOCK, _BLOCK))

    w = lax.fori_loop(0, blocks, learn_block, jnp.zeros((size, size), jnp.float32))
    return (w + w.T) / 2  # symmetric to the last bit


def _storkey_block(w: Weights, patterns: jax.Array) -> Weights:
    # A step is w ← (1 + 2/N)w + ξgᵀ + gξᵀ off the diagonal, with g = (ξ/2 − wξ)/N. Keeping the
    # g's, and not each w, turns 64 passes over the matrix into two products.
    size = len(w)
    growth = jnp.exp(jnp.cumsum(abs(patterns[:, 0])) * np.log1p(2 / size).item())

    def learn(carry: tuple[jax.Array, jax.Array], step: tuple) -> tuple[tuple, None]:
        (gs, diagonal), (index, pattern, first_field, after) = carry, step
        added = matmul(matmul(gs, pattern), patterns) + matmul(matmul(patterns, pattern), gs)
        field = after / (1 + 2 / size) * (first_field + added - diagonal * pattern)
        g = (pattern / 2 - field) / (size * after)
        return (gs.at[index].set(g), diagonal + 2 * pattern * g), None

    steps = jnp.arange(len(patterns)), patterns, matmul(patterns, w), growth
    (gs, _), _ = lax.scan(learn, (jnp.zeros_like(patterns), jnp.zeros(size, w.dtype)), steps)
    # One product for both terms is faster than transposing an N×N matrix.
    change = matmul(jnp.concatenate([patterns, gs]).T, jnp.concatenate([gs, patterns]))
    return jnp.where(jnp.eye(size, dtype=bool), 0, growth[-1] * (w + change))


def perceptron(
    patterns: Float[AnyArray, "patterns units"], margin: Scalar, max_epochs: int
) -> Weights:
    """Raises every stability ξᵢhᵢ/‖wᵢ‖ above `margin` (Gardner 1988), keeping w symmetric."""
    return _perceptron(pad_to_power_of_two(patterns), margin, max_epochs)


@jax.jit
def _perceptron(patterns: jax.Array, margin: jax.Array, max_epochs: jax.Array) -> Weights:
    # Δwᵢⱼ ∝ Σ (εᵢ + εⱼ)ξᵢξⱼ, where ε is how far a unit falls short. That descends ½Σε², which
    # is convex, so momentum is safe; it cuts the epochs from tens of thousands to hundreds.
    def shortfall(w: Weights) -> tuple[jax.Array, jax.Array]:
        lengths = jnp.linalg.norm(w, axis=0, keepdims=True)
        missing = 1 + margin * lengths - patterns * matmul(patterns, w)
        return jnp.maximum(missing, 0) * abs(patterns), lengths

    def power_step(_: int, v: jax.Array) -> jax.Array:
        return matmul(matmul(patterns, v / jnp.linalg.norm(v)), patterns)

    steepest = jnp.linalg.norm(lax.fori_loop(0, 30, power_step, patterns[0]))
    count = abs(patterns[:, 0]).sum()
    rate = 0.45 / (jnp.sqrt(steepest) + margin * jnp.sqrt(count)) ** 2

    def epoch(loop: tuple) -> tuple:
        w, ahead, _, done = loop
        errors, lengths = shortfall(ahead)
        shrink = margin * errors.sum(0, keepdims=True) / jnp.maximum(lengths, 1e-30)
        change = matmul(patterns.T, errors * patterns) - shrink * ahead
        new = ahead + rate * zero_diagonal(change + change.T)
        learned = errors.max() < 0.5  # the target is 1 above the margin, so this clears it
        further = new + (done / (done + 3)).astype(new.dtype) * (new - w)
        return jnp.where(learned, ahead, new), further, learned, done + 1

    nothing = jnp.zeros((patterns.shape[1],) * 2, jnp.float32)
    return lax.while_loop(
        lambda s: ~s[2] & (s[3] < max_epochs), epoch, (nothing, nothing, False, 0)
    )[0]


def pad_to_power_of_two(patterns: AnyArray) -> AnyArray:
    """Adds rows of zeros, which teach nothing, so that a capacity curve needs few compilations."""
    xp, (patterns,) = host_or_traced(patterns)
    rows = max(_BLOCK, 2 ** (len(patterns) - 1).bit_length())
    return xp.pad(patterns, ((0, rows - len(patterns)), (0, 0)))
