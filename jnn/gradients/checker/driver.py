"""Running a check: choosing the point and the cotangents, and collecting each leaf's verdict."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from jnn.gradients.checker.arguments import Leaves
from jnn.gradients.checker.evaluation import (
    Evaluation,
    PassCounter,
    norm,
    random_like,
    zero_nonfinite,
)
from jnn.gradients.checker.formats import (
    BFLOAT16,
    FLOAT64,
    eps_of,
    infer_compute_format,
    infer_storage_format,
    narrowest,
)
from jnn.gradients.checker.leaf_checker import LeafChecker, allowance
from jnn.gradients.checker.reports import UNDECIDED, WRONG, LeafCheck, Report
from jnn.gradients.checker.subjects import MODES, Subject

TOLERANCE = 1e-5


@np.errstate(all="ignore")
def check(
    subject: Subject,
    point: Leaves,
    seed: int,
    tolerance: float = TOLERANCE,
    only: Collection[str] | None = None,
    thorough: bool = True,
) -> tuple[Report, Leaves]:
    """Checks the subject's gradient near `point`.

    Args:
        subject: The function and its derivatives.
        point: The parameters, in float64.
        seed: The seed of the random cotangents and directions.
        tolerance: The relative error allowed in each entry.
        only: The paths of the leaves to check. The default is all of them.
        thorough: Turn it off for a scalar loss whose gradient is also compared entry by entry with
            `jax.grad`. The cotangent is then 1, and finite differences probe only whole leaves.

    Returns:
        The report, and the point at which its verdicts were reached.
    """
    paths = [path for path in point if only is None or path in only]
    if not paths:
        raise ValueError("there is nothing to check: no parameter is a trainable array of floats")
    rng = np.random.default_rng(seed)
    outputs = subject.value(point)
    cotangent = _random_cotangent(subject, outputs, rng) if thorough else np.ones(1)
    given = Evaluation(subject, point, cotangent, paths, PassCounter())
    near, scales = _move_off_kinks(given, paths, rng)
    failures = {path: _basic_failure(given, path) or _basic_failure(near, path) for path in paths}
    comparable = [path for path in paths if not failures[path]]
    near = _with_formats(near, given, {path: scales[path] for path in comparable}, rng)

    def checkers(at: Evaluation) -> Callable[[str], LeafChecker]:
        """Returns a factory. A checker holds several leaf-sized arrays, so each is made late."""
        slopes = (abs((at.autodiff or at.claimed)[p] * scales[p]).max() for p in comparable)
        largest = float(max(slopes, default=0))
        return lambda path: LeafChecker(at, path, scales[path], largest, tolerance, rng)

    first = checkers(near)
    needs_second = thorough and comparable and not subject.given_is_grad
    second = checkers(_with_second_cotangent(near, given, rng)) if needs_second else None

    def judge(path: str) -> LeafCheck:
        if failure := failures[path]:
            return failure
        checker = first(path)
        found = checker.judge(thorough)
        if found.verdict != WRONG and second:
            again = _basic_failure(second(path).at, path) or second(path).judge(outputs.size > 1)
            found = again if again.verdict == WRONG else found
        if found.verdict in (WRONG, UNDECIDED) or not given.autodiff:
            return found
        truth = given.autodiff[path]
        allowed = allowance(truth, tolerance + eps_of(near.precision)) + checker.allowed
        if (abs(given.claimed[path] - truth) <= allowed).all():
            return found
        return replace(found, note="it differs from jax.grad only at the given point, on a kink")

    rows = [*map(judge, paths), *(_wrong_values(near, tolerance) if comparable else ())]
    one_sided = [
        row.path
        for row in rows
        if row.verdict == WRONG and row.path in comparable and _reads_one_triangle(given, row.path)
    ]
    if one_sided:
        symmetrised = replace(subject, symmetric=one_sided)
        return check(symmetrised, point, seed, tolerance, only, thorough)
    note = "only one triangle of it is read, so only symmetric changes were tried"
    rows = [replace(r, note=r.note or note) if r.path in subject.symmetric else r for r in rows]
    modes = tuple(mode for mode in MODES if mode in subject.sources)
    report = Report(tuple(rows), near.passes.count, precision=near.precision.name, modes=modes)
    return report, (given if any(_basic_failure(given, path) for path in paths) else near).point


def _random_cotangent(
    subject: Subject, outputs: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws values that are exact in every format. None is 1, so ignoring them is detected."""
    draws = random_like(rng, outputs) * 0.875
    is_complex = np.concatenate([np.full(s, d.kind == "c").ravel() for s, d in subject.outputs])
    real, imaginary = (part.astype(BFLOAT16).astype(float) for part in (draws.real, draws.imag))
    cotangent = real + 1j * imaginary * is_complex if is_complex.any() else real
    if outputs.size == 1 and not is_complex.any():
        cotangent = abs(cotangent)
    return np.where(np.isinf(outputs), 0, cotangent)  # such as masked logits


