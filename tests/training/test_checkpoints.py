import subprocess
import sys
import time

import jax
import numpy as np
import optax
import pytest

import jnn
from tests.training.task import X, Y, assert_close, fit

MODEL = jnn.Sequential(jnn.Dense(8), jnn.Tanh(), jnn.Dropout(0.2), jnn.Dense(3))
LONG_RUN = """
import sys, time
from tests.training.test_checkpoints import *
fit(model=MODEL, epochs=10**6, checkpoint=sys.argv[1], callback=lambda run: print(flush=True))
"""


def assert_identical(a, b):
    assert_close((a.params, a.history, a.monitored), (b.params, b.history, b.monitored), 0)


def test_a_run_killed_at_random_moments_ends_bit_identical(tmp_path):
    path, reached = tmp_path / "run.safetensors", [0]
    for delay in np.random.default_rng(0).uniform(0.1, 0.3, 3):
        with subprocess.Popen(
            [sys.executable, "-c", LONG_RUN, path], stdout=subprocess.PIPE
        ) as child:
            for _ in range(100):
                assert child.stdout.readline()
            time.sleep(delay)
            child.kill()
        reached.append(jnn.load(path).epochs)
    assert reached == sorted(reached)
    assert reached[-1] > 0
    epochs = reached[-1] + 5
    assert_identical(
        fit(model=MODEL, epochs=epochs, checkpoint=path), fit(model=MODEL, epochs=epochs)
    )


def test_ctrl_c_leaves_a_checkpoint_with_the_best_parameters_and_the_monitor(tmp_path):
    def interrupt(run):
        if run.epochs == 3:
            raise KeyboardInterrupt

    options = {
        "validation": (X, Y[::-1]),
        "patience": 4,
        "monitor": lambda step: {"loss": step.loss},
    }
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "run", callback=interrupt, **options)
    assert jnn.load(tmp_path / "run").epochs == 3
    for _ in range(2):
        assert_identical(fit(checkpoint=tmp_path / "run", **options), fit(**options))


def test_an_iterable_resumes(tmp_path):
    def batches(epoch):
        return [
            (X[rows], Y[rows])
            for rows in np.random.default_rng(epoch).permutation(50).reshape(5, 10)
        ]

    fit(batches, None, epochs=2, checkpoint=tmp_path / "run")
    assert_identical(
        fit(batches, None, epochs=4, checkpoint=tmp_path / "run"), fit(batches, None, epochs=4)
    )
    with pytest.raises(ValueError, match="another data set"):
        fit([(-X[:10], Y[:10])], None, checkpoint=tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": jnn.mlp([8, 3], "sigmoid")}, "another model"),
        ({"x": np.where(X[-1, -1] == X, 0, X)}, "another data set"),
        ({"optimizer": optax.adam(0.021)}, "another optimiser"),
        ({"optimizer": optax.nadam(0.02)}, "another optimiser"),
        ({"optimizer": optax.adamw(0.02)}, "another optimiser"),
        (
            {"optimizer": optax.adam(optax.piecewise_constant_schedule(0.02, {5000: 0.1}))},
            "another optimiser",
        ),
        ({"l2": 0.1}, "penalty"),
        ({"key": jax.random.key(1)}, "another key"),
        ({"batch_size": 8}, "batch size"),
        ({"epochs": 1}, "already at epoch 2"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_alone(tmp_path, change, message):
    path = tmp_path / "run"
    fit(epochs=2, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        fit(checkpoint=path, **change)
    assert path.read_bytes() == before


def test_other_files_are_not_overwritten(tmp_path):
    jnn.save(tmp_path / "run", fit(epochs=1))
    with pytest.raises(ValueError, match="not a checkpoint"):
        fit(checkpoint=tmp_path / "run")
