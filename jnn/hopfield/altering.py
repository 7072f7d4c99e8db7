"""Changing the weights of a net after it has learned."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnn.core.checks import as_key, require_count, require_positive, require_share
from jnn.core.devices import Tuning, matmul, tuning_for
from jnn.hopfield import bits
from jnn.hopfield.couplings import hollow
from jnn.hopfield.explicit import Explicit, Matrix
from jnn.hopfield.matrices import checked_matrix
from jnn.hopfield.nets import Net, stored_patterns, weights
from jnn.hopfield.settling import Cues, Dynamics, settle

_DREAMS_AT_ONCE = 16


def unlearn(net: Net, *, key: jax.Array, dreams: int | None = None, rate: float = 0.01) -> Net:
    """Weakens the attractors that random states fall into (Hopfield, Feinstein and Palmer 1983).

    Each dream s takes rate · ssᵀ/N from the weights; sixteen are dreamt at a time. By default
    there are 0.6 P/rate. Many more than that erase the patterns too.
    """
    w = weights(net)
    require_positive("rate", rate)
    if dreams is None:
        dreams = round(0.6 * len(stored_patterns(net, "count; give dreams")) / rate)
    require_count("dreams", dreams, least=0)
    start = Matrix(net.size, _bias(net)[None], np.float32(1), w[None])
    couplings = _dream(start, as_key(key, "unlearn"), dreams, rate, tuning_for(net))
    return Net(couplings, net.packed_patterns, net.shape, None)


@partial(jax.jit, static_argnames="tuning")
def _dream(start: Matrix, key: jax.Array, dreams: Any, rate: Any, tuning: Tuning) -> Matrix:
    def night(number: jax.Array, now: Matrix) -> Matrix:
        cues = bits.random_rows(jax.random.fold_in(key, number), _DREAMS_AT_ONCE, now.size)
        ends = settle(Dynamics(now, None, jnp.int32(100)), Cues(cues, None), False, tuning).states
        due = number * _DREAMS_AT_ONCE + jnp.arange(_DREAMS_AT_ONCE) < dreams
        dreamt = bits.spin_rows(ends, now.size) * due[:, None]
        change = (rate / now.size * hollow(matmul(dreamt.T, dreamt))).astype(jnp.float32)
        return Matrix(now.size, now.biases, now.divisor, now.planes - change[None])

    return lax.fori_loop(0, bits.ceil_div(dreams, _DREAMS_AT_ONCE), night, start)


def dilute(net: Net, share: Any, *, key: jax.Array) -> Net:
    """Cuts each pair's weight, both ways, with probability `share` (Sompolinsky 1986)."""
    w = weights(net)
    require_share("share", share)
    cut = jnp.triu(jax.random.uniform(as_key(key, "dilute"), w.shape, jnp.float32) < share)
    couplings = checked_matrix("the weights", jnp.where(cut | cut.T, 0, w), _bias(net))
    return Net(couplings, net.packed_patterns, net.shape, None)


def _bias(net: Net) -> Any:
    if isinstance(net.couplings, Explicit):
        return net.couplings.biases.sum(0) / net.couplings.divisor
    return np.zeros(net.size, np.float32)
