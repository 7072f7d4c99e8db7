"""Results as Markdown, ready for docs/benchmarks.md."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

import jnn

_printed: list[str] = []


@contextmanager
def section(suite: str, page: Path | None) -> Iterator[None]:
    """What is printed within also replaces the suite's part of `page`, between its two marks."""
    marks = re.compile(f"(?<=<!-- {suite} -->).*(?=<!-- /{suite} -->)", re.DOTALL)
    if page and not marks.search(page.read_text("utf-8")):
        raise ValueError(f"{page} needs the marks <!-- {suite} --> and <!-- /{suite} -->")
    _printed.clear()
    _show(f"`python -m benchmarks {suite}` on {jnn.bench.describe_machine()}.")
    yield
    if page:
        text = marks.sub(lambda _: "\n".join(["", *_printed, "", ""]), page.read_text("utf-8"))
        page.write_text(text, "utf-8")


def _show(text: str) -> None:
    _printed.append(text)
    print(text, flush=True)


def timed(fn: Callable[..., Any], *args: Any) -> jnn.Timing:
    time.sleep(0.3)  # the last library's threads spin for a while, and would slow this one
    return jnn.measure(fn, *args)


def processor_timed(fn: Callable[[], Any], repeats: int = 5) -> jnn.Timing:
    """As `timed`, but adding up the time of all the process's threads."""

    def run() -> tuple[float, Any]:
        start = time.process_time()
        result = jax.block_until_ready(fn())
        return time.process_time() - start, result

    time.sleep(0.3)
    first, result = run()
    return jnn.Timing(first, tuple(run()[0] for _ in range(repeats)), result)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints each row as soon as it is measured."""
    _show(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        _show(f"| {' | '.join(row)} |")


def ms(timing: jnn.Timing) -> str:
    milliseconds = 1e3 * timing.median
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def ratio(slower: float, faster: float) -> str:
    return f"{slower / faster:.{1 if slower > 3 * faster else 2}f}x"