def _with_second_cotangent(
    near: Evaluation, given: Evaluation, rng: np.random.Generator
) -> Evaluation:
    """Returns `near` with a second cotangent.

    For a scalar output it has the opposite sign. Otherwise it gives more weight to small outputs,
    whose errors the large ones could mask.
    """
    if near.outputs.size == 1:
        return replace(near, cotangent=-2 * near.cotangent.conj())
    sizes = zero_nonfinite(np.maximum(abs(near.outputs), 1e3 * abs(near.outputs - given.outputs)))
    least = eps_of(near.gradient_format) ** 0.5 * sizes.max() or 1
    weights = np.exp2(np.round(np.log2(max(sizes.min(), least) / np.maximum(sizes, least))))
    return replace(near, cotangent=weights * _random_cotangent(near.subject, near.outputs, rng))


def _move_off_kinks(
    given: Evaluation, paths: list[str], rng: np.random.Generator
) -> tuple[Evaluation, Leaves]:
    """Perturbs the point slightly, because zero biases and ties put it exactly on kinks.

    Returns the evaluation at the new point, and the step scale of each entry.
    """
    sizes = {path: abs(zero_nonfinite(given.point[path])) for path in paths}
    typical = {path: _typical_size(given, path, size) for path, size in sizes.items()}
    floored = {path: np.asarray(np.maximum(size, typical[path])) for path, size in sizes.items()}
    # If that leaves the domain (of a logarithm, say), move each entry only up, on its own scale.
    own = {path: np.where(size == 0, floored[path], size) for path, size in sizes.items()}
    for scales, lowest, distance in (
        (floored, -1, 1e-3),
        *((own, 0, r) for r in (1e-3, 1e-6, 1e-9)),
    ):
        moves = {path: scales[path] * rng.uniform(lowest, 1, sizes[path].shape) for path in paths}
        rotated = {
            p: m * (1 + 0.6j) if np.iscomplexobj(given.point[p]) else m for p, m in moves.items()
        }
        near = given.moved(rotated, distance)
        if (np.isfinite(near.outputs) == np.isfinite(given.outputs)).all():
            return near, scales
    return given, own


def _typical_size(at: Evaluation, path: str, sizes: np.ndarray) -> float:
    """Returns a leaf's median non-zero magnitude, raised if it is too small to affect outputs."""
    typical = float(np.quantile(sizes[sizes > 0], 0.5, method="lower")) if sizes.any() else 1.0
    while typical < 1e-6 and norm(at.changes({path: 1.0}, typical)) <= 1e-6 * norm(at.terms):
        typical *= 1e3
    return typical


def _reads_one_triangle(at: Evaluation, path: str) -> bool:
    """Whether the leaf is a symmetric matrix of which the function ignores half, as LAPACK does.

    JAX's rules for such functions hold for symmetric changes only.
    """
    leaf = at.point[path]
    if at.subject.symmetric or leaf.ndim < 2 or not 1 < leaf.shape[-1] == leaf.shape[-2]:
        return False
    if not np.allclose(leaf, leaf.mT.conj(), 0, 1e-6 * abs(leaf).max()):
        return False
    change = 1e-2 * abs(leaf).max() * random_like(np.random.default_rng(0), leaf)
    upper, lower = (
        at.changes({path: half}, 1).any() for half in (np.triu(change, 1), np.tril(change, -1))
    )
    return upper != lower


