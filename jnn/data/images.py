"""Image files, and folders of them."""

import functools
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from jnn.core.memory import require_memory
from jnn.data.files import File
from jnn.data.outputs import written_in

Size = tuple[int, int]
"""Width and height."""

# Pillow knows these too, but needs another program to draw them, or cannot draw them at all.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_PARTS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}


class SizeError(ValueError):
    """Images that must be resized: they differ in size, or are too large."""


class Images(NamedTuple):
    values: np.ndarray
    """(images, height, width, channels) from 0 to 1: one channel if all are grey, or else three."""
    names: list[str]
    """Each one's path within its folder."""
    notes: list[str]
    """What was passed over."""
    backdrop: float | None
    """The grey that shows through transparent pixels, if there are any."""


def is_image(file: Path | File) -> bool:
    """Whether Pillow takes it for a picture, or its name says that it is one."""
    if Image.registered_extensions().get(Path(str(file)).suffix.lower()) in _formats():
        return True
    try:
        with _stream(file) as stream, warnings.catch_warnings(action="ignore"):
            Image.open(stream, formats=_formats())
    except (UnidentifiedImageError, ValueError, OSError):
        return False
    except Image.DecompressionBombError:
        pass
    return True


def read_images(
    source: Path | File,
    size: Size | None = None,
    limit: int | None = None,
    backdrop: float | None = None,
    most_pixels: float = np.inf,
) -> Images:
    """One image, or the first `limit` in a folder and the folders within it."""
    if isinstance(source, File):
        return _stacked([source], [source.path.name], [], size, backdrop, most_pixels)
    paths, others = _images_below(source, limit)
    names = [path.relative_to(source).as_posix() for path in paths]
    notes = _naming("Not pictures", source, others)
    return _stacked(paths, names, notes, size, backdrop, most_pixels)


def read_classes(
    folder: Path, size: Size | None = None, most_pixels: float = np.inf
) -> tuple[Images, np.ndarray]:
    """The images below each subfolder, and for each the name of that subfolder."""
    paths, others = _images_below(folder, None)
    loose = [path for path in paths if path.parent == folder]
    paths = [path for path in paths if path.parent != folder]
    if not paths:
        raise ValueError(f"{folder} must hold a folder of images for each class")
    within = [path.relative_to(folder) for path in paths]
    classes = [path.parts[0] for path in within]
    if {name.lower() for name in classes} <= _PARTS and all(len(p.parts) > 2 for p in within):
        raise ValueError(
            f"{folder} holds the parts of a data set, not classes; give {folder / classes[-1]}"
        )
    empty = [p for p in _visible(folder) if p.is_dir() and p.name not in set(classes)]
    notes = _naming("Not pictures", folder, others) + _naming("In no class", folder, loose)
    notes += _naming("Folders without pictures", folder, empty)
    names = [path.as_posix() for path in within]
    labels = np.array(list(map(readable, classes)))
    return _stacked(paths, names, notes, size, None, most_pixels), labels


def read_image_classes(
    folder: str | Path, size: Size | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Labelled images, from a folder that holds a folder for each class.

    A warning names any file that is not a picture, or that lies in no class.

    Args:
        folder: Its subfolders are the classes, and may hold further folders.
        size: The width and height to resize every image to.

    Returns:
        Images of shape (count, height, width, 1 or 3) from 0 to 1, and each one's class.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pathlib.Path(folder, "night").mkdir()
    ...     Image.new("L", (4, 3)).save(f"{folder}/night/sky.png")
    ...     x, y = read_image_classes(folder)
    >>> x.shape, y.tolist()
    ((1, 3, 4, 1), ['night'])
    """
    images, labels = read_classes(Path(folder), size)
    for note in images.notes:
        warnings.warn(note, stacklevel=2)
    return images.values, labels


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    return np.dstack([_resized_plane(plane, size) for plane in np.moveaxis(image, 2, 0)])


def readable(name: str) -> str:
    """A file's name as text, even if it is not UTF-8."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def _stream(file: Path | File) -> BinaryIO:
    return file.open() if isinstance(file, File) else file.open("rb")


@functools.cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_PICTURES)


