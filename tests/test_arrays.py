import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jnn.core.arrays import column_names, jax_ready, label_array, real_array

FRAME = pd.DataFrame({"a": [0.5, 1.5], "b": [True, False], "c": pd.array([3, None], "Int64")})


@given(st.lists(st.integers(-(2**70), 2**70), min_size=1))
def test_integers_enter_jax_with_their_value(values):
    np.testing.assert_allclose(jnp.asarray(jax_ready("x", values)), np.float64(values), rtol=1e-7)


def test_only_what_must_change_does():
    small, large = np.array([-(2**31), 2**31 - 1]), np.array([2**31])
    assert jax_ready("x", small) is small
    with pytest.raises(ValueError, match=r"x reaches 1e\+300, which float32 cannot hold"):
        jax_ready("x", [np.nan, -1e300])
    with jax.enable_x64():
        assert jax_ready("x", large) is large


def test_frames_of_mixed_columns_and_masked_arrays():
    np.testing.assert_array_equal(real_array("x", FRAME), [[0.5, 1, 3], [1.5, 0, np.nan]])
    np.testing.assert_array_equal(
        real_array("x", FRAME[["a", "b"]].to_numpy()), [[0.5, 1], [1.5, 0]]
    )
    np.testing.assert_array_equal(real_array("x", np.ma.masked_equal([1, 9], 9)), [1, np.nan])
    assert real_array("x", FRAME[["a", "b"]].astype({"a": "float32"})).dtype == np.float32
    assert column_names(pd.DataFrame(np.eye(2))) is None


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (FRAME[["a", "b"]], "lacks the column 'c'"),
        (FRAME.assign(d=1), "column 'd' that the model never saw"),
        (FRAME[["a", "b", "c", "a"]], "names repeat"),
        (FRAME.assign(b=["u", "v"]), "its column 'b' does not"),
        (scipy.sparse.eye_array(2), "toarray"),
        (jax.random.key(0), "real numbers"),
    ],
)
def test_refusals_name_the_cause(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        real_array("x", value, columns=("a", "b", "c"))


@pytest.mark.parametrize(
    "labels",
    [
        ["a", np.nan],
        ["a", None],
        np.array([1, np.nan], object),
        pd.Series(["a", None], dtype="category"),
        pd.Series(["a", pd.NA], dtype="string"),
        pd.Series([True, pd.NA], dtype="boolean"),
        np.array(["2020", "NaT"], "datetime64[Y]"),
    ],
)
def test_a_missing_label_is_refused_in_every_spelling(labels):
    with pytest.raises(ValueError, match="missing value, first in row 1"):
        label_array("y", labels)


@pytest.mark.parametrize("labels", [[1, "1"], [0.5, 2**60, 2**60 + 1]])
def test_labels_are_never_merged(labels):
    with pytest.raises(ValueError, match="make them"):
        label_array("y", labels)
