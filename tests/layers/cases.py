"""An example of every layer and loss, with the ties and zeros that real images have."""

import jax
import numpy as np

import jnn
from jnn.layers.function import Lambda
from jnn.layers.normalization import BatchNorm
from jnn.layers.pooling import GlobalAvgPool
from jnn.layers.positions import PositionalEmbedding, SinusoidalEmbedding
from jnn.layers.recurrent import GRU
from jnn.layers.statistics import statistics_mask

rng = np.random.default_rng(0)
VECTORS = rng.normal(size=(5, 6)).round(0) / 2
IMAGES = np.kron(rng.integers(3, size=(2, 4, 3, 4)) // 2, np.ones((1, 2, 3, 1)))[:, :7]
IMAGES[1] += rng.normal(size=IMAGES.shape[1:])
SEQUENCES = rng.normal(size=(3, 5, 6))
INDICES = rng.integers(4, size=(3, 5))
LONG = np.random.default_rng(1).normal(size=(1, 257, 2))
"""Enough steps for causal attention to go in blocks."""
PLAIN = jnn.Context()
PADDED = jnn.Context(mask=np.arange(5)[None] < np.array([[5], [2], [0]]))
GRAPH = jnn.Context(edges=np.array([[0, 1], [1, 0], [1, 2], [3, 3], [2, 0]]))
TRAINING = jnn.Context(key=jax.random.key(0))

LAYERS = [
    *[(g(), VECTORS, PLAIN) for g in (jnn.Identity, jnn.Sigmoid, jnn.Tanh, jnn.ReLU, jnn.GELU)],
    (jnn.LeakyReLU(0.2), VECTORS, PLAIN),
    (jnn.Sign(), VECTORS, PLAIN),
    (jnn.Softmax(), SEQUENCES, PLAIN),
    (jnn.Dense(3), SEQUENCES, PLAIN),
    (jnn.Dense(3, use_bias=False), VECTORS, PLAIN),
    (jnn.RadialBasis(3), SEQUENCES, PLAIN),
    (jnn.Embedding(5, 3), INDICES, PLAIN),
    (jnn.Equilibrium([4, 3, 2], gain=0.7, tolerance=1e-14), SEQUENCES, PLAIN),
    (jnn.Conv(3, 3), IMAGES, PLAIN),
    (jnn.Conv(40, (2, 5)), IMAGES, PLAIN),
    (jnn.Conv(97, (3, 1), padding=(0, 2)), IMAGES, PLAIN),
    (jnn.Conv(6, (2, 4), stride=(3, 2), groups=2), IMAGES, PLAIN),
    (jnn.Conv(4, 2, stride=4, padding=(3, 1), groups=4), IMAGES, PLAIN),
    (jnn.Conv(2, 3, stride=2, padding="valid", use_bias=False), IMAGES[..., :1], PLAIN),
    *[
        (pool(*settings), IMAGES, PLAIN)
        for pool in (jnn.MaxPool, jnn.AvgPool)
        for settings in [(2,), (3, 2), ((2, 3), 1, "same"), (2, 3, 1), (2, 2, "same")]
    ],
    (jnn.MaxPool((5, 6), (4, 5), "same"), IMAGES, PLAIN),
    (GlobalAvgPool(), IMAGES, PLAIN),
    (GlobalAvgPool(), SEQUENCES, PADDED),
    (Lambda(lambda x: x**3, lambda x, delta: 3 * x**2 * delta), VECTORS, PLAIN),
    (PositionalEmbedding(7), SEQUENCES, PLAIN),
    (PositionalEmbedding(5), SEQUENCES, PADDED),
    (SinusoidalEmbedding(), SEQUENCES, PADDED),
    (jnn.Flatten(), IMAGES, PLAIN),
    (jnn.Dropout(0.3), VECTORS, TRAINING),
    (jnn.Dropout(0.3), VECTORS, PLAIN),
    (jnn.LocalResponseNorm(3, alpha=0.5), IMAGES, PLAIN),
    (jnn.LayerNorm(), SEQUENCES, PLAIN),
    (BatchNorm(), VECTORS, PLAIN),
    (BatchNorm(), IMAGES, TRAINING),
    (BatchNorm(), SEQUENCES, jnn.Context(mask=PADDED.mask, batch_statistics=True)),
    (jnn.RNN(4), SEQUENCES, PLAIN),
    (jnn.RNN(4, last_only=True), SEQUENCES, PADDED),
    (jnn.LSTM(4), SEQUENCES, PADDED),
    (jnn.LSTM(4, last_only=True), SEQUENCES, PLAIN),
    (GRU(4), SEQUENCES, PADDED),
    (GRU(4, last_only=True), SEQUENCES, PLAIN),
    (jnn.GraphConv(3), VECTORS, GRAPH),
    (jnn.GraphConv(3), SEQUENCES, GRAPH),
    (jnn.Attention(2), SEQUENCES, PLAIN),
    (jnn.Attention(4, causal=True, head_features=2), SEQUENCES, PADDED),
    (jnn.Attention(1, causal=True), LONG, jnn.Context(mask=LONG[..., 0] > -1)),
    (jnn.HopfieldLookup(4), SEQUENCES, PLAIN),
    (jnn.Residual(jnn.mlp([4, 6], "tanh")), VECTORS, PLAIN),
    (jnn.Residual(jnn.Dense(2), shortcut=jnn.Dense(2)), VECTORS, PLAIN),
    (jnn.Frozen(jnn.Dense(2)), VECTORS, PLAIN),
    (jnn.Sequential(jnn.Embedding(5, 3), jnn.Dropout(0.5), jnn.Dense(2)), INDICES, TRAINING),
]

ORDINARY_CONVOLUTIONS = [
    jnn.Conv(3, 3),
    jnn.Conv(2, (2, 5), padding=(0, 2)),
    jnn.Conv(6, (2, 4), stride=(3, 2), groups=2),
]
"""On a CPU these go as a matrix product or group by group, and elsewhere as one convolution."""

LOGITS = np.concatenate([VECTORS[:, :3] * 2, [[1e4, -1e4, 0], [-1e4, 1e4, 1e4]]])
LABELS = np.array([0, 1, 2, 2, 1, 1, 0])
LOSSES = [
    (jnn.losses.squared_error, LOGITS, LOGITS[::-1]),
    (jnn.losses.squared_error, LOGITS[:, :1], LOGITS[:, 1]),
    (jnn.losses.softmax_cross_entropy, LOGITS, LABELS),
    (jnn.losses.softmax_cross_entropy, LOGITS, rng.dirichlet(np.ones(3), 7)),
    (jnn.losses.softmax_cross_entropy, SEQUENCES, INDICES),
    (jnn.losses.token_cross_entropy, LOGITS, LABELS),
    (jnn.losses.TokenCrossEntropy(-1), SEQUENCES, np.where(np.eye(3, 5), -1, INDICES)),
    (jnn.losses.sigmoid_cross_entropy, LOGITS, LABELS),
    (jnn.losses.sigmoid_cross_entropy, LOGITS[:, :1], LABELS % 2),
    (jnn.losses.hinge, LOGITS, LABELS),
    (jnn.losses.hinge, LOGITS[:, 0], LABELS[:, None] % 2),
    (jnn.losses.perceptron, LOGITS[:, :1], 1 - LABELS % 2 * 2),
]


def drawn_params(layer, x):
    """In float64, and away from the zeros at which a wrong bias term could hide."""
    noise = np.random.default_rng(1)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    drawn = jax.tree.map(lambda leaf: noise.normal(size=leaf.shape) / 2, shapes)
    return jax.tree.map(lambda a, held: abs(a) if held else a, drawn, statistics_mask(drawn))
