"""The statistical mechanics of Hopfield nets, solved from its equations, in float64.

The replica-symmetric equations (Amit, Gutfreund and Sompolinsky 1985) for a load α = P/N are

    m = ⟨tanh β(m + σz)⟩,   q = ⟨tanh² β(m + σz)⟩,   σ² = αq/(1 − β(1 − q))²,

over a standard normal z. For a given noise σ the first is an equation in m alone, and the last then
gives α. So each function here is a search along one line. All take numbers or arrays.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from jnn.core.checks import require_count

# On these smooth and fast-decaying densities, an even grid is exact to rounding.
_NORMAL = np.linspace(-9, 9, 145)
_LOGISTIC = np.linspace(-36, 36, 289)
_NORMAL_WEIGHTS = special.softmax(-(_NORMAL**2) / 2)
_LOGISTIC_WEIGHTS = special.softmax(-2 * np.log(np.cosh(_LOGISTIC / 2)))


def _elementwise(function: Callable[..., float]) -> Callable[..., Any]:
    @functools.wraps(function)
    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if not (np.isfinite(value) & (np.asarray(value) >= 0)).all():
                raise ValueError(f"{function.__name__} takes finite numbers from 0 up, not {value}")
        result = np.vectorize(function, [float])(*args, **kwargs)
        return result if result.ndim else float(result)

    return on_arrays


@_elementwise
def critical_load(temperature: float = 0.0) -> float:
    """α_c: the highest load at which Hebb's rule keeps an attractor near each pattern.

    >>> round(critical_load(), 6)
    0.137906
    """
    return _peak(temperature)[1] if temperature < 1 else 0.0


@_elementwise
def overlap(load: float, temperature: float = 0.0) -> float:
    """m: the overlap of that attractor with its pattern, or 0 where there is none.

    >>> round(overlap(critical_load()), 5)
    0.96742
    """
    if temperature >= 1 or load > critical_load(temperature):
        return 0.0
    most = _peak(temperature)[0]
    noise = optimize.brentq(lambda s: _load(s, temperature) - load, 0, most, xtol=1e-14)
    return _overlap(noise, temperature)


@_elementwise
def critical_temperature(load: float) -> float:
    """The temperature above which nothing is retrieved at this load; 0 if nothing ever is."""
    # α_c rises a little at first: the replica-symmetric solution's known re-entrance.
    best = optimize.minimize_scalar(lambda t: -critical_load(t), bounds=(0, 0.1))
    return (
        0.0 if load > -best.fun else optimize.brentq(lambda t: critical_load(t) - load, best.x, 1)
    )


@_elementwise
def spin_glass_temperature(load: float) -> float:
    """Below this, q > 0 with m = 0. For small q the equations give 1 = β²α/(1 − β)²."""
    return 1 + math.sqrt(load)


class PhaseDiagram(NamedTuple):
    """Two lines in the plane of load and temperature, each as (loads, temperatures)."""

    retrieval: tuple[np.ndarray, np.ndarray]
    spin_glass: tuple[np.ndarray, np.ndarray]


def phase_diagram(points: int = 50, highest_load: float = 0.2) -> PhaseDiagram:
    """Patterns are retrieved within one line, and nothing freezes above the other."""
    require_count("points", points, least=2)
    temperatures, loads = np.linspace(0, 1, points), highest_load * np.linspace(0, 1, points) ** 2
    return PhaseDiagram(
        (critical_load(temperatures), temperatures), (loads, spin_glass_temperature(loads))
    )


@_elementwise
def mixture_temperature(patterns: int = 3) -> float:
    """Below this, an even mixture of so many patterns is stable at vanishing load.

    >>> round(mixture_temperature(3), 4)
    0.4598
    """
    require_count("patterns", patterns)
    if patterns == 1 or patterns % 2 == 0:
        return float(patterns == 1)
    n = int(patterns)

    def sums(count: int) -> tuple[np.ndarray, np.ndarray]:
        """The values that a sum of so many ±1 takes, and their chances."""
        ups = np.arange(count + 1)
        return 2 * ups - count, special.softmax(
            -special.gammaln(ups + 1) - special.gammaln(count - ups + 1)
        )

    def stiffness(temperature: float) -> float:
        """The least eigenvalue, for trading two patterns: 1 − β⟨(1 − ξ¹ξ²) sech²⟩."""
        z, chances = sums(n)
        m = optimize.brentq(lambda m: chances @ (z * np.tanh(m * z / temperature)) / n - m, 1e-6, 1)
        z, chances = sums(n - 2)
        return 1 - chances @ (1 - np.tanh(m * z / temperature) ** 2) / temperature

    return optimize.brentq(stiffness, 0.01 / n, 0.9)


@_elementwise
def gardner_capacity(margin: float = 0.0) -> float:
    """The highest load that any weights hold with this margin: 1/⟨(z + κ)²; z > −κ⟩ (Gardner 1988).

    >>> gardner_capacity(0)
    2.0
    """
    density = math.exp(-(margin**2) / 2) / math.sqrt(2 * math.pi)
    return 1 / ((1 + margin**2) * special.ndtr(margin) + margin * density)


@_elementwise
def dense_capacity(units: int, degree: int = 3, error_rate: float | None = None) -> float:
    """The patterns that a polynomial memory holds before a unit errs at this rate.

    The signal Nⁿ⁻¹ stands against noise of variance P (2n − 3)!! Nⁿ⁻¹. By default the rate is
    1/N, to leading order, which gives Nⁿ⁻¹/(2 (2n − 3)!! ln N) (Krotov and Hopfield 2016).
    """
    require_count("units", units, least=2)
    require_count("degree", degree, least=2)
    if error_rate is not None and not 0 < error_rate < 0.5:
        raise ValueError(f"error_rate must lie between 0 and 0.5, not {error_rate}")
    squared = 2 * math.log(units) if error_rate is None else special.ndtri(error_rate) ** 2
    return math.prod(float(units) / k for k in range(1, 2 * degree - 2, 2)) / squared


def _response(m: float, noise: float, temperature: float) -> tuple[float, float]:
    """⟨tanh β(m + σz)⟩, and its slope in m, which is β(1 − q)."""
    if noise > temperature:
        # tanh βh is the mean of sgn(h − Tl/2) over a logistic l, so z can be integrated out.
        z = (m - temperature * _LOGISTIC / 2) / noise
        slopes = math.sqrt(2 / math.pi) * np.exp(-(z**2) / 2) / noise
        return _LOGISTIC_WEIGHTS @ special.erf(z / math.sqrt(2)), _LOGISTIC_WEIGHTS @ slopes
    if temperature == 0:
        return 1.0, 0.0
    states = np.tanh((m + noise * _NORMAL) / temperature)
    return _NORMAL_WEIGHTS @ states, _NORMAL_WEIGHTS @ (1 - states**2) / temperature


def _overlap(noise: float, temperature: float) -> float:
    def excess(m: float) -> float:
        return _response(m, noise, temperature)[0] - m

    return optimize.brentq(excess, 1e-7, 1 + 1e-9, xtol=1e-15) if excess(1e-7) > 0 else 0.0


def _load(noise: float, temperature: float) -> float:
    if not noise or not (m := _overlap(noise, temperature)):
        return 0.0
    slope = _response(m, noise, temperature)[1]
    return (noise * (1 - slope)) ** 2 / (1 - temperature * slope)


@functools.lru_cache(1024)
def _peak(temperature: float) -> tuple[float, float]:
    """The noise at which the load is highest, and that load."""
    ends = optimize.brentq(lambda s: _response(0, s, temperature)[1] - 1, 1e-12, 1)
    options = {"bounds": (0, ends), "options": {"xatol": 1e-10}}
    noise = optimize.minimize_scalar(lambda s: -_load(s, temperature), **options).x
    return noise, _load(noise, temperature)
