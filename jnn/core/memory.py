"""Estimating memory use, and refusing a request that cannot fit before it starts."""

from pathlib import Path
from typing import Any

import jax
import psutil

from jnn.core.devices import device_of

_ALWAYS_FITS = 2**28  # below this, asking the system would cost more than the job
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(needed: float, what: str, fix: str, on_host: bool = False) -> None:
    """Raises MemoryError if `what` needs more bytes than are free on the device, or the host."""
    if needed > _ALWAYS_FITS and needed > (free := free_bytes(on_host)):
        raise MemoryError(
            f"{what} would take about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free; "
            f"{fix}"
        )


def bytes_of(tree: Any) -> int:
    """Returns the total size of a pytree's arrays or `ShapeDtypeStruct`s."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in arrays)


def program_bytes(compiled: jax.stages.Compiled) -> int:
    """Returns the memory that a compiled program needs for intermediate values and results."""
    sizes: Any = compiled.memory_analysis()
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes


def free_bytes(on_host: bool = False) -> int:
    """Returns the free memory of the default device, or of the host within process limits."""
    if not on_host and (device := device_of().memory_stats()) and "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    process, room = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()) != "max":
        room.append(int(text) - used.rss)
    return max(0, min(room))
