"""Which way a net is updated depends on the processor. Each must be right on any machine."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jnn import hopfield
from jnn.core import devices
from jnn.hopfield import bits, settling
from jnn.hopfield.flip_tables import table_for
from tests.hopfield.oracle import assert_same, hebb, noisy, settle, spins

WITH_DEAR_PRODUCTS = dataclasses.replace(devices.CPU, products_are_cheap=False, tile_cues=8)
WITH_CHEAP_PRODUCTS = dataclasses.replace(devices.CPU, products_are_cheap=True)


@pytest.fixture(autouse=True, scope="module")
def dear_products():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "CPU", WITH_DEAR_PRODUCTS)
        yield


@pytest.mark.parametrize(("units", "count", "cues"), [(2, 1, 3), (45, 8, 270), (200, 41, 40)])
@given(seed=st.integers(0, 2**31), max_sweeps=st.sampled_from([1, 2, 3, 2**40]))
def test_going_flip_by_flip_equals_the_loop(units, count, cues, seed, max_sweeps):
    patterns = spins(seed, count, units)
    start, clamp = noisy(seed, patterns, cues, 0.2), noisy(seed, np.ones((1, units)), cues, 0.1) < 0
    net, w = hopfield.store(patterns), hebb(patterns)
    assert table_for(net.couplings, cues, max_sweeps, devices.CPU)
    expected = [settle(w, c, 0, k, max_sweeps) for c, k in zip(start, clamp, strict=True)]
    assert_same(hopfield.recall(net, start, max_sweeps=max_sweeps, clamp=clamp), expected)


@pytest.mark.parametrize(("units", "is_short"), [(256, True), (257, False), (300, False)])
def test_fields_up_to_and_past_the_limit_of_int16(units, is_short):
    patterns = np.tile(spins(0, units), (128, 1))  # at the pattern, each field is 128(N − 1)
    net, cues = hopfield.store(patterns), noisy(1, np.vstack([patterns, -patterns]), 8, 0.3)
    assert table_for(net.couplings, 8, 100, devices.CPU).is_short == is_short
    assert_same(hopfield.recall(net, cues), [settle(hebb(patterns), cue) for cue in cues])


@pytest.mark.parametrize(("largest", "by_flips"), [(1, True), (2**14 - 2, True), (2**14, False)])
@given(seed=st.integers(0, 2**31))
def test_whole_weights_go_flip_by_flip_with_any_biases(largest, by_flips, seed):
    rng = np.random.default_rng(seed)
    w = np.triu(largest * rng.integers(-1, 2, (203, 203)) + rng.integers(-1, 2, (203, 203)), 1)
    w, bias, cues = w + w.T, rng.integers(-6, 6, 203) / 4, spins(seed, 24, 203)
    net = hopfield.from_weights(w, bias)
    assert bool(table_for(net.couplings, len(cues), 100, devices.CPU)) == by_flips
    dynamics = settling.Dynamics(net.couplings, None, np.int32(100))
    packed = settling.Cues(bits.pack_rows(cues < 0), None)
    end = settling.settle(dynamics, packed, False, devices.CPU)
    states, sweeps, *_ = map(np.array, zip(*(settle(w, cue, bias) for cue in cues), strict=True))
    np.testing.assert_array_equal(bits.spins_like(end.states, 203), states)
    np.testing.assert_array_equal(end.sweeps, sweeps)
    np.testing.assert_allclose(
        end.energy, -0.5 * (states @ w * states).sum(1) - states @ bias, 1e-6
    )


def test_flips_under_vmap_in_float64_mode_and_with_room_for_more_patterns():
    patterns, cues = spins(0, 13, 70), spins(1, 9, 70)
    net = hopfield.store(patterns)
    net = dataclasses.replace(net, couplings=net.couplings.with_room(40))
    with jax.enable_x64():
        out = jax.jit(jax.vmap(hopfield.recall, (None, 0)))(net, cues)
    assert_same(out, [settle(hebb(patterns), cue) for cue in cues])


@pytest.mark.parametrize(
    "make", [hopfield.store, hopfield.dense, lambda p: hopfield.dense(p, 4, "rectified")]
)
def test_unit_by_unit_samples_as_whole_blocks_do(make, monkeypatch):
    net, start = make(spins(0, 4, 75)), spins(1, 6, 75)
    options = {"key": jax.random.key(0), "sweeps": 5, "clamp": np.arange(75) % 7 == 0}
    by_unit = hopfield.sample(net, start, temperature=0.3, **options).states
    monkeypatch.setattr(devices, "CPU", WITH_CHEAP_PRODUCTS)
    assert (by_unit != start).mean() > 0.2
    np.testing.assert_array_equal(
        by_unit, hopfield.sample(net, start, temperature=0.3, **options).states
    )
