import copy
import dataclasses
import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jnn
from jnn.core import devices
from jnn.training import compilation
from tests.training.task import ADAM, KEY, LOSS, MODEL, X, Y, assert_close, fit


@pytest.mark.parametrize("method", ["autodiff", "manual"])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_gradient_descent_written_out_in_numpy(method, weighted):
    targets, weights = X[:, :1] * 2 + 1, np.arange(50) % 3 + 1 if weighted else np.ones(50)
    w, b, losses = np.ones((2, 1)), np.zeros(1), np.zeros(3)
    start = {"kernel": np.float32(w), "bias": np.float32(b)}
    for epoch in range(3):
        for rows in np.array_split(np.arange(50), [16, 32, 48]):
            error, share = (
                X[rows] @ w + b - targets[rows],
                weights[rows, None] / weights[rows].sum(),
            )
            objective = (share * error**2).sum() / 2 + 0.05 * (w**2).sum()
            losses[epoch] += objective * weights[rows].sum() / weights.sum()
            w, b = (
                w - 0.1 * (X[rows].T @ (share * error) + 0.1 * w),
                b - 0.1 * (share * error).sum(0),
            )

    problem = (X, targets, jnn.Dense(1), jnn.losses.squared_error, optax.sgd(0.1))
    options = {"params": start, "l2": 0.1, "weights": weights if weighted else None}
    run = fit(*problem, epochs=3, shuffle=False, method=method, **options)
    assert_close((run.params, run.history), ({"kernel": w, "bias": b}, {"loss": losses}))


def test_each_example_is_used_once_an_epoch_in_a_new_order():
    numbers = np.arange(50.0)
    run = fit(X, numbers, jnn.Dense(1), jnn.losses.squared_error, epochs=3, monitor=lambda s: s.y)
    orders, beyond_the_short_batch = np.split(run.monitored.reshape(3, 64), [50], 1)
    assert np.isnan(beyond_the_short_batch).all()
    assert (np.sort(orders) == numbers).all()
    assert len({tuple(order) for order in [*orders, numbers]}) == 4


def test_metrics_weigh_a_short_batch_by_its_examples():
    metrics = {"error": jnn.losses.zero_one, "largest": lambda outputs, _: outputs.max(1).mean()}
    run = fit(optimizer=optax.sgd(0.0), epochs=1, metrics=metrics, validation=(X[:7], Y[:7]))
    outputs = run.predict(X)
    for prefix, rows in (("", slice(None)), ("val_", slice(7))):
        expected = (
            LOSS(outputs[rows], Y[rows]),
            (outputs.argmax(1) != Y)[rows].mean(),
            outputs[rows].max(1).mean(),
        )
        assert_close(tuple(run.history[prefix + name][0] for name in ("loss", *metrics)), expected)
    found = jnn.evaluate(MODEL, LOSS, run.params, X, Y, ["accuracy"], batch_size=7)
    assert_close(found, {"loss": LOSS(outputs, Y), "accuracy": (outputs.argmax(1) == Y).mean()})
    assert_close(jnn.predict(MODEL, run.params, X, batch_size=7), MODEL.apply(run.params, X))


def test_the_same_key_gives_the_same_run_and_more_epochs_compile_nothing(compilations):
    first = fit(epochs=3)
    with compilations() as seen:
        longer, other = fit(epochs=300), fit(-X, Y[::-1], epochs=3, key=jax.random.key(1))
    assert [name for name in seen if "seed" not in name] == []
    np.testing.assert_array_equal(longer.history["loss"][:3], first.history["loss"])
    assert longer.epochs == 300
    assert other.history["loss"][0] != first.history["loss"][0]


def test_early_stopping_keeps_the_best_parameters():
    validation = (X, np.where(np.arange(50) % 3, Y, 2 - Y))
    run = fit(epochs=500, validation=validation, patience=3)
    assert run.epochs == run.best_epoch + 3 < 500
    assert run.best_epoch == run.history["val_loss"].argmin() + 1
    assert_close(
        jnn.evaluate(MODEL, LOSS, run.params, *validation)["loss"], run.history["val_loss"].min()
    )


