"""Energies of the user's own, derivatives of energies, and the choice of engine."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jnn
from jnn import hopfield
from jnn.core import devices
from tests.hopfield.oracle import assert_same, hebb, settle, spins

KEY, PATTERNS, STATE = jax.random.key(0), spins(0, 3, 8), spins(1, 8).astype(np.float32)
J = np.random.default_rng(0).normal(size=(8, 8, 8)).astype(np.float32)
EVERY_STATE = np.array(list(itertools.product([1, -1], repeat=8)))[:, ::-1]


def three_spin(j, s):
    return -jnp.einsum("ijk,i,j,k", j, *[s.ravel()] * 3)


def quadratic(params, s):
    return -0.5 * s @ params["w"] @ s - params["bias"] @ s


def test_a_quadratic_energy_recalls_as_its_weights_do():
    w, bias = hebb(PATTERNS), np.arange(8) % 3 - 1
    net = hopfield.from_energy(quadratic, {"w": w, "bias": bias}, (8,))
    assert_same(hopfield.recall(net, EVERY_STATE), [settle(w, s, bias) for s in EVERY_STATE])


def test_any_energy_gets_a_landscape_a_trace_annealing_and_a_file(tmp_path):
    net, exact = (
        hopfield.from_energy(three_spin, J, (2, 4)),
        [three_spin(J, s) for s in EVERY_STATE],
    )
    found = hopfield.landscape(net)
    np.testing.assert_allclose(found.energy, exact, atol=1e-4)
    neighbours = np.arange(256)[:, None] ^ 2 ** np.arange(8)[None]
    minima = np.flatnonzero((found.energy[neighbours] > found.energy[:, None]).all(1))
    assert sorted(found.number(found.attractors)) == minima.tolist()
    assert (np.diff(hopfield.trace(net, found.states[np.argmax(exact)]).energy) < 0).all()

    jnn.save(tmp_path / "net", net)
    loaded = jnn.load(tmp_path / "net", types=[three_spin])
    out = hopfield.anneal(loaded, key=KEY, restarts=8, sweeps=40)
    assert found.number(out.best) == np.argmin(exact)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hopfield.from_energy(lambda p, s: s, None, 3), "one real number"),
        (lambda: hopfield.from_energy(three_spin, J, (0,)), "shape"),
        (lambda: hopfield.from_energy(three_spin, J * np.nan, 8), "NaN"),
        (lambda: hopfield.weights(hopfield.from_energy(three_spin, J, 8)), "no weights"),
        (lambda: hopfield.biases(hopfield.dense(PATTERNS)), "no weights"),
        (
            lambda: hopfield.recall(hopfield.from_energy(lambda p, s: jnp.log(-p), 1.0, 8), STATE),
            "NaN",
        ),
        (
            lambda: hopfield.recall(hopfield.from_energy(three_spin, J, 8), STATE, engine="simd"),
            "'scan'",
        ),
        (lambda: hopfield.recall(hopfield.store(PATTERNS), STATE, engine="numba"), "'simd'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_automatic_engine(monkeypatch):
    nets = [
        hopfield.store(PATTERNS),
        hopfield.modern(PATTERNS),
        hopfield.from_energy(three_spin, J, 8),
    ]
    assert [hopfield.choose_engine(net).name for net in nets] == ["simd", "blocked", "scan"]
    monkeypatch.setattr(devices, "CPU", devices.ACCELERATOR)
    assert [hopfield.choose_engine(net).name for net in nets] == ["blocked", "blocked", "scan"]


W, PROJECTION = hebb(PATTERNS) / 8, np.linalg.pinv(PATTERNS) @ PATTERNS
M = PATTERNS @ STATE
GRADIENTS = {
    "hebb": (lambda: hopfield.store(PATTERNS), -W @ STATE),
    "matrix": (lambda: hopfield.from_weights(W, 0.5), -W @ STATE - 0.5),
    "sparse": (lambda: hopfield.from_weights(scipy.sparse.csr_array(W)), -W @ STATE),
    "pseudo-inverse": (
        lambda: hopfield.store(PATTERNS, "pseudo_inverse"),
        np.diag(PROJECTION) * STATE - PROJECTION @ STATE,
    ),
    "cubic": (lambda: hopfield.dense(PATTERNS), -((M / 8) ** 2) @ PATTERNS),
    "exp": (
        lambda: hopfield.dense(PATTERNS, interaction="exp"),
        -np.exp(M) @ PATTERNS / np.exp(M).sum(),
    ),
    "own": (lambda: hopfield.from_energy(quadratic, {"w": W, "bias": W[0]}, 8), -W @ STATE - W[0]),
}


@pytest.mark.parametrize("kind", GRADIENTS)
def test_the_gradient_of_the_energy_for_the_states(kind):
    build, expected = GRADIENTS[kind]
    np.testing.assert_allclose(jax.grad(hopfield.energy, 1)(build(), STATE), expected, atol=1e-5)


def test_the_energy_after_recall_has_the_gradient_of_the_state_it_reached():
    def reached(w):
        return hopfield.recall(hopfield.from_weights(w), STATE).energy

    end = np.asarray(hopfield.recall(hopfield.from_weights(W), STATE).states)
    np.testing.assert_allclose(jax.grad(reached)(W), -0.5 * (np.outer(end, end) - np.eye(8)))
