"""Training a machine: the defaults, and one call of `jnn.fit`."""

import dataclasses
import math
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import optax
from numpy.typing import ArrayLike

from jnn.boltzmann import enumeration
from jnn.boltzmann.contrastive_divergence import ContrastiveDivergence
from jnn.boltzmann.likelihoods import Likelihood, MachineLayer, PseudoLikelihood, loss
from jnn.boltzmann.machines import BoltzmannMachine, from_params
from jnn.boltzmann.units import units_of
from jnn.core.arrays import column_names, is_concrete, real_array
from jnn.core.checks import as_key, require_choice, require_count
from jnn.core.memory import require_memory
from jnn.methods.base import Method
from jnn.training.fitting import fit

METHODS: dict[str, tuple[type[MachineLayer], str | Method]] = {
    "cd": (PseudoLikelihood, ContrastiveDivergence()),
    "pcd": (PseudoLikelihood, ContrastiveDivergence(persistent=True)),
    "collapsed": (PseudoLikelihood, ContrastiveDivergence(1, True, chains=16, collapsed=True)),
    "exact": (Likelihood, "manual"),
    "pseudo": (PseudoLikelihood, "autodiff"),
}
_CHEAP_TERMS = 2**18
"""Up to here an exact gradient costs little more than a sampled one."""
_FEW_HIDDEN = 32
"""With fewer hidden units, each has a strong field, which traps block Gibbs chains in one mode."""
_DEFAULT_STEPS = 3000


def train(
    x: ArrayLike,
    hidden: int = 16,
    *,
    key: jax.Array,
    method: str | Method = "auto",
    optimizer: optax.GradientTransformation | None = None,
    epochs: int | None = None,
    batch_size: int | None = 128,
    validation: ArrayLike | None = None,
    start: BoltzmannMachine | None = None,
    **options: object,
) -> BoltzmannMachine:
    """Learns a Boltzmann machine by Δw ∝ ⟨ss⟩data − ⟨ss⟩model (Ackley, Hinton and Sejnowski 1985).

    The `method` says how ⟨ss⟩model is found:

    - `"exact"`: by enumeration. The loss in the history is the negative log-likelihood.
    - `"cd"`, `"pcd"`, or a `ContrastiveDivergence`: by Gibbs sampling, from the batch or from
      persistent chains. The loss is an estimate of the negative log pseudo-likelihood.
    - `"collapsed"`: by persistent chains of the hidden units, with the visible ones summed out.
    - `"pseudo"`: it is not needed, as this maximises the pseudo-likelihood (Besag 1975).
    - `"auto"`: `"exact"` where that is cheap; else `"collapsed"` for 1 to 31 hidden units, and
      `"pcd"` for the rest.

    Args:
        x: Examples of 0/1 or of ±1, of shape (count, *shape). The machine has the same units.
        hidden: The number of hidden units of a restricted machine, or 0 for a fully visible one.
        key: The PRNG key for initialisation, shuffling and sampling.
        method: How the negative phase is computed; see above.
        optimizer: An Optax optimiser, which sees the centred parameters for ±1 units. The default
            is Adam, with a learning rate that suits the size and decays linearly to 0.
        epochs: The number of passes over the data. The default is enough for 3,000 steps.
        batch_size: The number of examples in a step. None is the full batch.
        validation: Held-out examples, for `val_loss` in the history and for early stopping.
        start: A machine to train further.
        **options: Keywords of `jnn.fit`, such as `l2`, `weights`, `patience` and `checkpoint`.

    Returns:
        The machine, with its `history`, which `jnn.plot.history` draws.

    >>> x = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    >>> machine = train(x, hidden=2, key=jax.random.key(0))
    >>> np.exp(machine.log_likelihood(x), dtype=float).round(1).tolist()
    [0.5, 0.5]
    """
    if not isinstance(start, BoltzmannMachine | None):
        raise TypeError(f"start must be a Boltzmann machine, not {type(start).__name__}")
    if "learning_rate" in options:
        raise TypeError("the learning rate is the optimiser's; pass optimizer=optax.adam(rate)")
    if "y" in options or "params" in options:
        raise TypeError("train takes no y or params; to train a machine further, pass start=")
    key, columns = as_key(key, "train"), column_names(x) if start is None else start.columns
    x = real_array("x", x, columns)
    if not is_concrete(x, key):
        raise ValueError("train cannot run under jit or vmap; for many runs at once, use jnn.sweep")
    if x.ndim < 2 or not x.size:
        raise ValueError(f"x must have shape (count, ...), one example a row, not {x.shape}")
    units, visible = units_of("x", x), math.prod(x.shape[1:])
    model, chosen = _model_and_method(method, visible, hidden)
    needed = 32 * visible * (hidden or visible)
    require_memory(needed, f"a machine of {visible:,} and {hidden:,} units", "use fewer")
    held_out = None
    if validation is not None:
        held_out = (_held_out(real_array("validation", validation, columns), x.shape[1:]),)

    if batch_size is not None:
        require_count("batch_size", batch_size)
    steps = math.ceil(len(x) / (batch_size or len(x)))
    epochs = math.ceil(_DEFAULT_STEPS / steps) if epochs is None else epochs
    require_count("epochs", epochs, least=0)
    if optimizer is None:
        optimizer = _default_optimizer(_learning_rate(chosen, visible, hidden), epochs * steps)

    bits = np.asarray(x) if x.dtype == bool else np.asarray(x) > 0  # a byte a unit on the device
    params = model.init(key, bits)
    if start is not None:
        params = _params_of(start, model, params["mean"])
    settings: Any = {"epochs": epochs, "batch_size": batch_size, "validation": held_out, **options}
    run = fit(model, loss, optimizer, bits, key=key, method=chosen, params=params, **settings)
    machine = from_params(model, run.params, units=units if start is None else start.units)
    return dataclasses.replace(
        machine, history=run.history, columns=columns, best_epoch=run.best_epoch
    )


