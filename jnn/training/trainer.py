"""The mathematics of one run, as pure functions: a step, an epoch, and many epochs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.sharding import Mesh

from jnn.core.pytrees import Spec
from jnn.core.randomness import permutation
from jnn.core.sharding import placed
from jnn.gradients.methods import Objective
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.losses import Loss
from jnn.training.examples import Examples, schedule
from jnn.training.metrics import Metrics, Totals, means_of, scores, totals_of


class Step(NamedTuple):
    """What a monitor sees, before the update. A short last batch is filled up with repeats."""

    params: Params
    gradients: Params
    loss: Array
    x: Any
    y: Any


class Data(NamedTuple):
    """What all members of a sweep share."""

    training: Examples | None
    validation: Examples | None
    context: Context


class Best(NamedTuple):
    params: Params
    loss: Array
    epoch: Array


class State(NamedTuple):
    """All that a run needs in order to go on. Its randomness follows from `key` and `epoch`."""

    key: Array
    settings: dict[str, Array]
    """`l2`, and the optimiser's arguments in a sweep."""
    params: Params
    optimizer: Any
    epoch: Array
    """The epochs finished."""
    best: Best | None
    diverged: Array


class Logged(NamedTuple):
    history: dict[str, Any]
    monitored: Any


class Trainer(Spec):
    """Everything about a run that its compiled code depends on."""

    model: Layer
    loss: Loss
    optimizer: Any
    """An Optax optimiser, or a function from settings to one."""
    method: str
    batch_size: int
    shuffle: bool
    metrics: Metrics
    patience: int | None
    monitor: Callable[[Step], Any] | None
    mesh: Mesh | None
    """The devices that share each batch."""

    def optimizer_for(self, settings: dict[str, Array]) -> optax.GradientTransformationExtraArgs:
        arguments = {name: value for name, value in settings.items() if name != "l2"}
        made = self.optimizer(**arguments) if callable(self.optimizer) else self.optimizer
        return optax.with_extra_args_support(made)

    def start(self, key: Array, settings: dict[str, Array], params: Params | None, x: Any) -> State:
        params = self.model.init(key, x) if params is None else params
        if any(leaf.dtype == jnp.float64 for leaf in jax.tree.leaves(x)):
            params = jax.tree.map(lambda leaf: leaf.astype(jnp.float64), params)
        zero = jnp.zeros((), jnp.int32)
        best = None if self.patience is None else Best(params, jnp.full((), jnp.inf, float), zero)
        optimizer = self.optimizer_for(settings).init(params)
        state = State(key, settings, params, optimizer, zero, best, jnp.zeros((), bool))
        # A weakly typed leaf would change type after one step, and so compile again.
        return jax.tree.map(lambda a: a if a is key else jnp.asarray(a, jnp.result_type(a)), state)

    def is_running(self, state: State) -> Array:
        if state.best is None or self.patience is None:
            return ~state.diverged
        return ~state.diverged & (state.epoch - state.best.epoch < self.patience)

    def batches(self, state: State, size: int) -> tuple[Array, Array | None]:
        if not self.shuffle or size <= self.batch_size:
            return schedule(jnp.arange(size), self.batch_size)
        return schedule(permutation(self._key(state, purpose=0), size), self.batch_size)

    def step(
        self, state: State, number: Array, examples: Examples, real: Array | None, context: Context
    ) -> tuple[State, tuple[Totals, Any]]:
        examples, real = placed((examples, real), self.mesh, split=True)
        dropout = jax.random.fold_in(self._key(state, purpose=1), number)
        batch, weight = examples.batch(Context(dropout, context.edges), real)
        objective = Objective(self.model, self.loss, state.settings.get("l2"))
        (value, outputs), gradients = objective.value_and_grad(state.params, batch, self.method)
        gradients = placed(gradients, self.mesh)
        updates, optimizer = self.optimizer_for(state.settings).update(
            gradients,
            state.optimizer,
            state.params,
            value=value,  # line searches need these three
            grad=gradients,
            value_fn=lambda params: objective.value(params, batch)[0],
        )
        params = jax.tree.map(
            lambda free, new, old: new if free else old,  # weight decay moves a zero gradient too
            self.model.trainable(state.params),
            optax.apply_updates(state.params, updates),
            state.params,
        )
        seen = self.monitor and self.monitor(Step(state.params, gradients, value, batch.x, batch.y))
        totals = totals_of(self.metrics, value, outputs, batch, weight)
        return state._replace(params=params, optimizer=optimizer), (totals, seen)

    def close_epoch(
        self, before: State, after: State, by_step: tuple[Totals, Any], data: Data
    ) -> tuple[State, Logged]:
        """Validates and keeps the best. A run that has ended or diverged keeps its old state."""
        history = means_of(by_step[0])
        after = after._replace(epoch=before.epoch + 1)
        if data.validation is not None:
            context = Context(edges=data.context.edges)
            arguments = (after.params, data.validation, context, max(self.batch_size, 256))
            found = scores(self.model, self.loss, self.metrics, *arguments)
            history |= {f"val_{name}": value for name, value in found.items()}
        if before.best is not None:
            now = Best(
                after.params, history["val_loss"].astype(before.best.loss.dtype), after.epoch
            )
            after = after._replace(best=_select(now.loss < before.best.loss, now, before.best))

        watched = [history["loss"], history.get("val_loss", 0), *jax.tree.leaves(after.params)]
        finite = jnp.stack([jnp.isfinite(values).all() for values in watched]).all()
        running = self.is_running(before)
        stopped = before._replace(diverged=before.diverged | running)
        return _select(running & finite, after, stopped), Logged(history, by_step[1])

    def epoch(self, state: State, data: Data) -> tuple[State, Logged]:
        training = data.training
        assert training is not None
        rows, real = self.batches(state, training.size)

        def step(moving: tuple[Params, Any], batch: tuple) -> tuple[tuple[Params, Any], Any]:
            number, rows, real = batch
            examples = training if training.size == self.batch_size else training.rows(rows)
            now = state._replace(params=moving[0], optimizer=moving[1])
            now, logged = self.step(now, number, examples, real, data.context)
            return (now.params, now.optimizer), logged

        batches = jnp.arange(len(rows), dtype=jnp.int32), rows, real
        (params, optimizer), by_step = lax.scan(step, (state.params, state.optimizer), batches)
        return self.close_epoch(
            state, state._replace(params=params, optimizer=optimizer), by_step, data
        )

    def _key(self, state: State, purpose: int) -> Array:
        # Counted down from the top, since `init` folds small numbers into the same key.
        return jax.random.fold_in(jax.random.fold_in(state.key, 2**31 - 1 - purpose), state.epoch)


def _select(condition: Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(condition, x, y), a, b)
