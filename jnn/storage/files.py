"""Writing and reading the file itself."""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jnn.storage.encoding import decode, encode

FORMAT_VERSION = 1


def save(path: str | Path, value: Any) -> None:
    """Writes a run, a sweep, a net, a fitted model, or any nest of arrays and plain values.

    The write is atomic: whatever happens, `path` holds the old file or the new one, whole.
    """
    arrays: dict[str, np.ndarray] = {}
    structure = json.dumps(encode(value, arrays))
    header = {
        "jnn_format": str(FORMAT_VERSION),
        "structure": structure,
        "crc32": _checksum(structure, arrays),
    }
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(safetensors.numpy.save(arrays, header))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | Path, types: Iterable[Any] = ()) -> Any:
    """What `save` wrote. A file holds no code: list your own classes and functions in `types`."""
    with Path(path).open("rb") as file:
        start = file.read(9)
    if len(start) == 9 and start[8:] != b"{":
        raise ValueError(f"{path} is not a jnn file: it is not in the safetensors format")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            _require_our_format(path, header)
            arrays = file.get_tensors()
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated ({error}); copy or save it again") from error
    if header.get("crc32") != _checksum(header.get("structure", ""), arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match; copy or save it again")
    try:
        return decode(json.loads(header["structure"]), arrays, types)
    except ValueError as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from error


def _require_our_format(path: str | Path, header: dict[str, str]) -> None:
    if not header.get("jnn_format", "").isdigit():
        raise ValueError(f"{path} is not a jnn file: another program wrote these safetensors")
    if int(header["jnn_format"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} is from a newer jnn: its format is {header['jnn_format']}, and this one "
            f"reads up to {FORMAT_VERSION}; upgrade jnn"
        )


def _checksum(structure: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(structure.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].ravel().view(np.uint8).data, crc)
    return f"{crc:08x}"
