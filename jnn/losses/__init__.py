"""Losses, each with its hand-written derivative.

An example's loss is summed over its outputs, and calling a loss gives the mean over the batch.
`TokenCrossEntropy` alone is a mean over tokens.
"""

from jnn.losses.accuracy import Accuracy, ZeroOne, zero_one
from jnn.losses.base import Loss
from jnn.losses.standard import (
    Hinge,
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
    SquaredError,
    hinge,
    perceptron,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    squared_error,
)
from jnn.losses.tokens import TokenAccuracy, TokenCrossEntropy, token_cross_entropy

__all__ = [
    "Accuracy",
    "Hinge",
    "Loss",
    "SigmoidCrossEntropy",
    "SoftmaxCrossEntropy",
    "SquaredError",
    "TokenAccuracy",
    "TokenCrossEntropy",
    "ZeroOne",
    "hinge",
    "perceptron",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "squared_error",
    "token_cross_entropy",
    "zero_one",
]
