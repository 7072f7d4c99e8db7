"""Weighted graphs as lists of edges, in the G-set format."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from jnn.data.text import opened

_MOST_NODES = 10**8


def read_graph(path: str | Path) -> Any:
    """The symmetric adjacency matrix, as a SciPy sparse array.

    The first line of numbers counts the nodes and the edges. Each later one is `i j weight`, with
    nodes counted from 1 and weights of 1 if there are none. Spaces, tabs, commas or semicolons
    part them. Comments start with `#` or `%`. An edge that is listed twice counts twice.
    """
    import scipy.sparse  # slow to import, and only this needs it

    with opened(path) as file:
        lines = [
            (number, words)
            for number, line in enumerate(file, 1)
            if (words := _words(path, number, line))
        ]
    lines = [line for line in lines if any(re.fullmatch(r"[-+.\deE]+", w) for w in line[1][:1])]
    if not lines or len(header := lines[0][1]) < 2 or not (header[0] + header[1]).isdecimal():
        raise ValueError(f"{path} must start with its counts of nodes and edges, as in G-set files")
    nodes, count = int(header[0]), int(header[1])
    if not 1 <= nodes <= _MOST_NODES:
        raise ValueError(f"{path} has {nodes:,} nodes, and the limit is 1 to {_MOST_NODES:,}")
    if len(lines) - 1 != count:
        raise ValueError(
            f"{path}, line {lines[0][0]}: this counts {nodes:,} nodes and {count:,} edges, but "
            f"{len(lines) - 1:,} edges follow; the first line of numbers must give those counts"
        )
    for number, words in lines[1:]:
        if {len(words), len(lines[1][1])} == {2, 3}:
            raise ValueError(
                f"{path}: only one of lines {lines[1][0]} and {number} has a weight; "
                "give every edge one, or none"
            )
    edges = np.array([_edge(path, *line, nodes) for line in lines[1:]], float).reshape(-1, 3)
    one_way = scipy.sparse.coo_array((edges[:, 2], edges[:, :2].T.astype(int) - 1), (nodes, nodes))
    return (one_way + one_way.T).tocsr()


def _words(path: str | Path, number: int, line: str) -> list[str]:
    text = re.split("[#%]", line)[0].replace('"', "").strip()
    if re.search(r"\d\s*;|\d\s+\d", text):  # beside another separator, a comma is a decimal one
        unusual = r"\." if ";" in text else ","
        if text[0].isdigit() and (found := re.search(rf"\b[1-9]\d?\d?{unusual}\d{{3}}\b", text)):
            raise ValueError(
                f"{path}, line {number}: {found[0]} may hold thousands or decimals; "
                "write it with a decimal point and no grouping, between spaces"
            )
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    return re.sub("[,;]", " ", text).split()


def _edge(path: str | Path, number: int, words: list[str], nodes: int) -> list[float]:
    try:
        i, j, weight = map(float, [*words, 1] if len(words) == 2 else words)  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(
            f"{path}, line {number}: an edge is two nodes and a weight, not {' '.join(words)!r}"
        ) from error
    if not all(1 <= node <= nodes and node.is_integer() for node in (i, j)):
        raise ValueError(
            f"{path}, line {number}: nodes count from 1 to {nodes}, not {i:g} and {j:g}"
        )
    if not math.isfinite(weight):
        raise ValueError(f"{path}, line {number}: the weight {weight} is not finite")
    return [i, j, weight]
