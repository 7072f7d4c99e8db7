"""Reading a table from delimited text, Parquet or a spreadsheet."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jnn.core.checks import require_choice
from jnn.data import files
from jnn.data.cells import AMBIGUOUS, MISSING, column_key, is_number, is_word, normalize_text
from jnn.data.columns import Columns
from jnn.data.delimited import Grid, Row, as_grid, read_grid, sniff_rows
from jnn.data.files import File, Source, as_file
from jnn.data.headers import find_layout

KINDS = (files.TEXT, files.PARQUET, files.WORKBOOK)
_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


def read_table(
    path: Source,
    as_text: Collection[str] = (),
    *,
    header: bool | None = None,
    decimal: str | None = None,
    missing: Collection[str] = MISSING,
    sheet: str | None = None,
    expected: Collection[str] = (),
) -> Columns:
    """Reads a table from delimited UTF-8 text, a Parquet file or a spreadsheet.

    The separator is detected: commas, semicolons, tabs, bars or spaces. Titles, a row of units and
    a final row of totals are skipped, and listed in the result's `notes`.

    Args:
        path: The file, which may be gzipped or a pipe.
        as_text: Columns to return as strings even if they look numeric, such as `007`.
        header: Whether the first row names the columns. By default this is inferred, and an
            ambiguous file is refused. Without a header, the names are `"1"`, `"2"` and so on.
        decimal: The decimal mark, `"."` or `","`. By default it is inferred, and ambiguous cells
            are refused.
        missing: The strings that mean a missing value, in addition to an empty cell.
        sheet: The name of the sheet to read. The default is the first that holds a table.
        expected: Column names. A row that contains all of them is taken as the header.

    Returns:
        `Columns`. `table[name]` has shape (rows,), and holds floats or strings.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "plants.csv")
    ...     _ = path.write_text("height;kind\\n1,5;bean\\nNA;cress\\n")
    ...     table = read_table(path)
    >>> table["height"].tolist(), table["kind"].tolist()
    ([1.5, nan], ['bean', 'cress'])
    """
    require_choice("decimal", decimal, (None, ".", ","))
    for argument, value in (("as_text", as_text), ("missing", missing), ("expected", expected)):
        if isinstance(value, str):
            raise TypeError(f"{argument} must be a list of texts, such as [{value!r}]")
    file = as_file(path)
    file.require("a table in CSV, Parquet or xlsx", *KINDS)
    if sheet is not None and file.kind != files.WORKBOOK:
        raise ValueError(f"{file} is not a spreadsheet, and has no sheet {sheet!r}")

    if file.kind == files.PARQUET:
        if header is False or decimal == ",":
            raise ValueError(f"{file} is Parquet, which has a header and no decimal commas")
        table, decimal = _from_parquet(file), "."
    else:
        table = _from_rows(file, header, sheet, expected)
    texts = frozenset(map(column_key, as_text))
    table = dataclasses.replace(table, decimal=decimal, missing=tuple(missing), as_text=texts)
    return _drop_totals(_drop_footnotes(table))


def _from_parquet(file: File) -> Columns:
    import pyarrow.parquet  # slow to import, and only this needs it

    def as_string(column: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            return column.cast(pa.string()).fill_null("")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # such as lists and bytes
            return pa.chunked_array([list(map(str, column.to_pylist()))], pa.string())

    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(file.read())).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file} is cut short or damaged ({error}); fetch it again") from error
    if not len(table):
        raise ValueError(f"{file} has a header but no rows")
    named = list(zip(table.column_names, map(as_string, table.columns), strict=True))
    # pandas stores its index last, where it would be taken for the target.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    named.sort(key=lambda column: column[0] not in index)
    return Columns(str(file), _by_name(file, named), np.arange(len(table)) + 1, has_header=True)


def _from_rows(
    file: File, header: bool | None, sheet: str | None, expected: Collection[str]
) -> Columns:
    notes: list[str] = []
    separator = None
    if file.kind == files.WORKBOOK:
        rows, notes = _read_sheet(file, sheet)
        top = [Row(number, list(cells)) for number, cells in rows[:200] if any(cells)]
    else:
        separator, top = sniff_rows(file)
    layout = find_layout(str(file), top, header, expected)
    if separator is None:
        grid = as_grid(file, rows[layout.first - 1 :], layout.width)
    else:
        grid = read_grid(file, separator, layout.first, layout.width)

    for number, cells in layout.skipped:
        notes.append(f"Row {number} is not data: {' '.join(filter(None, cells))[:40]!r}.")
    if grid.short:
        notes.append(
            f"Rows that end early, whose last cells count as missing: {len(grid.short):,}, "
            f"from row {grid.short[0]}."
        )
    names = layout.header.cells if layout.header else [""] * layout.width
    is_blank = _rows_equal_to(grid, [""] * layout.width)
    is_header = _rows_equal_to(grid, names) & ~is_blank & (layout.width > 1)
    if is_header.any():
        notes.append(f"Rows that repeat the header: {is_header.sum():,}.")

    named = [
        (name or (f"unnamed {place}" if layout.header else str(place)), column)
        for place, (name, column) in enumerate(zip(names, grid.columns, strict=True), 1)
        if name or _has_values(column) or (not layout.header and place < layout.width)
    ]
    usual_decimal = None if separator == ";" else "."
    table = Columns(
        str(file),
        _by_name(file, named),
        grid.rows,
        bool(layout.header),
        usual_decimal=usual_decimal,
    )
    # In a table of one column, an empty line is a missing cell.
    return _drop_rows(table, is_header | (is_blank & (layout.width > 1)), *notes)


def _read_sheet(file: File, name: str | None) -> tuple[list[Row], list[str]]:
    """Returns the rows of one sheet as strings, and a note that lists the unread sheets."""
    import python_calamine

    def as_string(cell: object) -> str:
        if not isinstance(cell, float):
            return normalize_text(str(cell))
        # Write 1.234 as 1.2340, so that its point cannot be read as a thousands separator.
        return str(cell).removesuffix(".0") + "0" * bool(re.match(AMBIGUOUS, str(cell)))

    try:
        with file.open() as stream:
            book = python_calamine.CalamineWorkbook.from_filelike(stream)
            if name is not None:
                require_choice("sheet", name, book.sheet_names)
            names = book.sheet_names if name is None else [name]
            sheets = (book.get_sheet_by_name(each, load_merged_cells=False) for each in names)
            found = max(sheets, key=lambda sheet: (sheet.width > 1, min(sheet.height, 2)))
    except python_calamine.CalamineError as error:
        raise ValueError(f"{file} cannot be read as a spreadsheet: {error}") from error
    if not found.height:
        raise ValueError(f"{file} is empty")
    cells = found.to_python(skip_empty_area=False)
    rows = [Row(number, list(map(as_string, row))) for number, row in enumerate(cells, 1)]
    others = [repr(other) for other in book.sheet_names if other != found.name and name is None]
    note = f"Sheet {found.name!r} was read, and not {', '.join(others)}; choose with --sheet."
    return rows, [note] if others else []


def _by_name(file: File, named: list[tuple[str, pa.ChunkedArray]]) -> dict[str, pa.ChunkedArray]:
    columns = {}
    for name, column in named:
        if name in columns:
            raise ValueError(f"{file} has two columns named {name!r}; rename one")
        columns[name] = column
    return columns


def _has_values(column: pa.ChunkedArray) -> bool:
    return pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py()


def _rows_equal_to(grid: Grid, cells: list[str]) -> np.ndarray:
    equal = np.ones(len(grid.rows), bool)
    for place, (column, cell) in enumerate(zip(grid.columns, cells, strict=True)):
        candidates = column.filter(equal) if place else column
        matches = pc.equal(pc.ascii_trim_whitespace(candidates), cell).to_numpy()
        equal[equal.copy()] = matches
        if not matches.any():
            break
    return equal


def _drop_rows(table: Columns, rows: np.ndarray, *notes: str) -> Columns:
    if rows.any():
        kept = pa.array(~rows)
        cells = {name: column.filter(kept) for name, column in table.cells.items()}
        table = dataclasses.replace(table, cells=cells, rows=table.rows[~rows])
    return dataclasses.replace(table, notes=table.notes + notes)


def _drop_footnotes(table: Columns) -> Columns:
    """Drops trailing rows that have text in the first column only.

    They count as footnotes only if they follow an empty row or a number in that column.
    """
    if len(table.cells) < 2:
        return table
    first, *others = table.cells.values()
    start = len(table.rows)
    while start > 1 and is_word(first[start - 1].as_py().strip()):
        if any(column[start - 1].as_py().strip() for column in others):
            break
        start -= 1
    if start == len(table.rows):
        return table
    if table.rows[start] == table.rows[start - 1] + 1 and not is_number(first[start - 1].as_py()):
        return table
    note = f"From row {table.rows[start]} on is not data: {first[start].as_py()[:40]!r}."
    return _drop_rows(table, table.rows >= table.rows[start], note)


def _drop_totals(table: Columns) -> Columns:
    """Drops final rows that are labelled as a total or mean, or that hold the column sums."""
    if len(table.rows) < 3:
        return table
    last = {name: normalize_text(column[-1].as_py()) for name, column in table.cells.items()}
    numeric = [name for name, cell in last.items() if is_number(cell)]
    label = next((name for name, cell in last.items() if _SUMMARY.fullmatch(cell)), None)
    is_last = table.rows == table.rows[-1]

    def sums_up(name: str, or_averages: bool = False) -> bool:
        try:
            values = table.numbers(name)
        except ValueError:  # it is reported if the column is used
            return False
        above = values[:-1][np.isfinite(values[:-1])]
        if or_averages and len(above):
            return bool(np.isclose(values[-1], [above.sum(), above.mean()], 0.005).any())
        return bool(np.count_nonzero(above) > 2 and np.isclose(values[-1], above.sum(), 1e-9, 0))

    if label and numeric and (table.text(label) == last[label]).sum() == 1:
        if not any(sums_up(name, or_averages=True) for name in numeric):
            problem = "looks like a summary, but does not add up; remove the row or rename it"
            table.refuse(label, is_last, problem)
    elif len(numeric) < 2 or not all(map(sums_up, numeric)):
        return table
    return _drop_totals(_drop_rows(table, is_last, f"Row {table.rows[-1]} sums up the others."))
