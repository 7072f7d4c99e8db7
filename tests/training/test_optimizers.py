"""Optimisers that need more than a gradient, against the loops in Optax's own documentation."""

import jax
import numpy as np
import optax
import pytest
from optax import contrib

import jnn
from tests.training.task import KEY, LOSS, X, Y, assert_close, fit

MODEL, SGD = jnn.Dense(3), optax.sgd(0.1)
START = MODEL.init(KEY, X)


def objective(params):
    return LOSS(MODEL.apply(params, X), Y)


def by_hand(optimizer, steps, params=START, where=lambda params: params, **extras):
    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(
            jax.grad(objective)(where(params)), state, params, **extras
        )
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params, state


def assert_trains_to(optimizer, steps, expected):
    options = {"params": START, "batch_size": None, "validation": (X, Y), "epochs": steps}
    run = fit(model=MODEL, optimizer=optimizer, **options)
    assert_close((run.params, run.history["val_loss"][-1]), (expected, objective(expected)))


def test_schedule_free_gives_its_averaged_iterate():
    optimizer = contrib.schedule_free_adamw(0.1)
    params, state = by_hand(optimizer, 5)
    expected = contrib.schedule_free_eval_params(state, params)
    assert_trains_to(optax.chain(optax.clip(99), optimizer), 5, expected)
    options = {"key": KEY, "params": START, "batch_size": None, "epochs": 5}
    assert_close(jnn.sweep(MODEL, LOSS, optimizer, X, Y, **options)[0].params, expected)


def test_lookahead_gives_its_slow_weights():
    optimizer, pair = optax.lookahead(SGD, 2, 0.5), optax.LookaheadParams.init_synced(START)
    assert_trains_to(optimizer, 5, by_hand(optimizer, 5, pair, lambda pair: pair.fast)[0].slow)


@pytest.mark.parametrize("opaque", [False, True])
def test_sam_never_gives_the_adversarys_parameters(opaque):
    adversary = optax.chain(contrib.normalize(), optax.sgd(0.3))
    optimizer = contrib.sam(SGD, adversary, opaque_mode=opaque)
    grad_fn = jax.grad(lambda params, _: objective(params))
    assert_trains_to(optimizer, 5, by_hand(optimizer, 5 if opaque else 4, grad_fn=grad_fn)[0])


def test_sophia():
    optimizer = contrib.sophia(0.01, gamma=100)
    assert_trains_to(optimizer, 3, by_hand(optimizer, 3, obj_fn=objective)[0])


def test_a_plateau_is_one_of_epochs():
    def with_plateau(**options):
        return optax.chain(SGD, contrib.reduce_on_plateau(patience=2, **options))

    with pytest.raises(ValueError, match=r"reduce_on_plateau .* accumulation_size=10,"):
        fit(model=MODEL, optimizer=with_plateau(), batch_size=5)
    runs = [
        fit(model=MODEL, optimizer=o, batch_size=5)
        for o in (with_plateau(accumulation_size=10), SGD)
    ]
    assert_close(runs[0].params, runs[1].params)


@pytest.mark.filterwarnings("ignore:.seed. is deprecated")  # Optax 0.2.5 warns of its own call
def test_what_fit_cannot_drive_is_refused_by_name():
    with pytest.raises(ValueError, match="dpsgd"):
        fit(optimizer=contrib.dpsgd(0.1, 1.0, 1.0, 0))
    with pytest.raises(ValueError, match="lookahead must be outermost"):
        fit(optimizer=optax.chain(optax.clip(1), optax.lookahead(SGD, 2, 0.5)))


def with_warmup(peak, steps):
    return optax.sgd(optax.warmup_cosine_decay_schedule(0.0, peak, 2, steps))


def with_momentum(nesterov, rate):
    return optax.sgd(rate, momentum=0.9, nesterov=nesterov is True)


@pytest.mark.parametrize(
    ("make", "grid"),
    [
        (with_warmup, {"peak": [0.3, 0.1], "steps": [6]}),
        (with_momentum, {"rate": [0.1, 0.2], "nesterov": [True, False]}),
    ],
)
def test_a_sweep_over_what_cannot_be_traced(make, grid):
    options = {"params": START, "batch_size": None, "epochs": 4}
    runs = jnn.sweep(MODEL, LOSS, make, X, Y, key=KEY, grid=grid, **options)
    for index in np.ndindex(runs.epochs.shape[:-1]):
        optimizer = make(**{name: grid[name][i] for name, i in zip(grid, index, strict=True)})
        assert_close(runs[*index, 0].params, by_hand(optimizer, 4)[0])
    assert runs.table().rows[0][:2] == [str(values[0]) for values in grid.values()]
