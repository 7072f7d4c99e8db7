import inspect
import subprocess
import sys
from typing import Any

import jax

from jnn.core.pytrees import Record
from tests.docstrings import problems, problems_in_package
from tests.public import public_objects


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_does_not_load_jax():
    code = (
        "import sys, jnn.cli; jnn.cli.main(['--help']); print({'jax', 'numpy'} & set(sys.modules))"
    )
    assert run(code).stdout.endswith("set()\n")


def test_importing_everything_changes_no_jax_setting():
    code = """
import jax, flax.nnx
before = dict(jax.config.values)
import jnn
[getattr(jnn, name) for name in jnn.__all__]
print({name for name, value in before.items() if jax.config.values[name] != value})
"""
    assert run(code).stdout == "set()\n"


def is_documented(value):
    """Python makes up a `__doc__`, its signature, for a dataclass or named tuple without one."""
    if not callable(value) and not inspect.ismodule(value):
        return True  # a constant
    value = value if hasattr(value, "__name__") else type(value)
    return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")


def test_every_public_name_is_documented():
    class Bare(Record):
        value: float

    assert not is_documented(Bare)
    assert {name for name, value in public_objects() if not is_documented(value)} == set()


def test_every_public_name_has_args_returns_an_example_and_real_types():
    def bare(x: Any, y: int) -> list[Any]:
        """Does nothing.

        Args:
            x: Anything.
        """

    class Bare(Record):
        value: Any

        def scaled(self, factor: float) -> float: ...

    assert [line.partition(".")[2] for each in (bare, Bare) for line in problems(each)] == [
        f"test_package.{problem}"
        for problem in (
            "bare: no example",
            "bare: x is typed Any",
            "bare: the result is typed Any",
            "bare: Args lacks y",
            "bare: no Returns",
            "Bare: no example",
            "Bare: value is in neither Args nor Attributes",
            "Bare: value is typed Any",
            "Bare.scaled: no docstring",
        )
    ]
    assert problems_in_package() == []


def test_records_of_one_layout_never_share_compiled_code():
    class One(Record):
        value: float

    class Other(Record):
        value: float

    assert jax.tree.structure(One(1.0)) != jax.tree.structure(Other(1.0))
