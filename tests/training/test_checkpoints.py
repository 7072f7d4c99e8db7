import shutil
import subprocess
import sys
import time
from functools import partial

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import jnn
from jnn.training import fingerprints
from tests.training import old_checkpoints
from tests.training.task import ADAM, X, Y, assert_close, fit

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


def huber(delta):
    return {"y": X, "loss": partial(optax.huber_loss, delta=delta)}


def power(exponent):
    return {"y": X, "loss": lambda outputs, y: (abs(outputs - y) ** exponent).mean()}


def scaled_start(scale):
    def initializer(key, shape, dtype):
        return scale * jax.random.normal(key, shape, dtype)

    return {"model": jnn.Dense(3, initializer=initializer)}


def frozen(name):
    labels = {"kernel": "on", "bias": "on"} | {name: "off"}
    return {"optimizer": optax.multi_transform({"on": ADAM, "off": optax.set_to_zero()}, labels)}


def drop_at(step):
    return {"optimizer": optax.sgd(optax.piecewise_constant_schedule(0.1, {step: 0.5}))}


def gain(factor):
    class Gain(jnn.Dense):
        def forward(self, params, x, context):
            return super().forward(params, factor * x, context)

    return {"model": Gain(3)}


def metric(number):
    return {"metrics": {"m": lambda outputs, y: (outputs**2).mean() * number}}


def briefly(path, options, epochs=1):
    options = {"model": jnn.Dense(2 if "y" in options else 3), "batch_size": None} | options
    return fit(epochs=epochs, checkpoint=path, **options)


@pytest.mark.parametrize(
    ("make", "first", "second", "message"),
    [
        (huber, 1.0, 0.5, "another loss"),
        (power, 1.0, 2.0, "another loss"),
        (metric, 1.0, 2.0, "another loss"),
        (scaled_start, 0.1, 0.2, "starting point"),
        (gain, 1.0, 2.0, "another model"),
        (frozen, "kernel", "bias", "another optimiser"),
        (drop_at, 9000, 10**6, "another optimiser"),
    ],
)
def test_functions_of_one_name_are_told_apart_even_after_an_upgrade(
    tmp_path, monkeypatch, make, first, second, message
):
    briefly(tmp_path / "run", make(first))
    same, other = make(first), make(second)
    for _ in range(2):
        assert briefly(tmp_path / "run", same).epochs == 1
        with pytest.raises(ValueError, match=message):
            briefly(tmp_path / "run", other)
        monkeypatch.setattr(fingerprints, "_environment", lambda: "a later JAX")


@pytest.mark.parametrize(
    ("make", "first", "second"), [(huber, 100.0, 200.0), (drop_at, 9000, 9001)]
)
def test_code_tells_apart_what_no_trial_would(tmp_path, make, first, second):
    briefly(tmp_path / "run", make(first))
    with pytest.raises(ValueError, match="a run with another"):
        briefly(tmp_path / "run", make(second))


def test_a_function_whose_variable_changed_is_another_function(tmp_path):
    options = {"y": X, "loss": lambda outputs, y: factor * ((outputs - y) ** 2).mean()}
    factor = 1.0
    before = briefly(tmp_path / "run", options)
    factor = 3.0
    with pytest.raises(ValueError, match="another loss"):
        briefly(tmp_path / "run", options)
    assert_close(briefly(None, options).history["loss"], 3 * before.history["loss"])


def test_a_flax_model_and_an_optimiser_with_a_random_key_resume(tmp_path):
    model, _ = jnn.from_flax(lambda rngs: nnx.Linear(2, 3, rngs=rngs))
    options = {"model": model, "optimizer": optax.noisy_sgd(0.1, 0.01, 0.55, 1)}
    briefly(tmp_path / "run", options)
    assert_identical(briefly(tmp_path / "run", options, 3), briefly(None, options, 3))


def test_an_iterable_may_shuffle_itself_but_a_list_has_one_order(tmp_path):
    random = np.random.default_rng(0)

    def shuffled(epoch):
        return [(X[rows], Y[rows]) for rows in random.permutation(50).reshape(5, 10)]

    fit(shuffled, None, epochs=1, checkpoint=tmp_path / "loader")
    assert fit(shuffled, None, epochs=2, checkpoint=tmp_path / "loader").epochs == 2
    fit(shuffled(0), None, epochs=1, checkpoint=tmp_path / "list")
    with pytest.raises(ValueError, match="another data set"):
        fit(shuffled(0), None, checkpoint=tmp_path / "list")


@pytest.mark.parametrize("name", old_checkpoints.CASES)
def test_a_checkpoint_of_the_first_release_resumes(tmp_path, name):
    path, seen = shutil.copy(old_checkpoints.FOLDER / f"{name}.safetensors", tmp_path), []
    run = old_checkpoints.train(name, 4, checkpoint=path, callback=lambda r: seen.append(r.epochs))
    assert seen == [3, 4]
    expected = jnn.load(old_checkpoints.FOLDER / "unbroken.safetensors")[name]
    assert_close((run.params, run.history, run.monitored), expected, 1e-4)
    assert_identical(old_checkpoints.train(name, 4, checkpoint=path), run)


def test_a_checkpoint_of_the_first_release_is_still_refused_for_another_run(tmp_path):
    path = shutil.copy(old_checkpoints.FOLDER / "options.safetensors", tmp_path)
    for change, message in [({"l2": 0.5}, "penalty"), ({"optimizer": ADAM}, "optimiser")]:
        with pytest.raises(ValueError, match=message):
            old_checkpoints.train("options", 4, checkpoint=path, **change)
