"""JSON and named arrays back to objects. Only jnn's classes and those supplied are ever built."""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.storage.classes import imported_named_tuple, instance, own_reader
from jnn.storage.code import Supplied, Unsaved, how_to_supply
from jnn.storage.encoding import Arrays


def decode(structure: Any, arrays: Arrays, supplied: Supplied, require_classes: bool) -> Any:
    """Without `require_classes`, an `Unsaved` stands in for an object of a missing user's class."""

    def built(node: Any) -> Any:
        match node:
            case list():
                return [built(part) for part in node]
            case {"float": text}:
                return float(text)
            case {"tuple": parts}:
                return tuple(built(parts))
            case {"dict": pairs}:
                kind = OrderedDict if node.get("ordered") else dict
                return kind((built(key), built(part)) for key, part in pairs)
            case {"array": name, "jax": on_device}:
                return _placed(arrays[name], on_device)
            case {"bytes": name, "dtype": dtype, "shape": shape, "jax": on_device}:
                return _placed(arrays[name].view(dtype).reshape(shape), on_device)
            case {"texts": texts}:
                return np.array(built(texts))
            case {"objects": parts, "shape": shape}:
                return np.fromiter(built(parts), object, len(parts)).reshape(shape)
            case {"scalar": array}:
                return built(array)[()]
            case {"key": data, "impl": impl}:
                return jax.random.wrap_key_data(built(data), impl=impl)
            case {"function": name}:
                found = supplied.find(name, node.get("at"))
                return Unsaved(name, node.get("at")) if found is None else found
            case {"type": tag, "fields": fields}:
                return instance(own_reader(tag, fields), {k: built(v) for k, v in fields.items()})
            case {"user_type": name, "fields": fields}:
                return users_object(name, fields, node.get("at"), node.get("module"))
            case dict():
                raise ValueError(f"it holds a value written as {sorted(node)}; upgrade jnn")
        return node

    def users_object(name: str, fields: dict[str, Any], at: str | None, module: str | None) -> Any:
        cls = supplied.find(name, at) or (module and imported_named_tuple(module, name))
        if cls:
            return instance(cls, {key: built(part) for key, part in fields.items()})
        if require_classes:
            raise ValueError(f"it holds your own {name}; use {how_to_supply(name, at)}")
        return tuple(map(built, fields.values())) if module else Unsaved(name, at)

    return built(structure)


def _placed(array: np.ndarray, on_device: bool) -> Any:
    # Outside float64 mode a JAX array would drop the other 32 bits.
    if on_device and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return jnp.asarray(array)
    return array
