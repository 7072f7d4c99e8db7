"""`fit` and `sweep` with Adam, set-up included, against PyTorch, scikit-learn and Flax."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import jnn
from benchmarks import train_peers as peers
from benchmarks.report import ms, ratio, table, timed

LOSS, ADAM = jnn.losses.softmax_cross_entropy, optax.adam(1e-3)


def two_convolutions(first: int, second: int) -> jnn.Sequential:
    return jnn.Sequential(
        *(jnn.Conv(first, 5, padding="valid"), jnn.ReLU(), jnn.MaxPool(2)),
        *(jnn.Conv(second, 5, padding="valid"), jnn.ReLU(), jnn.MaxPool(2)),
        *(jnn.Flatten(), jnn.Dense(10)),
    )


class Job(NamedTuple):
    name: str
    model: jnn.Sequential
    shape: tuple[int, ...]
    batch: int
    steps: int
    epochs: int

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        return jnn.bench.classification_data(self.batch * self.steps, self.shape)


_LSTM = jnn.Sequential(jnn.LSTM(128, last_only=True), jnn.Dense(10))
JOBS = [
    Job("MLP 64-32-10", jnn.mlp([32, 10]), (64,), 32, 100, 20),
    Job("MLP 784-256-128-10", jnn.mlp([256, 128, 10]), (784,), 128, 50, 6),
    Job("MLP 784-1024-1024-10", jnn.mlp([1024, 1024, 10]), (784,), 256, 30, 2),
    Job("convolutions of 6 and 16", two_convolutions(6, 16), (28, 28, 1), 128, 40, 2),
    Job("convolutions of 32 and 64", two_convolutions(32, 64), (28, 28, 1), 128, 20, 2),
    Job("LSTM, 128 units, 100 steps of 32", _LSTM, (100, 32), 64, 10, 2),
]


def run(quick: bool) -> None:
    jobs = [JOBS[0]._replace(steps=2, epochs=1)] if quick else JOBS
    header = ["model, batch", "jnn", "jnn, manual", "PyTorch", "`torch.compile`", "scikit-learn"]
    header += ["Flax NNX", "jnn vs PyTorch", "compile, s"]
    table("One training step, ms", header, (against_peers(job, quick) for job in jobs))
    header = ["job", "jnn", "PyTorch one by one", "PyTorch batched", "vs one by one", "vs batched"]
    table("A sweep, ms", header, [many_seeds(jobs[0]._replace(epochs=2), 2 if quick else 64)])


def against_peers(job: Job, quick: bool) -> list[str]:
    x, y = job.draw()

    def fit(method: str) -> jnn.Run:
        options: Any = {"epochs": job.epochs, "batch_size": job.batch, "method": method}
        return jnn.fit(
            job.model, LOSS, ADAM, x, y, key=jax.random.key(0), progress=False, **options
        )

    arguments = (job.model, x, y, job.batch, job.epochs)
    ours, manual = timed(fit, "auto"), timed(fit, "manual")
    eager = timed(peers.with_torch(*arguments, compiled=False))
    compiled = None if quick else timed(peers.with_torch(*arguments, compiled=True))
    scikit = timed(peers.with_scikit_learn(*arguments)) if x.ndim == 2 else None
    flax = timed(peers.with_flax(*arguments))
    per_step = [
        f"{1e3 * timing.median / job.steps / job.epochs:.3g}" if timing else "-"
        for timing in (ours, manual, eager, compiled, scikit, flax)
    ]
    best = min(eager.median, (compiled or eager).median)
    return [
        f"{job.name}, {job.batch}",
        *per_step,
        ratio(best, ours.median),
        f"{ours.compile_time:.1f}",
    ]


def many_seeds(job: Job, seeds: int) -> list[str]:
    x, y = job.draw()
    key, arguments = jax.random.key(0), (job.model, x, y, job.batch, job.epochs)
    ours = timed(
        lambda: jnn.sweep(
            job.model,
            LOSS,
            ADAM,
            x,
            y,
            key=key,
            epochs=job.epochs,
            batch_size=job.batch,
            seeds=seeds,
            progress=False,
        )
    )
    singles = [peers.with_torch(*arguments, compiled=False) for _ in range(seeds)]
    in_turn = timed(lambda: [train() for train in singles])
    batched = timed(peers.with_torch_batched(*arguments, seeds))
    ratios = (ratio(peer.median, ours.median) for peer in (in_turn, batched))
    name = f"{seeds} seeds of {job.name}, {job.steps * job.epochs} steps"
    return [name, ms(ours), ms(in_turn), ms(batched), *ratios]
