"""The shallow learners. Each is a function that returns an immutable, fitted pytree."""

from jnn.classic.factorization import Factors, factorize
from jnn.classic.least_squares import Regression, linear_regression
from jnn.classic.logistic import Logistic, logistic_regression
from jnn.classic.neurons import AND, NOT, OR, Circuit, circuit, from_truth_table, threshold_unit
from jnn.classic.perceptron_rule import Perceptron, novikoff, perceptron
from jnn.classic.principal_components import Components, pca
from jnn.classic.svm_classifier import Machine, svm

__all__ = [
    "AND",
    "NOT",
    "OR",
    "Circuit",
    "Components",
    "Factors",
    "Logistic",
    "Machine",
    "Perceptron",
    "Regression",
    "circuit",
    "factorize",
    "from_truth_table",
    "linear_regression",
    "logistic_regression",
    "novikoff",
    "pca",
    "perceptron",
    "svm",
    "threshold_unit",
]
