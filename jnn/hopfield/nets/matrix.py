"""Nets with an explicit weight matrix."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jnn.core.arrays import AnyArray
from jnn.core.devices import matmul, on_host
from jnn.core.pytrees import static
from jnn.core.tags import Fields
from jnn.hopfield.exact import as_pair, divide
from jnn.hopfield.nets.base import Block, Pairwise, States


class ExplicitWeights(Pairwise):
    """Arbitrary weights and biases, stored as a sum of planes that is divided by `divisor`.

    There is usually one plane. Weights too large for float32 to sum exactly are split into a coarse
    and a fine plane.
    """

    bias_planes: Float[AnyArray, "planes units"]
    divisor: Float[AnyArray, ""]
    constant: Float[AnyArray, " 2"] = dataclasses.field(
        default_factory=lambda: np.zeros(2, np.float32), kw_only=True
    )
    """An offset of the scaled energy, in two terms, so that the energy equals a problem's cost."""
    is_directed: bool = static(default=False, kw_only=True)

    @classmethod
    def migrate(cls, fields: Fields) -> Fields:
        if "biases" in fields:
            offset, divisor = (
                np.asarray(x, float) for x in (fields.pop("offset", 0), fields["divisor"])
            )
            fields["constant"] = as_pair(2 * offset * divisor)
            fields["bias_planes"] = fields.pop("biases")
        return super().migrate(fields)

    @property
    def field_scale(self) -> AnyArray:
        return self.divisor

    @property
    def energy_scale(self) -> AnyArray:
        return 2 * on_host(self.divisor)

    def with_biases(self, block: Block, sums: jax.Array) -> jax.Array:
        biases = jnp.asarray(self.bias_planes).at[:, block.units].get(mode="clip")
        return (sums + jnp.broadcast_to(biases, sums.shape)).sum(-2)

    def energy_terms(self, states: States) -> jax.Array:
        batch = states.shape[:-1]
        biases = jnp.broadcast_to(self.bias_planes, (*batch, *self.bias_planes.shape))
        by_plane = [-self.pair_terms(states), -2 * states[..., None, :] * biases]
        flat = [terms.reshape(*batch, terms.shape[-2] * terms.shape[-1]) for terms in by_plane]
        return jnp.concatenate([*flat, jnp.broadcast_to(self.constant, (*batch, 2))], -1)

    def pair_terms(self, states: States) -> Float[Array, "... planes terms"]:
        """Terms whose sum is sᵀws times the divisor."""
        raise NotImplementedError

    def biases(self) -> jax.Array:
        return divide(jnp.sum(self.bias_planes, 0), self.divisor)


class Matrix(ExplicitWeights):
    planes: Float[Array, "planes units units"]

    def weighted_sums(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        rows = jnp.asarray(self.planes).at[:, block.units].get(mode="clip")
        return jnp.stack([matmul(summary, plane.T) for plane in rows], -2)

    def weights_within(self, block: Block) -> jax.Array:
        units = block.units
        return jnp.asarray(self.planes).at[:, units[None, :], units[:, None]].get(mode="clip")

    def pair_terms(self, states: States) -> jax.Array:
        return jnp.stack([states * matmul(states, plane) for plane in self.planes], -2)

    def weights(self) -> jax.Array:
        return divide(self.planes.sum(0), self.divisor)
