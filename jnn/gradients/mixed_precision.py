"""Mixed precision: a model that computes in a narrow float, and loss scaling for its gradients."""

from collections.abc import Callable
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
from jax import Array, lax

from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.layers.recording import is_statistic

_BACKOFF, _ATTEMPTS = 16, 8


class MixedPrecision(Layer, tag="InPrecision"):
    """Runs `layer` in another dtype, and gives its output back in float32."""

    layer: Layer
    dtype: str
    row_by_row = True

    def __post_init__(self) -> None:
        if not jnp.issubdtype(self.dtype, jnp.floating):
            raise ValueError(
                f"compute_dtype must be a float such as jnp.bfloat16, not {self.dtype}"
            )
        if jax.dtypes.canonicalize_dtype(self.dtype) != self.dtype:
            raise ValueError(
                f"JAX would narrow compute_dtype={self.dtype}; "
                "pass float64 data inside `with jax.enable_x64():` instead"
            )

    def init(self, key: Array, x: Any) -> Params:
        return self.layer.init(key, x)

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, Any]:
        params, x = _cast_floats((params, x), self.dtype)
        output, saved = self.layer.forward(params, x, context)
        return _cast_floats(output, "float32"), saved

    def backward(self, params: Params, saved: Any, d_output: Any) -> tuple[Params, Any]:
        params, d_output = _cast_floats((params, d_output), self.dtype)
        return _cast_floats(self.layer.backward(params, saved, d_output), "float32")

    def trainable(self, params: Params) -> Any:
        return self.layer.trainable(params)

    def weights_for_l2(self, params: Params) -> Any:
        return self.layer.weights_for_l2(params)


def _cast_floats(tree: Any, dtype: str) -> Any:
    """Casts float leaves, except running statistics, whose small updates would be rounded away."""

    def cast(path: Any, leaf: Array) -> Array:
        is_cast = jnp.issubdtype(leaf.dtype, jnp.floating) and not is_statistic(path)
        return leaf.astype(dtype) if is_cast else leaf

    return jax.tree.map_with_path(cast, tree)


def needs_loss_scaling(model: Layer) -> TypeGuard[MixedPrecision]:
    """True for float16, which underflows below 6e-5. bfloat16 has the range of float32."""
    return isinstance(model, MixedPrecision) and jnp.finfo(model.dtype).nexp < 8


def with_loss_scaling(
    model: Layer, backward: Callable[[Any], tuple[Params, ...]], d_outputs: Any
) -> Params:
    """Returns backward(s · δ)[0] / s, for a power of two s that fills the dtype's range.

    If the gradients overflow, the pass is repeated with a smaller s. So no step is skipped, and
    no loss scale is carried from one step to the next.
    """
    if not needs_loss_scaling(model):
        return backward(d_outputs)[0]
    size = sum(abs(d).sum() for d in jax.tree.leaves(d_outputs))
    exponent = jnp.finfo(model.dtype).maxexp - 1 - jnp.frexp(size)[1]
    first = jnp.ldexp(jnp.float32(1), jnp.clip(exponent, -80, 120))

    def attempt(loop: tuple[Array, Params]) -> tuple[Array, Params]:
        scale = first / jnp.float32(_BACKOFF) ** loop[0]
        gradients = backward(jax.tree.map(lambda d: d * scale, d_outputs))[0]
        return loop[0] + 1, jax.tree.map(lambda g: g / scale, gradients)

    def overflowed(loop: tuple[Array, Params]) -> Array:
        finite = jnp.array([jnp.isfinite(g).all() for g in jax.tree.leaves(loop[1])]).all()
        return (loop[0] == 0) | (~finite & (loop[0] < _ATTEMPTS))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda d: backward(d)[0], d_outputs))
    return lax.while_loop(overflowed, attempt, (jnp.int32(0), blank))[1]
