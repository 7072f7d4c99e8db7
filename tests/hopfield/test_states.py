import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jnn import hopfield
from tests.hopfield.oracle import spins

KEY = jax.random.key(0)
PATTERNS = spins(0, 3, 4, 5)


@given(st.floats(0, 1))
def test_corrupt_flips_exactly_the_share(share):
    flipped = np.asarray(hopfield.corrupt(KEY, PATTERNS, share)) != PATTERNS
    assert flipped.sum((1, 2)).tolist() == [round(share * 20)] * 3


def test_corrupt_picks_every_subset_equally_often():
    flipped = np.asarray(hopfield.corrupt(KEY, np.ones((20_000, 5)), 0.4)) < 0
    _, counts = np.unique(flipped, axis=0, return_counts=True)
    np.testing.assert_allclose(counts, np.full(10, 2000), rtol=0.08)


def test_corrupt_is_the_same_under_jit_and_refuses_a_picture_that_it_would_leave_clean():
    traced = jax.jit(hopfield.corrupt)(KEY, PATTERNS, 0.3)
    np.testing.assert_array_equal(traced, hopfield.corrupt(KEY, PATTERNS, 0.3))
    with pytest.raises(ValueError, match=r"picture\[None\]"):
        hopfield.corrupt(KEY, np.ones((12, 10)), 0.04)


ASYMMETRIC, BITS = np.triu(np.ones((20, 20)), 1), (PATTERNS + 1) // 2
HIDDEN_BY_TRACING = {
    "patterns": (lambda p: hopfield.recall(hopfield.store(p), PATTERNS).states, BITS),
    "added": (lambda p: hopfield.weights(hopfield.add(hopfield.store(PATTERNS), p)), BITS),
    "dense": (lambda p: hopfield.energy(hopfield.dense(p), PATTERNS), BITS),
    "cues": (lambda c: hopfield.recall(hopfield.store(PATTERNS), c).states, BITS),
    "cues, scan": (
        lambda c: hopfield.recall(hopfield.store(PATTERNS), c, engine="scan").energy,
        BITS,
    ),
    "chains": (lambda c: hopfield.sample(hopfield.store(PATTERNS), c, key=KEY).states, BITS),
    "overlaps": (lambda p: hopfield.overlaps(p, PATTERNS), BITS),
    "overlaps' states": (lambda s: hopfield.overlaps(PATTERNS, s), BITS),
    "corrupt": (lambda p: hopfield.corrupt(KEY, p, 0.5), BITS),
    "share": (lambda share: hopfield.corrupt(KEY, PATTERNS, share), 25.0),
    "replay": (lambda p: hopfield.replay(p, PATTERNS, 2), BITS),
    "asymmetry": (lambda w: hopfield.energy(hopfield.from_weights(w), np.ones(20)), ASYMMETRIC),
    "diagonal": (lambda w: hopfield.weights(hopfield.from_weights(w)), np.ones((3, 3))),
    "full rank": (lambda p: hopfield.weights(hopfield.store(p, "pseudo_inverse")), spins(0, 40, 8)),
    "temperature": (
        lambda t: (
            hopfield.sample(hopfield.store(PATTERNS), PATTERNS, key=KEY, temperature=t).states
        ),
        -1.0,
    ),
}


@pytest.mark.parametrize("case", HIDDEN_BY_TRACING)
def test_bad_input_that_tracing_hides_gives_nan(case):
    function, argument = HIDDEN_BY_TRACING[case]
    assert np.isnan(jax.jit(function)(argument)).all()


def test_stability_of_bad_patterns_is_an_error_under_vmap_and_afterwards():
    with pytest.raises(jax.errors.JaxRuntimeError, match="invalid, such as 0/1"):
        np.asarray(jax.vmap(lambda p: hopfield.is_stable(hopfield.store(p), p))(BITS[None]))
    with pytest.raises(ValueError, match="made under jit or vmap"):
        hopfield.recall(jax.jit(hopfield.store)(BITS), PATTERNS)


@pytest.mark.parametrize(
    "images",
    [
        [False, True],
        [0, 1],
        [-1, 1],
        np.uint8([100, 255]),
        np.int8([-128, 127]),
        jnp.array([0.2, 0.3]),
    ],
)
def test_binarize_finds_the_middle(images):
    assert hopfield.binarize(images).tolist() == [-1, 1]


def test_binarize_with_one_value_or_a_threshold():
    assert hopfield.binarize([[1, 1], [1, 1]]).min() == 1
    assert hopfield.binarize([0, 0]).max() == -1
    assert hopfield.binarize([1, 2, 9], threshold=1).tolist() == [-1, 1, 1]


