"""Splitting and standardising."""

from typing import Any

import jax
import numpy as np

from jnn.core.arrays import ColumnNames, column_names, float_type, label_array, real_array
from jnn.core.checks import require_finite
from jnn.core.pytrees import Record, static

_ROUNDING_ERRORS = 8
"""A feature whose values lie within so many units in the last place is constant."""


def split(
    x: Any, y: Any, share: float = 0.2, seed: int = 0, stratify: bool | None = None
) -> tuple[tuple[Any, np.ndarray], tuple[Any, np.ndarray]]:
    """`(x, y)` for training, and `(x, y)` with `share` of the rows held out, both shuffled.

    Args:
        x: An array, a DataFrame, or a tree of arrays.
        y: A label or a target for each row.
        share: Of the rows, to hold out.
        seed: For the shuffle.
        stratify: Each class gives its share, and keeps at least one row for training. It is the
            default where `y` holds classes: text, or whole numbers that repeat.

    Returns:
        `(train_x, train_y), (held_x, held_y)`, as NumPy arrays.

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
    groups = _groups(y[order], stratify)
    sizes = np.bincount(groups)
    # Rounding the running total gives each class its share to within one row, and so the whole.
    quotas = np.minimum(np.diff(np.round(share * sizes.cumsum()), prepend=0), sizes - 1)
    ranks = np.argsort(np.argsort(groups, kind="stable")) - (sizes.cumsum() - sizes)[groups]
    held = ranks < quotas[groups]
    if not held.any():
        raise ValueError(f"{len(y)} rows are too few to hold out {share:.0%}")

    def part(rows: np.ndarray) -> tuple[Any, np.ndarray]:
        rows = np.random.default_rng(seed + 1).permutation(rows)
        return jax.tree.unflatten(structure, [np.asarray(a)[rows] for a in arrays]), y[rows]

    return part(order[~held]), part(order[held])


def _groups(y: np.ndarray, stratify: bool | None) -> np.ndarray:
    """Each row's class, or zeros if the split is not stratified."""
    may_be_classes = y.ndim == 1 and (y.dtype.kind != "f" or (y == y.round()).all())
    if may_be_classes if stratify is None else stratify:
        classes, groups = np.unique(y, axis=None if y.ndim == 1 else 0, return_inverse=True)
        if stratify or 2 * len(classes) <= len(y):  # more are measurements, not classes
            return groups.ravel()
    return np.zeros(len(y), int)


class Standardizer(Record):
    """Call it on any data to subtract the training mean and divide by the training deviation."""

    mean: np.ndarray
    scale: np.ndarray
    columns: ColumnNames = static(default=None)
    """If it was fitted on a DataFrame, the names by which later ones are matched."""

    def __call__(self, x: Any) -> np.ndarray:
        x = self._features("x", x)
        dtype = float_type(x)
        rounded = self.mean.astype(dtype)
        z = x - rounded
        if dtype != self.mean.dtype:  # far from zero, the mean's rounding can match the deviation
            z -= (self.mean - rounded).astype(dtype)
        z /= self.scale.astype(dtype)
        return z

    def undo(self, z: Any) -> np.ndarray:
        """The data in its own units again."""
        return self._features("z", z) * self.scale + self.mean

    def _features(self, name: str, x: Any) -> np.ndarray:
        x = np.asarray(real_array(name, x, self.columns))
        if self.mean.ndim and x.shape[-1:] != self.mean.shape:
            width = len(self.mean)
            raise ValueError(f"{name} must have a last axis of {width}, not shape {x.shape}")
        return x


def standardizer(x: Any) -> Standardizer:
    """z = (x − mean)/deviation, for each feature of the last axis, such as a channel.

    A feature that is constant, or varies only by rounding, is centred and not scaled.

    Args:
        x: The training part of the data.

    Returns:
        A function of any data with these features, which also has `undo`.

    >>> standardizer([[1.0, 0.3], [3.0, 0.1 + 0.2]])([[4.0, 0.31]]).round(9).tolist()
    [[2.0, 0.01]]
    """
    x, columns = np.asarray(real_array("x", x)), column_names(x)
    if not x.ndim or not x.size:
        raise ValueError(f"x has no rows or no features (shape {x.shape}); give some examples")
    require_finite("x", x)
    axes = tuple(range(max(1, x.ndim - 1)))
    least, greatest = (np.asarray(end, float) for end in (x.min(axes), x.max(axes)))
    eps = 0 if x.dtype.kind in "biu" else float(np.finfo(float_type(x)).eps)
    varies = greatest - least > _ROUNDING_ERRORS * eps * np.maximum(-least, greatest)
    with np.errstate(over="ignore"):
        mean, scale = np.asarray(x.mean(axes, float)), np.where(varies, x.std(axes, float), 1)
    if not (np.isfinite(mean) & np.isfinite(scale) & (scale > 0)).all():
        raise ValueError("x has a feature whose squares float64 cannot hold; change its unit")
    return Standardizer(mean, scale, columns)
