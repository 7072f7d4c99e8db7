"""What layers may need besides their input."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree

from jnn.core.checks import as_key, host_or_traced, is_concrete, real_array, require_choice
from jnn.core.pytrees import Record, static


class Edges(Record):
    """An undirected graph. `counts` is False for loops and for edges listed before."""

    pairs: Int[Array, "edges 2"]
    counts: Bool[Array, " edges"]
    nodes_needed: int = static()


class Context(Record):
    """Passed to every layer's `forward`.

    >>> sampling = Context(key=jax.random.key(0), batch_statistics=False)  # Monte Carlo dropout
    >>> sampling.uses_batch_statistics, Context(key=sampling.key).uses_batch_statistics
    (False, True)
    """

    key: jax.Array | None = None
    """Makes it a training pass: dropout is on, and `BatchNorm` uses the batch's statistics."""
    edges: PyTree[Int[ArrayLike, "..."]] = None
    """For graph layers: (edges, 2) node indices. Direction and repeats are ignored."""
    mask: PyTree[Bool[ArrayLike, "batch time"]] = None
    """(batch, time), False for padding, which sequence layers, losses and metrics leave out."""
    batch_statistics: bool | None = static(default=None)
    """Whether `BatchNorm` uses the batch's statistics, if that should not follow from `key`."""

    @property
    def uses_batch_statistics(self) -> bool:
        """Whether `BatchNorm` normalises by the batch, and not by its running averages."""
        return self.key is not None if self.batch_statistics is None else self.batch_statistics

    def with_running_statistics(self) -> Self:
        """The same, for a pass in which no example may depend on the others in its batch."""
        return dataclasses.replace(self, batch_statistics=False)

    def for_child(self, index: int | jax.Array) -> Self:
        """The same, with a key of its own for the `index`th inner layer."""
        if self.key is None:
            return self
        return dataclasses.replace(self, key=jax.random.fold_in(self.key, index))


_EMPTY = Context()
SHAPES_ONLY = Context(edges=np.zeros((0, 2), np.int32))
"""For passes made only to learn shapes, which need no real graph."""


def prepared(context: Context | None) -> Context:
    """`context`, checked, and with work done that need not be repeated at every step."""
    if context is None:
        return _EMPTY
    if not isinstance(context, Context):
        raise TypeError(f"context must be a jnn.Context(key=, edges=, mask=), not {context!r}")
    require_choice("batch_statistics", context.batch_statistics, (None, True, False))
    return Context(
        None if context.key is None else as_key(context.key, "Context"),
        None if context.edges is None else undirected(context.edges),
        None if context.mask is None else real_array("mask", context.mask),
        None if context.batch_statistics is None else bool(context.batch_statistics),
    )


def undirected(edges: Any) -> Edges:
    if isinstance(edges, Edges):
        return edges
    edges = real_array("edges", edges)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
        raise ValueError(
            f"edges must be whole numbers of shape (edges, 2), not {edges.dtype} of {edges.shape}; "
            "transpose a (2, edges) list"
        )
    xp, (edges,) = host_or_traced(edges)
    known = is_concrete(edges) and edges.size
    if known and edges.min() < 0:
        raise ValueError(f"edges must count nodes from 0, but hold {edges.min()}")
    pairs = xp.sort(edges, axis=1).astype("int32")
    pairs = pairs[xp.lexsort(pairs.T)]
    is_new = (pairs != xp.roll(pairs, 1, 0)).any(1) | (xp.arange(len(pairs)) == 0)
    return Edges(pairs, is_new & (pairs[:, 0] != pairs[:, 1]), int(edges.max()) + 1 if known else 0)


def without_padded_nan(x: Any, mask: Any) -> Any:
    """`x` with 0 for NaN at padded steps, since a zero δ times NaN would spoil the gradients."""

    def cleaned(leaf: Any) -> Any:
        if leaf.shape[:2] != mask.shape or not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        is_real = jnp.expand_dims(mask != 0, range(2, leaf.ndim))
        return jnp.where(is_real | jnp.isfinite(leaf), leaf, 0)

    return x if mask is None else jax.tree.map(cleaned, x)


def sequence_mask(context: Context, x: jax.Array) -> jax.Array | None:
    if context.mask is not None and context.mask.shape != x.shape[:2]:
        raise ValueError(
            f"mask must have shape (batch, time) = {x.shape[:2]}, not {context.mask.shape}"
        )
    return None if context.mask is None else context.mask != 0
