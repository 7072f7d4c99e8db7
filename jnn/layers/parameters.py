"""Checking that a tree of parameters belongs to a model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jnn.core.tables import by_path

if TYPE_CHECKING:
    from jnn.layers.base import Layer, Params

Shapes = dict[str, tuple[int, ...]]


@jax.jit
def drawn_params(model: "Layer", x: Any) -> "Params":
    """Meant for its `eval_shape`, whose traces are cached."""
    return model.init(jax.random.key(0), x)


def require_params(model: "Layer", params: "Params", x: Any) -> None:
    """Refuses `params` unless they have the names and shapes that `model.init` would give."""
    model = model.with_layers(lambda layer: layer.for_shapes()).for_shapes()
    wanted = _wanted(model, x)
    if wanted is None:
        return
    given = {path: np.shape(leaf) for path, leaf in by_path(params).items()}
    fix = "use the parameters from this model's init"
    for path in wanted | given:
        if path not in given:
            raise ValueError(
                f"params lacks {path!r}; {fix}, or start from them: model.init(key, x) | params"
            )
        if path not in wanted:
            raise ValueError(f"params has {path!r}, which the model has no use for; {fix}")
        if given[path] != wanted[path] and not _fits_other_lengths(model, x, path, given[path]):
            raise ValueError(
                f"params has {path!r} of shape {given[path]}, but for inputs of shape "
                f"{jax.tree.map(np.shape, x)} the model needs {wanted[path]}; {fix}, "
                "and inputs like those that it was given"
            )


def _wanted(model: "Layer", x: Any) -> Shapes | None:
    """None if `init` cannot tell, as where a user's layer gets its parameters from elsewhere."""
    try:
        shapes = by_path(drawn_params.eval_shape(model, x))
    except Exception:  # if the input is at fault, the forward pass says so next
        return None
    return {path: leaf.shape for path, leaf in shapes.items()} or None


def _fits_other_lengths(model: "Layer", x: Any, path: str, shape: tuple[int, ...]) -> bool:
    """Whether `shape` is off only along axes that follow the batch size or the sequence length.

    A table of positions that was made for long sequences also serves short ones.
    """
    wanted, *others = (_wanted(model, each) or {} for each in (x, *_lengthened(x)))
    sizes = zip(shape, wanted[path], *(other[path] for other in others if other), strict=False)
    return len(shape) == len(wanted[path]) and all(
        given == own or any(size != own for size in varied) for given, own, *varied in sizes
    )


def _lengthened(x: Any) -> Iterator[Any]:
    for axis in (0, 1):

        def doubled(leaf: Any, axis: int = axis) -> Any:
            is_features = axis == leaf.ndim - 1 and leaf.dtype.kind not in "iu"
            shape = [n * (1 + (a == axis and not is_features)) for a, n in enumerate(leaf.shape)]
            return jax.ShapeDtypeStruct(shape, leaf.dtype)

        yield jax.tree.map(doubled, x)
