import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jnn
from jnn import classic


def test_gates():
    pairs = jnn.data.xor()[0]
    assert classic.AND().predict(pairs).tolist() == [0, 0, 0, 1]
    assert classic.OR().predict(pairs).tolist() == [0, 1, 1, 1]
    assert classic.NOT().predict([[0], [1]]).tolist() == [1, 0]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=8, max_size=8))
def test_any_truth_table(table):
    np.testing.assert_array_equal(
        classic.from_truth_table(table).predict(jnn.data.parity(3)[0]), table
    )


def test_a_loop_passes_a_pulse_round_a_ring():
    ring = classic.circuit([[1, 0, 0]], np.roll(np.eye(3), 1, 1), [1, 1, 1])
    np.testing.assert_array_equal(ring.run([[1], *[[0]] * 5]), np.tile(np.eye(3), (2, 1)))


def test_bad_input():
    with pytest.raises(ValueError, match="0 or 1"):
        classic.AND().predict([1, -1])
    with pytest.raises(ValueError, match="2 inputs"):
        classic.AND().predict([1])
    with pytest.raises(ValueError, match="2, 4, 8"):
        classic.from_truth_table([0, 1, 1])
