"""What the learners share: features, labels, precision, and the linear model."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.checks import host_or_traced, is_concrete, real_array, require_finite
from jnn.core.devices import full_precision
from jnn.core.pytrees import Record, Spec
from jnn.layers.base import Params
from jnn.layers.dense import Dense

T = TypeVar("T")


def as_features(x: Any, width: int | None = None) -> Any:
    """`x` as a matrix of floats: a vector is one feature, and an image is flattened."""
    x = real_array("x", x)
    if x.ndim == 0 or x.size == 0:
        raise ValueError(f"x has no rows or no features (shape {x.shape}); give some examples")
    require_finite("x", x)
    matrix = x.reshape(len(x), math.prod(x.shape[1:]))
    if width is not None and matrix.shape[1] != width:
        raise ValueError(
            f"the model takes {width} features a row, but x has shape {x.shape}; "
            "give a single example as x[None]"
        )
    if isinstance(matrix, np.ndarray):
        return matrix.astype(np.result_type(matrix, np.float32), copy=False)
    return matrix.astype(jnp.result_type(matrix, np.float32))


def as_targets(y: Any, rows: int) -> Any:
    y = y if isinstance(y, jax.Array) else np.asarray(y)
    if y.shape[:1] != (rows,):
        raise ValueError(f"x has {rows:,} rows, but y has shape {y.shape}")
    if y.dtype.kind == "f":
        require_finite("y", y)
    return y


class Classes(Spec):
    """The labels as the user gave them, in sorted order."""

    values: tuple[Any, ...]
    dtype: str

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, indices: Any) -> Any:
        xp, (indices,) = host_or_traced(indices)
        return xp.asarray(np.array(self.values, self.dtype))[indices]


def numbered(y: Any, rows: int) -> tuple[Classes, Any]:
    """The classes, and each row's index. Traced labels are two: those above 0, and the rest."""
    y = as_targets(y, rows)
    if y.size != rows:
        raise ValueError(
            f"y must hold one label a row, not shape {y.shape}; for one-hot use argmax"
        )
    if not is_concrete(y):
        return Classes((-1, 1), "int32"), (y.ravel() > 0).astype(jnp.int32)
    try:
        values, indices = np.unique(np.ravel(y), return_inverse=True)
    except TypeError as error:
        raise ValueError(
            "y mixes kinds of label or has missing ones; make them all text"
        ) from error
    if len(values) < 2:
        raise ValueError(f"y holds only the class {values.tolist()[0]!r}; give at least two")
    if values.dtype.kind == "f" and 2 * len(values) > rows > 20:
        raise ValueError(
            f"y has {len(values):,} different numbers; use linear_regression for those"
        )
    return Classes(tuple(values.tolist()), values.dtype.str), indices.astype(np.int32)


def solved(solver: Callable[..., T], x: Any, *args: Any, **options: Any) -> T:
    """`solver(x, ...)` in the precision of `x`, whatever JAX's settings.

    float64 comes back as NumPy, since a JAX array would drop to float32 on first use.
    """
    wide = x.dtype == np.float64
    with full_precision(wide):
        result = solver(x, *args, **options)
        return jax.device_get(result) if wide and is_concrete(result) else result


def product(x: Any, weights: Any, bias: Any = 0) -> Any:
    """x · weights + bias: by NumPy, which keeps float64, unless something is traced."""
    xp, (x, weights, bias) = host_or_traced(x, weights, bias)
    with full_precision(float64=False):
        z = x @ weights
    return z + xp.broadcast_to(bias, z.shape)


class Linear(Record):
    """A model that is one dense layer."""

    weights: Any
    """(features,) for one output, or else (features, outputs)."""
    bias: Any
    converged: Any

    def scores(self, x: Any) -> Any:
        """x · weights + bias."""
        return product(as_features(x, len(self.weights)), self.weights, self.bias)

    def as_network(self) -> tuple[Dense, Params]:
        """The same function as a layer and its parameters, to check, train on or build upon."""
        kernel = self.weights.reshape(len(self.weights), -1)
        return Dense(kernel.shape[1]), {"kernel": kernel, "bias": self.bias.reshape(-1)}


class LinearClassifier(Linear):
    classes: Classes

    def predict(self, x: Any) -> Any:
        """The class with the highest score. Of two, the second if the score is at least 0."""
        scores = self.scores(x)
        return self.classes[
            (scores >= 0).astype(np.int32) if scores.ndim == 1 else scores.argmax(1)
        ]
