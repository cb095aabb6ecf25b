"""Open format 3, which holds words, and takes any reply of a model for a label."""

import zlib
from typing import Any

from ._parts import KIND, State, map_items


def upgrade_format_3(ours: set[str], state: State) -> State:
    """Return a state in format 4. `ours` names the object's public classes."""
    state = dict(_add_fields_of_format_4(state))
    if "_assessor" in state:
        state["_assessor"] = state["_assessor"] | {"classes": state.get("classes_")}
    if "Explanations" in ours:
        state["_shared"] = None  # its items are whole
    if "RemoteModel" in ours:
        state["_meter"] = state["_meter"][1:]  # it had a name
    if "SelectionHead" in ours and "_model" in state:
        state["model_"] = state.pop("_model")
    if "Monitor" in ours:
        state["_unchecked"] = ()
    return state


def _add_fields_of_format_4(value: Any) -> Any:
    value = map_items(_add_fields_of_format_4, value)
    kind = value.get(KIND) if type(value) is dict else None
    if kind == "text traits":
        return value | {"known": [zlib.crc32(word.encode()) for word in value["known"]]}
    if kind == "schema" and "texts_mark" in value:
        return _without(value, "texts_mark") | {"text_form": value["texts_mark"]}
    if kind in ("calibration", "band", "label_sets") and "void" in value:
        is_adapted = value["void"].startswith("the monitor has moved")
        has_other_model = value["void"].startswith("the attached model")
        return _without(value, "void") | {
            "flaw": "" if is_adapted or has_other_model else value["void"],
            "is_adapted": is_adapted,
            "has_other_model": has_other_model,
        }
    if kind == "batch":
        return _without(value, "pattern", "sketch")
    return value


def _without(state: State, *names: str) -> State:
    return {name: value for name, value in state.items() if name not in names}
