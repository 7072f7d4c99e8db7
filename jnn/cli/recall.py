"""`jnn recall`: store pictures, and recall them from corrupted cues."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import jnn
from jnn.cli.memories import Beta, Degree, Kind, KindOption, Margin, Separation, Update, builder
from jnn.cli.options import AsJson, ImageSize, Out, Seed
from jnn.cli.terminal import plain, show

_CUES_PER_CALL = 2048
_GREY_STEP = 2 / 255


def recall(
    patterns: Annotated[
        Path,
        typer.Argument(help="A folder of images, an .npy or IDX file, or text bitmaps of # and ."),
    ],
    cues: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Your own cues. By default each pattern is corrupted."),
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="The fraction of pixels to flip or, for modern, the standard deviation of "
            "Gaussian noise relative to the pixel range: 0.2, or 0 with --cues or --hide.",
        ),
    ] = None,
    hide: Annotated[
        float,
        typer.Option(min=0, max=1, help="Hide this fraction from the bottom; clamp the rest."),
    ] = 0.0,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="P", help="Store only the first P patterns.")
    ] = None,
    rule: KindOption = Kind.PSEUDO_INVERSE,
    update: Annotated[
        Update | None, typer.Option(case_sensitive=False, help="The update order.")
    ] = None,
    degree: Degree = None,
    margin: Margin = None,
    beta: Beta = None,
    similarity: Annotated[
        str | None, typer.Option(metavar="NAME", help="For modern: euclidean, dot or cosine.")
    ] = None,
    separation: Separation = None,
    size: ImageSize = None,
    gif: Annotated[bool, typer.Option("--gif", help="Animate the first cue's recall.")] = False,
    seed: Seed = 0,
    out: Out = Path("results/recall"),
    as_json: AsJson = False,
) -> None:
    """Store pictures in a Hopfield net, and recall them from corrupted cues.

    A modern net keeps grey levels and colour. For all others, pictures are made black and white.
    """
    import jax
    import numpy as np

    from jnn import hopfield
    from jnn.cli import pictures
    from jnn.cli.results import Results
    from jnn.core.progress import progress_bar
    from jnn.data.images import readable

    of_modern = {"beta": beta, "similarity": similarity, "separation": separation}
    build = builder(rule, degree=degree, margin=margin, **of_modern)
    graded = rule is Kind.MODERN
    stored, clean, names, notes = pictures.read(patterns, cues, size, limit, graded)
    outputs = ["recall.png", *["recall.gif"] * gif, *pictures.file_names(names)]
    results = Results(out, "recall", outputs, [patterns, cues])
    try:
        net = build(stored)
    except ValueError as error:
        raise ValueError(f"{error}{', with --limit' * ('fewer' in str(error))}") from error

    noise_key, order_key = jax.random.split(jax.random.key(seed))
    noise = noise if noise is not None else 0 if cues or hide else 0.2
    corrupted, known = pictures.corrupt_cues(noise_key, clean, noise, hide, graded)
    options: dict[str, Any] = {"update": update and update.value, "key": order_key, "clamp": known}
    parts = []
    with progress_bar("cue", len(corrupted)) as advance:
        for first in range(0, len(corrupted), _CUES_PER_CALL):
            result = hopfield.recall(net, corrupted[first : first + _CUES_PER_CALL], **options)
            parts.append(jax.device_get((result.states, result.converged)))
            advance(first + len(result.states), "")
    states, converged = map(np.concatenate, zip(*parts, strict=True))
    # A user's own cue has no known target, so reaching any stored pattern counts.
    wanted = pictures.nearest(stored, states) if cues else stored
    counts = {
        "patterns": len(stored),
        "cues": len(states),
        "stable": int(np.sum(np.asarray(hopfield.is_stable(net, stored)))),
        "recalled": int((abs(states - wanted) < _GREY_STEP).reshape(len(states), -1).all(1).sum()),
        "converged": int(converged.sum()),
    }

    with results.writing() as draft:
        pictures.write(draft, states, names)
        titles = [plain(readable(name)) for name in names]
        jnn.plot.recall(wanted, corrupted, states, titles).savefig(draft / "recall.png")
        if gif:
            steps = hopfield.trace(net, corrupted[0], **options, most=60)
            jnn.plot.animate(steps, draft / "recall.gif")
    if as_json:
        facts = {"units": net.size, "rule": rule.value, "noise": noise, "notes": notes}
        print(json.dumps(counts | facts))
        return
    show(*notes)
    print(f"Stored {len(stored):,} patterns of {net.size:,} units by the {rule.value} rule.")
    print(f"Stable:   {counts['stable']:,} of {len(stored):,} patterns")
    damage = f"at {noise:.0%} noise" + f", with {hide:.0%} hidden" * bool(hide)
    print(f"Recalled: {counts['recalled']:,} of {len(states):,} cues exactly, {damage}")
    if unsettled := len(states) - counts["converged"]:
        print(f"{unsettled:,} cues cycled or ran out of sweeps.")
    show(f"Wrote {out / 'recall.png'}{', recall.gif' * gif} and the images in {out / 'recalled'}")
