"""Open format 3, which holds words, and takes any reply of a model for a label."""

import zlib
from typing import Any

from ._parts import KIND, State, map_items


def upgrade_format_3(ours: set[str], state: State) -> State:
    """Return a state in format 4. `ours` names the object's public classes."""
    state = dict(_upgrade_parts(state))
    if "_assessor" in state:
        state["_assessor"] = state["_assessor"] | {"classes": state.get("classes_")}
    if "Explanations" in ours:
        state["_shared"] = None  # its items are whole
    if "Monitor" in ours:
        state["_unchecked"] = ()
    return state


def _upgrade_parts(value: Any) -> Any:
    value = map_items(_upgrade_parts, value)
    kind = value.get(KIND) if type(value) is dict else None
    if kind == "text traits":
        return value | {"known": [zlib.crc32(word.encode()) for word in value["known"]]}
    if kind == "batch":
        return {
            key: item for key, item in value.items() if key not in ("pattern", "sketch")
        }
    return value
