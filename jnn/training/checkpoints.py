"""Checkpoints: a saved `Run`, the training state, and a fingerprint of the call to `fit`."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.sharding import all_processes_agree
from jnn.layers.base import Layer
from jnn.storage.code import Unsaved
from jnn.storage.encoding import encode
from jnn.storage.files import read, write
from jnn.training import old_fingerprints
from jnn.training.fingerprints import OPTIMISER, fingerprint_of, first_difference
from jnn.training.preparation import Setup
from jnn.training.runs import Run
from jnn.training.trainer import EpochLog, State


class Checkpoint:
    """The checkpoint file of one call to `fit`."""

    def __init__(self, path: str | Path, model: Layer, setup: Setup, start: State) -> None:
        self.path, self._setup, self._start, self._due = Path(path), setup, start, 0.0
        self._fingerprint = fingerprint_of(setup, start)
        self._model = _if_storable(model)
        self._epochs_in_file: int | None = None

    def resumed(self, epochs: int) -> tuple[State, list[EpochLog]]:
        """Returns the saved state and logs, or the initial state if there is no file yet."""
        exists = self.path.exists()
        # The first process waits here, so that it writes no file until all have looked for one.
        if not all_processes_agree(exists, self._setup.mesh):
            raise ValueError(f"only some processes see {self.path}; put it on a shared disk")
        if not exists:
            return self._start, []
        run = read(self.path, (), require_classes=False)
        if not isinstance(run, Run) or run.resumable is None:
            raise ValueError(f"{self.path} is not a checkpoint; remove it, or choose another path")
        if other := self._first_difference(run.resumable):
            raise ValueError(
                f"{self.path} is a checkpoint of a run with another {other}, and was left "
                "as it is; remove it, or choose another path"
            )
        if run.epochs > epochs:
            raise ValueError(f"{self.path} is already at epoch {run.epochs}; ask for at least that")
        self._epochs_in_file = run.epochs
        structure = jax.tree.structure(_saved_state(self._start))
        changing = jax.tree.unflatten(structure, map(jnp.asarray, run.resumable["state"]))
        logs = [EpochLog(run.history, run.monitored)] if run.epochs else []
        return self._start._replace(**changing), logs

    def _first_difference(self, saved: dict[str, Any]) -> str | None:
        own = jax.tree.leaves(_saved_state(self._start))
        fits = list(map(np.shape, saved["state"])) == list(map(np.shape, own))
        if "probe" in saved:
            streamed = self._fingerprint["streamed"]
            return old_fingerprints.first_difference(
                saved, self._setup, self._start, streamed, fits
            )
        return first_difference(saved["of"], self._fingerprint) or (None if fits else OPTIMISER)

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def write(self, run: Run, state: State) -> None:
        if run.epochs == self._epochs_in_file:
            return
        began, mesh = time.perf_counter(), self._setup.mesh
        if mesh is None or jax.process_index() == mesh.devices[0].process_index:
            resumable = {"of": self._fingerprint, "state": jax.tree.leaves(_saved_state(state))}
            whole = dataclasses.replace(run, model=self._model, resumable=resumable)
            write(self.path, whole, check_code=False)
        self._epochs_in_file = run.epochs
        # Delay the next write, so that writing takes at most a tenth of the training time.
        self._due = began + 10 * (time.perf_counter() - began)


def _if_storable(model: Layer) -> Any:
    """Replaces a model that cannot be saved by its name. Resuming needs only the fingerprint."""
    try:
        encode(model, {}, check_code=False)
    except TypeError:
        return Unsaved(type(model).__name__)
    return model


def _saved_state(state: State) -> dict[str, Any]:
    return state.carry() | {"epoch": state.epoch, "best": state.best}
