"""What states are: one by one, or for a small net all of them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jnn.core.checks import (
    is_concrete,
    require_choice,
    require_count,
    require_fraction,
    require_positive,
)
from jnn.core.pytrees import Record, static
from jnn.hopfield import bits
from jnn.hopfield.dynamics.recall import recall
from jnn.hopfield.nets.base import Net, require_binary
from jnn.hopfield.states import Shape, centred_patterns, checked_rows, overlaps_with, pack_patterns

_CHUNK_VALUES = 2**20
MAX_UNITS = 20


class Identified(NamedTuple):
    """For each state, the closest of the patterns, their inverses and their odd mixtures."""

    kind: np.ndarray
    """`"pattern"`, `"inverse"`, `"mixture"`, or `"other"` if even the closest is too far."""
    patterns: np.ndarray
    """(..., most): the indices of the patterns in it, strongest first, then −1."""
    signs: np.ndarray
    """(..., most): the sign of each, then 0."""
    overlap: np.ndarray
    """Of the state with sgn(Σ sign · pattern), centred on its mean if the patterns are biased."""


def identify(
    patterns: ArrayLike, states: ArrayLike, threshold: float = 0.95, most: int = 7
) -> Identified:
    """Says what each state is. A mixture has 3, 5, … `most` patterns.

    An exact match comes first, then a single pattern that overlaps the state by `threshold`, then
    the closest mixture that does. With a threshold of 1, only exact matches count.

    Args:
        patterns: ±1, of shape (P, *shape). If their mean is further from 0 than chance would put
            it, overlaps are centred on it, so that the state of all −1 matches no sparse pattern.
        states: ±1, with any batch axes before that shape.
        threshold: The least overlap of a match.
        most: The most patterns in a mixture.

    Returns:
        NumPy arrays with the batch axes.

    >>> patterns = np.random.default_rng(0).choice([-1, 1], (5, 200))
    >>> found = identify(patterns, [-patterns[4], np.sign(patterns[:3].sum(0))])
    >>> found.kind.tolist(), found.patterns[0, :2].tolist()
    (['inverse', 'mixture'], [4, -1])
    """
    require_fraction("threshold", threshold)
    require_count("most", most)
    if not is_concrete(patterns, states):
        raise ValueError("identify gives names, so it cannot run under jit or vmap; use overlaps")
    stored, shape, _ = pack_patterns(patterns)
    rows, batch = checked_rows("states", states, shape)
    strongest, signs, overlaps = _mixture_overlaps(np.asarray(stored), np.asarray(rows), most)
    reached = overlaps >= np.float32(threshold)
    choice = overlaps.argmax(1)
    chosen = np.where(reached[:, 0] & (overlaps.max(1) < 1), 0, choice)[:, None]
    used = np.arange(signs.shape[1]) <= 2 * chosen
    single = np.where(signs[:, 0] > 0, "pattern", "inverse")
    kind = np.where(reached.any(1), np.where(chosen[:, 0] > 0, "mixture", single), "other")
    overlap = np.take_along_axis(overlaps, chosen, 1)[:, 0]
    fields = kind, np.where(used, strongest, -1), signs * used, overlap
    return Identified(*(field.reshape(batch + field.shape[1:]) for field in fields))


def _mixture_overlaps(stored: np.ndarray, states: np.ndarray, most: int) -> list[np.ndarray]:
    """Each state's strongest patterns, their signs, and its overlaps with their odd mixtures."""
    size, most = states.shape[1], min(most, len(stored))
    patterns = bits.unpack(stored, size, np.int8)
    is_biased = abs(patterns.mean()) > 4 * patterns.size**-0.5
    probes = centred_patterns(patterns).T if is_biased else None

    def of_chunk(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        m = overlaps_with(stored, rows) if probes is None else rows @ probes
        strongest = np.argsort(-abs(m), 1, kind="stable")[:, :most]
        signs = np.where(np.take_along_axis(m, strongest, 1) < 0, -1, 1)
        state, votes, agreements = (
            bits.pack(rows < 0),
            np.zeros(rows.shape, np.min_scalar_type(-most - 1)),
            [],
        )
        for k in range(most):
            votes += signs[:, k, None].astype(np.int8) * patterns[strongest[:, k]]
            if k % 2 == 0:
                agreements.append(_overlap(bits.pack(votes < 0), state, size, is_biased))
        agreement = np.stack(agreements, 1)
        return strongest, signs, agreement.astype(np.float32)

    step = max(1, _CHUNK_VALUES // (size + len(stored)))
    parts = [of_chunk(states[first : first + step]) for first in range(0, len(states) or 1, step)]
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def _overlap(targets: np.ndarray, states: np.ndarray, size: int, is_biased: bool) -> np.ndarray:
    """Of packed rows, pair by pair; if biased, as `centred_patterns` has it."""
    plain, a, b = (
        1 - 2 * np.bitwise_count(w).sum(1) / size for w in (targets ^ states, targets, states)
    )
    a = np.where(is_biased & (abs(a) < 1), a, 0)
    return (plain - a * b) / (1 - a * a)


class Landscape(Record):
    """Every state of a small net. In state number k, unit i is −1 where bit i of k is set."""

    shape: Shape = static()
    energy: np.ndarray
    """Of each state; NaN for a directed net."""
    basin: np.ndarray
    """For each state, the index of the attractor that it falls into."""
    attractors: np.ndarray
    """Their states, from the lowest energy up. A cycle is listed by one of its states."""
    attractor_energy: np.ndarray
    basin_sizes: np.ndarray
    cycles: np.ndarray
    """Whether each attractor is a cycle."""

    @property
    def states(self) -> np.ndarray:
        return _index_to_state(np.arange(len(self.energy)), self.shape)

    def number(self, states: ArrayLike) -> np.ndarray:
        """The index of each state."""
        return _state_to_index(states, self.shape)

    def boltzmann(self, temperature: float) -> np.ndarray:
        """Each state's probability, exp(−E/T)/Z."""
        require_positive("temperature", temperature)
        if np.isnan(self.energy).any():
            raise ValueError("a directed net has no energy, and so no Boltzmann distribution")
        odds = np.exp((self.energy.min() - self.energy.astype(float)) / temperature)
        return odds / odds.sum()


def landscape(net: Net, update: str = "sequential") -> Landscape:
    """Every attractor, basin and Boltzmann weight of a net of up to 20 units, by enumeration.

    Args:
        net: Any net of ±1 units.
        update: `"sequential"` or `"synchronous"`, as for `recall`.

    Returns:
        The energy and the basin of each of the 2ᴺ states, and the attractors.

    >>> from jnn.hopfield import store
    >>> found = landscape(store([[-1, 1, -1], [1, -1, 1]]))
    >>> found.attractors.tolist(), found.basin_sizes.tolist()
    ([[1.0, -1.0, 1.0], [-1.0, 1.0, -1.0]], [6, 2])
    """
    require_binary(net, "landscape")
    require_choice("update", update, ("sequential", "synchronous"))
    if net.size > MAX_UNITS or not is_concrete(net):
        raise ValueError(
            f"landscape lists all 2^N states, so it takes up to {MAX_UNITS} units, outside jit; "
            f"this net has {net.size}. Use recall from random states"
        )
    states = _index_to_state(np.arange(2**net.size), net.shape)
    following = ends = _state_to_index(recall(net, states, update, max_sweeps=1).states, net.shape)
    energies, least = np.asarray(recall(net, states, max_sweeps=0).energy), np.arange(len(states))
    for _ in range(net.size):  # each round doubles the sweeps, and no path is longer than 2^N
        least, ends = np.minimum(least, least[ends]), ends[ends]
    # From a state on a cycle, the least number that is ever visited names that cycle.
    found, basin, sizes = np.unique(least[ends], return_inverse=True, return_counts=True)
    order = np.argsort(energies[found], kind="stable")
    found, basin = found[order], order.argsort()[basin]
    cycles = following[found] != found
    return Landscape(
        net.shape, energies, basin, states[found], energies[found], sizes[order], cycles
    )


def _index_to_state(numbers: np.ndarray, shape: Shape) -> np.ndarray:
    return bits.unpack(numbers.astype(np.uint32)[:, None], math.prod(shape)).reshape(-1, *shape)


def _state_to_index(states: ArrayLike, shape: Shape) -> np.ndarray:
    rows, batch = checked_rows("states", states, shape)
    return bits.pack(np.asarray(rows) < 0).astype(int).reshape(batch)
