"""No command overwrites an input, reads its results back, or leaves old ones among the new."""

import os
import sys
from pathlib import Path

import pytest
from PIL import Image

from jnn.cli.results import Results
from jnn.data import digits


@pytest.fixture
def pictures(jnn):
    Path("pics").mkdir()
    for number, digit in enumerate(digits()):
        Image.fromarray(digit > 0).save(f"pics/{number}.png")


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*.*"))


def write(folder, *names, command="a", inputs=()):
    with Results(folder, command, names, inputs).writing() as draft:
        for name in names:
            (draft / name).write_text(command)


def test_only_a_commands_own_unchanged_files_are_removed(tmp_path):
    write(tmp_path, "old.txt", "edited.txt", "again.txt")
    write(tmp_path, "other.txt", command="b")
    for name in ("edited.txt", "mine.txt"):
        (tmp_path / name).write_text("mine")
    write(tmp_path, "again.txt")
    assert listing(tmp_path) == ["again.txt", "edited.txt", "mine.txt", "other.txt"]
    for name in ("edited.txt", "mine.txt"):
        with pytest.raises(ValueError, match=f"would overwrite .*{name}"):
            write(tmp_path, name)
    with pytest.raises(ValueError, match="the input"):
        write(tmp_path, "new.txt", inputs=[tmp_path / "again.txt"])


def test_a_failed_run_leaves_the_last_results(tmp_path):
    write(tmp_path, "old.txt")
    with pytest.raises(OSError), Results(tmp_path, "a", ["new.txt"]).writing() as draft:
        (draft / "new.txt").write_text("half")
        raise OSError
    assert listing(tmp_path) == ["old.txt"]


def test_an_input_is_never_overwritten(refusal):
    table = "a,b\n" + "1.5,x\n2.5,y\n" * 10
    for command, name, text in (
        ("train", "history.csv", table),
        ("maxcut", "sides.csv", "2 1\n1 2"),
    ):
        Path(name).write_text(text)
        assert "overwrite the input" in refusal(command, name, "--out", ".")
        assert Path(name).read_text() == text


def test_results_are_not_read_back_and_none_stay_behind(jnn, refusal, pictures):
    for _ in range(2):
        assert jnn("recall", "pics", "--out", "pics", "--json").json["patterns"] == 10
    jnn("recall", "pics", "--out", "pics", "--limit", 3)
    assert listing("pics/recalled") == ["0.png", "1.png", "2.png"]
    assert "overwrite the input" in refusal("recall", "pics/recalled", "--out", "pics")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, names must be valid text")
def test_odd_file_names_work_and_other_files_are_named(jnn, pictures):
    latin = os.fsdecode("caf\xe9.png".encode("latin-1"))
    Path("pics/0.png").rename(Path("pics", latin))
    Path("pics/\x1b[2J.txt").write_text("notes")
    assert "Not pictures: \\x1b[2J.txt" in jnn("recall", "pics").out
    assert latin in listing("results/recall/recalled")


def test_photographs_are_refused_until_resized(jnn, refusal):
    Path("photos").mkdir()
    Image.new("1", (4000, 3000)).save("photos/a.png")
    assert "4000x3000" in (message := refusal("recall", "photos"))
    assert "--size" in message
