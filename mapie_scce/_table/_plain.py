"""Tables as lines of JSON, and back with their dtypes. The ledger stores them so.

A *line* is one row as a JSON list. A *layout*, from `layout_of`, holds what the lines lack:
the table's type, column names and dtypes. A dtype is kept as a *description*, the tuple of
plain values that `describe_dtype` gives.
"""

import base64
import datetime
import json
import re
import uuid
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from .._utils._types import Cell, Table
from . import _polars
from ._columns import (
    categories_of,
    describe_dtype,
    has_many_values,
    rebuild_dtype,
    with_categories,
    zone_of,
)
from ._containers import TextForm, as_given, columns_of, container_of, names_of

# For each type that JSON lacks, by its tag: the class, the function that writes a value,
# and the one that reads it back. The first class that matches counts.
_TAGGED: dict[str, tuple[Any, Any, Any]] = {
    "datetime": (datetime.datetime, lambda v: v.isoformat(), pd.Timestamp),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda v: str(pd.Timedelta(v)), pd.Timedelta),
    "period": (pd.Period, lambda v: [str(v), v.freqstr], lambda v: pd.Period(*v)),
    "interval": (
        pd.Interval,
        lambda v: [v.left, v.right, v.closed],
        lambda v: pd.Interval(*v),
    ),
    "decimal": (Decimal, str, Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, lambda v: base64.b64encode(v).decode(), base64.b64decode),
    "zone": (datetime.tzinfo, lambda v: _zone_name(v), str),
}


def to_json(value: Any) -> str:
    """Write a cell, or a list of them. The text is ASCII, so any database can hold it."""
    return _ENCODER.encode(value)


def from_json(text: str | None) -> Any:
    """Undo `to_json`. A tuple comes back as a list."""
    return None if text is None else _DECODER.decode(text)


def as_key(value: Any) -> Any:
    """Turn the lists from JSON back into tuples, since a name or an index must hash."""
    return tuple(map(as_key, value)) if isinstance(value, list) else value


def layout_of(X: Table, text_form: TextForm = None) -> dict[str, Any]:
    """Describe a table's type, columns and dtypes in plain values.

    `text_form` describes the sequence of texts that X was made from, if it was.
    """
    container = container_of(X)
    return {
        "container": container,
        "texts": text_form,
        "names": names_of(X),
        "dtypes": [describe_dtype(column.dtype) for column in columns_of(X)],
        "polars": _polars.save_dtypes(X) if container == "polars" else None,
    }


def to_lines(columns: Sequence[pd.Series]) -> list[str]:
    """Write each row as a JSON list."""
    texts_by_column = [cell_texts(column) for column in columns]
    texts_by_row = zip(*texts_by_column, strict=True)
    return [f"[{','.join(texts)}]" for texts in texts_by_row]


def cell_texts(column: pd.Series) -> list[str]:
    """Return each cell as JSON. For speed, a repeated value is encoded only once."""
    if (
        column.dtype == object
        and pd.api.types.infer_dtype(column, skipna=False) != "string"
    ):
        return list(map(to_json, column))  # factorize would merge 1 and True, None and NaN
    position_of_cell, uniques = column.factorize()
    values = uniques.tolist()
    if values and uniques.dtype.kind in "iufb":
        # Numbers and booleans hold no commas. So encode them as one list, drop its
        # brackets, and split it.
        value_texts = to_json(values)[1:-1].split(",")
    else:
        value_texts = [to_json(value) for value in values]
    # A missing cell has the position -1, which picks the "null" at the end.
    lookup = np.array([*value_texts, "null"], dtype=object)
    return lookup[position_of_cell].tolist()


def from_lines(lines: Sequence[str], layout: dict[str, Any]) -> pd.DataFrame:
    """Undo `to_lines`, into a pandas table."""
    rows = from_json(f"[{','.join(lines)}]")
    cells_by_column = zip(*rows, strict=True) if rows else [()] * len(layout["names"])
    columns = map(typed_column, cells_by_column, layout["dtypes"])
    names = pd.Index(list(map(as_key, layout["names"])))
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def typed_column(cells: Sequence[Cell], description: Sequence[Any]) -> pd.Series:
    """Return cells as a column of the described dtype."""
    dtype = rebuild_dtype(tuple(description))
    column = pd.Series(cells, dtype=object)
    zone = zone_of(dtype)
    if zone:
        column = pd.to_datetime(column, utc=True).dt.tz_convert(zone)
    return column.astype(dtype)


