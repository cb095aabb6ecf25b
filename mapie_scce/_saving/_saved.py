"""The saved state of a public object."""

import sys
from typing import Any

from ._format_1 import upgrade_format_1
from ._parts import from_plain, to_plain

FORMAT_VERSION = 2


class Saved:
    """Saves its state as plain, versioned data, and opens that of earlier releases."""

    def __getstate__(self) -> dict[str, Any]:
        return {**to_plain(vars(self)), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)  # format 1 stamped only estimators
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, and "
                f"this release reads up to {FORMAT_VERSION}. Upgrade mapie-scce."
            )
        if version == 1:
            state = upgrade_format_1(type(self), to_plain(state))
        self.__dict__.update(from_plain(state))

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def publish(module_name: str) -> None:
    """Have pickle name a module's public objects by it, and not by their private files."""
    module = sys.modules[module_name]
    for name in module.__all__:
        getattr(module, name).__module__ = module_name
