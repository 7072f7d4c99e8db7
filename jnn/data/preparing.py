"""Splitting and standardising."""

from typing import Any

import jax
import numpy as np

from jnn.core.checks import real_array, require_finite
from jnn.core.pytrees import Record


def split(
    x: Any, y: Any, share: float = 0.2, seed: int = 0, stratify: bool | None = None
) -> tuple[tuple[Any, np.ndarray], tuple[Any, np.ndarray]]:
    """`(x, y)` for training, and `(x, y)` with `share` of the rows held out, both shuffled.

    With `stratify`, each class gives its share and keeps at least one row for training. It is
    the default unless `y` holds fractions or has more than one axis.
    """
    y = np.asarray(y)
    arrays, structure = jax.tree.flatten(x, lambda node: isinstance(node, list))
    if lengths := set(map(len, arrays)) - {len(y)}:
        raise ValueError(f"y has {len(y):,} rows, but x {lengths.pop():,}")
    if not 0 < share < 1:
        raise ValueError(f"share must lie between 0 and 1, not {share}")
    if stratify is None:
        stratify = y.ndim == 1 and (y.dtype.kind != "f" or bool((y == y.round()).all()))
    order = np.random.default_rng(seed).permutation(len(y))
    groups = (
        np.unique(y[order], axis=0, return_inverse=True)[1] if stratify else np.zeros(len(y), int)
    )
    sizes = np.bincount(groups)
    if 2 * len(sizes) > len(y):  # whole numbers that are measurements, not classes
        groups, sizes = np.zeros(len(y), int), np.array([len(y)])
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


class Standardizer(Record):
    """Call it on any data to subtract the training mean and divide by the training deviation."""

    mean: np.ndarray
    scale: np.ndarray

    def __call__(self, x: Any) -> np.ndarray:
        x = np.asarray(real_array("x", x))
        if self.mean.ndim and x.shape[-1:] != self.mean.shape:
            raise ValueError(f"x must have a last axis of {len(self.mean)}, not shape {x.shape}")
        dtype = np.result_type(x, np.float32)
        return (x - self.mean.astype(dtype)) / self.scale.astype(dtype)

    def undo(self, z: Any) -> np.ndarray:
        return np.asarray(z) * self.scale + self.mean


def standardizer(x: Any) -> Standardizer:
    """Fitted on the training part `x`, for each feature of the last axis, such as a channel."""
    x = np.asarray(real_array("x", x))
    require_finite("x", x)
    axes = tuple(range(max(1, x.ndim - 1)))
    mean, deviation = x.mean(axes, float), x.std(axes, float)
    varies = x.max(axes) > x.min(axes)  # the deviation of a constant is rounding, not zero
    return Standardizer(np.asarray(mean), np.where(varies, deviation, 1))
