"""Thermal averages of magnets and spin glasses, with errors over time or over disorder."""

from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jnn.core.checks import is_concrete, real_array, require_finite
from jnn.core.estimates import (
    MIN_SERIES_LENGTH,
    Estimate,
    bin_means,
    integrated_autocorrelation_time,
    jackknife_pseudovalues,
    mean_and_error,
    mean_over_time,
    variance_of_mean,
)
from jnn.core.pytrees import Record, static
from jnn.core.tables import ShownAsTable, Table
from jnn.hopfield.dynamics.temper import Tempered

SYMBOLS = {
    "energy": "E/N",
    "specific_heat": "C",
    "magnetization": "|m|",
    "susceptibility": "χ",
    "binder": "U",
    "replica_overlap": "|q|",
    "glass_susceptibility": "χ_SG",
    "glass_binder": "g",
    "autocorrelation_time": "τ",
}
"""The estimates of an `Observables`, in order."""


class Observables(ShownAsTable, Record):
    """The result of `observables` and `disorder_average`: thermal averages with standard errors.

    Each `Estimate` has a `mean` and an `error` of shape (temperatures,). ⟨·⟩ is the thermal average
    and [·] the disorder average. m is the magnetization and q the overlap of two replicas. With one
    replica, the estimates that need q are NaN.

    Attributes:
        units: N, the number of spins.
        temperatures: The temperatures of the run.
        energy: The energy per spin, [⟨E⟩]/N.
        specific_heat: C = [⟨E²⟩ − ⟨E⟩²]/(NT²).
        magnetization: [⟨|m|⟩].
        susceptibility: χ = N[⟨m²⟩ − ⟨|m|⟩²]/T.
        binder: The Binder cumulant U = 1 − [⟨m⁴⟩]/(3[⟨m²⟩]²), from 0 in a paramagnet to ⅔ in a
            ferromagnet (Binder 1981).
        replica_overlap: [⟨|q|⟩].
        glass_susceptibility: χ_SG = N[⟨q²⟩].
        glass_binder: g = ½(3 − [⟨q⁴⟩]/[⟨q²⟩]²), from 0 in a paramagnet to 1 in a single pure state
            (Bhatt and Young 1985).
        autocorrelation_time: The longest integrated autocorrelation time of E, m² and q², in
            sweeps.
        by_sample: Each disorder sample's own value of these estimates and of the moments `m2`,
            `m4`, `q2` and `q4`, of shape (samples, temperatures).
        equilibrated: For each sample, its `Tempered.equilibrated`.

    >>> from jnn.hopfield import lattice, temper
    >>> found = observables(temper(lattice((4, 4)), [1, 2, 3], key=jax.random.key(0), burn_in=200))
    >>> found.specific_heat.error.shape, round(float(found.binder.mean[0]), 2)
    ((3,), 0.67)
    """

    units: int = static()
    temperatures: np.ndarray
    energy: Estimate
    specific_heat: Estimate
    magnetization: Estimate
    susceptibility: Estimate
    binder: Estimate
    replica_overlap: Estimate
    glass_susceptibility: Estimate
    glass_binder: Estimate
    autocorrelation_time: Estimate
    by_sample: dict[str, np.ndarray]
    equilibrated: np.ndarray

    def table(self) -> Table:
        columns = [getattr(self, name).texts() for name in SYMBOLS]
        rows = [[f"{t:.4g}", *rest] for t, *rest in zip(self.temperatures, *columns, strict=True)]
        samples, failures = len(self.equilibrated), np.sum(~self.equilibrated)
        if samples == 1:
            notes = ["Errors are over time.", "The run has not equilibrated; print it to see why."]
        else:
            notes = [
                f"Errors are over {samples:,} samples.",
                f"{failures:,} have not equilibrated.",
            ]
        return Table(["T", *SYMBOLS.values()], rows, notes[: 2 if failures else 1])


