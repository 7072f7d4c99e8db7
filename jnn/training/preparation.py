"""Validating the arguments that `fit` and `sweep` share, and building a `Trainer` from them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jnn.core.checks import require_count, require_finite
from jnn.core.devices import aligned
from jnn.core.memory import bytes_of, require_memory
from jnn.core.sharding import flat_mesh, gather, put_on_mesh
from jnn.core.tables import by_path
from jnn.gradients.input_checks import cached_by_shape, checked_outputs
from jnn.gradients.loss_adapters import as_loss
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.gradients.objective import checked_l2
from jnn.gradients.synthetic_batches import with_rows
from jnn.layers.base import Layer, Params, require_layer
from jnn.layers.context import Context, prepared
from jnn.layers.parameters import drawn_params
from jnn.losses import Loss, TokenCrossEntropy, ZeroOne
from jnn.methods.backprop import as_method
from jnn.methods.base import Method
from jnn.training.batching import declares_row_by_row
from jnn.training.digests import code_digest
from jnn.training.examples import (
    Columns,
    Examples,
    Stream,
    checked_examples,
    examples_from,
    is_stream,
)
from jnn.training.scoring import GivenMetrics, Metrics, as_metrics, check_against_model, scorer_for
from jnn.training.trainer import Data, Step, Trainer


class Options(TypedDict):
    """The keywords that `fit` and `sweep` share. `fit` describes them."""

    batch_size: int | Literal["auto"] | None
    method: str | Method
    l2: float
    context: Context | None
    params: Params | None
    weights: Any
    validation: Any
    metrics: GivenMetrics
    patience: int | None
    monitor: Callable[[Step], Any] | None
    shuffle: bool | Literal["auto"]
    compute_dtype: Any
    mesh: Mesh | None


class Setup(NamedTuple):
    """Everything that `set_up` derives from the arguments."""

    trainer: Trainer
    data: Data
    stream: Stream | None
    example: Any
    """A batch of inputs, for `init`."""
    params: Params | None
    """The initial parameters, if the user gave any."""
    shapes: Params
    """The parameters, or their shapes."""
    hyperparameters: dict[str, Any]
    mesh: Mesh | None
    columns: Columns
    given: tuple[Loss, Metrics]
    """The loss and the metrics as given, before they were adapted to weights and masks."""


def set_up(
    model: Layer, loss: Loss, optimizer: Any, x: Any, y: Any, passes: int, options: Options
) -> Setup:
    """Validates the arguments and moves the data to the device. `passes` counts reads of `x`."""
    require_layer("model", model)
    loss, context = as_loss(loss), prepared(options["context"])
    if isinstance(loss, ZeroOne):
        raise ValueError("zero_one has no gradient to train on; pass it in metrics=")
    metrics = as_metrics(options["metrics"], loss)

    if y is None and is_stream(x):
        stream, training = Stream(x, passes), None
        first, columns, batch_size = stream.first, stream.columns, stream.first.size
        has_targets = stream.has_targets
        _refuse_options_for_arrays(options, context, batch_size)
    else:
        has_targets = y is not None
        arrays = examples_from((x, y, options["weights"], context.mask), "x", has_targets)
        stream, columns = None, Columns.of(arrays.x, arrays.y)
        first = training = checked_examples(arrays)
        batch_size = _batch_size(options, training, context)
    validation = _validation(options, first, columns, has_targets)
    example = first.rows(slice(batch_size)).x

    params = gather(options["params"])
    for path, leaf in by_path(params).items():
        require_finite(f"params' {path}", leaf)
    shapes = drawn_params.eval_shape(model, first.x) if params is None else params
    sets = [first] if validation is None else [first, validation]
    streamed = stream is not None
    if not has_targets:
        _require_x_to_fit_as_targets(model, loss, shapes, first, context)
    scorer = scorer_for(model, loss, metrics, shapes, sets, context.edges, batch_size, streamed)
    l2 = checked_l2(model, shapes, options["l2"])
    if stream is not None:

        def check(batch: Examples) -> None:
            if by_path(batch).keys() != by_path(first).keys():
                raise ValueError("every batch must have the first one's parts: x, y, weights, mask")
            check_against_model(
                model, [loss, *dict(metrics).values()], shapes, batch, context.edges
            )

        stream.check = check

    if (shuffle := options["shuffle"]) not in (True, False, "auto"):
        raise ValueError(f"shuffle must be True, False or 'auto', not {shuffle!r}")
    dtype, mesh = options["compute_dtype"], flat_mesh(options["mesh"])
    monitor, method = options["monitor"], as_method(options["method"], model, loss)
    pads = scorer.pads and declares_row_by_row(method)
    trainer = Trainer(
        model if dtype is None else MixedPrecision(model, jnp.dtype(dtype).name),
        scorer,
        optimizer,
        method,
        batch_size,
        pads and not (monitor and _reads_the_batch(shapes, first, monitor=monitor)),
        bool(shuffle),
        options["patience"],
        monitor,
        mesh,
    )
    counted = scorer.counted(training), scorer.counted(validation)
    data = Data(training, validation, replace(context, mask=None), counted)
    data = _on_device(data, shapes, mesh, has_targets)
    hyperparameters = {} if l2 is None else {"l2": float(l2)}
    given = (loss, metrics)
    return Setup(
        trainer, data, stream, example, params, shapes, hyperparameters, mesh, columns, given
    )


def _require_x_to_fit_as_targets(
    model: Layer, loss: Loss, params: Params, examples: Examples, context: Context
) -> None:
    """Checks that the loss accepts `x` as its targets. If not, the user probably forgot `y`."""
    if isinstance(loss, TokenCrossEntropy):
        raise ValueError(
            "without targets a language model would learn to copy its input; pass tokens[:, :-1] "
            "and tokens[:, 1:] as x and y, or x twice if it should reconstruct them"
        )
    context = Context(None, context.edges, examples.mask)
    outputs, _ = checked_outputs(model, loss, params, examples.x, None, context)
    try:
        jax.eval_shape(loss.batch_mean, outputs, examples.y)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"give the targets y too; without them the loss is given x, which it refuses: {error}"
        ) from error


def _on_device(data: Data, shapes: Params, mesh: Mesh | None, has_targets: bool) -> Data:
    """Moves the data to the device. Without targets, `x` and `y` share one copy."""
    training = data.training
    is_shared = training is not None and not has_targets
    if training is not None and is_shared:
        data = data._replace(training=training._replace(y=None))
    needed = sum(leaf.nbytes for leaf in jax.tree.leaves(data) if isinstance(leaf, np.ndarray))
    require_memory(needed, "a copy of the data", "give an iterable of batches")
    require_memory(needed + 4 * bytes_of(shapes), "training this model", "make it smaller")
    data = put_on_mesh(jax.tree.map(aligned, data), mesh)
    if data.training is not None and is_shared:
        data = data._replace(training=data.training._replace(y=data.training.x))
    return data


@cached_by_shape
def _reads_the_batch(params: Params, examples: Examples, monitor: Callable[[Step], Any]) -> bool:
    """Whether the monitor's traced code uses `x` or `y`, or even just their length."""
    codes = set()
    for rows in (2, 3):
        batch = with_rows((examples.x, examples.y), rows)
        try:
            traced = jax.make_jaxpr(monitor)(Step(params, params, jnp.zeros(()), *batch))
        except (TypeError, ValueError):
            return True
        inputs = traced.jaxpr.invars[-len(jax.tree.leaves(batch)) :]
        used = [*traced.jaxpr.outvars, *(atom for step in traced.eqns for atom in step.invars)]
        if any(atom is each for atom in used for each in inputs):
            return True
        codes.add(code_digest(traced))
    return len(codes) > 1


