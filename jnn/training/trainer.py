"""The mathematics of training, as pure functions: one step and one epoch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from jnn.core.pytrees import Spec
from jnn.core.randomness import permutation
from jnn.core.sharding import put_on_mesh
from jnn.gradients.loss_adapters import FunctionLoss, unwrap_loss
from jnn.gradients.objective import Batch, Objective
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.layers.statistics import after_pass, statistics_mask, with_statistics
from jnn.methods.base import Gradient, Method, MethodState, initial_method_state
from jnn.training import optimizers
from jnn.training.batching import Batches, epoch_batches
from jnn.training.evaluation import concatenate_groups, score_examples
from jnn.training.examples import Examples
from jnn.training.scoring import Scorer, Totals, select_counted


class Step(NamedTuple):
    """The argument of `fit`'s `monitor`: one step's values, before the update."""

    params: Params
    gradients: Params
    loss: Array
    x: Any
    y: Any


class Data(NamedTuple):
    """The training and validation data, which all members of a sweep share."""

    training: Examples | None
    validation: Examples | None
    context: Context
    counted: tuple[Any, Any] = (None, None)
    """`Scorer.counted` of the training data and of the validation data."""


class Best(NamedTuple):
    """For early stopping: the parameters with the lowest validation loss so far."""

    params: Params
    loss: Array
    epoch: Array


class State(NamedTuple):
    """The complete training state. All randomness is derived from `key` and `epoch`."""

    key: Array
    hyperparameters: dict[str, Array]
    """`l2`, and the optimiser's arguments in a sweep."""
    params: Params
    optimizer: Any
    epoch: Array
    """The number of completed epochs."""
    best: Best | None
    diverged: Array
    method_state: MethodState

    def carry(self) -> dict[str, Any]:
        """Returns the parts that a step changes."""
        return {name: getattr(self, name) for name in ("params", "optimizer", "method_state")}


class EpochLog(NamedTuple):
    """The loss, metrics and monitor results of one or more epochs."""

    history: dict[str, Any]
    monitored: Any
    """From a `TrainingLoop`, a list with an entry for each group of equally sized batches."""


class StepResult(NamedTuple):
    """What one step contributes to its epoch's log."""

    totals: Totals
    outputs: Any
    """The model's outputs, if a metric needs them."""
    monitored: Any


