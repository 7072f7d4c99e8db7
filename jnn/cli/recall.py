"""`jnn recall`: store pictures, and recall them from corrupted cues."""

from __future__ import annotations

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jnn
from jnn.cli.options import AsJson, ImageSize, Out, Seed, image_size

if TYPE_CHECKING:
    import numpy as np


class Rule(StrEnum):
    PSEUDO_INVERSE = "pseudo_inverse"
    HEBB = "hebb"


class Update(StrEnum):
    SEQUENTIAL = "sequential"
    RANDOM = "random"
    SYNCHRONOUS = "synchronous"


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
        typer.Option(min=0, max=1, help="The share of pixels to flip: 0.2, or 0 with --cues."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="P", help="Store only the first P patterns.")
    ] = None,
    rule: Annotated[
        Rule, typer.Option(case_sensitive=False, help="Hebb's suits only random patterns.")
    ] = Rule.PSEUDO_INVERSE,
    update: Annotated[Update, typer.Option(case_sensitive=False)] = Update.SEQUENTIAL,
    size: ImageSize = None,
    seed: Seed = 0,
    out: Out = Path("results/recall"),
    as_json: AsJson = False,
) -> None:
    """Store pictures in a Hopfield net, and recall them from corrupted cues."""
    import jax
    import numpy as np

    from jnn import hopfield

    folder = out / "recalled"
    if any(folder.resolve() in (p.resolve(), p.resolve().parent) for p in (patterns, cues) if p):
        raise ValueError(
            f"the results would overwrite the pictures in {folder}; choose another --out"
        )
    stored, names = _read_binary(patterns, size, limit)
    clean, names = (stored, names) if cues is None else _read_cues(cues, size, stored.shape[1:])
    try:
        net = hopfield.store(stored, rule.value)
    except ValueError as error:
        raise ValueError(f"{error}, with --limit") from error

    noise_key, order_key = jax.random.split(jax.random.key(seed))
    noise = noise if noise is not None else 0 if cues else 0.2
    corrupted = np.asarray(hopfield.corrupt(noise_key, clean, noise)) if noise else clean
    result = hopfield.recall(net, corrupted, update.value, key=order_key)
    states = np.asarray(result.states)
    # Nothing says which pattern a user's own cue is of, so any stored one counts.
    wanted = stored[np.argmax(hopfield.overlaps(stored, states), 1)] if cues else stored
    counts = {
        "patterns": len(stored),
        "cues": len(states),
        "stable": int(np.sum(np.asarray(hopfield.is_stable(net, stored)))),
        "recalled": int((states == wanted).reshape(len(states), -1).all(1).sum()),
        "converged": int(np.sum(np.asarray(result.converged))),
    }

    _write_images(folder, states, names)
    jnn.plot.recall(wanted, corrupted, states, names).savefig(out / "recall.png")
    if as_json:
        print(json.dumps(counts | {"units": net.size, "rule": rule.value, "noise": noise}))
        return
    print(f"Stored {len(stored):,} patterns of {net.size:,} units by the {rule.value} rule.")
    print(f"Stable:   {counts['stable']:,} of {len(stored):,} patterns")
    print(f"Recalled: {counts['recalled']:,} of {len(states):,} cues exactly, at {noise:.0%} noise")
    if unsettled := len(states) - counts["converged"]:
        print(f"{unsettled:,} cues cycled or ran out of sweeps.")
    print(f"Wrote {out / 'recall.png'} and the images in {folder}")


def _read_binary(path: Path, size: str | None, limit: int | None) -> tuple[np.ndarray, list[str]]:
    """Pictures as ±1, each cut halfway between its own darkest and lightest pixel."""
    import numpy as np

    from jnn.data.images import MixedSizesError

    try:
        pictures = jnn.data.read_pictures(path, image_size(size), limit)
    except MixedSizesError as error:
        raise ValueError(f"{error}; resize them all with --size, such as --size 64x64") from error
    grey = pictures.grey()
    pixels = tuple(range(1, grey.ndim))
    low, high = grey.min(pixels, keepdims=True), grey.max(pixels, keepdims=True)
    by_own_range = jnn.hopfield.binarize(grey, low / 2 + high / 2)
    return np.where(low < high, by_own_range, jnn.hopfield.binarize(grey)), pictures.names


def _read_cues(
    path: Path, size: str | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, list[str]]:
    import math

    cues, names = _read_binary(path, size, None)
    if cues.shape == shape:  # an array that is one picture
        return cues[None], names[:1]
    either_is_flat = 1 in (len(shape), cues.ndim - 1)
    if cues.shape[1:] != shape and not (either_is_flat and cues[0].size == math.prod(shape)):
        given, wanted = ("x".join(map(str, s[::-1])) for s in (cues.shape[1:], shape))
        raise ValueError(
            f"the cues in {path} are {given}, but the patterns {wanted}; resize both with --size"
        )
    return cues.reshape(-1, *shape), names


def _write_images(folder: Path, states: np.ndarray, names: list[str]) -> None:
    import numpy as np
    from PIL import Image

    from jnn.plot.style import as_image

    folder.mkdir(parents=True, exist_ok=True)
    stems = [Path(name).stem for name in names]
    if len({stem.casefold() for stem in stems}) < len(stems):  # such as a.png beside a.jpg
        stems = [f"{number}_{stem}" for number, stem in enumerate(stems)]
    for stem, state in zip(stems, states, strict=True):
        Image.fromarray((as_image(state) > 0) * np.uint8(255)).save(folder / f"{stem}.png")
