"""How noisy a regression is, which sets a network's default penalty."""

import numpy as np

_MOST_ROWS = 600


def noise_variance(x: np.ndarray, y: np.ndarray) -> float:
    """The least leave-one-out squared error of kernel ridge regression, over widths and ridges.

    With G = (K + λI)⁻¹, leaving row i out gives the residual (Gy)ᵢ / Gᵢᵢ.
    """
    x, y = (np.asarray(each[:_MOST_ROWS], float) for each in (x, y))
    products = x @ x.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    errors = []
    for sharpness in (0.1, 1, 10):
        values, vectors = np.linalg.eigh(np.exp(-sharpness * distances / (distances.mean() or 1)))
        inverses = 1 / (values[:, None] + np.logspace(-6, 1, 8))
        residuals = vectors @ (inverses * (y @ vectors)[:, None]) / (vectors**2 @ inverses)
        errors.append((residuals**2).mean(0).min())
    return float(min(errors))
