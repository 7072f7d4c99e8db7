"""Users' functions and classes, which a file can only name, and `load(types=)` supplies again."""

import dis
import functools
import gc
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import jax
import numpy as np

from jnn.core.pytrees import Spec
from jnn.core.tags import tag_of

Types = Iterable[Any] | Mapping[str, Any]


class Unsaved(Spec):
    """Stands in for code that was not supplied, so that the rest of a file can be used."""

    name: str
    at: str | None = None
    """Its place in the file, if other code there has the same name."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"the file holds only the name of {self.name}; "
            f"pass the function itself with {how_to_supply(self.name, self.at)}"
        )


def name_of(code: Any) -> str:
    return (
        tag_of(code) if isinstance(code, type) else getattr(code, "__name__", type(code).__name__)
    )


def how_to_supply(name: str, at: str | None) -> str:
    listed = f"[{name}]" if at is None else f"{{{at!r}: {name}}}"
    return f"jnn.load(path, types={listed})"


class Supplied:
    """What `types` holds: a list of code, or a dict of it by name or by place in the file."""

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
        """The code for one place in a file, or None. It never guesses between namesakes."""
        if at in self._by_name:
            return self._by_name[at][0]
        found = self._by_name.get(name, [])
        if found and at is not None:
            raise ValueError(
                f"it holds several things named {name}; give each by its place, "
                f"starting with {how_to_supply(name, at)}"
            )
        if len(found) > 1:
            raise ValueError(
                f"types holds {len(found)} things named {name}; list only the right one"
            )
        return found[0] if found else None


def holds_arrays(code: Any) -> bool:
    """Whether a callable depends on arrays, which would be lost if only its name were saved."""
    seen: dict[int, Any] = {}
    waiting = [code]
    while waiting:
        value = waiting.pop()
        if isinstance(value, np.ndarray | jax.Array):
            return True
        if id(value) not in seen:
            seen[id(value)] = value
            waiting.extend(_parts(value))
    return False


def _parts(value: Any) -> list[Any]:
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
        return [value.__wrapped__]  # what jit remembers of its calls is no part of the function
    return gc.get_referents(value)


def _globals_read(function: types.FunctionType) -> Iterator[Any]:
    """In a script or a notebook, these are what a function closes over."""
    for name in _global_names(function.__code__):
        value = function.__globals__.get(name)
        # A library's function is the same in every process, whatever tables it reads.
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
