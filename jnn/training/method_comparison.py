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
from jnn.training.fitting import fit
from jnn.training.loop import initial_state
from jnn.training.preparation import Setup, set_up
from jnn.training.runs import DivergedError, Run

type Optimizer = optax.GradientTransformation


class MethodComparison(ShownAsTable, Record):
    """The same model, trained by several methods. Every array's first axis follows `names`."""

    names: tuple[str, ...] = static()
    paths: tuple[str, ...] = static()
    """The layers that have trainable parameters."""
    runs: tuple[tuple[Run, ...], ...]
    """By method, then by seed. A run that diverged ends at its last good epoch."""
    diverged: np.ndarray
    """(methods, seeds)."""
    angles: np.ndarray
    """(methods, seeds, epochs + 1, layers): degrees from the true gradient, from the start on."""
    seconds: np.ndarray
    """The shortest time of one batch's gradient, since other work on the machine only adds."""
    memory: np.ndarray
    """The bytes that it needs for the method's state, intermediate values and results."""

    @property
    def entries(self) -> tuple[str, ...]:
        """The loss and metrics that all methods have: on the validation data, if there is any."""
        histories = [run.history for runs in self.runs for run in runs if run.epochs]
        shared = [
            name for own in histories[:1] for name in own if all(name in h for h in histories)
        ]
        return tuple([name for name in shared if name.startswith("val_")] or shared)

    def history(self, name: str) -> np.ndarray:
        """An entry of the runs' histories, of shape (methods, seeds, epochs). NaN where none is."""
        known = dict.fromkeys(entry for runs in self.runs for run in runs for entry in run.history)
        require_choice("name", name, known)
        values = np.full((*self.diverged.shape, self.angles.shape[2] - 1), np.nan)
        for method, seed in np.ndindex(self.diverged.shape):
            own = self.runs[method][seed].history.get(name, ())
            values[method, seed, : len(own)] = own
        return values

    def some_layers(self, most: int) -> np.ndarray:
        """Evenly spaced indices into `paths`, since a deep model has too many to show."""
        return np.linspace(0, len(self.paths) - 1, min(most, len(self.paths))).round().astype(int)

    def table(self) -> Table:
        """After the last epoch: the mean ± standard error over the seeds that did not diverge."""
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
    """Those of `fit`."""

    def compare(
        self,
        entries: dict[str, tuple[Any, Optimizer]],
        seeds: int,
        repeats: int | None,
        progress: bool | None,
    ) -> MethodComparison:
        keys = [jax.random.fold_in(self.key, seed) for seed in range(seeds)]
        setup = self.set_up(*next(iter(entries.values())))
        # Drawn here, since each method would compile the model's `init` anew.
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
                aligned = self.alignment(by_seed[0].set_up(*entry))
                for study in by_seed:
                    results.append(study.run(*entry, aligned))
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
        options: Any = {**self.options, "method": method}
        return set_up(self.model, self.loss, optimizer, self.x, self.y, self.epochs, options)

    def probe(self, setup: Setup) -> Batch:
        """A training batch from all over the data, which may be sorted by class."""
        training, context = gather((setup.data.training, setup.data.context))
        rows = np.arange(setup.trainer.batch_size) * training.size // setup.trainer.batch_size
        return training.rows(rows).batch(replace(context, key=self.key))[0]

    def cost(self, setup: Setup, repeats: int | None) -> tuple[float, int]:
        trainer = setup.trainer
        state = initial_state(trainer, self.key, setup.hyperparameters, setup.params, setup.example)
        objective = Objective(trainer.model, trainer.scorer.loss)
        arguments = objective, trainer.method, state.params, self.probe(setup), state.method_state
        compiled = _gradient.lower(*arguments, self.key).compile()
        sizes: Any = compiled.memory_analysis()
        memory = sizes.temp_size_in_bytes + sizes.output_size_in_bytes
        return min(measure(compiled, *arguments, self.key, repeats=repeats).runs), memory

    def alignment(self, setup: Setup) -> Callable[[Run, Array], Any]:
        objective, batch = Objective(self.model, setup.trainer.scorer.loss), self.probe(setup)
        method = setup.trainer.method
        return lambda run, key: compiled_alignment(
            objective, run.params, batch, method, run.method_state, key
        )

    def run(
        self, method: Any, optimizer: Optimizer, aligned: Callable[[Run, Array], Any]
    ) -> tuple[Run, bool, np.ndarray, tuple[str, ...]]:
        seen = []

        def look(run: Run) -> None:
            seen.append(aligned(run, jax.random.fold_in(self.key, run.epochs)))

        problem = self.model, self.loss, optimizer, self.x, self.y
        options: Any = {**self.options, "method": method, "key": self.key, "progress": False}
        run, diverged = fit(*problem, epochs=0, **options), False
        look(run)
        try:
            run = fit(*problem, epochs=self.epochs, callback=look, **options)
        except DivergedError as error:
            run, diverged = error.run, True
        angles = np.full((self.epochs + 1, len(seen[0].paths)), np.nan)
        angles[: len(seen)] = [found.angles for found in seen]
        return run, diverged, angles, seen[0].paths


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
