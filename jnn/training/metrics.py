"""Measuring a model on data, a batch at a time."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.core.checks import require_choice, require_count
from jnn.gradients.methods import Batch, as_loss, checked_problem
from jnn.layers.base import Layer, Params, output_of, require_layer
from jnn.layers.context import Context, prepared
from jnn.losses import Loss, ZeroOne, each_loss
from jnn.training.examples import Examples, checked_examples, padded, schedule

Metrics = tuple[tuple[str, Loss], ...]
Totals = dict[str, Array]
"""Weighted sums over examples, and under `_WEIGHT` the sum of the weights."""
_WEIGHT = ""


class Accuracy(ZeroOne):
    """The share of classes that are right."""

    def per_example(self, outputs: Array, targets: Array) -> Array:
        return 1 - super().per_example(outputs, targets)


def as_metrics(metrics: Iterable[str] | Mapping[str, Any]) -> Metrics:
    if not isinstance(metrics, Mapping):
        names = [metrics] if isinstance(metrics, str) else list(metrics)
        for name in names:
            require_choice("a metric outside a dict of {name: function}", name, ["accuracy"])
        metrics = dict.fromkeys(names, Accuracy())
    for name in metrics:
        if not name or name == "loss" or name.startswith("val_"):
            raise ValueError(f"the metric name {name!r} is taken; choose another")
    return tuple((name, as_loss(metric)) for name, metric in metrics.items())


def totals_of(metrics: Metrics, loss: Array, outputs: Any, batch: Batch, weight: Any) -> Totals:
    means = {name: batch.average(each_loss(metric, outputs, batch.y)) for name, metric in metrics}
    weight = jnp.asarray(weight, loss.dtype)
    return {name: mean * weight for name, mean in (means | {"loss": loss, _WEIGHT: 1}).items()}


def means_of(totals: Totals) -> dict[str, Array]:
    """From the totals of many batches, stacked."""
    return {name: total.sum(0) / totals[_WEIGHT].sum(0) for name, total in totals.items() if name}


@partial(jax.jit, static_argnames=("metrics", "batch_size"))
def scores(
    model: Layer,
    loss: Loss,
    metrics: Metrics,
    params: Params,
    examples: Examples,
    context: Context,
    batch_size: int,
) -> dict[str, Array]:
    def of_batch(rows: tuple[Array, Array | None]) -> Totals:
        batch, weight = examples.rows(rows[0]).batch(context, rows[1])
        outputs, _ = model.forward(params, batch.x, batch.context)
        mean_loss = batch.average(each_loss(loss, outputs, batch.y))
        return totals_of(metrics, mean_loss, outputs, batch, weight)

    size = examples.rows_at_once(batch_size, context)
    return means_of(lax.map(of_batch, schedule(jnp.arange(examples.size), size)))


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
    """The mean loss and each metric over all examples."""
    require_count("batch_size", batch_size)
    context, named = prepared(context), as_metrics(metrics)
    examples = checked_examples(Examples(x, y, weights, context.mask))
    objective, _ = checked_problem(model, loss, params, examples.x, examples.y, 0, context)
    found = scores(model, objective.loss, named, params, examples, context, batch_size)
    return {name: float(found[name]) for name in ("loss", *dict(named))}


def predict(
    model: Layer, params: Params, x: Any, batch_size: int = 512, context: Context | None = None
) -> Any:
    """The model's outputs for all of `x`, on the host. The device holds one batch at a time."""
    require_layer("model", model)
    require_count("batch_size", batch_size)
    context = prepared(context)
    examples = checked_examples(Examples(x, mask=context.mask))
    model.check_input(examples.x)
    size = examples.rows_at_once(batch_size, context)

    def outputs_from(start: int) -> Any:
        part, _ = padded(examples.rows(slice(start, start + size)), size)
        own = Context(context.for_child(start).key, context.edges, part.mask)
        return jax.device_get(output_of(model, params, part.x, own))

    parts = [outputs_from(start) for start in range(0, examples.size, size)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: examples.size], *parts)
