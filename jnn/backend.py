"""Everything that is chosen by kind of device: block sizes, loop shapes and host threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jnn.checks import is_concrete

T = TypeVar("T")


def matmul(a: Any, b: Any) -> jax.Array:
    """`a @ b` with every bit of the inputs. By default a GPU keeps 11 bits, and a TPU 8."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


@dataclass(frozen=True)
class Tuning:
    """How a kind of device likes its work cut up. No result depends on it beyond rounding."""

    block_units: tuple[int, int]
    """The fewest and the most units of a Hopfield net whose fields come from one product."""
    tile_cues: int
    """Cues that are swept together."""
    tile_floats: int
    """The most overlaps or states that a tile should carry."""
    loops_are_cheap: bool
    """Whether to loop over small independent problems, so that each can stop early."""
    threads: int
    """Compiled calls worth running side by side."""


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# A CPU wants a tile that stays in cache, and XLA runs products that small on one core.
CPU = Tuning((32, 128), 128, 2**17 - 1, loops_are_cheap=True, threads=_cores())
# An accelerator pays a launch for each step of a loop, so it wants few and large steps.
ACCELERATOR = Tuning((256, 512), 4096, 2**26, loops_are_cheap=False, threads=1)

_POOL = ThreadPoolExecutor(CPU.threads, "jnn")  # starts no thread until it is used


def device_of(*trees: Any) -> Any:
    """The device on which a computation on these arrays will run."""
    for leaf in jax.tree.leaves(trees):
        if isinstance(leaf, jax.Array) and is_concrete(leaf) and leaf.committed:
            return next(iter(leaf.devices()))
    default = jax.default_device.value
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def tuning_for(*trees: Any) -> Tuning:
    return CPU if device_of(*trees).platform == "cpu" else ACCELERATOR


def side_by_side(job: Callable[[int], T], count: int) -> list[T]:
    """`job(0)` to `job(count - 1)`, each on a host thread of its own."""
    device = device_of()

    def finished(index: int) -> T:
        with jax.default_device(device):  # a new thread does not inherit it
            return jax.block_until_ready(job(index))

    others = [_POOL.submit(finished, index) for index in range(1, count)]
    return [finished(0), *(other.result() for other in others)]
