"""Matrix factorisation from the known entries, as recommenders use it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.classic.alternating import Factorization, alternate, first_state, in_runs
from jnn.core.arrays import is_concrete, label_array, real_array
from jnn.core.checks import as_key, require_count, require_finite, require_positive
from jnn.core.devices import full_precision
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record, static
from jnn.core.randomness import drawn

_FOLDS = 10
_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 2000, 50_000
_NO_FOLD = -1


class Side(Record):
    """The rows, or the columns: their sorted `ids`, and the `factors` and `biases` of each."""

    ids: np.ndarray
    factors: np.ndarray
    biases: np.ndarray

    def lookup(self, name: str, ids: Any) -> tuple[np.ndarray, np.ndarray]:
        """The factors and the bias of each id; zeros for one that was never seen."""
        ids = np.atleast_1d(label_array(name, ids))
        if ids.ndim > 1:
            raise ValueError(f"{name} must be a list of ids, not of shape {ids.shape}")
        if ids.size and (ids.dtype.kind == "U") != (self.ids.dtype.kind == "U"):
            raise ValueError(f"{name} were {self.ids.dtype} in training, but are now {ids.dtype}")
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        seen = self.ids[places] == ids
        return self.factors[places] * seen[:, None], self.biases[places] * seen


class Factors(Record):
    """A factorised matrix, as `factorize` makes it."""

    mean: float
    rows: Side
    columns: Side
    rmse: np.ndarray
    """On the training entries, after each epoch of the final fit."""
    converged: bool
    limits: tuple[float, float] = static(default=(-math.inf, math.inf))
    """Predictions are clipped to these: the ends of a scale, such as one and five stars."""

    def predict(self, rows: Any, columns: Any = None) -> np.ndarray:
        """The values at two lists of ids, or at one list of (row, column) pairs."""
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
    rows: Any,
    columns: Any,
    values: Any,
    rank: int = 10,
    l2: float | None = None,
    max_epochs: int = 100,
    key: Array | None = None,
) -> Factors:
    """Fits value ≈ mean + row bias + column bias + ⟨row factors, column factors⟩ to the triples.

    By default the penalties are estimated by variational Bayes, and the factors are kept only as
    far as they beat the biases alone on entries that are held out. The final fit uses all entries.

    Args:
        rows: For each known entry, its row's id: any numbers or text. `columns` likewise.
        values: The entries.
        rank: The most factors to use. With 0, it fits the biases alone.
        l2: A fixed weight of the squared factors and biases against the squared errors of the
            standardised values, which makes it plain alternating least squares.
        max_epochs: For each fit.
        key: For the first factors and the choice of held-out entries.

    Returns:
        A model whose `predict` takes ids. Unseen ones fall back on the biases.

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
    named = label_array("rows", rows), label_array("columns", columns)
    if values.ndim != 1 or not values.size or {ids.shape for ids in named} != {values.shape}:
        shapes = ", ".join(str(array.shape) for array in (*named, values))
        raise ValueError(f"rows, columns and values must be lists of one length, not {shapes}")
    (row_ids, i), (column_ids, j) = (np.unique(ids, return_inverse=True) for ids in named)
    needed = 20 * max(len(row_ids), len(column_ids)) * (rank + 2) ** 2
    require_memory(needed, f"a factorisation of rank {rank:,}", "lower the rank")
    mean, spread = values.mean(), values.std() or 1.0
    key = jax.random.key(0) if key is None else as_key(key, "factorize")
    with full_precision(float64=False):
        fit = _fitted(
            i, j, ((values - mean) / spread).astype(np.float32), rank, l2, max_epochs, key
        )

    def side(ids: np.ndarray, means: np.ndarray) -> Side:
        return Side(ids, means[:, :-1] * np.float32(spread**0.5), means[:, -1] * np.float32(spread))

    sides = side(row_ids, fit.rows), side(column_ids, fit.columns)
    mean, rmse = float(mean + spread * fit.offset), spread * fit.rmse
    return Factors(mean, *sides, rmse, fit.converged, _ends_of_the_scale(values))


