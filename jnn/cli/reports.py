"""What `jnn train` prints before and after training, and the files that it writes."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import jnn
from jnn.cli.learning import Outcome
from jnn.cli.terminal import plain
from jnn.cli.training_data import Labelled
from jnn.core.tables import Table

_MOST_SHOWN = 40


def data_facts(found: Labelled) -> dict[str, Any]:
    """Describes how the data was read, for `--json`."""
    return {
        "rows": len(found.y),
        "without_target": int(np.isnan(found.y).sum()),
        "target": found.target,
        "task": "regress" if found.classes is None else "classify",
        "columns": [role._asdict() for role in found.roles],
        "ignored": [r.name for r in found.roles if r.role == "left out" and r.detail != "dropped"],
        "notes": found.notes,
    }


def describe_data(found: Labelled) -> list[str]:
    """Describes how the data was read, as lines of text."""
    task = "regression" if found.classes is None else f"{len(found.classes):,} classes"
    if isinstance(found.x, np.ndarray):
        shape = "x".join(map(str, found.x.shape[1:]))
        return [f"Read {len(found.y):,} examples of {shape} values; {task}.", *found.notes]

    header = "" if found.x.has_header else ", without a header"
    lines = [f"Read {len(found.y):,} rows of {len(found.roles):,} columns{header}.", *found.notes]
    if without := np.isnan(found.y).sum():
        lines.append(f"Rows without a target, which are left out: {without:,}.")
    # In a wide table, numeric columns without missing cells are only counted.
    is_wide = len(found.roles) > _MOST_SHOWN
    shown = [r for r in found.roles if not (is_wide and r[1:] == ("number", 0, ""))]
    rows = [
        [plain(name)[:40], role, f"{missing:,}", task if role == "target" else detail]
        for name, role, missing, detail in shown
    ]
    if is_wide:
        rows.append([f"{len(found.roles) - len(shown):,} others", "number", "0", ""])
    return [*lines, "", *str(Table(["column", "role", "missing", "note"], rows)).split("\n"), ""]


def held_out_score(outcome: Outcome) -> tuple[dict[str, Any], str]:
    """Returns the results for `--json`, and the held-out score as text."""
    predictor, trained_on, truth, predicted = outcome
    facts: dict[str, Any] = {"trained_on": trained_on, "held_out": len(truth)}
    if isinstance(predictor.fitted, jnn.Run):
        facts["epochs"] = predictor.fitted.epochs
    elif hasattr(predictor.fitted, "converged"):
        facts["converged"] = bool(predictor.fitted.converged)
    if predictor.classes is None:
        facts["rmse"] = float(((truth - predicted) ** 2).mean() ** 0.5)
        return facts, f"RMSE {facts['rmse']:.4g}, where the target's deviation is {truth.std():.4g}"
    facts |= {"accuracy": float((truth == predicted).mean()), "classes": predictor.classes.tolist()}
    commonest = max(Counter(truth.tolist()).values()) / len(truth)
    return facts, f"accuracy {facts['accuracy']:.4f}, where the commonest class has {commonest:.4f}"


def write(folder: Path, outcome: Outcome) -> None:
    predictor, _, truth, predicted = outcome
    jnn.save(folder / "model.safetensors", predictor)
    if predictor.classes is None:
        picture = jnn.plot.predictions(truth, predicted, plain(predictor.target))
    else:
        labels = (list(map(plain, each.tolist())) for each in (truth, predicted, predictor.classes))
        picture = jnn.plot.confusion(*labels)
    picture.savefig(folder / "held_out.png")
    if isinstance(run := predictor.fitted, jnn.Run):
        jnn.plot.history(run).savefig(folder / "history.png")
        with (folder / "history.csv").open("w", newline="") as file:
            rows = zip(range(1, run.epochs + 1), *run.history.values(), strict=True)
            csv.writer(file).writerows([["epoch", *run.history], *rows])
