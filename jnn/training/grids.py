"""A sweep's grid of hyperparameters, and which of its members can share a compilation."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jnn.core.checks import real_array, require_finite
from jnn.core.pytrees import Spec
from jnn.layers.base import Params
from jnn.training import optimizers

Hyperparameters = dict[str, np.ndarray]


def checked_grid(grid: Mapping[str, Any], optimizer: Any) -> Hyperparameters:
    axes = {name: np.asarray(real_array(f"grid[{name!r}]", own)) for name, own in grid.items()}
    for name, values in axes.items():
        require_finite(f"grid[{name!r}]", values)
        if values.ndim != 1 or not values.size or (name == "l2" and values.min() < 0):
            raise ValueError(
                f"grid[{name!r}] must list one or more valid numbers, not {grid[name]}"
            )
    first = {name: values[0].item() for name, values in axes.items() if name != "l2"}
    if first and not callable(optimizer):
        raise ValueError(
            f"to vary {min(first)}, pass a function such as optax.adam, not its result"
        )
    try:
        callable(optimizer) and optimizer(**first)
    except TypeError as error:
        raise TypeError(f"grid must give l2 or the optimiser's arguments: {error}") from error
    return axes


def format_value(value: np.generic) -> str:
    return str(value) if value.dtype == bool else f"{value:g}"


class HashablePartial(Spec):
    """Like `functools.partial`, but equal instances share their compiled code."""

    function: Callable[..., Any]
    arguments: tuple[tuple[str, Any], ...]

    def __call__(self, **others: Any) -> Any:
        return self.function(**dict(self.arguments), **others)


def compilation_groups(
    optimizer: Any, hyperparameters: Hyperparameters, count: int, params: Params
) -> Iterator[tuple[Any, np.ndarray, Hyperparameters]]:
    """Groups a sweep's members by the hyperparameters that the optimiser cannot take as tracers.

    Yields:
        The optimiser function with those filled in, the indices of the members that have them, and
        those members' other hyperparameters.
    """
    first = {name: values[0].item() for name, values in hyperparameters.items() if name != "l2"}
    traced: list[str] = []
    for name, value in first.items():
        # Flags are never traced: `flag is True` would silently be false for a tracer.
        if not isinstance(value, bool) and _can_trace(optimizer, first, [*traced, name], params):
            traced.append(name)
    fixed = [name for name in first if name not in traced]
    free = {
        name: values.astype(float) for name, values in hyperparameters.items() if name not in fixed
    }
    if not fixed:
        yield optimizer, np.arange(count), free
        return
    rows = np.stack([hyperparameters[name] for name in fixed], 1)
    for row in np.unique(rows, axis=0):
        members = np.flatnonzero((rows == row).all(1))
        arguments = tuple((name, hyperparameters[name][members[0]].item()) for name in fixed)
        own = {name: values[members] for name, values in free.items()}
        yield HashablePartial(optimizer, arguments), members, own


def _can_trace(optimizer: Any, values: dict[str, Any], names: list[str], params: Params) -> bool:
    others = tuple(pair for pair in values.items() if pair[0] not in names)
    traced = {name: np.float32(values[name]) for name in names}
    try:
        _one_step.eval_shape(HashablePartial(optimizer, others), traced, params)
    except (TypeError, ValueError, AttributeError):
        return False
    return True


@jax.jit
def _one_step(optimizer: HashablePartial, hyperparameters: dict[str, Any], params: Params) -> Any:
    made = optimizers.with_extra_arguments(optimizer(**hyperparameters))
    return optimizers.step_on_quadratic(
        made, optimizers.initial_state(made, params), params, params
    )
