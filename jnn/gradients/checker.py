"""Checking the gradient of any scalar function against `jax.grad` and finite differences."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.checks import is_concrete
from jnn.core.devices import full_precision
from jnn.core.tables import by_path
from jnn.gradients.differences import EPS, Prober
from jnn.gradients.reports import UNDECIDED, WRONG, LeafCheck, Report
from jnn.gradients.verdicts import Case, agree, rms

Leaves = dict[str, Any]
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def check_gradient(
    f: Callable[..., Any],
    params: Any,
    grad: Callable[..., Any] | None = None,
    args: tuple[Any, ...] = (),
    seed: int = 0,
) -> Report:
    """Checks `grad(params, *args)` as the gradient of the scalar `f(params, *args)`.

    Without `grad` it checks `jax.grad(f)`, and so any `custom_vjp` inside `f`. `params` is any
    pytree, whose leaves of floats are checked. Everything runs in float64.

    >>> check_gradient(lambda w: (w**3).sum(), np.arange(1.0, 4), lambda w: 3 * w**2).ok
    True
    >>> check_gradient(lambda w: (w**3).sum(), np.arange(1.0, 4), lambda w: w**2).failures
    ['params']
    """
    with full_precision():
        params, args = in_float64((params, args))

        def scalar(leaves: Leaves) -> Any:
            value = f(with_leaves(params, leaves), *args)
            if np.shape(value) != ():
                raise ValueError(f"f must give one number, not shape {np.shape(value)}; sum it")
            return value

        def claimed(leaves: Leaves) -> Leaves:
            assert grad is not None
            return by_path(grad(with_leaves(params, jax.tree.map(jnp.asarray, leaves)), *args))

        point = float_leaves(params)
        value, autodiff = _as_far_as_jax_can(scalar, point, needs_autodiff=grad is None)
        sources = Sources(value, claimed, autodiff) if grad else Sources(value, autodiff, None)
        return check(sources, point, seed)[0]


def _as_far_as_jax_can(f: Callable[[Leaves], Any], point: Leaves, needs_autodiff: bool) -> Any:
    """`f` and its gradient: compiled, uncompiled if it branches on values, or NumPy's `f` alone."""
    for prepare in (jax.jit, lambda function: function):
        try:
            autodiff = prepare(jax.grad(f))
            autodiff(point)
            return prepare(f), autodiff
        except _NEEDS_VALUES:
            if needs_autodiff and prepare is not jax.jit:
                raise
    return f, None


def in_float64(tree: Any) -> Any:
    if not is_concrete(tree):
        raise ValueError("a gradient check needs real values, so call it outside jit and vmap")

    def widened(leaf: Any) -> Any:
        if np.iscomplexobj(leaf if hasattr(leaf, "dtype") or np.isscalar(leaf) else 0):
            raise TypeError("complex values cannot be checked; split them into two real leaves")
        return jnp.asarray(np.asarray(leaf, np.float64)) if _is_float(leaf) else leaf

    return jax.tree.map(widened, tree)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or jnp.issubdtype(getattr(leaf, "dtype", int), jnp.floating)


def float_leaves(tree: Any) -> Leaves:
    return {path: leaf for path, leaf in by_path(tree).items() if _is_float(leaf) and leaf.size}


def with_leaves(tree: Any, leaves: Leaves) -> Any:
    merged = (leaves.get(path, leaf) for path, leaf in by_path(tree).items())
    return jax.tree.unflatten(jax.tree.structure(tree), merged)


@dataclass
class Sources:
    """Functions of the leaves. `claimed` is on trial, and `autodiff` is a second opinion."""

    value: Callable[[Leaves], Any]
    claimed: Callable[[Leaves], Leaves]
    autodiff: Callable[[Leaves], Leaves] | None
    batch: int = 1


