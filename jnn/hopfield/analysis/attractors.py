"""Attractors: classifying final states, and enumerating the energy landscape of a small net."""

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
from jnn.hopfield.states import Shape, centred_overlap, checked_rows, overlaps_with, pack_patterns

_CHUNK_VALUES = 2**20
MAX_UNITS = 20


class Identified(NamedTuple):
    """The result of `identify`: for each state, the closest pattern, inverse or mixture state.

    Attributes:
        kind: `"pattern"`, `"inverse"`, `"mixture"`, or `"other"` if nothing reaches the threshold.
            Shape (*batch).
        patterns: The indices of the patterns involved, largest overlap first, padded with −1.
            Shape (*batch, most).
        signs: The sign of each of those patterns, padded with 0. Shape (*batch, most).
        overlap: The overlap of the state with sgn(Σ sign · pattern), which is centred if the
            patterns are biased. Shape (*batch).

    >>> found = identify([[1, 1, -1, -1], [1, -1, 1, -1]], [-1, 1, -1, 1], most=1)
    >>> str(found.kind), found.patterns.tolist(), found.signs.tolist(), float(found.overlap)
    ('inverse', [1], [-1], 1.0)
    """

    kind: np.ndarray
    patterns: np.ndarray
    signs: np.ndarray
    overlap: np.ndarray


def identify(
    patterns: ArrayLike, states: ArrayLike, threshold: float = 0.95, most: int = 7
) -> Identified:
    """Classifies each state as a stored pattern, its inverse, a mixture state, or none of these.

    A mixture state is sgn(±ξ¹ ± ξ² ± ξ³), or the same for 5, 7, … patterns (Amit, Gutfreund and
    Sompolinsky 1985). An exact match is preferred, then a single pattern whose overlap reaches
    `threshold`, and then the closest mixture that does.

    Args:
        patterns: ±1, of shape (P, *shape). If their mean differs significantly from 0, overlaps
            are centred, so that the state of all −1 does not match every sparse pattern.
        states: ±1, of shape (*batch, *shape).
        threshold: The smallest overlap that counts as a match. With 1, only exact matches count.
        most: The largest number of patterns in a mixture.

    Returns:
        An `Identified` of NumPy arrays with the batch axes.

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
    means = patterns.mean(1) * is_biased

    def of_chunk(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        m = centred_overlap(overlaps_with(stored, rows), means, rows.mean(1, float, keepdims=True))
        strongest = np.argsort(-abs(m), 1, kind="stable")[:, :most]
        signs = np.where(np.take_along_axis(m, strongest, 1) < 0, -1, 1)
        state, agreements = bits.pack(rows < 0), []
        votes = np.zeros(rows.shape, np.min_scalar_type(-most - 1))
        for k in range(most):
            votes += signs[:, k, None].astype(np.int8) * patterns[strongest[:, k]]
            if k % 2 == 0:
                mixture = bits.pack(votes < 0)
                plain, a, b = (
                    bits.spin_sum(w, size) / size for w in (mixture ^ state, mixture, state)
                )
                agreements.append(centred_overlap(plain, a * is_biased, b))
        agreement = np.stack(agreements, 1)
        return strongest, signs, agreement.astype(np.float32)

    step = max(1, _CHUNK_VALUES // (size + len(stored)))
    parts = [of_chunk(states[first : first + step]) for first in range(0, len(states) or 1, step)]
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


class Landscape(Record):
    """The result of `landscape`: the energy and the basin of every state of a small net.

    States are numbered from 0 to 2ᴺ − 1. In state k, unit i is −1 if bit i of k is set.

    Attributes:
        shape: The shape of one state.
        energy: The energy of each state, or NaN for a directed net. Shape (2ᴺ,).
        basin: For each state, the index of the attractor that it reaches. Shape (2ᴺ,).
        attractors: The attractors in order of rising energy. A limit cycle is represented by one of
            its states. Shape (attractors, *shape).
        attractor_energy: The energy of each attractor.
        basin_sizes: The number of states in each basin of attraction.
        cycles: Whether each attractor is a limit cycle and not a fixed point.

    >>> from jnn.hopfield import store
    >>> found = landscape(store([[1, -1]]))
    >>> found.energy.tolist(), found.boltzmann(1.0).round(2).tolist()
    ([0.5, -0.5, -0.5, 0.5], [0.13, 0.37, 0.37, 0.13])
    """

    shape: Shape = static()
    energy: np.ndarray
    basin: np.ndarray
    attractors: np.ndarray
    attractor_energy: np.ndarray
    basin_sizes: np.ndarray
    cycles: np.ndarray

    @property
    def states(self) -> np.ndarray:
        """All states in order, of shape (2ᴺ, *shape)."""
        return _index_to_state(np.arange(len(self.energy)), self.shape)

    def number(self, states: ArrayLike) -> np.ndarray:
        """The index of each of `states`, which have shape (*batch, *shape)."""
        return _state_to_index(states, self.shape)

    def boltzmann(self, temperature: float) -> np.ndarray:
        """The Boltzmann probability exp(−E/T)/Z of each state, of shape (2ᴺ,)."""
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
        A `Landscape`, with the energy and the basin of each of the 2ᴺ states, and the attractors.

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
    # A cycle is identified by the smallest index among its states.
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
