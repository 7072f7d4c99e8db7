"""A plane through the origin separates half of the labellings of 2d points (Cover 1965)."""

from functools import partial

import jax
import numpy as np
from jax.typing import ArrayLike
from matplotlib.figure import Figure
from scipy.stats import binom

import jnn
from experiments.lab import Lab
from jnn import classic

PAPER = "Cover 1965"
EPOCHS = 50


@jax.jit
def train_all(x: ArrayLike, y: ArrayLike) -> classic.Perceptron:
    """One perceptron for each problem."""
    return jax.vmap(partial(classic.perceptron, max_epochs=EPOCHS, use_bias=False))(x, y)


def separable(x: np.ndarray, y: np.ndarray, rounds: int) -> np.ndarray:
    """Whether each problem's perceptron converged in some round.

    A narrow margin needs very many epochs. Stretching the points along the last weights keeps
    separability, and widens the margin for the next round (after Dunagan and Vempala 2008).
    """
    converged = np.zeros(len(x), bool)
    for _ in range(rounds):
        fitted = train_all(x, y)
        converged |= np.asarray(fitted.converged)
        weights = np.asarray(fitted.weights)[:, None]
        direction = weights / np.linalg.norm(weights, axis=2, keepdims=True).clip(1e-9)
        x = x + (x * direction).sum(2, keepdims=True) * direction
        x /= np.linalg.norm(x, axis=2, keepdims=True)
    return converged


def forster_transform(x: np.ndarray) -> np.ndarray:
    """Spreads the points over the sphere. Separability is kept, and margins become wider."""
    for _ in range(3):
        x = np.linalg.qr(x).Q
        x /= np.linalg.norm(x, axis=2, keepdims=True)
    return x.astype(np.float32)


def run(lab: Lab) -> Figure:
    rng = np.random.default_rng(lab.seed)
    problems, rounds = lab.setting("problems", 2000, 1000), lab.setting("rounds", 10, 4)
    loads = np.array(lab.setting("P/d", [1, 1.5, 1.75, 2, 2.25, 2.5, 3, 4], [1.5, 2, 3]))
    figure, axes = jnn.plot.figure(panel=(6, 4))
    for d, marker in zip(lab.setting("d", [4, 12], [4]), jnn.plot.MARKERS, strict=False):
        counts = (loads * d).astype(int)
        tasks = (
            (rng.normal(size=(problems, p, d)), rng.integers(2, size=(problems, p))) for p in counts
        )
        shares = np.array([np.mean(separable(forster_transform(x), y, rounds)) for x, y in tasks])
        exact = binom.cdf(d - 1, counts - 1, 0.5)
        # The tolerance covers sampling error, and problems whose margin needs more rounds.
        lab.expect(
            f"separable share at P = 2d, d = {d}", 0.5, shares[loads == 2][0], 0.05, source=PAPER
        )
        lab.expect(
            f"largest gap to Cover's formula, d = {d}",
            0,
            abs(shares - exact).max(),
            0.05,
            source=PAPER,
        )
        lab.record(f"d = {d}", points=counts, measured=shares, formula=exact)
        errors = np.sqrt(shares * (1 - shares) / problems)
        points = axes.errorbar(loads, shares, errors, fmt=marker, ms=4, label=f"measured, d = {d}")
        every = np.arange(d, 4 * d + 1)
        formula = binom.cdf(d - 1, every - 1, 0.5)
        axes.plot(every / d, formula, lw=1, color=points[0].get_color(), label=f"Cover, d = {d}")
    axes.set(xlabel="points per dimension, P/d", ylabel="share of labellings that are separable")
    axes.legend(frameon=False)
    return figure
