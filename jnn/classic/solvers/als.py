"""Alternating least squares (ALS) on the observed entries of a matrix, in NumPy or JAX.

Without a fixed penalty it is variational Bayes (Lim and Teh 2007; Ilin and Raiko 2010). Every
factor and bias then has a posterior variance, which enters the other side's regressions. The noise
and the priors are re-estimated in each epoch, and unneeded factors shrink to zero.

Values are standardised, so the constants below are relative to a variance of 1.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jnn.classic.backend import while_loop
from jnn.classic.linalg import batched_solver
from jnn.classic.solvers.entries import Entries
from jnn.core.arrays import AnyArray, namespace

_INITIAL_PRIOR, _INITIAL_NOISE = 0.1, 0.03
_MIN_PRIOR, _MIN_NOISE = 1e-6, 1e-6
_MIN_RELATIVE_PENALTY = 1e-6
_PRIOR_FLOOR_EPOCHS = 35
_MIN_EPOCHS = 8
"""Before this, the error can stall while the estimate of the noise is still rising."""


class Posterior(NamedTuple):
    """The rows' parameters, or the columns'. The last axis is the factors, then the bias."""

    means: AnyArray
    variances: AnyArray
    prior: AnyArray
    """The prior variance of each factor and of the bias, shared by all rows or columns."""


class State(NamedTuple):
    """Everything that is needed to continue a fit."""

    rows: Posterior
    columns: Posterior
    offset: Any
    noise: Any
    """The variance of an entry about its prediction."""
    epochs: Any
    """The total so far, including earlier fits that this one continues."""


def initial_state(column_factors: np.ndarray, rows: int) -> State:
    """Starts from standard normal factors for the columns, and zeros for the rest."""

    def side(means: np.ndarray) -> Posterior:
        return Posterior(means, np.zeros_like(means), np.full_like(means[0], _INITIAL_PRIOR))

    columns = np.pad(0.3 * column_factors, ((0, 0), (0, 1)))
    sides = side(np.zeros((rows, columns.shape[1]), np.float32)), side(columns)
    return State(*sides, np.float32(0), np.float32(_INITIAL_NOISE), np.int32(0))


@partial(jax.jit, static_argnames="max_epochs")
def alternate(
    start: State, by_row: Entries, by_column: Entries, fold: int, l2: float | None, max_epochs: int
) -> tuple[State, AnyArray, Any, Any]:
    """Fits the entries that are not in `fold`.

    Returns:
        The state, the RMSE after each epoch, the number of epochs, and whether it converged.
    """
    xp = namespace(start.rows.means)
    (by_row, count), (by_column, _) = by_row.without(fold), by_column.without(fold)
    count = count.astype(xp.float32)

    def epoch(loop: tuple) -> tuple:
        (rows, columns, offset, noise, epochs), errors, done = loop
        rows, *_ = _solve_side(by_row, rows, columns, offset, noise, l2)
        columns, error, expected_error = _solve_side(by_column, columns, rows, offset, noise, l2)
        if l2 is None:
            # The noise at most doubles, or a poor early fit would prune the factors permanently.
            noise = xp.minimum(xp.maximum(expected_error / count, _MIN_NOISE), 2 * noise)
            rows, columns, offset = _canonical_form(rows, columns, offset)
            is_early = epochs < _PRIOR_FLOOR_EPOCHS
            rows, columns = (_with_prior_floor(side, is_early) for side in (rows, columns))
        errors = xp.where(xp.arange(max_epochs) == done, xp.sqrt(error / count), errors)
        return State(rows, columns, offset, noise, epochs + 1), errors, done + 1

    def has_converged(state: State, errors: AnyArray, done: Any) -> Any:
        recent = errors[(done - 1 - xp.arange(3)) % max_epochs] ** 2
        is_flat = recent.max() - recent.min() < 2e-3 * recent[0] + 1e-7  # float32's rounding
        return is_flat & (done >= 3) & (state.epochs >= _MIN_EPOCHS)

    state, errors, done = while_loop(
        lambda loop: (loop[2] < max_epochs) & ~has_converged(*loop),
        epoch,
        (start, xp.zeros(max_epochs, xp.float32), xp.int32(0)),
    )
    return state, errors, done, has_converged(state, errors, done)


def _solve_side(
    entries: Entries, own: Posterior, other: Posterior, offset: Any, noise: Any, l2: float | None
) -> tuple[Posterior, Any, Any]:
    """Solves a ridge regression for each row (or column), on the other side's factors and a 1.

    Returns:
        The new posterior, the sum of squared errors, and that sum's posterior expectation.
    """
    xp, (count, width) = namespace(own.means), own.means.shape
    is_bias = _is_bias(own)
    design, shifts = xp.where(is_bias[None], 1, other.means), other.means[:, -1] + offset
    gram, correlations, squares, uncertainty = entries.sums(design, shifts, other.variances)
    uncertainty = uncertainty if l2 is None else xp.zeros_like(own.means)
    # Uncertainty in the other side's factors acts as a penalty. In its biases it only adds noise.
    bias_uncertainty, uncertainty = uncertainty[:, -1].sum(), uncertainty * ~is_bias[None]
    ridge = noise / own.prior if l2 is None else xp.full(width, l2, gram.dtype)
    means, penalties = _ridge_regressions(gram, correlations, uncertainty + ridge[None])

    explained = (means * (correlations + penalties * means)).sum(1)
    error = xp.maximum(squares - explained, 0).sum()
    diagonal = gram.diagonal(axis1=1, axis2=2)
    precisions, squared = diagonal + penalties, means**2
    freedom = ((diagonal + uncertainty) / precisions).sum(0)
    expected_error = (
        error + (uncertainty * squared).sum() + bias_uncertainty + noise * freedom.sum()
    )
    variances, norms = noise / precisions, squared.sum(0)
    # MacKay's (1992) update of a prior converges faster than EM's, but it would prune factors
    # before they have found their direction. So only the bias uses it.
    by_em = (norms + variances.sum(0)) / count
    by_mackay = xp.maximum(norms / (freedom + 1e-12), own.prior / 2)
    prior = xp.maximum(xp.where(is_bias, by_mackay, by_em), _MIN_PRIOR)
    return Posterior(means, variances, prior), error, expected_error


def _ridge_regressions(
    gram: AnyArray, correlations: AnyArray, penalties: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Solves (gram + diag(penalties)) · means = correlations. Returns means and penalties used.

    With collinear factors, rounding can leave a Gram matrix indefinite by more than a small
    penalty. So the penalties have a floor, which is raised for each regression that shows this.
    """
    xp, diagonal = namespace(gram), gram.diagonal(axis1=1, axis2=2)

    def attempt(loop: tuple) -> tuple:
        floors = loop[0]
        used = xp.maximum(penalties, floors[:, None] * diagonal)
        means = batched_solver(gram, used)(correlations)
        # meansᵀ · gram · means ≥ 0 implies this without the factor 2. NaN fails it too.
        is_sound = xp.vecdot(used * means, means) <= 2 * xp.vecdot(means, correlations)
        must_retry = ~is_sound & (floors < 1)
        return xp.where(must_retry, 10 * floors, floors), must_retry.any(), means, used

    start = xp.full(len(gram), _MIN_RELATIVE_PENALTY, gram.dtype), True, correlations, penalties
    return while_loop(lambda loop: loop[1], attempt, start)[2:]


