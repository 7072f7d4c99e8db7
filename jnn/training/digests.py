"""Hashes of data and of traced code."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_INCIDENTAL = re.compile("name$|sharding|mesh|layout|thunk")


def data_digest(*trees: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(trees, is_leaf=lambda node: node is None):
        if hasattr(leaf, "dtype"):
            is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.ravel().view(np.uint8).data)
        else:
            digest.update(f"{leaf!r},".encode())
    return digest.hexdigest()


def code_digest(traced: ClosedJaxpr) -> str:
    """Hashes a jaxpr's operations and constants, but no names. It depends on JAX's version."""
    return data_digest(list(_parts(traced)))


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, ClosedJaxpr):
        yield from (*value.consts, *_operations(value.jaxpr))
    elif isinstance(value, Jaxpr):
        yield from _operations(value)
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _parts(part)
    elif isinstance(value, np.ndarray):
        yield value
    elif not callable(value):
        yield re.sub(" at 0x[0-9a-f]+", "", repr(value))


def _operations(jaxpr: Jaxpr) -> Iterator[Any]:
    numbers = {variable: i for i, variable in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def operands(atoms: Any) -> list[Any]:
        return [np.asarray(a.val) if isinstance(a, Literal) else numbers[a] for a in atoms]

    for step in jaxpr.eqns:
        yield from (step.primitive.name, *operands(step.invars))
        for name in sorted(step.params):
            if not _INCIDENTAL.search(name):
                yield from _parts(step.params[name])
        numbers |= {variable: len(numbers) + i for i, variable in enumerate(step.outvars)}
    yield from operands(jaxpr.outvars)
