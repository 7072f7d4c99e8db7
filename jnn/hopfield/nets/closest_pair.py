"""The distance between the two closest patterns, which sets a modern net's default β."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnn.core.arrays import AnyArray
from jnn.hopfield.types import Scalar

_ALL_PAIRS = 2048
_CHUNK_VALUES = 2**20


def closest_pair(points: AnyArray) -> tuple[Scalar, Scalar]:
    """A lower and an upper bound on the smallest squared distance between distinct rows.

    Both are 1 if all rows are equal. For up to 2,048 rows, and under tracing, all pairs are
    searched, and the bounds coincide.
    """
    if isinstance(points, jax.Array):
        return (_least_positive(lax.map(lambda row: _closest_to(row, points), points)),) * 2
    points = points[_distinct_rows(points)]
    if len(points) < 2:
        return np.float64(1), np.float64(1)
    if len(points) <= _ALL_PAIRS:
        least = _squared_distances(points, _nearest_by_products(points)).min()
        return least, least
    from scipy.spatial import KDTree  # slow to import, and only large sets need it

    # A projection shortens every distance, and very close rows are also neighbours in it.
    projections = _projected(points, min(3, points.shape[1]))
    gaps, nearest = KDTree(projections, balanced_tree=False).query(projections, [2], workers=-1)
    return max(gaps.min() ** 2, 1e-60), _squared_distances(points, nearest[:, 0]).min()


def _closest_to(row: jax.Array, points: jax.Array) -> jax.Array:
    squares = ((points - row[None]) ** 2).sum(1)
    return jnp.where(squares > 0, squares, np.inf).min()


def _least_positive(squares: jax.Array) -> jax.Array:
    return jnp.where(squares.min() < np.inf, squares.min(), 1)


def _distinct_rows(points: np.ndarray) -> slice | np.ndarray:
    """An index that selects the first occurrence of each row."""
    factors = np.random.default_rng(0).integers(2**63, size=points.shape[1], dtype=np.uint64)
    parts = [(some + 0).view(np.uint32) @ (2 * factors + 1) for some in _chunks(points)]
    hashes = np.concatenate(parts)  # adding 0 makes −0 and +0 the same
    first = np.unique(hashes, return_index=True)[1]
    return slice(None) if len(first) == len(points) else np.sort(first)


def _nearest_by_products(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(0, float)[None]
    scores = centred @ centred.T - 0.5 * (centred**2).sum(1)[None]
    np.fill_diagonal(scores, -np.inf)
    return scores.argmax(1)


def _projected(points: np.ndarray, dimensions: int) -> np.ndarray:
    axes, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(points.shape[1], dimensions)))
    return np.concatenate([some @ axes for some in _chunks(points)])


def _squared_distances(points: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """From each row to its partner, in float64. A distance of zero becomes infinite."""
    pairs = zip(_chunks(points), _chunks(partners, points.shape[1]), strict=True)
    gaps = (np.subtract(some, points[others], dtype=float) for some, others in pairs)
    squares = np.concatenate([np.einsum("ij,ij->i", gap, gap) for gap in gaps])
    return np.where(squares > 0, squares, np.inf)


def _chunks(rows: np.ndarray, width: int = 0) -> list[np.ndarray]:
    step = max(1, _CHUNK_VALUES // (width or rows.shape[1]))
    return [rows[first : first + step] for first in range(0, len(rows), step)]
