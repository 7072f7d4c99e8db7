"""Results as Markdown, ready for docs/benchmarks.md."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

import jnn


def describe_machine() -> str:
    return (
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores, "
        f"Python {platform.python_version()}, JAX {jax.__version__}"
    )


def timed(fn: Callable[..., Any], *args: Any) -> jnn.Timing:
    time.sleep(0.3)  # the last library's threads spin for a while, and would slow this one
    return jnn.measure(fn, *args)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints each row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def ms(timing: jnn.Timing) -> str:
    milliseconds = 1e3 * timing.median
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def ratio(slower: float, faster: float) -> str:
    return f"{slower / faster:.{1 if slower > 3 * faster else 2}f}x"
