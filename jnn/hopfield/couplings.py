"""The one interface through which a sweep sees any net of ±1 units."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jnn.core.devices import Tuning, matmul
from jnn.core.pytrees import Record, static
from jnn.hopfield import bits
from jnn.hopfield.bits import Words

EXACT = 2**24
"""float32 holds every whole number up to here."""

Units = Int[Array, " block"]


class Choice(NamedTuple):
    """How the units of a block choose their states."""

    old: Words
    held: Words
    """The units that keep them."""
    thresholds: Float[Array, "block batch"] | None
    """The total field that each must reach to become +1; None for 0."""

    def __call__(self, total: Float[Array, "block batch"]) -> Words:
        below = total < (0 if self.thresholds is None else self.thresholds)
        return (bits.pack(below) & ~self.held) | (self.old & self.held)


class Block(NamedTuple):
    """What a sweep needs to know about some units that it visits in a row."""

    units: Units
    within: Float[Array, "... block block"] | None
    """The weight from each of them to each later one; None if there are none."""
    data: Any


class Couplings(Record, ABC):
    """Whatever gives the fields hᵢ = (E(sᵢ = −1) − E(sᵢ = +1))/2 of a block of units for many cues.

    A sweep carries a *summary* of each state, from which fields are quick to find. A block may
    list units past the last; they never change, and their fields are ignored.
    """

    size: int = static()

    @property
    @abstractmethod
    def summary_size(self) -> int: ...

    @property
    def largest_block(self) -> int:
        return self.size

    @property
    def field_scale(self) -> Any:
        """The positive factor by which `total` exceeds the true field."""
        return 1

    @abstractmethod
    def summarize(self, states: Words) -> jax.Array: ...

    @abstractmethod
    def prepare(self, units: Units) -> Any:
        """A block's `data`."""

    @abstractmethod
    def within(self, units: Units, data: Any) -> jax.Array | None:
        """The weights among a block's units."""

    @abstractmethod
    def fields(self, block: Block, summary: jax.Array, own: Words) -> jax.Array:
        """Σⱼ wᵢⱼ sⱼ for the block's units, whose own states are `own`."""

    def total(self, block: Block, fields: jax.Array) -> Float[Array, "block batch"]:
        """What a unit takes the sign of."""
        return fields

    @abstractmethod
    def absorb(self, block: Block, summary: jax.Array, old: Words, new: Words) -> jax.Array:
        """The summary after the block's units have gone from `old` to `new`."""

    def update(
        self, block: Block, summary: jax.Array, decide: Choice, tuning: Tuning
    ) -> tuple[jax.Array, Words]:
        """The summary and the block's states, after its units have been updated in turn."""
        old = decide.old
        fields = self.fields(block, summary, old)

        # Unit i must see the changes of the units before it: s′ = sgn(h + L(s′ − s)), where L is
        # strictly lower triangular. Round k of iterating that gets the first k units right, so
        # its one fixed point is the unit-by-unit result. A few rounds usually reach it.
        def refine(guesses: tuple[Words, Words]) -> tuple[Words, Words]:
            change = bits.spins(guesses[1]) - bits.spins(old)
            return guesses[1], decide(self.total(block, fields + matmul(block.within, change)))

        new = decide(self.total(block, fields))
        if block.within is not None:
            _, new = lax.while_loop(lambda pair: bits.differ(*pair), refine, (old, new))
        return self.absorb(block, summary, old, new), new

    @abstractmethod
    def energy(self, states: Words) -> Float[Array, " batch"]: ...

    @abstractmethod
    def matrix(self) -> Float[Array, "units units"]: ...

    def with_room(self, patterns: int) -> Self:
        """The same net in arrays sized for so many patterns, so that loads share a compilation."""
        return self


def hollow(matrix: jax.Array) -> jax.Array:
    return jnp.fill_diagonal(matrix, 0, inplace=False)
