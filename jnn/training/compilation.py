"""`jax.jit` for functions of a `Trainer`, with a bounded cache of compiled code.

An Optax optimiser is a pair of closures, so two calls of `optax.adam(1e-3)` are unequal, and each
compiles again. A module-level `jax.jit` would keep the code of every optimiser that it ever saw.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import Any

import jax

from jnn.training.trainer import Trainer

OPTIMIZERS_KEPT = 16


@lru_cache(OPTIMIZERS_KEPT)
def _compiled_for(optimizer: Hashable) -> dict["TrainerJit", Any]:
    return {}


class TrainerJit:
    """A decorator. The function's first argument is a `Trainer`."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function, self.options = function, options

    def __call__(self, trainer: Trainer, *arguments: Any) -> Any:
        return self._jitted(trainer)(trainer, *arguments)

    def trace(self, trainer: Trainer, *arguments: Any) -> Any:
        return self._jitted(trainer).trace(trainer, *arguments)

    def eval_shape(self, trainer: Trainer, *arguments: Any) -> Any:
        return self._jitted(trainer).eval_shape(trainer, *arguments)

    def _jitted(self, trainer: Trainer) -> Any:
        compiled = _compiled_for(trainer.optimizer)
        if self not in compiled:
            # JAX keeps a function's code as long as the function, so each optimiser gets a copy.
            copy = wraps(self.function)(lambda *arguments: self.function(*arguments))
            compiled.setdefault(self, jax.jit(copy, **self.options))  # a sweep's threads share one
        return compiled[self]
