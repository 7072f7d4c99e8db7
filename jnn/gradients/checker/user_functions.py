"""Calling the user's code in the highest precision that it supports."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.devices import full_precision
from jnn.gradients.checker.arguments import (
    Arguments,
    Leaves,
    dtype_of,
    is_inexact,
    match_framework,
    to_numpy,
)

Cast = Callable[[Any], np.ndarray]
"""Converts an argument to a NumPy array of the dtype that the code will run in."""


class _MisuseError(ValueError):
    """An error in the user's call, which retrying in another precision would not fix."""


def in_given_dtype(leaf: Any) -> np.ndarray:
    """Converts `leaf` to a NumPy array of the dtype that JAX would give it."""
    return to_numpy(leaf).astype(jax.dtypes.canonicalize_dtype(dtype_of(leaf)))


@contextmanager
def at_best_precision[T](prepare: Callable[[Cast, bool], T]) -> Iterator[T]:
    """Yields the first `prepare(cast, trace)` that succeeds, inside `full_precision`.

    The attempts are, in order: traced in float64, traced in the given dtypes, eager in float64 and
    eager in the given dtypes. If all fail, the last error is raised, since that attempt matches how
    the user would run the code.
    """
    user_x64 = jax.enable_x64.value
    dtypes = (to_numpy, True), (in_given_dtype, user_x64)
    attempts = [(trace, cast, x64) for trace in (True, False) for cast, x64 in dtypes]
    with full_precision():
        for attempt in attempts:
            trace, cast, x64 = attempt
            try:
                with jax.enable_x64(x64), warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # about dtypes that the user never chose
                    prepared = prepare(cast, trace)
                break
            except Exception as error:
                if type(error).__name__ == "TraceContextError":
                    error.add_note("Pass the NNX module in params or args, not by closure.")
                if attempt is attempts[-1] and isinstance(
                    error, jax.errors.TracerArrayConversionError
                ):
                    raise TypeError(
                        "JAX cannot differentiate this code; pass grad= or vjp="
                    ) from error
                if attempt is attempts[-1] or isinstance(error, _MisuseError):
                    raise
        yield prepared


@dataclass
class UserFunctions:
    """The user's `f`, `grad` and `vjp`, wrapped as functions of leaves keyed by path."""

    f: Callable[..., Any]
    params: Arguments
    args: Arguments
    grad: Callable[..., Any] | None
    vjp: Callable[..., Any] | None
    has_aux: bool
    layout: tuple[Any, list[Any]] = (None, [])
    """The structure and leaves of the latest output. Cotangents are given the same structure."""

    def _arguments(self, cast: Cast, leaves: Leaves) -> tuple[Any, ...]:
        array = np.array if all(isinstance(a, np.ndarray) for a in leaves.values()) else jnp.asarray

        def convert(leaf: Any) -> Any:
            return array(cast(leaf))

        return self.params.rebuilt(leaves, convert), *self.args.rebuilt({}, convert)

    def outputs(self, cast: Cast, leaves: Leaves) -> list:
        result = self.f(*self._arguments(cast, leaves))
        if self.has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise _MisuseError("with has_aux=True, f must give a pair (output, aux)")
            result = result[0]
        all_leaves, structure = jax.tree.flatten(result)
        self.layout = structure, all_leaves
        outputs = [leaf for leaf in all_leaves if is_inexact(leaf)]
        if all(0 in np.shape(leaf) for leaf in outputs):
            raise _MisuseError("f must give floats, or there is nothing to differentiate")
        if self.grad and (
            len(outputs) > 1 or np.shape(outputs[0]) or dtype_of(outputs[0]).kind == "c"
        ):
            shapes = ", ".join(f"{dtype_of(y)}{list(np.shape(y))}" for y in outputs)
            raise _MisuseError(
                f"grad is for an f that gives one real number, not {shapes}; "
                "pass vjp= for any output, or has_aux=True for (loss, aux)"
            )
        return outputs

    def gradients(self, cast: Cast, leaves: Leaves, cotangent: list) -> Leaves:
        params, *args = self._arguments(cast, leaves)
        if self.vjp:
            structure, all_leaves = self.layout
            pieces = iter(cotangent)
            filled = [
                match_framework(y, next(pieces)) if is_inexact(y) else None for y in all_leaves
            ]
            return self._gradients_by_path(self.vjp(params, structure.unflatten(filled), *args))
        assert self.grad
        return self._gradients_by_path(self.grad(params, *args))

    def _gradients_by_path(self, gradient: Any) -> Leaves:
        wanted, found = self.params.parameters.keys(), Arguments(gradient).leaves
        if self.has_aux and isinstance(gradient, tuple) and not wanted <= found.keys():
            found = Arguments(gradient[0]).leaves  # as jax.grad(f, has_aux=True) gives it
        return {path: found[path] for path in wanted if path in found}
