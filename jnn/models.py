"""Well-known models, and a summary of any."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jnn.core.checks import require_count
from jnn.core.tables import Table
from jnn.layers.activations import GELU, LeakyReLU, ReLU, activation_layer
from jnn.layers.base import Layer, require_layer
from jnn.layers.containers import Sequential
from jnn.layers.context import SHAPES_ONLY
from jnn.layers.convolution import Conv
from jnn.layers.dense import Dense
from jnn.layers.initializers import Initializer
from jnn.layers.pooling import Flatten, MaxPool
from jnn.layers.regularizers import Dropout, LocalResponseNorm
from jnn.layers.watching import Log, watched


def mlp(
    widths: Sequence[int],
    activation: str | Layer = "relu",
    output: str | Layer | None = None,
    initializer: Initializer | None = None,
) -> Sequential:
    """Dense layers of these `widths`, with `activation` between them and `output` after the last.

    By default a kernel before a ReLU or its kin starts as He's, and any other as LeCun's.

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
    """An encoder of these `widths` down to a linear code, and its mirror image back to `inputs`.

    The two halves are `model.layers`, with parameters `00_sequential` and `01_sequential`.
    """
    encoder = mlp(widths, activation)
    return Sequential(encoder, mlp([*widths[-2::-1], inputs], activation, output))


def lenet5(classes: int = 10, activation: str | Layer = "tanh") -> Sequential:
    """LeNet-5 (LeCun et al. 1998) as it is used today, for images of shape (28, 28, 1).

    It has max pooling, a fully connected second convolution and a linear output.
    """
    require_count("classes", classes)
    g = activation_layer(activation)
    features = [Conv(6, 5), g, MaxPool(2), Conv(16, 5, padding="valid"), g, MaxPool(2)]
    return Sequential(*features, Flatten(), *mlp([120, 84, classes], g).layers)


def alexnet(classes: int = 1000) -> Sequential:
    """AlexNet (Krizhevsky, Sutskever and Hinton 2012), for images of shape (227, 227, 3).

    This is the original, whose two groups ran on two GPUs.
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


def summary(model: Layer, x: Any) -> Table:
    """Each layer's output shape and number of parameters for the batch `x`. Nothing is computed.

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
    return Table(["path", "layer", "output", "parameters"], rows, [total])


def _count(params: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))
