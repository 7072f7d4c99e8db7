"""A set of pictures, from whichever kind of file holds it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn.core.checks import real_array, require_finite
from jnn.data.arrays import is_idx, read_idx, read_npy
from jnn.data.bitmaps import read_bitmaps
from jnn.data.images import SUFFIXES, Size, images_in, read_images, resized

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Pictures(NamedTuple):
    values: np.ndarray
    """(pictures, height, width, channels), or (pictures, units) from an array of vectors."""
    names: list[str]
    """Each one's file name or, within one file, its number."""

    def grey(self) -> np.ndarray:
        """The values without their axis of channels."""
        if self.values.ndim == 2:
            return self.values
        return self.values[..., 0] if self.values.shape[3] == 1 else self.values @ _LUMA


def read_pictures(path: str | Path, size: Size | None = None, limit: int | None = None) -> Pictures:
    """The first `limit` pictures, resized to `size` = (width, height) if that is given.

    `path` is a folder of images, one image, an `.npy` file, an IDX file or a text file of bitmaps.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_dir() or suffix in SUFFIXES:
        files = images_in(path)[:limit] if path.is_dir() else [path]
        return Pictures(read_images(files, size), [file.name for file in files])

    read = read_npy if suffix == ".npy" else read_idx if is_idx(path) else read_bitmaps
    values = real_array(str(path), read(path))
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
    return Pictures(values, [str(number) for number in range(len(values))])
