import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import jnn
from jnn import hopfield
from jnn.core import devices

RNG = np.random.default_rng(0)
PATTERNS, CUES = RNG.normal(1, 1, (301, 6)), RNG.normal(1, 1, (5, 6))
KNOWN = RNG.random((5, 6)) < 0.6


def by_definition(similarity, beta, cues, known=None, patterns=PATTERNS):
    mask = np.ones_like(cues) if known is None else known
    x, cue = patterns[None] * mask[:, None], (cues * mask)[:, None]
    scores = -0.5 * ((x - cue) ** 2).sum(2) if similarity == "euclidean" else (x * cue).sum(2)
    if similarity == "cosine":
        scores /= np.linalg.norm(x, axis=2) * np.linalg.norm(cue, axis=2)
    p, lengths = softmax(beta * scores, 1), np.linalg.norm(patterns, axis=1, keepdims=True)
    new = p @ patterns
    if similarity == "cosine" and known is None:
        direction = p @ (patterns / lengths)
        new = direction / np.linalg.norm(direction, axis=1, keepdims=True) * (p @ lengths)
    energy = 0.5 * (cues**2).sum(1) * (similarity == "dot") - logsumexp(beta * scores, 1) / beta
    return new if known is None else np.where(known, cues, new), energy


@pytest.mark.parametrize("similarity", ["euclidean", "dot", "cosine"])
def test_update_and_energy_follow_the_equations_in_chunks(similarity, monkeypatch):
    monkeypatch.setattr(devices, "CPU", devices.Tuning(**vars(devices.CPU) | {"tile_floats": 64}))
    net = hopfield.modern(PATTERNS, 2.0, similarity)
    new, energy = by_definition(similarity, 2, CUES)
    np.testing.assert_allclose(hopfield.retrieve(net, CUES), new, atol=2e-5)
    np.testing.assert_allclose(hopfield.energy(net, CUES), energy, atol=2e-5)
    masked = hopfield.retrieve(net, np.where(KNOWN, CUES, np.nan), clamp=KNOWN)
    np.testing.assert_allclose(masked, by_definition(similarity, 2, CUES, KNOWN)[0], atol=2e-5)
    steps = hopfield.trace(net, CUES[0])
    assert steps.converged
    assert steps.energy[-1] < steps.energy[0]
    assert np.diff(steps.energy).max() < 1e-5


@pytest.mark.parametrize("beta", [0.01, 1])
def test_long_patterns_whether_one_wins_or_many_share(beta):
    patterns = np.random.default_rng(1).normal(size=(20, 300))
    found = hopfield.retrieve(hopfield.modern(patterns, beta), patterns[:4] + 0.1)
    expected, _ = by_definition("euclidean", beta, patterns[:4] + 0.1, patterns=patterns)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_gradient_is_that_of_plain_attention():
    def ours(patterns, beta, cues):
        return (hopfield.retrieve(hopfield.modern(patterns, beta, "dot"), cues, steps=2) ** 2).sum()

    def plain(patterns, beta, cues):
        for _ in range(2):
            cues = jax.nn.softmax(beta * cues @ patterns.T) @ patterns
        return (cues**2).sum()

    found, expected = (jax.jit(jax.grad(f, (0, 1, 2)))(PATTERNS, 0.3, CUES) for f in (ours, plain))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1e4, 0), (1, 1000)])
def test_the_default_beta_suits_any_scale_and_repeats(scale, offset):
    patterns = np.concatenate([PATTERNS, PATTERNS[:3]]) * scale + offset
    out = hopfield.recall(hopfield.modern(patterns), patterns[:50] + 0.02 * scale)
    np.testing.assert_allclose(out.states, patterns[:50], atol=1e-3 * scale)
    assert out.converged.all()


@pytest.mark.parametrize(
    "patterns",
    [
        [[0, 0], [0, 1], [1000, 0]],
        [[0, 0], [0, 1], [1e6, 0], [1e6, 1]],
        np.concatenate([RNG.normal(size=(5000, 6)), PATTERNS[:1], PATTERNS[:1] + 1e-4]),
    ],
    ids=["a far outlier", "two far pairs", "a close pair among thousands"],
)
def test_each_pattern_recalls_itself_however_close_another(patterns):
    patterns = np.float32(patterns)
    out = hopfield.recall(hopfield.modern(patterns), patterns[-4:])
    np.testing.assert_allclose(out.states, patterns[-4:], rtol=1e-6, atol=1e-5)
    if len(patterns) == 4:
        traced = jax.jit(lambda p: hopfield.recall(hopfield.modern(p), p).states)(patterns)
        np.testing.assert_allclose(traced, patterns, rtol=1e-6, atol=1e-5)
        explicit = hopfield.modern(patterns, beta=2.0)
        new, energy = by_definition("euclidean", 2, patterns.astype(float), patterns=patterns)
        np.testing.assert_allclose(hopfield.retrieve(explicit, patterns), new, rtol=1e-6)
        np.testing.assert_allclose(hopfield.energy(explicit, patterns), energy, rtol=1e-5)


def test_adding_chooses_a_default_beta_again_and_keeps_a_given_one():
    net = hopfield.add(hopfield.modern([[0.0], [10.0]]), [1.0])
    np.testing.assert_allclose(
        hopfield.retrieve(net, [[0], [10], [1]]).ravel(), [0, 10, 1], atol=1e-6
    )
    assert hopfield.add(hopfield.modern([[0.0], [10.0]], beta=0.5), [1.0]).beta == 0.5


def test_recall_refuses_to_be_differentiated():
    with pytest.raises(TypeError, match=r"use hopfield\.retrieve"):
        jax.grad(lambda cues: hopfield.recall(hopfield.modern(PATTERNS), cues).states.sum())(CUES)


def test_fashion_mnist_comes_back_from_a_half_or_from_noise(fashion_mnist):
    images = jnn.data.fashion_mnist("test", fashion_mnist)[0][:1000]
    net, top = hopfield.modern(images), np.arange(28)[:, None, None] < 14
    noisy = images + np.random.default_rng(0).normal(0, 0.5, images.shape)
    for out in (hopfield.recall(net, images * top, clamp=top), hopfield.recall(net, noisy)):
        assert (abs(out.states - images).max((1, 2, 3)) < 1 / 255).sum() >= 990


def test_memory_does_not_follow_patterns_times_cues():
    net = hopfield.modern(np.zeros((100_000, 4), np.float32))
    cues = jax.ShapeDtypeStruct((4096, 4), np.float32)
    gradient = jax.grad(lambda net, cues: hopfield.retrieve(net, cues).sum(), 1)
    for function in (hopfield.recall, gradient):
        memory = jax.jit(function).lower(net, cues).compile().memory_analysis()
        assert memory.temp_size_in_bytes < 100_000 * 4096 / 4


def test_refusals():
    net = hopfield.modern(PATTERNS)
    with pytest.raises(ValueError, match="synchronous"):
        hopfield.recall(net, CUES, "sequential")
    with pytest.raises(ValueError, match="NaN"):
        hopfield.recall(net, CUES * np.nan)
    with pytest.raises(ValueError, match="above 0"):
        hopfield.modern(PATTERNS, beta=0)
    with pytest.raises(TypeError, match="±1 units"):
        hopfield.sample(net, CUES, key=jax.random.key(0))
