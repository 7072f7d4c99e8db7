"""What each column of a table is for: a number, a category, the target, or nothing."""

import re
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

import numpy as np

from jnn.data.cells import folded, simplified
from jnn.data.columns import Columns

MOST_CATEGORIES = 1000
_FEWEST_ROWS = 11  # in fewer, values may well all differ by chance


class Role(NamedTuple):
    name: str
    role: Literal["number", "category", "target", "left out"]
    missing: int
    detail: str = ""
    """Why it is left out, or how it was read."""


def roles_of(
    table: Columns,
    target: str,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    categorical: Collection[str] = (),
) -> list[Role]:
    """A role for each column. Those in `keep` and `categorical` are used whatever they hold."""
    drop, keep, categorical = ({*map(table.find, names)} for names in (drop, keep, categorical))
    if both := drop & (keep | categorical | {target}):
        raise ValueError(f"column {min(both)!r} cannot be both dropped and used")

    def role(name: str) -> Role:
        missing = int(table.is_missing(name).sum())
        if name == target:
            return Role(name, "target", missing)
        if name in drop or missing == len(table.rows):
            return Role(name, "left out", missing, "dropped" if name in drop else "empty")
        is_number = name not in categorical and table.holds_numbers(name)
        if name not in keep | categorical and (why := _why_not(table, name, is_number)):
            return Role(name, "left out", missing, why)
        if is_number:
            table.numbers(name)
            return Role(name, "number", missing, (unit := table.unit(name)) and f"in {unit}")
        values = list(filter(None, table.categories(name).values))
        pair = _alike(values, map(folded, values))
        apart = f"; {pair[0]!r} is not {pair[1]!r}" if pair else ""
        return Role(name, "category", missing, f"{len(values):,} values{apart}")

    return list(map(role, table.names))


def labels_of(table: Columns, name: str, as_spelled: bool) -> np.ndarray:
    """The column as names of classes. Two spellings of what may be one class are refused."""
    values, codes = table.categories(name)
    is_missing = table.is_missing(name) & (not as_spelled)
    first: dict[str, str] = {}
    # 1 and 1.0 are one number, as programs write it with or without a gap in its column.
    merged = [
        value
        if as_spelled
        else first.setdefault(re.sub(r"^\+?(-?\d+)(\.0*)?$", r"\1", value), value)
        for value in values
    ]
    names = list(first.values())
    keys = (
        str(float(v)) if re.fullmatch(r"[-+]?\d{1,15}(\.\d*)?", v) else folded(v) for v in names
    )
    if pair := _alike(names, keys):
        table.refuse(
            name,
            codes == values.index(pair[1]),
            f"may be the class {pair[0]!r} or another; spell them alike, or keep them apart with "
            f"--categorical {name!r}",
        )
    return np.where(is_missing, "", np.array(merged, object)[codes])


def _alike(values: list[str], keys: Iterable[str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for value, key in zip(values, keys, strict=True):
        if seen.setdefault(key, value) != value:
            return seen[key], value
    return None


def _why_not(table: Columns, name: str, is_number: bool) -> str:
    """Why not to learn from the column. In a sorted file, an identifier gives the labels away."""
    if is_number:
        values = table.numbers(name)
        return "identifier" if _identifies(values[~np.isnan(values)], name, table.names[0]) else ""
    texts = list(filter(None, table.categories(name).values))
    filled = np.count_nonzero(~table.is_missing(name))
    if len(texts) == 1 and filled == len(table.rows):
        return "one value"
    if len(texts) >= _FEWEST_ROWS and 2 * len(texts) > filled:
        return "identifier" if len(texts) > 0.95 * filled else "most of its texts differ"
    return f"over {MOST_CATEGORIES:,} different texts" if len(texts) > MOST_CATEGORIES else ""


def _identifies(values: np.ndarray, name: str, first_column: str) -> bool:
    count = len(values)
    if count < _FEWEST_ROWS or (values % 1).any():
        return False
    distinct = np.unique(values)
    if (repeats := count - len(distinct)) > 0.05 * count:
        return False
    # Measurements drawn from this range would repeat at least so often, as birthdays do.
    by_chance = count**2 / 2 / (np.ptp(distinct) / np.diff(distinct).min() + 1)
    is_evenly_spaced = np.ptp(np.diff(distinct)) == 0
    ascends_in_front = name == first_column and (np.diff(values) > 0).all()
    is_named_so = re.fullmatch(r"id|index|row|no|nr|#|unnamed:?\d+", simplified(name)) or re.search(
        r"[\s_][iI][dD]$|[a-z]I[dD]$", name
    )
    return bool(
        by_chance > 10 + 10 * repeats or is_evenly_spaced or ascends_in_front or is_named_so
    )
