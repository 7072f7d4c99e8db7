"""A table in memory, whose columns are parsed as numbers or text on demand."""

import contextlib
import dataclasses
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jnn.data import cells as parsing

_SAMPLE_ROWS = 200
# A column that mixes words with at most this many integers (2, 3, 4, 5more) is categorical.
_MAX_LEVELS = 12


class Categories(NamedTuple):
    """A dictionary-encoded column."""

    values: list[str]
    """The distinct strings. A missing cell is `""`."""
    codes: np.ndarray
    """(rows,): each row's index into `values`."""


class _ParsedNumbers(NamedTuple):
    """A column's distinct strings, each split into sign, digits and unit."""

    digits: pa.Array
    """Null where the string is not a number."""
    negative: np.ndarray
    units: np.ndarray
    is_number: np.ndarray
    is_word: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Columns:
    """A table of named columns, as returned by `read_table`.

    `table[name]` returns an array of shape (rows,): float64 with NaN for missing cells, or strings
    with `""` for missing cells. A column is validated only when it is accessed, so errors in unused
    columns do not matter. Names are matched as in `find`.

    >>> import pathlib, tempfile, jnn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "plants.csv")
    ...     _ = path.write_text("Height,Kind\\n15 cm,bean\\nNA,cress\\n12 cm,bean\\n")
    ...     table = jnn.data.read_table(path)
    >>> table.names, table.find("height"), table.holds_numbers("height")
    (['Height', 'Kind'], 'Height', True)
    >>> table.numbers("height").tolist(), table.unit("height")
    ([15.0, nan, 12.0], 'cm')
    >>> table.is_missing("height").tolist(), table.is_empty("height")
    ([False, True, False], False)
    >>> table.text("kind").tolist(), table.categories("kind").codes.tolist()
    (['bean', 'cress', 'bean'], [0, 1, 0])
    """

    path: str
    """The file that the table was read from."""
    cells: dict[str, pa.ChunkedArray]
    """Each column's unparsed strings."""
    rows: np.ndarray
    """(rows,): each row's number in the file, counted from 1."""
    has_header: bool
    """Whether the column names come from the file."""
    notes: tuple[str, ...] = ()
    """Messages about skipped content, such as a title or a row of totals."""
    missing: tuple[str, ...] = parsing.MISSING
    """The strings that mean a missing value."""
    decimal: str | None = None
    """The decimal mark, if the caller specified one."""
    usual_decimal: str | None = "."
    """The decimal mark to assume if no cell implies one. With None, ambiguous cells are refused."""
    as_text: frozenset[str] = frozenset()
    """The normalised names of the columns that `table[name]` always returns as text."""

    def __repr__(self) -> str:
        return f"Columns({len(self.rows):,} rows of {self._name_summary()})"

    @property
    def names(self) -> list[str]:
        """The column names, in the file's order."""
        return list(self.cells)

    def find(self, name: str) -> str:
        """Looks up a column name.

        Args:
            name: An exact name, or one that differs from a single column's name only in case,
                spaces, `_` or `-`. Any other raises `ValueError`.

        Returns:
            The name as written in the file.
        """
        if name in self.cells:
            return name
        matches = [own for own in self.cells if parsing.column_key(own) == parsing.column_key(name)]
        if len(matches) != 1:
            raise ValueError(f"{self.path} has no column {name!r}; it has {self._name_summary()}")
        return matches[0]

    def __getitem__(self, name: str) -> np.ndarray:
        name = self.find(name)
        if parsing.column_key(name) in self.as_text or not self.holds_numbers(name):
            return self.text(name)
        return self.numbers(name)

    def is_empty(self, name: str) -> bool:
        """Tests whether a column has no values.

        Args:
            name: The column.

        Returns:
            True if every cell is missing.
        """
        return bool(self.is_missing(name).all())

    def is_missing(self, name: str) -> np.ndarray:
        """Finds a column's missing cells.

        Args:
            name: The column.

        Returns:
            A boolean mask of shape (rows,).
        """
        name = self.find(name)
        if (values := self._floats[name]) is not None:
            return np.isnan(values)
        texts, codes = self.categories(name)
        if self.holds_numbers(name):
            found = self._parse_numbers(name)
            return ~(found.is_number | found.is_word)[codes]
        return np.array([not text for text in texts])[codes]

    def holds_numbers(self, name: str) -> bool:
        """Infers whether a column is numeric.

        Args:
            name: The column.

        Returns:
            True if the column appears to be numeric, even if a few cells would fail to parse.
        """
        name = self.find(name)
        if self._floats[name] is not None:
            return True
        found, counts = self._parse_numbers(name), np.bincount(self.categories(name).codes)
        numbers, words = counts[found.is_number].sum(), counts[found.is_word].sum()
        if numbers <= words:
            return False
        units = set(found.units[found.is_number].tolist())
        if not words and all(not unit.isalpha() for unit in units):
            return True
        has_fractions = pc.any(pc.match_substring_regex(found.digits, "[.,][0-9]")).as_py()
        is_varied = found.is_number.sum() > _MAX_LEVELS
        if not words and len(units) == 1:  # 170 cm, but not 1st or the classes 1a and 2a
            return has_fractions or is_varied or " " in max(self.categories(name).values)
        is_unusual = found.is_word | (found.is_number & (found.units != ""))
        is_mostly_plain = is_unusual.sum() <= 2 or counts[is_unusual].sum() <= 0.05 * numbers
        return has_fractions or (is_varied and (is_mostly_plain or not (words or "" in units)))

    def numbers(self, name: str) -> np.ndarray:
        """Parses a column as numbers. Text or an infinite value raises `ValueError`.

        Args:
            name: The column.

        Returns:
            A float64 array of shape (rows,), without the unit, and with NaN for missing cells.
        """
        name = self.find(name)
        values = self._floats[name]
        if values is None or not self._has_decimal_points(name):
            values = self._formatted_numbers(name)
        if np.isinf(values).any():
            self.refuse(name, np.isinf(values), "is infinite; replace it or remove the row")
        return values

    def unit(self, name: str) -> str:
        """Finds the currency or unit of a numeric column.

        Args:
            name: The column.

        Returns:
            A string such as `"cm"` or `"$"`, or `""` if there is none.
        """
        name = self.find(name)
        return (
            "" if self._floats[name] is not None else max(self._parse_numbers(name).units.tolist())
        )

    def text(self, name: str) -> np.ndarray:
        """Reads a column as strings.

        Args:
            name: The column.

        Returns:
            An array of shape (rows,), with `""` for missing cells. Its dtype is `object` if any
            string is longer than 64 characters.
        """
        values, codes = self.categories(name)
        is_short = max(map(len, values)) <= 64  # NumPy pads every string to the longest
        return np.array(values, str if is_short else object)[codes]

    def categories(self, name: str) -> Categories:
        """Dictionary-encodes a column.

        Args:
            name: The column.

        Returns:
            `(values, codes)`: the distinct strings in order of appearance, and each row's index
            into them, of shape (rows,).
        """
        name = self.find(name)
        if name not in self._categories:
            encoded = self.cells[name].combine_chunks().dictionary_encode()
            places: dict[str, int] = {}
            merged = [
                places.setdefault("" if text in self.missing else text, len(places))
                for text in map(parsing.normalize_text, encoded.dictionary.to_pylist())
            ]
            codes = np.array(merged, np.int32)[encoded.indices.to_numpy()]
            self._categories[name] = Categories(list(places), codes)
        return self._categories[name]

    def refuse(self, name: str, bad: np.ndarray, problem: str) -> NoReturn:
        """Raises a `ValueError` that names the file, row, column and cell.

        Args:
            name: The column.
            bad: A boolean mask of shape (rows,). The first true row is reported.
            problem: The end of the message, which follows the quoted cell.
        """
        row = int(bad.argmax())
        cell = self.cells[self.find(name)][row].as_py().strip()
        shown = repr(cell if len(cell) <= 40 else f"{cell[:40]}...")
        raise ValueError(f"{self.path}, row {self.rows[row]}, column {name!r}: {shown} {problem}")

    @cached_property
    def proven_decimal(self) -> str | None:
        """The decimal mark implied by the first 200 rows, or None if they imply neither or both."""
        marks = set()
        for column in self.cells.values():
            sample = [cell.strip() for cell in column[:_SAMPLE_ROWS].to_pylist()]
            if not any(map(parsing.is_word, sample)):
                marks |= {parsing.decimal_mark(c) for c in sample if parsing.is_plain_number(c)}
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _categories(self) -> dict[str, Categories]:
        return {}

    @cached_property
    def _floats(self) -> dict[str, np.ndarray | None]:
        """Each column as floats if Arrow can cast it directly, or else None. Cast in parallel."""
        convert = partial(_plain_numbers, missing=self.missing)
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            return dict(zip(self.cells, threads.map(convert, self.cells.values()), strict=True))

    @cached_property
    def _parsed(self) -> dict[str, _ParsedNumbers]:
        return {}

    def _name_summary(self) -> str:
        return ", ".join(self.names[:12]) + (", ..." if len(self.cells) > 12 else "")

    def _has_decimal_points(self, name: str) -> bool:
        """Whether the points in a column that Arrow cast are decimal, not thousands, marks."""
        if self.decimal:
            return self.decimal == "."
        column = self.cells[name]
        if any(map(parsing.decimal_mark, map(str.strip, column[:8].to_pylist()))):
            return True
        if not pc.any(pc.match_substring(column, ".")).as_py():
            return True
        return self.usual_decimal == "." and self.proven_decimal != ","

    def _parse_numbers(self, name: str) -> _ParsedNumbers:
        if name in self._parsed:
            return self._parsed[name]
        values = self.categories(name).values
        parts = pc.extract_regex(list(map(parsing.normalize_number, values)), parsing.QUANTITY)
        sign, currency, late_sign, digits, unit = parts.flatten()

        def joined(first: pa.Array, second: pa.Array) -> pa.Array:
            return pc.binary_join_element_wise(first, second, "").fill_null("")

        is_number = np.asarray(digits.is_valid())
        is_missing = np.asarray(
            pc.is_in(pa.array(values), pa.array(["", *parsing.MISSING_NUMBER, *parsing.MISSING]))
        )
        negative = np.asarray(pc.match_substring(joined(sign, late_sign), "-"))
        units = np.array(joined(currency, unit).to_pylist())
        self._parsed[name] = _ParsedNumbers(
            digits, negative, units, is_number, ~is_number & ~is_missing
        )
        return self._parsed[name]

    def _formatted_numbers(self, name: str) -> np.ndarray:
        """Parses numbers that have decimal commas, thousands separators or a unit."""
        found, codes = self._parse_numbers(name), self.categories(name).codes
        fixes = "correct it, call it --missing, or make the column --categorical"
        if found.is_word.any():
            self.refuse(name, found.is_word[codes], f"stands among numbers; {fixes}")
        units = Counter(found.units[found.is_number].tolist())
        if len(units) > 1 and not re.fullmatch(r"[A-Z]*[^\w%°]", "".join(units)):  # $5 beside 6
            is_other = found.is_number & (found.units != units.most_common(1)[0][0])
            self.refuse(name, is_other[codes], f"differs in its unit from other cells; {fixes}")

        mark = self._decimal_of(name, found.digits, codes)
        digits = pc.replace_substring_regex(found.digits, f"[^-+0-9eE{mark}]", "")
        values = np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
        return np.where(found.negative, -values, values)[codes]

    def _decimal_of(self, name: str, digits: pa.Array, codes: np.ndarray) -> str:
        """Returns the caller's decimal mark, or else the column's, or else the whole table's."""
        marks = np.array([parsing.decimal_mark(text or "") or "" for text in digits.to_pylist()])
        if mark := self.decimal or next(filter(None, marks.tolist()), None):
            if (is_other := (marks != "") & (marks != mark)).any():
                self.refuse(name, is_other[codes], f"does not have {mark!r} as its decimal mark")
            return mark
        is_ambiguous = np.asarray(
            pc.match_substring_regex(digits, parsing.AMBIGUOUS).fill_null(False)
        )
        has_commas = pc.any(pc.match_substring(digits, ",")).as_py()
        mark = self.proven_decimal or (None if has_commas else self.usual_decimal)
        if is_ambiguous.any() and not mark:
            problem = "may hold decimals or thousands; give --decimal point or --decimal comma"
            self.refuse(name, is_ambiguous[codes], problem)
        return mark or "."


