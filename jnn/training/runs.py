"""The result of training."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jnn.core.arrays import ColumnNames
from jnn.core.pytrees import Record, static
from jnn.core.sharding import gather
from jnn.layers.base import Layer, Params, as_arrays
from jnn.layers.context import Context
from jnn.methods.base import MethodState
from jnn.training.evaluation import predict
from jnn.training.trainer import EpochLog, State, trained_params


class Run(Record):
    """A trained model, and how it got there. `fit` returns it, and has an example."""

    model: Layer
    params: Params
    history: dict[str, np.ndarray]
    """For `loss`, each metric, and each with `val_` in front: one value an epoch."""
    monitored: Any = None
    """The monitor's results, one row a step. NaN fills up those that a short batch made smaller."""
    best_epoch: int | None = None
    """With `patience`, the epoch that `params` are from, counted from 1."""
    resumable: dict[str, Any] | None = None
    """In a checkpoint, the rest of what `fit` needs in order to go on."""
    columns: ColumnNames = static(default=None)
    """The names of the columns, if it was trained on a DataFrame."""
    method_state: MethodState = None
    """What the method kept after the last epoch, such as its feedback matrices."""

    @property
    def epochs(self) -> int:
        return len(self.history["loss"])

    def predict(self, x: Any, context: Context | None = None) -> Any:
        """The trained model's outputs, computed in batches.

        Args:
            x: Inputs like those of training. A DataFrame's columns are matched by name.
            context: A graph's edges, a mask of real time steps, or a key that turns dropout on.

        Returns:
            NumPy arrays, with a row for each example.
        """
        return predict(self.model, self.params, as_arrays("x", x, self.columns), context=context)

    def __repr__(self) -> str:
        last = f", {format_last_epoch(self.history)}" if self.epochs else ""
        return f"Run({self.model}, epochs={self.epochs}{last})"


class DivergedError(ArithmeticError):
    """The loss stopped being finite. `run` holds the last good state."""

    def __init__(self, run: Run) -> None:
        layers = run.model.all_layers()
        causes = dict.fromkeys(layer.why_nan for layer in layers if hasattr(layer, "why_nan"))
        super().__init__(
            f"the loss stopped being finite in epoch {run.epochs + 1}; lower the learning rate, "
            f"clip the gradients or scale the data. {''.join(f'{cause}. ' for cause in causes)}"
            "This error's .run is the state before that epoch"
        )
        self.run = run


def format_last_epoch(history: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{name}={values[-1]:.4g}" for name, values in history.items())


def run_from(model: Layer, state: State, logs: list[EpochLog], columns: ColumnNames) -> Run:
    """`logs` hold the finished epochs and nothing else."""
    history: Any = {"loss": np.zeros(0, np.float32)}
    monitored = None
    if logs:
        # By leaves, since a monitor's named tuple comes back from a checkpoint as a plain one.
        leaves = (
            concatenate_with_nan(parts, 0)
            for parts in zip(*map(jax.tree.leaves, logs), strict=True)
        )
        history, monitored = jax.tree.unflatten(jax.tree.structure(logs[-1]), leaves)
    history = {name: history[name] for name in sorted(history, key=loss_first)}
    state = gather(state)
    if state.best is None:
        params, best_epoch = trained_params(model, state), None
    else:
        params, best_epoch = state.best.params, int(state.best.epoch)
    return Run(model, params, history, monitored, best_epoch, None, columns, state.method_state)


def first_epochs(log: EpochLog, count: int, members: bool = False) -> EpochLog:
    """The first `count` epochs of an engine's log, with the monitor's rows running over steps.

    For a stack of runs, `members` become the first axis.
    """
    axis = int(members)
    history, groups = jax.tree.map(lambda rows: np.asarray(rows)[:count].swapaxes(0, axis), log)

    def by_step(*parts: np.ndarray) -> np.ndarray:
        steps = concatenate_with_nan(parts, axis + 1)
        rows = count * steps.shape[axis + 1]
        return steps.reshape(*steps.shape[:axis], rows, *steps.shape[axis + 2 :])

    return EpochLog(history, jax.tree.map(by_step, *groups))


def concatenate_with_nan(parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """`np.concatenate`, where NaN fills up parts that are smaller along later axes."""
    if len({part.shape[axis + 1 :] for part in parts}) == 1:
        return np.concatenate(parts, axis)
    largest = np.max([part.shape for part in parts], 0)

    def enlarged(part: np.ndarray) -> np.ndarray:
        spare = [(0, (largest[a] - n) * (a > axis)) for a, n in enumerate(part.shape)]
        floats = part if part.dtype.kind == "f" else part.astype(float)
        return np.pad(floats, spare, constant_values=np.nan)

    return np.concatenate([enlarged(part) for part in parts], axis)


def loss_first(name: str) -> tuple[bool, bool, str]:
    return name.startswith("val_"), not name.endswith("loss"), name
