"""The corpus in three precisions, as it is and with faults planted in its backward passes."""

import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np

import jnn
from benchmarks.checker_corpus import Function, corpus

FAULT_SIZES = {"float64": 1e-3, "float32": 0.02, "bfloat16": 0.25}
_COMPLEX = {"float64": "complex128", "float32": "complex64"}
_OTHER_FAULTS = ("factor", "sign", "dropped cotangent")


class Trial(NamedTuple):
    name: str
    precision: str
    fault: str | None
    f: Callable[[Any], list]
    arguments: Any
    value: Callable[[Any], list]
    """`f` without its backward, and so quicker to call."""


def trials(function: Function, precision: str, seed: int) -> Iterator[Trial]:
    """If JAX can run it in that precision: right, with one entry wrong, and otherwise wrong.

    Each is yielded with 64-bit types enabled only if it is in float64.
    """
    with jax.enable_x64(precision == "float64"):
        yield from _trials(function, precision, seed)


def _trials(function: Function, precision: str, seed: int) -> Iterator[Trial]:
    is_complex = any(map(np.iscomplexobj, jax.tree.leaves(function.arguments)))
    if not (dtype := _COMPLEX.get(precision) if is_complex else precision):
        return
    arguments = jax.tree.map(lambda a: np.asarray(a, dtype), function.arguments)
    f, rng = _computed_in(dtype, function.f), np.random.default_rng(seed)
    try:
        outputs, pull_back = jax.vjp(f, arguments)
    except (NotImplementedError, TypeError, ValueError):
        if precision != "bfloat16":  # which LAPACK and the FFT lack
            raise
        return
    yield Trial(function.name, precision, None, f, arguments, f)
    noise = [rng.normal(size=y.shape).astype(y.dtype) for y in outputs]
    gradient = jax.tree.leaves(pull_back(noise))
    other = "conjugate" if is_complex else _OTHER_FAULTS[seed % len(_OTHER_FAULTS)]
    for fault in ("one entry", other):
        faulty = _with_fault(f, fault, FAULT_SIZES[precision], gradient, rng)
        yield Trial(function.name, precision, fault, faulty, arguments, f)


def _computed_in(dtype: str, f: Callable[..., Any]) -> Callable[[Any], list]:
    """The cast is inside, so that no checker can escape it by passing float64."""

    def cast_first(arguments: Any) -> list:
        outputs = f(*jax.tree.map(lambda a: a.astype(dtype), arguments))
        return [y for y in jax.tree.leaves(outputs) if jnp.issubdtype(y.dtype, jnp.inexact)]

    return jax.jit(cast_first)


def _with_fault(
    f: Callable[[Any], list], fault: str, size: float, gradient: list, rng: np.random.Generator
) -> Callable[[Any], list]:
    """The fault is in a random entry, or its leaf, of those above a twentieth of the largest."""
    sizes = [abs(np.asarray(g, complex)) for g in gradient]
    least = max(s.max() for s in sizes) / 20
    entries = [(leaf, i) for leaf, s in enumerate(sizes) for i in np.flatnonzero(s > least)]
    leaf, index = entries[rng.integers(len(entries))]
    one = np.arange(sizes[leaf].size).reshape(sizes[leaf].shape) == index
    spoilers: dict[str, Callable[[Any], Any]] = {
        "one entry": lambda g: jnp.where(one, g * (1 + size), g),
        "factor": lambda g: g * (1 + size),
        "sign": lambda g: jnp.where(one, -g, g),
        "conjugate": jnp.conj,
        "dropped cotangent": lambda g: g,
    }

    def backward(pull_back: Any, cotangent: list) -> Any:
        if fault == "dropped cotangent":
            cotangent = [*cotangent[:-1], jnp.ones_like(cotangent[-1])]
        leaves, structure = jax.tree.flatten(pull_back(cotangent))
        leaves[leaf] = spoilers[fault](leaves[leaf])
        return jax.tree.unflatten(structure, leaves)

    faulty = jax.custom_vjp(lambda arguments: f(arguments))
    faulty.defvjp(lambda arguments: jax.vjp(f, arguments), backward)
    return faulty


def with_jnn(trial: Trial) -> str:
    return _verdict(jnn.check_gradient(trial.f, trial.arguments))


def with_jnn_as_a_black_box(trial: Trial) -> str:
    """Behind NumPy, as another library's code is, so that nothing can be traced or promoted."""

    def as_given(arguments: Any) -> Any:
        return jax.tree.map(lambda a, b: np.asarray(a).astype(b.dtype), arguments, trial.arguments)

    def vjp(arguments: Any, cotangent: list) -> Any:
        return jax.vjp(trial.f, as_given(arguments))[1](cotangent)[0]

    return _verdict(
        jnn.check_gradient(lambda a: trial.value(as_given(a)), trial.arguments, vjp=vjp)
    )


def with_check_grads(trial: Trial) -> str:
    try:
        jax.test_util.check_grads(trial.f, (trial.arguments,), order=1, modes=["rev"])
    except AssertionError:
        return "wrong"
    return "ok"


def _verdict(report: jnn.Report) -> str:
    return "ok" if report.ok else "wrong" if report.failures else "undecided"


BLACK_BOX = "jnn, as a black box"
CHECKERS: dict[str, Callable[[Trial], str]] = {
    "jnn": with_jnn,
    "`jax.test_util.check_grads`": with_check_grads,
    BLACK_BOX: with_jnn_as_a_black_box,
}


def verdicts(precision: str, most: int | None) -> dict[tuple[bool, str], Counter[str]]:
    """Counts of each verdict, by whether there is a fault and by checker.

    Args:
        most: Functions from each library. The black box, which is slow, gets every fifth.
    """
    counts: dict[tuple[bool, str], Counter[str]] = defaultdict(Counter)
    # A corpus of its own, since JAX cannot use one NumPy array in both 32-bit and 64-bit traces.
    functions = (function for found in corpus().values() for function in found[:most])
    turn = list(FAULT_SIZES).index(precision)
    for number, function in enumerate(functions):
        for trial in trials(function, precision, number + turn):
            for name in (name for name in CHECKERS if name != BLACK_BOX or number % 5 == turn):
                verdict = "crash"
                with suppress(Exception), warnings.catch_warnings(action="ignore"):
                    verdict = CHECKERS[name](trial)
                counts[bool(trial.fault), name][verdict] += 1
                if "jnn" in name and verdict != ("wrong" if trial.fault else "ok"):
                    print(name, *trial[:3], verdict, sep="; ", file=sys.stderr)
        if number % 32 == 0:
            jax.clear_caches()  # thousands of programs would exhaust the memory maps
    return counts
