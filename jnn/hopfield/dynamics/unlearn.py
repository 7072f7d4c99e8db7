"""Changing the weights of a trained net: Hebbian unlearning, and dilution."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnn.core.checks import as_key, require_count, require_fraction, require_positive
from jnn.core.devices import matmul
from jnn.hopfield import noise
from jnn.hopfield.bits import ceil_div
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, Plan
from jnn.hopfield.nets.base import (
    Net,
    biases,
    require_binary,
    require_energy,
    stored_patterns,
    weights,
    zero_diagonal,
)
from jnn.hopfield.nets.from_weights import checked_matrix
from jnn.hopfield.nets.matrix import Matrix
from jnn.hopfield.states import random_states
from jnn.hopfield.types import Scalar

_BATCH_SIZE = 16


def unlearn(net: Net, *, key: jax.Array, dreams: int | None = None, rate: float = 0.01) -> Net:
    """Hebbian unlearning: w ← w − rate · ssᵀ/N, for attractors s reached from random states.

    This weakens spurious attractors more than stored ones (Hopfield, Feinstein and Palmer 1983).
    The weights are updated after each batch of 16 attractors.

    Args:
        net: A net of ±1 units that has weights.
        key: The random key for the initial states.
        dreams: The number of attractors to unlearn; by default 0.6 P/rate. Many more than that
            erase the patterns too.
        rate: The unlearning rate.

    Returns:
        A `Net` with the new N×N weights.

    >>> from jnn.hopfield import store
    >>> unlearn(store([[1, -1, 1, 1]]), key=jax.random.key(0), dreams=2)
    Net(shape=(4,), from weights)
    """
    require_binary(net, "unlearn")
    w = weights(net)
    require_energy(net, "unlearn")
    require_positive("rate", rate)
    if dreams is None:
        dreams = round(0.6 * len(stored_patterns(net, "count; give dreams")) / rate)
    require_count("dreams", dreams, least=0)
    start = Matrix(
        net.size,
        biases(net)[None],
        np.ones((), np.float32),
        w[None],
        nan_flag=net.couplings.nan_flag,
    )
    couplings = _unlearn(start, noise.seed_of(key, "unlearn"), dreams, rate)
    return Net(couplings, net.packed_patterns, net.shape, None)


@jax.jit
def _unlearn(start: Matrix, seed: jax.Array, dreams: int, rate: float) -> Matrix:
    def unlearning_step(number: jax.Array, now: Matrix) -> Matrix:
        cues = Chains(random_states(seed, _BATCH_SIZE, now.size, number))
        ends = advance(now, Plan(np.array([100], np.int32), wants_energy=False), cues).states[:, 0]
        due = number * _BATCH_SIZE + jnp.arange(_BATCH_SIZE) < dreams
        attractors = ends * due[:, None]
        change = (rate / now.size * zero_diagonal(matmul(attractors.T, attractors))).astype(
            jnp.float32
        )
        return dataclasses.replace(now, planes=now.planes - change[None])

    return lax.fori_loop(0, ceil_div(dreams, _BATCH_SIZE), unlearning_step, start)


def dilute(net: Net, share: Scalar, *, key: jax.Array) -> Net:
    """Symmetric dilution: removes each pair's weight with probability `share` (Sompolinsky 1986).

    Args:
        net: A net of ±1 units that has weights.
        share: The probability, from 0 to 1.
        key: The random key that chooses the pairs.

    Returns:
        A `Net` with the remaining weights.

    >>> from jnn.hopfield import store
    >>> weights(dilute(store([[1, -1]]), 1.0, key=jax.random.key(0))).tolist()
    [[0.0, 0.0], [0.0, 0.0]]
    """
    require_binary(net, "dilute")
    w = weights(net)
    require_energy(net, "dilute")
    require_fraction("share", share)
    cut = jnp.triu(jax.random.uniform(as_key(key, "dilute"), w.shape, jnp.float32) < share)
    couplings = checked_matrix("the weights", jnp.where(cut | cut.T, 0, w), biases(net))
    return Net(couplings, net.packed_patterns, net.shape, None)
