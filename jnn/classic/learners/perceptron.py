"""The perceptron (Rosenblatt 1958), and Novikoff's bound on its mistakes."""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jnn.classic.backend import run_compiled
from jnn.classic.features import as_features
from jnn.classic.labels import encode_labels
from jnn.classic.linear_model import LinearClassifier, nan_if_invalid
from jnn.core.arrays import AnyArray, column_names
from jnn.core.checks import (
    as_key,
    is_concrete,
    real_array,
    require_count,
    require_finite,
    require_positive,
)
from jnn.core.devices import aligned, matmul, tuning_for

_MIN_LOOK_AHEAD_VALUES = 2**18


class Perceptron(LinearClassifier):
    """A perceptron and its training history, as `perceptron` returns them.

    >>> fitted = perceptron([-1, 1], ["no", "yes"])
    >>> fitted.mistakes.tolist(), fitted.converged
    ([2, 0], True)
    """

    mistakes: Int[AnyArray, " epochs"]
    """Updates in each epoch, over all classes. Under `jit` or `vmap`, padded to `max_epochs`."""
    epochs: Int[AnyArray, ""] | int
    """The number of epochs that were run."""
    path: Float[np.ndarray, "steps features+1 *classes"] | None = None
    """With `path=True`, the weights at the start and after each mistake, with the bias last."""


def perceptron(
    x: ArrayLike,
    y: ArrayLike,
    max_epochs: int = 100,
    eta: float = 1.0,
    start: tuple[ArrayLike, ArrayLike] | None = None,
    key: Array | None = None,
    average: bool = False,
    use_bias: bool = True,
    path: bool = False,
) -> Perceptron:
    """Trains a perceptron (Rosenblatt 1958), visiting the rows in order. With y = ±1:

        if y(⟨w, x⟩ + b) ≤ 0:  w ← w + ηyx,  b ← b + ηy

    Training stops after an epoch without a mistake. More than two classes are learned
    one-vs-rest.

    Args:
        x: Examples of shape (rows, features), or a DataFrame. A vector is one feature.
        y: Labels of shape (rows,): numbers or text.
        max_epochs: The limit on passes over the data.
        eta: The learning rate η.
        start: The initial `(weights, bias)`, in the shapes of the result's. By default zeros.
        key: If given instead of `start`, the initial weights are drawn from a standard normal.
        average: Whether to return the mean of the weights over all steps. This averaged
            perceptron (Freund and Schapire 1999) suits data that is not linearly separable.
        use_bias: Whether to learn b. If False, it keeps its initial value.
        path: Whether to record the weights after each mistake. Not under `jit` or `vmap`.

    Returns:
        A `Perceptron` with `weights` of shape (features,) for two classes, and otherwise
        (features, classes). It has `converged` if the last epoch made no mistake.

    >>> fitted = perceptron([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "no", "no", "yes"])
    >>> fitted.weights.tolist(), float(fitted.bias), fitted.predict([[1, 1]]).tolist()
    ([3.0, 2.0], -4.0, ['yes'])
    """
    x, columns = as_features(x), column_names(x)
    classes, labels = encode_labels(y, len(x))
    require_count("max_epochs", max_epochs)
    require_positive("eta", eta)
    units = () if len(classes) == 2 else (len(classes),)
    first = _initial_weights(start, key, (x.shape[1], *units), use_bias)
    # Scoring several rows at once skips to the next mistake. That only pays if mistakes are rare,
    # which they are not with many classes, or with many problems under vmap. On a CPU, small data
    # does not repay the longer compilation.
    is_small = x.size < _MIN_LOOK_AHEAD_VALUES and tuning_for(x).runs_on_host
    rows_ahead = 16 if not units and not is_small and is_concrete(x, labels, first, eta) else 1
    options = _Options(max_epochs, average, use_bias, path, rows_ahead)
    weights, bias, mistakes, epochs, wrong = run_compiled(
        _train, aligned(x), labels, first, eta, options
    )
    if not is_concrete(weights):
        if path:
            raise ValueError("path=True cannot run under jit or vmap, as its length varies")
        converged = mistakes[epochs - 1] == 0
        fitted = Perceptron(weights, bias, converged, classes, mistakes, epochs, columns=columns)
        return nan_if_invalid(fitted, x)
    mistakes = np.asarray(mistakes)[: int(epochs)]
    fitted = Perceptron(
        weights, bias, bool(mistakes[-1] == 0), classes, mistakes, int(epochs), columns=columns
    )
    if not path:
        return fitted
    return dataclasses.replace(
        fitted, path=_weight_path(x, np.asarray(wrong), first, eta, use_bias)
    )


