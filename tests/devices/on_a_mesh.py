"""Run as a program, since devices must be set up before JAX starts.

With no more arguments than a folder it is one process of 8 devices; with an address and a number,
one of two processes of 2 devices each.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax

folder, *peers = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2 if peers else 8)
if peers:
    jax.distributed.initialize(peers[0], 2, int(peers[1]), coordinator_bind_address=peers[0])

import jnn  # noqa: E402
from jnn import hopfield  # noqa: E402
from jnn.methods import DirectFeedbackAlignment  # noqa: E402
from jnn.training import checkpoints  # noqa: E402

mesh = jax.make_mesh((2, jax.device_count() // 2), ("a", "b"))
key, rng = jax.random.key(0), np.random.default_rng(0)


def agree(call, tolerance=0.0, spread=None):
    alone, spread = call(), (spread or call)(mesh=mesh)
    for a, b in zip(jax.tree.leaves(alone), jax.tree.leaves(spread), strict=True):
        np.testing.assert_allclose(b, a, rtol=tolerance, atol=tolerance)


patterns, cues = rng.choice([-1, 1], (7, 37)), rng.choice([-1, 1], (11, 37))
net = hopfield.store(patterns)
recall = partial(hopfield.recall, net, cues, "random", key=key)
agree(recall)
agree(partial(recall, engine="blocked"))
agree(
    partial(hopfield.sample, net, cues, key=key, temperature=np.arange(11) / 9, record="overlaps")
)
agree(partial(hopfield.anneal, net, key=key, restarts=3, sweeps=20))

x, y = jnn.data.blobs(50)
model = jnn.Sequential(jnn.Dense(8), jnn.Tanh(), jnn.Dropout(0.1), jnn.Dense(3))
problem = model, jnn.losses.softmax_cross_entropy, optax.sgd(0.1), x, y
options = {"key": key, "epochs": 4, "batch_size": 13, "validation": (x[:7], y[:7])}
fit = partial(jnn.fit, *problem, **options)
agree(partial(jnn.sweep, *problem, seeds=3, **options), 1e-5)

writes, write = [], checkpoints.write
checkpoints.write = lambda *arguments, **options: writes.append(write(*arguments, **options))
resumed = partial(fit, checkpoint=Path(folder) / "checkpoint")
resumed(epochs=2, mesh=mesh)
agree(fit, 1e-5, resumed)
assert bool(writes) == (jax.process_index() == 0)

# A method's state is drawn, carried and resumed alike on any number of devices.
direct = partial(fit, method=DirectFeedbackAlignment())
resumed = partial(direct, checkpoint=Path(folder) / "direct")
resumed(epochs=2, mesh=mesh)
agree(direct, 1e-5, resumed)

if not peers:
    agree(partial(hopfield.recall, hopfield.modern(patterns), cues), 1e-5)
    agree(
        recall,
        spread=lambda mesh: jax.jit(partial(hopfield.recall, update="random", mesh=mesh))(
            net, cues, key=key
        ),
    )
    agree(partial(jnn.fit, *problem[:3], [(x[:13], y[:13]), (x[13:20], y[13:20])], key=key), 1e-5)
    alone = hopfield.recall(net, cues[:8]).states
    with jax.set_mesh(mesh):
        sharded = jax.device_put(cues[:8], jax.P(("a", "b")))
        np.testing.assert_array_equal(hopfield.recall(net, sharded, mesh=mesh).states, alone)
        assert fit(mesh=mesh).epochs == 4
        for engine in ("simd", "blocked"):
            without_mesh = partial(hopfield.recall, engine=engine)
            np.testing.assert_array_equal(without_mesh(net, sharded).states, alone)
            np.testing.assert_array_equal(jax.jit(without_mesh)(net, sharded).states, alone)
        np.testing.assert_array_equal(
            *(hopfield.overlaps(patterns, c) for c in (sharded, cues[:8]))
        )

    # The devices really share the work: their gradients have to be added up.
    from jnn.training import fitting, loop, preparation

    setup = preparation.set_up(*problem, 1, fitting.with_fit_defaults(mesh=mesh, batch_size=13))
    state = loop.initial_state(setup.trainer, key, {}, None, setup.example)
    assert "all-reduce" in jax.jit(setup.trainer.epoch).lower(state, setup.data).compile().as_text()
print("agreed")