class _Fit(NamedTuple):
    """Of standardised values, with the bias after the factors."""

    rows: np.ndarray
    columns: np.ndarray
    offset: float
    rmse: np.ndarray
    converged: bool
    state: Factorization

    def at(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        u, v = self.rows[i], self.columns[j]
        return self.offset + u[:, -1] + v[:, -1] + np.einsum("ij,ij->i", u[:, :-1], v[:, :-1])


def _fitted(
    i: np.ndarray, j: np.ndarray, values: np.ndarray, rank: int, l2: Any, epochs: int, key: Array
) -> _Fit:
    factors = np.asarray(drawn(jax.random.normal, key, (j.max() + 1, max(rank, 1)), jnp.float32))
    full, biases = (first_state(factors[:, :count], i.max() + 1) for count in (rank, 0))
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    held = rng.choice(len(values), min(len(values), _FOLDS * _MOST_HELD_OUT), replace=False)
    folds = np.full(len(values), _FOLDS, np.int8)
    folds[held] = np.arange(len(held)) % _FOLDS
    runs = jax.device_put((in_runs(i, j, values, folds, rank), in_runs(j, i, values, folds, rank)))

    def fit(start: Factorization, left_out: int) -> _Fit:
        found, rmse, done, settled = jax.device_get(alternate(start, *runs, left_out, l2, epochs))
        means = found.rows.means, found.columns.means
        return _Fit(*means, float(found.offset), rmse[:done], bool(settled), found)

    if l2 is not None or rank == 0:
        return fit(full, _NO_FOLD)
    if len(values) < _FOLDS:
        return _blend(fit(full, _NO_FOLD), fit(biases, _NO_FOLD), 0)
    # Variational Bayes takes the noise to be Gaussian and the same everywhere. Where it is not,
    # as with counts or erratic raters, factors fit the outliers, which only held-out entries show.
    residuals, corrections = [], []
    for fold in range(min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_HELD_OUT / len(values)))):
        with_factors, without = fit(full, fold), fit(biases, fold)
        held = np.flatnonzero(folds == fold)
        baseline = without.at(i[held], j[held])
        residuals.append(values[held] - baseline)
        corrections.append(with_factors.at(i[held], j[held]) - baseline)
        slope, error = _regression(np.concatenate(residuals), np.concatenate(corrections))
        if slope > 10 * error:
            break
    # The factors count as far as the slope says, if it is clearly above 0. Near 1 they count in
    # full, since all entries give a better fit than those of a fold.
    trust = 0.0 if slope <= 3.5 * error else 1.0 if slope > 0.8 else slope
    if trust > 0:
        with_factors = fit(with_factors.state, _NO_FOLD)
    return with_factors if trust == 1 else _blend(with_factors, fit(without.state, _NO_FOLD), trust)


def _regression(residuals: np.ndarray, corrections: np.ndarray) -> tuple[float, float]:
    """The slope of the biases' residuals on the factors' corrections, and its standard error."""
    size = np.sum(corrections**2, dtype=float) + 1e-30
    slope = np.sum(residuals * corrections, dtype=float) / size
    error = np.linalg.norm(corrections * (residuals - slope * corrections)) / size
    return float(slope), float(error)


def _blend(full: _Fit, biases: _Fit, trust: float) -> _Fit:
    """The model that predicts trust · full + (1 − trust) · biases."""

    def mixed(with_factors: np.ndarray, without: np.ndarray) -> np.ndarray:
        bias = trust * with_factors[:, -1:] + (1 - trust) * without
        return np.hstack([trust**0.5 * with_factors[:, :-1], bias])

    return (full if trust else biases)._replace(
        rows=mixed(full.rows, biases.rows),
        columns=mixed(full.columns, biases.columns),
        offset=trust * full.offset + (1 - trust) * biases.offset,
    )


def _ends_of_the_scale(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, each only if entries pile up there, as ratings do."""

    def end(extreme: float, otherwise: float) -> float:
        piled_up = np.count_nonzero(values == extreme) >= max(3, 0.005 * len(values))
        return float(extreme) if piled_up else otherwise

    return end(values.min(), -math.inf), end(values.max(), math.inf)
