"""User-defined functions and classes. A file has only their names; `load` is given the code."""

import dis
import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import jax
import numpy as np

from jnn.core.pytrees import Spec
from jnn.core.tags import tag_of

Types = Iterable[Callable[..., object]] | Mapping[str, Callable[..., object]]


class Unsaved(Spec):
    """A placeholder for a function that `load` was not given. Calling it raises an error."""

    name: str
    at: str | None = None
    """Its path in the saved object, if other code there has the same name."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"the file holds only the name of {self.name}; "
            f"pass the function itself with {load_hint(self.name, self.at)}"
        )


def name_of(code: Any) -> str:
    return (
        tag_of(code) if isinstance(code, type) else getattr(code, "__name__", type(code).__name__)
    )


def load_hint(name: str, at: str | None) -> str:
    """Returns the `jnn.load` call that would supply the named code, for error messages."""
    listed = f"[{name}]" if at is None else f"{{{at!r}: {name}}}"
    return f"jnn.load(path, types={listed})"


class UserCode:
    """An index of `load`'s `types` argument: a list, or a dict keyed by name or by path."""

    def __init__(self, listed: Types) -> None:
        if not isinstance(listed, Iterable) or isinstance(listed, str):
            raise TypeError(f"types must be a list of your classes and functions, not {listed!r}")
        pairs = listed.items() if isinstance(listed, Mapping) else ((name_of(c), c) for c in listed)
        self._by_name: dict[str, list[Any]] = {}
        for name, code in pairs:
            if not callable(code):
                raise TypeError(f"types must hold classes and functions, not {code!r}")
            if code not in self._by_name.setdefault(name, []):
                self._by_name[name].append(code)

    def find(self, name: str, at: str | None) -> Any:
        """Returns the code for one stored reference, or None. An ambiguous name is an error."""
        if at in self._by_name:
            return self._by_name[at][0]
        found = self._by_name.get(name, [])
        if found and at is not None:
            raise ValueError(
                f"it holds several things named {name}; give each by its place, "
                f"starting with {load_hint(name, at)}"
            )
        if len(found) > 1:
            raise ValueError(
                f"types holds {len(found)} things named {name}; list only the right one"
            )
        return found[0] if found else None


def holds_arrays(code: Any) -> bool:
    """Whether a callable depends on arrays, which would be lost if only its name were saved."""
    seen: dict[int, Any] = {}
    stack = [code]
    while stack:
        value = stack.pop()
        if isinstance(value, np.ndarray | jax.Array):
            return True
        if id(value) not in seen:
            seen[id(value)] = value
            stack.extend(_referents(value))
    return False


def _referents(value: Any) -> list[Any]:
    if isinstance(value, type | types.ModuleType):
        return []
    if isinstance(value, types.FunctionType):
        cells = [part for cell in value.__closure__ or () for part in gc.get_referents(cell)]
        return [*cells, value.__defaults__, value.__kwdefaults__, *_globals_read(value)]
    if (
        not isinstance(value, functools.partial)
        and callable(value)
        and hasattr(value, "__wrapped__")
    ):
        return [value.__wrapped__]  # skip jit's cache, which is not part of the function
    return gc.get_referents(value)


def _globals_read(function: types.FunctionType) -> Iterator[Any]:
    """Yields the globals that a function reads. In scripts and notebooks they act as a closure."""
    for name in _global_names(function.__code__):
        value = function.__globals__.get(name)
        # Skip library functions: they are the same in every process, whatever arrays they read.
        if (
            not hasattr(value, "__name__")
            or getattr(value, "__module__", "") == function.__module__
        ):
            yield value


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
