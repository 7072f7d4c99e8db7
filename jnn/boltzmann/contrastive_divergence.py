"""Contrastive divergence: the Boltzmann learning rule, with a sampled negative phase."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jnn.boltzmann.energies import Restricted, draw_spins, random_words
from jnn.boltzmann.likelihoods import MachineLayer, MeanOutput, PseudoLikelihood, pseudo_loss
from jnn.core.checks import require_choice, require_count
from jnn.core.memory import require_memory
from jnn.gradients.loss_adapters import unwrap_loss
from jnn.gradients.objective import Batch, Objective
from jnn.hopfield import noise
from jnn.layers.base import Layer, Params
from jnn.methods.base import Gradient, Method, MethodState


class ContrastiveDivergence(Method):
    """Estimates the likelihood's gradient, ⟨ss⟩model − ⟨ss⟩data, by Gibbs sampling.

    Plain CD starts a chain from each example of the batch (Hinton 2002). Persistent CD keeps its
    chains from step to step, so they come closer to the model's distribution (Tieleman 2008).

    The reported loss is the model's output. For a `PseudoLikelihood` it is estimated from one
    random unit of each example.

    Args:
        sweeps: The number of Gibbs sweeps in each step: the k of CD-k.
        persistent: Whether to keep the chains, which are then the run's `method_state`.
        chains: The number of persistent chains. The default is the batch size.
        collapsed: Whether persistent chains use collapsed Gibbs sampling: the hidden units are
            updated one at a time, with the visible ones summed out. A sweep then costs as much as
            one block sweep for each hidden unit, but mixes between modes far better.

    >>> import jnn, optax
    >>> method = ContrastiveDivergence(persistent=True, chains=8)
    >>> run = jnn.fit(PseudoLikelihood(hidden=2), jnn.boltzmann.loss, optax.sgd(0.1), np.eye(4),
    ...               key=jax.random.key(0), method=method)
    >>> run.method_state.shape
    (8, 4)
    """

    sweeps: int = 1
    persistent: bool = False
    chains: int | None = None
    collapsed: bool = False

    row_by_row: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count("sweeps", self.sweeps)
        require_choice("persistent", self.persistent, (False, True))
        require_choice("collapsed", self.collapsed, (False, True))
        if self.chains is not None:
            require_count("chains", self.chains)
        if not self.persistent and (self.chains or self.collapsed):
            raise ValueError(
                "CD starts a chain from each example; chains and collapsed need persistent=True"
            )

    def check(self, model: Layer, params: Params) -> None:
        if not isinstance(model, MachineLayer):
            self.refuse(model, "it is for a Likelihood or PseudoLikelihood of jnn.boltzmann")
        if self.collapsed and not model.hidden:
            self.refuse(model, "collapsed chains need hidden units")

    def init(self, key: jax.Array, model: Layer, params: Params, x: PyTree) -> jax.Array | None:
        if not self.persistent:
            return None
        assert isinstance(model, MachineLayer)
        chains, units = self.chains or len(x), params["mean"].size + model.hidden
        require_memory(24 * chains * units, f"{chains:,} chains", "keep fewer")
        v = model.spins(params, x)[np.arange(chains) % len(x)]
        if not self.collapsed:
            return v
        energy = model.energy(params)
        assert isinstance(energy, Restricted)
        return draw_spins(energy.hidden_fields(v), noise.seed_of(key, "CD"), 0)

    def gradient(
        self, objective: Objective, params: Params, batch: Batch, state: MethodState, key: jax.Array
    ) -> Gradient:
        if not isinstance(unwrap_loss(objective.loss), MeanOutput):
            raise ValueError("ContrastiveDivergence follows the likelihood; use jnn.boltzmann.loss")
        model: Any = objective.model
        energy, v = model.energy(params), model.spins(params, batch.x)
        row_weights = (
            _uniform_weights(v) if batch.weights is None else batch.weights.astype(v.dtype)
        )
        side = energy.transposed() if self.collapsed else energy
        chains = self._advance_chains(side, state if self.persistent else v, key)
        negative_phase = side.statistics(
            chains, _uniform_weights(chains) * row_weights.sum() if self.persistent else row_weights
        )
        negative_phase = negative_phase.transposed() if self.collapsed else negative_phase
        d_params = model.learning_rule(params, energy.statistics(v, row_weights), negative_phase)

        if type(model) is PseudoLikelihood:
            words = random_words(noise.seed_of(key, "CD", salt=1), 0, (1, len(v)))
            outputs = pseudo_loss(energy, v, ((words >> 8) % energy.visible).astype(np.int32))
        else:
            outputs = batch.forward(model, params)[0]
        return Gradient(outputs, d_params, chains if self.persistent else None)

    def _advance_chains(self, side: Any, chains: jax.Array, key: jax.Array) -> jax.Array:
        if not self.collapsed:
            return side.gibbs(chains, key, self.sweeps)
        seed, betas = noise.seed_of(key, "CD"), np.ones(side.visible, chains.dtype)

        def sweep(turn: jax.Array, chains: jax.Array) -> jax.Array:
            return side.collapsed_sweep(chains, seed, turn, betas)[0]

        return jax.lax.fori_loop(0, self.sweeps, sweep, chains)


def _uniform_weights(rows: jax.Array) -> jax.Array:
    return jnp.full(len(rows), 1 / len(rows), rows.dtype)
