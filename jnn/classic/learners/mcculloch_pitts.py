"""The neurons of McCulloch and Pitts (1943): each fires if its input reaches a threshold."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray, is_concrete, real_array
from jnn.core.checks import known_true, require_count, require_finite
from jnn.core.devices import matmul
from jnn.core.pytrees import Record, static


class Circuit(Record):
    """A network of McCulloch–Pitts neurons, which update synchronously.

        s(t + 1) = [x(t) · W + s(t) · R ≥ θ]

    Build one with `circuit`, `threshold_unit` or `from_truth_table`.

    >>> AND(3).input_weights.ravel().tolist(), AND(3).thresholds.tolist()
    ([1.0, 1.0, 1.0], [3.0])
    """

    input_weights: Float[jax.Array, "inputs units"]
    """W, the weights from the inputs to the units."""
    recurrent_weights: Float[jax.Array, "units units"]
    """R. Entry (i, j) is the weight from unit i to unit j."""
    thresholds: Float[jax.Array, " units"]
    """θ, the input at which each unit fires."""
    outputs: tuple[int, ...] = static()
    """The indices of the units that `predict` returns."""
    depth: int = static()
    """The number of steps that a signal takes from the inputs to the outputs."""

    def run(
        self, inputs: ArrayLike, start: ArrayLike | None = None
    ) -> Int[jax.Array, "time *batch units"]:
        """Runs the circuit on a sequence of inputs, one step for each.

        Args:
            inputs: 0 or 1, of shape (time, ..., inputs).
            start: The initial state: 0 or 1, broadcast to (..., units). By default all 0.

        Returns:
            The state of every unit after each step, of shape (time, ..., units).

        >>> AND().run([[1, 1], [1, 0]]).tolist()
        [[1], [0]]
        """
        inputs = self._checked_inputs(inputs)
        shape = (*inputs.shape[1:-1], len(self.thresholds))
        start = _checked_bits("start", 0 if start is None else start)
        return _run(self, inputs, jnp.broadcast_to(start, shape))

    def predict(self, x: ArrayLike) -> Int[jax.Array, "..."]:
        """Holds the inputs constant for `depth` steps, and reads the output units.

        Args:
            x: 0 or 1, of shape (..., inputs).

        Returns:
            0 or 1, of shape (...) for one output unit, and otherwise (..., outputs).

        >>> AND().predict([[1, 1], [1, 0]]).tolist()
        [1, 0]
        """
        x = self._checked_inputs(x)
        last = self.run(jnp.broadcast_to(x, (self.depth, *x.shape)))[-1]
        return last[..., self.outputs[0] if len(self.outputs) == 1 else np.array(self.outputs)]

    def _checked_inputs(self, x: ArrayLike) -> AnyArray:
        x = _checked_bits("inputs", x)
        if x.shape[-1:] != self.input_weights.shape[:1]:
            raise ValueError(
                f"the circuit has {len(self.input_weights)} inputs, not shape {x.shape}"
            )
        return x


def _checked_bits(name: str, x: ArrayLike) -> AnyArray:
    x = real_array(name, x)
    if known_true(((x != 0) & (x != 1)).any()):
        raise ValueError(f"a McCulloch–Pitts neuron's {name} must be 0 or 1")
    return x


@jax.jit
def _run(net: Circuit, inputs: jax.Array, start: jax.Array) -> jax.Array:
    def step(state: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        drive = matmul(x, net.input_weights) + matmul(state, net.recurrent_weights)
        state = (drive >= jnp.broadcast_to(net.thresholds, drive.shape)).astype(jnp.int32)
        return state, state

    return jax.lax.scan(step, start.astype(jnp.int32), inputs)[1]


def circuit(
    input_weights: ArrayLike,
    recurrent_weights: ArrayLike,
    thresholds: ArrayLike,
    outputs: Sequence[int] = (-1,),
    depth: int = 1,
) -> Circuit:
    """Builds a network of threshold units (McCulloch and Pitts 1943), which may have loops.

        s(t + 1) = [x(t) · W + s(t) · R ≥ θ]

    Args:
        input_weights: W, of shape (inputs, units).
        recurrent_weights: R, of shape (units, units). Row i holds the weights out of unit i.
        thresholds: θ, of shape (units,).
        outputs: The indices of the units that `predict` returns. By default the last.
        depth: The number of steps that `predict` runs before it reads them.

    Returns:
        The `Circuit`.

    A latch, which its first input sets and its second resets:

    >>> latch = circuit([[1], [-2]], [[1]], [1])
    >>> latch.run([[0, 0], [1, 0], [0, 0], [0, 1], [0, 0]]).ravel().tolist()
    [0, 1, 1, 0, 0]
    """
    require_count("depth", depth)
    named = {
        "input_weights": input_weights,
        "recurrent_weights": recurrent_weights,
        "thresholds": thresholds,
    }
    w, r, theta = arrays = [jnp.asarray(real_array(*pair), jnp.float32) for pair in named.items()]
    for name, array in zip(named, arrays, strict=True):
        require_finite(name, array)
    if w.ndim != 2 or r.shape != (w.shape[1],) * 2 or theta.shape != w.shape[1:]:
        raise ValueError(
            "the shapes must be (inputs, units), (units, units) and (units,), "
            f"not {w.shape}, {r.shape} and {theta.shape}"
        )
    if is_concrete(w, r) and np.abs(np.vstack([w, r])).sum(0).max(initial=0) >= 2**24:
        raise ValueError("a unit's weights must sum to less than 2²⁴, which float32 adds exactly")
    if not len(outputs) or not all(-len(theta) <= unit < len(theta) for unit in outputs):
        raise ValueError(f"outputs must list some of the {len(theta)} units, not {outputs}")
    return Circuit(w, r, theta, tuple(map(int, outputs)), depth)


def threshold_unit(weights: ArrayLike, threshold: float) -> Circuit:
    """Builds one McCulloch–Pitts neuron, which outputs 1 if ⟨weights, x⟩ ≥ threshold.

    Args:
        weights: The weight of each input, of shape (inputs,).
        threshold: The weighted sum at which the neuron fires.

    Returns:
        A `Circuit` of one unit.

    >>> majority = threshold_unit([1, 1, 1], 2)
    >>> majority.predict([[1, 0, 1], [0, 0, 1]]).tolist()
    [1, 0]
    """
    return circuit(real_array("weights", weights)[:, None], [[0]], [threshold])


def AND(inputs: int = 2) -> Circuit:
    """Builds a neuron that fires if all of its inputs are 1.

    Args:
        inputs: The number of inputs.

    Returns:
        A `Circuit` of one unit.

    >>> AND().predict([[0, 0], [0, 1], [1, 1]]).tolist()
    [0, 0, 1]
    """
    return threshold_unit(np.ones(inputs), inputs)


def OR(inputs: int = 2) -> Circuit:
    """Builds a neuron that fires if any of its inputs is 1.

    Args:
        inputs: The number of inputs.

    Returns:
        A `Circuit` of one unit.

    >>> OR().predict([[0, 0], [0, 1], [1, 1]]).tolist()
    [0, 1, 1]
    """
    return threshold_unit(np.ones(inputs), 1)


def NOT() -> Circuit:
    """Builds a neuron that fires if its one input is 0.

    Returns:
        A `Circuit` of one unit.

    >>> NOT().predict([[0], [1]]).tolist()
    [1, 0]
    """
    return threshold_unit([-1], 0)


def from_truth_table(table: ArrayLike) -> Circuit:
    """Builds a two-layer circuit for any Boolean function, from its disjunctive normal form.

    Each true row of the table gets a hidden unit, and each output is an OR of hidden units.

    Args:
        table: 0 or 1, of shape (2ⁿ,) or (2ⁿ, outputs), for n ≤ 12 inputs. The rows are in binary
            order of the inputs: 0…00, 0…01 and so on.

    Returns:
        A `Circuit` of depth 2.

    >>> from_truth_table([0, 1, 1, 0]).predict([[0, 1], [1, 1]]).tolist()
    [1, 0]
    """
    table = np.asarray(real_array("table", table))
    bits = len(table).bit_length() - 1 if table.ndim in (1, 2) else 0
    if not 1 <= bits <= 12 or len(table) != 2**bits or not np.isin(table, (0, 1)).all():
        raise ValueError(
            f"table must hold 0 and 1 in 2, 4, 8, … 4,096 rows, not shape {table.shape}"
        )
    table = table.reshape(len(table), -1)
    (true,) = table.any(1).nonzero()
    rows = true[:, None] >> np.arange(bits)[::-1] & 1
    hidden, outputs = len(true), table.shape[1]
    return circuit(
        np.pad(2 * rows.T - 1, ((0, 0), (0, outputs))),
        np.pad(table[true], ((0, outputs), (hidden, 0))),
        np.concatenate([rows.sum(1), np.ones(outputs)]),
        outputs=range(hidden, hidden + outputs),
        depth=2,
    )
