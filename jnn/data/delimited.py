"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jnn.data.text import opened

_SEPARATORS = ("\t", ";", ",", "|", " ")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"}


@dataclass(frozen=True)
class Columns:
    """A table. A column is checked when it is asked for, so an unused one may hold anything."""

    path: str
    cells: dict[str, np.ndarray]
    """Each column as floats, with NaN for an empty cell, or as text."""
    rows: np.ndarray
    """The number of each row in the file, counted from 1."""
    decimal_comma: bool
    has_header: bool

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def is_empty(self, name: str) -> bool:
        return not _is_filled(self.cells[name]).any()

    def find(self, name: str) -> str:
        """The column's name as this file spells it."""
        alike = [own for own in self.cells if simplified(own) == simplified(name)]
        if name not in self.cells and len(alike) != 1:
            shown = ", ".join(self.names[:12]) + (", ..." if len(self.cells) > 12 else "")
            raise ValueError(f"{self.path} has no column {name!r}; it has {shown}")
        return name if name in self.cells else alike[0]

    def __getitem__(self, name: str) -> np.ndarray:
        """A column as numbers if it is mostly numbers, or else as text."""
        cells = self.cells[self.find(name)]
        if cells.dtype.kind == "f":
            return self.numbers(name)
        filled = [cell for cell in cells if cell.lower() not in _MISSING]
        numeric = sum(bool(_NUMBER.fullmatch(re.sub(r"[\s,.'%$€£]", "", c))) for c in filled)
        units = {_NUMBER.sub("", cell, count=1) if _NUMBER.match(cell) else None for cell in filled}
        is_measured = len(units) == 1 and None not in units and len(set(filled)) > 5  # "170 cm"
        return self.numbers(name) if is_measured or 2 * numeric > len(filled) else self.text(name)

    def numbers(self, name: str) -> np.ndarray:
        cells = self.cells[self.find(name)]
        if cells.dtype.kind != "f":
            self._refuse(name, cells == "", "is empty; fill it in or remove the row")
            plain = np.array([bool(_NUMBER.fullmatch(cell)) for cell in cells])
            self._refuse(name, ~plain, "holds {cell}, in a column of numbers; write a plain one")
            commas, points = (np.char.find(cells, mark) >= 0 for mark in ",.")
            if not self.decimal_comma or (points.any() and commas.any()):
                self._refuse(name, commas, "holds {cell}, whose comma is ambiguous; write 1234.5")
            cells = np.char.replace(np.char.replace(cells, ",", "."), "−", "-").astype(float)
        self._refuse(name, np.isnan(cells), "is empty; fill it in or remove the row")
        self._refuse(name, np.isinf(cells), "is infinite; replace it or remove the row")
        return cells

    def text(self, name: str) -> np.ndarray:
        """A column that `read_table` was asked to keep as text, or that is not numbers."""
        cells = self.cells[self.find(name)]
        self._refuse(name, cells == "", "is empty; fill it in or remove the row")
        return cells

    def _refuse(self, name: str, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            cell = repr(str(self.cells[self.find(name)][bad.argmax()]))
            where = f"{self.path}, row {self.rows[bad.argmax()]}, column {name!r}"
            raise ValueError(f"{where} {problem.format(cell=cell)}")


def simplified(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def read_table(path: str | Path, as_text: Collection[str] = ()) -> Columns:
    """A UTF-8 table separated by commas, semicolons, tabs, bars or spaces.

    Title lines above the header and empty rows and columns are skipped. Without a header, the
    columns are named 1, 2 and so on. Those in `as_text` keep their spelling, such as `007`.
    """
    import pandas as pd  # slow to import, and only this needs it

    layout = _layout(path)
    wanted = set(map(simplified, as_text))
    with (
        opened(path) as file,
        warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
    ):
        for _ in range(layout.lines_above):
            file.readline()
        try:
            frame = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                names=range(len(layout.names) + 1),  # the spare column shows a row that is too long
                index_col=False,
                dtype={i: str for i, name in enumerate(layout.names) if simplified(name) in wanted},
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=layout.separator != " ",
                low_memory=False,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise ValueError(
                f"{path} has a row with too many cells or an open quote, counting from line "
                f"{layout.lines_above + 1}: {error}"
            ) from error

    columns = [_plain(frame[i]) for i in frame]
    filled = np.array([_is_filled(column) for column in columns])
    rows = np.arange(len(frame)) + layout.lines_above + 1
    if filled[-1].any():
        row = rows[filled[-1].argmax()]
        raise ValueError(
            f"{path}, row {row} has more than the {len(layout.names)} cells of the first"
        )
    kept = filled.any(0)
    if not kept.any():
        raise ValueError(f"{path} has a header but no rows")
    cells: dict[str, np.ndarray] = {}
    for i, name in enumerate(layout.names):
        if name in cells:
            raise ValueError(f"{path} has two columns named {name!r}; rename one")
        if filled[i].any() or (name and layout.has_header):
            cells[name or f"unnamed {i + 1}"] = columns[i][kept]
    return Columns(str(path), cells, rows[kept], layout.separator == ";", layout.has_header)


def _is_filled(cells: np.ndarray) -> np.ndarray:
    return cells != "" if cells.dtype.kind == "U" else ~np.isnan(cells)


def _plain(series: Any) -> np.ndarray:
    if series.dtype.kind in "iuf":
        return series.to_numpy(float)
    return np.char.strip(series.astype(object).where(series.notna(), "").to_numpy(str))


class _Layout(NamedTuple):
    separator: str
    lines_above: int
    """Before the first row of data."""
    names: list[str]
    has_header: bool


def _layout(path: str | Path) -> _Layout:
    with opened(path) as file:
        lines = list(itertools.islice(file, 200))
    if "\0" in "".join(lines):
        raise ValueError(f"{path} is not UTF-8 text; save it as that")
    try:
        parsed = {separator: _records(lines, separator) for separator in _SEPARATORS}
    except csv.Error as error:
        raise ValueError(f"{path} is not a table: {error}") from error

    def steadiness(separator: str) -> float:
        """The share of rows that have the usual number of cells, if that is more than one."""
        widths = Counter(len(cells) for _, cells in parsed[separator])
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        return count / widths.total() * (0.7 if separator == " " else 1) if width > 1 else 0

    separator = max(_SEPARATORS, key=steadiness)
    separator = separator if steadiness(separator) > 0.4 else ","
    records = parsed[separator]
    if not records:
        raise ValueError(f"{path} is empty")
    usual = np.median([sum(map(bool, cells)) for _, cells in records[len(records) // 2 :]])

    def is_title(cells: list[str]) -> bool:
        """A few words. A row with gaps that holds numbers is data, and must be reported."""
        filled = [cell for cell in cells if cell]
        has_no_words = all(map(_NUMBER.fullmatch, filled))
        return cells[0].startswith("sep=") or (len(filled) < 0.6 * usual and not has_no_words)

    first = next((i for i, (_, cells) in enumerate(records) if not is_title(cells)), 0)
    (ends_at, top), below = records[first], [cells for _, cells in records[first + 1 :]]
    if _is_header(top, below):
        return _Layout(separator, ends_at, top, has_header=True)
    above = records[first - 1][0] if first else 0
    return _Layout(separator, above, [str(i + 1) for i in range(len(top))], has_header=False)


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its last line."""
    source = [line.strip() for line in lines] if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    records = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [record for record in records if any(record[1])]


def _is_header(top: list[str], below: list[list[str]]) -> bool:
    numbers = [cell for cell in top if _NUMBER.fullmatch(cell)]
    counting = [list(map(str, range(start, start + len(numbers)))) for start in (0, 1)]
    if len(numbers) > 3 and numbers in counting:  # as pandas names columns
        return True
    columns = list(zip(top, *below, strict=False))
    words_above_numbers = any(
        head.lower() not in _MISSING and not _NUMBER.fullmatch(head) and _NUMBER.fullmatch(rest[0])
        for head, *rest in columns
        if rest
    )
    repeats_below = any(head and head in rest for head, *rest in columns)
    return words_above_numbers or not (numbers or repeats_below)
