"""Forward passes against Flax, or against NumPy where Flax has no such layer."""

import jax
import numpy as np
import pytest
import scipy.spatial
import scipy.special
from flax import linen, nnx

import jnn
from jnn.layers.function import Lambda
from jnn.layers.pooling import GlobalAvgPool
from jnn.layers.positions import PositionalEmbedding, SinusoidalEmbedding
from jnn.layers.recurrent import GRU
from tests.layers.cases import (
    GRAPH,
    IMAGES,
    INDICES,
    LAYERS,
    LONG,
    PADDED,
    SEQUENCES,
    TRAINING,
    VECTORS,
    drawn_params,
)


def assert_computes(layer, x, oracle, context=None):
    params = drawn_params(layer, x)
    with jax.numpy_rank_promotion("allow"):
        expected = oracle(params)
    np.testing.assert_allclose(layer.apply(params, x, context), expected, rtol=2e-5, atol=2e-5)


def two(setting):
    return setting if isinstance(setting, tuple) else (setting, setting)


def padding_of(layer):
    if isinstance(layer.padding, str):
        return layer.padding.upper()
    return tuple((pixels, pixels) for pixels in two(layer.padding))


@pytest.mark.parametrize(
    ("layer", "twin", "x"),
    [
        (jnn.Dense(3), linen.Dense(3), SEQUENCES),
        (jnn.Embedding(5, 3), linen.Embed(5, 3), INDICES),
        (jnn.LayerNorm(), linen.LayerNorm(), SEQUENCES),
        (jnn.Attention(2), linen.MultiHeadDotProductAttention(2), SEQUENCES),
        *[
            (
                c,
                linen.Conv(
                    c.features, two(c.size), c.stride, padding_of(c), 1, 1, c.groups, c.use_bias
                ),
                x,
            )
            for c, x, _ in LAYERS
            if isinstance(c, jnn.Conv)
        ],
    ],
)
def test_flax_computes_the_same_from_the_same_parameters(layer, twin, x):
    assert_computes(layer, x, lambda params: twin.apply({"params": params}, x))


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (jnn.Sigmoid(), scipy.special.expit),
        (jnn.Tanh(), np.tanh),
        (jnn.ReLU(), lambda z: np.maximum(z, 0)),
        (jnn.LeakyReLU(), linen.leaky_relu),
        (jnn.GELU(), linen.gelu),
        (jnn.Softmax(), lambda z: scipy.special.softmax(z, -1)),
        (jnn.Sign(), lambda z: np.where(z < 0, -1, 1)),
    ],
)
def test_activations(layer, function):
    assert_computes(layer, VECTORS, lambda _: function(VECTORS))


@pytest.mark.parametrize(
    "layer", [c[0] for c in LAYERS if isinstance(c[0], jnn.MaxPool | jnn.AvgPool)]
)
def test_pooling(layer):
    pool = linen.max_pool if isinstance(layer, jnn.MaxPool) else linen.avg_pool
    settings = two(layer.size), two(layer.stride or layer.size), padding_of(layer)
    assert_computes(layer, IMAGES - 1, lambda _: pool(IMAGES - 1, *settings))


def test_causal_attention_with_padding():
    allowed = PADDED.mask[:, None, None, :] & np.tri(5, dtype=bool)
    twin = linen.MultiHeadDotProductAttention(2)

    def oracle(params):
        return twin.apply({"params": params}, SEQUENCES, mask=allowed)

    assert_computes(jnn.Attention(2, causal=True), SEQUENCES, oracle, PADDED)


def test_causal_attention_in_blocks():
    twin, earlier = linen.MultiHeadDotProductAttention(1), np.tri(257, dtype=bool)

    def oracle(params):
        return jax.jit(twin.apply)({"params": params}, LONG, mask=earlier)

    assert_computes(jnn.Attention(1, causal=True), LONG, oracle)


def test_rnn():
    def oracle(params):
        cell = {"i": params["dense_i"], "h": params["dense_h"]}
        return linen.RNN(linen.SimpleCell(4)).apply({"params": {"cell": cell}}, SEQUENCES)

    assert_computes(jnn.RNN(4), SEQUENCES, oracle)


def test_lstm():
    def oracle(params):
        cell = {}
        for n, gate in enumerate("ifgo"):
            own = jax.tree.map(lambda a, n=n: a[..., 4 * n : 4 * n + 4], params)
            cell[f"i{gate}"] = {"kernel": own["dense_i"]["kernel"]}
            cell[f"h{gate}"] = own["dense_h"] | {"bias": own["dense_i"]["bias"]}
        return linen.RNN(linen.LSTMCell(4)).apply({"params": {"cell": cell}}, SEQUENCES)

    assert_computes(jnn.LSTM(4), SEQUENCES, oracle)


def test_gru():
    def oracle(params):
        cell = nnx.eval_shape(lambda: nnx.GRUCell(6, 4, rngs=nnx.Rngs(0)))
        nnx.update(cell, jax.device_put(params))
        steps = jax.lax.scan(cell.__call__, np.zeros((3, 4)), SEQUENCES.swapaxes(0, 1))[1]
        return steps.swapaxes(0, 1)

    assert_computes(GRU(4), SEQUENCES, oracle)


