"""The work that is timed, and how many operations it really takes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import scipy.sparse

from jnn import hopfield, losses
from jnn.core.memory import require_memory
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.gradients.objective import value_and_grad
from jnn.layers.attention import Attention
from jnn.layers.base import Layer
from jnn.layers.containers import Sequential
from jnn.layers.convolution import Conv
from jnn.models import mlp
from jnn.training.fitting import fit, with_fit_defaults
from jnn.training.loop import initial_state
from jnn.training.preparation import set_up

_CLASSES, _INPUTS = 10, 784
_DEGREE, _SIDE, _TOKENS, _HEADS = 20, 16, 128, 4


@dataclass(frozen=True)
class Sizes:
    """Of the built-in jobs.

    Args:
        units: Of the Hebbian net, and of the graph that is annealed.
        patterns: Stored in that net.
        cues: Also the chains of sampling, and the restarts of annealing.
        sweeps: Of sampling and annealing, and the most of recall.
        width: Of the MLP's hidden layers. Convolutions have an eighth as many channels, and
            attention a quarter as many features.
        depth: Hidden layers, convolutions or attention layers.
        batch: Examples in a batch. Convolution and attention take a quarter as many.
        steps: Of training.

    >>> Sizes(units=16_384).cues
    512
    """

    units: int = 4096
    patterns: int = 200
    cues: int = 512
    sweeps: int = 20
    width: int = 512
    depth: int = 2
    batch: int = 256
    steps: int = 20


class Job(NamedTuple):
    description: str
    call: Callable[..., Any]
    arguments: tuple[Any, ...]
    operations: Callable[[Any], float]
    """From the result: two for each multiply-add of the matrix products that define the job."""
    always_exact: bool = False
    program: Callable[..., Any] | None = None
    """What to compile to learn the memory, if `call` cannot go under `jit`."""


def patterns_and_cues(units: int, patterns: int, cues: int, noise: float) -> tuple[np.ndarray, ...]:
    """Random patterns and corrupted copies of them, the same at every call.

    Args:
        units: N, the length of a pattern.
        patterns: How many to draw.
        cues: How many copies to make. They go through the patterns in turn.
        noise: The fraction of each copy's units that are flipped.

    Returns:
        The ±1 patterns, (patterns, units), and the cues, (cues, units).

    >>> stored, cues = patterns_and_cues(100, 2, 4, 0.1)
    >>> int((cues[3] != stored[1]).sum())
    10
    """
    require_memory(
        4 * units * (3 * patterns + 4 * cues), "the patterns and cues", "use fewer", on_host=True
    )
    stored = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (patterns, units))
    clean = stored[np.arange(cues) % patterns]
    return stored, np.array(hopfield.corrupt(jax.random.key(0), clean[:, None], noise))[:, 0]


def classification_data(count: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian inputs with random labels of ten classes, the same at every call.

    Args:
        count: The number of examples.
        shape: Of one input.

    Returns:
        The inputs, (count, *shape), and the labels, (count,).

    >>> [array.shape for array in classification_data(5, (8, 8, 1))]
    [(5, 8, 8, 1), (5,)]
    """
    require_memory(
        16 * count * float(np.prod(shape)), "the data", "use fewer examples", on_host=True
    )
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, *shape), np.float32), rng.integers(_CLASSES, size=count)


def _memory_job(sizes: Sizes, call: Any, sweeps_made: Any, note: str) -> Job:
    patterns, cues = patterns_and_cues(sizes.units, sizes.patterns, sizes.cues, 0.2)
    return Job(
        f"N {sizes.units}, P {sizes.patterns}, {sizes.cues} {note}",
        call,
        (jax.device_get(hopfield.store(patterns)), cues),
        lambda out: 2.0 * sizes.units * sizes.patterns * sweeps_made(out),
        always_exact=True,
    )


def _recall(sizes: Sizes, dtype: str, engine: str = "auto") -> Job:
    recall = partial(hopfield.recall, max_sweeps=sizes.sweeps, engine=engine)
    return _memory_job(sizes, recall, lambda out: np.asarray(out.sweeps).sum(), "cues")


def _sampling(sizes: Sizes, dtype: str, engine: str = "auto") -> Job:
    options: Any = {"key": jax.random.key(0), "temperature": 0.6, "sweeps": sizes.sweeps}
    sample = partial(hopfield.sample, engine=engine, **options)
    note = f"chains, {sizes.sweeps} sweeps"
    return _memory_job(sizes, sample, lambda _: sizes.cues * sizes.sweeps, note)


