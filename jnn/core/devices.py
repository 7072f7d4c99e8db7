"""Everything that is chosen by kind of device: block sizes, loop shapes and host threads."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.checks import is_concrete


def matmul(a: Any, b: Any) -> jax.Array:
    """`a @ b` with every bit of the inputs. By default a GPU keeps 11 bits, and a TPU 8."""
    if min(np.ndim(a), np.ndim(b)) > 1:
        return _highest(a, b)
    # A CPU keeps every bit anyway, and asking it to makes a product with a vector 8 times slower.
    return jax.lax.platform_dependent(a, b, cpu=_default, default=_highest)


_highest = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
_default = partial(jnp.matmul, precision=jax.lax.Precision.DEFAULT)


@dataclass(frozen=True)
class Tuning:
    """How a kind of device likes its work cut up. No result depends on it beyond rounding."""

    runs_on_host: bool
    """Whether the device is the processor itself, whose arrays NumPy reads without a copy."""
    block_units: int
    """The units of a Hopfield net whose fields come from one product."""
    rounds: int
    """How often such a block is refined between two looks at whether it has settled."""
    tile_chains: int
    """Chains that are swept together."""
    tile_floats: int
    """The scores of a modern net that are worth holding at once."""
    few_channels: int
    """Up to this many input channels, a convolution is quicker on several pixels at once."""
    convolution_pieces: int
    """The most groups that a convolution takes one by one."""
    convolves_in_loops: bool
    """Whether a convolution's gradient keeps its speed inside `scan` (jax issue 12868)."""
    sweep_bytes: int
    """The memory that the members of a sweep which train together should fill."""
    threads: int
    """Compiled calls worth running side by side."""


@cache
def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# A CPU wants a tile that stays in cache, and XLA runs products that small on one core.
CPU = Tuning(
    runs_on_host=True,
    block_units=64,
    rounds=1,
    tile_chains=256,
    tile_floats=2**17 - 1,
    few_channels=8,
    convolution_pieces=16,
    convolves_in_loops=False,
    sweep_bytes=2**21,
    threads=cores(),
)
# An accelerator pays a launch for each step of a loop, so it wants few and large steps.
ACCELERATOR = Tuning(
    runs_on_host=False,
    block_units=512,
    rounds=4,
    tile_chains=4096,
    tile_floats=2**26,
    few_channels=0,
    convolution_pieces=1,
    convolves_in_loops=True,
    sweep_bytes=2**32,
    threads=1,
)

_POOL = ThreadPoolExecutor(CPU.threads, "jnn")  # starts no thread until it is used


def device_of(*trees: Any) -> Any:
    """The device on which a computation on these arrays will run."""
    for leaf in jax.tree.leaves(trees):
        if isinstance(leaf, jax.Array) and is_concrete(leaf) and leaf.committed:
            return next(iter(leaf.devices()))
    default = jax.default_device.value
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def on_host[T](array: T) -> T:
    """A CPU device's array as NumPy's, on which nothing compiles. Any other stays as it is."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return array
    is_on_cpu = array.is_fully_addressable and next(iter(array.devices())).platform == "cpu"
    return np.asarray(array) if is_on_cpu else array  # type: ignore[return-value]


def on_device(tree: Any) -> Any:
    """The way back from `on_host`, for arrays that nothing will write to again."""
    if not is_concrete(tree):
        return tree
    return jax.device_put(tree, may_alias=True)  # jnp.asarray would compile for each shape


def aligned[T](array: T, copy: bool = False) -> T:
    """`array`, or if it is large and on the host, a copy that a CPU device adopts as it is.

    XLA's own copy takes twice as long, since only NumPy asks the system for huge pages. With
    `copy`, small ones are copied too, so that what is kept cannot change with the caller's array.
    """
    if not isinstance(array, np.ndarray):
        return array
    if not copy and (array.nbytes < 2**24 or tuning_for() is not CPU):
        return array
    raw = np.empty(array.nbytes + 64, np.uint8)
    own = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    own[...] = array
    return own  # type: ignore[return-value]


@contextmanager
def full_precision(float64: bool = True) -> Iterator[None]:
    """Exact matrix products and, if asked, float64: on the host where the device has none."""
    with ExitStack() as stack:
        stack.enter_context(jax.default_matmul_precision("highest"))
        stack.enter_context(jax.debug_nans(False))  # the callers look for NaN themselves
        if float64:
            stack.enter_context(jax.enable_x64())
            if device_of().platform == "tpu":
                stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield


def tuning_for(*trees: Any) -> Tuning:
    return CPU if device_of(*trees).platform == "cpu" else ACCELERATOR


def side_by_side[T](job: Callable[[int], T], count: int) -> list[T]:
    """The compiled calls `job(0)` to `job(count - 1)`, each made from a host thread of its own."""
    # A thread does not inherit what the caller set by `with jax.enable_x64()` and the like.
    kind: Any = type(jax.enable_x64)
    settings = [(each, each.value) for each in vars(jax).values() if isinstance(each, kind)]

    def finished(index: int) -> T:
        with ExitStack() as stack:
            for setting, value in settings:
                if setting.value != value:
                    stack.enter_context(setting(value))
            return jax.block_until_ready(job(index))

    first = job(0)  # returns once it is compiled and under way
    others = [_POOL.submit(finished, index) for index in range(1, count)]
    return [jax.block_until_ready(first), *(other.result() for other in others)]
