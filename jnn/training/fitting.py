"""Training one model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import optax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jnn.core.checks import as_key, require_count
from jnn.core.progress import progress_bar
from jnn.core.sharding import without_ambient_mesh
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.losses import Loss
from jnn.methods.base import Method
from jnn.training.checkpoints import Checkpoint
from jnn.training.loop import TrainingLoop, initial_state
from jnn.training.preparation import GivenMetrics, Options, set_up
from jnn.training.runs import DivergedError, Run, first_epochs, format_last_epoch, run_from
from jnn.training.trainer import Step


@without_ambient_mesh
def fit(
    model: Layer,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    x: PyTree,
    y: PyTree = None,
    *,
    key: jax.Array,
    epochs: int = 10,
    batch_size: int | Literal["auto"] | None = "auto",
    method: str | Method = "auto",
    l2: float = 0.0,
    context: Context | None = None,
    params: Params | None = None,
    weights: ArrayLike | None = None,
    validation: PyTree = None,
    metrics: GivenMetrics = (),
    patience: int | None = None,
    monitor: Callable[[Step], PyTree] | None = None,
    shuffle: bool | Literal["auto"] = "auto",
    compute_dtype: DTypeLike | None = None,
    mesh: Mesh | None = None,
    callback: Callable[[Run], bool | None] | None = None,
    checkpoint: str | Path | None = None,
    progress: bool | None = None,
) -> Run:
    """Minimises the mean loss over the examples. The same key gives the same run.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: One of `jnn.losses`, a `Loss` of your own, or a function of a batch's outputs and
            targets that gives one number, or one for each example.
        optimizer: One of Optax's. Reuse the object: a new one compiles anew, and the code of only
            the latest 16 is kept.
        x: An array or a tree of arrays. Or, without `y`, an iterable of batches, each `(x, y)`
            or just `x`, or a function from the epoch's number to one.
        y: The targets. Where there are none, as for an autoencoder, the loss is given `x`.
        key: For the first parameters, the order of the examples, dropout and the method.
        epochs: The number of passes over the data.
        batch_size: `"auto"` is 128, or an iterable's own. None is all examples.
        method: As for `value_and_grad`: a name, or an object from `jnn.methods`.
        l2: Adds ½ · l2 · Σ‖kernel‖² to the loss.
        context: A graph's edges, or a mask. Dropout draws from its key, if it has one.
        params: Where to start. By default, `model.init(key, x)`.
        weights: A weight for each example in the loss and the metrics.
        validation: `(x, y)`, followed by weights and a mask where they are needed; or just `x`.
        metrics: `["accuracy"]`, or names for losses or for functions of (outputs, targets).
        patience: Early stopping: end after this many epochs without a lower validation loss, and
            keep the best parameters.
        monitor: A jittable function of each step's `params`, `gradients`, `loss`, `x` and `y`. Its
            results are stacked in `run.monitored`.
        shuffle: `"auto"` shuffles arrays in each epoch, and takes an iterable as it comes.
        compute_dtype: Such as `jnp.bfloat16`. Parameters, the loss and the optimiser keep their
            precision.
        mesh: Devices to spread each batch over. Each holds all the data.
        callback: Given the run so far after each epoch. Returning True ends the run.
        checkpoint: A file that is kept up to date, and from which the same call resumes.
        progress: Whether to show a bar; by default, on a terminal or in a notebook.

    Returns:
        The trained parameters, and the loss and metrics of each epoch.

    Raises:
        DivergedError: If the loss stops being finite. It holds the last good state.

    >>> import jnn
    >>> x, y = jnn.data.xor()
    >>> run = fit(jnn.mlp([8, 2], "tanh"), jnn.losses.softmax_cross_entropy, optax.adam(0.1),
    ...           x, y, key=jax.random.key(0), epochs=100)
    >>> run.predict(x).argmax(1).tolist()
    [0, 1, 1, 0]
    """
    if not hasattr(optimizer, "update"):
        raise TypeError(
            f"optimizer must be an Optax one such as optax.adam(1e-3), not {optimizer!r}"
        )
    require_count("epochs", epochs, least=0)
    passes = epochs + (checkpoint is not None)  # its fingerprint reads the data too
    options = Options(
        batch_size=batch_size, method=method, l2=l2, context=context, params=params,
        weights=weights, validation=validation, metrics=metrics, patience=patience,
        monitor=monitor, shuffle=shuffle, compute_dtype=compute_dtype, mesh=mesh,
    )  # fmt: skip
    setup = set_up(model, loss, optimizer, x, y, passes, options)
    state = initial_state(
        setup.trainer, as_key(key, "fit"), setup.hyperparameters, setup.params, setup.example
    )
    file = None if checkpoint is None else Checkpoint(checkpoint, model, setup, state)
    state, logs = file.resumed(epochs) if file else (state, [])
    loop = TrainingLoop(setup, state)

    def so_far() -> Run:
        return run_from(model, state, logs, setup.columns.x)

    if file:
        file.write(so_far(), state)  # a bad path fails now, not after an epoch

    try:
        with progress_bar("epoch", epochs, progress) as show:
            done = int(state.epoch)
            for count in loop.epochs_per_call(epochs - done, one_by_one=callback is not None):
                after, log = loop.advance(state, count)
                gained = int(after.epoch) - done
                # One assignment, so that Ctrl-C never finds the two out of step.
                state, logs = after, logs + [first_epochs(log, gained)] * bool(gained)
                done += gained
                if gained:
                    show(done, format_last_epoch(logs[-1].history))
                if gained < count or (callback and _says_stop(callback(so_far()))):
                    break
                if file and file.is_due:
                    file.write(so_far(), state)
    finally:
        run = so_far()
        if file:
            file.write(run, state)
    if state.diverged:
        raise DivergedError(run)
    return run


def _says_stop(answer: Any) -> bool:
    """A comparison of NumPy's or JAX's numbers gives their own True, not Python's."""
    return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))