def _annealing(sizes: Sizes, dtype: str, engine: str = "auto") -> Job:
    require_memory(100 * _DEGREE * sizes.units, "the graph", "use fewer units", on_host=True)
    ends = np.random.default_rng(0).integers(sizes.units, size=(2, _DEGREE // 2 * sizes.units))
    edges = scipy.sparse.coo_array((np.ones(ends.shape[1]), ends), (sizes.units,) * 2)
    graph = ((edges + edges.T) > 0).astype(float)
    options: Any = {"key": jax.random.key(0), "restarts": sizes.cues, "engine": engine}
    return Job(
        f"Max-Cut, N {sizes.units}, degree {_DEGREE}, {sizes.cues} restarts, {sizes.sweeps} sweeps",
        partial(hopfield.anneal, temperatures=np.geomspace(2, 0.2, sizes.sweeps), **options),
        (jax.device_get(hopfield.from_max_cut(graph)),),
        lambda _: 2.0 * graph.nnz * sizes.cues * sizes.sweeps,
        always_exact=True,
    )


def in_dtype(model: Layer, x: np.ndarray, dtype: str) -> tuple[Layer, Any, np.ndarray]:
    """The model, its parameters and the input, for computing in that dtype."""

    def stored(array: Any) -> np.ndarray:
        wanted = np.float64 if dtype == "float64" else np.float32
        return np.asarray(array, wanted if array.dtype.kind == "f" else None)

    model = MixedPrecision(model, dtype) if dtype == "bfloat16" else model
    return model, jax.tree.map(stored, model.init(jax.random.key(0), x)), stored(x)


def _stack(
    name: str, layer: Layer, shape: tuple[int, ...], products: float, sizes: Sizes, dtype: str
) -> Job:
    """The gradient of `depth` layers that keep their input's shape, for an input of that shape."""
    x, _ = classification_data(-(-sizes.batch // 4), shape)
    require_memory(40 * x.nbytes * sizes.depth, "the activations", "make the batch smaller")
    model, params, x = in_dtype(Sequential(*[layer] * sizes.depth), x, dtype)
    return Job(
        f"the gradient of {sizes.depth} {name}, batch {len(x)}",
        partial(value_and_grad, model, losses.squared_error),
        (params, x, x[::-1].copy()),
        lambda _: 2.0 * len(x) * products * (3 * sizes.depth - 1),
    )


def _convolution(sizes: Sizes, dtype: str) -> Job:
    channels = -(-sizes.width // 8)
    name = f"3×3 convolutions of {channels} channels on {_SIDE}×{_SIDE}"
    products = 9.0 * channels**2 * _SIDE**2
    return _stack(name, Conv(channels, 3), (_SIDE, _SIDE, channels), products, sizes, dtype)


def _attention(sizes: Sizes, dtype: str) -> Job:
    features = _HEADS * -(-sizes.width // (4 * _HEADS))
    name = f"attention layers of {features} features on {_TOKENS} tokens"
    products = _TOKENS * features * (4.0 * features + 2 * _TOKENS)
    return _stack(name, Attention(_HEADS), (_TOKENS, features), products, sizes, dtype)


def _network(sizes: Sizes, dtype: str, steps: int) -> tuple[Any, Any, Any, Any, str, float]:
    widths = [_INPUTS, *[sizes.width] * sizes.depth, _CLASSES]
    kernels = [a * b for a, b in itertools.pairwise(widths)]
    needed = 20 * sum(kernels) + 12 * sizes.batch * sum(widths)
    require_memory(needed, "the network", "make it narrower, or the batch smaller")
    x, y = classification_data(sizes.batch * steps, (_INPUTS,))
    # Forward, the kernels' gradients, and δ for every layer's input but the first's.
    operations = 2.0 * len(x) * (3 * sum(kernels) - kernels[0])
    name = f"MLP {'-'.join(map(str, widths))}, batch {sizes.batch}"
    return *in_dtype(mlp(widths[1:]), x, dtype), y, name, operations


def _training(sizes: Sizes, dtype: str) -> Job:
    model, _, x, y, name, operations = _network(sizes, dtype, sizes.steps)
    problem = (model, losses.softmax_cross_entropy, optax.adam(1e-3))
    key = jax.random.key(0)
    setup = set_up(*problem, x, y, 1, with_fit_defaults(batch_size=sizes.batch))

    def epoch(x: Any, y: Any) -> Any:
        data = setup.data._replace(training=setup.data.training._replace(x=x, y=y))  # type: ignore[union-attr]
        return setup.trainer.epoch(
            initial_state(setup.trainer, key, {}, None, x[: sizes.batch]), data
        )

    train = partial(fit, *problem, key=key, epochs=1, batch_size=sizes.batch, progress=False)
    return Job(f"{name}, {sizes.steps} steps", train, (x, y), lambda _: operations, program=epoch)


def _gradient(method: str, sizes: Sizes, dtype: str) -> Job:
    model, params, x, y, name, operations = _network(sizes, dtype, 1)
    call = partial(value_and_grad, model, losses.softmax_cross_entropy, method=method)
    return Job(name, call, (params, x, y), lambda _: operations)


WITH_ENGINES = ("recall", "sampling", "annealing")
JOBS: dict[str, Callable[..., Job]] = {
    "recall": _recall,
    "sampling": _sampling,
    "annealing": _annealing,
    "training": _training,
    "manual": partial(_gradient, "manual"),
    "autodiff": partial(_gradient, "autodiff"),
    "convolution": _convolution,
    "attention": _attention,
}
