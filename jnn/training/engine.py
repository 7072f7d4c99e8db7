"""Running a trainer's epochs as compiled calls, for one run or a stack of runs."""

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
from jnn.core.sharding import as_in_first_process, gathered, placed
from jnn.training.examples import padded
from jnn.training.preparation import Setup
from jnn.training.trainer import Data, Logged, State, Trainer

_STEPS_PER_CALL = 2048
_SECONDS_PER_CALL = 0.25  # between calls the bar moves, checkpoints are written and Ctrl-C works


class Engine:
    """Advances a state by some epochs. Where it can, it does so in one compiled call."""

    def __init__(self, setup: Setup, state: State) -> None:
        trainer, data = setup.trainer, setup.data
        self.trainer, self.data, self.stream, self.mesh = trainer, data, setup.stream, setup.mesh
        self.step_by_step = data.training is None or (
            not tuning_for(data).convolves_in_loops and _convolves(trainer, state, data)
        )
        steps = 1 if data.training is None else -(-data.training.size // trainer.batch_size)
        self.most_epochs = 1 if self.step_by_step else max(1, min(256, _STEPS_PER_CALL // steps))

    def stretches(self, left: int, one_by_one: bool = False) -> Iterator[int]:
        """How many epochs to run in each call. It times what the caller does with each."""
        count, most = 1, 1 if one_by_one else self.most_epochs
        while left > 0:
            count, began = min(count, left), time.perf_counter()
            yield count
            left -= count
            fitting = count * _SECONDS_PER_CALL / (time.perf_counter() - began)
            count = int(as_in_first_process(max(1, min(most, int(fitting))), self.mesh))

    def advance(self, state: State, count: int) -> tuple[State, Logged]:
        """The state `count` epochs on, and a log whose first `count` rows are those epochs."""
        is_stack = state.epoch.ndim > 0
        state, log = self._advance(placed(state, self.mesh, split=is_stack), count)
        return placed(state, self.mesh, split=is_stack), gathered(log)

    def _advance(self, state: State, count: int) -> tuple[State, Logged]:
        if not self.step_by_step:
            return _epochs(self.trainer, state, self.data, np.int32(count), self.most_epochs)
        trainer, data = self.trainer, self.data
        if self.stream is None:
            rows, real = _batches(trainer, state, data)
            steps = [(rows, real, data)] * rows.shape[-2]
            take: Any = _step_on_rows
        else:
            batches = self.stream.epoch(int(state.epoch))
            steps = ((*padded(b, trainer.batch_size), data.context) for b in batches)  # type: ignore[assignment]
            take = _step_on_batch
        after, by_step = state, []
        for number, arguments in enumerate(steps):
            after, logged = take(trainer, after, np.int32(number), *arguments)
            by_step.append(logged)
            jax.block_until_ready(by_step[-3:-2])  # or the queue would fill memory with batches
        if not by_step:
            raise ValueError(f"the iterable holds no batches in epoch {int(state.epoch) + 1}")
        stacked = jax.tree.map(
            lambda *a: np.stack(a, state.epoch.ndim), *jax.device_get(gathered(by_step))
        )
        return _close_epoch(trainer, state, after, stacked, data)


def _for_each(state: State, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, mapped over the members if `state` is a stack."""
    return jax.vmap(function) if state.epoch.ndim else function


@jax.jit
def start(trainer: Trainer, keys: Array, settings: dict[str, Array], params: Any, x: Any) -> State:
    one = partial(trainer.start, params=params, x=x)
    return (jax.vmap(one) if keys.ndim else one)(keys, settings)


@partial(jax.jit, static_argnames="most")
def _epochs(
    trainer: Trainer, state: State, data: Data, count: Array, most: int
) -> tuple[State, Logged]:
    epoch = jax.jit(_for_each(state, partial(trainer.epoch, data=data)))  # so it is traced once
    shapes = jax.eval_shape(epoch, state)[1]
    blank = jax.tree.map(lambda a: jnp.zeros((most, *a.shape), a.dtype), shapes)

    def goes_on(loop: tuple[Array, State, Logged]) -> Array:
        return (loop[0] < count) & trainer.is_running(loop[1]).any()

    def one_more(loop: tuple[Array, State, Logged]) -> tuple[Array, State, Logged]:
        done, state, log = loop
        state, logged = epoch(state)
        return done + 1, state, jax.tree.map(lambda a, row: a.at[done].set(row), log, logged)

    return lax.while_loop(goes_on, one_more, (jnp.zeros((), jnp.int32), state, blank))[1:]


@jax.jit
def _batches(trainer: Trainer, state: State, data: Data) -> tuple[Array, Array | None]:
    assert data.training is not None
    return _for_each(state, partial(trainer.batches, size=data.training.size))(state)


@jax.jit
def _step_on_rows(
    trainer: Trainer, state: State, number: Array, rows: Array, real: Any, data: Data
) -> Any:
    def one(state: State, rows: Array, real: Any) -> Any:
        assert data.training is not None
        real = None if real is None else real[number]
        return trainer.step(state, number, data.training.rows(rows[number]), real, data.context)

    return _for_each(state, one)(state, rows, real)


_step_on_batch = jax.jit(Trainer.step)


@jax.jit
def _close_epoch(trainer: Trainer, before: State, after: State, by_step: Any, data: Data) -> Any:
    state, logged = _for_each(before, partial(trainer.close_epoch, data=data))(
        before, after, by_step
    )
    return state, jax.tree.map(lambda row: row[None], logged)


def member_bytes(trainer: Trainer, state: State, data: Data) -> int:
    """Roughly the memory that one run takes while it trains. `state` need only have shapes."""
    assert data.training is not None
    passing = _forward.eval_shape(trainer, state, data)
    return 2 * bytes_of((state, passing)) + 4 * data.training.size


def _convolves(trainer: Trainer, state: State, data: Data) -> bool:
    """Read from the traced code, so that it holds for users' layers and Flax modules too."""

    def within(jaxpr: Any) -> bool:
        own = any(step.primitive is lax.conv_general_dilated_p for step in jaxpr.eqns)
        return own or any(map(within, jax.extend.core.subjaxprs(jaxpr)))

    return within(_forward.trace(trainer, state, data).jaxpr.jaxpr)


@jax.jit
def _forward(trainer: Trainer, state: State, data: Data) -> Any:
    assert data.training is not None
    batch, _ = data.training.rows(slice(trainer.batch_size)).batch(data.context)
    return _for_each(state, lambda p: trainer.model.forward(p, batch.x, batch.context))(
        state.params
    )
