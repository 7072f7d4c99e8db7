"""The perceptron (Rosenblatt 1958), and Novikoff's bound on its mistakes."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.classic.common import LinearClassifier, as_features, nan_if_invalid, solved
from jnn.classic.labels import numbered
from jnn.core.arrays import column_names
from jnn.core.checks import (
    as_key,
    is_concrete,
    real_array,
    require_count,
    require_finite,
    require_positive,
)
from jnn.core.devices import aligned


class Perceptron(LinearClassifier):
    """A fitted perceptron, with the record of its learning."""

    mistakes: Any
    """In each epoch, summed over the classes. Under `jit` or `vmap`, zeros fill up `max_epochs`."""
    epochs: Any
    path: Any = None
    """On request, the weights with the bias appended: at the start, and after each mistake."""


def perceptron(
    x: Any,
    y: Any,
    max_epochs: int = 100,
    eta: float = 1.0,
    start: Any = None,
    key: Array | None = None,
    average: bool = False,
    use_bias: bool = True,
    path: bool = False,
) -> Perceptron:
    """Where y(⟨w, x⟩ + b) ≤ 0: w ← w + ηyx and b ← b + ηy, row by row.

    It stops after an epoch without change. More than two classes are each learned against the
    rest, all at once.

    Args:
        x: A row of features for each example.
        y: A label for each row: any numbers or text.
        start: The first `(weights, bias)`. By default zeros or, with `key`, standard normal.
        average: Return the mean of the weights over all steps, which suits data that no plane
            separates (Freund and Schapire 1999).
        path: Keep every weight vector on the way. Not under `jit` or `vmap`.

    Returns:
        A model with `predict` and `scores`. It has `converged` if an epoch made no mistake.

    >>> fitted = perceptron([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "no", "no", "yes"])
    >>> fitted.weights.tolist(), float(fitted.bias), fitted.predict([[1, 1]]).tolist()
    ([3.0, 2.0], -4.0, ['yes'])
    """
    x, columns = as_features(x), column_names(x)
    classes, labels = numbered(y, len(x))
    require_count("max_epochs", max_epochs)
    require_positive("eta", eta)
    units = () if len(classes) == 2 else (len(classes),)
    first = _first_weights(start, key, (x.shape[1], *units), use_bias)
    # Looking ahead pays where mistakes are rare: not among many classes, or many mapped problems.
    rows_ahead = 16 if not units and is_concrete(x, labels, first, eta) else 1
    options = _Options(max_epochs, average, use_bias, path, rows_ahead)
    weights, bias, mistakes, epochs, wrong = solved(_learn, aligned(x), labels, first, eta, options)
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
    return dataclasses.replace(fitted, path=_replay(x, np.asarray(wrong), first, eta, use_bias))


class _Options(NamedTuple):
    max_epochs: int
    average: bool
    use_bias: bool
    path: bool
    rows_ahead: int


@partial(jax.jit, static_argnames="options")
def _learn(x: Array, labels: Array, first: tuple, eta: Any, options: _Options) -> tuple:
    w, b = (jnp.asarray(part, x.dtype).T for part in first)
    positive = labels == 1 if w.ndim == 1 else labels[:, None] == jnp.arange(len(w))[None]
    signs = jnp.where(positive, 1, -1).astype(x.dtype)

    def moved(weights: tuple[Array, Array], row: Array, step: Array) -> tuple[Array, Array]:
        change = step[..., None] * jnp.broadcast_to(row, w.shape)
        return weights[0] + change, weights[1] + step * options.use_bias

    ahead = min(options.rows_ahead, len(x))

    def visit(state: tuple, example: tuple[Array, Array, Array]) -> tuple[tuple, Array]:
        (w, b), lag, time = state
        row, sign, at = example
        mistake = jnp.where(sign * (w @ row + b) <= 0, sign, 0)
        step = jnp.asarray(eta, x.dtype) * mistake
        # The mean over time is the last weights less the mean of time × change.
        lag = moved(lag, row, (time + at.astype(x.dtype)) * step) if options.average else lag
        return (moved((w, b), row, step), lag, time), mistake.astype(jnp.int8)

    def visit_next_mistake(loop: tuple) -> tuple:
        state, at, wrong = loop
        first, (w, b) = jnp.minimum(at, len(x) - ahead), state[0]
        rows, own = (lax.dynamic_slice_in_dim(array, first, ahead) for array in (x, signs))
        places = first + jnp.arange(ahead, dtype=jnp.int32)
        at = jnp.where((own * (rows @ w + b) <= 0) & (places >= at), places, places[-1]).min()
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

    def goes_on(loop: tuple) -> Array:
        _, mistakes, done, _ = loop
        return (done == 0) | ((done < options.max_epochs) & (mistakes[done - 1] > 0))

    record = jnp.zeros((options.max_epochs, *signs.shape), jnp.int8) if options.path else None
    start = (
        ((w, b), (0 * w, 0 * b), jnp.zeros((), x.dtype)),
        jnp.zeros(options.max_epochs, jnp.int32),
        0,
        record,
    )
    ((w, b), lag, time), mistakes, epochs, record = lax.while_loop(goes_on, epoch, start)
    return (w - lag[0] / time).T, b - lag[1] / time, mistakes, epochs, record


def _first_weights(start: Any, key: Any, shape: tuple[int, ...], use_bias: bool) -> tuple[Any, Any]:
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


def _replay(x: Any, signs: np.ndarray, first: tuple, eta: float, use_bias: bool) -> np.ndarray:
    """The path, from the sign of each mistake: (epochs, rows, *classes), with 0 for none."""
    epoch, row = np.nonzero(signs.reshape(*signs.shape[:2], -1).any(2))
    rows = np.column_stack([np.asarray(x)[row], np.full(len(row), use_bias, x.dtype)])
    changes = np.einsum("md,m...->md...", rows, x.dtype.type(eta) * signs[epoch, row])
    start = np.concatenate([first[0], np.asarray(first[1])[None]]).astype(x.dtype)
    return np.concatenate([start[None], changes]).cumsum(0)


class Novikoff(NamedTuple):
    """What Novikoff's theorem says of a data set."""

    margin: float
    """γ, the widest margin of any separating plane; 0 if there is none."""
    radius: float
    """R, the length of the longest example."""
    bound: float
    """(R/γ)²: from zero weights, the perceptron makes at most this many mistakes."""


def novikoff(x: Any, y: Any, use_bias: bool = True) -> Novikoff:
    """The margin of two classes, and the bound that follows. A bias is a feature that is always 1.

    >>> round(novikoff([[2.0], [-4.0]], [1, 0], use_bias=False).bound, 6)
    4.0
    """
    from scipy.optimize import nnls  # slow to import, and only this needs it

    x = np.asarray(as_features(x), float)
    classes, labels = numbered(y, len(x))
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
