"""The loss and metrics of a run: adapting them to its data, and summing them over batches."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jnn.core.checks import require_choice
from jnn.core.memory import bytes_of, require_memory
from jnn.core.pytrees import Spec
from jnn.gradients.input_checks import adapted_loss, cached_by_shape, check_targets, checked_outputs
from jnn.gradients.loss_adapters import (
    FunctionLoss,
    as_loss,
    fill_padding,
    steps_as_examples,
    unwrap_loss,
)
from jnn.gradients.objective import Batch
from jnn.gradients.synthetic_batches import Function, functions_agree, with_rows
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.losses import Accuracy, Loss, SquaredError, ZeroOne
from jnn.losses.base import is_built_in
from jnn.losses.targets import are_labels, is_multilabel, lined_up
from jnn.training.batching import declares_row_by_row, works_row_by_row
from jnn.training.digests import code_digest
from jnn.training.examples import Examples

type GivenMetrics = Iterable[str] | Mapping[str, Loss | Callable[[PyTree, PyTree], jax.Array]]
Metrics = tuple[tuple[str, Loss], ...]
Totals = dict[str, tuple[Array, Array]]
"""For the loss and each averaged metric, a weighted sum over examples and the sum of weights."""

_ONLY_MOVE_VALUES = {"reshape", "squeeze", "transpose", "slice", "convert_element_type"}


class Scorer(Spec):
    """A run's loss and metrics, adapted to its weights and masks."""

    loss: Loss
    averaged: Metrics
    """Metrics that are means over examples, and so can be added up batch by batch."""
    full_data: tuple[tuple[str, Function], ...]
    """Functions, such as recall, that need the outputs for all the data at once."""
    masks_steps: bool
    """Whether outputs and targets have a value for each time step, to which a mask applies."""
    pads: bool
    """Whether a batch may be padded with rows of zero weight, without changing any result."""
    code: str
    """A hash of users' functions, so that one whose global variables changed is compiled again."""

    def totals(
        self,
        loss: Array,
        outputs: Any,
        batch: Batch,
        weight: Any,
        reported: Mapping[str, Array] | None = None,
    ) -> Totals:
        """Returns one batch's sums and weights. `reported` holds the method's own metrics."""

        def total(mean: Array, of: Loss) -> tuple[Array, Array]:
            own = jnp.asarray(weight * of.batch_count(batch.y, batch.weights, mask), loss.dtype)
            return mean * own, own

        mask = batch.context.mask
        totals = {"loss": total(loss, self.loss)} | {
            name: total(metric.batch_mean(outputs, batch.y, batch.weights, mask), metric)
            for name, metric in self.averaged
        }
        for name, number in (reported or {}).items():
            if name in totals or name in dict(self.full_data) or name.startswith("val_"):
                raise ValueError(f"the method reports {name!r}, but that name is taken")
            totals[name] = total(jnp.mean(number), self.loss)
        return totals

    def results(self, totals: Totals, outputs: Any, y: Any) -> dict[str, Array]:
        """Returns the final loss and metrics, from all batches' totals, outputs and targets."""
        means = {name: sums.sum(0) / weights.sum(0) for name, (sums, weights) in totals.items()}
        return means | {name: metric(outputs, y) for name, metric in self.full_data}

    def counted(self, examples: Examples | None) -> tuple[np.ndarray, ...] | None:
        """Returns the indices of the rows or steps for `full_data` metrics, or None for all."""
        if examples is None or not self.full_data:
            return None
        rows = None if examples.weights is None else np.asarray(examples.weights) > 0
        if examples.mask is None or not self.masks_steps:
            return None if rows is None else np.nonzero(rows)
        steps = (np.asarray(examples.mask) != 0) & (True if rows is None else rows[:, None])
        return tuple(index[:, None] for index in np.nonzero(steps))


def select_counted(tree: Any, index: Any) -> Any:
    return tree if index is None else jax.tree.map(lambda array: array[index], tree)


class MeanOf(Spec):
    """A metric that is a plain function. If that gives many values, the metric is their mean."""

    function: Function

    def __call__(self, outputs: Any, targets: Any) -> Array:
        return jnp.mean(self.function(outputs, lined_up(outputs, targets)))

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


def as_metrics(metrics: GivenMetrics, loss: Loss) -> Metrics:
    if not isinstance(metrics, Mapping):
        names = [metrics] if isinstance(metrics, str) else list(metrics)
        for name in names:
            require_choice("a metric outside a dict of {name: function}", name, ["accuracy"])
        metrics = dict.fromkeys(names, Accuracy())
    for name in metrics:
        if not name or name == "loss" or name.startswith("val_"):
            raise ValueError(f"the metric name {name!r} is taken; choose another")
    return tuple((name, loss.matching_metric(as_loss(metric))) for name, metric in metrics.items())


def check_against_model(
    model: Layer, losses: Iterable[Loss], params: Params, examples: Examples, edges: Any
) -> tuple[Any, tuple[int, ...] | None]:
    """Like `checked_outputs`, for a loss followed by its metrics."""
    loss, *metrics = losses
    context = Context(None, edges, examples.mask)
    outputs, steps = checked_outputs(model, loss, params, examples.x, examples.y, context)
    for metric in metrics:
        check_targets(metric, outputs, examples.y, examples.mask if steps else None)
    return outputs, steps


