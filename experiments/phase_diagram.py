"""The retrieval phase over load and temperature (Amit, Gutfreund and Sompolinsky 1985)."""

import numpy as np
from matplotlib.figure import Figure

import jnn
from experiments.lab import Lab
from jnn import hopfield
from jnn.hopfield import theory


def run(lab: Lab) -> Figure:
    units, step = lab.setting("units", 2000, 1000), lab.setting("grid step", 1, 3)
    loads, temperatures = np.arange(1, 19, step) / 100, np.arange(0.05, 1.5, 0.1 * step)
    sizes = {"sets": lab.setting("sets", 3, 2), "cues": 4, "sweeps": lab.setting("sweeps", 150, 60)}
    found = hopfield.capacity(units, loads, key=lab.key, temperature=temperatures, **sizes)
    load, temperature = np.meshgrid(loads, temperatures, indexing="ij")
    measured, expected = found.overlap.mean, theory.overlap(load, temperature)
    lab.record(
        "grid",
        load=load.ravel(),
        temperature=temperature.ravel(),
        overlap=measured.ravel(),
        theory=np.ravel(expected),
    )

    # Finite size blurs the phase boundary, so only points far from it are checked.
    inside = load < 0.6 * theory.critical_load(temperature)
    outside = load > 0.04 + 1.3 * theory.critical_load(temperature)
    lab.expect(
        "mean gap to the theory's overlap, inside the line",
        0,
        abs(measured - expected)[inside].mean(),
        0.01,
        source="Amit et al. 1985",
    )
    lab.expect_at_most("largest overlap well outside the line", 0.6, measured[outside].max())

    figure, axes = jnn.plot.figure(panel=(6.5, 4.6))
    cells = axes.pcolormesh(load, temperature, measured, cmap="Blues", vmin=0, vmax=1.25)
    figure.colorbar(
        cells,
        label=f"overlap with the first state, N = {units}",
        boundaries=np.linspace(0, 1, 101),
        ticks=[0, 0.5, 1],
    )
    lines = theory.phase_diagram(highest_load=loads[-1])
    axes.plot(*lines.retrieval, "k", label="theory: retrieval ends")
    axes.plot(*lines.spin_glass, "--", color=jnn.plot.COLOURS[1], label="theory: spin glass ends")
    axes.set(xlabel="load P/N", ylabel="temperature")
    axes.legend(loc="center right", bbox_to_anchor=(1, 0.65))
    return figure
