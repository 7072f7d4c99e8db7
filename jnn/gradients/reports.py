"""What a gradient check found."""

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


@dataclass(frozen=True, repr=False)
class Report(ShownAsTable):
    """Print it for the table. In a test, write `assert report.ok, report.summary`."""

    leaves: tuple[LeafCheck, ...]
    passes: int
    """The evaluations of the function that finite differences took."""
    culprit: str | None = None
    """The path of the layer whose backward first goes wrong, or `"loss"`."""
    diagnosis: str = ""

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
                leaf.verdict,
            ]
            for leaf in self.leaves
        ]
        header = ["leaf", "shape", "gradient", "vs jax.grad", "vs differences", "verdict"]
        notes = [f"{leaf.path}: {leaf.note}." for leaf in self.leaves if leaf.note]
        return Table(header, rows, [*notes, self._verdict()])

    def _verdict(self) -> str:
        total = sum(leaf.verdict != "fixed" for leaf in self.leaves)
        if self.ok:
            return f"{total} of {total} gradients are right."
        counts = {"wrong": len(self.failures), "undecided": len(self.undecided)}
        found = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        return f"Of {total} gradients, {found}. {self.diagnosis}".rstrip()


def _short(number: float | None) -> str:
    return "-" if number is None else f"{number:.1e}"
