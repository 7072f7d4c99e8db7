"""Hopfield dynamics as the textbook has them: one unit at a time, in Python's integers."""

import numpy as np


def spins(seed, *shape):
    return np.random.default_rng(seed).choice([-1, 1], shape)


def noisy(seed, patterns, count, share):
    rng = np.random.default_rng(seed)
    chosen = patterns[rng.integers(len(patterns), size=count)]
    return np.where(rng.random(chosen.shape) < share, -chosen, chosen)


def hebb(patterns):
    return patterns.T @ patterns - len(patterns) * np.eye(patterns.shape[1], dtype=int)


def settle(w, cue, bias=0, clamp=None, max_sweeps=100, synchronous=False, orders=None):
    """The state, sweeps, converged and cycled."""
    state, bias = cue.copy(), np.broadcast_to(bias, len(w))
    history = [cue.copy()]
    for sweep in range(max_sweeps):
        seen = state.copy() if synchronous else state
        for i in range(len(w)) if orders is None else orders[sweep]:
            if clamp is None or not clamp[i]:
                state[i] = 1 if w[i] @ seen + bias[i] >= 0 else -1
        converged = (state == history[-1]).all()
        if converged or (len(history) > 1 and (state == history[-2]).all()):
            return state, sweep + 1, converged, not converged
        history.append(state.copy())
    return state, max_sweeps, False, False


def assert_same(out, expected):
    found = (out.states, out.sweeps, out.converged, out.cycled)
    for field, wanted in zip(found, zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(field, np.array(wanted))


def by_energy_difference(patterns, cue, f, max_sweeps=100):
    """Unit by unit, in Python's unbounded numbers."""
    patterns, state = patterns.astype(object), cue.astype(object)
    m, f = patterns @ state, np.frompyfunc(f, 1, 1)
    for sweep in range(1, max_sweeps + 1):
        before = state.copy()
        for i, column in enumerate(patterns.T):
            others = m - column * state[i]
            state[i] = 1 if sum(f(others + column)) >= sum(f(others - column)) else -1
            m = others + column * state[i]
        if (state == before).all():
            return state.astype(int), sweep
    return state.astype(int), max_sweeps
