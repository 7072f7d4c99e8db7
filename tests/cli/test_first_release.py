"""Models that release 0.1's `jnn train` wrote, with what it predicted. Never write them anew."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("first-release")
PREDICTED = json.loads((FOLDER / "predictions.json").read_text())


@pytest.mark.parametrize("name", PREDICTED)
def test_an_old_model_predicts_as_it_did(jnn, name):
    examples = FOLDER / ("new.npy" if name == "images" else "new.csv")
    found = jnn("predict", FOLDER / f"{name}.safetensors", examples, "--json").json["predictions"]
    expected = PREDICTED[name]
    assert found == (
        expected if isinstance(expected[0], str) else pytest.approx(expected, rel=1e-5)
    )
