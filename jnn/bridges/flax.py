"""Converting models to and from Flax NNX modules."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jnn.gradients.custom_backward import with_custom_vjps
from jnn.layers.base import Layer, Params, require_layer
from jnn.layers.context import Context, prepared, sequence_mask
from jnn.layers.dropout import Dropout
from jnn.layers.recording import STATISTICS, recording_into, report_statistics
from jnn.layers.statistics import has_statistics, update_statistics

Path = tuple[Any, ...]

_CARRIED = (nnx.Param, nnx.BatchStat)


class _Fixed(nnx.Variable):
    """A parameter that training leaves as it is."""


class _Branch(nnx.Module):
    """One level of a tree of parameters."""

    def __init__(self, params: Params, trainable: Params, are_statistics: bool = False) -> None:
        self.names = tuple(params)
        for name, value in params.items():
            if isinstance(value, dict):
                setattr(self, name, _Branch(value, trainable[name], name == STATISTICS))
            elif are_statistics:
                setattr(self, name, nnx.BatchStat(jnp.asarray(value)))
            else:
                setattr(self, name, (nnx.Param if trainable[name] else _Fixed)(jnp.asarray(value)))

    def tree(self) -> Params:
        parts = {name: getattr(self, name) for name in self.names}
        return {k: v.tree() if isinstance(v, _Branch) else v[...] for k, v in parts.items()}

    def set_statistics(self, params: Params) -> None:
        for name in self.names:
            part = getattr(self, name)
            if isinstance(part, _Branch):
                part.set_statistics(params[name])
            elif isinstance(part, nnx.BatchStat):
                part[...] = params[name]


class JnnModule(nnx.Module):
    """A jnn model and its parameters, as `to_flax` makes it."""

    def __init__(self, model: Layer, params: Params, rngs: nnx.Rngs | None = None) -> None:
        self.model = nnx.static(model)
        self.variables = _Branch(params, model.trainable(params))
        # `train()` and `eval()` set the attributes of these names.
        self.deterministic = self.use_running_average = True
        self.rngs = nnx.data(None if rngs is None else rngs["dropout"].fork())

    @property
    def params(self) -> Params:
        """The current parameters, as a jnn pytree."""
        return self.variables.tree()

    def __call__(self, x: Any, context: Context | None = None) -> Any:
        context = prepared(context)
        if not self.deterministic and self.rngs is not None and context.key is None:
            context = dataclasses.replace(context, key=self.rngs())
        if context.batch_statistics is None:
            context = dataclasses.replace(context, batch_statistics=not self.use_running_average)
        self.model.check_input(x)
        params = self.params
        outputs = with_custom_vjps(self.model).apply(params, x, context)
        if context.uses_batch_statistics and has_statistics(params):
            self.variables.set_statistics(update_statistics(self.model, params, x, context))
        return outputs

    def set_view(
        self, deterministic: bool | None = None, use_running_average: bool | None = None
    ) -> None:
        """For `nnx.view`."""
        if deterministic is not None:
            self.deterministic = deterministic
        if use_running_average is not None:
            self.use_running_average = use_running_average


def to_flax(model: Layer, params: Params, rngs: nnx.Rngs | None = None) -> JnnModule:
    """Wraps a jnn model as a trainable `nnx.Module` that computes `model.apply(params, x)`.

    After `module.train()`, dropout is on, and `BatchNorm` uses each batch's statistics and updates
    its own, which are `nnx.BatchStat`s. Gradients follow surrogates and your own backwards.

    Args:
        model: Any layer.
        params: The model's parameters, from `model.init` or `run.params`.
        rngs: The source of dropout's keys; by default `nnx.Rngs(0)`.

    Returns:
        The module. Its `params` property gives the current parameters as a jnn pytree.

    >>> import jnn
    >>> module = to_flax(jnn.Dropout(0.5), {})
    >>> module.train()
    >>> sorted(set(module(jnp.ones((1, 100))).ravel().tolist()))
    [0.0, 2.0]
    """
    require_layer("model", model)
    if rngs is None and any(map(_may_use_a_key, model.all_layers())):
        rngs = nnx.Rngs(0)
    return JnnModule(model, params, rngs)


def _may_use_a_key(layer: Layer) -> bool:
    return isinstance(layer, Dropout) or not type(layer).__module__.startswith("jnn.layers.")


class FlaxModel(Layer):
    """The structure of an NNX module, as `from_flax` makes it."""

    training_graph: Any
    testing_graph: Any
    build: Callable[[nnx.Rngs], nnx.Module] | None
    shapes: tuple[tuple[Path, jax.ShapeDtypeStruct], ...]
    """Its parameters and running statistics, by their paths in jnn's tree."""
    keys: tuple[Path, ...]
    """The paths of the module's `RngKey` variables."""
    counts: tuple[Path, ...]
    """The paths of its `RngCount` variables."""

    def init(self, key: jax.Array, x: Any) -> Params:
        if self.build is None:
            raise ValueError(
                "a finished Flax module cannot draw new parameters; use those that from_flax "
                "returned, or give from_flax a function from nnx.Rngs to the module"
            )
        return _params_of(self.build(nnx.Rngs(key)))

    def for_shapes(self) -> Layer:
        return _BlankFlaxModel(**vars(self))

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, list]:
        module = self._module(params, context)
        with recording_into(None):  # a part from `to_flax` reports through its BatchStats
            outputs = _call_module(module, x, context)
        new: dict[Path, Params] = {}
        if context.uses_batch_statistics:
            for (*owner, name), variable in nnx.to_flat_state(nnx.state(module, nnx.BatchStat)):
                new.setdefault((*owner, STATISTICS), {})[str(name)] = variable[...]
        return outputs, [report_statistics(_get_path(params, path), new[path]) for path in new]

    def _module(self, params: Params, context: Context) -> Any:
        key = jax.random.key(0) if context.key is None else context.key
        state = {_path_in_module(path): _get_path(params, path) for path, _ in self.shapes}
        state |= {path: jax.random.fold_in(key, i) for i, path in enumerate(self.keys)}
        state |= {path: jnp.zeros((), jnp.uint32) for path in self.counts}
        graph = self.testing_graph if context.key is None else self.training_graph
        module = nnx.merge(graph, nnx.traversals.unflatten_mapping(state))
        if context.uses_batch_statistics != (context.key is not None):
            running = not context.uses_batch_statistics
            module.set_attributes(use_running_average=running, raise_if_not_found=False)
        return module

    def __repr__(self) -> str:
        return f"FlaxModel({len(self.shapes)} arrays)"


