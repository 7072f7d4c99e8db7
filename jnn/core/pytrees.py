"""Base classes that make each subclass a frozen dataclass and a pytree."""

import dataclasses
import inspect
from typing import Any, dataclass_transform

import jax

from jnn.core.tags import Tagged


def static(**options: Any) -> Any:
    """Marks a field of a `Record` as part of its structure, not as data."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field)
)
class Record(Tagged):
    """An immutable bundle of arrays that passes through `jit` and `vmap`."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        super().__init_subclass__(tag=tag)
        own_repr = cls.__repr__ is not object.__repr__
        dataclasses.dataclass(frozen=True, eq=False, repr=not own_repr)(cls)
        _register(cls)


def _register(cls: Any) -> None:
    # jax.tree_util.register_dataclass gives equal tree structures to two classes with the same
    # fields, so one could get the other's compiled code.
    fields = dataclasses.fields(cls)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in fixed]

    def flatten(record: Any) -> tuple[list[Any], tuple[Any, ...]]:
        own = vars(record)
        return [own[name] for name in data], tuple([own[name] for name in fixed])

    def flatten_with_keys(record: Any) -> tuple[Any, tuple[Any, ...]]:
        children, settings = flatten(record)
        return list(zip(map(jax.tree_util.GetAttrKey, data), children, strict=True)), settings

    def unflatten(settings: tuple[Any, ...], children: Any) -> Any:
        record = object.__new__(cls)
        vars(record).update(zip(fixed + data, (*settings, *children), strict=True))
        return record

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


@dataclass_transform(frozen_default=True)
class Spec(Tagged):
    """A description that holds no arrays: a frozen dataclass and a static pytree.

    Equal specs share one compilation, so equality covers the class and every attribute.
    """

    def __init_subclass__(cls, tag: str | None = None) -> None:
        super().__init_subclass__(tag=tag)
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init=_has_new_fields(cls))(cls)
        # Spec.__setattr__ has a clearer error, and a user's own @dataclass can then be applied.
        del cls.__setattr__, cls.__delattr__
        jax.tree_util.register_static(cls)

    def __post_init__(self) -> None:
        """Subclasses validate their fields here."""

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(
            f"{type(self).__name__} is frozen: declare `{name}` as an annotated field, "
            "and change it with dataclasses.replace"
        )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _settings(self) == _settings(other)

    def __hash__(self) -> int:
        try:
            return hash((type(self), _settings(self)))
        except TypeError as error:
            raise TypeError(
                f"the fields of {type(self).__name__} must be hashable ({error}); "
                "return arrays from init instead, and list in `fixed` those that are not learned"
            ) from error

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={getattr(self, field.name)!r}"
            if field.default is not dataclasses.MISSING
            else repr(getattr(self, field.name))
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if getattr(self, field.name) is not field.default
            and getattr(self, field.name) != field.default
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _has_new_fields(cls: type) -> bool:
    """A class without new fields keeps its parent's `__init__`, which may be hand-written."""
    return bool(inspect.get_annotations(cls))


def _settings(spec: Any) -> tuple[Any, ...]:
    return tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in vars(spec).items())
