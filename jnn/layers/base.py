"""What every layer is: a forward pass, and the backward pass written beside it."""

import copy
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax

from jnn.core.pytrees import Spec
from jnn.layers.context import Context, prepared

Params = dict[str, Any]


class Layer(Spec):
    """A pure function with parameters. Subclass it, and declare settings as annotated fields.

    A layer holds no arrays: `init` makes the parameters, and they travel beside it.
    """

    surrogate: ClassVar[bool] = False
    """Whether `backward` differs from the true derivative on purpose."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The names of the parameters that training leaves as they are."""

    def init(self, key: jax.Array, x: Any) -> Params:
        """New parameters, for inputs like the batch `x`."""
        return {}

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, Any]:
        """The output, and whatever `backward` will need."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(params, x, context)")

    def backward(self, params: Params, saved: Any, d_output: Any) -> tuple[Params, Any]:
        """The loss's gradients for the parameters and the input, given that for the output."""
        raise NotImplementedError(
            f"{type(self).__name__} has no hand-written backward; "
            'write one, or use method="autodiff"'
        )

    def apply(self, params: Params, x: Any, context: Context | None = None) -> Any:
        """The output alone."""
        self.check_input(x)
        return output_of(self, params, x, prepared(context))

    def check_input(self, x: Any) -> None:
        """Refuses values of `x` that the layer cannot take. It is called outside `jit`."""

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", type(self).__name__).lower()

    def children(self) -> dict[str, "Layer"]:
        """The layers inside this one, by the keys of their parameters."""
        return {key: value for key, value in vars(self).items() if isinstance(value, Layer)}

    def with_children(self, children: Mapping[str, "Layer"]) -> Self:
        changed = copy.copy(self)
        vars(changed).update(children)
        return changed

    def has_surrogate(self) -> bool:
        return self.surrogate or any(child.has_surrogate() for child in self.children().values())

    def trainable(self, params: Params) -> Any:
        """A tree like `params`, with True for each leaf that training may change."""
        if not isinstance(params, Mapping):
            return jax.tree.map(lambda _: True, params)
        children = self.children()
        return {
            key: children[key].trainable(value)
            if key in children
            else jax.tree.map(lambda _, key=key: key not in self.fixed, value)
            for key, value in params.items()
        }


@jax.jit
def output_of(model: Layer, params: Params, x: Any, context: Context) -> Any:
    return model.forward(params, x, context)[0]


def require_layer(name: str, value: Any) -> None:
    if not isinstance(value, Layer):
        is_class = isinstance(value, type) and issubclass(value, Layer)
        fix = f"write {value.__name__}()" if is_class else "subclass jnn.Layer for one of your own"
        raise TypeError(f"{name} must be a layer, not {value!r}; {fix}")


def require_axes(layer: Layer, x: Any, *axes: str) -> None:
    if x.ndim != len(axes):
        raise ValueError(f"{layer} takes inputs of shape ({', '.join(axes)}), not {x.shape}")


def require_width(layer: Layer, x: Any, width: int) -> None:
    if x.shape[-1:] != (width,):
        raise ValueError(
            f"{layer} has parameters for inputs whose last axis is {width}, not for shape "
            f"{x.shape}; call init with an example of these inputs"
        )
