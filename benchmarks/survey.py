"""The other features, each beside what a user would otherwise call, at odd sizes."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
import torch
from sklearn import datasets, preprocessing
from torch import nn

import jnn
from benchmarks import recall_peers
from benchmarks.report import ms, ratio, table, timed
from jnn import hopfield
from jnn.bench import patterns_and_cues

KEY = jax.random.key(0)


class Job(NamedTuple):
    name: str
    peer: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]


def run(quick: bool) -> None:
    def sized(size: int) -> int:
        return max(4, size // 50) if quick else size

    header = ["job", "peer", "jnn", "peer's", "ratio", "jnn's first call"]
    with tempfile.TemporaryDirectory() as folder:
        table("Around recall, ms", header, map(_compare, _memory(sized)))
        table("The gradient of a squared error, ms", header, map(_compare, _layers(sized)))
        table("Data and files, ms", header, map(_compare, _files(sized, Path(folder))))


def _compare(job: Job) -> list[str]:
    ours, theirs = timed(job.ours), timed(job.theirs)
    times = ms(ours), ms(theirs), ratio(theirs.median, ours.median), f"{1e3 * ours.first_call:.0f}"
    return [job.name, job.peer, *times]


def _memory(sized: Callable[[int], int]) -> Iterator[Job]:
    units, count, batch = sized(1511), sized(89), sized(2003)
    patterns, cues = patterns_and_cues(units, count, batch, 0.2)
    net, w = hopfield.store(patterns), recall_peers.hebb_weights(patterns)
    rng = np.random.default_rng(0)
    signs = np.tile(np.where(np.arange(units) < units // 5, np.int8(-1), np.int8(1)), (batch, 1))

    def synchronously() -> np.ndarray:
        states = cues
        for _ in range(30):
            before, states = states, np.sign(states @ patterns.T @ patterns - count * states + 0.5)
            if np.array_equal(before, states):
                break
        return states

    def job(name: str, ours: Callable[[], Any], theirs: Any, peer: str = "NumPy") -> Job:
        return Job(f"{name}, N {units}, P {count}, {batch} cues", peer, ours, theirs)

    yield job("`store`", partial(hopfield.store, patterns), lambda: patterns.T @ patterns)
    yield job(
        "`store`, pseudo-inverse",
        partial(hopfield.store, patterns, "pseudo_inverse"),
        lambda: np.linalg.pinv(patterns) @ patterns,
    )
    yield job(
        "`corrupt`",
        partial(hopfield.corrupt, KEY, cues, 0.2),
        lambda: cues * rng.permuted(signs, axis=1),
    )
    yield job("`overlaps`", partial(hopfield.overlaps, patterns, cues), lambda: cues @ patterns.T)
    yield job(
        "`energy`", partial(hopfield.energy, net, cues), lambda: ((cues @ patterns.T) ** 2).sum(1)
    )
    yield job(
        "synchronous recall", partial(hopfield.recall, net, cues, "synchronous", 30), synchronously
    )
    yield job(
        "recall from a matrix",
        partial(hopfield.recall, hopfield.from_weights(w), cues),
        partial(recall_peers.with_numba(w, None, 100), cues),
        "Numba",
    )
    alike = np.where(rng.random(patterns.shape) < 0.3, patterns[0], patterns)
    yield job(
        "recall, correlated patterns",
        partial(hopfield.recall, hopfield.store(alike), cues),
        partial(recall_peers.with_numba(recall_peers.hebb_weights(alike), alike, 100), cues),
        "Numba",
    )
    few, many = patterns_and_cues(77, 5, sized(100_000), 0.2)
    yield Job(
        f"recall, N 77, P 5, {len(many):,} cues",
        "Numba",
        partial(hopfield.recall, hopfield.store(few), many),
        partial(recall_peers.with_numba(recall_peers.hebb_weights(few), few, 100), many),
    )


class _Attending(nn.MultiheadAttention):
    def forward(self, x: Any) -> Any:
        return super().forward(x, x, x, need_weights=False)[0]


class _AllStates(nn.RNN):
    def forward(self, x: Any) -> Any:
        return super().forward(x)[0]


def _layers(sized: Callable[[int], int]) -> Iterator[Job]:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((sized(1500), 300), np.float32)
    steps = rng.standard_normal((24, sized(150), 96), np.float32)
    images = rng.standard_normal((sized(50), 33, 33, 24), np.float32)

    def after_dense(name: str, ours: jnn.Layer, theirs: nn.Module) -> Job:
        models = jnn.Sequential(jnn.Dense(200), ours), nn.Sequential(nn.Linear(300, 200), theirs)
        return _gradient(f"`Dense` and `{name}`", *models, rows)

    yield after_dense("GELU", jnn.GELU(), nn.GELU("tanh"))
    yield after_dense("LayerNorm", jnn.LayerNorm(), nn.LayerNorm(200))
    yield after_dense("Dropout", jnn.Dropout(0.3), nn.Dropout(0.3))
    yield _gradient("`Attention`", jnn.Attention(4), _Attending(96, 4, batch_first=True), steps)
    yield _gradient("`RNN`", jnn.RNN(70), _AllStates(96, 70, batch_first=True), steps)
    tokens = rng.integers(5000, size=(sized(300), 50))
    yield _gradient("`Embedding`", jnn.Embedding(5000, 96), nn.Embedding(5000, 96), tokens)
    yield _gradient(
        "two of `Conv` 3×3, and `MaxPool(3, 2)`",
        jnn.Sequential(jnn.Conv(40, 3), jnn.MaxPool(3, 2), jnn.Conv(40, 3)),
        nn.Sequential(nn.Conv2d(24, 40, 3, 1, 1), nn.MaxPool2d(3, 2), nn.Conv2d(40, 40, 3, 1, 1)),
        images,
    )


def _gradient(name: str, model: jnn.Layer, module: nn.Module, x: np.ndarray) -> Job:
    params, context = model.init(KEY, x), jnn.Context(key=KEY)
    y = np.ones(jax.eval_shape(model.apply, params, x).shape, np.float32)
    inputs, targets = (torch.from_numpy(a).movedim(-1, 1 if x.ndim == 4 else -1) for a in (x, y))

    def theirs() -> None:
        module.zero_grad()
        nn.functional.mse_loss(module(inputs), targets).backward()

    loss, (a, b) = jnn.losses.squared_error, jax.device_put((x, y))
    ours = partial(jnn.value_and_grad, model, loss, params, a, b, context=context)
    return Job(f"{name}, {'×'.join(map(str, x.shape))}", "PyTorch", ours, theirs)


def _files(sized: Callable[[int], int], folder: Path) -> Iterator[Job]:
    x = np.random.default_rng(0).standard_normal((sized(50_000), 40), np.float32)
    size, libsvm = f"{len(x):,}×40", folder / "table.svm"
    datasets.dump_svmlight_file(x, x[:, 0] > 0, str(libsvm), zero_based=False)
    yield Job(
        f"`read_libsvm`, {size}",
        "scikit-learn",
        partial(jnn.data.read_libsvm, libsvm),
        partial(datasets.load_svmlight_file, libsvm),
    )
    yield Job(
        f"`standardizer`, {size}",
        "scikit-learn",
        lambda: jnn.data.standardizer(x)(x),
        lambda: preprocessing.StandardScaler().fit_transform(x),
    )
    arrays, own, plain = {"x": x, "y": -x}, folder / "own", folder / "plain"
    megabytes = f"{2e-6 * x.nbytes:.0f} MB"

    def save_to_disk() -> None:
        """As durable and as atomic as `jnn.save`."""
        safetensors.numpy.save_file(arrays, unfinished := folder / "unfinished")
        with unfinished.open("r+b") as file:
            os.fsync(file.fileno())
        unfinished.replace(plain)

    save, load = partial(jnn.save, own, arrays), partial(jnn.load, own)
    yield Job(f"`save`, {megabytes}", "safetensors, `fsync` and a rename", save, save_to_disk)
    unchecked = partial(safetensors.numpy.load_file, plain)
    yield Job(f"`load`, {megabytes}", "safetensors, which has no checksum", load, unchecked)
