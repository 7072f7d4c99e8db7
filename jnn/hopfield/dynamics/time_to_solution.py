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
    """What `time_to_solution` gives. If no run succeeded, only `low` of the times is finite."""

    time: float
    error: float
    """Half the width of the 68% interval: a standard error, given many successes."""
    low: float
    high: float
    """With `low`, the 95% interval."""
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
    """t · ln(1 − confidence)/ln(1 − p), for runs of length t of which a share p reach a target.

    It is how long to keep restarting, and at least one run (Rønnow et al. 2014). The intervals
    are Clopper and Pearson's for p.

    Args:
        energies: What each independent run found, by any solver.
        target: A run succeeds if its energy is at most this. For a cut, give minus its weight.
        time: Of one run, in the unit that the result is to have.
        confidence: The wanted chance of at least one success.
        tolerance: How far above the target still counts. It must be given if a run misses the
            target by no more than rounding could explain.

    Returns:
        The `time`, its `error`, the interval from `low` to `high`, and the count of `successes`.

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