def pack_table(X: Table, *, trimmed: bool = False) -> Any:
    """Return a pandas table as plain values, which any release of pandas can open.

    Any other table is returned as it is. With `trimmed`, a long list of categories keeps
    only those that the rows have.
    """
    if not isinstance(X, pd.DataFrame):
        return X

    def pack(column: pd.Series) -> tuple[list[Cell], tuple[Any, ...]]:
        listed = categories_of(describe_dtype(column.dtype))
        # With `n_rows=0`, any list beyond a fixed length counts as many values.
        if trimmed and has_many_values(len(listed), n_rows=0):
            column = column.cat.remove_unused_categories()
        return column.tolist(), describe_dtype(column.dtype)

    levels = [pd.Series(X.index.get_level_values(k)) for k in range(X.index.nlevels)]
    return {
        "names": names_of(X),
        "columns": list(map(pack, columns_of(X))),
        "index_names": list(X.index.names),
        "index": list(map(pack, levels)),
    }


def unpack_table(packed: Any) -> Table:
    """Undo `pack_table`."""
    if not isinstance(packed, dict):
        return packed
    columns = [typed_column(cells, dtype) for cells, dtype in packed["columns"]]
    levels = [typed_column(cells, dtype) for cells, dtype in packed["index"]]
    index = pd.MultiIndex.from_arrays(levels, names=packed["index_names"])
    table = pd.DataFrame(dict(enumerate(columns))).set_axis(packed["names"], axis=1)
    table.index = index if len(levels) > 1 else index.get_level_values(0)
    return table


def filter_categories(
    layout: dict[str, Any], is_kept: Callable[[Hashable, Cell], bool]
) -> dict[str, Any]:
    """Return a layout with only the categories for which `is_kept(name, value)` holds.

    The dtypes of pandas' categoricals and of polars' enums list their values, so a value
    that is erased from the rows must be removed there too.
    """
    descriptions = []
    for name, description in zip(layout["names"], layout["dtypes"], strict=True):
        categories = categories_of(description)  # empty for any other dtype
        kept = [value for value in categories if is_kept(as_key(name), value)]
        descriptions.append(with_categories(description, kept))
    polars_dtypes = layout["polars"]  # None, unless the table was a polars one
    if polars_dtypes:
        polars_dtypes = _polars.filter_enums(polars_dtypes, is_kept)
    return layout | {"dtypes": descriptions, "polars": polars_dtypes}


def in_container(table: pd.DataFrame, layout: dict[str, Any]) -> Table:
    """Return a pandas table as the type of table that the layout was taken from."""
    if layout["container"] == "polars":
        pandas_columns = columns_of(table)
        n_in_layout = len(layout["names"])
        # Cast every column to its saved polars dtype; `widened` would exempt a column.
        polars_columns = _polars.restore(
            pandas_columns[:n_in_layout], layout["polars"], widened=[False] * n_in_layout
        )
        # A table joined from several batches may have more columns than the layout, and
        # other names. So the extra ones get inferred dtypes, and all get the table's names.
        extra_columns = pandas_columns[n_in_layout:]
        polars_columns += [_polars.from_pandas("", column) for column in extra_columns]
        named_columns = [
            column.alias(name)
            for column, name in zip(polars_columns, table.columns, strict=True)
        ]
        # Without an `origin`, this only joins the columns, and `source` is not read.
        return _polars.assemble(named_columns, origin=None, source=np.zeros(0))
    if layout["container"] == "numpy":
        return table.to_numpy()
    # The table itself, or the sequence of texts that the user gave in place of one.
    return as_given(table, layout["texts"])


def _tagged(value: Any) -> Any:
    """Return a stand-in that JSON can write, for a value that it cannot.

    A type in `_TAGGED` becomes {"type": tag, "value": ...}, which `_untagged` reads back.
    """
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        # As a pandas Timestamp or Timedelta, which the encoder passes here again.
        return pd.Series([value]).iloc[0]
    if isinstance(value, np.generic):
        return value.item()
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {"type": tag, "value": write(value)}
    raise TypeError(
        f"{value!r} is a {type(value).__name__}, which cannot be stored. Make it text, a "
        "number or a date."
    )


def _untagged(record: dict[str, Any]) -> Any:
    """Return the value behind a dict that `_tagged` wrote, and any other dict as it is."""
    if record.keys() == {"type", "value"}:
        _, _, read = _TAGGED[record["type"]]
        return read(record["value"])
    return record


def _zone_name(zone: datetime.tzinfo) -> str:
    """Return a name that pandas can parse, for a time zone whose `str` is no such name.

    A dateutil zone is named after its zoneinfo file, and any other by its offset from UTC.
    """
    in_file = re.search(r"zoneinfo/([\w/+-]+)", repr(zone))
    if in_file:
        return f"dateutil/{in_file[1]}"
    offset = zone.utcoffset(None) or datetime.timedelta()  # 0 if it has no fixed one
    return str(datetime.timezone(offset))  # such as "UTC+02:00"


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_tagged)
_DECODER = json.JSONDecoder(object_hook=_untagged)
