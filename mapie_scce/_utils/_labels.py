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

    If some value of that Enum is neither text nor a number, each member stands for its name
    instead. Anything else is returned as it is.
    """
    if isinstance(label, enum.Enum):
        members = type(label)
        has_plain_values = all(isinstance(m.value, str | int | float) for m in members)
        label = label.value if has_plain_values else label.name
    if isinstance(label, str):
        return str.__str__(label)  # a subclass may print as something else
    # A numpy time is kept, since `item` may turn it into a bare integer.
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
        # numpy would choose float64 if there is a float among them, and otherwise int64.
        exact_below = 2**53 if float in types else 2**63
        numpy_keeps_values = not any(abs(label) >= exact_below for label in set(labels))
    elif types and types <= {list, tuple, np.ndarray}:  # a column, or several
        return np.array([label_array(row) for row in labels])
    else:
        # numpy keeps each of these types, but only if all labels have the same one.
        safe_types = {bool, float, np.datetime64, np.timedelta64}
        numpy_keeps_values = len(types) <= 1 and types <= safe_types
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
    verdict_rows = list(getattr(y, "attrs", {}).get(VERDICT_ROWS, ()))
    if labels is None or not verdict_rows:
        return labels
    outcomes = labels.astype(object)
    outcomes[verdict_rows] = None
    return outcomes


def count_outcomes(labels: np.ndarray | None, y: Any) -> int:
    """Return the number of known labels, less the number of verdicts among them.

    `labels` is y as an array. y itself gives the number of verdicts, in its `attrs`.
    """
    n_known = 0 if labels is None else int(pd.notna(labels).sum())
    n_verdicts = getattr(y, "attrs", {}).get(HOLDS_VERDICTS, 0)
    # A slice of y still carries the count of the whole, which may exceed its own labels.
    return max(n_known - n_verdicts, 0)


def as_series(y: Any) -> Any:
    """Return a DataFrame of one column as that column, and anything else as it is."""
    return y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y


def check_spelling(y: np.ndarray, classes: np.ndarray) -> None:
    """Refuse true labels that are blank, or a class of the model spelt another way.

    Any other new label is welcome: the model may never predict a rare class. One that
    seems to mean "missing", such as "n/a", gets a warning.
    """
    folded_classes = {
        fold_text(label) for label in classes.tolist() if isinstance(label, str)
    }
    labels_outside_classes = set(pd.unique(y).tolist()) - set(classes.tolist())
    for label in labels_outside_classes:
        if not isinstance(label, str):
            continue
        folded = fold_text(label)
        if folded == "" or folded in folded_classes:
            raise unknown_label(label, classes)
        if folded in _GAP_WORDS:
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
    # \X matches a whole letter or emoji, which may take several characters. Take one
    # character too many, and drop the last match, since the cut may have gone through it.
    letters = regex.findall(r"\X", text[: most + 1])
    return "".join(letters[:-1]) + "…"


def is_note(reply: Any) -> bool:
    """Say whether a reply is our note on a row that got no label."""
    return isinstance(reply, str) and reply.startswith(NO_LABEL)


def typed_like(labels: Any, given: Any) -> Any:
    """Return the labels as a Series if y was one, since a model may read its index.

    `given` is the user's y, and `labels` the array that was read from it.
    """
    if labels is None:
        return None
    series = as_series(given)
    if not isinstance(series, pd.Series):
        return labels
    if series.notna().all() and not isinstance(series.iloc[0], enum.Enum):
        return series
    # Gaps and Enum members may have been replaced in `labels`, so use those values.
    return pd.Series(labels, series.index, name=series.name)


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
    placeholder = y[known][0]
    filled = np.where(known, y, placeholder)
    filled = pd.Series(filled).infer_objects().to_numpy()
    are_whole_floats = filled.dtype.kind == "f" and not np.any(filled % 1)
    if are_whole_floats:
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
    for first, second in itertools.combinations(indexes, 2):
        first_index = indexes[first]
        second_index = indexes[second]
        if (
            len(first_index) == len(second_index)
            and not first_index.equals(second_index)
            and set(first_index) == set(second_index)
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
    # Text never equals a number, so some prediction must be of the same sort as the truth.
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
    if costs.shape != (len(classes), len(classes)) or not np.isfinite(costs).all():
        raise ValueError(
            "error_costs must hold a number for each true and each predicted class "
            f"in {classes.tolist()}; got {error_costs!r}."
        )
    return costs


def class_positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`, or `len(classes)` for any other."""
    positions = pd.Index(classes).get_indexer(labels)  # -1 for any other label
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
    is_text = [part.dtype.kind in "US" for part in parts]
    is_mixed = any(is_text) and not all(is_text)
    return np.concatenate(parts, dtype=object if is_mixed else None)


def show_value(value: Cell, digits: int | None = None) -> str:
    """Write a value as people read it, with a number cut to `digits` significant ones."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        if digits is not None:
            n_whole_digits = len(f"{abs(value):.0f}")  # these are never rounded away
            n_digits = max(digits, n_whole_digits)
            value = float(f"{value:.{n_digits}g}")
        is_tiny_or_huge = value != 0 and not 1e-6 <= abs(value) < 1e15
        if is_tiny_or_huge:  # too long to write out, so allow an exponent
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
    last = shown[-1] if shown else ""
    # Empty parts are dropped, so that a single name gets no "and".
    return " and ".join(filter(None, [all_but_last, last]))


def new_labels(labels: Iterable[Label] | None, known: list[Label]) -> list[Label]:
    """Return those of a user's labels that are not in `known`, each once and in order.

    `labels` may also be one string, or None. A label that differs from another only in its
    spelling, such as "Good" beside "good", is refused.
    """
    if labels is None:
        labels = []
    given = [labels] if isinstance(labels, str) else list(labels)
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
    return all_labels[len(known) :]  # those that were appended
