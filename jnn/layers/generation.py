"""Sampling from a language model, one token after another."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Int

from jnn.core.checks import as_key, host_or_traced, is_concrete, known_true, require_count
from jnn.core.memory import bytes_of, require_memory
from jnn.core.randomness import draw_flat
from jnn.layers.activations import Softmax
from jnn.layers.attention import Attention
from jnn.layers.base import Layer, Params, as_arrays, output_of, require_layer
from jnn.layers.containers import Sequential
from jnn.layers.context import Context
from jnn.layers.incremental import advance
from jnn.layers.positions import PositionalEmbedding

_CHUNK = 32  # the tokens of a prompt that are read at once


def generate(
    model: Layer,
    params: Params,
    prompts: Int[ArrayLike, "batch time"] | Sequence[Sequence[int]],
    steps: int,
    *,
    key: Array | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
) -> Int[ArrayLike, "batch steps"]:
    """Continues each prompt, drawing every token from softmax(logits / temperature).

    Attention keeps its keys and values, and a recurrent layer its memory, so each token passes
    through the model once. A layer of your own must be causal, and is run over the whole sequence
    for each token. Beyond the length of its `PositionalEmbedding`, a model reads that many of the
    latest tokens afresh for each new one.

    The loop is one compiled call. It serves every prompt, `steps` and temperature for which the
    total length rounds up to the same power of two.

    Args:
        model: From tokens of shape (batch, time) to the logits of each next token.
        params: Its parameters, from `init` or from a run.
        prompts: An array of tokens, or lists of them that may differ in length.
        steps: The number of new tokens for each prompt.
        key: For the random draws.
        temperature: 0 always takes the likeliest token, and needs no key.
        top_k: Draw only among so many likeliest tokens (Fan, Lewis and Dauphin 2018).

    Returns:
        The new tokens, without the prompts. Logits that are NaN are an error or, under `jit`, −1.

    >>> import jnn
    >>> counter = {"embedding": np.roll(np.eye(5), 1, axis=1)}
    >>> generate(jnn.Embedding(5, 5), counter, [[0], [1, 2]], 4, temperature=0).tolist()
    [[1, 2, 3, 4], [3, 4, 0, 1]]
    """
    require_layer("model", model)
    require_count("steps", steps)
    if np.ndim(temperature) or (is_concrete(temperature) and not 0 <= temperature < np.inf):
        raise ValueError(f"temperature must be one finite number from 0 up, not {temperature}")
    if top_k is not None:
        require_count("top_k", top_k)
    is_greedy = key is None and known_true(temperature == 0)
    key = None if is_greedy else as_key(key, "generate, unless temperature=0,")
    prompts, lengths = _rectangular(prompts)
    model.check_input(prompts)

    batch, total = len(prompts), prompts.shape[1] + int(steps)
    size = max(_CHUNK, 1 << (total - 1).bit_length())
    require_memory(8 * batch * size, f"{batch:,} sequences of {total:,} tokens", "ask for fewer")
    xp, (prompts,) = host_or_traced(prompts)
    tokens = xp.pad(prompts.astype("int32"), ((0, 0), (0, size - prompts.shape[1])))
    temperature = np.float32(temperature) if is_concrete(temperature) else temperature  # type: ignore[assignment]
    tokens = _completed(model, params, tokens, lengths, np.int32(total), key, temperature, top_k)

    xp, (tokens,) = host_or_traced(tokens)
    new = xp.take_along_axis(tokens, lengths[:, None] + np.arange(steps)[None], 1)
    if known_true((new < 0).any()):
        raise ValueError(
            "the model gave logits that are NaN; check that its parameters are finite, and that "
            "it has an embedding for every token that it gives a logit"
        )
    return new


@partial(jax.jit, static_argnames="top_k")
def _completed(
    model: Layer,
    params: Params,
    tokens: Array,
    lengths: Array,
    total: Array,
    key: Array | None,
    temperature: Array,
    top_k: int | None,
) -> Array:
    """`tokens`, drawn from each row's place in `lengths` up to `total`."""
    _require_language_model(model)  # while tracing, so a warm call pays nothing for it
    capacity = _capacity(model, tokens.shape[1])
    chunk = min(_CHUNK, capacity)

    def read(tokens: Array, cache: Any, start: Array, count: int) -> tuple[Array, Any]:
        x = lax.dynamic_slice_in_dim(tokens, start, count, 1)
        return advance(model, params, x, cache, start, capacity)

    def write(tokens: Array, place: Array, logits: Array) -> Array:
        own_key = None if key is None else jax.random.fold_in(key, place)
        token = _draw(logits[:, -1], own_key, temperature, top_k)
        return tokens.at[:, place].set(jnp.where(place < lengths, tokens[:, place], token))

    def prompt_chunk(number: Array, cache: Any) -> Any:
        return read(tokens, cache, number * chunk, chunk)[1]

    def next_token(place: Array, loop: tuple[Array, Any]) -> tuple[Array, Any]:
        logits, cache = read(*loop, place - 1, 1)
        return write(loop[0], place, logits), cache

    def next_from_window(place: Array, tokens: Array) -> Array:
        window = lax.dynamic_slice_in_dim(tokens, place - capacity, capacity, 1)
        return write(tokens, place, model.forward(params, window, Context())[0])

    chunks = jnp.minimum(lengths.min() - 1, capacity) // chunk
    cache = _blank_cache(model, params, len(tokens), capacity)
    cache = lax.fori_loop(0, chunks, prompt_chunk, cache)
    cached = jnp.minimum(total, capacity + 1)
    tokens, _ = lax.fori_loop(chunks * chunk + 1, cached, next_token, (tokens, cache))
    if capacity < tokens.shape[1]:
        tokens = lax.fori_loop(jnp.maximum(cached, lengths.min()), total, next_from_window, tokens)
    return tokens


