"""Which nets are worth recalling flip by flip, and their weights laid out for that.

The weights must be whole numbers, so that fields stay exact however often they change. Units are
filled up to a whole word with ones that nothing pulls on.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Int16

from jnn.core.checks import is_concrete
from jnn.core.devices import Tuning, matmul
from jnn.hopfield import bits
from jnn.hopfield.bits import Rows
from jnn.hopfield.couplings import Couplings
from jnn.hopfield.explicit import Matrix
from jnn.hopfield.pattern_space import Hebb, column_sums

SHORT = 2**15
# A table then takes at most 128 MB, and float32 holds every Hebbian field.
_MOST_UNITS, _MOST_PATTERNS = 8192, 2048
_CROWDED = 0.11
"""The load from which a Hebbian net takes many sweeps of few flips."""


class Table(NamedTuple):
    rows: Int16[Array, "units units"]
    """What a unit's going from −1 to +1 adds to the tagged fields: 2w, and −1 to its own."""
    is_short: Bool[Array, ""]
    """Whether no field can overflow int16, in which a flip takes half the time."""


def table_for(couplings: Couplings, cues: int, max_sweeps: Any, tuning: Tuning) -> Table | None:
    """None unless the sweeps that it spares would cost more than it does."""
    units, sweeps = couplings.size, int(max_sweeps) if is_concrete(max_sweeps) else np.inf
    if tuning.products_are_cheap or units > _MOST_UNITS:
        return None
    if isinstance(couplings, Hebb):
        is_crowded = _CROWDED * units <= couplings.summary_size <= _MOST_PATTERNS
        return (
            _of_patterns(couplings) if is_crowded and 6 * cues * min(sweeps, 25) >= units else None
        )
    if isinstance(couplings, Matrix) and is_concrete(couplings) and cues * min(sweeps, 3) >= 64:
        w, *fine = np.asarray(couplings.planes)
        fits = all(
            (some == some.round()).all() and abs(some).max() < SHORT / 2 for some in (w[0], w)
        )
        return _of_matrix(couplings) if fits and not fine else None
    return None


@jax.jit
def _of_patterns(couplings: Hebb) -> Table:
    patterns = _patterns(couplings)
    words, real = bits.pack_rows(patterns.T < 0).T, patterns[0] != 0
    distances: Any = sum(lax.population_count(word[:, None] ^ word[None]) for word in words)
    w = (couplings.stored - 2 * distances.astype(jnp.int32)).astype(jnp.int16)
    return _table(w * (real[:, None] & real[None]), 0)


@jax.jit
def _of_matrix(couplings: Matrix) -> Table:
    w = jnp.pad(couplings.planes[0].astype(jnp.int16), (0, -couplings.size % bits.WORD))
    return _table(w, abs(couplings.biases).max() + 1)


def _table(w: Int16[Array, "units units"], largest_bias: Any) -> Table:
    rows = jnp.where(jnp.eye(len(w), dtype=bool), -1, 2 * w)
    pulls: Any = sum(abs(some).astype(jnp.int32) for some in jnp.split(rows, bits.WORD))
    return Table(rows, pulls.sum(0).max() // 2 + largest_bias < SHORT)


def whole_fields(couplings: Any, states: Rows) -> Float[Array, "batch units"]:
    """With each bias rounded down, which changes no sign."""
    spins = bits.spin_rows(states, bits.WORD * states.shape[1])
    if isinstance(couplings, Hebb):
        patterns = _patterns(couplings)
        with_self = matmul(couplings.summarize(states.T).T, patterns)
        return with_self - column_sums(abs(patterns)) * spins
    fields = matmul(spins[:, : couplings.size], couplings.planes[0]) + jnp.floor(couplings.biases)
    return jnp.pad(fields, ((0, 0), (0, -couplings.size % bits.WORD)))


def matrix_energy(couplings: Matrix, tagged: Int[Array, "batch units"]) -> Float[Array, " batch"]:
    """From tagged fields, which spares a product. The bit that the tag took never changes."""
    tagged, floors = tagged[:, : couplings.size], jnp.floor(couplings.biases)
    last_bits = (column_sums(couplings.planes[0]) + floors) % 2
    fields = (tagged & -2).astype(jnp.float32) + last_bits - floors
    return couplings.energy_at(bits.signs(tagged & 1 != 0).T, fields.T[None])


def _patterns(couplings: Hebb) -> Float[Array, "patterns units"]:
    spins = couplings.counted(bits.spins(couplings.patterns).T)
    return jnp.where(jnp.arange(spins.shape[1])[None] < couplings.size, spins, 0)
