"""Decoding JSON and named arrays into objects."""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.storage.classes import build_instance, find_reader, imported_named_tuple
from jnn.storage.code import Unsaved, UserCode, load_hint
from jnn.storage.encoding import Arrays


def decode(structure: Any, arrays: Arrays, user_code: UserCode, require_classes: bool) -> Any:
    """Rebuilds the object that `encode` described.

    Only jnn's classes, those in `user_code` and already imported named tuples are built. Any other
    class is an error if `require_classes` is set. Otherwise an `Unsaved`, or a plain tuple for a
    named tuple, takes the object's place.
    """

    def build(node: Any) -> Any:
        match node:
            case list():
                return [build(part) for part in node]
            case {"float": text}:
                return float(text)
            case {"tuple": parts}:
                return tuple(build(parts))
            case {"dict": pairs}:
                kind = OrderedDict if node.get("ordered") else dict
                return kind((build(key), build(part)) for key, part in pairs)
            case {"array": name, "jax": on_device}:
                return _restore_array_type(arrays[name], on_device)
            case {"bytes": name, "dtype": dtype, "shape": shape, "jax": on_device}:
                return _restore_array_type(arrays[name].view(dtype).reshape(shape), on_device)
            case {"texts": texts}:
                return np.array(build(texts))
            case {"objects": parts, "shape": shape}:
                return np.fromiter(build(parts), object, len(parts)).reshape(shape)
            case {"scalar": array}:
                return build(array)[()]
            case {"key": data, "impl": impl}:
                return jax.random.wrap_key_data(build(data), impl=impl)
            case {"function": name}:
                found = user_code.find(name, node.get("at"))
                return Unsaved(name, node.get("at")) if found is None else found
            case {"type": tag, "fields": fields}:
                return build_instance(
                    find_reader(tag, fields), {k: build(v) for k, v in fields.items()}
                )
            case {"user_type": name, "fields": fields}:
                return build_user_object(name, fields, node.get("at"), node.get("module"))
            case dict():
                raise ValueError(f"it holds a value written as {sorted(node)}; upgrade jnn")
        return node

    def build_user_object(
        name: str, fields: dict[str, Any], at: str | None, module: str | None
    ) -> Any:
        cls = user_code.find(name, at) or (module and imported_named_tuple(module, name))
        if cls:
            return build_instance(cls, {key: build(part) for key, part in fields.items()})
        if require_classes:
            raise ValueError(f"it holds your own {name}; use {load_hint(name, at)}")
        return tuple(map(build, fields.values())) if module else Unsaved(name, at)

    try:
        return build(structure)
    finally:
        arrays = {}  # `build` refers to itself, so only the garbage collector would free them


def _restore_array_type(array: np.ndarray, on_device: bool) -> Any:
    # Unless 64-bit mode is on, JAX would truncate a 64-bit array, so that stays in NumPy.
    if on_device and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return jnp.asarray(array)
    return array
