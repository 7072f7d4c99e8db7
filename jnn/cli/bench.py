"""`jnn bench`: how fast this device runs each kind of job."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

import jnn
from jnn.cli.models import Shape, model_and_input
from jnn.cli.options import AsJson, Out, require_unused


def _size(meaning: str) -> Any:
    return typer.Option(min=1, max=2**31 - 1, metavar="N", help=meaning)


def bench(
    jobs: Annotated[
        list[str] | None,
        typer.Argument(
            help="Any of recall, sampling, annealing, training, manual, autodiff, convolution and "
            "attention (by default all), or file.py:name for a model of your own."
        ),
    ] = None,
    shape: Shape = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="cpu, gpu, tpu, or one such as gpu:1.")
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="float32 (default), tensorfloat32, bfloat16, float64."),
    ] = None,
    engine: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="For the Hopfield jobs: simd, blocked, scan or all."),
    ] = None,
    units: Annotated[int | None, _size("Units of the Hopfield net: 4096.")] = None,
    patterns: Annotated[int | None, _size("Stored patterns: 200.")] = None,
    cues: Annotated[int | None, _size("Cues, chains and restarts: 512.")] = None,
    sweeps: Annotated[int | None, _size("Sweeps; for recall, the maximum: 20.")] = None,
    width: Annotated[int | None, _size("Units in each hidden layer: 512.")] = None,
    depth: Annotated[int | None, _size("Hidden layers: 2.")] = None,
    batch: Annotated[int | None, _size("Examples in a batch: 256.")] = None,
    steps: Annotated[int | None, _size("Training steps: 20.")] = None,
    repeats: Annotated[int | None, _size("Timed calls; by default a second's worth.")] = None,
    compare: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="A B", help="Run nothing, and compare two bench.json files."),
    ] = None,
    out: Out = Path("results/bench"),
    as_json: AsJson = False,
) -> None:
    """Time Hopfield dynamics, training and gradients, or your own model, on a device.

    In file.py, name is a model, a pair (model, x) or a triple (model, x, context), or a function
    that returns one.
    """
    import json

    import numpy as np

    from jnn.bench.jobs import WITH_ENGINES
    from jnn.cli.results import Results

    of_hopfield = {"units": units, "patterns": patterns, "cues": cues, "sweeps": sweeps}
    of_networks = {"width": width, "depth": depth, "batch": batch, "steps": steps}
    if compare:
        if jobs:
            raise ValueError("--compare runs nothing, so leave out the jobs")
        others = {"shape": shape, "device": device, "engine": engine, "precision": precision}
        purpose = "running jobs, which --compare does not"
        require_unused(purpose, repeats=repeats, **others, **of_hopfield, **of_networks)
        both = [_named_after(path) for path in compare]
        table = jnn.bench.compare(*both)
        with Results(out, "bench --compare", ["comparison.png"], compare).writing() as draft:
            jnn.plot.bench(*both).savefig(draft / "comparison.png")
        rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
        print(json.dumps(rows) if as_json else f"{table}\nWrote {out / 'comparison.png'}")
        return

    given = of_hopfield | of_networks
    sizes = jnn.bench.Sizes(**{name: size for name, size in given.items() if size})
    if shape and not any(":" in job for job in jobs or []):
        raise ValueError("--shape is for a model of your own, which you name as file.py:name")

    def own(name: str) -> jnn.bench.Model:
        asked = batch if all(":" in job for job in jobs or []) else None  # other jobs may use it
        found = model_and_input(name, shape, asked, sizes.batch, np.random.default_rng(0))
        return jnn.bench.Model(Path(name).name, *found)

    chosen = _device(device)
    names = [own(job) if ":" in job else job.lower() for job in jobs or jnn.bench.JOBS]
    built_in = {name for name in names if isinstance(name, str)}
    if built_in <= jnn.bench.JOBS.keys():  # or else the unknown name is the first thing to report
        if built_in.isdisjoint(WITH_ENGINES):
            require_unused(", ".join(WITH_ENGINES), engine=engine, **of_hopfield)
        if built_in.issubset(WITH_ENGINES):
            require_unused("the built-in network jobs", width=width, depth=depth)
        if all(name in WITH_ENGINES for name in jobs or [""]):
            require_unused("network jobs and your own model", batch=batch, steps=steps)
    results = Results(out, "bench", ["bench.json", "bench.png"])
    engines = [name.lower() for name in engine or ["auto"]]
    found = jnn.bench.run(names, sizes, (precision or "float32").lower(), chosen, repeats, engines)
    with results.writing() as draft:
        (draft / "bench.json").write_text(found.to_json(), encoding="utf-8")
        jnn.plot.bench(found).savefig(draft / "bench.png")
    print(found.to_json() if as_json else f"{found}\nWrote {out / 'bench.json'} and bench.png")


def _named_after(path: Path) -> Any:
    """Reads results and labels them with their path, to tell apart two runs on one machine."""
    found = jnn.bench.read(path)
    return dataclasses.replace(found, machine=f"{path} ({found.machine})")


def _device(name: str | None) -> Any:
    import jax

    if name is None:
        return None
    kind, _, index = name.lower().partition(":")
    try:
        return jax.local_devices(backend=kind)[int(index or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        known = ", ".join(f"{d.platform}:{i}" for i, d in enumerate(jax.local_devices()))
        raise ValueError(f"there is no device {name!r}; JAX sees {known}") from error
