"""Type aliases that the whole of `hopfield` shares.

A plain call on a CPU stays in NumPy, and a traced one in JAX, so most internal arrays are an
`AnyArray`. Users' arguments are an `ArrayLike`, which also covers lists and DataFrames.
"""

from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float, UInt32
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray

if TYPE_CHECKING:
    from scipy import sparse

ArrayT = TypeVar("ArrayT", jax.Array, np.ndarray, AnyArray)
"""For functions that return the kind of array that they are given."""
Scalar = float | np.floating | np.integer | AnyArray
"""One number, which may be traced."""
Seed = UInt32[AnyArray, " 2"]
"""The two words that a random key is reduced to."""
Clamp = Bool[AnyArray, "chains units"] | None
"""True for the units that keep their values."""
NanFlag = Float[AnyArray, ""] | None
"""NaN if traced input was invalid, and otherwise 0. None if the input was checked eagerly."""

type MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix
"""A dense or sparse matrix, as a user gives it."""
