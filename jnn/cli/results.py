"""A command's output folder. A run replaces that command's earlier files, and no others."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from jnn.data.outputs import LIST_NAME, Written, checksum, written_in


class Results:
    """An output folder. Create it before the work starts, so that a clash is refused early."""

    def __init__(
        self, folder: Path, command: str, names: Iterable[str], inputs: Iterable[Path | None] = ()
    ) -> None:
        self.folder, self.command = folder, command
        self._inputs = [path for path in inputs if path is not None and path.exists()]
        self.require_free(names)
        folder.mkdir(parents=True, exist_ok=True)

    def require_free(self, names: Iterable[str]) -> None:
        """Raises an error if writing these files would overwrite an input or a user's file."""
        names, written = list(names), written_in(self.folder)
        for name in [*names, *self._earlier(written)]:
            path = self.folder / name
            if any(self._is_input(path, each) for each in self._inputs):
                raise ValueError(
                    f"the results would overwrite the input {path}; choose another --out"
                )
        for name in names:
            if name not in written and ((path := self.folder / name).exists() or path.is_symlink()):
                raise ValueError(
                    f"the results would overwrite {path}, which is not on record as jnn's; "
                    "move it, or choose another --out"
                )

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a temporary folder, whose files replace the last run's if the block succeeds."""
        with tempfile.TemporaryDirectory(prefix=".jnn-", dir=self.folder) as temporary:
            yield (draft := Path(temporary))
            files = [path for path in draft.rglob("*") if path.is_file()]
            new = {
                path.relative_to(draft).as_posix(): Written(self.command, checksum(path))
                for path in files
            }
            self.require_free(new)
            written = written_in(self.folder)
            for name in self._earlier(written):
                (self.folder / name).unlink()
                del written[name]
            self._list(written | new)
            for name in new:
                (self.folder / name).parent.mkdir(exist_ok=True)
                shutil.move(draft / name, self.folder / name)

    def record(self, path: Path) -> None:
        """Lists a file that was written in place, so that the next run's results replace it."""
        self._list(written_in(self.folder) | {path.name: Written(self.command, checksum(path))})

    def _earlier(self, written: dict[str, Written]) -> list[str]:
        return [name for name, entry in written.items() if entry.command == self.command]

    def _is_input(self, path: Path, given: Path) -> bool:
        """Whether `path` is the input `given`, or lies in an input folder inside the results."""
        if not given.is_dir():
            return path.exists() and path.samefile(given)
        is_among_results = not self.folder.resolve().is_relative_to(given.resolve())
        return is_among_results and path.resolve().is_relative_to(given.resolve())

    def _list(self, written: dict[str, Written]) -> None:
        (self.folder / LIST_NAME).write_text(json.dumps(written, indent=1), "utf-8")
