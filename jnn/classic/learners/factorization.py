"""Matrix factorisation from the observed entries, for collaborative filtering."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from jnn.classic.backend import can_use_numpy, run_in_numpy
from jnn.classic.solvers.als import State, alternate, initial_state
from jnn.classic.solvers.entries import GroupedEntries, SparseEntries
from jnn.core.arrays import is_concrete, label_array, real_array
from jnn.core.checks import as_key, require_count, require_finite, require_positive
from jnn.core.devices import full_precision
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record, static

_FOLDS = 10
_ENOUGH_HELD_OUT, _MAX_HELD_OUT_PER_FOLD = 2000, 50_000
_NO_FOLD = -1
_L2_RANGE = 1e-12, 1e24
"""A penalty beyond these acts as none, or as infinite, and its products would leave float32."""
_MAX_NUMPY_RANK = 32
"""Sparse products get slow at high rank, where dense ones repay their compilation."""


class Side(Record):
    """The embeddings of one side of a matrix: its rows (users) or its columns (items)."""

    ids: Shaped[np.ndarray, " ids"]
    """The distinct ids of the training data, sorted."""
    factors: Float[np.ndarray, "ids rank"]
    """The latent factors of each id."""
    biases: Float[np.ndarray, " ids"]
    """The bias of each id."""

    def lookup(self, name: str, ids: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Looks up the factors and biases of some ids. An id that was not in training gets zeros.

        Args:
            name: What to call `ids` in an error message.
            ids: One id, or an array of shape (n,).

        Returns:
            Factors of shape (n, rank), and biases of shape (n,).
        """
        ids = np.atleast_1d(label_array(name, ids))
        if ids.ndim > 1:
            raise ValueError(f"{name} must be a list of ids, not of shape {ids.shape}")
        if ids.size and (ids.dtype.kind == "U") != (self.ids.dtype.kind == "U"):
            raise ValueError(f"{name} were {self.ids.dtype} in training, but are now {ids.dtype}")
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        seen = self.ids[places] == ids
        return self.factors[places] * seen[:, None], self.biases[places] * seen


class Factors(Record):
    """A factorised matrix, as `factorize` returns it.

    >>> fitted = factorize(["ann", "ann", "bob"], [7, 8, 7], [1.0, 2.0, 3.0], rank=4, l2=1.0)
    >>> fitted.rows.ids.tolist(), fitted.columns.factors.shape
    (['ann', 'bob'], (2, 4))
    """

    mean: float
    """The global offset, which is the prediction for two unknown ids."""
    rows: Side
    """The `ids`, `factors` and `biases` of the rows."""
    columns: Side
    """The `ids`, `factors` and `biases` of the columns."""
    rmse: Float[np.ndarray, " epochs"]
    """The training RMSE after each epoch of the final fit."""
    converged: bool
    """Whether the training error stopped changing within `max_epochs`."""
    limits: tuple[float, float] = static(default=(-math.inf, math.inf))
    """The range to which predictions are clipped, such as one to five stars."""

    def predict(self, rows: ArrayLike, columns: ArrayLike | None = None) -> Float[np.ndarray, " n"]:
        """Predicts entries of the matrix. An unknown id has zero factors and zero bias.

        Args:
            rows: Row ids of shape (n,) or, without `columns`, (row, column) pairs of shape (n, 2).
            columns: Column ids of shape (n,).

        Returns:
            The predicted values, of shape (n,), clipped to `limits`.

        >>> fitted = factorize(["ann", "bob"], [7, 7], [1.0, 3.0], rank=0, l2=1e-3)
        >>> fitted.predict(["bob", "new"], [7, 7]).round(1).tolist()
        [3.0, 2.0]
        """
        if columns is None:
            pairs = np.asarray(rows, None if isinstance(rows, np.ndarray | Array) else object)
            if pairs.shape[1:] != (2,):
                raise ValueError(
                    f"give rows and columns, or pairs of shape (n, 2), not {pairs.shape}"
                )
            rows, columns = pairs.T
        (u, a), (v, b) = self.rows.lookup("rows", rows), self.columns.lookup("columns", columns)
        if len(a) != len(b):
            raise ValueError(f"there are {len(a):,} rows but {len(b):,} columns")
        return (np.float64(self.mean) + a + b + np.einsum("ij,ij->i", u, v)).clip(*self.limits)


