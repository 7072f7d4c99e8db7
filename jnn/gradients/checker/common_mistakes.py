"""Diagnosing common mistakes in a hand-written gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jnn.gradients.checker.evaluation import norm


def diagnose_mistake(
    gradient: np.ndarray,
    measure: Callable[[np.ndarray], np.ndarray],
    truth: np.ndarray,
    slack: Any,
    examples: int,
) -> str:
    """Identifies a wrong sign, transpose, conjugate or constant factor in a gradient.

    Args:
        gradient: The wrong gradient.
        measure: A linear map from a gradient to the quantities that were measured.
        truth: The value of `measure` for the correct gradient.
        slack: The absolute tolerance on `truth`.
        examples: The batch size, which is a common wrong factor.

    Returns:
        A description of the mistake, or `""` if none of the usual ones fits.
    """

    def fits(candidate: np.ndarray) -> bool:
        return bool((abs(measure(candidate) - truth) <= slack + 1e-5 * abs(truth)).all())

    if not gradient.any():
        return "it is zero throughout"
    if fits(gradient):  # the error is too small for these measurements to classify
        return ""
    if gradient.ndim > 1 and gradient.shape[-1] == gradient.shape[-2] and fits(gradient.mT):
        return "it is transposed"
    if np.iscomplexobj(gradient) and fits(gradient.conj()):
        return "it is the complex conjugate of the gradient in JAX's convention"
    if fits(0 * gradient):
        return "it should be zero"
    if fits(-gradient):
        return "its sign is flipped"
    if examples > 1 and fits(gradient / examples):
        return f"it is too large by the batch size, {examples}"
    if examples > 1 and fits(gradient * examples):
        return f"it is too small by the batch size, {examples}"
    unit = truth / norm(truth)
    factor = float((np.vdot(unit, measure(gradient)) / np.vdot(unit, truth)).real)
    if factor == 0 or not fits(gradient / factor):
        return ""
    digits = np.clip(-np.log10(np.min(slack) / abs(truth).max() + 1e-16) + 1, 3, 6)
    return f"it is {factor:.{int(digits)}g} times the true gradient"
