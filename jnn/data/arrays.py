"""Files of plain arrays."""

import gzip
import math
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

_GZIP = b"\x1f\x8b"
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(path: Path) -> bool:
    """IDX files have no suffix of their own, so this goes by their first bytes."""
    with path.open("rb") as file:
        return file.read(2) in (_GZIP, b"\0\0")


def read_idx(path: str | Path) -> np.ndarray:
    """The array in an IDX file, MNIST's format, gzipped or not."""
    content = Path(path).read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(_GZIP) else content
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut short or damaged ({error}); fetch it again") from error
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise ValueError(f"{path} is not an IDX file")
    dtype, start = np.dtype(_IDX_TYPES[content[2]]), 4 + 4 * content[3]
    if len(content) < start:
        raise ValueError(f"{path} is cut short within its header; fetch it again")
    shape = struct.unpack(f">{content[3]}I", content[4:start])
    if len(content) - start != (promised := math.prod(shape) * dtype.itemsize):
        raise ValueError(
            f"{path} is cut short or damaged: an array of {shape} takes {promised:,} bytes, "
            f"but it holds {len(content) - start:,}; fetch it again"
        )
    return (
        np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))
    )


def read_npy(path: str | Path) -> np.ndarray:
    """The array in an `.npy` file. Pickled objects are refused."""
    with Path(path).open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise ValueError(f"{path} is not a whole .npy file of plain values: {error}") from error


def read_npz(path: str | Path) -> dict[str, np.ndarray]:
    """The named arrays in an `.npz` file. Pickled objects are refused."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole .npz file of plain values: {error}") from error
