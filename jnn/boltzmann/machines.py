"""`BoltzmannMachine`: likelihoods, log Z, features and samples of a trained machine."""

import math
import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jnn import hopfield
from jnn.boltzmann import enumeration, importance_sampling
from jnn.boltzmann.energies import BoltzmannEnergy, FullyVisible, Restricted, as_spins
from jnn.boltzmann.importance_sampling import LogPartition
from jnn.boltzmann.likelihoods import MachineLayer, pseudo_loss
from jnn.boltzmann.units import UNITS, units_of
from jnn.core.arrays import AnyArray, ColumnNames, real_array
from jnn.core.checks import (
    as_key,
    host_or_traced,
    known_true,
    require_choice,
    require_count,
    require_finite,
)
from jnn.core.devices import on_device
from jnn.core.loops import map_tiles
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record, static
from jnn.hopfield.dynamics.sample import require_sweeps
from jnn.hopfield.nets.base import Net
from jnn.hopfield.states import Shape, batch_shape, clamp_rows
from jnn.layers.base import Layer, Params
from jnn.layers.parameters import require_params

_ROWS_AT_ONCE = 1024


class BoltzmannMachine(Record):
    """p(v) = Σₕ exp(−E(v, h))/Z, from `train` or `from_weights`. An immutable pytree.

    A restricted machine has E = −vᵀWh − aᵀv − bᵀh, and a fully visible one E = −½vᵀWv − aᵀv.
    Weights, biases, energies, log Z and samples all refer to its own `units`, in both layers.
    Examples may be 0/1 or ±1, of shape (*batch, *shape).

    >>> machine, x = from_weights(np.zeros((3, 2))), np.array([[0, 1, 1]])
    >>> machine.transform(x).tolist(), round(float(jnp.exp(machine.log_partition())))
    ([[0.5, 0.5]], 32)
    """

    spins: BoltzmannEnergy
    """The energy function of the same distribution, written for ±1 units."""
    base_bias: Float[Array, " visible"]
    """The biases of the independent ±1 units from which annealing starts."""
    shape: Shape = static()
    """The shape of one example."""
    units: str = static()
    """`"binary"` for 0/1, or `"spin"` for ±1."""
    history: dict[str, np.ndarray] | None = None
    """The loss by epoch, as in `Run.history`, if the machine came from `train`."""
    columns: ColumnNames = static(default=None)
    """The column names, if it was trained on a DataFrame."""
    best_epoch: int | None = static(default=None)
    """With `patience`, the epoch that the weights are from, counted from 1."""

    def __repr__(self) -> str:
        return f"BoltzmannMachine(shape={self.shape}, hidden={self.hidden}, units={self.units!r})"

    @property
    def hidden(self) -> int:
        """The number of hidden units; 0 for a fully visible machine."""
        return self.spins.hidden

    @property
    def epochs(self) -> int:
        """The number of epochs in `history`."""
        return len(self.history["loss"]) if self.history else 0

    @property
    def weights(self) -> Float[Array, "visible _"]:
        """W, of shape (visible, hidden), or (visible, visible) for a fully visible machine."""
        return self._in_own_units().weights

    @property
    def visible_bias(self) -> Float[Array, " visible"]:
        """The visible biases a, of shape (visible,)."""
        return self._in_own_units().visible_bias

    @property
    def hidden_bias(self) -> Float[Array, " hidden"]:
        """The hidden biases b, of shape (hidden,)."""
        return getattr(self._in_own_units(), "hidden_bias", jnp.zeros(0))

    @property
    def is_enumerable(self) -> bool:
        """Whether one layer has few enough states for log Z and samples to be exact."""
        return enumeration.can_enumerate(self.spins.visible, self.hidden)

    def log_likelihood(
        self,
        x: ArrayLike,
        *,
        key: Array | None = None,
        log_z: ArrayLike | LogPartition | None = None,
    ) -> Float[Array, "..."]:
        """log p(v) = −F(v) − log Z for each example, in nats.

        Args:
            x: The examples, of shape (*batch, *shape).
            key: A PRNG key for estimating log Z. An enumerable machine does not need one.
            log_z: The result of `log_partition` or `estimate_log_partition`, to reuse it.

        Returns:
            An array of shape (*batch,). It is exact if the machine `is_enumerable`.

        >>> machine = from_weights(np.zeros((3, 2)))
        >>> round(float(jnp.exp(machine.log_likelihood([0, 1, 1]))), 4)
        0.125
        """
        free_energy = self.free_energy(x)
        if log_z is None and (key is None or self.is_enumerable):
            fix = "pass key= to estimate it, or log_z= from estimate_log_partition"
            enumeration.require_enumerable(self.spins.visible, self.hidden, fix)
            log_z = self.log_partition()
        elif log_z is None:
            log_z = self.estimate_log_partition(key=as_key(key, "log_likelihood"))
            if known_true(log_z.error == np.inf):
                warnings.warn(
                    f"these likelihoods may be far too high, as they rest on {log_z}; pass log_z= "
                    "from estimate_log_partition with more chains and sweeps",
                    RuntimeWarning,
                    stacklevel=2,
                )
        elif key is not None:
            raise ValueError("key is for estimating log Z; give either it or log_z")
        value = log_z.value if isinstance(log_z, LogPartition) else real_array("log_z", log_z)
        if value.ndim:
            raise ValueError(f"log_z must be one number, not of shape {value.shape}")
        require_finite("log_z", value)
        return -free_energy - value

    def log_pseudo_likelihood(self, x: ArrayLike) -> Float[Array, "..."]:
        """Returns Σᵢ log p(vᵢ | the other visible units), of shape (*batch,). Exact at any size."""
        rows, batch = self._rows(x)
        return -_by_tiles(pseudo_loss, self.spins, rows).reshape(batch)

    def free_energy(self, x: ArrayLike) -> Float[Array, "..."]:
        """Returns F(v) = −log Σₕ exp(−E(v, h)), of shape (*batch,). Likely examples have low F."""
        rows, batch = self._rows(x)
        found = _by_tiles(type(self.spins).free_energy, self.spins, rows)
        return found.reshape(batch) - self._energy_offset()

    def transform(self, x: ArrayLike) -> Float[Array, "... hidden"]:
        """Returns the learned features P(hidden unit is on | x), of shape (*batch, hidden)."""
        if not self.hidden:
            raise ValueError("a fully visible machine has no hidden units; train with hidden=16")
        rows, batch = self._rows(x)
        return _by_tiles(_hidden_probabilities, self.spins, rows).reshape(*batch, self.hidden)

    def log_partition(self) -> Float[Array, ""]:
        """Returns the exact log Z, by summing over all states of the smaller layer."""
        fix = "use estimate_log_partition(key=...)"
        enumeration.require_enumerable(self.spins.visible, self.hidden, fix)
        return _log_partition(self.spins) + self._energy_offset()

    def estimate_log_partition(
        self, *, key: Array, chains: int = 128, sweeps: int = 5000
    ) -> LogPartition:
        """log Z with an error bar, by annealed importance sampling (Neal 2001), at any size.

        Args:
            key: A PRNG key.
            chains: The number of annealing runs. The error falls as its square root.
            sweeps: The number of intermediate distributions, each with one Gibbs sweep.

        Returns:
            The `value` and its standard `error`, which is infinite if the run was too short.
        """
        key = as_key(key, "estimate_log_partition")
        require_count("chains", chains, least=2)
        self._require_memory(chains, sweeps)
        offset = self._energy_offset()
        return importance_sampling.estimate(self.spins, self.base_bias, offset, key, chains, sweeps)

    def sample(self, count: int, *, key: Array, sweeps: int | None = None) -> Float[Array, "..."]:
        """Draws independent samples of the visible units.

        Args:
            count: The number of samples.
            key: A PRNG key.
            sweeps: If given, each sample is approximate: the end of a Gibbs chain annealed for
                this many sweeps. The default is exact if the machine `is_enumerable`, else 1,000.

        Returns:
            A float32 array of shape (count, *shape), in the machine's units.
        """
        key = as_key(key, "sample")
        require_count("count", count)
        length = 1000 if sweeps is None else sweeps
        self._require_memory(count, length)
        if sweeps is None and self.is_enumerable:
            return self._states(_exact_samples(self.spins, key, count), (count,))
        found = importance_sampling.anneal_parameters(
            self.spins, self.base_bias, key, count, length
        )
        return self._states(found[0], (count,))

    def gibbs(
        self, x: ArrayLike, *, key: Array, sweeps: int = 1, clamp: ArrayLike | None = None
    ) -> Float[Array, "..."]:
        """Runs a Gibbs chain from each example. One sweep gives a reconstruction.

        Args:
            x: The initial visible states, of shape (*batch, *shape).
            key: A PRNG key.
            sweeps: The number of sweeps. Each samples the hidden units, then the visible ones.
            clamp: A mask that is True for the units to hold fixed, as in inpainting.

        Returns:
            The last visible states, in the machine's units and the shape of `x`.
        """
        key, (rows, batch) = as_key(key, "gibbs"), self._rows(x)
        self._require_memory(len(rows), 1)
        require_sweeps(sweeps, least=1)
        clamp = None if clamp is None else clamp_rows(clamp, batch, self.shape)
        return self._states(_gibbs(self.spins, rows, key, sweeps, clamp), batch)

    def to_net(self) -> Net:
        """Returns the Hopfield net of ±1 units that has the same distribution at temperature 1.

        For a restricted machine its states are flat: the visible units, then the hidden ones.
        """
        size = self.spins.visible + self.hidden
        require_memory(36 * size**2, f"a net of {size:,} units", "use the machine's own gibbs")
        _, leaves = host_or_traced(*jax.tree.leaves(self.spins))
        w, bias = type(self.spins)(*leaves).all_pairs()
        return hopfield.from_weights(w, bias, None if self.hidden else self.shape)

    def _in_own_units(self) -> BoltzmannEnergy:
        return self.spins if self.units == "spin" else _change_variables(self.spins, 2, -1)

    def _energy_offset(self) -> Any:
        """Returns the constant by which the ±1 energy exceeds the energy in the machine's units."""
        if self.units == "spin":
            return 0.0
        xp, (w, *biases) = host_or_traced(*jax.tree.leaves(self.spins))
        total = partial(xp.sum, dtype=float)
        return sum(map(total, biases)) - total(w) * (1 if self.hidden else 0.5)

    def _rows(self, x: Any) -> tuple[AnyArray, Shape]:
        x = real_array("x", x, self.columns)
        if x.shape[x.ndim - len(self.shape) :] != self.shape:
            wanted = ", ".join(map(str, self.shape))
            raise ValueError(f"x must have shape (..., {wanted}), not {x.shape}; reshape it")
        units_of("x", x)
        rows = x.reshape(-1, self.spins.visible)
        return rows > 0 if isinstance(x, np.ndarray) else rows, batch_shape("x", x, self.shape)

    def _states(self, spins: Array, batch: Shape) -> Array:
        return (spins if self.units == "spin" else (spins + 1) / 2).reshape(batch + self.shape)

    def _require_memory(self, chains: int, sweeps: int) -> None:
        require_count("sweeps", sweeps)
        needed = 24 * chains * (self.spins.visible + self.hidden) + 64 * sweeps
        require_memory(needed, f"{chains:,} chains of {sweeps:,} sweeps", "ask for fewer at a time")


