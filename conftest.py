"""Settings for the tests, and for the examples in the package's docstrings."""

import os

import jax
from hypothesis import settings

# Compiling is most of the suite's time, and LLVM's optimiser is most of that. With
# JNN_TEST_OPTIMISED=1 the tests run the very machine code that users get.
if not os.environ.get("JNN_TEST_OPTIMISED"):
    os.environ["XLA_FLAGS"] = (
        f"--xla_backend_optimization_level=0 {os.environ.get('XLA_FLAGS', '')}"
    )
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
