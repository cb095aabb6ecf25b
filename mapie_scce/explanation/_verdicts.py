"""Read the review page's export, and find the rows that it names, even if retyped.

The export is a CSV file with a line per verdict, which is a reviewer's label for a row. The
row's ID is in the column `row`, or for a MultiIndex in `row_0`, `row_1` and so on, which
`LEVEL` matches. Here an ID is a tuple with a text for each level. A spreadsheet that saves
the file may retype a cell, as "007" into "7". So IDs are also compared by their readings:
the numbers, dates or texts that a spreadsheet may take them for. `fold_text` evens out
case, spaces and Unicode form.
"""

import contextlib
import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import pandas as pd
from dateutil import parser

from .._utils._labels import batch_name, fold_text, plain_label
from .._utils._types import FilePath, Label
from ._ids import LEVEL, Recorded, indexed_by_id, lines_in

Export: TypeAlias = FilePath | IO[str] | IO[bytes] | pd.DataFrame
_OPTIONAL = ("note", "batch", "reviewer", "time")
_MAX_TITLE_LINES = 20

_MAX_DIGITS = 24  # of an ID that has lost its leading zeros
_NUMBER = re.compile(r"[+-]?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?(e[+-]?\d{1,3})?")
_DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}([ t].*)?")
# What a spreadsheet would run, perhaps behind the apostrophes that have kept it from that.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")


def escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return text.removeprefix("'") if _FORMULA.match(text) else text


def read_export(source: Export, recorded: Recorded) -> pd.DataFrame:
    """Read verdicts from a file or a DataFrame, and return a table with a line for each.

    Its columns are `row`, the ID; then `verdict`, `note`, `batch` and `reviewer` as text,
    with "" for an empty cell; and `time`, in UTC or NaT. Two more are the same on all
    lines. `is_intact` says that no spreadsheet can have dropped the IDs' leading zeros.
    `n_numbered` is 0 unless the IDs may be mere line numbers, and is then the number of
    lines, as `lines_in` gives it. `recorded` helps to find the IDs in a DataFrame.
    """
    n_numbered = 0.0
    if isinstance(source, pd.DataFrame):
        by_id = indexed_by_id(source, recorded)
        n_numbered = lines_in(by_id.index)
        laid_out_as_export = _with_id_columns(by_id)
        table = _as_text(laid_out_as_export)
        has_text_ids = _has_text_ids(laid_out_as_export)
    else:
        table = _read_csv(source).rename(columns=fold_text)
        has_text_ids = False
    _check_header(list(table))
    table = table[(table != "").any(axis=1)]  # drop the empty lines
    id_columns = table[list(filter(LEVEL.fullmatch, table))]
    result = table.reindex(columns=["verdict", *_OPTIONAL], fill_value="").astype(object)
    result.insert(0, "row", list(id_columns.itertuples(index=False, name=None)))
    for name in ("verdict", "batch", "reviewer", "time"):
        has_text = result[name].map(str.strip) != ""
        result[name] = result[name].where(has_text, "")  # mere spaces count as empty
    times = pd.to_datetime(result["time"], utc=True, format="ISO8601", errors="coerce")
    unread = result["time"][times.isna() & (result["time"] != "")]
    if len(unread):
        raise ValueError(
            f"The verdicts hold the time {unread.iloc[0]!r}, which is not in ISO form. Use "
            "the file as the page exported it: a spreadsheet may have rewritten it."
        )
    # If one ID still has its leading zeros, then nothing has stripped them.
    has_zeros = any(re.fullmatch(r"0\d+", text) for row in result["row"] for text in row)
    return result.assign(
        time=times,
        reviewer=result["reviewer"].str.strip().str.normalize("NFC"),
        is_intact=has_zeros or has_text_ids,
        n_numbered=n_numbered,
    )


