"""`jnn demo`: a first look at memory and at backprop."""

from pathlib import Path

import jnn
from jnn.cli.options import Out, Seed

_COPIES, _NOISE = 500, 0.2


def demo(seed: Seed = 0, out: Out = Path("results/demo")) -> None:
    """Recall thousands of corrupted digits, and check a network's backprop."""
    import jax
    import numpy as np

    from jnn import hopfield
    from jnn.cli.results import Results
    from jnn.core.timing import duration

    results = Results(out, "demo", ["recall.png", "trace.png"])
    noise_key, init_key = jax.random.split(jax.random.key(seed))
    digits = jnn.data.digits()
    labels = np.tile(np.arange(10), _COPIES)
    cues = np.asarray(hopfield.corrupt(noise_key, digits[labels], _NOISE))

    print(f"A Hopfield net recalls {len(cues):,} digits with {_NOISE:.0%} of 120 pixels flipped.\n")
    net = hopfield.store(digits, "pseudo_inverse")
    timing = jnn.measure(hopfield.recall, net, cues, repeats=5)
    states = np.asarray(timing.result.states)
    exact = (states == digits[labels]).all((1, 2))
    for row in range(12):
        strips = (
            "".join("##" if pixel > 0 else "  " for pixel in s[6, row]) for s in (cues, states)
        )
        print(" " * 4 + (" |  ->  | " if row == 5 else " |      | ").join(strips))
    print(
        f"\n{exact.sum():,} came back exactly, in {duration(timing.median)} on {jax.devices()[0]}."
    )

    steps = hopfield.trace(net, cues[6])
    print(
        f"The 6 above took {len(steps.units) - 1} flips, and its energy fell from "
        f"{steps.energy[0]:.2f} to {steps.energy[-1]:.2f}.\n"
    )
    with results.writing() as draft:
        jnn.plot.recall(digits[labels], cues, states).savefig(draft / "recall.png")
        jnn.plot.trace(steps).savefig(draft / "trace.png")

    print("Hand-written backprop of a 120-32-10 net, against jax.grad and finite differences:\n")
    model, x = jnn.mlp([32, 10]), cues[:40].reshape(40, -1)
    loss = jnn.losses.softmax_cross_entropy
    print(jnn.check_backprop(model, loss, model.init(init_key, x), x, labels[:40]))
    print(f"\nWrote {out / 'recall.png'} and {out / 'trace.png'}")
