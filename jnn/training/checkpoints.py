"""Checkpoints: a saved run, the rest of its state, and a fingerprint of what it belongs to."""

import dataclasses
import hashlib
import json
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.pytrees import Spec
from jnn.core.sharding import all_processes_agree
from jnn.storage import load, save
from jnn.storage.encoding import descendants, encode
from jnn.training.examples import Examples
from jnn.training.preparation import Setup
from jnn.training.runs import Run
from jnn.training.trainer import Logged, State, Trainer

_PROBE_WINDOWS, _PROBE_STEPS = 32, 256


class Checkpoint:
    """The file in which one particular run is kept."""

    def __init__(self, path: str | Path, setup: Setup, start: State) -> None:
        self.path, self._start, self._due = Path(path), start, 0.0
        trainer, self._mesh = setup.trainer, setup.mesh
        choices = (trainer.loss, trainer.method, trainer.shuffle, trainer.metrics, trainer.patience)
        streamed = setup.stream and _unordered_digest(setup.stream.epoch(0))
        self._fingerprint = {
            "model": _digest(trainer.model, jax.tree.map(np.shape, start.params)),
            "data set": _digest(jax.tree.leaves(setup.data), streamed),
            "batch size": _digest(trainer.batch_size),
            "loss, penalty or other option": _digest(choices, setup.settings, trainer.monitor),
            "key or starting point": _digest(jax.random.key_data(start.key), setup.params),
        }
        self._probe = np.asarray(_probe(trainer, start))

    def resumed(self, epochs: int) -> tuple[State, list[Logged]]:
        """Where the run stands: at its start if there is no file yet."""
        exists = self.path.exists()
        # The first process waits here, so that it writes no file until all have looked for one.
        if not all_processes_agree(exists, self._mesh):
            raise ValueError(f"only some processes see {self.path}; put it on a shared disk")
        if not exists:
            return self._start, []
        run = load(self.path, types=descendants(Spec))
        if not isinstance(run, Run) or run.resumable is None:
            raise ValueError(f"{self.path} is not a checkpoint; remove it, or choose another path")
        saved = run.resumable
        others = [what for what, own in self._fingerprint.items() if saved["of"].get(what) != own]
        if not others and not np.allclose(saved["probe"], self._probe, 1e-4, 0, equal_nan=True):
            others = ["optimiser"]
        if others:
            raise ValueError(
                f"{self.path} is a checkpoint of a run with another {others[0]}, and was left "
                "as it is; remove it, or choose another path"
            )
        if run.epochs > epochs:
            raise ValueError(f"{self.path} is already at epoch {run.epochs}; ask for at least that")
        structure = jax.tree.structure(_changing(self._start))
        changing = jax.tree.unflatten(structure, map(jnp.asarray, saved["state"]))
        return self._start._replace(**changing), [Logged(run.history, run.monitored)] * bool(
            run.epochs
        )

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def write(self, run: Run, state: State) -> None:
        if self._mesh is not None and jax.process_index() != self._mesh.devices[0].process_index:
            return
        began = time.perf_counter()
        leaves = jax.tree.leaves(_changing(state))
        resumable = {"of": self._fingerprint, "probe": self._probe, "state": leaves}
        save(self.path, dataclasses.replace(run, resumable=resumable))
        # Where epochs are quicker than writes, writing takes at most a tenth of the time.
        self._due = began + 10 * (time.perf_counter() - began)


def _changing(state: State) -> dict[str, Any]:
    return {name: getattr(state, name) for name in ("params", "optimizer", "epoch", "best")}


def _digest(*parts: Any) -> str:
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.sha256(json.dumps(encode(parts, arrays)).encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()


def _unordered_digest(batches: Iterable[Examples]) -> int:
    """The same for the same examples in any order, since an iterable may shuffle itself."""
    rows = (
        row
        for batch in batches
        for row in zip(*jax.device_get(jax.tree.leaves(batch)), strict=True)
    )
    return sum(zlib.crc32(b"".join(part.tobytes() for part in row)) for row in rows)


@jax.jit
def _probe(trainer: Trainer, start: State) -> jax.Array:
    """The optimiser's updates on made-up gradients: optimisers have no other identity.

    Sizes from 10⁻⁴ to 10⁴ bring out ε and clipping, and thousands of steps a schedule.
    """
    optimizer = trainer.optimizer_for(start.settings)
    params = jax.tree.map(lambda leaf: jnp.ones((1,) * leaf.ndim, leaf.dtype), start.params)

    def bowl(params: Any) -> Any:
        return sum((leaf**2).sum() for leaf in jax.tree.leaves(params))

    def step(state: Any, time: jax.Array) -> tuple[Any, Any]:
        size = (time % 7 - 2.5) * 10.0 ** (time // 16 % 9 - 4)
        made_up = jax.tree.map(lambda leaf: size.astype(leaf.dtype) * leaf, params)
        extras = {"value": bowl(params), "grad": made_up, "value_fn": bowl}
        updates, state = optimizer.update(made_up, state, params, **extras)
        return state, sum(abs(leaf).sum() for leaf in jax.tree.leaves(updates))

    times = jnp.arange(_PROBE_WINDOWS * _PROBE_STEPS)
    sizes = jax.lax.scan(step, optimizer.init(params), times)[1].reshape(_PROBE_WINDOWS, -1)
    return jnp.concatenate([sizes[0], sizes.sum(1)])
