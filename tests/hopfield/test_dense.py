import math
from fractions import Fraction

import jax
import numpy as np
import pytest

from jnn import hopfield
from tests.hopfield.oracle import by_energy_difference, noisy, spins

KINDS = {
    "square": ({"degree": 2}, lambda m: m**2),
    "cube": ({}, lambda m: m**3),
    "rectified": ({"interaction": "rectified"}, lambda m: max(m, 0) ** 3),
    "degree 12": ({"degree": 12}, lambda m: m**12),
    "exp": ({"interaction": "exp"}, lambda m: Fraction(math.e) ** m),
    "own": ({"interaction": lambda m: abs(m) ** 3}, lambda m: abs(m) ** 3),
    "own, past float32": ({"interaction": lambda m: 16.0**m}, lambda m: Fraction(16) ** m),
}


@pytest.mark.parametrize(
    ("kind", "engine"),
    [(kind, engine) for kind in KINDS for engine in ("auto", "blocked")] + [("cube", "scan")],
)
def test_recall_equals_the_exact_loop_and_energy_never_rises(kind, engine):
    options, f = KINDS[kind]
    patterns = spins(0, 14, 41)
    cues = noisy(1, patterns, 6, 0.35)
    net = hopfield.dense(patterns, **options)
    out = hopfield.recall(net, cues, engine=engine)
    states, sweeps = zip(*(by_energy_difference(patterns, cue, f) for cue in cues), strict=True)
    np.testing.assert_array_equal(out.states, states)
    np.testing.assert_array_equal(out.sweeps, sweeps)
    after_one = hopfield.recall(net, cues, max_sweeps=1, engine=engine).energy
    assert (after_one < hopfield.energy(net, cues)).all()
    assert (out.energy <= after_one).all()


@pytest.mark.parametrize("engine", ["simd", "blocked"])
@pytest.mark.parametrize("wrong", [0, 8])
def test_degree_three_keeps_ties_among_terms_far_past_float32(wrong, engine):
    base = spins(0, 6001)
    near = np.where(np.random.default_rng(1).random((12, 6001)) < 0.02, -base, base)
    patterns = np.concatenate([near, near, spins(2, 1, 6001)])
    # Twins that differ in unit 0 alone cancel there: terms of 10⁸, beside one of about 10.
    patterns[:12, 0], patterns[12:24, 0] = 1, -1
    patterns[24, 1:] = base[1:] * np.where(np.arange(6000) < 3001, 1, -1)
    cues = np.stack([base, base])
    cues[:, 0] = 1, -1
    cues[:, 1 : 1 + wrong] *= -1
    patterns[24, 1 : 1 + wrong] *= -1
    for last in (1, -1):
        patterns[24, 0] = last
        out = hopfield.recall(hopfield.dense(patterns), cues, max_sweeps=1, engine=engine)
        expected = [by_energy_difference(patterns, cue, lambda m: m**3, 1)[0] for cue in cues]
        assert (out.states[:, 0] == last).all()
        np.testing.assert_array_equal(out.states, expected)


@pytest.mark.parametrize("options", [{"degree": 30}, {"degree": 100}, {"interaction": "exp"}])
def test_nothing_overflows_or_underflows(options):
    patterns = spins(0, 5, 10_000)
    cues = hopfield.corrupt(jax.random.key(0), patterns, 0.48)  # an overlap of 0.04
    out = hopfield.recall(hopfield.dense(patterns, **options), cues)
    np.testing.assert_array_equal(out.states, patterns)
    np.testing.assert_allclose(out.energy, -10_000 / options.get("degree", 1), rtol=1e-5)


def test_adding_patterns_and_refusals():
    patterns = spins(0, 6, 20)
    whole, added = (
        hopfield.dense(patterns, 4),
        hopfield.add(hopfield.dense(patterns[:4], 4), patterns[4:]),
    )
    np.testing.assert_array_equal(
        hopfield.energy(added, patterns), hopfield.energy(whole, patterns)
    )
    with pytest.raises(ValueError, match="no weights"):
        hopfield.weights(whole)
    with pytest.raises(ValueError, match="finite number for each overlap"):
        hopfield.dense(spins(0, 2, 1000), interaction=np.exp)
