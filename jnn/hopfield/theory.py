"""Mean-field theory of Hopfield nets: capacities and phase boundaries, solved in float64.

The replica-symmetric equations (Amit, Gutfreund and Sompolinsky 1985) for a load α = P/N are

    m = ⟨tanh β(m + σz)⟩,   q = ⟨tanh² β(m + σz)⟩,   σ² = αq/(1 − β(1 − q))²,

where m is the overlap, q the Edwards–Anderson order parameter, β = 1/T, and ⟨·⟩ the mean over a
standard normal z. For a given crosstalk noise σ, the first equation determines m and the others
then give α, so one-dimensional root finding suffices.

Except in `phase_diagram`, any argument can be an array. Arguments are broadcast together, and the
result has the broadcast shape.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from jnn.core.checks import require_count

# For these smooth, fast-decaying densities, the trapezoid rule is exact to rounding.
_NORMAL = np.linspace(-9, 9, 145)
_LOGISTIC = np.linspace(-36, 36, 289)
_NORMAL_WEIGHTS = special.softmax(-(_NORMAL**2) / 2)
_LOGISTIC_WEIGHTS = special.softmax(-2 * np.log(np.cosh(_LOGISTIC / 2)))


class _Elementwise(Protocol):
    """A function of numbers that also broadcasts over arrays."""

    @overload
    def __call__(self, x: float = ..., /, *rest: float, **named: float) -> float: ...
    @overload
    def __call__(
        self, x: ArrayLike = ..., /, *rest: ArrayLike, **named: ArrayLike
    ) -> np.ndarray: ...


def _elementwise(function: Callable[..., float]) -> _Elementwise:
    """Makes a scalar function broadcast over arrays, and refuse negative or non-finite input."""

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
    """The storage capacity α_c(T) of Hebb's rule (Amit, Gutfreund and Sompolinsky 1985).

    It is the highest load P/N at which the replica-symmetric equations have a solution with m > 0.

    Args:
        temperature: T ≥ 0.

    Returns:
        α_c, which is 0 for T ≥ 1.

    >>> round(critical_load(), 6)
    0.137906
    >>> critical_load([0.5, 1.0]).round(4).tolist()
    [0.0588, 0.0]
    """
    return _peak(temperature)[1] if temperature < 1 else 0.0


@_elementwise
def overlap(load: float, temperature: float = 0.0) -> float:
    """The retrieval overlap m of Hebb's rule (Amit, Gutfreund and Sompolinsky 1985).

    It solves m = ⟨tanh β(m + σz)⟩, with σ² = αq/(1 − β(1 − q))² and q = ⟨tanh² β(m + σz)⟩.

    Args:
        load: α = P/N ≥ 0.
        temperature: T ≥ 0.

    Returns:
        The overlap of a retrieval state with its pattern, or 0 above `critical_load(temperature)`.

    >>> round(overlap(critical_load()), 5)
    0.96742
    """
    if temperature >= 1 or load > critical_load(temperature):
        return 0.0
    peak_noise = _peak(temperature)[0]
    noise = optimize.brentq(lambda s: _load(s, temperature) - load, 0, peak_noise, xtol=1e-14)
    return _overlap(noise, temperature)


@_elementwise
def critical_temperature(load: float) -> float:
    """The temperature above which Hebb's rule has no retrieval states.

    It is the largest T with α_c(T) = α (Amit, Gutfreund and Sompolinsky 1985).

    Args:
        load: α = P/N ≥ 0.

    Returns:
        The temperature, or 0 if the load is too high for retrieval at any temperature.

    >>> round(critical_temperature(0.05882), 3)
    0.5
    """
    # α_c(T) peaks slightly above T = 0 (replica-symmetric re-entrance), so search above the peak.
    best = optimize.minimize_scalar(lambda t: -critical_load(t), bounds=(0, 0.1))
    return (
        0.0 if load > -best.fun else optimize.brentq(lambda t: critical_load(t) - load, best.x, 1)
    )


@_elementwise
def spin_glass_temperature(load: float) -> float:
    """The spin-glass transition, T_g = 1 + √α (Amit, Gutfreund and Sompolinsky 1985).

    Below it there is a solution with m = 0 and q > 0. Expanding the equations for small q gives
    1 = β²α/(1 − β)².

    Args:
        load: α = P/N ≥ 0.

    Returns:
        T_g.

    >>> spin_glass_temperature(0.04)
    1.2
    """
    return 1 + math.sqrt(load)


class PhaseDiagram(NamedTuple):
    """The result of `phase_diagram`. Each boundary is a pair `(loads, temperatures)` of arrays.

    Attributes:
        retrieval: α_c(T) for T from 0 to 1. Retrieval states exist at lower loads.
        spin_glass: T_g = 1 + √α. Above it the net is paramagnetic.

    >>> loads, temperatures = phase_diagram(points=2, highest_load=0.04).spin_glass
    >>> loads.tolist(), temperatures.tolist()
    ([0.0, 0.04], [1.0, 1.2])
    """

    retrieval: tuple[np.ndarray, np.ndarray]
    spin_glass: tuple[np.ndarray, np.ndarray]


def phase_diagram(points: int = 50, highest_load: float = 0.2) -> PhaseDiagram:
    """The phase boundaries of Hebb's rule (Amit, Gutfreund and Sompolinsky 1985).

    Args:
        points: The number of points on each boundary, at least 2.
        highest_load: The load at which the spin-glass line ends.

    Returns:
        A `PhaseDiagram`. `axes.plot(*diagram.retrieval)` draws temperature against load.

    >>> loads, temperatures = phase_diagram(points=3).retrieval
    >>> loads.round(3).tolist(), temperatures.tolist()
    ([0.138, 0.059, 0.0], [0.0, 0.5, 1.0])
    """
    require_count("points", points, least=2)
    temperatures, loads = np.linspace(0, 1, points), highest_load * np.linspace(0, 1, points) ** 2
    return PhaseDiagram(
        (critical_load(temperatures), temperatures), (loads, spin_glass_temperature(loads))
    )


@_elementwise
def mixture_temperature(patterns: int = 3) -> float:
    """The temperature below which a symmetric mixture of patterns is stable, as α → 0.

    The mixture has the same overlap m = ⟨z tanh βmz⟩/n with each of n patterns, where z is a sum
    of n random signs (Amit, Gutfreund and Sompolinsky 1985).

    Args:
        patterns: n, the number of patterns in the mixture.

    Returns:
        The temperature. It is 1 for a single pattern, and 0 for even n, which is never stable.

    >>> round(mixture_temperature(3), 4)
    0.4598
    """
    require_count("patterns", patterns)
    if patterns == 1 or patterns % 2 == 0:
        return float(patterns == 1)
    n = int(patterns)

    def sum_distribution(count: int) -> tuple[np.ndarray, np.ndarray]:
        """The values of a sum of `count` random signs, and their probabilities."""
        ups = np.arange(count + 1)
        return 2 * ups - count, special.softmax(
            -special.gammaln(ups + 1) - special.gammaln(count - ups + 1)
        )

    def least_eigenvalue(temperature: float) -> float:
        """The least eigenvalue of the free energy's Hessian: 1 − β⟨(1 − ξ¹ξ²) sech² βmz⟩."""
        z, probabilities = sum_distribution(n)
        m = optimize.brentq(
            lambda m: probabilities @ (z * np.tanh(m * z / temperature)) / n - m, 1e-6, 1
        )
        z, probabilities = sum_distribution(n - 2)
        return 1 - probabilities @ (1 - np.tanh(m * z / temperature) ** 2) / temperature

    return optimize.brentq(least_eigenvalue, 0.01 / n, 0.9)


