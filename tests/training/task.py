import jax
import numpy as np
import optax

import jnn

X, Y = jnn.data.blobs(50, spread=0.6)
MODEL, LOSS = jnn.mlp([8, 3], "tanh"), jnn.losses.softmax_cross_entropy
ADAM, KEY = optax.adam(0.02), jax.random.key(0)


def fit(x=X, y=Y, model=MODEL, loss=LOSS, optimizer=ADAM, **options):
    defaults = {"key": KEY} | ({} if y is None else {"batch_size": 16})
    return jnn.fit(model, loss, optimizer, x, y, **defaults | options)


def assert_close(a, b, tolerance=1e-5):
    def close(x, y):
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)

    jax.tree.map(close, a, b)
