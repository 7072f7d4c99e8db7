"""An object of every storable type, and what public calls make of it.

`format-1/` holds these as the first release wrote them, each with that release's results:

    cd <a checkout of ad119b2> && PYTHONPATH=. python <this file> <the folder>
"""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import scipy.sparse

import jnn
from jnn import classic, hopfield

rng = np.random.default_rng(0)
KEY = jax.random.key(0)
PATTERNS = rng.choice([-1, 1], (3, 4, 9))
CUES = np.concatenate([PATTERNS, PATTERNS]) * rng.choice([1, -1], (6, 4, 9), p=[0.8, 0.2])
UPPER = np.triu(rng.integers(-3, 4, (36, 36)) * (rng.random((36, 36)) < 0.2), 1)
WEIGHTS, BIASES = UPPER + UPPER.T, rng.integers(-2, 3, 36)
HUGE = WEIGHTS * 2**23 + np.sign(WEIGHTS)  # too large for one float32 plane
REALS = rng.normal(size=(5, 4, 9))
LABELS = np.arange(24) % 3
X = rng.normal(size=(24, 3)) + 2 * np.eye(3)[LABELS]
NAMES = np.array(["ash", "elm", "oak"])[LABELS]
IMAGES, SEQUENCES = rng.normal(size=(2, 8, 8, 2)), rng.normal(size=(2, 3, 4))
ROWS, COLUMNS = np.divmod(np.arange(30), 6)


def own_rule(patterns):
    return patterns.T @ patterns * (1 - np.eye(patterns.shape[1]))


def own_kernel(a, b):
    return (1 + a @ b.T) ** 2


class Gain(jnn.Layer):
    gain: float

    def forward(self, params, x, context):
        return self.gain * x, None


TYPES = [own_rule, own_kernel, Gain]


def attributes(*names):
    return lambda value: {name: getattr(value, name) for name in names}


recalled = attributes("states", "energy", "sweeps", "converged", "cycled")


def of_net(net):
    cues = CUES.reshape(-1, *net.shape)
    ends = hopfield.recall(net, cues)
    return {"energy": hopfield.energy(net, cues), "ends": ends.states, "sweeps": ends.sweeps}


def of_weights(net):
    return of_net(net) | {"weights": hopfield.weights(net)}


def of_memory(net):
    return of_net(net) | {"grown": hopfield.energy(hopfield.add(net, CUES[0]), CUES)}


def of_rule(net):
    return of_memory(net) | {"weights": hopfield.weights(net)}


def of_modern(net):
    ends = hopfield.recall(net, REALS + 0.1).states
    return {
        "energy": hopfield.energy(net, REALS + 0.5),
        "ends": ends,
        "one": hopfield.retrieve(net, CUES),
    }


def net_of(w):
    return hopfield.from_weights(w, BIASES, shape=(4, 9))


def hebb():
    return hopfield.store(PATTERNS)


sparse = scipy.sparse.csr_array
NETS = {
    **{
        rule: (partial(hopfield.store, PATTERNS, rule), of_rule)
        for rule in ("hebb", "pseudo_inverse", "storkey", "biased")
    },
    "perceptron_rule": (lambda: hopfield.store(PATTERNS, "perceptron", margin=0.5), of_rule),
    "own_rule": (lambda: hopfield.store(PATTERNS, own_rule), of_rule),
    "diluted": (lambda: hopfield.dilute(hebb(), 0.3, key=KEY), of_weights),
    "unlearned": (lambda: hopfield.unlearn(hebb(), key=KEY), of_weights),
    "matrix": (lambda: net_of(WEIGHTS), of_weights),
    "matrix_of_fractions": (lambda: net_of(WEIGHTS / 36), of_weights),
    "matrix_of_reals": (lambda: net_of(np.sin(WEIGHTS)), of_weights),
    "matrix_in_two_planes": (lambda: net_of(HUGE), of_weights),
    "sparse": (lambda: net_of(sparse(WEIGHTS)), of_weights),
    "sparse_in_two_planes": (lambda: net_of(sparse(HUGE)), of_weights),
    "qubo": (lambda: hopfield.from_qubo(UPPER + np.diag(BIASES)), of_weights),
    "sparse_qubo": (lambda: hopfield.from_qubo(sparse(UPPER + np.diag(BIASES))), of_weights),
    "max_cut": (lambda: hopfield.from_max_cut(abs(WEIGHTS)), of_weights),
    "sparse_max_cut": (lambda: hopfield.from_max_cut(sparse(abs(WEIGHTS))), of_weights),
    **{
        f"dense_{name}": (partial(hopfield.dense, PATTERNS, interaction=name), of_memory)
        for name in ("polynomial", "rectified", "exp")
    },
    "dense_degree_4": (lambda: hopfield.dense(PATTERNS, 4), of_memory),
    "dense_own": (lambda: hopfield.dense(PATTERNS, interaction=lambda m: abs(m) ** 2.5), of_memory),
    **{
        f"modern_{name}": (partial(hopfield.modern, REALS, beta, name), of_modern)
        for name, beta in [("euclidean", None), ("dot", 0.5), ("cosine", 20.0)]
    },
}


