"""Means with their standard errors, over independent values and over correlated series."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

MIN_SERIES_LENGTH = 8
"""The error of a shorter series is NaN."""
_MAX_BINS = 512


class Estimate(NamedTuple):
    """A mean and its standard error, as arrays of the same shape."""

    mean: np.ndarray
    error: np.ndarray
    """The standard error; NaN where there was only one value."""

    def texts(self) -> list[str]:
        """Formats each entry as `mean ± error`."""
        return list(map(_format_estimate, np.ravel(self.mean), np.ravel(self.error)))


def _format_estimate(mean: float, error: float) -> str:
    """Uses four significant digits, or more if the error is smaller than their rounding."""
    if np.isnan(mean) or np.isnan(error):
        return "-" if np.isnan(mean) else f"{mean:.4g}"
    digits = 4
    if 0 < error < abs(mean) < np.inf:
        digits = int(np.clip(np.floor(np.log10(abs(mean))) - np.floor(np.log10(error)) + 2, 4, 9))
    return f"{mean:.{digits}g} ± {error:.2g}"


def mean_and_error(values: np.ndarray, axis: int) -> Estimate:
    """Returns the mean and standard error of independent values along `axis`, ignoring NaN."""
    counts = np.isfinite(values).sum(axis, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis, float, keepdims=True) / counts
        variance = np.nansum((values - mean) ** 2, axis, keepdims=True) / (counts - 1)
        return Estimate(mean.squeeze(axis), np.sqrt(variance / counts).squeeze(axis))


def jackknife_pseudovalues(
    function: Callable[..., dict[str, np.ndarray]], values: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns the jackknife pseudo-values, up to a constant, of functions of several means.

    `function` gets the mean over the last axis of each of `values`, and works elementwise. The
    standard error of each of its results is that of the mean of its pseudo-values.
    """
    count = values[0].shape[-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        means = [each.sum(-1, keepdims=True) / count for each in values]
        left_out = [m + (m - each) / (count - 1) for m, each in zip(means, values, strict=True)]
        whole, without = function(*means), function(*left_out)
        return {name: (count - 1) * (whole[name] - without[name]) for name in whole}


def bin_means(series: np.ndarray) -> np.ndarray:
    """Splits the last axis, time, into an even number of equal bins, and returns their means.

    The result is float64. Any remainder is dropped from the start of the series.
    """
    times = series.shape[-1]
    length = max(1, -(-times // _MAX_BINS))
    count = times // length // 2 * 2
    kept = series[..., times - count * length :].reshape(*series.shape[:-1], count, length)
    return np.einsum("...t->...", kept, dtype=float) / length


def variance_of_mean(series: np.ndarray) -> Estimate:
    """Estimates the variance of the overall mean of correlated series (..., chains, times).

    The autocovariance is summed in pairs of lags until a pair is no longer positive, which is
    Geyer's (1992) initial positive sequence. Chains are split in half, and the variance between
    the halves' means is added at every lag, so chains that drift or disagree count as few samples
    (Vehtari et al. 2021). The estimate's own error follows Madras and Sokal (1988). It is NaN if
    there are no chains or too few times.
    """
    if not series.shape[-2] or series.shape[-1] < MIN_SERIES_LENGTH:
        return Estimate(*np.full((2, *series.shape[:-2]), np.nan))
    bins = bin_means(series)
    chains, length = 2 * bins.shape[-2], bins.shape[-1] // 2
    halves = bins.reshape(*bins.shape[:-2], chains, length)
    means, padded = halves.mean(-1), 2 ** (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(halves - means[..., None], padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(-2)
    within = np.fft.irfft(power, padded)[..., : length // 2 * 2] / length
    covariance = within + means.var(-1, ddof=1, keepdims=True)
    pairs = covariance[..., ::2] + covariance[..., 1::2]
    is_summed = np.logical_and.accumulate(pairs > 0, -1)
    total = 2 * (pairs * is_summed).sum(-1) - covariance[..., 0]
    # The sum for a series that alternates is mostly noise, and may be negative.
    variance = np.maximum(total, covariance[..., 0] / 4) / (chains * length)
    return Estimate(variance, variance * np.sqrt((8 * is_summed.sum(-1) + 2) / (chains * length)))


def mean_over_time(series: np.ndarray) -> Estimate:
    """Returns the overall mean of correlated series (..., chains, times), with its error."""
    return Estimate(series.mean((-2, -1), float), np.sqrt(variance_of_mean(series).mean))


def integrated_autocorrelation_time(series: np.ndarray) -> Estimate:
    """Returns τ = ½ + Σ ρ(t) for series (..., chains, times). It is NaN for a constant series."""
    variance, count = variance_of_mean(series), series.shape[-2] * series.shape[-1]
    if not count:
        return variance
    varies = series.max((-2, -1)) > series.min((-2, -1))
    spread = np.where(varies, series.var((-2, -1), float), np.nan)
    return Estimate(*(count * part / (2 * spread) for part in variance))
