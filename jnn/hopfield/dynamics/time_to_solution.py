"""Time to solution: how long a randomised solver takes to reach a target."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jnn.core.checks import real_array, require_finite, require_positive
from jnn.hopfield.exact import EXACT

_ROUNDING = 1e-6
_ONE_SIGMA, _INTERVAL = 0.6827, 0.95


class TimeToSolution(NamedTuple):
    """The result of `time_to_solution`. If no run succeeded, `low` is the only finite time.

    Attributes:
        time: The estimated time to solution.
        error: Half the width of the 68% confidence interval. With many successes, this is the
            standard error.
        low: The lower end of the 95% confidence interval.
        high: The upper end of that interval.
        successes: The number of runs that reached the target.
        runs: The total number of runs.

    >>> found = time_to_solution([-4] * 100, target=-5)
    >>> found.successes, found.time, round(found.low)
    (0, inf, 125)
    """

    time: float
    error: float
    low: float
    high: float
    successes: int
    runs: int

    def __str__(self) -> str:
        hits = f"{self.successes:,} of {self.runs:,} runs succeeded"
        if not self.successes:
            return f"over {_rounded(self.low, 3)} ({hits})"
        return f"{_rounded(self.time, 3)} ± {_rounded(self.error, 2)} ({hits})"


def time_to_solution(
    energies: ArrayLike,
    target: float,
    time: float = 1.0,
    *,
    confidence: float = 0.99,
    tolerance: float | None = None,
) -> TimeToSolution:
    """The time to solution, t · ln(1 − confidence)/ln(1 − p) (Rønnow et al. 2014).

    This is how long independent runs of length t, each with a success probability p, must be
    repeated. It is at least one run. The confidence intervals are Clopper–Pearson intervals for p.

    Args:
        energies: The energy that each independent run of any solver found, of shape (runs,).
        target: A run succeeds if its energy is at most this. For a cut, give minus its weight.
        time: The duration t of one run. The result has the same unit.
        confidence: The required probability of at least one success.
        tolerance: How far above the target an energy still counts as a success. It is required if
            a run misses the target by so little that rounding could explain it.

    Returns:
        A `TimeToSolution`, with the estimate and its confidence interval.

    >>> print(time_to_solution([-5] * 50 + [-4] * 50, target=-5, time=2.0))
    13.3 ± 2.1 (50 of 100 runs succeeded)
    """
    energies, goal = np.asarray(real_array("energies", energies)), real_array("target", target)
    if energies.ndim != 1 or not energies.size:
        raise ValueError(f"energies must list one for each run, not shape {energies.shape}")
    if goal.ndim or not np.isfinite(goal):
        raise ValueError(f"target must be one finite energy, not {target}")
    require_finite("energies", np.where(energies == np.inf, 0, energies))
    require_positive("time", time)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}; 99% is 0.99")
    successes, runs = _successes(energies, np.asarray(goal), tolerance), len(energies)

    def needed(share: float) -> float:
        if share >= confidence:
            return float(time)
        return float(time) * math.log1p(-confidence) / math.log1p(-share) if share else math.inf

    def interval(level: float) -> tuple[float, float]:
        least, most = _clopper_pearson(successes, runs, level)
        return needed(most), needed(least)

    shortest, longest = interval(_ONE_SIGMA)
    error = (longest - shortest) / 2
    return TimeToSolution(needed(successes / runs), error, *interval(_INTERVAL), successes, runs)


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def _successes(energies: np.ndarray, target: np.ndarray, tolerance: float | None) -> int:
    misses = energies.astype(float) - float(target)
    if tolerance is not None:
        if not 0 <= tolerance < math.inf:
            raise ValueError(f"tolerance must be finite and not negative, not {tolerance}")
        return int((misses <= tolerance).sum())
    is_close = (misses > 0) & (misses <= _ROUNDING * abs(float(target)))
    if is_close.any() and not (_is_exact(energies) and _is_exact(target)):
        raise ValueError(
            f"a run misses the target by {misses[is_close].min():.2g}, which may be rounding; "
            "say how close is close enough with tolerance="
        )
    return int((misses <= 0).sum())


def _is_exact(values: np.ndarray) -> bool:
    """Whether they are whole numbers, in a type that holds their every digit."""
    fits = values.itemsize > 4 or values.dtype.kind != "f" or (abs(values) < EXACT).all()
    return bool(fits and (values == values.round()).all())


def _clopper_pearson(successes: int, runs: int, level: float) -> tuple[float, float]:
    from scipy.special import betaincinv  # slow to import, and `anneal` does not need it

    tail, failures = (1 - level) / 2, runs - successes
    least = betaincinv(successes, failures + 1, tail) if successes else 0.0
    return least, betaincinv(successes + 1, failures, 1 - tail) if failures else 1.0
