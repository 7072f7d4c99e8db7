"""Files that the first release wrote give that release's results."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jnn
from jnn import hopfield
from tests.storage.cases import CASES, TYPES

FOLDER = Path(__file__).with_name("format-1")


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, 1e-4, 1e-5 * np.nanmax(abs(b), initial=0))
        else:
            np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", CASES)
def test_an_old_file_gives_the_old_results(name):
    saved = jnn.load(FOLDER / f"{name}.safetensors", TYPES)
    assert_close(CASES[name][1](saved["value"]), saved["seen"])


def test_an_old_nest_of_several_types():
    saved = jnn.load(FOLDER / "nest.safetensors")
    x, y = jnn.data.xor()
    np.testing.assert_array_equal(saved["run"].predict(x).argmax(1), y)
    assert saved["run"].history["loss"].shape == (100,)
    assert saved["predictor"].predict(x).tolist() == ["even", "odd", "odd", "even"]
    for net in saved["nets"]:
        np.testing.assert_array_equal(hopfield.recall(net, saved["cues"]).states, saved["patterns"])