def from_weights(
    w: ArrayLike,
    visible_bias: ArrayLike | None = None,
    hidden_bias: ArrayLike | None = None,
    *,
    units: str = "binary",
    restricted: bool = True,
    shape: Shape | None = None,
) -> BoltzmannMachine:
    """The machine with E = −vᵀWh − aᵀv − bᵀh or, if it is not restricted, E = −½vᵀWv − aᵀv.

    Args:
        w: W, of shape (visible, hidden), which is scikit-learn's `components_.T`. If the machine
            is not restricted, W is square and symmetric, with a zero diagonal.
        visible_bias: a, of shape (visible,). The default is zeros.
        hidden_bias: b, of shape (hidden,). The default is zeros.
        units: `"binary"` if these parameters were written for 0/1 units, or `"spin"` for ±1.
        restricted: Whether `w` joins visible to hidden units, and not visible ones to each other.
        shape: The shape of one example. The default is (visible,).

    Returns:
        The machine.

    >>> from_weights(np.ones((6, 2)), shape=(2, 3))
    BoltzmannMachine(shape=(2, 3), hidden=2, units='binary')
    """
    require_choice("units", units, UNITS)
    require_choice("restricted", restricted, (True, False))
    w = real_array("w", w)
    if w.ndim != 2 or not w.size:
        raise ValueError(f"w must be a matrix with a row for each visible unit, not {w.shape}")
    require_finite("w", w)
    shape = (len(w),) if shape is None else tuple(shape)
    if math.prod(shape) != len(w) or min(shape, default=1) < 1:
        raise ValueError(f"shape {shape} must hold the {len(w)} visible units of w")
    visible_bias = _bias("visible_bias", visible_bias, len(w))
    energy: BoltzmannEnergy
    if restricted:
        energy = Restricted(w, visible_bias, _bias("hidden_bias", hidden_bias, w.shape[1]))
    elif hidden_bias is not None:
        raise ValueError("a machine that is not restricted has no hidden units, so no hidden_bias")
    else:
        energy = FullyVisible(hopfield.weights(hopfield.from_weights(w)), visible_bias)
    spins = (
        _change_variables(energy, 1, 0) if units == "spin" else _change_variables(energy, 0.5, 0.5)
    )
    return BoltzmannMachine(spins, spins.visible_bias, shape, units)


