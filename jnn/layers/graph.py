"""Convolution over a graph, on node features of shape (..., nodes, features)."""

import jax.numpy as jnp
from jax import Array, lax

from jnn.layers.base import Params, require_width
from jnn.layers.context import Context, Edges, undirected
from jnn.layers.dense import Dense, add_bias, affine_gradients, bias_gradient


class GraphConv(Dense):
    """Z = ÂXW + b, with Â = D^−½(A + I)D^−½ from the context's edges (Kipf and Welling 2017).

    Backward: Â is symmetric, so Âδ takes δ's place in a dense layer's backward. The
    arguments are those of `Dense`.

    Shapes:
        (..., nodes, inputs) to (..., nodes, features).

    >>> params, edge = {"kernel": jnp.ones((1, 1))}, Context(edges=[[0, 1]])
    >>> GraphConv(1, use_bias=False).apply(params, [[4.0], [0.0]], edge).round(3).tolist()
    [[2.0], [2.0]]
    """

    row_by_row = True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:  # type: ignore[override]
        if context.edges is None:
            raise ValueError(f"{self} needs a graph: pass context=jnn.Context(edges=...)")
        require_width(self, x, len(params["kernel"]))
        edges = undirected(context.edges)
        if edges.nodes_needed > x.shape[-2]:
            raise ValueError(
                f"edges name node {edges.nodes_needed - 1}, but x has {x.shape[-2]} nodes, "
                "counted from 0; a graph needs all its nodes in one batch"
            )
        return add_bias(params, _spread(edges, jnp.matmul(x, params["kernel"]))), (x, edges)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:  # type: ignore[override]
        x, edges = saved
        gathered = _spread(edges, delta)
        d_params = affine_gradients(params, x, gathered) | bias_gradient(params, delta)
        return d_params, gathered @ params["kernel"].T


def _spread(edges: Edges, values: Array) -> Array:
    """Â · values, in time and memory that follow the number of edges."""
    senders, receivers = edges.pairs.ravel(), edges.pairs[:, ::-1].ravel()
    counts = jnp.repeat(edges.counts, 2)
    degrees = jnp.ones(values.shape[-2], jnp.int32).at[receivers].add(counts)
    by_node = jnp.moveaxis(values, -2, 0)
    along_nodes = (-1, *[1] * (values.ndim - 1))
    norm = lax.rsqrt(degrees.astype(values.dtype)).reshape(along_nodes)
    own = norm * by_node
    messages = own.at[senders].get(mode="fill") * counts.reshape(along_nodes)
    return jnp.moveaxis(norm * own.at[receivers].add(messages), 0, -2)
