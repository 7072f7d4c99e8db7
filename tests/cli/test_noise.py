import numpy as np
import pytest

from jnn.cli.noise import noise_variance


@pytest.mark.parametrize("variance", [0, 0.25])
def test_the_noise_is_told_from_a_curved_signal(variance):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (300, 1))
    y = np.sin(2 * x) + rng.normal(0, variance**0.5, x.shape)
    assert noise_variance(x, y) == pytest.approx(variance, abs=0.04)
