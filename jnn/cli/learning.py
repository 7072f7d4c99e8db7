"""The work of `jnn train`: from labelled data to a predictor and its held-out score."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import jnn
from jnn.cli.sources import Labelled
from jnn.core.checks import require_finite
from jnn.data.features import Predictor


class Settings(NamedTuple):
    model: str
    hidden: tuple[int, ...]
    epochs: int | None
    batch_size: int | None
    learning_rate: float
    l2: float
    c: float
    method: str
    seed: int
    checkpoint: Path


class Outcome(NamedTuple):
    predictor: Predictor
    trained_on: int
    truth: np.ndarray
    predicted: np.ndarray


def is_classification(y: np.ndarray) -> bool:
    """Text, or a few whole numbers, or whole numbers that count up from 0 or 1 as labels do."""
    if y.dtype.kind != "f" and y.dtype.kind not in "iu":
        return True
    values = np.unique(y)
    if (values != values.round()).any() or 2 * len(values) > len(y):
        return False
    counts_up = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values)
    return len(values) <= 20 or (counts_up and len(values) ** 2 <= len(y))


def learn(found: Labelled, classify: bool, held_out: float, settings: Settings) -> Outcome:
    if found.y.dtype.kind in "fiu":
        require_finite(f"the target {found.target!r}", found.y)
    elif not classify:
        raise ValueError(f"{found.target!r} holds text, which cannot be regressed on")
    classes, y = _numbered(found) if classify else (None, found.y.astype(float))
    if found.test is None:
        (x, y), (test_x, truth) = jnn.data.split(found.x, y, held_out, settings.seed, classify)
        truth = truth if classes is None else classes[truth]
    else:
        x, (test_x, truth) = found.x, found.test

    target_scale = None if classify else jnn.data.standardizer(y)
    flatten = settings.model not in ("cnn", "lenet5")
    if not flatten and x.ndim != 4:
        raise ValueError(f"--model {settings.model} needs images; try --model mlp")
    scale = jnn.data.standardizer(x)
    blank = Predictor(
        None, found.encoder, x.shape[1:], scale, flatten, found.target, classes, target_scale
    )
    targets = y if target_scale is None else target_scale(y)
    fit = _network if settings.model in ("mlp", "cnn", "lenet5") else _classic
    fitted = fit(blank.inputs(x), targets, None if classes is None else len(classes), settings)
    predictor = dataclasses.replace(blank, fitted=fitted)
    return Outcome(predictor, len(x), truth, predictor.predict(test_x))


def _numbered(found: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """The classes' names, and each example's class as a number from 0."""
    values, firsts, numbers = np.unique(found.y, return_index=True, return_inverse=True)
    if len(values) < 2 or 2 * len(values) > len(numbers):
        raise ValueError(
            f"{found.target!r} has {len(values):,} different values in {len(numbers):,} rows, "
            "which do not make classes; choose another column with --target"
        )
    if found.spelled is not None:
        return found.spelled[firsts], numbers
    return np.array([f"{v:.15g}" if isinstance(v, float) else str(v) for v in values]), numbers


def _classic(x: np.ndarray, y: np.ndarray, classes: int | None, settings: Settings) -> Any:
    if (settings.model == "linear") != (classes is None):
        task, other = ("classifies", "linear") if classes is None else ("regresses", "logistic")
        raise ValueError(f"--model {settings.model} only {task}; use --model {other}, or --task")
    match settings.model:
        case "linear":
            return jnn.classic.linear_regression(x, y, ridge=settings.l2)
        case "logistic":
            return jnn.classic.logistic_regression(x, y, settings.c)
        case "perceptron":
            return jnn.classic.perceptron(x, y, settings.epochs or 20, average=True)
    return jnn.classic.svm(x, y, "rbf" if settings.model == "svm" else "linear", settings.c)


def _network(x: np.ndarray, y: np.ndarray, classes: int | None, settings: Settings) -> jnn.Run:
    # A little data needs small batches and many epochs to make enough steps, and cannot spare
    # the rows that early stopping would need.
    batch_size = settings.batch_size or (128 if len(x) > 5000 else 32)
    epochs = settings.epochs or int(np.clip(3000 * batch_size // len(x), 20, 300))
    options: dict[str, Any] = {"metrics": ["accuracy"] if classes else []}
    if len(x) >= 200:
        (x, y), validation = jnn.data.split(x, y, 0.1, settings.seed, stratify=bool(classes))
        options |= {"validation": validation, "patience": max(5, epochs // 5)}
    steps = epochs * -(-len(x) // batch_size)
    return jnn.fit(
        _model(settings, classes or 1),
        jnn.losses.softmax_cross_entropy if classes else jnn.losses.squared_error,
        optax.adam(optax.cosine_decay_schedule(settings.learning_rate, steps, alpha=0.02)),
        x,
        y,
        key=jax.random.key(settings.seed),
        epochs=epochs,
        batch_size=batch_size,
        l2=settings.l2,
        method=settings.method,
        checkpoint=settings.checkpoint,
        **options,
    )


def _model(settings: Settings, outputs: int) -> jnn.Layer:
    if settings.model == "mlp":
        *hidden, last = jnn.mlp([*(settings.hidden or (256, 128)), outputs]).layers
        thinning = [jnn.Dropout(0.2)] if outputs > 1 else []  # to a regression it only adds noise
        return jnn.Sequential(*hidden[:2], *thinning, *hidden[2:], last)
    if settings.model == "lenet5":
        return jnn.lenet5(outputs, "relu")
    return jnn.Sequential(
        *(jnn.Conv(32, 3, initializer="he"), jnn.MaxPool(2), jnn.ReLU()),
        *(jnn.Conv(64, 3, initializer="he"), jnn.MaxPool(2), jnn.ReLU()),
        *(
            jnn.Flatten(),
            jnn.Dropout(0.4),
            *jnn.mlp([*(settings.hidden or (128,)), outputs]).layers,
        ),
    )