def of_landscape(found):
    stored = attributes(
        "energy", "basin", "attractors", "attractor_energy", "basin_sizes", "cycles"
    )
    return stored(found) | {"boltzmann": found.boltzmann(0.5)}


def of_capacity(study):
    estimates = {"overlap": tuple(study.overlap), "recalled": tuple(study.recalled())}
    return attributes("units", "load", "noise", "temperature", "overlaps")(study) | estimates


HOPFIELD_RESULTS = {
    "recall": (lambda: hopfield.recall(hebb(), CUES), recalled),
    "samples": (
        lambda: hopfield.sample(
            hebb(), CUES, key=KEY, temperature=0.5, sweeps=3, record={"m": "overlaps"}
        ),
        attributes("states", "energy", "recorded"),
    ),
    "annealed": (
        lambda: hopfield.anneal(net_of(WEIGHTS), key=KEY, restarts=2, sweeps=20),
        attributes("states", "energy", "temperatures", "checked", "history", "best"),
    ),
    "trace": (
        lambda: hopfield.trace(hebb(), CUES[0]),
        attributes("states", "energy", "units", "changes", "converged", "cycled"),
    ),
    "landscape": (lambda: hopfield.landscape(hopfield.store(PATTERNS[:2, 0, :6])), of_landscape),
    "capacity": (
        lambda: hopfield.capacity(36, [0.05, 0.5], noise=[0, 0.2], key=KEY, sets=2, cues=4),
        of_capacity,
    ),
}


def model_case(x, *layers, context=None):
    def make():
        model = jnn.Sequential(*layers)
        shapes = jax.eval_shape(model.init, KEY, x)
        noise = np.random.default_rng(1)
        return model, jax.tree.map(lambda a: noise.normal(0, 0.5, a.shape).astype("f4"), shapes)

    return make, lambda saved: saved[0].apply(saved[1], x, context)


def fitted_run():
    return jnn.fit(
        jnn.mlp([4, 3]), LOSS, optax.sgd(0.1), X, LABELS, key=KEY, epochs=3, batch_size=12,
        validation=(X, LABELS), metrics=["accuracy"], patience=2, monitor=lambda step: step.loss,
    )  # fmt: skip


def swept():
    grid = {"learning_rate": [0.1, 0.2]}
    return jnn.sweep(
        jnn.mlp([4, 3]), LOSS, optax.sgd, X, LABELS, key=KEY, epochs=2, seeds=2, grid=grid
    )


def of_run(run):
    return attributes("history", "monitored", "best_epoch", "epochs")(run) | {"y": run.predict(X)}


def of_sweep(runs):
    stored = attributes("history", "epochs", "diverged")(runs)
    return stored | {"final": runs.final("loss"), "best": runs.best.predict(X)}


def looked_at(tool):
    model = jnn.mlp([4, 3], "tanh")
    return tool(model, LOSS, model.init(KEY, X), X, LABELS)


def of_losses(losses):
    return [loss(X, np.eye(3)[LABELS] if i == 0 else LABELS) for i, loss in enumerate(losses)]


