"""The result of training."""

from typing import Any

import jax
import numpy as np

from jnn.core.pytrees import Record
from jnn.core.sharding import gathered
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.training.metrics import predict
from jnn.training.trainer import Logged, State


class Run(Record):
    """A trained model, and how it got there."""

    model: Layer
    params: Params
    history: dict[str, np.ndarray]
    """For `loss`, each metric, and each with `val_` in front: one value an epoch."""
    monitored: Any = None
    """The monitor's results, one row a step."""
    best_epoch: int | None = None
    """With `patience`, the epoch that `params` are from, counted from 1."""
    resumable: dict[str, Any] | None = None
    """In a checkpoint, the rest of what `fit` needs in order to go on."""

    @property
    def epochs(self) -> int:
        return len(self.history["loss"])

    def predict(self, x: Any, context: Context | None = None) -> Any:
        """The model's outputs."""
        return predict(self.model, self.params, x, context=context)

    def __repr__(self) -> str:
        last = f", {described(self.history)}" if self.epochs else ""
        return f"Run({self.model}, epochs={self.epochs}{last})"


class DivergedError(ArithmeticError):
    """The loss stopped being finite. `run` holds the last good state."""

    def __init__(self, run: Run) -> None:
        super().__init__(
            f"the loss stopped being finite in epoch {run.epochs + 1}; lower the learning rate, "
            "clip the gradients or scale the data. This error's .run is the state before that epoch"
        )
        self.run = run


def described(history: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{name}={values[-1]:.4g}" for name, values in history.items())


def run_from(model: Layer, state: State, logs: list[Logged]) -> Run:
    """`logs` hold the finished epochs and nothing else."""
    history: Any = {"loss": np.zeros(0, np.float32)}
    monitored = None
    if logs:
        history, monitored = jax.tree.map(lambda *parts: np.concatenate(parts), *logs)
    history = {name: history[name] for name in sorted(history, key=loss_first)}
    state = gathered(state)
    if state.best is None:
        return Run(model, state.params, history, monitored)
    return Run(model, state.best.params, history, monitored, int(state.best.epoch))


def first_epochs(log: Logged, count: int) -> Logged:
    """The first `count` epochs of an engine's log, with the monitor's rows running over steps."""
    history, monitored = jax.tree.map(lambda rows: np.asarray(rows)[:count], log)
    return Logged(
        history, jax.tree.map(lambda a: a.reshape(count * a.shape[1], *a.shape[2:]), monitored)
    )


def loss_first(name: str) -> tuple[bool, bool, str]:
    return name.startswith("val_"), not name.endswith("loss"), name
