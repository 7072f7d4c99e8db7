"""Hyperparameter sweeps: training many seeds and settings at once, under `vmap`."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import ColumnNames
from jnn.core.checks import as_key, require_choice, require_count
from jnn.core.devices import side_by_side, tuning_for
from jnn.core.estimates import mean_and_error
from jnn.core.loops import padded_indices
from jnn.core.memory import bytes_of, require_memory
from jnn.core.progress import progress_bar
from jnn.core.pytrees import Record, static
from jnn.core.sharding import gather, without_ambient_mesh
from jnn.core.tables import ShownAsTable, Table
from jnn.gradients.objective import checked_l2
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.losses import Loss
from jnn.methods.base import Method, MethodState
from jnn.training import optimizers
from jnn.training.examples import is_stream
from jnn.training.grids import checked_grid, compilation_groups, format_value
from jnn.training.loop import TrainingLoop, initial_state, member_bytes
from jnn.training.preparation import Options, Setup, set_up
from jnn.training.runs import Run, first_epochs, loss_first
from jnn.training.scoring import GivenMetrics
from jnn.training.trainer import EpochLog, State, Step, trained_params


class Sweep(ShownAsTable, Record):
    """The result of `sweep`. It prints as a table, and `plot.curves` draws it.

    Every array starts with the axes (*grid, seeds): one for each hyperparameter, then the seed.
    Indexing by those gives one member's `Run`, and iterating gives all of them in that order.

    >>> import jnn
    >>> runs = jnn.sweep(jnn.Dense(2), jnn.losses.hinge, optax.sgd, *jnn.data.xor(), seeds=3,
    ...                  key=jax.random.key(0), grid={"learning_rate": [0.1, 1]})
    >>> runs.final("loss").shape, len(runs), runs[1, 0].params["kernel"].shape
    ((2, 3), 6, (2, 2))
    """

    model: Layer
    """The model, as it was given to `sweep`."""
    grid: tuple[tuple[str, np.ndarray], ...]
    """The name and the values of each hyperparameter, in the order of the axes."""
    params: Params
    """The trained parameters. Each leaf has shape (*grid, seeds, ...)."""
    history: dict[str, np.ndarray]
    """The loss and metrics, of shape (*grid, seeds, epochs). NaN after a member's last epoch."""
    monitored: PyTree
    """The monitor's results, of shape (*grid, seeds, steps, ...)."""
    epochs: np.ndarray
    """The number of epochs that each member completed."""
    kept_epochs: np.ndarray
    """The epoch that each member's parameters are from: its last or, with `patience`, its best."""
    diverged: np.ndarray
    """Whether each member's loss stopped being finite."""
    columns: ColumnNames = static(default=None)
    """The column names, if the model was trained on a DataFrame."""
    method_state: MethodState = None
    """Each member's method state, such as its feedback matrices."""

    def __getitem__(self, index: int | tuple[int, ...]) -> Run:
        """One member: an index for each key of the grid, then the seed."""
        if np.ndim(self.epochs[index]):
            raise IndexError(f"a member takes {self.epochs.ndim} indices: {self.epochs.shape}")
        epochs, asked = int(self.epochs[index]), self.history["loss"].shape[-1]
        history = {name: values[index][:epochs] for name, values in self.history.items()}
        monitored = jax.tree.map(
            lambda a: a[index][: len(a[index]) * epochs // asked], self.monitored
        )
        params, state = jax.tree.map(lambda leaf: leaf[index], (self.params, self.method_state))
        kept = int(self.kept_epochs[index])
        return Run(self.model, params, history, monitored, kept, None, self.columns, state)

    def __len__(self) -> int:
        return self.epochs.size

    def __iter__(self) -> Iterator[Run]:
        return map(self.__getitem__, np.ndindex(self.epochs.shape))

    def final(self, name: str) -> np.ndarray:
        """Returns a history entry at `kept_epochs`, of shape (*grid, seeds). NaN if diverged."""
        require_choice("name", name, self.history)
        kept = np.maximum(self.kept_epochs - 1, 0)[..., None]
        return np.where(
            self.diverged, np.nan, np.take_along_axis(self.history[name], kept, -1)[..., 0]
        )

    @property
    def best(self) -> Run:
        """The member with the lowest final loss, on the validation data if there is any."""
        if self.diverged.all():
            raise ValueError("every member diverged; lower the learning rate")
        losses = self.final("val_loss" if "val_loss" in self.history else "loss")
        return self[tuple(map(int, np.unravel_index(np.nanargmin(losses), losses.shape)))]

    def table(self) -> Table:
        """Tabulates the final mean ± standard error over the seeds that did not diverge."""
        finals = [mean_and_error(self.final(name), -1).texts() for name in self.history]
        rows = [
            [format_value(values[i]) for i, (_, values) in zip(index, self.grid, strict=True)]
            + [*texts, f"{self.diverged[index].sum()} of {self.diverged.shape[-1]}"]
            for index, *texts in zip(np.ndindex(self.diverged.shape[:-1]), *finals, strict=True)
        ]
        return Table([*dict(self.grid), *self.history, "diverged"], rows)


@without_ambient_mesh
def sweep(
    model: Layer,
    loss: Loss,
    optimizer: Callable[..., optax.GradientTransformation] | optax.GradientTransformation,
    x: PyTree,
    y: PyTree = None,
    *,
    key: jax.Array,
    epochs: int = 10,
    seeds: int = 1,
    grid: Mapping[str, Sequence[float]] | None = None,
    batch_size: int | None = 128,
    method: str | Method = "auto",
    l2: float = 0.0,
    context: Context | None = None,
    params: Params | None = None,
    weights: ArrayLike | None = None,
    validation: PyTree = None,
    metrics: GivenMetrics = (),
    patience: int | None = None,
    monitor: Callable[[Step], PyTree] | None = None,
    shuffle: bool = True,
    compute_dtype: DTypeLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Runs `fit` for every seed and every combination of hyperparameters, under `vmap`.

    Seed s is the run that `fit` makes with `jax.random.fold_in(key, s)`. A member that diverges is
    marked, and the others continue.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: A `Loss`, or a function of (outputs, targets), as in `fit`.
        optimizer: A function such as `optax.adam`, which gets each key of `grid` except `l2` as a
            keyword. If there is no such key, it can be an optimiser.
        x: The inputs, of shape (examples, ...), or a pytree of such arrays.
        y: The targets, of shape (examples, ...). Without them, the loss gets `x` as its targets.
        key: The PRNG key from which each seed's key is derived.
        epochs: The number of passes over the data.
        seeds: The number of runs for each combination of hyperparameters.
        grid: The values to try for the optimiser's arguments and for `l2`. They share one
            compilation, unless the optimiser needs them as Python values, as it does `nesterov`.
        batch_size: The number of examples in a step. None is the full batch.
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
        shuffle: Whether to shuffle the examples in each epoch.
        compute_dtype: The dtype for mixed precision, such as `jnp.bfloat16`. The parameters, the
            loss and the optimiser keep theirs.
        mesh: The devices over which to spread the members.
        progress: Whether to show a progress bar. By default a terminal or notebook gets one.

    Returns:
        A `Sweep`, whose arrays have an axis for each key of `grid` and then one for the seeds.

    >>> import jnn, optax
    >>> x, y = jnn.data.xor()
    >>> runs = sweep(jnn.Dense(2), jnn.losses.softmax_cross_entropy, optax.sgd, x, y, epochs=5,
    ...              key=jax.random.key(0), seeds=3, grid={"learning_rate": [0.1, 1]})
    >>> runs.history["loss"].shape
    (2, 3, 5)
    """
    require_count("seeds", seeds)
    require_count("epochs", epochs)
    if y is None and is_stream(x):
        raise ValueError("sweep needs the data as arrays x and y, which its members share")
    axes = checked_grid(grid or {}, optimizer)
    if "l2" in axes and l2:
        raise ValueError("l2 is both an option and a key of grid; give it once")
    options = Options(
        batch_size=batch_size, method=method, l2=l2, context=context, params=params,
        weights=weights, validation=validation, metrics=metrics, patience=patience,
        monitor=monitor, shuffle=shuffle, compute_dtype=compute_dtype, mesh=mesh,
    )  # fmt: skip
    setup = set_up(model, loss, optimizer, x, y, epochs, options)
    checked_l2(model, setup.shapes, axes["l2"].max() if "l2" in axes else 0)
    shape = (*map(len, axes.values()), seeds)
    count = math.prod(shape)
    needed = count * (64 + 2 * (bytes_of(setup.shapes) + 4 * epochs))
    require_memory(needed, f"the results of {count:,} runs", "make fewer")
    *places, seed_of = np.indices(shape).reshape(len(shape), -1)
    keys = _keys(as_key(key, "sweep"), seed_of)
    hyperparameters = {name: np.full(count, value) for name, value in setup.hyperparameters.items()}
    hyperparameters |= {name: axes[name][place] for name, place in zip(axes, places, strict=True)}

    results: list[Any] = []
    order: list[int] = []
    with progress_bar("epoch of a run", count * epochs, progress) as show:
        for own_optimizer, members, traced in compilation_groups(
            optimizer, hyperparameters, count, setup.shapes
        ):
            # The mesh spreads the members, so each batch stays whole.
            trainer = dataclasses.replace(setup.trainer, optimizer=own_optimizer, mesh=None)
            found = _train_compilation_group(
                setup._replace(trainer=trainer),
                keys if len(members) == count else keys[members],
                traced,
                epochs,
                lambda done: show(len(order) * epochs + done, ""),
            )
            results.append(found)
            order.extend(members)

    def in_grid(*parts: np.ndarray) -> np.ndarray:
        rows = parts[0] if len(parts) == 1 else _joined(parts)[np.argsort(order)]
        return rows.reshape(*shape, *rows.shape[1:])

    params, (history, monitored), done, kept, diverged, state = jax.tree.map(in_grid, *results)
    finished = np.arange(epochs) < done[..., None]
    history = {
        name: np.where(finished, history[name], np.nan) for name in sorted(history, key=loss_first)
    }
    per_member = (params, history, monitored, done, kept, diverged)
    return Sweep(model, tuple(axes.items()), *per_member, setup.columns.x, state)


def _train_compilation_group(
    setup: Setup,
    keys: jax.Array,
    hyperparameters: dict[str, np.ndarray],
    epochs: int,
    show: Callable[[int], None],
) -> Any:
    """Trains members that share a compilation, in stacks that fit a core's cache or a device."""

    def begin(members: np.ndarray) -> State:
        own = jax.tree.map(lambda values: values[members], (keys, hyperparameters))
        return initial_state(setup.trainer, *own, setup.params, setup.example)

    tuning, count = tuning_for(setup.data), len(keys)
    first = (
        jax.ShapeDtypeStruct((), keys.dtype),
        {name: own[0] for name, own in hyperparameters.items()},
    )
    one = initial_state.eval_shape(setup.trainer, *first, setup.params, setup.example)
    together = max(1, tuning.sweep_bytes // member_bytes(setup.trainer, one, setup.data))
    threads, devices = (tuning.threads, 1) if setup.mesh is None else (1, setup.mesh.size)
    groups = _equal_groups(count, together * devices, threads, devices)
    results = []
    for wave in range(0, len(groups), threads):
        states = [begin(members) for members in groups[wave : wave + threads]]
        before = groups[:wave].size
        width = min(count - before, len(states) * groups.shape[1])
        results += _train(
            setup, states, epochs, lambda done, b=before, w=width: show(b * epochs + w * done)
        )
    return jax.tree.map(lambda *parts: _joined(parts)[:count], *results)


def _train(setup: Setup, states: list[State], epochs: int, show: Any) -> list[Any]:
    """Trains stacks of members in parallel. Returns each stack's results as NumPy arrays."""
    loop = TrainingLoop(setup, states[0])
    logs: list[list[EpochLog]] = [[] for _ in states]
    done = 0
    for count in loop.epochs_per_call(epochs):
        advanced = side_by_side(lambda i, n=count: loop.advance(states[i], n), len(states))  # type: ignore[misc]
        for i, (state, log) in enumerate(advanced):
            states[i] = state
            logs[i].append(first_epochs(log, count, members=True))
        show(done := done + count)

    def kept(state: State, parts: list[EpochLog]) -> Any:
        state, log = gather(state), jax.tree.map(lambda *a: np.concatenate(a, 1), *parts)
        if state.best is None:
            params, epoch = _trained_params(setup.trainer.model, state), state.epoch
        else:
            params, _, epoch = state.best
        return jax.device_get((params, log, state.epoch, epoch, state.diverged, state.method_state))

    return list(map(kept, states, logs))


def _joined(parts: Sequence[Any]) -> Any:
    """Concatenates in NumPy, or in JAX for PRNG keys, which a method's state may hold."""
    return (np if isinstance(parts[0], np.ndarray) else jnp).concatenate(parts)


def _equal_groups(count: int, most: int, threads: int, devices: int) -> np.ndarray:
    """Splits member indices into equal groups, for one compilation. The last is padded."""
    groups = min(count, threads * math.ceil(count / most / threads))
    size = devices * math.ceil(count / groups / devices)
    return padded_indices(count, size).reshape(-1, size)


def _trained_params(model: Layer, stack: State) -> Params:
    if not optimizers.has_separate_eval_params(stack.optimizer):
        return stack.params  # an eager vmap costs a small sweep a few per cent
    return jax.vmap(partial(trained_params, model))(stack)


@jax.jit
def _keys(key: jax.Array, seeds: jax.Array) -> jax.Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, seeds)
