"""What a first call costs: after installing, in a later process, and at a new size."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import jax
import numpy as np
import scipy.sparse

from jnn.hopfield import anneal, from_max_cut, recall, store


def starting_times() -> Iterator[list[str]]:
    for name in CALLS:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", __name__, name]
            environment = os.environ | {"JNN_CACHE": cache}
            cold, warm = (
                json.loads(subprocess.check_output(command, env=environment)) for _ in "12"
            )
        rows = {
            "after installing": cold[0],
            "in a later process": warm[0],
            "at a new size": warm[1],
        }
        for when, times in rows.items():
            yield [f"{name}, {when}", *(f"{1e3 * seconds:.1f}" for seconds in times)]


def _store_and_recall(size: int, rng: np.random.Generator) -> float:
    patterns = rng.choice(np.array([-1, 1], np.float32), (size // 10, size))
    start = time.perf_counter()
    jax.block_until_ready(recall(store(patterns), patterns))
    return time.perf_counter() - start


def _anneal(size: int, rng: np.random.Generator) -> float:
    upper = scipy.sparse.csr_array(np.triu(rng.random((size, size)) < 6 / size, 1).astype(float))
    key, start = jax.random.key(0), time.perf_counter()
    jax.block_until_ready(anneal(from_max_cut(upper + upper.T), key=key))
    return time.perf_counter() - start


CALLS = {"`store` and `recall`": _store_and_recall, "`from_max_cut` and `anneal`": _anneal}

if __name__ == "__main__":
    call = CALLS[sys.argv[1]]
    print(json.dumps([[call(n, np.random.default_rng(0)) for _ in "12"] for n in (1000, 1237)]))
