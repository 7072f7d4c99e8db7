"""Central finite differences with error estimates and adaptive step sizes.

Each leaf is probed along a few directions, so the cost barely grows with the leaf's size.
Each estimate has an error bound, which grows if the stencil covers a kink or the function is noisy.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jnn.gradients.checker.evaluation import Evaluation, norm, rms, slope_along, zero_nonfinite
from jnn.gradients.checker.formats import FLOAT64, eps_of, quantisation_step

_OFFSETS = (-3, -2, -1, 1, 2, 3)
_DERIVATIVE_STENCIL = np.array([-1, 9, -45, 45, -9, 1]) / 60
# The fifth and sixth differences, normalised to unit gain on white noise. Both vanish on a
# quartic, and at least one responds to a kink anywhere in the stencil.
_ROUGHNESS_STENCILS = np.array([[-1, 4, -5, 5, -4, 1], [1, -6, 15, 15, -6, 1]]) / np.sqrt(
    [[84], [924]]
)
_MAX_STEP = 0.15
"""The largest relative step. The stencil spans three steps, which must not halve any entry."""
_INTERVALS = 16


class Slope(NamedTuple):
    """A directional derivative, estimated with one step size."""

    value: float
    step: float
    roughness: float
    """The noise in the function's values, estimated from the high-order differences."""
    rounding: float
    """A lower bound on that noise, from the floating-point format."""
    is_flat: bool
    """Whether every output stayed bitwise the same."""


