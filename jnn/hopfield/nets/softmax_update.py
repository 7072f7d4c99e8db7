"""The update of a modern net, in memory that does not grow with the number of patterns."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jnn.core.devices import matmul, tuning_for
from jnn.hopfield.bits import ceil_div


def softmax_update(net: Any, states: jax.Array, clamp: Any) -> tuple[jax.Array, jax.Array]:
    """A `Modern` net's next states, and the energy of these. It takes a chunk at a time."""
    total, width = len(net.patterns), len(states)
    # Long patterns spend their time in the products, and short ones want their scores in cache.
    room = tuning_for().tile_floats * min(32, ceil_div(net.size, 128) ** 2)
    chunks = ceil_div(total, max(128, min(room, 2**26) // width))
    size = ceil_div(total, chunks)
    known = None if clamp is None else clamp.astype(jnp.float32)
    queries = (states - net.origin[None]) * (1 if known is None else known)
    by_angle = net.similarity == "cosine"
    queries = unit_rows(jnp, queries) if by_angle else queries
    own = 0 if by_angle else (queries * (0.5 * queries + net.origin[None])).sum(1)

    def by_products(stored: jax.Array, squares: Any) -> jax.Array:
        products = matmul(queries, stored.T)
        if net.similarity == "dot":
            return products
        return products / _length(jnp, squares) if by_angle else products - 0.5 * squares

    def by_differences(stored: jax.Array, squares: Any) -> jax.Array:
        """−½ distance². It is slower, but nothing cancels however close two patterns are."""
        x, query = stored[None], (queries if by_angle else states)[:, None]
        gaps = (x / _length(jnp, squares)[..., None] if by_angle else x) - query
        return -0.5 * (gaps**2 if known is None else gaps**2 * known[:, None]).sum(2)

    def either(if_close: Any, otherwise: Any, *arguments: Any) -> jax.Array:
        if net.has_close_pairs is None:
            return otherwise(*arguments)
        return lax.cond(net.has_close_pairs, if_close, otherwise, *arguments)

    @partial(jax.checkpoint, prevent_cse=False)  # or a gradient would keep every score
    def absorb(sums: tuple, chunk: jax.Array) -> tuple[tuple, None]:
        first = jnp.minimum(chunk * size, total - size)
        stored = lax.dynamic_slice_in_dim(net.patterns, first, size)
        squares = (stored - net.origin[None]) ** 2
        squares = squares.sum(1)[None] if known is None else matmul(known, squares.T)
        scores = either(by_differences, by_products, stored, squares)
        places = first + jnp.arange(size)
        is_new = (places >= chunk * size) & (places < (total if net.count is None else net.count))
        scores = jnp.where(is_new[None], scores, -1e38)
        top = lax.stop_gradient(jnp.maximum(sums[0], scores.max(1, keepdims=True)))
        odds = jnp.exp(net.beta * (scores - top))
        weight = odds.sum(1, keepdims=True)
        if by_angle and known is None:
            lengths = _length(jnp, squares)
            parts = [weight, matmul(odds / lengths, stored), (odds * lengths).sum(1, keepdims=True)]
        else:
            parts = [weight, _mixed(odds, weight, stored)]
        fading = jnp.exp(net.beta * (sums[0] - top))
        return (top, *(fading * old + new for old, new in zip(sums[1:], parts, strict=True))), None

    column = jnp.zeros((width, 1), jnp.float32)
    nothing = (column - 1e38, column, 0 * queries, column)[: 3 + (by_angle and known is None)]
    (top, odds, mixed, *lengths), _ = lax.scan(absorb, nothing, jnp.arange(chunks))
    new = (unit_rows(jnp, mixed) * lengths[0] if lengths else mixed) / odds
    # Scores by differences already hold the state's own term, and lack cosine's 1.
    own = either(lambda: 0 * top[:, 0] - by_angle, lambda: 0 * top[:, 0] + own)
    energy = own - (top + jnp.log(odds) / net.beta)[:, 0]
    return new if clamp is None else jnp.where(clamp, states, new), energy


def _mixed(odds: jax.Array, weight: jax.Array, stored: jax.Array) -> jax.Array:
    """`odds @ stored`. Where each row's odds are all on one pattern, that is a mere look-up."""
    if stored.shape[1] < 256:  # the product is then too cheap to be worth looking
        return matmul(odds, stored)
    largest = odds.max(1, keepdims=True)

    def look_up() -> jax.Array:
        return weight * stored[odds.argmax(1)]

    return lax.cond((weight - largest < 1e-7).all(), look_up, lambda: matmul(odds, stored))


def unit_rows(xp: Any, rows: Any) -> Any:
    return rows / _length(xp, (rows**2).sum(1, keepdims=True))


def _length(xp: Any, squares: Any) -> Any:
    return xp.sqrt(xp.maximum(squares, 1e-30))
