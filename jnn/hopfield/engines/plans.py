"""What a dynamics asks of an engine, and what it gets back."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jnn.core.arrays import AnyArray, namespace
from jnn.core.pytrees import Record, static
from jnn.hopfield import bits
from jnn.hopfield.nets.base import Energy

RUNNING, CONVERGED, CYCLED, INVALID = range(4)
"""The outcomes of a chain. One that starts from anything but a state of the net is invalid."""


class Plan(Record):
    """What all chains of a batch share.

    Sweeps are numbered from the start of the whole run, so a run made in several calls draws the
    same noise as in one.
    """

    stops: Int[AnyArray, " stops"]
    """The numbers of sweeps after which to report the chains, in rising order."""
    update: str | None = static(default="sequential")
    """One of a net's `updates`, or `"grouped"`: in the order of the net's `groups`, if any.

    None makes no sweeps, and only reports.
    """
    rule: str | None = static(default=None)
    """`"glauber"` or `"metropolis"`. Without one, a chain stops when it converges or cycles."""
    seed: UInt32[AnyArray, " 2"] | None = None
    cooling: Float[AnyArray, " sweeps"] | None = None
    """A factor on the temperatures for each sweep."""
    first_sweep: np.int32 | AnyArray = np.int32(0)
    wants_energy: bool = static(default=True)
    wants_fields: bool = static(default=False)
    """Whether to report the scaled local fields in place of the states."""
    whole_batch: int = static(default=0)
    """If the chains are one device's share, the number on all devices."""
    packs_states: bool = static(default=False)
    """Whether to report the states as rows of `bits`, which take 32 times less memory."""
    beta_gaps: Float[AnyArray, " rungs"] | None = None
    """For parallel tempering, 1/T of each rung less that of the next. The last is not used.

    The chains then form ladders, one after another. After an even sweep each even rung offers to
    swap states with the next rung, and after an odd sweep each odd one.
    """

    @property
    def rungs(self) -> int:
        """The chains in a ladder, which must stay together."""
        return 1 if self.beta_gaps is None else self.beta_gaps.shape[-1]


class Swaps(NamedTuple):
    """What parallel tempering counts for each chain."""

    accepted: Int[AnyArray, " chains"]
    """Swaps with the next rung."""
    from_last: Int[AnyArray, " chains"]
    """1 if its state has been on the last rung since it was on the first."""
    trips: Int[AnyArray, " chains"]
    """For a first rung, how many such states have reached it."""


def may_cycle(net: Energy, plan: Plan) -> bool:
    """Whether chains are to be watched for a return to an earlier state.

    With an energy, that is the state of two sweeps before. A directed net's cycle may have any
    length, so its states after 0, 1, 2, 4, 8, … sweeps are watched for in turn (Brent 1980).
    """
    is_repeatable = plan.rule is None and plan.update not in (None, "random")
    return is_repeatable and (plan.update == "synchronous" or net.is_directed)


class Chains(NamedTuple):
    states: Float[AnyArray, "chains units"]
    clamp: Bool[AnyArray, "chains units"] | None = None
    numbers: UInt32[AnyArray, " chains"] | None = None
    """With a rule, what tells the noise of each chain apart."""
    temperatures: Float[AnyArray, " chains"] | None = None
    swaps: Swaps | None = None
    """With `beta_gaps`, the counts so far."""


class EngineResult(NamedTuple):
    """An invalid chain has NaN for its energies and, unless they are packed, its states."""

    states: Float[AnyArray, "chains stops units"]
    scaled_energy: Float[AnyArray, "chains stops 2"]
    sweeps: Int[AnyArray, " chains"]
    """Without a rule, those made, counting the one that showed the outcome."""
    outcomes: Int[AnyArray, " chains"]
    swaps: Swaps | None = None

    def nan_flags(self) -> Float[AnyArray, " chains"]:
        """NaN for an invalid chain, and 0 for the others."""
        xp = namespace(self.outcomes)
        return xp.where(self.outcomes == INVALID, np.float32(np.nan), np.float32(0))

    def words(self) -> UInt32[AnyArray, "chains stops words"]:
        """The states, packed."""
        if self.states.dtype == np.uint32:
            return self.states
        chains, stops, size = self.states.shape
        words = bits.pack(self.states.reshape(chains * stops, size) < 0)
        return words.reshape(chains, stops, words.shape[1])

    def spins(self, size: int) -> Float[AnyArray, "chains stops units"]:
        """The states, unpacked."""
        if self.states.dtype != np.uint32:
            return self.states
        chains, stops, words = self.states.shape
        spins = bits.unpack(self.states.reshape(chains * stops, words), size)
        return spins.reshape(chains, stops, size) + self.nan_flags()[:, None, None]

    def last_states(self, size: int) -> Float[AnyArray, "chains units"]:
        return self._replace(states=self.states[:, -1:]).spins(size)[:, 0]
