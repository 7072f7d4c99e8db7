"""LIBSVM's format: a label, then `index:value` pairs counted from 1."""

from pathlib import Path

import numpy as np

from jnn.data.text import opened

_MOST_VALUES = 2**30


def read_libsvm(path: str | Path, features: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Dense x and y. Give `features` for a file that may not use the last of them."""
    labels: list[float] = []
    entries: list[tuple[int, int, float]] = []
    with opened(path) as file:
        for number, line in enumerate(file, 1):
            if fields := line.partition("#")[0].split():
                try:
                    entries += [(len(labels), *entry) for entry in _entries(fields[1:])]
                    labels.append(float(fields[0]))
                except ValueError as error:
                    raise ValueError(
                        f"{path}, line {number} is not `label index:value ...`: {error}"
                    ) from error
    if not entries:
        raise ValueError(f"{path} holds no `label index:value ...` lines")
    rows, columns, values = map(np.array, zip(*entries, strict=True))
    width = int(columns.max()) if features is None else features
    if columns.max() > width:
        raise ValueError(f"{path} uses feature {columns.max()}, but there are only {width}")
    if len(labels) * width > _MOST_VALUES:
        raise ValueError(f"{path} is {len(labels):,} by {width:,}, over the limit of 2³⁰ values")
    x = np.zeros((len(labels), width))
    x[rows, columns - 1] = values
    return x, np.array(labels)


def _entries(fields: list[str]) -> list[tuple[int, float]]:
    pairs = (field.partition(":") for field in fields if not field.startswith("qid:"))
    entries = [(int(index), float(value)) for index, _, value in pairs]
    if any(index < 1 for index, _ in entries):
        raise ValueError("indices count from 1 (scikit-learn needs zero_based=False)")
    if len(dict(entries)) < len(entries):
        raise ValueError("an index stands twice")
    return entries
