"""A network learns through fixed random feedback, by aligning to it (Lillicrap et al. 2016)."""

import jax
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure

import jnn
from experiments.lab import Lab


class RandomFeedback(jnn.Layer):
    """A dense layer that passes δ back through a fixed random B, in place of Wᵀ."""

    features: int
    surrogate = True
    fixed = ("feedback",)

    def init(self, key: Array, x: Array) -> dict:
        w, b = jax.random.normal(key, (2, x.shape[-1], self.features)) / x.shape[-1] ** 0.5
        return {"kernel": w, "feedback": b}

    def forward(self, params: dict, x: Array, context: jnn.Context) -> tuple[Array, Array]:
        return x @ params["kernel"], x

    def backward(self, params: dict, x: Array, delta: Array) -> tuple[dict, Array]:
        gradients = {"kernel": x.T @ delta, "feedback": 0 * params["feedback"]}
        return gradients, delta @ params["feedback"].T


MODEL = jnn.Sequential(
    RandomFeedback(128), jnn.Tanh(), RandomFeedback(64), jnn.Tanh(), RandomFeedback(10)
)
LOSS = jnn.losses.softmax_cross_entropy


def run(lab: Lab) -> Figure:
    (x, y), (test_x, test_y) = lab.images("train"), lab.images("test")
    x, test_x = (a.reshape(len(a), -1) - x.mean(0).ravel() for a in (x, test_x))
    epochs, optimizer = lab.setting("epochs", 10, 60), optax.sgd(0.01, momentum=0.9)
    figure, (accuracy, angles) = jnn.plot.figure(2)

    def aligned(params: dict) -> Array:
        return jnn.alignment(MODEL, LOSS, params, x[:1000], y[:1000]).angles

    # The same model by both methods: autodiff ignores the backward, and so is plain backprop.
    reached, seen = {}, [aligned(MODEL.init(lab.key, x[:1]))]
    for name, method, callback in (
        ("backprop", "autodiff", None),
        ("feedback alignment", "manual", lambda run: seen.append(aligned(run.params))),
    ):
        run = jnn.fit(
            MODEL, LOSS, optimizer, x, y, key=lab.key, epochs=epochs, method=method,
            validation=(test_x, test_y), metrics=["accuracy"], callback=callback,
        )  # fmt: skip
        reached[name] = run.history["val_accuracy"]
        lab.record(name, epoch=np.arange(1, epochs + 1), accuracy=reached[name])
        accuracy.plot(
            np.arange(1, epochs + 1), reached[name], "--" if callback else "-", label=name
        )
    lab.expect_at_least(
        "test accuracy, against backprop's",
        reached["backprop"][-1],
        reached["feedback alignment"][-1],
        less=0.05,
    )

    degrees = np.array(seen)
    lab.expect(
        "first layer's angle to the true gradient, at the start", 90, degrees[0, 0], within=20
    )
    lab.expect_at_most("the hidden layers' largest angle at the end", 80, degrees[-1, :2].max())
    for layer, line in enumerate(degrees.T):
        lab.record(f"layer {layer + 1}", epoch=np.arange(epochs + 1), degrees=line)
        angles.plot(line, marker=jnn.plot.MARKERS[layer], ms=4, label=f"layer {layer + 1}")
    accuracy.set(xlabel="epoch", ylabel="test accuracy")
    angles.set(xlabel="epoch", ylabel="angle to the true gradient, degrees")
    accuracy.legend(frameon=False)
    angles.legend(frameon=False)
    return figure
