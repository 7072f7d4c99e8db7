"""Finding a table's header, and its first row of data, among the first rows of a file."""

import itertools
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple, NoReturn

import numpy as np

from jnn.data.cells import column_key, is_number, is_plain_number, is_word
from jnn.data.delimited import Row


class Layout(NamedTuple):
    header: Row | None
    first: int
    """The line on which the data starts."""
    width: int
    skipped: list[Row]


def find_layout(
    path: str, rows: list[Row], header: bool | None, expected: Collection[str]
) -> Layout:
    """Locates the header and the first data row.

    Args:
        path: The file's name, for errors.
        rows: The first non-empty rows.
        header: Whether there is a header, or None to infer it.
        expected: Column names. A row that contains all of them is the header.
    """
    if not rows:
        raise ValueError(f"{path} is empty")
    wanted = set(map(column_key, expected)) if header is not False else set()
    known = (i for i, row in enumerate(rows) if wanted <= set(map(column_key, row.cells)))
    if wanted and (start := next(known, None)) is not None:
        header = True
    else:
        start = _count_title_rows(rows)
    above, top, below = rows[:start], rows[start], rows[start + 1 :]
    width = Counter(len(row.cells) for row in below or [top]).most_common(1)[0][0]

    names: Row | None = None
    lacks_a_cell = header is not False and len(top.cells) == width - 1 > 1
    only_top_is_short = lacks_a_cell and all(len(r.cells) == width and r.cells[-1] for r in below)
    if lacks_a_cell and (_start_with_row_names(below) or (header and only_top_is_short)):
        names = Row(top.number, ["", *top.cells])  # R gives the row names no heading
    elif only_top_is_short and all(map(is_number, top.cells)):
        _refuse_as_ambiguous(path, top)  # it could be data with a missing last cell
    elif header is not False and above and (commented := _commented_header(above[-1], top, below)):
        names, above, below = commented, above[:-1], [top, *below]
    elif header or (header is None and _is_header(path, top, below)):
        names = top
    if names is None:
        return Layout(None, top.number, max(width, len(top.cells)), above)
    if not below:
        raise ValueError(f"{path} has a header but no rows")
    first = names.number + 1 if len(names.cells) == 1 else below[0].number
    if len(below) > 3 and _is_units_row(below[0], below[1:]):
        above, first = [*above, below[0]], below[1].number
    padding = 0 if any(row.cells[len(names.cells) :] > [""] for row in below) else width
    names.cells.extend([""] * (padding - len(names.cells)))
    return Layout(names, first, len(names.cells), above)


