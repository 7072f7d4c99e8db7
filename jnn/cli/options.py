"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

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


def dimensions(option: str, text: str) -> tuple[int, ...]:
    """The numbers in `28x28x1`."""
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
