"""Nets from weights that the user supplies."""

import dataclasses
import math
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, namespace
from jnn.core.checks import host_or_traced, real_array, require_choice, require_finite
from jnn.core.memory import require_memory
from jnn.hopfield.exact import EXACT, as_pair
from jnn.hopfield.nets.base import Net
from jnn.hopfield.nets.matrix import Matrix
from jnn.hopfield.nets.sparse import Sparse, structure_of
from jnn.hopfield.states import Shape, nan_unless
from jnn.hopfield.types import MatrixLike, Scalar

type Weights = AnyArray | scipy.sparse.csr_array
"""A checked square matrix, which may be traced."""
type HostWeights = np.ndarray | scipy.sparse.csr_array

_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_ASYMMETRY = 1e-5
"""An asymmetry up to this fraction of the largest weight is put down to rounding."""
_TINY, _NEGLIGIBLE = 1e-25, 2.0**-36


def from_weights(
    w: MatrixLike,
    bias: ArrayLike | None = None,
    shape: Shape | None = None,
    *,
    directed: bool = False,
    units: str = "spin",
) -> Net:
    """The net with the local fields hᵢ = Σⱼ wᵢⱼsⱼ + biasᵢ, and the energy E = −½ sᵀws − biasᵀs.

    Recall is exact, ties included, if `w` holds whole numbers, or whole multiples of 1/N or of its
    smallest entry.

    Args:
        w: The (N, N) weights, symmetric with a zero diagonal. A SciPy sparse matrix stays sparse.
            Under `jit` or `vmap`, invalid weights give a net whose results are NaN.
        bias: One number, or one for each unit.
        shape: The shape of one state; by default (N,).
        directed: Allows any square `w`, where `w[i, j]` leads from unit j to unit i, and the
            diagonal couples a unit to itself. Such a net has no energy, and recall may end in a
            cycle of any length.
        units: `"binary"` if `w` and `bias` (minus the threshold) are written for units V of 0 and
            1, as in Hopfield (1982). The net's states are still s = 2V − 1, and it makes the same
            moves at the same temperature, with the energy −½ VᵀwV − biasᵀV.

    Returns:
        A `Net`.

    >>> from_weights([[0, 1], [1, 0]])
    Net(shape=(2,), from weights)
    >>> from jnn.hopfield import recall
    >>> chase = from_weights([[0, 1], [-1, 0]], directed=True)
    >>> int(recall(chase, [1, 1], "synchronous").period)
    4
    """
    require_choice("directed", directed, (False, True))
    require_choice("units", units, ("spin", "binary"))
    couplings = checked_matrix("w", w, bias, bool(directed), units == "binary")
    couplings = _with_binary_energy(couplings) if units == "binary" else couplings
    shape = (couplings.size,) if shape is None else tuple(shape)
    if math.prod(shape) != couplings.size:
        raise ValueError(f"shape {shape} must hold the {couplings.size} units of w")
    return Net(couplings, None, shape, None)


def _with_binary_energy(net: Matrix | Sparse) -> Matrix | Sparse:
    """Undoes the factor 4 of `checked_matrix`, and makes E = 0 where all units are off."""
    xp, (planes, biases, divisor) = host_or_traced(net.planes, net.bias_planes, net.divisor)
    if xp is np:
        constant: AnyArray = as_pair(planes.sum(dtype=float) - 2 * biases.sum(dtype=float))
    else:
        constant = -net.scaled_energy(jnp.full((1, net.size), -1, np.float32))[0]
    return dataclasses.replace(net, divisor=jax.device_put(4 * divisor), constant=constant)


def as_square(name: str, w: MatrixLike) -> Weights:
    """`w` as an array or a CSR array, checked for its shape and values."""
    if scipy.sparse.issparse(w):
        w = scipy.sparse.csr_array(w, copy=True)
        w.sum_duplicates()
        require_finite(name, real_array(name, w.data))
    else:
        w = real_array(name, w)
        require_finite(name, w)
    if w.ndim != 2 or w.shape[0] != w.shape[1] or 0 in w.shape:
        raise ValueError(f"{name} must be a square matrix with a row for each unit, not {w.shape}")
    return w


