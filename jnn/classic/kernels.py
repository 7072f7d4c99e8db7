"""The kernel functions of support vector machines."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jnn.core.arrays import AnyArray, namespace
from jnn.core.pytrees import Record, static

KERNELS = ("linear", "polynomial", "rbf")


class Kernel(Record):
    """A kernel function and its hyperparameters."""

    kind: str | Callable[[Array, Array], Array] = static()
    """A name from `KERNELS`, or the user's own function of two matrices."""
    degree: int = static()
    gamma: float
    offset: float
    origin: AnyArray
    """The mean of the training data. Subtracting it avoids cancellation in squared distances."""

    def __call__(self, a: AnyArray, b: AnyArray) -> AnyArray:
        """Returns the (m, n) kernel matrix of rows `a`, (m, features), and `b`, (n, features)."""
        return self.against(b)(a)

    def against(self, b: AnyArray) -> Callable[[AnyArray], AnyArray]:
        """Returns the function a ↦ kernel(a, b). What depends on `b` alone is computed once."""
        if callable(self.kind):
            return partial(_checked_call, self.kind, b=b)
        if self.kind == "linear":
            return lambda a: a @ b.T
        if self.kind == "polynomial":
            return lambda a: _power(self.gamma * (a @ b.T) + self.offset, self.degree)
        xp, centred = namespace(b), b - self.origin[None]
        norms = self.gamma * xp.vecdot(centred, centred)

        def rbf(a: AnyArray) -> AnyArray:
            a = a - self.origin[None]
            exponents = (2 * self.gamma * a) @ centred.T
            exponents -= self.gamma * xp.vecdot(a, a)[:, None]
            exponents -= norms[None]
            return xp.exp(xp.minimum(exponents, 0))

        return rbf


def _power(base: AnyArray, degree: int) -> AnyArray:
    """By repeated squaring, since NumPy would call the far slower `pow` on each entry."""
    if degree == 1:
        return base
    even = _power(base * base, degree // 2)
    return even * base if degree % 2 else even


def _checked_call(function: Callable[[Array, Array], Array], a: AnyArray, b: AnyArray) -> Array:
    matrix = function(jnp.asarray(a), jnp.asarray(b))
    if jnp.shape(matrix) != (len(a), len(b)):
        raise ValueError(
            f"kernel(a, b) must give a value for each pair of rows, {(len(a), len(b))}, "
            f"not shape {jnp.shape(matrix)}"
        )
    return matrix
