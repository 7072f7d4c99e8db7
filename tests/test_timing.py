import jax
import pytest

import jnn


def test_statistics_keep_the_first_call_apart():
    timing = jnn.Timing(first_call=2.5, runs=(0.5, 0.1, 0.3, 0.9, 0.7), result=None)
    assert (timing.median, timing.compile_time) == (0.5, 2.0)
    assert timing.spread == pytest.approx(0.4)
    assert str(timing) == "500 ms (spread 400 ms, 5 runs), compiled in 2 s"


def test_measure_calls_the_function_as_it_is_and_waits_for_each_result():
    results = []

    def job(x):
        assert all(result.is_ready() for result in results)
        results.append(x @ x)
        return results[-1]

    timing = jnn.measure(job, jax.numpy.ones((300, 300)), repeats=4)
    assert (len(results), len(timing.runs), float(timing.result[0, 0])) == (5, 4, 300)
