"""The runs and measurements of a comparison of methods."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from jnn.core.checks import require_choice
from jnn.core.estimates import mean_and_error
from jnn.core.memory import program_bytes
from jnn.core.progress import progress_bar
from jnn.core.pytrees import Record, static
from jnn.core.sharding import gather
from jnn.core.tables import ShownAsTable, Table
from jnn.core.timing import duration, measure
from jnn.gradients.diagnostics import compiled_alignment
from jnn.gradients.objective import Batch, Objective
from jnn.layers.base import Layer, Params
from jnn.losses import Loss
from jnn.methods.base import Method, MethodState
from jnn.training.fitting import fit, with_fit_defaults
from jnn.training.loop import initial_state
from jnn.training.preparation import Setup, set_up
from jnn.training.runs import DivergedError, Run

type Optimizer = optax.GradientTransformation


class MethodComparison(ShownAsTable, Record):
    """The result of `compare_methods`. It prints as a table, and `plot.comparison` draws it.

    >>> import jnn
    >>> found = jnn.compare_methods(jnn.Dense(2), jnn.losses.hinge, optax.sgd(1), *jnn.data.xor(),
    ...                             methods=["manual"], key=jax.random.key(0), seeds=2, repeats=1)
    >>> found.entries, found.angles.shape, found.runs[0][1].epochs
    (('loss', 'accuracy'), (1, 2, 11, 1), 10)
    """

    names: tuple[str, ...] = static()
    """The methods' names, in the order of the first axis of every array."""
    paths: tuple[str, ...] = static()
    """The paths of the layers that have trainable parameters."""
    runs: tuple[tuple[Run, ...], ...]
    """`runs[method][seed]`. A run that diverged ends at its last finite epoch."""
    diverged: np.ndarray
    """Whether each run diverged, of shape (methods, seeds)."""
    angles: np.ndarray
    """Degrees from the true gradient, of shape (methods, seeds, 1 + epochs, layers)."""
    seconds: np.ndarray
    """The shortest measured time of one batch's gradient, of shape (methods,)."""
    memory: np.ndarray
    """The bytes of that gradient's intermediate values, results and state, of shape (methods,)."""

    @property
    def entries(self) -> tuple[str, ...]:
        """The history names that all methods share: the `val_` ones, if there are any."""
        histories = [run.history for runs in self.runs for run in runs if run.epochs]
        shared = [
            name for own in histories[:1] for name in own if all(name in h for h in histories)
        ]
        return tuple([name for name in shared if name.startswith("val_")] or shared)

    def history(self, name: str) -> np.ndarray:
        """Returns a loss or metric, of shape (methods, seeds, epochs). Missing values are NaN."""
        known = dict.fromkeys(entry for runs in self.runs for run in runs for entry in run.history)
        require_choice("name", name, known)
        values = np.full((*self.diverged.shape, self.angles.shape[2] - 1), np.nan)
        for method, seed in np.ndindex(self.diverged.shape):
            own = self.runs[method][seed].history.get(name, ())
            values[method, seed, : len(own)] = own
        return values

    def some_layers(self, most: int) -> np.ndarray:
        """Returns at most `most` evenly spaced indices into `paths`, for display."""
        return np.linspace(0, len(self.paths) - 1, min(most, len(self.paths))).round().astype(int)

    def table(self) -> Table:
        """Tabulates the last epoch: mean ± standard error over the seeds that did not diverge."""
        seeds, epochs = self.angles.shape[1], self.angles.shape[2] - 1
        columns = {"method": list(self.names)}
        for name in self.entries:
            columns[name] = mean_and_error(self.history(name)[..., -1], 1).texts()
        columns["time"] = list(map(duration, self.seconds))
        columns["memory"] = [f"{size / 1e6:.3g} MB" for size in self.memory]
        if self.diverged.any():
            columns["diverged"] = [f"{count} of {seeds}" for count in self.diverged.sum(1)]
        for layer in self.some_layers(6):
            angles = mean_and_error(self.angles[:, :, -1, layer], 1).mean
            columns[self.paths[layer]] = ["-" if np.isnan(a) else f"{a:.0f}°" for a in angles]
        when = f"After epoch {epochs}" if epochs else "Without training"
        notes = [
            f"{when}, over {seeds} seed{'s' * (seeds > 1)}. Time and memory are "
            "those of one batch's gradient.",
            "Under each layer is its angle to the true gradient.",
        ]
        return Table(list(columns), list(zip(*columns.values(), strict=True)), notes)


