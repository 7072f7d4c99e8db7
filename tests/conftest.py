import os
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest


@pytest.fixture
def outside_data():
    if "JNN_TEST_DATA" not in os.environ:
        pytest.skip("JNN_TEST_DATA does not name a folder of outside data")
    return Path(os.environ["JNN_TEST_DATA"])


@pytest.fixture
def fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    return folder


@pytest.fixture
def compilations():
    """`with compilations() as seen:` lists what XLA compiles inside the block."""

    @contextmanager
    def recording():
        seen = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return recording
