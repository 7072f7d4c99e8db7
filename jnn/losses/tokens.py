"""The loss and the accuracy of a language model, as means over the tokens that count."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jnn.losses.accuracy import Accuracy
from jnn.losses.base import Loss, sum_each
from jnn.losses.standard import softmax_cross_entropy
from jnn.losses.targets import (
    Shape,
    are_labels,
    check_labels_or_range,
)


class _MeanOverTokens(Loss):
    """Σ wℓ / Σ w over all the tokens of a batch, with w = 0 where the label is `ignore`."""

    ignore: int = -100
    handles_padding, reads_mask = True, True

    def __post_init__(self) -> None:
        if isinstance(self.ignore, bool) or not isinstance(self.ignore, int | np.integer):
            raise ValueError(f"ignore must be one label, a whole number, not {self.ignore!r}")

    def _of_tokens(self, outputs: Array, labels: Array) -> Array:
        """ℓ for outputs of shape (tokens, classes)."""
        raise NotImplementedError

    def per_example(self, outputs: Array, targets: Array) -> Array:
        return sum_each(self._weighted(outputs, targets, self._own_shares(outputs, targets)))

    def batch_mean(
        self,
        outputs: PyTree,
        targets: PyTree,
        weights: Array | None = None,
        mask: Array | None = None,
    ) -> Array:
        shares = self._batch_shares(outputs, targets, weights, mask)
        return self._weighted(outputs, targets, shares).sum()

    def batch_count(self, targets: PyTree, weights: Array | None, mask: Array | None) -> Array:
        return self._counts(targets, weights, mask).sum()

    def check_targets(self, output_shape: Shape, targets: np.ndarray) -> None:
        if (targets == self.ignore).all():
            raise ValueError(f"every label is {self.ignore}, which {self} ignores")
        try:
            check_labels_or_range(output_shape, np.where(targets == self.ignore, 0, targets), 0)
        except ValueError as error:
            raise ValueError(f"{error}; to leave a token out, label it {self.ignore}") from None

    def _labels(self, outputs: Array, targets: Array) -> Array:
        if not are_labels(outputs.shape, targets.shape):
            raise ValueError(
                f"{self} needs a label for each row of logits, but has targets of shape "
                f"{targets.shape} for outputs of shape {outputs.shape}"
            )
        return targets.reshape(outputs.shape[:-1])

    def _counts(self, labels: Array, weights: Array | None, mask: Array | None) -> Array:
        """Each token's w."""
        counts = labels.astype(float) != self.ignore  # −100 must not wrap round to a byte's 156
        if mask is not None and mask.shape == labels.shape[:2]:
            counts &= jnp.expand_dims(mask != 0, range(2, labels.ndim))
        if weights is None:
            return counts / len(labels)
        return counts * jnp.expand_dims(weights, range(1, labels.ndim))

    def _batch_shares(
        self, outputs: Array, targets: Array, weights: Array | None, mask: Array | None
    ) -> Array:
        counts = self._counts(self._labels(outputs, targets), weights, mask)
        return _normalised(counts.astype(_summing_dtype(outputs)), first_axis=0)

    def _own_shares(self, outputs: Array, targets: Array) -> Array:
        counts = self._counts(self._labels(outputs, targets), None, None)
        return _normalised(counts.astype(_summing_dtype(outputs)), first_axis=1)

    def _weighted(self, outputs: Array, targets: Array, shares: Array) -> Array:
        return shares * self._of_tokens(*_as_tokens(outputs, targets, shares)).reshape(shares.shape)


class TokenCrossEntropy(_MeanOverTokens):
    """The mean of −log softmax(z)[label] over the tokens of a batch; its exp is the perplexity.

    Tokens labelled `ignore`, and the padded steps of a context's mask, count neither in the sum
    nor in the number. Derivative: (softmax(z) − t)/n at the n others, and 0 at those.

    Args:
        ignore: The label of tokens to leave out, such as padding or a prompt.

    Shapes:
        Logits of (batch, time, vocabulary), and labels of (batch, time).

    >>> round(float(jnp.exp(token_cross_entropy(jnp.zeros((1, 3, 8)), [[5, 2, -100]]))), 3)
    8.0
    """

    def _of_tokens(self, outputs: Array, labels: Array) -> Array:
        return softmax_cross_entropy.per_example(outputs, labels)

    def backward(self, outputs: Array, targets: Array) -> Array:
        return self._derivative(outputs, targets, self._own_shares(outputs, targets))

    def batch_backward(
        self, outputs: PyTree, targets: PyTree, weights: Array | None, mask: Array | None
    ) -> PyTree:
        shares = self._batch_shares(outputs, targets, weights, mask)
        return self._derivative(outputs, targets, shares)

    def matching_metric(self, metric: Loss) -> Loss:
        return TokenAccuracy(self.ignore) if type(metric) is Accuracy else metric

    def _derivative(self, outputs: Array, targets: Array, shares: Array) -> Array:
        d_tokens = softmax_cross_entropy.backward(*_as_tokens(outputs, targets, shares))
        return (shares[..., None] * d_tokens.reshape(outputs.shape)).astype(d_tokens.dtype)


class TokenAccuracy(_MeanOverTokens):
    """The share of a batch's tokens whose largest logit is their label's: a metric.

    It is what `"accuracy"` means beside `TokenCrossEntropy`, and leaves out the same tokens.

    Args:
        ignore: The label of tokens to leave out.

    >>> float(TokenAccuracy()(jnp.eye(3)[None], [[0, 2, -100]]))
    0.5
    """

    def _of_tokens(self, outputs: Array, labels: Array) -> Array:
        return Accuracy().per_example(outputs, labels)


def _as_tokens(outputs: Array, targets: Array, shares: Array) -> tuple[Array, Array]:
    """A row for each token. Those that do not count may hold anything, so they become zeros."""
    counts = shares.ravel() > 0
    rows = jnp.where(counts[:, None], outputs.reshape(len(counts), -1), 0)
    return rows, jnp.where(counts, targets.ravel(), 0)


def _normalised(counts: Array, first_axis: int) -> Array:
    total = counts.sum(tuple(range(first_axis, counts.ndim)), keepdims=True)
    return counts / jnp.where(total > 0, total, 1)


def _summing_dtype(outputs: Array) -> np.dtype:
    return jnp.promote_types(outputs.dtype, jnp.float32)


token_cross_entropy = TokenCrossEntropy()
