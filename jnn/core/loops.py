"""A loop that ends early and that `jax.grad` can go through, which `lax.while_loop` cannot."""

import math
from collections.abc import Callable

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap


def bounded_while[State](
    cond: Callable[[State], Array], body: Callable[[State], State], state: State, max_steps: int
) -> State:
    """Repeats `body` while any of the flags `goes_on(state)` is set: `most` times at most.

    It is √most groups of √most turns. Groups after the end are skipped whole, and a gradient
    stores 2√most states. Under `vmap` it runs until all members have ended, so `body` must leave
    alone whatever has no flag set.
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
    """Over mapped axes too, since `vmap` would run both branches of a `cond` on a mapped flag."""
    return flags.any()


@_any.def_vmap
def _(size: int, is_mapped: list[bool], flags: Array) -> tuple[Array, bool]:
    return _any(flags), False
