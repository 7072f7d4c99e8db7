"""Preprocessing: train/test splits and standardisation."""

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import ColumnNames, column_names, float_type, label_array, real_array
from jnn.core.checks import require_finite
from jnn.core.pytrees import Record, static

_VALUES_AT_ONCE = 2**16
_CONSTANT_ULPS = 8
"""A feature whose range is within this many units in the last place counts as constant."""


def split(
    x: PyTree, y: ArrayLike, share: float = 0.2, seed: int = 0, stratify: bool | None = None
) -> tuple[tuple[PyTree, np.ndarray], tuple[PyTree, np.ndarray]]:
    """Splits examples at random into a training set and a held-out set.

    Args:
        x: An array of shape (n, ...), a DataFrame, or a pytree of such arrays.
        y: Labels or targets, of shape (n, ...).
        share: The fraction of the examples to hold out, between 0 and 1.
        seed: The seed of the shuffle.
        stratify: Whether to hold out the same fraction of each class, keeping at least one example
            of each for training. By default it is on if `y` holds strings or integers that repeat.

    Returns:
        `(train_x, train_y), (held_x, held_y)`, as NumPy arrays. Both sets are shuffled.

    >>> _, (_, held) = split(np.zeros((8, 2)), list("aaaabbbb"), share=0.25)
    >>> sorted(held.tolist())
    ['a', 'b']
    """
    y = label_array("y", y) if np.ndim(y) == 1 else np.asarray(y)
    arrays, structure = jax.tree.flatten(x, lambda node: isinstance(node, list))
    if lengths := set(map(len, arrays)) - {len(y)}:
        raise ValueError(f"y has {len(y):,} rows, but x {lengths.pop():,}")
    if not 0 < share < 1:
        raise ValueError(f"share must lie between 0 and 1, not {share}")
    order = np.random.default_rng(seed).permutation(len(y))
    groups = _strata(y[order], stratify)
    sizes = np.bincount(groups)
    # Rounding the cumulative sum keeps each class's count, and the total, within one row of exact.
    quotas = np.minimum(np.diff(np.round(share * sizes.cumsum()), prepend=0), sizes - 1)
    ranks = np.argsort(np.argsort(groups, kind="stable")) - (sizes.cumsum() - sizes)[groups]
    held = ranks < quotas[groups]
    if not held.any():
        raise ValueError(f"{len(y)} rows are too few to hold out {share:.0%}")

    def part(rows: np.ndarray) -> tuple[PyTree, np.ndarray]:
        rows = np.random.default_rng(seed + 1).permutation(rows)
        return jax.tree.unflatten(structure, [np.asarray(a)[rows] for a in arrays]), y[rows]

    return part(order[~held]), part(order[held])


def _strata(y: np.ndarray, stratify: bool | None) -> np.ndarray:
    """Returns each row's class index, or all zeros if the split is not stratified."""
    may_be_classes = y.ndim == 1 and (y.dtype.kind != "f" or (y == y.round()).all())
    if may_be_classes if stratify is None else stratify:
        classes, groups = np.unique(y, axis=None if y.ndim == 1 else 0, return_inverse=True)
        if stratify or 2 * len(classes) <= len(y):  # otherwise y is probably a measurement
            return groups.ravel()
    return np.zeros(len(y), int)


class Standardizer(Record):
    """The transform z = (x − mean) / scale, as fitted by `standardizer`.

    >>> scale = standardizer([[1.0], [5.0]])
    >>> scale([[7.0]]).tolist(), scale.undo([[2.0]]).tolist()
    ([[2.0]], [[7.0]])
    """

    mean: np.ndarray
    """(features,): the training mean. A scalar if the data was one-dimensional."""
    scale: np.ndarray
    """Shaped like `mean`: the training standard deviation, or 1 for a constant feature."""
    columns: ColumnNames = static(default=None)
    """The column names, if it was fitted on a DataFrame. Later DataFrames are matched by name."""

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Standardises data.

        Args:
            x: An array of shape (..., features), or a DataFrame.

        Returns:
            z, as a NumPy array of floats of the same shape.
        """
        x = self._features("x", x)
        dtype = float_type(x)
        rounded = self.mean.astype(dtype)
        z = x - rounded
        if dtype != self.mean.dtype:  # a large mean's rounding error can be as large as the scale
            z -= (self.mean - rounded).astype(dtype)
        z /= self.scale.astype(dtype)
        return z

    def undo(self, z: ArrayLike) -> np.ndarray:
        """Inverts the transform: x = z · scale + mean.

        Args:
            z: Standardised data, of shape (..., features).

        Returns:
            x in the original units, with the same shape.
        """
        return self._features("z", z) * self.scale + self.mean

    def _features(self, name: str, x: ArrayLike) -> np.ndarray:
        x = np.asarray(real_array(name, x, self.columns))
        if self.mean.ndim and x.shape[-1:] != self.mean.shape:
            width = len(self.mean)
            raise ValueError(f"{name} must have a last axis of {width}, not shape {x.shape}")
        return x


def standardizer(x: ArrayLike) -> Standardizer:
    """Fits z-score standardisation, z = (x − mean) / standard deviation, along the last axis.

    A feature that is constant, or varies only by rounding, is centred and not scaled.

    Args:
        x: The training data, of shape (n, ..., features) or (n,), or a DataFrame. For images, the
            features are the channels.

    Returns:
        A `Standardizer`. Call it on any data with the same features.

    >>> standardizer([[1.0, 0.3], [3.0, 0.1 + 0.2]])([[4.0, 0.31]]).round(9).tolist()
    [[2.0, 0.01]]
    """
    x, columns = np.asarray(real_array("x", x)), column_names(x)
    if not x.ndim or not x.size:
        raise ValueError(f"x has no rows or no features (shape {x.shape}); give some examples")
    least, greatest, mean, deviation = (
        statistic.reshape(x.shape[-1:] if x.ndim > 1 else ())
        for statistic in _statistics(x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1))
    )
    if not np.isfinite([least, greatest]).all():
        require_finite("x", x)
    eps = 0 if x.dtype.kind in "biu" else float(np.finfo(float_type(x)).eps)
    varies = greatest - least > _CONSTANT_ULPS * eps * np.maximum(-least, greatest)
    scale = np.where(varies, deviation, 1)
    if not (np.isfinite(mean) & np.isfinite(scale) & (scale > 0)).all():
        raise ValueError("x has a feature whose squares float64 cannot hold; change its unit")
    return Standardizer(mean, scale, columns)


@np.errstate(over="ignore", invalid="ignore")
def _statistics(x: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each column's minimum, maximum, mean and standard deviation, in float64.

    Blocks of rows are summarised while they are in the cache, and merged as Chan et al. (1979) do.
    """
    size, origin = max(16, _VALUES_AT_ONCE // x.shape[1]), x[0].astype(float)
    least, greatest = origin.copy(), origin.copy()
    mean, squares = np.zeros((2, len(origin)))
    for first in range(0, len(x), size):
        # NumPy reduces fastest along a long contiguous axis.
        block = x[first : first + size].astype(float, "F" if size > x.shape[1] else "C")
        np.minimum(least, block.min(0), out=least)
        np.maximum(greatest, block.max(0), out=greatest)
        block -= origin
        own_mean, share = block.mean(0), len(block) / (first + len(block))
        block -= own_mean
        squares += np.einsum("ij,ij->j", block, block) + first * share * (own_mean - mean) ** 2
        mean += share * (own_mean - mean)
    return least, greatest, origin + mean, np.sqrt(squares / len(x))
