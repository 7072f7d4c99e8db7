import re
from functools import partial

import jax
import numpy as np
import pytest

from jnn import hopfield
from jnn.core import devices
from tests.hopfield.oracle import noisy, spins

PATTERNS = spins(0, 6, 7, 9)
CUES = noisy(1, PATTERNS, 12, 0.3)


def hebb_by_hand(patterns):
    count, units = patterns.shape
    return (patterns.T @ patterns - count * np.eye(units, dtype=np.float32)) / units


RULES = ["hebb", "pseudo_inverse", hebb_by_hand]


def assert_agree(a, b):
    np.testing.assert_allclose(a.energy, b.energy, rtol=1e-5)
    for field in ("states", "sweeps", "converged", "cycled"):
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field), strict=True)


@pytest.mark.parametrize("update", ["sequential", "random", "synchronous"])
def test_jit_and_nested_vmap_agree_with_the_plain_call(update):
    net, cues = hopfield.store(PATTERNS), CUES.reshape(3, 4, 7, 9)
    clamp = np.arange(9) < 2
    recall = partial(hopfield.recall, update=update, key=jax.random.key(0), clamp=clamp)
    plain = recall(net, cues)
    assert plain.states.shape == cues.shape
    assert plain.states.dtype == np.float32
    assert_agree(jax.jit(recall)(net, cues), plain)
    assert_agree(jax.vmap(jax.vmap(partial(recall, net)))(cues), plain)


def test_vmap_over_clamps_alone():
    net, clamps = hopfield.store(PATTERNS), spins(2, 12, 7, 9) > 0
    mapped = jax.vmap(lambda clamp: hopfield.recall(net, CUES[0], clamp=clamp))(clamps)
    assert_agree(mapped, hopfield.recall(net, np.broadcast_to(CUES[0], CUES.shape), clamp=clamps))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("tuning", [devices.CPU, devices.ACCELERATOR])
def test_store_and_recall_under_vmap_over_pattern_sets(rule, tuning, monkeypatch):
    monkeypatch.setattr(devices, "CPU", tuning)
    sets = spins(3, 3, 6, 7, 9)
    sets[1, 1] = sets[1, 0]

    def study(patterns):
        return hopfield.recall(hopfield.store(patterns, rule), CUES)

    one_by_one = jax.tree.map(lambda *a: np.stack(a), *map(study, sets))
    assert_agree(jax.jit(jax.vmap(study))(sets), one_by_one)


def test_vmap_over_keys_gives_each_its_own_order():
    recall = partial(hopfield.recall, hopfield.store(PATTERNS), spins(4, 12, 7, 9), "random")
    keys = jax.random.split(jax.random.key(0), 2)
    mapped = jax.vmap(lambda key: recall(key=key))(keys)
    assert (mapped.states[0] != mapped.states[1]).any()
    np.testing.assert_array_equal(mapped.states[1], recall(key=keys[1]).states)


def test_other_values_of_the_same_shape_compile_nothing(compilations):
    hopfield.recall(hopfield.store(PATTERNS), CUES, engine="blocked")
    with compilations() as seen:
        hopfield.recall(hopfield.store(-PATTERNS[::-1]), -CUES, max_sweeps=7, engine="blocked")
    assert seen == []


def test_a_new_size_compiles_nothing_on_a_cpu(compilations):
    key, patterns = jax.random.key(0), spins(0, 5, 83)
    with compilations() as seen:
        net = hopfield.store(patterns)
        hopfield.recall(net, hopfield.corrupt(key, patterns, 0.1), "random", key=key)
        hopfield.sample(net, patterns, key=key, record=("energy", "overlaps"))
        hopfield.anneal(hopfield.from_qubo(spins(0, 19, 19)), key=key, restarts=7).best  # noqa: B018
    assert seen == []


def test_many_batch_sizes_share_few_compilations(compilations):
    net = hopfield.modern(PATTERNS)
    with compilations() as seen:
        for count in range(129, 145):
            assert hopfield.retrieve(net, np.ones((count, 7, 9))).shape == (count, 7, 9)
    assert len(seen) <= 2


def test_float64_mode_changes_nothing():
    net = hopfield.store(PATTERNS)
    plain = hopfield.recall(net, CUES, "random", key=jax.random.key(0))
    with jax.enable_x64():
        assert_agree(hopfield.recall(net, CUES, "random", key=jax.random.key(0)), plain)


def test_the_gradient_of_the_energy_for_the_weights_is_hebbian():
    state = spins(0, 5)
    gradient = jax.grad(lambda w: hopfield.energy(hopfield.from_weights(w), state))(
        np.zeros((5, 5))
    )
    np.testing.assert_allclose(gradient, -0.5 * (np.outer(state, state) - np.eye(5)))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("rule", RULES)
def test_lowers_for_accelerators_with_every_product_at_full_precision(platform, rule, monkeypatch):
    monkeypatch.setattr(devices, "CPU", devices.ACCELERATOR)
    recall = jax.jit(partial(hopfield.recall, update="random", key=jax.random.key(0)))
    exported = jax.export.export(recall, platforms=[platform])(hopfield.store(PATTERNS, rule), CUES)
    assert_products_are_exact(exported.mlir_module())


def assert_products_are_exact(module):
    products = re.findall(r"stablehlo\.dot_general.*", module)
    assert products
    for product in products:
        assert "[HIGHEST, HIGHEST]" in product or re.search(r"xi8>.*xi8>\) -> .*xi32>", product)


@pytest.mark.parametrize("rule", RULES)
def test_code_traced_on_a_cpu_and_exported_holds_no_callback_and_no_float64(rule):
    def study(patterns):
        net = hopfield.store(patterns, rule)
        return hopfield.is_stable(net, CUES), hopfield.replay(patterns, CUES, 2, "pseudo_inverse")

    assert "callback" in jax.jit(study).lower(PATTERNS).as_text()
    module = jax.export.export(jax.jit(study), platforms=["tpu"])(PATTERNS).mlir_module()
    assert not re.search(r"custom_call @\S*callback|xf64", module)
    assert_products_are_exact(module)


def test_a_hebbian_net_needs_no_square_matrix():
    net = hopfield.store(np.ones((3, 50_000), np.int8))
    cues = jax.ShapeDtypeStruct((4, 50_000), np.float32)
    memory = (
        jax.jit(partial(hopfield.recall, engine="blocked"))
        .lower(net, cues)
        .compile()
        .memory_analysis()
    )
    assert memory.temp_size_in_bytes + memory.argument_size_in_bytes < 50_000**2 / 100


def laboratory(patterns):
    key = jax.random.key(0)
    net = hopfield.store(patterns)
    return [
        hopfield.sample(net, CUES, key=key, sweeps=3, record="energy").recorded,
        hopfield.anneal(net, key=key, restarts=2, sweeps=5).energy,
        hopfield.recall(hopfield.dense(patterns), CUES).states,
        hopfield.recall(hopfield.modern(patterns), CUES).states,
        hopfield.weights(hopfield.store(patterns, "storkey")),
        hopfield.weights(hopfield.store(patterns, "perceptron")),
    ]


def test_the_laboratory_under_vmap_in_float64_mode_agrees_with_plain_calls():
    sets = spins(3, 2, 4, 7, 9)
    with jax.enable_x64():
        mapped = jax.device_get(jax.jit(jax.vmap(laboratory))(sets))
    for found, plain in zip(mapped, laboratory(sets[1]), strict=True):
        np.testing.assert_allclose(found[1], plain, atol=1e-4, strict=True)
