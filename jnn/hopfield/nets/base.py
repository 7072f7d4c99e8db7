"""The interfaces of a net: an energy and, for ±1 units, the local field of a unit."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray
from jnn.core.devices import matmul, on_host
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record, static
from jnn.core.tags import Fields
from jnn.hopfield.bits import Rows
from jnn.hopfield.exact import pair_sum
from jnn.hopfield.states import Shape, as_rows, clamp_rows, require_spins
from jnn.hopfield.types import Clamp, MatrixLike, NanFlag, Scalar

Rule = str | Callable[..., MatrixLike | tuple[MatrixLike, ArrayLike]]
"""The name of a learning rule, or a function from patterns to `w` or to `(w, bias)`."""
States = Float[Array, "... units"]
Units = Int[Array, " block"]

_NO_WEIGHTS = "only graded nets and nets of ±1 units have weights and biases"


class Energy(Record, ABC):
    """An energy function of flat states with any batch axes. This is all that an engine sees."""

    nan_flag: NanFlag = dataclasses.field(default=None, kw_only=True)
    """For a net that was made under `jit` or `vmap`: NaN if its input was invalid, or else 0."""
    is_directed = False
    """Whether the weights may be asymmetric, so that the energy is not a Lyapunov function."""

    @classmethod
    def migrate(cls, fields: Fields) -> Fields:
        if "defect" in fields:
            fields["nan_flag"] = fields.pop("defect")
        return fields

    @property
    def energy_scale(self) -> Scalar:
        """The positive factor by which `scaled_energy` exceeds the energy."""
        return 1

    @property
    def has_energy(self) -> bool:
        """Whether the dynamics has a Lyapunov function. If not, results give NaN for the energy."""
        return not self.is_directed

    @property
    @abstractmethod
    def sweep_cost(self) -> int:
        """The approximate number of multiplications in one sweep of one state."""

    @abstractmethod
    def scaled_energy(self, states: States) -> Float[Array, "... 2"]:
        """The energy times `energy_scale`, as two float32 terms that sum to it with 48 bits."""

    @abstractmethod
    def is_state(self, states: States) -> Bool[Array, "..."]:
        """Whether each row holds only values that the units can take."""

    def is_unchanged(self, old: States, new: States) -> Bool[Array, "..."]:
        """The test for convergence.

        Args:
            old: The states before a sweep, of shape (chains, N).
            new: The states after it.

        Returns:
            For each chain, whether it is at a fixed point.
        """
        return (old == new).all(-1)

    def weights(self) -> Float[Array, "units units"]:
        """The weight matrix; see `hopfield.weights`."""
        raise TypeError(_NO_WEIGHTS)

    def biases(self) -> Float[Array, " units"]:
        """The bias of each unit; see `hopfield.biases`."""
        raise TypeError(_NO_WEIGHTS)

    def pad_patterns(self, count: int) -> Self:
        """The same net in arrays padded to `count` patterns, so that loads share a compilation."""
        return self


class Block(NamedTuple):
    """The indices of some units, and the parameters that their local fields need."""

    units: Units
    data: PyTree


class Couplings(Energy):
    """An energy of ±1 units, whose local fields are hᵢ = (E(sᵢ = −1) − E(sᵢ = +1))/2.

    Fields come from a *summary* of the state, such as its overlaps with the patterns, which is
    cheaper to update after a flip than to compute again. By default it is the state itself.
    """

    size: int = static()

    @property
    def field_scale(self) -> Scalar:
        """The positive factor by which `local_fields` exceed the true ones."""
        return 1

    @property
    def summary_size(self) -> int:
        return self.size

    @property
    def sweep_cost(self) -> int:
        return self.size * (self.summary_size + 32)

    @property
    def groups(self) -> Int[Array, "groups width"] | None:
        """The colour classes of the graph, if known: rows of units with no weights among them.

        Every unit appears once. Rows are padded with indices from N up.
        """
        return None

    def summarize(self, states: States) -> jax.Array:
        """The summary of each state, from which local fields are computed."""
        return states

    def block(self, units: Units) -> Block:
        """Gathers the parameters of `units`. Indices from N up are padding, and never change."""
        return Block(units, None)

    @abstractmethod
    def local_fields(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        """The scaled local fields of a block, whose states are `own`. Shape (..., block)."""

    def updated(self, block: Block, summary: jax.Array, change: jax.Array) -> jax.Array:
        """The summary after `change`, of 0 and ±2, is added to the block's units."""
        return summary.at[..., block.units].add(change, mode="drop", unique_indices=True)

    @abstractmethod
    def energy_terms(self, states: States) -> Float[Array, "... terms"]:
        """Terms whose sum is the scaled energy."""

    def scaled_energy(self, states: States) -> jax.Array:
        return pair_sum(self.energy_terms(states))

    def is_state(self, states: States) -> jax.Array:
        return (abs(states) == 1).all(-1)

    def weights(self) -> Float[Array, "units units"]:
        raise ValueError("this net couples more than pairs of units, so it has no weights")

    def biases(self) -> Float[Array, " units"]:
        return jnp.zeros(self.size, jnp.float32)


