"""Means with their standard errors."""

from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    mean: np.ndarray
    error: np.ndarray
    """The standard error; NaN where there was only one value."""

    def texts(self) -> list[str]:
        return [
            "-"
            if np.isnan(mean)
            else f"{mean:.4g}" + ("" if np.isnan(error) else f" ± {error:.2g}")
            for mean, error in zip(np.ravel(self.mean), np.ravel(self.error), strict=True)
        ]


def mean_and_error(values: np.ndarray, axis: int) -> Estimate:
    """Along `axis`, leaving NaN out."""
    counts = np.isfinite(values).sum(axis, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis, float, keepdims=True) / counts
        variance = np.nansum((values - mean) ** 2, axis, keepdims=True) / (counts - 1)
        return Estimate(mean.squeeze(axis), np.sqrt(variance / counts).squeeze(axis))
