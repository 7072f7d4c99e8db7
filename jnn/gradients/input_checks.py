"""Checking a model, a loss and data against each other, before anything is computed."""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import numpy as np

from jnn.core.checks import is_concrete
from jnn.core.tables import by_path
from jnn.gradients.loss_adapters import adapt_loss, fill_padding
from jnn.layers.base import Layer, Params, output_of
from jnn.layers.context import Context
from jnn.losses import Loss


def cached_by_shape[T](function: Callable[..., T]) -> Callable[..., T]:
    """Caches a function by its arguments' shapes and dtypes. It gets `ShapeDtypeStruct`s.

    Even a cached `jax.eval_shape` takes longer than a small gradient does.
    """

    @lru_cache(256)
    def of_types(structure: Any, types: tuple[Any, ...], x64: bool, **options: Any) -> T:
        canonical = partial(jax.dtypes.canonicalize_dtype, allow_extended_dtype=True)
        blanks = [jax.ShapeDtypeStruct(shape, canonical(dtype)) for shape, dtype in types]
        return function(*jax.tree.unflatten(structure, blanks), **options)

    @wraps(function)
    def cached(*arguments: Any, **options: Any) -> T:
        leaves, structure = jax.tree.flatten(arguments)
        types: Any = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
        return of_types(structure, types, jax.enable_x64.value, **options)

    return cached


def checked_outputs(
    model: Layer, loss: Loss, params: Params, x: Any, y: Any, context: Context
) -> tuple[Any, tuple[int, ...] | None]:
    """Raises an error unless the inputs, parameters and targets fit the model and the loss.

    Returns:
        The outputs' shapes, and the mask's shape if outputs and targets have a time axis.
    """
    model.check_input(x)
    outputs, steps = _outputs_and_steps(model, params, x, y, context)
    check_targets(loss, outputs, y, context.mask if steps else None)
    rows = [getattr(each, "shape", ())[:1] for each in (outputs, y)]
    if all(rows) and rows[0] != rows[1]:  # a user's loss might broadcast them
        raise ValueError(
            f"y of shape {y.shape} must have a row for each of the {outputs.shape[0]:,} outputs"
        )
    return outputs, steps


def check_targets(loss: Loss, outputs: Any, y: Any, mask: Any) -> None:
    if hasattr(outputs, "shape") and hasattr(y, "shape") and is_concrete(y, mask):
        is_masked = mask is not None and (loss.reads_mask or not loss.handles_padding)
        real = fill_padding(y, mask) if is_masked else y
        loss.check_targets(outputs.shape, np.asarray(real))


@cached_by_shape
def adapted_loss(loss: Loss, outputs: Any, y: Any, *, weighted: bool, steps: Any) -> Loss:
    return adapt_loss(loss, (outputs, y), weighted, steps)


@cached_by_shape
def _outputs_and_steps(
    model: Layer, params: Params, x: Any, y: Any, context: Context
) -> tuple[Any, tuple[int, ...] | None]:
    outputs = jax.eval_shape(output_of, model, params, x, context)
    if 0 in getattr(outputs, "shape", ())[:1]:
        raise ValueError("the batch is empty; give at least one example")
    if context.mask is None:
        return outputs, None
    steps = context.mask.shape
    if len(steps) != 2 or not _leaves_with_steps(x, steps):
        raise ValueError(
            f"mask must have shape (batch, time), the first two axes of x of "
            f"{jax.tree.map(np.shape, x)}, not {steps}; to leave out whole examples, use weights="
        )
    applies = _leaves_with_steps(y, steps) and _leaves_with_steps(outputs, steps)
    return outputs, steps if applies and _has_time_axis(
        model, params, x, context, outputs
    ) else None


def _leaves_with_steps(tree: Any, steps: tuple[int, ...]) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if leaf.shape[:2] == steps]


def _has_time_axis(model: Layer, params: Params, x: Any, context: Context, outputs: Any) -> bool:
    """Whether the outputs' second axis is time, and not another axis of the same length."""
    batch, time = context.mask.shape
    for other in (time + 1, max(1, time - 1)):

        def resized(leaf: Any, other: int = other) -> Any:
            is_steps = leaf.shape[:2] == (batch, time)
            shape = (batch, other, *leaf.shape[2:]) if is_steps else leaf.shape
            return jax.ShapeDtypeStruct(shape, leaf.dtype)

        inputs, mask = jax.tree.map(resized, (x, context.mask))
        own = Context(context.key, context.edges, mask)
        try:
            found = jax.eval_shape(lambda *a: model.forward(*a)[0], params, inputs, own)
        except (TypeError, ValueError):  # the model takes sequences of one length only
            continue
        return bool(_leaves_with_steps(found, (batch, other)))
    if any(leaf.ndim > 2 for leaf in _leaves_with_steps(outputs, (batch, time))):
        return True
    raise ValueError(
        f"outputs of shape {(batch, time)} may or may not hold a value for each masked step; if "
        "they do, add a last axis of length 1, and if not, pad the sequences by one more step"
    )


@cached_by_shape
def require_weights_for_l2(model: Layer, params: Params) -> None:
    """Refuses an `l2` that would skip a weight matrix, or would penalise nothing."""
    free = by_path(model.trainable(params))
    marks = by_path(model.weights_for_l2(params))
    fix = 'list the names in the layer, as in penalised = ("w",), or use optax.add_decayed_weights'
    for path, leaf in by_path(params).items():
        if free[path] and marks[path] == "unknown" and leaf.ndim > 1 and leaf.shape[0] > 1:
            raise ValueError(f"l2 penalises arrays named kernel, and would miss {path!r}; {fix}")
    if any(free.values()) and not any(mark == "yes" for mark in marks.values()):
        raise ValueError(f"l2 penalises arrays named kernel, and this model has none; {fix}")