class Pairwise(Couplings):
    """E = −½ sᵀws − biasᵀs. Fields are linear in the state, so a block's are a matrix product."""

    @property
    def largest_block(self) -> int:
        """The largest block whose flips can be added to a field without rounding."""
        return self.size

    @abstractmethod
    def weighted_sums(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        """Σⱼ wᵢⱼsⱼ, split into parts that each sum exactly. Shape (..., parts, block)."""

    @abstractmethod
    def weights_within(self, block: Block) -> Float[Array, "parts block block"]:
        """The weights inside a block. Entry (j, i) leads from unit j to unit i."""

    def sums_within(self, change: jax.Array, weights: jax.Array) -> jax.Array:
        """The change of the block's `weighted_sums` when `change` is added to its states."""
        return jnp.stack([matmul(change, part) for part in weights], -2)

    def with_biases(self, block: Block, sums: jax.Array) -> jax.Array:
        """The local fields, from the block's `weighted_sums`."""
        return sums.sum(-2)

    def local_fields(self, block: Block, summary: jax.Array, own: jax.Array) -> jax.Array:
        return self.with_biases(block, self.weighted_sums(block, summary, own))


class AnyNet:
    """The interface that the dynamics use, for ±1 and for real-valued units."""

    updates: ClassVar[tuple[str, ...]]
    """The update orders that it can run, the default first."""
    is_binary: ClassVar[bool]
    max_sweeps: ClassVar[int] = 100
    """The default limit on the sweeps of `recall`."""
    shape: Shape
    """The shape of one state."""

    if TYPE_CHECKING:  # a field of `Net`, and a property of the others

        @property
        def couplings(self) -> Energy: ...

    @property
    def size(self) -> int:
        """N, the number of units."""
        return math.prod(self.shape)

    def flat_states(
        self, name: str, states: ArrayLike, clamp: ArrayLike | None = None
    ) -> tuple[AnyArray, Clamp, Shape]:
        """Checks the shape of some states and of their clamp, and flattens both.

        Args:
            name: The argument's name, for errors.
            states: States of shape (*batch, *shape).
            clamp: A boolean mask that broadcasts to that shape.

        Returns:
            float32 states of shape (rows, N), the clamp in that shape or None, and the batch shape.
        """
        rows, batch = as_rows(name, states, self.shape)
        return rows, None if clamp is None else clamp_rows(clamp, batch, self.shape), batch

    def require_states(self, name: str, rows: AnyArray, batch: Shape) -> None:
        """Raises an error at the first value that a unit cannot take, unless the states are traced.

        Args:
            name: The argument's name, for errors.
            rows: The states, from `flat_states`.
            batch: Their batch shape.
        """
        require_spins(name, rows.reshape(batch + self.shape))


class RealValued(AnyNet, Energy):
    """A net whose units are real numbers. It supplies whole sweeps in place of local fields."""

    is_binary = False

    @property
    def couplings(self) -> Self:
        """What the engines run, which for real-valued units is the net itself."""
        return self

    @abstractmethod
    def update(self, states: States, clamp: Clamp) -> tuple[jax.Array, jax.Array]:
        """One differentiable sweep in the default order, as `retrieve` makes it.

        Args:
            states: States of shape (chains, N).
            clamp: True for the units that stay fixed, or None.

        Returns:
            The new states, and the energy of the old ones.
        """

    def sweep(self, states: States, order: Units | None, clamp: Clamp) -> jax.Array:
        """One sweep of `recall`.

        Args:
            states: States of shape (chains, N).
            order: The order of asynchronous updates, or None for a synchronous update.
            clamp: True for the units that stay fixed, or None.

        Returns:
            The new states.
        """
        return self.update(states, clamp)[0]

    def add_patterns(self, patterns: ArrayLike) -> Self:
        """The same net with more stored patterns; see `hopfield.add`."""
        raise ValueError("this net was not made from patterns, and has no rule to add them by")


class Net(AnyNet, Record):
    """A net of ±1 units, from `store`, `dense`, `from_weights`, `from_energy` or `lattice`.

    It is an immutable pytree, so it passes through `jit` and `vmap`, and can be saved.

    Attributes:
        couplings: The energy function and its parameters, in the form that the engines run. Use
            `hopfield.weights` and `hopfield.biases` to read them.
        packed_patterns: The stored patterns at one bit a unit, of shape (P, ⌈N/32⌉), or None.
        shape: The shape of one state.
        rule: The learning rule, or None if the net cannot learn more patterns.
        options: The keyword arguments that were passed to the learning rule, as pairs.

    >>> from jnn.hopfield import store
    >>> net = store([[[1, -1, 1], [1, 1, -1]]])
    >>> net.shape, net.size, net.rule
    ((2, 3), 6, 'hebb')
    """

    updates = ("sequential", "random", "synchronous")
    is_binary = True

    couplings: Couplings
    packed_patterns: Rows | None
    shape: Shape = static()
    rule: Rule | None = static()
    options: tuple[tuple[str, object], ...] = static(default=())

    def pad_patterns(self, count: int) -> "Net":
        """The same net in arrays padded to `count` patterns, so that loads share a compilation."""
        return Net(self.couplings.pad_patterns(count), None, self.shape, None)

    def __repr__(self) -> str:
        if self.packed_patterns is None or self.rule is None:
            origin = getattr(self.couplings, "function", None)
            kind = "directed weights" if self.couplings.is_directed else "weights"
            return f"Net(shape={self.shape}, from {'an energy' if origin else kind})"
        rule = getattr(self.rule, "__name__", self.rule)
        options = "".join(f", {name}={value}" for name, value in self.options)
        count = self.packed_patterns.shape[-2]
        return f"Net(shape={self.shape}, patterns={count}, rule={rule}{options})"


def require_net(net: object) -> None:
    if not isinstance(net, AnyNet):
        raise TypeError(
            f"net must be a Hopfield net, not {type(net).__name__}; "
            "make one with hopfield.store(patterns), from_weights(w), from_max_cut(graph), "
            "from_qubo(q) or a Boltzmann machine's to_net()"
        )


def require_binary(net: AnyNet, purpose: str) -> Net:
    require_net(net)
    if not isinstance(net, Net):
        kind = type(net).__name__.lower()
        raise TypeError(f"{purpose} is for nets of ±1 units, and a {kind} net's are real numbers")
    return net


def require_energy(net: AnyNet, purpose: str) -> None:
    if net.couplings.is_directed:
        raise ValueError(
            f"{purpose} needs an energy, and a directed net has none; "
            "for one that has, use from_weights((w + w.T) / 2) with a zero diagonal"
        )
    if not net.couplings.has_energy:
        raise ValueError(f"this net has no energy, as its updates need not descend any: {net}")


def stored_patterns(net: Net, purpose: str) -> Rows:
    if net.packed_patterns is None:
        raise ValueError(f"this net was not made from patterns, and has none to {purpose}")
    return on_host(net.packed_patterns)


def weights(net: AnyNet) -> Float[Array, "units units"]:
    """The weight matrix w of E = −½ sᵀws − biasᵀs. Most nets build it only for this call.

    Args:
        net: From `store`, `from_weights`, `from_qubo`, `from_max_cut` or `graded`.

    Returns:
        float32 of shape (N, N). It is symmetric unless the net is directed, and its diagonal is
        zero unless the net is directed or graded.

    >>> from jnn.hopfield import store
    >>> (3 * weights(store([[-1, 1, -1], [1, -1, 1]]))).tolist()
    [[0.0, -2.0, 2.0], [-2.0, 0.0, -2.0], [2.0, -2.0, 0.0]]
    """
    require_net(net)
    require_memory(8 * net.size**2, "the N×N weights", "recall and energy work without them")
    return propagate_nan(_weights(net.couplings), net.couplings.nan_flag)


@jax.jit
def _weights(couplings: Energy) -> jax.Array:
    return couplings.weights()


def biases(net: AnyNet) -> Float[Array, " units"]:
    """The biases, or external fields, of E = −½ sᵀws − biasᵀs.

    Args:
        net: As for `weights`.

    Returns:
        float32 of shape (N,).

    >>> from jnn.hopfield import from_weights
    >>> biases(from_weights([[0, 1], [1, 0]], [0.5, -2])).tolist()
    [0.5, -2.0]
    """
    require_net(net)
    _weights.eval_shape(net.couplings)  # refuses a net that has none
    return propagate_nan(net.couplings.biases(), net.couplings.nan_flag)


def propagate_nan[T: (jax.Array, AnyArray)](values: T, nan_flag: NanFlag) -> T:
    return values if nan_flag is None else values + nan_flag


def zero_diagonal(matrix: jax.Array) -> jax.Array:
    return jnp.fill_diagonal(matrix, 0, inplace=False)
