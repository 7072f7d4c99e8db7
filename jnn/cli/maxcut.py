"""`jnn maxcut`: Max-Cut by simulated annealing."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

import jnn
from jnn.cli.options import AsJson, Out, Seed

_RESTARTS_PER_CALL = 64


def maxcut(
    file: Annotated[Path, typer.Argument(help="A G-set, DIMACS or Matrix Market graph.")],
    restarts: Annotated[
        int, typer.Option(min=1, max=10**6, help="Independent annealing runs.")
    ] = 64,
    sweeps: Annotated[int, typer.Option(min=1, max=10**8, help="Sweeps in each run.")] = 1000,
    target: Annotated[
        float | None, typer.Option(help="Report the sweeps needed to reach this cut weight.")
    ] = None,
    seed: Seed = 0,
    out: Out = Path("results/maxcut"),
    as_json: AsJson = False,
) -> None:
    """Search for the maximum cut of a weighted graph by simulated annealing."""
    import jax
    import numpy as np

    from jnn.cli.results import Results
    from jnn.core.progress import progress_bar

    if target is not None and not math.isfinite(target):
        raise ValueError(f"--target must be the weight of a cut, not {target}")
    graph = jnn.data.read_graph(file)
    net = jnn.hopfield.from_max_cut(graph)
    results = Results(out, "maxcut", ["sides.csv", "maxcut.png"], [file])
    runs, together = [], min(restarts, _RESTARTS_PER_CALL)
    with progress_bar("restart", restarts) as show:
        for done in range(0, restarts, together):
            key = jax.random.fold_in(jax.random.key(seed), done)
            run = jnn.hopfield.anneal(net, key=key, restarts=together, sweeps=sweeps)
            runs.append(jax.device_get((run.states, run.history)))
            show(min(restarts, done + together), f"cut {-run.energy.min():,g}")
    states, history = (np.concatenate(parts)[:restarts] for parts in zip(*runs, strict=True))
    # From the graph itself, in float64, so that large weights keep every digit.
    cuts = np.array([(state > 0) @ graph @ (state < 0) for state in states])
    sides = (states[cuts.argmax()] > 0).astype(int)

    rows = np.column_stack([np.arange(1, len(sides) + 1), sides])
    with results.writing() as draft:
        np.savetxt(draft / "sides.csv", rows, "%d", ",", header="node,side", comments="")
        jnn.plot.annealing(run.checked, -history, cuts, "cut").savefig(draft / "maxcut.png")
    best, edges = cuts.max(), (graph.nnz + np.count_nonzero(graph.diagonal())) // 2
    needed = None
    if target is not None:
        # Sums of real weights differ in their last digits.
        needed = jnn.hopfield.time_to_solution(
            -cuts, -target, sweeps, tolerance=1e-12 * abs(target)
        )
    if as_json:
        facts = {"nodes": len(sides), "edges": int(edges), "cut": best, "mean_cut": cuts.mean()}
        if needed:
            finite = {k: v if math.isfinite(v) else None for k, v in needed._asdict().items()}
            facts["sweeps_to_target"] = finite
        print(json.dumps(facts | {"restarts": restarts, "sweeps": sweeps, "sides": sides.tolist()}))
        return
    print(f"{len(sides):,} nodes and {edges:,} edges; {restarts:,} restarts of {sweeps:,} sweeps.")
    print(f"Best cut: {best:.12g}, reached by {(cuts == best).sum():,}. Mean: {cuts.mean():.6g}.")
    if needed:
        print(f"Sweeps to reach {target:.12g} with 99% confidence: {needed}.")
    print(f"Wrote {out / 'sides.csv'} and {out / 'maxcut.png'}")
