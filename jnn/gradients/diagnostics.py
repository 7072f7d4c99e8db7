"""Looking inside a backward pass."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import is_concrete
from jnn.core.pytrees import Record, static
from jnn.core.tables import ShownAsTable, Table, by_path
from jnn.gradients.objective import Batch, Objective, checked_method, objective_and_batch
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.layers.watching import Log, watched
from jnn.losses import Loss
from jnn.methods.backprop import Autodiff, Manual
from jnn.methods.base import Method, MethodState


class Signals(ShownAsTable, Record):
    """One manual pass, layer by layer. Each tuple runs from the input to the output."""

    paths: tuple[str, ...] = static()
    activations: tuple[Any, ...]
    """Each layer's output."""
    deltas: tuple[Any, ...]
    """The gradient of the mean loss for that output."""
    gradient_norms: tuple[Array | None, ...]
    """The norm of the gradient for the layer's parameters, if it has any."""

    def table(self) -> Table:
        columns = map(root_mean_square, self.activations), map(root_mean_square, self.deltas)
        numbers = zip(*columns, self.gradient_norms, strict=True)
        rows = [[path, *map(_format, row)] for path, row in zip(self.paths, numbers, strict=True)]
        return Table(["layer", "output rms", "δ rms", "gradient norm"], rows)


def signals(
    model: Layer, loss: Loss, params: Params, x: Any, y: Any, context: Context | None = None
) -> Signals:
    """Every layer's output, δ and gradient norm, from the hand-written backward pass.

    Args:
        model: Any layer.
        loss: As for `value_and_grad`.
        params: Its parameters, from `init` or from a run.
        x: A batch of inputs.
        y: Their targets.
        context: A key for dropout, a graph's edges, or a mask of real time steps.

    Returns:
        The values of each innermost layer. They print as a table, and `plot.signals` draws them.

    >>> import jnn
    >>> model, (x, y) = jnn.mlp([3, 2], "tanh"), jnn.data.xor()
    >>> found = signals(model, jnn.losses.hinge, model.init(jax.random.key(0), x), x, y)
    >>> found.paths, found.deltas[0].shape
    (('00_dense', '01_tanh', '02_dense'), (4, 3))
    """
    objective, batch = objective_and_batch(model, loss, params, x, y, 0, context)
    return _signals(objective, params, batch)


@jax.jit
def _signals(objective: Objective, params: Params, batch: Batch) -> Signals:
    log = Log()
    objective._replace(model=watched(objective.model, log)).backprop(params, batch)
    visits = [visit for visit in log.forward if visit.is_innermost]
    return Signals(
        tuple(visit.path for visit in visits),
        tuple(visit.output for visit in visits),
        tuple(visit.d_output for visit in visits),
        tuple(_norm(_flat(visit.d_params)) if visit.d_params else None for visit in visits),
    )


class Alignment(ShownAsTable, Record):
    """How a method's gradient for each layer with trainable parameters lies to the true one."""

    paths: tuple[str, ...] = static()
    angles: Array
    """In degrees: under 90, a small step goes downhill. NaN where either gradient is zero."""
    norm_ratios: Array
    """The method's gradient's norm over the true one's."""

    def table(self) -> Table:
        rows = [
            [path, _format(self.angles[..., i]), _format(self.norm_ratios[..., i])]
            for i, path in enumerate(self.paths)
        ]
        return Table(["layer", "angle, degrees", "norm ratio"], rows)


def alignment(
    model: Layer,
    loss: Loss,
    params: Params,
    x: Any,
    y: Any,
    context: Context | None = None,
    *,
    method: str | Method = "auto",
    key: Array | None = None,
    state: MethodState = None,
) -> Alignment:
    """Each layer's angle and norm ratio from a method's gradient to `jax.grad`'s.

    It works under `jit`.

    Args:
        model: Any layer.
        loss: As for `value_and_grad`.
        params: Its parameters, from `init` or from a run.
        x: A batch of inputs.
        y: Their targets.
        context: A key for dropout, a graph's edges, or a mask of real time steps.
        method: By default, the model's hand-written backward, with any surrogates in it.
        key: For a method that draws random numbers, as in `value_and_grad`.
        state: The method's, such as `run.method_state`, in place of a new one.

    Returns:
        The angle in degrees and the ratio, for each layer that has trainable parameters.

    >>> import jnn
    >>> model, (x, y) = jnn.mlp([4, 2], "tanh"), jnn.data.xor()
    >>> params = model.init(jax.random.key(0), x)
    >>> alignment(model, jnn.losses.hinge, params, x, y).angles.round().tolist()
    [0.0, 0.0]
    """
    objective, batch = objective_and_batch(model, loss, params, x, y, 0, context)
    chosen, key = checked_method(objective, method, key)
    if method == "auto" and chosen == Autodiff():
        chosen = Manual()
    return compiled_alignment(objective, params, batch, chosen, state, key)


@jax.jit
def compiled_alignment(
    objective: Objective,
    params: Params,
    batch: Batch,
    method: Method,
    state: MethodState,
    key: Array | None,
) -> Alignment:
    estimate = by_path(objective.value_and_grad(params, batch, method, state, key)[1])
    true = by_path(objective.value_and_grad(params, batch, Autodiff())[1])
    owned = _trainable_by_layer(objective.model, params, batch)
    angles, ratios = [], []
    for paths in owned.values():
        a, b = (_flat([gradients[path] for path in paths]) for gradients in (estimate, true))
        ratios.append(_norm(a) / _norm(b))
        a, b = a / _norm(a), b / _norm(b)
        # Unlike an arc cosine, this keeps its digits at small angles.
        angles.append(jnp.degrees(2 * jnp.arctan2(_norm(a - b), _norm(a + b))))
    return Alignment(tuple(owned), jnp.array(angles), jnp.array(ratios))


def _trainable_by_layer(model: Layer, params: Params, batch: Batch) -> dict[str, list[str]]:
    log = Log()
    batch.forward(watched(model, log), params)
    layers = [visit.path for visit in log.forward if visit.is_innermost]
    owned: dict[str, list[str]] = {}
    for path, free in by_path(model.trainable(params)).items():
        if free:
            owner = next((f"{p}/" for p in layers if path.startswith(f"{p}/")), "")
            # Numbered groups within a layer, as in `Equilibrium`, are layers in their own right.
            if numbered := re.match(r"\d+_\w+/", path.removeprefix(owner)):
                owner += numbered[0]
            owned.setdefault(owner.rstrip("/") or model.name, []).append(path)
    return owned


def root_mean_square(tree: Any) -> float | None:
    values = [np.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(tree)]
    return float(np.sqrt(np.mean(np.concatenate(values) ** 2))) if values else None


def _flat(tree: Any) -> Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


def _norm(values: Array) -> Array:
    """Scaled first, since the square of a vanishing gradient underflows."""
    largest = abs(values).max()
    return largest * jnp.linalg.norm(values / jnp.where(largest > 0, largest, 1))


def _format(number: Any) -> str:
    if number is None:
        return "-"
    return f"{float(number):.3g}" if is_concrete(number) and np.ndim(number) == 0 else "..."