def observables(runs: Tempered | Sequence[Tempered]) -> Observables:
    """Energy, specific heat, susceptibilities, Binder cumulants and more, from runs of `temper`.

    For one run, the errors allow for autocorrelation and for replicas that disagree. For several,
    they are jackknife errors over the runs, which include the thermal noise of each.

    Args:
        runs: One result of `temper`, or results for several disorder samples at the same
            temperatures, as a list or stacked by `jax.vmap`.

    Returns:
        An `Observables`, with a mean and a standard error at each temperature.

    >>> from jnn.hopfield import lattice, temper
    >>> run = temper(lattice(50), [1, 2], key=jax.random.key(0), sweeps=5000, burn_in=100)
    >>> energy = observables(run).energy  # a ring has −tanh(1/T)
    >>> (abs(energy.mean + np.tanh([1, 1 / 2])) < 4 * energy.error).tolist()
    [True, True]
    """
    listed = list(runs) if isinstance(runs, Iterable) else [runs]
    if not listed or not all(isinstance(run, Tempered) for run in listed):
        raise TypeError(
            "runs must be a result of hopfield.temper, or a list of them; "
            "for the records of sample, use hopfield.time_average"
        )
    if not is_concrete(listed):
        raise ValueError("observables are computed on the host; call it outside jit and vmap")
    return average_over_disorder([run_observables(each) for run in listed for each in unstack(run)])


def unstack(runs: Tempered) -> list[Tempered]:
    runs = jax.device_get(runs)
    places = np.ndindex(runs.temperatures.shape[:-1])
    return [jax.tree.map(lambda array, at=at: array[at], runs) for at in places]


def run_observables(run: Tempered) -> Observables:
    temperatures, units, report = (
        np.asarray(run.temperatures, float),
        run.units,
        run.equilibration(),
    )
    energy, m, q = (np.asarray(series).swapaxes(0, 1) for series in run.series)
    # Subtracting a typical energy avoids cancellation in the variance.
    typical, t = energy[:, :1, -1].astype(float), temperatures[:, None]

    def of_energy(e: np.ndarray, e2: np.ndarray) -> dict[str, np.ndarray]:
        return {"energy": (typical + e) / units, "specific_heat": (e2 - e**2) / (units * t**2)}

    def of_m(size: np.ndarray, m2: np.ndarray, m4: np.ndarray) -> dict[str, np.ndarray]:
        found = {"magnetization": size, "susceptibility": units * (m2 - size**2) / t}
        return found | {"m2": m2, "m4": m4} | _binder(m2, m4)

    def of_q(size: np.ndarray, q2: np.ndarray, q4: np.ndarray) -> dict[str, np.ndarray]:
        found = {"replica_overlap": size, "glass_susceptibility": units * q2}
        return found | {"q2": q2, "q4": q4} | _glass_binder(q2, q4)

    with np.errstate(invalid="ignore", divide="ignore"):
        found = {
            **_moment_estimates(of_energy, energy - typical[..., None], 2),
            **_moment_estimates(of_m, abs(m), 3),
            **_moment_estimates(of_q, abs(q), 3),
            "autocorrelation_time": report.autocorrelation_time,
        }
    return Observables(
        units,
        temperatures,
        **{name: found[name] for name in SYMBOLS},
        by_sample={name: estimate.mean[None] for name, estimate in found.items()},
        equilibrated=np.array([bool(report)]),
    )


def average_over_disorder(samples: Sequence[Observables]) -> Observables:
    first = samples[0]
    if len(samples) == 1:
        return first
    for other in samples:
        require_comparable(first, other)
    each = jax.tree.map(lambda *rows: np.concatenate(rows), *(s.by_sample for s in samples))
    found = {name: mean_and_error(each[name], 0) for name in SYMBOLS}
    # A Binder cumulant is a ratio of the averages over disorder, not the average of the ratios.
    for ratio, names in (_binder, ("m2", "m4")), (_glass_binder, ("q2", "q4")):
        moments = [each[name].T for name in names]
        with np.errstate(invalid="ignore", divide="ignore"):
            means = ratio(*(moment.mean(-1) for moment in moments))
        for name, pseudo_values in jackknife_pseudovalues(ratio, moments).items():
            found[name] = Estimate(means[name], mean_and_error(pseudo_values, -1).error)
    equilibrated = np.concatenate([sample.equilibrated for sample in samples])
    return Observables(
        first.units, first.temperatures, **found, by_sample=each, equilibrated=equilibrated
    )