def as_exported(table: pd.DataFrame) -> pd.DataFrame:
    """Return lines of `read_export` as a table that it can read again."""
    # Each ID is a tuple, and gives a column per level. An empty table still gets one.
    ids = table["row"].tolist() or {0: []}
    id_columns = pd.DataFrame(ids, index=table.index, dtype=object)
    if id_columns.shape[1] > 1:
        id_columns = id_columns.add_prefix("row_")
    else:
        id_columns = id_columns.set_axis(["row"], axis=1)
    return id_columns.join(table[["verdict", *_OPTIONAL]])


def _read_csv(source: FilePath | IO[str] | IO[bytes]) -> pd.DataFrame:
    """Return the cells below the header, as text, under the header's names.

    Blank lines, repeats of the header and empty columns with no name are left out.
    """
    try:
        contents = source.read() if hasattr(source, "read") else Path(source).read_bytes()
        text = contents.decode() if isinstance(contents, bytes) else contents
        text = text.removeprefix("\ufeff")  # the byte order mark that spreadsheets write
        lines = io.StringIO(text, newline="").readlines()
        start, delimiter = _find_header(lines)
        header, *records = csv.reader(
            lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True
        )
    except UnicodeError as error:
        raise ValueError(
            f"The verdicts are no CSV file in UTF-8 ({error}). Use the file as the review "
            'page exported it, or save it as "CSV UTF-8".'
        ) from error
    except csv.Error as error:
        raise ValueError(
            f"The verdicts are cut short, or a quote in them is stray ({error}). Use the "
            "file as the review page exported it."
        ) from error
    named = [j for j, name in enumerate(header) if name.strip()]
    cleaned_records = []
    first_number = start + 2  # of the line after the header, counting from 1
    for number, record in enumerate(records, first_number):
        if any(cell.strip() for j, cell in enumerate(record) if j not in named):
            raise ValueError(
                f"Line {number} of the verdicts has a cell under no column's name: "
                f"{record}. If a note holds {delimiter!r}, put the note in quotes."
            )
        if any(map(str.strip, record)) and record != header:
            record += [""] * len(header)  # pad a line that ends early
            # The page puts a ' before text that a spreadsheet would run.
            cleaned_records.append([record[j].removeprefix("'") for j in named])
    return pd.DataFrame(cleaned_records, columns=[header[j] for j in named], dtype=object)


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Return the position of the header among the lines, and the file's delimiter.

    The header is the first line with a column "verdict". A title may precede it, or a
    spreadsheet's `sep=` line.
    """
    for start, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in ",;\t|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if len(names) > 1 and "verdict" in map(fold_text, names):
                return start, delimiter
    raise ValueError(
        "The verdicts are empty, or no CSV file in UTF-8 with the columns 'row' and "
        "'verdict', as the review page exports it. They begin with "
        f"{''.join(lines)[:60]!r}."
    )


def _check_header(names: list[str]) -> None:
    """Raise unless there are columns for the ID and the verdict, and none is repeated."""
    if not any(map(LEVEL.fullmatch, names)) or "verdict" not in names:
        raise ValueError(
            "The verdicts need the columns 'row' and 'verdict', as the review page exports "
            f"them; got {names[:10]}."
        )
    repeated = {name for name in names if names.count(name) > 1}
    if repeated:
        raise ValueError(f"The verdicts repeat the columns {sorted(repeated)}. Keep one.")


def read_labels_of(texts: Collection[str], classes: list[Label]) -> list[Label]:
    """Return the class that each verdict names, None for no verdict, or an `Unmatched`.

    Without classes, as for a regressor, a verdict is a number.
    """
    if not classes:
        return [float(text) if text else None for text in texts]
    folded = [fold_text(str(label)) for label in classes]
    # Case and spaces may differ, unless two classes would then be spelt alike.
    label_by_text = {
        key: label
        for key, label in zip(folded, classes, strict=True)
        if folded.count(key) == 1
    }
    # pandas reads a column with gaps as floats, so "1.0" may stand for 1 or for True.
    label_by_text |= {f"{label:d}.0": label for label in classes if isinstance(label, int)}
    label_by_text |= {str(label): label for label in classes}  # an exact spelling wins
    label_by_text[""] = None
    labels = []
    for text in texts:
        spelling = text if text in label_by_text else fold_text(text)
        if spelling in label_by_text:
            labels.append(label_by_text[spelling])
        else:
            labels.append(unmatched_label(text, classes))
    return labels


def unmatched_label(label: Label, classes: list[Label]) -> "Unmatched":
    return Unmatched(
        "unknown label",
        f"The label {label!r} is none of the classes {classes}. If it is a new one, tell a "
        "ledger with add_labels. Where there is no label, leave a gap.",
    )


def _with_id_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index moved into the columns `row_0`, `row_1` and so on."""
    id_columns = {
        f"row_{k}": table.index.get_level_values(k) for k in range(table.index.nlevels)
    }
    others = table.drop(columns=list(filter(LEVEL.fullmatch, table)))
    return others.reset_index(drop=True).assign(**id_columns)


