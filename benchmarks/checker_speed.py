"""The time to check a small function that has not been compiled before.

It uses nothing that the first release lacks. To compare two versions, run it as a script with each
on `PYTHONPATH`.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jnn

_rng = np.random.default_rng(0)
_X, _W = _rng.normal(size=(3, 5)).astype("float32"), _rng.normal(size=(5, 4)).astype("float32")


def _with_custom_vjp(a: float) -> Callable[..., Any]:
    f = jax.custom_vjp(lambda w: jnp.logaddexp(a * w, 0))
    f.defvjp(lambda w: (f(w), w), lambda w, g: (g * a * jax.nn.sigmoid(a * w),))
    return lambda w: f(w).sum()


# Each has a constant of its own, so that no cache can serve it.
FUNCTIONS: dict[str, Callable[[float], Callable[..., Any]]] = {
    "Σ tanh²": lambda a: lambda w: (jnp.tanh(a * w) ** 2).sum(),
    "softplus as a `custom_vjp`": _with_custom_vjp,
    "a GELU layer and log-softmax": lambda a: (
        lambda w: jax.nn.log_softmax(jax.nn.gelu(a * _X @ w))[:, 0].mean()
    ),
    "a log-determinant": lambda a: lambda w: jnp.linalg.slogdet(w.T @ w + a * jnp.eye(4))[1],
}


def rows(repeats: int = 15) -> Iterator[list[str]]:
    """For each function, the median milliseconds on the clock and on the processor."""
    for (name, make), dtype in itertools.product(FUNCTIONS.items(), ("float32", "float64")):
        times = []
        for constant in _rng.uniform(1, 2, repeats).tolist():
            start = np.array([time.perf_counter(), time.process_time()])
            report = jnn.check_gradient(make(constant), _W.astype(dtype))
            times.append([time.perf_counter(), time.process_time()] - start)
            assert report.ok, report.summary
        yield [f"{name}, {dtype}", *(f"{1e3 * t:.0f}" for t in np.median(times, 0))]


if __name__ == "__main__":
    for name, clock, processor in rows():
        print(f"{name:40} {clock:>5} ms, {processor:>5} on the processor")
