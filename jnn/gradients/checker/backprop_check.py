"""Checking a model's hand-written backward passes, and finding the first that goes wrong."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jnn.core.tables import by_path
from jnn.gradients.checker.arguments import (
    Arguments,
    Leaves,
    is_inexact,
    own_copy,
    require_concrete,
    to_numpy,
)
from jnn.gradients.checker.common_mistakes import diagnose_mistake
from jnn.gradients.checker.driver import TOLERANCE, check
from jnn.gradients.checker.evaluation import rms
from jnn.gradients.checker.formats import FLOAT64, eps_of
from jnn.gradients.checker.leaf_checker import allowance
from jnn.gradients.checker.programs import Programs, Traced
from jnn.gradients.checker.reports import LeafCheck, Report
from jnn.gradients.checker.subjects import Subject, subject_of
from jnn.gradients.checker.user_functions import Cast, at_best_precision
from jnn.gradients.custom_backward import AutodiffBackward, has_backward, with_custom_vjps
from jnn.gradients.loss_adapters import unwrap_loss
from jnn.gradients.objective import Batch, Objective, objective_and_batch
from jnn.layers.base import Layer, Params, as_arrays
from jnn.layers.context import Context, prepared
from jnn.layers.function import Lambda
from jnn.layers.watching import Log, Visit, watched
from jnn.losses import Loss

_INPUT = "input"


def check_backprop(
    model: Layer,
    loss: Loss,
    params: Params,
    x: PyTree,
    y: PyTree,
    l2: float = 0.0,
    context: Context | None = None,
    seed: int = 0,
) -> Report:
    """Compares a model's hand-written gradients with `jax.grad` and finite differences.

    The model runs in training mode, with dropout and batch statistics, but in float64. Where a
    layer or the loss has no `backward`, `jax.grad` is used instead, and the rest is still checked.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: A `Loss`, or a function of (outputs, targets), as in `value_and_grad`.
        params: The model's parameters, from `model.init` or `run.params`.
        x: The inputs, of shape (batch, ...), or a pytree of such arrays.
        y: The targets, of shape (batch, ...).
        l2: Adds ½ · l2 · Σ‖kernel‖² to the loss.
        context: A graph's edges, a sequence mask, or a dropout key to use instead of `seed`.
        seed: The seed of the random directions and of dropout.

    Returns:
        A `Report`, with a row for each parameter. The input's gradient is checked too, and gets a
        row if it alone is wrong. `report.culprit` names the first wrong `backward`.

    >>> import jnn
    >>> model, x, y = jnn.mlp([5, 3]), np.eye(4), np.array([0, 1, 2, 0])
    >>> params = model.init(jax.random.key(0), x)
    >>> check_backprop(model, jnn.losses.softmax_cross_entropy, params, x, y).summary
    '4 of 4 gradients are right.'
    """
    require_concrete((params, x, y))
    context = prepared(context)
    context = replace(context, key=jax.random.key(seed)) if context.key is None else context
    with at_best_precision(partial(_Problem, model, loss, params, x, y, l2, context)) as problem:
        subject, inputs = problem.subject, problem.inputs
        point = {path: to_numpy(leaf) for path, leaf in problem.leaves.items()}
        free = [path for path, is_free in by_path(model.trainable(params)).items() if is_free]
        free = [path for path in free if path in point]
        run = partial(check, subject, point, seed, thorough=bool(problem.without_backward))
        report, where = run(only=free or inputs)
        if report.ok and free and inputs and set(inputs) <= problem.manual_paths:
            on_input, moved = run(only=inputs)
            report = replace(report, passes=report.passes + on_input.passes)
            if on_input.failures:
                report, where = replace(report, leaves=report.leaves + on_input.leaves), moved

        fixed = (
            LeafCheck(p, np.shape(a), "fixed") for p, a in by_path(params).items() if p not in free
        )
        places = {path: place for place, path in enumerate([*by_path(params), *inputs])}
        rows = sorted((*report.leaves, *fixed), key=lambda row: places.get(row.path, len(places)))
        report = replace(report, leaves=tuple(rows), without_backward=problem.without_backward)
        return _with_culprit(report, problem, where) if report.failures else report


class _Problem:
    """A model's loss as a function of its parameters and its input, in one precision."""

    def __init__(
        self,
        model: Layer,
        loss: Loss,
        params: Params,
        x: Any,
        y: Any,
        l2: float,
        context: Context,
        cast: Cast,
        trace: bool,
    ) -> None:
        self.x64 = jax.enable_x64.value
        x, y = as_arrays("x", x), as_arrays("y", y)
        params, x, y, context = jax.tree.map(own_copy, (params, x, y, context))
        params, x, y = jax.tree.map(lambda a: cast(a) if is_inexact(a) else a, (params, x, y))
        self.objective, self._batch = objective_and_batch(model, loss, params, x, y, l2, context)
        self._params, self._x = Arguments(params), Arguments({_INPUT: self._batch.x})
        self.inputs = list(self._x.parameters)
        self.leaves = self._params.parameters | self._x.parameters
        subject = subject_of(
            lambda leaves: [_value(*self.at(leaves))],
            lambda leaves, _: _manual(*self.at(leaves)),
            self.leaves,
            ["reverse"],
            trace,
            given_is_grad=True,
        )
        self.subject: Subject = replace(subject, examples=len(jax.tree.leaves(self._batch.x)[0]))
        self.manual_paths = set(subject.programs.parts["given"].results[1])
        parts: list[Layer | Loss] = [*model.all_layers(), unwrap_loss(self.objective.loss)]
        lacking = (part for part in parts if _lacks_backward(part))
        self.without_backward = tuple(dict.fromkeys(type(part).__name__ for part in lacking))

    def at(self, leaves: Leaves) -> tuple[Objective, Params, Batch]:
        x = self._x.rebuilt(leaves, jnp.asarray)[_INPUT]
        return self.objective, self._params.rebuilt(leaves, jnp.asarray), self._batch._replace(x=x)


