"""False alarms and missed faults of gradient checkers, each with its defaults."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.test_util
import numpy as np
import torch

import jnn
from benchmarks import checker_faults, checker_speed
from benchmarks.checker_cases import LOSS, Case, correct_cases, faulty_cases
from benchmarks.checker_corpus import corpus
from benchmarks.report import table


def with_jnn(case: Case) -> bool:
    """Whether the verdict is right. For a fault, jnn must also name its leaf, and no other."""
    return _is_right(jnn.check_gradient(case.value, case.params, case.gradient), case)


def with_jnn_differences_alone(case: Case) -> bool:
    """The gradient as a `custom_vjp`, where `jax.grad` is no second opinion."""
    return _is_right(jnn.check_gradient(_with_custom_vjp(case), case.params), case)


def with_check_grads(case: Case) -> bool:
    with jax.enable_x64():
        params = jax.tree.map(np.float64, case.params)
        try:
            jax.test_util.check_grads(_with_custom_vjp(case), (params,), order=1, modes=["rev"])
        except AssertionError:
            return case.faulty_leaf is not None
    return case.faulty_leaf is None


def with_gradcheck(case: Case) -> bool:
    leaves = [torch.tensor(np.float64(a), requires_grad=True) for a in jax.tree.leaves(case.params)]
    passed = torch.autograd.gradcheck(case.torch_value, tuple(leaves), raise_exception=False)
    return passed == (case.faulty_leaf is None)


CHECKERS: dict[str, Callable[[Case], bool]] = {
    "jnn": with_jnn,
    "jnn, as a `custom_vjp`": with_jnn_differences_alone,
    "`jax.test_util.check_grads`": with_check_grads,
    "`torch.autograd.gradcheck`": with_gradcheck,
}


def run(quick: bool) -> None:
    torch.set_num_threads(1)  # on matrices this small, more only spin
    _score_corpus(1 if quick else None)
    correct, faulty = (6, 7) if quick else (500, 200)
    _score("Networks in float64: false alarms", correct_cases(correct))
    _score("Networks in float64: planted faults missed", faulty_cases(faulty))
    header = ["function", "processor ms"]
    speeds = ([name, processor] for name, _, processor in checker_speed.rows(1 if quick else 15))
    table("A check of a new small function, with any compilation", header, speeds)

    model, x = jnn.lenet5(), np.random.default_rng(0).random((32, 28, 28, 1))
    start = time.process_time()
    report = jnn.check_backprop(
        model, LOSS, model.init(jax.random.key(0), x), x, np.arange(32) % 10
    )
    seconds = time.process_time() - start
    row = ["LeNet-5, 32 images", f"{seconds:.1f}", report.summary]
    table("One check, with init and compilation", ["model", "processor s", "verdict"], [row])


def _score(title: str, cases: Iterable[Case]) -> None:
    seen: Counter[str] = Counter()
    mistakes: dict[str, Counter[str]] = {name: Counter() for name in CHECKERS}
    seconds = dict.fromkeys(CHECKERS, 0.0)
    for case in cases:
        seen.update([case.kind])
        for name, is_right in CHECKERS.items():
            start = time.process_time()
            mistakes[name][case.kind] += not is_right(case)
            seconds[name] += time.process_time() - start
    rows = [[f"{k} ({n})", *(str(m[k]) for m in mistakes.values())] for k, n in seen.items()]
    rows.append([f"all ({seen.total()})", *(str(m.total()) for m in mistakes.values())])
    rows.append(
        ["processor ms a case", *(f"{1e3 * s / seen.total():.0f}" for s in seconds.values())]
    )
    table(title, ["case", *CHECKERS], rows)


def _score_corpus(most: int | None) -> None:
    sizes = {name: len(found[:most]) for name, found in corpus().items()}
    sources = ", ".join(f"{size} from {name}" for name, size in sizes.items())
    counts = {p: checker_faults.verdicts(p, most) for p in checker_faults.FAULT_SIZES}
    for is_faulty, title, mistake in (
        (False, f"{sum(sizes.values())} right functions ({sources}): false alarms", "wrong"),
        (True, "The same with planted faults: passed", "ok"),
    ):
        rows = []
        for precision, found in counts.items():
            row = (found[is_faulty, name] for name in checker_faults.CHECKERS)
            cells = (f"{c[mistake]} / {c['undecided']} / {c['crash']} of {c.total()}" for c in row)
            rows.append([precision, *cells])
        table(f"{title} / undecided / crashed", ["precision", *checker_faults.CHECKERS], rows)


def _is_right(report: jnn.Report, case: Case) -> bool:
    return report.failures == [case.faulty_leaf] if case.faulty_leaf else report.ok


def _with_custom_vjp(case: Case) -> Callable[[Any], jax.Array]:
    def backward(params: Any, cotangent: jax.Array) -> tuple[Any]:
        return (jax.tree.map(lambda leaf: cotangent * leaf, case.gradient(params)),)

    f = jax.custom_vjp(lambda params: case.value(params))
    f.defvjp(lambda params: (case.value(params), params), backward)
    return f