def _basic_failure(at: Evaluation, path: str) -> LeafCheck | None:
    """Returns a failing row if the gradient is missing, misshapen or not finite, or else None."""
    shape = at.point[path].shape

    def wrong(note: str, index: tuple[int, ...] | None = None) -> LeafCheck:
        return LeafCheck(path, shape, WRONG, np.nan, index=index, note=note)

    if path not in at.claimed:
        return wrong("no gradient was given for it")
    if (given := at.claimed[path].shape) != shape:
        cause = "; it is transposed" if given == shape[::-1] else ""
        return wrong(f"its gradient has shape {given}{cause}")
    if np.iscomplexobj(at.claimed[path]) and np.isrealobj(at.point[path]):
        return wrong("its gradient is complex, though it is real")
    for who, gradients in (("it is", at.claimed), ("jax.grad gives", at.autodiff)):
        if path in gradients and len(bad := np.argwhere(~np.isfinite(gradients[path]))):
            index = tuple(bad[0].tolist())
            return wrong(f"at {list(index)} {who} {gradients[path][index]}", index)
    if np.isnan(at.outputs).any() or np.isinf(at.outputs).all():
        return wrong(f"the function itself is {at.outputs.sum()}")
    return None


def _with_formats(
    near: Evaluation, given: Evaluation, scales: Leaves, rng: np.random.Generator
) -> Evaluation:
    """Returns `near` with the inferred precision of any code that could not be promoted."""
    subject, programs = near.subject, near.subject.programs
    source = subject.sources[0]
    if not scales or (programs.is_exact("value") and programs.is_exact(source)):
        return near
    value_format = FLOAT64
    if not programs.is_exact("value"):
        value_format = infer_storage_format([near.outputs[near.outputs != given.outputs]])
        if "value" not in programs.traced:
            value_format = narrowest(value_format, subject.declared_format("value"))
        if eps_of(value_format) < 1e-6:
            moves = {path: s * random_like(rng, near.point[path]) for path, s in scales.items()}
            inputs = sum(
                norm(zero_nonfinite(near.claimed[path] * near.point[path])) for path in scales
            )
            size = norm(near.terms) + inputs
            hidden = infer_compute_format(lambda t: near.changes(moves, t).sum(), size)
            value_format = narrowest(value_format, hidden)
    # A cotangent of ±1 preserves the gradient's mantissa bits, which reveal its format.
    plain = [replace(at, cotangent=np.sign(at.cotangent.real)) for at in (near, given)]
    varying = (plain[0].claimed[p][plain[0].claimed[p] != plain[1].claimed[p]] for p in scales)
    formats = (
        value_format,
        programs.precision,
        subject.declared_format(source),
        infer_storage_format(varying),
    )
    return replace(near, value_format=value_format, gradient_format=narrowest(*formats))


def _wrong_values(at: Evaluation, tolerance: float) -> list[LeafCheck]:
    """Returns a failing row for each mode whose rules compute different primal outputs."""
    rows = []
    eps = max(eps_of(at.value_format), eps_of(at.subject.programs.precision))
    outputs = zero_nonfinite(at.outputs)
    for mode in set(MODES).intersection(at.subject.sources):

        def gap(at: Evaluation, mode: str = mode) -> np.ndarray:
            own = at.subject.value_in(mode, at.point)
            return np.where(own == at.outputs, 0, own - at.outputs)

        allowed = allowance(outputs, tolerance + 2 * eps)
        allowed += 4 * eps_of(at.value_format) * abs(outputs).max()
        if (abs(gap(at)) <= allowed).all():
            continue
        if len(bad := np.flatnonzero(~(abs(gap(at)) <= allowed + at.rounding_bound(gap)))):
            true = at.outputs[bad[0]]
            note = f"the function gives {true:.7g}, but its rule {true + gap(at)[bad[0]]:.7g}"
            shape = at.subject.outputs[0][0] if len(at.subject.outputs) == 1 else outputs.shape
            rows.append(LeafCheck(f"value in {mode} mode", shape, WRONG, np.nan, note=note))
    return sorted(rows, key=lambda row: row.path)