def checked_matrix(
    name: str, w: MatrixLike, bias: ArrayLike | None, directed: bool = False, binary: bool = False
) -> Matrix | Sparse:
    """Checks weights and biases. If `binary`, they are for 0/1 units, and are scaled by 4."""
    w = as_square(name, w)
    size = w.shape[0]
    bias = real_array("bias", np.zeros(size, np.int32) if bias is None else bias)
    if bias.shape not in ((), (size,)):
        raise ValueError(f"bias must have shape ({size},), one for each unit, not {bias.shape}")
    require_finite("bias", bias)
    if scipy.sparse.issparse(w):
        bias = np.broadcast_to(bias, size).astype(np.float64)
        return _sparse(name, w.astype(np.float64), bias, directed, binary)

    xp, (w, bias) = host_or_traced(w, bias)
    fix = "give a SciPy sparse matrix"
    require_memory(28 * size**2, f"a net of {size:,} units", fix, on_host=xp is np)
    bias, nan_flag = xp.broadcast_to(bias, (size,)), None
    if xp is np:
        w, bias = w.astype(np.result_type(w, np.float32), copy=False), bias.astype(np.float64)
        if not directed:
            _require_symmetric_zero_diagonal(name, w)
    else:
        gap = 0 if directed else jnp.maximum(abs(w - w.T).max(), abs(w.diagonal()).max())
        is_finite = jnp.isfinite(w).all() & jnp.isfinite(bias).all()
        nan_flag = nan_unless(is_finite & ~exceeds_rounding(gap, w))
    if jnp.issubdtype(w.dtype, jnp.floating) and not directed:
        w = xp.where(xp.eye(size, dtype=bool), 0, w / 2 + w.T / 2)
    planes, biases, divisor = _split_into_planes(name, xp, w, bias, binary, lambda rows: rows)
    return Matrix(size, biases, divisor, planes, nan_flag=nan_flag, is_directed=directed)


