import bz2
import csv
import gzip
import io
import os
import threading
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jnn import data

CLEAN = "width,colour name,kind\n1.5,dark red,007\n-2,blue,008\n30.25,blue,007\n"


def read(tmp_path, text, **options):
    (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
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
        "Exported,today\n\n" + CLEAN,
        "# Exported today\n```csv\n" + CLEAN + "```\n",
        "# " + CLEAN,
        CLEAN + "\nSource: a survey\nAll sizes in cm,,\n",
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",dark red", ', "dark red"'),
        CLEAN.replace("dark red", "dark\xa0red").replace("-2", "(2)"),
        CLEAN.replace("\n-2", "\nwidth,colour name,kind\n-2"),
        CLEAN.replace("1.5", "₹1.5").replace("30.25", "₹ 30.25"),
        CLEAN + "29.75,Total,\n",
        'width  "colour name"\tkind\n 1.5  "dark red"\t007\n-2 blue 008\n30.25 blue 007 \n',
        gzip.compress(CLEAN.encode(), mtime=0),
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


def spectra(top, scale=1):
    values = scale * np.random.default_rng(0).random((20, 2))
    return top + "".join(f"{a:.2f},{b:.2f},{'ab'[i % 2]}\n" for i, (a, b) in enumerate(values))


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (spectra("450,550,kind\n"), ["450", "550", "kind"], 20),
        (spectra("450,550,kind\n", scale=1000), ["450", "550", "kind"], 20),
        (spectra("450,550,a\n"), ["1", "2", "3"], 21),
        ("# a b c\n1.0e+00 2.0e+00 3.0e+00\n4.0e+00 5.0e+00 6.0e+00\n", ["a", "b", "c"], 2),
        ('"a" "b"\n"1" 1.5 "x"\n"2" 2.5 "y"\n', ["unnamed 1", "a", "b"], 2),
        ("a\tb\nr1\t1.5\tx\nr2\t2.5\ty\n", ["unnamed 1", "a", "b"], 2),
        ("a,b\n1,x,\n2,y,\n", ["a", "b"], 2),
        (",1940,1950\nfood,2,3\nrent,4,5\nfuel,6,7\n", ["unnamed 1", "1940", "1950"], 3),
        ("5more,low\n2,low\n3,high\n4,high\n5more,high\n", ["1", "2"], 5),
        ("a,b\ncm,kg\n1,2\n3,4\n5,7\n8,1\n", ["a", "b"], 4),
        ('18.0   8   307.0\t"chevy malibu"\n15.0   8   350.0\t"buick"\n', list("1234"), 2),
    ],
)
def test_headers(tmp_path, text, names, rows):
    table = read(tmp_path, text)
    assert (table.names, len(table.rows)) == (names, rows)


def test_numbers_one_cell_short_above_fractions_need_the_option(tmp_path):
    text = "142,144,147\n9.4,0,1,0\n9.5,2,0,1\n9.6,0,3,1\n"
    with pytest.raises(ValueError, match="may be a header or data"):
        read(tmp_path, text)
    assert read(tmp_path, text, header=True)["144"].tolist() == [1, 0, 3]
    assert read(tmp_path, text, header=False)["1"].tolist() == [142, 9.4, 9.5, 9.6]


def test_a_first_row_that_could_be_either_needs_the_option(tmp_path):
    text = spectra("0.5,0.25,rare\n")
    with pytest.raises(ValueError, match=r"row 1 .*rare.* --header or --no-header"):
        read(tmp_path, text)
    assert read(tmp_path, text, header=True).names == ["0.5", "0.25", "rare"]
    assert read(tmp_path, text, header=False)["3"][0] == "rare"


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n950;1,5\n1.200;2\n", {}, [950, 1200]),
        ("a;b\n950;1.5\n1.200;2\n", {}, [950, 1.2]),
        ("a;b\n950;1\n1.200;2\n", {"decimal": ","}, [950, 1200]),
        ("a,b\n950,1\n1.200,2\n", {}, [950, 1.2]),
        ('a,b\n950,1.5\n"1,200",2\n', {}, [950, 1200]),
        ("a;b\n1.234.567,5;1\n1\u202f200;2\n", {}, [1234567.5, 1200]),
        ("a,b\n170 cm,x\n180 cm,x\n", {}, [170, 180]),
        ("a,b\n,x\nNA,x\n?,x\n-,x\n#DIV/0!,x\n5,x\n", {}, [np.nan] * 5 + [5]),
        ("a,b\n-999,x\n5,x\n", {"missing": ["-999"]}, [np.nan, 5]),
        ("a\n1\n\n3\n\n\n", {}, [1, np.nan, 3]),
        ("a,b\n2,x\n3,x\n4,x\n5more,x\n", {}, ["2", "3", "4", "5more"]),
        ("a,b\n'1',1\n'2',1\n", {}, ["'1'", "'2'"]),
        ("a,b\nNone,1\nNA,2\n,3\n", {}, ["None", "", ""]),
        ("a,b\nEU,1\nNA,2\n", {"missing": []}, ["EU", "NA"]),
        ('a,b,c\n"one, two\nthree",1,2\nfour,2,3\n', {}, ["one, two\nthree", "four"]),
    ],
)
def test_cells(tmp_path, text, options, expected):
    np.testing.assert_array_equal(read(tmp_path, text, **options)["a"], expected, strict=False)


