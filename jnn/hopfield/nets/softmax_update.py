"""A modern net's update by online softmax (Milakov and Gimelshein 2018), in bounded memory."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax

from jnn.core.devices import matmul, tuning_for
from jnn.hopfield.bits import ceil_div
from jnn.hopfield.nets.similarity import Queries, length, unit_rows
from jnn.hopfield.types import Clamp

if TYPE_CHECKING:
    from jnn.hopfield.nets.modern import Modern


def softmax_update(net: "Modern", states: jax.Array, clamp: Clamp) -> tuple[jax.Array, jax.Array]:
    """The next states, and the energy of the given ones. Patterns are read in chunks."""
    total, width = len(net.patterns), len(states)
    # Long patterns spend their time in the products, and short ones want their scores in cache.
    room = tuning_for().tile_floats * min(32, ceil_div(net.size, 128) ** 2)
    chunks = ceil_div(total, max(128, min(room, 2**26) // width))
    size = ceil_div(total, chunks)
    queries = Queries(net, states, clamp)

    @partial(jax.checkpoint, prevent_cse=False)  # else a gradient stores every score
    def accumulate(sums: tuple, chunk: jax.Array) -> tuple[tuple, None]:
        first = jnp.minimum(chunk * size, total - size)
        stored = lax.dynamic_slice_in_dim(net.patterns, first, size)
        squares = queries.squares(stored)
        scores = queries.scores(stored, squares)
        places = first + jnp.arange(size)
        is_new = (places >= chunk * size) & (places < (total if net.count is None else net.count))
        scores = jnp.where(is_new[None], scores, -1e38)
        top = lax.stop_gradient(jnp.maximum(sums[0], scores.max(1, keepdims=True)))
        exp_scores = jnp.exp(net.beta * (scores - top))
        weight = exp_scores.sum(1, keepdims=True)
        if queries.averages_norms:
            lengths = length(jnp, squares)
            parts = [
                weight,
                matmul(exp_scores / lengths, stored),
                (exp_scores * lengths).sum(1, keepdims=True),
            ]
        else:
            parts = [weight, _weighted_sum(exp_scores, weight, stored)]
        rescale = jnp.exp(net.beta * (sums[0] - top))
        return (top, *(rescale * old + new for old, new in zip(sums[1:], parts, strict=True))), None

    column = jnp.zeros((width, 1), jnp.float32)
    nothing = (column - 1e38, column, 0 * queries.rows, column)[: 3 + queries.averages_norms]
    (top, exp_scores, mixed, *lengths), _ = lax.scan(accumulate, nothing, jnp.arange(chunks))
    new = (unit_rows(jnp, mixed) * lengths[0] if lengths else mixed) / exp_scores
    energy = queries.state_energy() - (top + jnp.log(exp_scores) / net.beta)[:, 0]
    return new if clamp is None else jnp.where(clamp, states, new), energy


def _weighted_sum(exp_scores: jax.Array, weight: jax.Array, stored: jax.Array) -> jax.Array:
    """`exp_scores @ stored`, or a gather if every row has all its weight on one pattern."""
    if stored.shape[1] < 256:  # the product is then cheaper than the test
        return matmul(exp_scores, stored)
    largest = exp_scores.max(1, keepdims=True)

    def look_up() -> jax.Array:
        return weight * stored[exp_scores.argmax(1)]

    return lax.cond((weight - largest < 1e-7).all(), look_up, lambda: matmul(exp_scores, stored))
