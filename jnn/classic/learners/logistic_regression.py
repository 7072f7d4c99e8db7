"""Logistic and softmax regression: one dense layer under a cross-entropy, solved by L-BFGS."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jnn.classic.backend import run_solver, while_loop
from jnn.classic.features import as_features
from jnn.classic.labels import ClassWeights, encode_labels, row_costs
from jnn.classic.linear_model import LinearClassifier, nan_if_invalid
from jnn.classic.moments import centred
from jnn.classic.solvers.lbfgs import minimise
from jnn.classic.solvers.whitening import (
    is_worth_whitening_by_class,
    shared_whitening,
    whitening_by_class,
)
from jnn.core.arrays import AnyArray, column_names, namespace
from jnn.core.checks import host_or_traced, require_count, require_positive

_STEPS_PER_ROUND = 80
"""The preconditioner is recomputed after at most this many L-BFGS steps."""


class Logistic(LinearClassifier):
    """A logistic or softmax regression, as `logistic_regression` returns it.

    >>> fitted = logistic_regression([[0, 0], [0, 1], [1, 0]], ["a", "b", "c"])
    >>> fitted.weights.shape, fitted.classes.values, bool(fitted.converged)
    ((2, 3), ('a', 'b', 'c'), True)
    """

    iterations: Int[AnyArray, ""]
    """The number of L-BFGS iterations that the fit took."""

    def probabilities(self, x: ArrayLike) -> Float[AnyArray, "rows classes"]:
        """Predicts the probability of each class: the softmax, or the sigmoid, of the scores.

        Args:
            x: Examples of shape (rows, features).

        Returns:
            Probabilities of shape (rows, classes), with columns in the order of `classes`.

        >>> fitted = logistic_regression([0, 1, 4, 5], ["a", "a", "b", "b"])
        >>> fitted.probabilities([2.5]).round(3).tolist()
        [[0.5, 0.5]]
        """
        xp, (scores,) = host_or_traced(self.scores(x))
        scores = xp.stack([0 * scores, scores], 1) if scores.ndim == 1 else scores
        odds = xp.exp(scores - scores.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)


def logistic_regression(
    x: ArrayLike,
    y: ArrayLike,
    c: float = 1.0,
    class_weights: ClassWeights = None,
    max_iterations: int = 5000,
) -> Logistic:
    """Fits logistic regression (Cox 1958) or, for more than two classes, softmax regression.

        minimise c · Σᵢ cross-entropy(xᵢw + b, yᵢ) + ½‖w‖²

    The solver is L-BFGS (Liu and Nocedal 1989). It is preconditioned with the Hessian, so the
    features need no scaling.

    Args:
        x: Examples of shape (rows, features), or a DataFrame. A vector is one feature.
        y: Labels of shape (rows,): numbers or text.
        c: The inverse of the regularisation strength, as scikit-learn's `C`.
        class_weights: A dict from labels to the weight of their rows, or `"balanced"` for weights
            inversely proportional to the class frequencies.
        max_iterations: The limit on L-BFGS iterations. If it is reached, `converged` is False.

    Returns:
        A `Logistic` with `weights` of shape (features,) for two classes, and otherwise
        (features, classes).

    >>> logistic_regression([0, 1, 4, 5], ["a", "a", "b", "b"]).predict([2, 3]).tolist()
    ['a', 'b']
    """
    x, columns = as_features(x), column_names(x)
    classes, labels = encode_labels(y, len(x))
    require_positive("c", c)
    require_count("max_iterations", max_iterations)
    costs = row_costs(c, class_weights, classes, labels)
    outputs = 1 if len(classes) == 2 else len(classes)
    weights, bias, converged, steps = run_solver(_fit, x, labels, costs, max_iterations, outputs)
    return nan_if_invalid(Logistic(weights, bias, converged, classes, steps, columns=columns), x)


@partial(jax.jit, static_argnames="outputs")
def _fit(x: AnyArray, labels: AnyArray, costs: AnyArray, max_steps: Any, outputs: int) -> tuple:
    """Returns the weights, the bias, whether it converged, and the number of steps.

    Inside, parameters have shape (outputs, features + 1), with the bias last. Scores have shape
    (outputs, rows), so that sums over the classes run along contiguous rows.
    """
    xp, (x, mean) = namespace(x), centred(x)
    costs, eps = costs.astype(x.dtype), float(xp.finfo(x.dtype).eps)
    targets = (xp.arange(max(2, outputs))[:, None] == labels[None]).astype(x.dtype)

    def loss_and_errors(params: AnyArray) -> tuple[AnyArray, AnyArray]:
        scores = params[:, :-1] @ x.T + params[:, -1:]
        # With two classes, the score of the first is fixed at 0.
        scores = xp.concatenate([0 * scores, scores]) if outputs == 1 else scores
        losses, errors = _cross_entropy(scores, targets)
        return costs @ losses + 0.5 * (params[:, :-1] ** 2).sum(), errors[-outputs:]

    def value_and_gradient(params: AnyArray) -> tuple[AnyArray, AnyArray]:
        value, errors = loss_and_errors(params)
        errors = errors * costs[None]
        return value, xp.hstack([errors @ x + params[:, :-1], errors.sum(1, keepdims=True)])

    def one_round(loop: tuple) -> tuple:
        params, _, steps = loop
        errors = xp.abs(loss_and_errors(params)[1])  # p or 1 − p
        # At the start all classes have one Hessian, which only NumPy can tell without a trace.
        by_class = is_worth_whitening_by_class(len(x), x.shape[1], outputs) and (
            xp is not np or steps > 0
        )
        whiten = whitening_by_class if by_class else shared_whitening
        whitening = whiten(x, costs[None] * (errors * (1 - errors) + eps))

        def moved(move: AnyArray) -> AnyArray:
            return params + whitening.expand(move.reshape(params.shape))

        def whitened(move: AnyArray) -> tuple[AnyArray, AnyArray]:
            value, gradient = value_and_gradient(moved(move))
            return value, whitening.contract(gradient).ravel()

        # The Hessian changes fastest at the start, so the first rounds are short.
        limit = xp.minimum(xp.minimum(2 * steps + 8, _STEPS_PER_ROUND), max_steps - steps)
        move, decrease, taken = minimise(whitened, xp.zeros(params.size, x.dtype), limit)
        return moved(move), decrease, steps + taken

    # It has converged when a round with a fresh preconditioner gains almost nothing.
    tolerance = max(1e-10, 30 * eps)
    start: Any = xp.zeros((outputs, x.shape[1] + 1), x.dtype), xp.ones((), x.dtype), xp.int32(0)
    params, decrease, steps = while_loop(
        lambda s: (s[1] > tolerance) & (s[2] < max_steps), one_round, start
    )
    converged = (decrease <= tolerance) & xp.isfinite(params).all()
    weights = params[:, :-1].T
    bias = params[:, -1] - mean @ weights
    if outputs == 1:
        return weights[:, 0], bias[0], converged, steps
    return weights, bias - bias.mean(), converged, steps


def _cross_entropy(scores: AnyArray, targets: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns each row's loss, and softmax(scores) − targets. Both inputs are (classes, rows).

    The other classes are summed apart from the target, which keeps tiny losses accurate.
    """
    xp = namespace(scores)
    scores = scores - scores.max(0, keepdims=True)
    own, others = (scores * targets).sum(0), xp.exp(scores) * (1 - targets)
    rest = others.sum(0)
    excess = rest + xp.expm1(own)  # Σ exp(scores) − 1
    return xp.log1p(excess) - own, (others - targets * rest[None]) / (1 + excess)[None]