def test_overlaps_are_correctly_rounded():
    patterns, states = spins(0, 3, 41), spins(1, 2, 4, 41)
    states[0, 0] = patterns[0]
    expected = (states @ patterns.T / 41).astype(np.float32)
    np.testing.assert_array_equal(hopfield.overlaps(patterns, states), expected)


def test_the_callers_arrays_are_neither_changed_nor_shared():
    patterns, cues, w = (
        np.float32(PATTERNS),
        np.float32(spins(1, 2, 4, 5)),
        1 - np.eye(64, dtype="f"),
    )
    before = [array.copy() for array in (patterns, cues, w)]
    net, dense = hopfield.store(patterns), hopfield.from_weights(w)
    hopfield.recall(net, cues), hopfield.corrupt(KEY, patterns, 0.5), hopfield.trace(net, cues[0])
    for array, copy in zip((patterns, cues, w), before, strict=True):
        np.testing.assert_array_equal(array, copy)
        array[:] = 0
    np.testing.assert_array_equal(hopfield.weights(dense), before[2])


def test_no_cues_give_no_results():
    net = hopfield.store(PATTERNS)
    assert hopfield.recall(net, np.ones((0, 4, 5))).states.shape == (0, 4, 5)
    assert hopfield.energy(net, np.ones((0, 4, 5))).shape == (0,)


def recall(cues=PATTERNS, **options):
    return hopfield.recall(hopfield.store(PATTERNS), cues, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hopfield.store(PATTERNS > 0), "binarize"),
        (lambda: hopfield.store(jnp.asarray(PATTERNS) * 2), "binarize"),
        (lambda: hopfield.store(jnp.array([[1, 255]], jnp.uint8)), "binarize"),
        (lambda: hopfield.store([[1, np.nan]]), r"NaN.*\(0, 1\)"),
        (lambda: hopfield.store([]), "no patterns"),
        (lambda: hopfield.store(np.ones((0, 4))), "no patterns"),
        (lambda: hopfield.store([1, -1]), r"pattern\[None\]"),
        (lambda: hopfield.store([[1, 1], [1]]), "rows differ"),
        (lambda: hopfield.store(PATTERNS, "hebbian"), "'hebb'"),
        (lambda: hopfield.store(PATTERNS, lambda p: p), r"shape \(20, 20\)"),
        (lambda: hopfield.store(PATTERNS, lambda p: p.T @ p), "zero diagonal"),
        (lambda: hopfield.store(spins(0, 40, 8), "pseudo_inverse"), "store fewer"),
        (lambda: hopfield.from_weights([[0, 1], [2, 0]]), "symmetric"),
        (lambda: hopfield.from_weights([[0, 10**7], [10**7 + 1, 0]]), "symmetric"),
        (lambda: hopfield.from_weights([[0, np.inf], [np.inf, 0]]), "infinity"),
        (lambda: hopfield.from_weights((1 - np.eye(2)) * 2.0**60 + 0, [1, 1]), "too large"),
        (lambda: hopfield.from_weights(np.zeros((2, 3))), "square"),
        (lambda: hopfield.from_weights(np.zeros((2, 2)), [1, 2, 3]), r"shape \(2,\)"),
        (lambda: hopfield.add(hopfield.from_weights([[0]]), [1]), "no learning rule"),
        (lambda: recall(np.ones((3, 20))), r"\(\.\.\., 4, 5\)"),
        (lambda: recall(PATTERNS * 0), "binarize"),
        (lambda: recall(update="random"), "key="),
        (lambda: recall(key=np.ones((4, 5), bool)), "key="),
        (lambda: recall(update="async"), "'sequential'"),
        (lambda: recall(max_sweeps=-1), "max_sweeps"),
        (lambda: recall(clamp=np.ones((4, 5))), "boolean"),
        (lambda: recall(clamp=np.ones(20, bool)), "shape of one cue"),
        (lambda: hopfield.trace(hopfield.store(PATTERNS), PATTERNS), "one cue"),
        (lambda: hopfield.corrupt(KEY, PATTERNS, 25), "25% is 0.25"),
    ],
)
def test_bad_input_is_refused_with_the_fix(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_asymmetry_from_rounding_is_accepted():
    w = np.float32([[1e-9, 0.3], [0.3000001, 0]])
    found = np.asarray(hopfield.weights(hopfield.from_weights(w)))
    np.testing.assert_allclose(found, [[0, 0.3], [0.3, 0]], rtol=1e-6)
    np.testing.assert_array_equal(found, found.T)


def test_what_cannot_fit_in_memory_is_refused_with_its_size():
    net = hopfield.store(np.ones((1, 10**6), np.int8))
    with pytest.raises(MemoryError, match=r"about 8,000\.0 GB"):
        hopfield.weights(net)
    with pytest.raises(MemoryError, match=r"about 40,000\.0 GB"):
        hopfield.recall(net, np.broadcast_to(np.int8(1), (10**7, 10**6)))
