"""Which engine runs a net, and running it: on the host, on a device or over a mesh."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jnn.core.checks import is_concrete, require_choice
from jnn.core.devices import ACCELERATOR, Tuning, tuning_for
from jnn.core.sharding import map_rows
from jnn.hopfield.engines import blocked, replica_exchange, scan
from jnn.hopfield.engines.plans import Chains, EngineResult, Plan
from jnn.hopfield.engines.simd import engine as simd
from jnn.hopfield.nets.base import AnyNet, Couplings, Energy, require_net

ENGINES = ("simd", "blocked", "scan")
"""From the fastest on a CPU to the most general."""


class EngineChoice(NamedTuple):
    """The result of `choose_engine`.

    Attributes:
        name: `"simd"`, `"blocked"` or `"scan"`.
        reason: Why that engine is used.

    >>> from jnn.hopfield import store
    >>> choose_engine(store([[1, -1]]), "scan")
    EngineChoice(name='scan', reason='it was asked for')
    """

    name: str
    reason: str


def choose_engine(net: AnyNet, engine: str = "auto") -> EngineChoice:
    """The engine that `recall`, `sample`, `temper` and `anneal` use for a net, and why.

    Args:
        net: Any net.
        engine: `"auto"`, or the name of one, which is refused if it cannot serve the net.

    Returns:
        An `EngineChoice`, with the engine's `name` and the `reason` for it.

    >>> from jnn.hopfield import modern
    >>> choose_engine(modern([[0.0, 1.0], [2.0, 3.0]]))
    EngineChoice(name='blocked', reason='no other engine serves this kind of net')
    """
    require_net(net)
    return _choose(net.couplings, engine, tuning_for(net).runs_on_host)


def _choose(net: Energy, engine: str, on_cpu: bool) -> EngineChoice:
    able = {"simd": simd.serves, "blocked": blocked.serves, "scan": scan.serves}
    if engine == "auto" and on_cpu and simd.serves(net):
        return EngineChoice("simd", "on a CPU it is the fastest, and no new size compiles")
    require_choice("engine", engine, ("auto", *ENGINES))
    names = [name for name in ENGINES if able[name](net)]
    if engine != "auto":
        if engine not in names:
            raise ValueError(
                f"the {engine} engine cannot serve a net of the kind {type(net).__name__}; "
                f"use {' or '.join(map(repr, names))}"
            )
        return EngineChoice(engine, "it was asked for")
    if len(names) == 1:
        return EngineChoice(names[0], "no other engine serves this kind of net")
    if on_cpu:
        return EngineChoice("blocked", "simd has no kernel for this kind of net")
    return EngineChoice("blocked", "an accelerator is fastest at matrix products")


def advance(
    net: Energy, plan: Plan, chains: Chains, engine: str = "auto", mesh: Mesh | None = None
) -> EngineResult:
    """Runs the chains to each of the plan's stops. On a CPU, plain calls give NumPy arrays."""
    tuning = tuning_for(net, chains.states)
    on_cpu = tuning.runs_on_host if mesh is None else mesh.devices.flat[0].platform == "cpu"
    name, concrete = _choose(net, engine, on_cpu).name, is_concrete(net, plan, chains)
    if net.nan_flag is not None:
        chains = chains._replace(states=chains.states + net.nan_flag)
    if not len(chains.states):
        return jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), simd.result_shapes(plan, chains))
    if name == "simd" and concrete and mesh is None and simd.serves(net):
        return simd.advance(net, plan, chains)
    if name == "simd" and not on_cpu:
        raise ValueError(
            "the simd engine runs on the host, which code for an accelerator cannot call; use "
            'engine="auto", or call it outside jit and vmap and without mesh='
        )
    if mesh is not None:
        plan = dataclasses.replace(plan, whole_batch=len(chains.states))
    if not concrete:
        net, plan, chains = jax.lax.stop_gradient((net, plan, chains))
    may_be_exported = engine == "auto" and name == "simd"
    options, cost = (name, may_be_exported, tuning), net.sweep_cost * plan.rungs
    if plan.beta_gaps is None:
        return map_rows(_advance, (net, plan), chains, options, mesh, cost)
    rows = replica_exchange.by_ladder(chains, plan.rungs)
    return replica_exchange.by_chain(
        map_rows(_advance_ladders, (net, plan), rows, options, mesh, cost)
    )


@partial(jax.jit, static_argnums=(2, 3, 4))
def _advance_ladders(shared: tuple[Couplings, Plan], rows: Chains, *options: Any) -> EngineResult:
    """Each row is a whole ladder, so that none is split between devices or threads."""
    return replica_exchange.by_ladder(
        _advance(shared, replica_exchange.by_chain(rows), *options), shared[1].rungs
    )


@partial(jax.jit, static_argnums=(2, 3, 4))
def _advance(
    shared: tuple[Couplings, Plan], chains: Chains, name: str, may_be_exported: bool, tuning: Tuning
) -> EngineResult:
    net, plan = shared
    if name == "scan":
        return scan.advance(net, plan, chains)
    if name == "blocked":
        return _blocked(net, plan, chains, tuning)
    # Traced code does not know where it will run: it may be exported for an accelerator.
    elsewhere = partial(_blocked, tuning=ACCELERATOR) if may_be_exported else None
    return simd.advance_traced(net, plan, chains, elsewhere)


def _blocked(net: Energy, plan: Plan, chains: Chains, tuning: Tuning) -> EngineResult:
    if plan.beta_gaps is not None:  # a tile must not end within a ladder
        tuning = dataclasses.replace(tuning, tile_chains=len(chains.states))
    return blocked.advance(net, plan, chains, tuning)
