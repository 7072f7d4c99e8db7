"""Groups of units with no weights among them, which can be updated all at once."""

import itertools

import numpy as np

from jnn.core.checks import is_concrete
from jnn.core.devices import Tuning
from jnn.hopfield.bits import WORD
from jnn.hopfield.explicit import Sparse

_MOST_FILLING = 4


def uncoupled_groups(couplings: Sparse, tuning: Tuning) -> np.ndarray | None:
    """Every unit once, in rows that units past the last fill up; None if mostly they would."""
    if not is_concrete(couplings):
        return None
    colours = _greedy_colours(couplings)
    sizes = np.bincount(colours)
    # A block costs about as much as the fewest units that are worth one.
    widths = np.arange(WORD, 4 * tuning.block_units[1] + 1, WORD)
    costs = (-(-sizes // widths[:, None])).sum(1) * (widths + tuning.block_units[0])
    width = widths[costs.argmin()]
    rooms = -(-sizes // width) * width
    if rooms.sum() > _MOST_FILLING * (couplings.size + width):
        return None
    shifts = (rooms.cumsum() - rooms) - (sizes.cumsum() - sizes)
    order = np.arange(rooms.sum(), dtype=np.int32) + np.int32(couplings.size + WORD)
    order[np.arange(couplings.size) + np.repeat(shifts, sizes)] = np.argsort(colours, kind="stable")
    return order.reshape(-1, width)


def _greedy_colours(couplings: Sparse) -> np.ndarray:
    """Each unit in turn takes the first colour that none of its neighbours has."""
    neighbours, starts = np.asarray(couplings.neighbours), np.asarray(couplings.starts).tolist()
    colours = np.full(couplings.size, -1)
    for unit, (first, end) in enumerate(itertools.pairwise(starts)):
        taken = set(colours[neighbours[first:end].ravel()].tolist())
        colours[unit] = next(colour for colour in itertools.count() if colour not in taken)
    return colours
