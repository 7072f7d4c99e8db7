"""The function under test, together with each derivative of it that is available."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jnn.gradients.checker.arguments import Leaves, dtype_of, is_inexact
from jnn.gradients.checker.formats import FLOAT64, narrowest
from jnn.gradients.checker.programs import Eager, Function, Programs, Traced

MODES = ("reverse", "forward")
_MAX_FORWARD_PASSES = 50_000
_NEEDS_VALUES = (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError)
_STANDARD_PRIMITIVES = {
    p
    for p in (vars(core.primitives) | vars(jax.lax)).values()
    if isinstance(p, core.Primitive) and not p.name.startswith(("custom", "linear"))
}
"""JAX gets reverse mode for these by transposing forward mode, so the two cannot differ."""


@dataclass(frozen=True)
class Subject:
    """The function under test (`"value"`) and its derivatives, as named programs.

    The derivatives are any of `"given"` (the user's), `"reverse"` and `"forward"` (JAX's). All
    outputs are flattened into one vector, and so is their cotangent.
    """

    programs: Programs
    given_is_grad: bool = False
    """Whether `"given"` is the gradient of a scalar, and so takes no cotangent."""
    examples: int = 1
    """The batch size, for diagnosing a gradient that is wrong by that factor."""
    symmetric: Collection[str] = ()
    """The leaves that are made symmetric, or Hermitian, before the function sees them."""

    @cached_property
    def sources(self) -> list[str]:
        """The names of the available derivatives. The first is the one under test."""
        return [name for name in ("given", *MODES) if name in self.programs.parts]

    @cached_property
    def outputs(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [(np.shape(y), dtype_of(y)) for y in self.programs.parts["value"].results]

    @property
    def has_own_rules(self) -> bool:
        """Whether a user-written gradient or a custom derivative rule may be involved."""
        return "given" in self.sources or not _uses_standard_primitives(
            self.programs.parts["value"]
        )

    def declared_format(self, name: str) -> np.dtype:
        """The narrowest dtype among the results of a program."""
        results = jax.tree.leaves(self.programs.parts[name].results)
        return narrowest(*(dtype_of(result) for result in results if is_inexact(result)))

    @cached_property
    def constant_variants(self) -> list["Subject"]:
        """Copies with perturbed low-precision constants. Empty if the code is all float64."""
        seeds = range(0 if self.programs.precision == FLOAT64 else 3)
        variants = (Programs(self.programs.parts, np.random.default_rng(seed)) for seed in seeds)
        return [replace(self, programs=programs) for programs in variants]

    def _run(self, name: str, point: Leaves, vector: Any = None) -> Any:
        return self.programs(name, self._symmetrised(point), vector)

    def _symmetrised(self, leaves: Leaves) -> Leaves:
        return leaves | {p: (leaves[p] + leaves[p].mT.conj()) / 2 for p in self.symmetric}

    def value(self, point: Leaves) -> np.ndarray:
        return _concatenate(self._run("value", point))

    def value_in(self, mode: str, point: Leaves) -> np.ndarray:
        """Returns the primal outputs that the given mode's rules compute."""
        if mode == "forward":
            return _concatenate(self._run(mode, point, point)[0])
        return _concatenate(self._run(mode, point, self._split(None))[0])

    def tangent(self, point: Leaves, path: str, direction: np.ndarray) -> np.ndarray:
        tangents = {p: direction if p == path else np.zeros_like(a) for p, a in point.items()}
        return _concatenate(self._run("forward", point, self._symmetrised(tangents))[1])

    def gradient(self, source: str, point: Leaves, cotangent: np.ndarray) -> Leaves:
        """Returns the gradient g of L = Re Σ cotangent · outputs, such that dL = Re Σ g · dx."""
        if source != "forward":
            gradients = self._symmetrised(self._run(source, point, self._split(cotangent))[1])
            if source == "given" and self.given_is_grad and cotangent[0] != 1:
                return {path: np.asarray(cotangent[0] * g) for path, g in gradients.items()}
            return gradients

        def entry(path: str, index: int, unit: complex) -> complex:
            direction = np.zeros_like(point[path])
            direction.flat[index] = unit
            tangent = np.where(cotangent == 0, 0, self.tangent(point, path, direction))
            return np.dot(cotangent, tangent).real / unit

        gradients = {}
        for path, leaf in point.items():
            # With a tangent of 1, a rule that squares or ignores its tangent would pass.
            units = (-0.75, -0.75j) if np.iscomplexobj(leaf) else (-0.75,)
            entries = [sum(entry(path, i, unit) for unit in units) for i in range(leaf.size)]
            gradients[path] = np.reshape(entries, leaf.shape)
        return gradients

    def _split(self, vector: np.ndarray | None) -> list[np.ndarray]:
        ends = np.cumsum([prod(shape) for shape, _ in self.outputs])
        pieces = np.split(np.ones(ends[-1]) if vector is None else vector, ends[:-1])
        return [
            (piece.astype(complex) if dtype.kind == "c" else piece.real).reshape(shape)
            for piece, (shape, dtype) in zip(pieces, self.outputs, strict=True)
        ]


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def subject_of(
    f: Callable[[Leaves], list],
    given: Callable[[Leaves, list], Leaves] | None,
    leaves: Leaves,
    modes: Collection[str] | None,
    trace: bool,
    given_is_grad: bool = False,
) -> Subject:
    """Builds a `Subject` from `f` and its derivatives. Errors that they raise are propagated.

    Args:
        f: Maps the leaves to a list of outputs.
        given: The user's gradient, as a function of the leaves and the cotangent.
        leaves: Example inputs.
        modes: The autodiff modes that must work. None selects those that do.
        trace: Whether to trace the functions to jaxprs, or to call them eagerly.
        given_is_grad: Whether `given` is the gradient of a scalar, and ignores the cotangent.
    """
    prepare: Callable[[Function, Leaves, Any], Traced | Eager] = Traced.of if trace else Eager
    parts = {"value": prepare(lambda leaves, _: f(leaves), leaves, None)}
    if isinstance(value := parts["value"], Traced):  # the user's code is traced only once
        f = partial(_evaluated, value)
    cotangent = [np.ones(np.shape(y), dtype_of(y)) for y in parts["value"].results]

    def reverse(leaves: Leaves, cotangent: list) -> tuple[list, Leaves]:
        outputs, pull_back = jax.vjp(f, leaves)
        return outputs, pull_back(cotangent)[0]

    def forward(leaves: Leaves, tangents: Leaves) -> tuple[list, list]:
        return jax.jvp(f, (leaves,), (tangents,))

    def add(mode: str) -> None:
        function, vector = (reverse, cotangent) if mode == "reverse" else (forward, leaves)
        try:
            part = prepare(function, leaves, vector)
        except _NEEDS_VALUES:  # such as a backward rule in NumPy
            part = Eager(function, leaves, vector)
        if "custom_lin" in _primitive_names(part):  # it would fail only when it is compiled
            raise TypeError("a custom_vjp has no forward mode; pass modes='reverse'")
        parts[mode] = part

    if given:

        def user_gradient(leaves: Leaves, cotangent: list) -> tuple[None, Leaves]:
            return None, given(leaves, cotangent)

        try:
            parts["given"] = prepare(user_gradient, leaves, cotangent)
        except Exception:
            parts["given"] = Eager(user_gradient, leaves, cotangent)
    if modes is not None:
        for mode in modes:
            add(mode)
    else:
        _add_supported_modes(add, parts)
    if parts.keys() == {"value", "forward"}:
        _require_few_entries(leaves)
    return Subject(Programs(parts), given_is_grad)


def _evaluated(traced: Traced, leaves: Leaves) -> list:
    return core.jaxpr_as_fun(traced.jaxpr)(*jax.tree.leaves(leaves))


def _add_supported_modes(add: Callable[[str], None], parts: dict[str, Traced | Eager]) -> None:
    value = parts["value"]
    try:
        add("reverse")
    except Exception:
        if "given" in parts:
            return
        if "while" not in _primitive_names(value):
            raise
        add("forward")
    else:
        if not _uses_standard_primitives(value):
            with suppress(Exception):
                add("forward")


def _uses_standard_primitives(part: Traced | Eager) -> bool:
    return isinstance(part, Traced) and part.primitives() <= _STANDARD_PRIMITIVES


def _primitive_names(part: Traced | Eager) -> set[str]:
    return {p.name for p in part.primitives()} if isinstance(part, Traced) else set()


def _require_few_entries(leaves: Leaves) -> None:
    if (count := sum(leaf.size for leaf in leaves.values())) > _MAX_FORWARD_PASSES:
        raise ValueError(
            f"forward mode alone takes a pass for each of the {count} parameters, and the limit "
            f"is {_MAX_FORWARD_PASSES}; check a smaller case, or pass grad="
        )
