import numpy as np
import pytest

from jnn.data import read_graph


@pytest.mark.parametrize(
    "text",
    [
        "3 2 J\n1 2 1.5\n3 2 1\n",
        "\ufeffMy graph\r\n# of 3 nodes\r\n3,2,\r\n\r\n1, 2, 1.5\r\n,,\r\n3,2,1\r\n",
        "3;2\nfrom;to;weight\n1;2;1,5\n3;2;1\n",
        "3\t2\n1\t2\t1,5 % heavy\n3\t2\t1",
    ],
)
def test_a_graph_as_people_save_it(text, tmp_path):
    (tmp_path / "g").write_text(text, encoding="utf-8")
    expected = [[0, 1.5, 0], [1.5, 0, 1], [0, 1, 0]]
    np.testing.assert_array_equal(read_graph(tmp_path / "g").toarray(), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must start with its counts"),
        ("1 2 1\n2 3 1\n", "but 1 edges follow"),
        ("3 1\n0 2 1\n", "line 2: nodes count from 1 to 3"),
        ("3 1\n1 2 heavy\n", "line 2: an edge is"),
        ("3 2\n1,2,\n2,3,5\n", "only one of lines 2 and 3 has a weight"),
        ("3;1\n1;2;1.200\n", "thousands or decimals"),
        ("3 1\n1 2 nan\n", "not finite"),
        ("999999999999 0\n", "the limit"),
    ],
)
def test_a_bad_graph_is_refused(text, message, tmp_path):
    (tmp_path / "g").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_graph(tmp_path / "g")
