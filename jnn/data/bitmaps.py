"""Pictures typed as text, and jnn's own ten digits."""

import itertools
import re
from pathlib import Path

import numpy as np

from jnn.data.files import TEXT, Source, as_file
from jnn.data.text import opened


def read_bitmaps(path: Source) -> np.ndarray:
    """(pictures, height, width) of ±1 from a UTF-8 file in which `#` is +1 and `.` is −1.

    An empty line ends a picture, and so does a title: a line with neither character in it.
    Spaces, tabs, commas and semicolons between the characters are ignored.
    """
    path = as_file(path)
    path.require("a file of pictures", TEXT)
    with opened(path) as file:
        numbered = [(number, re.sub(r"[\s,;]", "", line)) for number, line in enumerate(file, 1)]
    runs = itertools.groupby(numbered, lambda line: "#" in line[1] or "." in line[1])
    pictures = [list(rows) for is_picture, rows in runs if is_picture]
    if not pictures:
        raise ValueError(f"{path} holds no bitmap; draw rows of # and ., with empty lines between")

    for number, row in itertools.chain(*pictures):
        if stray := row.strip("#."):
            raise ValueError(
                f"{path}, line {number}: {stray[0]!r} is neither # nor .; "
                "a title must hold neither of those two"
            )
    height, width = len(pictures[0]), len(pictures[0][0][1])
    for rows in pictures:
        for number, row in rows:
            if len(row) != width:
                raise ValueError(
                    f"{path}, line {number}: {len(row)} pixels, but the first row has {width}"
                )
        if len(rows) != height:
            raise ValueError(
                f"{path}, line {rows[0][0]}: a bitmap of {len(rows)} rows, but the first has "
                f"{height}; put empty lines between bitmaps and nowhere else"
            )
    characters = np.frombuffer("".join(row for _, row in itertools.chain(*pictures)).encode(), "S1")
    return np.where(characters == b"#", np.float32(1), np.float32(-1)).reshape(-1, height, width)


def digits() -> np.ndarray:
    """The digits 0 to 9, as ±1 of shape (10, 12, 10)."""
    return read_bitmaps(Path(__file__).with_name("digits.txt"))