def test_a_callback_sees_each_epoch_and_can_end_the_run():
    seen = []
    run = fit(epochs=9, callback=lambda run: seen.append(run) or run.history["loss"].size == 4)
    assert [each.epochs for each in [*seen, run]] == [1, 2, 3, 4, 4]
    assert_close(seen[1].params, fit(epochs=2).params, 0)


def test_divergence_names_the_epoch_and_keeps_the_last_good_state():
    problem = (X, X, jnn.Dense(2), jnn.losses.squared_error, optax.sgd(20.0))
    with pytest.raises(jnn.DivergedError) as caught:
        fit(*problem, epochs=100)
    good = caught.value.run
    assert f"epoch {good.epochs + 1};" in str(caught.value)
    assert good.epochs > 0
    assert_close(good.params, fit(*problem, epochs=good.epochs).params, 0)


def test_an_iterable_of_batches_equals_the_arrays():
    batches = [(X[i : i + 16], Y[i : i + 16]) for i in range(0, 50, 16)]
    whole = fit(epochs=3, shuffle=False)
    for source in (batches, lambda epoch: iter(batches)):
        run = fit(source, None, epochs=3)
        assert_close((run.params, run.history), (whole.params, whole.history))


def test_trees_of_arrays():
    class Joined(jnn.Dense):
        def init(self, key, x):
            return super().init(key, jnp.hstack([x["a"], x["b"]]))

        def forward(self, params, x, context):
            return super().forward(params, jnp.hstack([x["a"], x["b"]]), context)

    assert_close(
        fit({"a": X[:, :1], "b": X[:, 1:]}, model=Joined(3)).params, fit(model=jnn.Dense(3)).params
    )


@pytest.mark.parametrize("method", ["autodiff", "manual"])
def test_bfloat16_keeps_float32_parameters(method):
    low, full = fit(compute_dtype=jnp.bfloat16, method=method), fit()
    assert {leaf.dtype.name for leaf in jax.tree.leaves(low.params)} == {"float32"}
    assert 0 < abs(low.history["loss"] - full.history["loss"]).max() < 0.02


def test_both_methods_follow_one_path_in_float64_with_dropout_and_convolution():
    model = jnn.Sequential(
        jnn.Conv(2, 2, stride=2), jnn.ReLU(), jnn.Flatten(), jnn.Dropout(0.3), jnn.Dense(3)
    )
    images = np.random.default_rng(0).normal(size=(50, 4, 4, 1))
    with jax.enable_x64():
        manual, automatic = (fit(images, model=model, method=m) for m in ("manual", "autodiff"))
        assert manual.params["00_conv"]["kernel"].dtype == np.float64
        assert_close(manual.params, automatic.params, 1e-12)


def test_a_convolution_stays_out_of_loops_on_a_cpu_with_the_same_result(monkeypatch, compilations):
    depthwise = jnn.Conv(17, 3, stride=2, groups=17)  # with fewer groups, it is quick in a loop
    model = jnn.Sequential(depthwise, jnn.Flatten(), jnn.Dropout(0.3), jnn.Dense(3))
    images = np.random.default_rng(0).normal(size=(50, 5, 5, 17))
    with compilations() as seen:
        stepped = fit(images, model=model)
    assert not any("_epochs" in name for name in seen)
    monkeypatch.setattr(devices, "CPU", dataclasses.replace(devices.CPU, convolves_in_loops=True))
    with compilations() as seen:
        looped = fit(images, model=model)
    assert any("_epochs" in name for name in seen)
    assert_close((stepped.params, stepped.history), (looped.params, looped.history))


def test_weight_decay_leaves_frozen_parameters_alone():
    model = jnn.Sequential(jnn.Frozen(jnn.Dense(4)), jnn.Dense(3))
    start = model.init(KEY, X)
    run = fit(model=model, optimizer=optax.adamw(0.1, weight_decay=0.5), params=start)
    assert_close(run.params["00_dense"], start["00_dense"], 0)
    assert (run.params["01_dense"]["kernel"] != start["01_dense"]["kernel"]).all()


