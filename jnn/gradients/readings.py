"""A function and its gradients at one point, and how far rounding alone can move them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jnn.gradients.arguments import Leaves
from jnn.gradients.formats import FLOAT64, eps_of, narrowest
from jnn.gradients.subjects import Subject


def norm(values: np.ndarray) -> float:
    """Scaled first, since the square of a vanishing gradient underflows."""
    sizes = abs(values).ravel()
    largest = float(sizes.max(initial=0))
    if not 0 < largest < np.inf:
        return largest
    sizes = sizes / largest
    return largest * float(sizes.dot(sizes)) ** 0.5


def rms(values: np.ndarray) -> float:
    return norm(values) / max(values.size, 1) ** 0.5


def finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


def along(gradient: np.ndarray, direction: np.ndarray) -> float:
    """The slope that a gradient claims. JAX's convention has no conjugate here."""
    return float(np.dot(gradient.ravel(), direction.ravel()).real)


def random_like(rng: np.random.Generator, array: np.ndarray) -> np.ndarray:
    """Real and imaginary parts of ±[0.5, 1]: none is small, so no entry's fault can hide."""
    uniform = rng.uniform(-0.5, 0.5, (1 + np.iscomplexobj(array), *array.shape))
    parts = uniform + np.copysign(0.5, uniform)
    return parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]


@dataclass
class Passes:
    count: int = 0


@dataclass(frozen=True)
class Readings:
    """The scalar Re Σ cotangent · outputs at `point`. Each reading is made when first needed."""

    subject: Subject
    point: Leaves
    cotangent: np.ndarray
    paths: Collection[str]
    """The leaves under check. The others never move, so that ties in the data stay ties."""
    passes: Passes
    value_format: np.dtype = FLOAT64
    """What the values are really computed in, after any promotion."""
    gradient_format: np.dtype = FLOAT64

    @property
    def precision(self) -> np.dtype:
        """The narrowest format in the code, promoted or not."""
        return narrowest(self.subject.programs.precision, self.value_format, self.gradient_format)

    @cached_property
    def outputs(self) -> np.ndarray:
        return self.subject.value(self.point)

    @cached_property
    def terms(self) -> np.ndarray:
        """The size of each output's share of the scalar."""
        return abs(self.cotangent * finite(self.outputs))

    @cached_property
    def claimed(self) -> Leaves:
        return self.subject.gradient(self.subject.sources[0], self.point, self.cotangent)

    @cached_property
    def autodiff(self) -> Leaves:
        """A second opinion on every entry, if the claim is not `jax.grad`'s own."""
        if "reverse" not in self.subject.sources[1:]:
            return {}
        return self.subject.gradient("reverse", self.point, self.cotangent)

    def moved(self, moves: Leaves, step: float = 1.0) -> "Readings":
        return replace(self, point=self._point_after(moves, step))

    def changes(self, moves: Leaves, step: float) -> np.ndarray:
        """Each output's share of the scalar's change. One that stays adds no rounding."""
        self.passes.count += 1
        outputs = self.subject.value(self._point_after(moves, step))
        return np.where(outputs == self.outputs, 0, self.cotangent * (outputs - self.outputs)).real

    def _point_after(self, moves: Leaves, step: float) -> Leaves:
        return self.point | {p: np.asarray(self.point[p] + step * m) for p, m in moves.items()}

    @cached_property
    def jiggled(self) -> list["Readings"]:
        """The same a few ulps away, where every rounding falls otherwise."""
        return [self.moved(move, 2 * eps_of(self.gradient_format)) for move in self._moves(4)]

    def _moves(self, count: int) -> Iterator[Leaves]:
        rng, leaves = np.random.default_rng(0), {p: finite(self.point[p]) for p in self.paths}
        for _ in range(count):
            yield {path: leaf * random_like(rng, leaf) for path, leaf in leaves.items()}

    @cached_property
    def noise(self) -> np.ndarray:
        """The rounding in each output's share. Larger numbers inside can put it above an ulp."""
        least = eps_of(self.value_format) * self.terms / 4
        if self.value_format == FLOAT64:
            return least
        step = 4 * eps_of(self.value_format)
        bends = [self.changes(move, step) + self.changes(move, -step) for move in self._moves(6)]
        return np.maximum(least, np.sqrt((finite(np.array(bends)) ** 2).mean(0) / 6))

    @cached_property
    def rerounded(self) -> list["Readings"]:
        return [replace(self, subject=twin) for twin in self.subject.rerounded]

    def rounding_in(self, gap: Callable[["Readings"], Any]) -> Any:
        """A bound, from trying, on how much of `gap(self)` rounding could explain."""
        jiggle = self.spread(gap, self.jiggled)
        return 8 * (jiggle + np.median(jiggle)) + 4 * self.spread(gap, self.rerounded)

    def spread(self, gap: Callable[["Readings"], Any], others: list["Readings"]) -> Any:
        here = np.asarray(gap(self))
        return np.max([abs(0 * here), *(finite(abs(gap(other) - here)) for other in others)], 0)
