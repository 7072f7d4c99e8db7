"""Options that several commands share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="S", help="The random seed.")]
Out = Annotated[Path, typer.Option(file_okay=False, metavar="DIR", help="Where to write results.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Target = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column to predict; by default the last.")
]
ImageSize = Annotated[
    str | None, typer.Option(metavar="WxH", help="Resize every picture: 64x48, or 32 for 32x32.")
]
MOST_PIXELS = 2**20
"""The largest picture that is accepted without `--size`."""


class Mark(StrEnum):
    POINT = "point"
    COMMA = "comma"


Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether a table's first row names its columns."),
]
Decimal = Annotated[Mark | None, typer.Option(help="The decimal mark; by default it is inferred.")]
Missing = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TEXT", help="Marks a missing cell, in place of NA, ? and so on; repeatable."
    ),
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a spreadsheet.")]


class TableOptions(NamedTuple):
    header: bool | None
    decimal: Mark | None
    missing: list[str] | None
    sheet: str | None

    def for_reading(self) -> dict[str, Any]:
        """Returns the keyword arguments for `read_table`."""
        decimal = self.decimal and ("." if self.decimal is Mark.POINT else ",")
        missing = {"missing": self.missing} if self.missing else {}
        return {"header": self.header, "decimal": decimal, "sheet": self.sheet} | missing


def require_unused(purpose: str, **options: object) -> None:
    """Refuses any of these options that was given, since they only serve `purpose`."""
    for name, value in options.items():
        if value is not None and value != []:
            raise ValueError(f"--{name.replace('_', '-')} is only for {purpose}")


@contextmanager
def suggesting_resize() -> Iterator[None]:
    """Adds a hint about `--size` to an error about picture sizes."""
    from jnn.data.images import SizeError

    try:
        yield
    except SizeError as error:
        raise ValueError(f"{error}; resize them all with --size, such as --size 64x64") from error


def dimensions(option: str, text: str) -> tuple[int, ...]:
    """Parses a shape such as `28x28x1`."""
    if not re.fullmatch(r"[1-9][0-9]*([x×,][1-9][0-9]*)*", text.lower()):
        raise ValueError(f"{option} must be positive whole numbers such as 28x28, not {text!r}")
    return tuple(map(int, re.findall("[0-9]+", text)))


def numbers(option: str, text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError as error:
        raise ValueError(f"{option} must be numbers such as 0.1,0.2, not {text!r}") from error


def image_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    sides = dimensions("--size", text)
    if len(sides) > 2 or sides[0] * sides[-1] > 2**24:
        raise ValueError(
            f"--size must be a width and a height, of at most 2²⁴ pixels, not {text!r}"
        )
    return sides[0], sides[-1]
