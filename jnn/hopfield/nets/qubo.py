"""Optimisation problems as nets, whose energy is the problem's own cost."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jnn.core.checks import host_or_traced
from jnn.core.devices import on_device
from jnn.hopfield.exact import as_pair
from jnn.hopfield.nets.base import Net
from jnn.hopfield.nets.from_weights import as_square, checked_matrix


def from_qubo(q: Any) -> Net:
    """The net whose energy is xᵀqx, for the bits x = (s + 1)/2.

    Args:
        q: A square matrix, which may be triangular or sparse.

    Returns:
        The net, for `anneal`.

    >>> from jnn.hopfield import energy
    >>> energy(from_qubo([[-1, 3], [0, -2]]), [[-1, -1], [1, -1], [-1, 1], [1, 1]]).tolist()
    [0.0, -1.0, -2.0, 0.0]
    """
    pairs, diagonal = _off_and_on_diagonal("q", q)
    pairs = pairs + pairs.T
    offset = pairs.sum() / 8 + diagonal.sum() / 2
    return _net("q", -pairs, -pairs.sum(1) - 2 * diagonal, offset)


def from_max_cut(adjacency: Any) -> Net:
    """The net whose energy is minus the weight of the edges between its +1 and its −1 units.

    Args:
        adjacency: Symmetric, and perhaps sparse, as `jnn.data.read_graph` gives it. No loop is cut.

    Returns:
        The net, for `anneal`.

    >>> from jnn.hopfield import energy
    >>> float(energy(from_max_cut([[0, 3], [3, 0]]), [1, -1]))
    -3.0
    """
    edges, _ = _off_and_on_diagonal("adjacency", adjacency)
    return _net("adjacency", -2 * edges, None, -edges.sum() / 4)


def _off_and_on_diagonal(name: str, matrix: Any) -> tuple[Any, Any]:
    matrix = as_square(name, matrix)
    if scipy.sparse.issparse(matrix):
        diagonal = matrix.diagonal().astype(float)
        return matrix.astype(float) - scipy.sparse.diags_array(diagonal), diagonal
    xp, (matrix,) = host_or_traced(matrix)
    matrix = matrix.astype(float)
    return matrix - xp.diag(matrix.diagonal()), matrix.diagonal()


def _net(name: str, four_w: Any, four_bias: Any, offset: Any) -> Net:
    """Four times the weights are whole numbers if the problem's are."""
    couplings = checked_matrix(name, four_w, four_bias)
    xp, (divisor, offset) = host_or_traced(couplings.divisor, offset)
    constant = 8 * divisor * offset
    pair = as_pair(constant) if xp is np else jnp.stack([constant, 0]).astype(jnp.float32)
    couplings = dataclasses.replace(couplings, divisor=on_device(4 * divisor), constant=pair)
    return Net(couplings, None, (couplings.size,), None)
