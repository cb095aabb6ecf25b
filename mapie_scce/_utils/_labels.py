"""Read, check and show labels, of which some may be unknown, and the names of batches.

A *gap* is a missing label: None or NaN. An *outcome* is a row's true label, and a *verdict*
is a label that a reviewer gave, which is only an opinion. A y that comes from a ledger or a
monitor may hold both, and says so in its pandas `attrs`.
"""

import datetime
import enum
import itertools
import os
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import regex
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d

from ._checks import warn
from ._types import Cell, Label

NO_LABEL = "No label. "  # starts the note that stands in for a refused or unread reply
# Keys in the `attrs` of a y. `HOLDS_VERDICTS` gives only the number of verdicts: it is set
# by `Ledger.training_data`, whose y a user may slice. `VERDICT_ROWS` gives their positions,
# and is set by `Monitor.refit`.
HOLDS_VERDICTS = "mapie_scce.holds_verdicts"
VERDICT_ROWS = "mapie_scce.verdict_rows"
PLAIN_TYPES = {str, bytes, bool, int, float, type(None)}
_GAP_WORDS = {"?", "-", "na", "n/a", "nan", "none", "null", "unknown"}


def plain_label(label: Any) -> Any:
    """Return a label as plain text or a plain number. An Enum member stands for its value.

    Anything else is returned as it is.
    """
    if isinstance(label, enum.Enum):
        is_plain = all(isinstance(m.value, str | int | float) for m in type(label))
        label = label.value if is_plain else label.name
    if isinstance(label, str):
        return str.__str__(label)  # a subclass may print as something else
    is_time = isinstance(label, np.datetime64 | np.timedelta64)
    if getattr(label, "ndim", None) == 0 and not is_time:  # a numpy or torch scalar
        return label.item()
    return label


def label_array(labels: Any) -> np.ndarray:
    """Return labels as an array of plain values, in which each keeps its value.

    Left to itself, numpy turns numbers among text into text, cuts an Enum's text short,
    and rounds large integers. Where that could happen, the array has the object dtype.
    """
    if isinstance(labels, enum.EnumMeta):
        labels = list(labels)
    if not isinstance(labels, list | tuple):
        array = np.asarray(labels)
        if array.dtype != object or set(map(type, array.flat)) <= PLAIN_TYPES:
            return array
        return np.fromiter(map(plain_label, array.flat), object).reshape(array.shape)
    types = set(map(type, labels))
    if not types <= PLAIN_TYPES:
        labels = list(map(plain_label, labels))
        types = set(map(type, labels))
    if types in ({str}, {bytes}):
        # numpy's string dtypes drop trailing null characters.
        numpy_keeps_values = not any(label[-1:] in ("\0", b"\0") for label in set(labels))
    elif types <= {int, float} and int in types:
        exact_below = 2**53 if float in types else 2**63
        numpy_keeps_values = not any(abs(label) >= exact_below for label in set(labels))
    elif types and types <= {list, tuple, np.ndarray}:  # a column, or several
        return np.array([label_array(row) for row in labels])
    else:
        numpy_keeps_values = len(types) <= 1 and types <= {
            bool,
            float,
            np.datetime64,
            np.timedelta64,
        }
    return np.array(labels) if numpy_keeps_values else np.fromiter(labels, object)


def read_labels(y: ArrayLike) -> np.ndarray:
    """Return labels as a 1-D array, in which a gap stays a gap."""
    return column_or_1d(label_array(as_series(y)), warn=True)


def holds_verdicts(y: Any) -> bool:
    """Say whether a ledger has marked these labels as partly reviewers' opinions."""
    return bool(getattr(y, "attrs", {}).get(HOLDS_VERDICTS))


def without_verdicts(labels: np.ndarray | None, y: Any) -> np.ndarray | None:
    """Return the labels with None in place of each verdict, so that only outcomes remain.

    `labels` is y as an array. y itself gives the positions of the verdicts, in its `attrs`.
    """
    rows = list(getattr(y, "attrs", {}).get(VERDICT_ROWS, ()))
    if labels is None or not rows:
        return labels
    outcomes = labels.astype(object)
    outcomes[rows] = None
    return outcomes


def count_outcomes(labels: np.ndarray | None, y: Any) -> int:
    """Return the number of known labels, less the number of verdicts among them.

    `labels` is y as an array. y itself gives the number of verdicts, in its `attrs`.
    """
    n_known = 0 if labels is None else int(pd.notna(labels).sum())
    return max(n_known - getattr(y, "attrs", {}).get(HOLDS_VERDICTS, 0), 0)


