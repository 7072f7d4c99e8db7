"""Learning rules: from patterns to a net."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, overload

import jax
import numpy as np
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import (
    host_or_traced,
    is_concrete,
    known_true,
    require_choice,
    require_count,
    require_positive,
)
from jnn.core.devices import full_precision, on_host
from jnn.core.memory import require_memory
from jnn.hopfield import bits
from jnn.hopfield.exact import EXACT
from jnn.hopfield.nets.base import Couplings, Net, Rule, propagate_nan, require_net
from jnn.hopfield.nets.dense import Exponential, Polynomial, Tabulated
from jnn.hopfield.nets.from_weights import checked_matrix
from jnn.hopfield.nets.hebbian import Hebbian, OverlapEnergy
from jnn.hopfield.nets.matrix import Matrix
from jnn.hopfield.nets.modern import Modern
from jnn.hopfield.nets.projection import Projection
from jnn.hopfield.rules import iterative
from jnn.hopfield.rules.pseudo_inverse import basis_of
from jnn.hopfield.states import Shape, nan_unless, pack_patterns, pack_rows
from jnn.hopfield.types import NanFlag, Scalar

Interaction = Callable[[np.ndarray], ArrayLike]


def store(patterns: ArrayLike, rule: Rule = "hebb", **options: object) -> Net:
    """Stores patterns in a Hopfield net, by one of these learning rules.

    - `"hebb"`: w = (1/N) Σ ξξᵀ (Hopfield 1982). Holds up to 0.138 N *random* patterns.
    - `"pseudo_inverse"`: w = Ξ⁺Ξ, the projection onto the patterns (Personnaz, Guyon and
      Dreyfus 1985). Even correlated patterns are all stable, so use it for pictures.
    - `"storkey"`: local and incremental like Hebb's, but it subtracts crosstalk (Storkey 1997).
    - `"perceptron"`: learns until every unit of every pattern has a stability above `margin=0`,
      or for `max_epochs=5000` (Gardner 1988). Above capacity it fails, so check `is_stable`.
    - `"biased"`: Hebb's rule on ξ − a, where a is the patterns' mean, with the biases that make
      up for it (Amit, Gutfreund and Sompolinsky 1987).
    - `"mpf"`: minimum probability flow (Hillar, Sohl-Dickstein and Koepsell 2012). L-BFGS finds
      the weights and biases that minimise Σ exp(−ξᵢhᵢ) + ½·l2·(½‖w‖² + ‖bias‖²), with the options
      `l2=0.01` and `max_steps=2000`. Holds more than N random patterns. Given samples of a net
      at T = 1, it estimates that net.
    - A function from the patterns, flattened to (P, N), to the N×N weights or to `(w, bias)`.

    The diagonal is zero under every rule.

    Args:
        patterns: ±1, of shape (P, *shape). Under `jit` or `vmap`, any other value gives a net whose
            results are NaN.
        rule: The name of a learning rule, or a function.
        **options: Keyword arguments for the learning rule, as listed above.

    Returns:
        A `Net`.

    >>> store([[1, -1, 1, -1], [1, 1, -1, -1]])
    Net(shape=(4,), patterns=2, rule=hebb)
    """
    if not callable(rule):
        require_choice("rule", rule, RULES)
        known = list(inspect.signature(RULES[rule]).parameters)[2:]
        if unknown := options.keys() - known:
            listed = f"its options are {', '.join(known)}" if known else "it takes none"
            raise TypeError(f"the {rule} rule has no option {min(unknown)!r}; {listed}")
    return _learn(*pack_patterns(patterns), rule, options)


def dense(
    patterns: ArrayLike, degree: int = 3, interaction: str | Interaction = "polynomial"
) -> Net:
    """A dense associative memory, E = −Σ F(m) over the overlaps m = ξ·s (Krotov and Hopfield 2016).

    A unit takes the state of lower energy, and +1 on a tie. The `interaction` is one of:

    - `"polynomial"`: F = mⁿ for n = `degree`, scaled to E = −(N/n) Σ (m/N)ⁿ.
    - `"rectified"`: the same, with F = 0 where m < 0.
    - `"exp"`: F = exp(m), reported as E = −log Σ exp(m) (Demircigil et al. 2017).
    - Your own F. It is called once, on a float64 array of all overlaps from −N to N. If it passes
      2⁹⁰, the energy is divided by the power of two that brings it down to that.

    Args:
        patterns: ±1, of shape (P, *shape).
        degree: The power n of a polynomial or rectified interaction, at least 2.
        interaction: The name of the interaction function F, or F itself.

    Returns:
        A `Net`.

    >>> dense([[1, -1, 1, -1], [1, 1, -1, -1]], degree=4)
    Net(shape=(4,), patterns=2, rule=dense, degree=4, interaction=polynomial)
    """
    require_count("degree", degree, least=2)
    if not callable(interaction):
        require_choice("interaction", interaction, ("polynomial", "rectified", "exp"))
    if callable(interaction) or interaction == "exp":
        if degree != 3:
            raise ValueError("degree is for the polynomial and rectified interactions alone")
        options: dict[str, object] = {"interaction": "own" if callable(interaction) else "exp"}
    else:
        options = {"degree": int(degree), "interaction": interaction}
    rows, shape, nan_flag = pack_patterns(patterns)
    size, words = math.prod(shape), jax.device_put(rows.T)
    if callable(interaction):
        couplings: Couplings = Tabulated(size, words, *_tabulate_interaction(interaction, size))
    elif interaction == "exp":
        couplings = Exponential(size, words)
    else:
        couplings = Polynomial(size, words, int(degree), interaction == "rectified")
    couplings = _with_nan_flag(couplings, nan_flag)
    return Net(couplings, jax.device_put(rows), shape, "dense", tuple(options.items()))


@overload
def add(net: Net, patterns: ArrayLike) -> Net: ...
@overload
def add(net: Modern, patterns: ArrayLike) -> Modern: ...
def add(net: Net | Modern, patterns: ArrayLike) -> Net | Modern:
    """Stores more patterns in a net, by the same learning rule.

    Args:
        net: From `store`, `dense` or `modern`. A default β is chosen again, for all the patterns.
        patterns: One pattern of shape `net.shape`, or several, of shape (P, *shape).

    Returns:
        A new net that holds the old patterns, followed by these.

    >>> add(store([[1, -1, 1, -1]]), [1, 1, -1, -1])
    Net(shape=(4,), patterns=2, rule=hebb)
    """
    require_net(net)
    if not isinstance(net, Net):
        return net.add_patterns(patterns)
    if net.packed_patterns is None or net.rule is None:
        raise ValueError(
            "this net has weights but no learning rule to add patterns by; "
            "make it with hopfield.store(patterns, rule=...)"
        )
    rows, nan_flag = pack_rows("patterns", patterns, net.shape)
    both = on_host(net.packed_patterns), rows
    joined = namespace(*both).concatenate(both)
    if net.rule == "dense" and isinstance(net.couplings, OverlapEnergy):
        longer = dataclasses.replace(net.couplings, patterns=jax.device_put(joined.T))
        couplings = _with_nan_flag(longer, nan_flag)
        return dataclasses.replace(net, couplings=couplings, packed_patterns=jax.device_put(joined))
    grown = _learn(joined, net.shape, nan_flag, net.rule, dict(net.options))
    return dataclasses.replace(
        grown, couplings=_with_nan_flag(grown.couplings, net.couplings.nan_flag)
    )


def _with_nan_flag(couplings: Couplings, nan_flag: NanFlag) -> Couplings:
    if nan_flag is None:
        return couplings
    return dataclasses.replace(couplings, nan_flag=propagate_nan(nan_flag, couplings.nan_flag))


def _learn(
    rows: bits.Rows, shape: Shape, nan_flag: NanFlag, rule: Rule, options: Mapping[str, object]
) -> Net:
    learn = partial(_custom_rule, rule) if callable(rule) else RULES[rule]
    couplings = _with_nan_flag(learn(rows, math.prod(shape), **options), nan_flag)
    if not all(map(np.isscalar, options.values())):
        # An array cannot be a static field, so the net forgets its rule, and `add` refuses it.
        return Net(couplings, jax.device_put(rows), shape, None)
    return Net(couplings, jax.device_put(rows), shape, rule, tuple(sorted(options.items())))


def _hebb(rows: bits.Rows, size: int) -> Couplings:
    most = min(EXACT // (2 * bits.WORD), math.isqrt(EXACT**2 // size)) if size <= EXACT else 0
    if len(rows) > most:
        raise ValueError(
            f"Hebbian fields on {size:,} units are exact for up to {most:,} patterns, "
            f"not {len(rows):,}; store fewer"
        )
    return Hebbian(size, jax.device_put(rows.T))


def _pseudo_inverse(rows: bits.Rows, size: int) -> Couplings:
    needed, fix = 40 * len(rows) * size, "store fewer or smaller patterns"
    require_memory(needed, "the pseudo-inverse", fix, on_host=is_concrete(rows))
    basis = basis_of(bits.unpack(rows, size))
    if known_true(~basis.any()):
        raise ValueError(
            f"the {len(rows):,} patterns span all {size:,} dimensions, so the pseudo-inverse is "
            f"the identity and recalls nothing; store fewer patterns (under {size // 2:,} is good)"
        )
    nan_flag = None if is_concrete(basis) else nan_unless(basis.any())
    return Projection(size, jax.device_put(basis), nan_flag=nan_flag)


def _storkey(rows: bits.Rows, size: int) -> Couplings:
    return _without_biases(iterative.storkey(_unpack_if_memory_allows(rows, size)))


def _perceptron(
    rows: bits.Rows, size: int, margin: Scalar = 0.0, max_epochs: int = 5000
) -> Couplings:
    require_count("max_epochs", max_epochs)
    if not known_true(margin == 0):
        require_positive("margin, unless it is 0,", margin)
    return _without_biases(
        iterative.perceptron(_unpack_if_memory_allows(rows, size), margin, max_epochs)
    )


def _mpf(rows: bits.Rows, size: int, l2: Scalar = 0.01, max_steps: int = 2000) -> Couplings:
    from jnn.hopfield.rules import probability_flow  # Optax is slow to import

    require_positive("l2", l2)
    require_count("max_steps", max_steps)
    matrices = 2 * probability_flow.HISTORY + 10
    patterns = _unpack_if_memory_allows(rows, size, 4 * size * (matrices * size + 8 * len(rows)))
    w, bias = probability_flow.minimum_flow(patterns, l2, max_steps)
    return Matrix(size, bias[None], np.ones((), np.float32), w[None])


def _biased(rows: bits.Rows, size: int) -> Couplings:
    xp, (patterns,) = host_or_traced(_unpack_if_memory_allows(rows, size))
    mean = patterns.mean()
    with jax.default_matmul_precision("highest"):
        w = (patterns - mean).T @ (patterns - mean) / (size * xp.maximum(1 - mean**2, 1e-30))
    w = w - xp.diag(w.diagonal())
    # The field Σⱼ wᵢⱼ(sⱼ − a) + a comes to (ξᵢ − a) + a at a pattern.
    return checked_matrix("the biased weights", w, mean * (1 - w.sum(1)))


def _unpack_if_memory_allows(rows: bits.Rows, size: int, needed: int | None = None) -> AnyArray:
    fix = 'use fewer units, or the "hebb" or "pseudo_inverse" rule'
    require_memory(needed or 28 * size**2, f"learning {size:,}×{size:,} weights", fix)
    return bits.unpack(rows, size)


def _without_biases(w: jax.Array) -> Matrix:
    biases = jax.device_put(np.zeros((1, len(w)), np.float32))
    return Matrix(len(w), biases, np.ones((), np.float32), w[None])


def _custom_rule(
    rule: Callable[..., Any], rows: bits.Rows, size: int, **options: object
) -> Couplings:
    with jax.default_matmul_precision("highest"):
        learned = rule(bits.unpack(rows, size), **options)
    is_pair = isinstance(learned, tuple | list) and len(learned) == 2 and np.ndim(learned[0]) == 2
    w, bias = learned if is_pair else (learned, None)
    if np.shape(w) != (size, size):
        raise ValueError(
            f"rule must return weights of shape {(size, size)}, or those and a bias, not "
            f"{np.shape(w)}; it is given the patterns as ({len(rows)}, {size})"
        )
    return checked_matrix("the rule's weights", w, bias)


def _tabulate_interaction(interaction: Interaction, size: int) -> list[jax.Array]:
    overlaps = np.arange(-size, size + 1, 2.0)
    # Even under `jit`, the tables are made now and on the host, unless F holds traced values.
    with jax.ensure_compile_time_eval(), full_precision(), np.errstate(over="ignore"):
        xp, (values,) = host_or_traced(interaction(overlaps))
        if values.shape != overlaps.shape or known_true(~xp.isfinite(values).all()):
            raise ValueError(
                f"interaction must give a finite number for each overlap from {-size} to {size}; "
                'scale its argument, or use "exp"'
            )
        values = values.astype(np.float64)
        values = xp.ldexp(values, -xp.maximum(xp.frexp(abs(values).max())[1] - 90, 0))
        mantissas, exponents = xp.frexp(xp.pad(xp.diff(values), 1))
        exponents = xp.where(mantissas == 0, -(2**20), exponents)
        tables = values.astype(np.float32), mantissas.astype(np.float32), exponents.astype(np.int32)
    return list(map(jax.device_put, tables))


RULES: dict[str, Callable[..., Couplings]] = {
    "hebb": _hebb,
    "pseudo_inverse": _pseudo_inverse,
    "storkey": _storkey,
    "perceptron": _perceptron,
    "biased": _biased,
    "mpf": _mpf,
}