class Trainer(Spec):
    """The static configuration of a run: everything that its compiled code depends on."""

    model: Layer
    scorer: Scorer
    optimizer: Any
    """An Optax optimiser, or a function from hyperparameters to one."""
    method: Method
    batch_size: int
    pads: bool
    """Whether a short last batch is padded with rows of zero weight."""
    shuffle: bool
    patience: int | None
    monitor: Callable[[Step], Any] | None
    mesh: Mesh | None
    """The devices that share each batch."""

    def optimizer_for(self, hyperparameters: dict[str, Array]) -> optimizers.Optimizer:
        arguments = {name: value for name, value in hyperparameters.items() if name != "l2"}
        made = self.optimizer(**arguments) if callable(self.optimizer) else self.optimizer
        return optimizers.with_extra_arguments(made)

    def initial_state(
        self, key: Array, hyperparameters: dict[str, Array], params: Params | None, x: Any
    ) -> State:
        params = self.model.init(key, x) if params is None else params
        if any(leaf.dtype == jnp.float64 for leaf in jax.tree.leaves(x)):
            params = jax.tree.map(lambda leaf: leaf.astype(jnp.float64), params)
        zero = jnp.zeros((), jnp.int32)
        best = None if self.patience is None else Best(params, jnp.full((), jnp.inf, float), zero)
        optimizer = optimizers.initial_state(
            self.optimizer_for(hyperparameters), _zero_statistics(params)
        )
        method_state = initial_method_state(self.method, key, self.model, params, x)
        diverged = jnp.zeros((), bool)
        state = State(key, hyperparameters, params, optimizer, zero, best, diverged, method_state)
        # A weakly typed leaf would change type after one step, and so compile again.
        return jax.tree.map(lambda a: a if a is key else jnp.asarray(a, jnp.result_type(a)), state)

    def is_running(self, state: State) -> Array:
        if state.best is None or self.patience is None:
            return ~state.diverged
        return ~state.diverged & (state.epoch - state.best.epoch < self.patience)

    def order(self, state: State, size: int) -> Array:
        if not self.shuffle or size <= self.batch_size:
            return jnp.arange(size)
        return permutation(_epoch_key(state.key, state.epoch, purpose=0), size)

    def batches(self, state: State, size: int) -> list[Batches]:
        return epoch_batches(self.order(state, size), self.batch_size, self.pads)

    def step(
        self, state: State, number: Array, examples: Examples, real: Array | None, context: Context
    ) -> tuple[State, StepResult]:
        """Takes one optimiser step on batch number `number`. `real` is False for padding rows."""
        examples, real = put_on_mesh((examples, real), self.mesh, split=True)
        key = state.key if context.key is None else context.key
        dropout = jax.random.fold_in(_epoch_key(key, state.epoch, purpose=1), number)
        batch, weight = examples.batch(replace(context, key=dropout), real)
        objective = Objective(self.model, self.scorer.loss, state.hyperparameters.get("l2"))
        noise = jax.random.fold_in(_epoch_key(state.key, state.epoch, purpose=2), number)

        def gradient(params: Params) -> tuple[Array, Gradient]:
            return objective.gradient(self.method, params, batch, state.method_state, noise)

        value, found = gradient(state.params)
        gradients, method_state = put_on_mesh((found.d_params, found.state), self.mesh)
        restore_statistics = partial(with_statistics, source=state.params)
        params, optimizer = optimizers.apply_step(
            self.optimizer_for(state.hyperparameters),
            state.optimizer,
            _zero_statistics(state.params),
            gradients,
            value,
            value_fn=lambda params: objective.value(restore_statistics(params), batch)[0],
            grad_fn=lambda params: gradient(restore_statistics(params))[1].d_params,
        )
        with_new_statistics = after_pass(self.model, state.params, batch.x, batch.context)
        params = _where_trainable(self.model, params, with_new_statistics)
        after = state._replace(params=params, optimizer=optimizer, method_state=method_state)
        return after, self.step_result(state.params, batch, weight, value, found)

    def step_result(
        self, params: Params, batch: Batch, weight: Any, value: Array, found: Gradient
    ) -> StepResult:
        monitored = self.monitor and self.monitor(
            Step(params, found.d_params, value, batch.x, batch.y)
        )
        totals = self.scorer.totals(value, found.outputs, batch, weight, found.metrics)
        return StepResult(totals, found.outputs if self.scorer.full_data else None, monitored)

    def finish_epoch(
        self, before: State, after: State, totals: Totals, outputs: Any, y: Any, data: Data
    ) -> tuple[State, dict[str, Array]]:
        """Computes the epoch's metrics, validates, and applies early stopping.

        A run that has stopped or diverged keeps the state `before`. `outputs` are those of all
        steps, if a metric needs them, and `y` their targets, if those are not in `data`.
        """
        if outputs is not None and data.training is not None:
            unshuffle = jnp.argsort(self.order(before, data.training.size))
            in_order = jax.tree.map(lambda rows: rows[unshuffle], outputs)
            outputs, y = select_counted((in_order, data.training.y), data.counted[0])
        history = self.scorer.results(totals, outputs, y)
        after = after._replace(epoch=before.epoch + 1)
        params = trained_params(self.model, after)
        if data.validation is not None:
            # A plain function may depend on the batch size, so keep that of training for it.
            least = 1 if isinstance(unwrap_loss(self.scorer.loss), FunctionLoss) else 256
            context, size = Context(edges=data.context.edges), max(self.batch_size, least)
            arguments = (params, data.validation, data.counted[1], context, size)
            found = score_examples(self.model, self.scorer, *arguments)
            history |= {f"val_{name}": value for name, value in found.items()}
        if before.best is not None:
            now = Best(params, history["val_loss"].astype(before.best.loss.dtype), after.epoch)
            after = after._replace(best=_select(now.loss < before.best.loss, now, before.best))

        values = [history["loss"], history.get("val_loss", 0), *jax.tree.leaves(after.params)]
        finite = jnp.isfinite(jnp.concatenate([jnp.ravel(jnp.asarray(a)) for a in values])).all()
        running = self.is_running(before)
        stopped = before._replace(diverged=before.diverged | running)
        return _select(running & finite, after, stopped), history

    def epoch(self, state: State, data: Data) -> tuple[State, EpochLog]:
        """Runs one epoch, as a `lax.scan` over its batches."""
        training = data.training
        assert training is not None

        def step(carry: dict[str, Any], batch: Batches) -> tuple[dict[str, Any], StepResult]:
            examples = training if training.size == self.batch_size else training.rows(batch.rows)
            now = state._replace(**carry)
            now, result = self.step(now, batch.numbers, examples, batch.real, data.context)
            return now.carry(), result

        carry, groups = state.carry(), []
        for batches in self.batches(state, training.size):
            carry, result = lax.scan(step, carry, batches)
            groups.append(result)
        after = state._replace(**carry)
        totals, outputs = concatenate_groups([(result.totals, result.outputs) for result in groups])
        after, history = self.finish_epoch(state, after, totals, outputs, None, data)
        return after, EpochLog(history, [result.monitored for result in groups])


def trained_params(model: Layer, state: State) -> Params:
    """Returns the parameters to validate and to return from `fit`."""
    params = optimizers.params_to_evaluate(state.optimizer, state.params)
    return _where_trainable(model, params, state.params)


def _where_trainable(model: Layer, new: Params, old: Params) -> Params:
    """Keeps fixed parameters at their `old` values, which weight decay would otherwise move."""
    return jax.tree.map(lambda free, a, b: a if free else b, model.trainable(old), new, old)


def _zero_statistics(params: Params) -> Params:
    """Zeroes running statistics for the optimiser, to keep them out of its decay and norms."""
    hidden = statistics_mask(params)
    return jax.tree.map(lambda hide, leaf: jnp.zeros_like(leaf) if hide else leaf, hidden, params)


def _epoch_key(key: Array, epoch: Array, purpose: int) -> Array:
    # Counted down from the top, since `init` folds small numbers into the same key.
    return jax.random.fold_in(jax.random.fold_in(key, 2**31 - 1 - purpose), epoch)


def _select(condition: Array, a: Any, b: Any) -> Any:
    """A single `cond`, since a `where` for each array of a deep model takes seconds to compile."""
    return lax.cond(condition, lambda: a, lambda: b)
