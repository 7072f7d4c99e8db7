"""`evaluate` and `predict`: running a model on a data set, one batch at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jnn.core.checks import require_count
from jnn.gradients.loss_adapters import as_loss
from jnn.gradients.objective import Objective
from jnn.layers.base import Layer, Params, output_of, require_layer
from jnn.layers.context import Context, prepared
from jnn.losses import Loss
from jnn.training.batching import Batches, epoch_batches, pad_rows, works_row_by_row
from jnn.training.examples import Examples, checked_examples
from jnn.training.scoring import (
    GivenMetrics,
    Scorer,
    Totals,
    as_metrics,
    scorer_for,
    select_counted,
)


@partial(jax.jit, static_argnames="batch_size")
def score_examples(
    model: Layer,
    scorer: Scorer,
    params: Params,
    examples: Examples,
    counted: Any,
    context: Context,
    batch_size: int,
) -> dict[str, Array]:
    """Returns the loss and each metric over all of `examples`."""
    size = examples.effective_batch_size(batch_size, context)

    def of_batch(one: Batches) -> tuple[Totals, Any]:
        own = context if size == examples.size else context.for_child(one.numbers)
        batch, weight = examples.rows(one.rows).batch(own, one.real)
        loss, outputs = Objective(model, scorer.loss).value(params, batch)
        return scorer.totals(loss, outputs, batch, weight), outputs if scorer.full_data else None

    groups = epoch_batches(jnp.arange(examples.size), size, scorer.pads)
    totals, outputs = concatenate_groups([lax.map(of_batch, group) for group in groups])
    outputs = jax.tree.map(lambda rows: rows[: examples.size], outputs)
    return scorer.results(totals, *select_counted((outputs, examples.y), counted))


def concatenate_groups(groups: Sequence[tuple[Totals, Any]]) -> tuple[Totals, Any]:
    """Joins groups of stacked batches into the totals of each batch and the outputs of each row."""
    totals, outputs = zip(*groups, strict=True)
    rows = jax.tree.map(lambda stack: stack.reshape(-1, *stack.shape[2:]), outputs)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *zip(totals, rows, strict=True))


def _for_prediction(context: Context | None) -> Context:
    """Selects running statistics, so that no output depends on the other rows of its batch."""
    context = prepared(context)
    if context.batch_statistics:
        raise ValueError(
            "predict and evaluate use the running statistics; for those of one batch, "
            "give the context to model.apply"
        )
    return context.with_running_statistics()


def evaluate(
    model: Layer,
    loss: Loss,
    params: Params,
    x: PyTree,
    y: PyTree,
    metrics: GivenMetrics = (),
    batch_size: int = 512,
    context: Context | None = None,
    weights: ArrayLike | None = None,
) -> dict[str, float]:
    """Computes the loss and metrics of a model over a data set.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: A `Loss`, or a function of (outputs, targets). Batches are weighted by their size.
        params: The model's parameters, from `model.init` or `run.params`.
        x: The inputs, of shape (examples, ...), or a pytree of such arrays.
        y: The targets, of shape (examples, ...).
        metrics: `["accuracy"]`, or a dict from names to losses or functions of (outputs, targets).
            A function gets the outputs of all examples at once.
        batch_size: The number of examples in each forward pass.
        context: A graph's edges, or a sequence mask.
        weights: Each example's weight, of shape (examples,).

    Returns:
        A dict with the value of `"loss"` and of each metric.

    >>> import jnn
    >>> x, y = np.array([[2.0], [-1.0], [-1.0]]), np.array([1, 1, 0])
    >>> recall = lambda outputs, y: ((outputs > 0) * y).sum() / y.sum()
    >>> evaluate(jnn.Identity(), jnn.losses.hinge, {}, x, y, {"recall": recall})["recall"]
    0.5
    """
    require_layer("model", model)
    require_count("batch_size", batch_size)
    if y is None:
        raise ValueError("evaluate needs the targets y; for the outputs alone use jnn.predict")
    loss = as_loss(loss)
    context, named = _for_prediction(context), as_metrics(metrics, loss)
    examples = checked_examples(Examples(x, y, weights, context.mask))
    scorer = scorer_for(model, loss, named, params, [examples], context.edges, batch_size)
    found = score_examples(
        model, scorer, params, examples, scorer.counted(examples), context, batch_size
    )
    return {name: float(found[name]) for name in ("loss", *dict(named))}


def predict(
    model: Layer, params: Params, x: PyTree, batch_size: int = 512, context: Context | None = None
) -> PyTree:
    """Computes a model's outputs for a data set. The device holds one batch at a time.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        params: The model's parameters, from `model.init` or `run.params`.
        x: The inputs, of shape (examples, ...), or a pytree of such arrays.
        batch_size: The number of examples in each forward pass.
        context: A graph's edges, a sequence mask, or a key that turns dropout on.

    Returns:
        The outputs, as a NumPy array of shape (examples, ...) or a pytree of them.

    >>> import jnn
    >>> predict(jnn.ReLU(), {}, [[-1.0], [2.0]]).tolist()
    [[0.0], [2.0]]
    """
    require_layer("model", model)
    require_count("batch_size", batch_size)
    context = _for_prediction(context)
    examples = checked_examples(Examples(x, mask=context.mask))
    model.check_input(examples.x)
    size = examples.effective_batch_size(batch_size, context)
    least = size if works_row_by_row(model) else 1

    def outputs_from(start: int) -> Any:
        part, _ = pad_rows(examples.rows(slice(start, start + size)), least)
        own = replace(context.for_child(start), mask=part.mask)
        return jax.device_get(output_of(model, params, part.x, own))

    parts = [outputs_from(start) for start in range(0, examples.size, size)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: examples.size], *parts)
