"""The models that a command line can name: jnn's own, and those in the user's files."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jnn
from jnn.cli.options import dimensions

Shape = Annotated[
    str | None, typer.Option(help="The shape of one example for your model, such as 28x28x1.")
]

_VOCABULARY = 256
# For each name, the model and the shape of one example.
NAMED = {
    "mlp": (lambda: jnn.mlp([256, 128, 10]), "784"),
    "autoencoder": (lambda: jnn.autoencoder(64, [32, 8]), "64"),
    "lenet5": (lambda: jnn.lenet5(), "28x28x1"),
    "alexnet": (lambda: jnn.alexnet(), "227x227x3"),
    "resnet": (lambda: jnn.resnet(), "32x32x3"),
    "rnn": (lambda: jnn.RNN(32), "20x8"),
    "lstm": (lambda: jnn.LSTM(32), "20x8"),
    "gru": (lambda: jnn.GRU(32), "20x8"),
    "attention": (lambda: jnn.Attention(4, causal=True), "16x32"),
    "transformer": (lambda: jnn.transformer(_VOCABULARY), "32"),
}


def model_and_input(
    name: str, shape: str | None, batch: int | None, usual_batch: int, rng: Any
) -> tuple[jnn.Layer, Any, jnn.Context | None]:
    """Returns (model, x, context). x is random, unless the user's file supplies it."""
    if name.lower() in NAMED:
        build, usual_shape = NAMED[name.lower()]
        found, shape = build(), shape or usual_shape
    else:
        found = _from_file(name)
    layer, x, context = (*(found if isinstance(found, tuple) else [found]), None, None)[:3]
    if not isinstance(layer, jnn.Layer):
        raise TypeError(f"{name} must be a jnn model, not {type(layer).__name__}")
    if x is not None and (shape or batch):
        raise ValueError(f"{name} brings its own input, so leave out --shape and --batch")
    if x is None:
        if shape is None:
            raise ValueError("give the shape of one example with --shape, such as --shape 28x28x1")
        sizes = (batch or usual_batch, *dimensions("--shape", shape))
        is_text = name.lower() == "transformer"
        x = rng.integers(_VOCABULARY, size=sizes) if is_text else rng.standard_normal(sizes, "f4")
    return layer, x, context


def _from_file(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file:
        raise ValueError(f"the model must be {', '.join(NAMED)} or file.py:name, not {reference!r}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python file.py` would
    try:
        names = runpy.run_path(file)
    except Exception as error:
        raise ValueError(f"running {file} failed with {type(error).__name__}: {error}") from error
    if name not in names:
        raise ValueError(f"{file} defines no {name!r}")
    return names[name]() if callable(names[name]) else names[name]
