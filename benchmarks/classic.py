"""The classic learners against scikit-learn and Surprise, with the quality that each reaches."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import surprise
from scipy.special import log_softmax
from sklearn import datasets, decomposition, linear_model, preprocessing, svm
from threadpoolctl import threadpool_limits

import jnn
from benchmarks.report import ms, ratio, table, timed
from jnn import classic


class Job(NamedTuple):
    name: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    quality: Callable[[Any], str]
    """Of what either of the two returns."""
    peer_uses_blas: bool = False


def run(quick: bool, fashion_mnist: Path | None = None) -> None:
    x, y = datasets.load_digits(return_X_y=True)
    jobs = [*_on_images("digits", x / 16, y, x / 16, y, 1797), _factorisation(300, 200, 12_000)]
    if not quick:
        jobs += _on_tables()
        x, y = jnn.data.fashion_mnist("train", fashion_mnist)
        test_x, test_y = jnn.data.fashion_mnist("test", fashion_mnist)
        x, test_x = x[:20_000].reshape(-1, 784), test_x.reshape(-1, 784)
        jobs += [*_on_images("Fashion-MNIST", x, y[:20_000], test_x, test_y, 10_000)]
        jobs += [_factorisation(6000, 4000, 10**6)]
    header = ["job", "jnn", "peer", "ratio", "jnn's first call", "jnn's quality", "peer's quality"]
    table("Fitting, ms", header, map(_compare, jobs[:1] if quick else jobs))


def _compare(job: Job) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = timed(job.ours), timed(job.theirs)
        # A peer gets its best setting: on small problems, BLAS is far quicker on one thread.
        if job.peer_uses_blas:
            with threadpool_limits(1):
                theirs = min(theirs, timed(job.theirs), key=lambda timing: timing.median)
    times = [
        ms(ours),
        ms(theirs),
        ratio(theirs.median, ours.median),
        f"{1e3 * ours.first_call:.0f}",
    ]
    return [job.name, *times, job.quality(ours.result), job.quality(theirs.result)]


def _on_images(name: str, x: Any, y: Any, test_x: Any, test_y: Any, fewer: int) -> Iterator[Job]:
    def accuracy(truth: np.ndarray, predicted: np.ndarray) -> str:
        return f"accuracy {np.mean(predicted == truth):.4f}"

    def named(learner: str, rows: int = len(x)) -> str:
        return f"{learner}, {name}, {rows:,} rows"

    for classes in (2, 10):
        peer = linear_model.Perceptron(
            max_iter=5, tol=None, shuffle=False, n_jobs=-1 if classes > 2 else 1
        )
        yield Job(
            named(f"perceptron, {classes} classes, 5 epochs"),
            partial(classic.perceptron, x, y % classes, max_epochs=5),
            partial(peer.fit, x, y % classes),
            lambda fitted, k=classes: accuracy(test_y % k, fitted.predict(test_x)),  # type: ignore[misc]
        )

    some, labels = x[:fewer], y[:fewer]
    yield Job(
        named("RBF SVM, fit and predict", fewer),
        lambda: classic.svm(some, labels, c=10).predict(test_x),
        lambda: svm.SVC(C=10, cache_size=2000).fit(some, labels).predict(test_x),
        partial(accuracy, test_y),
    )

    yield _linear_svm(name, some, labels, (test_x, test_y))

    def objective(fitted: Any) -> str:
        w, b = (
            (fitted.coef_.T, fitted.intercept_)
            if hasattr(fitted, "coef_")
            else (fitted.weights, fitted.bias)
        )
        w, b = np.asarray(w, float), np.asarray(b, float)
        fit = -log_softmax(some @ w + b, 1)[np.arange(fewer), labels].sum()
        return f"objective {fit + 0.5 * (w**2).sum():.2f}"

    # Of its solvers, Newton-CG is the fastest here, and it ends nearer the optimum than L-BFGS.
    yield Job(
        named("softmax regression", fewer),
        partial(classic.logistic_regression, some, labels),
        partial(linear_model.LogisticRegression(solver="newton-cg").fit, some, labels),
        objective,
        peer_uses_blas=True,
    )
    wide = x.astype(float)
    yield Job(
        named("linear regression, float64"),
        partial(classic.linear_regression, wide, y),
        partial(linear_model.LinearRegression().fit, wide, y),
        lambda fitted: f"RMSE {np.mean((fitted.predict(wide) - y) ** 2) ** 0.5:.6f}",
        peer_uses_blas=True,
    )
    yield Job(
        named("PCA, 50 components"),
        partial(classic.pca, x, 50),
        partial(decomposition.PCA(50).fit, x),
        lambda fitted: f"variance {fitted.transform(x).var(0, float).sum():.4f}",
        peer_uses_blas=True,
    )


def _on_tables() -> Iterator[Job]:
    """Few features: two tiny problems, and a larger one whose classes overlap."""
    wine, cultivars = datasets.load_wine(return_X_y=True)
    yield _linear_svm("wine", preprocessing.scale(wine), cultivars)
    yield _linear_svm("iris", *datasets.load_iris(return_X_y=True))
    overlapping = datasets.make_classification(5000, 20, flip_y=0.1, random_state=0)
    yield _linear_svm("overlapping classes", *overlapping)


def _linear_svm(name: str, x: Any, y: Any, test: tuple[Any, Any] | None = None) -> Job:
    test_x, test_y = test or (x, y)
    return Job(
        f"linear SVM, {name}, {len(x):,} rows",
        partial(classic.svm, x, y, "linear"),
        partial(svm.SVC(kernel="linear", cache_size=2000).fit, x, y),
        lambda fitted: f"accuracy {np.mean(fitted.predict(test_x) == test_y):.4f}",
    )


def _factorisation(height: int, width: int, count: int) -> Job:
    """A planted matrix of rank 10, under noise of 0.3, with a tenth as many entries held out."""
    rng = np.random.default_rng(0)
    u, v = rng.normal(0, 0.55, (height, 10)), rng.normal(0, 0.55, (width, 10))
    i, j = np.divmod(rng.choice(height * width, count + count // 10, replace=False), width)
    values = 3 + (u[i] * v[j]).sum(1) + rng.normal(0, 0.3, len(i))
    frame = pd.DataFrame({"row": i, "column": j, "value": values})[:count]
    reader = surprise.Reader(rating_scale=(values.min(), values.max()))
    triples = surprise.Dataset.load_from_df(frame, reader).build_full_trainset()

    def error(fitted: Any) -> str:
        if isinstance(fitted, classic.Factors):
            predicted = fitted.predict(i[count:], j[count:])
        else:
            predicted = np.array(
                [fitted.predict(*at).est for at in zip(i[count:], j[count:], strict=True)]
            )
        return f"held-out RMSE {np.mean((predicted - values[count:]) ** 2) ** 0.5:.4f}"

    # Surprise's defaults stop far from the noise. These settings come close to it.
    peer = surprise.SVD(
        n_factors=10,
        n_epochs=20 if count > 10**5 else 60,
        lr_all=0.02,
        reg_all=0.005,
        random_state=0,
    )
    ours = partial(classic.factorize, i[:count], j[:count], values[:count])
    return Job(f"factorisation, {count:,} triples", ours, partial(peer.fit, triples), error)
