"""Reading a set of pictures from any supported source."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn.core.checks import real_array, require_count, require_finite
from jnn.data import files
from jnn.data.arrays import read_array
from jnn.data.bitmaps import read_bitmaps
from jnn.data.images import Images, Size, is_image, read_images, resized

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Pictures(NamedTuple):
    """The result of `read_pictures`: the pixels, and a name for each picture.

    >>> values, names = Pictures(np.ones((1, 4, 6, 3)), ["white.png"])
    >>> values[names.index("white.png")].shape
    (4, 6, 3)
    """

    values: np.ndarray
    """(pictures, height, width, channels), or (pictures, units) from an array of vectors."""
    names: list[str]
    """Each picture's path relative to the folder, or its index if all come from one file."""

    def grey(self) -> np.ndarray:
        """Converts the pictures to greyscale, as 0.299 R + 0.587 G + 0.114 B.

        Returns:
            An array of shape (pictures, height, width). Vectors are returned unchanged.

        >>> Pictures(np.ones((1, 4, 6, 3)), ["white"]).grey().shape
        (1, 4, 6)
        """
        return grey(self.values)


def read_pictures(path: str | Path, size: Size | None = None, limit: int | None = None) -> Pictures:
    """Reads pictures from a folder, an image, an `.npy` or IDX file, or a text file of bitmaps.

    A warning lists the files in the folder that are not images.

    Args:
        path: The file or folder. Subfolders are read too.
        size: `(width, height)` to resize every picture to.
        limit: The maximum number of pictures to read.

    Returns:
        `Pictures`, with float32 `values` of shape (pictures, height, width, 1 or 3). Image files
        give values from 0 to 1, and bitmaps ±1. Arrays keep their values, and a 2-D one its shape.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "bars.txt")
    ...     _ = path.write_text("##\\n..\\n\\n#.\\n#.\\n")
    ...     read_pictures(path).values.shape
    (2, 2, 2, 1)
    """
    found = read_any(Path(path), size, limit)
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    return Pictures(found.values, found.names)


def read_any(
    path: Path,
    size: Size | None,
    limit: int | None,
    backdrop: float | None = None,
    most_pixels: float = np.inf,
) -> Images:
    """Like `read_pictures`, but returns messages about skipped files instead of warning."""
    if limit is not None:
        require_count("limit", limit)
    if path.is_dir():
        return read_images(path, size, limit, backdrop, most_pixels)
    file = files.File(path)
    if file.kind == files.TEXT and is_image(file):
        return read_images(file, size, limit, backdrop, most_pixels)

    is_array = file.kind in (files.NPY, files.IDX) or path.suffix.lower() == ".npy"
    values = real_array(str(path), read_array(file) if is_array else read_bitmaps(file))
    values = values[..., None] if values.ndim == 3 else values
    if not values.size or not (values.ndim == 2 or values.shape[3:] in ((1,), (3,))):
        raise ValueError(
            f"{path} holds an array of shape {values.shape}, not pictures: (count, units), "
            "(count, height, width) or (count, height, width, 1 or 3)"
        )
    values = np.asarray(values[:limit], np.float32)
    require_finite(str(path), values)
    if size is not None:
        if values.ndim == 2:
            raise ValueError(f"{path} holds vectors, which have no width and height to resize")
        values = np.stack([resized(picture, size) for picture in values])
    return Images(values, [str(number) for number in range(len(values))], [], backdrop)


def grey(values: np.ndarray) -> np.ndarray:
    """Converts pictures to greyscale and drops the channel axis. Vectors are unchanged."""
    if values.ndim == 2:
        return values
    return values[..., 0] if values.shape[3] == 1 else values @ _LUMA


def with_channels(values: np.ndarray, channels: int) -> np.ndarray:
    """Converts pictures to greyscale (`channels=1`) or colour (`channels=3`)."""
    values = grey(values)[..., None] if channels == 1 else values
    return np.broadcast_to(values, (*values.shape[:3], channels))
