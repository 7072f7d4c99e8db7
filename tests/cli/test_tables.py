"""`jnn train` and `jnn predict` on tables as people have them."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jnn.data import split

rng = np.random.default_rng(0)
SIZES = np.tile([1.0, 3.0], 20) + rng.normal(0, 0.1, 40).round(2)
KINDS = np.tile(["+ve", "\x1b[31m負"], 20)


def write(name, header=True, **columns):
    pd.DataFrame(columns).to_csv(name, index=False, header=header)
    return name


def with_gaps(load):
    x, y = load(return_X_y=True)
    x = np.where(np.random.default_rng(0).random(x.shape) < 0.05, np.nan, x)
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv("all.csv", index=False)
    return x, y


def pipeline_score(model, x, y, stratify):
    training, held_out = split(x, y, stratify=stratify)
    pipeline = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), model)
    return pipeline.fit(*training).score(*held_out), held_out[1]


def test_classifying_with_gaps_does_as_well_as_scikit_learn(jnn):
    peer, _ = pipeline_score(LogisticRegression(), *with_gaps(datasets.load_wine), True)
    assert jnn("train", "all.csv", "--model", "logistic", "--json").json["accuracy"] > peer - 0.02


def test_regressing_with_gaps_does_as_well_as_scikit_learn_and_the_mlp_no_worse(jnn):
    peer, truth = pipeline_score(LinearRegression(), *with_gaps(datasets.load_diabetes), False)
    linear, mlp = (jnn("train", "all.csv", "--model", m, "--json").json for m in ("linear", "mlp"))
    assert 1 - linear["rmse"] ** 2 / truth.var() == pytest.approx(peer, abs=1e-6)
    assert mlp["rmse"] < 1.05 * linear["rmse"]


def test_what_was_understood_is_shown_and_every_row_predicted(jnn, monkeypatch):
    sizes, kinds = np.r_[np.nan, SIZES[1:]], [*KINDS[:-2], "?", ""]
    write("all.csv", Nr=range(40), size=sizes, kind=kinds)
    facts = jnn("train", "all.csv", "--model", "logistic", "--json").json
    assert [tuple(column.values()) for column in facts["columns"]] == [
        ("Nr", "left out", 0, "identifier"),
        ("size", "number", 1, ""),
        ("kind", "target", 2, ""),
    ]
    assert (facts["rows"], facts["without_target"], facts["trained_on"]) == (40, 2, 30)
    shown = jnn("train", "all.csv", "--model", "logistic").out
    assert "Nr left out 0 identifier" in " ".join(shown.split())

    Path("new.csv").write_text("size\n1\n\n3\n")
    first, _, last = jnn("predict", "results/train", "new.csv").out.splitlines()
    assert (first, last) == ("'+ve", "\\x1b[31m負")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = jnn("predict", "results/train", "new.csv", "--probabilities").out.splitlines()
    assert (lines[0], lines[1][:7], len(lines)) == ("kind,\\x1b[31m負,+ve", "+ve,0.0", 4)


def test_the_target_is_the_last_column_and_many_scores_are_regressed_on(jnn, refusal):
    scores = np.arange(20_000) % 101
    write("all.csv", a=scores / 2, **{"class": scores % 2}, score=scores)
    assert "only classifies" in refusal("train", "all.csv", "--model", "logistic")
    facts = jnn("train", "all.csv", "--model", "linear", "--json").json
    assert (facts["target"], "'class'" in facts["notes"][0]) == ("score", True)
    assert "probabilities" in refusal("predict", "results/train", "all.csv", "--probabilities")
    np.savez("all.npz", x=scores / 2, y=scores)
    assert "--task" in refusal("train", "all.npz")


def test_without_a_header_columns_are_matched_by_their_number(jnn, refusal):
    write("all.csv", False, kind=KINDS, size=SIZES, other=SIZES[::-1], number=range(40))
    assert jnn("train", "all.csv", "--target", 1, "--model", "logistic").status == 0
    write("new.csv", False, size=[1, 3], other=[3, 1], number=[7, 8])
    found = jnn("predict", "results/train", "new.csv", "--json").json["predictions"]
    assert found == KINDS[:2].tolist()
    assert "1 columns" in refusal("predict", "results/train", write("few.csv", False, size=[1]))


def test_a_counter_alone_is_regressed_on_but_gives_no_labels_away(jnn, refusal):
    write("line.csv", x=range(40), y=1.5 * np.arange(40))
    assert jnn("train", "line.csv", "--model", "linear", "--json").json["rmse"] < 1e-9
    assert "--keep" in refusal("train", write("sorted.csv", x=range(40), y=np.sort(KINDS)))
