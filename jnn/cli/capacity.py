"""`jnn capacity`: storage capacity, measured and compared with theory."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

import jnn
from jnn.cli.memories import Beta, Degree, Kind, KindOption, Margin, builder
from jnn.cli.options import AsJson, Out, Seed, numbers


def capacity(
    units: Annotated[int, typer.Option(min=2, metavar="N", help="The number of units.")] = 500,
    rule: KindOption = Kind.HEBB,
    loads: Annotated[
        str | None, typer.Option(help="P/N, as 0.05,0.1,0.2; by default around the rule's limit.")
    ] = None,
    noise: Annotated[
        float, typer.Option(min=0, max=1, help="The fraction of units to flip.")
    ] = 0.0,
    temperature: Annotated[float, typer.Option(min=0, help="0 is deterministic recall.")] = 0.0,
    sets: Annotated[int, typer.Option(min=1, help="Independent sets of random patterns.")] = 4,
    cues: Annotated[int, typer.Option(min=1, help="Cues for each set and load.")] = 32,
    degree: Degree = None,
    margin: Margin = None,
    beta: Beta = None,
    seed: Seed = 0,
    out: Out = Path("results/capacity"),
    as_json: AsJson = False,
) -> None:
    """Measure recall against the load P/N, and compare it with theory."""
    import jax
    import numpy as np

    from jnn.cli.results import Results

    theory = jnn.hopfield.theory
    build = builder(rule, degree=degree, margin=margin, beta=beta)
    # The theoretical capacity, if there is one, and the multiple of it up to which to measure.
    limit, reach = {
        Kind.HEBB: (theory.critical_load(temperature), 1.8),
        Kind.BIASED: (theory.critical_load(temperature), 1.8),
        Kind.PSEUDO_INVERSE: (1.0, 0.95),
        Kind.STORKEY: (1 / math.sqrt(2 * math.log(units)), 2),
        Kind.PERCEPTRON: (theory.gardner_capacity(margin or 0), 1.1),
        Kind.MPF: (None, 2),
        Kind.DENSE: (theory.dense_capacity(units, degree or 3) / units, 4),
        Kind.RECTIFIED: (2 * theory.dense_capacity(units, degree or 3) / units, 4),
    }.get(rule, (None, 20))
    tried = numbers("--loads", loads) if loads else np.arange(1, 13) / 12 * reach * (limit or 1)
    if not loads and not limit and rule in (Kind.HEBB, Kind.BIASED):
        raise ValueError("nothing is retrieved from a temperature of 1 up; give --loads to see it")
    results = Results(out, "capacity", ["capacity.png"])
    options: Any = {"noise": noise, "temperature": temperature, "sets": sets, "cues": cues}
    found = jnn.hopfield.capacity(units, tried, key=jax.random.key(seed), rule=build, **options)

    curve = rule is Kind.HEBB
    limit = limit if curve or rule is Kind.BIASED or not temperature else None
    with results.writing() as draft:
        figure = jnn.plot.capacity({f"{rule}, N = {units}": found}, curve, None if curve else limit)
        figure.savefig(draft / "capacity.png")
    if as_json:
        facts = {
            "loads": found.load,
            "overlap": found.overlap.mean,
            "error": np.where(sets > 1, found.overlap.error, None),  # type: ignore[call-overload]
            "recalled": found.recalled().mean,
            "theory": theory.overlap(found.load, temperature) if curve else None,
            "theory_limit": limit,
        }
        lists = {name: np.asarray(values).tolist() for name, values in facts.items()}
        print(json.dumps({"units": units, "rule": rule.value} | options | lists))
        return
    print(found, end="\n\n")
    if limit:
        print(f"Theory puts the limit at a load of {limit:.4g}.")
    print(f"Wrote {out / 'capacity.png'}")
