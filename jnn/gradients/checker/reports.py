"""The results of a gradient check."""

from collections.abc import Iterator
from dataclasses import dataclass

from jnn.core.tables import ShownAsTable, Table

WRONG, UNDECIDED = "WRONG", "UNDECIDED"


@dataclass(frozen=True)
class LeafCheck:
    """The verdict on one parameter array: a row of a `Report`.

    >>> import numpy as np, jnn
    >>> report = jnn.check_gradient(lambda p: (p["w"] ** 2).sum(), {"w": np.ones(3)})
    >>> leaf = report.leaves[0]
    >>> leaf.path, leaf.shape, leaf.verdict
    ('w', (3,), 'ok')
    """

    path: str
    """The array's path in `params`, such as `00_dense/kernel`."""
    shape: tuple[int, ...]
    """The array's shape."""
    verdict: str
    """`"ok"`, `"negligible"` (zero up to rounding), `"fixed"`, `"WRONG"` or `"UNDECIDED"`."""
    size: float = 0.0
    """The root mean square of the gradient."""
    autodiff_error: float | None = None
    """The largest difference from `jax.grad`, relative to its root mean square, if compared."""
    differences_error: float | None = None
    """The largest relative difference from finite differences, if those were accurate enough."""
    index: tuple[int, ...] | None = None
    """The index of the worst entry, if the gradient is wrong."""
    note: str = ""
    """Details, such as the values that disagree and the likely mistake."""
    resolution: float | None = None
    """If the leaf passed, the smallest error that would have been detected in any single entry.
    It is relative to that entry, or to `size` if that is larger."""


@dataclass(frozen=True, repr=False)
class Report(ShownAsTable):
    """The result of `check_gradient` or `check_backprop`. It prints as a table.

    In a test, write `assert report.ok, report.summary`.

    >>> import numpy as np, jnn
    >>> report = jnn.check_gradient(lambda w: np.cos(w).sum(), np.ones(3), grad=np.sin)
    >>> report.ok, report.failures
    (False, ['params'])
    >>> report.summary.endswith("its sign is flipped.")
    True
    """

    leaves: tuple[LeafCheck, ...]
    """One verdict for each parameter array."""
    passes: int
    """The number of function evaluations used for finite differences."""
    culprit: str | None = None
    """The path of the layer whose backward first goes wrong, or `"loss"`."""
    diagnosis: str = ""
    """A sentence that describes the culprit's mistake."""
    precision: str = "float64"
    """The narrowest format in which the function or its derivatives compute."""
    modes: tuple[str, ...] = ()
    """The modes of autodiff that were run: `"reverse"`, `"forward"`, both or neither."""
    without_backward: tuple[str, ...] = ()
    """The layers, or the loss, that have no `backward`, for which `jax.grad` was used instead."""

    @property
    def resolution(self) -> float | None:
        """The worst `resolution` among the leaves that passed, or None if none has one."""
        return max((leaf.resolution for leaf in self.leaves if leaf.resolution), default=None)

    @property
    def failures(self) -> list[str]:
        """The paths of the leaves whose verdict is `"WRONG"`."""
        return [leaf.path for leaf in self.leaves if leaf.verdict == WRONG]

    @property
    def undecided(self) -> list[str]:
        """The paths of the leaves whose verdict is `"UNDECIDED"`."""
        return [leaf.path for leaf in self.leaves if leaf.verdict == UNDECIDED]

    @property
    def ok(self) -> bool:
        """Whether no leaf is wrong or undecided. It is also the report's truth value."""
        return not self.failures and not self.undecided

    def __bool__(self) -> bool:
        return self.ok

    @property
    def summary(self) -> str:
        """The verdict in one line, with the details of one failure if there is any."""
        if self.ok:
            return self._verdict()
        path = (self.failures or self.undecided)[-1]
        note = next(leaf.note for leaf in self.leaves if leaf.path == path)
        return f"{self._verdict()} {path}: {note}."

    def table(self) -> Table:
        """Formats the report.

        Returns:
            A `Table` with a row for each leaf, followed by notes and the verdict.
        """
        rows = [
            [
                leaf.path,
                str(leaf.shape),
                *map(_format_number, (leaf.size, leaf.autodiff_error, leaf.differences_error)),
                _format_number(leaf.resolution),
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
            least = _format_number(self.resolution)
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


def _format_number(number: float | None) -> str:
    return "-" if number is None else f"{number:.1e}"
