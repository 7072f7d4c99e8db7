"""Working through the rows of a batch a tile at a time, so that the work stays in cache."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jnn.hopfield.bits import ceil_div

T = TypeVar("T")


def even_tile(count: int, most: int) -> int:
    """The size of the fewest equal tiles of at most `most` rows."""
    return ceil_div(max(1, count), ceil_div(max(1, count), most))


def over_tiles(function: Callable[[Any], Any], rows: Any, tile: int) -> Any:
    """`function` of all the rows, which it is given `tile` at a time."""
    count = len(jax.tree.leaves(rows)[0])

    def tiled(array: jax.Array) -> jax.Array:
        spare = [(0, -count % tile)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, spare).reshape(ceil_div(count, tile), tile, *array.shape[1:])

    results = lax.map(function, jax.tree.map(tiled, rows))
    return jax.tree.map(lambda a: a.reshape(len(a) * tile, *a.shape[2:])[:count], results)


def over_chosen(
    function: Callable[[T, Any], T], rows: T, fixed: Any, chosen: Bool[Array, " batch"], tile: int
) -> T:
    """`rows`, with the chosen ones replaced by `function(rows, fixed)`. The others cost nothing."""
    count = len(chosen)
    (queue,) = jnp.nonzero(chosen, size=count + -count % tile, fill_value=count)

    def one_tile(index: jax.Array, rows: T) -> T:
        places = lax.dynamic_slice_in_dim(queue, index * tile, tile)
        new = function(*jax.tree.map(lambda a: a.at[places].get(mode="clip"), (rows, fixed)))
        return jax.tree.map(lambda a, b: a.at[places].set(b, mode="drop"), rows, new)

    return lax.fori_loop(0, (chosen.sum() + tile - 1) // tile, one_tile, rows)
