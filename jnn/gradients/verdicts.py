"""Judging one leaf's gradient from the evidence on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jnn.gradients.differences import STEPS, Probe, Prober, random_direction
from jnn.gradients.reports import UNDECIDED, WRONG, LeafCheck

_AGREEMENT = 1e-5
"""How far an entry may be off, as a share of the leaf's root mean square."""
_SHARP = 1e-4
"""Differences this tight, as a share of that root mean square, show a fault in any one entry."""
_ENOUGH = 2e-4
"""Differences must be this tight, as a share of the gradient's norm, to vouch for it."""


def rms(values: np.ndarray) -> float:
    largest = float(abs(values).max(initial=0))
    return largest * float(np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0


def agree(a: np.ndarray, b: np.ndarray, floor: float) -> bool:
    return bool((abs(a - b) <= _AGREEMENT * rms(b) + floor).all())


def slip(gradient: np.ndarray, measure: Callable[[np.ndarray], Any], truth: Any, batch: int) -> str:
    """Names a common mistake, given that `measure(the right gradient)` would be `truth`."""

    def fits(candidate: np.ndarray) -> bool:
        return rms(measure(candidate) - truth) <= 1e-5 * rms(truth)

    if not gradient.any():
        return "it is zero throughout"
    if gradient.ndim > 1 and gradient.shape[-1] == gradient.shape[-2] and fits(gradient.mT):
        return "it is transposed"
    if not truth.any():
        return "it should be zero"
    unit = truth / rms(truth)
    factor = float(np.vdot(measure(gradient), unit) / np.vdot(truth, unit))
    if factor == 0 or not fits(gradient / factor):
        return ""
    if np.isclose(factor, -1):
        return "its sign is flipped"
    if batch > 1 and np.isclose(factor, batch):
        return f"it is too large by the batch size, {batch}"
    if batch > 1 and np.isclose(factor * batch, 1):
        return f"it is too small by the batch size, {batch}"
    return f"it is {factor:.6g} times the true gradient"


@dataclass
class Case:
    """The evidence on one leaf, at a point near the given one."""

    path: str
    claimed: np.ndarray
    autodiff: np.ndarray | None
    """A second opinion on every entry; None if `claimed` is itself autodiff's."""
    prober: Prober
    scale: np.ndarray
    """The natural size of a change to each entry."""
    floor: float
    """Rounding, in an entry of this gradient."""
    largest_slope: float
    """Over all leaves."""
    batch: int

    def judge(self, rng: np.random.Generator) -> LeafCheck:
        reference = self.claimed if self.autodiff is None else self.autodiff
        probes = self._probe(rng, reference)
        size, norm = rms(reference), self._norm(reference)
        negligible = size <= self.floor and rms(self.claimed) <= self.floor
        uncertainty = max(probe.best().error for probe in probes)
        resolved = uncertainty <= _ENOUGH * norm
        found = LeafCheck(self.path, self.claimed.shape, "ok", size)
        if resolved or self._refuted(probes, self.claimed):
            slopes = max(norm, *(abs(probe.best().value) for probe in probes))
            gap = max(probe.gap(self.claimed) for probe in probes)
            found = replace(found, differences_error=gap / (slopes or gap))
        if self.autodiff is not None and not negligible:
            gap = float(abs(self.claimed - reference).max())
            found = replace(found, autodiff_error=gap / (size or gap))

        if self._refuted(probes, reference):
            return self._against_differences(found, probes, reference)
        if not agree(self.claimed, reference, self.floor):
            return self._against_autodiff(found, reference)
        # One step may object with no other to bear it out.
        unopposed = all(probe.gap(reference) <= self._allowed(probe, reference) for probe in probes)
        if unopposed and resolved:
            return found
        if unopposed and self._too_small_to_resolve(probes, uncertainty):
            return replace(found, verdict="negligible") if negligible else found
        return replace(
            found,
            verdict=UNDECIDED,
            note=f"finite differences are uncertain by {uncertainty:.1e} on slopes of {norm:.1e}; "
            "the function is rough here, rounds to float32, or is far larger than its changes",
        )

    def _too_small_to_resolve(self, probes: list[Probe], uncertainty: float) -> bool:
        """Whether differences fail only because there is next to nothing to measure."""
        if uncertainty <= 1e-6 * self.largest_slope:
            return True
        best = [probe.best() for probe in probes]
        if self.autodiff is None:
            return not self.largest_slope and all(slope.is_flat for slope in best)
        return all(slope.error * slope.step <= 4 * self.prober.rounding for slope in best)

    def _probe(self, rng: np.random.Generator, gradient: np.ndarray) -> list[Probe]:
        """Tries step after step, until the slopes are sharp and bear `gradient` out."""
        probes = [Probe(random_direction(rng, self.scale), []) for _ in range(2)]
        sharp = _SHARP * rms(gradient * self.scale)
        for probe in probes:
            for step in STEPS:
                probe.slopes.append(self.prober.slope(probe.direction, step))
                if probe.best().error <= sharp and probe.gap(gradient) <= self._allowed(
                    probe, gradient
                ):
                    break
        return probes

    def _norm(self, gradient: np.ndarray) -> float:
        return rms(gradient * self.scale) * gradient.size**0.5

    def _tolerance(self, gradient: np.ndarray) -> float:
        return _AGREEMENT * rms(gradient * self.scale) + 1e-9 * self._norm(gradient)

    def _allowed(self, probe: Probe, gradient: np.ndarray) -> float:
        return probe.best().error + self._tolerance(gradient)

    def _refuted(self, probes: list[Probe], gradient: np.ndarray) -> bool:
        return any(
            probe.gap(gradient) > self._allowed(probe, gradient)
            and probe.witnesses_against(gradient, self._tolerance(gradient)) > 1
            for probe in probes
        )

    def _against_autodiff(self, found: LeafCheck, truth: np.ndarray) -> LeafCheck:
        worst = int(abs(self.claimed - truth).argmax())
        values = f"{self.claimed.flat[worst]:.7g}, but jax.grad gives {truth.flat[worst]:.7g}"
        return self._wrong(found, worst, values, slip(self.claimed, np.asarray, truth, self.batch))

    def _against_differences(
        self, found: LeafCheck, probes: list[Probe], reference: np.ndarray
    ) -> LeafCheck:
        only_autodiff = not any(
            p.gap(self.claimed) > self._allowed(p, self.claimed) for p in probes
        )
        suspect = reference if only_autodiff else self.claimed
        worst, true_value = self.prober.worst_entry(
            max(probes, key=lambda p: p.gap(suspect)), suspect
        )
        values = f"{self.claimed.flat[worst]:.7g}, "
        if self.autodiff is not None:
            values += f"jax.grad gives {self.autodiff.flat[worst]:.7g}, "
        values += f"and finite differences give {true_value:.7g}"
        if only_autodiff:
            return self._wrong(found, worst, values, "jax.grad is the wrong one")

        def along_probes(gradient: np.ndarray) -> np.ndarray:
            return np.array([np.vdot(gradient, probe.direction) for probe in probes])

        slopes = np.array([probe.best().value for probe in probes])
        return self._wrong(found, worst, values, slip(suspect, along_probes, slopes, self.batch))

    def _wrong(self, found: LeafCheck, worst: int, values: str, cause: str) -> LeafCheck:
        index = tuple(int(i) for i in np.unravel_index(worst, self.claimed.shape))
        note = f"at {list(index)} it is {values}" + (f"; {cause}" if cause else "")
        return replace(found, verdict=WRONG, index=index, note=note)