def _plain_numbers(column: pa.ChunkedArray, missing: tuple[str, ...]) -> np.ndarray | None:
    """Casts a column to float64 with Arrow. Returns None if some cell is not a plain number."""

    marks = pa.array(("", *missing))

    def null_if_empty(cells: pa.Array) -> pa.Array:
        return _null_unless(pc.binary_length(cells).cast(pa.bool_()), cells)

    def null_if_missing(cells: pa.Array) -> pa.Array:
        return _null_unless(pc.invert(pc.is_in(cells, marks)), cells)

    def trimmed(cells: pa.Array) -> pa.Array:
        return null_if_missing(pc.ascii_trim_whitespace(cells))

    # Use the cheapest conversion that works. A failed cast is slow, so try each on a sample first.
    marks_look_numeric = any(map(parsing.is_plain_number, missing))
    cheap = [] if marks_look_numeric else [lambda cells: cells, null_if_empty]
    for prepared in (*cheap, null_if_missing, trimmed):
        with contextlib.suppress(pa.ArrowInvalid):
            prepared(column[:_SAMPLE_ROWS].combine_chunks()).cast(pa.float64())
            parts = [prepared(chunk).cast(pa.float64()) for chunk in column.chunks]
            return np.require(pa.chunked_array(parts, pa.float64()).to_numpy(), requirements="W")
    return None


def _null_unless(is_valid: pa.Array, cells: pa.Array) -> pa.Array:
    """Masks an array of strings, without copying them as `if_else` would."""
    if cells.offset:  # the mask's bits would have to start at the same offset
        return pc.if_else(is_valid, cells, None)
    buffers = is_valid.buffers()[1], *cells.buffers()[1:]
    return pa.Array.from_buffers(cells.type, len(cells), buffers)
