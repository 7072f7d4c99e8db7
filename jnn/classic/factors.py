"""Matrix factorisation from the known entries, by alternating least squares."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.core.checks import as_key, real_array, require_count, require_finite, require_positive
from jnn.core.devices import full_precision
from jnn.core.pytrees import Record
from jnn.core.randomness import drawn

_VALUES_AT_ONCE = 2**18


class Side(Record):
    """The rows, or the columns."""

    ids: np.ndarray
    factors: np.ndarray
    biases: np.ndarray

    def lookup(self, name: str, ids: Any) -> tuple[np.ndarray, np.ndarray]:
        """The factors and the bias of each id; zeros for one that was never seen."""
        ids = _ids(name, ids)
        if (ids.dtype.kind == "U") != (self.ids.dtype.kind == "U"):
            raise ValueError(f"{name} were {self.ids.dtype} in training, but are now {ids.dtype}")
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        seen = self.ids[places] == ids
        return self.factors[places] * seen[:, None], self.biases[places] * seen


class Factors(Record):
    mean: float
    rows: Side
    columns: Side
    rmse: np.ndarray
    """On the training entries, after each epoch."""
    converged: bool

    def predict(self, rows: Any, columns: Any = None) -> np.ndarray:
        """The values at two lists of ids, or at one list of (row, column) pairs."""
        if columns is None:
            if np.shape(rows)[1:] != (2,):
                raise ValueError(
                    f"give rows and columns, or pairs of shape (n, 2), not {np.shape(rows)}"
                )
            rows, columns = np.transpose(rows)
        (u, a), (v, b) = self.rows.lookup("rows", rows), self.columns.lookup("columns", columns)
        if len(a) != len(b):
            raise ValueError(f"there are {len(a):,} rows but {len(b):,} columns")
        return np.float64(self.mean) + a + b + np.einsum("ij,ij->i", u, v)


def factorize(
    rows: Any,
    columns: Any,
    values: Any,
    rank: int = 10,
    l2: float | None = None,
    max_epochs: int = 50,
    key: Array | None = None,
) -> Factors:
    """Fits value ≈ mean + row bias + column bias + ⟨row factors, column factors⟩ to the triples.

    Ids are any numbers or text. `l2` weighs the squared factors against the squared errors of
    the standardised values; by default it is estimated along the way (MacKay 1992).
    """
    values = np.asarray(real_array("values", values), float)
    require_finite("values", values)
    require_count("rank", rank)
    require_count("max_epochs", max_epochs)
    if l2 is not None:
        require_positive("l2", l2)
    named = _ids("rows", rows), _ids("columns", columns)
    if not values.size or {ids.shape for ids in named} != {values.shape}:
        shapes = ", ".join(str(array.shape) for array in (*named, values))
        raise ValueError(f"rows, columns and values must be lists of one length, not {shapes}")
    (row_ids, i), (column_ids, j) = (np.unique(ids, return_inverse=True) for ids in named)
    mean, spread = values.mean(), values.std() or 1.0
    standard = ((values - mean) / spread).astype(np.float32)

    key = jax.random.key(0) if key is None else as_key(key, "factorize")
    sizes = len(row_ids), len(column_ids)
    entries = _in_runs(i, j, standard, *sizes, rank), _in_runs(j, i, standard, *sizes[::-1], rank)
    with full_precision(float64=False):
        u, v, errors, epochs, converged = jax.device_get(
            _alternate(key, *entries, len(values), l2, sizes, rank, max_epochs)
        )
    sides = (
        Side(ids, solution[:, :-1] * np.float32(spread**0.5), solution[:, -1] * np.float32(spread))
        for ids, solution in ((row_ids, u), (column_ids, v))
    )
    return Factors(float(mean), next(sides), next(sides), spread * errors[:epochs], bool(converged))


def _ids(name: str, ids: Any) -> np.ndarray:
    ids = np.atleast_1d(ids)
    ids = np.array(ids.tolist()) if ids.dtype == object else ids
    if ids.dtype.kind == "f":
        require_finite(name, ids)
    return ids


class _Runs(NamedTuple):
    """The entries in runs of one length, each of one owner, so that products do the summing."""

    owners: Array
    partners: Array
    """Past the last partner where a run is not full."""
    values: Array


def _in_runs(own: Any, partner: Any, values: Any, owners: int, partners: int, rank: int) -> Any:
    counts = np.bincount(own)
    length = int(np.clip(2 ** round(np.log2(counts.mean() / 2)), 2, 64))
    runs = -(-counts // length)
    order = np.argsort(own.astype(np.min_scalar_type(owners)), kind="stable")
    shifts = length * (runs.cumsum() - runs) - (counts.cumsum() - counts)
    places = np.arange(len(own)) + np.repeat(shifts, counts)

    together = int(np.clip(_VALUES_AT_ONCE // ((rank + 2) * max(length, rank)), 1, runs.sum()))
    total = runs.sum() + -runs.sum() % together
    listed, known = (
        np.full(total * length, partners, np.int32),
        np.zeros(total * length, np.float32),
    )
    listed[places], known[places] = partner[order], values[order]
    whose = np.pad(
        np.repeat(np.arange(owners, dtype=np.int32), runs), (0, total - runs.sum()), "edge"
    )
    shape = (-1, together, length)
    return _Runs(whose.reshape(shape[:2]), listed.reshape(shape), known.reshape(shape))  # type: ignore[arg-type]


def _solve_side(
    runs: _Runs, other: Array, count: int, penalties: Array
) -> tuple[Array, Array, Array]:
    """Each owner's ridge regression on its partners' factors and a 1.

    Gives the factors with the bias last, the squared error, and the degrees of freedom that each
    of those columns uses.
    """
    rank = other.shape[1] - 1
    ones = jnp.ones((len(other), 1), other.dtype)
    table = jnp.pad(jnp.hstack([other[:, :-1], ones, -other[:, -1:]]), ((0, 1), (0, 0)))
    is_target = (jnp.arange(rank + 2) == rank + 1)[None, None]

    def add(moments: Array, part: _Runs) -> tuple[Array, None]:
        design = table[part.partners] + jnp.where(is_target, part.values[..., None], 0)
        return moments.at[part.owners].add(design.mT @ design, indices_are_sorted=True), None

    moments, _ = lax.scan(add, jnp.zeros((count, rank + 2, rank + 2), other.dtype), runs)
    inverse = jnp.linalg.inv(moments[:, :-1, :-1] + jnp.diag(penalties)[None])
    solution = (inverse * moments[:, None, :-1, -1]).sum(2)
    explained = (solution * (moments[:, :-1, -1] + penalties[None] * solution)).sum(1)
    error = jnp.maximum(moments[:, -1, -1] - explained, 0).sum()
    return solution, error, count - penalties * jnp.diagonal(inverse, axis1=1, axis2=2).sum(0)


@partial(jax.jit, static_argnames=("sizes", "rank", "max_epochs"))
def _alternate(
    key: Array,
    by_row: _Runs,
    by_column: _Runs,
    entries: Any,
    l2: Any,
    sizes: Any,
    rank: int,
    max_epochs: int,
) -> tuple:
    def epoch(loop: tuple) -> tuple:
        _, v, penalties, errors, done = loop
        u, _, row_freedom = _solve_side(by_row, v, sizes[0], penalties)
        v, error, column_freedom = _solve_side(by_column, u, sizes[1], penalties)
        if l2 is None:  # the noise's variance over each factor's, which switches spare ones off
            # Turned to their principal axes, the spare factors stand apart from the needed ones.
            _, axes = jnp.linalg.eigh((u.T @ u + v.T @ v)[:-1, :-1])
            u, v = (side.at[:, :-1].set(side[:, :-1] @ axes) for side in (u, v))
            freedom = row_freedom + column_freedom
            noise = error / jnp.maximum(entries - freedom.sum(), 0.1 * entries)
            wanted = noise * freedom / ((u**2).sum(0) + (v**2).sum(0) + 1e-12)
            # Changing gently keeps an early, poor fit from switching the factors off for good.
            penalties = wanted.clip(penalties / 3, penalties * 2).clip(1e-3, 1e4).astype(u.dtype)
        return (
            u,
            v,
            penalties,
            errors.at[done].set(jnp.sqrt(error / entries).astype(u.dtype)),
            done + 1,
        )

    def has_settled(errors: Array, done: Any) -> Array:
        recent = errors[done - 1 - jnp.arange(3)]
        return (done > 4) & (jnp.ptp(recent) < 1e-3 * recent[0] + 1e-5)

    v = (0.3 * drawn(jax.random.normal, key, (sizes[1], rank + 1), jnp.float32)).at[:, -1].set(0)
    u, penalties = (
        jnp.zeros((sizes[0], rank + 1), jnp.float32),
        jnp.full(rank + 1, 2 if l2 is None else l2, jnp.float32),
    )
    start = (u, v, penalties, jnp.zeros(max_epochs, jnp.float32), 0)
    u, v, _, errors, done = lax.while_loop(
        lambda s: (s[4] < max_epochs) & ~has_settled(*s[3:]), epoch, start
    )
    return u, v, errors, done, has_settled(errors, done)
