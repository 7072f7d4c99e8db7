"""Sequential minimal optimisation (SMO; Platt 1998) of the dual of a two-class SVM.

With βᵢ = yᵢαᵢ, it maximises yᵀβ − ½βᵀKβ subject to Σβ = 0, with each βᵢ between 0 and yᵢcᵢ.
The gradient is the residual y − Kβ. Each round selects a working set of the rows that most violate
the KKT conditions, computes their rows of K, and optimises them in pairs, which it chooses as Fan,
Chen and Lin (2005) do. Memory is linear in the number of rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jnn.classic.kernels import Kernel
from jnn.core.arrays import AnyArray, namespace
from jnn.core.devices import matmul

_NEW_ROWS_PER_ROUND = 128
"""A working set is this many new rows plus the last round's, which prevents zigzagging."""
MAX_FULL_KERNEL_ROWS = 1024
"""Up to this many rows, the whole kernel matrix is computed once."""


class Solution(NamedTuple):
    """The solution of one two-class problem."""

    coefficients: AnyArray
    """β: the decision function is Σ βᵢ k(xᵢ, x) + bias."""
    bias: AnyArray
    converged: Any


class Box(NamedTuple):
    """The lower and upper bound on each β, in NumPy or JAX."""

    lowest: AnyArray
    highest: AnyArray

    @classmethod
    def of(cls, signs: AnyArray, costs: AnyArray) -> "Box":
        xp, far = namespace(signs, costs), signs * costs
        return cls(xp.minimum(far, 0), xp.maximum(far, 0))

    def sides(self, beta: AnyArray, residual: AnyArray) -> tuple[Array, Array]:
        """Returns the residuals where β can rise, else −∞, and where it can fall, else +∞."""
        xp = namespace(beta)
        rising = xp.where(beta < self.highest, residual, -xp.inf)
        return rising, xp.where(beta > self.lowest, residual, xp.inf)

    def violation(self, beta: AnyArray, residual: AnyArray) -> Array:
        """Returns the largest KKT violation, which is at most 0 at the optimum."""
        rising, falling = self.sides(beta, residual)
        return rising.max() - falling.min()

    def solution(self, beta: AnyArray, residual: AnyArray, tolerance: float) -> Solution:
        """The bias is the free rows' mean residual or, with none, the middle of its range."""
        xp, (rising, falling) = namespace(beta), self.sides(beta, residual)
        least, most = rising.max(), falling.min()
        free = rising == falling
        count = xp.count_nonzero(free).astype(residual.dtype)
        bias = xp.where(
            count > 0, (residual * free).sum() / xp.maximum(count, 1), (least + most) / 2
        )
        return Solution(beta, bias, least - most <= tolerance)


@jax.jit
def solve_dual(
    x: Array, signs: Array, costs: Array, kernel: Kernel, tolerance: float, max_rounds: int
) -> Solution:
    """Solves for rows `x` with labels `signs` of ±1. Rows of cost 0 are padding."""
    box = Box.of(signs, costs)
    solve = _with_full_kernel if len(x) <= MAX_FULL_KERNEL_ROWS else _with_working_sets
    beta, residual = solve(x, signs, box, kernel, tolerance, max_rounds)
    return box.solution(beta, residual, tolerance)


def _with_full_kernel(
    x: Array, signs: Array, box: Box, kernel: Kernel, tolerance: float, max_rounds: int
) -> tuple[Array, Array]:
    k = kernel(x, x).astype(x.dtype)

    def one_round(beta: Array, residual: Array, done: Array) -> tuple:
        moved = _optimise_pairs(k, box, beta, residual, tolerance)
        return moved, residual - matmul(moved - beta, k), done + 1

    return _until_optimal(one_round, (0 * signs, signs, 0), box, tolerance, max_rounds)