def as_series(y: Any) -> Any:
    """Return a DataFrame of one column as that column, and anything else as it is."""
    return y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y


def check_spelling(y: np.ndarray, classes: np.ndarray) -> None:
    """Refuse true labels that are blank, or a class of the model spelt another way.

    Any other new label is welcome: the model may never predict a rare class.
    """
    known = {fold_text(label) for label in classes.tolist() if isinstance(label, str)}
    for label in set(pd.unique(y).tolist()) - set(classes.tolist()):
        if isinstance(label, str) and fold_text(label) in known | {""}:
            raise unknown_label(label, classes)
        if isinstance(label, str) and fold_text(label) in _GAP_WORDS:
            warn(
                f"y holds {label!r}, which the model never predicts, so those rows count "
                "as errors. If it means an unknown outcome, replace it with None or NaN."
            )


def unknown_label(label: Label, classes: np.ndarray) -> ValueError:
    return ValueError(
        f"y holds the unknown label {label!r}. The classes are {classes.tolist()}; mark an "
        "unknown outcome with None or NaN."
    )


def fold_text(text: str) -> str:
    """Return text without what retyping may change: case, spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def shorten(text: str, most: int) -> str:
    """Cut a long text, but not within a letter or an emoji."""
    if len(text) <= most:
        return text
    return "".join(regex.findall(r"\X", text[: most + 1])[:-1]) + "…"


def is_note(reply: Any) -> bool:
    """Say whether a reply is our note on a row that got no label."""
    return isinstance(reply, str) and reply.startswith(NO_LABEL)


def typed_like(labels: Any, given: Any) -> Any:
    """Return the labels as a Series if y was one, since a model may read its index.

    `given` is the user's y, and `labels` the array that was read from it. The user's own
    Series is returned, unless it has gaps or Enum members, which `labels` may have
    replaced.
    """
    if labels is not None and isinstance(given := as_series(given), pd.Series):
        is_plain = given.notna().all() and not isinstance(given.iloc[0], enum.Enum)
        return given if is_plain else pd.Series(labels, given.index, name=given.name)
    return labels


def fill_gaps(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return y with its gaps filled, and a mask of the labels that are known.

    Each gap gets the first known label. That is only a placeholder, which lets the array
    have the labels' own dtype, such as int, where the gaps forced floats or objects.
    """
    known = ~pd.isna(y)
    if known.all():
        return y, known
    if not known.any():
        raise ValueError("Every label in y is missing. Pass rows whose outcome is known.")
    filled = pd.Series(np.where(known, y, y[known][0])).infer_objects().to_numpy()
    if filled.dtype.kind == "f" and not np.any(filled % 1):
        filled = filled.astype(int)  # only the gaps made them floats
    return filled, known


def sorted_labels(*labels: np.ndarray) -> np.ndarray:
    """Return the distinct labels in order. Text, such as "error", follows numbers."""
    joined = join_labels(labels)
    if joined.dtype != object:
        return np.unique(joined)
    distinct = sorted(set(joined.tolist()) - {None}, key=lambda v: (isinstance(v, str), v))
    return np.array(distinct, dtype=object)


def common_start(names: Sequence[str]) -> str:
    """Return the longest prefix that the names share."""
    return os.path.commonprefix(list(names))  # noqa: RUF071


def check_same_order(**inputs: Any) -> None:
    """Refuse two pandas inputs that have the same index labels in another order.

    Inputs are paired by position, and nobody can tell which order was meant.
    """
    indexes = {
        name: value.index
        for name, value in inputs.items()
        if isinstance(value, pd.Series | pd.DataFrame)
    }
    for (first, index), (second, other) in itertools.combinations(indexes.items(), 2):
        if (
            len(index) == len(other)
            and not index.equals(other)
            and set(index) == set(other)
        ):
            raise ValueError(
                f"{second} has the index of {first} in another order. To pair their rows "
                f"by index, pass {second}.loc[{first}.index]. If they are in the right "
                f"order already, pass {second}.to_numpy()."
            )


