"""Attention, and the modern Hopfield lookup that is the same computation."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jnn.core.checks import require_count
from jnn.layers.base import Layer, Params, require_axes, require_width
from jnn.layers.context import Context, sequence_mask
from jnn.layers.dense import affine, affine_gradients, as_rows
from jnn.layers.initializers import Initializer, affine_params, sampler

_INPUTS = ("query", "key", "value")
_BLOCK_STEPS, _MOST_BLOCKS = 128, 4  # each block of causal attention adds to the time to compile


def attend(
    q: Array, k: Array, v: Array, beta: float, allowed: Array | None = None
) -> tuple[Array, tuple]:
    """Y = PV with P = softmax(β QKᵀ), over the last two axes."""
    scores = _product(beta * q, k.mT)
    if allowed is not None:
        scores = jnp.where(allowed, scores, jnp.finfo(scores.dtype).min)
    # P = E/Z is never formed: dividing Y instead spares passes over the largest array.
    e = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    wide = jnp.float32 if e.dtype == jnp.float16 else None  # whose range the sums could exceed
    z = e.sum(-1, wide, keepdims=True)
    y = (_product(e, v, wide) / z).astype(jnp.result_type(e, v))
    return y, (q, k, v, e, z, y, allowed)


def _product(a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
    """`a @ b`. For one query a head, as in `generate`, a sum is quicker than many thin products."""
    if a.ndim > 2 and a.shape[-2] == 1:
        return (a.mT * b).sum(-2, dtype, keepdims=True)
    return jnp.matmul(a, b, preferred_element_type=dtype)


def attend_backward(saved: tuple, beta: float, delta: Array) -> tuple[Array, Array, Array]:
    """With S = P ⊙ (δVᵀ − Σ δ ⊙ Y): ∂Q = βSK, ∂K = βSᵀQ and ∂V = Pᵀδ."""
    q, k, v, e, z, y, allowed = saved
    delta = (delta / z).astype(delta.dtype)
    d_scores = e * (delta @ v.mT - (delta * y).sum(-1, keepdims=True))
    if allowed is not None:
        d_scores = jnp.where(allowed, d_scores, 0)
    return beta * (d_scores @ k), beta * (q.mT @ d_scores).mT, (delta.mT @ e).mT


class Attention(Layer):
    """Multi-head self-attention on (batch, time, features) (Vaswani et al. 2017).

    Each head is softmax(QKᵀ/√d) V, where Q, K and V are dense maps of the input, and a fourth
    map joins the heads. No step attends to padding or, if `causal`, to a later step.

    Args:
        heads: Their number.
        causal: Whether each step sees only itself and earlier steps.
        head_features: d; by default the input's features divided among the heads.
        initializer: Of the four kernels.

    Shapes:
        (batch, time, features) to the same.

    >>> Attention(2).init(jax.random.key(0), jnp.ones((1, 5, 8)))["query"]["kernel"].shape
    (8, 2, 4)
    """

    heads: int
    causal: bool = False
    head_features: int | None = None
    initializer: Initializer = "lecun"
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("heads", self.heads)
        if self.head_features is not None:
            require_count("head_features", self.head_features)
        sampler(self.initializer)

    def init(self, key: Array, x: Array) -> Params:
        require_axes(self, x, "batch", "time", "features")
        width = x.shape[-1]
        if self.head_features is None and width % self.heads:
            raise ValueError(
                f"heads={self.heads} must divide {width} features; or set head_features"
            )
        split = (self.heads, self.head_features or width // self.heads)
        inner, (out_key, *keys) = split[0] * split[1], jax.random.split(key, 4)
        out = affine_params(out_key, (inner, width), self.initializer)
        params = {"out": out | {"kernel": out["kernel"].reshape(*split, width)}}
        for name, own_key in zip(_INPUTS, keys, strict=True):
            flat = affine_params(own_key, (width, inner), self.initializer)
            params[name] = jax.tree.map(lambda a: a.reshape(*a.shape[:-1], *split), flat)
        return params

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        require_axes(self, x, "batch", "time", "features")
        require_width(self, x, len(params["query"]["kernel"]))
        mask = sequence_mask(context, x)
        maps = _as_dense(params)
        q, k, v = (self._split(affine(maps[name], x)) for name in _INPUTS)
        blocks, saved = [], []
        for start, end in self._blocks(x.shape[1]):
            allowed = None if mask is None else mask[:, None, None, :end]
            if self.causal:
                earlier = jnp.tri(end - start, end, start, bool)[None, None]
                allowed = earlier if allowed is None else allowed & earlier
            own = q[:, :, start:end], k[:, :, :end], v[:, :, :end]
            heads, needed = attend(*own, q.shape[-1] ** -0.5, allowed)
            blocks.append(heads)
            saved.append(needed)
        joined = _join(jnp.concatenate(blocks, 2))
        return affine(maps["out"], joined), (x, joined, saved)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, joined, attended = saved
        maps = _as_dense(params)
        d_maps = {"out": affine_gradients(maps["out"], joined, delta)}
        d_heads = self._split(delta @ maps["out"]["kernel"].T)
        by_block = (
            attend_backward(needed, d_heads.shape[-1] ** -0.5, d_heads[:, :, start:end])
            for needed, (start, end) in zip(attended, self._blocks(x.shape[1]), strict=True)
        )
        d_q, d_k, d_v = zip(*by_block, strict=True)
        d_qkv = jnp.concatenate(d_q, 2), _sum_of_prefixes(d_k), _sum_of_prefixes(d_v)
        d_input = jnp.zeros(x.shape, delta.dtype)
        for name, d_projection in zip(_INPUTS, map(_join, d_qkv), strict=True):
            d_maps[name] = affine_gradients(maps[name], x, d_projection)
            d_input += d_projection @ maps[name]["kernel"].T
        return jax.tree.map(lambda d, p: d.reshape(p.shape), d_maps, params), d_input

    def continued(
        self, params: Params, x: Array, cache: tuple | None, start: Array, capacity: int
    ) -> tuple[Array, tuple]:
        """Attends causally from some new steps, with a cache of the earlier keys and values.

        Args:
            params: The layer's parameters.
            x: The new steps, of shape (batch, steps, features).
            cache: What the last call returned, or None at the start.
            start: The position of the first new step.
            capacity: The most steps that the sequence will have.

        Returns:
            The outputs for the new steps, and the cache with their keys and values added.
        """
        maps = _as_dense(params)
        q, k, v = (self._split(affine(maps[name], x)) for name in _INPUTS)
        if cache is None:
            blank = jnp.zeros((*k.shape[:2], capacity, k.shape[3]), k.dtype)
            cache = blank.mT, blank
        keys = lax.dynamic_update_slice_in_dim(cache[0], k.mT, start, 3)
        values = lax.dynamic_update_slice_in_dim(cache[1], v, start, 2)
        keys, values = lax.optimization_barrier((keys, values))  # or XLA copies both at each step
        earlier = jnp.arange(capacity)[None] <= start + jnp.arange(x.shape[1])[:, None]
        heads, _ = attend(q, keys.mT, values, q.shape[-1] ** -0.5, earlier[None, None])
        return affine(maps["out"], _join(heads)), (keys, values)

    def _blocks(self, steps: int) -> list[tuple[int, int]]:
        """Ranges of queries. Causal ones need no key past their end, which spares up to 3/8."""
        count = max(1, min(_MOST_BLOCKS, steps // _BLOCK_STEPS)) if self.causal else 1
        return list(itertools.pairwise(steps * i // count for i in range(count + 1)))

    def _split(self, joined: Array) -> Array:
        return joined.reshape(*joined.shape[:2], self.heads, -1).swapaxes(1, 2)


def _sum_of_prefixes(parts: tuple[Array, ...]) -> Array:
    """Of arrays that cover more and more steps from the first."""
    *shorter, whole = parts
    for part in shorter:
        whole += jnp.pad(part, ((0, 0), (0, 0), (0, whole.shape[2] - part.shape[2]), (0, 0)))
    return whole


def _join(heads: Array) -> Array:
    return heads.swapaxes(1, 2).reshape(len(heads), heads.shape[2], -1)


def _as_dense(params: Params) -> Params:
    """The four maps as plain matrices. They are stored with an axis of heads, as in Flax."""
    return {
        name: {"kernel": own["kernel"].reshape(-1, own["bias"].size), "bias": own["bias"].ravel()}
        for name, own in params.items()
    }


class HopfieldLookup(Layer):
    """y = softmax(β xΞᵀ) Ξ: one update of a modern Hopfield net (Ramsauer et al. 2021).

    It is attention in which the learned patterns Ξ are both the keys and the values, so
    ∂Ξ = ∂K + ∂V.

    Args:
        patterns: Their number.
        beta: The inverse temperature β; by default 1/√features.

    Shapes:
        (batch, ..., features) to the same.

    >>> stored = {"patterns": jnp.array([[1.0, 1.0], [1.0, -1.0]])}
    >>> HopfieldLookup(2, beta=50.0).apply(stored, [[0.9, -0.4]]).tolist()
    [[1.0, -1.0]]
    """

    patterns: int
    beta: float | None = None
    penalised = ()
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("patterns", self.patterns)

    def init(self, key: Array, x: Array) -> Params:
        return {"patterns": jax.random.normal(key, (self.patterns, x.shape[-1]), jnp.float32)}

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        stored = params["patterns"]
        require_width(self, x, stored.shape[1])
        y, saved = attend(as_rows(x), stored, stored, self._beta(x))
        return y.reshape(x.shape), saved

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        d_input, d_keys, d_values = attend_backward(saved, self._beta(delta), as_rows(delta))
        return {"patterns": d_keys + d_values}, d_input.reshape(delta.shape)

    def _beta(self, x: Array) -> float:
        return x.shape[-1] ** -0.5 if self.beta is None else self.beta
