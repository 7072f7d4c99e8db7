"""Temperatures for parallel tempering, spaced by pilot runs so that all swap equally often."""

import math

import numpy as np
from jaxtyping import Array, Float

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import host_or_traced, known_true, require_count, require_positive
from jnn.core.devices import on_device, on_host
from jnn.core.memory import require_memory
from jnn.hopfield.bits import ceil_div
from jnn.hopfield.engines.choice import advance
from jnn.hopfield.engines.plans import Chains, Plan, Swaps
from jnn.hopfield.exact import divide
from jnn.hopfield.nets.base import Couplings, Net, require_binary, require_energy
from jnn.hopfield.states import random_states
from jnn.hopfield.types import Seed

_SEED = np.array([3, 4], np.uint32)
_PROBES, _QUENCH = 8, np.array([100], np.int32)
_HOTTEST_OVER_FIELD, _HOTTEST_OVER_COLDEST = 1.3, 5
_COLDEST = 1e-30
_PILOTS, _PILOT_SWEEPS, _PILOT_REPLICAS = 4, 100, 2
_MAX_TEMPERATURES, _GRID_STEPS = 1024, 2**15


def ladder(
    net: Net,
    *,
    coldest: float | None = None,
    hottest: float | None = None,
    count: int | None = None,
    engine: str = "auto",
) -> Float[Array, " count"]:
    """A temperature ladder for `temper`, with about equal swap rates between all neighbours.

    The temperatures start in geometric progression. After each of four pilot runs of 100 sweeps,
    they move to equalise the rejection rates (Syed, Bouchard-Côté, Deligiannidis and Doucet 2022).

    Args:
        net: A net of ±1 units.
        coldest: The lowest temperature; by default a fifth of `hottest`.
        hottest: The highest temperature. By default it is 1.3 times the root mean square local
            field in some local minima, which mean-field theory puts in the paramagnetic phase.
        count: The number of temperatures. By default it is 0.8√N, rounded up to a multiple of 8,
            which gives a spin glass a swap rate of about ½ between the default ends.
        engine: As for `recall`.

    Returns:
        Rising temperatures, of shape (count,). They are deterministic.

    >>> from jnn.hopfield import lattice
    >>> found = ladder(lattice((8, 8)), coldest=1.5, hottest=4, count=6)
    >>> found.shape, float(found[0]), float(found[-1])
    ((6,), 1.5, 4.0)
    """
    require_binary(net, "ladder")
    require_energy(net, "ladder")
    if count is None:
        count = min(8 * math.ceil(0.1 * math.sqrt(net.size)), _MAX_TEMPERATURES)
    require_count("count", count, least=2)
    if count > _MAX_TEMPERATURES:
        raise ValueError(f"count can be up to {_MAX_TEMPERATURES:,}, not {count:,}")
    chains = _PILOT_REPLICAS * count
    require_memory(24 * chains * net.size, f"{count} temperatures", "ask for fewer")

    # Temperatures are integer indices into a fine grid, so that every device gives the same ladder.
    grid = _temperature_grid(net.couplings, coldest, hottest, engine)
    steps: AnyArray = (np.arange(count) * _GRID_STEPS // (count - 1)).astype(np.int32)
    states = random_states(_SEED, chains, net.size)
    for pilot in range(_PILOTS):
        stop = np.array([(pilot + 1) * _PILOT_SWEEPS], np.int32)
        temperatures = namespace(grid, steps).asarray(grid)[steps]
        plan, start = tempering_plan(stop, _SEED, states, temperatures, stop[0] - _PILOT_SWEEPS)
        end = advance(net.couplings, plan, start, engine)
        accepted = end.swap_counts().accepted.reshape(-1, count).sum(0, np.int32)[:-1]
        states, steps = end.states[:, 0], _equalise_swap_rates(steps, accepted)
    return on_device(namespace(grid, steps).asarray(grid)[steps] + end.nan_flags()[0])


def tempering_plan(
    stops: np.ndarray,
    seed: Seed,
    states: AnyArray,
    temperatures: AnyArray,
    first_sweep: int = 0,
    packs_states: bool = False,
) -> tuple[Plan, Chains]:
    """The plan and chains for parallel tempering. `states` is (replicas · temperatures, N)."""
    xp, count = namespace(temperatures), len(states)
    betas = 1 / temperatures
    plan = Plan(
        stops,
        "grouped",
        "glauber",
        seed,
        first_sweep=np.int32(first_sweep),
        packs_states=packs_states,
        beta_gaps=betas - xp.roll(betas, -1),
    )
    numbers, swaps = np.arange(count, dtype=np.uint32), Swaps(*np.zeros((3, count), np.int32))
    each = xp.tile(temperatures, count // len(temperatures))
    return plan, Chains(states, None, numbers, each, swaps)


def _temperature_grid(
    net: Couplings, coldest: float | None, hottest: float | None, engine: str
) -> AnyArray:
    for name, value in {"coldest": coldest, "hottest": hottest}.items():
        if value is not None:
            require_positive(name, value)
            if known_true(value < _COLDEST) or known_true(value > 1 / _COLDEST):
                raise ValueError(f"{name} must be from 1e-30 to 1e30, not {value}; rescale the net")
    top = _paramagnetic_temperature(net, engine) if hottest is None else hottest
    if coldest is None:
        return top * np.geomspace(1 / _HOTTEST_OVER_COLDEST, 1, _GRID_STEPS + 1, dtype=np.float32)
    if known_true(coldest >= top):
        raise ValueError(f"coldest must be below hottest, which is {top:.4g}, not {coldest}")
    xp, ends = host_or_traced(coldest, top)
    return xp.geomspace(*ends, _GRID_STEPS + 1).astype(np.float32)


def _paramagnetic_temperature(net: Couplings, engine: str) -> AnyArray:
    probes = Chains(random_states(_SEED, _PROBES, net.size))
    in_minima = advance(net, Plan(_QUENCH, "grouped", wants_fields=True), probes, engine)
    fields = divide(in_minima.states, on_host(net.field_scale))
    xp = namespace(fields)
    fields = xp.where(xp.isfinite(fields), abs(fields), 0)  # an energy may forbid states
    largest = xp.where(fields.any(), fields.max(), 1)  # or squares could overflow
    strength = largest * xp.sqrt(xp.where(fields.any(), ((fields / largest) ** 2).mean(), 1))
    # Rounding to five bits hides the differences between devices in the sum above.
    fraction, exponent = xp.frexp(np.float32(_HOTTEST_OVER_FIELD) * strength)
    return xp.ldexp(xp.round(32 * fraction), exponent - 5)


def _equalise_swap_rates(steps: AnyArray, accepted: AnyArray) -> AnyArray:
    """Places the temperatures at equal steps of the cumulative rejection rate."""
    xp, pairs = namespace(steps, accepted), len(accepted)
    offered = _PILOT_REPLICAS * _PILOT_SWEEPS // 2
    # The offset keeps some temperatures in a frozen range, where every swap is accepted.
    rejected = offered - accepted + ceil_div(offered, 10)
    ends = xp.cumsum(rejected, dtype=np.int32)
    wanted = np.arange(pairs, dtype=np.int32) * ends[-1] // pairs
    gap, steps = xp.searchsorted(ends, wanted, side="right"), xp.asarray(steps)
    back = (ends[gap] - wanted) * xp.diff(steps)[gap] // rejected[gap]
    return xp.concatenate([steps[gap + 1] - back, steps[-1:]])