def test_global_average_pooling():
    assert_computes(GlobalAvgPool(), IMAGES, lambda _: IMAGES.mean((1, 2)))
    expected = [SEQUENCES[0].mean(0), SEQUENCES[1, :2].mean(0), np.zeros(6)]
    np.testing.assert_allclose(GlobalAvgPool().apply({}, SEQUENCES, PADDED), expected, atol=1e-6)


def test_positions():
    assert_computes(PositionalEmbedding(9), SEQUENCES, lambda p: SEQUENCES + p["embedding"][:5])
    angles = np.arange(5)[:, None] / 100 ** (np.array([0, 2, 4]) / 6)
    waves = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(5, 6)
    assert_computes(SinusoidalEmbedding(100), SEQUENCES, lambda _: SEQUENCES + waves)


def test_a_plain_function_is_differentiated_unless_it_has_a_pullback():
    def gradient(layer, method):
        model, params = jnn.Sequential(jnn.Dense(1, False), layer), {"kernel": np.full((1, 1), 2.0)}
        problem = model, jnn.losses.squared_error, {"00_dense": params}, [[1.0]], [[0.0]]
        return jnn.value_and_grad(*problem, method)[1]["00_dense"]["kernel"].item(), problem

    plain, wrong = Lambda(lambda x: x**2), Lambda(lambda x: x**2, lambda x, delta: x * delta)
    assert [gradient(layer, "auto")[0] for layer in (plain, wrong)] == [16, 8]
    assert jnn.check_backprop(*gradient(plain, "auto")[1]).without_backward == ("Lambda",)
    assert jnn.check_backprop(*gradient(wrong, "auto")[1]).culprit == "01_lambda"
    with pytest.raises(NotImplementedError, match="pullback="):
        gradient(plain, "manual")


def test_padding_does_not_reach_the_last_state():
    layer = jnn.LSTM(4, last_only=True)
    params = drawn_params(layer, SEQUENCES)
    padded = layer.apply(params, SEQUENCES, PADDED)[1]
    np.testing.assert_allclose(padded, layer.apply(params, SEQUENCES[1:2, :2])[0], atol=1e-6)


def test_graph_convolution_ignores_direction_repeats_and_loops():
    a = np.eye(5)
    a[:3, :3] = 1
    normal = a / np.sqrt(np.outer(a.sum(0), a.sum(0)))
    assert_computes(
        jnn.GraphConv(3), VECTORS, lambda p: normal @ VECTORS @ p["kernel"] + p["bias"], GRAPH
    )


def test_radial_basis():
    def oracle(params):
        squares = scipy.spatial.distance.cdist(VECTORS, params["centres"], "sqeuclidean")
        return np.exp(-np.exp(params["log_width"]) * squares)

    assert_computes(jnn.RadialBasis(3), VECTORS, oracle)


def test_hopfield_lookup():
    def oracle(params):
        return scipy.special.softmax(2 * VECTORS @ params["patterns"].T, 1) @ params["patterns"]

    assert_computes(jnn.HopfieldLookup(4, beta=2), VECTORS, oracle)


def test_local_response_normalisation():
    sums = np.stack([(IMAGES[..., max(0, c - 1) : c + 2] ** 2).sum(-1) for c in range(4)], -1)
    assert_computes(
        jnn.LocalResponseNorm(3, 0.5), IMAGES, lambda _: IMAGES / (2 + 0.5 * sums) ** 0.75
    )


def test_each_dropout_layer_draws_its_own_mask():
    model, ones = jnn.Sequential(jnn.Dropout(0.5), jnn.Dropout(0.2)), np.ones((200, 200))
    thinned = np.asarray(model.apply({}, ones, TRAINING))
    assert set(np.unique(thinned)) == {0, 2.5}
    assert (thinned > 0).mean() == pytest.approx(0.4, abs=0.01)
    np.testing.assert_array_equal(model.apply({}, ones), ones)


@pytest.mark.parametrize("bad", [-1, 300])
def test_a_bad_index_under_jit_gives_nan_in_the_output_and_both_gradients(bad):
    layer, params = jnn.Embedding(300, 2), {"embedding": np.ones((300, 2), jax.numpy.bfloat16)}

    @jax.jit
    def passes(x):
        y, pull_back = jax.vjp(lambda params: layer.apply(params, x), params)
        delta = jax.numpy.ones_like(y)
        return y, pull_back(delta)[0], layer.backward(params, x, delta)[0]

    y, *gradients = passes(np.array([[7, bad]]))
    assert y.dtype == jax.numpy.bfloat16
    assert np.isnan(y[0, :, 0]).tolist() == [False, True]
    assert all(np.isnan(each["embedding"]).any() for each in gradients)
    assert not np.isnan(passes(np.uint8([[7, 255]]))[0]).any()
