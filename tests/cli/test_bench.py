import json
import os
import subprocess
import sys

import numpy as np
import pytest

from jnn import Dense, bench, hopfield, plot

SMALL_NET = ["--units", 64, "--patterns", 3, "--cues", 5]
SMALL = [*SMALL_NET, "--width", 8, "--batch", 4, "--steps", 2]
ON_CPU = ["--device", "cpu", "--json"]


@pytest.fixture(autouse=True)
def keep_other_tests_compiled_code(monkeypatch):
    monkeypatch.setattr("jax.clear_caches", lambda: None)


def test_bench_counts_the_work_done_and_compares_two_files(jnn, refusal, tmp_path):
    facts = jnn("bench", *SMALL, "--repeats", 2, "--out", "a", *ON_CPU).json
    operations = {result["job"]: result["operations"] for result in facts["results"]}
    patterns, cues = bench.patterns_and_cues(64, 3, 5, 0.2)
    sweeps = np.sum(hopfield.recall(hopfield.store(patterns), cues).sweeps)
    gradient = 4 * 2 * (2 * 784 * 8 + 3 * 8 * 8 + 3 * 8 * 10)
    assert operations == {
        "recall": 2 * 64 * 3 * sweeps,
        "sampling": 2 * 64 * 3 * 5 * 20,
        "annealing": pytest.approx(2 * 64 * 20 * 5 * 20, rel=0.2),  # less repeated edges
        "convolution": 2 * 9 * 16 * 16 * 5,
        "attention": 2 * 128 * 4 * (4 * 4 + 2 * 128) * 5,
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
    assert "1.00x, within the spread" in shown
    assert "float32, simd engine" in shown
    assert "B: b.json (" in shown
    assert "Not run at the same size in both: sampling" in shown
    (tmp_path / "b.json").write_text("[1]")
    assert "not a whole file" in refusal("bench", "--compare", "a/bench.json", "b.json")


def test_engines_are_compared_on_the_same_work(jnn):
    found = jnn("bench", "recall", *SMALL_NET, "--engine", "all", "--repeats", 1, *ON_CPU).json
    names, work = zip(*((r["job"], r["operations"]) for r in found["results"]), strict=True)
    assert names == ("recall, simd", "recall, blocked", "recall, scan")
    assert len(set(work)) == 1


def test_a_model_of_the_users_own_is_timed(jnn, refusal, tmp_path):
    (tmp_path / "my.py").write_text(
        "import jnn, numpy\n"
        "net = jnn.Sequential(jnn.Dropout(0.5), jnn.RNN(6))\n"
        "fed = net, numpy.ones((2, 5, 3))"
    )
    options = ["--batch", 4, "--steps", 3, "--repeats", 1, "--json"]
    found = jnn("bench", "my.py:net", "--shape", "5x3", *options).json["results"]
    forward, gradient, training = (result["operations"] for result in found)
    assert found[0]["job"] == "my.py:net, forward"
    assert forward == 2 * 4 * 5 * (3 * 6 + 6 * 6)
    assert 2 * forward < gradient <= 3 * forward
    assert training == 3 * gradient
    assert "brings its own input" in refusal("bench", "my.py:fed", "--shape", "5x3")
    assert "--shape" in refusal("bench", "my.py:net")


def test_the_timed_calls_of_a_users_model_compile_nothing(compilations):
    job = bench.Model("mine", Dense(2), np.ones((4, 3))).jobs()["mine, training"]
    job = job(bench.Sizes(steps=2), "float32")
    job.call(*job.arguments)
    with compilations() as seen:
        job.call(*job.arguments)
    assert not seen


def test_run_times_within_one_decade_have_labelled_ticks():
    rows = [bench.Result(f"{t}", "", "float32", 1, 1, 1, t, 0, 1, 1, 1) for t in (2e-4, 3e-4)]
    axes = plot.bench(bench.Results("here", {}, rows)).axes[0]
    assert axes.get_xlim() == pytest.approx((1e-4, 1e-3))


def test_refusals(refusal):
    assert "--shape is for" in refusal("bench", "--shape", "3")
    assert "--engine is only for" in refusal("bench", "training", "--engine", "scan")
    assert "--width is only for" in refusal("bench", "recall", "--width", 8)
    assert "--batch is only for" in refusal("bench", "recall", "--batch", 8)
    assert "--device is only for" in refusal("bench", "--compare", "a", "b", "--device", "gpu")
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
