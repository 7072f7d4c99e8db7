import numpy as np
import pandas as pd
import pytest

from jnn.data import read_table
from jnn.data.features import table_encoder
from jnn.data.roles import labels_of, roles_of

rng = np.random.default_rng(0)


@pytest.fixture
def table(tmp_path):
    def made(**columns):
        pd.DataFrame(columns).to_csv(tmp_path / "table.csv", index=False)
        return read_table(tmp_path / "table.csv", header=True)

    return made


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (np.arange(100), "left out"),
        (rng.permutation(100) + 500, "left out"),
        (np.sort(rng.choice(200, 100, replace=False)), "left out"),
        (np.where(rng.random(100) < 0.05, np.nan, 10 * np.arange(100)), "left out"),
        ([f"P{n}" for n in range(100)], "left out"),
        ([np.nan] * 100, "left out"),
        (rng.integers(100, size=100), "number"),
        (rng.choice(10**6, 100, replace=False), "number"),
        (np.sort(rng.random(100)), "number"),
        (rng.choice(["2", "3", "4", "5more"], 100), "category"),
        (rng.choice([*map(str, range(16)), *"ABCD"], 100), "category"),
    ],
)
def test_a_column_is_known_by_its_content(table, values, role):
    found = table(y=[0, 1] * 50, X=values)
    assert roles_of(found, "y")[1].role == role


def test_roles_can_be_overruled(table):
    found = table(a=range(20), b=[1, 2] * 10, c=[1.5] * 20, y=[0, 1] * 10)
    roles = roles_of(found, "y", keep=["a"], categorical=["B"], drop=["c"])
    assert [role.role for role in roles] == ["number", "category", "left out", "target"]
    with pytest.raises(ValueError, match="both dropped and used"):
        roles_of(found, "y", keep=["a"], drop=["a"])


@pytest.mark.parametrize("pair", [("1", "01"), ("bean", "Bean"), ("1.1", "1.10"), ("a", "a.")])
def test_labels_that_may_be_one_class_are_refused_unless_taken_as_spelled(table, pair):
    found = table(x=range(3), y=[*pair, "?"])
    with pytest.raises(ValueError, match=f"row 3, column 'y': '{pair[1]}'.*--categorical"):
        labels_of(found, "y", as_spelled=False)
    assert labels_of(found, "y", as_spelled=True).tolist() == [*pair, ""]


def test_a_whole_number_is_one_class_with_or_without_its_point(table):
    assert labels_of(table(x=range(3), y=["1", "1.0", "2"]), "y", False).tolist() == ["1", "1", "2"]


def test_the_encoder_learns_from_the_training_rows_alone(table):
    found = table(a=[1, None, 3, 4], b=[5, 6, 7, None], c=["x", None, "x", "new"], y=range(4))
    encoder = table_encoder(found, roles_of(found, "y"), np.arange(3))
    expected = [[1, 5, 0, 1, 0], [np.nan, 6, 1, 0, 1], [3, 7, 0, 1, 0], [4, np.nan, 0, 0, 0]]
    np.testing.assert_array_equal(encoder(found), expected)
    assert encoder.unseen(found) == ["1 of 'c' are new, such as 'new' in row 5."]


def test_another_unit_than_in_training_is_refused(table):
    found = table(a=["1.5 kg", "2 kg"], y=[0, 1])
    encoder = table_encoder(found, roles_of(found, "y"), np.arange(2))
    assert encoder(table(a=[3], y=[0])).tolist() == [[3]]
    with pytest.raises(ValueError, match="'3 lb' is not in kg"):
        encoder(table(a=["3 lb"], y=[0]))
