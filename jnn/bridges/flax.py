"""Flax NNX, both ways."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jnn.layers.base import Layer, Params, require_layer
from jnn.layers.context import Context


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

    def __init__(self, model: Layer, params: Params) -> None:
        self.model = nnx.static(model)
        self.variables = _Branch(params, model.trainable(params))

    @property
    def params(self) -> Params:
        """The parameters as they now stand, in jnn's form."""
        return self.variables.tree()

    def __call__(self, x: Any, context: Context | None = None) -> Any:
        return self.model.apply(self.params, x, context)


def to_flax(model: Layer, params: Params) -> JnnModule:
    """An `nnx.Module` that computes `model.apply(params, x)`, and trains as any other does."""
    require_layer("model", model)
    if model.has_surrogate():
        raise ValueError(
            "this model has a surrogate backward, which Flax's autodiff would ignore; "
            "train it with jnn's manual gradients"
        )
    return JnnModule(model, params)


class FlaxModel(Layer):
    """The structure of an NNX module, as `from_flax` makes it."""

    graph: Any
    build: Callable[[nnx.Rngs], nnx.Module] | None
    paths: tuple[tuple[Any, ...], ...]

    def init(self, key: jax.Array, x: Any) -> Params:
        if self.build is None:
            raise ValueError(
                "a finished Flax module cannot draw new parameters; use those that from_flax "
                "returned, or give from_flax a function from nnx.Rngs to the module"
            )
        return _params_of(self.build(nnx.Rngs(key)))

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, None]:
        flat = nnx.traversals.flatten_mapping(params)
        state = nnx.traversals.unflatten_mapping({p: flat[_named(p)] for p in self.paths})
        return nnx.merge(self.graph, state)(x), None

    def backward(self, params: Params, saved: None, d_output: Any) -> tuple[Params, Any]:
        raise NotImplementedError(
            'a Flax module has no hand-written backward; use method="autodiff"'
        )

    def __repr__(self) -> str:
        return f"FlaxModel({len(self.paths)} arrays)"


def from_flax(module: nnx.Module | Callable[[nnx.Rngs], nnx.Module]) -> tuple[FlaxModel, Params]:
    """A jnn model and its parameters, from an NNX module or a function from `nnx.Rngs` to one.

    Only with a function can the model's `init` draw new parameters.
    """
    build = None if isinstance(module, nnx.Module) else module
    instance = module if build is None else build(nnx.Rngs(0))
    graph, params, others = nnx.split(instance, nnx.Param, ...)  # type: ignore[misc]
    for path, variable in nnx.to_flat_state(others):
        raise ValueError(
            f"{'/'.join(_named(path))} is {type(variable).__name__}, state that jnn's pure models "
            "cannot carry; use nnx.LayerNorm for BatchNorm, and jnn.Dropout outside the module"
        )
    paths = tuple(path for path, _ in nnx.to_flat_state(params))
    return FlaxModel(graph, build, paths), _params_of(instance)


def _params_of(module: Any) -> Params:
    flat = nnx.to_flat_state(nnx.state(module, nnx.Param))
    return nnx.traversals.unflatten_mapping({_named(path): leaf[...] for path, leaf in flat})


def _named(path: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(map(str, path))
