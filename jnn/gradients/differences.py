"""Finite differences that know their own error.

A leaf is probed along a few random directions, so the cost does not grow with its size. Each
estimate comes with a bound that widens by itself at a kink or in noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

EPS = float(np.finfo(np.float64).eps)
STEPS = (1e-6, 1e-8, 1e-4, 1e-7, 1e-5, 1e-3, 1e-2)
"""Relative to the leaf's scale, in the order they are tried. The first nearly always serves."""


class Slope(NamedTuple):
    """A derivative along one direction."""

    value: float
    error: float
    step: float
    is_flat: bool
    """Whether the function's value did not move by a single bit."""


@dataclass
class Probe:
    """The function along one direction, and the slopes measured so far."""

    direction: np.ndarray
    slopes: list[Slope]

    def best(self) -> Slope:
        """The tightest slope, trusted only as far as those from larger steps bear it out.

        A small step can land on one stair of a function that rounds, and see no noise at all.
        """

        def widened(slope: Slope) -> Slope:
            larger = (other for other in self.slopes if other.step > slope.step)
            gaps = [gap for o in larger if (gap := abs(slope.value - o.value)) > 20 * o.error]
            return slope._replace(error=max([slope.error, *gaps]))

        return min(map(widened, self.slopes), key=lambda slope: slope.error)

    def gap(self, gradient: np.ndarray) -> float:
        return abs(float(np.vdot(gradient, self.direction)) - self.best().value)

    def witnesses_against(self, gradient: np.ndarray, tolerance: float) -> int:
        """How many steps rule `gradient` out."""
        claim = np.vdot(gradient, self.direction)
        moves = not all(slope.is_flat for slope in self.slopes if slope.step <= 1e-4)
        return sum(
            abs(claim - slope.value) > slope.error + tolerance
            for slope in self.slopes
            if not (slope.is_flat and moves)
        )


@dataclass
class Prober:
    """Measures slopes of `f`, a function of one leaf, at `point`."""

    f: Callable[[np.ndarray], float]
    point: np.ndarray
    value: float
    rounding: float
    """The least error that a value of `f` carries."""

    def slope(self, direction: np.ndarray, step: float) -> Slope:
        far_left, left, right, far_right = changes = [
            self.f(self.point + k * step * direction) - self.value for k in (-2, -1, 1, 2)
        ]
        if not np.isfinite(changes).all():
            return Slope(0.0, np.inf, step, is_flat=False)
        five_point = (8 * (right - left) - (far_right - far_left)) / (12 * step)
        # Third and fourth differences vanish on a parabola. Wherever a kink lies in the stencil,
        # together they exceed the error that it causes.
        third = far_right - 2 * right + 2 * left - far_left
        fourth = far_right - 4 * right - 4 * left + far_left
        error = (self.rounding + 4 * (abs(third) + abs(fourth))) / step
        return Slope(five_point, error, step, is_flat=not any(changes))

    def worst_entry(self, probe: Probe, gradient: np.ndarray) -> tuple[int, float]:
        """By bisection, a flat index at which `gradient` is wrong, and the true value there."""
        step = probe.best().step

        def part(start: int, stop: int) -> np.ndarray:
            direction = np.zeros(self.point.size)
            direction[start:stop] = probe.direction.ravel()[start:stop]
            return direction.reshape(self.point.shape)

        def gap(span: tuple[int, int]) -> float:
            direction = part(*span)
            return abs(self.slope(direction, step).value - float(np.vdot(gradient, direction)))

        start, stop = 0, self.point.size
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = max((start, middle), (middle, stop), key=gap)
        return start, self.slope(part(start, stop), step).value / probe.direction.ravel()[start]


def random_direction(rng: np.random.Generator, scale: np.ndarray) -> np.ndarray:
    """Entries of ±[0.5, 1] × scale: none is small, so no entry's fault can hide."""
    uniform = rng.uniform(-0.5, 0.5, scale.shape)
    return (uniform + np.copysign(0.5, uniform)) * scale