class _Options(NamedTuple):
    max_epochs: int
    average: bool
    use_bias: bool
    path: bool
    rows_ahead: int


@partial(jax.jit, static_argnames="options")
def _train(x: Array, labels: Array, first: tuple, eta: float, options: _Options) -> tuple:
    """Returns the weights, the bias, the mistakes by epoch, the epochs, and signs for the path."""
    w, b = (jnp.asarray(part, x.dtype).T for part in first)
    positive = labels == 1 if w.ndim == 1 else labels[:, None] == jnp.arange(len(w))[None]
    signs = jnp.where(positive, 1, -1).astype(x.dtype)

    def updated(weights: tuple[Array, Array], row: Array, step: Array) -> tuple[Array, Array]:
        change = step[..., None] * jnp.broadcast_to(row, w.shape)
        return weights[0] + change, weights[1] + step * options.use_bias

    ahead = min(options.rows_ahead, len(x))

    def visit(state: tuple, example: tuple[Array, Array, Array]) -> tuple[tuple, Array]:
        (w, b), lag, time = state
        row, sign, at = example
        mistake = jnp.where(sign * (matmul(w, row) + b) <= 0, sign, 0)
        step = jnp.asarray(eta, x.dtype) * mistake
        # Averaged weights = final weights − Σ (time × update) / total time. `lag` is that sum.
        lag = updated(lag, row, (time + at.astype(x.dtype)) * step) if options.average else lag
        return (updated((w, b), row, step), lag, time), mistake.astype(jnp.int8)

    def visit_next_mistake(loop: tuple) -> tuple:
        state, at, wrong = loop
        first, (w, b) = jnp.minimum(at, len(x) - ahead), state[0]
        rows, own = (lax.dynamic_slice_in_dim(array, first, ahead) for array in (x, signs))
        places = first + jnp.arange(ahead, dtype=jnp.int32)
        at = jnp.where(
            (own * (matmul(rows, w) + b) <= 0) & (places >= at), places, places[-1]
        ).min()
        state, mistake = visit(state, (x[at], signs[at], at))
        return state, at + 1, wrong.at[at].set(mistake)

    def epoch(loop: tuple) -> tuple:
        state, mistakes, done, record = loop
        if ahead == 1:
            state, wrong = lax.scan(visit, state, (x, signs, jnp.arange(len(x))))
        else:
            start = state, jnp.int32(0), jnp.zeros(len(x), jnp.int8)
            state, _, wrong = lax.while_loop(lambda s: s[1] < len(x), visit_next_mistake, start)
        record = record.at[done].set(wrong) if options.path else None
        mistakes = mistakes.at[done].set((wrong != 0).sum(dtype=jnp.int32))
        return (*state[:2], state[2] + len(x)), mistakes, done + 1, record

    def should_continue(loop: tuple) -> Array:
        _, mistakes, done, _ = loop
        return (done == 0) | ((done < options.max_epochs) & (mistakes[done - 1] > 0))

    record = jnp.zeros((options.max_epochs, *signs.shape), jnp.int8) if options.path else None
    start = (
        ((w, b), (0 * w, 0 * b), jnp.zeros((), x.dtype)),
        jnp.zeros(options.max_epochs, jnp.int32),
        0,
        record,
    )
    ((w, b), lag, time), mistakes, epochs, record = lax.while_loop(should_continue, epoch, start)
    return (w - lag[0] / time).T, b - lag[1] / time, mistakes, epochs, record


