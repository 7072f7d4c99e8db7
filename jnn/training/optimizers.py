"""Driving Optax's optimisers, some of which need more than a gradient or keep several iterates.

An optimiser is a pair of closures, so its kind is read from the types within its state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from optax import contrib

from jnn.layers.base import Params

type Optimizer = optax.GradientTransformationExtraArgs

_PLATEAU_TRIAL_STEPS = 64


class SlowWeights(NamedTuple):
    """The state of `optax.lookahead`, together with its slow weights."""

    slow: Params
    inner: Any


def is_optimizer(value: object) -> bool:
    return hasattr(value, "init") and hasattr(value, "update")


def with_extra_arguments(optimizer: Any) -> Optimizer:
    if isinstance(optimizer, optax.MultiSteps):  # it forwards extra arguments undeclared
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    return optax.with_extra_args_support(optimizer)


def initial_state(optimizer: Optimizer, params: Params) -> Any:
    pair = optax.LookaheadParams.init_synced(params)
    try:
        shapes = jax.eval_shape(optimizer.init, pair)
    except Exception:  # such as a mask or labels that fit only the parameters themselves
        shapes = None
    if isinstance(shapes, optax.LookaheadState):
        state = SlowWeights(params, optimizer.init(pair))
    else:
        state = optimizer.init(params)
        if _find_states(state, optax.LookaheadState):
            raise ValueError("optax.lookahead must be outermost: lookahead(chain(...), ...)")
    if _find_states(state, contrib.DifferentiallyPrivateAggregateState):
        raise ValueError(
            "optax.contrib.dpsgd and differentially_private_aggregate need a gradient for each "
            "example and batches drawn by Poisson sampling, which fit does not make; write the "
            "loop yourself, with jax.vmap of jnn.value_and_grad"
        )
    return state


def apply_step(
    optimizer: Optimizer,
    state: Any,
    params: Params,
    gradients: Params,
    value: Array,
    value_fn: Callable[[Params], Array],
    grad_fn: Callable[[Params], Params],
) -> tuple[Params, Any]:
    """Returns the parameters and optimiser state after one step. The functions hold the batch."""
    if isinstance(state, SlowWeights):
        pair = optax.LookaheadParams(fast=params, slow=state.slow)
        updates, inner = optimizer.update(gradients, state.inner, pair)
        moved: Any = optax.apply_updates(pair, updates)
        return moved.fast, SlowWeights(moved.slow, inner)
    extras: dict[str, Any] = {"value": value, "grad": gradients, "value_fn": value_fn}
    if _find_states(state, contrib.SAMState):  # it takes no other keyword
        extras = {"grad_fn": lambda params, _: grad_fn(params)}
    elif _find_states(state, (contrib.SophiaState, contrib.HutchinsonState)):
        extras["obj_fn"] = value_fn
    updates, state = optimizer.update(gradients, state, params, **extras)
    return optax.apply_updates(params, updates), state


def params_to_evaluate(state: Any, params: Params) -> Params:
    """Returns the iterate to validate and return, which may not be the one being trained."""
    if isinstance(state, SlowWeights):
        return state.slow
    for sam in _find_states(state, contrib.SAMState):
        if sam.cache is not None:  # between SAM's outer steps, `params` are adversarial
            params = _map_unmasked(
                lambda true, now, s=sam: jnp.where(s.steps_since_sync > 0, true, now),
                sam.cache,
                params,
            )
    for free in _find_states(state, contrib.ScheduleFreeState):
        params = _map_unmasked(
            lambda z, y, s=free: contrib.schedule_free_eval_params(s._replace(z=z), y),
            free.z,
            params,
        )
    return params


def has_separate_eval_params(state: Any) -> bool:
    return bool(_find_states(state, (SlowWeights, contrib.SAMState, contrib.ScheduleFreeState)))


def reduces_on_plateau(state: Any) -> bool:
    return bool(_find_states(state, contrib.ReduceLROnPlateauState))


def plateau_sees_single_batches(optimizer: Optimizer, state: Any, params: Params) -> Array:
    """Whether a `reduce_on_plateau` in the optimiser acts on single losses, without averaging."""

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = step_on_quadratic(optimizer, state, params, params)[1]
        plateaus = _find_states(state, contrib.ReduceLROnPlateauState)
        return state, jnp.array([(p.count > 0, p.best_value < jnp.inf) for p in plateaus])

    averaged, acted = lax.scan(step, state, length=_PLATEAU_TRIAL_STEPS)[1].any(0).T
    return (acted & ~averaged).any()


def step_on_quadratic(
    optimizer: Optimizer, state: Any, params: Params, gradients: Params
) -> tuple[Params, Any]:
    """Takes a step on the dummy objective Σ‖params‖², to probe how an optimiser behaves."""

    def quadratic(params: Params) -> Any:
        return sum((leaf**2).sum() for leaf in jax.tree.leaves(params))

    return apply_step(
        optimizer, state, params, gradients, quadratic(params), quadratic, jax.grad(quadratic)
    )


def _find_states(state: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Returns the nodes of the given types within an optimiser's state."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _map_unmasked(function: Callable[..., Any], own: Any, params: Params) -> Params:
    """Maps over the leaves that a state covers, which under `optax.masked` are not all."""

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    return jax.tree.map(
        lambda kept, now: now if is_masked(kept) else function(kept, now),
        own,
        params,
        is_leaf=is_masked,
    )
