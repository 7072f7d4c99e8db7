"""A table in memory: named columns of cells, read as numbers or as text when asked for."""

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

from jnn.data import cells as spelling

_SAMPLE = 200
_MOST_LEVELS = 12  # so few whole numbers beside a word, as in 2, 3, 4, 5more, are categories


class Categories(NamedTuple):
    values: list[str]
    """The different texts. A missing cell is the empty one."""
    codes: np.ndarray
    """For each row, its place in `values`."""


class _Quantities(NamedTuple):
    """A column's different texts, each taken apart as a number."""

    digits: pa.Array
    """Null where the text is no number."""
    negative: np.ndarray
    units: np.ndarray
    is_number: np.ndarray
    is_word: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Columns:
    """A table. A column is checked when it is asked for, so an unused one may hold anything.

    `table[name]` gives floats with NaN for a missing cell, or text with `""` for one.
    """

    path: str
    cells: dict[str, pa.ChunkedArray]
    """Each column as the file spells it."""
    rows: np.ndarray
    """The number of each row in the file, counted from 1."""
    has_header: bool
    notes: tuple[str, ...] = ()
    """What in the file was passed over, such as a title or a row of totals."""
    missing: tuple[str, ...] = spelling.MISSING
    decimal: str | None = None
    """The decimal mark, if the caller has said."""
    usual_decimal: str | None = "."
    """The decimal mark where no cell proves one, if this kind of file has a usual one."""
    as_text: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"Columns({len(self.rows):,} rows of {self._listed()})"

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def find(self, name: str) -> str:
        """The column's name as this file spells it."""
        if name in self.cells:
            return name
        alike = [own for own in self.cells if spelling.simplified(own) == spelling.simplified(name)]
        if len(alike) != 1:
            raise ValueError(f"{self.path} has no column {name!r}; it has {self._listed()}")
        return alike[0]

    def __getitem__(self, name: str) -> np.ndarray:
        name = self.find(name)
        if spelling.simplified(name) in self.as_text or not self.holds_numbers(name):
            return self.text(name)
        return self.numbers(name)

    def is_empty(self, name: str) -> bool:
        return bool(self.is_missing(name).all())

    def is_missing(self, name: str) -> np.ndarray:
        """For each row, whether the column has no value there."""
        name = self.find(name)
        if (values := self._floats[name]) is not None:
            return np.isnan(values)
        texts, codes = self.categories(name)
        if self.holds_numbers(name):
            found = self._quantities(name)
            return ~(found.is_number | found.is_word)[codes]
        return np.array([not text for text in texts])[codes]

    def holds_numbers(self, name: str) -> bool:
        """Whether the column is meant as numbers, even if some cell then fails to be one."""
        name = self.find(name)
        if self._floats[name] is not None:
            return True
        found, counts = self._quantities(name), np.bincount(self.categories(name).codes)
        numbers, words = counts[found.is_number].sum(), counts[found.is_word].sum()
        if numbers <= words:
            return False
        units = set(found.units[found.is_number].tolist())
        if not words and all(not unit.isalpha() for unit in units):
            return True
        has_fractions = pc.any(pc.match_substring_regex(found.digits, "[.,][0-9]")).as_py()
        is_varied = found.is_number.sum() > _MOST_LEVELS
        if not words and len(units) == 1:  # 170 cm, but not 1st or the classes 1a and 2a
            return has_fractions or is_varied or " " in max(self.categories(name).values)
        is_odd = found.is_word | (found.is_number & (found.units != ""))
        is_mostly_plain = is_odd.sum() <= 2 or counts[is_odd].sum() <= 0.05 * numbers
        return has_fractions or (is_varied and (is_mostly_plain or not (words or "" in units)))

    def numbers(self, name: str) -> np.ndarray:
        """The column as floats, without its unit. A cell that is no finite number is refused."""
        name = self.find(name)
        values = self._floats[name]
        if values is None or not self._has_decimal_points(name):
            values = self._spelled_out(name)
        if np.isinf(values).any():
            self.refuse(name, np.isinf(values), "is infinite; replace it or remove the row")
        return values

    def unit(self, name: str) -> str:
        """The currency or unit that stands beside the column's numbers, or `""`."""
        name = self.find(name)
        return "" if self._floats[name] is not None else max(self._quantities(name).units.tolist())

    def text(self, name: str) -> np.ndarray:
        """The column as it is spelled. If some text is very long, the array holds objects."""
        values, codes = self.categories(name)
        is_short = max(map(len, values)) <= 64  # NumPy gives every cell the room of the longest
        return np.array(values, str if is_short else object)[codes]

    def categories(self, name: str) -> Categories:
        """The column's different texts, and which of them each row has."""
        name = self.find(name)
        if name not in self._categories:
            encoded = self.cells[name].combine_chunks().dictionary_encode()
            places: dict[str, int] = {}
            merged = [
                places.setdefault("" if text in self.missing else text, len(places))
                for text in map(spelling.tidied, encoded.dictionary.to_pylist())
            ]
            codes = np.array(merged, np.int32)[encoded.indices.to_numpy()]
            self._categories[name] = Categories(list(places), codes)
        return self._categories[name]

    def refuse(self, name: str, bad: np.ndarray, problem: str) -> NoReturn:
        """Raises an error that names the first of the `bad` rows, and its cell."""
        row = int(bad.argmax())
        cell = self.cells[self.find(name)][row].as_py().strip()
        shown = repr(cell if len(cell) <= 40 else f"{cell[:40]}...")
        raise ValueError(f"{self.path}, row {self.rows[row]}, column {name!r}: {shown} {problem}")

    @cached_property
    def proven_decimal(self) -> str | None:
        """The decimal mark that the first rows prove, if they prove one and not both."""
        marks = set()
        for column in self.cells.values():
            sample = [cell.strip() for cell in column[:_SAMPLE].to_pylist()]
            if not any(map(spelling.is_word, sample)):
                marks |= {spelling.decimal_mark(c) for c in sample if spelling.is_plain_number(c)}
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _categories(self) -> dict[str, Categories]:
        return {}

    @cached_property
    def _floats(self) -> dict[str, np.ndarray | None]:
        """The columns that hold numbers as programs write them, converted side by side."""
        convert = partial(_plain_numbers, missing=self.missing)
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            return dict(zip(self.cells, threads.map(convert, self.cells.values()), strict=True))

    @cached_property
    def _taken_apart(self) -> dict[str, _Quantities]:
        return {}

    def _listed(self) -> str:
        return ", ".join(self.names[:12]) + (", ..." if len(self.cells) > 12 else "")

    def _has_decimal_points(self, name: str) -> bool:
        """Whether a column that Arrow took for numbers is sure to have no points for thousands."""
        if self.decimal:
            return self.decimal == "."
        column = self.cells[name]
        if any(map(spelling.decimal_mark, map(str.strip, column[:8].to_pylist()))):
            return True
        if not pc.any(pc.match_substring(column, ".")).as_py():
            return True
        return self.usual_decimal == "." and self.proven_decimal != ","

    def _quantities(self, name: str) -> _Quantities:
        if name in self._taken_apart:
            return self._taken_apart[name]
        values = self.categories(name).values
        parts = pc.extract_regex(list(map(spelling.tidied_number, values)), spelling.QUANTITY)
        sign, currency, late_sign, digits, unit = parts.flatten()

        def joined(first: pa.Array, second: pa.Array) -> pa.Array:
            return pc.binary_join_element_wise(first, second, "").fill_null("")

        is_number = np.asarray(digits.is_valid())
        is_gap = np.asarray(
            pc.is_in(pa.array(values), pa.array(["", *spelling.MISSING_NUMBER, *spelling.MISSING]))
        )
        negative = np.asarray(pc.match_substring(joined(sign, late_sign), "-"))
        units = np.array(joined(currency, unit).to_pylist())
        self._taken_apart[name] = _Quantities(
            digits, negative, units, is_number, ~is_number & ~is_gap
        )
        return self._taken_apart[name]

    def _spelled_out(self, name: str) -> np.ndarray:
        """Numbers as people write them: with decimal commas, grouped digits or a unit."""
        found, codes = self._quantities(name), self.categories(name).codes
        ways_out = "correct it, call it --missing, or make the column --categorical"
        if found.is_word.any():
            self.refuse(name, found.is_word[codes], f"stands among numbers; {ways_out}")
        units = Counter(found.units[found.is_number].tolist())
        if len(units) > 1 and not re.fullmatch(r"[A-Z]*[^\w%°]", "".join(units)):  # $5 beside 6
            is_other = found.is_number & (found.units != units.most_common(1)[0][0])
            self.refuse(name, is_other[codes], f"differs in its unit from other cells; {ways_out}")

        mark = self._decimal_of(name, found.digits, codes)
        digits = pc.replace_substring_regex(found.digits, f"[^-+0-9eE{mark}]", "")
        values = np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
        return np.where(found.negative, -values, values)[codes]

    def _decimal_of(self, name: str, digits: pa.Array, codes: np.ndarray) -> str:
        """What the caller says, or else what the column proves, or else what the file does."""
        marks = np.array([spelling.decimal_mark(text or "") or "" for text in digits.to_pylist()])
        if mark := self.decimal or next(filter(None, marks.tolist()), None):
            if (is_other := (marks != "") & (marks != mark)).any():
                self.refuse(name, is_other[codes], f"does not have {mark!r} as its decimal mark")
            return mark
        is_open = np.asarray(pc.match_substring_regex(digits, spelling.AMBIGUOUS).fill_null(False))
        has_commas = pc.any(pc.match_substring(digits, ",")).as_py()
        mark = self.proven_decimal or (None if has_commas else self.usual_decimal)
        if is_open.any() and not mark:
            problem = "may hold decimals or thousands; give --decimal point or --decimal comma"
            self.refuse(name, is_open[codes], problem)
        return mark or "."


def _plain_numbers(column: pa.ChunkedArray, missing: tuple[str, ...]) -> np.ndarray | None:
    def without_gaps(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.if_else(pc.is_in(cells, pa.array(("", *missing))), None, cells)

    def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return without_gaps(pc.ascii_trim_whitespace(cells))

    # The cheapest way that works. Each is tried on a sample first, since failing is slow.
    as_they_are = [] if any(map(spelling.is_plain_number, missing)) else [lambda cells: cells]
    for prepared in (*as_they_are, without_gaps, trimmed):
        with contextlib.suppress(pa.ArrowInvalid):
            prepared(column[:_SAMPLE]).cast(pa.float64())
            return np.require(prepared(column).cast(pa.float64()).to_numpy(), requirements="W")
    return None
