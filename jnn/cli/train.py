"""`jnn train`: fit a model to a file, and report how it does on held-out rows."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import jnn
from jnn.cli.options import (
    AsJson,
    Decimal,
    Header,
    ImageSize,
    Missing,
    Out,
    Seed,
    Sheet,
    TableOptions,
    Target,
    dimensions,
    image_size,
    require_unused,
)
from jnn.cli.terminal import show


class Model(StrEnum):
    MLP = "mlp"
    CNN = "cnn"
    LENET5 = "lenet5"
    PERCEPTRON = "perceptron"
    LOGISTIC = "logistic"
    SVM = "svm"
    LINEAR_SVM = "linear-svm"
    LINEAR = "linear"


class Task(StrEnum):
    CLASSIFY = "classify"
    REGRESS = "regress"


class Method(StrEnum):
    AUTODIFF = "autodiff"
    MANUAL = "manual"
    FEEDBACK_ALIGNMENT = "feedback-alignment"
    DIRECT_FEEDBACK_ALIGNMENT = "direct-feedback-alignment"
    SIGN_SYMMETRY = "sign-symmetry"
    FORWARD_GRADIENT = "forward-gradient"
    PREDICTIVE_CODING = "predictive-coding"
    EQUILIBRIUM_PROPAGATION = "equilibrium-propagation"


_NETWORKS = [Model.MLP, Model.CNN, Model.LENET5]
_USED_BY = {
    "hidden": [Model.MLP, Model.CNN],
    "epochs": [*_NETWORKS, Model.PERCEPTRON],
    "batch_size": _NETWORKS,
    "learning_rate": _NETWORKS,
    "method": _NETWORKS,
    "l2": [*_NETWORKS, Model.LINEAR],
    "c": [Model.LOGISTIC, Model.SVM, Model.LINEAR_SVM],
}


def _columns(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{meaning}; repeatable.")


def train(
    data: Annotated[
        str,
        typer.Argument(
            help="A CSV, TSV, Parquet, xlsx, LIBSVM, npz, npy or IDX file, a folder of images for "
            "each class, or mnist, fashion-mnist, blobs or spirals."
        ),
    ],
    target: Target = None,
    model: Annotated[
        Model, typer.Option(case_sensitive=False, help="The kind of model.")
    ] = Model.MLP,
    task: Annotated[Task | None, typer.Option(help="By default, read from the target.")] = None,
    drop: Annotated[list[str] | None, _columns("A column to leave out")] = None,
    keep: Annotated[
        list[str] | None, _columns("A column to use, even if it looks like an ID")
    ] = None,
    categorical: Annotated[list[str] | None, _columns("A column to treat as categorical")] = None,
    header: Header = None,
    decimal: Decimal = None,
    missing: Missing = None,
    sheet: Sheet = None,
    hidden: Annotated[str | None, typer.Option(help="Hidden widths, such as 256,128.")] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="The maximum; by default from 20 to 300.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="32, or 128 on large data.")] = None,
    learning_rate: Annotated[
        float | None, typer.Option(min=0, help="Adam's initial rate, before cosine decay: 0.001.")
    ] = None,
    l2: Annotated[
        float | None, typer.Option(min=0, help="The L2 penalty, for networks and linear.")
    ] = None,
    c: Annotated[
        float | None, typer.Option("--c", help="Inverse regularisation for logistic and SVMs: 1.")
    ] = None,
    method: Annotated[
        Method | None,
        typer.Option(metavar="NAME", help=f"How to find gradients: {', '.join(Method)}."),
    ] = None,
    held_out: Annotated[
        float | None, typer.Option(min=0, max=1, help="The fraction to test on: 0.2.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the files of a named data set are.")
    ] = None,
    size: ImageSize = None,
    seed: Seed = 0,
    out: Out = Path("results/train"),
    as_json: AsJson = False,
) -> None:
    """Train a model, and measure it on held-out rows. After Ctrl-C, the same command resumes."""
    from jnn.cli import reports
    from jnn.cli.learning import Settings, learn
    from jnn.cli.results import Results
    from jnn.cli.training_data import Request, read_labelled

    given = {
        "hidden": hidden and dimensions("--hidden", hidden),
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "method": method and method.value,
        "l2": l2,
        "c": c,
    }
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name, value in chosen.items():
        if model not in _USED_BY[name]:
            require_unused(f"--model {', '.join(_USED_BY[name])}", **{name: value})
    settings = Settings(model.value, seed, out / "checkpoint.safetensors", **chosen)

    request = Request(
        target=target,
        classify=task is Task.CLASSIFY if task else False if model is Model.LINEAR else None,
        drop=drop or [],
        keep=keep or [],
        categorical=categorical or [],
        table=TableOptions(header, decimal, missing, sheet),
        folder=folder,
        size=image_size(size),
    )
    found = read_labelled(data, request)
    if found.test:
        require_unused("data without a test set of its own", held_out=held_out)
    settings.require_fit_for(found)
    names = ["model.safetensors", "held_out.png"]
    names += ["history.csv", "history.png"] if model in _NETWORKS else []
    results = Results(out, "train", names, [Path(data), Path(target) if target else None])
    if not as_json:
        show(*reports.describe_data(found))

    checkpoint = settings.checkpoint
    try:
        outcome = learn(found, 0.2 if held_out is None else held_out, settings)
    except KeyboardInterrupt:
        where = ""
        if model in _NETWORKS and checkpoint.exists():
            results.record(checkpoint)
            where = f"; the same command resumes from {checkpoint}"
        print(f"jnn: interrupted{where}", file=sys.stderr)
        raise typer.Exit(130) from None
    except jnn.DivergedError as error:
        checkpoint.unlink()  # resuming would diverge again, and it would block a retry
        epoch = error.run.epochs + 1
        raise ValueError(
            f"the loss stopped being finite in epoch {epoch}; lower --learning-rate"
        ) from error
    if model in _NETWORKS:
        results.record(checkpoint)
    with results.writing() as draft:
        reports.write(draft, outcome)

    facts, score = reports.held_out_score(outcome)
    if as_json:
        print(json.dumps(reports.data_facts(found) | facts))
        return
    show(f"Trained {model.value} to predict {found.target!r} from {outcome.trained_on:,} examples.")
    if facts.get("converged") is False:
        show("It stopped before it converged.")
    show(f"On {len(outcome.truth):,} held-out examples: {score}.")
    show(f"Wrote {out / 'model.safetensors'}, with figures beside it.")
