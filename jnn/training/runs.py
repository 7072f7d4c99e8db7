"""The result of training."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jnn.core.arrays import ColumnNames
from jnn.core.pytrees import Record, static
from jnn.core.sharding import gather
from jnn.layers.base import Layer, Params, as_arrays
from jnn.layers.context import Context
from jnn.methods.base import MethodState
from jnn.training.evaluation import predict
from jnn.training.trainer import EpochLog, State, trained_params


class Run(Record):
    """The result of `fit`: a trained model and its learning curves. `jnn.save` can store it.

    >>> import jnn, optax
    >>> x, y = jnn.data.xor()
    >>> run = jnn.fit(jnn.Dense(2), jnn.losses.hinge, optax.sgd(0.1), x, y, key=jax.random.key(0))
    >>> run.epochs, run.history["loss"].shape, run.params["kernel"].shape, run.predict(x).shape
    (10, (10,), (2, 2), (4, 2))
    """

    model: Layer
    """The model, as it was given to `fit`."""
    params: Params
    """The trained parameters. With `patience`, they are those of the best epoch."""
    history: dict[str, np.ndarray]
    """Arrays of shape (epochs,): `loss`, each metric, and with validation `val_loss` and so on."""
    monitored: PyTree = None
    """The monitor's results, of shape (steps, ...). Those of a short batch are padded with NaN."""
    best_epoch: int | None = None
    """With `patience`, the epoch that `params` are from, counted from 1."""
    resumable: dict[str, PyTree] | None = None
    """In a checkpoint, the optimiser state and fingerprint that `fit` needs in order to resume."""
    columns: ColumnNames = static(default=None)
    """The column names, if the model was trained on a DataFrame."""
    method_state: MethodState = None
    """The method's state after the last epoch, such as its feedback matrices."""

    @property
    def epochs(self) -> int:
        """The number of completed epochs."""
        return len(self.history["loss"])

    def predict(self, x: PyTree, context: Context | None = None) -> PyTree:
        """Computes the trained model's outputs, in batches.

        Args:
            x: The inputs, of shape (examples, ...). A DataFrame's columns are matched by name.
            context: A graph's edges, a sequence mask, or a key that turns dropout on.

        Returns:
            The outputs, as a NumPy array of shape (examples, ...) or a pytree of them.
        """
        return predict(self.model, self.params, as_arrays("x", x, self.columns), context=context)

    def __repr__(self) -> str:
        last = f", {format_last_epoch(self.history)}" if self.epochs else ""
        return f"Run({self.model}, epochs={self.epochs}{last})"


class DivergedError(ArithmeticError):
    """Raised by `fit` when the loss or the parameters stop being finite.

    Attributes:
        run: The `Run` up to the last finite epoch.

    >>> import jnn, optax
    >>> problem = jnn.Dense(1), jnn.losses.squared_error, optax.sgd(1e30), *jnn.data.xor()
    >>> try:
    ...     jnn.fit(*problem, key=jax.random.key(0))
    ... except DivergedError as error:
    ...     print(error.run.epochs)
    1
    """

    def __init__(self, run: Run) -> None:
        layers = run.model.all_layers()
        causes = dict.fromkeys(layer.why_nan for layer in layers if hasattr(layer, "why_nan"))
        super().__init__(
            f"the loss stopped being finite in epoch {run.epochs + 1}; lower the learning rate, "
            f"clip the gradients or scale the data. {''.join(f'{cause}. ' for cause in causes)}"
            "This error's .run is the state before that epoch"
        )
        self.run = run

    def __reduce__(self) -> tuple[type, tuple[Run]]:
        """Lets it cross from a worker process. The default would pass the message as `run`."""
        return type(self), (self.run,)


def format_last_epoch(history: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{name}={values[-1]:.4g}" for name, values in history.items())


def run_from(model: Layer, state: State, logs: list[EpochLog], columns: ColumnNames) -> Run:
    """Builds a `Run` from the training state and the logs of the completed epochs."""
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
    """Trims a `TrainingLoop`'s log to `count` epochs, and gives the monitor one row per step.

    With `members`, the log is of a stack of runs, which become the first axis.
    """
    axis = int(members)
    history, groups = jax.tree.map(lambda rows: np.asarray(rows)[:count].swapaxes(0, axis), log)

    def by_step(*parts: np.ndarray) -> np.ndarray:
        steps = concatenate_with_nan(parts, axis + 1)
        rows = count * steps.shape[axis + 1]
        return steps.reshape(*steps.shape[:axis], rows, *steps.shape[axis + 2 :])

    return EpochLog(history, jax.tree.map(by_step, *groups))


def concatenate_with_nan(parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Like `np.concatenate`, but parts that are smaller along later axes are padded with NaN."""
    if len({part.shape[axis + 1 :] for part in parts}) == 1:
        return np.concatenate(parts, axis)
    largest = np.max([part.shape for part in parts], 0)

    def enlarged(part: np.ndarray) -> np.ndarray:
        spare = [(0, (largest[a] - n) * (a > axis)) for a, n in enumerate(part.shape)]
        floats = part if part.dtype.kind == "f" else part.astype(float)
        return np.pad(floats, spare, constant_values=np.nan)

    return np.concatenate([enlarged(part) for part in parts], axis)


def loss_first(name: str) -> tuple[bool, bool, str]:
    """A sort key for history names: training before validation, and the loss before metrics."""
    return name.startswith("val_"), not name.endswith("loss"), name
