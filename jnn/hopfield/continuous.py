"""Modern Hopfield nets, whose patterns and states are real numbers (Ramsauer et al. 2021)."""

import dataclasses
import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.core.checks import (
    host_or_traced,
    known_true,
    real_array,
    require_choice,
    require_count,
    require_finite,
    require_positive,
)
from jnn.core.devices import Tuning, aligned, matmul, tuning_for
from jnn.core.pytrees import Record, static
from jnn.core.sharding import flattened, outside_the_current_mesh, over_rows
from jnn.hopfield.bits import ceil_div
from jnn.hopfield.softmax_update import Cues, unit_rows, update
from jnn.hopfield.states import Shape, batch_shape, checked_patterns, clamp_rows
from jnn.hopfield.tiles import even_tile, over_tiles

SIMILARITIES = ("euclidean", "dot", "cosine")
_STILL = 1e-5
"""A state has settled when an update moves it by less than this share of its size."""
_SAMPLE = 2048


class Modern(Record):
    """A modern Hopfield net, as `modern` makes it. An immutable pytree."""

    patterns: Float[Array, "patterns units"]
    origin: Float[Array, " units"]
    """From where distances are expanded into products, so that they do not cancel."""
    beta: Float[Array, ""]
    shape: Shape = static()
    similarity: str = static()
    count: Any = None
    """If given, the patterns after so many only fill the room."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return (
            f"Modern(shape={self.shape}, patterns={self.patterns.shape[-2]}, "
            f"beta={self.beta}, similarity={self.similarity})"
        )

    def energy(self, states: Any) -> jax.Array:
        return self._each(_energy, "states", states, None, None, None)

    def settle(self, cues: Any, clamp: Any, max_sweeps: Any, mesh: Any) -> tuple[jax.Array, ...]:
        """The fields of a `Recall`."""
        return self._each(_settle, "cues", cues, clamp, max_sweeps, mesh)

    def with_room(self, patterns: int) -> Self:
        filled = np.pad(self.patterns, ((0, patterns - len(self.patterns)), (0, 0)))
        return dataclasses.replace(self, patterns=filled, count=np.int32(len(self.patterns)))

    def _each(
        self, job: Any, name: str, states: Any, clamp: Any, limit: Any, mesh: Any, *options: Any
    ) -> Any:
        """`job` for checked states, with its results in their shape."""
        states = real_array(name, states)
        batch = batch_shape(name, states, self.shape)
        rows = states.reshape(-1, self.size).astype(np.float32)
        if clamp is not None:
            clamp = clamp_rows(clamp, batch, self.shape)
            xp, (rows, clamp) = host_or_traced(rows, clamp)
            rows = xp.where(clamp | xp.isfinite(rows), rows, 0)  # NaN may mark what is unknown
        require_finite(name, rows.reshape(states.shape))
        tuning = tuning_for(self, rows)
        threads = max(1, min(tuning.threads, len(rows) // 16, len(rows) * self.patterns.size >> 22))
        found = over_rows(
            _in_tiles, (self, limit), Cues(rows, clamp), (job, tuning, *options), threads, mesh
        )
        return jax.tree.map(lambda a: a.reshape(batch + self.shape * (a.ndim - 1)), found)


def modern(patterns: Any, beta: Any = None, similarity: str = "euclidean") -> Modern:
    """A net that updates ξ ← Σ softmax(β · similarity(x, ξ)) x over its patterns x.

    Each update lowers the energy, where lse(β, ·) = log Σ exp(β ·)/β:

    - `"euclidean"`: the similarity is −½‖x − ξ‖², and E = −lse(β, similarity).
    - `"dot"`: ⟨x, ξ⟩, which makes the update attention; E = ½‖ξ‖² − lse(β, similarity). Long
      patterns capture the cues of short ones.
    - `"cosine"`: E = −lse(β, similarity). Directions and lengths are averaged apart.

    By default β is large enough to keep the closest patterns apart.

    >>> from jnn.hopfield import recall
    >>> net = modern([[0.0, 1.0, 2.0], [4.0, 4.0, 0.5]])
    >>> recall(net, [4, 0, 0], clamp=[True, False, False]).states.tolist()
    [4.0, 4.0, 0.5]
    """
    require_choice("similarity", similarity, SIMILARITIES)
    patterns = checked_patterns(patterns)
    require_finite("patterns", patterns)
    rows = patterns.reshape(len(patterns), -1)
    rows = rows if rows.dtype == np.float32 else rows.astype(np.float32)
    if known_true(max(rows.max(), -rows.min()) > 1e15 if isinstance(rows, np.ndarray) else False):
        raise ValueError("patterns beyond 1e15 overflow float32 when squared; scale them down")
    xp, (some,) = host_or_traced(rows[:: ceil_div(len(rows), _SAMPLE)])
    some = some if xp is np else lax.stop_gradient(some)
    if beta is None:
        beta = _separating_beta(
            xp, unit_rows(xp, some) if similarity == "cosine" else some, len(rows)
        )
    require_positive("beta", beta)
    origin = some.mean(0) * (similarity == "euclidean")
    own = jax.device_put(aligned(rows, copy=True))
    return Modern(
        own, jnp.asarray(origin), jnp.asarray(beta, jnp.float32), patterns.shape[1:], similarity
    )


@outside_the_current_mesh
def retrieve(
    net: Modern, cues: Any, steps: int = 1, clamp: Any = None, *, mesh: Any = None
) -> jax.Array:
    """The states after exactly `steps` updates of a modern net.

    Unlike `recall`, it can be differentiated: for the cues, the patterns and β.
    """
    if not isinstance(net, Modern):
        raise TypeError("retrieve is for a net from hopfield.modern; for others, use recall")
    require_count("steps", steps, least=0)
    return net._each(_steps, "cues", cues, clamp, None, flattened(mesh), steps)


def _separating_beta(xp: Any, some: Any, count: int) -> Any:
    """At which all other patterns weigh under e⁻¹⁶, even at a quarter of the least distance²."""
    some = some - some.mean(0, keepdims=True)
    squares = (some**2).sum(1)
    both = squares[:, None] + squares[None]
    distances = both - 2 * (some @ some.T if xp is np else matmul(some, some.T))
    least = xp.where(distances > 1e-5 * both, distances, np.inf).min()  # repeats do not count
    return 8 * (math.log(count) + 16) / xp.where(least < np.inf, least, 1)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _in_tiles(shared: Any, cues: Cues, job: Any, tuning: Tuning, steps: Any = None) -> Any:
    net, limit = shared
    tile = even_tile(len(cues.states), 2 * tuning.tile_cues)
    limit = limit if steps is None else steps
    return over_tiles(lambda cues: job(net, cues, limit, tuning), cues, tile)


def _steps(net: Modern, cues: Cues, steps: int, tuning: Tuning) -> jax.Array:
    def step(states: jax.Array, _: None) -> tuple[jax.Array, None]:
        return update(net, cues._replace(states=states), tuning)[0], None

    return lax.scan(step, cues.states, length=steps)[0]


def _energy(net: Modern, cues: Cues, _: None, tuning: Tuning) -> jax.Array:
    return update(net, Cues(cues.states, None), tuning)[1]


def _settle(net: Modern, cues: Cues, max_sweeps: Any, tuning: Tuning) -> tuple[jax.Array, ...]:
    net, cues = lax.stop_gradient((net, cues))

    def step(loop: tuple) -> tuple:
        states, sweeps, converged, done = loop
        new, _ = update(net, cues._replace(states=states), tuning)
        size = abs(new - net.origin[None]).max(1) + 0.01 * abs(new).max(1)
        still = abs(new - states).max(1) <= _STILL * size
        return (
            jnp.where(converged[:, None], states, new),
            sweeps + ~converged,
            converged | still,
            done + 1,
        )

    no = jnp.zeros(len(cues.states), bool)
    start = cues.states, no.astype(jnp.int32), no, 0
    states, sweeps, converged, _ = lax.while_loop(
        lambda s: ~s[2].all() & (s[3] < max_sweeps), step, start
    )
    return states, _energy(net, Cues(states, None), None, tuning), sweeps, converged, no
