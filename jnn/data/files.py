"""Opening files, pipes and gzipped data, and detecting their format."""

import gzip
import io
import mmap
import re
import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from jnn.core.memory import require_memory

TEXT = "text"
IDX = "an IDX file"
NPY = "an .npy file"
NPZ = "an .npz file"
PARQUET = "a Parquet file"
WORKBOOK = "a spreadsheet"
MATRIX_MARKET = "a Matrix Market file"
DIMACS = "a DIMACS graph"
LIBSVM = "a LIBSVM file"

# Magic numbers. Formats that jnn cannot read are listed too, so that errors can name them.
_SIGNATURES = {
    NPY: rb"\x93NUMPY",
    IDX: rb"\0\0[\x08-\x0e]",
    PARQUET: rb"PAR1[\0-\x1f]",
    WORKBOOK: rb"\xd0\xcf\x11\xe0",
    MATRIX_MARKET: rb"(?i)%%?MatrixMarket",
    DIMACS: rb"(?:c\b[^\r\n]*|\s)*+p[ \t]+\w+[ \t]+\d+[ \t]+\d+\s",
    "a bzip2 archive": rb"BZh[1-9]1AY",
    "an xz archive": rb"\xfd7zXZ",
    "a Zstandard archive": rb"\x28\xb5\x2f\xfd",
    "a 7-Zip archive": rb"7z\xbc\xaf",
    "a tar archive": rb"(?s).{257}ustar[\0 ][0 ][0\0]",
    "an ARFF file": rb"(?i)(?:%[^\r\n]*|\s)*+@relation\s",
    "an HDF5 file": rb"\x89HDF",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "an R data file": rb"RD[AX]\d\n|X\n\0\0",
    "an Arrow file": rb"ARROW1\0",
    "an SQLite database": rb"SQLite format 3\0",
    "a pickle": rb"\x80[\2-\5]",
    "a PDF document": rb"%PDF-",
    "a Git LFS pointer": rb"version https://git-lfs",
    "a JSON file": rb'\s*(\{\s*"|\[\s*[\[{])',
    "an HTML or XML file": rb"(?i)\s*<(!doctype|html|\?xml)",
}
_SPARSE_ROW = re.compile(rb"^[ \t]*[-+\d.eE]++(?:[ \t]++\w++:[-+\d.eE]++)++\s*(?:#|$)", re.M)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class File:
    """An input that can be read repeatedly. Pipes and gzipped files are buffered in memory."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        self._content = None if self.path.is_file() else self.path.read_bytes()
        with self.open() as stream:
            if stream.read(2) == b"\x1f\x8b":
                stream.seek(0)
                self._content = self._decompress(stream)

    def __str__(self) -> str:
        return str(self.path)

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self._content is None else io.BytesIO(self._content)

    def read(self, size: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def mapped(self) -> bytes | mmap.mmap:
        """The whole content, without a copy if the file can be mapped into memory."""
        with self.open() as stream:
            try:
                return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            except (OSError, ValueError):  # it is in memory, empty, or on an unusual file system
                return stream.read()

    @cached_property
    def kind(self) -> str:
        """The format detected from the content: a constant such as `NPY`, or a description."""
        head = self.read(2**16).removeprefix(_BYTE_ORDER_MARK)
        if head.startswith(b"PK\3\4"):
            return self._kind_of_zip()
        for kind, signature in _SIGNATURES.items():
            if re.match(signature, head):
                return kind
        is_named_a_table = self.path.suffix.lower() in (".csv", ".tsv")
        return LIBSVM if _SPARSE_ROW.search(head) and not is_named_a_table else TEXT

    def require(self, wanted: str, *kinds: str) -> None:
        """Raises `ValueError` unless the format is among `kinds`, which `wanted` describes."""
        if self.kind not in kinds:
            fix = "unpack it" if self.kind.endswith("archive") else "convert it"
            raise ValueError(f"{self} is {self.kind}, not {wanted}; {fix} first")

    def _decompress(self, stream: BinaryIO) -> bytes:
        unpacked = io.BytesIO()
        try:
            with gzip.open(stream) as packed:
                while unpacked.write(packed.read(2**24)):
                    require_memory(
                        2 * unpacked.tell(), f"unpacking {self}", "use a part of it", on_host=True
                    )
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{self} is cut short or damaged ({error}); fetch it again") from error
        return unpacked.getvalue()

    def _kind_of_zip(self) -> str:
        try:
            with self.open() as stream, zipfile.ZipFile(stream) as archive:
                names = archive.namelist()
        except zipfile.BadZipFile as error:
            raise ValueError(f"{self} is cut short or damaged ({error}); fetch it again") from error
        if any(name.startswith("xl/") or name == "content.xml" for name in names):
            return WORKBOOK
        return NPZ if all(name.endswith(".npy") for name in names) else "a zip archive"


Source = str | Path | File


def as_file(source: Source) -> File:
    return source if isinstance(source, File) else File(source)
