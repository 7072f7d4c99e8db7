"""Figures of benchmarks."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from jnn.bench import Results
from jnn.plot.style import COLOURS, MARKERS, add_legend, figure


def bench(*found: Results) -> Figure:
    """Plots each job's run, compile and transfer times, memory, and share of peak throughput.

    Args:
        *found: One or more results of `jnn.bench.run` or `jnn.bench.read`. Several are drawn on
            the same axes, and labelled A, B and so on.

    Returns:
        The figure, with one panel for each quantity. Error bars show the spread of the run time.

    The example uses made-up numbers in place of `jnn.bench.run()`:

    >>> from jnn.bench import Result
    >>> result = Result(
    ...     "matmul", "an example", "float32", compile_seconds=0.1, to_device_seconds=0.01,
    ...     from_device_seconds=0.01, run_seconds=0.02, spread_seconds=0.001,
    ...     memory_bytes=10**6, operations=1e9, peak_per_second=1e11,
    ... )
    >>> bench(Results("my laptop", {}, [result])).axes[0].get_xlabel()
    'run, s'
    """
    if not found:
        raise ValueError("give one or more results of jnn.bench.run")
    jobs = list(dict.fromkeys(r.job for each in found for r in each.results))
    panels = {
        "run, s": lambda r: r.run_seconds,
        "compile, s": lambda r: r.compile_seconds,
        "transfers, s": lambda r: r.to_device_seconds + r.from_device_seconds,
        "memory, MB": lambda r: r.memory_bytes / 1e6,
        "share of peak, %": lambda r: 100 * r.share_of_peak,
    }
    result, row = figure(len(panels), panel=(2.2, 1.5 + 0.2 * len(found) + 0.35 * len(jobs)))
    for axes, (label, value) in zip(row, panels.items(), strict=True):
        for number, each in enumerate(found):
            places = [jobs.index(r.job) + 0.15 * number for r in each.results]
            name = f"{chr(ord('A') + number)}: " * (len(found) > 1) + each.machine
            style = {"color": COLOURS[number % len(COLOURS)], "label": name}
            spreads = [r.spread_seconds for r in each.results] if axes is row[0] else None
            values, marker = list(map(value, each.results)), MARKERS[number % len(MARKERS)]
            axes.errorbar(values, places, xerr=spreads, fmt=marker, **style)
        axes.set(xlabel=label, ylim=(len(jobs) - 0.5, -0.5))
        if label.startswith("run"):  # jobs and devices differ by factors of a thousand
            axes.set_xscale("log")
            low, high = np.log10(axes.get_xlim())  # only powers of ten are labelled
            axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
            axes.locator_params(axis="x", nbins=3)
        axes.set_yticks(
            np.arange(len(jobs)), jobs if axes is row[0] else [""] * len(jobs), parse_math=False
        )
    add_legend(result, *row[0].get_legend_handles_labels(), loc="outside upper center")
    return result