def _has_text_ids(table: pd.DataFrame) -> bool:
    """Say whether a table's IDs are text, and so were not read as numbers."""
    levels = table[list(filter(LEVEL.fullmatch, table))]
    return all(isinstance(cell, str) for cell in levels.to_numpy().ravel())


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return a user's table with each cell as text, as if it were read from an export."""
    columns = [
        ["" if pd.isna(cell) else _cell_text(cell, name) for cell in column]
        for name, column in table.items()
    ]
    by_position = pd.DataFrame(dict(enumerate(columns)), dtype=object)
    return by_position.set_axis(table.columns, axis=1)


def _cell_text(cell: Any, column: Hashable) -> str:
    """Return a DataFrame's cell as the text that reading the export would give for it."""
    if column == "batch":  # `batch_name` spells a date alike, whatever its type
        return _unescape_formula(batch_name(cell))
    if LEVEL.fullmatch(str(column)):
        return _unescape_formula(str(cell))
    if column == "verdict":  # `plain_label` turns an Enum member into its value
        return str(plain_label(cell))
    return str(cell)


class Unmatched(NamedTuple):
    """Why a line fits no recorded row or label: in a few words, and with the remedy."""

    cause: str
    message: str


def all_matched(results: list[Any]) -> list[Any]:
    """Return the results, or raise with the message of the first that is `Unmatched`."""
    failures = [result for result in results if isinstance(result, Unmatched)]
    if failures:
        message = failures[0].message
        if len(failures) > 1:
            message += f" In all, {len(failures):,} lines do not match."
        raise ValueError(message)
    return results


class Row(NamedTuple):
    """A decided row that a verdict may be on."""

    text: tuple[str, ...]  # its `row_text`
    is_queued: bool
    place: Any  # what `match_rows` returns for it, such as its position


def row_text(row: Hashable) -> tuple[str, ...]:
    """Return an index's entry as the page writes it: one text per level."""
    return tuple(map(str, row if isinstance(row, tuple) else (row,)))


def match_rows(
    texts: Sequence[tuple[str, ...]], rows: Iterable[Row], is_intact: bool, where: str
) -> list[Any]:
    """Return, for each ID in `texts`, the `place` of the one row that it names.

    An ID that fits no row, or several, gets an `Unmatched`. It fits the rows that are spelt
    so, and the queued rows that a spreadsheet could have turned into it. If the file
    `is_intact`, with no leading zeros dropped, an exact spelling wins where there is one.
    `where` names the searched rows in a message, as in "this queue".
    """
    rows_by_spelling = defaultdict(list)
    rows_by_reading = defaultdict(list)
    for row in rows:
        rows_by_spelling[row.text].append(row)
        if row.is_queued:
            for reading in _whole_id_readings(row.text):
                rows_by_reading[reading].append(row)
    places = []
    for text in texts:
        lookalikes = [
            row for reading in _whole_id_readings(text) for row in rows_by_reading[reading]
        ]
        exact = rows_by_spelling[text]
        fitting_rows = exact if is_intact and exact else exact + lookalikes
        places.append(_place_if_unique(set(fitting_rows), text, where))
    return places


