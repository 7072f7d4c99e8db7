"""Flattening a checked function's arguments into named arrays, and rebuilding them.

Flax NNX, Equinox and PyTorch are never imported: their objects can only be here if the caller
has imported them.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.checks import is_concrete

Leaves = dict[str, Any]
"""Arrays by their paths in a pytree."""


def is_inexact(leaf: Any) -> bool:
    """Whether `leaf` holds floats or complex numbers, and so is differentiable."""
    if _is_a(leaf, "torch", "Tensor"):
        return leaf.is_floating_point()
    dtype = getattr(leaf, "dtype", int)
    return isinstance(leaf, float | complex) or jnp.issubdtype(dtype, jnp.inexact)


def to_numpy(leaf: Any) -> np.ndarray:
    """Converts `leaf` to a NumPy array of float64 or complex128."""
    array = np.asarray(leaf.detach().cpu().double() if _is_a(leaf, "torch", "Tensor") else leaf)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def own_copy(leaf: Any) -> Any:
    """Copies a NumPy array, so that it can be traced with 64-bit mode either on or off.

    JAX caches a traced NumPy array's dtype by the array's identity, and ignores the mode.
    """
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def require_concrete(tree: Any) -> None:
    if not is_concrete(tree):
        raise ValueError("a gradient check needs real values, so call it outside jit and vmap")


class Arguments:
    """A pytree flattened by path, which can be rebuilt with new values for its inexact leaves.

    `leaves` holds every leaf, `inexact` the differentiable ones, and `parameters` those to check.
    In an NNX module only `Param`s are parameters, and in an Equinox module only arrays.
    """

    def __init__(self, tree: Any, root: str = "params") -> None:
        self._outer: Any
        nodes, self._outer = jax.tree.flatten(tree, is_leaf=_is_nnx_module)
        splits = [
            sys.modules["flax.nnx"].split(n) if _is_nnx_module(n) else (None, n) for n in nodes
        ]
        self._graphs = [graph for graph, _ in splits]
        plain = self._outer.unflatten([state for _, state in splits])
        self._structure: Any = jax.tree.structure(plain)
        self.leaves: Leaves = {}
        holders = {}
        for keys, leaf, holder in _named_leaves(plain):
            path = jax.tree_util.keystr(keys, simple=True, separator="/") or root
            while path in self.leaves:  # paths can collide: {"a/b": ..., "a": {"b": ...}}
                path += "'"
            self.leaves[path], holders[path] = leaf, holder
        self.inexact = {
            path: leaf
            for path, leaf in self.leaves.items()
            if is_inexact(leaf)
            and (hasattr(leaf, "dtype") or not _is_a(holders[path], "equinox", "Module"))
        }
        state = {path for path, holder in holders.items() if _is_a(holder, "flax.nnx", "Variable")}
        learned = {path for path in state if _is_a(holders[path], "flax.nnx", "Param")}
        self.parameters = {
            path: leaf
            for path, leaf in self.inexact.items()
            if 0 not in np.shape(leaf) and not (learned and path in state - learned)
        }

    def rebuilt(self, leaves: Leaves, convert: Callable[[Any], Any]) -> Any:
        """Returns a new tree with `leaves` substituted, and `convert` applied to other floats."""

        def filled(path: str, original: Any) -> Any:
            if path not in self.inexact or not (path in leaves or hasattr(original, "dtype")):
                return own_copy(original)
            return match_framework(original, leaves[path] if path in leaves else convert(original))

        plain = self._structure.unflatten([filled(*item) for item in self.leaves.items()])
        states = zip(self._graphs, self._outer.flatten_up_to(plain), strict=True)
        return self._outer.unflatten(
            [s if graph is None else sys.modules["flax.nnx"].merge(graph, s) for graph, s in states]
        )


def match_framework(original: Any, values: Any) -> Any:
    """Returns `values` as a PyTorch tensor if `original` is one, and otherwise unchanged."""
    if not _is_a(original, "torch", "Tensor"):
        return values
    dtype = getattr(sys.modules["torch"], values.dtype.name)
    tensor = original.new_tensor(to_numpy(values), dtype=dtype)
    return tensor.requires_grad_(original.requires_grad)


def dtype_of(leaf: Any) -> np.dtype:
    if _is_a(leaf, "torch", "Tensor"):
        return jnp.dtype(str(leaf.dtype).removeprefix("torch."))
    return np.dtype(getattr(leaf, "dtype", type(leaf)))


def _named_leaves(tree: Any, prefix: tuple = (), holder: Any = None) -> Iterator[tuple]:
    """Yields (keys, leaf, holder), where the holder is its NNX variable or Equinox module."""

    def is_holder(node: Any) -> bool:
        is_module = holder is None and _is_a(node, "equinox", "Module")
        return is_module or _is_a(node, "flax.nnx", "Variable")

    for keys, node in jax.tree.leaves_with_path(tree, is_leaf=is_holder):
        if _is_a(node, "flax.nnx", "Variable"):
            for (_, *inner), leaf in jax.tree.leaves_with_path(node):  # without its "value"
                yield (*prefix, *keys, *inner), leaf, node
        elif is_holder(node):
            yield from _named_leaves(node, (*prefix, *keys), node)
        else:
            yield (*prefix, *keys), node, holder


def _is_nnx_module(node: Any) -> bool:
    return _is_a(node, "flax.nnx", "Module") or _is_a(node, "flax.nnx", "Rngs")


def _is_a(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
