"""Read the review page's export, in which every value has become text."""

import csv
import re
from collections.abc import Hashable, Iterable
from typing import IO, TypeAlias

import pandas as pd

from .._utils import FilePath, Label, batch_name, fold_text

Export: TypeAlias = FilePath | IO[str] | IO[bytes] | pd.DataFrame

_OPTIONAL = ("note", "batch", "reviewer", "time")


def read_export(source: Export) -> pd.DataFrame:
    """Return `row`, a tuple of texts, then `verdict` and the optional columns as text.

    An empty cell is "". `time` is in UTC, or NaT.
    """
    if isinstance(source, pd.DataFrame):
        table = _as_text(source)
    else:
        try:
            table = pd.read_csv(
                source,
                sep=None,
                engine="python",
                dtype=str,
                na_filter=False,
                skipinitialspace=True,
                encoding="utf-8-sig",
            )
        except (csv.Error, pd.errors.ParserError, UnicodeError) as error:
            raise ValueError(
                f"The verdicts are empty, or no CSV file in UTF-8 ({error}). Use the file "
                "as the review page exported it."
            ) from error
        # The page puts a ' before text that a spreadsheet would run.
        table = table.fillna("").apply(lambda column: column.str.removeprefix("'"))
    table = table.rename(columns=lambda name: fold_text(str(name)))
    levels = [name for name in table if re.fullmatch(r"row(_\d+)?", name)]
    if not levels or "verdict" not in table:
        raise ValueError(
            "The verdicts need the columns 'row' and 'verdict' in their first line, as the "
            f"review page exports them; got {list(table)[:10]}."
        )
    table = table[(table != "").any(axis=1)]
    result = table.reindex(columns=["verdict", *_OPTIONAL], fill_value="").astype(object)
    result.insert(0, "row", list(table[levels].itertuples(index=False, name=None)))
    times = pd.to_datetime(result["time"], utc=True, format="ISO8601", errors="coerce")
    if len(unread := result["time"][times.isna() & (result["time"] != "")]):
        raise ValueError(
            f"The verdicts hold the time {unread.iloc[0]!r}, which is not in ISO form. Use "
            "the file as the page exported it: a spreadsheet may have rewritten it."
        )
    return result.assign(
        time=times, reviewer=result["reviewer"].str.strip().str.normalize("NFC")
    )


def row_text(row: Hashable) -> tuple[str, ...]:
    """Return an index's entry as the page writes it: one text per level."""
    return tuple(map(str, row if isinstance(row, tuple) else (row,)))


def unknown_rows(rows: list[tuple[str, ...]], where: str) -> ValueError:
    shown = [row[0] if len(row) == 1 else row for row in rows[:10]]
    return ValueError(
        f"The verdicts name {len(rows)} rows that are not in {where}, such as {shown}. Use "
        "the file as the page exported it: a spreadsheet drops leading zeros and rewrites "
        "dates."
    )


def read_labels_of(texts: Iterable[str], classes: list[Label]) -> list[Label]:
    """Return the class that each verdict names, or None where there is none.

    Without classes, as for a regressor, a verdict is a number.
    """
    if not classes:
        return [float(text) if text else None for text in texts]
    folded = [fold_text(str(label)) for label in classes]
    known = {
        key: label
        for key, label in zip(folded, classes, strict=True)
        if folded.count(key) == 1
    }
    known |= {f"{label}.0": label for label in classes if isinstance(label, int)}
    known |= {str(label): label for label in classes} | {"": None}
    labels = []
    for text in texts:
        if text not in known and fold_text(text) not in known:
            raise ValueError(f"The verdict {text!r} is none of the classes {classes}.")
        labels.append(known[text if text in known else fold_text(text)])
    return labels


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Write a user's table as the page would. Without a `row` column, its index serves."""
    if not any(str(name).startswith("row") for name in table):
        rows = {
            f"row_{k}": table.index.get_level_values(k) for k in range(table.index.nlevels)
        }
        table = table.reset_index(drop=True).assign(**rows)
    return pd.DataFrame(
        {
            name: [
                "" if pd.isna(cell) else (batch_name if name == "batch" else str)(cell)
                for cell in column
            ]
            for name, column in table.items()
        },
        dtype=object,
    )
