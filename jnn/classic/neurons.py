"""The neurons of McCulloch and Pitts (1943): each fires if its input reaches a threshold."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnn.core.arrays import is_concrete, real_array
from jnn.core.checks import known_true, require_count, require_finite
from jnn.core.devices import matmul
from jnn.core.pytrees import Record, static


class Circuit(Record):
    """Threshold units that all update together: s(t + 1) = [x(t)·W + s(t)·R ≥ θ]."""

    input_weights: jax.Array
    recurrent_weights: jax.Array
    thresholds: jax.Array
    outputs: tuple[int, ...] = static()
    depth: int = static()
    """The steps that a signal takes to cross it."""

    def run(self, inputs: Any, start: Any = None) -> jax.Array:
        """Every unit's state after each step, for inputs of shape (time, ..., inputs)."""
        inputs = self._inputs(inputs)
        shape = (*inputs.shape[1:-1], len(self.thresholds))
        start = _bits("start", 0 if start is None else start)
        return _run(self, inputs, jnp.broadcast_to(start, shape))

    def predict(self, x: Any) -> jax.Array:
        """The outputs, 0 or 1, once the inputs (..., inputs) have been held for `depth` steps."""
        x = self._inputs(x)
        last = self.run(jnp.broadcast_to(x, (self.depth, *x.shape)))[-1]
        return last[..., self.outputs[0] if len(self.outputs) == 1 else np.array(self.outputs)]

    def _inputs(self, x: Any) -> Any:
        x = _bits("inputs", x)
        if x.shape[-1:] != self.input_weights.shape[:1]:
            raise ValueError(
                f"the circuit has {len(self.input_weights)} inputs, not shape {x.shape}"
            )
        return x


def _bits(name: str, x: Any) -> Any:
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
    input_weights: Any,
    recurrent_weights: Any,
    thresholds: Any,
    outputs: Sequence[int] = (-1,),
    depth: int = 1,
) -> Circuit:
    """Units wired in any way, loops included. Row i of a matrix holds the weights out of i.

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


def threshold_unit(weights: Any, threshold: float) -> Circuit:
    """One neuron: 1 if ⟨weights, x⟩ ≥ threshold."""
    return circuit(real_array("weights", weights)[:, None], [[0]], [threshold])


def AND(inputs: int = 2) -> Circuit:
    """Fires if all of its inputs do."""
    return threshold_unit(np.ones(inputs), inputs)


def OR(inputs: int = 2) -> Circuit:
    """Fires if any of its inputs does."""
    return threshold_unit(np.ones(inputs), 1)


def NOT() -> Circuit:
    """Fires if its input does not."""
    return threshold_unit([-1], 0)


def from_truth_table(table: Any) -> Circuit:
    """Two layers that compute any Boolean function: a unit for each true row, and their OR.

    `table` has 2ⁿ rows, in the order 0…00, 0…01 and so on, and may have a column for each output.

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
