"""Timing that keeps compilation and running apart."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from jnn.core.checks import require_count


@dataclass(frozen=True)
class Timing:
    """What `measure` found. Times are in seconds."""

    first_call: float
    runs: tuple[float, ...]
    result: Any = field(repr=False, compare=False)
    """What the function returned, for checking that it did the job."""

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    @property
    def spread(self) -> float:
        """The interquartile range of the runs."""
        if len(self.runs) < 2:
            return 0.0
        lower, _, upper = statistics.quantiles(self.runs, n=4, method="inclusive")
        return upper - lower

    @property
    def compile_time(self) -> float:
        """What the first call took beyond a warm one: tracing and compiling, if any was due."""
        return max(0.0, self.first_call - self.median)

    def __str__(self) -> str:
        return (
            f"{duration(self.median)} (spread {duration(self.spread)}, {len(self.runs)} runs), "
            f"compiled in {duration(self.compile_time)}"
        )


def measure(fn: Callable[..., Any], *args: Any, repeats: int | None = None) -> Timing:
    """Times `fn(*args)` as it is, jitted or not, waiting for the device each time.

    After the first call it makes `repeats` more: by default as many as fill a second, from 3 to
    1,000.
    """
    if repeats is not None:
        require_count("repeats", repeats)
    jax.block_until_ready(args)

    def run() -> tuple[float, Any]:
        start = time.perf_counter()
        result = jax.block_until_ready(fn(*args))
        return time.perf_counter() - start, result

    first_call, result = run()
    runs = [run()[0] for _ in range(repeats or 3)]
    while repeats is None and sum(runs) < 1 and len(runs) < 1000:
        runs.append(run()[0])
    return Timing(first_call, tuple(runs), result)


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3)
    return f"{seconds * scale:.3g} {unit}"