def _refuse_options_for_arrays(options: Options, context: Context, size: int) -> None:
    is_resized = options["batch_size"] not in (size, None, "auto")
    is_shuffled = options["shuffle"] not in (False, "auto")
    fixes = {
        "batch_size": (is_resized, f"its batches are used as they come, and the first has {size}"),
        "shuffle": (is_shuffled, "shuffle it in a function of the epoch"),
        "weights": (options["weights"] is not None, "make each batch (x, y, weights)"),
        "a mask": (context.mask is not None, "make each batch (x, y, None, mask)"),
    }
    for name, (is_given, fix) in fixes.items():
        if is_given:
            raise ValueError(f"{name} cannot be applied to an iterable; {fix}")


def _batch_size(options: Options, training: Examples, context: Context) -> int:
    wanted = options["batch_size"]
    if wanted == "auto":
        wanted = 128
    elif wanted is not None:
        require_count("batch_size", wanted)
    size, weights = (
        training.effective_batch_size(wanted or training.size, context),
        training.weights,
    )
    if size == 1 and weights is not None and len(np.unique(weights[weights > 0])) > 1:
        raise ValueError("weights share out each batch's loss, so they need a batch_size above 1")
    return size


def _validation(
    options: Options, training: Examples, columns: Columns, has_targets: bool
) -> Examples | None:
    given = options["validation"]
    if options["patience"] is not None:
        require_count("patience", options["patience"])
        if given is None:
            raise ValueError("patience watches the validation loss; pass validation=(x, y)")
    if given is None:
        return None
    given = examples_from(given, "validation", has_targets)
    validation = checked_examples(given, "validation ", columns)
    if validation.mask is None and training.mask is not None:
        raise ValueError("the training data has a mask, so pass validation=(x, y, None, mask)")
    return validation