def factorize(
    rows: ArrayLike,
    columns: ArrayLike,
    values: ArrayLike,
    rank: int = 10,
    l2: float | None = None,
    max_epochs: int = 100,
    key: Array | None = None,
) -> Factors:
    """Fits a low-rank model with biases to the observed entries of a matrix (Koren et al. 2009).

        value(i, j) ≈ mean + aᵢ + bⱼ + ⟨uᵢ, vⱼ⟩

    By default the regularisation is estimated by variational Bayes (Lim and Teh 2007), and the
    factors are shrunk or dropped unless they beat the biases alone in cross-validation. The final
    fit uses all entries. It cannot run under `jit` or `vmap`.

    Args:
        rows: The row id of each entry, of shape (entries,): numbers or text.
        columns: The column id of each entry, of shape (entries,).
        values: The value of each entry, of shape (entries,).
        rank: The largest number of latent factors. With 0, only the biases are fitted.
        l2: A fixed L2 penalty on the factors and biases, relative to the squared error of the
            standardised values. If given, the fit is plain alternating least squares.
        max_epochs: The limit on epochs, for each fold and for the final fit.
        key: Seeds the initial factors and the folds. By default `jax.random.key(0)`.

    Returns:
        A `Factors` with factors of shape (ids, rank) for the rows and for the columns.

    >>> i, j = np.divmod(np.arange(1, 100), 10)
    >>> factorize(i, j, (i - 3) * (j - 4)).predict([(0, 0)]).round(1).tolist()
    [12.0]
    """
    if not is_concrete(rows, columns, values, l2, key):
        raise ValueError("factorize cannot run under jit or vmap, as its number of ids varies")
    values = np.asarray(real_array("values", values), float)
    require_finite("values", values)
    require_count("rank", rank, least=0)
    require_count("max_epochs", max_epochs)
    if l2 is not None:
        require_positive("l2", l2)
        l2 = float(np.clip(l2, *_L2_RANGE))
    named = label_array("rows", rows), label_array("columns", columns)
    if values.ndim != 1 or not values.size or {ids.shape for ids in named} != {values.shape}:
        shapes = ", ".join(str(array.shape) for array in (*named, values))
        raise ValueError(f"rows, columns and values must be lists of one length, not {shapes}")
    (row_ids, i), (column_ids, j) = (np.unique(ids, return_inverse=True) for ids in named)
    needed = 20 * max(len(row_ids), len(column_ids)) * (rank + 2) ** 2
    require_memory(needed, f"a factorisation of rank {rank:,}", "lower the rank")
    with np.errstate(over="ignore", invalid="ignore"):
        mean, spread = values.mean(), values.std() if np.ptp(values) else 1.0
    if not (1e-30 < spread < 1e30 and np.isfinite(mean)):
        raise ValueError("values vary too much or too little for float32 factors; rescale them")
    # JAX would compile to draw each new shape. Zeros are the data of `jax.random.key(0)`.
    seed = [0, 0] if key is None else jax.random.key_data(as_key(key, "factorize"))
    rng = np.random.default_rng(np.asarray(seed))
    with full_precision(float64=False):
        fit = _fit_with_validation(
            i, j, ((values - mean) / spread).astype(np.float32), rank, l2, max_epochs, rng
        )

    def side(ids: np.ndarray, means: np.ndarray) -> Side:
        return Side(ids, means[:, :-1] * np.float32(spread**0.5), means[:, -1] * np.float32(spread))

    sides = side(row_ids, fit.rows), side(column_ids, fit.columns)
    mean, rmse = float(mean + spread * fit.offset), spread * fit.rmse
    return Factors(mean, *sides, rmse, fit.converged, _clipping_limits(values))


