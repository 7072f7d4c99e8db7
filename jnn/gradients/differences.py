"""Finite differences that know their own error.

A leaf is probed along a few directions, so the cost does not grow with its size. Each estimate
comes with a bound that widens by itself at a kink or in noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jnn.gradients.formats import FLOAT64, eps_of, stair_height
from jnn.gradients.readings import Readings, along, finite, norm, rms

_OFFSETS = (-3, -2, -1, 1, 2, 3)
_SLOPE = np.array([-1, 9, -45, 45, -9, 1]) / 60
# The fifth and sixth differences, scaled to give white noise its own size. They vanish on a
# quartic, and wherever a kink lies in the stencil one of them shows it.
_ROUGHNESS = np.array([[-1, 4, -5, 5, -4, 1], [1, -6, 15, 15, -6, 1]]) / np.sqrt([[84], [924]])
_LONGEST = 0.15
"""Three such steps take no entry half way to zero."""
_INTERVALS = 16


class Slope(NamedTuple):
    """A derivative along one direction, from one step size."""

    value: float
    step: float
    roughness: float
    """The noise in the function's values, as the stencil itself shows it."""
    rounding: float
    """The least noise that they can have in their format."""
    is_flat: bool
    """Whether no output moved by a single bit."""


@dataclass
class Probe:
    """The function along one direction in one leaf, and the slopes measured so far."""

    at: Readings
    path: str
    direction: np.ndarray
    stairs: float = 0.0
    """The height of rounding's jumps, once they have been looked for."""
    slopes: dict[float, Slope] = field(default_factory=dict)

    def change(self, step: float) -> float:
        return float(self.at.changes({self.path: self.direction}, step).sum())

    def slope(self, step: float) -> Slope:
        if step not in self.slopes:
            self.slopes[step] = self._measured(step)
        return self.slopes[step]

    def _measured(self, step: float) -> Slope:
        changes = np.array(
            [self.at.changes({self.path: self.direction}, k * step) for k in _OFFSETS]
        )
        if not np.isfinite(changes).all():
            return Slope(0.0, step, np.inf, 0.0, is_flat=False)
        moved = changes.any(0)
        differences = _ROUGHNESS @ changes
        # Sums can cancel by chance, but the outputs' own noises add in squares.
        roughness = max(norm(differences.sum(1)), rms(differences) * moved.size**0.5)
        rounding = norm(self.at.noise[self._reached | moved if moved.any() else ...])
        slope = _SLOPE @ changes.sum(1) / step
        return Slope(slope, step, roughness, rounding + self._input_rounding, not moved.any())

    @cached_property
    def _reached(self) -> np.ndarray:
        """The outputs that a long step moves. A narrow format can swallow all of a short one."""
        steps = () if self.at.value_format == FLOAT64 else (-4, 4)
        return np.any([self.at.changes({self.path: self.direction}, t) != 0 for t in steps], 0)

    @cached_property
    def _input_rounding(self) -> float:
        slopes = finite(self.at.claimed[self.path] * self.at.point[self.path])
        return eps_of(self.at.value_format) * norm(slopes[self.direction != 0]) / 4

    def error_of(self, slope: Slope) -> float:
        return 4 * max(slope.roughness, slope.rounding, self.stairs) / slope.step

    @property
    def best(self) -> Slope:
        return min(self.slopes.values(), key=self.error_of)

    @property
    def error(self) -> float:
        return self.error_of(self.best)

    def gap(self, gradient: np.ndarray) -> float:
        return abs(along(gradient, self.direction) - self.best.value)

    def refine(self, start: float, is_done: Callable[[], bool], patient: bool = False) -> None:
        """Tries longer and shorter steps until `is_done`, or unless `patient` until they hurt."""
        first = self.slope(start)
        ratio = 10 if self.at.value_format == FLOAT64 else 3
        ways = (ratio, 1 / ratio) if first.roughness <= 30 * first.rounding else (1 / ratio, ratio)
        for factor in ways:
            for step in self._ladder(start, factor):
                if is_done():
                    return
                before = self.error
                error = self.error_of(self.slope(step))
                if (error > 2 * before and not patient) or (error == np.inf and factor > 1):
                    break

    def _ladder(self, step: float, factor: float) -> Iterator[float]:
        shortest = 1e-12 if self.at.value_format == FLOAT64 else 2 * eps_of(self.at.value_format)
        while (step := float(f"{step * factor:.6g}")) >= shortest:
            last = self.slopes[max(self.slopes)]
            # A tiny entry may need a step far larger than itself to move the function at all.
            is_tiny = step * abs(self.direction).max() < 1e-3 and last.roughness < 8 * last.rounding
            if step > _LONGEST and not is_tiny:
                return
            yield step

    def look_for_stairs(self) -> None:
        self.stairs = stair_height(self.change, self.best.rounding)

    def integrated_gap(self, gradient_of: Callable[[Readings], np.ndarray]) -> tuple[float, float]:
        """A gradient's mean error in slope over a stretch of the line, and a bound on that figure.

        The integral of a right gradient is the function's change, whatever the curvature. What is
        left over is a trend if the gradient is wrong, and scatter if the function rounds.
        """
        moves, reach = {self.path: self.direction}, 3 * self.best.step
        places, width = np.linspace(-reach, reach, _INTERVALS + 1, retstep=True)
        claims = np.array(
            [along(gradient_of(self.at.moved(moves, t)), self.direction) for t in places]
        )
        integral = np.cumsum([0, *(claims[1:] + claims[:-1])]) * width / 2
        left_over = integral - [self.change(t) for t in places]
        if not np.isfinite(left_over).all():
            return 0.0, np.inf
        trend = places @ left_over / (places @ places)
        scatter = rms(left_over - left_over.mean() - trend * places)
        quadrature = abs(np.diff(claims, 2)).sum() * width / 2
        noise = max(8 * scatter, 4 * self.best.rounding, 4 * self.stairs)
        return abs(float(trend)), float(noise + quadrature) / (2 * reach)

    def at_entries(self, start: int, stop: int) -> "Probe":
        """A probe that moves only the entries with flat indices from `start` up to `stop`."""
        direction = np.zeros_like(self.direction)
        direction.flat[start:stop] = self.direction.flat[start:stop]
        return replace(self, direction=direction, slopes={})

    def worst_entry(self, gradient: np.ndarray) -> int:
        """By bisection, the flat index at which `gradient` is furthest from the differences."""
        entries = np.flatnonzero(self.direction)

        def gap(some: np.ndarray) -> float:
            part = self.at_entries(some[0], some[-1] + 1)
            part.slope(self.best.step)
            return part.gap(gradient)

        while len(entries) > 1:
            entries = max(np.array_split(entries, 2), key=gap)
        return int(entries[0])


def first_step(dtype: np.dtype) -> float:
    """Relative to each entry's size. In float64 it is short enough to miss most kinks."""
    return 1e-6 if dtype == FLOAT64 else _LONGEST / 9 if eps_of(dtype) < 1e-6 else _LONGEST * 0.99
