"""Loops that `jax.lax` lacks: a differentiable `while_loop`, and a map over tiles of rows."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap


def padded_indices(count: int, multiple: int) -> np.ndarray:
    """0 to `count` − 1, with the last repeated until their number is a multiple of `multiple`."""
    return np.minimum(np.arange(count + -count % multiple), count - 1)


def map_tiles[Rows, Result](function: Callable[[Rows], Result], rows: Rows, most: int) -> Result:
    """Applies a batched function to a pytree of rows, in the fewest equal tiles of at most `most`.

    Copies of the last row pad the last tile, so that the function is traced only once.
    """
    count = len(jax.tree.leaves(rows)[0])
    if count <= most:
        return function(rows)
    tiles = math.ceil(count / most)
    places = padded_indices(count, tiles).reshape(tiles, -1)
    results = lax.map(function, jax.tree.map(lambda array: array[places], rows))
    return jax.tree.map(lambda a: a.reshape(places.size, *a.shape[2:])[:count], results)


def bounded_while[State](
    cond: Callable[[State], Array], body: Callable[[State], State], state: State, max_steps: int
) -> State:
    """Repeats `body` while any flag in `cond(state)` is set, for up to about `max_steps` steps.

    The loop is two nested checkpointed scans of ⌈√max_steps⌉ steps each. Outer steps after the end
    are skipped, and a gradient stores 2√max_steps states. It runs until all flags are clear, even
    across `vmap`, so `body` must leave finished elements unchanged, and `cond` must enforce any
    exact limit.
    """
    length = math.isqrt(max_steps - 1) + 1

    def repeated(step: Callable[[State], State]) -> Callable[[State], State]:
        def unless_ended(state: State, _: None) -> tuple[State, None]:
            return lax.cond(_any(cond(state)), step, lambda same: same, state), None

        turn = jax.checkpoint(unless_ended, prevent_cse=False)
        return lambda state: lax.scan(turn, state, length=length)[0]

    return repeated(repeated(body))(state)


@custom_vmap
def _any(flags: Array) -> Array:
    """`flags.any()`, over `vmap`'s axes too: a batched predicate makes `cond` run both branches."""
    return flags.any()


@_any.def_vmap
def _(size: int, is_mapped: list[bool], flags: Array) -> tuple[Array, bool]:
    return _any(flags), False
