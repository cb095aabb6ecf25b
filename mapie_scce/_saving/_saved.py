"""The saved state of a public object."""

import inspect
import pkgutil
import sys
from typing import Any, SupportsIndex, TypeVar

from ._migrations import (
    upgrade_format_1,
    upgrade_format_2,
    upgrade_format_3,
    upgrade_format_4,
)
from ._parts import State, fields_of, from_plain, to_plain

FORMAT_VERSION = 5
_UPGRADES = [upgrade_format_1, upgrade_format_2, upgrade_format_3, upgrade_format_4]

_PATH = "_public_path"  # an attribute of each public class

Instance = TypeVar("Instance")


class Saved:
    """Saves its state as plain, versioned data, and opens that of earlier releases."""

    def __getstate__(self) -> State:
        return {**to_plain(fields_of(self)), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)  # format 1 stamped only estimators
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, and "
                f"this release reads up to {FORMAT_VERSION}. Upgrade mapie-scce."
            )
        for upgrade in _UPGRADES[version - 1 :]:
            state = upgrade(_public_ancestors(type(self)), to_plain(state))
        self.__dict__.update(from_plain(state))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Have pickle name the class as users import it, and not by its private file."""
        path = vars(type(self)).get(_PATH)
        if path:
            return object.__new__, (_ClassByPath(path),), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __copy__(self: Instance) -> Instance:
        twin = object.__new__(type(self))
        vars(twin).update(fields_of(self))
        return twin


class _ClassByPath:
    """Is unpickled as the class at that path."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (self.path,)


def publish(module_name: str) -> None:
    """Have pickle name a module's public objects by that module."""
    module = sys.modules[module_name]
    for name in module.__all__:
        value: Any = getattr(module, name)
        if inspect.isclass(value):  # inspect finds its source through its true __module__
            setattr(value, _PATH, f"{module_name}:{name}")
        else:
            value.__module__ = module_name


def _public_ancestors(cls: type) -> set[str]:
    """Return the names of our public classes that `cls` is, or inherits from."""
    return {base.__name__ for base in cls.__mro__ if _PATH in vars(base)}
