"""Every computation lowers for a GPU and a TPU, which needs neither."""

import re

import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import jnn
from jnn import classic, hopfield
from jnn.classic import kernels
from jnn.classic.solvers import als, entries, interior_point, smo
from jnn.core import devices
from jnn.training import fitting, loop, preparation
from tests.hopfield.oracle import spins

KEY, SPINS = jax.random.key(0), spins(0, 4, 40).astype(np.float32)
X, Y = jnn.data.blobs(40, 2)
LOSS, RING = jnn.losses.softmax_cross_entropy, scipy.sparse.eye_array(40, k=1)


def epoch(x):
    options = fitting.with_fit_defaults(batch_size=7)
    setup = preparation.set_up(jnn.mlp([4, 2]), LOSS, optax.adam(0.1), X, Y, 1, options)
    return setup.trainer.epoch(loop.initial_state(setup.trainer, KEY, {}, None, x), setup.data)[
        0
    ].params


def factorise(_):
    rows = np.arange(8) % 4
    grouped = entries.GroupedEntries.of(rows, rows, np.ones(8), rows, 2)
    start = als.initial_state(np.ones((4, 2), np.float32), 4)
    return als.alternate(start, grouped, grouped, 0, None, 3)


def equilibrium(x):
    model, methods = jnn.Equilibrium([4, 3]), ("manual", jnn.methods.EquilibriumPropagation())
    return [jnn.value_and_grad(model, LOSS, model.init(KEY, x), x, Y[:4], m) for m in methods]


def alexnet(_):
    model, x = jnn.alexnet(), np.zeros((1, 227, 227, 3), np.float32)
    return jnn.value_and_grad(model, LOSS, model.init(KEY, x), x, Y[:1], "manual")


EXACT = {
    "storkey": lambda s: hopfield.recall(hopfield.store(s, "storkey"), s),
    "perceptron rule": lambda s: hopfield.weights(hopfield.store(s, "perceptron")),
    "biased": lambda s: hopfield.dilute(hopfield.store(s, "biased"), 0.5, key=KEY),
    "unlearn": lambda s: hopfield.unlearn(hopfield.store(s), key=KEY),
    "dense": lambda s: hopfield.recall(hopfield.dense(s), s),
    "exp": lambda s: hopfield.recall(hopfield.dense(s, interaction="exp"), s),
    "own": lambda s: hopfield.recall(hopfield.dense(s, interaction=np.cosh), s),
    "modern": lambda s: hopfield.recall(hopfield.modern(s), s, clamp=s > 0),
    "graded": lambda s: hopfield.recall(hopfield.graded(s[0, :, None] * s[:1]), s, clamp=s > 0),
    "sample": lambda s: hopfield.sample(hopfield.store(s), s, key=KEY, record="overlaps"),
    "anneal": lambda s: hopfield.anneal(hopfield.store(s), key=KEY),
    "sparse": lambda s: hopfield.overlaps(
        s, hopfield.anneal(hopfield.from_qubo(RING), key=KEY).best
    ),
    "replay": lambda s: hopfield.replay(s, hopfield.corrupt(KEY, hopfield.binarize(s), 0.1), 3),
    "circuit": lambda s: classic.AND(40).predict(s > 0),
    "perceptron": lambda s: classic.perceptron(s, s[:, 0]).scores(s),
    "regression": lambda s: classic.linear_regression(s.T, s[0]),
    "logistic": lambda s: classic.logistic_regression(s, s[:, 0]),
    "pca": lambda s: classic.pca(s.T, 2),
}
OTHERS = {
    "dual": lambda s: smo.solve_dual(
        s, s[:, 0], s[:, 1], kernels.Kernel("rbf", 3, 1.0, 0.0, s[0]), 0.1, 9
    ),
    "newton": lambda s: interior_point.solve_interior_point(
        s[None], s[None, :, 0], abs(s[None, :, 1])
    ),
    "factors": factorise,
    "epoch": lambda s: epoch(s[:, :2]),
    "alexnet": alexnet,
    "equilibrium": equilibrium,
}


def products(function, *arguments):
    exported = jax.export.export(
        jax.jit(lambda *a: jax.tree.leaves(function(*a))), platforms=["cuda", "tpu"]
    )(*arguments)
    return re.findall(r"stablehlo\.(?:dot_general|convolution).*", exported.mlir_module())


def are_exact(found):
    exact = r"HIGHEST.*HIGHEST|xi8>.*xi8>\) -> .*xi32>"
    return found and all(re.search(exact, product) for product in found)


@pytest.fixture(autouse=True)
def tuned_for_an_accelerator(monkeypatch):
    monkeypatch.setattr(devices, "CPU", devices.ACCELERATOR)


@pytest.mark.parametrize("name", EXACT)
def test_every_product_keeps_all_its_bits(name):
    assert are_exact(products(EXACT[name], SPINS))


@pytest.mark.parametrize("name", OTHERS)
def test_it_lowers(name):
    assert products(OTHERS[name], SPINS)


def test_the_checker_keeps_all_bits_whatever_the_callers_precision():
    seen = []

    def f(w):
        seen.append(products(lambda a: a @ a, np.eye(2)))
        return (w @ w).sum()

    with jax.default_matmul_precision("bfloat16"):
        assert not are_exact(products(lambda a: a @ a, np.eye(2)))
        assert jnn.check_gradient(f, np.eye(2)).ok
    assert seen
    assert all(are_exact(found) and "f64" in found[0] for found in seen)
