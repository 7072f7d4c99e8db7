"""Small tasks from the history of the field. Each gives float32 inputs and labels from 0."""

import numpy as np

from jnn.core.checks import require_count

Task = tuple[np.ndarray, np.ndarray]


def xor() -> Task:
    """The four corners of the unit square, which no line separates (Minsky and Papert 1969)."""
    return parity(2)


def parity(bits: int) -> Task:
    """Every string of `bits` bits, labelled 1 if an odd number are on."""
    x = _all_strings(bits)
    return x, x.sum(1).astype(np.int32) % 2


def symmetry(bits: int = 6) -> Task:
    """Every string of `bits` bits, labelled 1 if it is its own mirror image."""
    x = _all_strings(bits)
    return x, (x == x[:, ::-1]).all(1).astype(np.int32)


def blobs(count: int = 300, classes: int = 3, spread: float = 0.25, seed: int = 0) -> Task:
    """Round clouds of points in the plane, with their centres on the unit circle."""
    labels = _labels(count, classes)
    return _around(1, 2 * np.pi * labels / classes, spread, seed), labels


def spirals(
    count: int = 400, classes: int = 2, turns: float = 1.5, noise: float = 0.02, seed: int = 0
) -> Task:
    """Interlocking spirals in the plane."""
    labels = _labels(count, classes)
    radius = np.linspace(0.1, 1, count)
    return _around(radius, 2 * np.pi * (turns * radius + labels / classes), noise, seed), labels


def _all_strings(bits: int) -> np.ndarray:
    require_count("bits", bits)
    if bits > 24:
        raise ValueError(f"bits must be at most 24, not {bits}: there are 2^bits strings")
    return np.indices((2,) * bits, np.uint8).reshape(bits, -1).T.astype(np.float32, order="C")


def _labels(count: int, classes: int) -> np.ndarray:
    require_count("count", count)
    require_count("classes", classes)
    return np.arange(count, dtype=np.int32) % classes


def _around(radius: float | np.ndarray, angle: np.ndarray, noise: float, seed: int) -> np.ndarray:
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)
    return np.random.default_rng(seed).normal(points, noise).astype(np.float32)
