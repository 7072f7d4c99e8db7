"""The training loop: running a `Trainer`'s epochs, for one run or for a sweep's stack of runs."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.core.devices import tuning_for
from jnn.core.memory import bytes_of
from jnn.core.sharding import broadcast_from_first_process, gather, put_on_mesh
from jnn.training import optimizers
from jnn.training.batching import Batches, pad_rows
from jnn.training.compilation import TrainerJit
from jnn.training.preparation import Setup
from jnn.training.scoring import Totals, select_counted
from jnn.training.trainer import Data, EpochLog, State, StepResult, Trainer

_STEPS_PER_CALL = 2048
_SECONDS_PER_CALL = 0.25  # between calls the bar moves, checkpoints are written and Ctrl-C works


class TrainingLoop:
    """Advances the training state by several epochs in one compiled call.

    Streamed batches, and plain `lax` convolutions on a CPU, run one step at a time from Python.
    """

    def __init__(self, setup: Setup, state: State) -> None:
        trainer, data = setup.trainer, setup.data
        self.trainer, self.data, self.stream, self.mesh = trainer, data, setup.stream, setup.mesh
        self.steps_from_python = data.training is None or (
            not tuning_for(data).convolves_in_loops and _has_convolution(trainer, state, data)
        )
        steps = 1 if data.training is None else -(-data.training.size // trainer.batch_size)
        self.max_epochs = (
            1 if self.steps_from_python else max(1, min(256, _STEPS_PER_CALL // steps))
        )
        if optimizers.reduces_on_plateau(state.optimizer) and (steps > 1 or self.stream):
            _require_plateau_accumulation(trainer, state, None if self.stream else steps)

    def epochs_per_call(self, left: int, one_by_one: bool = False) -> Iterator[int]:
        """Yields how many epochs to run next, adapted to the time that the last ones took."""
        count, max_epochs = 1, 1 if one_by_one else self.max_epochs
        while left > 0:
            count, began = min(count, left), time.perf_counter()
            yield count
            left -= count
            affordable = count * _SECONDS_PER_CALL / (time.perf_counter() - began)
            count = max(1, min(max_epochs, int(affordable)))
            count = int(broadcast_from_first_process(count, self.mesh))

    def advance(self, state: State, count: int) -> tuple[State, EpochLog]:
        """Returns the state after `count` epochs, and a log whose first `count` rows are valid."""
        is_stack = state.epoch.ndim > 0
        state, log = self._advance(put_on_mesh(state, self.mesh, split=is_stack), count)
        return put_on_mesh(state, self.mesh, split=is_stack), gather(log)

    def _advance(self, state: State, count: int) -> tuple[State, EpochLog]:
        if not self.steps_from_python:
            return _epochs(self.trainer, state, self.data, np.int32(count), self.max_epochs)
        targets: list[Any] = []
        after, by_step = state, []
        for step_function, arguments in self._steps(state, targets):
            after, result = step_function(self.trainer, after, *arguments)
            by_step.append(result)
            jax.block_until_ready(by_step[-3:-2])  # or the queue would fill memory with batches
        if not by_step:
            raise ValueError(f"the iterable holds no batches in epoch {int(state.epoch) + 1}")

        totals, outputs, monitored = zip(*jax.device_get(gather(by_step)), strict=True)
        axis = state.epoch.ndim  # a stack's members come first
        totals = jax.tree.map(lambda *a: np.stack(a, axis), *totals)
        pairs = [(part, None) for part in outputs]
        if targets:
            pairs = [
                select_counted((jax.tree.map(lambda a, n=size: a[:n], part), y), counted)
                for part, (size, y, counted) in zip(outputs, targets, strict=True)
            ]
        for_metrics = jax.tree.map(lambda *parts: _concatenated(parts, axis), *pairs)
        after, history = _finish_epoch(self.trainer, state, after, totals, *for_metrics, self.data)
        groups = jax.tree.map(lambda a: np.expand_dims(a, (0, axis + 1)), list(monitored))
        return after, EpochLog(history, groups)

    def _steps(self, state: State, targets: list[Any]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """Yields each step's function and arguments. Collects a stream's targets in `targets`."""
        trainer, data = self.trainer, self.data
        if self.stream is None:
            for group in _batches(trainer, state, data):
                for position in range(group.numbers.shape[-1]):
                    yield _step_on_rows, (np.int32(position), group, data)
            return
        for number, batch in enumerate(self.stream.epoch(int(state.epoch))):
            if trainer.scorer.full_data:
                y = jax.tree.map(np.array, batch.y)  # a loader may reuse its buffer
                targets.append((batch.size, y, trainer.scorer.counted(batch)))
            batch, real = pad_rows(batch, trainer.batch_size) if trainer.pads else (batch, None)
            yield _step_on_batch, (np.int32(number), batch, real, data.context)


def _concatenated(parts: tuple[np.ndarray, ...], axis: int) -> np.ndarray:
    if len({part.shape[axis + 1 :] for part in parts}) > 1:
        raise ValueError(
            "a metric that is a function needs all outputs in one array, but the batches differ "
            "in length; give each a mask, as (x, y, None, mask), or write the metric as a jnn.Loss"
        )
    return np.concatenate(parts, axis)


def _require_plateau_accumulation(trainer: Trainer, state: State, steps: int | None) -> None:
    def sees_single_batches(state: State) -> Array:
        optimizer = trainer.optimizer_for(state.hyperparameters)
        return optimizers.plateau_sees_single_batches(optimizer, state.optimizer, state.params)

    if jax.jit(_vmap_if_stacked(state, sees_single_batches))(state).any():
        raise ValueError(
            "optax.contrib.reduce_on_plateau would take the noise between single batches for a "
            f"plateau, and stop the learning; give it accumulation_size={steps or '...'}, the "
            "steps of one epoch, so that its patience counts epochs"
        )


def _vmap_if_stacked(state: State, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, mapped over the members if `state` is a stack."""
    return jax.vmap(function) if state.epoch.ndim else function


