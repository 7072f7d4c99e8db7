"""Principal component analysis."""

import dataclasses
from functools import partial

import jax
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jnn.classic.backend import cond, run_solver
from jnn.classic.features import as_features
from jnn.classic.linalg import leading_eigenpairs
from jnn.classic.linear_model import affine_map
from jnn.classic.moments import centred, scatter
from jnn.core.arrays import AnyArray, ColumnNames, column_names, namespace
from jnn.core.checks import host_or_traced, require_count
from jnn.core.pytrees import Record, static


class Components(Record):
    """The principal components of a data set, as `pca` returns them.

    >>> fitted = pca([[-3, 0], [3, 0], [0, -1], [0, 1]])
    >>> (fitted.variance / fitted.total_variance).round(9).tolist()
    [0.9, 0.1]
    """

    components: Float[AnyArray, "components features"]
    """The principal axes: unit vectors, each signed so that its largest entry is positive."""
    variance: Float[AnyArray, " components"]
    """The variance that each component explains, largest first."""
    total_variance: Float[AnyArray, ""]
    """The sum of the features' variances. `variance / total_variance` is the explained ratio."""
    mean: Float[AnyArray, " features"]
    """The mean of the training data."""
    converged: Bool[AnyArray, ""]
    """Whether the components and the variances are finite."""
    columns: ColumnNames = static(default=None)
    """The column names of the training DataFrame, by which later frames are matched."""

    def transform(self, x: ArrayLike) -> Float[AnyArray, "rows components"]:
        """Projects examples onto the components: (x − mean) · componentsᵀ.

        Args:
            x: Examples of shape (rows, features).

        Returns:
            Coordinates of shape (rows, components).

        >>> pca([[0, 0], [6, 8]], 1).transform([[6, 8]]).round(9).tolist()
        [[5.0]]
        """
        # On the host, since a JAX mean would round float64 rows before it is subtracted.
        x = as_features(x, len(self.mean), self.columns)
        _, (rows, mean, axes) = host_or_traced(x, self.mean, self.components)
        return affine_map(rows - mean[None], axes.T)

    def inverse(self, coordinates: ArrayLike) -> Float[AnyArray, "rows features"]:
        """Maps coordinates back to the feature space: coordinates · components + mean.

        Args:
            coordinates: An array of shape (rows, components), as from `transform`.

        Returns:
            Points of shape (rows, features).

        >>> pca([[0, 0], [6, 8]], 1).inverse([[5]]).round(9).tolist()
        [[6.0, 8.0]]
        """
        coordinates = as_features(coordinates, len(self.components))
        return affine_map(coordinates, self.components, self.mean)

    def predict(self, x: ArrayLike) -> Float[AnyArray, "rows features"]:
        """Reconstructs examples from their components: `inverse(transform(x))`.

        Args:
            x: Examples of shape (rows, features).

        Returns:
            The nearest points in the principal subspace, of shape (rows, features).

        >>> pca([[0, 0], [6, 8]], 1).predict([[7, 1]]).round(9).tolist()
        [[3.0, 4.0]]
        """
        return self.inverse(self.transform(x))


def pca(x: ArrayLike, components: int | None = None) -> Components:
    """Finds the directions of greatest variance (Pearson 1901; Hotelling 1933).

    They are the leading eigenvectors of the covariance, (x − mean)ᵀ(x − mean) / (rows − 1). If
    forming it would lose the smallest variances to rounding, an SVD of the data is used instead.

    Args:
        x: Examples of shape (rows, features), or a DataFrame. A vector is one feature.
        components: The number of components to keep. By default min(rows, features).

    Returns:
        A `Components` with axes of shape (components, features), and the variance along each.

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
    return dataclasses.replace(run_solver(_fit, x, count), columns=columns)


@partial(jax.jit, static_argnames="count")
def _fit(x: AnyArray, count: int) -> Components:
    xp, is_tall = namespace(x), len(x) >= x.shape[1]
    if is_tall:
        # The mean of a sample is close enough to avoid cancellation, and saves a pass over x.
        origin = x[:: max(1, len(x) // 256)].mean(0)
        gram, total = scatter(x, origin)
        shift = total / len(x)
        gram, mean = gram - xp.outer(total, shift), origin + shift
    else:
        x, mean = centred(x)
        gram = x @ x.T
    eigenvalues, vectors = leading_eigenpairs(gram, count)

    def from_gram() -> tuple[AnyArray, AnyArray]:
        return eigenvalues, vectors if is_tall else vectors @ x / xp.sqrt(eigenvalues)[:, None]

    def from_svd() -> tuple[AnyArray, AnyArray]:
        """Slower, but it keeps the small variances that squaring loses."""
        reduced = xp.linalg.qr(centred(x)[0], mode="r") if is_tall else x
        _, singular, vt = xp.linalg.svd(reduced, full_matrices=False)
        return singular[:count] ** 2, vt[:count]

    is_accurate = eigenvalues[-1] > xp.finfo(x.dtype).eps ** 0.5 * eigenvalues[0]
    squares, axes = cond(is_accurate, from_gram, from_svd)
    axes = axes * xp.sign(axes[xp.arange(count), xp.abs(axes).argmax(1)])[:, None]
    variance, total_variance = squares / (len(x) - 1), gram.trace() / (len(x) - 1)
    is_finite = xp.isfinite(axes).all() & xp.isfinite(total_variance)
    return Components(axes, variance, total_variance, mean, is_finite)