@dataclass
class Probe:
    """Finite differences along one direction in one leaf, cached by step size."""

    at: Evaluation
    path: str
    direction: np.ndarray
    quantisation: float = 0.0
    """The size of the jumps that rounding causes in the function. 0 until it is measured."""
    slopes: dict[float, Slope] = field(default_factory=dict)

    def change(self, step: float) -> float:
        return float(self.at.changes({self.path: self.direction}, step).sum())

    def slope(self, step: float) -> Slope:
        if step not in self.slopes:
            self.slopes[step] = self._apply_stencil(step)
        return self.slopes[step]

    def _apply_stencil(self, step: float) -> Slope:
        changes = np.array(
            [self.at.changes({self.path: self.direction}, k * step) for k in _OFFSETS]
        )
        if not np.isfinite(changes).all():
            return Slope(0.0, step, np.inf, 0.0, is_flat=False)
        moved = changes.any(0)
        differences = _ROUGHNESS_STENCILS @ changes
        # The summed noise can cancel by chance, so also add the outputs' noises in quadrature.
        roughness = max(norm(differences.sum(1)), rms(differences) * moved.size**0.5)
        rounding = norm(self.at.noise[self._affected_outputs | moved if moved.any() else ...])
        slope = _DERIVATIVE_STENCIL @ changes.sum(1) / step
        return Slope(slope, step, roughness, rounding + self._input_rounding, not moved.any())

    @cached_property
    def _affected_outputs(self) -> np.ndarray:
        """A mask of the outputs that a long step changes. In low precision a short one may not."""
        steps = () if self.at.value_format == FLOAT64 else (-4, 4)
        return np.any([self.at.changes({self.path: self.direction}, t) != 0 for t in steps], 0)

    @cached_property
    def _input_rounding(self) -> float:
        """The noise in the function's value that comes from rounding its input."""
        slopes = zero_nonfinite(self.at.claimed[self.path] * self.at.point[self.path])
        return eps_of(self.at.value_format) * norm(slopes[self.direction != 0]) / 4

    def error_of(self, slope: Slope) -> float:
        """Returns a bound on the error of a slope: its noise level divided by its step."""
        return 4 * max(slope.roughness, slope.rounding, self.quantisation) / slope.step

    @property
    def best(self) -> Slope:
        return min(self.slopes.values(), key=self.error_of)

    @property
    def error(self) -> float:
        return self.error_of(self.best)

    def gap(self, gradient: np.ndarray) -> float:
        """Returns the distance between the slope that `gradient` predicts and the best estimate."""
        return abs(slope_along(gradient, self.direction) - self.best.value)

    def refine(self, start: float, is_done: Callable[[], bool], exhaustive: bool = False) -> None:
        """Tries longer and shorter steps until `is_done()`.

        Unless `exhaustive` is set, it stops going one way once a step has twice the best error.
        """
        first = self.slope(start)
        ratio = 10 if self.at.value_format == FLOAT64 else 3
        factors = (
            (ratio, 1 / ratio) if first.roughness <= 30 * first.rounding else (1 / ratio, ratio)
        )
        for factor in factors:
            for step in self._step_sizes(start, factor):
                if is_done():
                    return
                before = self.error
                error = self.error_of(self.slope(step))
                if (error > 2 * before and not exhaustive) or (error == np.inf and factor > 1):
                    break

    def _step_sizes(self, step: float, factor: float) -> Iterator[float]:
        shortest = 1e-12 if self.at.value_format == FLOAT64 else 2 * eps_of(self.at.value_format)
        while (step := float(f"{step * factor:.6g}")) >= shortest:
            last = self.slopes[max(self.slopes)]
            # A tiny entry may need a step far larger than itself to move the function at all.
            is_tiny = step * abs(self.direction).max() < 1e-3 and last.roughness < 8 * last.rounding
            if step > _MAX_STEP and not is_tiny:
                return
            yield step

    def measure_quantisation(self) -> None:
        self.quantisation = quantisation_step(self.change, self.best.rounding)

    def integrated_gap(
        self, gradient_of: Callable[[Evaluation], np.ndarray]
    ) -> tuple[float, float]:
        """Returns the gradient's mean slope error over a segment, and a bound on that estimate.

        A correct gradient integrates to the function's change, whatever the curvature. The residual
        has a linear trend if the gradient is wrong, and only scatter if the cause is rounding.
        """
        moves, radius = {self.path: self.direction}, 3 * self.best.step
        offsets, width = np.linspace(-radius, radius, _INTERVALS + 1, retstep=True)
        claimed_slopes = np.array(
            [slope_along(gradient_of(self.at.moved(moves, t)), self.direction) for t in offsets]
        )
        integral = np.cumsum([0, *(claimed_slopes[1:] + claimed_slopes[:-1])]) * width / 2
        residual = integral - [self.change(t) for t in offsets]
        if not np.isfinite(residual).all():
            return 0.0, np.inf
        trend = offsets @ residual / (offsets @ offsets)
        scatter = rms(residual - residual.mean() - trend * offsets)
        quadrature = abs(np.diff(claimed_slopes, 2)).sum() * width / 2
        noise = max(8 * scatter, 4 * self.best.rounding, 4 * self.quantisation)
        return abs(float(trend)), float(noise + quadrature) / (2 * radius)

    def at_entries(self, start: int, stop: int) -> "Probe":
        """Returns a probe that moves only the entries with flat indices in [start, stop)."""
        direction = np.zeros_like(self.direction)
        direction.flat[start:stop] = self.direction.flat[start:stop]
        return replace(self, direction=direction, slopes={})

    def worst_entry(self, gradient: np.ndarray) -> int:
        """Bisects for the flat index at which `gradient` disagrees most with the differences."""
        entries = np.flatnonzero(self.direction)

        def gap(subset: np.ndarray) -> float:
            part = self.at_entries(subset[0], subset[-1] + 1)
            part.slope(self.best.step)
            return part.gap(gradient)

        while len(entries) > 1:
            entries = max(np.array_split(entries, 2), key=gap)
        return int(entries[0])


def first_step(dtype: np.dtype) -> float:
    """Returns the initial relative step. In float64 it is short enough to miss most kinks."""
    return 1e-6 if dtype == FLOAT64 else _MAX_STEP / 9 if eps_of(dtype) < 1e-6 else _MAX_STEP * 0.99