def _with_prior_floor(side: Posterior, is_early: Any) -> Posterior:
    """Keeps each factor's prior near their mean at first, so that weak ones are not pruned."""
    floor = side.prior[:-1].sum() * 0.3 / max(1, len(side.prior) - 1)
    applies = is_early & ~_is_bias(side)
    return side._replace(prior=namespace(side.prior).maximum(side.prior, applies * floor))


def _canonical_form(
    rows: Posterior, columns: Posterior, offset: Any
) -> tuple[Posterior, Posterior, Any]:
    """Centres the biases and rotates the factors to their principal axes. No prediction changes.

    ALS alone would take hundreds of epochs to make these two moves.
    """
    xp, is_bias = namespace(rows.means), _is_bias(rows)
    gram = sum(side.means[:, :-1].T @ side.means[:, :-1] for side in (rows, columns))
    axes = xp.linalg.eigh(gram)[1]
    rotation = xp.vstack([xp.hstack([axes, xp.zeros((len(axes), 1), axes.dtype)]), is_bias])
    shifts, squared = [side.means[:, -1].mean() for side in (rows, columns)], rotation**2

    def moved(side: Posterior, shift: Any) -> Posterior:
        means = (side.means - shift * is_bias[None]) @ rotation
        return Posterior(means, side.variances @ squared, side.prior @ squared)

    return moved(rows, shifts[0]), moved(columns, shifts[1]), offset + sum(shifts)


def _is_bias(side: Posterior) -> np.ndarray:
    return np.arange(len(side.prior)) == len(side.prior) - 1
