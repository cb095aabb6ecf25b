"""Private objects as plain data, so that no saved file names their classes.

A *part* is saved as a dict of its fields, with its kind under the key `KIND`. Kinds and
field names belong to the format. Class names and modules do not.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

KIND = "__mapie_scce__"

State: TypeAlias = dict[str, Any]
Class = TypeVar("Class", bound=type)
# The classes that `saved_as` has registered: by their kinds, and the other way round.
_CLASSES: dict[str, Any] = {}
_KIND_OF_CLASS: dict[type, str] = {}


def saved_as(kind: str) -> Callable[[Class], Class]:
    """Return a class decorator that has instances saved as parts of this `kind`.

    The class may be a named tuple. `kind` is written to users' files, so it must not
    change.
    """

    def register(cls: Class) -> Class:
        _CLASSES[kind] = cls
        _KIND_OF_CLASS[cls] = kind
        return cls

    return register


def part(kind: str, /, **fields: Any) -> State:
    """Return a part as it is saved."""
    return {KIND: kind, **fields}


def class_of(kind: str) -> Any:
    """Return today's class for a kind of part."""
    return _CLASSES[kind]


def fields_of(instance: object) -> State:
    """Return the attributes, without those that a `cached_property` can compute again."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


def to_plain(value: Any) -> Any:
    """Turn the parts within a value into dicts."""
    if type(value) not in _KIND_OF_CLASS:
        return map_items(to_plain, value)
    is_named_tuple = hasattr(value, "_asdict")
    state = value._asdict() if is_named_tuple else fields_of(value)
    return {KIND: _KIND_OF_CLASS[type(value)], **to_plain(state)}


def from_plain(value: Any) -> Any:
    """Undo `to_plain`. As with pickle, an object is rebuilt without its `__init__`."""
    value = map_items(from_plain, value)
    if type(value) is not dict or KIND not in value:
        return value
    state = dict(value)
    cls = _CLASSES[state.pop(KIND)]
    if issubclass(cls, tuple):  # a named tuple, whose fields cannot be set afterwards
        return cls(**state)
    instance = object.__new__(cls)
    vars(instance).update(state)
    return instance


def map_items(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each item of a list or tuple, or to each value of a dict.

    Any other value is returned as it is. So is a container in which no item changed, which
    saves a copy.
    """
    if type(value) not in (dict, list, tuple):
        return value
    items = value.values() if type(value) is dict else value
    mapped = [function(item) for item in items]
    if all(new is old for new, old in zip(mapped, items, strict=True)):
        return value
    if type(value) is dict:
        return dict(zip(value.keys(), mapped, strict=True))
    return type(value)(mapped)