class Study(NamedTuple):
    """A model and its data, which `compare` trains by each method."""

    model: Layer
    loss: Loss
    x: Any
    y: Any
    key: Array
    epochs: int
    options: dict[str, Any]
    """Keyword arguments for `fit`."""

    def compare(
        self,
        entries: dict[str, tuple[Any, Optimizer]],
        seeds: int,
        repeats: int | None,
        progress: bool | None,
    ) -> MethodComparison:
        keys = [jax.random.fold_in(self.key, seed) for seed in range(seeds)]
        setup = self.set_up(*next(iter(entries.values())))
        # Initialise here, or each method would compile the model's `init` again.
        starts = [
            _init(self.model, key, setup.example) if setup.params is None else setup.params
            for key in keys
        ]
        by_seed = [
            self._replace(key=key, options={**self.options, "params": params})
            for key, params in zip(keys, starts, strict=True)
        ]
        # Every method is timed first, so that one which refuses the model does so at once.
        costs = [self.cost(by_seed[0].set_up(*entry), repeats) for entry in entries.values()]
        results: list[tuple[Run, bool, np.ndarray, tuple[str, ...]]] = []
        with progress_bar("run", len(entries) * seeds, progress) as show:
            for name, entry in entries.items():
                align = self.alignment(by_seed[0].set_up(*entry))
                for study in by_seed:
                    results.append(study.run(*entry, align))
                    show(len(results), name)
        runs, diverged, angles, paths = zip(*results, strict=True)
        return MethodComparison(
            tuple(entries),
            paths[0],
            tuple(runs[first : first + seeds] for first in range(0, len(runs), seeds)),
            np.reshape(diverged, (-1, seeds)),
            np.reshape(angles, (len(entries), seeds, *angles[0].shape)),
            *map(np.array, zip(*costs, strict=True)),
        )

    def set_up(self, method: str | Method, optimizer: Optimizer) -> Setup:
        options = with_fit_defaults(**self.options | {"method": method})
        return set_up(self.model, self.loss, optimizer, self.x, self.y, self.epochs, options)

    def probe_batch(self, setup: Setup) -> Batch:
        """Returns evenly spaced training examples, since the data may be sorted by class."""
        training, context = gather((setup.data.training, setup.data.context))
        rows = np.arange(setup.trainer.batch_size) * training.size // setup.trainer.batch_size
        return training.rows(rows).batch(replace(context, key=self.key))[0]

    def cost(self, setup: Setup, repeats: int | None) -> tuple[float, int]:
        trainer = setup.trainer
        state = initial_state(trainer, self.key, setup.hyperparameters, setup.params, setup.example)
        objective = Objective(trainer.model, trainer.scorer.loss)
        arguments = (
            objective,
            trainer.method,
            state.params,
            self.probe_batch(setup),
            state.method_state,
        )
        compiled = _gradient.lower(*arguments, self.key).compile()
        timing = measure(compiled, *arguments, self.key, repeats=repeats)
        return min(timing.runs), program_bytes(compiled)

    def alignment(self, setup: Setup) -> Callable[[Run, Array], Any]:
        objective, batch = Objective(self.model, setup.trainer.scorer.loss), self.probe_batch(setup)
        method = setup.trainer.method
        return lambda run, key: compiled_alignment(
            objective, run.params, batch, method, run.method_state, key
        )

    def run(
        self, method: Any, optimizer: Optimizer, align: Callable[[Run, Array], Any]
    ) -> tuple[Run, bool, np.ndarray, tuple[str, ...]]:
        alignments = []

        def record_angles(run: Run) -> None:
            alignments.append(align(run, jax.random.fold_in(self.key, run.epochs)))

        problem = self.model, self.loss, optimizer, self.x, self.y
        options: Any = {**self.options, "method": method, "key": self.key, "progress": False}
        run, diverged = fit(*problem, epochs=0, **options), False
        record_angles(run)
        try:
            run = fit(*problem, epochs=self.epochs, callback=record_angles, **options)
        except DivergedError as error:
            run, diverged = error.run, True
        angles = np.full((self.epochs + 1, len(alignments[0].paths)), np.nan)
        angles[: len(alignments)] = [found.angles for found in alignments]
        return run, diverged, angles, alignments[0].paths


@jax.jit
def _init(model: Layer, key: Array, x: Any) -> Params:
    return model.init(key, x)


@jax.jit
def _gradient(
    objective: Objective,
    method: Method,
    params: Params,
    batch: Batch,
    state: MethodState,
    key: Array,
) -> Any:
    return objective.gradient(method, params, batch, state, key)
