"""Evaluating users' losses and metrics on synthetic batches, to infer what they compute."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.devices import full_precision
from jnn.losses.targets import are_labels

Function = Callable[[Any, Any], Array]
Shapes = tuple[Any, Any]
"""Outputs and targets, or anything with their shapes and dtypes."""

TRIAL_ROWS, _TRIAL_STEPS = 16, 3
_TOLERANCE = 2e-5


def functions_agree(first: Function, second: Function, shapes: Shapes, by_step: bool) -> bool:
    """Whether two functions of (outputs, targets) return the same scalar on synthetic batches.

    The result is False if `first` is constant or undefined on all batches, as that proves nothing.
    With `by_step`, the batches have a time axis after the batch axis.
    """
    both = jax.jit(lambda *batch: (first(*batch), second(*batch)))
    try:
        with jax.ensure_compile_time_eval(), full_precision(float64=False):
            found = np.array([both(*batch) for batch in _synthetic_batches(shapes, by_step)], float)
    except (TypeError, ValueError, IndexError):  # the function accepts only one batch shape
        return False
    a, b = found[np.isfinite(found[:, 0])].T
    return len(set(a)) > 1 and np.allclose(a, b, _TOLERANCE, _TOLERANCE * np.median(abs(a)))


def _synthetic_batches(shapes: Shapes, by_step: bool) -> Iterator[Shapes]:
    """Yields varied batches, as a function may need labels, probabilities or positive values."""
    random = np.random.default_rng(0)

    def draw(tree: Any, low: float, binary: bool = False) -> Any:
        def one(leaf: Any) -> np.ndarray:
            sizes = (TRIAL_ROWS, min(_TRIAL_STEPS, leaf.shape[1])) if by_step else (TRIAL_ROWS,)
            values = random.uniform(low, 1, (*sizes, *leaf.shape[len(sizes) :]))
            is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
            rounded = values if is_float and not binary else values > 0.5
            return rounded.astype(np.float32 if is_float else leaf.dtype)

        return jax.tree.map(one, tree)

    for low in (0, -1, -4):
        for binary in (True, False):
            yield draw(shapes[0], low), draw(shapes[1], 0, binary)
        if all(hasattr(part, "shape") for part in shapes):
            outputs, targets = draw(shapes, low)
            if are_labels(outputs.shape, targets.shape):
                # Labels of every class, of which most match the prediction.
                predicted = outputs.argmax(-1)
                labels = np.where(
                    random.random(predicted.shape) < 0.7, predicted, np.roll(predicted, 1)
                )
                yield outputs, labels.reshape(targets.shape).astype(targets.dtype)


def with_rows(shapes: Any, rows: int) -> Any:
    """Returns the shapes and dtypes of a pytree, with the leading axis resized to `rows`."""

    def resized(leaf: Any) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        return jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), dtype)

    return jax.tree.map(resized, shapes)
