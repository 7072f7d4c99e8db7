"""Calling NumPy code from traced code, on a CPU alone."""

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
    """`function(out, *shared, rows)`, which fills NumPy arrays shaped like `results`.

    Args:
        function: It must not call JAX. The leaves of its arguments are NumPy arrays.
        results: A pytree of shapes and dtypes.
        shared: Under `vmap` over any of these, `function` is called once for each.
        rows: Arrays whose rows give the rows of the results, each on its own. A `vmap` over these
            alone only adds rows to one call.
        elsewhere: `elsewhere(*shared, rows)` takes the place of the callback on an accelerator.
    """
    rank = len(jax.tree.leaves(results)[0].shape)

    def callback(context: Any, *buffers: Any) -> None:
        out, shared, rows = jax.tree.map(np.asarray, buffers)
        mapped = jax.tree.leaves(out)[0].shape[: jax.tree.leaves(out)[0].ndim - rank]
        depth = len(mapped)

        def spread(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, mapped + array.shape[depth:])

        def joined(array: np.ndarray) -> np.ndarray:
            return array.reshape(math.prod(array.shape[: depth + 1]), *array.shape[depth + 1 :])

        if not depth:
            function(out, *shared, rows)
        elif rows is not None and all(
            math.prod(a.shape[:depth]) == 1 for a in jax.tree.leaves(shared)
        ):
            shared = jax.tree.map(lambda array: array.reshape(array.shape[depth:]), shared)
            rows = jax.tree.map(lambda array: joined(spread(array)), rows)
            function(jax.tree.map(joined, out), *shared, rows)
        else:
            everything = out, *jax.tree.map(spread, (*shared, rows))
            for index in np.ndindex(mapped):
                function(*jax.tree.map(lambda array, i=index: array[(*i, ...)], everything))

    def call(*arguments: Any) -> Any:
        wrapped = buffer_callback(callback, results, vmap_method="expand_dims")
        return wrapped(arguments[:-1], arguments[-1])

    if elsewhere is None:
        return call(*shared, rows)
    return jax.lax.platform_dependent(*shared, rows, cpu=call, default=elsewhere)
