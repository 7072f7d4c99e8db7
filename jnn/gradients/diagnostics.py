"""Diagnostics of a backward pass: signal sizes by layer, and alignment with the true gradient."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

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
    """The result of `signals`. Each tuple has an entry for each layer, from input to output."""

    paths: tuple[str, ...] = static()
    """The layers' paths, such as `00_dense`."""
    activations: tuple[Any, ...]
    """Each layer's output, of shape (batch, ...)."""
    deltas: tuple[Any, ...]
    """The gradient of the mean loss with respect to that output, of the same shape."""
    gradient_norms: tuple[Array | None, ...]
    """The norm of the gradient of the layer's parameters, or None if it has none."""

    def table(self) -> Table:
        columns = map(root_mean_square, self.activations), map(root_mean_square, self.deltas)
        numbers = zip(*columns, self.gradient_norms, strict=True)
        rows = [[path, *map(_format, row)] for path, row in zip(self.paths, numbers, strict=True)]
        return Table(["layer", "output rms", "δ rms", "gradient norm"], rows)


def signals(
    model: Layer, loss: Loss, params: Params, x: PyTree, y: PyTree, context: Context | None = None
) -> Signals:
    """Records each layer's output, δ and gradient norm in one hand-written backward pass.

    Use it to find vanishing or exploding gradients and dead layers.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: A `Loss`, or a function of (outputs, targets), as in `value_and_grad`.
        params: The model's parameters, from `model.init` or `run.params`.
        x: The inputs, of shape (batch, ...), or a pytree of such arrays.
        y: The targets, of shape (batch, ...).
        context: A dropout key, a graph's edges, or a sequence mask.

    Returns:
        `paths`, `activations`, `deltas` and `gradient_norms`, with an entry for each layer that is
        not a container. They print as a table, and `plot.signals` draws them.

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
    """The result of `alignment`: a method's gradient against the true one, layer by layer."""

    paths: tuple[str, ...] = static()
    """The paths of the layers that have trainable parameters."""
    angles: Array
    """In degrees, of shape (layers,). Under 90 is a descent direction. NaN for zero gradients."""
    norm_ratios: Array
    """The norm of the method's gradient divided by that of the true one, of shape (layers,)."""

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
    x: PyTree,
    y: PyTree,
    context: Context | None = None,
    *,
    method: str | Method = "auto",
    key: Array | None = None,
    state: MethodState = None,
) -> Alignment:
    """Measures the angle between a method's gradient and `jax.grad`'s, for each layer.

    This is the alignment measure of Lillicrap et al. (2016). It works under `jit`.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: A `Loss`, or a function of (outputs, targets), as in `value_and_grad`.
        params: The model's parameters, from `model.init` or `run.params`.
        x: The inputs, of shape (batch, ...), or a pytree of such arrays.
        y: The targets, of shape (batch, ...).
        context: A dropout key, a graph's edges, or a sequence mask.
        method: As in `value_and_grad`. The default is the model's hand-written backward pass,
            including any surrogate gradients.
        key: A PRNG key, for a method that draws random numbers.
        state: The method's state, such as `run.method_state`. By default it is drawn from `key`.

    Returns:
        `paths`, `angles` in degrees and `norm_ratios`, each with an entry for each layer that has
        trainable parameters. They print as a table.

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
        # Unlike an arc cosine, this is accurate at small angles.
        angles.append(jnp.degrees(2 * jnp.arctan2(_norm(a - b), _norm(a + b))))
    return Alignment(tuple(owned), jnp.array(angles), jnp.array(ratios))


def _trainable_by_layer(model: Layer, params: Params, batch: Batch) -> dict[str, list[str]]:
    """Maps each layer's path to the paths of its trainable parameters."""
    log = Log()
    batch.forward(watched(model, log), params)
    layers = [visit.path for visit in log.forward if visit.is_innermost]
    owned: dict[str, list[str]] = {}
    for path, free in by_path(model.trainable(params)).items():
        if free:
            owner = next((f"{p}/" for p in layers if path.startswith(f"{p}/")), "")
            # Numbered groups within a layer, as in `Equilibrium`, count as separate layers.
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
    """The L2 norm. It rescales first, because the squares of a vanishing gradient underflow."""
    largest = abs(values).max()
    return largest * jnp.linalg.norm(values / jnp.where(largest > 0, largest, 1))


def _format(number: Any) -> str:
    if number is None:
        return "-"
    return f"{float(number):.3g}" if is_concrete(number) and np.ndim(number) == 0 else "..."
