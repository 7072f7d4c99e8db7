"""A figure shows the truth about its inputs, or refuses them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jnn
from jnn import plot

PATTERN = [[1, -1, 1, 1]]
CORNERS, AND = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 0, 0, 1])


def test_nan_is_not_an_exact_recall():
    figure = plot.recall(PATTERN, PATTERN, np.full((1, 4), np.nan))
    assert figure.get_suptitle() == "0 of 1 cues recalled exactly"


def test_a_confusion_matrix_takes_jax_arrays_and_columns():
    figure = plot.confusion(jnp.array([0, 1, 1, 2]), np.array([[0], [1], [0], [0]]), [2, 1, 0])
    assert figure.axes[0].images[0].get_array().tolist() == [[0, 0, 1], [0, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("after", "slope", "bias"),
    [([], 0.5, -0.25), ([], 2.0, -3.0), ([jnn.Lambda(jax.nn.sigmoid)], 2.0, -3.0)],
    ids=["least squares", "logit", "probability"],
)
def test_a_single_output_is_thresholded_where_it_decides(after, slope, bias):
    model = jnn.Sequential(jnn.Dense(1), *after)
    params = {"00_dense": {"kernel": np.full((2, 1), slope), "bias": np.array([bias])}}
    axes = plot.decision_regions(jnn.Run(model, params, {}), CORNERS, AND).axes[0]
    grid = np.linspace(*axes.get_xlim(), 300)
    assert (axes.images[0].get_array() != (grid[:, None] + grid > 1.5)).mean() < 0.005


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.recall(PATTERN, PATTERN, [[1]]), "must have one shape"),
        (lambda: plot.recall(PATTERN, PATTERN, PATTERN, ["a", "b"]), "one entry for each"),
        (lambda: plot.confusion([0, 1, 1], [1]), "one value for each example"),
        (lambda: plot.confusion([0, 1], np.eye(2)), "argmax"),
        (lambda: plot.confusion([0, 1], ["0", "1"]), "holds text"),
        (lambda: plot.confusion([0, 1], [0, 2], classes=[0, 1]), "lacks the label 2"),
        (lambda: plot.annealing([1, 2], [[1, 2]], [1, 2, 3]), r"which is \(3, 2\)"),
        (plot.bench, "one or more results"),
        (lambda: plot.predictions([1, 2], np.ones((2, 3))), "one value for each example"),
        (
            lambda: plot.decision_regions(
                jnn.classic.linear_regression(CORNERS, AND), CORNERS, AND
            ),
            "give a classifier",
        ),
    ],
)
def test_inputs_that_do_not_match_are_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
