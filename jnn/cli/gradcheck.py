"""`jnn gradcheck`: check a model's backprop, and compare it with autodiff."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

import jnn
from jnn.cli.models import NAMED, Shape, model_and_input
from jnn.cli.options import AsJson, Seed


def gradcheck(
    model: Annotated[
        str, typer.Argument(help=f"{', '.join(NAMED)}, or file.py:name for a model of your own.")
    ],
    shape: Shape = None,
    batch: Annotated[int | None, typer.Option(min=1, help="Examples: 8, or 1 for alexnet.")] = None,
    seed: Seed = 0,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a plot of each layer's signals.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check hand-written gradients, and compare their cost with autodiff's.

    In file.py, name is a model, a pair (model, x) or a triple (model, x, context), or a function
    that returns one. The loss is the squared error to random targets. The status is 1 unless
    every gradient is right.
    """
    import jax
    import numpy as np

    rng = np.random.default_rng(seed)
    usual_batch = 1 if model.lower() == "alexnet" else 8
    layer, x, context = model_and_input(model, shape, batch, usual_batch, rng)

    params = layer.init(jax.random.key(seed), x)
    context = context or jnn.Context(key=jax.random.key(seed))
    y = rng.standard_normal(jax.eval_shape(layer.apply, params, x, context).shape, np.float32)
    problem = (layer, jnn.losses.squared_error, params, x, y)
    report = jnn.check_backprop(*problem, context=context, seed=seed)
    has_both_methods = report.ok and not report.without_backward
    comparison = jnn.compare_methods(*problem, context=context) if has_both_methods else None

    if as_json:
        names = "ok failures undecided culprit summary precision resolution without_backward"
        facts = {name: getattr(report, name) for name in names.split()}
        for method, cost in vars(comparison).items() if comparison else ():
            facts[method] = {"time": cost.timing.median} | vars(cost)
            del facts[method]["timing"]
        print(json.dumps(facts))
    else:
        print(report, *([comparison] if comparison else []), sep="\n\n")
    if plot:  # last, since a missing backward makes this fail but leaves the report valid
        jnn.plot.signals(jnn.signals(*problem, context=context)).savefig(plot)
    raise typer.Exit(0 if report.ok else 1)