def test_an_optimiser_with_a_line_search():
    run = fit(
        X,
        3 * X + 1,
        jnn.Dense(2),
        jnn.losses.squared_error,
        optax.lbfgs(),
        batch_size=None,
        epochs=12,
    )
    assert_close(run.params, {"kernel": 3 * np.eye(2), "bias": np.ones(2)}, 1e-3)


def test_masks_follow_their_sequences():
    x, mask = np.random.default_rng(0).normal(size=(50, 4, 2)), np.arange(4)[None] <= Y[:, None]
    model = jnn.Sequential(jnn.RNN(3, last_only=True), jnn.Dense(3))
    runs = [
        fit(data, model=model, context=jnn.Context(mask=mask)) for data in (x, x * mask[..., None])
    ]
    assert_close(runs[0].params, runs[1].params, 0)


def test_a_graph_is_kept_whole_and_learned_from_two_labels():
    ring = np.stack([np.arange(20), np.roll(np.arange(20), 1)], 1)
    context, side = jnn.Context(edges=np.concatenate([ring, ring + 20])), np.arange(40) // 20
    features, known = np.eye(2)[side], np.arange(40) % 20 == 0
    run = fit(features, side * known, jnn.GraphConv(2), context=context, weights=known, epochs=150)
    np.testing.assert_array_equal(run.predict(features, context).argmax(1), side)


def test_a_flax_module_trains():
    model, _ = jnn.from_flax(lambda rngs: nnx.Linear(2, 3, rngs=rngs))
    losses = fit(model=model, method="auto", epochs=30).history["loss"]
    assert losses[-1] < 0.6 * losses[0]


def test_the_code_of_old_optimisers_is_freed(monkeypatch):
    latest_only = functools.lru_cache(1)(compilation._compiled_for.__wrapped__)
    monkeypatch.setattr(compilation, "_compiled_for", latest_only)
    alive = []
    for _ in range(3):
        jnn.fit(jnn.Dense(3), LOSS, optax.sgd(0.1), X, Y, key=KEY, epochs=1)
        gc.collect()
        alive.append(len(jax.devices()[0].client.live_executables()))
    assert alive[2] <= alive[1]


def test_a_bar_shows_only_on_a_terminal_or_on_request(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    fit(progress=True)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y[:-1]}, "x has 50 rows, but y 49"),
        ({"x": np.where(X > 1, np.nan, X)}, "x holds NaN"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"y": Y + 1}, "from 0 to 2"),
        ({"y": Y.astype(str)}, "real numbers"),
        ({"y": None}, "targets y"),
        ({"x": iter([(X, Y)]), "y": None}, "only once"),
        ({"x": [(X, Y), (X, Y[:3])], "y": None}, "batch 1's x"),
        ({"validation": (X, Y + 1)}, "from 0 to 2"),
        ({"patience": 2}, "validation="),
        ({"optimizer": optax.adam}, r"optax.adam\(1e-3\)"),
        ({"batchsize": 2}, "batch_size"),
        ({"shuffle": "no"}, "shuffle must be"),
        ({"key": 0}, "random key"),
        ({"epochs": -1}, "epochs"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**{"optimizer": ADAM} | options)


BATCHES, DESCENT = {"x": [(X, Y)], "y": None}, optax.sgd(1.0)


