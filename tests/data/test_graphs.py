import numpy as np
import pytest

from jnn.data import read_graph

MARKET = "%%MatrixMarket matrix coordinate real "


@pytest.mark.parametrize(
    "text",
    [
        "3 2 J\n1 2 1.5\n3 2 1\n",
        "\ufeffMy graph\r\n# of 3 nodes\r\n3,2,\r\n\r\n1, 2, 1.5\r\n,,\r\n3,2,1\r\n",
        "3;2\nfrom;to;weight\n1;2;1,5\n3;2;1\n",
        "3\t2\n1\t2\t1,5 % heavy\n3\t2\t1",
        "c a graph\rp edge 3 2\re 1 2 1.5\rc more\re 3 2 1\r",
        "p sp 3 4\na 1 2 1.5\na 2 1 1.5\na 3 2 1\na 2 3 1\n",
        MARKET + "symmetric\n% a graph\n3 3 2\n2 1 1.5\n3 2 1",
        MARKET + "general\r\n3 3 4\r\n2 1 1.5\r\n1 2 1.5\r\n3 2 1\r\n2 3 1\r\n",
        MARKET + "general\n3 3 2\n1 2 1.5\n2 3 1\n",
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
        (MARKET + "general\n3 3 2\n1 2 1\n2 1 5\n", "directed"),
        (MARKET + "general\n3 4 1\n1 2 1\n", "not square"),
        (MARKET + "general\n3 3 1\n1 2 1,5\n", "1,5"),
        (MARKET + "general\n3 3 1\n1 2 1e999\n", "not finite"),
        (MARKET + "general\n3 3 2\n1 2 1\n", "Matrix Market"),
        ("p cnf 3 1\n1 -2 0\n", "another problem"),
    ],
)
def test_a_bad_graph_is_refused(text, message, tmp_path):
    (tmp_path / "g").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_graph(tmp_path / "g")


@pytest.mark.parametrize("top", ["2 2\n", MARKET + "symmetric\n2 2 2\n"])
def test_a_loop_counts_once(top, tmp_path):
    (tmp_path / "g").write_text(top + "1 1 3\n2 1 1\n")
    assert read_graph(tmp_path / "g").toarray().tolist() == [[3, 1], [1, 0]]
