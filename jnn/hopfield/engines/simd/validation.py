"""Kernels do no bounds checking, so a net's arrays are validated before they run."""

from functools import singledispatch

import numpy as np

from jnn.hopfield.bits import WORD, ceil_div
from jnn.hopfield.nets.base import Couplings
from jnn.hopfield.nets.dense import Tabulated
from jnn.hopfield.nets.hebbian import OverlapEnergy
from jnn.hopfield.nets.matrix import Matrix
from jnn.hopfield.nets.projection import Projection
from jnn.hopfield.nets.sparse import Sparse


def require_well_formed(net: Couplings, units: int) -> None:
    if net.size != units or not _is_well_formed(net):
        raise ValueError(
            f"the net's arrays do not fit one net of {units:,} units; if it is a stack of nets, "
            "as jax.vmap(store) makes, map the call over it with jax.vmap too"
        )


@singledispatch
def _is_well_formed(net: Couplings) -> bool:
    return False


@_is_well_formed.register
def _has_patterns(net: OverlapEnergy) -> bool:
    patterns = np.asarray(net.patterns)
    if patterns.shape[:-1] != (ceil_div(net.size, WORD),):
        return False
    has_stray_bits = int(patterns[-1].max()) >> (net.size - 1) % WORD > 1
    return 0 < int(net.stored) <= patterns.shape[1] and not has_stray_bits


@_is_well_formed.register
def _(net: Tabulated) -> bool:
    tables = net.values.shape, net.mantissas.shape
    return _has_patterns(net) and tables == ((net.size + 1,), (net.size + 2,))


@_is_well_formed.register
def _(net: Projection) -> bool:
    return net.basis.shape[:-1] == (net.size,) and net.basis.dtype == np.float32


@_is_well_formed.register
def _(net: Matrix) -> bool:
    biases = net.bias_planes.shape
    return biases[1:] == (net.size,) and net.planes.shape == (*biases, net.size)


@_is_well_formed.register
def _(net: Sparse) -> bool:
    starts, neighbours, size = np.asarray(net.starts), np.asarray(net.neighbours), net.size
    listed = np.arange(size) if net.groups is None else np.asarray(net.groups).ravel()
    return bool(
        starts.shape == (size + 1,)
        and net.bias_planes.shape[1:] == (size,)
        and net.planes.shape[1:] == neighbours.shape == (starts[-1] + 1, neighbours.shape[-1])
        and neighbours.shape[1] % 4 == 0
        and 0 <= neighbours.min() <= neighbours.max() < size
        and (np.diff(starts, prepend=0) >= 0).all()
        and (np.bincount(listed[listed < size], minlength=size) == 1).all()
    )
