"""Checking the derivatives of any function against finite differences and each other."""

import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from jnn.core.checks import require_choice, require_count, require_positive
from jnn.gradients.checker.arguments import (
    Arguments,
    Leaves,
    dtype_of,
    require_concrete,
    to_numpy,
)
from jnn.gradients.checker.driver import TOLERANCE, check
from jnn.gradients.checker.evaluation import random_like
from jnn.gradients.checker.formats import FLOAT64, narrowest
from jnn.gradients.checker.reports import Report
from jnn.gradients.checker.subjects import MODES, Subject, subject_of
from jnn.gradients.checker.user_functions import (
    Cast,
    UserFunctions,
    at_best_precision,
    in_given_dtype,
)


def check_gradient(
    f: Callable[..., PyTree],
    params: PyTree,
    grad: Callable[..., PyTree] | None = None,
    args: tuple[object, ...] = (),
    seed: int = 0,
    *,
    vjp: Callable[..., PyTree] | None = None,
    has_aux: bool = False,
    order: int = 1,
    modes: str | Collection[str] | None = None,
    tolerance: float = TOLERANCE,
) -> Report:
    """Checks the derivatives of `f(params, *args)` with respect to `params`.

    For random cotangents c and directions d, a correct gradient g satisfies

        Re Σ g · d = d/dt Re Σ c · f(params + t·d),

    which is JAX's convention for complex numbers. The right-hand side is estimated by finite
    differences. Without `grad` or `vjp`, g comes from JAX's autodiff, which tests every
    `custom_vjp` and `custom_jvp` inside `f`.

    Args:
        f: The function, which returns an array of any shape or a pytree. With `grad` or `vjp`, it
            can be NumPy or PyTorch code.
        params: Any pytree, or a Flax NNX or Equinox module. Its float and complex leaves are
            checked.
        grad: The gradient to check, `grad(params, *args)`, if `f` returns a real scalar. Its result
            has the structure and shapes of `params`.
        args: Further arguments, which are held fixed.
        seed: The seed of the random cotangents and directions.
        vjp: The vector-Jacobian product to check, `vjp(params, cotangent, *args)`, for any output.
            The cotangent is shaped like the output, and the result like `params`.
        has_aux: Whether `f` returns `(output, aux)`. `aux` is ignored.
        order: The highest order of derivative to check.
        modes: The autodiff modes that must work: `"reverse"`, `"forward"` or both. By default,
            those that `f` supports are checked.
        tolerance: The relative error allowed in each entry, in addition to rounding error.

    Returns:
        A `Report`, with a row for each array in `params`. `report.ok` is the overall verdict.

    >>> check_gradient(lambda w: (w**3).sum(), np.arange(1.0, 4), lambda w: 3 * w**2).ok
    True
    >>> check_gradient(lambda w: (w**3).sum(), np.arange(1.0, 4), lambda w: w**2).failures
    ['params']
    """
    require_count("order", order)
    require_positive("tolerance", tolerance)
    modes = (modes,) if isinstance(modes, str) else modes
    for mode in modes or ():
        require_choice("each of modes", mode, MODES)
    if grad and vjp:
        raise ValueError("give grad or vjp, not both")
    if modes is not None and not (modes or grad or vjp):
        raise ValueError("there is no derivative to check: modes is empty, and grad is not given")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}; write args=(x,)")
    require_concrete((params, args))
    call = UserFunctions(f, Arguments(params), Arguments(tuple(args)), grad, vjp, has_aux)
    if not call.params.parameters:
        raise ValueError("there is nothing to check: params holds no array of floats")

    prepare = partial(_prepare_orders, call, order, modes, seed)
    with at_best_precision(prepare) as orders:
        report = _check_orders(orders, seed, tolerance)
        given = narrowest(*map(dtype_of, call.params.parameters.values()))
        if given != FLOAT64 and report.ok and orders[0].subject.programs.traced:
            # A custom rule can branch on dtype, as fused kernels do, so check the given ones too.
            unpromoted = _prepare_if_different(partial(prepare, in_given_dtype, True), orders)
            report = _check_orders(unpromoted, seed, tolerance) if unpromoted else report
            report = replace(report, precision=narrowest(given, report.precision).name)
    return report


class _Order(NamedTuple):
    """The function or one of its derivatives, and the point at which to check it."""

    subject: Subject
    leaves: Leaves


def _prepare_orders(
    call: UserFunctions,
    count: int,
    modes: Collection[str] | None,
    seed: int,
    cast: Cast,
    trace: bool,
) -> list[_Order]:
    """Builds the subject and point for each order of derivative, from 1 to `count`."""
    leaves = {path: cast(leaf) for path, leaf in call.params.parameters.items()}
    f: Callable[[Leaves], list] = partial(call.outputs, cast)
    given = partial(call.gradients, cast) if call.grad or call.vjp else None
    orders = [_Order(subject_of(f, given, leaves, modes, trace, bool(call.grad)), leaves)]
    while len(orders) < count:
        f, leaves = _derivative(f, given, *orders[-1], seed)
        given = None
        orders.append(_Order(subject_of(f, None, leaves, modes, trace), leaves))
    return orders


def _check_orders(orders: list[_Order], seed: int, tolerance: float) -> Report:
    """Checks each order, and merges the results into one report."""
    reports = [
        check(subject, {path: to_numpy(leaf) for path, leaf in leaves.items()}, seed, tolerance)[0]
        for subject, leaves in orders
    ]
    rows = [
        replace(row, path=f"{row.path} (order {number})") if number > 1 else row
        for number, report in enumerate(reports, 1)
        for row in report.leaves
    ]
    return replace(reports[0], leaves=tuple(rows), passes=sum(r.passes for r in reports))


def _prepare_if_different(
    prepare: Callable[[], list[_Order]], orders: list[_Order]
) -> list[_Order]:
    """Returns `prepare()` if it succeeds and traces to other code than `orders`, or else []."""
    if orders[0].subject.has_own_rules:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            others = prepare()
            ours, theirs = (
                [o.subject.programs.fingerprint() for o in each] for each in (orders, others)
            )
            return others if ours != theirs else []
    return []


def _derivative(
    f: Callable[[Leaves], list],
    given: Callable[[Leaves, list], Leaves] | None,
    subject: Subject,
    leaves: Leaves,
    seed: int,
) -> tuple[Callable[[Leaves], list], Leaves]:
    """Returns the derivative under test as a new function, and a point at which to check it."""
    rng = np.random.default_rng(seed)

    def draw(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.asarray(random_like(rng, np.zeros(shape, dtype))).astype(dtype)

    if subject.sources[0] == "forward":
        tangents = {path: draw(leaf.shape, leaf.dtype) for path, leaf in leaves.items()}
        return lambda at: jax.jvp(f, (at,), (tangents,))[1], leaves

    # Differentiate with respect to the cotangent too, as a second derivative of a network would.
    name = "cotangent"
    while any(path.startswith(name) for path in leaves):
        name = f"next {name}"
    outputs = [] if subject.given_is_grad else subject.outputs
    cotangents = {f"{name}/{i}": draw(*output) for i, output in enumerate(outputs)}

    def gradient(at: Leaves) -> list:
        inner, cotangent = {path: at[path] for path in leaves}, [at[path] for path in cotangents]
        found = given(inner, cotangent) if given else jax.vjp(f, inner)[1](cotangent)[0]
        return list(found.values())

    return gradient, leaves | cotangents
