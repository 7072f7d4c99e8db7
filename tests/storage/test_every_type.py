"""Every public type comes back whole, and as itself, in a process that has imported nothing."""

import dataclasses
import inspect
import json
import subprocess
import sys
import typing
from pathlib import Path

import jax
import numpy as np
import pytest

import jnn
from jnn.core.tags import Tagged, is_ours
from jnn.storage.classes import is_named_tuple
from tests.public import public_objects
from tests.storage.cases import CASES, KEY, LABELS, LOSS, PATTERNS, TYPES, X

OLD_FILES = Path(__file__).with_name("format-1")


def described(value):
    """Every type and value within, as JSON. It shares no code with the file format."""
    if isinstance(value, dict):
        inside = [[repr(key), described(part)] for key, part in value.items()]
    elif isinstance(value, list | tuple):
        inside = [described(part) for part in value]
    elif dataclasses.is_dataclass(value):
        inside = {f.name: described(getattr(value, f.name)) for f in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        inside = f"{value.dtype} {value.shape} {value.tolist()}"
    else:
        inside = repr(value)
    return [type(value).__module__, type(value).__qualname__, inside]


def in_a_new_process(code, *arguments):
    command = [sys.executable, "-c", f"import dataclasses, json, sys, jnn\n{code}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def classes_in(annotation):
    yield annotation
    for inner in typing.get_args(annotation):
        yield from classes_in(inner)


def public_types():
    """The public classes, what public functions and methods return, and what those hold."""
    found, waiting = [], [value for _, value in public_objects()]
    while waiting:
        value = waiting.pop()
        value = value.fget if isinstance(value, property) else value
        if inspect.isroutine(value):
            waiting += classes_in(getattr(value, "__annotations__", {}).get("return"))
        elif isinstance(value, type) and is_ours(value) and value not in found:
            found.append(value)
            waiting += [part for name, part in inspect.getmembers(value) if name[0] != "_"]
            waiting += [
                c for hint in inspect.get_annotations(value).values() for c in classes_in(hint)
            ]
    return [cls for cls in found if dataclasses.is_dataclass(cls) or is_named_tuple(cls)]


def with_made_up_fields(cls):
    if is_named_tuple(cls):
        return cls(*(np.arange(i) for i in range(len(cls._fields))))
    value = object.__new__(cls)
    for i, field in enumerate(dataclasses.fields(cls)):
        object.__setattr__(value, field.name, np.arange(i))
    return value


def migrates(cls):
    """Such a class looks into its fields, so only real objects can stand for it."""
    return issubclass(cls, Tagged) and cls.migrate.__qualname__ != "Tagged.migrate"


def reports():
    """Results that the first release could not save, or not as themselves."""
    model = jnn.mlp([3])
    problem = model, LOSS, model.init(KEY, X), X, LABELS
    return [
        jnn.check_gradient(lambda w: (w**2).sum(), np.ones(2)),
        jnn.compare_methods(*problem, repeats=1),
        jnn.measure(np.sin, 1.0),
        jnn.hopfield.identify(PATTERNS, PATTERNS),
        jnn.classic.novikoff(X, LABELS > 0),
        jax.jit(jnn.classic.perceptron)(X, LABELS > 0),
    ]


def test_every_public_type_comes_back_in_a_new_process(tmp_path):
    types = public_types()
    assert {"Signals", "Estimate", "LeafCheck", "Side", "Dense"} <= {c.__name__ for c in types}
    plain = [cls for cls in types if not inspect.isabstract(cls) and not migrates(cls)]
    real = [
        jnn.load(OLD_FILES / f"{name}.safetensors", TYPES)["value"]
        for name in CASES
        if name not in ("own_rule", "svm_own", "vector_layers")
    ]
    saved = [*map(with_made_up_fields, plain), *real, *reports()]
    jnn.save(tmp_path / "all", saved)
    code = f"{inspect.getsource(described)}\nprint(json.dumps(described(jnn.load(sys.argv[1]))))"
    found = in_a_new_process(code, tmp_path / "all")
    for back, value in zip(found[2], saved, strict=True):
        assert back == described(value)


@pytest.mark.parametrize("name", ["signals", "sparse"])
def test_loading_imports_only_what_the_file_needs(name):
    code = "jnn.load(sys.argv[1]); print(json.dumps(list(sys.modules)))"
    imported = in_a_new_process(code, OLD_FILES / f"{name}.safetensors")
    assert not {"flax", "matplotlib", "jnn.cli", "jnn.bench"} & set(imported)
