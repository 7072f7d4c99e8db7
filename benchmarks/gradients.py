"""The hand-written backward pass against `jax.grad`, through `jnn.value_and_grad`."""

import statistics
from functools import partial

import jax
import numpy as np

import jnn
from benchmarks.report import ratio, table

_ENCODER = jnn.Sequential(jnn.Residual(jnn.Attention(4, causal=True)), jnn.LayerNorm())
JOBS = {
    "MLP 64-32-10, batch 32": (jnn.mlp([32, 10]), (32, 64)),
    "MLP 784-256-128-10, batch 128": (jnn.mlp([256, 128, 10]), (128, 784)),
    "LeNet-5, batch 128": (jnn.lenet5(), (128, 28, 28, 1)),
    "LSTM, 128 units, 100 steps, batch 64": (
        jnn.Sequential(jnn.LSTM(128, last_only=True), jnn.Dense(10)),
        (64, 100, 32),
    ),
    "attention, 4 heads, 128 steps of 128, batch 32": (
        jnn.Sequential(_ENCODER, jnn.Flatten(), jnn.Dense(10)),
        (32, 128, 128),
    ),
}


def run(quick: bool) -> None:
    names = list(JOBS)[: 1 if quick else None]
    header = ["model", "manual", "`jax.grad`", "manual / `jax.grad`"]
    table("One gradient, ms", header, (_both(name, 1 if quick else 15) for name in names))


def _both(name: str, rounds: int) -> list[str]:
    model, shape = JOBS[name]
    x, y = jax.random.normal(jax.random.key(0), shape), np.arange(shape[0]) % 10
    params = model.init(jax.random.key(1), x)
    gradient = partial(jnn.value_and_grad, model, jnn.losses.softmax_cross_entropy, params, x, y)
    # Taking turns keeps a drift in the machine's speed out of a ratio that is close to 1.
    turns = [
        [jnn.measure(gradient, method, repeats=9).median for method in ("manual", "autodiff")]
        for _ in range(rounds)
    ]
    manual, autodiff = map(statistics.median, zip(*turns, strict=True))
    return [name, f"{1e3 * manual:.3g}", f"{1e3 * autodiff:.3g}", ratio(manual, autodiff)]
