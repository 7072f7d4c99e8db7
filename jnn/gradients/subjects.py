"""A function on trial, with every derivative of it that can be had."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jnn.gradients.arguments import Leaves, dtype_of, is_inexact
from jnn.gradients.formats import FLOAT64, narrowest
from jnn.gradients.programs import Eager, Function, Programs, Traced

MODES = ("reverse", "forward")
_MOST_FORWARD_PASSES = 50_000
_NEEDS_VALUES = (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError)
_PLAIN = {
    p
    for p in (vars(core.primitives) | vars(jax.lax)).values()
    if isinstance(p, core.Primitive) and not p.name.startswith(("custom", "linear"))
}
"""JAX gets reverse mode for these by transposing forward mode, so the two cannot differ."""


@dataclass(frozen=True)
class Subject:
    """The programs `"value"` and some of `"given"`, `"reverse"` and `"forward"`.

    The outputs and their cotangent are each one vector here.
    """

    programs: Programs
    given_is_grad: bool = False
    """Whether `"given"` is the gradient of one number, and so takes no cotangent."""
    examples: int = 1
    """The size of the batch, which a slip often is a factor of."""
    symmetric: Collection[str] = ()
    """The leaves that are made symmetric, or Hermitian, before the function sees them."""

    @cached_property
    def sources(self) -> list[str]:
        """Where gradients come from. The first is on trial."""
        return [name for name in ("given", *MODES) if name in self.programs.parts]

    @cached_property
    def outputs(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [(np.shape(y), dtype_of(y)) for y in self.programs.parts["value"].results]

    @property
    def has_own_rules(self) -> bool:
        """Whether any derivative may be other than JAX's rule for a primitive."""
        return "given" in self.sources or not _is_plain(self.programs.parts["value"])

    def declared_format(self, name: str) -> np.dtype:
        """The narrowest dtype among the results of a program."""
        results = jax.tree.leaves(self.programs.parts[name].results)
        return narrowest(*(dtype_of(result) for result in results if is_inexact(result)))

    @cached_property
    def rerounded(self) -> list["Subject"]:
        """Twins whose constants were rounded otherwise, if the code has a narrow format."""
        seeds = range(0 if self.programs.precision == FLOAT64 else 3)
        twins = (Programs(self.programs.parts, np.random.default_rng(seed)) for seed in seeds)
        return [replace(self, programs=programs) for programs in twins]

    def _run(self, name: str, point: Leaves, vector: Any = None) -> Any:
        return self.programs(name, self._symmetrised(point), vector)

    def _symmetrised(self, leaves: Leaves) -> Leaves:
        return leaves | {p: (leaves[p] + leaves[p].mT.conj()) / 2 for p in self.symmetric}

    def value(self, point: Leaves) -> np.ndarray:
        return _joined(self._run("value", point))

    def value_in(self, mode: str, point: Leaves) -> np.ndarray:
        """The outputs as that mode's rules compute them."""
        if mode == "forward":
            return _joined(self._run(mode, point, point)[0])
        return _joined(self._run(mode, point, self._split(None))[0])

    def tangent(self, point: Leaves, path: str, direction: np.ndarray) -> np.ndarray:
        tangents = {p: direction if p == path else np.zeros_like(a) for p, a in point.items()}
        return _joined(self._run("forward", point, self._symmetrised(tangents))[1])

    def gradient(self, source: str, point: Leaves, cotangent: np.ndarray) -> Leaves:
        """Of Re Σ cotangent · outputs, in JAX's convention: its change is Re Σ gradient · dx."""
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
            # A tangent of 1 would pass a rule that squares or ignores it.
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


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def subject_of(
    f: Callable[[Leaves], list],
    given: Callable[[Leaves, list], Leaves] | None,
    leaves: Leaves,
    modes: Collection[str] | None,
    trace: bool,
    given_is_grad: bool = False,
) -> Subject:
    """`f` and its derivatives, traced or as they are. Raises what they raise on these leaves.

    Args:
        given: The user's own gradient, as a function of the leaves and the cotangent.
        modes: The modes of autodiff that must work. None takes whichever do.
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

        def own(leaves: Leaves, cotangent: list) -> tuple[None, Leaves]:
            return None, given(leaves, cotangent)

        try:
            parts["given"] = prepare(own, leaves, cotangent)
        except Exception:
            parts["given"] = Eager(own, leaves, cotangent)
    if modes is not None:
        for mode in modes:
            add(mode)
    else:
        _add_whichever_work(add, parts)
    if parts.keys() == {"value", "forward"}:
        _require_few_entries(leaves)
    return Subject(Programs(parts), given_is_grad)


def _evaluated(traced: Traced, leaves: Leaves) -> list:
    return core.jaxpr_as_fun(traced.closed)(*jax.tree.leaves(leaves))


def _add_whichever_work(add: Callable[[str], None], parts: dict[str, Traced | Eager]) -> None:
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
        if not _is_plain(value):
            with suppress(Exception):
                add("forward")


def _is_plain(part: Traced | Eager) -> bool:
    return isinstance(part, Traced) and part.primitives() <= _PLAIN


def _primitive_names(part: Traced | Eager) -> set[str]:
    return {p.name for p in part.primitives()} if isinstance(part, Traced) else set()


def _require_few_entries(leaves: Leaves) -> None:
    if (count := sum(leaf.size for leaf in leaves.values())) > _MOST_FORWARD_PASSES:
        raise ValueError(
            f"forward mode alone takes a pass for each of the {count} parameters, and the limit "
            f"is {_MOST_FORWARD_PASSES}; check a smaller case, or pass grad="
        )
