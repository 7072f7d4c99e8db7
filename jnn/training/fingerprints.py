"""Fingerprints of a training run, which stop a checkpoint from resuming a different run.

Data is compared by hash. A function is compared by a hash of its traced code, which is exact but
changes with library versions and the device, and by its results on a trial batch, which do not.
"""

import heapq
import itertools
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jnn.core.sharding import gather
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.gradients.objective import Batch, Objective
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.layers.parameters import drawn_params
from jnn.layers.statistics import after_pass, has_statistics, statistics_mask, with_statistics
from jnn.training import optimizers
from jnn.training.compilation import TrainerJit
from jnn.training.digests import code_digest, data_digest
from jnn.training.examples import Examples, Stream
from jnn.training.loop import initial_state
from jnn.training.preparation import Setup
from jnn.training.trainer import State, Trainer

Fingerprint = dict[str, Any]

MODEL, DATA, BATCH_SIZE = "model", "data set", "batch size"
OPTIONS, START, OPTIMISER = "loss, penalty or other option", "key or starting point", "optimiser"

_SAMPLED_VALUES = 4096
_SCHEDULE_COUNTS = np.geomspace(16, 2**27, 47).astype(np.int32)


def fingerprint_of(setup: Setup, state: State) -> Fingerprint:
    """Returns the fingerprint of the run that starts from `state`."""
    trainer, data = setup.trainer, setup.data
    edges, streamed, order = gather(data.context.edges), None, None
    if setup.stream is None:
        assert data.training is not None
        trial = jax.tree.map(lambda array: np.asarray(array)[: trainer.batch_size], data.training)
    else:
        streamed, order, trial = _stream_digests_and_trial(setup.stream, trainer.batch_size, edges)
        if not isinstance(setup.stream.source, list | tuple):
            order = None  # any other iterable may shuffle itself
        state = initial_state(trainer, state.key, setup.hyperparameters, setup.params, trial.x)
    names = [name for name, _ in setup.given[1]]
    exact = {
        DATA: data_digest(data.training, data.validation, edges, streamed, order),
        BATCH_SIZE: data_digest(trainer.batch_size),
        START: data_digest(state.key, data.context.key, jax.device_get(setup.params)),
        OPTIONS: data_digest(
            trainer.shuffle, trainer.patience, sorted(names), setup.hyperparameters
        ),
    }

    context = Context(state.key, edges, trial.mask, data.context.batch_statistics)
    # The optimiser's state would shift the numbers of the step's variables.
    arguments = (trainer, state._replace(optimizer=None), trial, context)
    with jax.default_matmul_precision("highest"):
        traces = {
            MODEL: _forward.trace(trainer.model, state.params, Batch(trial.x, None, context)),
            OPTIONS: _step.trace(*arguments),
            OPTIMISER: _update.trace(trainer, state, state.params, np.float32(1)),
        }
        outputs, *scored = _step(*arguments)
        results = {
            MODEL: _checksums(outputs),
            START: _checksums(state.params),
            OPTIONS: _checksums(scored),
            OPTIMISER: _trial_updates(trainer, state),
        }
    if setup.params is None:
        traces[START] = drawn_params.trace(trainer.model, trial.x)
    return {
        "exact": exact,
        "streamed": streamed,
        "environment": _environment(),
        "code": {what: code_digest(trace.jaxpr) for what, trace in traces.items()},
        "results": results,
        "tolerance": 0.05 if isinstance(trainer.model, MixedPrecision) else 1e-3,
    }


def first_difference(saved: Fingerprint, own: Fingerprint) -> str | None:
    """Names the first part that differs, or returns None. Each test assumes the earlier ones."""
    for what in (DATA, BATCH_SIZE, START):
        if saved["exact"][what] != own["exact"][what]:
            return what

    def has_other_code(what: str) -> bool:
        comparable = saved["environment"] == own["environment"]
        return comparable and saved["code"].get(what) != own["code"].get(what)

    def has_other_results(what: str) -> bool:
        a, b = np.asarray(saved["results"][what]), own["results"][what]
        # Some gradients are zero up to rounding, which differs between devices.
        noise = (
            1e-2 * own["tolerance"] * np.nan_to_num(b, posinf=0).max(-1, keepdims=True, initial=0)
        )
        return a.shape != b.shape or not np.isclose(a, b, own["tolerance"], noise, True).all()

    if has_other_code(MODEL):
        return MODEL
    for what in (START, MODEL, OPTIONS, OPTIMISER):
        is_other = saved["exact"].get(what) != own["exact"].get(what)
        if is_other or has_other_code(what) or has_other_results(what):
            return what
    return None


@jax.jit
def _forward(model: Layer, params: Params, batch: Batch) -> Any:
    return batch.forward(model, params)[0]


