import json
from types import SimpleNamespace

import pytest

from jnn.cli import main


@pytest.fixture
def jnn(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert status or not err
        facts = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=status, out=out, err=err, json=facts)

    return run


@pytest.fixture
def refusal(jnn):
    """Runs a command that must fail in one line, and gives that line."""

    def run(*arguments):
        result = jnn(*arguments)
        assert result.status != 0
        assert result.out == ""
        assert result.err.count("\n") == 1
        return result.err

    return run