@pytest.mark.parametrize("gap", ["", "NA", " ? "])
def test_gaps_anywhere_in_a_file_of_several_blocks(tmp_path, gap):
    values = np.arange(400_000) / 4
    values[[1001, 250_003, -2]] = np.nan
    text = "a,b\n" + "".join(f"{value},x\n" for value in values.tolist()).replace("nan", gap)
    np.testing.assert_array_equal(read(tmp_path, text)["a"], values)


def test_what_is_passed_over_is_noted(tmp_path):
    table = read(tmp_path, "Harvest\na,b,c\n1,2,x\n3,5\n4,1,y\n8,8,\n")
    assert table.rows.tolist() == [3, 4, 5]
    title, short, totals = table.notes
    assert ("Harvest" in title, "row 4" in short, "Row 6" in totals) == (True,) * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-2", "two"), "row 5, column 'width': 'two' stands among"),
        (CLEAN.replace("-2", "inf"), "row 3, column 'width': 'inf' is infinite"),
        (CLEAN.replace("-2", '"1,25"'), "row 3, .* decimal mark"),
        (CLEAN.replace("-2", "2 kg"), "row 3, .* unit"),
        ("a;b\n950;1\n1.200;2\n", "row 3, column 'a': '1.200' .* --decimal"),
        ('a,b\n950,1\n"1,200",2\n', "row 3, column 'a': '1,200' .* --decimal"),
        (CLEAN.replace("-2", "1,234"), "row 3 has more"),
        (CLEAN.replace("dark", '"dark'), "row 2: the quote before 'dark red"),
        ('a,b\n1,"x\n2,y\n3,z"\n4,w\n', "row 2: the quote before 'x'"),
        ('a,b\n1,"x\n2,"y"\n3,"z"\n', "row 2: the quote before 'x'"),
        (CLEAN + "7,Total,\n", "row 5, .* 'Total' looks like a summary"),
        ("a b c\n1 2 3\n4  6\n7 8 9\n", "row 3 has fewer"),
        ("about 1.5,7,a\n2.5,8,b\n3.5,9,a\n", "--header or --no-header"),
        (CLEAN.replace("kind", "width"), "two columns named"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
        (CLEAN.replace("blue", "bleué").encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (bz2.compress(CLEAN.encode()), "is a bzip2 archive"),
        ("% iris\n@RELATION iris\n@DATA\n1,2\n", "is an ARFF file"),
        ('[{"a": 1, "b": 2}]', "is a JSON file"),
        (b"PAR1\x15\x04", "cut short"),
    ],
)
def test_a_problem_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        table = read(tmp_path, text)
        [table[name] for name in table.names]


FRAME = pd.DataFrame({"x": [0.1 + 0.2, np.nan, 1.234], "n": [1, 2, 4], "kind": ["a", None, "b"]})


@pytest.mark.parametrize("write", ["to_parquet", "to_excel"])
def test_parquet_and_spreadsheets(tmp_path, write):
    getattr(FRAME, write)(tmp_path / "table.xlsx", index=False)  # the content counts, not the name
    table = data.read_table(tmp_path / "table.xlsx")
    np.testing.assert_allclose(table["x"], FRAME.x, rtol=1e-15)
    assert (table.text("n").tolist(), table["kind"].tolist()) == (["1", "2", "4"], ["a", "", "b"])


def test_a_spreadsheet_with_a_cover_and_numbers_typed_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported today"])
    sheet = book.create_sheet()
    for row in (["a", "b"], ["1,5", 1.234], ["2,5", 7]):
        sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    table = data.read_table(tmp_path / "book.xlsx")
    assert (table["a"].tolist(), table["b"].tolist()) == ([1.5, 2.5], [1.234, 7])


def test_other_sheets_are_named_and_can_be_chosen(tmp_path):
    book = openpyxl.Workbook()
    for sheet, value in ((book.active, 1), (book.create_sheet("Later"), 2)):
        for row in (["Title"], [], [None, "a", "b"], [None, value, "x"]):
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    first = data.read_table(tmp_path / "book.xlsx")
    assert (first.names, first.rows.tolist(), "'Later'" in first.notes[0]) == (
        ["a", "b"],
        [4],
        True,
    )
    assert data.read_table(tmp_path / "book.xlsx", sheet="Later")["a"].tolist() == [2]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_pipe_is_read_whole(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    text = "a,b\n" + "".join(f"{n},x\n" for n in range(30_000))
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    np.testing.assert_array_equal(data.read_table(pipe)["a"], np.arange(30_000))


def test_one_long_cell_costs_only_its_own_memory(tmp_path):
    tracemalloc.start()
    try:
        column = read(tmp_path, "a,b\n" + "1,x\n" * 20_000 + "1," + "y" * 200_000 + "\n")["b"]
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()
    assert (column[0], len(column[-1])) == ("x", 200_000)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab ,;"é', max_size=6)),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back_exactly(tmp_path_factory, rows, separator, quoting):
    text = io.StringIO()
    rows = [(number, f"<{word}>") for number, word in rows]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("x", "word"), *rows])
    table = read(tmp_path_factory.getbasetemp(), text.getvalue())
    assert list(zip(table["x"], table["word"], strict=True)) == rows
