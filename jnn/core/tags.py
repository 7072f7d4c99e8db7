"""Type tags: the names of jnn's classes in saved files, which survive renames and moves."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

READERS: dict[str, Callable[..., Any]] = {}
"""Maps each tag to its class or, if the class was removed, to a function that migrates it."""


class Tagged:
    """A class that is saved under its name, or under the `tag=` given in its definition.

    A renamed class keeps its old name as its tag: `class Hebbian(Record, tag="Hebb")`.
    """

    def __init_subclass__(cls, tag: str | None = None) -> None:
        stored_as(tag or cls.__name__)(cls)

    @classmethod
    def migrate(cls, fields: Fields) -> Any:
        """Converts the fields of an older file to the current ones, or to the finished object.

        Every load calls it, after the values in `fields` have been built.
        """
        return fields


def stored_as[Reader: Callable[..., Any]](tag: str) -> Callable[[Reader], Reader]:
    """A decorator that tags a named tuple, a plain dataclass, or a reader of a removed class.

    A reader is a function from the stored fields, as a dict, to the current object.
    """

    def register(reader: Reader) -> Reader:
        reader._tag = tag  # type: ignore[attr-defined]
        if not is_ours(reader):
            return reader  # users' classes come through `load(types=)`
        other = READERS.get(tag, reader)
        if (other.__module__, other.__qualname__) != (reader.__module__, reader.__qualname__):
            raise TypeError(
                f"{reader.__module__}.{reader.__name__} cannot have the tag {tag!r}, which "
                f"belongs to {other.__module__}.{other.__name__}; give it another with tag="
            )
        READERS[tag] = reader
        return reader

    return register


def tag_of(cls: type) -> str:
    """Returns the class's own tag. Tags are not inherited."""
    return vars(cls).get("_tag", cls.__name__)


def is_ours(reader: Any) -> bool:
    """Whether a class or function is defined in jnn."""
    return reader.__module__.startswith("jnn.")
