"""Calling NumPy code from traced code, on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


def numpy_callback(
    function: Callable[..., None],
    results: Any,
    shared: tuple[Any, ...],
    rows: Any = None,
    elsewhere: Callable[..., Any] | None = None,
) -> Any:
    """Calls `function(out, *shared, rows)`, which fills the NumPy arrays in `out` in place.

    Args:
        function: It gets pytrees of NumPy arrays, and must not call JAX.
        results: A pytree of shapes and dtypes, which describes `out`.
        shared: Arguments without a batch axis. A `vmap` over any of these calls `function` once
            for each mapped element.
        rows: Arrays with a leading batch axis, whose rows are processed independently. A `vmap`
            over only these is merged into the batch axis of a single call.
        elsewhere: A JAX function of `(*shared, rows)`, which replaces the callback on accelerators.

    Returns:
        The filled `out`, as JAX arrays.
    """
    rank = len(jax.tree.leaves(results)[0].shape)

    def callback(context: Any, *buffers: Any) -> None:
        out, shared, rows = jax.tree.map(np.asarray, buffers)
        mapped = jax.tree.leaves(out)[0].shape[: jax.tree.leaves(out)[0].ndim - rank]
        depth = len(mapped)

        def broadcast(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, mapped + array.shape[depth:])

        def merge_batch_axes(array: np.ndarray) -> np.ndarray:
            return array.reshape(math.prod(array.shape[: depth + 1]), *array.shape[depth + 1 :])

        if not depth:
            function(out, *shared, rows)
        elif rows is not None and all(
            math.prod(a.shape[:depth]) == 1 for a in jax.tree.leaves(shared)
        ):
            shared = jax.tree.map(lambda array: array.reshape(array.shape[depth:]), shared)
            rows = jax.tree.map(lambda array: merge_batch_axes(broadcast(array)), rows)
            function(jax.tree.map(merge_batch_axes, out), *shared, rows)
        else:
            everything = out, *jax.tree.map(broadcast, (*shared, rows))
            for index in np.ndindex(mapped):
                function(*jax.tree.map(lambda array, i=index: array[(*i, ...)], everything))

    def call(*arguments: Any) -> Any:
        wrapped = buffer_callback(callback, results, vmap_method="expand_dims")
        return wrapped(arguments[:-1], arguments[-1])

    if elsewhere is None:
        return call(*shared, rows)
    return jax.lax.platform_dependent(*shared, rows, cpu=call, default=elsewhere)
