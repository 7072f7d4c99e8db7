import jax
import numpy as np
import optax
import pytest

import jnn
from jnn.methods import FeedbackAlignment, ForwardGradient
from jnn.plot.training import comparison
from jnn.training.comparison import compare_methods

(X, Y), KEY = jnn.data.blobs(24), jax.random.key(0)
MODEL, LOSS, SGD = jnn.mlp([8, 3], "tanh"), jnn.losses.softmax_cross_entropy, optax.sgd(0.1)
PROBLEM = MODEL, LOSS, SGD, X, Y


def test_its_runs_are_those_of_fit_and_its_angles_those_of_alignment(tmp_path):
    methods = {"backprop": "autodiff", "$random$": FeedbackAlignment()}
    methods["wild"] = ("autodiff", optax.sgd(np.inf))
    options = {"epochs": 3, "validation": (X, Y)}
    found = compare_methods(*PROBLEM, methods=methods, key=KEY, seeds=2, repeats=1, **options)

    key, method = jax.random.fold_in(KEY, 1), FeedbackAlignment()
    run = jnn.fit(*PROBLEM, key=key, method=method, metrics=["accuracy"], **options)
    np.testing.assert_allclose(found.history("val_loss")[1, 1], run.history["val_loss"], 1e-5)
    for epoch, params in ((0, MODEL.init(key, X)), (3, run.params)):
        wanted = jnn.alignment(MODEL, LOSS, params, X, Y, method=method, state=run.method_state)
        np.testing.assert_allclose(found.angles[1, 1, epoch], wanted.angles, atol=1e-2)
    assert found.angles[0].max() < 1e-2
    assert found.diverged.tolist() == [[False] * 2, [False] * 2, [True] * 2]
    assert np.isnan(found.history("loss")[2]).all()
    assert found.memory[1] >= found.memory[0] > 4 * 51 and found.seconds.min() > 0

    table = found.table()
    assert table.header[:3] == ["method", "val_loss", "val_accuracy"]
    assert table.rows[2][1] == "-" and "2 of 2" in table.rows[2]
    assert table.rows[1][-2] == f"{found.angles[1, :, -1, 0].mean():.0f}°"
    jnn.save(tmp_path / "found", found)
    assert str(jnn.load(tmp_path / "found")) == str(found)
    legend = comparison(found).legends[0].texts
    assert [text.get_text() for text in legend] == ["backprop", "$random$", "wild (2 diverged)"]


def test_with_parameters_it_compares_one_gradient():
    params = MODEL.init(KEY, X)
    of_backprop = compare_methods(MODEL, LOSS, params=params, x=X, y=Y, repeats=1)
    assert of_backprop.manual.error < 1e-5
    method = ForwardGradient(directions=2)
    found = compare_methods(MODEL, LOSS, params, X, Y, repeats=1, method=method, key=KEY)
    assert found.names == ("autodiff", "forward gradient (directions=2)")
    assert len(set(found.angles[1, :, 0, 0])) == 3
    assert len(found.table().rows) == 2 and "Without training" in str(found)
    by_layer = comparison(found).axes[2]
    assert tuple(label.get_text() for label in by_layer.get_xticklabels()) == found.paths
    np.testing.assert_allclose(by_layer.lines[1].get_ydata(), found.angles[1, :, 0].mean(0), 1e-5)
    with pytest.raises(TypeError, match="methods="):
        comparison(of_backprop)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": None}, "methods must be a list"),
        ({"methods": ["manual", "manual"]}, "two methods have one name"),
        ({"methods": [("manual", 0.1)]}, r"must be \(method, optimiser\)"),
        ({"patience": 2}, "patience= has no use"),
        ({"seeds": 0}, "seeds must be"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        compare_methods(*PROBLEM, **{"methods": ["manual"], "key": KEY} | options)


def test_an_optimiser_that_would_never_run_is_refused():
    problem = jnn.Dense(1), jnn.losses.squared_error, {"kernel": np.ones((1, 1))}, [[1.0]], [1.0]
    with pytest.raises(ValueError, match="nothing is trained"):
        jnn.compare_methods(*problem, methods=[("manual", optax.sgd(1))], key=jax.random.key(0))
