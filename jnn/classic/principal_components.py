"""Principal component analysis."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jnn.classic.common import as_features, product, solved
from jnn.classic.moments import centred, scatter
from jnn.core.arrays import ColumnNames, column_names
from jnn.core.checks import host_or_traced, require_count
from jnn.core.devices import aligned
from jnn.core.pytrees import Record, static


class Components(Record):
    """The principal components of a data set."""

    components: Any
    """(components, features): unit vectors, each with its largest entry positive."""
    variance: Any
    """Along each of them, largest first."""
    total_variance: Any
    mean: Any
    converged: Any
    columns: ColumnNames = static(default=None)

    def transform(self, x: Any) -> Any:
        """The coordinates of `x` along the components."""
        # On the host, since a JAX mean would round float64 rows before it is subtracted.
        _, (x, mean) = host_or_traced(as_features(x, len(self.mean), self.columns), self.mean)
        return product(x - mean[None], self.components.T)

    def inverse(self, coordinates: Any) -> Any:
        """The points that have these coordinates."""
        return product(as_features(coordinates, len(self.components)), self.components, self.mean)

    def predict(self, x: Any) -> Any:
        """The nearest point to each row within the components' subspace."""
        return self.inverse(self.transform(x))


def pca(x: Any, components: int | None = None) -> Components:
    """The directions of greatest variance: the leading eigenvectors of the covariance.

    Args:
        x: A row of features for each example.
        components: How many; by default all.

    Returns:
        A model with `transform`, `inverse`, `components` and `variance`.

    >>> pca([[0, 0], [3, 4], [6, 8]], components=1).components.round(9).tolist()
    [[0.6, 0.8]]
    """
    x, columns = as_features(x), column_names(x)
    count = min(x.shape) if components is None else components
    require_count("components", count)
    if len(x) < 2 or count > min(x.shape):
        raise ValueError(
            f"{count} components need at least {max(2, count)} rows and {count} features, "
            f"but x is {x.shape}"
        )
    return dataclasses.replace(solved(_fit, aligned(x), count=count), columns=columns)


@partial(jax.jit, static_argnames="count")
def _fit(x: Array, count: int) -> Components:
    tall = len(x) >= x.shape[1]
    if tall:
        origin = x[:: max(1, len(x) // 256)].mean(0)  # near enough to the mean that nothing cancels
        gram, total = scatter(x, origin)
        gram, mean = gram - jnp.outer(total, total) / len(x), origin + total / len(x)
    else:
        x, mean = centred(x)
        gram = x @ x.T
    squares, vectors = jnp.linalg.eigh(gram)
    squares, vectors = squares[::-1][:count], vectors[:, ::-1][:, :count].T

    def from_gram() -> tuple[Array, Array]:
        return squares, vectors if tall else vectors @ x / jnp.sqrt(squares)[:, None]

    def from_svd() -> tuple[Array, Array]:
        """Slower, but it keeps the small variances that squaring loses."""
        _, singular, vt = jnp.linalg.svd(
            jnp.linalg.qr(centred(x)[0], mode="r") if tall else x, full_matrices=False
        )
        return singular[:count] ** 2, vt[:count]

    keeps_digits = squares[-1] > jnp.finfo(x.dtype).eps ** 0.5 * squares[0]
    squares, axes = lax.cond(keeps_digits, from_gram, from_svd)
    axes *= jnp.sign(jnp.take_along_axis(axes, abs(axes).argmax(1, keepdims=True), 1))
    degrees = len(x) - 1
    return Components(
        axes, squares / degrees, gram.trace() / degrees, mean, jnp.isfinite(axes).all()
    )
