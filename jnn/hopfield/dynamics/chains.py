"""Running Markov chains to many measurement points (stops), in bounded memory."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import is_concrete, known_true, real_array
from jnn.core.devices import on_host
from jnn.hopfield.bits import WORD, ceil_div
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, EngineResult, Plan
from jnn.hopfield.nets.base import Couplings

_CHUNK_VALUES = 2**24


def checked_temperatures(name: str, value: ArrayLike) -> AnyArray:
    """Temperatures as float32. Under tracing, an invalid one becomes NaN."""
    array = on_host(real_array(name, value))
    is_valid = (array >= 0) & (array < np.finfo(np.float32).max)
    if known_true(~is_valid.all()):
        raise ValueError(f"{name} must be finite and not negative, not {array}")
    return namespace(array).where(is_valid, array, np.nan).astype(np.float32)


def run_chains[T](
    net: Couplings,
    plan: Plan,
    chains: Chains,
    engine: str,
    mesh: Mesh | None,
    observe: Callable[[T, EngineResult], tuple[T, PyTree]],
    kept: T,
) -> tuple[T, PyTree]:
    """Advances the chains through the plan's stops in chunks, and calls `observe` on each chunk.

    `observe(carry, result)` returns a new carry, and measurements of shape (chains, stops, ...), as
    the body of a `scan` does. This returns the last carry and all the measurements. The last chunk
    is padded by repeating the last stop.
    """
    count = len(plan.stops)
    # Beside its words, a packed state needs room for its energy and for temporary arrays.
    width = 4 * (net.size // WORD + 4) if plan.packs_states else net.size
    calls = ceil_div(count, max(1, _CHUNK_VALUES // max(1, len(chains.states) * width)))
    stops = np.pad(plan.stops, (0, -count % calls), "edge").reshape(calls, -1)
    spans = np.append(np.int32(plan.first_sweep), stops[:-1, -1]), stops

    def one_call(
        carry: tuple[PyTree, T], span: tuple[AnyArray, AnyArray]
    ) -> tuple[tuple[PyTree, T], PyTree]:
        own_plan = dataclasses.replace(plan, first_sweep=span[0], stops=span[1])
        result = advance(net, own_plan, chains._replace(**carry[0]), engine, mesh)
        kept, seen = observe(carry[1], result)
        return ({"states": result.last_states(net.size), "swaps": result.swaps}, kept), seen

    carry = {"states": chains.states, "swaps": chains.swaps}, kept
    if calls > 1 and not is_concrete(net, plan, chains):
        carry, stacked = jax.lax.scan(one_call, carry, spans)
        seen = jax.tree.map(lambda parts: jnp.concatenate(parts, 1), stacked)
    else:
        parts = []
        for span in zip(*spans, strict=True):
            carry, part = one_call(carry, span)
            parts.append(part)
        seen = jax.tree.map(lambda *arrays: namespace(*arrays).concatenate(arrays, 1), *parts)
    return carry[1], jax.tree.map(lambda array: array[:, :count], seen)