@_elementwise
def gardner_capacity(margin: float = 0.0) -> float:
    """The highest load at which some weights store random patterns with margin κ (Gardner 1988).

        1/α_c = ∫ Dz (z + κ)² over z > −κ, where Dz is the standard normal measure.

    Args:
        margin: κ ≥ 0, the least stability ξᵢhᵢ/‖wᵢ‖ that every unit must have in every pattern.

    Returns:
        α_c = P/N, for infinite N.

    >>> gardner_capacity(0)
    2.0
    """
    density = math.exp(-(margin**2) / 2) / math.sqrt(2 * math.pi)
    return 1 / ((1 + margin**2) * special.ndtr(margin) + margin * density)


@_elementwise
def dense_capacity(units: int, degree: int = 3, error_rate: float | None = None) -> float:
    """The capacity of a dense associative memory of degree n (Krotov and Hopfield 2016).

    A signal of Nⁿ⁻¹ competes with Gaussian crosstalk of variance P (2n − 3)!! Nⁿ⁻¹, so

        P = Nⁿ⁻¹ / (z² (2n − 3)!!),

    where z is the normal quantile of the error rate.

    Args:
        units: N, at least 2.
        degree: n, the degree of the polynomial energy, at least 2.
        error_rate: The probability that one update flips a unit of a stored pattern, between 0
            and 0.5. The default is 1/N to leading order, which gives z² = 2 ln N.

    Returns:
        The number of patterns P, as a float. This is a count, not a load.

    >>> round(dense_capacity(100, degree=3))
    362
    """
    require_count("units", units, least=2)
    require_count("degree", degree, least=2)
    if error_rate is not None and not 0 < error_rate < 0.5:
        raise ValueError(f"error_rate must lie between 0 and 0.5, not {error_rate}")
    squared = 2 * math.log(units) if error_rate is None else special.ndtri(error_rate) ** 2
    return math.prod(float(units) / k for k in range(1, 2 * degree - 2, 2)) / squared


def _response(m: float, noise: float, temperature: float) -> tuple[float, float]:
    """Returns ⟨tanh β(m + σz)⟩ and its derivative in m, which is β(1 − q)."""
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
    """Solves m = ⟨tanh β(m + σz)⟩ for m > 0 at the given noise σ. Returns 0 if there is none."""

    def residual(m: float) -> float:
        return _response(m, noise, temperature)[0] - m

    return optimize.brentq(residual, 1e-7, 1 + 1e-9, xtol=1e-15) if residual(1e-7) > 0 else 0.0


def _load(noise: float, temperature: float) -> float:
    """Returns the load α at which the retrieval solution has the given noise σ."""
    if not noise or not (m := _overlap(noise, temperature)):
        return 0.0
    slope = _response(m, noise, temperature)[1]
    return (noise * (1 - slope)) ** 2 / (1 - temperature * slope)


@functools.lru_cache(1024)
def _peak(temperature: float) -> tuple[float, float]:
    """Returns the noise σ that maximises `_load`, and that maximum, which is α_c."""
    largest_noise = optimize.brentq(lambda s: _response(0, s, temperature)[1] - 1, 1e-12, 1)
    options = {"bounds": (0, largest_noise), "options": {"xatol": 1e-10}}
    noise = optimize.minimize_scalar(lambda s: -_load(s, temperature), **options).x
    return noise, _load(noise, temperature)
