"""`compare_methods`: training one model by several methods, from the same initial parameters."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, overload

import optax
from jax import Array
from jaxtyping import PyTree

from jnn.core.checks import as_key, require_count
from jnn.core.sharding import without_ambient_mesh
from jnn.gradients.backprop_cost import Comparison, compare_backprop
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.losses import Hinge, Loss, SigmoidCrossEntropy, SoftmaxCrossEntropy, TokenCrossEntropy
from jnn.methods.base import Method
from jnn.training.examples import is_stream
from jnn.training.method_comparison import MethodComparison, Optimizer, Study
from jnn.training.optimizers import is_optimizer

type Entry = str | Method | tuple[str | Method, Optimizer]
type Methods = Sequence[Entry] | Mapping[str, Entry]

_NO_UPDATE = optax.set_to_zero()
_CLASSIFICATION_LOSSES = (SoftmaxCrossEntropy, SigmoidCrossEntropy, TokenCrossEntropy, Hinge)


@overload
def compare_methods(
    model: Layer,
    loss: Loss,
    optimizer: Optimizer | Params,
    x: PyTree,
    y: PyTree = None,
    context: Context | None = None,
    repeats: int | None = None,
    *,
    methods: Methods,
    key: Array,
    seeds: int = 3,
    epochs: int = 10,
    progress: bool | None = None,
    **options: object,
) -> MethodComparison: ...


@overload
def compare_methods(
    model: Layer,
    loss: Loss,
    params: Params,
    x: PyTree,
    y: PyTree,
    context: Context | None = None,
    repeats: int | None = None,
) -> Comparison: ...


@without_ambient_mesh  # type: ignore[misc]
def compare_methods(
    model: Layer,
    loss: Loss,
    optimizer: Optimizer | Params | None = None,
    x: PyTree = None,
    y: PyTree = None,
    context: Context | None = None,
    repeats: int | None = None,
    *,
    methods: Methods | None = None,
    key: Array | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    progress: bool | None = None,
    **options: object,
) -> MethodComparison | Comparison:
    """Trains one model by each method, and measures accuracy, alignment, time and memory.

    Seed s is the run that `fit` makes with `jax.random.fold_in(key, s)`, so all methods get the
    same initial parameters and the same batches. Angles to the true gradient are measured before
    training and after each epoch, on one batch that is spread evenly over the training data.

    Given parameters instead of an optimiser, it does not train, and compares one gradient on all
    of `x`. Without `methods`, it then compares manual backprop with autodiff.

    Args:
        model: Any layer, such as `jnn.mlp([64, 10])`.
        loss: A `Loss`, or a function of (outputs, targets), as in `fit`.
        optimizer: An Optax optimiser, or the model's parameters.
        x: The inputs, of shape (examples, ...), or a pytree of such arrays.
        y: The targets, of shape (examples, ...), if there are any.
        context: A graph's edges, or a sequence mask.
        repeats: The number of timed calls of each gradient. The default is a second's worth, or
            without `methods` a quarter of that.
        methods: A list of values for `method=`, or a dict of them by display name. An entry can
            also be a pair (method, optimiser).
        key: The PRNG key from which each seed's key is derived.
        seeds: The number of runs for each method. The default is 3.
        epochs: The number of epochs in each run. The default is 10.
        progress: Whether to show a progress bar. By default a terminal or notebook gets one.
        **options: Keywords of `fit`, except `patience`, `callback` and `checkpoint`. `method=m` is
            short for `methods=["autodiff", m]`. With a classification loss, `metrics` defaults
            to `["accuracy"]`.

    Returns:
        A `MethodComparison`, which prints as a table, and which `jnn.plot.comparison` draws.
        Without `methods`, a table with the fields `manual` and `autodiff`, each of which has
        `timing`, `compile_time`, `memory` and the rounding `error`.

    >>> import jax, jnn
    >>> x, y = jnn.data.xor()
    >>> found = compare_methods(jnn.mlp([8, 2]), jnn.losses.hinge, optax.sgd(0.1), x, y, repeats=1,
    ...                         methods=[jnn.methods.SignSymmetry()], key=jax.random.key(0))
    >>> found.names, found.paths, found.history("accuracy").shape
    (('sign symmetry',), ('00_dense', '02_dense'), (1, 3, 10))
    """
    if x is None or (y is None and is_stream(x)):
        raise ValueError("compare_methods needs the data as arrays x and y, which all runs share")
    given: dict[str, Any] = options
    if methods is None and "method" in given:
        methods = ["autodiff", given.pop("method")]
    if is_optimizer(optimizer):
        epochs = 10 if epochs is None else epochs
    else:
        params = _only_params(optimizer, given.pop("params", None))
        _refuse("without an optimiser", epochs=epochs)
        if methods is None:
            _refuse("without methods=", key=key, seeds=seeds, progress=progress, **given)
            return compare_backprop(model, loss, params, x, y, context, repeats)
        optimizer, epochs, key = _NO_UPDATE, 0, as_key(key, "compare_methods")
        given = {"batch_size": None, **given, "params": params}
    _refuse("beside methods=", method=given.get("method"))
    _refuse("where all methods train equally long", patience=given.get("patience"))
    seeds = 3 if seeds is None else seeds
    require_count("seeds", seeds)
    require_count("epochs", epochs, least=0)
    if repeats is not None:
        require_count("repeats", repeats)
    if isinstance(loss, _CLASSIFICATION_LOSSES) and y is not None:
        given.setdefault("metrics", ["accuracy"])
    given["context"] = context
    study = Study(model, loss, x, y, as_key(key, "compare_methods"), epochs, given)
    entries = _named(methods, optimizer)
    if optimizer is _NO_UPDATE and any(own is not optimizer for _, own in entries.values()):
        raise ValueError(
            "with parameters as the third argument nothing is trained, so a method cannot have an "
            "optimiser; pass an optimiser there, and the parameters as params="
        )
    return study.compare(entries, seeds, repeats, progress)


def _named(methods: Methods | None, optimizer: Any) -> dict[str, tuple[Any, Optimizer]]:
    if not methods or isinstance(methods, str | Method):
        raise ValueError(
            'methods must be a list such as ["autodiff", jnn.methods.FeedbackAlignment()], '
            f"not {methods!r}"
        )
    entries = list(methods.values() if isinstance(methods, Mapping) else methods)
    pairs = [entry if isinstance(entry, tuple) else (entry, optimizer) for entry in entries]
    for pair in pairs:
        if len(pair) != 2 or not is_optimizer(pair[1]):
            raise ValueError(f"a tuple in methods must be (method, optimiser), not {pair!r}")
    names = (
        list(map(str, methods)) if isinstance(methods, Mapping) else [_name(m) for m, _ in pairs]
    )
    if len(set(names)) < len(names):
        raise ValueError(f"two methods have one name in {names}; give a dict of {{name: method}}")
    return dict(zip(names, pairs, strict=True))


def _name(method: Any) -> str:
    """`ForwardGradient(directions=8)` is "forward gradient (directions=8)"."""
    kind, bracket, settings = str(method).removesuffix("()").partition("(")
    return f"{re.sub('(?<=[a-z])(?=[A-Z])', ' ', kind).lower()} {bracket}{settings}".strip()


def _only_params(in_place: Any, by_keyword: Params | None) -> Params:
    if callable(in_place) or (in_place is None) == (by_keyword is None):
        raise TypeError(
            "compare_methods takes an optimiser such as optax.adam(1e-3), or else one tree of "
            "parameters, as its third argument"
        )
    return in_place if by_keyword is None else by_keyword


def _refuse(where: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name}= has no use {where}; leave it out")