LOSS = jnn.losses.softmax_cross_entropy
LOSSES = ["squared_error", "softmax_cross_entropy", "sigmoid_cross_entropy"]
LOSSES += ["hinge", "perceptron", "zero_one"]
NETWORKS = {
    "vector_layers": model_case(
        X, jnn.Dense(4), jnn.Identity(), jnn.Tanh(), jnn.LeakyReLU(0.2), jnn.GELU(),
        jnn.LayerNorm(1e-2), jnn.Dropout(0.3), jnn.Residual(jnn.Dense(4, use_bias=False)),
        jnn.Residual(jnn.RadialBasis(2), jnn.Frozen(jnn.Dense(2))), jnn.Sigmoid(), Gain(3.0),
        jnn.Softmax(),
    ),
    "sign_layer": model_case(X, jnn.Dense(3), jnn.Sign(0.5)),
    "image_layers": model_case(
        IMAGES, jnn.Conv(4, (2, 3), padding=1, groups=2), jnn.ReLU(),
        jnn.LocalResponseNorm(3, alpha=0.5), jnn.MaxPool(2), jnn.Conv(2, 2, stride=2),
        jnn.AvgPool(2, 1, "same"), jnn.Flatten(),
    ),
    "sequence_layers": model_case(
        LABELS.reshape(6, 4), jnn.Embedding(3, 4), jnn.Attention(2, causal=True), jnn.RNN(4),
        jnn.HopfieldLookup(3, beta=2.0), jnn.LSTM(2, last_only=True),
    ),
    "graph_layer": model_case(
        X[:4], jnn.GraphConv(2), context=jnn.Context(edges=np.array([[0, 1], [1, 2]]))
    ),
    "context": (
        lambda: jnn.Context(edges=np.array([[0, 1]]), mask=np.eye(2, dtype=bool)),
        attributes("edges", "mask"),
    ),
    "losses": (lambda: [getattr(jnn.losses, name) for name in LOSSES], of_losses),
    "run": (fitted_run, of_run),
    "sweep": (swept, of_sweep),
    "signals": (
        lambda: looked_at(jnn.signals),
        attributes("paths", "activations", "deltas", "gradient_norms"),
    ),
    "alignment": (lambda: looked_at(jnn.alignment), attributes("paths", "angles", "norm_ratios")),
}  # fmt: skip


def predictions(*names):
    return lambda fitted: attributes("converged", *names)(fitted) | {"y": fitted.predict(X)}


def of_machine(machine):
    return predictions("support", "support_vectors")(machine) | {"scores": machine.scores(X)}


def of_factors(factors):
    unseen = factors.predict(["r0", "new"], [99, 0])
    known = factors.predict(np.char.add("r", ROWS.astype(str)), COLUMNS)
    return {"known": known, "unseen": unseen, "rmse": factors.rmse}


CLASSIC = {
    "perceptron": (
        lambda: classic.perceptron(X, NAMES, 3, path=True),
        predictions("weights", "mistakes", "epochs", "path"),
    ),
    "regression": (lambda: classic.linear_regression(X, LABELS), predictions("weights", "rank")),
    "logistic": (
        lambda: classic.logistic_regression(X, NAMES),
        lambda fitted: predictions("weights")(fitted) | {"p": fitted.probabilities(X)},
    ),
    "svm_rbf": (lambda: classic.svm(X, NAMES), of_machine),
    "svm_linear": (lambda: classic.svm(X, LABELS > 0, "linear"), of_machine),
    "svm_polynomial": (lambda: classic.svm(X, LABELS, "polynomial", offset=1.0), of_machine),
    "svm_own": (lambda: classic.svm(X, NAMES.astype(object), own_kernel), of_machine),
    "pca": (lambda: classic.pca(X, 2), predictions("variance", "components")),
    "factors": (
        lambda: classic.factorize(np.char.add("r", ROWS.astype(str)), COLUMNS, ROWS * COLUMNS, 2),
        of_factors,
    ),
    "circuit": (
        lambda: classic.from_truth_table([0, 1, 1, 0]),
        lambda circuit: circuit.predict([[0, 0], [0, 1], [1, 0], [1, 1]]),
    ),
    "standardizer": (lambda: jnn.data.standardizer(X), lambda s: (s(X), s.undo(X))),
}
CASES = NETS | HOPFIELD_RESULTS | NETWORKS | CLASSIC

if __name__ == "__main__":
    for name, (make, observe) in CASES.items():
        value = make()
        jnn.save(Path(sys.argv[1], f"{name}.safetensors"), {"value": value, "seen": observe(value)})
