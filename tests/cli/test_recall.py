import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jnn.data import digits

DIGITS = digits()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "digits").mkdir()
    for number, digit in enumerate(DIGITS):
        faint = np.uint8(60 + 20 * digit)
        Image.fromarray(faint).save(tmp_path / "digits" / f"${number}^^$ [red].png")
    return tmp_path / "digits"


def counts(result):
    return [result.json[name] for name in ("patterns", "cues", "stable", "recalled")]


def test_a_folder_is_recalled_and_written(jnn, folder):
    assert counts(jnn("recall", folder, "--noise", 0.1, "--out", "o", "--json")) == [10] * 4
    np.testing.assert_array_equal(Image.open("o/recalled/$6^^$ [red].png"), 255 * (DIGITS[6] > 0))
    assert np.asarray(Image.open("o/recall.png")).shape[1] > 500


def test_hebb_does_not_hold_pictures(jnn, folder):
    assert jnn("recall", folder, "--rule", "hebb", "--json").json["stable"] < 5


def test_own_cues_count_if_they_reach_a_stored_pattern(jnn, folder):
    cues = np.stack([DIGITS[7], DIGITS[2], -DIGITS[2]])
    cues[:, 0, :5] *= -1
    np.save("cues.npy", cues > 0)
    assert counts(jnn("recall", folder, "--cues", "cues.npy", "--json")) == [10, 3, 10, 2]


def test_mixed_sizes_name_the_file_and_the_option(jnn, refusal, folder):
    Image.fromarray(np.uint8(np.eye(40) * 255)).save(folder / "large.png")
    assert re.search(r"large\.png is 40x40.*--size", refusal("recall", folder))
    assert jnn("recall", folder, "--size", "10x12", "--json").json["stable"] == 11


def test_fashion_mnist(jnn, fashion_mnist):
    images = fashion_mnist / "t10k-images-idx3-ubyte.gz"
    assert jnn("recall", images, "--limit", 100, "--noise", 0.15, "--json").json["recalled"] >= 99


def test_expected_failures(refusal, folder):
    np.save("many.npy", np.random.default_rng(0).random((50, 3, 3)))
    assert "does not exist" in refusal("recall", "nowhere")
    assert "--noise" in refusal("recall", folder, "--noise", 20)
    assert "--size" in refusal("recall", folder, "--size", "big")
    assert "--limit" in refusal("recall", "many.npy")
    assert "3x3" in refusal("recall", folder, "--cues", "many.npy")
    assert "overwrite" in refusal("recall", folder.rename("recalled"), "--out", ".")


def test_demo(jnn):
    result = jnn("demo")
    assert int(re.search(r"([\d,]+) came back", result.out)[1].replace(",", "")) > 4900
    assert "4 of 4 gradients are right" in result.out
    assert {path.name for path in Path("results/demo").glob("[!.]*")} == {"recall.png", "trace.png"}


def test_hiding_less_than_a_row_is_refused(refusal):
    np.save("bits.npy", np.random.default_rng(0).integers(2, size=(2, 6, 6)))
    assert "less than one of the 6 rows" in refusal("recall", "bits.npy", "--hide", 0.01)
