"""What a gradient check found."""

from collections.abc import Iterator
from dataclasses import dataclass

from jnn.core.tables import ShownAsTable, Table

WRONG, UNDECIDED = "WRONG", "UNDECIDED"


@dataclass(frozen=True)
class LeafCheck:
    """The verdict on one array. Errors are relative to the size of its gradient."""

    path: str
    shape: tuple[int, ...]
    verdict: str
    """`"ok"`, `"negligible"` (zero but for rounding), `"fixed"`, `"WRONG"` or `"UNDECIDED"`."""
    size: float = 0.0
    """The root mean square of the gradient."""
    autodiff_error: float | None = None
    differences_error: float | None = None
    index: tuple[int, ...] | None = None
    """The worst entry of a wrong leaf."""
    note: str = ""
    resolution: float | None = None
    """The least error that would have shown in any one entry of a leaf that passed: as a share of
    that entry, or of `size` if the entry is smaller."""


@dataclass(frozen=True, repr=False)
class Report(ShownAsTable):
    """Print it for the table. In a test, write `assert report.ok, report.summary`."""

    leaves: tuple[LeafCheck, ...]
    passes: int
    """The evaluations of the function that finite differences took."""
    culprit: str | None = None
    """The path of the layer whose backward first goes wrong, or `"loss"`."""
    diagnosis: str = ""
    precision: str = "float64"
    """The narrowest format in which the function or its derivatives compute."""
    modes: tuple[str, ...] = ()
    """The modes of autodiff that were run: `"reverse"`, `"forward"`, both or neither."""
    without_backward: tuple[str, ...] = ()
    """The layers, or the loss, that have no backward, so that `jax.grad` stood in for it."""

    @property
    def resolution(self) -> float | None:
        """The least relative error that would have shown in any entry of any `ok` leaf."""
        return max((leaf.resolution for leaf in self.leaves if leaf.resolution), default=None)

    @property
    def failures(self) -> list[str]:
        return [leaf.path for leaf in self.leaves if leaf.verdict == WRONG]

    @property
    def undecided(self) -> list[str]:
        return [leaf.path for leaf in self.leaves if leaf.verdict == UNDECIDED]

    @property
    def ok(self) -> bool:
        return not self.failures and not self.undecided

    def __bool__(self) -> bool:
        return self.ok

    @property
    def summary(self) -> str:
        """The verdict in one line."""
        if self.ok:
            return self._verdict()
        path = (self.failures or self.undecided)[-1]
        note = next(leaf.note for leaf in self.leaves if leaf.path == path)
        return f"{self._verdict()} {path}: {note}."

    def table(self) -> Table:
        rows = [
            [
                leaf.path,
                str(leaf.shape),
                *map(_short, (leaf.size, leaf.autodiff_error, leaf.differences_error)),
                _short(leaf.resolution),
                leaf.verdict,
            ]
            for leaf in self.leaves
        ]
        header = ["leaf", "shape", "gradient", "vs jax.grad", "vs differences", "resolution"]
        notes = [f"{leaf.path}: {leaf.note}." for leaf in self.leaves if leaf.note]
        return Table([*header, "verdict"], rows, [*notes, *self._remarks(), self._verdict()])

    def _remarks(self) -> Iterator[str]:
        if self.without_backward:
            yield f"jax.grad stood in for the backward of {', '.join(self.without_backward)}."
        if self.modes == ("forward",):
            yield "Only forward mode was checked."
        if self.ok and self.resolution:
            narrow = f"The code computes in {self.precision}. " * (self.precision != "float64")
            least = _short(self.resolution)
            yield f"{narrow}A relative error of {least} in any one entry would have shown."

    def _verdict(self) -> str:
        total = sum(leaf.verdict != "fixed" for leaf in self.leaves)
        if self.ok and (self.resolution or 0) > 0.1 and self.precision != "float64":
            return (
                f"{total} of {total} gradients are right as far as {self.precision} can show, "
                f"which is to {self.resolution:.0%} in any one entry."
            )
        if self.ok:
            return f"{total} of {total} gradients are right."
        counts = {"wrong": len(self.failures), "undecided": len(self.undecided)}
        found = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        return f"Of {total} gradients, {found}. {self.diagnosis}".rstrip()


def _short(number: float | None) -> str:
    return "-" if number is None else f"{number:.1e}"
