"""`jnn predict`: apply a trained model to new examples."""

import csv
import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

import jnn
from jnn.cli.options import AsJson


def predict(
    model: Annotated[Path, typer.Argument(help="The file or folder that `jnn train` wrote.")],
    data: Annotated[Path, typer.Argument(help="Examples like those that it was trained on.")],
    as_json: AsJson = False,
) -> None:
    """Print a prediction for each example. A table's columns are matched by name."""
    from jnn.cli.sources import unlabelled
    from jnn.data.features import Predictor

    predictor = jnn.load(model / "model.safetensors" if model.is_dir() else model)
    if not isinstance(predictor, Predictor):
        raise ValueError(
            f"{model} holds a {type(predictor).__name__}, not a model from `jnn train`"
        )
    x, names = unlabelled(data, predictor)
    predictions = predictor.predict(x).tolist()
    if isinstance(x, jnn.data.Columns) and predictor.encoder:
        for note in predictor.encoder.unseen(x):
            print(f"jnn: {note}", file=sys.stderr)
    if as_json:
        print(json.dumps({"predictions": predictions} | ({"names": names} if names else {})))
        return
    cells = [f"{value:.7g}" if isinstance(value, float) else value for value in predictions]
    rows = zip(*([names] if names else []), cells, strict=True)
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_inert, row) for row in rows)


def _inert(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return f"'{cell}" if re.match(r"[=@]|[-+](?![\d.]*(e[-+]?\d+)?$)", cell) else cell
