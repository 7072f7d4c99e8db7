"""What public functions and classes must document, checked on their source.

`python -m tests.docstrings` lists what is missing in all of jnn.
"""

import ast
import functools
import inspect
import itertools
import re
import textwrap

from tests.public import public_objects


def problems_in_package():
    values = (value for _, value in public_objects() if callable(value))
    definitions = {inspect.unwrap(v) if hasattr(v, "__name__") else type(v) for v in values}
    ours = (each for each in definitions if each.__module__.startswith("jnn."))
    return sorted({problem for each in ours for problem in problems(each)})


def problems(value):
    """Yields a line for each thing that the docstrings or the annotations lack."""
    name = f"{value.__module__}.{value.__name__}"
    if ">>>" not in (value.__doc__ or ""):
        yield f"{name}: no example"
    if inspect.isclass(value):
        yield from _class_problems(value)
    else:
        node = _definition(value)
        yield from (f"{name}: {each}" for each in (*_typed_any(node), *_missing_sections(node)))


def _class_problems(cls):
    """Inherited fields and methods count too. An override may rely on its base's docstring."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith(("jnn.", cls.__module__))]
    described = {name for base in bases for name in _described(base.__doc__ or "")}
    fields, methods = {}, {}
    for base in bases:
        owner = f"{base.__module__}.{base.__name__}"
        for node, following in itertools.pairwise([*_definition(base).body, None]):
            if isinstance(node, ast.FunctionDef):
                methods.setdefault(node.name, []).append((owner, node))
            elif isinstance(node, ast.AnnAssign):
                fields.setdefault(node.target.id, (owner, node.annotation))
                if isinstance(following, ast.Expr) or "ClassVar" in ast.unparse(node.annotation):
                    described.add(node.target.id)  # by a docstring of its own, or not an argument
    for owner, node in methods.get("__init__", [])[:1]:
        fields |= {each.arg: (owner, each.annotation) for each in _parameters(node)}

    for name, (owner, annotation) in fields.items():
        if name[0] != "_" and name not in described:
            yield f"{owner}: {name} is in neither Args nor Attributes"
        if name[0] != "_" and _has_any(annotation):
            yield f"{owner}: {name} is typed Any"
    for name, ((owner, node), *overridden) in methods.items():
        if (name[0] == "_" and name != "__call__") or name == "migrate":
            continue
        found = list(_typed_any(node))
        if not overridden and not ast.get_docstring(node):
            found.append("no docstring")
        elif not overridden and len(_parameters(node)) > 1:  # with fewer, a sentence says it all
            found += _missing_sections(node)
        yield from (f"{owner}.{name}: {each}" for each in found)


def _typed_any(node):
    annotations = {each.arg: each.annotation for each in _parameters(node)}
    annotations["the result"] = node.returns
    return (f"{name} is typed Any" for name, each in annotations.items() if _has_any(each))


def _missing_sections(node):
    doc = ast.get_docstring(node) or ""
    if missing := [each.arg for each in _parameters(node) if each.arg not in _described(doc)]:
        yield f"Args lacks {', '.join(missing)}"
    has_result = node.returns and ast.unparse(node.returns) not in ("None", "NoReturn")
    if has_result and not re.search(r"^(Returns|Yields):$", doc, re.MULTILINE):
        yield "no Returns"


@functools.cache
def _definition(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _parameters(node):
    found = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
    return [each for each in found if each.arg not in ("self", "cls")]


def _described(doc):
    """The names that begin an entry of a section such as `Args`."""
    return re.findall(r"^ +\*{0,2}(\w+): ", doc, re.MULTILINE)


def _has_any(annotation):
    return annotation is not None and bool(re.search(r"\bAny\b", ast.unparse(annotation)))


if __name__ == "__main__":
    print(*problems_in_package(), sep="\n")
