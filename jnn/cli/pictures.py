"""Converting pictures to Hopfield states, from −1 for black to +1 for white, and back."""

import math
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jnn import hopfield
from jnn.cli.options import MOST_PIXELS, image_size, suggesting_resize
from jnn.data.images import Images
from jnn.data.pictures import grey, read_any, with_channels
from jnn.plot.style import as_picture


class Task(NamedTuple):
    stored: np.ndarray
    cues: np.ndarray
    """The cues before noise is added. By default they are the stored patterns."""
    names: list[str]
    """The cues' names."""
    notes: list[str]


def read(
    patterns: Path, cues: Path | None, size: str | None, limit: int | None, graded: bool
) -> Task:
    originals = _read(patterns, size, limit, None)
    stored = _graded(originals.values, originals.values) if graded else _binary(originals.values)
    if cues is None:
        return Task(stored, stored, originals.names, originals.notes)
    given, shape = _read(cues, size, None, originals.backdrop), stored.shape[1:]
    notes = originals.notes + given.notes
    if not graded:
        found = _binary(given.values)
    elif given.values.ndim == 4 == stored.ndim:
        found = _graded(with_channels(given.values, shape[-1]), originals.values)
    else:
        found = _graded(given.values, originals.values)

    if found.shape in (shape, shape[:2]) and found.size == math.prod(shape):  # just one picture
        return Task(stored, found.reshape(1, *shape), given.names[:1], notes)
    either_is_flat = 1 in (len(shape), found.ndim - 1)
    if found.shape[1:] != shape and not (either_is_flat and found[0].size == math.prod(shape)):
        has, wanted = ("x".join(map(str, s[:2][::-1])) for s in (found.shape[1:], shape))
        raise ValueError(
            f"the cues in {cues} are {has}, but the patterns {wanted}; resize both with --size"
        )
    return Task(stored, found.reshape(-1, *shape), given.names, notes)


def _read(path: Path, size: str | None, limit: int | None, backdrop: float | None) -> Images:
    with suggesting_resize():
        return read_any(path, image_size(size), limit, backdrop, MOST_PIXELS)


def _binary(pictures: np.ndarray) -> np.ndarray:
    """Thresholds each picture halfway between its own darkest and lightest pixel."""
    levels = grey(pictures)
    pixels = tuple(range(1, levels.ndim))
    low, high = levels.min(pixels, keepdims=True), levels.max(pixels, keepdims=True)
    by_own_range = hopfield.binarize(levels, low / 2 + high / 2)
    return np.where(low < high, by_own_range, hopfield.binarize(levels))


def _graded(values: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Scales to [−1, 1] from [0, 1], from [0, 255], or else from the patterns' range."""
    least, most = patterns.min(), patterns.max()
    if least < 0 or most > 255:
        return 2 * (values - least) / (most - least or 1) - 1
    # Cues from image files run to 1 even where the patterns, from an array, run to 255.
    return 2 * values / np.float32(255 if most > 1 and values.max() > 1 else 1) - 1


def corrupt_cues(
    key: jax.Array, clean: np.ndarray, noise: float, hide: float, graded: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the noisy cues and, if part of each is hidden, the mask of the known pixels."""
    if graded:
        cues = clean + 2 * noise * np.asarray(jax.random.normal(key, clean.shape, np.float32))
    else:
        cues = np.asarray(hopfield.corrupt(key, clean, noise))
    if not hide:
        return cues, None
    known = np.zeros(clean.shape[1:], bool)
    known[: round((1 - hide) * len(known))] = True
    if known.all():
        raise ValueError(f"--hide {hide:g} is less than one of the {len(known):,} rows; raise it")
    if not graded:  # uniform black would count as evidence for dark patterns
        return np.where(known, cues, hopfield.corrupt(key, np.ones_like(cues), 0.5)), known
    return np.where(known, cues, np.float32(0)), known


def nearest(stored: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Returns the stored pattern that is closest to each state."""
    rows = stored.reshape(len(stored), -1)
    halves = 0.5 * (rows**2).sum(1)
    groups = np.array_split(states.reshape(len(states), -1), -(-len(states) // 256))
    return stored[np.concatenate([(group @ rows.T - halves).argmax(1) for group in groups])]


def file_names(names: list[str]) -> list[str]:
    """Returns the path of each recalled picture, relative to the results folder."""
    stems = [Path(name).with_suffix("").as_posix().replace("/", "_") for name in names]
    if len({stem.casefold() for stem in stems}) < len(stems):  # such as a.png beside a.jpg
        stems = [f"{number}_{stem}" for number, stem in enumerate(stems)]
    return [f"recalled/{stem}.png" for stem in stems]


def write(folder: Path, states: np.ndarray, names: list[str]) -> None:
    (folder / "recalled").mkdir()
    for name, state in zip(file_names(names), states, strict=True):
        as_picture(state, -1, 1).save(folder / name)
