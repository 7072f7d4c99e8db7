"""Chooses the solver for linear two-class SVMs.

The interior-point method takes a predictable time, which grows with features². With many features
SMO is often ten times faster, but it can stall. So there SMO runs first, for about as long as the
other method would take.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jnn.classic.backend import can_use_numpy, run_compiled, run_in_numpy
from jnn.classic.kernels import Kernel
from jnn.classic.solvers.interior_point import solve_interior_point
from jnn.classic.solvers.smo import Box, Solution, solve_dual

_MAX_INTERIOR_POINT_FEATURES = 2048
_MIN_SMO_ROUNDS = 20
_VALUES_PER_BATCH = 2**18


class Problem(NamedTuple):
    """A two-class problem. Rows of cost 0 are padding."""

    x: np.ndarray
    signs: np.ndarray
    costs: np.ndarray


def batch_size(rows: int, features: int) -> int:
    """The number of problems of this shape to give `solve_linear` at once."""
    return max(1, _VALUES_PER_BATCH // ((rows + features) * features))


def solve_linear(
    problems: Sequence[Problem], kernel: Kernel, tolerance: float, max_rounds: int
) -> list[tuple[Solution, np.ndarray]]:
    """Returns the dual solution and the primal weights of each problem. They have one shape."""
    rows, features = problems[0].x.shape
    if features > _MAX_INTERIOR_POINT_FEATURES:
        return [_by_smo(problem, kernel, tolerance, max_rounds) for problem in problems]
    interior_point_ns, round_ns = features**2 * (rows + features / 2), 5e6 + rows * features / 2
    rounds = min(max_rounds, int(interior_point_ns / round_ns))
    if rounds < _MIN_SMO_ROUNDS:
        return _by_interior_point(problems)
    attempts = [_by_smo(problem, kernel, tolerance, rounds) for problem in problems]
    return [
        attempt if attempt[0].converged else _by_interior_point([problem])[0]
        for attempt, problem in zip(attempts, problems, strict=True)
    ]


def _by_smo(
    problem: Problem, kernel: Kernel, tolerance: float, rounds: int
) -> tuple[Solution, np.ndarray]:
    x, signs, costs = problem
    centred = x - kernel.origin[None]
    beta, bias, converged = jax.device_get(
        solve_dual(centred, signs, costs, kernel, tolerance, rounds)
    )
    exact = centred.astype(float)
    weights = beta @ exact
    # On badly scaled features, rounding can make the solver's own residuals drift.
    residual = (signs - exact @ weights).astype(x.dtype)
    converged = converged and bool(Box.of(signs, costs).violation(beta, residual) <= 2 * tolerance)
    return Solution(beta, bias - kernel.origin @ weights, converged), weights


def _by_interior_point(problems: Sequence[Problem]) -> list[tuple[Solution, np.ndarray]]:
    stacked = (np.stack(parts, dtype=float) for parts in zip(*problems, strict=True))
    run = run_in_numpy if can_use_numpy() else run_compiled
    solutions, weights = run(solve_interior_point, *stacked)
    return list(zip(map(Solution, *solutions), weights, strict=True))