def require_comparable(first: Observables, other: Observables) -> None:
    if other.units != first.units:
        raise ValueError(
            f"samples of {first.units:,} and of {other.units:,} units cannot be averaged; "
            "take each size on its own"
        )
    if not np.array_equal(other.temperatures, first.temperatures):
        raise ValueError(
            "all samples must have the same temperatures; make one list, such as "
            "hopfield.ladder(net), and give it to every run"
        )


def _binder(m2: np.ndarray, m4: np.ndarray) -> dict[str, np.ndarray]:
    return {"binder": 1 - m4 / (3 * m2**2)}


def _glass_binder(q2: np.ndarray, q4: np.ndarray) -> dict[str, np.ndarray]:
    return {"glass_binder": (3 - q4 / q2**2) / 2}


def _moment_estimates(
    function: Callable[..., dict[str, np.ndarray]], series: np.ndarray, powers: int
) -> dict[str, Estimate]:
    """`function` of the means of x, x², x⁴, …, for x of shape (temperatures, chains, times)."""
    (rungs, chains, times), means, bins = series.shape, [], []
    power = series.astype(float)
    for _ in range(powers):
        means.append(power.sum((1, 2))[:, None] / (chains * times))
        bins.append(bin_means(power))
        power *= power
    pseudo_values = jackknife_pseudovalues(function, [each.reshape(rungs, -1) for each in bins])
    return {
        name: Estimate(
            mean[:, 0], np.sqrt(variance_of_mean(pseudo_values[name].reshape(bins[0].shape)).mean)
        )
        for name, mean in function(*means).items()
    }


def time_average(series: ArrayLike, *, chains: int | None = None) -> Estimate:
    """The mean of a Markov chain's records, with a standard error that allows for autocorrelation.

    The error is √(2τ·variance/times), with τ as for `autocorrelation_time`. It can be trusted once
    the series is 50 to 100 times as long as τ.

    Args:
        series: Measurements of shape (..., times).
        chains: An axis of independent chains to average over too. Their spread adds to the error.

    Returns:
        An `Estimate`, whose `mean` and `error` have the remaining axes.

    >>> repeated = np.repeat(np.random.default_rng(0).normal(size=2500), 16)
    >>> round(float(time_average(repeated).error), 2)  # 1/√2500, not 1/√40000
    0.02
    """
    return mean_over_time(_checked_series(series, chains))


def autocorrelation_time(series: ArrayLike, *, chains: int | None = None) -> Estimate:
    """The integrated autocorrelation time, τ = ½ + Σ ρ(t) over the lags t ≥ 1.

    2τ measurements are worth one independent sample. The sum is truncated by the initial positive
    sequence estimator (Geyer 1992).

    Args:
        series: Measurements of shape (..., times).
        chains: As for `time_average`.

    Returns:
        An `Estimate` of τ, in measurements, with the remaining axes; NaN for a constant series.

    >>> repeated = np.repeat(np.random.default_rng(0).normal(size=2500), 16)
    >>> tau = autocorrelation_time(repeated)
    >>> bool(abs(tau.mean - 8) < 3 * tau.error)
    True
    """
    return integrated_autocorrelation_time(_checked_series(series, chains))


def _checked_series(series: ArrayLike, chains: int | None) -> np.ndarray:
    """Checks the series, and gives it the shape (..., chains, times)."""
    series = real_array("series", series)
    if not is_concrete(series):
        raise ValueError("errors over time are computed on the host; do so outside jit and vmap")
    series = np.asarray(series)
    require_finite("series", series)
    if not series.size or not series.ndim or series.shape[-1] < MIN_SERIES_LENGTH:
        raise ValueError(
            f"series must have at least {MIN_SERIES_LENGTH} times along its last axis, not shape "
            f"{series.shape}; move time there with np.moveaxis"
        )
    if chains is None:
        return series[..., None, :]
    if (
        isinstance(chains, bool)
        or chains not in range(-series.ndim, series.ndim - 1)
        or chains == -1
    ):
        raise ValueError(f"chains must be an axis of series other than the last, not {chains!r}")
    return np.moveaxis(series, chains, -2)