class _Readings:
    """The function and its gradients at one point, on the host."""

    def __init__(self, sources: Sources, point: Leaves) -> None:
        self.point = {path: jnp.asarray(leaf) for path, leaf in point.items()}
        self.value = float(sources.value(self.point))
        self.claimed = self._host(sources.claimed(self.point))
        self.autodiff = self._host(sources.autodiff(self.point)) if sources.autodiff else {}

    def _host(self, gradients: Leaves) -> dict[str, np.ndarray]:
        return {p: np.asarray(g, np.float64) for p, g in gradients.items() if p in self.point}

    def defect(self, path: str) -> tuple[str, tuple[int, ...] | None] | None:
        """What is plainly wrong with a gradient before any comparison, and where."""
        shape = self.point[path].shape
        if path not in self.claimed:
            return "no gradient was given for it", None
        if (given := self.claimed[path].shape) != shape:
            cause = "; it is transposed" if given == shape[::-1] else ""
            return f"its gradient has shape {given}{cause}", None
        for who, gradients in (("it is", self.claimed), ("jax.grad gives", self.autodiff)):
            if path in gradients and len(bad := np.argwhere(~np.isfinite(gradients[path]))):
                index = tuple(bad[0].tolist())
                return f"at {list(index)} {who} {gradients[path][index]}", index
        if not np.isfinite(self.value):
            return f"the function itself is {self.value}", None
        return None


def check(
    sources: Sources, point: Leaves, seed: int, only: Collection[str] | None = None
) -> tuple[Report, Leaves]:
    """The report on the leaves in `only` (by default all), and the point at which it was made."""
    paths = [path for path in point if only is None or path in only]
    if not paths:
        raise ValueError("there is nothing to check: no parameter is a trainable array of floats")
    rng = np.random.default_rng(seed)
    given = _Readings(sources, point)
    near, scales = _move_off_kinks(sources, given, paths, rng)
    defects = {path: given.defect(path) or near.defect(path) for path in paths}
    sound = [path for path in paths if not defects[path]]

    reference = near.autodiff or near.claimed
    largest_slope = max((float(abs(reference[p] * scales[p]).max()) for p in sound), default=0.0)
    passes = 0

    def value_with(path: str, leaf: np.ndarray) -> float:
        nonlocal passes
        passes += 1
        return float(sources.value(near.point | {path: jnp.asarray(leaf)}))

    def judge(path: str) -> LeafCheck:
        if defect := defects[path]:
            return LeafCheck(
                path, point[path].shape, WRONG, np.nan, index=defect[1], note=defect[0]
            )
        leaf = np.asarray(near.point[path])
        rounding = 32 * EPS * (abs(near.value) + rms(reference[path] * leaf) * leaf.size**0.5)
        floor = 32 * EPS * max(abs(near.value), largest_slope) / rms(scales[path])
        prober = Prober(partial(value_with, path), leaf, near.value, rounding)
        evidence = (near.claimed[path], near.autodiff.get(path), prober, scales[path], floor)
        found = Case(path, *evidence, largest_slope, sources.batch).judge(rng)
        if found.verdict in (WRONG, UNDECIDED) or not given.autodiff:
            return found
        if agree(given.claimed[path], given.autodiff[path], floor):
            return found
        return replace(found, note="it differs from jax.grad only at the given point, on a kink")

    leaves = tuple(map(judge, paths))
    at = given if any(given.defect(path) for path in paths) else near
    return Report(leaves, passes), at.point


def _move_off_kinks(
    sources: Sources, given: _Readings, paths: list[str], rng: np.random.Generator
) -> tuple[_Readings, dict[str, np.ndarray]]:
    """Readings a little way from the given point, which zero biases and ties put on a kink."""
    leaves = {path: np.asarray(given.point[path]) for path in paths}
    finite = {path: np.where(np.isfinite(leaf), leaf, 0) for path, leaf in leaves.items()}
    by_leaf = {path: np.full(leaf.shape, rms(leaf) or 1.0) for path, leaf in finite.items()}
    # If that leaves the domain, as of a logarithm, each entry moves only on its own scale.
    by_entry = {p: np.where(leaf == 0, by_leaf[p], abs(leaf)) for p, leaf in finite.items()}
    for scales, lowest in ((by_leaf, -1), (by_entry, 0)):
        moves = {p: 1e-3 * scales[p] * rng.uniform(lowest, 1, leaves[p].shape) for p in paths}
        near = _Readings(sources, given.point | {p: leaves[p] + moves[p] for p in paths})
        if np.isfinite(near.value):
            return near, scales
    return given, by_entry
