"""Estimating a target's noise variance, which sets a network's default L2 penalty."""

import numpy as np

_MOST_ROWS = 600


def noise_variance(x: np.ndarray, y: np.ndarray) -> float:
    """The least leave-one-out squared error of kernel ridge regression, over widths and ridges.

    `y` is (rows, outputs). With G = (K + λI)⁻¹, leaving row i out gives the residual (Gy)ᵢ / Gᵢᵢ.
    """
    x, y = (np.asarray(each[:_MOST_ROWS], float) for each in (x, y))
    products = x @ x.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    errors = []
    for sharpness in (0.1, 1, 10):
        values, vectors = np.linalg.eigh(np.exp(-sharpness * distances / (distances.mean() or 1)))
        for ridge in np.logspace(-6, 1, 8):
            scaled = vectors / (values + ridge)
            residuals = scaled @ (vectors.T @ y) / (scaled * vectors).sum(1, keepdims=True)
            errors.append((residuals**2).mean())
    return float(f"{min(errors):.2g}")  # rounded, so that a resumed run finds the same
