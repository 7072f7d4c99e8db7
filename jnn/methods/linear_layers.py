"""Finding and replacing a model's linear layers: `Dense`, `Conv` and `GraphConv`."""

from collections.abc import Callable, Iterator

import jax

from jnn.core.tables import by_path
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.layers.base import Layer, Params
from jnn.layers.containers import Frozen, Residual, Sequential
from jnn.layers.convolution import Conv
from jnn.layers.dense import Dense
from jnn.layers.graph import GraphConv
from jnn.methods.base import Method

_LINEAR_LAYERS = (Dense, Conv, GraphConv)
_WRAPPERS = (Frozen, MixedPrecision)
_CONTAINERS = (Sequential, Residual, *_WRAPPERS)


def is_linear_layer(layer: Layer) -> bool:
    """Whether it is linear in one `kernel`, which its `backward` uses only to propagate δ."""
    return _behaves_as(layer, _LINEAR_LAYERS)


def leaf_layers(
    model: Layer, params: Params, path: str = ""
) -> Iterator[tuple[str, Layer, Params]]:
    """Yields (path, layer, params) for each layer inside jnn's containers, from input to output."""
    if not _behaves_as(model, _CONTAINERS):
        yield path or model.name, model, params
        return
    for key, child in model.children().items():
        own = params if isinstance(model, _WRAPPERS) else params.get(key, {})
        yield from leaf_layers(child, own, _path_of_child(model, path, key))


def replace_linear_layers(
    model: Layer, change: Callable[[str, Layer], Layer], path: str = ""
) -> Layer:
    """Returns a copy of the model in which `change(path, layer)` replaces each linear layer."""
    if not _behaves_as(model, _CONTAINERS):
        return change(path or model.name, model) if is_linear_layer(model) else model
    children = model.children().items()
    return model.with_children(
        {
            key: replace_linear_layers(child, change, _path_of_child(model, path, key))
            for key, child in children
        }
    )


def layers_needing_feedback(model: Layer, params: Params) -> dict[str, Params]:
    """Returns, by path, the parameters of the linear layers that pass δ to earlier parameters."""
    weighted = [part for part in leaf_layers(model, params) if jax.tree.leaves(part[2])]
    return {path: own for path, layer, own in weighted[1:] if is_linear_layer(layer)}


def require_only_linear_weights(method: Method, model: Layer, params: Params) -> None:
    """Refuses a weight matrix in any other kind of layer, which would silently get backprop."""
    for path, layer, own in leaf_layers(model, params):
        matrices = [
            name
            for name, leaf in by_path(own).items()
            if sum(size > 1 for size in leaf.shape) > 1 and not name.endswith(("bias", "embedding"))
        ]
        if matrices and not is_linear_layer(layer):
            reason = (
                f"its {matrices[0]!r} is a weight matrix, and the method reaches only those of "
                "Dense, Conv and GraphConv, within Sequential, Residual and Frozen"
            )
            method.refuse(layer, reason, path)


def require_no_surrogate(method: Method, model: Layer, params: Params) -> None:
    for path, layer, _ in leaf_layers(model, params):
        if layer.has_surrogate():
            reason = "it learns by a surrogate backward, and the method uses only the forward pass"
            method.refuse(layer, reason, path)


def _behaves_as(layer: Layer, classes: tuple[type[Layer], ...]) -> bool:
    """Whether `layer` has the forward and backward of one of `classes`, as a subclass may."""
    own = type(layer)
    return any(own.forward is cls.forward and own.backward is cls.backward for cls in classes)


def _path_of_child(container: Layer, path: str, key: str) -> str:
    return path if isinstance(container, _WRAPPERS) else f"{path}/{key}".lstrip("/")
