"""The fingerprint in checkpoints of jnn 0.1.0, which must stay the same byte for byte."""

import hashlib
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.pytrees import Record, Spec
from jnn.core.tags import is_ours, tag_of
from jnn.gradients.loss_adapters import FunctionLoss
from jnn.losses import ZeroOne
from jnn.training.compilation import TrainerJit
from jnn.training.fingerprints import (
    BATCH_SIZE,
    DATA,
    MODEL,
    OPTIMISER,
    OPTIONS,
    START,
)
from jnn.training.preparation import Setup
from jnn.training.trainer import State, Trainer

_PROBE_WINDOWS, _PROBE_STEPS = 32, 256


def first_difference(
    saved: dict[str, Any], setup: Setup, start: State, streamed: int | None, fits: bool
) -> str | None:
    """What differs between the saved run and this one, if anything.

    Args:
        saved: The checkpoint's `resumable` field.
        setup: The current run.
        start: Its initial state.
        streamed: The sum of the checksums of an iterable's rows.
        fits: Whether the saved state has the shapes of `start`.
    """
    trainer, data, (loss, metrics) = setup.trainer, setup.data, setup.given
    method = repr(trainer.method).removesuffix("()").lower()
    if method == "mixed":
        method = "manual" if trainer.model.has_surrogate() else "autodiff"
    choices = (loss, method, trainer.shuffle, metrics, trainer.patience)
    arrays = jax.tree.leaves((data.training, data.validation, data.context.edges))
    own = {
        MODEL: _digest(trainer.model, jax.tree.map(np.shape, start.params)),
        DATA: _digest(arrays, streamed),
        BATCH_SIZE: _digest(trainer.batch_size),
        OPTIONS: _digest(choices, setup.hyperparameters, trainer.monitor),
        START: _digest(jax.random.key_data(start.key), setup.params),
    }
    for what, digest in own.items():
        if saved["of"].get(what) != digest:
            return what
    same = fits and np.allclose(saved["probe"], _probe(trainer, start), 1e-4, 0, equal_nan=True)
    return None if same else OPTIMISER


def _digest(*parts: Any) -> str:
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.sha256(json.dumps(_as_json(parts, arrays, "")).encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()


def _as_json(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    def inner(key: Any, part: Any) -> Any:
        return _as_json(part, arrays, f"{path}/{key}".lstrip("/"))

    match value:
        case np.generic():
            return _as_json(value.item(), arrays, path)
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() | jax.Array():
            arrays[path] = np.asarray(value, order="C")
            return {"array": path, "jax": isinstance(value, jax.Array)}
        case Spec() | Record():
            name = "PlainFunctionLoss" if type(value) is FunctionLoss else tag_of(type(value))
            later = ("threshold", "multilabel") if isinstance(value, ZeroOne) else ()
            fields = {
                key: inner(key, part) for key, part in vars(value).items() if key not in later
            }
            return {"type" if is_ours(type(value)) else "user_type": name, "fields": fields}
        case dict():
            return {"dict": [[inner("", key), inner(key, part)] for key, part in value.items()]}
        case list():
            return [inner(i, part) for i, part in enumerate(value)]
        case tuple():
            return {"tuple": inner("", list(value))}
    return {"function": getattr(value, "__name__", type(value).__name__)}


@TrainerJit
def _probe(trainer: Trainer, start: State) -> jax.Array:
    """The sizes of the optimiser's updates on dummy gradients."""
    optimizer = trainer.optimizer_for(start.hyperparameters)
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
