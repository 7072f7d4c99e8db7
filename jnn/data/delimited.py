"""Splitting the lines of a CSV or TSV file into cells."""

import csv
import itertools
import mmap
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jnn.data.cells import is_plain_number, normalize_number, normalize_text
from jnn.data.files import File
from jnn.data.text import opened

_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference, if two fit equally well


class Row(NamedTuple):
    number: int
    """The line on which the row starts, counted from 1."""
    cells: list[str]


class Grid(NamedTuple):
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    short: tuple[int, ...] = ()
    """The numbers of the rows that have too few cells."""


def sniff_rows(file: File) -> tuple[str, list[Row]]:
    """Detects the separator. Returns it, and the non-empty rows among the first 200 lines."""
    with opened(file) as text:
        lines = text.readlines(2**17)[:200]
        lines += itertools.islice(text, max(0, 20 - len(lines)))  # if the lines are very long
    if any(line.startswith("\0") for line in lines):
        raise ValueError(f"{file} is not UTF-8 text; save it as that")
    sample = [line for line in lines if line.strip() and not line.startswith("# ")][:50]
    parsed = {
        mark: [row for row in _read_with_csv(sample, mark) if any(row.cells)]
        for mark in _SEPARATORS
    }
    consistency = {mark: _consistency(rows) for mark, rows in parsed.items()}
    separator = max(_SEPARATORS[:-1], key=consistency.__getitem__)

    def has_spaced_numbers(row: Row) -> bool:
        return any(
            sum(map(is_plain_number, cell.split())) > 1
            for cell in row.cells
            if not is_plain_number(normalize_number(cell.strip()))
        )

    if 3 * consistency[separator] > len(parsed[separator]):
        is_spaced = consistency[" "] >= consistency[separator] and has_spaced_numbers(
            parsed[separator][-1]
        )
    else:  # one column, or several between spaces
        separator = separator if consistency[separator] > 2 else ","
        has_numbers = any(is_plain_number(cell) for row in parsed[" "] for cell in row.cells)
        is_spaced = 2 * consistency[" "] > len(parsed[" "]) and (
            has_numbers or consistency[" "] == len(parsed[" "])
        )
    separator = " " if is_spaced else separator
    return separator, _nonempty_rows(_read_with_csv(lines, separator))


def read_grid(file: File, separator: str, first: int, width: int) -> Grid:
    """Reads the rows from line `first` on, with Arrow or, if they are irregular, with `csv`."""
    content = file.mapped()
    start = re.match(rb"(?:[^\r\n]*+(?:\r\n?|\n)){%d}" % (first - 1), content)
    assert start is not None
    end = len(content)
    while end > start.end() and content[end - 1] in b"\r\n":
        end -= 1
    if (table := _read_with_arrow(content, start.end(), end, separator, width)) is not None:
        return Grid(table.columns, np.arange(len(table)) + first)
    with opened(file) as lines:
        rows = list(_read_with_csv(itertools.islice(lines, first - 1, None), separator, first))
    _refuse_stray_quotes(file, rows, separator, width)
    while not "".join(rows[-1].cells).strip():
        rows.pop()
    grid = as_grid(file, rows, width)
    if grid.short and separator == " ":  # there is no way to tell which cell is missing
        raise ValueError(
            f"{file}, row {grid.short[0]} has fewer than {width} cells; write NA for a missing one"
        )
    return grid


def as_grid(file: File, rows: list[Row], width: int) -> Grid:
    """Transposes rows into `width` columns. Comment lines become empty rows."""
    short = []
    for number, cells in rows:
        if "".join(cells[width:]).strip():
            raise ValueError(
                f"{file}, row {number} has more than the table's {width} cells; "
                "put quotes around a cell that holds the separator"
            )
        if len(cells) < width and cells and cells[0].startswith(("# ", "```")):
            cells.clear()
        elif len(cells) < width and "".join(cells).strip():
            short.append(number)
        cells[:] = cells[:width] + [""] * (width - len(cells))
    columns = zip(*(row.cells for row in rows), strict=True)
    arrays = [pa.chunked_array([column], pa.string()) for column in columns]
    return Grid(arrays, np.array([row.number for row in rows]), tuple(short))


def _read_with_arrow(
    content: bytes | mmap.mmap, start: int, end: int, separator: str, width: int
) -> pa.Table | None:
    """Returns the table, or None unless each line is exactly one row of `width` cells."""
    has_quotes = content.find(b'"', start) >= 0
    if has_quotes and content.find(b' "') >= 0 and re.search(rb'[,;|\t] +"', content):
        return None
    if separator == " " and (content.find(b"\t") >= 0 or re.search(rb"(?m)  |^ | \r?$", content)):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content)[start:end],
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=int(np.clip(len(content) // 16, 2**21, 2**30))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=has_quotes, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if not has_quotes:
        return table
    line_ends = np.count_nonzero(np.frombuffer(content, np.uint8)[start:end] == ord("\n"))
    return table if len(table) == line_ends + 1 else None


def _read_with_csv(lines: Iterable[str], separator: str, first: int = 1) -> Iterator[Row]:
    if separator == " ":
        lines = (re.sub(r"^# *", '"# " ', " ".join(line.split())) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    limit, number = csv.field_size_limit(2**31 - 1), first
    try:
        for cells in reader:
            if separator == " " and cells[:1] == ["# "]:  # a comment stays one cell
                cells = [" ".join(cells)]
            yield Row(number, cells)
            number = first + reader.line_num
    finally:
        csv.field_size_limit(limit)


def _nonempty_rows(rows: Iterable[Row]) -> list[Row]:
    stripped = (Row(number, list(map(normalize_text, cells))) for number, cells in rows)
    return [row for row in stripped if any(row.cells)]


def _consistency(rows: list[Row]) -> float:
    """Scores a separator: the number of rows that have the most common width above one.

    Rows outside the longest consecutive run count a little less, as a title may match by chance.
    """
    widths = [len(row.cells) for row in rows]
    usual = max((width for width in widths if width > 1), key=widths.count, default=0)
    runs = [len(list(run)) for width, run in itertools.groupby(widths) if width == usual]
    return sum(runs) - 0.1 * (sum(runs) - max(runs, default=0))


def _refuse_stray_quotes(file: File, rows: list[Row], separator: str, width: int) -> None:
    """Refuses multi-line cells whose lines look like rows, which indicates an unclosed quote."""

    def has_swallowed_rows(row: Row) -> bool:
        lines = separator.join(row.cells).strip("\n").split("\n")
        whole = sum(line.count(separator) == width - 1 for line in lines)
        return len(row.cells) != width or whole > 0.6 * len(lines)

    broken = [row for row in rows if any("\n" in cell.strip() for cell in row.cells)]
    if 2 * len(merged := list(filter(has_swallowed_rows, broken))) > len(broken):
        cell = next(cell for cell in merged[0].cells if "\n" in cell).partition("\n")[0]
        raise ValueError(
            f"{file}, row {merged[0].number}: the quote before {cell[:40]!r} runs on into the "
            "next rows; close it or remove it"
        )
