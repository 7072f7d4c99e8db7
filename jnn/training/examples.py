"""Training data: checking it, and cutting it into batches of one size."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import real_array, require_finite
from jnn.core.sharding import gathered
from jnn.core.tables import by_path
from jnn.gradients.methods import Batch
from jnn.layers.context import Context


class Examples(NamedTuple):
    """Arrays, or trees of arrays, with a row for each example."""

    x: Any
    y: Any = None
    weights: Any = None
    mask: Any = None
    """The context's mask, whose rows must follow their examples."""

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.x)[0])

    def rows(self, chosen: Any) -> "Examples":
        return jax.tree.map(lambda array: array[chosen], self)

    def rows_at_once(self, wanted: int, context: Context) -> int:
        """The size of a batch. The nodes of one graph must stay together, and in order."""
        is_one_graph = context.edges is not None and jax.tree.leaves(self.x)[0].ndim <= 2
        return self.size if is_one_graph else min(int(wanted), self.size)

    def batch(self, context: Context, real: Array | None = None) -> tuple[Batch, Any]:
        """The examples as a batch, less those that are not `real`, and their total weight."""
        context = Context(context.key, context.edges, self.mask)
        if real is None and self.weights is None:
            return Batch(self.x, self.y, context), self.size
        weights = (1 if real is None else real) * (1 if self.weights is None else self.weights)
        weights = jnp.asarray(weights, float)
        total = weights.sum()
        return Batch(self.x, self.y, context, weights / jnp.where(total > 0, total, 1)), total


def checked_examples(examples: Examples, whose: str = "") -> Examples:
    """`examples` as arrays of one length, without NaN."""

    def is_list_of_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(map(np.isscalar, jax.tree.leaves(node)))

    def as_arrays(name: str, tree: Any) -> Any:
        return jax.tree.map(
            lambda a: real_array(whose + name, gathered(a)), tree, is_leaf=is_list_of_numbers
        )

    examples = Examples(*map(as_arrays, Examples._fields, examples))
    arrays = {whose + path: array for path, array in by_path(examples).items()}
    first = next(iter(arrays))
    for name, array in arrays.items():
        if array.ndim == 0 or len(array) == 0:
            raise ValueError(f"{name} has no rows (shape {array.shape}); give at least one example")
        if len(array) != len(arrays[first]):
            raise ValueError(f"{first} has {len(arrays[first]):,} rows, but {name} {len(array):,}")
        require_finite(name, array)
    weights = examples.weights
    if weights is not None and (weights.ndim != 1 or np.min(weights) < 0 or not np.any(weights)):
        raise ValueError(f"{whose}weights must be one number a row, none negative and not all zero")
    return examples


def schedule(order: Array, batch_size: int) -> tuple[Array, Array | None]:
    """The rows of each batch and, if the last is filled up with repeats, which are real."""
    size = len(order)
    places = jnp.arange(size + -size % batch_size).reshape(-1, batch_size)
    return order[jnp.minimum(places, size - 1)], places < size if size % batch_size else None


class Stream:
    """Batches that need not fit in memory together, each checked as it arrives."""

    def __init__(self, source: Any, check: Callable[[Examples], None], passes: int) -> None:
        is_array = hasattr(source, "shape") or isinstance(source, Mapping)
        if is_array or not (callable(source) or isinstance(source, Iterable)):
            raise ValueError("give the targets y too, or make x an iterable of (x, y) batches")
        if isinstance(source, Iterator) and passes > 1:
            raise ValueError(
                "an iterator can be read only once; give a list of batches, or a function "
                "from the epoch's number to a new iterator"
            )
        self._source, self._check = source, check
        batches = self._open(0)
        self.first = next(batches, None)
        if self.first is None:
            raise ValueError("the iterable holds no batches")
        self._begun: Iterator[Examples] | None = itertools.chain([self.first], batches)

    def epoch(self, number: int) -> Iterator[Examples]:
        begun, self._begun = self._begun, None
        return begun if begun and number == 0 else self._open(number)

    def _open(self, epoch: int) -> Iterator[Examples]:
        batches = self._source(epoch) if callable(self._source) else self._source
        for number, batch in enumerate(batches):
            if not isinstance(batch, tuple | list) or not 2 <= len(batch) <= 4:
                raise ValueError(f"each batch must be a pair (x, y), but batch {number} is not")
            examples = checked_examples(Examples(*batch), f"batch {number}'s ")
            self._check(examples)
            yield examples


def padded(examples: Examples, size: int) -> tuple[Examples, np.ndarray]:
    """At least `size` rows, so that a short batch compiles nothing, and which are real."""
    places = np.arange(max(size, examples.size))
    if examples.size < size:
        return examples.rows(np.minimum(places, examples.size - 1)), places < examples.size
    return examples, places < examples.size
