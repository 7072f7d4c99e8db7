"""Ising ferromagnets and Edwards–Anderson spin glasses on hypercubic lattices."""

import math
from collections.abc import Sequence

import jax
import jax.scipy.special
import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import (
    host_or_traced,
    is_concrete,
    real_array,
    require_choice,
    require_count,
    require_finite,
)
from jnn.core.devices import on_device
from jnn.core.memory import require_memory
from jnn.hopfield import noise
from jnn.hopfield.exact import EXACT
from jnn.hopfield.nets.base import Net
from jnn.hopfield.nets.sparse import Sparse, colour_classes
from jnn.hopfield.states import Shape, nan_unless
from jnn.hopfield.types import Seed


def lattice(
    shape: int | Sequence[int],
    couplings: str | ArrayLike = "ferro",
    *,
    key: jax.Array | None = None,
    bias: ArrayLike = 0.0,
    periodic: bool = True,
) -> Net:
    """The net with E = −Σ Jᵢⱼsᵢsⱼ − Σ biasᵢsᵢ, over the pairs of nearest neighbours of a lattice.

    With random J it is the spin glass of Edwards and Anderson (1975). It can be built under `jit`
    and `vmap`, from traced keys, couplings and biases.

    Args:
        shape: The length of each side, in any number of dimensions. States have this shape.
        couplings: `"ferro"` for J = 1, `"bimodal"` for J = ±1, `"gaussian"` for standard normal J,
            or J itself: one number, one for each axis, or an array of shape (*shape, dimensions)
            with the J from each site to the next along each axis.
        key: The random key for `"bimodal"` and `"gaussian"` couplings.
        bias: The external field: one number, or one for each site.
        periodic: Whether the last site along an axis is coupled to the first. A periodic side of 2
            then has two bonds between its sites. A side of 1 never has any.

    Returns:
        A sparse `Net`, whose states have the lattice's shape.

    >>> from jnn.hopfield import energy
    >>> float(energy(lattice((4, 4)), np.ones((4, 4))))  # two bonds for each site
    -32.0
    """
    shape = tuple(np.atleast_1d(shape).tolist())
    for side in shape or [shape]:
        require_count("each side in shape", side)
    require_choice("periodic", periodic, (True, False))
    size, dimensions = math.prod(shape), len(shape)
    needed = size * (64 + 48 * dimensions)
    require_memory(needed, f"a lattice of {size:,} sites", "shorten its sides", on_host=True)

    bias = real_array("bias", bias)
    if bias.shape not in ((), shape):
        raise ValueError(f"bias must be one number or have shape {shape}, not {bias.shape}")
    require_finite("bias", bias)
    xp, (bonds, bias) = host_or_traced(_coupling_array(shape, couplings, key), bias)
    neighbours, places = _graph(shape, periodic)
    weights = xp.append(bonds.ravel(), 0).astype(float if xp is np else np.float32)[places]
    bias = xp.broadcast_to(bias, shape).reshape(1, size).astype(weights.dtype)

    reach = abs(weights).max() * 2 * dimensions + abs(bias).max()
    if xp is np and reach >= EXACT // 2:
        raise ValueError(
            f"couplings and bias reach fields of {reach:.3g}, too large to add exactly; "
            "divide them by a common factor"
        )
    arrays = {
        "planes": weights[None].astype(np.float32),
        "bias_planes": bias.astype(np.float32),
        "divisor": np.ones((), np.float32),
        "starts": np.arange(size + 1, dtype=np.int32),
        "neighbours": neighbours,
        "colour_groups": colour_classes(_colours(shape, periodic).ravel()),
    }
    nan_flag = None if xp is np else nan_unless(reach < EXACT // 2)
    return Net(Sparse(size, most_runs=1, nan_flag=nan_flag, **on_device(arrays)), None, shape, None)


def _coupling_array(shape: Shape, couplings: str | ArrayLike, key: jax.Array | None) -> AnyArray:
    """J for each site and axis."""
    full_shape, is_named = (*shape, len(shape)), isinstance(couplings, str)
    if is_named:
        kinds = "ferro", "bimodal", "gaussian"
        require_choice("couplings, unless it is numbers,", couplings, kinds)
    if isinstance(couplings, str) and couplings != "ferro":
        return _random_couplings(
            couplings, noise.seed_of(key, f"a {couplings} lattice", salt=2), shape
        )
    if key is not None:
        raise ValueError("key draws only 'bimodal' and 'gaussian' couplings; leave it out")
    if is_named:
        return np.ones(full_shape, np.float32)
    bonds = real_array("couplings", couplings)
    if bonds.shape not in ((), full_shape[-1:], full_shape):
        raise ValueError(
            f"couplings must be one number, one for each axis, or of shape {full_shape} with one "
            f"for each site and axis, not of shape {bonds.shape}"
        )
    require_finite("couplings", bonds)
    return namespace(bonds).broadcast_to(bonds, full_shape)


def _random_couplings(kind: str, seed: Seed, shape: Shape) -> AnyArray:
    sites, axes = (np.arange(count, dtype=np.uint32) for count in (math.prod(shape), len(shape)))
    words = noise.random_words(seed, np.zeros(1, np.uint32), sites, axes)
    signs = 1 - 2 * (words >> 31).astype(np.float32)
    if kind == "bimodal":
        return signs
    quantile = scipy.special.ndtri if is_concrete(seed) else jax.scipy.special.ndtri
    return signs * quantile(((words & 0x7FFFFFFF).astype(np.float32) + 0.5) * 2.0**-32)


def _graph(shape: Shape, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """`Sparse.neighbours`, and each entry's index into the flat bonds; past the end for none."""
    size, dimensions = math.prod(shape), len(shape)
    sites, length = np.arange(size, dtype=np.int32).reshape(shape), 4 * math.ceil(dimensions / 2)
    neighbours = np.repeat(np.append(sites, np.int32(0)), length).reshape(-1, length)
    places = np.full(neighbours.shape, size * dimensions)
    for axis, side in enumerate(shape):
        bonds = sites * np.int64(dimensions) + axis
        if side == 1 or not periodic:
            np.moveaxis(bonds, axis, 0)[-1] = size * dimensions
        places[:-1, 2 * axis] = bonds.ravel()
        places[:-1, 2 * axis + 1] = np.roll(bonds, 1, axis).ravel()
        neighbours[:-1, 2 * axis] = np.roll(sites, -1, axis).ravel()
        neighbours[:-1, 2 * axis + 1] = np.roll(sites, 1, axis).ravel()
    return neighbours, places


def _colours(shape: Shape, periodic: bool) -> np.ndarray:
    """A checkerboard. A ring of odd length needs a third colour, for its last site."""
    total, count = np.zeros(shape, np.int8), 2
    for places, side in zip(np.indices(shape, sparse=True), shape, strict=True):
        colours = (places % 2).astype(np.int8)
        if periodic and side % 2 and side > 1:
            colours[places == side - 1], count = 2, 3
        total += colours
    return total % count
