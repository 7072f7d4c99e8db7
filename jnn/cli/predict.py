"""`jnn predict`: apply a trained model to new examples."""

import csv
import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

import jnn
from jnn.cli.options import AsJson, Decimal, Header, Missing, Sheet, TableOptions
from jnn.cli.terminal import plain


def predict(
    model: Annotated[Path, typer.Argument(help="The file or folder that `jnn train` wrote.")],
    data: Annotated[Path, typer.Argument(help="Examples like those that it was trained on.")],
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each class's probability, under a header.")
    ] = False,
    header: Header = None,
    decimal: Decimal = None,
    missing: Missing = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Print a line for each example. A table's columns are matched by name."""
    from jnn.cli.prediction_data import read_unlabelled

    predictor = jnn.load(model / "model.safetensors" if model.is_dir() else model)
    if not isinstance(predictor, jnn.data.Predictor):
        raise ValueError(
            f"{model} holds a {type(predictor).__name__}, not a model from `jnn train`"
        )
    x, names, notes = read_unlabelled(
        data, predictor, TableOptions(header, decimal, missing, sheet)
    )
    facts = {"predictions": predictor.predict(x).tolist()} | ({"names": names} if names else {})
    columns = [*([names] if names else []), facts["predictions"]]
    rows = []
    if probabilities:
        chances = predictor.probabilities(x)
        assert predictor.classes is not None
        facts |= {"classes": predictor.classes.tolist(), "probabilities": chances.tolist()}
        columns += chances.T.tolist()
        rows.append([*(["file"] if names else []), predictor.target, *facts["classes"]])
    if as_json:
        print(json.dumps(facts | {"notes": notes}))
        return

    rows += zip(*columns, strict=True)
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    if sys.stderr.isatty():  # like a progress bar, notes are for someone who is watching
        for note in notes:
            print(plain(note), file=sys.stderr)


def _cell(value: str | float) -> str:
    """Formats a value. In a file, text that a spreadsheet would run gets a leading apostrophe."""
    if not isinstance(value, str):
        return f"{value:.7g}" if abs(value) < 1e6 else f"{value:.15g}"
    is_formula = re.match(r"[=@]|[-+](?![\d.]*(e[-+]?\d+)?$)", value)
    return "'" * bool(is_formula and not sys.stdout.isatty()) + plain(value)
