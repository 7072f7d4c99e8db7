"""Converting users' data to arrays, without changing any value."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

AnyArray = jax.Array | np.ndarray
ColumnNames = tuple[str, ...] | None
_REAL_KINDS = frozenset("biuf")


def is_concrete(*trees: Any) -> bool:
    """Whether no leaf is a tracer, as it would be under `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: object) -> Any:
    """Returns `jax.numpy` if any argument is a JAX array, and otherwise NumPy."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def real_array(name: str, value: Any, columns: ColumnNames = None) -> AnyArray:
    """`value` as an array of real numbers, left on its device and in its dtype.

    Args:
        name: The argument's name, for errors.
        value: An array, nested lists, a Series, or a DataFrame whose columns may differ in dtype.
            Masked and missing entries become NaN.
        columns: The `column_names` of the data that a model was fitted on. A DataFrame is put
            into that order, and refused if its columns differ.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"ripe": [True], "height": [1.5]})
    >>> real_array("x", frame, columns=("height", "ripe")).tolist()
    [[1.5, 1.0]]
    """
    if _is_frame(value):
        value = _frame_values(name, value, columns)
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.ma.filled(value.astype(float_type(value)), np.nan)
    elif hasattr(value, "toarray"):
        raise TypeError(f"{name} must be a dense array, not a sparse one; pass {name}.toarray()")
    elif columns and hasattr(value, "iloc") and set(columns) == set(map(str, value.index)):
        value = _frame_values(name, value.to_frame().T.infer_objects(), columns)[0]  # one row
    elif hasattr(value, "to_numpy"):
        value = _series_values(value)
    elif not isinstance(value, np.ndarray | jax.Array):
        try:
            value = np.asarray(value) if is_concrete(value) else jnp.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be one array, but its rows differ in shape") from error
    if value.dtype == object and all(isinstance(v, numbers.Real | np.bool_) for v in value.flat):
        value = value.astype(np.float64)  # `to_numpy` gives objects for floats and booleans
    is_real = getattr(value.dtype, "kind", None) in _REAL_KINDS
    if not is_real and not jnp.issubdtype(value.dtype, jnp.floating):
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}")
    return np.asarray(value) if isinstance(value, np.ndarray) else value


def jax_ready(name: str, value: Any, columns: ColumnNames = None) -> AnyArray:
    """`real_array` for data that is about to enter JAX, which by default has only 32 bits.

    Integers that would wrap around become floats, and floats that would overflow are refused.
    The result stays where it was, and is copied only if it changes.

    >>> jax_ready("x", [3_000_000_000]).tolist(), jax_ready("x", [3]).dtype.kind
    ([3000000000.0], 'i')
    """
    array = real_array(name, value, columns)
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow == array.dtype or not array.size or not is_concrete(array):
        return array
    values = np.asarray(array)
    if narrow.kind in "iu":
        fits = np.iinfo(narrow).min <= values.min() and values.max() <= np.iinfo(narrow).max
        return array if fits else values.astype(np.float64)
    largest = max(-np.fmin.reduce(values, None), np.fmax.reduce(values, None))
    if np.finfo(narrow).max < largest < np.inf:
        raise ValueError(
            f"{name} reaches {largest:.3g}, which {narrow} cannot hold; scale it, "
            "or work inside `with jax.enable_x64():`"
        )
    return array


def label_array(name: str, value: Any) -> np.ndarray:
    """Labels or ids as a NumPy array, each as it was given. Missing ones are refused.

    NumPy alone would turn `[1, "1"]` into one text, and a NaN among texts into `"nan"`.

    >>> label_array("y", ["a", float("nan")])
    Traceback (most recent call last):
    ValueError: y holds NaN or a missing value, first in row 1; drop those rows
    """
    labels = np.asarray(value)
    if labels.dtype.kind in "Uf" and isinstance(value, list | tuple):
        labels = np.array(value, object)
    if labels.dtype == object:
        items = labels.ravel().tolist()
        kinds = set(map(type, items))
        if all(issubclass(kind, str) for kind in kinds):
            return labels.astype(str)
        _require_present(name, np.reshape([_is_missing(item) for item in items], labels.shape))
        if any(issubclass(kind, str) for kind in kinds):
            raise ValueError(f"{name} mixes text with other kinds of value; make them all text")
        labels = np.array(items).reshape(labels.shape)
        if labels.tolist() != np.array(items, object).reshape(labels.shape).tolist():
            raise ValueError(f"{name} holds numbers that no one dtype keeps apart; make them text")
    if labels.dtype.kind in "fmM":
        _require_present(name, ~np.isfinite(labels))
    return labels


def _is_missing(item: Any) -> bool:
    """Whether `item` is None, NaN, NaT or pandas' NA, whose comparisons are not booleans."""
    same = item == item
    return item is None or not isinstance(same, bool | np.bool_) or not same


def _require_present(name: str, missing: np.ndarray) -> None:
    if missing.any():
        row = np.argwhere(np.atleast_1d(missing))[0, 0]
        raise ValueError(
            f"{name} holds NaN or a missing value, first in row {row}; drop those rows"
        )


def float_type(*arrays: AnyArray) -> np.dtype:
    """float32 if it holds every value of every array's dtype, and otherwise float64.

    A JAX array of integers counts as float32, since JAX would not compute in float64 for it.

    >>> float_type(np.zeros(1, np.uint8)), float_type(np.zeros(1, np.uint8), np.zeros(1))
    (dtype('float32'), dtype('float64'))
    """

    def needs_float64(array: AnyArray) -> bool:
        is_wide_integer = array.dtype.kind in "iu" and array.dtype.itemsize > 2
        if is_wide_integer:
            return isinstance(array, np.ndarray) or array.dtype.itemsize > 4
        return array.dtype.itemsize > 4

    return np.dtype(np.float64 if any(map(needs_float64, arrays)) else np.float32)


def column_names(value: Any) -> ColumnNames:
    """A DataFrame's column names, as text. Arrays, and frames numbered 0, 1, …, have none."""
    if not _is_frame(value) or list(value.columns) == list(range(len(value.columns))):
        return None
    return tuple(map(str, value.columns))


def _is_frame(value: Any) -> bool:
    # An isinstance check would import pandas, which takes half a second.
    return hasattr(value, "columns") and hasattr(value, "to_numpy")


def _frame_values(name: str, frame: Any, wanted: ColumnNames) -> np.ndarray:
    # Columns are taken by position, because pandas allows repeated names. Polars does not.
    series = [s for _, s in frame.items()] if hasattr(frame, "iloc") else list(frame)
    parts = [_series_values(column) for column in series]
    for label, part in zip(frame.columns, parts, strict=True):
        if part.dtype.kind not in _REAL_KINDS:
            raise TypeError(
                f"{name} must hold real numbers, but its column {label!r} does not; "
                "drop it, or encode it with pandas.get_dummies"
            )
    found = column_names(frame)
    if wanted is not None and found is not None and found != wanted:
        parts = [parts[i] for i in _column_indices(name, found, wanted)]
    return np.stack(parts, 1) if parts else np.zeros((len(frame), 0))


def _column_indices(name: str, found: tuple[str, ...], wanted: tuple[str, ...]) -> list[int]:
    """Returns the index in `found` of each of the `wanted` column names."""
    places = {label: i for i, label in enumerate(found)}
    if missing := [label for label in wanted if label not in places]:
        raise ValueError(f"{name} lacks the column {missing[0]!r}, which the model was fitted on")
    if extra := sorted(places.keys() - set(wanted)):
        raise ValueError(f"{name} has a column {extra[0]!r} that the model never saw; drop it")
    if not len(places) == len(found) == len(wanted):
        raise ValueError(f"{name}'s columns cannot be matched, as names repeat; rename them")
    return [places[label] for label in wanted]


def _series_values(series: Any) -> np.ndarray:
    values = np.asarray(series.to_numpy())
    if values.dtype == object and getattr(series.dtype, "kind", "O") in _REAL_KINDS:
        return series.to_numpy(np.float64, na_value=np.nan)  # one of pandas' nullable dtypes
    return values
