"""The pseudo-inverse of some patterns: in float64 on the host, and in float32 on an accelerator."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jnn.core.arrays import AnyArray
from jnn.core.callbacks import numpy_callback
from jnn.core.checks import is_concrete
from jnn.core.devices import on_host

Patterns = Float[AnyArray, "patterns units"]


def basis_of(patterns: Patterns) -> Float[AnyArray, "units rank"]:
    """Orthonormal columns Q that span the patterns, padded with zeros, so that Ξ⁺Ξ = QQᵀ.

    If two patterns differ in one unit alone, no other unit says anything about it. Its true
    weights are zero and what was computed is rounding, so its row is set to zero.
    """
    return _run(_basis, patterns, (patterns.shape[1], min(patterns.shape)))


def gram_inverse(patterns: Patterns) -> Float[AnyArray, "patterns patterns"]:
    """(ΞΞᵀ)⁺."""
    return _run(_gram_inverse, patterns, (len(patterns),) * 2)


def _run(
    function: Callable[[AnyArray], AnyArray], patterns: Patterns, shape: tuple[int, int]
) -> AnyArray:
    if is_concrete(patterns):
        return function(np.asarray(on_host(patterns), float)).astype(np.float32)
    return _run_traced(function, patterns, shape)


@partial(jax.jit, static_argnums=(0, 2))
def _run_traced(
    function: Callable[[AnyArray], AnyArray], patterns: jax.Array, shape: tuple[int, int]
) -> AnyArray:
    def on_cpu(out: np.ndarray, patterns: np.ndarray, rows: None) -> None:
        out[...] = function(patterns.astype(float))

    def elsewhere(patterns: jax.Array, rows: None) -> AnyArray:
        with jax.default_matmul_precision("highest"):
            return function(patterns)

    return numpy_callback(
        on_cpu, jax.ShapeDtypeStruct(shape, np.float32), (patterns,), None, elsewhere
    )


def _principal_axes(patterns: Patterns) -> tuple[AnyArray, AnyArray]:
    """The principal axes as columns, and 1/(singular value) of each; 0 outside the span."""
    if not isinstance(patterns, np.ndarray):
        # Squaring would lose in float32 what tells nearly equal patterns from equal ones.
        left, singular, _ = jnp.linalg.svd(patterns.T, full_matrices=False)
        is_kept = singular > singular[0] * 2**-20 * min(patterns.shape) ** 0.5
        return left * is_kept[None], jnp.where(is_kept, 1 / singular, 0)
    few = len(patterns) < patterns.shape[1]
    variances, axes = np.linalg.eigh(patterns @ patterns.T if few else patterns.T @ patterns)
    spanned = variances > variances[-1] * len(variances) * np.finfo(float).eps
    inverse = spanned / np.sqrt(np.where(spanned, variances, 1))
    return patterns.T @ (axes * inverse[None]) if few else axes * spanned[None], inverse


def _basis(patterns: Patterns) -> AnyArray:
    basis, _ = _principal_axes(patterns)
    tolerance = 1e-6 if isinstance(patterns, np.ndarray) else 1e-4
    return basis * ((basis**2).sum(1, keepdims=True) <= 1 - tolerance)


def _gram_inverse(patterns: Patterns) -> AnyArray:
    basis, inverse = _principal_axes(patterns)
    halves = patterns @ basis * inverse[None] ** 2
    return halves @ halves.T