def _draw(logits: Array, key: Array | None, temperature: Array, top_k: int | None) -> Array:
    """The largest of logits + temperature · Gumbel noise has the softmax distribution."""
    is_valid = ~jnp.isnan(logits).any(1) & (logits > -jnp.inf).any(1) & (temperature >= 0)
    candidates = None
    if top_k is not None:
        logits, candidates = lax.top_k(logits, min(top_k, logits.shape[1]))
    if key is not None:
        logits = logits + temperature * draw_flat(jax.random.gumbel, key, logits.shape, jnp.float32)
    best = lax.argmax(logits, 1, jnp.int32)
    token = best if candidates is None else candidates[jnp.arange(len(best)), best]
    return jnp.where(is_valid, token, -1)


def _blank_cache(model: Layer, params: Params, batch: int, capacity: int) -> Any:
    tokens = jnp.zeros((batch, capacity), jnp.int32)
    logits = output_of.eval_shape(model, params, tokens, Context())
    if getattr(logits, "shape", ())[:-1] != tokens.shape:
        raise ValueError(
            f"generate needs logits of shape (batch, time, vocabulary), but for tokens of shape "
            f"{tokens.shape} the model gives {jax.tree.map(np.shape, logits)}"
        )
    first = partial(advance, model, params, tokens[:, :1], None, jnp.int32(0), capacity)
    shapes = jax.eval_shape(first)[1]
    what = f"the keys and values of {batch:,} sequences of {capacity:,} tokens"
    require_memory(bytes_of(shapes), what, "give fewer prompts at a time")
    return jax.tree.map(jnp.zeros_like, shapes)


def _capacity(model: Layer, size: int) -> int:
    """The most tokens that the model reads."""
    tables = (layer for layer in model.all_layers() if isinstance(layer, PositionalEmbedding))
    return min([size, *(table.length for table in tables)])


def _rectangular(prompts: Any) -> tuple[Any, np.ndarray]:
    """The prompts with zeros after the shorter ones, and their lengths."""
    lengths = None
    if isinstance(prompts, list | tuple) and prompts and all(np.ndim(row) == 1 for row in prompts):
        lengths = np.array([len(row) for row in prompts], np.int32)
        prompts = np.array([np.pad(row, (0, int(lengths.max()) - len(row))) for row in prompts])
    prompts = as_arrays("prompts", prompts)
    if np.ndim(prompts) != 2:
        raise ValueError(
            f"prompts must have shape (batch, time), not {np.shape(prompts)}; for one, use [prompt]"
        )
    lengths = np.full(len(prompts), prompts.shape[1], np.int32) if lengths is None else lengths
    if not lengths.size or not lengths.all():
        raise ValueError("each prompt needs a token to start from, such as one that marks a start")
    if prompts.dtype.kind not in "iu":
        raise TypeError(f"prompts must be whole numbers, not {prompts.dtype}; use astype(int)")
    return prompts, lengths


def _require_language_model(model: Layer) -> None:
    for layer in model.all_layers():
        if isinstance(layer, Attention) and not layer.causal:
            raise ValueError(f"{layer} looks ahead, so it cannot generate; make it causal=True")
    while isinstance(model, Sequential) and model.layers:
        model = model.layers[-1]
    if isinstance(model, Softmax):
        raise ValueError("generate needs logits; leave out the model's last layer, Softmax()")
