"""Rewriting a jaxpr so that all its arithmetic is in float64.

A cast to bfloat16 makes a function piecewise constant, which defeats finite differences. The
promoted jaxpr computes the smooth function that the code approximates. A traced gradient has its
custom rules inlined, so they are promoted too.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jnn.gradients.checker.formats import FLOAT64, narrowest

_FOREIGN = {"pure_callback", "io_callback", "ffi_call", "pallas_call"}
"""Primitives that call opaque code, which cannot be promoted."""
_KEEP_DTYPE = _FOREIGN | {"bitcast_convert_type", "nextafter"}
"""Primitives that must keep their original dtypes."""


def equations(jaxpr: core.Jaxpr, repeats: int = 1) -> Iterator[tuple[core.JaxprEqn, int]]:
    """Yields every equation at any depth, with an estimate of how many times it runs."""
    for eqn in jaxpr.eqns:
        yield eqn, repeats
        rounds = 30 if eqn.primitive.name == "while" else eqn.params.get("length", 1)
        for inner in core.jaxprs_in_params(eqn.params):
            yield from equations(inner, repeats * rounds)


def calls_foreign_code(jaxpr: core.Jaxpr) -> bool:
    return any(eqn.primitive.name in _FOREIGN for eqn, _ in equations(jaxpr))


def precision_of(jaxpr: core.Jaxpr, inputs: list[bool] | None = None) -> np.dtype:
    """Returns the narrowest float format among the values that depend on the inputs.

    Values that do not, such as dropout's float32 random numbers, are ignored.
    """
    depends = [True] * len(jaxpr.invars) if inputs is None else inputs
    dependent = {
        var for var, is_dependent in zip(jaxpr.invars, depends, strict=True) if is_dependent
    }
    found = set()
    for eqn in jaxpr.eqns:
        depends = [isinstance(var, core.Var) and var in dependent for var in eqn.invars]
        if any(depends):
            dependent.update(eqn.outvars)
            for inner in core.jaxprs_in_params(eqn.params):
                found.add(precision_of(inner, depends if eqn.primitive.name == "jit" else None))
    dtypes = {getattr(var.aval, "dtype", FLOAT64) for var in dependent}
    return narrowest(*found, *filter(_is_narrow, dtypes))


class Promotion:
    """Promotes jaxprs. With `rng`, it also perturbs each low-precision constant by up to eps/2.

    Tracing has already rounded constants such as 2/√π, so a correct rule can disagree slightly with
    the promoted function. Perturbing the constants measures by how much. Equal constants get equal
    perturbations.
    """

    def __init__(self, rng: np.random.Generator | None = None) -> None:
        self._frequency = None if rng is None else rng.uniform(1e4, 1e5)

    def _constant(self, value: Any, dtype: np.dtype) -> np.ndarray:
        wide = np.asarray(value).astype(dtype).astype(_widened(dtype))
        if self._frequency is None:
            return wide
        eps, size = float(jnp.finfo(dtype).eps), np.nan_to_num(abs(wide), posinf=0)
        is_exact = (size == size.round()) & (size * eps <= 1)
        wave = np.sin(self._frequency * np.log(size + (size == 0)))
        return np.where(is_exact, wide, wide * (1 + eps / 4 * (wave + np.sign(wave))))

    def __call__(self, jaxpr: core.Jaxpr) -> core.Jaxpr:
        renamed: dict[core.Var, core.Var] = {}

        def wide(atom: Any) -> Any:
            dtype = getattr(atom.aval, "dtype", FLOAT64)
            if not _is_narrow(dtype):
                return atom
            aval = atom.aval.update(dtype=_widened(dtype))
            if isinstance(atom, core.Literal):
                return core.Literal(self._constant(atom.val, dtype), aval)
            return renamed.setdefault(atom, core.Var(aval))

        eqns = []
        for eqn in jaxpr.eqns:
            invars, outvars = list(map(wide, eqn.invars)), list(map(wide, eqn.outvars))
            if eqn.primitive.name in _KEEP_DTYPE:
                eqns += _between_casts(eqn, invars, outvars)
                continue
            params = {name: self._parameter(value) for name, value in eqn.params.items()}
            if eqn.primitive.name == "reduce_precision":
                params |= {"exponent_bits": 11, "mantissa_bits": 52}
            eqns.append(eqn.replace(invars=invars, outvars=outvars, params=params))
        ends = {n: list(map(wide, getattr(jaxpr, n))) for n in ("constvars", "invars", "outvars")}
        consts = [self._constant(c, c.dtype) if _is_narrow(c.dtype) else c for c in jaxpr.consts]
        return jaxpr.replace(eqns=eqns, consts=consts, **ends)

    def _parameter(self, value: Any) -> Any:
        if isinstance(value, core.Jaxpr):
            return self(value)
        if isinstance(value, np.dtype) and _is_narrow(value):
            return _widened(value)
        if isinstance(value, jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset):
            return None
        if isinstance(value, tuple):  # such as the branches of a cond
            items = [self._parameter(item) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return getattr(value, "_make", tuple)(items)
        return value


def _between_casts(eqn: core.JaxprEqn, invars: list, outvars: list) -> list[core.JaxprEqn]:
    """Wraps `eqn` in casts, so that it keeps its dtypes between promoted inputs and outputs."""

    def cast(source: Any, target: Any) -> list[core.JaxprEqn]:
        if source is target:
            return []
        params = {"new_dtype": target.aval.dtype, "weak_type": False, "sharding": None}
        convert = core.primitives.convert_element_type_p
        return [eqn.replace([source], [target], convert, params, core.no_effects)]

    pairs = zip(eqn.invars, invars, strict=True)
    narrow = [old if new is old else core.Var(old.aval) for old, new in pairs]
    before = [e for pair in zip(invars, narrow, strict=True) for e in cast(*pair)]
    after = [e for pair in zip(eqn.outvars, outvars, strict=True) for e in cast(*pair)]
    return [*before, eqn.replace(invars=narrow), *after]


def _is_narrow(dtype: Any) -> bool:
    return dtype not in (FLOAT64, np.complex128) and jnp.issubdtype(dtype, jnp.inexact)


def _widened(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.complex128) if dtype.kind == "c" else FLOAT64
