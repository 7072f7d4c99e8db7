"""A progress bar on a terminal or in a notebook, and silence elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(
    label: str, total: int, shown: bool | None = None
) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(done, note)`. `shown=None` shows the bar on a terminal or in a notebook."""
    console = Console(stderr=True, force_terminal=shown or None)
    if not (console.is_terminal or console.is_jupyter) or shown is False or jax.process_index():
        yield lambda done, note: None
        return
    note_column = TextColumn("{task.description}", markup=False)
    columns = (
        TextColumn(label),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        note_column,
    )
    with Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, note: bar.update(task, completed=done, description=note)
