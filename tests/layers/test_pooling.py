"""Max pooling has a derivative rule of its own, so here JAX differentiates the definition."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jnn


def window_by_window(size, stride, padding, x):
    x = jnp.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)), constant_values=-np.inf)
    rows, columns = (
        np.arange(0, n - size + 1, stride)[:, None] + np.arange(size) for n in x.shape[1:3]
    )
    return x[:, rows[:, None, :, None], columns[None, :, None, :]].max((3, 4))


def derivatives(pool, x, direction):
    gradient = jax.value_and_grad(lambda x: jnp.sin(pool(x)).sum())
    return jax.jvp(pool, (x,), (direction,)), jax.jvp(gradient, (x,), (direction,))


@pytest.mark.parametrize("settings", [(2, 2, 0), (3, 2, 1), (2, 3, 1), (6, 5, 2)])
def test_ties_share_the_derivative_as_in_jnp_max(settings):
    rng = np.random.default_rng(0)
    x, direction = rng.integers(-2, 2, (2, 8, 9, 3)), rng.normal(size=(2, 8, 9, 3))
    found, expected = (
        jax.jit(partial(derivatives, pool))(np.float32(x), np.float32(direction))
        for pool in (
            partial(jnn.MaxPool(*settings).apply, {}),
            partial(window_by_window, *settings),
        )
    )
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4, strict=True)


def test_a_nan_reaches_the_output_and_the_gradient():
    x = np.float32([1, np.nan, 3, 2]).reshape(1, 2, 2, 1)
    y, saved = jnn.MaxPool(2).forward({}, x, jnn.Context())
    assert np.isnan(y).all()
    assert not np.isfinite(jnn.MaxPool(2).backward({}, saved, np.ones_like(y))[1]).any()
    assert not np.isfinite(jax.grad(lambda x: jnn.MaxPool(2).apply({}, x).sum())(x)).any()
