"""The preconditioner of logistic regression: coordinates in which its Hessian is near I.

Parameters have shape (outputs, features + 1), with the bias last. The Hessian's block for one
output is I + Σ curvature · xxᵀ over the rows, where curvature = cost · p(1 − p).
"""

from typing import NamedTuple

import numpy as np
from jax import lax

from jnn.classic.linalg import cholesky, invert_triangular
from jnn.classic.moments import scatter
from jnn.core.arrays import AnyArray, namespace

_MAX_FEATURES = 2048
"""With more features, the preconditioner is diagonal."""
_MAX_BLOCK_VALUES = 2**26
_MIN_RELATIVE_CURVATURE = 0.3
"""NumPy leaves rows with less than this share of the mean curvature out of a class's block."""


class Whitening(NamedTuple):
    """A linear map from whitened coordinates to parameters."""

    factor: AnyArray
    """F with FFᵀ = Hessian⁻¹: a diagonal, a matrix for all outputs, or a matrix for each."""
    centre: AnyArray
    """The mean row, weighted by curvature, which decouples the bias: (1 or outputs, features)."""
    root: AnyArray
    """The root of the bias's curvature, of shape (1 or outputs, 1)."""

    def expand(self, move: AnyArray) -> AnyArray:
        """Maps a move in whitened coordinates to a move of the parameters."""
        xp, weights = namespace(move), _times(move[:, :-1], self.factor, transpose=True)
        bias = move[:, -1:] / self.root - xp.vecdot(weights, self.centre)[:, None]
        return self._without_common_part(xp.concatenate([weights, bias], 1))

    def contract(self, gradient: AnyArray) -> AnyArray:
        """The transpose of `expand`, which maps gradients."""
        gradient = self._without_common_part(gradient)
        weights = _times(gradient[:, :-1] - gradient[:, -1:] * self.centre, self.factor)
        return namespace(gradient).concatenate([weights, gradient[:, -1:] / self.root], 1)

    def _without_common_part(self, params: AnyArray) -> AnyArray:
        """The softmax ignores what all classes share, so at the optimum that is 0."""
        if len(self.root) == 1:  # then no step has such a part
            return params
        return params - params.sum(0, keepdims=True) / len(params)


def shared_whitening(x: AnyArray, curvatures: AnyArray) -> Whitening:
    """Whitens the mean of the outputs' blocks. `curvatures` has shape (outputs, rows)."""
    factor, centre, root = _whiten(x, curvatures.mean(0))
    return Whitening(factor, centre[None], root[None])


def whitening_by_class(x: AnyArray, curvatures: AnyArray) -> Whitening:
    """Whitens each class's own block, which takes up to ten times fewer steps."""
    if namespace(x) is not np:
        return Whitening(*lax.map(lambda curvature: _whiten(x, curvature), curvatures))
    kept = ~(curvatures < _MIN_RELATIVE_CURVATURE * curvatures.mean(1, keepdims=True))
    blocks = (_whiten(x[rows], own[rows]) for own, rows in zip(curvatures, kept, strict=True))
    return Whitening(*map(np.stack, zip(*blocks, strict=True)))


def is_worth_whitening_by_class(rows: int, features: int, outputs: int) -> bool:
    """Whether the factors fit in memory, and cost no more than the steps that they save."""
    fits = features <= _MAX_FEATURES and outputs * features**2 <= _MAX_BLOCK_VALUES
    return outputs > 1 and fits and features**2 <= 200 * rows


def _whiten(x: AnyArray, curvature: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    xp, total = namespace(x), curvature.sum(keepdims=True)
    centre = xp.einsum("i,ij->j", curvature, x) / total
    if x.shape[1] > _MAX_FEATURES:
        hessian = 1 + curvature @ (x - centre[None]) ** 2
        factor = hessian**-0.5
    else:
        hessian, _ = scatter(x, centre, curvature)
        # The second term keeps rounding from making collinear features indefinite.
        hessian += xp.diag(1 + 100 * xp.finfo(x.dtype).eps * hessian.diagonal())
        factor = invert_triangular(cholesky(hessian))
    # After an overflow the factor would be 0, which would look like convergence.
    return xp.where(xp.isfinite(hessian).all(), factor, xp.nan), centre, xp.sqrt(total)


def _times(rows: AnyArray, factor: AnyArray, transpose: bool = False) -> AnyArray:
    if factor.ndim == 1:
        return rows * factor[None]
    factor = factor.mT if transpose else factor
    return rows @ factor if factor.ndim == 2 else (rows[:, None] @ factor)[:, 0]
