"""Judging one leaf's gradient: against autodiff, against forward mode, and against differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jnn.gradients.differences import Probe, first_step
from jnn.gradients.formats import FLOAT64, eps_of
from jnn.gradients.readings import Readings, along, norm, random_like, rms
from jnn.gradients.reports import UNDECIDED, WRONG, LeafCheck
from jnn.gradients.slips import slip

_BAND, _BANDS = 32, 6
"""Entries within this factor of each other are probed together, in at most so many bands."""
_ONE_BY_ONE = 64
"""In a narrow format, a leaf of up to this many entries also has each probed alone."""


def allowance(gradient: np.ndarray, tolerance: float) -> np.ndarray:
    """How far each entry may be off: `tolerance` of itself, or up to 30 times that if small."""
    own = tolerance * abs(gradient)
    return np.clip(tolerance * rms(gradient), own, 30 * own)


class _Finding(NamedTuple):
    """What differences say of a gradient along one direction."""

    gap: float
    bound: float
    """The largest gap that a right gradient could show."""


@dataclass
class Case:
    """The evidence on one leaf, at a point near the given one."""

    at: Readings
    path: str
    scale: np.ndarray
    """The natural size of a change to each entry."""
    largest_slope: float
    """Over all entries of all leaves."""
    tolerance: float
    rng: np.random.Generator

    @cached_property
    def claimed(self) -> np.ndarray:
        return self.at.claimed[self.path]

    @cached_property
    def reference(self) -> np.ndarray:
        """What differences are compared with: `jax.grad` wherever there is one."""
        return self._reference_at(self.at)

    def _reference_at(self, at: Readings) -> np.ndarray:
        return (at.autodiff or at.claimed)[self.path]

    @cached_property
    def floor(self) -> np.ndarray:
        """Rounding, in each entry of a gradient that is zero."""
        size = max(self.largest_slope, min(norm(self.at.terms), 1))
        narrow = eps_of(self.at.gradient_format) * rms(self.reference)
        return 32 * eps_of(FLOAT64) * size / self.scale + narrow

    @cached_property
    def allowed(self) -> np.ndarray:
        narrow = 2 * eps_of(self.at.gradient_format) * abs(self.reference)
        return allowance(self.reference, self.tolerance) + narrow + self.floor

    @cached_property
    def _rounded_constants(self) -> np.ndarray:
        """What a constant can cost that was rounded to a whole number, as 0.999 is in bfloat16."""
        return eps_of(self.at.subject.programs.precision) * abs(self.reference)

    def judge(self, thorough: bool) -> LeafCheck:
        """With `thorough`, differences look at small entries apart from the large ones."""
        probes, is_zero = self._probes(thorough), self._is_zero
        found = self._row(probes)
        seen = np.full(self.claimed.shape, np.inf)  # the least error in each entry that would show
        bounds, is_doubtful = [], False
        for probe in probes:
            finding = self._screened(probe)
            if finding.gap > finding.bound:
                index = probe.worst_entry(self.reference)
                alone = self._refined(probe.at_entries(index, index + 1), probe.best.step)
                is_group = np.count_nonzero(probe.direction) > 1
                for suspect in (alone, probe) if is_group else (probe,):
                    finding = self._confirmed(suspect)
                    if finding.gap > finding.bound:
                        return self._against_differences(found, probes, index, suspect.best.step)
                is_doubtful |= finding.gap > 0.7 * finding.bound
            bounds.append(finding.bound)
            # To be seen, an error must outlast the allowance that `_confirmed` makes for noise.
            seen = np.fmin(seen, (2 * finding.bound + 8 * probe.error) / abs(probe.direction))

        if self.at.autodiff:
            gaps, allowed = self._gaps(lambda at: at.claimed[self.path] - at.autodiff[self.path])
            if (gaps > allowed).any():
                return self._against_autodiff(found, int(np.nanargmax(gaps / allowed)))
            seen = allowed
            size = max(self._whole_slope, self.largest_slope)
            is_doubtful |= norm(gaps * self.scale) > self._enough * size and not is_zero
        if note := self._forward_disagreement():
            return replace(found, verdict=WRONG, note=note)

        seen = np.maximum(seen, 2 * self.allowed)
        resolution = float((seen / np.maximum(abs(self.reference), rms(self.reference))).max())
        if not is_doubtful and not is_zero and bounds[0] <= self._enough * self._whole_slope:
            return replace(found, resolution=resolution)
        if not is_doubtful and self._is_too_small_to_measure(probes[0], bounds[0]):
            if self.at.autodiff and not is_zero:
                return replace(found, resolution=resolution)
            return replace(found, verdict="negligible")
        note = (
            f"finite differences are uncertain by {max(bounds) / self._unit:.1e} on a slope of "
            f"{self._whole_slope / self._unit:.1e}; the function is rough or random here, or far "
            "larger than its changes"
        )
        return replace(found, verdict=UNDECIDED, note=note)

    @cached_property
    def _is_zero(self) -> bool:
        return all((abs(g) <= self.floor).all() for g in (self.claimed, self.reference))

    def _row(self, probes: list[Probe]) -> LeafCheck:
        """The leaf's figures, under the verdict `ok`."""
        row = LeafCheck(self.path, self.claimed.shape, "ok", rms(self.claimed) / self._unit)
        if self._is_zero:
            return row
        slope = max(abs(probes[0].best.value), self._whole_slope)
        if probes[0].error <= self._enough * slope:
            gap = max(probe.gap(self.claimed) for probe in probes)
            row = replace(row, differences_error=float(gap / (slope or gap or 1)))
        if self.at.autodiff:
            gap = float(abs(self.claimed - self.reference).max())
            row = replace(row, autodiff_error=gap / (rms(self.reference) or gap))
        return row

    # Differences

    @cached_property
    def _whole_slope(self) -> float:
        return float(abs(self.reference * self.scale).sum())

    @property
    def _enough(self) -> float:
        """Differences must see a wrong factor this close to 1, to vouch for a gradient."""
        eps = eps_of(self.at.precision)
        return max(2e-4, 20 * self.tolerance, min(eps**0.25 / 2, 0.2))

    def _probes(self, thorough: bool) -> list[Probe]:
        """First uphill in every entry, where a wrong factor adds up. Then random directions."""
        noise = self.scale * random_like(self.rng, self.at.point[self.path])
        uphill = np.where(self.reference == 0, noise, np.sign(self.reference).conj() * abs(noise))
        first = self._refined(Probe(self.at, self.path, uphill), first_step(self.at.value_format))
        if first.error > self._enough * max(self._whole_slope, 1e-3 * self.largest_slope):
            self._refined(first, first_step(self.at.value_format), patient=True)
        groups = self._groups() if thorough else [np.True_]
        directions = (np.where(group, noise, 0) for group in groups)
        others = (Probe(self.at, self.path, direction) for direction in directions)
        return [first, *(self._refined(probe, first.best.step) for probe in others)]

    def _groups(self) -> Iterator[np.ndarray]:
        slopes = abs(self.reference * self.scale)
        below = np.nan_to_num(np.log(slopes.max() / slopes) / np.log(_BAND), nan=_BANDS)
        bands = np.minimum(below, _BANDS - 1).astype(int)
        yield from (bands == band for band in np.unique(bands))
        if self.at.value_format != FLOAT64 and 1 < slopes.size <= _ONE_BY_ONE:
            yield from np.eye(slopes.size, dtype=bool).reshape(-1, *slopes.shape)

    def _refined(self, probe: Probe, step: float, patient: bool = False) -> Probe:
        """`probe`, with steps tried until one could show a fault in any one of its entries."""
        moved = probe.direction != 0
        own = self.tolerance * abs(self.reference) + self.floor
        sharp = 10 * float(np.median((own * abs(probe.direction))[moved]))
        sharp = max(sharp, 1e-13 * self.largest_slope)
        probe.refine(step, lambda: probe.error <= sharp, patient)
        return probe

    def _screened(self, probe: Probe) -> _Finding:
        """Strict: all of the gap might be the fault of the least entry."""
        allowed = (self.allowed * abs(probe.direction))[probe.direction != 0]
        slack = max(allowed.min(), 2 * eps_of(self.at.gradient_format) * self._slope_of(probe))
        return _Finding(
            probe.gap(self.reference), probe.error + slack + 1e-9 * self._slope_of(probe)
        )

    def _slope_of(self, probe: Probe) -> float:
        return norm(self.reference * probe.direction)

    def _confirmed(self, probe: Probe) -> _Finding:
        """Lenient: every way in which rounding could make the gap is measured and allowed for."""
        allowed = float((self.allowed * abs(probe.direction)).sum())
        if probe.gap(self.reference) <= probe.error + allowed:
            return _Finding(0, probe.error + allowed)
        probe.look_for_stairs()
        probe.refine(probe.best.step, lambda: probe.error <= allowed)
        allowed += float((self._rounded_constants * abs(probe.direction)).sum())
        claim = along(self.reference, probe.direction)
        if all(slope.is_flat for slope in probe.slopes.values() if slope.step <= probe.best.step):
            # As log(1 + exp(−40)) is: 1 + exp(−40) has lost the change before it is scaled.
            size = max(1, self.largest_slope, norm(self.at.terms))
            if abs(claim) <= eps_of(self.at.value_format) ** 0.75 * size:
                return _Finding(0, abs(claim))
        if probe.gap(self.reference) <= probe.error + allowed:
            return _Finding(0, probe.error + allowed)

        def claim_at(at: Readings) -> float:
            return along(self._reference_at(at), probe.direction)

        def gap_at(at: Readings) -> float:
            return claim_at(at) - replace(probe, at=at, slopes={}).slope(probe.best.step).value

        if self.at.rerounded:
            allowed += 4 * float(self.at.spread(gap_at, self.at.rerounded))
        if self.at.gradient_format == FLOAT64:  # otherwise the integral meets the noise itself
            allowed += 8 * float(self.at.spread(claim_at, self.at.jiggled))
        gap, bound = probe.integrated_gap(self._reference_at)
        return _Finding(gap, bound + allowed)

    def _is_too_small_to_measure(self, probe: Probe, bound: float) -> bool:
        """Whether differences fail only because there is next to nothing to see."""
        eps, best = eps_of(self.at.value_format), probe.best
        if bound <= max(1e-6, eps**0.5) * self.largest_slope:
            return True
        is_only_rounding = max(best.roughness, probe.stairs) <= 32 * best.rounding
        is_constant = rms(self.reference * self.scale) <= eps_of(FLOAT64) * norm(self.at.terms)
        return is_only_rounding and (is_constant or bool(self.at.autodiff))

    # Exact comparisons

    def _gaps(self, gap: Callable[[Readings], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        gaps = abs(gap(self.at))
        if (gaps <= self.allowed).all():
            return gaps, self.allowed
        return gaps, self.allowed + self._rounded_constants + self.at.rounding_in(gap)

    def _forward_disagreement(self) -> str:
        """Compares the two modes along a direction in which every entry counts alike."""
        if self.at.subject.sources[-2:] != ["reverse", "forward"]:
            return ""
        allowed = self.allowed + self._rounded_constants
        weights = np.nan_to_num(allowed.min() / allowed, nan=1)
        direction = np.asarray(weights * random_like(self.rng, self.at.point[self.path]))

        def forward(at: Readings) -> float:
            tangent = at.subject.tangent(at.point, self.path, direction)
            return along(at.cotangent, np.where(at.cotangent == 0, 0, tangent))

        def gap(at: Readings) -> float:
            return forward(at) - along(self._reference_at(at), direction)

        bound = 2 * norm(allowed * direction)
        if abs(gap(self.at)) <= bound or abs(gap(self.at)) <= bound + self.at.rounding_in(gap):
            return ""
        slopes = forward(self.at) / self._unit, along(self.reference, direction) / self._unit
        return "along one direction forward mode gives {:.7g}, but reverse mode {:.7g}".format(
            *slopes
        )

    # Wording

    @property
    def _unit(self) -> float:
        """A lone real output's cotangent, which is divided out of all that is shown."""
        cotangent = self.at.cotangent
        return abs(cotangent.item()) if cotangent.size == 1 and np.isrealobj(cotangent) else 1.0

    def _shown(self, value: complex) -> str:
        sign = np.sign(self.at.cotangent[0]) if self._unit != 1 else 1
        return f"{sign * value / self._unit + 0.0:.7g}"

    def _against_autodiff(self, found: LeafCheck, index: int) -> LeafCheck:
        examples = self.at.subject.examples
        slack = self.allowed + self._rounded_constants
        cause = slip(self.claimed, np.asarray, self.reference, slack, examples)
        values = f"but jax.grad gives {self._shown(self.reference.flat[index])}"
        return self._wrong(found, index, values, cause)

    def _against_differences(
        self, found: LeafCheck, probes: list[Probe], index: int, step: float
    ) -> LeafCheck:
        true_value = 0
        for unit in (1, 1j) if np.iscomplexobj(self.at.point[self.path]) else (1,):
            direction = np.zeros_like(probes[0].direction)
            direction.flat[index] = unit * self.scale.flat[index]
            entry = self._refined(Probe(self.at, self.path, direction, probes[0].stairs), step)
            true_value += entry.best.value / direction.flat[index]
        values = f"and finite differences give {self._shown(true_value)}"
        if self.at.autodiff:
            values = f"jax.grad gives {self._shown(self.reference.flat[index])}, {values}"

        def along_probes(gradient: np.ndarray) -> np.ndarray:
            return np.array([along(gradient, probe.direction) for probe in probes])

        slopes = np.array([probe.best.value for probe in probes])
        allowed = self.allowed + self._rounded_constants
        slack = np.array([p.error + along(allowed, abs(p.direction)) for p in probes])
        doubled = replace(self.at, cotangent=2 * self.at.cotangent).claimed[self.path]
        if self.at.autodiff and (abs(along_probes(self.claimed) - slopes) <= slack).all():
            cause = "jax.grad is the wrong one"
        elif self.claimed.any() and np.array_equal(doubled, self.claimed):
            cause = "it ignores the cotangent"
        else:
            cause = slip(self.claimed, along_probes, slopes, slack, self.at.subject.examples)
        return self._wrong(found, index, values, cause)

    def _wrong(self, found: LeafCheck, flat: int, values: str, cause: str) -> LeafCheck:
        index = tuple(int(i) for i in np.unravel_index(flat, self.claimed.shape))
        note = f"at {list(index)} it is {self._shown(self.claimed.flat[flat])}, {values}"
        return replace(found, verdict=WRONG, index=index, note=f"{note}; {cause}".rstrip("; "))