@TrainerJit
def initial_state(
    trainer: Trainer, keys: Array, hyperparameters: dict[str, Array], params: Any, x: Any
) -> State:
    one = partial(trainer.initial_state, params=params, x=x)
    return (jax.vmap(one) if keys.ndim else one)(keys, hyperparameters)


@partial(TrainerJit, static_argnames="max_epochs")
def _epochs(
    trainer: Trainer, state: State, data: Data, count: Array, max_epochs: int
) -> tuple[State, EpochLog]:
    # Jitted, so that `eval_shape` and the loop share one trace.
    epoch = jax.jit(_vmap_if_stacked(state, partial(trainer.epoch, data=data)))
    shapes = jax.eval_shape(epoch, state)[1]
    blank = jax.tree.map(lambda a: jnp.zeros((max_epochs, *a.shape), a.dtype), shapes)

    def cond(loop: tuple[Array, State, EpochLog]) -> Array:
        return (loop[0] < count) & trainer.is_running(loop[1]).any()

    def body(loop: tuple[Array, State, EpochLog]) -> tuple[Array, State, EpochLog]:
        done, state, log = loop
        state, logged = epoch(state)
        return done + 1, state, jax.tree.map(lambda a, row: a.at[done].set(row), log, logged)

    return lax.while_loop(cond, body, (jnp.zeros((), jnp.int32), state, blank))[1:]


@TrainerJit
def _batches(trainer: Trainer, state: State, data: Data) -> list[Batches]:
    assert data.training is not None
    return _vmap_if_stacked(state, partial(trainer.batches, size=data.training.size))(state)


@TrainerJit
def _step_on_rows(
    trainer: Trainer, state: State, position: Array, group: Batches, data: Data
) -> tuple[State, StepResult]:
    def one(state: State, group: Batches) -> tuple[State, StepResult]:
        assert data.training is not None
        number, rows, real = jax.tree.map(lambda stack: stack[position], group)
        return trainer.step(state, number, data.training.rows(rows), real, data.context)

    return _vmap_if_stacked(state, one)(state, group)


_step_on_batch = TrainerJit(Trainer.step)


@TrainerJit
def _finish_epoch(
    trainer: Trainer, before: State, after: State, totals: Totals, outputs: Any, y: Any, data: Data
) -> tuple[State, dict[str, Array]]:
    finish = _vmap_if_stacked(before, partial(trainer.finish_epoch, y=y, data=data))
    state, history = finish(before, after, totals, outputs)
    return state, jax.tree.map(lambda row: row[None], history)


def member_bytes(trainer: Trainer, state: State, data: Data) -> int:
    """Estimates the memory that one run needs in training. `state` may hold only shapes."""
    assert data.training is not None
    activations = _forward.eval_shape(trainer, state, data)
    return 2 * bytes_of((state, activations)) + 4 * data.training.size


def _has_convolution(trainer: Trainer, state: State, data: Data) -> bool:
    """Inspects the traced forward pass, so that it also covers users' layers and Flax modules."""

    def within(jaxpr: Any) -> bool:
        own = any(step.primitive is lax.conv_general_dilated_p for step in jaxpr.eqns)
        return own or any(map(within, jax.extend.core.subjaxprs(jaxpr)))

    return within(_forward.trace(trainer, state, data).jaxpr.jaxpr)


@TrainerJit
def _forward(trainer: Trainer, state: State, data: Data) -> Any:
    assert data.training is not None
    batch, _ = data.training.rows(slice(trainer.batch_size)).batch(data.context)
    return _vmap_if_stacked(state, lambda p: trainer.model.forward(p, batch.x, batch.context))(
        state.params
    )
