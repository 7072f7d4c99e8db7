"""`jnn bench`: how fast this device runs each kind of job."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jnn
from jnn.cli.options import AsJson, Out


def _size(meaning: str) -> Any:
    return typer.Option(min=1, max=2**31 - 1, metavar="N", help=meaning)


def bench(
    jobs: Annotated[
        list[str] | None,
        typer.Argument(help="Any of recall, sampling, training, manual, autodiff; by default all."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="cpu, gpu, tpu, or one such as gpu:1.")
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="NAME", help="float32, tensorfloat32, bfloat16 or float64.")
    ] = "float32",
    engine: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="For recall and sampling: simd, blocked, scan or all."),
    ] = None,
    units: Annotated[int | None, _size("Of the Hopfield net: 4096.")] = None,
    patterns: Annotated[int | None, _size("Stored in it: 200.")] = None,
    cues: Annotated[int | None, _size("Cues, and chains: 512.")] = None,
    sweeps: Annotated[int | None, _size("Of sampling, and the most of recall: 20.")] = None,
    width: Annotated[int | None, _size("Of the MLP's hidden layers: 512.")] = None,
    depth: Annotated[int | None, _size("Hidden layers: 2.")] = None,
    batch: Annotated[int | None, _size("Examples in a batch: 256.")] = None,
    steps: Annotated[int | None, _size("Of training: 20.")] = None,
    repeats: Annotated[int | None, _size("Timed calls; by default a second's worth.")] = None,
    compare: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="A B", help="Run nothing, and compare two bench.json files."),
    ] = None,
    out: Out = Path("results/bench"),
    as_json: AsJson = False,
) -> None:
    """Time recall, sampling, training and gradients on a device."""
    import json

    from jnn.cli.results import Results

    if compare:
        both = list(map(jnn.bench.read, compare))
        table = jnn.bench.compare(*both)
        with Results(out, "bench --compare", ["comparison.png"], compare).writing() as draft:
            jnn.plot.bench(*both).savefig(draft / "comparison.png")
        rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
        print(json.dumps(rows) if as_json else f"{table}\nWrote {out / 'comparison.png'}")
        return

    given = {"units": units, "patterns": patterns, "cues": cues, "sweeps": sweeps}
    given |= {"width": width, "depth": depth, "batch": batch, "steps": steps}
    sizes = jnn.bench.Sizes(**{name: size for name, size in given.items() if size})
    names, chosen = [job.lower() for job in jobs or jnn.bench.JOBS], _device(device)
    results = Results(out, "bench", ["bench.json", "bench.png"])
    engines = [name.lower() for name in engine or ["auto"]]
    found = jnn.bench.run(names, sizes, precision.lower(), chosen, repeats, engines)
    with results.writing() as draft:
        (draft / "bench.json").write_text(found.to_json(), encoding="utf-8")
        jnn.plot.bench(found).savefig(draft / "bench.png")
    print(found.to_json() if as_json else f"{found}\nWrote {out / 'bench.json'} and bench.png")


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
