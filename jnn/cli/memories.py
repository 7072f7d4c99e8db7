"""The kinds of memory that `jnn recall` and `jnn capacity` can build."""

from enum import StrEnum
from typing import Annotated, Any

import typer

import jnn


class Kind(StrEnum):
    PSEUDO_INVERSE = "pseudo_inverse"
    HEBB = "hebb"
    STORKEY = "storkey"
    PERCEPTRON = "perceptron"
    BIASED = "biased"
    MPF = "mpf"
    DENSE = "dense"
    RECTIFIED = "rectified"
    EXP = "exp"
    MODERN = "modern"


class Update(StrEnum):
    SEQUENTIAL = "sequential"
    RANDOM = "random"
    SYNCHRONOUS = "synchronous"


KindOption = Annotated[
    Kind,
    typer.Option(
        "--rule",
        "--net",
        case_sensitive=False,
        metavar="NAME",
        help="A learning rule (pseudo_inverse, hebb, storkey, perceptron, biased, mpf), a dense "
        "memory (dense, rectified, exp), or modern.",
    ),
]
Degree = Annotated[int | None, typer.Option(min=2, help="For dense and rectified: 3 by default.")]
Margin = Annotated[float | None, typer.Option(min=0, help="For the perceptron rule.")]
Beta = Annotated[float | None, typer.Option(help="For modern; by default set from the patterns.")]
Separation = Annotated[
    str | None, typer.Option(metavar="NAME", help="For modern: softmax, sparsemax or entmax.")
]

_USED_BY = {
    "degree": (Kind.DENSE, Kind.RECTIFIED),
    "margin": (Kind.PERCEPTRON,),
    "beta": (Kind.MODERN,),
    "similarity": (Kind.MODERN,),
    "separation": (Kind.MODERN,),
}


def builder(kind: Kind, **given: Any) -> Any:
    """Returns a function from patterns to a net of this kind. Options that are None are unset."""
    options = {name: value for name, value in given.items() if value is not None}
    for name in options:
        if kind not in _USED_BY[name]:
            raise ValueError(f"--{name} is for --rule {' or '.join(_USED_BY[name])}, not {kind}")

    def build(patterns: Any) -> Any:
        if kind is Kind.MODERN:
            return jnn.hopfield.modern(patterns, **options)
        if kind in (Kind.DENSE, Kind.RECTIFIED, Kind.EXP):
            interaction = "polynomial" if kind is Kind.DENSE else kind.value
            return jnn.hopfield.dense(patterns, interaction=interaction, **options)
        return jnn.hopfield.store(patterns, kind.value, **options)

    return build
