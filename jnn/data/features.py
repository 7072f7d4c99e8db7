"""From a table or an array to a model's input, in a way that can be stored and repeated."""

import re
from typing import Any

import numpy as np

from jnn.core.pytrees import Record
from jnn.data.delimited import Columns, simplified
from jnn.data.preparing import Standardizer

MOST_CATEGORIES = 1000


class TableEncoder(Record):
    """Numbers stay as they are, and a text column becomes one 0/1 column for each of its values."""

    categories: dict[str, np.ndarray | None]
    """For each column, its values; None for numbers."""

    @property
    def text_columns(self) -> list[str]:
        return [name for name, values in self.categories.items() if values is not None]

    def __call__(self, table: Columns) -> np.ndarray:
        return np.column_stack(
            [
                table.numbers(name) if values is None else _one_hot(table.text(name), values)
                for name, values in self.categories.items()
            ]
        ).astype(float)

    def unseen(self, table: Columns) -> list[str]:
        """Notes on text that was not there in training, and so counts as none of the values."""
        notes = []
        for name, values in self.categories.items():
            if values is not None and (new := ~_one_hot(table.text(name), values).any(1)).any():
                cell, row = str(table.text(name)[new.argmax()]), table.rows[new.argmax()]
                notes.append(f"{new.sum()} of {name!r} are new, such as {cell!r} in row {row}")
        return notes


def table_encoder(table: Columns, names: list[str]) -> TableEncoder:
    categories: dict[str, np.ndarray | None] = {}
    for name in names:
        column = table[name]
        categories[name] = values = np.unique(column) if column.dtype.kind == "U" else None
        if values is not None and len(values) > MOST_CATEGORIES:
            raise ValueError(
                f"column {name!r} has {len(values):,} different texts, and the limit is "
                f"{MOST_CATEGORIES:,}; leave it out with --drop"
            )
    return TableEncoder(categories)


def identifies_rows(table: Columns, name: str) -> bool:
    """Whether a column only names the rows. In a file sorted by class it would give labels away."""
    cells = table.cells[name]
    is_distinct = len(np.unique(cells)) == len(cells) > 10
    if cells.dtype.kind == "f":
        is_named_so = re.fullmatch(r"id|index|row|no\.?|#|unnamed:?\d+", simplified(name))
        return is_distinct and bool(is_named_so or re.search(r"[\s_][iI][dD]$|[a-z]I[dD]$", name))
    return is_distinct and table[name].dtype.kind == "U"


def _one_hot(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    exact = cells[:, None] == values[None]
    in_any_case = np.char.lower(cells)[:, None] == np.char.lower(values)[None]
    return np.where(exact.any(1, keepdims=True), exact, in_any_case)


class Predictor(Record):
    """A fitted model with what comes before and after it, as `jnn train` stores it."""

    fitted: Any
    encoder: TableEncoder | None
    shape: tuple[int, ...]
    """Of one example, after the encoder."""
    standardizer: Standardizer
    flatten: bool
    target: str
    classes: np.ndarray | None
    target_standardizer: Standardizer | None

    def inputs(self, x: Columns | np.ndarray) -> np.ndarray:
        if isinstance(x, Columns):
            if self.encoder is None:
                raise ValueError("this model was trained on arrays or images, not on a table")
            x = self.encoder(x)
        x = x[..., None] if (*x.shape[1:], 1) == self.shape else x
        if x.shape[1:] != self.shape:
            raise ValueError(f"the model takes examples of shape {self.shape}, not {x.shape[1:]}")
        return self.standardizer(x).reshape(len(x), *([-1] if self.flatten else self.shape))

    def predict(self, x: Columns | np.ndarray) -> np.ndarray:
        """The original class names, or values in the target's own units."""
        outputs = np.asarray(self.fitted.predict(self.inputs(x)))
        if self.classes is not None:
            return self.classes[outputs.argmax(1) if outputs.ndim == 2 else outputs]
        assert self.target_standardizer is not None
        return self.target_standardizer.undo(outputs.ravel())
