"""Equilibration diagnostics for parallel tempering."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jnn.core.arrays import AnyArray
from jnn.core.estimates import (
    MIN_SERIES_LENGTH,
    Estimate,
    integrated_autocorrelation_time,
    variance_of_mean,
)
from jnn.core.pytrees import Record, static

MIN_SAMPLES = 50
MIN_ROUND_TRIPS = 5
_MIN_LADDER_SAMPLES = 20
"""Required effective samples of a sum over all temperatures. A frozen replica gives about one."""
_MAX_DRIFT = 5
"""The largest drift of the energy that is put down to chance, in standard errors."""


class Series(NamedTuple):
    """The time series that `temper` always measures, whatever `record` asks for.

    Attributes:
        energy: E.
        magnetization: m = Σsᵢ/N.
        replica_overlap: q = Σsᵢs′ᵢ/N between replicas 0 and 1, 2 and 3, and so on.
    """

    energy: Float[AnyArray, "replicas temperatures times"]
    magnetization: Float[AnyArray, "replicas temperatures times"]
    replica_overlap: Float[AnyArray, "pairs temperatures times"]


class Equilibration(Record):
    """The diagnostics of a `temper` run. It is truthy if they found no problem.

    Attributes:
        autocorrelation_time: The longest integrated autocorrelation time of E, m² and q², in
            sweeps. Shape (temperatures,).
        independent_samples: The smallest effective sample size of the same three series. Shape
            (temperatures,).
        problems: A sentence for each problem, with its remedy.

    >>> import jax
    >>> from jnn.hopfield import lattice, temper
    >>> report = temper(lattice((4, 4)), [2, 3], key=jax.random.key(0), replicas=1).equilibration()
    >>> bool(report), report.problems[0]
    (False, 'One replica cannot show that it is not stuck; run at least 2.')
    """

    autocorrelation_time: Estimate
    independent_samples: np.ndarray
    problems: tuple[str, ...] = static()

    def __bool__(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        verdict = "Equilibrated, as far as this run shows." if self else "Not equilibrated:"
        return "\n".join([verdict, *self.problems])


@np.errstate(invalid="ignore")  # a state that the energy forbids is reported below
def check_equilibration(
    series: Series, temperatures: np.ndarray, trips: np.ndarray, thin: int
) -> Equilibration:
    energy, m, q = (np.asarray(each).swapaxes(0, 1) for each in series)
    replicas, times = energy.shape[1:]
    taus, errors = np.stack(
        [integrated_autocorrelation_time(each) for each in (energy, m**2, q**2)], 1
    )
    counts = times * np.array([[replicas], [replicas], [q.shape[1]]]) / (2 * taus)
    slowest = np.nan_to_num(taus, nan=-1).argmax(0), np.arange(len(temperatures))
    samples = np.fmin.reduce(counts)

    problems = []
    if replicas < 2:
        problems.append("One replica cannot show that it is not stuck; run at least 2.")
    if (few := temperatures[samples < MIN_SAMPLES]).size:
        which = f"{few.size} temperatures from {few.min():.4g} to {few.max():.4g} have"
        which = which if few.size > 1 else f"T = {few[0]:.4g} has"
        problems.append(f"{which} fewer than {MIN_SAMPLES} independent samples; run longer.")
    if len(temperatures) > 1 and trips.min() < MIN_ROUND_TRIPS:
        problems.append(
            f"A replica's states made only {trips.min()} round trips along the ladder; run longer, "
            "or add temperatures where the swap rate is low."
        )
    if _is_frozen(energy.sum(0, float), m.sum(0, float)):
        problems.append(
            "The energy or magnetization of a whole ladder changes too slowly; run longer, or "
            "raise the hottest temperature."
        )
    if _is_drifting(energy.sum(0, float)):
        problems.append("The energy was still settling when the records began; raise burn_in.")
    if not np.isfinite(energy).all():
        problems = ["Some energies are not finite; look at the net, or raise burn_in."]
    tau = Estimate(thin * taus[slowest], thin * errors[slowest])
    return Equilibration(tau, samples, tuple(problems))


def _is_frozen(energy: np.ndarray, m: np.ndarray) -> bool:
    """Tests sums over all temperatures, which swaps of frozen states leave unchanged."""
    of_energy, of_m = energy.size / (
        2 * integrated_autocorrelation_time(np.stack([energy, m])).mean
    )
    fewest = _MIN_LADDER_SAMPLES + 2 * len(energy)
    return not of_energy >= fewest or of_m < fewest


def _is_drifting(energy: np.ndarray) -> bool:
    """Whether the first measurement or the first half differs from the second half."""
    early, late = np.array_split(energy, 2, axis=1)
    if late.shape[1] < MIN_SERIES_LENGTH:
        return False
    first_gap, early_gap = energy[:, 0].mean() - late.mean(), early.mean() - late.mean()
    error = np.sqrt(2 * variance_of_mean(late).mean)
    return abs(first_gap) > _MAX_DRIFT * late.std() or abs(early_gap) > _MAX_DRIFT * error
