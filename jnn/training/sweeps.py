"""Training many seeds and settings at once."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import jax
import numpy as np

from jnn.core.checks import as_key, real_array, require_choice, require_count, require_finite
from jnn.core.devices import side_by_side, tuning_for
from jnn.core.estimates import mean_and_error
from jnn.core.memory import bytes_of, require_memory
from jnn.core.progress import progress_bar
from jnn.core.pytrees import Record
from jnn.core.sharding import gathered, outside_the_current_mesh
from jnn.core.tables import ShownAsTable, Table
from jnn.layers.base import Layer, Params
from jnn.losses import Loss
from jnn.training.engine import Engine, member_bytes, start
from jnn.training.preparation import Options, Setup, set_up
from jnn.training.runs import Run, loss_first
from jnn.training.trainer import Logged, State


class Sweep(ShownAsTable, Record):
    """Many runs. Every array has one leading axis for each key of `grid`, then one for seeds."""

    model: Layer
    grid: tuple[tuple[str, np.ndarray], ...]
    params: Params
    history: dict[str, np.ndarray]
    """NaN after a member's last epoch."""
    monitored: Any
    epochs: np.ndarray
    """How many each member finished."""
    kept_epochs: np.ndarray
    """The epoch that each member's parameters are from: its last or, with `patience`, its best."""
    diverged: np.ndarray

    def __getitem__(self, index: int | tuple[int, ...]) -> Run:
        """One member: an index for each key of the grid, then the seed."""
        if np.ndim(self.epochs[index]):
            raise IndexError(f"a member takes {self.epochs.ndim} indices: {self.epochs.shape}")
        epochs, asked = int(self.epochs[index]), self.history["loss"].shape[-1]
        history = {name: values[index][:epochs] for name, values in self.history.items()}
        monitored = jax.tree.map(
            lambda a: a[index][: len(a[index]) * epochs // asked], self.monitored
        )
        params = jax.tree.map(lambda leaf: leaf[index], self.params)
        return Run(self.model, params, history, monitored, int(self.kept_epochs[index]))

    def final(self, name: str) -> np.ndarray:
        """Each member's value of a history entry for its parameters; NaN if it diverged."""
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
        """The final mean ± standard error over the seeds that did not diverge."""
        finals = [mean_and_error(self.final(name), -1).texts() for name in self.history]
        rows = [
            [f"{values[i]:g}" for i, (_, values) in zip(index, self.grid, strict=True)]
            + [*texts, f"{self.diverged[index].sum()} of {self.diverged.shape[-1]}"]
            for index, *texts in zip(np.ndindex(self.diverged.shape[:-1]), *finals, strict=True)
        ]
        return Table([*dict(self.grid), *self.history, "diverged"], rows)


@outside_the_current_mesh
def sweep(
    model: Layer,
    loss: Loss,
    optimizer: Any,
    x: Any,
    y: Any,
    *,
    key: jax.Array,
    epochs: int = 10,
    seeds: int = 1,
    grid: Mapping[str, Sequence[float]] | None = None,
    progress: bool | None = None,
    **options: Unpack[Options],
) -> Sweep:
    """`fit` for every seed and every combination in `grid`, under `vmap` and one compilation.

    Member s is the run that `fit` makes with `jax.random.fold_in(key, s)`. One that diverges is
    marked, and the others go on.

    Args:
        optimizer: A function such as `optax.adam`, given each key of `grid` other than `l2`; or
            a finished optimiser if there are none.
        grid: Numbers to try for the optimiser's arguments and for `l2`.
    """
    require_count("seeds", seeds)
    require_count("epochs", epochs)
    if y is None:
        raise ValueError("sweep needs the data as arrays x and y, which its members share")
    axes = _checked_grid(grid or {}, optimizer)
    setup = set_up(model, loss, optimizer, x, y, epochs, options)
    # The mesh spreads the members, so each batch stays whole.
    setup = setup._replace(trainer=dataclasses.replace(setup.trainer, mesh=None))
    shape = (*map(len, axes.values()), seeds)
    require_memory(64 * math.prod(shape), f"{math.prod(shape):,} runs", "make fewer")
    *places, seed_of = np.indices(shape).reshape(len(shape), -1)
    keys = _keys(as_key(key, "sweep"), seed_of)
    settings = {name: np.full(len(seed_of), value) for name, value in setup.settings.items()}
    settings |= {name: axes[name][place] for name, place in zip(axes, places, strict=True)}

    tuning = tuning_for(setup.data)
    one = start.eval_shape(
        setup.trainer, key, {k: v[0] for k, v in settings.items()}, setup.params, setup.example
    )
    together = max(1, tuning.sweep_bytes // member_bytes(setup.trainer, one, setup.data))
    threads, devices = (tuning.threads, 1) if setup.mesh is None else (1, setup.mesh.size)
    groups = _equal_groups(len(seed_of), together * devices, threads, devices)
    needed = 2 * len(seed_of) * (bytes_of(one.params) + 4 * epochs)
    require_memory(needed, "the sweep's results", "make fewer runs")

    def begin(members: np.ndarray) -> State:
        own = jax.tree.map(lambda values: values[members], (keys, settings))
        return start(setup.trainer, *own, setup.params, setup.example)

    results = []
    with progress_bar("epoch of a run", groups.size * epochs, progress) as show:
        for wave in range(0, len(groups), threads):
            states = [begin(members) for members in groups[wave : wave + threads]]
            before, width = groups[:wave].size * epochs, len(states) * groups.shape[1]
            results += _train(
                setup, states, epochs, lambda done, b=before, w=width: show(b + w * done, "")
            )

    def joined(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)[: len(seed_of)].reshape(*shape, *parts[0].shape[1:])

    params, (history, monitored), done, kept, diverged = jax.tree.map(joined, *results)
    finished = np.arange(epochs) < done[..., None]
    history = {
        name: np.where(finished, history[name], np.nan) for name in sorted(history, key=loss_first)
    }
    return Sweep(model, tuple(axes.items()), params, history, monitored, done, kept, diverged)


def _train(setup: Setup, states: list[State], epochs: int, show: Any) -> list[Any]:
    """Runs groups side by side. Gives what a `Sweep` keeps of each, on the host, members first."""
    engine = Engine(setup, states[0])
    logs: list[list[Logged]] = [[] for _ in states]
    done = 0
    for count in engine.stretches(epochs):
        advanced = side_by_side(lambda i, n=count: engine.advance(states[i], n), len(states))  # type: ignore[misc]
        for i, (state, log) in enumerate(advanced):
            states[i] = state
            logs[i].append(
                jax.tree.map(lambda rows, n=count: np.asarray(rows)[:n].swapaxes(0, 1), log)
            )
        show(done := done + count)

    def kept(state: State, parts: list[Logged]) -> Any:
        history, monitored = jax.tree.map(lambda *a: np.concatenate(a, 1), *parts)
        by_step = jax.tree.map(lambda a: a.reshape(len(a), -1, *a.shape[3:]), monitored)
        best = state.best or state
        return jax.device_get(
            gathered((best.params, (history, by_step), state.epoch, best.epoch, state.diverged))
        )

    return list(map(kept, states, logs))


def _equal_groups(count: int, most: int, threads: int, devices: int) -> np.ndarray:
    """Members in groups of one size, and so of one compilation. The last member fills gaps."""
    groups = min(count, threads * math.ceil(count / most / threads))
    size = devices * math.ceil(count / groups / devices)
    return np.minimum(np.arange(size * math.ceil(count / size)), count - 1).reshape(-1, size)


def _checked_grid(grid: Mapping[str, Any], optimizer: Any) -> dict[str, np.ndarray]:
    axes = {
        name: np.asarray(real_array(f"grid[{name!r}]", values), float)
        for name, values in grid.items()
    }
    for name, values in axes.items():
        require_finite(f"grid[{name!r}]", values)
        if values.ndim != 1 or not values.size or (name == "l2" and values.min() < 0):
            raise ValueError(
                f"grid[{name!r}] must list one or more valid numbers, not {grid[name]}"
            )
    first = {name: values[0] for name, values in axes.items() if name != "l2"}
    if first and not callable(optimizer):
        raise ValueError(
            f"to vary {min(first)}, pass a function such as optax.adam, not its result"
        )
    try:
        callable(optimizer) and optimizer(**first)
    except TypeError as error:
        raise TypeError(f"grid must give l2 or the optimiser's arguments: {error}") from error
    return axes


@jax.jit
def _keys(key: jax.Array, seeds: jax.Array) -> jax.Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, seeds)