@jax.jit
def _value(objective: Objective, params: Params, batch: Batch) -> jax.Array:
    return objective.value(params, batch)[0]


@jax.jit
def _manual(objective: Objective, params: Params, batch: Batch) -> Leaves:
    _, d_params, d_input = _backprop(
        _fill_missing_backwards(objective.model), objective, params, batch
    )
    return _gradients_by_path(objective.with_decay(params, d_params), d_input)


def _backprop(model: Layer, objective: Objective, params: Params, batch: Batch) -> tuple[Any, ...]:
    outputs, saved = batch.forward(model, params)
    try:
        delta = objective.d_outputs(outputs, batch)
    except NotImplementedError:
        delta = jax.grad(objective.mean_loss)(outputs, batch)
    return outputs, *model.backward(params, saved, delta)


def _gradients_by_path(d_params: Params, d_input: Any) -> Leaves:
    gradients = by_path(d_params) | by_path({_INPUT: d_input})
    return {p: g for p, g in gradients.items() if getattr(g, "dtype", None) != jax.dtypes.float0}


def _lacks_backward(part: Layer | Loss) -> bool:
    """An inherited backward counts, even beside a new forward: `method="manual"` would use it."""
    if type(part) is Lambda:
        return part.pullback is None
    return not any(has_backward(object.__new__(cls)) for cls in type(part).__mro__[:-1])


def _fill_missing_backwards(layer: Layer) -> Layer:
    """Returns a copy of `layer` in which autodiff supplies each missing `backward`."""
    if _lacks_backward(layer):
        return _ByAutodiff(layer)
    return layer.with_layers(_fill_missing_backwards, deep=False)