def scorer_for(
    model: Layer,
    loss: Loss,
    metrics: Metrics,
    params: Params,
    sets: Sequence[Examples],
    edges: Any,
    batch_size: int,
    streamed: bool = False,
) -> Scorer:
    """Validates each of the `sets` of examples, and adapts the loss and the metrics to them.

    `streamed` says that the first set is only the first of many batches.
    """
    found = [
        check_against_model(model, [loss, *dict(metrics).values()], params, each, edges)
        for each in sets
    ]
    lead = next((i for i, (_, steps) in enumerate(found) if steps), 0)
    (outputs, steps), y = found[lead], sets[lead].y
    weights = [np.asarray(each.weights) for each in sets if each.weights is not None]
    weights_only_select = not (streamed and weights) and all(
        len(set(w[w > 0])) == 1 for w in weights
    )

    averaged, full_data = [], []
    for name, metric in metrics:
        if isinstance(metric, FunctionLoss):
            mean = MeanOf(metric.function)
            if weights_only_select and not (steps and _depends_on_sequences(mean, outputs, y)):
                full_data.append((name, mean))
                continue
            metric = FunctionLoss(mean)
        elif isinstance(metric, ZeroOne):
            metric = _configured_accuracy(metric, model, loss, params, sets, found, edges)
        averaged.append(
            (name, adapted_loss(metric, outputs, y, weighted=bool(weights), steps=steps))
        )
    if full_data:
        advice = "write the metric as a jnn.Loss, which is averaged batch by batch"
        needed = 3 * max(bytes_of(shapes) for shapes, _ in found)
        require_memory(needed, f"the outputs for the metric {full_data[0][0]!r}", advice)

    loss = adapted_loss(loss, outputs, y, weighted=bool(weights), steps=steps)
    losses = map(unwrap_loss, (loss, *dict(averaged).values()))
    pads = works_row_by_row(model) and all(
        is_built_in(each) or declares_row_by_row(each) for each in losses
    )
    batch = with_rows((outputs, y), min(batch_size, sets[lead].size))
    code = _user_code_digest([unwrap_loss(loss), *dict(metrics).values()], batch)
    return Scorer(loss, tuple(averaged), tuple(full_data), steps is not None, pads, code)


def _user_code_digest(losses: list[Loss], batch: tuple[Any, Any]) -> str:
    digests = []
    for loss in losses:
        if not is_built_in(loss):
            # If it fails on this batch shape, the real trace either works or raises the error.
            with contextlib.suppress(TypeError, ValueError):
                traced = jax.make_jaxpr(lambda *b, own=loss: own.batch_mean(*b))(*batch)
                digests.append(code_digest(traced))
    return "".join(digests)


@cached_by_shape
def _depends_on_sequences(metric: MeanOf, outputs: Any, y: Any) -> bool:
    """Whether the metric changes if each time step is treated as a separate sequence."""
    if len({leaf.shape[:2] for leaf in jax.tree.leaves((outputs, y))}) > 1:
        return True
    return not functions_agree(
        metric, lambda *batch: metric(*steps_as_examples(batch)), (outputs, y), by_step=True
    )


def _configured_accuracy(
    metric: ZeroOne,
    model: Layer,
    loss: Loss,
    params: Params,
    sets: Sequence[Examples],
    found: Sequence[tuple[Any, Any]],
    edges: Any,
) -> ZeroOne:
    """Sets the decision threshold of `metric`, and whether the targets are multi-label."""
    shape, first = found[0][0].shape, sets[0]
    if are_labels(shape, first.y.shape):
        return metric
    targets = [
        np.asarray(fill_padding(each.y, each.mask) if steps else each.y)
        for each, (_, steps) in zip(sets, found, strict=True)
    ]
    threshold = metric.threshold
    if threshold is None:
        regresses_on_0_1 = isinstance(loss, SquaredError) and 0 <= min(map(np.min, targets)) < 0.5
        context = Context(None, edges, first.mask)
        is_half = regresses_on_0_1 or ends_in_sigmoid(model, params, first.x, context)
        threshold = 0.5 if is_half else 0.0
    several = len(shape) > 1 and shape[-1] > 1 and any(map(is_multilabel, targets))
    return dataclasses.replace(metric, threshold=threshold, multilabel=metric.multilabel or several)


@cached_by_shape
def ends_in_sigmoid(model: Layer, params: Params, x: Any, context: Context) -> bool:
    """Inspects the traced forward pass, so that it also covers users' layers and Flax modules."""

    def last_operation(jaxpr: Any, result: Any) -> str | None:
        for step in reversed(jaxpr.eqns):
            if not any(result is each for each in step.outvars):
                continue
            if step.primitive.name in _ONLY_MOVE_VALUES:
                result = step.invars[0]
                continue
            for inner in jax.extend.core.jaxprs_in_params(step.params):
                return last_operation(inner, inner.outvars[step.outvars.index(result)])
            return step.primitive.name
        return None

    traced = jax.make_jaxpr(lambda *inputs: model.forward(*inputs)[0])(params, x, context).jaxpr
    return last_operation(traced, traced.outvars[0]) == "logistic"
