"""Mixing autodiff with custom backward passes: users' own, and surrogate gradients."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jnn.core.tables import by_path
from jnn.layers.activations import Activation
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.layers.function import Lambda
from jnn.losses import Loss


def has_backward(part: Layer | Loss) -> bool:
    """Whether a layer or loss has a hand-written backward that was written for its forward."""
    return _class_defining_backward(part) is not None


def has_custom_backward(part: Layer | Loss) -> bool:
    """Whether its `backward` is a user's or a surrogate, so that autodiff must not replace it."""
    author = _class_defining_backward(part)
    is_users = author is Lambda or (author is not None and not author.__module__.startswith("jnn."))
    return is_users or getattr(part, "surrogate", False)


def _class_defining_backward(part: Layer | Loss) -> type | None:
    forward, backward = {"forward", "cell", "per_example"}, {"backward", "cell_backward"}
    if isinstance(part, Activation):
        forward, backward = forward | {"value"}, backward | {"slope"}
    for cls in type(part).__mro__:
        if cls in (Layer, Activation, Loss):
            return None
        if cls is Lambda and getattr(part, "pullback", None) is None:
            return None
        if backward & vars(cls).keys():
            return cls
        # This class overrides the forward pass, so an inherited backward no longer matches it.
        if forward & vars(cls).keys() and not getattr(part, "surrogate", False):
            return None
    return None


def with_custom_vjps(model: Layer) -> Layer:
    """Returns an equivalent model, for which `jax.grad` uses each custom `backward`."""
    if has_custom_backward(model):
        return CustomVJP(model.with_layers(with_autodiff_fallback, deep=False))
    return model.with_layers(with_custom_vjps, deep=False)


def with_autodiff_fallback(layer: Layer) -> Layer:
    """Returns an equivalent layer, in which autodiff supplies each missing `backward`."""
    if has_backward(layer):
        return layer.with_layers(with_autodiff_fallback, deep=False)
    return AutodiffBackward(with_custom_vjps(layer))


class LayerProxy(Layer):
    """Replaces `layer` within one trace. It has the same name, parameters and attributes."""

    layer: Layer

    def init(self, key: jax.Array, x: Any) -> Params:
        return self.layer.init(key, x)

    @property
    def name(self) -> str:
        return self.layer.name

    def __getattr__(self, name: str) -> Any:
        # A user's container may read the attributes of the wrapped layer.
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.layer, name)


class CustomVJP(LayerProxy):
    """Makes `jax.grad` use the layer's hand-written `backward`, through `jax.custom_vjp`."""

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, None]:
        return _apply(self.layer, params, x, context), None


class AutodiffBackward(LayerProxy):
    """Gives the layer a `backward` that is `jax.vjp` of its forward pass."""

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, Any]:
        return self.layer.forward(params, x, context)[0], (x, context)

    def backward(self, params: Params, saved: Any, d_output: Any) -> tuple[Params, Any]:
        x, context = saved
        pull_back = jax.vjp(lambda params, x: self.forward(params, x, context)[0], params, x)[1]
        d_params, d_input = pull_back(d_output)
        return d_params, _cast_like(x, d_input)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply(layer: Layer, params: Params, x: Any, context: Context) -> Any:
    return layer.forward(params, x, context)[0]


def _apply_fwd(layer: Layer, *inputs: Any) -> tuple[Any, tuple[Any, ...]]:
    return _apply(layer, *inputs), inputs


def _apply_bwd(layer: Layer, inputs: tuple[Any, ...], d_output: Any) -> tuple[Params, Any, None]:
    # Saved values need not be arrays, so they are recomputed. XLA merges the two forward passes.
    params, x, context = inputs
    d_params, d_input = layer.backward(params, layer.forward(params, x, context)[1], d_output)
    require_same_shapes(params, d_params)
    return _cast_like(params, d_params), _cast_like(x, d_input), None


_apply.defvjp(_apply_fwd, _apply_bwd)


def _cast_like(values: Any, gradients: Any) -> Any:
    """Casts each gradient to its value's dtype. Integer values get None."""

    def typed(gradient: Any, value: Any) -> Any:
        if gradient is None or not jnp.issubdtype(value.dtype, jnp.inexact):
            return None
        return jnp.asarray(gradient, value.dtype)

    return jax.tree.map(typed, gradients, values, is_leaf=lambda node: node is None)


def require_same_shapes(params: Params, gradients: Params, source: str = "backward") -> None:
    wanted, given = (by_path(jax.tree.map(jnp.asarray, tree)) for tree in (params, gradients))
    for path in wanted | given:
        shapes = [tree[path].shape if path in tree else "nothing" for tree in (wanted, given)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"{source} must give a gradient shaped like each parameter, "
                f"but for {path} of {shapes[0]} it gives {shapes[1]}"
            )
