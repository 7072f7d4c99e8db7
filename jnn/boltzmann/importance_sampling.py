"""Annealed importance sampling (Neal 2001), for machines whose log Z cannot be enumerated.

A chain that is annealed from a simple distribution to the machine's accumulates an importance
weight whose mean is Z. If no chain finds the deepest mode, they all agree on a value that is too
low. A restricted machine is therefore annealed along two paths, which miss different modes.
"""

import dataclasses
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.boltzmann.energies import (
    BoltzmannEnergy,
    PerExample,
    Restricted,
    Visible,
    draw_spins,
    log_2cosh,
)
from jnn.boltzmann.enumeration import smaller_side
from jnn.core.arrays import is_concrete
from jnn.core.devices import matmul
from jnn.core.pytrees import Record
from jnn.hopfield import noise

_FLIPS_PER_SWEEP = 3
"""The number of collapsed single-unit updates that cost about one block Gibbs sweep."""
_ENOUGH_CHAINS = 10


class LogPartition(Record):
    """An estimate of log Z by annealed importance sampling, from `estimate_log_partition`.

    >>> from jnn import boltzmann
    >>> machine = boltzmann.from_weights(np.zeros((3, 2)))
    >>> log_z = machine.estimate_log_partition(key=jax.random.key(0), sweeps=10)
    >>> round(float(jnp.exp(log_z.value))), round(float(log_z.effective_chains))  # Z = 2⁵
    (32, 128)
    """

    value: Float[Array, ""]
    """The estimate of log Z."""
    error: Float[Array, ""]
    """The standard error. It is infinite if a few chains hold all the weight, since the value may
    then be far too low."""
    effective_chains: Float[Array, ""]
    """The effective sample size, (Σw)²/Σw²."""
    log_weights: Float[Array, " chains"]
    """Each chain's log importance weight."""

    def __repr__(self) -> str:
        if not is_concrete(self) or np.ndim(self.value):
            return f"LogPartition({self.value} ± {self.error})"
        chains = f"{self.effective_chains:.0f} of {len(self.log_weights)} chains effective"
        return f"LogPartition({self.value:.3f} ± {self.error:.2g}, {chains})"


@partial(jax.jit, static_argnames=("chains", "sweeps"))
def estimate(
    energy: BoltzmannEnergy, base_bias: Array, offset: Array, key: Array, chains: int, sweeps: int
) -> LogPartition:
    """Estimates log Z + `offset`, using the path with the higher lower confidence bound."""
    keys = jax.random.split(key)
    paths = [anneal_parameters(energy, base_bias, keys[0], chains, sweeps)[1]]
    if isinstance(energy, Restricted):
        side = smaller_side(energy)
        turns = math.ceil(sweeps * _FLIPS_PER_SWEEP / side.visible)
        paths.append(anneal_marginal(side, keys[1], chains, min(turns, sweeps)))
    log_weights = jnp.stack(paths) + offset
    values = jax.nn.logsumexp(log_weights, 1) - math.log(chains)
    weights = chains * jax.nn.softmax(log_weights, 1)
    errors, effective = weights.std(1, ddof=1) / math.sqrt(chains), chains / (weights**2).mean(1)
    best = (values - 3 * errors).argmax()
    is_too_few = effective[best] < min(_ENOUGH_CHAINS, 0.75 * chains)
    rounding = 4 * jnp.finfo(values.dtype).eps * (abs(values[best] - offset) + abs(offset))
    error = jnp.where(is_too_few, np.inf, errors[best] + rounding)
    return LogPartition(values[best], error, effective[best], log_weights[best])


@partial(jax.jit, static_argnames=("chains", "sweeps"))
def anneal_parameters(
    energy: BoltzmannEnergy, base_bias: Array, key: Array, chains: int, sweeps: int
) -> tuple[Visible, PerExample]:
    """Anneals chains from independent units. Returns their final states and log weights.

    The parameters are interpolated linearly from the base model's (Salakhutdinov and Murray 2008).
    """
    base_bias = base_bias.astype(energy.visible_bias.dtype)
    base = dataclasses.replace(jax.tree.map(jnp.zeros_like, energy), visible_bias=base_bias)

    def between(fraction: Array) -> BoltzmannEnergy:
        return jax.tree.map(lambda start, end: start + fraction * (end - start), base, energy)

    def step(carry: tuple[Visible, PerExample], turn: tuple) -> tuple[tuple, None]:
        (v, log_weights), (before, after, key) = carry, turn
        now = between(after)
        increment = between(before).free_energy(v) - now.free_energy(v)
        return (now.gibbs(v, key, 1), log_weights + increment), None

    keys = jax.random.split(key, sweeps + 1)
    fields = jnp.broadcast_to(base_bias, (chains, energy.visible))
    first = draw_spins(fields, noise.seed_of(keys[0], "annealing"), 0)
    fractions = jnp.linspace(0, 1, sweeps + 1, dtype=first.dtype)
    start = first, jnp.zeros(chains, first.dtype)
    (last, log_weights), _ = lax.scan(step, start, (fractions[:-1], fractions[1:], keys[1:]))
    return last, log_weights + log_2cosh(base_bias).sum() + energy.hidden * math.log(2)


def anneal_marginal(side: Restricted, key: Array, chains: int, sweeps: int) -> PerExample:
    """The log weights of chains on exp(−βF(s)), for the visible units of `side`, as β rises to 1.

    The other side is summed out, so the deepest mode is the same at every β. The price is that
    units must flip one at a time.
    """
    seed, size = noise.seed_of(key, "annealing"), side.visible
    no_fields = jnp.zeros((chains, size), side.weights.dtype)
    # β rises linearly until β · std(F) of random states is about 1, and then geometrically.
    spread = side.free_energy(draw_spins(no_fields, seed, 0)).std() + 1
    ramp = jnp.linspace(0, 1, sweeps * size + 1, dtype=no_fields.dtype)
    betas = (jnp.expm1(ramp * jnp.log1p(spread)) / spread).at[-1].set(1)

    def sweep(carry: tuple[Visible, PerExample], turn: tuple) -> tuple[tuple, None]:
        (states, log_weights), (number, own_betas, rises) = carry, turn
        states, free_energies = side.collapsed_sweep(states, seed, number + 2, own_betas)
        return (states, log_weights - matmul(rises, free_energies)), None

    turns = jnp.arange(sweeps), betas[1:].reshape(-1, size), jnp.diff(betas).reshape(-1, size)
    (_, log_weights), _ = lax.scan(sweep, (draw_spins(no_fields, seed, 1), no_fields[:, 0]), turns)
    return log_weights + size * math.log(2)