def _place_if_unique(found: set[Row], text: tuple[str, ...], where: str) -> Any:
    """Return the `place` of the one row in `found`, or else an `Unmatched` that says why.

    `found` holds the rows that fit the ID `text`, and `where` names the searched rows.
    """
    if not found:
        return Unmatched(
            "unknown ID",
            f"The verdicts name a row that is not in {where}: {_shown_id(text)!r}. Use the "
            "file as the page exported it: a spreadsheet drops leading zeros, rounds long "
            "numbers and rewrites dates. If a ledger has forgotten that row, pass "
            'unmatched="skip" to add_verdicts.',
        )
    spellings = sorted({row.text for row in found})
    if len(spellings) > 1:
        return Unmatched(
            "fits several IDs",
            f"The verdict on {_shown_id(text)!r} could be on any of "
            f"{list(map(_shown_id, spellings))}: a spreadsheet drops leading zeros, and "
            "rewrites dates. Use the file as the page exported it.",
        )
    if len(found) > 1:  # all are spelt alike, so the same ID was decided more than once
        return Unmatched(
            "in several batches",
            f"The ID {_shown_id(text)!r} is in {len(found)} batches, so nothing was "
            "stored. Say which is meant, with a batch column, as the page exports it.",
        )
    return found.pop().place


def find_batches(text: str, names: Collection[str]) -> list[str]:
    """Return those of the batch `names` that a text from the export may stand for.

    That is the text itself if it is among them. Otherwise it is each name in the form of an
    ISO date that a spreadsheet could have rewritten as this text.
    """
    if text in names:
        return [text]
    dates = [name for name in names if re.match(r"\d{4}-\d\d-\d\d", name)]
    return [name for name in dates if _readings(text) & _readings(name)]


def possible_ids(text: str) -> list[str | int]:
    """Return the texts and integers that one level of an ID may have been.

    A spreadsheet drops leading zeros, so "7" may have been 7, "7", "07", "007" and so on.
    """
    # The length is capped because `int` refuses a very long string of digits.
    if not re.fullmatch(r"-?[0-9]{1,400}", text):
        return [text]
    padded = [str(int(text)).zfill(width) for width in range(1, _MAX_DIGITS + 1)]
    return [int(text), *{text, *padded}]


def _whole_id_readings(text: tuple[str, ...]) -> Iterable[tuple[Hashable, ...]]:
    """Yield each reading of a whole ID: every combination of its levels' readings."""
    return product(*map(_readings, text))


def _readings(text: str) -> set[Hashable]:
    """Return the values that a spreadsheet may take a cell for.

    A cell and its retyped form have a reading in common: "007" and "7" both give the number
    7. A date such as "03/04/2027" is read with the day first and with the month first.
    """
    folded = fold_text(text)
    if _NUMBER.fullmatch(folded):
        return {Decimal(folded.replace(",", ""))}
    # A spreadsheet rewrites "True" as "TRUE", but keeps the case of other text.
    as_text = folded if folded in ("true", "false") else text.strip()
    readings: set[Hashable] = {as_text}
    if _DATE.fullmatch(folded):
        starts_with_year = re.match(r"\d{4}", folded)  # the month then precedes the day
        day_first_options = [False] if starts_with_year else [False, True]
        for day_first in day_first_options:
            with contextlib.suppress(ValueError, OverflowError):
                readings.add(parser.parse(text, dayfirst=day_first, ignoretz=True))
    return readings


def _shown_id(text: tuple[str, ...]) -> object:
    """Return an ID for a message: its only level, or the tuple if it has several."""
    return text[0] if len(text) == 1 else text
