import dataclasses

import jax
import numpy as np
import optax
import pytest

import jnn
from jnn.core import devices
from tests.training.task import KEY, LOSS, X, Y, assert_close, fit

MODEL = jnn.Sequential(jnn.Dense(8), jnn.Tanh(), jnn.Dropout(0.2), jnn.Dense(3))
GRID = {"learning_rate": [0.01, 0.03], "l2": [0, 0.1]}


def sweep(model=MODEL, loss=LOSS, optimizer=optax.adam, x=X, y=Y, **options):
    return jnn.sweep(model, loss, optimizer, x, y, **{"key": KEY, "batch_size": 10} | options)


@pytest.mark.parametrize(
    ("dtype", "epochs", "tolerance"), [(np.float32, 2, 1e-5), (np.float64, 50, 1e-9)]
)
def test_each_member_is_the_run_made_alone(dtype, epochs, tolerance):
    with jax.enable_x64(dtype == np.float64):
        runs = sweep(x=dtype(X), epochs=epochs, seeds=3, grid=GRID)
        assert runs.history["loss"].shape == (2, 2, 3, epochs)
        for rate, l2, seed in [(0, 0, 0), (1, 1, 2), (1, 0, 1)]:
            options = {"l2": GRID["l2"][l2], "key": jax.random.fold_in(KEY, seed), "epochs": epochs}
            optimizer = optax.adam(GRID["learning_rate"][rate])
            alone = fit(dtype(X), model=MODEL, optimizer=optimizer, batch_size=10, **options)
            member = runs[rate, l2, seed]
            assert_close((member.params, member.history), (alone.params, alone.history), tolerance)


def test_groups_share_one_compilation_and_change_nothing(monkeypatch, compilations):
    together = sweep(seeds=7, grid=GRID)
    monkeypatch.setattr(
        devices, "CPU", dataclasses.replace(devices.CPU, sweep_bytes=15_000, threads=2)
    )
    with compilations() as seen:
        grouped = sweep(seeds=7, grid=GRID)
    assert sum("_epochs" in name for name in seen) == 1
    assert_close((grouped.params, grouped.history), (together.params, together.history), 1e-4)


def test_a_diverging_member_is_marked_and_spoils_no_other():
    problem = (jnn.Dense(2), jnn.losses.squared_error, optax.sgd, X, X)
    runs = sweep(*problem, seeds=2, grid={"learning_rate": [1e3, 0.1]})
    assert runs.diverged.tolist() == [[True, True], [False, False]]
    assert np.isfinite(runs.params["kernel"]).all()
    assert np.isnan(runs.history["loss"][0, :, -1]).all()
    assert_close(
        runs.history["loss"][1],
        sweep(*problem, seeds=2, grid={"learning_rate": [0.1]}).history["loss"][0],
    )
    finals = runs.history["loss"][1, :, -1].astype(float)
    assert runs.table().rows == [
        ["1000", "-", "2 of 2"],
        ["0.1", f"{finals.mean():.4g} ± {finals.std(ddof=1) / 2**0.5:.2g}", "0 of 2"],
    ]
    assert runs.best.history["loss"][-1] == finals.min()
    assert len(jnn.plot.curves(runs).axes[0].lines) == 2


def test_members_stop_early_each_in_its_own_time(tmp_path):
    options = {
        "validation": (X, Y[::-1] * (Y > 0)),
        "patience": 2,
        "epochs": 40,
        "monitor": lambda s: s.loss,
    }
    jnn.save(tmp_path / "runs", sweep(optimizer=optax.adam(0.01), seeds=4, **options))
    runs = jnn.load(tmp_path / "runs")
    assert len(set(runs.epochs)) > 1
    key = jax.random.fold_in(KEY, 3)
    alone = fit(model=MODEL, optimizer=optax.adam(0.01), key=key, batch_size=10, **options)
    assert_close(vars(runs[3]), vars(alone))


def test_a_convolution_is_swept_step_by_step():
    model = jnn.Sequential(jnn.Conv(2, 3, stride=2), jnn.Flatten(), jnn.Dense(3))
    images = np.random.default_rng(0).normal(size=(50, 5, 5, 1))
    runs = sweep(model, x=images, seeds=3, epochs=2, batch_size=16, grid={"learning_rate": [0.02]})
    assert_close(
        runs[0, 2].params, fit(images, model=model, epochs=2, key=jax.random.fold_in(KEY, 2)).params
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"lr": [1]}}, "optimiser's arguments"),
        ({"grid": {"learning_rate": []}}, "one or more"),
        ({"grid": GRID, "optimizer": optax.adam(1)}, "not its result"),
    ],
)
def test_a_bad_grid_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(**options)


def test_iterating_gives_every_member_in_the_order_of_the_axes():
    losses = np.arange(6.0).reshape(2, 3, 1)
    ones = np.ones((2, 3), int)
    grid = (("l2", np.array([0, 1])),)
    runs = jnn.Sweep(MODEL, grid, {}, {"loss": losses}, None, ones, ones, ones == 0)
    assert [run.history["loss"].item() for run in runs] == [0, 1, 2, 3, 4, 5]
    assert len(runs) == 6
    with pytest.raises(TypeError, match=r"use plot\.curves"):
        jnn.plot.history(runs)
