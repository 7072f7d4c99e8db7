"""Files of plain arrays."""

import math
import struct
import zipfile
import zlib

import numpy as np

from jnn.data.files import IDX, NPY, NPZ, TEXT, Source, as_file

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Source) -> np.ndarray:
    """The array in an IDX file, MNIST's format, gzipped or not."""
    file = as_file(path)
    file.require(IDX, IDX)
    content = file.read()
    if len(content) < 4 or len(content) < (start := 4 + 4 * content[3]):
        raise ValueError(f"{file} is cut short within its header; fetch it again")
    if content[2] not in _IDX_TYPES:
        raise ValueError(f"{file} is not an IDX file")
    dtype, shape = (
        np.dtype(_IDX_TYPES[content[2]]),
        struct.unpack_from(f">{content[3]}I", content, 4),
    )
    if len(content) - start != (promised := math.prod(shape) * dtype.itemsize):
        raise ValueError(
            f"{file} is cut short or damaged: an array of {shape} takes {promised:,} bytes, "
            f"but it holds {len(content) - start:,}; fetch it again"
        )
    return (
        np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))
    )


def read_npy(path: Source) -> np.ndarray:
    """The array in an `.npy` file. Pickled objects are refused."""
    file = as_file(path)
    file.require(NPY, NPY, TEXT)
    with file.open() as stream:
        try:
            return np.lib.format.read_array(stream, allow_pickle=False)
        except ValueError as error:
            raise ValueError(f"{file} is not a whole .npy file of plain values: {error}") from error


def read_npz(path: Source) -> dict[str, np.ndarray]:
    """The named arrays in an `.npz` file. Pickled objects are refused."""
    file = as_file(path)
    file.require(NPZ, NPZ, TEXT)
    try:
        with file.open() as stream, np.lib.npyio.NpzFile(stream) as archive:
            return dict(archive)
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{file} is not a whole .npz file of plain values: {error}") from error


def read_array(path: Source) -> np.ndarray:
    """The array in an `.npy` or IDX file."""
    file = as_file(path)
    return read_idx(file) if file.kind == IDX else read_npy(file)