class _ByAutodiff(Layer):
    """Gives `layer` a `backward` by `jax.vjp`. It has no children, so it is tested as a whole."""

    layer: Layer

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, tuple]:
        return self.layer.forward(params, x, context)[0], (x, context)

    def backward(self, params: Params, saved: tuple, delta: Any) -> tuple[Params, Any]:
        inner = self.layer.with_layers(with_custom_vjps, deep=False)
        return AutodiffBackward(inner).backward(params, saved, delta)

    def children(self) -> dict[str, Layer]:
        return {}

    def trainable(self, params: Params) -> Any:
        return self.layer.trainable(params)

    @property
    def name(self) -> str:
        return self.layer.name

    def __repr__(self) -> str:
        return repr(self.layer)


def _with_culprit(report: Report, problem: _Problem, point: Leaves) -> Report:
    """Finds the first wrong `backward` from the loss down, testing each on the δ it received."""
    log = Log()

    def step_by_step(leaves: Leaves, _: Any) -> list[tuple[Leaves, Leaves]]:
        objective, params, batch = problem.at(leaves)
        model = watched(_fill_missing_backwards(objective.model), log)
        outputs = _backprop(model, objective, params, batch)[0]
        true = jax.grad(objective.mean_loss)(outputs, batch)
        of_loss = _gradients_by_path({}, log.backward[-1].d_output), _gradients_by_path({}, true)
        return [of_loss, *map(_manual_and_autodiff, log.backward)]

    with jax.enable_x64(problem.x64):
        steps = Programs({"steps": Traced.of(step_by_step, problem.leaves, None)})
    suspects = [("loss", problem.objective.loss), *((v.path, v.layer) for v in log.backward)]
    for (path, suspect), (manual, true) in zip(suspects, steps("steps", point), strict=True):
        if faults := _describe_errors(
            manual, true, problem.subject.examples, eps_of(steps.precision)
        ):
            if getattr(suspect, "surrogate", False):
                faults += " It is a surrogate, wrong on purpose: measure it with jnn.alignment."
            diagnosis = f"The backward of {path}, {suspect}, is the first to go wrong: {faults}"
            return replace(report, culprit=path, diagnosis=diagnosis)
    return report


def _manual_and_autodiff(visit: Visit) -> tuple[Leaves, Leaves]:
    """Returns one layer's hand-written gradients, and those of `jax.vjp` for the same δ."""

    def forward(params: Params, x: Any) -> Any:
        return visit.layer.forward(params, x, visit.context)[0]

    if jax.tree.map(np.shape, visit.d_output) != jax.tree.map(np.shape, visit.output):
        return {}, {}  # a later layer is at fault
    delta = jax.tree.map(lambda d, y: d.astype(y.dtype), visit.d_output, visit.output)
    true = _gradients_by_path(*jax.vjp(forward, visit.params, visit.x)[1](delta))
    free, manual = (
        by_path(visit.layer.trainable(visit.params)),
        _gradients_by_path(visit.d_params, visit.d_input),
    )
    return manual, {path: g for path, g in true.items() if free.get(path, path in manual)}


def _describe_errors(manual: Leaves, true: Leaves, examples: int, eps: float) -> str:
    """Names the gradients that differ and the likely mistakes, or returns `""` if none does."""
    largest = max((rms(g) for g in true.values() if np.isfinite(g).all()), default=0)
    found = []
    for path, truth in true.items():
        allowed = (
            allowance(truth, TOLERANCE) + 4096 * eps_of(FLOAT64) * largest + 4 * eps * rms(truth)
        )
        if path not in manual or manual[path].shape != truth.shape:
            cause = "it has the wrong shape"
        elif not np.isfinite(manual[path]).all():
            cause = "it is not finite"
        elif not np.isfinite(truth).all() or (abs(manual[path] - truth) <= allowed).all():
            continue
        else:
            cause = diagnose_mistake(manual[path], np.asarray, truth, allowed, examples)
        found.append(f"its gradient for the {path}" + (f" ({cause})" if cause else ""))
    return " and ".join(found) + "." if found else ""
