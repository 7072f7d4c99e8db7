"""The interface between the dynamics and the engines: a `Plan` and `Chains` in, a result out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jnn.core.arrays import AnyArray, namespace
from jnn.core.pytrees import Record, static
from jnn.hopfield import bits
from jnn.hopfield.nets.base import Energy

RUNNING, CONVERGED, CYCLED, INVALID = range(4)
"""The outcomes of a chain. It is invalid if its initial values are not a state of the net."""


class Plan(Record):
    """The settings that all chains of a batch share.

    Sweeps are numbered from the start of the whole run, so a run made in several calls draws the
    same noise as in one.
    """

    stops: Int[AnyArray, " stops"]
    """The sweep numbers after which the chains are reported, in rising order."""
    update: str | None = static(default="sequential")
    """One of a net's `updates`, or `"grouped"`: in the order of the net's `groups`, if any.

    None makes no sweeps, and only reports.
    """
    rule: str | None = static(default=None)
    """`"glauber"` or `"metropolis"`. Without one, a chain stops when it converges or cycles."""
    seed: UInt32[AnyArray, " 2"] | None = None
    cooling: Float[AnyArray, " sweeps"] | None = None
    """The annealing schedule: a factor on the chains' temperatures for each sweep."""
    first_sweep: np.int32 | AnyArray = np.int32(0)
    wants_energy: bool = static(default=True)
    wants_fields: bool = static(default=False)
    """Whether to report the scaled local fields in place of the states."""
    whole_batch: int = static(default=0)
    """If the batch is sharded, the total number of chains on all devices."""
    packs_states: bool = static(default=False)
    """Whether to report the states as rows of `bits`, which take 32 times less memory."""
    beta_gaps: Float[AnyArray, " rungs"] | None = None
    """For parallel tempering, β of each temperature minus that of the next. The last is unused.

    The batch then consists of whole ladders, with one chain for each temperature (rung). After an
    even sweep the even rungs propose a swap with the next rung, and after an odd one the odd rungs.
    """

    @property
    def rungs(self) -> int:
        """The number of temperatures in a ladder, whose chains must stay together."""
        return 1 if self.beta_gaps is None else self.beta_gaps.shape[-1]


class Swaps(NamedTuple):
    """What parallel tempering counts for each chain."""

    accepted: Int[AnyArray, " chains"]
    """The number of accepted swaps with the next rung."""
    from_last: Int[AnyArray, " chains"]
    """1 if the walker here has visited the last rung more recently than the first."""
    trips: Int[AnyArray, " chains"]
    """On the first rung, the number of completed round trips."""


def may_cycle(net: Energy, plan: Plan) -> bool:
    """Whether the engine must detect limit cycles.

    With an energy, a cycle has period 2, so each state is compared with that of two sweeps before.
    A directed net's cycle can have any period, so states are compared with the one saved after 0,
    1, 2, 4, 8, … sweeps (Brent 1980).
    """
    is_repeatable = plan.rule is None and plan.update not in (None, "random")
    return is_repeatable and (plan.update == "synchronous" or net.is_directed)


class Chains(NamedTuple):
    """The inputs that differ from chain to chain."""

    states: Float[AnyArray, "chains units"]
    clamp: Bool[AnyArray, "chains units"] | None = None
    numbers: UInt32[AnyArray, " chains"] | None = None
    """At a temperature, the index of each chain's random stream."""
    temperatures: Float[AnyArray, " chains"] | None = None
    swaps: Swaps | None = None
    """With `beta_gaps`, the counts so far."""


class EngineResult(NamedTuple):
    """An invalid chain has NaN for its energies and, unless they are packed, its states."""

    states: Float[AnyArray, "chains stops units"]
    scaled_energy: Float[AnyArray, "chains stops 2"]
    sweeps: Int[AnyArray, " chains"]
    """For recall, the number of sweeps made, including the one that revealed the outcome."""
    outcomes: Int[AnyArray, " chains"]
    swaps: Swaps | None = None

    def swap_counts(self) -> Swaps:
        """`swaps`, after parallel tempering."""
        assert self.swaps is not None
        return self.swaps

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
