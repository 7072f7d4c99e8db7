"""Flax NNX, both ways."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jnn.gradients.mixed import with_own_backwards
from jnn.layers.base import Layer, Params, require_layer
from jnn.layers.context import Context, prepared, sequence_mask
from jnn.layers.regularizers import Dropout

Path = tuple[Any, ...]


class _Fixed(nnx.Variable):
    """A parameter that training leaves as it is."""


class _Branch(nnx.Module):
    """One level of a tree of parameters."""

    def __init__(self, params: Params, trainable: Params) -> None:
        self.names = tuple(params)
        for name, value in params.items():
            if isinstance(value, dict):
                setattr(self, name, _Branch(value, trainable[name]))
            else:
                setattr(self, name, (nnx.Param if trainable[name] else _Fixed)(jnp.asarray(value)))

    def tree(self) -> Params:
        parts = {name: getattr(self, name) for name in self.names}
        return {k: v.tree() if isinstance(v, _Branch) else v[...] for k, v in parts.items()}


class JnnModule(nnx.Module):
    """A jnn model and its parameters, as `to_flax` makes it."""

    def __init__(self, model: Layer, params: Params, rngs: nnx.Rngs | None = None) -> None:
        self.model = nnx.static(model)
        self.variables = _Branch(params, model.trainable(params))
        self.deterministic = True  # `train()` and `eval()` set the attribute of this name
        self.rngs = nnx.data(None if rngs is None else rngs["dropout"].fork())

    @property
    def params(self) -> Params:
        """The parameters as they now stand, in jnn's form."""
        return self.variables.tree()

    def __call__(self, x: Any, context: Context | None = None) -> Any:
        context = prepared(context)
        if not self.deterministic and self.rngs is not None and context.key is None:
            context = dataclasses.replace(context, key=self.rngs())
        self.model.check_input(x)
        return with_own_backwards(self.model).apply(self.params, x, context)

    def set_view(self, deterministic: bool | None = None) -> None:
        """For `nnx.view`."""
        if deterministic is not None:
            self.deterministic = deterministic


def to_flax(model: Layer, params: Params, rngs: nnx.Rngs | None = None) -> JnnModule:
    """An `nnx.Module` that computes `model.apply(params, x)`, and trains as any other does.

    Dropout is off until `module.train()`. Gradients follow surrogates and your own backwards.

    Args:
        rngs: The source of dropout's keys; by default `nnx.Rngs(0)`.

    Returns:
        The module. Its `params` are the parameters as they stand, in jnn's form.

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
    keys: tuple[Path, ...]
    """Where the module keeps random keys."""
    counts: tuple[Path, ...]
    """Where it counts the uses of those keys."""

    def init(self, key: jax.Array, x: Any) -> Params:
        if self.build is None:
            raise ValueError(
                "a finished Flax module cannot draw new parameters; use those that from_flax "
                "returned, or give from_flax a function from nnx.Rngs to the module"
            )
        return _params_of(self.build(nnx.Rngs(key)))

    def for_shapes(self) -> Layer:
        return _BlankFlaxModel(**vars(self))

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, None]:
        flat = nnx.traversals.flatten_mapping(params)
        key = jax.random.key(0) if context.key is None else context.key
        state = {path: flat[_named(path)] for path, _ in self.shapes}
        state |= {path: jax.random.fold_in(key, i) for i, path in enumerate(self.keys)}
        state |= {path: jnp.zeros((), jnp.uint32) for path in self.counts}
        graph = self.testing_graph if context.key is None else self.training_graph
        module = nnx.merge(graph, nnx.traversals.unflatten_mapping(state))
        takes_lengths = "seq_lengths" in inspect.signature(module).parameters
        mask = sequence_mask(context, x) if takes_lengths else None
        if mask is None:
            return module(x), None
        # Flax knows only padding at the end. Any other must not pass for a good result.
        ends_padded = (mask[:, :-1] >= mask[:, 1:]).all()
        outputs = module(x, seq_lengths=mask.sum(1))
        return jax.tree.map(lambda a: jnp.where(ends_padded, a, jnp.nan), outputs), None

    def __repr__(self) -> str:
        return f"FlaxModel({len(self.shapes)} arrays)"


class _BlankFlaxModel(FlaxModel):
    name = "flax_model"

    def init(self, key: jax.Array, x: Any) -> Params:
        zeros = {_named(path): jnp.zeros(like.shape, like.dtype) for path, like in self.shapes}
        return nnx.traversals.unflatten_mapping(zeros)


def from_flax(module: nnx.Module | Callable[[nnx.Rngs], nnx.Module]) -> tuple[FlaxModel, Params]:
    """A jnn model from an NNX module.

    With a key in the context, as in `fit`, the module runs as it was given, and draws its random
    numbers from that key. Without one it runs as after `module.eval()`.

    Args:
        module: The module, or a function from `nnx.Rngs` to one. Only with a function can the
            model's `init` draw new parameters.

    Returns:
        The model, and the module's parameters.

    >>> model, params = from_flax(nnx.RNN(nnx.GRUCell(2, 3, rngs=nnx.Rngs(0))))
    >>> model.apply(params, jnp.ones((4, 5, 2))).shape
    (4, 5, 3)
    """
    build = None if isinstance(module, nnx.Module) else module
    instance: Any = module if build is None else build(nnx.Rngs(0))
    graph, *states = nnx.split(instance, nnx.Param, nnx.RngKey, nnx.RngCount, ...)  # type: ignore[misc]
    params, keys, counts, others = (dict(nnx.to_flat_state(state)) for state in states)
    for path, variable in (others | {p: key for p, key in keys.items() if key.shape}).items():
        raise ValueError(
            f"{'/'.join(_named(path))} is {type(variable).__name__}, state that jnn's pure models "
            "cannot carry; in the place of BatchNorm use nnx.LayerNorm"
        )
    testing = nnx.clone(instance)
    testing.eval()
    shapes = tuple((path, jax.ShapeDtypeStruct(p.shape, p.dtype)) for path, p in params.items())
    model = FlaxModel(graph, nnx.graphdef(testing), build, shapes, tuple(keys), tuple(counts))
    return model, _params_of(instance)


def _params_of(module: Any) -> Params:
    flat = nnx.to_flat_state(nnx.state(module, nnx.Param))
    return nnx.traversals.unflatten_mapping({_named(path): leaf[...] for path, leaf in flat})


def _named(path: Path) -> tuple[str, ...]:
    return tuple(map(str, path))
