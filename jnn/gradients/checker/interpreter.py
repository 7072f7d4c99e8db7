"""A NumPy interpreter for small jaxprs, which finishes sooner than XLA would compile them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax.extend import core

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
_SAME_NAME = (
    "abs sign sqrt cbrt square exp exp2 expm1 log log1p sin cos tan sinh cosh tanh floor ceil "
    "asin acos atan asinh acosh atanh atan2 add"
)
_ELEMENTWISE: dict[str, Callable[..., Any]] = {n: getattr(np, n) for n in _SAME_NAME.split()} | {
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "is_finite": np.isfinite,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "select_n": lambda which, *cases: np.choose(which, cases),
    "stop_gradient": np.asarray,
    "convert_element_type": np.asarray,  # every result is cast to its dtype
    "copy": np.asarray,
}
_ON_FLOATS = {"div": np.divide, "pow": np.power}
"""Used for floats only, because NumPy and XLA treat integers differently in these."""
_REDUCTIONS = {"reduce_sum": np.add, "reduce_max": np.maximum, "reduce_min": np.minimum}


class NumpyInterpreter:
    """A jaxpr translated to NumPy calls. Unsupported primitives raise `NotImplementedError`."""

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self._types: list[Any] = []
        self._constants: dict[int, Any] = {}
        self._sources: dict[int, tuple[core.JaxprEqn, int, list[int]]] = {}
        self._outputs = self._inline(jaxpr, list(map(self._new_slot, jaxpr.in_avals)))

        needed = set(self._outputs)
        for slot, (_, _, sources) in reversed(self._sources.items()):
            needed.update(sources if slot in needed else ())
        if not all(_is_real_array(self._types[slot]) for slot in needed):
            raise NotImplementedError("complex numbers, keys and empty arrays are left to XLA")
        self._steps = [
            (_in_numpy(eqn, position), sources, slot, self._types[slot].dtype)
            for slot, (eqn, position, sources) in self._sources.items()
            if slot in needed
        ]
        self._constants = {
            slot: np.asarray(self._constants[slot], self._types[slot].dtype)
            for slot in needed & self._constants.keys()
        }

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        values = self._constants | dict(enumerate(inputs))
        with np.errstate(all="ignore"):
            for function, sources, slot, dtype in self._steps:
                values[slot] = np.asarray(function(*[values[i] for i in sources]), dtype)
        return [values[slot] for slot in self._outputs]

    def _new_slot(self, aval: Any, constant: Any = None) -> int:
        if constant is not None:
            self._constants[len(self._types)] = constant
        self._types.append(aval)
        return len(self._types) - 1

    def _inline(self, jaxpr: core.Jaxpr, inputs: list[int]) -> list[int]:
        slot_of = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
            slot_of[var] = self._new_slot(var.aval, value)

        def slot(atom: Any) -> int:
            is_literal = isinstance(atom, core.Literal)
            return self._new_slot(atom.aval, atom.val) if is_literal else slot_of[atom]

        for eqn in jaxpr.eqns:
            sources = list(map(slot, eqn.invars))
            if eqn.primitive.name in _CALLS:
                body = eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
                slot_of.update(zip(eqn.outvars, self._inline(body, sources), strict=True))
                continue
            for position, result in enumerate(eqn.outvars):
                slot_of[result] = self._new_slot(result.aval)
                self._sources[slot_of[result]] = eqn, position, sources
        return list(map(slot, jaxpr.outvars))


def _is_real_array(aval: Any) -> bool:
    dtype = getattr(aval, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and 0 not in aval.shape


def _in_numpy(eqn: Any, position: int) -> Callable[..., Any]:
    """Returns a NumPy function that computes the equation's output number `position`."""
    name, params = eqn.primitive.name, eqn.params
    shape = eqn.outvars[0].aval.shape
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name]
    if name in _ON_FLOATS and eqn.outvars[0].aval.dtype.kind == "f":
        return _ON_FLOATS[name]
    if name in _REDUCTIONS:
        return partial(_REDUCTIONS[name].reduce, axis=tuple(params["axes"]))
    match name, params:
        case "integer_pow", {"y": power}:
            return lambda x: x**power
        case ("reshape", {"dimensions": None}) | ("squeeze", _):
            return lambda x: x.reshape(shape)
        case "transpose", {"permutation": order}:
            return lambda x: x.transpose(order)
        case "concatenate", {"dimension": axis}:
            return lambda *arrays: np.concatenate(arrays, axis)
        case "split", {"sizes": sizes, "axis": axis}:
            return lambda x: np.split(x, np.cumsum(sizes), axis)[position]
        case "unstack", {"axis": axis}:
            return lambda x: x.take(position, axis)
        case "stack", {"axis": axis}:
            return lambda *arrays: np.stack(arrays, axis)
        case "broadcast_in_dim", {"broadcast_dimensions": kept} if list(kept) == sorted(kept):
            lengths = dict(zip(kept, eqn.invars[0].aval.shape, strict=True))
            padded = [lengths.get(axis, 1) for axis in range(len(shape))]
            return lambda x: np.broadcast_to(x.reshape(padded), shape)
        case "iota", {"dimension": axis}:
            return lambda: np.indices(shape)[axis]
        case "slice", {"start_indices": starts, "limit_indices": stops, "strides": steps}:
            part = tuple(map(slice, starts, stops, steps or [1] * len(starts)))
            return lambda x: x[part]
        case "pad", {"padding_config": edges} if np.min(edges, initial=0) == 0:
            ends = zip(edges, shape, strict=True)
            inside = tuple(slice(low, n - high, gap + 1) for (low, high, gap), n in ends)
            return partial(_pad, shape, inside)
        case "dot_general", {"dimension_numbers": (contracted, batch)}:
            return partial(_dot_general, contracted, batch, shape)
    raise NotImplementedError(name)


def _pad(shape: tuple[int, ...], inside: tuple, x: np.ndarray, filler: np.ndarray) -> np.ndarray:
    padded = np.full(shape, filler)
    padded[inside] = x
    return padded


def _dot_general(
    contracted: Any, batch: Any, shape: tuple[int, ...], *operands: np.ndarray
) -> np.ndarray:
    def as_matrices(x: np.ndarray, contracted: Any, batch: Any) -> np.ndarray:
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        length = int(np.prod([x.shape[axis] for axis in contracted]))
        return x.transpose(*batch, *free, *contracted).reshape(*shape[: len(batch)], -1, length)

    left, right = map(as_matrices, operands, contracted, batch)
    return (left @ right.mT).reshape(shape)
