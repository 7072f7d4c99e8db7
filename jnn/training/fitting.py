"""Training one model."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, cast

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
from jnn.training.optimizers import is_optimizer
from jnn.training.preparation import Options, set_up
from jnn.training.runs import DivergedError, Run, first_epochs, format_last_epoch, run_from
from jnn.training.scoring import GivenMetrics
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
    """Trains a model by minibatch gradient descent on the mean loss.

    The same key gives the same run.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: One of `jnn.losses`, your own `Loss`, or a function of a batch's (outputs, targets)
            that returns a scalar or one value for each example.
        optimizer: An Optax optimiser. Reuse the object, because each new one compiles again.
        x: The inputs, of shape (examples, ...), or a pytree of such arrays. Without `y`, it can be
            an iterable of batches, each `(x, y)` or `x`, or a function from the epoch to one.
        y: The targets, of shape (examples, ...). Without them, the loss gets `x` as its targets.
        key: The PRNG key for initialisation, shuffling, dropout and the method.
        epochs: The number of passes over the data.
        batch_size: `"auto"` is 128, or an iterable's own size. None is the full batch.
        method: `"auto"`, `"autodiff"`, `"manual"` or an object from `jnn.methods`.
        l2: Adds ½ · l2 · Σ‖kernel‖² to the loss.
        context: A graph's edges, or a sequence mask. If it has a key, dropout uses that.
        params: The initial parameters. The default is `model.init(key, x)`.
        weights: Each example's weight in the loss and the metrics, of shape (examples,).
        validation: Held-out data: `(x, y)`, `(x, y, weights)`, `(x, y, weights, mask)`, or `x`.
        metrics: `["accuracy"]`, or a dict from names to losses or functions of (outputs, targets).
        patience: Early stopping: stop after this many epochs without a lower validation loss, and
            return the best parameters.
        monitor: A jittable function of an object with each step's `params`, `gradients`, `loss`,
            `x` and `y`. Its results are stacked in `monitored`.
        shuffle: Whether to shuffle in each epoch. `"auto"` shuffles arrays, but not an iterable.
        compute_dtype: The dtype for mixed precision, such as `jnp.bfloat16`. The parameters, the
            loss and the optimiser keep theirs.
        mesh: The devices for data parallelism. Each holds all the data, and gets part of a batch.
        callback: A function that gets the `Run` so far after each epoch. True stops the training.
        checkpoint: A file that is updated during training, and from which the same call resumes.
        progress: Whether to show a progress bar. By default a terminal or notebook gets one.

    Returns:
        A `Run`, with the trained `params` and the `history` of the loss and metrics by epoch.

    Raises:
        DivergedError: If the loss stops being finite. Its `run` is the last finite state.

    >>> import jnn
    >>> x, y = jnn.data.xor()
    >>> run = fit(jnn.mlp([8, 2], "tanh"), jnn.losses.softmax_cross_entropy, optax.adam(0.1),
    ...           x, y, key=jax.random.key(0), epochs=100)
    >>> run.predict(x).argmax(1).tolist()
    [0, 1, 1, 0]
    """
    if not is_optimizer(optimizer):
        raise TypeError(
            f"optimizer must be an Optax one such as optax.adam(1e-3), not {optimizer!r:.80}"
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
                # A single assignment, so that Ctrl-C cannot leave the two inconsistent.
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


def with_fit_defaults(**given: Any) -> Options:
    """Returns the options for `set_up`, with `fit`'s defaults for those that are not given."""
    names, parameters = Options.__annotations__, inspect.signature(fit).parameters
    if unknown := given.keys() - names.keys():
        raise TypeError(f"there is no option {min(unknown)!r}; the options are {', '.join(names)}")
    return cast(Options, {name: parameters[name].default for name in names} | given)


def _says_stop(answer: Any) -> bool:
    """Whether a callback returned True, as a Python, NumPy or JAX boolean."""
    return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))
