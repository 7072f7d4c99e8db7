"""Kernels: inner products in a space that is never built."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jnn.core.pytrees import Record, static

KERNELS = ("linear", "polynomial", "rbf")


class Kernel(Record):
    """Call it on (m, features) and (n, features) for the (m, n) matrix."""

    kind: Any = static()
    """A name from `KERNELS`, or the user's own function of two matrices."""
    degree: int = static()
    gamma: Any
    offset: Any
    origin: Any
    """The mean of the training data, far from which squared distances would cancel."""

    def __call__(self, a: Array, b: Array) -> Array:
        if callable(self.kind):
            matrix = self.kind(a, b)
            if jnp.shape(matrix) != (len(a), len(b)):
                raise ValueError(
                    f"kernel(a, b) must give a value for each pair of rows, {(len(a), len(b))}, "
                    f"not shape {jnp.shape(matrix)}"
                )
            return matrix
        if self.kind == "linear":
            return a @ b.T
        if self.kind == "polynomial":
            return (self.gamma * (a @ b.T) + self.offset) ** self.degree
        a, b = a - self.origin[None], b - self.origin[None]
        squares = (a * a).sum(1)[:, None] - 2 * (a @ b.T) + (b * b).sum(1)[None]
        return jnp.exp(-self.gamma * jnp.maximum(squares, 0))
