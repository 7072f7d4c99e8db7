"""The default schedule of `anneal`, from the energy gaps of a few local minima.

A flip that costs ΔE is accepted with probability exp(−ΔE/T). It is frequent above T = ΔE/3 and
nearly frozen below ΔE/15, so each gap contributes sweeps between those two temperatures. Gaps are
measured in local minima because the fields of random states hide the penalties of constraints.

The pilot run is deterministic, and everything after it uses integers that index tables. NumPy and
each device round powers and logarithms differently, and the chains would soon diverge.
"""

from types import ModuleType

import numpy as np
from jaxtyping import Float, Int

from jnn.core.arrays import AnyArray
from jnn.core.checks import host_or_traced
from jnn.hopfield.dynamics.energy import NO_SWEEPS
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, Plan
from jnn.hopfield.nets.base import Couplings

PROBES = 8
"""The number of chains in the pilot run."""
_MAX_PILOT_SWEEPS = 12
_QUANTILES = 256
_HOT_SWEEPS, _MIN_SWEEPS_PER_HOT_SWEEP = 60, 6
_TIE = np.float32(2**-14)
"""A field below this fraction of its unit's largest field is treated as zero."""

# Gaps and temperatures lie on a logarithmic scale of whole steps, and are counted in bins.
_OCTAVE, _BIN = 1024, 256
_OCTAVE_TABLE = np.exp2(np.arange(_OCTAVE) / _OCTAVE).astype(np.float32)
_BINS = np.arange(-130 * _OCTAVE // _BIN, 130 * _OCTAVE // _BIN, dtype=np.int32)

# A gap's sweeps are distributed over the ratio ΔE/T as a gamma density with its mode at 7.
_BINS_BELOW = np.arange(2, 20, dtype=np.int32)
_RATIOS = np.exp2(_BINS_BELOW * _BIN / _OCTAVE) / 7
_KERNEL = np.round(200 * (_RATIOS * np.exp(1 - _RATIOS)) ** 8).astype(np.int32)
# A bin's weight is the square root of its count, so that rare energy scales also get sweeps.
_ROOTS = np.round(16 * np.sqrt(np.arange(_QUANTILES + 1))).astype(np.int32)


def pilot_schedule(
    net: Couplings, probes: Chains, sweeps: int, engine: str
) -> Float[AnyArray, " sweeps"]:
    """Quenches the probes, and distributes the sweeps according to their energy gaps."""
    stop = np.array([np.clip(sweeps // 10, 2, _MAX_PILOT_SWEEPS)], np.int32)
    minima = advance(net, Plan(stop, "grouped", wants_energy=False), probes, engine).states[:, 0]
    report = Plan(NO_SWEEPS, None, wants_energy=False, wants_fields=True)
    fields = advance(net, report, Chains(minima), engine).states[:, 0]
    is_held = np.False_ if probes.clamp is None else probes.clamp
    xp, (fields, is_held, scale) = host_or_traced(fields, is_held, net.field_scale)
    sizes = _quantiles(xp, xp.where(is_held, 0, abs(fields)))
    gaps = _log_steps(xp, sizes) + _OCTAVE  # ΔE = 2|h|
    shares = _add_hot_start(xp, _sweep_density(xp, gaps), gaps, sweeps)
    steps = _allocate_sweeps(xp, shares, sweeps) - _log_steps(xp, scale)
    octaves, within = xp.divmod(steps, _OCTAVE)
    return xp.ldexp(xp.asarray(_OCTAVE_TABLE)[within], octaves.clip(-120, 120))


def _quantiles(xp: ModuleType, sizes: Float[AnyArray, "probes units"]) -> AnyArray:
    """Quantiles of the fields' sizes, in falling order, without zeros and infinities."""
    sizes = xp.where(xp.isfinite(sizes) & (sizes > 1e-30), sizes, 0)
    ordered = xp.sort(xp.where(sizes > _TIE * sizes.max(0, keepdims=True), sizes, 0).ravel())
    count = (ordered > 0).sum().astype(np.float32)
    from_the_top = (np.arange(_QUANTILES, dtype=np.float32) / _QUANTILES * count).astype(np.int32)
    return xp.where(count > 0, ordered[len(ordered) - 1 - from_the_top], np.float32(1))


def _sweep_density(xp: ModuleType, gaps: Int[AnyArray, " quantiles"]) -> AnyArray:
    """The relative number of sweeps for each bin of temperatures."""
    edges = _BIN * np.arange(_BINS[0], _BINS[-1] + _BINS_BELOW[-1] + 2) - _BIN // 2
    counts = xp.diff(xp.searchsorted(xp.sort(gaps), edges))
    above = np.arange(len(_BINS))[:, None] + _BINS_BELOW[None]
    return (xp.asarray(_ROOTS)[counts][above] * _KERNEL[None]).sum(1, dtype=np.int32)


def _add_hot_start(xp: ModuleType, shares: AnyArray, gaps: AnyArray, sweeps: int) -> AnyArray:
    """Adds a few sweeps that cool from above the largest gap to below the median gap.

    Otherwise strongly coupled units, such as a knapsack's top slack bits, keep their random start.
    """
    top, middle, steps = gaps[0] + _OCTAVE, gaps[_QUANTILES // 2] - _OCTAVE, _BIN * _BINS
    is_hot = (middle <= steps) & (steps <= top)
    one_in = max(_MIN_SWEEPS_PER_HOT_SWEEP, sweeps // _HOT_SWEEPS)
    return (shares + is_hot * (shares.sum() // one_in // is_hot.sum())).astype(np.int32)


def _allocate_sweeps(xp: ModuleType, shares: Int[AnyArray, " bins"], sweeps: int) -> AnyArray:
    """The falling log-temperatures of the sweeps, evenly spaced within each bin."""
    ends = _BIN * shares.cumsum(dtype=np.int32)
    remaining = ((np.arange(sweeps, 0, -1) - 0.5) / sweeps).astype(np.float32)
    places = (remaining * ends[-1].astype(np.float32)).astype(np.int32)
    places = xp.minimum(places, ends[-1] - 1)
    bins = xp.searchsorted(ends, places, "right")
    return _BIN * xp.asarray(_BINS)[bins] + _BIN // 2 + (places - ends[bins]) // shares[bins]


def _log_steps(xp: ModuleType, values: AnyArray) -> AnyArray:
    """The logarithm of positive numbers, rounded up to a step."""
    mantissas, exponents = xp.frexp(values.astype(np.float32))
    within = xp.searchsorted(_OCTAVE_TABLE, 2 * mantissas)
    return (_OCTAVE * (exponents - 1) + within).astype(np.int32)
