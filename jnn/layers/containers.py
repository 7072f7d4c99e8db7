"""Layers made of layers."""

from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jnn.core.checks import as_key, is_concrete
from jnn.core.memory import bytes_of, require_memory
from jnn.layers.activations import Identity
from jnn.layers.base import Layer, Params, as_arrays, require_layer
from jnn.layers.context import SHAPES_ONLY, Context


class Sequential(Layer):
    """Each layer's output is the next one's input. Backward is the chain rule, last to first.

    Args:
        *layers: In order. Their parameters are named by place and kind.

    >>> from jnn import Dense, ReLU
    >>> model = Sequential(Dense(8), ReLU(), Dense(2))
    >>> list(model.init(jax.random.key(0), jnp.ones((1, 4))))
    ['00_dense', '02_dense']
    """

    layers: tuple[Layer, ...]
    row_by_row = True

    def __init__(self, *layers: Layer) -> None:
        for layer in layers:
            require_layer("each argument of Sequential", layer)
        object.__setattr__(self, "layers", layers)

    def init(self, key: Array, x: PyTree) -> Params:
        key, x = as_key(key, "init"), as_arrays("x", x)
        if is_concrete(key):  # otherwise only shapes may be wanted, which take no memory
            needed = bytes_of(_init_in_turn.eval_shape(self, key, x))
            require_memory(needed, "the model's parameters", "make it smaller")
        return _init_in_turn(self, key, x)

    def forward(self, params: Params, x: PyTree, context: Context) -> tuple[PyTree, list]:
        layers, saved = self.children(), []
        if strangers := params.keys() - layers.keys():
            raise ValueError(
                f"params has {min(strangers)!r}, but the layers are {', '.join(layers)}; "
                "use the parameters from this model's init"
            )
        for index, (name, layer) in enumerate(layers.items()):
            x, needed = layer.forward(params.get(name, {}), x, context.for_child(index))
            saved.append(needed)
        return x, saved

    def backward(self, params: Params, saved: list, delta: PyTree) -> tuple[Params, PyTree]:
        gradients = {}
        for (name, layer), needed in zip(
            reversed(self.children().items()), saved[::-1], strict=True
        ):
            gradients[name], delta = layer.backward(params.get(name, {}), needed, delta)
            if delta is None:  # whole-number inputs: nothing before them has a gradient
                break
        unreached = jax.tree.map(jnp.zeros_like, {n: params[n] for n in params.keys() - gradients})
        return {name: (unreached | gradients)[name] for name in params}, delta

    def check_input(self, x: PyTree) -> None:
        if self.layers:
            self.layers[0].check_input(x)

    def children(self) -> dict[str, Layer]:
        digits = max(2, len(str(len(self.layers) - 1)))
        return {f"{i:0{digits}}_{layer.name}": layer for i, layer in enumerate(self.layers)}

    def with_children(self, children: Mapping[str, Layer]) -> Self:
        return super().with_children({"layers": tuple(children.values())})  # type: ignore[dict-item]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"


@jax.jit
def _init_in_turn(model: Sequential, key: Array, x: PyTree) -> Params:
    params = {}
    for index, (name, layer) in enumerate(model.children().items()):
        own = layer.init(jax.random.fold_in(key, index), x)
        x, _ = layer.forward(own, x, SHAPES_ONLY)
        if jax.tree.leaves(own):
            params[name] = own
    return params


class Residual(Layer):
    """y = body(x) + shortcut(x) (He et al. 2016). Backward: both get δ, and their ∂x's add.

    Args:
        body: Any layer.
        shortcut: By default x itself. Its output must have the shape of the body's.

    >>> from jnn import ReLU
    >>> Residual(ReLU()).apply({}, [[-1.0, 2.0]]).tolist()
    [[-1.0, 4.0]]
    """

    body: Layer
    shortcut: Layer = Identity()
    row_by_row = True

    def __post_init__(self) -> None:
        require_layer("body", self.body)
        require_layer("shortcut", self.shortcut)

    def init(self, key: Array, x: Array) -> Params:
        branches = zip(self.children().items(), jax.random.split(key), strict=True)
        return {name: own for (name, layer), key in branches if (own := layer.init(key, x))}

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        change, body = self.body.forward(params.get("body", {}), x, context.for_child(0))
        same, shortcut = self.shortcut.forward(params.get("shortcut", {}), x, context.for_child(1))
        if change.shape != same.shape:
            raise ValueError(
                f"Residual's body gives shape {change.shape} and its shortcut {same.shape}; "
                f"make them agree, for example with shortcut=jnn.Dense({change.shape[-1]})"
            )
        return change + same, (body, shortcut)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array | None]:
        d_body, via_body = self.body.backward(params.get("body", {}), saved[0], delta)
        d_shortcut, direct = self.shortcut.backward(params.get("shortcut", {}), saved[1], delta)
        gradients = {"body": d_body, "shortcut": d_shortcut}
        d_input = None if via_body is None else via_body + direct
        return {name: gradients[name] for name in params}, d_input


class Frozen(Layer):
    """`layer`, with parameters that training leaves as they are. δ still passes through it.

    The parameters keep their names, so those of a trained model fit its partly frozen twin.
    A `BatchNorm` within it uses its running statistics and keeps them, in training too.

    Args:
        layer: Any layer, or a whole model.

    >>> from jnn import Dense
    >>> Frozen(Dense(1)).trainable({"kernel": jnp.ones((1, 1))})
    {'kernel': False}
    """

    layer: Layer
    row_by_row = True

    def __post_init__(self) -> None:
        require_layer("layer", self.layer)

    def init(self, key: Array, x: PyTree) -> Params:
        return self.layer.init(key, x)

    def forward(self, params: Params, x: PyTree, context: Context) -> tuple[PyTree, PyTree]:
        fixed = jax.lax.stop_gradient(params)
        return self.layer.forward(fixed, x, context.with_running_statistics())

    def backward(self, params: Params, saved: PyTree, delta: PyTree) -> tuple[Params, PyTree]:
        return jax.tree.map(jnp.zeros_like, params), self.layer.backward(params, saved, delta)[1]

    def check_input(self, x: PyTree) -> None:
        self.layer.check_input(x)

    @property
    def name(self) -> str:
        return self.layer.name

    def trainable(self, params: Params) -> PyTree:
        return jax.tree.map(lambda _: False, params)

    def weights_for_l2(self, params: Params) -> PyTree:
        return self.layer.weights_for_l2(params)
