import jax
import numpy as np
import pytest

from jnn.core.randomness import permutation


def draw(count, size):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.jit(jax.vmap(lambda key: permutation(key, size)))(keys))


@pytest.mark.parametrize("size", [1, 2, 1009])
def test_each_item_appears_once(size):
    assert (np.sort(draw(5, size)) == np.arange(size)).all()


def test_all_orders_of_four_are_equally_likely():
    _, counts = np.unique(draw(48_000, 4), axis=0, return_counts=True)
    np.testing.assert_allclose(counts, np.full(24, 2000), rtol=0.09)


def test_neighbours_part():
    gaps = np.diff(draw(1, 60_000)[0])
    assert abs(gaps).mean() == pytest.approx(20_000, rel=0.02)
    assert np.bincount(abs(gaps)).max() < 20
