import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jnn
from jnn import boltzmann
from jnn.boltzmann import ContrastiveDivergence, Likelihood, PseudoLikelihood
from tests.boltzmann.oracle import all_states, log_probabilities, random_parameters
from tests.layers.test_contract import no_autodiff

KEY, STATES = jax.random.key(0), all_states(5)


def examples(log_p, count=1024):
    return STATES[np.random.default_rng(0).choice(32, count, p=np.exp(log_p))]


def problem(hidden, x):
    rng, model = np.random.default_rng(1), Likelihood(hidden)
    params = jax.tree.map(lambda a: rng.normal(0, 0.4, a.shape), model.init(KEY, x))
    return model, boltzmann.loss, params, x, x


@pytest.mark.parametrize("hidden", [3, 7, 0])
def test_the_hand_written_rule_is_the_gradient_of_the_exact_likelihood(hidden):
    with jax.enable_x64():
        arguments = problem(hidden, STATES[[0, 3, 3, 17, 30]])
        with no_autodiff():
            value, by_hand = jnn.value_and_grad(*arguments, "manual")
        _, by_autodiff = jnn.value_and_grad(*arguments, "autodiff")
    params, (value, by_hand, by_autodiff) = (
        arguments[2],
        jax.device_get((value, by_hand, by_autodiff)),
    )
    for name in params:
        np.testing.assert_allclose(by_hand[name], by_autodiff[name], atol=1e-12)
    assert abs(by_hand["kernel"]).max() > 0.05
    w, a, mean = params["kernel"], params["visible_bias"], params["mean"]
    w = w if hidden else (w + w.T) / 2 * (1 - np.eye(5))
    uncentred = (w, a, params["hidden_bias"] - mean @ w) if hidden else (w, a - mean @ w, None)
    assert value == pytest.approx(-log_probabilities(*uncentred, "spin")[[0, 3, 3, 17, 30]].mean())


@pytest.mark.parametrize(("hidden", "settings"), [(3, ()), (3, (True, None, True)), (0, (True,))])
def test_long_chains_give_the_exact_gradient_and_the_loss_is_unbiased(hidden, settings):
    model, *arguments = problem(hidden, np.tile(STATES[[0, 3, 3, 17, 30]], (4000, 1)))
    _, exact = jnn.value_and_grad(model, *arguments, "manual")
    method, pseudo = ContrastiveDivergence(30, *settings), PseudoLikelihood(hidden)
    value, sampled = jnn.value_and_grad(pseudo, *arguments, method, key=KEY)
    for name in exact:
        np.testing.assert_allclose(sampled[name], exact[name], atol=0.03)
    np.testing.assert_allclose(value, pseudo.apply(arguments[1], arguments[2][:5]).mean(), 0.02)


@pytest.mark.parametrize(("hidden", "method"), [(3, "auto"), (3, "pcd"), (0, "pcd"), (0, "pseudo")])
def test_training_recovers_the_distribution(hidden, method):
    log_p = log_probabilities(*random_parameters(0, 5, hidden, 0.8), "spin")
    x = 2 * examples(log_p) - 1
    machine = boltzmann.train(x, hidden, key=KEY, method=method, epochs=150)

    def divergence(log_q):
        return np.exp(log_p) @ (log_p - log_q)

    on = (x > 0).mean(0)
    assert divergence(STATES @ np.log(on) + (1 - STATES) @ np.log(1 - on)) > 0.12
    assert divergence(machine.log_likelihood(STATES)) < 0.03
    assert machine.units == "spin"
    measure = machine.log_likelihood if method == "auto" else machine.log_pseudo_likelihood
    np.testing.assert_allclose(machine.history["loss"][-5:].mean(), -measure(x).mean(), 0.1)


def test_a_dataframe_validation_a_start_and_a_file(tmp_path):
    x = pd.DataFrame(examples(log_probabilities(*random_parameters(0, 5, 3))), columns=[*"abcde"])
    backwards, options = x[[*"edcba"]], {"key": KEY, "method": "exact"}
    machine = boltzmann.train(
        x, 3, **options, optimizer=optax.sgd(1), epochs=3, validation=backwards
    )
    expected = machine.log_likelihood(x.to_numpy())
    np.testing.assert_allclose(machine.history["val_loss"][-1], -expected.mean(), 1e-5)
    _, held_out = jnn.plot.history(machine).axes[0].lines
    np.testing.assert_array_equal(held_out.get_ydata(), machine.history["val_loss"])
    same = boltzmann.train(backwards[:7], 3, **options, epochs=0, start=machine)
    jnn.save(tmp_path / "machine", same)
    loaded = jnn.load(tmp_path / "machine")
    np.testing.assert_allclose(loaded.log_likelihood(backwards), expected, atol=1e-5)


def test_the_default_method_passes_scikit_learn_on_fashion_mnist(fashion_mnist):
    from sklearn.neural_network import BernoulliRBM

    x = jnn.data.fashion_mnist("test", fashion_mnist)[0][:1024, 1::3, 1::3].reshape(1024, -1) > 0.5
    peer = BernoulliRBM(12, learning_rate=0.05, batch_size=20, random_state=0).fit(x)
    peer = boltzmann.from_weights(
        peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_
    )
    ours = boltzmann.train(x, 12, key=KEY, epochs=100)
    assert ours.log_likelihood(x).mean() > peer.log_likelihood(x).mean()


def test_refusals():
    large = np.eye(40)
    for message, call in {
        "cut grey levels": lambda: boltzmann.train(STATES * 255, key=KEY),
        "one example a row": lambda: boltzmann.train(STATES[0], key=KEY),
        "hidden must be": lambda: boltzmann.train(STATES, -1, key=KEY),
        "method, unless": lambda: boltzmann.train(STATES, key=KEY, method="gibbs"),
        r'2\^40 states.*method="cd"': lambda: boltzmann.train(large, 0, key=KEY, method="exact"),
        r"validation must be .*count, 5": lambda: boltzmann.train(STATES, key=KEY, validation=0.1),
        "need persistent=True": lambda: ContrastiveDivergence(chains=5),
        "cannot serve Dense": lambda: jnn.fit(
            jnn.Dense(5),
            jnn.losses.squared_error,
            optax.sgd(1),
            STATES,
            key=KEY,
            method=ContrastiveDivergence(),
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(MemoryError, match="use fewer"):
        boltzmann.train(STATES, 10**12, key=KEY)
    with pytest.raises(MemoryError, match="keep fewer"):
        boltzmann.train(STATES, key=KEY, method=ContrastiveDivergence(1, True, 10**12))
    for message, options in {
        "start must be": {"start": 1},
        "optax.adam": {"learning_rate": 1},
    }.items():
        with pytest.raises(TypeError, match=message):
            boltzmann.train(STATES, key=KEY, **options)


def test_the_parameters_of_another_machine_are_refused():
    square = Likelihood(hidden=5).init(KEY, STATES)
    with pytest.raises(ValueError, match="hidden_bias"):
        boltzmann.from_params(Likelihood(hidden=0), square)


def test_arguments_that_would_be_ignored_or_misread_are_refused():
    with pytest.raises(TypeError, match="takes no y"):
        boltzmann.train(STATES, key=KEY, y=STATES)
    with pytest.raises(ValueError, match="persistent must be one of"):
        ContrastiveDivergence(persistent="no")
