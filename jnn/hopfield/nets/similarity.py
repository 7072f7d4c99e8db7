"""The similarity scores between states and the patterns of a modern net."""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jnn.core.arrays import AnyArray
from jnn.core.devices import matmul
from jnn.hopfield.types import ArrayT, Clamp

if TYPE_CHECKING:
    from jnn.hopfield.nets.modern import Modern

Patterns = Float[Array, "patterns units"]
Scores = Float[Array, "states patterns"]


class Queries:
    """A batch of states, ready to be scored against any of a `Modern` net's patterns.

    A score lacks the part of the similarity that depends on the state alone, which `state_energy`
    puts back into the energy.
    """

    def __init__(self, net: "Modern", states: Float[Array, "states units"], clamp: Clamp) -> None:
        self.net, self.states, self.by_angle = net, states, net.similarity == "cosine"
        self.known = None if clamp is None else clamp.astype(jnp.float32)
        rows = (states - net.origin[None]) * (1 if self.known is None else self.known)
        self.rows = unit_rows(jnp, rows) if self.by_angle else rows
        self.averages_norms = self.by_angle and clamp is None
        """Whether the update averages the patterns' directions and their lengths apart."""

    def squares(self, stored: Patterns) -> jax.Array:
        """The patterns' squared lengths, over the known units of each state."""
        squares = (stored - self.net.origin[None]) ** 2
        return squares.sum(1)[None] if self.known is None else matmul(self.known, squares.T)

    def scores(self, stored: Patterns, squares: jax.Array) -> Scores:
        return self._by_closeness(self._by_differences, self._by_products, stored, squares)

    def state_energy(self) -> Float[Array, " states"]:
        terms = self.rows * (0.5 * self.rows + self.net.origin[None])
        zero = jnp.zeros(len(terms), jnp.float32)
        own = zero if self.by_angle else terms.sum(1).astype(jnp.float32)
        # Scores by differences already hold the state's own term, and lack cosine's 1.
        return self._by_closeness(lambda: zero - self.by_angle, lambda: own)

    def _by_products(self, stored: Patterns, squares: jax.Array) -> Scores:
        products = matmul(self.rows, stored.T)
        if self.net.similarity == "dot":
            return products
        return products / length(jnp, squares) if self.by_angle else products - 0.5 * squares

    def _by_differences(self, stored: Patterns, squares: jax.Array) -> Scores:
        """−½ distance². This is slower than dot products, but has no cancellation."""
        if self.by_angle:
            gaps = stored[None] / length(jnp, squares)[..., None] - self.rows[:, None]
        else:
            gaps = stored[None] - self.states[:, None]
        return -0.5 * (gaps**2 if self.known is None else gaps**2 * self.known[:, None]).sum(2)

    def _by_closeness(
        self, if_close: Callable, otherwise: Callable, *arguments: AnyArray
    ) -> jax.Array:
        if self.net.has_close_pairs is None:
            return otherwise(*arguments)
        return lax.cond(self.net.has_close_pairs, if_close, otherwise, *arguments)


def unit_rows(xp: ModuleType, rows: ArrayT) -> ArrayT:
    return rows / length(xp, (rows**2).sum(1, keepdims=True))


def length(xp: ModuleType, squares: ArrayT) -> ArrayT:
    return xp.sqrt(xp.maximum(squares, 1e-30))
