"""A function's value and gradients at one point, with estimates of their rounding error."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jnn.gradients.checker.arguments import Leaves
from jnn.gradients.checker.formats import FLOAT64, eps_of, narrowest
from jnn.gradients.checker.subjects import Subject


def norm(values: np.ndarray) -> float:
    """The L2 norm. It rescales first, because the squares of a vanishing gradient underflow."""
    sizes = abs(values).ravel()
    largest = float(sizes.max(initial=0))
    if not 0 < largest < np.inf:
        return largest
    sizes = sizes / largest
    return largest * float(sizes.dot(sizes)) ** 0.5


def rms(values: np.ndarray) -> float:
    return norm(values) / max(values.size, 1) ** 0.5


def zero_nonfinite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


def slope_along(gradient: np.ndarray, direction: np.ndarray) -> float:
    """The directional derivative Re Σ gradient · direction. JAX's convention has no conjugate."""
    return float(np.dot(gradient.ravel(), direction.ravel()).real)


def random_like(rng: np.random.Generator, array: np.ndarray) -> np.ndarray:
    """Draws real and imaginary parts from ±[0.5, 1], so that every entry has a similar weight."""
    uniform = rng.uniform(-0.5, 0.5, (1 + np.iscomplexobj(array), *array.shape))
    parts = uniform + np.copysign(0.5, uniform)
    return parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]


@dataclass
class PassCounter:
    count: int = 0


@dataclass(frozen=True)
class Evaluation:
    """The scalar Re Σ cotangent · outputs and its gradients at `point`, computed lazily."""

    subject: Subject
    point: Leaves
    cotangent: np.ndarray
    paths: Collection[str]
    """The leaves under check. The others are never perturbed, which preserves ties in the data."""
    passes: PassCounter
    value_format: np.dtype = FLOAT64
    """The format in which the values are computed, after any promotion."""
    gradient_format: np.dtype = FLOAT64

    @property
    def precision(self) -> np.dtype:
        """The narrowest format in the code, before promotion."""
        return narrowest(self.subject.programs.precision, self.value_format, self.gradient_format)

    @cached_property
    def outputs(self) -> np.ndarray:
        return self.subject.value(self.point)

    @cached_property
    def terms(self) -> np.ndarray:
        """The magnitude of each output's contribution to the scalar."""
        return abs(self.cotangent * zero_nonfinite(self.outputs))

    @cached_property
    def claimed(self) -> Leaves:
        """The gradient under test."""
        return self.subject.gradient(self.subject.sources[0], self.point, self.cotangent)

    @cached_property
    def autodiff(self) -> Leaves:
        """The reverse-mode gradient as a reference. Empty if it is unavailable or under test."""
        if "reverse" not in self.subject.sources[1:]:
            return {}
        return self.subject.gradient("reverse", self.point, self.cotangent)

    def moved(self, moves: Leaves, step: float = 1.0) -> "Evaluation":
        """Returns the evaluation at `point + step · moves`."""
        return replace(self, point=self._point_after(moves, step))

    def changes(self, moves: Leaves, step: float) -> np.ndarray:
        """Returns the change in each output's contribution at `point + step · moves`.

        Working per output keeps the rounding error of unchanged outputs out of the sum.
        """
        self.passes.count += 1
        outputs = self.subject.value(self._point_after(moves, step))
        return np.where(outputs == self.outputs, 0, self.cotangent * (outputs - self.outputs)).real

    def _point_after(self, moves: Leaves, step: float) -> Leaves:
        return self.point | {p: np.asarray(self.point[p] + step * m) for p, m in moves.items()}

    @cached_property
    def perturbed(self) -> list["Evaluation"]:
        """Evaluations a few ulps away, which differ from this one mainly in their rounding."""
        return [
            self.moved(move, 2 * eps_of(self.gradient_format)) for move in self._random_moves(4)
        ]

    def _random_moves(self, count: int) -> Iterator[Leaves]:
        rng, leaves = (
            np.random.default_rng(0),
            {p: zero_nonfinite(self.point[p]) for p in self.paths},
        )
        for _ in range(count):
            yield {path: leaf * random_like(rng, leaf) for path, leaf in leaves.items()}

    @cached_property
    def noise(self) -> np.ndarray:
        """Each contribution's rounding noise. Large intermediates can raise it above an ulp."""
        least = eps_of(self.value_format) * self.terms / 4
        if self.value_format == FLOAT64:
            return least
        step = 4 * eps_of(self.value_format)
        second_differences = [
            self.changes(move, step) + self.changes(move, -step) for move in self._random_moves(6)
        ]
        return np.maximum(
            least, np.sqrt((zero_nonfinite(np.array(second_differences)) ** 2).mean(0) / 6)
        )

    @cached_property
    def constant_variants(self) -> list["Evaluation"]:
        """Evaluations at the same point, with the low-precision constants perturbed."""
        return [replace(self, subject=variant) for variant in self.subject.constant_variants]

    def rounding_bound(self, gap: Callable[["Evaluation"], Any]) -> Any:
        """Returns an empirical bound on how much of `gap(self)` rounding can explain."""
        deviation = self.max_deviation(gap, self.perturbed)
        return 8 * (deviation + np.median(deviation)) + 4 * self.max_deviation(
            gap, self.constant_variants
        )

    def max_deviation(self, gap: Callable[["Evaluation"], Any], others: list["Evaluation"]) -> Any:
        """Returns the largest change in `gap` between this evaluation and any of `others`."""
        here = np.asarray(gap(self))
        return np.max(
            [abs(0 * here), *(zero_nonfinite(abs(gap(other) - here)) for other in others)], 0
        )
