"""Checking one leaf's gradient against autodiff, forward mode and finite differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jnn.gradients.checker.common_mistakes import diagnose_mistake
from jnn.gradients.checker.evaluation import Evaluation, norm, random_like, rms, slope_along
from jnn.gradients.checker.finite_differences import Probe, first_step
from jnn.gradients.checker.formats import FLOAT64, eps_of
from jnn.gradients.checker.reports import UNDECIDED, WRONG, LeafCheck

_BAND_RATIO, _MAX_BANDS = 32, 6
"""Entries whose gradients are within this ratio are probed together, in at most this many bands."""
_MAX_ELEMENTWISE = 64
"""In low precision, leaves of up to this size are also probed one entry at a time."""


def allowance(gradient: np.ndarray, tolerance: float) -> np.ndarray:
    """Each entry's absolute tolerance: `tolerance` × |entry|, or up to 30× that if small."""
    own = tolerance * abs(gradient)
    return np.clip(tolerance * rms(gradient), own, 30 * own)


class _Discrepancy(NamedTuple):
    """The disagreement between a gradient and finite differences, along one direction."""

    gap: float
    bound: float
    """The largest gap that a correct gradient could have."""


@dataclass
class LeafChecker:
    """Checks one leaf's gradient, at a point near the given one."""

    at: Evaluation
    path: str
    scale: np.ndarray
    """The step scale of each entry. Finite-difference steps are relative to it."""
    largest_slope: float
    """The largest |gradient × scale| over all entries of all leaves."""
    tolerance: float
    rng: np.random.Generator

    @cached_property
    def claimed(self) -> np.ndarray:
        return self.at.claimed[self.path]

    @cached_property
    def reference(self) -> np.ndarray:
        """The gradient that finite differences are compared with: `jax.grad` if available."""
        return self._reference_at(self.at)

    def _reference_at(self, at: Evaluation) -> np.ndarray:
        return (at.autodiff or at.claimed)[self.path]

    @cached_property
    def floor(self) -> np.ndarray:
        """Each entry's rounding error. A smaller gradient counts as zero."""
        size = max(self.largest_slope, min(norm(self.at.terms), 1))
        narrow = eps_of(self.at.gradient_format) * rms(self.reference)
        return 32 * eps_of(FLOAT64) * size / self.scale + narrow

    @cached_property
    def allowed(self) -> np.ndarray:
        """Each entry's absolute tolerance, including rounding error."""
        narrow = 2 * eps_of(self.at.gradient_format) * abs(self.reference)
        return allowance(self.reference, self.tolerance) + narrow + self.floor

    @cached_property
    def _rounded_constants(self) -> np.ndarray:
        """The possible error from constants that round to integers, as 0.999 does in bfloat16."""
        return eps_of(self.at.subject.programs.precision) * abs(self.reference)

    def judge(self, thorough: bool) -> LeafCheck:
        """Returns the verdict. With `thorough`, small and large entries are probed separately."""
        probes, is_zero = self._probes(thorough), self._is_zero
        found = self._row(probes)
        # The smallest error in each entry that the check would detect.
        detectable = np.full(self.claimed.shape, np.inf)
        bounds, is_doubtful = [], False
        for probe in probes:
            test = self._screen(probe)
            if test.gap > test.bound:
                index = probe.worst_entry(self.reference)
                alone = self._refined(probe.at_entries(index, index + 1), probe.best.step)
                is_group = np.count_nonzero(probe.direction) > 1
                for suspect in (alone, probe) if is_group else (probe,):
                    test = self._confirm(suspect)
                    if test.gap > test.bound:
                        return self._differences_failure(found, probes, index, suspect.best.step)
                is_doubtful |= test.gap > 0.7 * test.bound
            bounds.append(test.bound)
            # To be detected, an error must exceed the allowance that `_confirm` makes for noise.
            detectable = np.fmin(
                detectable, (2 * test.bound + 8 * probe.error) / abs(probe.direction)
            )

        if self.at.autodiff:
            gaps, allowed = self._gaps(lambda at: at.claimed[self.path] - at.autodiff[self.path])
            if (gaps > allowed).any():
                return self._autodiff_failure(found, int(np.nanargmax(gaps / allowed)))
            detectable = allowed
            size = max(self._total_slope, self.largest_slope)
            is_doubtful |= norm(gaps * self.scale) > self._accuracy_needed * size and not is_zero
        if note := self._forward_disagreement():
            return replace(found, verdict=WRONG, note=note)

        detectable = np.maximum(detectable, 2 * self.allowed)
        sizes = np.maximum(abs(self.reference), rms(self.reference))
        resolution = float((detectable / sizes).max())
        is_accurate = bounds[0] <= self._accuracy_needed * self._total_slope
        if is_accurate and not is_doubtful and not is_zero:
            return replace(found, resolution=resolution)
        if not is_doubtful and self._is_too_small_to_measure(probes[0], bounds[0]):
            if self.at.autodiff and not is_zero:
                return replace(found, resolution=resolution)
            return replace(found, verdict="negligible")
        bound, slope = (value / self._cotangent_scale for value in (max(bounds), self._total_slope))
        note = (
            f"finite differences are uncertain by {bound:.1e} on a slope of {slope:.1e}; "
            "the function is rough or random here, or far larger than its changes"
        )
        return replace(found, verdict=UNDECIDED, note=note)

    @cached_property
    def _is_zero(self) -> bool:
        return all((abs(g) <= self.floor).all() for g in (self.claimed, self.reference))

    def _row(self, probes: list[Probe]) -> LeafCheck:
        """Returns the leaf's report row, with the provisional verdict `ok`."""
        row = LeafCheck(
            self.path, self.claimed.shape, "ok", rms(self.claimed) / self._cotangent_scale
        )
        if self._is_zero:
            return row
        slope = max(abs(probes[0].best.value), self._total_slope)
        if probes[0].error <= self._accuracy_needed * slope:
            gap = max(probe.gap(self.claimed) for probe in probes)
            row = replace(row, differences_error=float(gap / (slope or gap or 1)))
        if self.at.autodiff:
            gap = float(abs(self.claimed - self.reference).max())
            row = replace(row, autodiff_error=gap / (rms(self.reference) or gap))
        return row

    # Finite differences

    @cached_property
    def _total_slope(self) -> float:
        return float(abs(self.reference * self.scale).sum())

    @property
    def _accuracy_needed(self) -> float:
        """The relative accuracy that finite differences must reach for a verdict of `ok`."""
        eps = eps_of(self.at.precision)
        return max(2e-4, 20 * self.tolerance, min(eps**0.25 / 2, 0.2))

    def _probes(self, thorough: bool) -> list[Probe]:
        """Probes along the gradient's signs, where a wrong factor adds up, and then at random."""
        noise = self.scale * random_like(self.rng, self.at.point[self.path])
        uphill = np.where(self.reference == 0, noise, np.sign(self.reference).conj() * abs(noise))
        first = self._refined(Probe(self.at, self.path, uphill), first_step(self.at.value_format))
        if first.error > self._accuracy_needed * max(self._total_slope, 1e-3 * self.largest_slope):
            self._refined(first, first_step(self.at.value_format), exhaustive=True)
        groups = self._groups() if thorough else [np.True_]
        directions = (np.where(group, noise, 0) for group in groups)
        others = (Probe(self.at, self.path, direction) for direction in directions)
        return [first, *(self._refined(probe, first.best.step) for probe in others)]

    def _groups(self) -> Iterator[np.ndarray]:
        """Yields masks of the entries to probe together: bands of similar gradient magnitude."""
        slopes = abs(self.reference * self.scale)
        below = np.nan_to_num(np.log(slopes.max() / slopes) / np.log(_BAND_RATIO), nan=_MAX_BANDS)
        bands = np.minimum(below, _MAX_BANDS - 1).astype(int)
        yield from (bands == band for band in np.unique(bands))
        if self.at.value_format != FLOAT64 and 1 < slopes.size <= _MAX_ELEMENTWISE:
            yield from np.eye(slopes.size, dtype=bool).reshape(-1, *slopes.shape)

    def _refined(self, probe: Probe, step: float, exhaustive: bool = False) -> Probe:
        """Adapts the step until the probe could detect an error in a single entry."""
        moved = probe.direction != 0
        own = self.tolerance * abs(self.reference) + self.floor
        target_error = 10 * float(np.median((own * abs(probe.direction))[moved]))
        target_error = max(target_error, 1e-13 * self.largest_slope)
        probe.refine(step, lambda: probe.error <= target_error, exhaustive)
        return probe

    def _screen(self, probe: Probe) -> _Discrepancy:
        """A strict first test, which assumes that the whole gap comes from the smallest entry."""
        allowed = (self.allowed * abs(probe.direction))[probe.direction != 0]
        slack = max(allowed.min(), 2 * eps_of(self.at.gradient_format) * self._slope_of(probe))
        return _Discrepancy(
            probe.gap(self.reference), probe.error + slack + 1e-9 * self._slope_of(probe)
        )

    def _slope_of(self, probe: Probe) -> float:
        return norm(self.reference * probe.direction)

    def _confirm(self, probe: Probe) -> _Discrepancy:
        """A lenient second test, which measures and allows for each source of rounding error."""
        allowed = float((self.allowed * abs(probe.direction)).sum())
        if probe.gap(self.reference) <= probe.error + allowed:
            return _Discrepancy(0, probe.error + allowed)
        probe.measure_quantisation()
        probe.refine(probe.best.step, lambda: probe.error <= allowed)
        allowed += float((self._rounded_constants * abs(probe.direction)).sum())
        claim = slope_along(self.reference, probe.direction)
        if all(slope.is_flat for slope in probe.slopes.values() if slope.step <= probe.best.step):
            # Rounding can flatten a function: in log(1 + exp(−40)), the sum absorbs any change.
            size = max(1, self.largest_slope, norm(self.at.terms))
            if abs(claim) <= eps_of(self.at.value_format) ** 0.75 * size:
                return _Discrepancy(0, abs(claim))
        if probe.gap(self.reference) <= probe.error + allowed:
            return _Discrepancy(0, probe.error + allowed)

        def claim_at(at: Evaluation) -> float:
            return slope_along(self._reference_at(at), probe.direction)

        def gap_at(at: Evaluation) -> float:
            return claim_at(at) - replace(probe, at=at, slopes={}).slope(probe.best.step).value

        if self.at.constant_variants:
            allowed += 4 * float(self.at.max_deviation(gap_at, self.at.constant_variants))
        if self.at.gradient_format == FLOAT64:  # otherwise the integral measures this noise
            allowed += 8 * float(self.at.max_deviation(claim_at, self.at.perturbed))
        gap, bound = probe.integrated_gap(self._reference_at)
        return _Discrepancy(gap, bound + allowed)

    def _is_too_small_to_measure(self, probe: Probe, bound: float) -> bool:
        """Whether finite differences are inconclusive only because the gradient is negligible."""
        eps, best = eps_of(self.at.value_format), probe.best
        if bound <= max(1e-6, eps**0.5) * self.largest_slope:
            return True
        is_only_rounding = max(best.roughness, probe.quantisation) <= 32 * best.rounding
        is_constant = rms(self.reference * self.scale) <= eps_of(FLOAT64) * norm(self.at.terms)
        return is_only_rounding and (is_constant or bool(self.at.autodiff))

    # Exact comparisons

    def _gaps(self, gap: Callable[[Evaluation], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        gaps = abs(gap(self.at))
        if (gaps <= self.allowed).all():
            return gaps, self.allowed
        return gaps, self.allowed + self._rounded_constants + self.at.rounding_bound(gap)

    def _forward_disagreement(self) -> str:
        """Compares forward and reverse mode. Returns a message if they disagree, or else `""`.

        The direction is weighted so that every entry's tolerance counts equally.
        """
        if self.at.subject.sources[-2:] != ["reverse", "forward"]:
            return ""
        allowed = self.allowed + self._rounded_constants
        weights = np.nan_to_num(allowed.min() / allowed, nan=1)
        direction = np.asarray(weights * random_like(self.rng, self.at.point[self.path]))

        def forward(at: Evaluation) -> float:
            tangent = at.subject.tangent(at.point, self.path, direction)
            return slope_along(at.cotangent, np.where(at.cotangent == 0, 0, tangent))

        def gap(at: Evaluation) -> float:
            return forward(at) - slope_along(self._reference_at(at), direction)

        bound = 2 * norm(allowed * direction)
        if abs(gap(self.at)) <= bound or abs(gap(self.at)) <= bound + self.at.rounding_bound(gap):
            return ""
        slopes = (
            forward(self.at) / self._cotangent_scale,
            slope_along(self.reference, direction) / self._cotangent_scale,
        )
        return "along one direction forward mode gives {:.7g}, but reverse mode {:.7g}".format(
            *slopes
        )

    # Failure messages

    @property
    def _cotangent_scale(self) -> float:
        """The magnitude of a real scalar output's cotangent. Reported values are divided by it."""
        cotangent = self.at.cotangent
        return abs(cotangent.item()) if cotangent.size == 1 and np.isrealobj(cotangent) else 1.0

    def _format(self, value: complex) -> str:
        sign = np.sign(self.at.cotangent[0]) if self._cotangent_scale != 1 else 1
        return f"{sign * value / self._cotangent_scale + 0.0:.7g}"

    def _autodiff_failure(self, found: LeafCheck, index: int) -> LeafCheck:
        examples = self.at.subject.examples
        slack = self.allowed + self._rounded_constants
        cause = diagnose_mistake(self.claimed, np.asarray, self.reference, slack, examples)
        values = f"but jax.grad gives {self._format(self.reference.flat[index])}"
        return self._failure(found, index, values, cause)

    def _differences_failure(
        self, found: LeafCheck, probes: list[Probe], index: int, step: float
    ) -> LeafCheck:
        true_value = 0
        for unit in (1, 1j) if np.iscomplexobj(self.at.point[self.path]) else (1,):
            direction = np.zeros_like(probes[0].direction)
            direction.flat[index] = unit * self.scale.flat[index]
            entry = self._refined(
                Probe(self.at, self.path, direction, probes[0].quantisation), step
            )
            true_value += entry.best.value / direction.flat[index]
        values = f"and finite differences give {self._format(true_value)}"
        if self.at.autodiff:
            values = f"jax.grad gives {self._format(self.reference.flat[index])}, {values}"

        def along_probes(gradient: np.ndarray) -> np.ndarray:
            return np.array([slope_along(gradient, probe.direction) for probe in probes])

        slopes = np.array([probe.best.value for probe in probes])
        allowed = self.allowed + self._rounded_constants
        slack = np.array([p.error + slope_along(allowed, abs(p.direction)) for p in probes])
        doubled = replace(self.at, cotangent=2 * self.at.cotangent).claimed[self.path]
        if self.at.autodiff and (abs(along_probes(self.claimed) - slopes) <= slack).all():
            cause = "jax.grad is the wrong one"
        elif self.claimed.any() and np.array_equal(doubled, self.claimed):
            cause = "it ignores the cotangent"
        else:
            cause = diagnose_mistake(
                self.claimed, along_probes, slopes, slack, self.at.subject.examples
            )
        return self._failure(found, index, values, cause)

    def _failure(self, found: LeafCheck, flat: int, values: str, cause: str) -> LeafCheck:
        index = tuple(int(i) for i in np.unravel_index(flat, self.claimed.shape))
        note = f"at {list(index)} it is {self._format(self.claimed.flat[flat])}, {values}"
        return replace(found, verdict=WRONG, index=index, note=f"{note}; {cause}".rstrip("; "))