def _initial_weights(
    start: tuple[ArrayLike, ArrayLike] | None,
    key: Array | None,
    shape: tuple[int, ...],
    use_bias: bool,
) -> tuple[AnyArray, AnyArray]:
    if start is None:
        if key is None:
            return np.zeros(shape, np.float32), np.zeros(shape[1:], np.float32)
        first = jax.random.normal(
            as_key(key, "perceptron"), (shape[0] + 1, *shape[1:]), jnp.float32
        )
        return first[:-1], first[-1] * use_bias
    if key is not None:
        raise ValueError("key only draws the first weights, so give either start or key")
    if not isinstance(start, tuple) or [np.shape(part) for part in start] != [shape, shape[1:]]:
        raise ValueError(f"start must be a pair (weights, bias) of shapes {shape} and {shape[1:]}")
    weights, bias = (real_array("start", part) for part in start)
    require_finite("start", weights + bias)
    return weights, bias


def _weight_path(
    x: AnyArray, signs: np.ndarray, first: tuple, eta: float, use_bias: bool
) -> np.ndarray:
    """Rebuilds the path from the sign of each update: (epochs, rows, *classes), 0 for none."""
    epoch, row = np.nonzero(signs.reshape(*signs.shape[:2], -1).any(2))
    rows = np.column_stack([np.asarray(x)[row], np.full(len(row), use_bias, x.dtype)])
    changes = np.einsum("md,m...->md...", rows, x.dtype.type(eta) * signs[epoch, row])
    start = np.concatenate([first[0], np.asarray(first[1])[None]]).astype(x.dtype)
    return np.concatenate([start[None], changes]).cumsum(0)


class Novikoff(NamedTuple):
    """The quantities in Novikoff's theorem, as `novikoff` returns them."""

    margin: float
    """γ, the largest margin of any separating hyperplane; 0 if the data is not separable."""
    radius: float
    """R, the largest norm of an example."""
    bound: float
    """(R/γ)²: from zero weights, the perceptron makes at most this many mistakes."""


def novikoff(x: ArrayLike, y: ArrayLike, use_bias: bool = True) -> Novikoff:
    """Computes the margin of two classes, and the perceptron's mistake bound (Novikoff 1962).

        mistakes ≤ (R/γ)²,  with R = maxᵢ ‖xᵢ‖ and γ = max over ‖w‖ = 1 of minᵢ yᵢ⟨w, xᵢ⟩

    Args:
        x: Examples of shape (rows, features), or a DataFrame. A vector is one feature.
        y: Labels of shape (rows,), of two classes.
        use_bias: Whether the perceptron has a bias, which counts as a feature that is always 1.

    Returns:
        The `margin` γ, the `radius` R and the `bound`, which is infinite for inseparable data.

    >>> round(novikoff([[2.0], [-4.0]], [1, 0], use_bias=False).bound, 6)
    4.0
    """
    from scipy.optimize import nnls  # slow to import, and only this needs it

    x = np.asarray(as_features(x), float)
    classes, labels = encode_labels(y, len(x))
    if len(classes) > 2:
        raise ValueError(f"the bound is for two classes, not {len(classes)}; use y == one_of_them")
    signed = np.column_stack([x, np.full(len(x), use_bias)]) * (2 * labels - 1)[:, None]
    radius = float(np.linalg.norm(signed, axis=1).max())
    # The margin is the distance from the origin to the convex hull of the signed examples.
    mix, _ = nnls(np.vstack([signed.T, np.full(len(x), radius)]), np.append(0 * signed[0], radius))
    margin = float(np.linalg.norm(mix @ signed) / mix.sum()) if radius else 0.0
    if margin <= 1e-12 * radius:
        return Novikoff(0.0, radius, np.inf)
    return Novikoff(margin, radius, (radius / margin) ** 2)
