"""What a benchmark found: as a table, as JSON, and beside another's."""

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path

from jnn.core.tables import ShownAsTable, Table
from jnn.core.timing import duration
from jnn.data.text import opened

_FORMAT = 1


@dataclass(frozen=True)
class Result:
    """What one job took on one device.

    Attributes:
        job: Its name.
        description: Its sizes, in words.
        precision: One of `PRECISIONS`.
        compile_seconds: The first call less a warm one.
        to_device_seconds: Moving the inputs to the device.
        from_device_seconds: Moving the outputs back.
        run_seconds: The median of warm calls, with the inputs already on the device.
        spread_seconds: The interquartile range of those calls.
        memory_bytes: Of the compiled program: its inputs, outputs and intermediate values.
        operations: Two for each multiply-add of the matrix products that define the job.
        peak_per_second: The device's rate of operations in large products of this precision.
        engine: Of a Hopfield job.

    >>> read("results/bench/bench.json").results[0].run_seconds  # doctest: +SKIP
    """

    job: str
    description: str
    precision: str
    compile_seconds: float
    to_device_seconds: float
    from_device_seconds: float
    run_seconds: float
    spread_seconds: float
    memory_bytes: int
    operations: float
    peak_per_second: float
    engine: str = ""

    @property
    def settings(self) -> str:
        """The precision and any engine, as a label."""
        return f"{self.precision}, {self.engine} engine" if self.engine else self.precision

    @property
    def share_of_peak(self) -> float:
        """The job's rate of operations over `peak_per_second`."""
        return self.operations / self.run_seconds / self.peak_per_second


@dataclass(frozen=True, repr=False)
class Results(ShownAsTable):
    """A whole benchmark, as `run` gives it. It prints as a table.

    Attributes:
        machine: From `describe_machine`.
        sizes: The fields of the `Sizes` that were run.
        results: One for each job and engine.

    >>> print(read("results/bench/bench.json"))  # doctest: +SKIP
    """

    machine: str
    sizes: dict[str, int]
    results: list[Result]

    def table(self) -> Table:
        header = ["job", "compile", "to device", "run", "spread", "from device", "memory"]
        rows = [
            [
                r.job,
                *map(duration, (r.compile_seconds, r.to_device_seconds, r.run_seconds)),
                *map(duration, (r.spread_seconds, r.from_device_seconds)),
                f"{r.memory_bytes / 1e6:,.1f} MB",
                f"{r.operations / r.run_seconds / 1e9:,.1f}",
                f"{r.share_of_peak:.0%}",
            ]
            for r in self.results
        ]
        peaks = {r.precision: r.peak_per_second for r in self.results}
        notes = [f"{r.job}: {r.description}, {r.settings}" for r in self.results]
        notes += [f"Peak in {name}: {peak / 1e9:,.0f} GOP/s" for name, peak in peaks.items()]
        return Table([*header, "GOP/s", "of peak"], rows, [*notes, self.machine])

    def to_json(self) -> str:
        """The text of a file that `read` opens."""
        results = [vars(r) | {"share_of_peak": r.share_of_peak} for r in self.results]
        return json.dumps({"jnn_bench": _FORMAT} | vars(self) | {"results": results}, indent=1)


def read(path: str | Path) -> Results:
    """Reads a benchmark's results.

    Args:
        path: A file that `Results.to_json` or `jnn bench` wrote.

    Returns:
        What `run` gave.

    >>> read("results/bench/bench.json")  # doctest: +SKIP
    """
    with opened(path) as file:
        text = file.read()
    try:
        facts = json.loads(text)
        version, results = facts["jnn_bench"], list(map(_result, facts["results"]))
        if version <= _FORMAT:
            return Results(str(facts["machine"]), dict(facts["sizes"]), results)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a whole file from jnn bench: {error!r}") from error
    raise ValueError(f"{path} is from a newer jnn; upgrade jnn")


def _result(facts: dict) -> Result:
    facts = {"engine": ""} | facts
    result = Result(**{f.name: f.type(facts[f.name]) for f in dataclasses.fields(Result)})  # type: ignore[operator]
    if not 0 < result.run_seconds * result.peak_per_second < math.inf:
        raise ValueError(f"{result.job} has no run time or no peak")
    return result


def compare(first: Results, second: Results) -> Table:
    """How many times faster `second` ran each job that both made at the same size.

    Args:
        first: Run A, from `run` or `read`.
        second: Run B.

    Returns:
        Each job's median times with their interquartile ranges. A ratio is marked if the
        difference is within those.

    >>> compare(read("cpu/bench.json"), read("gpu/bench.json"))  # doctest: +SKIP
    """
    others = {(r.job, r.description): r for r in second.results}
    pairs = [(r, others[key]) for r in first.results if (key := (r.job, r.description)) in others]
    if not pairs:
        raise ValueError("the two have no job of the same size; run them with the same flags")
    rows = [
        [
            a.job,
            *(_with_spread(r) for r in (a, b)),
            _speedup(a, b),
            *(duration(r.compile_seconds) for r in (a, b)),
        ]
        for a, b in pairs
    ]
    notes = [f"A: {first.machine}", f"B: {second.machine}"]
    if left := {r.job for r in first.results + second.results} - {a.job for a, _ in pairs}:
        notes.append(f"Not run at the same size in both: {', '.join(sorted(left))}")
    return Table(["job", "run A", "run B", "B's speed", "compile A", "compile B"], rows, notes)


def _with_spread(result: Result) -> str:
    times = duration(result.run_seconds), duration(result.spread_seconds)
    return f"{' ± '.join(times)} ({result.settings})"


def _speedup(a: Result, b: Result) -> str:
    is_noise = abs(a.run_seconds - b.run_seconds) <= a.spread_seconds + b.spread_seconds
    return f"{a.run_seconds / b.run_seconds:.2f}x" + ", within the spread" * is_noise