@TrainerJit
def _step(trainer: Trainer, state: State, trial: Examples, context: Context) -> tuple[Any, ...]:
    """Returns everything that a training step computes before the optimiser's update."""
    params, scorer, (batch, weight) = state.params, trainer.scorer, trial.batch(context)
    objective = Objective(trainer.model, scorer.loss, state.hyperparameters.get("l2"))
    loss, found = objective.gradient(trainer.method, params, batch, state.method_state, state.key)
    result = trainer.step_result(params, batch, weight, loss, found)
    totals = jax.tree.map(lambda total: total[None], result.totals)
    scored = scorer.results(totals, found.outputs, trial.y)
    statistics = _updated_statistics(trainer.model, params, batch)
    return found.outputs, found.d_params, scored, result.monitored, found.state, statistics


def _updated_statistics(model: Layer, params: Params, batch: Batch) -> list[Array]:
    """Updates dummy running statistics, since the first real update ignores the momentum."""
    if not has_statistics(params):
        return []
    old = with_statistics(params, jax.tree.map(lambda leaf: leaf + 1, params))
    new = jax.tree.leaves(after_pass(model, old, batch.x, batch.context))
    return list(itertools.compress(new, jax.tree.leaves(statistics_mask(params))))


@TrainerJit
def _update(trainer: Trainer, state: State, params: Params, size: Array) -> tuple[Any, Any, Any]:
    """Returns the update for a dummy gradient, the next optimiser state, and a fresh state."""
    optimizer = trainer.optimizer_for(state.hyperparameters)
    gradients = jax.tree.map(lambda leaf: (size * jnp.sin(300 * leaf)).astype(leaf.dtype), params)
    moved, after = optimizers.step_on_quadratic(optimizer, state.optimizer, params, gradients)
    changes = jax.tree.map(jnp.subtract, moved, params)
    return changes, after, optimizers.initial_state(optimizer, params)


def _trial_updates(trainer: Trainer, state: State) -> np.ndarray:
    """Probes ε and clipping with gradients from 10⁻⁴ to 10⁴, and schedules with large counts."""
    values = np.random.RandomState(0).uniform(-0.01, 0.01, _SAMPLED_VALUES - 3)
    params = jax.tree.map(
        lambda leaf: jnp.asarray(np.resize(values.astype(leaf.dtype), leaf.shape)), state.params
    )
    optimizer, rows = _update(trainer, state, params, np.float32(1))[2], []
    for step, count in enumerate([None] * 9 + list(_SCHEDULE_COUNTS)):
        if count is not None:
            optimizer = jax.tree.map(
                lambda a, n=count: n if a.shape == () and a.dtype == np.int32 else a, optimizer
            )
        size = np.float32(10.0 ** (step - 4) if count is None else 1e4)
        changes, optimizer, _ = _update(trainer, state._replace(optimizer=optimizer), params, size)
        rows.append(_checksums(changes))
    return np.stack(rows)


def _checksums(tree: Any) -> np.ndarray:
    """Returns two numbers for each array, which are close if the arrays are.

    They are unevenly weighted sums of its positive and of its negative values.
    """
    sums = []
    for leaf in jax.tree.leaves(tree):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        flat = np.asarray(jax.random.key_data(leaf) if is_key else leaf).ravel()
        values = flat[:: flat.size // _SAMPLED_VALUES + 1].astype(float)
        weights = 1 + np.arange(len(values)) * 0.618 % 1
        sums += [np.maximum(sign * values, 0) @ weights for sign in (1, -1)]
    return np.array(sums)


def _stream_digests_and_trial(stream: Stream, size: int, edges: Any) -> tuple[int, int, Examples]:
    """Returns epoch 0's unordered and ordered checksums, and an order-independent trial batch."""
    unordered = ordered = 0

    def rows() -> Iterator[tuple[Any, int, list[np.ndarray]]]:
        nonlocal unordered, ordered
        for batch in stream.epoch(0):
            for place, row in enumerate(zip(*jax.device_get(jax.tree.leaves(batch)), strict=True)):
                checksum = zlib.crc32(b"".join(part.tobytes() for part in row))
                unordered += checksum
                ordered = zlib.crc32(f"{place},{checksum};".encode(), ordered)
                yield [part.shape for part in row], checksum, [np.array(part) for part in row]

    least = heapq.nsmallest(size, rows(), key=lambda row: row[:2])
    if edges is not None:  # a graph's nodes must stay in their order
        return unordered, ordered, stream.first
    columns = zip(*(row for shapes, _, row in least if shapes == least[0][0]), strict=True)
    trial = jax.tree.unflatten(jax.tree.structure(stream.first), map(np.stack, columns))
    return unordered, ordered, trial


def _environment() -> str:
    libraries = f"jax {jax.__version__} on {jax.default_backend()}, optax {optax.__version__}"
    return f"{libraries}, {_source_checksum()}"


@cache
def _source_checksum() -> str:
    """Identifies jnn by its source, since the version stays the same during development."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"jnn {zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"
