"""Small tables that read well in a terminal and in a notebook."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*text, *([""] if self.notes else []), *self.notes])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            inner = (f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in cells)
            return f"<tr>{''.join(inner)}</tr>"

        body = row("th", self.header) + "".join(row("td", cells) for cells in self.rows)
        return f"<table>{body}</table>" + "".join(f"<p>{html.escape(n)}</p>" for n in self.notes)


class ShownAsTable:
    """For results that print as their `table()`."""

    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def by_path(tree: Any) -> dict[str, Any]:
    """The leaves of `tree`, under names such as `00_dense/kernel`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "params": leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
