"""Exact sums over all states of a machine's smaller layer. The other sums in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.boltzmann.energies import BoltzmannEnergy, Restricted, Visible, draw_spins
from jnn.core.devices import tuning_for
from jnn.hopfield import noise

MAX_TERMS = 2**32
_MAX_UNITS = 26


def terms(visible: int, hidden: int) -> int:
    """Returns the cost of one exact sum: the smaller layer's states × the larger layer's units."""
    return 2 ** min(visible, hidden or visible) * max(visible, hidden)


def can_enumerate(visible: int, hidden: int) -> bool:
    return min(visible, hidden or visible) <= _MAX_UNITS and terms(visible, hidden) <= MAX_TERMS


def require_enumerable(visible: int, hidden: int, fix: str) -> None:
    if not can_enumerate(visible, hidden):
        raise ValueError(
            f"the exact log Z of {visible:,} visible and {hidden:,} hidden units is a sum over "
            f"2^{min(visible, hidden or visible)} states, which is too many; {fix}"
        )


def log_partition(energy: BoltzmannEnergy) -> Float[Array, ""]:
    """log Z."""
    return jax.nn.logsumexp(_log_weights(smaller_side(energy)))


def model_statistics[E: BoltzmannEnergy](energy: E, log_z: jax.Array) -> E:
    """⟨ss⟩ and ⟨s⟩ under the machine's own distribution."""
    side = smaller_side(energy)

    def add(sums: tuple[E, jax.Array], numbers: jax.Array) -> tuple[tuple[E, jax.Array], None]:
        states = _states(side, numbers)
        row_weights = jnp.exp(-side.free_energy(states) - log_z)
        return jax.tree.map(
            jnp.add, sums, (side.statistics(states, row_weights), row_weights.sum())
        ), None

    zeros = jax.tree.map(jnp.zeros_like, (side, log_z))
    (sums, total), _ = lax.scan(add, zeros, _chunks(side))
    means = jax.tree.map(lambda a: a / total, sums)  # the total is 1, up to rounding in log Z
    return means if side is energy else means.transposed()


def exact_samples(energy: BoltzmannEnergy, key: jax.Array, count: int) -> Visible:
    """Independent draws: the smaller side from its marginal, and the other given that."""
    side, (choice_key, noise_key) = smaller_side(energy), jax.random.split(key)
    # Draw a chunk, then a state in it: float32 cannot resolve millions of cumulative probabilities.
    log_weights = _log_weights(side).reshape(2 ** (side.visible // 2), -1)
    totals = jax.nn.logsumexp(log_weights, 1)

    def draw(key: jax.Array) -> jax.Array:
        first, second = jax.random.split(key)
        chunk = jax.random.categorical(first, totals)
        return chunk * log_weights.shape[1] + jax.random.categorical(second, log_weights[chunk])

    numbers = lax.map(draw, jax.random.split(choice_key, count), batch_size=min(count, 1024))
    states = _states(side, numbers)
    if side is energy or not isinstance(side, Restricted):
        return states
    return draw_spins(side.hidden_fields(states), noise.seed_of(noise_key, "sample"), 0)


def smaller_side[E: BoltzmannEnergy](energy: E) -> E:
    """Returns the machine, transposed if needed so that its visible layer is the smaller."""
    return energy.transposed() if 0 < energy.hidden < energy.visible else energy


def _log_weights(side: BoltzmannEnergy) -> Float[Array, " states"]:
    def of_chunk(numbers: jax.Array) -> jax.Array:
        return -side.free_energy(_states(side, numbers))

    return lax.map(jax.checkpoint(of_chunk, prevent_cse=False), _chunks(side)).ravel()


def _chunks(side: BoltzmannEnergy) -> jax.Array:
    """Returns the indices of all states, in rows that fit the device's cache."""
    fitting = max(1, tuning_for().tile_floats // max(side.visible, side.hidden))
    width = 2 ** min(side.visible, fitting.bit_length() - 1)
    return jnp.arange(2**side.visible, dtype=np.int32).reshape(-1, width)


def _states(side: BoltzmannEnergy, numbers: jax.Array) -> Visible:
    bits = numbers[:, None] >> np.arange(side.visible, dtype=np.int32)[None] & 1
    return (2 * bits - 1).astype(side.weights.dtype)
