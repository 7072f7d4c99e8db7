"""Checks on arguments, with messages that name the argument and the fix."""

import numbers
from collections.abc import Collection
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.arrays import AnyArray as AnyArray
from jnn.core.arrays import is_concrete as is_concrete
from jnn.core.arrays import real_array as real_array


def known_true(condition: Any) -> bool:
    """Whether `condition` is concrete and true. A traced condition gives False."""
    return is_concrete(condition) and bool(condition)


def host_or_traced(*arrays: Any) -> tuple[ModuleType, list[Any]]:
    """Returns `(numpy, NumPy arrays)` or, if any array is traced, `(jax.numpy, JAX arrays)`.

    One-off preparation is best done in NumPy, which has float64 and compiles nothing.
    """
    xp = np if is_concrete(arrays) else jnp
    return xp, [xp.asarray(array) for array in arrays]


def require_finite(name: str, array: AnyArray) -> None:
    if is_concrete(array) and not (finite := np.isfinite(array)).all():
        index = tuple(int(i) for i in np.unravel_index(np.argmin(finite), finite.shape))
        raise ValueError(
            f"{name} holds NaN or infinity, first at index {index}; drop or fill those values"
        )


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}, not {value!r}")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_fraction(name: str, value: Any) -> None:
    if np.ndim(value) or (is_concrete(value) and not 0 <= value <= 1):
        raise ValueError(f"{name} must be one number from 0 to 1, not {value!r}; 25% is 0.25")


def require_positive(name: str, value: Any) -> None:
    if np.ndim(value) or (is_concrete(value) and not 0 < value < np.inf):
        raise ValueError(f"{name} must be a finite number above 0, not {value}")


def as_key(key: Any, purpose: str) -> jax.Array:
    """Returns a single typed PRNG key, given a typed or a legacy uint32 one."""
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.ndim:
            raise ValueError(f"{purpose} takes one key, not {key.size}; use jax.vmap over keys")
        return key
    raise ValueError(f"{purpose} needs a random key: pass key=jax.random.key(0)")