def _call_module(module: Any, x: Any, context: Context) -> Any:
    takes_lengths = "seq_lengths" in inspect.signature(module).parameters
    mask = sequence_mask(context, x) if takes_lengths else None
    if mask is None:
        return module(x)
    # Flax supports padding only at the end, so any other mask gives NaN.
    ends_padded = (mask[:, :-1] >= mask[:, 1:]).all()
    outputs = module(x, seq_lengths=mask.sum(1))
    return jax.tree.map(lambda a: jnp.where(ends_padded, a, jnp.nan), outputs)


class _BlankFlaxModel(FlaxModel):
    name = "flax_model"

    def init(self, key: jax.Array, x: Any) -> Params:
        zeros = {_as_strings(path): jnp.zeros(like.shape, like.dtype) for path, like in self.shapes}
        return nnx.traversals.unflatten_mapping(zeros)


def from_flax(module: nnx.Module | Callable[[nnx.Rngs], nnx.Module]) -> tuple[FlaxModel, Params]:
    """Wraps an NNX module as a jnn model, for `fit`, `sweep` and the gradient tools.

    With a key in the context, as in `fit`, the module runs as it was given, and draws its random
    numbers from that key. Without one it runs as after `module.eval()`. Its `nnx.BatchStat`s
    join the parameters, under `"batch_stats"`, and `fit` updates them by the module's own rule.

    Args:
        module: The module, or a function from `nnx.Rngs` to one. Only with a function can the
            model's `init` draw new parameters.

    Returns:
        `(model, params)`, where `params` holds the module's current values.

    >>> model, params = from_flax(nnx.RNN(nnx.GRUCell(2, 3, rngs=nnx.Rngs(0))))
    >>> model.apply(params, jnp.ones((4, 5, 2))).shape
    (4, 5, 3)
    """
    build = None if isinstance(module, nnx.Module) else module
    instance: Any = module if build is None else build(nnx.Rngs(0))
    graph, _, *states = nnx.split(instance, _CARRIED, nnx.RngKey, nnx.RngCount, ...)
    keys, counts, others = (dict(nnx.to_flat_state(state)) for state in states)
    for path, variable in (others | {p: key for p, key in keys.items() if key.shape}).items():
        name = "/".join(_as_strings(path))
        raise ValueError(
            f"{name} is {type(variable).__name__}, state that jnn's pure models "
            "cannot carry; make it an nnx.BatchStat if training updates it, or else an nnx.Param"
        )
    testing = nnx.clone(instance)
    testing.eval()
    arrays = _arrays_of(instance).items()
    shapes = tuple((path, jax.ShapeDtypeStruct(a.shape, a.dtype)) for path, a in arrays)
    model = FlaxModel(graph, nnx.graphdef(testing), build, shapes, tuple(keys), tuple(counts))
    return model, _params_of(instance)


def _params_of(module: Any) -> Params:
    return nnx.traversals.unflatten_mapping(
        {_as_strings(p): a for p, a in _arrays_of(module).items()}
    )


def _arrays_of(module: Any) -> dict[Path, jax.Array]:
    """Returns the module's arrays by their jnn paths, in which statistics are one level deeper."""
    arrays = {}
    for path, variable in nnx.to_flat_state(nnx.state(module, _CARRIED)):
        name = "/".join(_as_strings(path))
        if isinstance(variable, nnx.BatchStat):
            if not jnp.issubdtype(variable.dtype, jnp.floating):
                raise ValueError(f"{name} is a statistic of {variable.dtype}; make it a float")
            path = (*path[:-1], STATISTICS, path[-1])
        elif path != _path_in_module(path):
            raise ValueError(f"{name} would pass for a running statistic; rename {STATISTICS}")
        arrays[path] = variable[...]
    return arrays


def _path_in_module(path: Path) -> Path:
    return path[:-2] + path[-1:] if path[-2:-1] == (STATISTICS,) else path


def _get_path(params: Params, path: Path) -> Any:
    return functools.reduce(operator.getitem, _as_strings(path), params)


def _as_strings(path: Path) -> tuple[str, ...]:
    return tuple(map(str, path))
