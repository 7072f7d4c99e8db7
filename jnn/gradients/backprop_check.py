"""Checking a model's hand-written backward passes, and finding the first that goes wrong."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jnn.core.devices import full_precision
from jnn.core.tables import by_path
from jnn.gradients.checker import (
    Leaves,
    Sources,
    check,
    float_leaves,
    in_float64,
    with_leaves,
)
from jnn.gradients.methods import Batch, Objective, checked_problem
from jnn.gradients.reports import LeafCheck, Report
from jnn.gradients.verdicts import agree, rms, slip
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.layers.watching import Log, Visit, watched
from jnn.losses import Loss, each_loss

_INPUT = "input"


def check_backprop(
    model: Layer,
    loss: Loss,
    params: Params,
    x: Any,
    y: Any,
    l2: float = 0.0,
    context: Context | None = None,
    seed: int = 0,
) -> Report:
    """Compares the hand-written gradients with `jax.grad` and finite differences, in float64.

    The report has a row for each parameter. The gradient for the input is checked too, and gets
    a row if nothing else shows its fault.

    >>> import jnn
    >>> model, x, y = jnn.mlp([5, 3]), np.eye(4), np.array([0, 1, 2, 0])
    >>> params = model.init(jax.random.key(0), x)
    >>> check_backprop(model, jnn.losses.softmax_cross_entropy, params, x, y).summary
    '4 of 4 gradients are right.'
    """
    with full_precision():
        params, x, y = in_float64((params, x, y))
        objective, batch = checked_problem(model, loss, params, x, y, l2, context)
        inputs = float_leaves({_INPUT: x})

        def at(leaves: Leaves) -> tuple[Objective, Params, Batch]:
            moved = with_leaves({_INPUT: x}, leaves)[_INPUT]
            return objective, with_leaves(params, leaves), batch._replace(x=moved)

        sources = Sources(
            lambda leaves: _value(*at(leaves)),
            lambda leaves: _manual(*at(leaves)),
            lambda leaves: _autodiff(*at(leaves)),
            batch=len(jax.tree.leaves(x)[0]),
        )
        point = float_leaves(params) | inputs
        free = [path for path, is_free in by_path(model.trainable(params)).items() if is_free]
        report, where = check(sources, point, seed, free or inputs)
        if report.ok and free and inputs and inputs.keys() <= sources.claimed(point).keys():
            on_input, moved = check(sources, point, seed, inputs)
            report = replace(report, passes=report.passes + on_input.passes)
            if on_input.failures:
                report, where = replace(report, leaves=report.leaves + on_input.leaves), moved

        fixed = (
            LeafCheck(p, a.shape, "fixed") for p, a in by_path(params).items() if p not in free
        )
        order = list(by_path(params) | inputs)
        rows = sorted((*report.leaves, *fixed), key=lambda leaf: order.index(leaf.path))
        report = replace(report, leaves=tuple(rows))
        return _with_culprit(report, *at(where), sources.batch) if report.failures else report


@jax.jit
def _value(objective: Objective, params: Params, batch: Batch) -> jax.Array:
    return objective.value(params, batch)[0]


@jax.jit
def _manual(objective: Objective, params: Params, batch: Batch) -> Leaves:
    _, d_params, d_input = objective.backprop(params, batch)
    return by_path(objective.with_decay(params, d_params)) | by_path({_INPUT: d_input})


@jax.jit
def _autodiff(objective: Objective, params: Params, batch: Batch) -> Leaves:
    def value(params: Params, x: Any) -> jax.Array:
        return objective.value(params, batch._replace(x=x))[0]

    return _floats_only(*jax.grad(value, (0, 1), allow_int=True)(params, batch.x))


def _floats_only(d_params: Params, d_input: Any) -> Leaves:
    gradients = by_path(d_params) | by_path({_INPUT: d_input})
    return {path: g for path, g in gradients.items() if g.dtype != jax.dtypes.float0}


def _with_culprit(
    report: Report, objective: Objective, params: Params, batch: Batch, batch_size: int
) -> Report:
    """Tries each backward alone, on the δ that really reached it, from the loss down."""
    log = Log()

    @jax.jit
    def step_by_step(params: Params, batch: Batch) -> list[tuple[Leaves, Leaves]]:
        watching = objective._replace(model=watched(objective.model, log))
        (_, outputs), *_ = watching.backprop(params, batch)
        d_outputs = jax.grad(lambda o: each_loss(objective.loss, o, batch.y).mean())(outputs)
        of_loss = by_path({_INPUT: log.backward[-1].d_output}), by_path({_INPUT: d_outputs})
        return [of_loss, *map(_both_ways, log.backward)]

    results = jax.tree.map(np.asarray, step_by_step(params, batch))
    suspects = [("loss", objective.loss), *((visit.path, visit.layer) for visit in log.backward)]
    for (path, suspect), (manual, true) in zip(suspects, results, strict=True):
        if faults := _faults(manual, true, batch_size):
            if getattr(suspect, "surrogate", False):
                faults += " It is a surrogate, wrong on purpose: measure it with jnn.alignment."
            diagnosis = f"The backward of {path}, {suspect}, is the first to go wrong: {faults}"
            return replace(report, culprit=path, diagnosis=diagnosis)
    return report


def _both_ways(visit: Visit) -> tuple[Leaves, Leaves]:
    def forward(params: Params, x: Any) -> Any:
        return visit.layer.forward(params, x, visit.context)[0]

    if jax.tree.map(np.shape, visit.d_output) != jax.tree.map(np.shape, visit.output):
        return {}, {}  # a later layer is at fault
    true = _floats_only(*jax.vjp(forward, visit.params, visit.x)[1](visit.d_output))
    free = by_path(visit.layer.trainable(visit.params))
    manual = by_path(visit.d_params) | by_path({_INPUT: visit.d_input})
    return manual, {path: g for path, g in true.items() if free.get(path, path in manual)}


def _faults(manual: Leaves, true: Leaves, batch_size: int) -> str:
    floor = 1e-12 * max((rms(g) for g in true.values() if np.isfinite(g).all()), default=0)
    found = []
    for path, truth in true.items():
        if path not in manual or manual[path].shape != truth.shape:
            cause = "it has the wrong shape"
        elif not np.isfinite(manual[path]).all():
            cause = "it is not finite"
        elif not np.isfinite(truth).all() or agree(manual[path], truth, floor):
            continue
        else:
            cause = slip(manual[path], np.asarray, truth, batch_size)
        found.append(f"its gradient for the {path}" + (f" ({cause})" if cause else ""))
    return " and ".join(found) + "." if found else ""