def _visible(folder: Path) -> list[Path]:
    """What a folder holds, less the system's files, in a file manager's order: 2 before 10."""

    def natural(path: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    hidden = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")
    return sorted(
        (p for p in sorted(folder.iterdir()) if not hidden.fullmatch(p.name)), key=natural
    )


def _files_below(folder: Path, above: tuple[Path, ...], results: set[Path]) -> Iterator[Path]:
    """All but jnn's own results. A link back to a folder above is not followed."""
    results = results | {folder / name for name in written_in(folder)}
    above = (*above, folder.resolve())
    for path in _visible(folder):
        if path.is_dir():
            if path.resolve() not in above:
                yield from _files_below(path, above, results)
        elif path not in results:
            yield path


def _images_below(folder: Path, limit: int | None) -> tuple[list[Path], list[Path]]:
    """The first `limit` pictures, and the other files that came before the last of them."""
    pictures: list[Path] = []
    others: list[Path] = []
    for path in _files_below(folder, (), set()):
        if len(pictures) == limit:
            break
        is_picture = path.is_file() and is_image(path)
        (pictures if is_picture else others).append(path)
    if not pictures:
        raise ValueError(
            " ".join([f"{folder} holds no image.", *_naming("It has", folder, others)])
        )
    return pictures, others


def _naming(what: str, folder: Path, paths: Sequence[Path]) -> list[str]:
    shown = ", ".join(readable(str(path.relative_to(folder))) for path in paths[:5])
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return [f"{what}: {shown}{more}."] if paths else []


def _stacked(
    sources: Sequence[Path | File],
    names: list[str],
    notes: list[str],
    size: Size | None,
    backdrop: float | None,
    most_pixels: float,
) -> Images:
    colours: list[np.ndarray] = []
    clear: dict[int, np.ndarray] = {}
    animated = []
    for place, source in enumerate(sources):
        image, frames = _opened(source, np.inf if size else most_pixels)
        if not place:
            width, height = size or image.size
            what = f"{len(sources):,} images of {width}x{height}"
            needed = 8 * len(sources) * width * height * min(3, len(image.getbands()))
            require_memory(needed, what, "make them smaller, with --size", on_host=True)
        if size is None and image.size != (width, height):
            raise SizeError(
                f"{source} is {image.width}x{image.height}, but {names[0]} is {width}x{height}"
            )
        colour, transparency = _planes(source, image, size)
        colours.append(colour)
        if transparency is not None:
            clear[place] = transparency
        if frames > 1:
            animated.append(Path(names[place]))

    if clear and backdrop is None:
        backdrop = _backdrop([(colours[place], clear[place]) for place in clear])
    values = np.stack(np.broadcast_arrays(*colours))
    for place, transparency in clear.items():
        values[place] += np.float32(backdrop) * transparency
    notes = notes + _naming("Only the first frame is read of", Path(), animated)
    return Images(values, names, notes, backdrop)


def _opened(file: Path | File, most_pixels: float) -> tuple[Image.Image, int]:
    """The upright image, and its number of frames."""
    try:
        # Pillow warns of odd metadata, and of sizes that are checked here.
        with _stream(file) as stream, warnings.catch_warnings(action="ignore"):
            image = Image.open(stream, formats=_formats())
            if image.width * image.height > most_pixels:
                raise SizeError(
                    f"{file} is {image.width}x{image.height}, over the limit of "
                    f"{most_pixels:,} pixels"
                )
            return ImageOps.exif_transpose(image), getattr(image, "n_frames", 1)
    except UnidentifiedImageError as error:
        raise ValueError(f"{file} cannot be read as an image: its format is unknown") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} cannot be read as an image: {error}") from error


def _planes(
    source: Path | File, image: Image.Image, size: Size | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The image as it looks on black, and how much of a backdrop would show through."""

    def sized(plane: np.ndarray) -> np.ndarray:
        return plane if size is None else _resized_plane(plane, size)

    if image.mode.startswith(("I", "F")):  # convert() would clip these to 8 bits
        white = 1 if image.mode == "F" else 65535
        plane = np.asarray(image, np.float32) / white
        if not 0 <= plane.min() <= plane.max() <= 1:
            raise ValueError(f"{source} has pixels outside 0 to {white}; give it as an .npy array")
        return sized(plane)[..., None], None
    *bands, alpha = map(np.asarray, image.convert("RGBA").split())
    is_opaque = alpha.min() == 255
    opacity = (alpha[:1, :1] if is_opaque else alpha) / np.float32(255)
    if all(np.array_equal(bands[0], band) for band in bands[1:]):
        bands = bands[:1]
    colours = np.dstack([sized(band / np.float32(255) * opacity) for band in bands])
    return colours, None if is_opaque else sized(1 - opacity)[..., None]


def _resized_plane(plane: np.ndarray, size: Size) -> np.ndarray:
    image = Image.fromarray(plane.astype(np.float32, copy=False))
    return np.asarray(image.resize(size, Image.Resampling.BOX))


def _backdrop(drawings: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """One grey for the whole set: white, unless some drawing would vanish on it."""
    inks = [(colour, 1 - clear) for colour, clear in drawings if clear.min() < 1]
    for grey in (1.0, 0.0):
        if all(abs(ink - grey * opacity).max() > 0.1 * opacity.max() for ink, opacity in inks):
            return grey
    return 0.5
