"""The saved state of a public object.

`to_plain` turns the private objects within a state into dicts, and `from_plain` turns them
back, so that no saved file names a private class. A class's *public path* is where users
import it from, such as "mapie_scce:BlackBox".
"""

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

_PATH = "_public_path"  # the attribute in which `publish` puts a class's public path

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
        # `_UPGRADES[0]` takes format 1 to format 2, and so on.
        for upgrade in _UPGRADES[version - 1 :]:
            # Upgrades work on plain data, but format 1 pickled private objects whole.
            plain_state = to_plain(state)
            state = upgrade(_public_ancestors(type(self)), plain_state)
        self.__dict__.update(from_plain(state))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Have pickle name the class as users import it, and not by its private file."""
        # Not `getattr`: a user's subclass must not inherit the path of our class.
        path = vars(type(self)).get(_PATH)
        if path:
            # Loading calls `object.__new__` on the class at `path`, then sets the state.
            return object.__new__, (_ClassByPath(path),), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __copy__(self: Instance) -> Instance:
        # The default would go through `__getstate__`, and so rebuild every private object.
        twin = object.__new__(type(self))
        vars(twin).update(fields_of(self))
        return twin


class _ClassByPath:
    """Stands for a class in a pickle, and is unpickled as the class at `path`."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (self.path,)


def publish(module_name: str) -> None:
    """Have pickle name the objects in a module's `__all__` by that public module.

    Their private files can then move, without breaking what users have saved.
    """
    module = sys.modules[module_name]
    for name in module.__all__:
        value: Any = getattr(module, name)
        if inspect.isclass(value):
            # A class keeps its `__module__`, by which `inspect` finds its source.
            setattr(value, _PATH, f"{module_name}:{name}")
        else:
            value.__module__ = module_name  # by which pickle names a function


def _public_ancestors(cls: type) -> set[str]:
    """Return the names of our public classes that `cls` is, or inherits from."""
    return {base.__name__ for base in cls.__mro__ if _PATH in vars(base)}
