"""A layer from a plain function."""

from collections.abc import Callable

from jaxtyping import PyTree

from jnn.layers.base import Layer, Params
from jnn.layers.context import Context


class Lambda(Layer):
    """y = function(x), for any JAX function of a batch. It has no parameters.

    Args:
        function: It is given the whole batch.
        pullback: The hand-written backward, from `(x, δ)` to ∂x. `method="manual"` needs it, and
            `"auto"` follows it. Without one, `"auto"` differentiates the function.

    >>> import jax.numpy as jnp
    >>> sine = Lambda(jnp.sin, lambda x, delta: delta * jnp.cos(x))
    >>> last_step = Lambda(lambda x: x[:, -1])
    >>> last_step.apply({}, jnp.ones((4, 7, 3))).shape
    (4, 3)
    """

    function: Callable[[PyTree], PyTree]
    pullback: Callable[[PyTree, PyTree], PyTree] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise TypeError(f"function must be a function of x, not {self.function!r}")
        if not (self.pullback is None or callable(self.pullback)):
            raise TypeError(f"pullback must be a function of (x, delta), not {self.pullback!r}")

    def forward(self, params: Params, x: PyTree, context: Context) -> tuple[PyTree, PyTree]:
        return self.function(x), x

    def backward(self, params: Params, x: PyTree, delta: PyTree) -> tuple[Params, PyTree]:
        if self.pullback is None:
            raise NotImplementedError(
                f"{self} has no hand-written backward; give it pullback=lambda x, delta: ..., "
                'or train with method="auto"'
            )
        d_input = self.pullback(x, delta)
        if hasattr(x, "shape") and d_input is not None and d_input.shape != x.shape:
            raise ValueError(
                f"the pullback of {self} must give the shape of x, {x.shape}, not {d_input.shape}"
            )
        return {}, d_input

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.function, '__name__', self.function)})"
