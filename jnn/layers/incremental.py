"""Running a causal model on the next steps of a sequence, without going over the earlier ones."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jnn.layers.activations import Activation, Softmax
from jnn.layers.attention import Attention, HopfieldLookup
from jnn.layers.base import Layer, Params
from jnn.layers.containers import Frozen, Residual, Sequential
from jnn.layers.context import Context
from jnn.layers.dense import Dense, Embedding, RadialBasis
from jnn.layers.dropout import Dropout
from jnn.layers.normalization import BatchNorm, LayerNorm, LocalResponseNorm
from jnn.layers.positions import PositionalEmbedding, SinusoidalEmbedding
from jnn.layers.recurrent import GRU, LSTM, RNN

_STEP_BY_STEP = (
    *(Activation, Softmax, Dense, Embedding, RadialBasis, HopfieldLookup),
    *(BatchNorm, LayerNorm, LocalResponseNorm, Dropout),
)


def advance(
    layer: Any, params: Params, x: Array, cache: Any, start: Array, capacity: int
) -> tuple[Array, Any]:
    """The layer's outputs for the steps `x`, and its cache after them.

    Args:
        cache: What the layer keeps of the steps before `start`. None stands for all zeros.
        capacity: The most steps that the sequence will have.
    """

    def runs_as(*classes: type[Layer]) -> bool:
        # A subclass with another forward pass may look along the sequence in its own way.
        return any(type(layer).forward is cls.forward for cls in classes)

    def inner(name: str, x: Array) -> tuple[Array, Any]:
        own = None if cache is None else cache[name]
        return advance(layer.children()[name], params.get(name, {}), x, own, start, capacity)

    if runs_as(Sequential):
        caches = {}
        for name in layer.children():
            x, caches[name] = inner(name, x)
        return x, caches
    if runs_as(Residual):
        (change, body), (same, shortcut) = inner("body", x), inner("shortcut", x)
        return change + same, {"body": body, "shortcut": shortcut}
    if runs_as(Frozen):
        return advance(layer.layer, params, x, cache, start, capacity)
    if runs_as(*_STEP_BY_STEP):
        return layer.forward(params, x, Context())[0], None
    if runs_as(PositionalEmbedding, SinusoidalEmbedding):
        return layer.at(params, x, start + jnp.arange(x.shape[1])[None]), None
    if runs_as(Attention):
        return layer.continued(params, x, cache, start, capacity)
    if runs_as(RNN, LSTM, GRU):
        return layer.unrolled(params, x, None, cache)[:2]
    return _from_the_start(layer, params, x, cache, start, capacity)


def _from_the_start(
    layer: Layer, params: Params, x: Array, seen: Array | None, start: Array, capacity: int
) -> tuple[Array, Array]:
    """A layer of unknown workings keeps all its inputs, and runs over them again."""
    seen = jnp.zeros((len(x), capacity, *x.shape[2:]), x.dtype) if seen is None else seen
    seen = lax.dynamic_update_slice_in_dim(seen, x, start, 1)
    mask = jnp.broadcast_to(jnp.arange(capacity) < start + x.shape[1], seen.shape[:2])
    outputs = layer.forward(params, seen, Context(mask=mask))[0]
    return lax.dynamic_slice_in_dim(outputs, start, x.shape[1], 1), seen
