"""Measuring a model on data, a batch at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.core.checks import require_count
from jnn.gradients.loss_adapters import as_loss
from jnn.gradients.objective import Objective
from jnn.layers.base import Layer, Params, output_of, require_layer
from jnn.layers.context import Context, prepared
from jnn.losses import Loss
from jnn.training.batching import Batches, epoch_batches, pad_rows, works_row_by_row
from jnn.training.examples import Examples, checked_examples
from jnn.training.scoring import Scorer, Totals, as_metrics, scorer_for, select_counted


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
    """From groups of stacked batches, the totals of every batch and the outputs of every row."""
    totals, outputs = zip(*groups, strict=True)
    rows = jax.tree.map(lambda stack: stack.reshape(-1, *stack.shape[2:]), outputs)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *zip(totals, rows, strict=True))


def _for_prediction(context: Context | None) -> Context:
    """Even with a key for dropout, no output may depend on the other rows of its batch."""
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
    x: Any,
    y: Any,
    metrics: Iterable[str] | Mapping[str, Any] = (),
    batch_size: int = 512,
    context: Context | None = None,
    weights: Any = None,
) -> dict[str, float]:
    """The loss and each metric over all examples.

    Args:
        model: Any layer.
        loss: Averaged over the batches, each of which counts by its size.
        params: The model's parameters, from `init` or from a run.
        x: An array or a tree of arrays, with a row for each example.
        y: The targets.
        metrics: `["accuracy"]`, or names for losses and for functions of (outputs, targets).
            A function is given all the outputs at once.
        batch_size: The examples in one pass.
        context: A graph's edges, or a mask of real time steps.
        weights: One for each example.

    Returns:
        The value of `"loss"`, and that of each metric.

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
    model: Layer, params: Params, x: Any, batch_size: int = 512, context: Context | None = None
) -> Any:
    """The model's outputs for all of `x`. The device holds one batch at a time.

    Args:
        model: Any layer.
        params: Its parameters, from `init` or from a run.
        x: An array or a tree of arrays, with a row for each example.
        batch_size: The examples in one pass.
        context: A graph's edges, a mask of real time steps, or a key that turns dropout on.

    Returns:
        The outputs, as NumPy arrays.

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
