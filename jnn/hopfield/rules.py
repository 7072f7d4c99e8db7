"""Learning rules: from patterns to a net."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.checks import host_or_traced, known_true, require_choice
from jnn.hopfield import bits
from jnn.hopfield.couplings import EXACT, Couplings, Hebb, Projection
from jnn.hopfield.matrices import checked_matrix
from jnn.hopfield.nets import Net, Rule, require_net
from jnn.hopfield.states import Shape, pack_patterns, pack_states


def store(patterns: Any, rule: Rule = "hebb") -> Net:
    """A net that holds `patterns`, an array of ±1 with shape (P, *shape).

    - `"hebb"`: w = (1/N) Σ ξξᵀ (Hopfield 1982). Holds up to 0.138 N *random* patterns.
    - `"pseudo_inverse"`: w = Ξ⁺Ξ, the projection onto the patterns (Personnaz, Guyon and
      Dreyfus 1985). Every pattern is stable however alike they are, so use it for pictures.
    - A function from the patterns, flattened to (P, N), to the N×N weights.

    The diagonal is zero under every rule.

    >>> store([[1, -1, 1, -1], [1, 1, -1, -1]])
    Net(shape=(4,), patterns=2, rule=hebb)
    """
    if not callable(rule):
        require_choice("rule", rule, _RULES)
    rows, shape = pack_patterns(patterns)
    return _learn(rows, shape, rule)


def add(net: Net, patterns: Any) -> Net:
    """The net that `store` would make from `net`'s patterns followed by these (or this one)."""
    require_net(net)
    if net.packed_patterns is None or net.rule is None:
        raise ValueError(
            "this net has weights but no learning rule to add patterns by; "
            "make it with hopfield.store(patterns, rule=...)"
        )
    rows, _ = pack_states("patterns", patterns, net.shape)
    xp, parts = host_or_traced(net.packed_patterns, rows)
    joined = xp.concatenate(parts)
    return _learn(
        jnp.asarray(joined) if isinstance(rows, jax.Array) else joined, net.shape, net.rule
    )


def _learn(rows: bits.Rows, shape: Shape, rule: Rule) -> Net:
    size = math.prod(shape)
    couplings = _own_rule(rule, rows, size) if callable(rule) else _RULES[rule](rows, size)
    return Net(couplings, jnp.asarray(rows), shape, rule)


def _hebb(rows: bits.Rows, size: int) -> Couplings:
    most = min(EXACT // (2 * bits.WORD), math.isqrt(EXACT**2 // size)) if size <= EXACT else 0
    if len(rows) > most:
        raise ValueError(
            f"Hebbian fields on {size:,} units are exact for up to {most:,} patterns, "
            f"not {len(rows):,}; store fewer"
        )
    return Hebb(size, jnp.asarray(rows.T))


def _pseudo_inverse(rows: bits.Rows, size: int) -> Couplings:
    xp, (patterns,) = host_or_traced(_spins(rows, size))
    # float32 cannot tell nearly equal patterns from equal ones.
    with jax.enable_x64():
        patterns = patterns.astype(np.float64)
        few = len(patterns) < size
        variances, axes = xp.linalg.eigh(patterns @ patterns.T if few else patterns.T @ patterns)
        spanned = variances > variances[-1] * len(variances) * np.finfo(np.float64).eps
        if few:
            axes = patterns.T @ (axes / xp.sqrt(xp.where(spanned, variances, 1))[None])
        basis = axes * spanned[None]
        # If two patterns differ in one unit alone, no other unit says anything about it: its
        # true weights are zero, and what was computed is rounding.
        left_open = (basis**2).sum(1, keepdims=True) > 1 - 1e-6
        basis = xp.where(left_open, 0, basis).astype(np.float32)
    if known_true(left_open.all()):
        raise ValueError(
            f"the {len(rows):,} patterns span all {size:,} dimensions, so the pseudo-inverse is "
            f"the identity and recalls nothing; store fewer patterns (under {size // 2:,} is good)"
        )
    return Projection(size, jnp.asarray(basis))


def _own_rule(rule: Callable[[Any], Any], rows: bits.Rows, size: int) -> Couplings:
    with jax.default_matmul_precision("highest"):
        learned = rule(_spins(rows, size))
    if np.shape(learned) != (size, size):
        raise ValueError(
            f"rule must return weights of shape {(size, size)}, not {np.shape(learned)}; "
            f"it is given the patterns as ({len(rows)}, {size})"
        )
    return checked_matrix("the rule's weights", learned, None)


def _spins(rows: bits.Rows, size: int) -> Any:
    """The patterns again, in the kind of array that the caller gave."""
    if isinstance(rows, np.ndarray):
        negative = np.unpackbits(rows.view(np.uint8), axis=1, count=size, bitorder="little")
        return 1 - 2 * negative.astype(np.float32)
    return jax.jit(bits.spin_rows, static_argnums=1)(rows, size)


_RULES = {"hebb": _hebb, "pseudo_inverse": _pseudo_inverse}
