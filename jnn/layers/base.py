"""What every layer is: a forward pass, and the backward pass written beside it."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import PyTree

from jnn.core.arrays import jax_ready
from jnn.core.pytrees import Spec
from jnn.layers.context import Context, prepared, without_padded_nan
from jnn.layers.parameters import require_params
from jnn.layers.recording import is_recording, is_statistic

Params = dict[str, Any]

_NEVER_PENALISED = ("bias", "scale", "embedding")


class Layer(Spec):
    """A pure function with parameters. Subclass it, and declare settings as annotated fields.

    A layer holds no arrays: `init` makes the parameters, and they travel beside it.

    >>> class Gain(Layer):
    ...     def init(self, key, x):
    ...         return {"gain": jax.numpy.full((), 2.0)}
    ...
    ...     def forward(self, params, x, context):
    ...         return params["gain"] * x, x
    ...
    ...     def backward(self, params, x, delta):
    ...         return {"gain": (delta * x).sum()}, params["gain"] * delta
    >>> Gain().apply(Gain().init(jax.random.key(0), None), [[3.0]]).tolist()
    [[6.0]]
    """

    surrogate: ClassVar[bool] = False
    """Whether `backward` differs from the true derivative on purpose."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The names of the parameters that training leaves as they are."""
    penalised: ClassVar[tuple[str, ...] | None] = None
    """The names of the parameters that `l2` applies to, if they are not just the kernels."""

    def init(self, key: jax.Array, x: PyTree) -> Params:
        """Draws new parameters.

        Args:
            key: A JAX random key.
            x: A batch like the inputs to come, with the batch axis first.

        Returns:
            A dict of arrays, nested if the layer holds other layers. It may be empty.
        """
        return {}

    def forward(self, params: Params, x: PyTree, context: Context) -> tuple[PyTree, PyTree]:
        """The forward pass.

        Args:
            params: The layer's parameters, from `init` or from a run.
            x: A batch of inputs: an array, or a tree of arrays.
            context: The random key, the mask and the graph, where there are any.

        Returns:
            The output, and whatever `backward` will need.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(params, x, context)")

    def backward(self, params: Params, saved: PyTree, d_output: PyTree) -> tuple[Params, PyTree]:
        """The hand-written backward pass.

        Args:
            params: The layer's parameters, from `init` or from a run.
            saved: The second result of `forward`.
            d_output: δ, the loss's gradient for the output, in the output's shape.

        Returns:
            The gradients for the parameters and for the input; None for an input of whole numbers.
        """
        raise NotImplementedError(
            f"{type(self).__name__} has no hand-written backward; "
            'write one, or train with method="auto"'
        )

    def apply(self, params: Params, x: PyTree, context: Context | None = None) -> PyTree:
        """Checks the input, and runs the compiled forward pass.

        Args:
            params: The layer's parameters, from `init` or from a run.
            x: A batch of inputs: an array, or a tree of arrays.
            context: By default an empty one, which means prediction: dropout is off.

        Returns:
            The output alone.
        """
        x = as_arrays("x", x)
        self.check_input(x)
        if is_recording():  # a container calls it, and new statistics could not leave a nested jit
            return self.forward(params, x, prepared(context))[0]
        return output_of(self, params, x, prepared(context))

    def check_input(self, x: PyTree) -> None:
        """Refuses values of `x` that the layer cannot take. It is called outside `jit`."""

    @property
    def name(self) -> str:
        """The class's name in snake case, from which containers name its parameters."""
        return re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", type(self).__name__).lower()

    def children(self) -> dict[str, "Layer"]:
        """The layers inside this one, by the keys of their parameters."""
        return {key: value for key, value in vars(self).items() if isinstance(value, Layer)}

    def with_children(self, children: Mapping[str, "Layer"]) -> Self:
        """A copy with these layers in place of its `children`."""
        changed = copy.copy(self)
        vars(changed).update(children)
        return changed

    def all_layers(self) -> Iterator["Layer"]:
        """This layer and every layer within it, also those held in tuples and lists."""
        yield self
        for value in jax.tree.leaves(vars(self), is_leaf=_is_layer):
            if _is_layer(value):
                yield from value.all_layers()

    def with_layers(self, change: Callable[["Layer"], "Layer"], deep: bool = True) -> Self:
        """Replaces the layers within this one.

        Args:
            change: From a layer to its replacement.
            deep: Whether to go to every depth, or only to the first.

        Returns:
            A changed copy.
        """

        def one(value: Any) -> Any:
            if not _is_layer(value):
                return value
            return change(value.with_layers(change) if deep else value)

        holders = {
            name: value
            for name, value in vars(self).items()
            if any(map(_is_layer, jax.tree.leaves(value, is_leaf=_is_layer)))
        }
        changed = copy.copy(self)
        vars(changed).update(jax.tree.map(one, holders, is_leaf=_is_layer))
        return changed

    def for_shapes(self) -> "Layer":
        """A twin whose `init` gives the right shapes, for a layer that cannot draw parameters."""
        return self

    def has_surrogate(self) -> bool:
        """Whether this layer, or any within it, has a surrogate gradient."""
        return any(layer.surrogate for layer in self.all_layers())

    def trainable(self, params: Params) -> PyTree:
        """A tree like `params`, with True for each leaf that an optimiser may change."""
        learned = jax.tree.map_with_path(lambda path, _: not is_statistic(path), params)
        if not isinstance(params, Mapping):
            return learned
        children = self.children()
        return {
            key: children[key].trainable(value)
            if key in children
            else jax.tree.map(lambda free, key=key: free and key not in self.fixed, learned[key])
            for key, value in params.items()
        }

    def weights_for_l2(self, params: Params) -> PyTree:
        """A tree like `params` that says if `l2` applies to each leaf: yes, no or unknown."""

        def mark(path: tuple[Any, ...], leaf: Any) -> str:
            names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
            if is_statistic(path):
                return "no"
            if self.penalised is not None:
                return "yes" if {names[0], names[-1]} & set(self.penalised) else "no"
            if names[-1].endswith("kernel"):
                return "yes"
            return "no" if names[-1].endswith(_NEVER_PENALISED) else "unknown"

        marks = jax.tree.map_with_path(mark, params)
        if not isinstance(params, dict):
            return marks
        inner = {key: child for key, child in self.children().items() if key in params}
        return marks | {key: child.weights_for_l2(params[key]) for key, child in inner.items()}


