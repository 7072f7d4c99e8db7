"""`jnn train`: fit a model to a file, and report how it does on held-out rows."""

import csv
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import jnn
from jnn.cli.options import AsJson, ImageSize, Out, Seed, Target, dimensions, image_size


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


def train(
    data: Annotated[
        str,
        typer.Argument(
            help="A CSV, TSV, LIBSVM, npz, npy or IDX file, a folder of images for each class, "
            "or mnist, fashion-mnist, blobs or spirals."
        ),
    ],
    target: Target = None,
    model: Annotated[Model, typer.Option(case_sensitive=False)] = Model.MLP,
    task: Annotated[Task | None, typer.Option(help="By default, read from the target.")] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out; repeatable.")
    ] = None,
    hidden: Annotated[str | None, typer.Option(help="Hidden widths, such as 256,128.")] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="At most; by default from 20 to 300.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="32, or 128 on large data.")] = None,
    learning_rate: Annotated[
        float, typer.Option(min=0, help="Adam's, before its cosine decay.")
    ] = 1e-3,
    l2: Annotated[
        float, typer.Option(min=0, help="The penalty on weights, for networks and linear.")
    ] = 0.0,
    c: Annotated[
        float, typer.Option("--c", help="The cost of errors for logistic and SVMs.")
    ] = 1.0,
    method: Annotated[Method, typer.Option(help="How to find gradients.")] = Method.AUTODIFF,
    held_out: Annotated[float, typer.Option(min=0, max=1, help="The share to test on.")] = 0.2,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the files of a named data set are.")
    ] = None,
    size: ImageSize = None,
    seed: Seed = 0,
    out: Out = Path("results/train"),
    as_json: AsJson = False,
) -> None:
    """Train a model, and measure it on held-out rows. After Ctrl-C, the same command resumes."""
    from jnn.cli.learning import Settings, is_classification, learn
    from jnn.cli.sources import labelled

    found = labelled(data, target, drop or [], folder, image_size(size))
    widths = dimensions("--hidden", hidden) if hidden else ()
    checkpoint = out / "checkpoint.safetensors"
    settings = Settings(
        model.value,
        widths,
        epochs,
        batch_size,
        learning_rate,
        l2,
        c,
        method.value,
        seed,
        checkpoint,
    )
    classify = (
        task is Task.CLASSIFY if task else model is not Model.LINEAR and is_classification(found.y)
    )
    try:
        predictor, trained_on, truth, predicted = learn(found, classify, held_out, settings)
    except KeyboardInterrupt:
        where = f"; the same command resumes from {checkpoint}" if checkpoint.exists() else ""
        print(f"jnn: interrupted{where}", file=sys.stderr)
        raise typer.Exit(130) from None
    except jnn.DivergedError as error:
        checkpoint.unlink()  # it could only lead here again, and would stand in a retry's way
        epoch = error.run.epochs + 1
        raise ValueError(
            f"the loss stopped being finite in epoch {epoch}; lower --learning-rate"
        ) from error

    jnn.save(out / "model.safetensors", predictor)
    facts: dict[str, Any] = {
        "target": found.target,
        "trained_on": trained_on,
        "held_out": len(truth),
    }
    if predictor.classes is not None:
        facts |= {
            "accuracy": float((truth == predicted).mean()),
            "classes": predictor.classes.tolist(),
        }
        picture = jnn.plot.confusion(truth, predicted, predictor.classes)
        score = f"accuracy {facts['accuracy']:.4f} among {len(facts['classes'])} classes"
    else:
        facts["rmse"] = float(((truth - predicted) ** 2).mean() ** 0.5)
        picture = jnn.plot.predictions(truth, predicted, found.target)
        score = f"RMSE {facts['rmse']:.4g}, where the target's deviation is {truth.std():.4g}"
    picture.savefig(out / "held_out.png")
    if isinstance(predictor.fitted, jnn.Run):
        checkpoint.unlink()
        _write_history(out, predictor.fitted)
        facts["epochs"] = predictor.fitted.epochs
    else:
        facts["converged"] = bool(predictor.fitted.converged)

    if as_json:
        print(json.dumps(facts | {"ignored": found.ignored}))
        return
    if found.ignored:
        print(f"Left out, as mere names of rows: {', '.join(map(repr, found.ignored))}.")
    print(f"Trained {model.value} to predict {found.target!r} from {trained_on:,} examples.")
    if facts.get("converged") is False:
        print("It stopped before it converged.")
    print(f"On {len(truth):,} held-out examples: {score}.")
    print(f"Wrote {out / 'model.safetensors'}, with figures beside it.")


def _write_history(out: Path, run: Any) -> None:
    jnn.plot.history(run).savefig(out / "history.png")
    with (out / "history.csv").open("w", newline="") as file:
        rows = zip(range(1, run.epochs + 1), *run.history.values(), strict=True)
        csv.writer(file).writerows([["epoch", *run.history], *rows])
