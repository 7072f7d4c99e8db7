"""LIBSVM's format: a label, then `index:value` pairs counted from 1."""

import re
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jnn.data.files import LIBSVM, TEXT, File, Source, as_file
from jnn.data.text import opened

_MAX_VALUES = 2**30
_CHARACTERS_AT_ONCE = 2**20
_NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))"
_ENTRY = rf"\+?[0-9]{{1,15}}:{_NUMBER}"


class _Rows(NamedTuple):
    """Consecutive rows of a sparse matrix, and their labels."""

    labels: np.ndarray
    counts: np.ndarray
    """The number of entries in each row."""
    indices: np.ndarray
    values: np.ndarray


def read_libsvm(path: Source, features: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Reads LIBSVM's sparse text format into dense arrays (Chang and Lin 2011).

    Each line is `label index:value ...`, with indices from 1. Comments and `qid:` are ignored.

    Args:
        path: The file, which may be gzipped or a pipe. The result is limited to 2³⁰ values.
        features: The number of features. By default it is the largest index in the file, which
            can be too small for a test set.

    Returns:
        `(x, y)` in float64, of shapes (n, features) and (n,).

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "train.svm")
    ...     _ = path.write_text("+1 1:0.5 3:2\\n-1 2:1\\n")
    ...     x, y = read_libsvm(path)
    >>> x.tolist(), y.tolist()
    ([[0.5, 0.0, 2.0], [0.0, 1.0, 0.0]], [1.0, -1.0])
    """
    path = as_file(path)
    path.require(LIBSVM, LIBSVM, TEXT)
    blocks, first = [], 1
    with opened(path) as file:
        while lines := file.readlines(_CHARACTERS_AT_ONCE):
            blocks.append(_parse(path, lines, first))
            first += len(lines)
    largest = max((block.indices.max(initial=0) for block in blocks), default=0)
    if not largest:
        raise ValueError(f"{path} holds no `label index:value ...` lines")
    width = int(largest) if features is None else features
    if largest > width:
        raise ValueError(f"{path} uses feature {largest}, but there are only {width}")
    y = np.concatenate([block.labels for block in blocks])
    if len(y) * width > _MAX_VALUES:
        raise ValueError(f"{path} is {len(y):,} by {width:,}, over the limit of 2³⁰ values")
    x, start = np.zeros((len(y), width)), 0
    for _, counts, indices, values in blocks:
        x[np.repeat(np.arange(len(counts)) + start, counts), indices - 1] = values
        start += len(counts)
    return x, y


def _parse(path: File, lines: list[str], first: int) -> _Rows:
    """Parses some lines, of which the first has the number `first`."""
    texts = list(map(_without_extras, lines))
    places = np.flatnonzero(list(map(bool, texts)))
    rows = pa.array(filter(None, texts), pa.large_string())

    def refuse(row: int, problem: str) -> NoReturn:
        number = first + places[row]
        raise ValueError(f"{path}, line {number} is not `label index:value ...`: {problem}")

    is_valid = np.asarray(pc.match_substring_regex(rows, rf"^{_NUMBER}(?:\s+{_ENTRY})*$"))
    if not is_valid.all():
        row = int(is_valid.argmin())
        refuse(row, _syntax_problem(rows[row].as_py()))
    words = pc.ascii_split_whitespace(
        pa.array([t.replace(":", " ") for t in texts if t], rows.type)
    )
    numbers, starts = np.asarray(words.values.cast(pa.float64())), np.asarray(words.offsets)
    counts, entries = np.diff(starts) // 2, np.delete(numbers, starts[:-1])
    indices, owners = entries[::2].astype(np.int64), np.repeat(np.arange(len(counts)), counts)
    if not indices.all():
        refuse(
            owners[indices.argmin()], "indices count from 1 (scikit-learn needs zero_based=False)"
        )
    is_same_row = np.diff(owners) == 0
    if (is_same_row & (np.diff(indices) <= 0)).any():  # only unsorted indices can repeat
        is_repeat = is_same_row & (np.diff(indices[np.lexsort((indices, owners))]) == 0)
        if is_repeat.any():
            refuse(owners[is_repeat.argmax()], "an index stands twice")
    return _Rows(numbers[starts[:-1]], counts, indices, entries[1::2].copy())


def _without_extras(line: str) -> str:
    """Removes the comment and the query id, and turns any unusual space into a plain one."""
    text = line.partition("#")[0].strip()
    if "q" in text or not text.isascii():
        return " ".join(word for word in text.split() if not word.startswith("qid:"))
    return text


def _syntax_problem(text: str) -> str:
    label, *entries = text.split()
    if not re.fullmatch(_NUMBER, label):
        return f"the label {label[:40]!r} is not a number"
    bad = next((entry for entry in entries if not re.fullmatch(_ENTRY, entry)), text)
    return f"{bad[:40]!r} is not a whole index, a colon and a number"
