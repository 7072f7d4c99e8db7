"""Gradients known to be right, and the same with a fault planted, in JAX and in PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

import jnn

LOSS = jnn.losses.softmax_cross_entropy
KINDS = ("ReLU", "max-pool", "dead units", "saturated units", "float32 parameters", "scaled loss")
FAULTS = (
    "sign",
    "batch size",
    "transpose",
    "zero",
    "NaN",
    "0.1% in a small leaf",
    "one entry, 0.1%",
)

_POOLED = jnn.Sequential(jnn.Conv(3, 3), jnn.ReLU(), jnn.MaxPool(2), jnn.Flatten(), jnn.Dense(4))
_SMALL, _LARGE, _SQUARE = "04_dense/bias", "00_dense/kernel", "02_dense/kernel"


@dataclass
class Case:
    kind: str
    model: jnn.Sequential
    params: Any
    x: np.ndarray
    y: np.ndarray
    scale: float = 1.0
    faulty_leaf: str | None = None
    spoil: Callable[[np.ndarray], np.ndarray] = np.asarray

    def value(self, params: Any) -> jax.Array:
        return _value(self.model, params, self.x, self.y, self.scale)

    def gradient(self, params: Any) -> Any:
        """The hand-written gradient, with the fault if there is one."""
        _, right = jnn.value_and_grad(self.model, LOSS, params, self.x, self.y, "manual")
        leaves = {path: self.scale * np.asarray(leaf) for path, leaf in _by_path(right).items()}
        if self.faulty_leaf:
            leaves[self.faulty_leaf] = self.spoil(leaves[self.faulty_leaf])
        return jax.tree.unflatten(jax.tree.structure(right), leaves.values())

    def torch_value(self, *leaves: torch.Tensor) -> torch.Tensor:
        """The same function, with the same fault in its backward."""
        named = dict(zip(_by_path(self.params), leaves, strict=True))
        if self.faulty_leaf:
            named[self.faulty_leaf] = _Spoiled.apply(named[self.faulty_leaf], self.spoil)
        a = torch.from_numpy(self.x).double()
        for name, layer in self.model.children().items():
            a = _in_torch(layer, a, named.get(f"{name}/kernel"), named.get(f"{name}/bias"))
        return self.scale * functional.cross_entropy(a, torch.from_numpy(self.y))


def correct_cases(count: int) -> Iterator[Case]:
    for seed in range(count):
        yield _draw(KINDS[seed % len(KINDS)], np.random.default_rng(seed))


def faulty_cases(count: int) -> Iterator[Case]:
    for seed in range(count):
        rng = np.random.default_rng(10_000 + seed)
        case = _draw(("ReLU", "float32 parameters", "scaled loss")[seed % 3], rng)
        case.kind = FAULTS[seed % len(FAULTS)]
        case.faulty_leaf, case.spoil = _fault(case, rng)
        yield case


def _draw(kind: str, rng: np.random.Generator) -> Case:
    model = jnn.mlp([24, 24, 4], "tanh" if kind == "saturated units" else "relu")
    x: np.ndarray = rng.normal(size=(16, 40))
    y = rng.integers(4, size=16)
    if kind == "max-pool":  # flat patches and a black background, as in real pictures
        model, x = _POOLED, np.kron(rng.integers(3, size=(16, 3, 3, 1)) // 2, np.ones((1, 4, 4, 1)))
    params = model.init(jax.random.key(int(rng.integers(2**31))), x)
    dtype = np.float32 if kind == "float32 parameters" else np.float64
    params = jax.tree.map(lambda leaf: np.array(leaf, dtype), params)
    if kind == "dead units":
        params["02_dense"]["bias"][: rng.choice([12, 24])] = -100
    if kind == "saturated units":
        params["00_dense"]["kernel"] *= 10 ** rng.uniform(1, 3)
    scale = 10 ** rng.uniform(-6, 6) if kind == "scaled loss" else 1.0
    return Case(kind, model, params, x.astype(dtype), y, scale)


def _fault(case: Case, rng: np.random.Generator) -> tuple[str, Callable[[np.ndarray], np.ndarray]]:
    shapes = {path: leaf.shape for path, leaf in _by_path(case.params).items()}
    leaf = {"transpose": _SQUARE, "0.1% in a small leaf": _SMALL, "one entry, 0.1%": _LARGE}.get(
        case.kind, str(rng.choice(list(shapes)))
    )
    one = np.zeros(shapes[leaf], bool)
    one.flat[rng.integers(one.size)] = True
    spoilers: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "sign": np.negative,
        "batch size": lambda g: g * len(case.x),
        "transpose": np.transpose,
        "zero": np.zeros_like,
        "NaN": lambda g: np.where(one, np.nan, g),
        "0.1% in a small leaf": lambda g: g * 1.001,
        "one entry, 0.1%": lambda g: g + one * 1e-3 * np.sqrt(np.mean(g**2)),
    }
    return leaf, spoilers[case.kind]


@jax.jit
def _value(model: jnn.Layer, params: Any, x: Any, y: Any, scale: Any) -> jax.Array:
    return scale * LOSS(model.apply(params, x), y)


def _in_torch(layer: jnn.Layer, a: torch.Tensor, kernel: Any, bias: Any) -> torch.Tensor:
    match layer:
        case jnn.Dense():
            return a @ kernel + bias
        case jnn.Conv():
            z = functional.conv2d(a.movedim(3, 1), kernel.permute(3, 2, 0, 1), bias, padding="same")
            return z.movedim(1, 3)
        case jnn.MaxPool():
            return functional.max_pool2d(a.movedim(3, 1), layer.size).movedim(1, 3)
        case jnn.Flatten():
            return a.flatten(1)
    return getattr(torch, layer.name)(a)


class _Spoiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, leaf: torch.Tensor, spoil: Callable) -> torch.Tensor:
        context.spoil = spoil
        return leaf.clone()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.from_numpy(context.spoil(gradients[0].numpy()).copy()), None


def _by_path(params: Any) -> dict[str, Any]:
    return {
        f"{name}/{key}": params[name][key]
        for name in sorted(params)
        for key in sorted(params[name])
    }
