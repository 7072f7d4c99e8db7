"""From the arguments that `fit` and `sweep` share to a trainer and its data."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jnn.core.checks import require_count
from jnn.core.devices import aligned
from jnn.core.memory import bytes_of, require_memory
from jnn.core.sharding import flattened, gathered, placed
from jnn.gradients.methods import as_loss, checked_problem, chosen_method
from jnn.layers.base import Layer, Params, require_layer
from jnn.layers.context import Context, prepared
from jnn.losses import Loss
from jnn.training.examples import Examples, Stream, checked_examples
from jnn.training.metrics import as_metrics
from jnn.training.trainer import Data, Step, Trainer


class Options(TypedDict, total=False):
    """What both `fit` and `sweep` take by keyword."""

    batch_size: int | None
    """128 by default; None is all examples."""
    method: str
    """As for `value_and_grad`."""
    l2: float
    context: Context | None
    """For edges and a mask. Each step draws its own key for dropout."""
    params: Params | None
    """Where to start. By default, `model.init(key, x)`."""
    weights: Any
    """A weight for each example in the loss and the metrics."""
    validation: tuple[Any, ...] | None
    """`(x, y)`, followed by weights and a mask where they are needed."""
    metrics: Iterable[str] | Mapping[str, Any]
    """`["accuracy"]`, or names for losses or for functions of (outputs, targets)."""
    patience: int | None
    """Stop after this many epochs without a lower validation loss, and keep the best parameters."""
    monitor: Callable[[Step], Any] | None
    """A jittable function of each `Step`, whose results are stacked in `monitored`."""
    shuffle: bool
    compute_dtype: Any
    """Such as `jnp.bfloat16`. Parameters, the loss and the optimiser keep their precision."""
    mesh: Any
    """Devices to spread each batch over or, in a sweep, the members. Each holds all the data."""


class Setup(NamedTuple):
    trainer: Trainer
    data: Data
    stream: Stream | None
    example: Any
    """A batch of inputs, for `init`."""
    params: Params | None
    settings: dict[str, Any]
    mesh: Mesh | None


def set_up(
    model: Layer, loss: Loss, optimizer: Any, x: Any, y: Any, passes: int, options: Options
) -> Setup:
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"there is no option {min(unknown)!r}; the options are {known}")
    require_layer("model", model)
    loss, context = as_loss(loss), prepared(options.get("context"))
    mesh = flattened(options.get("mesh"))
    params, l2 = gathered(options.get("params")), options.get("l2", 0)
    metrics = as_metrics(options.get("metrics", ()))
    shapes: list[Any] = [params]

    def check(examples: Examples) -> None:
        if shapes[0] is None:
            shapes[0] = _parameter_shapes.eval_shape(model, examples.x)
        own = Context(None, context.edges, examples.mask)
        checked_problem(model, loss, shapes[0], examples.x, examples.y, l2, own)

    if y is None:
        stream, training = Stream(x, check, passes), None
        first = stream.first
        assert first is not None
        batch_size = first.size
    else:
        stream = None
        first = training = checked_examples(Examples(x, y, options.get("weights"), context.mask))
        check(training)
        wanted = options.get("batch_size", 128)
        if wanted is not None:
            require_count("batch_size", wanted)
        batch_size = training.rows_at_once(wanted or training.size, context)

    validation = _validation(options, first)
    if validation is not None:
        check(validation)
    dtype = options.get("compute_dtype")
    trainer = Trainer(
        model if dtype is None else InPrecision(model, jnp.dtype(dtype).name),
        loss,
        optimizer,
        chosen_method(model, options.get("method", "auto")),
        batch_size,
        options.get("shuffle", True),
        metrics,
        options.get("patience"),
        options.get("monitor"),
        mesh,
    )
    arrays = Data(training, validation, Context(edges=context.edges))
    needed = sum(leaf.nbytes for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray))
    require_memory(needed, "a copy of the data", "give an iterable of batches")
    require_memory(needed + 4 * bytes_of(shapes[0]), "training this model", "make it smaller")
    data = placed(jax.tree.map(aligned, arrays), mesh)
    example = first.rows(slice(batch_size)).x
    return Setup(trainer, data, stream, example, params, {"l2": float(l2)} if l2 else {}, mesh)


def _validation(options: Options, training: Examples) -> Examples | None:
    given = options.get("validation")
    if options.get("patience") is not None:
        require_count("patience", options["patience"])
        if given is None:
            raise ValueError("patience watches the validation loss; pass validation=(x, y)")
    if given is None:
        return None
    if not isinstance(given, tuple | list) or not 2 <= len(given) <= 4:
        raise ValueError("validation must be a pair (x, y); make one with jnn.data.split")
    validation = checked_examples(Examples(*given), "validation ")
    if validation.mask is None and training.mask is not None:
        raise ValueError("the training data has a mask, so pass validation=(x, y, None, mask)")
    return validation


@jax.jit
def _parameter_shapes(model: Layer, x: Any) -> Params:
    return model.init(jax.random.key(0), x)


class InPrecision(Layer):
    """Runs `layer` in another dtype, and gives its output back in float32."""

    layer: Layer
    dtype: str

    def __post_init__(self) -> None:
        if not jnp.issubdtype(self.dtype, jnp.floating):
            raise ValueError(
                f"compute_dtype must be a float such as jnp.bfloat16, not {self.dtype}"
            )

    def init(self, key: jax.Array, x: Any) -> Params:
        return self.layer.init(key, x)

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, Any]:
        params, x = _floats_as((params, x), self.dtype)
        output, saved = self.layer.forward(params, x, context)
        return _floats_as(output, "float32"), saved

    def backward(self, params: Params, saved: Any, d_output: Any) -> tuple[Params, Any]:
        params, d_output = _floats_as((params, d_output), self.dtype)
        return _floats_as(self.layer.backward(params, saved, d_output), "float32")

    def trainable(self, params: Params) -> Any:
        return self.layer.trainable(params)


def _floats_as(tree: Any, dtype: str) -> Any:
    return jax.tree.map(
        lambda a: a.astype(dtype) if jnp.issubdtype(a.dtype, jnp.floating) else a, tree
    )
