"""Solves the two-class SVM of each pair of classes, with the solver that suits it."""

import itertools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jnn.classic.backend import can_use_numpy, in_threads, numpy_settings
from jnn.classic.kernels import Kernel
from jnn.classic.solvers.active_set import solve_active_set
from jnn.classic.solvers.linear_svm import Problem, batch_size, solve_linear
from jnn.classic.solvers.smo import Solution, solve_dual
from jnn.core.devices import full_precision, side_by_side

_MIN_THREADED_VALUES = 2**17
"""On a smaller problem, threads would mostly wait for Python's lock."""

Solved = tuple[Solution, np.ndarray | None]
"""The dual solution, which may be padded with zeros, and the weights if the kernel is linear."""


def solve_pairs(
    x: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    members: list[np.ndarray],
    kernel: Kernel,
    tolerance: float,
    max_rounds: int,
) -> list[Solved]:
    """Solves a problem for each array of rows in `members`. Its larger label counts as +1.

    On a CPU the active-set method tries each problem first. The rest are solved in batches.
    """

    def signs(rows: np.ndarray) -> np.ndarray:
        own = labels[rows]
        return np.where(own == own.max(), 1.0, -1.0)

    def attempt(rows: np.ndarray) -> Solved | None:
        problem = x.take(rows, 0), signs(rows), costs[rows].astype(float)
        return solve_active_set(*problem, kernel, tolerance, max_rounds)

    solved: dict[int, Solved] = {}
    largest = max(map(len, members))
    if can_use_numpy():
        values = largest * x.shape[1]
        with numpy_settings(values):
            is_large = values >= _MIN_THREADED_VALUES
            attempts = in_threads(attempt, members) if is_large else map(attempt, members)
            for pair, found in enumerate(attempts):
                if found:
                    solved[pair] = found
                elif not is_large and 2 * len(solved) <= pair:  # most fail, so batch the rest
                    break

    # Pad each pair to the largest size, or to a half, a quarter, … of it. Pairs of one size can
    # then share a compilation, or a batch.
    sizes = {
        pair: largest >> (largest // len(rows)).bit_length() - 1
        for pair, rows in enumerate(members)
        if pair not in solved
    }
    is_linear = kernel.kind == "linear"
    batches = _batches(sizes, lambda size: batch_size(size, x.shape[1]) if is_linear else 1)

    def padded(pair: int) -> Problem:
        places = np.arange(sizes[pair])
        is_real, rows = places < len(members[pair]), members[pair].take(places, mode="clip")
        return Problem(
            x[rows], *((is_real * a).astype(x.dtype) for a in (signs(rows), costs[rows]))
        )

    def solve_batch(index: int) -> Sequence[Solved]:
        problems = list(map(padded, batches[index]))
        if is_linear:
            return solve_linear(problems, kernel, tolerance, max_rounds)
        return [(solve_dual(*own, kernel, tolerance, max_rounds), None) for own in problems]

    if batches:
        with full_precision(x.dtype == np.float64):
            results = jax.device_get(side_by_side(solve_batch, len(batches)))
        solved.update(zip(itertools.chain(*batches), itertools.chain(*results), strict=True))
    return [solved[pair] for pair in range(len(members))]


def _batches(sizes: dict[int, int], capacity: Callable[[int], int]) -> list[tuple[int, ...]]:
    """Groups the keys of equal sizes, at most `capacity(size)` together."""
    return [
        batch
        for size in sorted(set(sizes.values()))
        for batch in itertools.batched((k for k in sizes if sizes[k] == size), capacity(size))
    ]
