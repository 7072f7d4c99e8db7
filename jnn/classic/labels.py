"""Encodes class labels as indices, decodes them again, and applies class weights."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, is_concrete, jax_ready, label_array
from jnn.core.checks import host_or_traced, require_positive
from jnn.core.pytrees import Record, Spec

Label = str | int | float | bool
ClassWeights = str | Mapping[Any, float] | None  # a Mapping's key type is invariant


class Classes(Spec):
    """The distinct labels of the training data, sorted. Indexing decodes class indices."""

    values: tuple[Label, ...]
    dtype: str

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, indices: AnyArray | int) -> AnyArray:
        values = np.array(self.values, self.dtype)
        if is_concrete(indices):
            return values[np.asarray(indices)]
        if values.dtype.kind not in "biuf" or jax_ready("y", values).dtype != values.dtype:
            raise TypeError(
                f"JAX cannot hold labels such as {self.values[-1]!r}; "
                "call predict outside jit and vmap, or use scores"
            )
        return jnp.asarray(values)[indices]


class TracedClasses(Record):
    """The two labels of a fit under `jit` or `vmap`: the smallest and the largest."""

    values: jax.Array
    valid: jax.Array
    """False if there was a third label. Indexing then gives NaN, or an extreme integer."""

    def __len__(self) -> int:
        return 2

    def __getitem__(self, indices: AnyArray | int) -> jax.Array:
        dtype = self.values.dtype
        if dtype.kind not in "iu":
            no_label = dtype.type(np.nan)
        else:
            no_label = dtype.type(np.iinfo(dtype).min or np.iinfo(dtype).max)
        return jnp.where(self.valid, jnp.asarray(self.values)[indices], no_label)


def encode_labels(y: ArrayLike, rows: int) -> tuple[Classes | TracedClasses, AnyArray]:
    """Returns the classes in `y`, and the class index of each row."""
    y = label_array("y", y) if is_concrete(y) else jnp.asarray(y)
    if y.shape[:1] != (rows,):
        raise ValueError(f"x has {rows:,} rows, but y has shape {y.shape}")
    if y.size != rows:
        raise ValueError(
            f"y must hold one label a row, not shape {y.shape}; for one-hot use argmax"
        )
    if not is_concrete(y):
        return _encode_traced_labels(y.ravel())
    try:
        values, indices = np.unique(y.ravel(), return_inverse=True)
    except TypeError as error:
        raise ValueError("y holds labels that cannot be sorted; make them all text") from error
    if len(values) < 2:
        raise ValueError(f"y holds only the class {values.tolist()[0]!r}; give at least two")
    if values.dtype.kind == "f" and 2 * len(values) > rows > 20:
        raise ValueError(
            f"y has {len(values):,} different numbers; use linear_regression for those"
        )
    return Classes(tuple(values.tolist()), values.dtype.str), indices.astype(np.int32)


def _encode_traced_labels(y: AnyArray) -> tuple[TracedClasses, jax.Array]:
    least, greatest = y.min(), y.max()
    # A batch of random problems can include some with one class. It counts as positive if > 0.
    is_second = jnp.where(least == greatest, y > 0, y == greatest)
    valid = ((y == least) | (y == greatest)).all()
    return TracedClasses(jnp.stack([least, greatest]), valid), is_second.astype(jnp.int32)


def row_costs(
    c: float, class_weights: ClassWeights, classes: Classes | TracedClasses, labels: AnyArray
) -> AnyArray:
    """Returns the weight of each row in the loss: `c` times the weight of its class."""
    xp, (labels, c) = host_or_traced(labels, c)
    if class_weights is None:
        return c * xp.ones(len(labels))
    if isinstance(class_weights, Mapping):
        for weight in class_weights.values():
            require_positive("each of class_weights", weight)
        return c * xp.asarray(_weight_of_each_class(class_weights, classes))[labels]
    if not isinstance(class_weights, str) or class_weights != "balanced":
        raise ValueError(f"class_weights must be a dict or 'balanced', not {class_weights!r}")
    counts = (labels[:, None] == xp.arange(len(classes))[None]).sum(0)
    return c * len(labels) / (len(classes) * counts[labels])


def _weight_of_each_class(listed: Mapping[Any, float], classes: Classes | TracedClasses) -> Any:
    if isinstance(classes, Classes):
        if unknown := [label for label in listed if label not in classes.values]:
            raise ValueError(f"class_weights names {unknown[0]!r}, which is not in y")
        return [listed.get(label, 1.0) for label in classes.values]
    weights = jnp.ones(2)
    for label, weight in listed.items():
        matches = classes.values == label
        weights = jnp.where(matches.any(), jnp.where(matches, weight, weights), jnp.nan)
    return weights
