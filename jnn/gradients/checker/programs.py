"""Evaluating a function and its derivatives repeatedly, with as little compilation as possible."""

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jnn.core.devices import device_of
from jnn.gradients.checker.arguments import Leaves, dtype_of, to_numpy
from jnn.gradients.checker.formats import FLOAT64, narrowest
from jnn.gradients.checker.interpreter import NumpyInterpreter
from jnn.gradients.checker.promotion import Promotion, calls_foreign_code, equations, precision_of

Function = Callable[[Leaves, Any], Any]
"""Takes the parameters and a cotangent, a tangent or None. Returns a pytree of arrays."""

_SMALL_PROGRAM = 60_000
"""If one pass computes at most this many values, compiling costs more than all the passes."""
_QUICK_COMPILE: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}


@dataclass(frozen=True)
class Traced:
    """A function traced to a jaxpr."""

    jaxpr: core.Jaxpr
    structure: Any
    """The pytree structure of its result."""
    results: Any
    """The shapes and dtypes of its result."""

    @classmethod
    def of(cls, function: Function, leaves: Leaves, vector: Any) -> "Traced":
        jaxpr, results = jax.make_jaxpr(function, return_shape=True)(leaves, vector)
        return cls(jaxpr, jax.tree.structure(results), results)

    def primitives(self) -> set[core.Primitive]:
        return {eqn.primitive for eqn, _ in equations(self.jaxpr)}


class Eager:
    """A function that cannot be traced. It gets NumPy arrays or, if those fail, JAX arrays."""

    def __init__(self, function: Function, leaves: Leaves, vector: Any) -> None:
        self._function, self._x64 = function, jax.enable_x64.value
        self._types = jax.tree.map(dtype_of, (leaves, vector))
        try:
            self._array: Callable[..., Any] = np.array
            self.results = self(leaves, vector)
        except Exception as error:
            self._array = jnp.asarray
            try:
                self.results = self(leaves, vector)
            except Exception:
                raise error from None

    def __call__(self, leaves: Leaves, vector: Any) -> Any:
        with jax.enable_x64(self._x64):
            return self._function(*jax.tree.map(self._array, (leaves, vector), self._types))


class Programs:
    """A set of named functions of the same parameters, with float64 NumPy inputs and outputs.

    Traced functions are promoted to float64. Small ones are interpreted in NumPy if possible.
    Otherwise they share one unoptimised compilation, and every call evaluates them all. With `rng`,
    low-precision constants are perturbed, as in `Promotion`.
    """

    def __init__(
        self, parts: dict[str, Traced | Eager], rng: np.random.Generator | None = None
    ) -> None:
        self.parts = parts
        self._rng = rng
        self._jaxprs = {name: p.jaxpr for name, p in parts.items() if isinstance(p, Traced)}
        self._groups: dict[tuple[str, ...], _CompiledGroup] = {}

    @cached_property
    def precision(self) -> np.dtype:
        """The narrowest format in the traced code."""
        return narrowest(*(precision_of(jaxpr) for jaxpr in self._jaxprs.values()))

    @cached_property
    def traced(self) -> dict[str, core.Jaxpr]:
        """The jaxprs of the traced functions, promoted to float64."""
        if self.precision == FLOAT64:
            return self._jaxprs
        promoted = Promotion(self._rng)
        return {name: promoted(jaxpr) for name, jaxpr in self._jaxprs.items()}

    @cached_property
    def _is_small(self) -> bool:
        work = sum(
            repeats * prod(getattr(var.aval, "shape", ()))
            for jaxpr in self._jaxprs.values()
            for eqn, repeats in equations(jaxpr)
            for var in eqn.outvars
        )
        return work <= _SMALL_PROGRAM and device_of().platform == "cpu"

    @cached_property
    def _interpreted(self) -> dict[str, NumpyInterpreter]:
        with suppress(NotImplementedError):
            if self._is_small:
                return {name: NumpyInterpreter(jaxpr) for name, jaxpr in self.traced.items()}
        return {}

    def fingerprint(self) -> tuple[Counter, set]:
        """Summarises the traced code's operations and constants, ignoring dtypes."""
        eqns = [eqn for jaxpr in self._jaxprs.values() for eqn, _ in equations(jaxpr)]
        eqns = [eqn for eqn in eqns if eqn.primitive.name != "convert_element_type"]
        literals = (a.val for eqn in eqns for a in eqn.invars if isinstance(a, core.Literal))
        return Counter(eqn.primitive for eqn in eqns), {
            f"{to_numpy(a).item():.5g}" for a in literals
        }

    def is_exact(self, name: str) -> bool:
        """Whether the named function is known to run entirely in float64."""
        return name in self.traced and not calls_foreign_code(self.traced[name])

    def __call__(self, name: str, leaves: Leaves, vector: Any = None) -> Any:
        part = self.parts[name]
        if isinstance(part, Eager):
            return jax.tree.map(to_numpy, part(leaves, vector))
        inputs = jax.tree.leaves(leaves), jax.tree.leaves(vector)
        if self._interpreted:
            flat = self._interpreted[name](*inputs[0], *inputs[1])
        else:
            names = tuple(self.traced) if self._is_small else (name,)
            if names not in self._groups:
                together = {n: self.traced[n] for n in names}
                self._groups[names] = _CompiledGroup(together, len(leaves), self._is_small)
            flat = self._groups[names](name, *inputs)
        return part.structure.unflatten(map(to_numpy, flat))


