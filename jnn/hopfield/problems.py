"""Optimisation problems as nets, whose energy is the problem's own cost."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jnn.core.checks import host_or_traced
from jnn.hopfield.matrices import as_square, checked_matrix
from jnn.hopfield.nets import Net


def from_qubo(q: Any) -> Net:
    """The net whose energy is xᵀqx, for the bits x = (s + 1)/2. `q` may be triangular or sparse.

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

    `adjacency` is symmetric, and may be sparse, as `jnn.data.read_graph` gives it. No loop is cut.
    """
    edges, _ = _off_and_on_diagonal("adjacency", adjacency)
    return _net("adjacency", -2 * edges, None, -edges.sum() / 4)


def _off_and_on_diagonal(name: str, matrix: Any) -> tuple[Any, Any]:
    matrix = as_square(name, matrix)
    if scipy.sparse.issparse(matrix):
        diagonal = matrix.diagonal().astype(float)
        return matrix - scipy.sparse.diags_array(diagonal), diagonal
    xp, (matrix,) = host_or_traced(matrix)
    matrix = matrix.astype(float)
    return matrix - xp.diag(matrix.diagonal()), matrix.diagonal()


def _net(name: str, four_w: Any, four_bias: Any, offset: Any) -> Net:
    """Four times the weights are whole numbers if the problem's are."""
    couplings = checked_matrix(name, four_w, four_bias)
    changes = {"divisor": 4 * couplings.divisor, "offset": jnp.asarray(offset, np.float32)}
    return Net(dataclasses.replace(couplings, **changes), None, (couplings.size,), None)
