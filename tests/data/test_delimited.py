import numpy as np
import pytest

from jnn import data

CLEAN = "width,colour name,kind\n1.5,dark red,007\n-2,blue,008\n30.25,blue,007\n"


def read(tmp_path, text, **options):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return data.read_table(tmp_path / "table.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("width,colour name", "WIDTH,Colour_Name"),
        CLEAN.replace("dark red", '"dark red"').replace("-2", '"−2"'),
        "My table\n\n" + CLEAN,
        "My table,,\n,,\n" + CLEAN,
        "sep=,\n" + CLEAN,
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    table = read(tmp_path, text, as_text=["kind"])
    assert len(table.names) == 3
    assert table["width"].tolist() == [1.5, -2, 30.25]
    assert table["colour name"].tolist() == ["dark red", "blue", "blue"]
    assert table.text("kind").tolist() == ["007", "008", "007"]


@pytest.mark.parametrize("text", ["1.5,a\n2.5,b\n", "1.5   a\n 2.5 b\n"])
def test_a_first_row_of_data_is_not_taken_for_a_header(tmp_path, text):
    table = read(tmp_path, text)
    assert (table["1"].tolist(), table["2"].tolist()) == ([1.5, 2.5], ["a", "b"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-2", ""), "row 5, column 'width' is empty"),
        (CLEAN.replace("dark red", " "), "row 2, column 'colour name' is empty"),
        (CLEAN.replace("-2,blue,008", "-2"), "row 3, column 'colour name' is empty"),
        (CLEAN.replace("-2", "N/A"), "row 3, column 'width' holds 'N/A'"),
        (CLEAN.replace("-2", "inf"), "row 3, column 'width' is infinite"),
        (CLEAN.replace("-2", '"1,234"'), "row 3, .* ambiguous"),
        (CLEAN.replace("-2", "1,234"), "row 3 has more"),
        (CLEAN.replace("-2", "1,2,3,4"), "too many cells"),
        (CLEAN.replace("kind", "width"), "two columns named"),
        (CLEAN.splitlines()[0], "no rows"),
        ("a,b\n" + "".join(f"{n} cm,x\n" for n in range(9)), "row 2, column 'a' holds '0 cm'"),
        ("", "empty"),
    ],
)
def test_a_problem_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        table = read(tmp_path, text)
        np.array([table[name] for name in table.names])
