"""Runs one solver in either NumPy or JAX.

A solver is written once, for the `namespace` of its arrays, with the `cond` and `while_loop` of
this module and the routines of `linalg`. An untraced call on a CPU runs in NumPy, because compiling
would take a hundred times as long as a small fit. Under `jit` or `vmap`, or on an accelerator, the
same function is compiled.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from threadpoolctl import ThreadpoolController

from jnn.core.arrays import AnyArray, is_concrete, namespace
from jnn.core.devices import aligned, full_precision, on_device, side_by_side, tuning_for
from jnn.core.loops import map_tiles

_MAX_SINGLE_THREAD_VALUES = 2**21
"""On less data than this, waking BLAS threads takes longer than they save."""


def cond[T](condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`lax.cond`, or Python's `if` for a NumPy condition."""
    if namespace(condition) is jnp:
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def while_loop[T](should_continue: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, or Python's `while` if the state holds no JAX array."""
    if namespace(*jax.tree.leaves(state)) is jnp:
        return lax.while_loop(should_continue, body, state)
    while should_continue(state):
        state = body(state)
    return state


def in_threads[A, T](f: Callable[[A], T], parts: Sequence[A]) -> list[T]:
    """Maps a NumPy function over some parts in host threads, each with one BLAS thread."""

    def job(index: int) -> T:
        with np.errstate(all="ignore"):
            return f(parts[index])

    if len(parts) < 2:
        return [f(part) for part in parts]
    with _ONE_BLAS_THREAD():
        return side_by_side(job, len(parts))


def map_blocks(f: Callable[[AnyArray], AnyArray], x: AnyArray, size: int) -> AnyArray:
    """`f(x)` for an `f` that treats each row of a matrix alone, computed `size` rows at a time."""
    if namespace(x) is np:
        return np.concatenate(in_threads(f, np.split(x, range(size, len(x), size))))
    return map_tiles(f, x, size)


def can_use_numpy(*arguments: Any) -> bool:
    """Whether the arguments are untraced, and a computation on them would run on the CPU."""
    return is_concrete(arguments) and tuning_for(arguments).runs_on_host


def run_solver[T](solver: Callable[..., T], x: AnyArray, *arguments: Any) -> T:
    """Calls a jitted solver that is written for both namespaces, in NumPy where that is possible.

    The result has the same types as that of `run_compiled`.
    """
    if not can_use_numpy(x, arguments):
        return run_compiled(solver, aligned(x), *arguments)
    result = run_in_numpy(solver, x, *arguments)
    return result if x.dtype == np.float64 else on_device(result)


def run_compiled[T](solver: Callable[..., T], x: AnyArray, *arguments: Any) -> T:
    """Calls a JAX solver in the precision of `x`, whatever JAX's settings.

    float64 results are returned in NumPy, since a JAX array would drop to float32 on first use.
    """
    is_float64 = x.dtype == np.float64
    with full_precision(is_float64):
        result = solver(x, *arguments)
        return jax.device_get(result) if is_float64 and is_concrete(result) else result


def run_in_numpy[T](solver: Callable[..., T], *arguments: Any) -> T:
    """Calls the Python function behind a jitted solver, on NumPy arrays."""
    leaves, structure = jax.tree.flatten(arguments)
    # One memory layout, so that the rounding does not depend on that of the input.
    leaves = [np.asarray(a, order="C") if isinstance(a, AnyArray) else a for a in leaves]
    with numpy_settings(max(getattr(leaf, "size", 1) for leaf in leaves)):
        return solver.__wrapped__(*structure.unflatten(leaves))  # type: ignore[attr-defined]


@contextmanager
def numpy_settings(values: int) -> Iterator[None]:
    """The context for a NumPy solver whose largest array has this many values."""
    is_small = values <= _MAX_SINGLE_THREAD_VALUES
    # As in JAX, a failed step gives NaN without a warning, and the solver looks for that.
    with np.errstate(all="ignore"), _ONE_BLAS_THREAD() if is_small else nullcontext():
        yield


class _OneBlasThread:
    """Limits BLAS to one thread. The limit is global, so the last caller to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._callers, self._limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(_blas_libraries().limit(limits=1))
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
