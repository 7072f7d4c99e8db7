"""Well-known models, and a summary of any."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jnn.core.checks import require_count
from jnn.core.tables import Table
from jnn.layers.activations import GELU, LeakyReLU, ReLU, activation_layer
from jnn.layers.attention import Attention
from jnn.layers.base import Layer, require_layer
from jnn.layers.containers import Residual, Sequential
from jnn.layers.context import SHAPES_ONLY
from jnn.layers.convolution import Conv
from jnn.layers.dense import Dense, Embedding
from jnn.layers.dropout import Dropout
from jnn.layers.initializers import Initializer
from jnn.layers.normalization import BatchNorm, LayerNorm, LocalResponseNorm
from jnn.layers.pooling import Flatten, GlobalAvgPool, MaxPool
from jnn.layers.positions import PositionalEmbedding
from jnn.layers.statistics import statistics_mask
from jnn.layers.watching import Log, watched


def mlp(
    widths: Sequence[int],
    activation: str | Layer = "relu",
    output: str | Layer | None = None,
    initializer: Initializer | None = None,
) -> Sequential:
    """A multilayer perceptron (Rumelhart, Hinton and Williams 1986).

    Args:
        widths: Of the dense layers after the input. The last is the output's.
        activation: Between them: a layer, or a name such as `"tanh"`.
        output: After the last, if anything.
        initializer: By default He's before a ReLU or its kin, and LeCun's elsewhere.

    Returns:
        A model from (batch, ..., inputs) to (batch, ..., `widths[-1]`).

    >>> mlp([16, 3], "tanh")
    Sequential(Dense(16), Tanh(), Dense(3))
    """
    if np.ndim(widths) != 1 or not len(widths):
        raise ValueError(
            f"widths must list the layers after the input, like [64, 10], not {widths}"
        )
    between = activation_layer(activation)
    followers = [[between]] * (len(widths) - 1) + [[activation_layer(output)] if output else []]
    layers: list[Layer] = []
    for width, after in zip(widths, followers, strict=True):
        rectified = any(isinstance(layer, ReLU | LeakyReLU | GELU) for layer in after)
        default = "he" if rectified else "lecun"
        layers += [Dense(width, initializer=initializer or default), *after]
    return Sequential(*layers)


def autoencoder(
    inputs: int,
    widths: Sequence[int],
    activation: str | Layer = "relu",
    output: str | Layer | None = None,
) -> Sequential:
    """An encoder down to a linear code, and its mirror image (Hinton and Salakhutdinov 2006).

    Args:
        inputs: The width of the input, and so of the output.
        widths: Of the encoder's layers. The last is the code's.
        activation: Between the layers.
        output: After the decoder's last layer, if anything.

    Returns:
        A model whose two halves are its `layers`, with parameters `00_sequential` and
        `01_sequential`.

    >>> autoencoder(64, [8], output="sigmoid").layers
    (Sequential(Dense(8)), Sequential(Dense(64), Sigmoid()))
    """
    encoder = mlp(widths, activation)
    return Sequential(encoder, mlp([*widths[-2::-1], inputs], activation, output))


def lenet5(classes: int = 10, activation: str | Layer = "tanh") -> Sequential:
    """LeNet-5 (LeCun et al. 1998) as it is used today, for images of shape (28, 28, 1).

    It has max pooling, a fully connected second convolution and a linear output.

    Args:
        classes: The number of logits.
        activation: After each convolution and hidden layer.

    Returns:
        A model from (batch, 28, 28, 1) to (batch, classes).

    >>> summary(lenet5(), np.ones((1, 28, 28, 1))).notes
    ['61,706 parameters']
    """
    require_count("classes", classes)
    g = activation_layer(activation)
    features = [Conv(6, 5), g, MaxPool(2), Conv(16, 5, padding="valid"), g, MaxPool(2)]
    return Sequential(*features, Flatten(), *mlp([120, 84, classes], g).layers)


def alexnet(classes: int = 1000) -> Sequential:
    """AlexNet (Krizhevsky, Sutskever and Hinton 2012), for images of shape (227, 227, 3).

    This is the original, whose two groups ran on two GPUs.

    Args:
        classes: The number of logits.

    Returns:
        A model from (batch, 227, 227, 3) to (batch, classes).

    >>> alexnet().layers[-1]
    Dense(1000)
    """
    require_count("classes", classes)

    def conv(features: int, size: int, **options: Any) -> list[Layer]:
        return [Conv(features, size, initializer="he", **options), ReLU()]

    pool = MaxPool(3, stride=2)
    hidden = [Dense(4096, initializer="he"), ReLU(), Dropout(0.5)]
    return Sequential(
        *(*conv(96, 11, stride=4, padding="valid"), LocalResponseNorm(), pool),
        *(*conv(256, 5, groups=2), LocalResponseNorm(), pool),
        *(*conv(384, 3), *conv(384, 3, groups=2), *conv(256, 3, groups=2), pool),
        *(Flatten(), *hidden, *hidden, Dense(classes)),
    )


def resnet(depth: int = 20, classes: int = 10, width: int = 16) -> Sequential:
    """The residual network for small images of He, Zhang, Ren and Sun (2016).

    A convolution is followed by three stages of blocks, relu(x + F(x)), where F is two 3×3
    convolutions with `BatchNorm`. The later two stages halve the image and double the channels,
    and there the shortcut is a 1×1 convolution (the paper's option B).

    Args:
        depth: 6n + 2 for n blocks a stage: 8, 14, 20, 32, 44, 56 or 110.
        classes: The number of logits.
        width: The channels of the first stage.

    Returns:
        A model from (batch, height, width, channels), of any size, to (batch, classes).

    >>> summary(resnet(20), np.ones((1, 32, 32, 3))).notes
    ['272,474 parameters, and 1,568 running statistics']
    """
    for name, value in {"depth": depth, "classes": classes, "width": width}.items():
        require_count(name, value)
    if depth < 8 or depth % 6 != 2:
        raise ValueError(f"depth must be 6n + 2, such as 8, 14, 20, 32 or 56, not {depth}")

    def conv(features: int, size: int, stride: int = 1) -> list[Layer]:
        return [Conv(features, size, stride, use_bias=False, initializer="he"), BatchNorm()]

    layers = [*conv(width, 3), ReLU()]
    for stage in range(3):
        features = width * 2**stage
        for block in range(depth // 6):
            stride = 2 if stage and not block else 1
            body = Sequential(*conv(features, 3, stride), ReLU(), *conv(features, 3))
            shortcut = [Sequential(*conv(features, 1, stride))] if stride > 1 else []
            layers += [Residual(body, *shortcut), ReLU()]
    return Sequential(*layers, GlobalAvgPool(), Dense(classes))


def transformer(
    vocabulary: int,
    features: int = 128,
    depth: int = 4,
    heads: int = 4,
    length: int = 256,
    hidden: int | None = None,
    dropout: float = 0.0,
) -> Sequential:
    """A causal transformer (Vaswani et al. 2017), laid out as GPT-2 is (Radford et al. 2019).

    Each block is x + attention(norm(x)), and then x + mlp(norm(x)). Positions are learned, and
    the output has a kernel of its own. Train it with `losses.token_cross_entropy`, on targets that
    are its inputs one step on, and sample from it with `generate`.

    Args:
        vocabulary: The number of different tokens.
        features: The width of a token's vector.
        depth: The number of blocks.
        heads: Of each attention layer. They must divide `features`.
        length: The most tokens in a sequence.
        hidden: The width within each block's MLP; by default 4 · features.
        dropout: The rate after the embeddings, each attention layer and each MLP.

    Returns:
        A model from tokens of (batch, time) to logits of (batch, time, vocabulary) for each next
        token.

    >>> summary(transformer(65), np.zeros((1, 256), int)).notes
    ['842,817 parameters']
    """
    hidden = 4 * features if hidden is None else hidden
    sizes = {"features": features, "depth": depth, "heads": heads, "hidden": hidden}
    for name, value in sizes.items():
        require_count(name, value)
    if features % heads:
        raise ValueError(f"heads={heads} must divide features={features}")
    # Dropout stands there at a rate of 0 too, so that the parameters' names do not depend on it.
    drop = Dropout(dropout)
    attention = Sequential(LayerNorm(), Attention(heads, causal=True), drop)
    feedforward = Sequential(LayerNorm(), Dense(hidden), GELU(), Dense(features), drop)
    return Sequential(
        *(Embedding(vocabulary, features), PositionalEmbedding(length), drop),
        *[Residual(attention), Residual(feedforward)] * depth,
        *(LayerNorm(), Dense(vocabulary)),
    )


def summary(model: Layer, x: PyTree) -> Table:
    """Each layer's output shape and number of parameters. Nothing is computed.

    Args:
        model: Any layer.
        x: A batch of inputs.

    Returns:
        A table, with the totals in its `notes`.

    >>> summary(mlp([8, 2], "tanh"), np.ones((32, 4)))
    path      layer     output   parameters
    --------  --------  -------  ----------
    00_dense  Dense(8)  (32, 8)  40
    01_tanh   Tanh()    (32, 8)  0
    02_dense  Dense(2)  (32, 2)  18
    <BLANKLINE>
    58 parameters
    """
    require_layer("model", model)
    params = jax.eval_shape(model.init, jax.random.key(0), x)
    log = Log()
    jax.eval_shape(lambda p, x: watched(model, log).forward(p, x, SHAPES_ONLY)[0], params, x)
    rows = [
        [v.path, repr(v.layer), str(jax.tree.map(np.shape, v.output)), f"{_count(v.params):,}"]
        for v in log.forward
        if v.is_innermost
    ]
    trainable = jax.tree.map(lambda p, free: p if free else None, params, model.trainable(params))
    fixed = _count(params) - _count(trainable)
    total = f"{_count(params):,} parameters" + (f", {fixed:,} of them fixed" if fixed else "")
    if statistics := _count(params, statistics=True):
        total += f", and {statistics:,} running statistics"
    return Table(["path", "layer", "output", "parameters"], rows, [total])


def _count(params: Any, statistics: bool = False) -> int:
    kinds = zip(*map(jax.tree.leaves, (params, statistics_mask(params))), strict=True)
    return sum(leaf.size for leaf, is_statistic in kinds if is_statistic == statistics)
