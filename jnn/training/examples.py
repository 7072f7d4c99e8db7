"""Training data, as arrays or as a stream of batches, and the checks on it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.arrays import ColumnNames, column_names
from jnn.core.checks import require_finite
from jnn.core.sharding import gather
from jnn.core.tables import by_path
from jnn.gradients.objective import Batch
from jnn.layers.base import as_arrays
from jnn.layers.context import Context


class Examples(NamedTuple):
    """Arrays, or trees of arrays, with a row for each example."""

    x: Any
    y: Any = None
    weights: Any = None
    mask: Any = None
    """The context's sequence mask, kept here so that it is shuffled with its examples."""

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.x)[0])

    def rows(self, chosen: Any) -> "Examples":
        return jax.tree.map(lambda array: array[chosen], self)

    def effective_batch_size(self, wanted: int, context: Context) -> int:
        """Returns the batch size to use. The nodes of a single graph must all stay in one batch."""
        is_one_graph = context.edges is not None and jax.tree.leaves(self.x)[0].ndim <= 2
        return self.size if is_one_graph else min(int(wanted), self.size)

    def batch(self, context: Context, real: Array | None = None) -> tuple[Batch, Any]:
        """Returns a `Batch` in which padding rows have zero weight, and the total weight."""
        context = replace(context, mask=self.mask)
        if real is None and self.weights is None:
            return Batch(self.x, self.y, context), self.size
        weights = (1 if real is None else real) * (1 if self.weights is None else self.weights)
        weights = jnp.asarray(weights, float)
        total = weights.sum()
        return Batch(self.x, self.y, context, weights / jnp.where(total > 0, total, 1)), total


class Columns(NamedTuple):
    """The column names of the training data, by which later DataFrames are reordered."""

    x: ColumnNames = None
    y: ColumnNames = None

    @classmethod
    def of(cls, x: Any, y: Any) -> "Columns":
        return cls(column_names(x), column_names(y))


def checked_examples(
    examples: Examples, whose: str = "", columns: Columns | None = None
) -> Examples:
    """Converts to arrays, and requires equal lengths and finite values outside padded steps."""
    parts = zip(Examples._fields, examples, (*(columns or Columns()), None, None), strict=True)
    examples = Examples(
        *(as_arrays(whose + name, gather(part), names) for name, part, names in parts)
    )
    arrays = {whose + path: array for path, array in by_path(examples).items()}
    if not jax.tree.leaves(examples.x):
        raise ValueError(f"{whose}x holds no array; give one with a row for each example")
    first = next(iter(arrays))
    mask = examples.mask
    for name, array in arrays.items():
        if array.ndim == 0 or len(array) == 0:
            raise ValueError(f"{name} has no rows (shape {array.shape}); give at least one example")
        if len(array) != len(arrays[first]):
            raise ValueError(f"{first} has {len(arrays[first]):,} rows, but {name} {len(array):,}")
        if mask is not None and array is not mask and array.shape[:2] == mask.shape:
            array = np.where(np.expand_dims(mask != 0, tuple(range(2, array.ndim))), array, 0)
        require_finite(name, array)
    weights = examples.weights
    if weights is not None and (weights.ndim != 1 or np.min(weights) < 0 or not np.any(weights)):
        raise ValueError(f"{whose}weights must be one number a row, none negative and not all zero")
    if mask is not None and not np.any(mask):
        raise ValueError(f"{whose}mask has no real step; True marks those, not the padding")
    return examples


def is_stream(x: Any) -> bool:
    """Whether `x`, given without targets, is a source of batches and not the examples."""
    if isinstance(x, list | tuple):
        return not x or not all(map(np.isscalar, jax.tree.leaves(x)))
    is_array = hasattr(x, "shape") or isinstance(x, Mapping)
    return not is_array and (callable(x) or isinstance(x, Iterable))


def _looks_like_x_and_y(source: Any) -> bool:
    """As a stream, `(x, y)` would be two batches without targets, and train an identity map."""
    if not isinstance(source, list | tuple) or len(source) != 2:
        return False
    first, second = (getattr(part, "shape", ())[:1] for part in source)
    return bool(first) and first == second


def examples_from(given: Any, name: str, has_targets: bool) -> Examples:
    """Unpacks `(x, y, weights, mask)` or a prefix of it. Without targets, `y` is set to `x`."""
    is_sequence = isinstance(given, tuple | list)
    parts = given if is_sequence else [given]
    if has_targets and not (2 <= len(parts) <= 4 and parts[1] is not None):
        raise ValueError(f"{name} must be a pair (x, y), like the training data")
    if not 1 <= len(parts) <= 4:
        raise ValueError(f"{name} must be x, or (x, y) followed by weights and a mask")
    examples = Examples(*parts)
    return examples._replace(y=examples.x) if examples.y is None else examples


class Stream:
    """An iterable of batches, each of which is validated as it arrives."""

    def __init__(self, source: Any, passes: int) -> None:
        if isinstance(source, Iterator) and passes > 1:
            raise ValueError(
                "an iterator can be read only once; give a list of batches, or a function "
                "from the epoch's number to a new iterator"
            )
        if _looks_like_x_and_y(source):
            raise ValueError(
                "x is a pair of arrays and there is no y; pass (x, y) as two arguments or, "
                "for two batches without targets, write [(first,), (second,)]"
            )
        self.source, self.columns = source, Columns()
        self.has_targets = False
        """Whether the first batch has targets."""
        self.check: Callable[[Examples], Any] = lambda examples: None
        """Validates each later batch. The caller sets it after inspecting the first."""
        batches = self._open(0)
        first = next(batches, None)
        if first is None:
            raise ValueError("the iterable holds no batches")
        self.first = first
        self._begun: Iterator[Examples] | None = itertools.chain([first], batches)

    def epoch(self, number: int) -> Iterator[Examples]:
        begun, self._begun = self._begun, None
        return begun if begun and number == 0 else self._open(number)

    def _open(self, epoch: int) -> Iterator[Examples]:
        batches = self.source(epoch) if callable(self.source) else self.source
        for number, batch in enumerate(batches):
            is_pair = isinstance(batch, tuple | list) and len(batch) > 1
            has_targets = is_pair and batch[1] is not None
            if not hasattr(self, "first"):
                self.has_targets = has_targets
            elif has_targets and not self.has_targets:
                raise ValueError(f"batch {number} has targets, but the first batch has none")
            given = examples_from(batch, f"batch {number}", self.has_targets)
            if not any(self.columns):
                self.columns = Columns.of(given.x, given.y)
            examples = checked_examples(given, f"batch {number}'s ", self.columns)
            self.check(examples)
            yield examples