def _count_title_rows(rows: list[Row]) -> int:
    """Counts leading comments, mostly empty text rows, and text set apart above a header."""
    usual = np.median([sum(map(bool, row.cells)) for row in rows[len(rows) // 2 :]])

    def is_title(place: int) -> bool:
        (number, cells), below = rows[place], rows[place + 1 :]
        if cells[0].startswith(("sep=", "```", "# ")):
            return True
        if not any(map(is_word, cells)) or (len(cells) > 1 and all(cells[1:]) and not cells[0]):
            return False
        stands_apart = len(below) > 1 and below[0].number > number + 1 + "".join(cells).count("\n")
        if stands_apart and _has_words_above_numbers(below[0], below[1:]):
            return True
        is_like_data = any(cell and cell in rest for cell, rest in _columns(rows[place], below))
        return sum(map(bool, cells)) < 0.6 * usual and not is_like_data

    return next(itertools.filterfalse(is_title, range(len(rows))), 0)


def _columns(top: Row, below: list[Row]) -> list[tuple[str, list[str]]]:
    """Pairs each cell of `top` with the non-empty cells below it."""
    columns = itertools.zip_longest(top.cells, *(row.cells for row in below))
    return [(cell, list(filter(None, rest))) for cell, *rest in columns if cell is not None]


def _are_numbers(cells: list[str]) -> bool:
    return sum(map(is_number, cells[:20])) > sum(map(is_word, cells[:20]))


def _has_words_above_numbers(top: Row, below: list[Row]) -> bool:
    """Whether a word heads a numeric column. One that recurs below, such as `5more`, is data."""
    return any(
        head and is_word(head) and _are_numbers(rest) and rest.count(head) <= len(rest) // 20
        for head, rest in _columns(top, below)
    )


def _start_with_row_names(rows: list[Row]) -> bool:
    names = [row.cells[0] for row in rows]
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in names)
    return len(set(names)) == len(names) and not has_fractions and any(r.cells[-1] for r in rows)


def _commented_header(comment: Row, top: Row, below: list[Row]) -> Row | None:
    """Parses a header of the form `# a b c` or `# a,b,c`, as `numpy.savetxt` writes it."""
    if not comment.cells[0].startswith("# ") or _has_words_above_numbers(top, below):
        return None
    cells = [comment.cells[0][2:].strip(), *comment.cells[1:]]
    cells = cells if len(cells) > 1 else cells[0].split()
    fits = len(cells) == len(top.cells) and any(map(is_number, top.cells))
    return Row(comment.number, cells) if fits else None


def _is_units_row(row: Row, below: list[Row]) -> bool:
    """Whether a row holds units: words or symbols, and no numbers, above numeric columns."""
    columns = _columns(row, below)
    if any(cell and cell in rest for cell, rest in columns):
        return False
    units = [cell for cell, rest in columns if _are_numbers(rest)]
    return any(map(is_word, units)) and not any(re.search(r"(?<![a-z^])\d", u) for u in units)


def _is_header(path: str, top: Row, below: list[Row]) -> bool:
    numbers = [cell for cell in top.cells if is_number(cell)]
    if not numbers and any(is_number(cell) for row in below[:3] for cell in row.cells):
        below = [row for row in below if row.cells != top.cells]  # as in concatenated files
    counts_up = numbers in [list(map(str, range(i, i + len(numbers)))) for i in (0, 1)]
    if counts_up and len(numbers) > 3:  # pandas's default column names
        return True
    has_row_names = len(below) > 2 and all(row.cells[0] for row in below)
    if not top.cells[0] and all(top.cells[1:]) and has_row_names and _start_with_row_names(below):
        return len(set(top.cells)) == len(top.cells)  # the empty corner of a cross table
    columns = _columns(top, below)
    texts = [(head, rest) for head, rest in columns if is_word(head)]
    recurring = sum(head in rest for head, rest in texts)
    if _has_words_above_numbers(top, below):
        if numbers and recurring:
            _refuse_as_ambiguous(path, top)
        return True
    if recurring or not numbers:
        return not recurring and bool(texts)

    # Names such as 450, 550 and kind could be a row of data. Two signs suggest a header.
    has_new_word = any(len(rest) >= 10 and min(Counter(rest).values()) > 1 for _, rest in texts)
    has_outliers = _are_outliers([c for c in columns if is_number(c[0])])
    if has_outliers and (texts or counts_up) and (has_new_word or len(numbers) > 1):
        return True
    if has_new_word or (has_outliers and len(numbers) > 1 and len(below) >= 10):
        _refuse_as_ambiguous(path, top)
    return False


def _refuse_as_ambiguous(path: str, top: Row) -> NoReturn:
    shown = ", ".join(top.cells[:6]) + ", ..." * (len(top.cells) > 6)
    raise ValueError(
        f"{path}, row {top.number} ({shown}) may be a header or data; give --header or --no-header"
    )


def _are_outliers(columns: list[tuple[str, list[str]]]) -> bool:
    """Whether the top cells look like numeric column names, such as wavelengths.

    They must be monotonic, and each either far from its column or an integer above fractions.
    """

    def floats(cells: list[str]) -> np.ndarray:
        plain = (cell.replace(",", ".") for cell in cells if is_plain_number(cell))
        return np.array([cell for cell in plain if re.fullmatch(r"-?\d*\.?\d+", cell)], float)

    def is_outlier(head: float, rest: np.ndarray) -> bool:
        if len(rest) < 2:
            return False
        is_far = abs(head - np.median(rest)) > max(3, 40 / len(rest)) * np.ptp(rest) > 0
        return is_far or (len(rest) >= 10 and head % 1 == 0 and np.mean(rest % 1 != 0) > 0.9)

    heads = floats([head for head, _ in columns])
    steps = set(np.sign(np.diff(heads)))
    if len(heads) < len(columns) or len(steps) > 1 or 0 in steps:
        return False
    return all(is_outlier(h, floats(rest)) for h, (_, rest) in zip(heads, columns, strict=True))