def _sparse(
    name: str, w: scipy.sparse.csr_array, bias: np.ndarray, directed: bool, binary: bool
) -> Sparse:
    size = w.shape[0]
    if not directed:
        _require_symmetric_zero_diagonal(name, w)
        upper = scipy.sparse.triu(w + w.T, 1) / 2
        w = (upper + upper.T).tocsr()
    degrees = np.diff(w.indptr)
    usual = max(1, min(np.quantile(degrees, 0.999), 2 * degrees.mean()))
    length = 4 * math.ceil(usual / 4)
    starts = np.concatenate([[0], (-(-degrees // length)).cumsum()])
    places = np.arange(w.nnz) + np.repeat(length * starts[:-1] - w.indptr[:-1], degrees)
    owners = np.repeat(np.arange(size), np.diff(starts))
    # Padding points at the unit itself, so that it does not affect the graph's colouring.
    neighbours = np.repeat(np.append(owners, 0), length).reshape(-1, length).astype(np.int32)
    runs = np.zeros(neighbours.shape)
    neighbours.flat[places], runs.flat[places] = w.indices, w.data
    planes, biases, divisor = _split_into_planes(
        name, np, runs, bias, binary, lambda sums: np.bincount(owners, sums[:-1], size)
    )
    graph = jax.device_put({"starts": starts.astype(np.int32), "neighbours": neighbours})
    graph |= structure_of(starts, neighbours, directed)
    return Sparse(size, biases, divisor, planes=planes, is_directed=directed, **graph)


def _split_into_planes(
    name: str,
    xp: ModuleType,
    w: AnyArray,
    bias: AnyArray,
    binary: bool,
    by_unit: Callable[[AnyArray], AnyArray],
) -> list[jax.Array]:
    """Splits weights and biases into planes that sum exactly in float32. Also gives their divisor.

    `by_unit` reduces one number for each row of `w` to one sum for each unit.
    """
    size, divisor = len(bias), xp.ones((), np.float32)
    if jnp.issubdtype(w.dtype, jnp.floating):
        if xp is np:
            require_not_tiny(name, w, bias)
        divisor = _common_divisor(xp, *_stop_gradient(xp, (w, bias)))
        w, bias = _snap_to_integers(xp, w * divisor), _snap_to_integers(xp, bias * divisor)
    if binary:  # after scaling, so that sums of weights such as k/N are exact
        bias = by_unit(w.sum(1, dtype=xp.result_type(float))) + 2 * bias

    reach = _stop_gradient(xp, (by_unit(xp.abs(w.astype(np.float32)).sum(1)) + xp.abs(bias)).max())
    if xp is np and reach < EXACT // 2:
        planes, biases = w[None], bias[None]
    else:
        # Traced weights may be anything, so they are always split.
        grid = xp.ldexp(np.float32(1), xp.frexp(reach)[1] - 22)
        if xp is np and _is_whole(w) and grid * by_unit((w != 0).sum(1)).max() > EXACT:
            raise ValueError(
                f"{name} reaches fields of {reach:.3g}, too large to add exactly on {size} units; "
                "divide it by a common factor"
            )
        planes, biases = _split(xp, w, grid), _split(xp, bias, grid)
    return [jax.device_put(xp.array(a, np.float32)) for a in (planes, biases, divisor)]


def require_not_tiny(name: str, w: Weights, bias: AnyArray) -> None:
    if 0 < (largest := max(w.max(), -w.min(), np.abs(bias).max())) < _TINY:
        raise ValueError(
            f"{name} holds nothing above {largest:.3g}, which is too small for float32; "
            "multiply it by a common factor"
        )


def require_symmetric(name: str, w: HostWeights, fix: str) -> None:
    gaps = abs(w - w.T)
    i, j = np.unravel_index(gaps.argmax(), w.shape)
    if gaps[i, j] and exceeds_rounding(gaps[i, j], entries_of(w)):
        raise ValueError(
            f"{name} must be symmetric to have an energy, but [{i}, {j}] is {w[i, j]} and "
            f"[{j}, {i}] is {w[j, i]}; {fix}"
        )


def entries_of(w: HostWeights) -> np.ndarray:
    return w if isinstance(w, np.ndarray) else w.data


def _require_symmetric_zero_diagonal(name: str, w: HostWeights) -> None:
    require_symmetric(name, w, "use (w + w.T) / 2, or from_weights(w, directed=True)")
    i = abs(w.diagonal()).argmax()
    if w[i, i] and exceeds_rounding(abs(w[i, i]), entries_of(w)):
        raise ValueError(
            f"{name} must have a zero diagonal, but [{i}, {i}] is {w[i, i]}; "
            "use w - np.diag(np.diag(w)), or from_weights(w, directed=True)"
        )


def exceeds_rounding(gap: Scalar, entries: AnyArray) -> Bool[AnyArray, ""]:
    """Whether an asymmetry of `gap` is real. Between whole numbers, it always is."""
    return (gap > 0) & (
        (gap > _ASYMMETRY * namespace(entries).abs(entries).max()) | _is_whole(entries)
    )


def _common_divisor(xp: ModuleType, w: AnyArray, bias: AnyArray) -> AnyArray:
    """The d that makes d·w whole, if it is 1, N or 1/(the smallest weight); otherwise 1.

    With weights such as k/N, rounding would decide the fields that should be exactly zero.
    """
    magnitudes = xp.abs(w)
    largest = magnitudes.max()
    smallest = xp.where(magnitudes > largest / EXACT, magnitudes, largest + (largest == 0)).min()
    sample = w[xp.argsort(magnitudes.max(1))[-16:]]  # a wrong guess only scales the weights
    divisor = xp.ones((), w.dtype)
    # Weights that are negligible beside the biases would scale those out of range.
    smallest = xp.where(smallest > _NEGLIGIBLE * xp.abs(bias).max() + _TINY / EXACT, smallest, 1)
    for candidate in (1 / smallest, len(bias), 1):
        scaled = _snap_to_integers(xp, sample * candidate)
        divisor = xp.where((scaled == xp.round(scaled)).all(), candidate, divisor)
    return divisor


def _snap_to_integers(xp: ModuleType, values: AnyArray) -> AnyArray:
    """Rounds the values that differ from an integer only by rounding error."""
    gap = _stop_gradient(xp, xp.round(values) - values)
    return values + xp.where(abs(gap) <= _ROUNDING * xp.abs(values), gap, 0)


def _split(xp: ModuleType, values: AnyArray, grid: Scalar) -> AnyArray:
    coarse = _stop_gradient(xp, xp.round(values / grid) * grid).astype(values.dtype)
    return xp.stack([coarse.astype(np.float32), (values - coarse).astype(np.float32)])


def _stop_gradient[T](xp: ModuleType, value: T) -> T:
    return value if xp is np else jax.lax.stop_gradient(value)


def _is_whole(w: Weights) -> Bool[AnyArray, ""]:
    return (w == w.round()).all()
