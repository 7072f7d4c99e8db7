"""Timing JAX code, with compilation time separated from run time."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
from jaxtyping import PyTree

from jnn.core.checks import require_count, require_positive


@dataclass(frozen=True)
class Timing:
    """The result of `measure`. All times are wall-clock seconds.

    >>> timing = Timing(first_call=5.0, runs=(1.0, 2.0, 3.0), result=None)
    >>> timing.median, timing.spread, timing.compile_time
    (2.0, 1.0, 3.0)
    """

    first_call: float
    """The time of the first call, which includes any tracing and compilation."""
    runs: tuple[float, ...]
    """The times of the later, warm calls."""
    result: PyTree = field(repr=False, compare=False)
    """The return value of the first call, so that it can be checked."""

    @property
    def median(self) -> float:
        """The median of the warm runs."""
        return statistics.median(self.runs)

    @property
    def spread(self) -> float:
        """The interquartile range of the warm runs, or 0 if there is only one."""
        if len(self.runs) < 2:
            return 0.0
        lower, _, upper = statistics.quantiles(self.runs, n=4, method="inclusive")
        return upper - lower

    @property
    def compile_time(self) -> float:
        """An estimate of tracing and compilation time: `first_call − median`, and at least 0."""
        return max(0.0, self.first_call - self.median)

    def __str__(self) -> str:
        return (
            f"{duration(self.median)} (spread {duration(self.spread)}, {len(self.runs)} runs), "
            f"compiled in {duration(self.compile_time)}"
        )


def measure(
    fn: Callable[..., PyTree], *args: object, repeats: int | None = None, seconds: float = 1.0
) -> Timing:
    """Times `fn(*args)`, blocking on the result so that asynchronous dispatch is included.

    Args:
        fn: The function. It is called as given, so apply `jax.jit` yourself if you want it.
        *args: Its arguments.
        repeats: The number of warm calls after the first one. By default, calls are repeated
            until they total `seconds`, with at least 3 and at most 1,000.
        seconds: The time to spend on warm calls, if `repeats` is not given.

    Returns:
        A `Timing`, with the first call's time and result, and the time of each warm call.

    >>> timing = measure(jax.jit(lambda x: x + 1), 1.0, repeats=5)
    >>> len(timing.runs), float(timing.result)
    (5, 2.0)
    """
    if repeats is not None:
        require_count("repeats", repeats)
    require_positive("seconds", seconds)
    jax.block_until_ready(args)

    def run() -> tuple[float, PyTree]:
        start = time.perf_counter()
        result = jax.block_until_ready(fn(*args))
        return time.perf_counter() - start, result

    first_call, result = run()
    runs = [run()[0] for _ in range(repeats or 3)]
    while repeats is None and sum(runs) < seconds and len(runs) < 1000:
        runs.append(run()[0])
    return Timing(first_call, tuple(runs), result)


def duration(seconds: float) -> str:
    """Formats a time to three significant digits, in seconds or milliseconds.

    >>> duration(0.01234)
    '12.3 ms'
    """
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3)
    return f"{seconds * scale:.3g} {unit}"