class _Fit(NamedTuple):
    """A fit to the standardised values. The last column of `rows` and `columns` is the bias."""

    rows: np.ndarray
    columns: np.ndarray
    offset: float
    rmse: np.ndarray
    converged: bool
    state: State

    def at(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        u, v = self.rows[i], self.columns[j]
        return self.offset + u[:, -1] + v[:, -1] + np.einsum("ij,ij->i", u[:, :-1], v[:, :-1])


def _fit_with_validation(
    i: np.ndarray,
    j: np.ndarray,
    values: np.ndarray,
    rank: int,
    l2: float | None,
    epochs: int,
    rng: np.random.Generator,
) -> _Fit:
    factors = rng.standard_normal((j.max() + 1, rank), np.float32)
    full, biases = (initial_state(factors[:, :count], i.max() + 1) for count in (rank, 0))
    held = rng.choice(len(values), min(len(values), _FOLDS * _MAX_HELD_OUT_PER_FOLD), replace=False)
    folds = np.full(len(values), _FOLDS, np.int8)
    folds[held] = np.arange(len(held)) % _FOLDS
    sides = (i, j, values, folds), (j, i, values, folds)
    if can_use_numpy() and rank <= _MAX_NUMPY_RANK:
        solve: Any = partial(run_in_numpy, alternate)
        entries = [SparseEntries.of(*side) for side in sides]
    else:
        solve, entries = alternate, jax.device_put([GroupedEntries.of(*s, rank) for s in sides])

    def fit(start: State, fold: int) -> _Fit:
        found, rmse, done, converged = jax.device_get(solve(start, *entries, fold, l2, epochs))
        means = found.rows.means, found.columns.means
        return _Fit(*means, float(found.offset), rmse[:done], bool(converged), found)

    if l2 is not None or rank == 0:
        return fit(full, _NO_FOLD)
    if len(values) < _FOLDS:
        return _blend(fit(full, _NO_FOLD), fit(biases, _NO_FOLD), 0)
    # Variational Bayes assumes Gaussian noise of constant variance. On counts or erratic raters
    # the factors can overfit the outliers, and only cross-validation detects that.
    residuals, corrections = [], []
    for fold in range(min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_HELD_OUT / len(values)))):
        with_factors, without = fit(full, fold), fit(biases, fold)
        held = np.flatnonzero(folds == fold)
        baseline = without.at(i[held], j[held])
        residuals.append(values[held] - baseline)
        corrections.append(with_factors.at(i[held], j[held]) - baseline)
        slope, error = _slope_and_error(np.concatenate(residuals), np.concatenate(corrections))
        if slope > 10 * error:
            break
    # The slope is the best weight for the factors' term. Drop the term if the slope is not
    # significant, and round it up near 1, since the final fit has more data than a fold's.
    weight = 0.0 if slope <= 3.5 * error else 1.0 if slope > 0.8 else slope
    if weight > 0:
        with_factors = fit(with_factors.state, _NO_FOLD)
    if weight == 1:
        return with_factors
    return _blend(with_factors, fit(without.state, _NO_FOLD), weight)


def _slope_and_error(residuals: np.ndarray, corrections: np.ndarray) -> tuple[float, float]:
    """The slope of the biases' residuals on the factors' corrections, and its standard error."""
    size = np.sum(corrections**2, dtype=float) + 1e-30
    slope = np.sum(residuals * corrections, dtype=float) / size
    error = np.linalg.norm(corrections * (residuals - slope * corrections)) / size
    return float(slope), float(error)


def _blend(full: _Fit, biases: _Fit, weight: float) -> _Fit:
    """The model that predicts weight · full + (1 − weight) · biases."""

    def mixed(with_factors: np.ndarray, without: np.ndarray) -> np.ndarray:
        bias = weight * with_factors[:, -1:] + (1 - weight) * without
        return np.hstack([weight**0.5 * with_factors[:, :-1], bias])

    return (full if weight else biases)._replace(
        rows=mixed(full.rows, biases.rows),
        columns=mixed(full.columns, biases.columns),
        offset=weight * full.offset + (1 - weight) * biases.offset,
    )


def _clipping_limits(values: np.ndarray) -> tuple[float, float]:
    """Returns the minimum and maximum, each only if many values equal it, as with ratings."""

    def end(extreme: float, otherwise: float) -> float:
        is_common = np.count_nonzero(values == extreme) >= max(3, 0.005 * len(values))
        return float(extreme) if is_common else otherwise

    return end(values.min(), -math.inf), end(values.max(), math.inf)
