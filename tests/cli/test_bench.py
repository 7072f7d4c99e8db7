import json
import os
import subprocess
import sys

import numpy as np
import pytest

from jnn import bench, hopfield

SMALL = ["--units", 64, "--patterns", 3, "--cues", 5, "--width", 8, "--batch", 4, "--steps", 2]


@pytest.fixture(autouse=True)
def keep_other_tests_compiled_code(monkeypatch):
    monkeypatch.setattr("jax.clear_caches", lambda: None)


def test_bench_counts_the_work_done_and_compares_two_files(jnn, refusal, tmp_path):
    facts = jnn("bench", *SMALL, "--repeats", 2, "--device", "cpu", "--out", "a", "--json").json
    operations = {result["job"]: result["operations"] for result in facts["results"]}
    patterns, cues = bench.patterns_and_cues(64, 3, 5, 0.2)
    sweeps = np.sum(hopfield.recall(hopfield.store(patterns), cues).sweeps)
    gradient = 4 * 2 * (2 * 784 * 8 + 3 * 8 * 8 + 3 * 8 * 10)
    assert operations == {
        "recall": 2 * 64 * 3 * sweeps,
        "sampling": 2 * 64 * 3 * 5 * 20,
        "training": 2 * gradient,
        "manual": gradient,
        "autodiff": gradient,
    }
    assert all(r["memory_bytes"] > 0 and 0 < r["share_of_peak"] < 1 for r in facts["results"])

    facts["results"][0]["run_seconds"] /= 4
    facts["results"][1]["description"] = "another size"
    (tmp_path / "b.json").write_text(json.dumps(facts))
    shown = jnn("bench", "--compare", "a/bench.json", "b.json").out
    assert "4.00x" in shown
    assert "Not run at the same size in both: sampling" in shown
    (tmp_path / "b.json").write_text("[1]")
    assert "not a whole file" in refusal("bench", "--compare", "a/bench.json", "b.json")


def test_engines_are_compared_on_the_same_work(jnn):
    found = jnn("bench", "recall", *SMALL, "--engine", "all", "--repeats", 1, "--json").json
    names, work = zip(*((r["job"], r["operations"]) for r in found["results"]), strict=True)
    assert names == ("recall, simd", "recall, blocked", "recall, scan")
    assert len(set(work)) == 1


def test_refusals(refusal):
    assert "no device 'cpu:99'" in refusal("bench", "--device", "cpu:99")
    assert "must be one of" in refusal("bench", "racing")
    assert "GB is free" in refusal("bench", "recall", "--units", 10**9)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_a_memory_cap_is_respected_and_compiled_code_is_kept(tmp_path):
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2);"
        "from jnn.cli import run; sys.exit(run())"
    )
    arguments = ["bench", "recall", "--units", "100000", "--cues", "2500"]
    environment = os.environ | {"JNN_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"}

    def jnn(*arguments):
        command = [sys.executable, "-c", program, *arguments, "--out", tmp_path]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert "would take about 4.2 GB" in jnn(*arguments).stderr
    for _ in ("compiling", "from the cache"):
        assert jnn("capacity", "--units", "20", "--loads", "0.1", "--rule", "modern").stderr == ""
    assert list((tmp_path / "compiled").glob("*advance*"))