def from_params(model: Layer, params: Params, *, units: str = "binary") -> BoltzmannMachine:
    """Builds a machine from the parameters that `jnn.fit` or `jnn.sweep` trained.

    Args:
        model: A `Likelihood` or a `PseudoLikelihood`.
        params: Its parameters, such as `run.params`.
        units: `"binary"` for 0/1 or `"spin"` for ±1, for the machine's weights and samples.

    Returns:
        The machine.

    >>> from jnn import boltzmann
    >>> model = boltzmann.Likelihood(hidden=2)
    >>> from_params(model, model.init(jax.random.key(0), np.eye(3)))
    BoltzmannMachine(shape=(3,), hidden=2, units='binary')
    """
    if not isinstance(model, MachineLayer):
        raise TypeError(f"model must be a Likelihood or a PseudoLikelihood, not {model!r}")
    require_choice("units", units, UNITS)
    require_params(model, params, np.zeros((1, *np.shape(params.get("mean", ()))), bool))
    energy, base = _energy_and_base(model, params)
    return BoltzmannMachine(energy, base, params["mean"].shape, units)


def _bias(name: str, bias: Any, size: int) -> AnyArray:
    bias = real_array(name, np.zeros(size) if bias is None else bias)
    if bias.shape != (size,):
        raise ValueError(f"{name} must have shape ({size},), one for each unit, not {bias.shape}")
    require_finite(name, bias)
    return bias


