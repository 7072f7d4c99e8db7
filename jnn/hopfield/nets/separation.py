"""Separations other than softmax: from a state's scores to the weight of each pattern.

The weights are the gradient of a convex potential Φ of the scores, as softmax is of log-sum-exp.
An update is then a step of the concave-convex procedure on E = −Φ(β · similarity)/β, and so never
raises it (Martins, Niculae and McNamee 2023; Santos et al. 2024).
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jnn.core.checks import known_true
from jnn.core.devices import matmul, tuning_for
from jnn.core.loops import map_tiles
from jnn.hopfield.nets.similarity import Queries, Scores, length, unit_rows
from jnn.hopfield.types import Clamp

if TYPE_CHECKING:
    from jnn.hopfield.nets.modern import Modern

Separation = Callable[[Float[Array, " patterns"]], jax.Array]

_NEWTON_STEPS = 64


def entmax(scores: Scores, alpha: float) -> tuple[Scores, Float[Array, " states"]]:
    """For each row z, the distribution p with the greatest Φ = p·z + (1 − Σpᵅ)/(α(α − 1)), and Φ.

    It is pᵢ = [(α − 1)zᵢ − τ]₊^(1/(α − 1)), for the τ that makes it add up to 1 (Peters, Niculae
    and Martins 2019). α = 2 is sparsemax, and α → 1 softmax.
    """
    power, top = 1 / (alpha - 1), lax.stop_gradient(scores.max(1, keepdims=True))
    levels = jnp.maximum((scores - top) / power + 1, 0)  # now τ lies in [0, 1), and needs no sort

    def above(levels: Scores, threshold: jax.Array) -> tuple[Scores, Scores]:
        """[levels − τ]₊ to the power, and to one less."""
        is_above = levels > threshold
        gaps = jnp.where(is_above, levels - threshold, 1)
        exponent = round(power - 1) if power.is_integer() else power - 1
        slopes = jnp.where(is_above, gaps**exponent, 0)
        return slopes * gaps, slopes

    def newton(levels: Scores, threshold: jax.Array) -> jax.Array:
        # The norm of [levels − τ]₊ is convex and nearly linear in τ, so steps never overshoot.
        total, slope = (part.sum(1, keepdims=True) for part in above(levels, threshold))
        return threshold + (total - total ** (1 - 1 / power)) / slope

    def step(loop: tuple) -> tuple:
        new = newton(lax.stop_gradient(levels), loop[0])
        return new, (new - loop[0] > 1e-6).any(), loop[2] + 1

    start = jnp.zeros_like(top), True, 0
    threshold = lax.while_loop(lambda loop: loop[1] & (loop[2] < _NEWTON_STEPS), step, start)[0]
    threshold = newton(levels, threshold)  # one more step gives τ its derivative
    weights = above(levels, threshold)[0]
    weights /= weights.sum(1, keepdims=True)
    # With pᵅ = p·(level − τ) and z = top + (level − 1)/(α − 1), Φ needs no further power.
    mean_level = (weights * levels).sum(1)
    entropy = (1 - mean_level + threshold[:, 0]) * power / alpha
    return weights, top[:, 0] + (mean_level - 1) * power + entropy


def is_potential(function: Separation, count: int) -> bool:
    """Whether the function returns one number, and not a weight for each pattern."""
    result = jax.eval_shape(function, jax.ShapeDtypeStruct((count,), np.float32))
    if getattr(result, "shape", None) not in ((), (count,)):
        raise ValueError(
            f"separation must take the {count} scores of one state to {count} weights, or to one "
            f"number whose gradient they are, not to {result}"
        )
    return result.shape == ()


def require_separation(function: Separation, count: int) -> None:
    """Spot-checks that a potential is convex, and that its gradient is a distribution."""
    if not is_potential(function, count):
        return
    probes = np.random.default_rng(0).normal(0, 2, (2, count)).astype(np.float32)
    weights = _weights_from(jax.tree_util.Partial(function), probes)
    if known_true(~((weights >= -1e-5).all() & (abs(weights.sum(1) - 1) < 1e-3).all())):
        raise ValueError(
            "the gradient of a separation's potential must be weights that are not negative and "
            "add up to 1, as that of jax.nn.logsumexp is; or return the weights themselves"
        )
    if known_true(((weights[0] - weights[1]) * (probes[0] - probes[1])).sum() < -1e-4):
        raise ValueError("a separation's potential must be convex, or the energy could rise")


@jax.jit
def _weights_from(potential: Separation, scores: Scores) -> Scores:
    return jax.vmap(jax.grad(potential))(scores)


def separated_update(net: "Modern", states: jax.Array, clamp: Clamp) -> tuple[jax.Array, jax.Array]:
    """A `Modern` net's next states, and the energy of the given ones.

    A separation needs all the scores of a state together, so it takes a few states at a time.
    """
    tile = max(32, 8 * tuning_for().tile_floats // len(net.patterns))
    if len(states) <= tile:
        return _update(net, (states, clamp))
    of_tile = jax.checkpoint(partial(_update, net), prevent_cse=False)  # keeps no scores
    return map_tiles(of_tile, (states, clamp), tile)


def _update(net: "Modern", tile: tuple[jax.Array, Clamp]) -> tuple[jax.Array, jax.Array]:
    states, clamp = tile
    queries = Queries(net, states, clamp)
    squares, own = queries.squares(net.patterns), queries.state_energy()
    scores = queries.scores(net.patterns, squares)
    if callable(net.separation):
        # A user's function sees the whole similarity, since it may not ignore a shift.
        offset = 0 * own if net.similarity == "dot" else -own
        weights, potential = _apply_separation(
            net.separation, net.beta * (scores + offset[:, None])
        )
        energy = own + offset - potential / net.beta
    else:
        if net.count is not None:
            scores = jnp.where(jnp.arange(len(net.patterns))[None] < net.count, scores, -1e38)
        top = lax.stop_gradient(scores.max(1))  # taken out before a large β can overflow
        assert net.alpha is not None  # only softmax has none
        weights, potential = entmax(net.beta * (scores - top[:, None]), net.alpha)
        energy = own - top - potential / net.beta
    if queries.averages_norms:
        lengths = length(jnp, squares)
        direction = unit_rows(jnp, matmul(weights / lengths, net.patterns))
        return direction * (weights * lengths).sum(1, keepdims=True), energy
    new = matmul(weights, net.patterns)
    return new if clamp is None else jnp.where(clamp, states, new), energy


def _apply_separation(function: Separation, scores: Scores) -> tuple[Scores, jax.Array]:
    """The weights, and the potential, which is NaN if the function does not give it."""
    with jax.default_matmul_precision("highest"):
        if is_potential(function, scores.shape[1]):
            potential, weights = jax.vmap(jax.value_and_grad(function))(scores)
        else:
            potential, weights = jnp.full(len(scores), np.nan), jax.vmap(function)(scores)
    return weights.astype(jnp.float32), potential.astype(jnp.float32)
