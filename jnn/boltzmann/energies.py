"""Restricted and fully visible machines as energy functions of ±1 units: p = exp(−E)/Z."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jnn import hopfield
from jnn.core.devices import matmul
from jnn.core.pytrees import Record
from jnn.hopfield import noise
from jnn.hopfield.engines.loops import decide
from jnn.hopfield.nets.matrix import Matrix

Visible = Float[Array, "batch visible"]
PerExample = Float[Array, " batch"]
Clamp = Bool[Array, "batch visible"] | None

_FACTORS = 8
"""The number of factors that `summed_log_2cosh` multiplies before taking one logarithm."""


class BoltzmannEnergy(Record, ABC):
    """Weights and biases. The same record type also holds their statistics, ⟨ss⟩ and ⟨s⟩."""

    weights: Any
    visible_bias: Any

    @property
    def visible(self) -> int:
        return self.visible_bias.shape[-1]

    @property
    @abstractmethod
    def hidden(self) -> int: ...

    @abstractmethod
    def free_energy(self, v: Visible) -> PerExample:
        """F(v) = −log Σₕ exp(−E(v, h))."""

    @abstractmethod
    def statistics(self, v: Visible, row_weights: PerExample) -> Self:
        """Returns the weighted sum of ⟨−∂E/∂θ⟩ over the rows of `v`, averaging out hidden units."""

    @abstractmethod
    def flip_energy_changes(self, v: Visible, units: Int[Array, "turns batch"]) -> jax.Array:
        """Returns the change in F if unit `units[t, row]` alone flips, of shape (turns, batch)."""

    @abstractmethod
    def gibbs(self, v: Visible, key: jax.Array, sweeps: int, clamp: Clamp = None) -> Visible:
        """The visible units after some sweeps of Gibbs sampling."""

    @abstractmethod
    def change_variables(self, scale: float, shift: float) -> Self:
        """Returns the parameters for units u, where s = scale·u + shift. E shifts by a constant."""

    @abstractmethod
    def all_pairs(self) -> tuple[Any, Any]:
        """Returns the weights and biases of the equivalent Hopfield net, visible units first."""

    def transposed(self) -> Self:
        """Returns the machine with its visible and hidden layers exchanged."""
        raise NotImplementedError


class Restricted(BoltzmannEnergy):
    """An RBM: E = −vᵀWh − aᵀv − bᵀh (Smolensky 1986). Given one layer, the other factorises."""

    hidden_bias: Any

    @property
    def hidden(self) -> int:
        return self.hidden_bias.shape[-1]

    def hidden_fields(self, v: Visible) -> Float[Array, "batch hidden"]:
        return matmul(v, self.weights) + self.hidden_bias[None]

    def free_energy(self, v: Visible) -> PerExample:
        return -matmul(v, self.visible_bias) - summed_log_2cosh(self.hidden_fields(v))

    def statistics(self, v: Visible, row_weights: PerExample) -> Self:
        h = jnp.tanh(self.hidden_fields(v)) * row_weights[:, None]
        return type(self)(matmul(h.T, v).T, matmul(row_weights, v), h.sum(0))

    def flip_energy_changes(self, v: Visible, units: jax.Array) -> jax.Array:
        fields = self.hidden_fields(v)
        before = log_2cosh(fields)

        def of_turn(units: jax.Array) -> PerExample:
            change = -2 * jnp.take_along_axis(v, units[:, None], 1)
            after = log_2cosh(fields + change * jnp.asarray(self.weights)[units])
            return (before - after).sum(1) - change[:, 0] * jnp.asarray(self.visible_bias)[units]

        return (
            of_turn(units[0])[None] if len(units) == 1 else lax.map(jax.checkpoint(of_turn), units)
        )

    def gibbs(self, v: Visible, key: jax.Array, sweeps: int, clamp: Clamp = None) -> Visible:
        seed = noise.seed_of(key, "Gibbs sampling")

        def sweep(number: Any, v: Visible) -> Visible:
            h = draw_spins(self.hidden_fields(v), seed, 2 * number)
            new = draw_spins(self.transposed().hidden_fields(h), seed, 2 * number + 1)
            return (new if clamp is None else jnp.where(clamp, v, new)).astype(v.dtype)

        return sweep(0, v) if sweeps == 1 else lax.fori_loop(0, sweeps, sweep, v)

    def collapsed_sweep(
        self, v: Visible, seed: noise.Words, turn: Any, betas: Float[Array, " visible"]
    ) -> tuple[Visible, Float[Array, "visible batch"]]:
        """Collapsed Gibbs sampling: updates each visible unit in turn under exp(−βF(v)).

        With the hidden units summed out, one unit costs as much as a whole sweep of `gibbs`, but
        the chain crosses far higher barriers. Each unit's update has its own β. Returns the new
        states, and F before each update.
        """

        def update(carry: tuple, unit: tuple) -> tuple[tuple, tuple]:
            (fields, summed, linear), (own, w, bias, threshold, beta) = carry, unit
            flipped = summed_log_2cosh(fields - 2 * own[:, None] * w[None])
            flips = beta * (summed - flipped + 2 * own * bias) < threshold
            change = -2 * own * flips
            fields = fields + change[:, None] * w[None]
            after = fields, jnp.where(flips, flipped, summed), linear + change * bias
            return after, (own + change, -summed - linear)

        fields, thresholds = (
            self.hidden_fields(v),
            noise.logistic(random_words(seed, turn, v.shape)),
        )
        start = fields, summed_log_2cosh(fields), matmul(v, self.visible_bias)
        units = v.T, self.weights, self.visible_bias, thresholds.T, betas
        _, (columns, free_energies) = lax.scan(update, start, units)
        return columns.T, free_energies

    def change_variables(self, scale: float, shift: float) -> Self:
        w, a, b = self.weights, self.visible_bias, self.hidden_bias
        return type(self)(
            scale**2 * w, scale * (a + shift * w.sum(1)), scale * (b + shift * w.sum(0))
        )

    def all_pairs(self) -> tuple[Any, Any]:
        xp = self.weights.__array_namespace__()
        upper = xp.pad(self.weights, ((0, self.hidden), (self.visible, 0)))
        return upper + upper.T, xp.concatenate([self.visible_bias, self.hidden_bias])

    def transposed(self) -> Self:
        return type(self)(self.weights.T, self.hidden_bias, self.visible_bias)


class FullyVisible(BoltzmannEnergy):
    """E = −½vᵀwv − aᵀv: a Hopfield net at a temperature of 1."""

    @property
    def hidden(self) -> int:
        return 0

    def free_energy(self, v: Visible) -> PerExample:
        return -(v * (0.5 * matmul(v, self.weights) + self.visible_bias[None])).sum(1)

    def statistics(self, v: Visible, row_weights: PerExample) -> Self:
        return type(self)(0.5 * matmul(v.T, v * row_weights[:, None]), matmul(row_weights, v))

    def flip_energy_changes(self, v: Visible, units: jax.Array) -> jax.Array:
        costs = 2 * v * (matmul(v, self.weights) + self.visible_bias[None])
        return jnp.take_along_axis(costs.T, units, 0)

    def gibbs(self, v: Visible, key: jax.Array, sweeps: int, clamp: Clamp = None) -> Visible:
        # `from_weights` would check and split the matrix again at every step of training.
        w, bias = (a.astype(np.float32)[None] for a in (self.weights, self.visible_bias))
        couplings = Matrix(self.visible, bias, np.ones((), np.float32), w)
        net = hopfield.Net(couplings, None, (self.visible,), None)
        chains = hopfield.sample(net, v, key=key, temperature=1.0, sweeps=sweeps, clamp=clamp)
        return chains.states.astype(v.dtype)

    def change_variables(self, scale: float, shift: float) -> Self:
        w = self.weights
        return type(self)(scale**2 * w, scale * (self.visible_bias + shift * w.sum(1)))

    def all_pairs(self) -> tuple[Any, Any]:
        return self.weights, self.visible_bias


def log_2cosh(fields: jax.Array) -> jax.Array:
    """log Σ exp(h·s) over s = ±1."""
    return jnp.logaddexp(fields, -fields)


def summed_log_2cosh(fields: Float[Array, "batch units"]) -> PerExample:
    """Σ log 2cosh h = Σ|h| + log Π(1 + exp(−2|h|)). On a CPU, logarithms take most of the time."""
    grouped = fields.shape[1] // _FACTORS * _FACTORS
    if grouped < _FACTORS**2:
        return log_2cosh(fields).sum(1)
    sizes = jnp.split(abs(fields[:, :grouped]), _FACTORS, 1)
    product = math.prod(1 + jnp.exp(-2 * size) for size in sizes)
    return (sum(sizes) + jnp.log(product)).sum(1) + log_2cosh(fields[:, grouped:]).sum(1)


def random_words(seed: noise.Words, turn: Any, shape: tuple[int, ...]) -> noise.Words:
    """The Hopfield engines' noise, which XLA makes several times faster than Threefry's."""
    rows, units = (jnp.arange(count, dtype=np.uint32) for count in shape)
    return noise.random_words(seed, jnp.asarray(turn).astype(np.uint32)[None], rows, units)


def draw_spins(fields: jax.Array, seed: noise.Words, turn: Any) -> jax.Array:
    """Samples independent ±1 units with local fields h: P(+1) = 1/(1 + exp(−2h))."""
    thresholds = 0.5 * noise.logistic(random_words(seed, turn, fields.shape))
    return decide(fields, fields, thresholds, None).astype(fields.dtype)


def as_spins(x: Any, dtype: Any) -> Visible:
    """Converts 0/1 or ±1 examples to flat ±1 rows. Any other value becomes NaN."""
    x = jnp.reshape(x, (len(x), math.prod(x.shape[1:])))
    if x.dtype == bool:
        return 2 * x.astype(dtype) - 1
    x = x.astype(dtype)
    return jnp.select([x == 1, (x == 0) | (x == -1)], [1, -1], np.nan).astype(dtype)