def _change_variables(energy: BoltzmannEnergy, scale: float, shift: float) -> BoltzmannEnergy:
    """Works in NumPy's float64 where it can, since each bias absorbs a sum of many weights."""
    _, leaves = host_or_traced(*jax.tree.leaves(energy))
    found = type(energy)(*(leaf.astype(float) for leaf in leaves)).change_variables(scale, shift)
    return on_device(found)


@partial(jax.jit, static_argnums=0)
def _by_tiles(function: Any, energy: BoltzmannEnergy, rows: Array) -> Array:
    def of_tile(rows: Array) -> Array:
        return function(energy, as_spins(rows, energy.weights.dtype))

    return map_tiles(of_tile, rows, _ROWS_AT_ONCE)


def _hidden_probabilities(energy: Restricted, v: Array) -> Array:
    return jax.nn.sigmoid(2 * energy.hidden_fields(v))


@partial(jax.jit, static_argnums=3)
def _gibbs(energy: BoltzmannEnergy, rows: Array, key: Array, sweeps: int, clamp: Any) -> Array:
    v = as_spins(rows, energy.weights.dtype)
    return energy.gibbs(v, key, sweeps, clamp) + 0 * v.sum(1, keepdims=True)  # NaN spreads


@jax.jit
def _energy_and_base(model: MachineLayer, params: Params) -> tuple[BoltzmannEnergy, Array]:
    return model.energy(params), jnp.arctanh(params["mean"]).ravel()


_log_partition = jax.jit(enumeration.log_partition)
_exact_samples = jax.jit(enumeration.exact_samples, static_argnums=2)
