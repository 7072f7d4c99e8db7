"""`save` and `load`: the safetensors container, atomic writes and checksums."""

import json
import os
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import PyTree
from zlib_ng import zlib_ng  # the same CRC-32 as zlib's, several times faster

from jnn.storage.code import Types, UserCode
from jnn.storage.decoding import decode
from jnn.storage.encoding import Arrays, encode

FORMAT_VERSION = 1
_LARGEST_HEADER = 100_000_000
"""The largest header, in bytes, that safetensors will read."""


def save(path: str | Path, value: object) -> None:
    """Saves a model, a result, or any nested structure of these, arrays and plain values.

    `load` restores the same values and types. A value that would not round-trip raises
    `TypeError`. Your own classes and functions are stored by name, so a function that holds arrays
    is refused. The write is atomic: `path` holds either the old file or the complete new one.

    Args:
        path: The file, by convention `*.safetensors`. Missing folders are created.
        value: The object to save. It can contain lists, tuples, dicts, dataclasses and random keys.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/notes.safetensors", {"sizes": (3, 4), "w": np.ones(2)})
    ...     load(f"{folder}/notes.safetensors")
    {'sizes': (3, 4), 'w': array([1., 1.])}
    """
    write(path, value, check_code=True)


def load(path: str | Path, types: Types = ()) -> PyTree:
    """Loads a file that `save` wrote in this or an earlier release. No code in it is run.

    Args:
        path: The file. One that is truncated, corrupt, not from jnn or from a newer jnn raises
            `ValueError`.
        types: A list of your own classes and functions that the file refers to. If names are
            ambiguous or have changed, pass a dict keyed by the stored name or by the path in the
            saved object.

    Returns:
        The saved object. A function that is missing from `types` is replaced by a placeholder,
        which raises an error when it is called.

    >>> import tempfile
    >>> def double(x):
    ...     return 2 * x
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/step.safetensors", {"step": double})
    ...     load(f"{folder}/step.safetensors", types=[double])["step"](4)
    8
    """
    return read(path, types, require_classes=True)


def write(path: str | Path, value: object, check_code: bool) -> None:
    """Implements `save`. Checkpoints turn `check_code` off, as resuming passes the code again."""
    arrays: Arrays = {}
    structure = json.dumps(encode(value, arrays, check_code))
    header = {"jnn_format": str(FORMAT_VERSION), "structure": structure}
    header |= _checksums(structure, arrays)
    if len(json.dumps([header, list(arrays)])) + 128 * len(arrays) > _LARGEST_HEADER:
        raise ValueError("a file holds at most 100 MB of plain values; put long lists into arrays")
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors makes files that only their owner reads
        safetensors.numpy.save_file(arrays, partial, header)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(PermissionError):  # a file system without modes
            partial.chmod(usual_mode)
        partial.replace(path)
    except safetensors.SafetensorError as error:
        raise OSError(f"{path} cannot be written: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | Path, types: Types, require_classes: bool) -> PyTree:
    """Implements `load`. Resuming from a checkpoint turns `require_classes` off."""
    user_code = UserCode(types)
    with Path(path).open("rb") as file:
        start = file.read(9)
    if len(start) == 9 and start[8:] != b"{":
        raise ValueError(f"{path} is not a jnn file: it is not in the safetensors format")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            _require_our_format(path, header)
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        state = "damaged" if _has_declared_size(Path(path)) else "truncated"
        raise ValueError(f"{path} is {state} ({error}); copy or save it again") from error
    expected = _checksums(header.get("structure", ""), arrays)
    # The first release wrote no checksum of the layout.
    if any(({"layout_crc32": crc} | header).get(name) != crc for name, crc in expected.items()):
        raise ValueError(f"{path} is damaged: its checksum does not match; copy or save it again")
    try:
        return decode(json.loads(header["structure"]), arrays, user_code, require_classes)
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


def _has_declared_size(path: Path) -> bool:
    """Whether the file is at least as long as its header says."""
    with path.open("rb") as file:
        length, size = int.from_bytes(file.read(8), "little"), path.stat().st_size
        if size < 8 + length:
            return False
        try:
            entries = json.loads(file.read(length)).values()
            return size >= 8 + length + max(e.get("data_offsets", [0, 0])[1] for e in entries)
        except (ValueError, TypeError, AttributeError, IndexError):
            return True


def _checksums(structure: str, arrays: Arrays) -> dict[str, str]:
    crc = zlib_ng.crc32(structure.encode())
    for name in sorted(arrays):
        crc = zlib_ng.crc32(arrays[name].ravel().view(np.uint8).data, crc)
    layout = json.dumps(
        [[name, arrays[name].dtype.name, arrays[name].shape] for name in sorted(arrays)]
    )
    return {"crc32": f"{crc:08x}", "layout_crc32": f"{zlib_ng.crc32(layout.encode()):08x}"}