def _is_layer(value: Any) -> bool:
    return isinstance(value, Layer)


@jax.jit
def output_of(model: Layer, params: Params, x: PyTree, context: Context) -> PyTree:
    require_params(model, params, x)  # while tracing, so a warm call pays nothing for it
    return model.forward(params, without_padded_nan(x, context.mask), context)[0]


def as_arrays(name: str, tree: PyTree, columns: tuple[str, ...] | None = None) -> PyTree:
    """Users' data as a tree of arrays that enter JAX unchanged. A list of numbers is one array."""

    def is_list_of_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(map(np.isscalar, jax.tree.leaves(node)))

    def converted(leaf: Any) -> Any:
        is_ready = isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) and leaf.dtype.itemsize < 8
        return leaf if is_ready else jax_ready(name, leaf, columns)

    return jax.tree.map(converted, tree, is_leaf=is_list_of_numbers)


def require_layer(name: str, value: Any) -> None:
    if not isinstance(value, Layer):
        is_class = isinstance(value, type) and issubclass(value, Layer)
        fix = f"write {value.__name__}()" if is_class else "subclass jnn.Layer for one of your own"
        raise TypeError(f"{name} must be a layer, not {value!r}; {fix}")


def require_axes(layer: Layer, x: PyTree, *axes: str) -> None:
    if x.ndim != len(axes):
        raise ValueError(f"{layer} takes inputs of shape ({', '.join(axes)}), not {x.shape}")


def require_width(layer: Layer, x: PyTree, width: int) -> None:
    if x.shape[-1:] != (width,):
        raise ValueError(
            f"{layer} has parameters for inputs whose last axis is {width}, not for shape "
            f"{x.shape}; call init with an example of these inputs"
        )