class Weights(jnn.Layer):
    def init(self, key, x):
        return {"w": jnp.ones((x.shape[1], 3))}

    def forward(self, params, x, context):
        return x @ params["w"], None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (BATCHES | {"weights": 1 + Y}, "weights cannot be applied"),
        (BATCHES | {"batch_size": 7}, "batch_size cannot be applied"),
        (BATCHES | {"shuffle": True}, "shuffle cannot be applied"),
        (BATCHES | {"context": jnn.Context(mask=X > 0)}, "mask cannot be applied"),
        ({"weights": 1 + Y, "batch_size": 1}, "batch_size above 1"),
        (
            {"model": jnn.Sequential(jnn.Dense(2), Weights()), "l2": 0.1},
            "would miss '01_weights/w'",
        ),
        ({"model": jnn.RadialBasis(3), "l2": 0.1}, "has none"),
        ({"loss": jnn.losses.zero_one}, "no gradient"),
        ({"loss": lambda outputs, y: (outputs.sum(), y)}, "must give one number"),
        ({"compute_dtype": np.float64}, "enable_x64"),
        ({"params": jnn.mlp([7, 3], "tanh").init(KEY, X)}, r"'00_dense/bias' of shape \(7,\)"),
        ({"params": jnn.mlp([8]).init(KEY, X)}, "lacks '02_dense/bias'"),
        (
            {"params": jnn.mlp([8, 3, 3]).init(KEY, X)},
            "'04_dense/bias', which the model has no use",
        ),
    ],
)
def test_what_would_be_ignored_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


def test_l2_applies_to_the_weights_that_a_layer_names():
    class Named(Weights):
        penalised = ("w",)

    model = jnn.Sequential(Named())
    a, b = (jnn.value_and_grad(model, LOSS, model.init(KEY, X), X, Y, l2=l2) for l2 in (0, 0.5))
    assert_close(jax.tree.leaves(jax.tree.map(np.subtract, b, a)), [1.5, np.full((2, 3), 0.5)])


def test_a_table_of_positions_serves_shorter_sequences():
    class Positions(jnn.Layer):
        def init(self, key, x):
            return {"table": jnp.ones((1, *x.shape[1:]))}

        def forward(self, params, x, context):
            return x + params["table"][:, : x.shape[1]], None

    params = Positions().init(KEY, np.zeros((2, 9, 4)))
    assert (Positions().apply(params, np.zeros((2, 5, 4))) == 1).all()
    with pytest.raises(ValueError, match="'table' of shape"):
        Positions().apply(params, np.zeros((2, 9, 1)))


def test_dropout_draws_from_the_contexts_key():
    model = jnn.Sequential(jnn.Dropout(0.5), jnn.Dense(3))
    same, other = (
        fit(model=model, epochs=1, context=jnn.Context(jax.random.key(seed))) for seed in (0, 1)
    )
    assert_close(same.params, fit(model=model, epochs=1).params, 0)
    assert same.history["loss"] != other.history["loss"]


def test_a_callback_may_answer_with_numpys_true():
    assert fit(callback=lambda run: run.history["loss"][-1] < 99).epochs == 1


@pytest.mark.parametrize("method", ["autodiff", "manual"])
@pytest.mark.parametrize(("inputs", "error"), [(1, 1e-6), (3000, 1e3)])
def test_float16_gives_gradients_far_outside_its_range(method, inputs, error):
    x, zeros = inputs * abs(X), {"kernel": np.zeros((2, 1)), "bias": np.zeros(1)}
    problem = (x, np.full(50, error), jnn.Dense(1), jnn.losses.squared_error, DESCENT)
    run = fit(*problem, params=zeros, batch_size=None, epochs=1, method=method, compute_dtype="f2")
    np.testing.assert_allclose(run.params["kernel"][:, 0], error * x.mean(0), rtol=5e-3)


def test_normalisation_in_float16_takes_large_values():
    x = np.float16([[-600, 0, 600]])
    for layer in (jnn.LayerNorm(), jnn.LocalResponseNorm()):
        params = jax.tree.map(np.float16, layer.init(KEY, x))
        assert_close(layer.apply(params, x), layer.apply(params, np.float32(x)), 2e-3)


def test_a_divergence_can_be_copied_as_between_processes():
    error = jnn.DivergedError(jnn.Run(jnn.Dense(1), {}, {"loss": np.ones(3)}))
    twin = copy.copy(error)
    assert (str(twin), twin.run.epochs) == (str(error), 3)
