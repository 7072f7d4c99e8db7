"""A machine as a model for `jnn.fit`: a layer whose output is each example's loss."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jnn.boltzmann import enumeration
from jnn.boltzmann.energies import BoltzmannEnergy, FullyVisible, PerExample, Restricted, as_spins
from jnn.boltzmann.units import units_of
from jnn.core.arrays import AnyArray
from jnn.core.checks import host_or_traced, require_count
from jnn.core.devices import matmul
from jnn.hopfield import noise
from jnn.hopfield.nets.base import zero_diagonal
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context
from jnn.losses import Loss


class MachineLayer(Layer):
    """A machine of ±1 units as a layer. Its weights act on v minus the mean of the data.

    This centring trick gives the same family of distributions, and makes them far easier to learn
    (Montavon and Müller 2012).
    """

    hidden: int
    """The number of hidden units; 0 for a fully visible machine."""

    fixed = ("mean",)

    def __post_init__(self) -> None:
        require_count("hidden", self.hidden, least=0)

    def init(self, key: jax.Array, x: AnyArray) -> Params:
        """Starts near independent units with the means of `x`, with small random weights."""
        xp, (x, seed) = host_or_traced(x, noise.seed_of(key, "init", salt=1))
        # Laplace smoothing keeps the bias of a constant unit finite.
        mean = ((2 * (x > 0).sum(0, np.int32) - len(x)) / (len(x) + 2)).astype(np.float32)
        params = {"mean": mean, "visible_bias": xp.arctanh(mean).ravel()}
        if not self.hidden:
            return params | {"kernel": xp.zeros((mean.size, mean.size), np.float32)}
        rows, columns = (np.arange(count, dtype=np.uint32) for count in (mean.size, self.hidden))
        draws = noise.logistic(noise.random_words(seed, np.zeros(1, np.uint32), rows, columns))
        kernel = draws * (0.1 / math.sqrt(mean.size + self.hidden))
        return params | {"kernel": kernel, "hidden_bias": xp.zeros(self.hidden, np.float32)}

    def check_input(self, x: AnyArray) -> None:
        units_of("x", x)

    def spins(self, params: Params, x: AnyArray) -> jax.Array:
        """Converts examples to flat ±1 rows.

        Args:
            params: The machine's parameters.
            x: Examples of 0/1 or ±1, of shape (batch, *shape).

        Returns:
            An array of shape (batch, visible).
        """
        if x.shape[1:] != params["mean"].shape:
            raise ValueError(
                f"{self} has parameters for examples of shape {params['mean'].shape}, "
                f"not {x.shape[1:]}"
            )
        return as_spins(x, params["kernel"].dtype)

    def energy(self, params: Params) -> BoltzmannEnergy:
        """Returns the energy function of the same machine, without the centring."""
        w, mean = params["kernel"], params["mean"].ravel()
        if self.hidden:
            return Restricted(w, params["visible_bias"], params["hidden_bias"] - matmul(mean, w))
        w = zero_diagonal(w + w.T) / 2
        return FullyVisible(w, params["visible_bias"] - matmul(mean, w))

    def learning_rule(
        self, params: Params, data: BoltzmannEnergy, model: BoltzmannEnergy
    ) -> Params:
        """−∂ log p/∂w = ⟨ss⟩model − ⟨ss⟩data (Ackley, Hinton and Sejnowski 1985).

        Args:
            params: The machine's parameters.
            data: The statistics of the positive phase, with the visible units clamped.
            model: The statistics of the negative phase, running freely.

        Returns:
            The gradient with respect to the centred parameters, as a pytree like `params`.
        """
        gap, mean = jax.tree.map(jnp.subtract, model, data), params["mean"]
        shifted = gap.hidden_bias if self.hidden else gap.visible_bias
        d_kernel = gap.weights - jnp.outer(mean.ravel(), shifted)
        d_mean = -matmul(self.energy(params).weights, shifted).reshape(mean.shape)
        d_params = {"mean": d_mean, "visible_bias": gap.visible_bias}
        if self.hidden:
            return d_params | {"kernel": d_kernel, "hidden_bias": gap.hidden_bias}
        return d_params | {"kernel": zero_diagonal(d_kernel + d_kernel.T) / 2}


class Likelihood(MachineLayer):
    """A machine whose output is the exact −log p(v) = F(v) + log Z of each example.

    Its hand-written `backward` is Boltzmann's learning rule, with both averages exact.

    >>> model, x = Likelihood(hidden=2), np.array([[0, 1, 1], [1, 0, 0]])
    >>> round(float(model.apply(model.init(jax.random.key(0), x), x).mean()), 1)  # 3 log 2
    2.1
    """

    row_by_row: ClassVar[bool] = True

    def forward(self, params: Params, x: AnyArray, context: Context) -> tuple[PerExample, tuple]:
        energy = self.energy(params)
        fix = "train a PseudoLikelihood by ContrastiveDivergence, or use fewer units"
        enumeration.require_enumerable(energy.visible, self.hidden, fix)
        log_z = enumeration.log_partition(energy)
        return energy.free_energy(self.spins(params, x)) + log_z, (x, log_z)

    def backward(
        self, params: Params, saved: tuple, d_output: PerExample
    ) -> tuple[Params, jax.Array]:
        (x, log_z), energy = saved, self.energy(params)
        data = energy.statistics(self.spins(params, x), d_output)
        model = enumeration.model_statistics(energy, log_z)
        model = jax.tree.map(lambda mean: mean * d_output.sum(), model)
        return self.learning_rule(params, data, model), jnp.zeros(x.shape, d_output.dtype)


class PseudoLikelihood(MachineLayer):
    """A machine whose output is the negative log pseudo-likelihood (Besag 1975) of each example.

    That is −Σᵢ log p(vᵢ | the other visible units), which needs no log Z and so works at any size.
    It is an objective for `method="autodiff"`, and tracks the progress of `ContrastiveDivergence`.

    >>> model, x = PseudoLikelihood(hidden=2), np.array([[0, 1, 1], [1, 0, 0]])
    >>> round(float(model.apply(model.init(jax.random.key(0), x), x).mean()), 1)  # 3 log 2
    2.1
    """

    row_by_row: ClassVar[bool] = True

    def forward(self, params: Params, x: AnyArray, context: Context) -> tuple[PerExample, None]:
        return pseudo_loss(self.energy(params), self.spins(params, x)), None


def pseudo_loss(energy: BoltzmannEnergy, v: jax.Array, units: Any = None) -> PerExample:
    """The negative log pseudo-likelihood or, from some `units` of each row, an estimate of it."""
    if units is None:
        units = jnp.broadcast_to(jnp.arange(energy.visible)[:, None], v.T.shape)
    return jax.nn.softplus(-energy.flip_energy_changes(v, units)).mean(0) * energy.visible


class MeanOutput(Loss):
    """The loss for a model whose output is already each example's loss. It ignores the targets.

    >>> float(MeanOutput().batch_mean(jnp.array([1.0, 3.0]), None))
    2.0
    """

    row_by_row: ClassVar[bool] = True

    def per_example(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return outputs

    def backward(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return jnp.ones_like(outputs)


loss = MeanOutput()