class _CompiledGroup:
    """Jaxprs compiled as one program. Their first `shared` inputs are the parameters."""

    def __init__(self, parts: dict[str, core.Jaxpr], shared: int, unoptimised: bool) -> None:
        jaxprs = tuple((name, _JaxprKey(part)) for name, part in parts.items())
        self._run = _compiled(jaxprs, unoptimised)
        self._consts = jax.device_put({name: list(part.consts) for name, part in parts.items()})
        self._vectors = {
            name: [np.zeros(aval.shape, aval.dtype) for aval in part.in_avals[shared:]]
            for name, part in parts.items()
        }
        self._last: list[tuple[Any, Any]] = [(None, None)] * shared

    def __call__(self, name: str, leaves: list, vector: list) -> list:
        # Most passes change only one leaf, so keep large unchanged leaves on the device.
        self._last = [
            last if last[0] is leaf else (leaf, jax.device_put(leaf) if leaf.size > 4096 else leaf)
            for leaf, last in zip(leaves, self._last, strict=True)
        ]
        placed = [leaf for _, leaf in self._last]
        return self._run(self._consts, placed, self._vectors | {name: vector})[name]


@dataclass(unsafe_hash=True)
class _JaxprKey:
    """A cache key that compares jaxprs by structure, so that equal traces share a compilation."""

    jaxpr: core.Jaxpr = field(compare=False)
    content: Hashable = field(init=False)

    def __post_init__(self) -> None:
        numbers: dict[core.Var, int] = {}

        def canonical(atoms: Any) -> tuple:
            return tuple(
                (a.aval, np.asarray(a.val).tobytes())
                if isinstance(a, core.Literal)
                else (a.aval, numbers.setdefault(a, len(numbers)))
                for a in atoms
            )

        jaxpr = self.jaxpr
        inputs = canonical(jaxpr.constvars), canonical(jaxpr.invars)
        body = (
            (
                eqn.primitive,
                tuple(eqn.params.items()),
                canonical(eqn.invars),
                canonical(eqn.outvars),
            )
            for eqn in jaxpr.eqns
        )
        self.content = (inputs, tuple(body), canonical(jaxpr.outvars))
        try:
            hash(self.content)
        except TypeError:
            self.content = jaxpr


@lru_cache(16)
def _compiled(parts: tuple[tuple[str, _JaxprKey], ...], unoptimised: bool) -> Callable[..., Any]:
    def run(consts: dict[str, list], leaves: list, vectors: dict[str, list]) -> dict[str, list]:
        evaluate = partial(jax.core.eval_jaxpr, propagate_source_info=False)
        return {n: evaluate(part.jaxpr, consts[n], *leaves, *vectors[n]) for n, part in parts}

    return jax.jit(run, compiler_options=_QUICK_COMPILE if unoptimised else None)
