"""From a table to a model's input, in a way that can be stored and repeated."""

import numpy as np

from jnn.core.memory import require_memory
from jnn.core.pytrees import Record
from jnn.data.cells import folded, tidied
from jnn.data.columns import Columns
from jnn.data.roles import Role


class TableEncoder(Record):
    """Numbers stay as they are, and a text column becomes one 0/1 column for each of its values."""

    categories: dict[str, np.ndarray | None]
    """For each column, its values; None for numbers."""
    with_gaps: tuple[str, ...] = ()
    """Columns of numbers that had missing cells in training. Each gets a 0/1 column to say so."""
    units: dict[str, str] | None = None
    missing: tuple[str, ...] = ()
    """The texts that stood for a missing value in training."""
    columns: tuple[str, ...] = ()
    """All those of the training file, in order."""
    has_header: bool | None = None
    has_decimal_commas: bool = False

    @property
    def is_indicator(self) -> np.ndarray:
        """For each feature, whether it is 0 or 1 by construction."""
        kinds = [[False] if v is None else [True] * len(v) for v in self.categories.values()]
        return np.concatenate([*kinds, [True] * len(self.with_gaps)]).astype(bool)

    def __call__(self, table: Columns) -> np.ndarray:
        """(rows, features), with NaN for a missing number."""
        shape = len(table.rows), len(self.is_indicator)
        what = f"{shape[0]:,} rows of {shape[1]:,} features"
        require_memory(
            24 * shape[0] * shape[1],
            what,
            "--drop the columns with the most categories",
            on_host=True,
        )
        x, start = np.zeros(shape), 0
        for name, values in self.categories.items():
            if values is None:
                x[:, start] = self._numbers(table, name)
            else:
                places = _places(table, name, values)
                x[np.flatnonzero(places >= 0), start + places[places >= 0]] = 1
            start += 1 if values is None else len(values)
        for place, name in enumerate(self.with_gaps, start):
            x[:, place] = table.is_missing(name)
        return x

    def unseen(self, table: Columns) -> list[str]:
        """Notes on text that was not there in training, and so counts as none of the values."""
        notes = []
        for name, values in self.categories.items():
            if values is not None and (new := _places(table, name, values) < 0).any():
                cell, row = str(table.text(name)[new.argmax()]), table.rows[new.argmax()]
                notes.append(
                    f"{new.sum()} of {name!r} are new, such as {cell[:40]!r} in row {row}."
                )
        return notes

    def _numbers(self, table: Columns, name: str) -> np.ndarray:
        values, unit = table.numbers(name), (self.units or {}).get(name, "")
        if (found := table.unit(name)) != unit and (found or unit == "%"):
            trained = f"in {unit}" if unit else "without a unit"
            table.refuse(
                name, ~np.isnan(values), f"is not {trained}, as the column was in training"
            )
        return values


def table_encoder(table: Columns, roles: list[Role], rows: np.ndarray) -> TableEncoder:
    """For the columns that have a role as features, fitted on the training `rows`."""
    numbers = [role.name for role in roles if role.role == "number"]
    categories: dict[str, np.ndarray | None] = {}
    for name, role, *_ in roles:
        if role == "number":
            categories[name] = None
        elif role == "category":
            values, codes = table.categories(name)
            categories[name] = np.array(sorted(values[i] for i in np.unique(codes[rows])), object)
    return TableEncoder(
        categories,
        with_gaps=tuple(name for name in numbers if table.is_missing(name)[rows].any()),
        units={name: unit for name in numbers if (unit := table.unit(name))},
        missing=table.missing,
        columns=tuple(table.names),
        has_header=table.has_header,
        has_decimal_commas=(table.decimal or table.proven_decimal) == ",",
    )


def _places(table: Columns, name: str, values: np.ndarray) -> np.ndarray:
    """Each cell's place among `values`, by its spelling or else in any case; −1 if it is new."""
    known = values.tolist()
    exact = {tidied(value): place for place, value in enumerate(known)}
    loose = {_loosely(value): place for place, value in reversed(list(enumerate(known)))}
    texts, codes = table.categories(name)
    return np.array([exact.get(text, loose.get(_loosely(text), -1)) for text in texts])[codes]


def _loosely(text: str) -> str:
    return folded(text).removesuffix(".0")
