import numpy as np
import pytest
from PIL import Image


def test_capacity_lays_the_theory_over_the_measurement(jnn, tmp_path):
    facts = jnn("capacity", "--units", 200, "--loads", "0.05,0.3", "--sets", 1, "--json").json
    np.testing.assert_allclose(facts["overlap"], [1, 0.4], atol=0.15)
    np.testing.assert_allclose(facts["theory"], [1, 0], atol=1e-3)
    assert facts["error"] == [None, None]
    assert (tmp_path / "results/capacity/capacity.png").exists()


def test_maxcut_of_a_ring_of_five(jnn, tmp_path):
    (tmp_path / "ring").write_text("5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 1\n5 1 0.5\n")
    facts = jnn("maxcut", "ring", "--sweeps", 20, "--restarts", 4, "--json").json
    assert (facts["nodes"], facts["edges"], facts["cut"]) == (5, 5, 4)
    assert facts["sides"] in ([0, 1, 0, 1, 0], [1, 0, 1, 0, 1])


def test_a_modern_net_gives_colour_pictures_back(jnn, tmp_path):
    pictures = np.random.default_rng(0).integers(30, 200, (4, 9, 8, 3), np.uint8)
    (tmp_path / "in").mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"in/{number}.png")
    for options in (["--gif"], ["--hide", 0.5], ["--cues", "in/2.png"]):
        facts = jnn("recall", "in", "--rule", "modern", "--out", "out", "--json", *options).json
        assert facts["recalled"] == facts["cues"]
        with Image.open(tmp_path / "out/recalled/2.png") as image:
            np.testing.assert_array_equal(image, pictures[2])
        if "--gif" in options:
            with Image.open(tmp_path / "out/recall.gif") as animation:
                assert animation.n_frames > 1


@pytest.mark.parametrize("rule", ["storkey", "rectified"])
def test_other_binary_memories(jnn, tmp_path, rule):
    np.save(tmp_path / "bits.npy", np.random.default_rng(0).integers(2, size=(4, 100)))
    assert jnn("recall", "bits.npy", "--rule", rule, "--json").json["recalled"] == 4


def test_refusals(refusal):
    assert "--degree is for --rule dense or rectified" in refusal("capacity", "--degree", 4)
    assert "0.1,0.2" in refusal("capacity", "--loads", "few")
    assert "GB is free" in refusal("capacity", "--units", 10**7)
