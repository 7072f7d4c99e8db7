"""The work of `jnn train`: from labelled data to a predictor and its held-out score."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import jnn
from jnn import methods
from jnn.cli.noise import noise_variance
from jnn.cli.training_data import Labelled
from jnn.data import Predictor, Standardizer
from jnn.data.features import TableEncoder, table_encoder
from jnn.data.predictor import pixel_range
from jnn.methods.base import Method

NETWORKS = ("mlp", "cnn", "lenet5")
_PRIOR_PRECISION = 50


class Settings(NamedTuple):
    """The options of `jnn train` that concern the model."""

    model: str
    seed: int
    checkpoint: Path
    hidden: tuple[int, ...] = ()
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 1e-3
    l2: float | None = None
    c: float = 1.0
    method: str = "autodiff"

    def require_fit_for(self, found: Labelled) -> None:
        is_images = isinstance(found.x, np.ndarray) and found.x.ndim == 4
        if self.model in ("cnn", "lenet5") and not is_images:
            raise ValueError(f"--model {self.model} needs images; try --model mlp")
        if self.method == "equilibrium-propagation" and self.model != "mlp":
            raise ValueError(f"--method {self.method} trains dense layers only; use --model mlp")
        regresses = found.classes is None
        if self.model not in NETWORKS and (self.model == "linear") != regresses:
            task, other = ("classifies", "linear") if regresses else ("regresses", "logistic")
            raise ValueError(f"--model {self.model} only {task}; use --model {other}, or --task")


class Outcome(NamedTuple):
    """The trained predictor, and its predictions on the held-out examples."""

    predictor: Predictor
    trained_on: int
    truth: np.ndarray
    predicted: np.ndarray


def learn(found: Labelled, held_out: float, settings: Settings) -> Outcome:
    classes, rows = found.classes, np.flatnonzero(~np.isnan(found.y))
    y = found.y[rows].astype(float if classes is None else int)
    if found.test is None:
        parts = jnn.data.split(rows, y, held_out, settings.seed, classes is not None)
        (rows, y), (test_rows, truth) = parts
    encoder, x = None, found.x
    if not isinstance(x, np.ndarray):
        encoder = table_encoder(x, list(found.roles), rows)
        x = encoder(x)
    x, (test_x, truth) = (x, found.test) if found.test else (x[rows], (x[test_rows], truth))

    target_scale = jnn.data.standardizer(y) if classes is None else None
    blank = Predictor(
        fitted=None,  # type: ignore[arg-type]  # set below, once the inputs are prepared
        encoder=encoder,
        shape=x.shape[1:],
        standardizer=jnn.data.standardizer(x) if encoder is None else _table_scale(x, encoder),
        flatten=settings.model not in ("cnn", "lenet5"),
        target=found.target,
        classes=classes,
        target_standardizer=target_scale,
        pixel_range=pixel_range(x) if x.ndim == 4 else None,
        backdrop=found.backdrop,
    )
    targets = y if target_scale is None else target_scale(y)
    fit = _network if settings.model in NETWORKS else _classic
    fitted = fit(blank.inputs(x), targets, None if classes is None else len(classes), settings)
    predictor = dataclasses.replace(blank, fitted=fitted)
    truth = truth if classes is None else classes.astype(object)[truth]
    return Outcome(predictor, len(x), truth, predictor.predict(test_x))


def _table_scale(x: np.ndarray, encoder: TableEncoder) -> Standardizer:
    """Standardises a table. One-hot columns are only centred, or rare ones would dominate."""
    means = np.nansum(x, 0) / np.maximum(1, np.isfinite(x).sum(0))
    fitted = jnn.data.standardizer(np.where(np.isnan(x), means, x))
    return dataclasses.replace(fitted, scale=np.where(encoder.is_indicator, 1, fitted.scale))


def _classic(x: np.ndarray, y: np.ndarray, classes: int | None, settings: Settings) -> Any:
    match settings.model:
        case "linear":
            return jnn.classic.linear_regression(x, y, ridge=settings.l2 or 0)
        case "logistic":
            return jnn.classic.logistic_regression(x, y, settings.c)
        case "perceptron":
            return jnn.classic.perceptron(x, y, settings.epochs or 20, average=True)
    return jnn.classic.svm(x, y, "rbf" if settings.model == "svm" else "linear", settings.c)


def _network(x: np.ndarray, y: np.ndarray, classes: int | None, settings: Settings) -> jnn.Run:
    # A small data set needs small batches and many epochs to take enough steps.
    is_small = len(x) <= 5000
    batch_size = settings.batch_size or (32 if is_small else 128)
    epochs = settings.epochs or int(np.clip(3000 * batch_size // len(x), 20, 300))
    options: dict[str, Any] = {"metrics": ["accuracy"] if classes else []}
    l2 = settings.l2 or 0.0
    if settings.l2 is None and settings.model == "mlp" and is_small:
        # Use a Gaussian prior on the weights, since early stopping is too noisy on so few rows.
        targets = y[:, None] == np.arange(classes) if classes else y[:, None]
        l2 = _PRIOR_PRECISION * noise_variance(x, targets) / len(x)
    elif len(x) >= 200:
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
        l2=l2,
        method=_method(settings.method),
        checkpoint=settings.checkpoint,
        **options,
    )


def _method(name: str) -> str | Method:
    if name in ("autodiff", "manual"):
        return name
    if name == "forward-gradient":  # one direction is too noisy for any but the smallest net
        return methods.ForwardGradient(directions=16)
    return getattr(methods, name.title().replace("-", ""))()


def _model(settings: Settings, outputs: int) -> jnn.Layer:
    widths = settings.hidden or (256, 128)
    if settings.method == "equilibrium-propagation":
        return jnn.Sequential(jnn.Equilibrium(widths), jnn.Dense(outputs))
    # Under random feedback, unbounded activities grow faster than the kernels align.
    g = jnn.Tanh() if settings.method.endswith("feedback-alignment") else jnn.ReLU()
    if settings.model == "mlp":
        *hidden, last = jnn.mlp([*widths, outputs], g).layers
        dropout = [jnn.Dropout(0.2)] if outputs > 1 else []  # it hurts regression
        return jnn.Sequential(*hidden[:2], *dropout, *hidden[2:], last)
    if settings.model == "lenet5":
        return jnn.lenet5(outputs, g)
    return jnn.Sequential(
        *(jnn.Conv(32, 3, initializer="he"), jnn.MaxPool(2), g),
        *(jnn.Conv(64, 3, initializer="he"), jnn.MaxPool(2), g),
        *(jnn.Flatten(), jnn.Dropout(0.4)),
        *jnn.mlp([*(settings.hidden or (128,)), outputs], g).layers,
    )