def _held_out(x: Any, shape: tuple[int, ...]) -> np.ndarray:
    if x.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"validation must be examples of shape (count, {wanted}), not {x.shape}")
    units_of("validation", x)
    return np.asarray(x) > 0


def _model_and_method(
    method: str | Method, visible: int, hidden: int
) -> tuple[MachineLayer, str | Method]:
    require_count("hidden", hidden, least=0)
    if isinstance(method, Method):
        return PseudoLikelihood(hidden), method
    require_choice("method, unless it is a ContrastiveDivergence,", method, ["auto", *METHODS])
    if method == "auto":
        sampled = "collapsed" if 0 < hidden < _FEW_HIDDEN else "pcd"
        method = "exact" if enumeration.terms(visible, hidden) <= _CHEAP_TERMS else sampled
    if method == "exact":
        enumeration.require_enumerable(visible, hidden, 'use method="cd" or "pcd"')
    kind, chosen = METHODS[method]
    return kind(hidden), chosen


def _learning_rate(method: str | Method, visible: int, hidden: int) -> float:
    # Persistent chains must keep up with the weights, so those move more slowly.
    return (0.1 if getattr(method, "persistent", False) else 0.2) / math.sqrt(visible + hidden)


@lru_cache(64)  # each new optimiser object would compile again
def _default_optimizer(rate: float, steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.linear_schedule(rate, 0, max(steps, 1)))


def _params_of(start: BoltzmannMachine, model: MachineLayer, mean: np.ndarray) -> dict[str, Any]:
    """`start`, centred on the mean of the new data."""
    if (start.shape, start.hidden) != (mean.shape, model.hidden):
        raise ValueError(
            f"start is {start}, but x and hidden= ask for shape={mean.shape}, hidden={model.hidden}"
        )
    w, *biases = map(np.asarray, jax.tree.leaves(start.spins))
    biases[-1] = biases[-1] + mean.ravel() @ w
    return {"kernel": w, "mean": mean} | dict(
        zip(["visible_bias", "hidden_bias"], biases, strict=False)
    )