def find_errors(y_true: ArrayLike, y_pred: ArrayLike, *others: ArrayLike) -> np.ndarray:
    """Return a mask of the predictions that are wrong.

    `others` are further arrays of the caller, which are only checked to have the same
    length.
    """
    check_consistent_length(y_true, y_pred, *others)
    truth = column_or_1d(label_array(y_true))
    predicted = column_or_1d(label_array(y_pred))
    if pd.isna(truth).any():
        raise ValueError(
            "The true labels hold missing values, and this measure needs them all. The "
            "known ones are rarely a fair sample: group_report and audit_report allow for "
            "that."
        )
    present = predicted[~pd.isna(predicted)]
    if len(present) and not any_of_type(present, text=isinstance(truth[0], str)):
        raise ValueError(
            f"The true labels are like {truth.tolist()[0]!r} and the predicted ones like "
            f"{present.tolist()[0]!r}, so none can match. Give both in the same form."
        )
    return np.asarray(truth != predicted)


def read_costs(error_costs: ArrayLike | None, classes: np.ndarray) -> np.ndarray:
    """Return the costs as a matrix, indexed by true class and then predicted class.

    A DataFrame is matched to `classes` by its labels. By default each error costs 1.
    """
    if error_costs is None:
        return 1 - np.eye(len(classes))
    costs = error_costs
    if isinstance(costs, pd.DataFrame):
        costs = costs.reindex(index=classes, columns=classes)
    costs = np.asarray(costs, dtype=float)
    if costs.shape != (len(classes),) * 2 or not np.isfinite(costs).all():
        raise ValueError(
            "error_costs must hold a number for each true and each predicted class "
            f"in {classes.tolist()}; got {error_costs!r}."
        )
    return costs


def class_positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`, or `len(classes)` for any other."""
    positions = pd.Index(classes).get_indexer(labels)
    return np.where(positions < 0, len(classes), positions)


def any_of_type(labels: np.ndarray, *, text: bool) -> bool:
    """Say whether any label is text, or with `text=False` whether any is not."""
    return any(isinstance(label, str) == text for label in labels)


def batch_name(batch: Any) -> str:
    """Return a batch's name as text, which is alike for a date in any of its types."""
    if isinstance(batch, datetime.date | np.datetime64):
        return str(pd.Timestamp(batch)).removesuffix(" 00:00:00")
    return str(batch)


def check_batch(batch: Any) -> None:
    """Refuse what is no name for a batch."""
    is_name = isinstance(batch, str | datetime.date | np.datetime64)
    if not is_name or pd.isna(batch) or not batch_name(batch).strip():
        raise TypeError(
            f'batch must be text or a date, such as "2027-03-03"; got {batch!r}.'
        )


def join_labels(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate, without turning one part's numbers into another's text."""
    is_mixed = len({part.dtype.kind in "US" for part in parts}) > 1
    return np.concatenate(parts, dtype=object if is_mixed else None)


def show_value(value: Cell, digits: int | None = None) -> str:
    """Write a value as people read it, with a number cut to `digits` significant ones."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        if digits is not None:
            n_whole_digits = len(f"{abs(value):.0f}")  # these are never rounded away
            value = float(f"{value:.{max(digits, n_whole_digits)}g}")
        if value and not 1e-6 <= abs(value) < 1e15:
            return str(value)
        return np.format_float_positional(value, trim="-")
    if isinstance(value, datetime.datetime) and value.tzinfo is None:
        return str(value).removesuffix(" 00:00:00")
    return f'"{value}"' if isinstance(value, str) else str(value)


def show_list(names: Sequence[Any], most: int = 6) -> str:
    """Write names as in "a, b and c", with the number of any beyond the first `most`."""
    shown = list(map(str, names[:most]))
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    all_but_last = ", ".join(shown[:-1])
    return " and ".join(filter(None, [all_but_last, *shown[-1:]]))


def new_labels(labels: Iterable[Label] | None, known: list[Label]) -> list[Label]:
    """Return those of a user's labels that are not in `known`, each once and in order.

    `labels` may also be one string, or None. A label that differs from another only in its
    spelling, such as "Good" beside "good", is refused.
    """
    given = [labels] if isinstance(labels, str) else [] if labels is None else list(labels)
    all_labels = list(known)
    for label in map(plain_label, given):
        if (
            not isinstance(label, str | int | float)
            or pd.isna(label)
            or not f"{label}".strip()
        ):
            raise ValueError(f"A label must be text or a number; got {label!r}.")
        alike = [old for old in all_labels if fold_text(str(old)) == fold_text(str(label))]
        if alike and label not in all_labels:
            raise ValueError(
                f"The label {label!r} is {alike[0]!r} in another spelling. Use that one."
            )
        if label not in all_labels:
            all_labels.append(label)
    return all_labels[len(known) :]
