"""Runs whose checkpoints, in old-checkpoints/, were written by jnn 0.1.0 running this file.

Beside them is what that release got from each run in four unbroken epochs. Never write them anew.
"""

from pathlib import Path

import jax
import numpy as np
import optax

import jnn

FOLDER = Path(__file__).with_name("old-checkpoints")
random = np.random.RandomState(0)
X, Y = random.normal(size=(23, 4)), np.arange(23) % 3
SGD = optax.sgd(0.1, momentum=0.9)


class Gain(jnn.Layer):
    start: float = 1.5

    def init(self, key, x):
        return {"gain": np.full((1, x.shape[-1]), self.start, np.float32)}

    def forward(self, params, x, context):
        return params["gain"] * x, x


CASES = {
    "options": {
        "model": jnn.Sequential(jnn.Dense(5), jnn.ReLU(), jnn.Dropout(0.2), jnn.Dense(3)),
        "optimizer": optax.adam(optax.cosine_decay_schedule(0.05, 20)),
        "validation": (X[:7], Y[:7]),
        "metrics": ["accuracy"],
        "weights": 1 + Y,
        "patience": 9,
        "l2": 0.01,
    },
    "own-code": {
        "model": jnn.Sequential(Gain(), jnn.Dense(4)),
        "loss": lambda outputs, y: ((outputs - y) ** 2).mean(),
        "y": X[::-1],
        "metrics": {"mae": lambda outputs, y: abs(outputs - y).mean()},
        "monitor": lambda step: step.loss,
    },
    "stream": {
        "model": jnn.mlp([5, 3], "sign"),
        "x": [(X[i : i + 10], Y[i : i + 10]) for i in (0, 10, 20)],
        "y": None,
        "params": {
            "00_dense": {"kernel": X[:5].T / 3, "bias": np.zeros(5)},
            "02_dense": {"kernel": X[:5, :3] / 3, "bias": np.zeros(3)},
        },
    },
}


def train(name, epochs, **options):
    defaults = {"loss": jnn.losses.softmax_cross_entropy, "optimizer": SGD, "x": X, "y": Y}
    arguments = defaults | {"key": jax.random.key(1), "batch_size": 10} | CASES[name] | options
    return jnn.fit(**arguments, epochs=epochs)


if __name__ == "__main__":
    for name in CASES:
        train(name, 2, checkpoint=FOLDER / f"{name}.safetensors")
    runs = {name: train(name, 4) for name in CASES}
    results = {name: (run.params, run.history, run.monitored) for name, run in runs.items()}
    jnn.save(FOLDER / "unbroken.safetensors", results)