def _with_working_sets(
    x: Array, signs: Array, box: Box, kernel: Kernel, tolerance: float, max_rounds: int
) -> tuple[Array, Array]:
    fresh, is_linear = _NEW_ROWS_PER_ROUND, kernel.kind == "linear"

    def one_round(beta: Array, residual: Array, old: Array, old_rows: Any, done: Array) -> tuple:
        rising, falling = box.sides(beta, residual)
        unused = jnp.ones(len(x), bool).at[old].set(done == 0)
        priority = jnp.where(unused[None], jnp.stack([rising, -falling]), -jnp.inf)
        new = lax.top_k(priority.astype(jnp.float32), fresh // 2)[1].ravel()
        chosen = jnp.concatenate([new, old])
        # Freeze duplicate rows, and the placeholders for old rows in the first round.
        repeats = jnp.tril(chosen[:, None] == chosen[None], -1).any(1)
        frozen = repeats | ((done == 0) & (jnp.arange(2 * fresh) >= fresh))
        own = Box(*(jnp.where(frozen, beta[chosen], side[chosen]) for side in box))
        # With a linear kernel, the weights give every residual, and no rows of K are needed.
        if is_linear:
            new_rows, block = None, kernel(x[chosen], x[chosen])
        else:
            new_rows = kernel(x[new], x).astype(x.dtype)
            block = jnp.concatenate([new_rows[:, chosen], old_rows[:, chosen]])
        moved = _optimise_pairs(block, own, beta[chosen], residual[chosen], tolerance)
        change = moved - beta[chosen]
        if new_rows is None:
            residual -= matmul(x, matmul(change, x[chosen]))
        else:
            residual -= matmul(change[:fresh], new_rows) + matmul(change[fresh:], old_rows)
        beta = beta.at[jnp.where(frozen, len(x), chosen)].set(moved, mode="drop")
        return beta, residual, new, new_rows, done + 1

    no_rows = None if is_linear else jnp.zeros((fresh, len(x)), x.dtype)
    start = 0 * signs, signs, jnp.zeros(fresh, jnp.int32), no_rows, 0
    return _until_optimal(one_round, start, box, tolerance, max_rounds)


def _until_optimal(
    one_round: Callable[..., tuple], start: tuple, box: Box, tolerance: float, max_rounds: int
) -> tuple[Array, Array]:
    """Repeats `one_round` on the state (β, residual, ..., rounds done). Returns the first two."""

    def should_continue(loop: tuple) -> Array:
        return (box.violation(*loop[:2]) > tolerance) & (loop[-1] < max_rounds)

    return lax.while_loop(should_continue, lambda loop: one_round(*loop), start)[:2]


def _optimise_pairs(k: AnyArray, box: Box, beta: Array, residual: Array, tolerance: float) -> Array:
    """Takes SMO steps on a working set with kernel matrix `k`, until its violation falls 10×."""
    target = jnp.maximum(tolerance / 2, 0.1 * box.violation(beta, residual))
    diagonal = jnp.diag(k)

    def step(loop: tuple) -> tuple:
        beta, residual, _, taken = loop
        rising, falling = box.sides(beta, residual)
        i = rising.argmax()
        slope = jnp.maximum(rising[i] - falling, 0)
        curvature = jnp.maximum(diagonal[i] + diagonal - 2 * k[i], 1e-12)
        j = (slope**2 / curvature).argmax()  # the partner that gains most
        room = box.highest[i] - beta[i], beta[j] - box.lowest[j]
        move = jnp.minimum(slope[j] / curvature[j], jnp.minimum(*room))
        # A row that reaches its bound must land on it exactly.
        up = jnp.where(move == room[0], box.highest[i], beta[i] + move)
        down = jnp.where(move == room[1], box.lowest[j], beta[j] - move)
        beta = jnp.where(move > 0, beta.at[i].set(up).at[j].set(down), beta)
        return beta, residual - move * (k[i] - k[j]), slope.max() > target, taken + 1

    start = (beta, residual, True, 0)
    return lax.while_loop(lambda s: s[2] & (s[3] < 20 * len(beta)), step, start)[0]
