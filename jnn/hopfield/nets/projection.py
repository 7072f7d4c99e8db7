"""The net of the pseudo-inverse rule, represented by an orthonormal basis of the patterns."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jnn.core.arrays import AnyArray, namespace
from jnn.core.devices import matmul
from jnn.hopfield.nets.base import Block, Pairwise, States, Units, zero_diagonal


class Projection(Pairwise):
    """w = QQᵀ less its diagonal, for the basis Q. The summary is Qᵀs."""

    basis: Float[AnyArray, "units rank"]

    @property
    def summary_size(self) -> int:
        return self.basis.shape[1]

    @property
    def energy_scale(self) -> int:
        return 2

    def summarize(self, states: States) -> jax.Array:
        return matmul(states, self.basis)

    def block(self, units: Units) -> Block:
        return Block(units, jnp.asarray(self.basis).at[units].get(mode="clip"))

    def weighted_sums(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        self_weights, margins = self.corrections((block.data**2).sum(1))
        sums = matmul(summary, block.data.T)
        sums += own * jnp.broadcast_to(self_weights, own.shape)
        return (sums + jnp.broadcast_to(margins, own.shape))[..., None, :]

    def corrections(self, diagonal: AnyArray) -> tuple[AnyArray, AnyArray]:
        """A self-coupling and a bias for each unit, from its entry on the diagonal of QQᵀ.

        The self-coupling cancels the diagonal. If the patterns leave a unit undetermined, it has no
        weights, and a tiny self-coupling keeps its state without biasing a sample. The bias turns
        a field within rounding of zero into a tie, or the unit could flip for ever.
        """
        xp, eps = namespace(diagonal), np.finfo(np.float32).eps
        self_weights = xp.where(diagonal == 0, np.float32(1e-30), -diagonal)
        return self_weights, 2 * eps * xp.sqrt(diagonal * self.size)

    def weights_within(self, block: Block) -> jax.Array:
        return matmul(block.data, block.data.T)[None]

    def updated(self, block: Block, summary: jax.Array, change: jax.Array) -> jax.Array:
        return summary + matmul(change, block.data)

    def energy_terms(self, states: States) -> jax.Array:
        diagonal = jnp.broadcast_to((self.basis**2).sum(1), states.shape)
        return jnp.concatenate([-(self.summarize(states) ** 2), diagonal * states**2], -1)

    def weights(self) -> jax.Array:
        return zero_diagonal(matmul(self.basis, self.basis.T))

    def pad_patterns(self, count: int) -> Self:
        spare = min(count, self.size) - self.summary_size
        return dataclasses.replace(self, basis=np.pad(self.basis, ((0, 0), (0, spare))))
