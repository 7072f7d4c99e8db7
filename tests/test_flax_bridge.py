import jax
import numpy as np
import optax
import pytest
from flax import nnx

import jnn

X, Y = np.random.default_rng(0).normal(size=(2, 8, 3)).astype(np.float32)
LOSS = jnn.losses.squared_error


def network(rngs):
    return nnx.Sequential(nnx.Linear(3, 5, rngs=rngs), nnx.relu, nnx.Linear(5, 3, rngs=rngs))


def test_a_jnn_model_trains_in_flax():
    model = jnn.Sequential(jnn.Frozen(jnn.Dense(4)), jnn.Tanh(), jnn.Dense(3))
    params = model.init(jax.random.key(0), X)
    module = jnn.to_flax(model, params)
    optimizer = nnx.Optimizer(module, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(module, optimizer):
        optimizer.update(module, nnx.grad(lambda m: LOSS(m(X), Y))(module))

    step(module, optimizer)
    _, grads = jnn.value_and_grad(model, LOSS, params, X, Y, "manual")
    expected = jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), module.params, expected)


def test_a_flax_module_has_flaxs_gradients_and_no_manual_ones():
    module = network(nnx.Rngs(0))
    model, params = jnn.from_flax(module)
    value, grads = jnn.value_and_grad(model, LOSS, params, X, Y, method="auto")
    with jax.numpy_rank_promotion("allow"):
        expected, flax_grads = nnx.value_and_grad(lambda m: LOSS(m(X), Y))(module)
    assert value == pytest.approx(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (grads, flax_grads)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    with pytest.raises(NotImplementedError, match="no hand-written backward"):
        jnn.value_and_grad(model, LOSS, params, X, Y, method="manual")


def test_with_a_builder_it_draws_new_parameters():
    model, _ = jnn.from_flax(network)
    a, b = (jnn.Sequential(model).init(jax.random.key(seed), X) for seed in (1, 2))
    assert (jax.tree.leaves(a)[1] != jax.tree.leaves(b)[1]).all()


@pytest.mark.parametrize(
    "build", [lambda r: nnx.BatchNorm(3, rngs=r), lambda r: nnx.Dropout(0.5, rngs=r)]
)
def test_state_is_refused(build):
    with pytest.raises(ValueError, match="cannot carry"):
        jnn.from_flax(build)
