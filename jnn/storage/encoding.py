"""Objects to JSON and named arrays, and back. Only listed classes are ever built."""

import dataclasses
import importlib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.pytrees import Record, Spec

# Importing these defines, and so registers, every class of jnn's that a file may name.
_HOMES = (
    "jnn.classic",
    "jnn.hopfield.annealing",
    "jnn.hopfield.attractors",
    "jnn.hopfield.studies",
    "jnn.hopfield.tracing",
    "jnn.layers.attention",
    "jnn.layers.graph",
    "jnn.layers.recurrent",
    "jnn.models",
    "jnn.training.fitting",
    "jnn.data.features",
    "jnn.training.sweeps",
)


class Unsaved(Spec):
    """Stands in for code, such as a function, which a file can only name."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"the file holds only the name of {self.name}; "
            f"pass the function itself with jnn.load(path, types=[{self.name}])"
        )


def encode(value: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    """`value` as JSON. Its arrays go into `arrays`, each under its path."""

    def inner(key: Any, part: Any) -> Any:
        return encode(part, arrays, f"{path}/{key}".lstrip("/"))

    match value:
        case np.generic():
            return encode(value.item(), arrays, path)
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype.kind in "UO":
            return {"texts": inner("", value.tolist())}
        case np.ndarray() | jax.Array():
            name = path or "array"
            while name in arrays:  # keys may hold slashes
                name += "'"
            arrays[name] = np.asarray(value, value.dtype.newbyteorder("="), order="C")
            return {"array": name, "jax": isinstance(value, jax.Array)}
        case Spec() | Record():
            fields = {key: inner(key, part) for key, part in vars(value).items()}
            whose = "type" if type(value).__module__.startswith("jnn.") else "user_type"
            return {whose: type(value).__name__, "fields": fields}
        case dict():
            return {"dict": [[inner("", key), inner(key, part)] for key, part in value.items()]}
        case list():
            return [inner(i, part) for i, part in enumerate(value)]
        case tuple():
            return {"tuple": inner("", list(value))}
    if callable(value):
        return {"function": getattr(value, "__name__", type(value).__name__)}
    raise TypeError(
        f"{path or 'the object'} is a {type(value).__name__}, which cannot be saved; "
        "save what can, such as run.params"
    )


def decode(node: Any, arrays: dict[str, np.ndarray], types: Iterable[Any]) -> Any:
    supplied = {each.__name__: each for each in types}

    def built(node: Any) -> Any:
        match node:
            case list():
                return [built(part) for part in node]
            case {"float": text}:
                return float(text)
            case {"texts": texts}:
                return np.array(built(texts))
            case {"array": name, "jax": on_device}:
                # Outside float64 mode a JAX array would drop the other 32 bits.
                fits = jax.dtypes.canonicalize_dtype(arrays[name].dtype) == arrays[name].dtype
                return jnp.asarray(arrays[name]) if on_device and fits else arrays[name]
            case {"dict": pairs}:
                return {built(key): built(part) for key, part in pairs}
            case {"tuple": parts}:
                return tuple(built(parts))
            case {"function": name}:
                return supplied.get(name, Unsaved(name))
            case {"type": name, "fields": fields}:
                if name not in _own_classes():
                    raise ValueError(f"it holds a {name}, which this jnn lacks; upgrade jnn")
                return _instance(_own_classes()[name], {k: built(v) for k, v in fields.items()})
            case {"user_type": name, "fields": fields}:
                if name not in supplied:
                    raise ValueError(
                        f"it holds your own {name}; use jnn.load(path, types=[{name}])"
                    )
                return _instance(supplied[name], {k: built(v) for k, v in fields.items()})
            case dict():
                raise ValueError(f"it is damaged: no value is written as {sorted(node)}")
        return node

    return built(node)


def _instance(cls: Any, fields: dict[str, Any]) -> Any:
    """Built field by field, since `__init__` may take other arguments, as Sequential's does."""
    declared = {field.name: field.default for field in dataclasses.fields(cls)}
    values = declared | fields
    if missing := [name for name, value in values.items() if value is dataclasses.MISSING]:
        raise ValueError(f"its {cls.__name__} has no {missing[0]}; the class has changed since")
    instance = object.__new__(cls)
    vars(instance).update(values)
    return instance


def descendants(cls: Any) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield from (child, *descendants(child))


@cache
def _own_classes() -> dict[str, type]:
    for home in _HOMES:
        importlib.import_module(home)
    classes = (*descendants(Spec), *descendants(Record))
    return {cls.__name__: cls for cls in classes if cls.__module__.startswith("jnn.")}
