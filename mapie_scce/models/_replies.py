"""Turn a model's raw replies, of any type, into labels, or into notes if they hold none.

A *reply* is what the model gives for one row. A *plain value* is a scalar, such as text or
a number. A reply that cannot be held as a plain value becomes a *note*: a sentence for the
reviewer that starts with `NO_LABEL`. Notes are shown and stored, so they must never quote a
secret, such as an API key.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._table._containers import count_rows
from .._table._words import encodable
from .._utils._labels import (
    NO_LABEL,
    PLAIN_TYPES,
    fold_text,
    is_note,
    label_array,
    plain_label,
    shorten,
)
from .._utils._types import Label, Table
from ._clients import describe, without_secrets

_MAX_DEPTH = 6  # of lists and dicts within a quoted reply
_QUOTES = " \"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
_STOPS = ".\u3002"
_WORDS_IN_A_SENTENCE = 8  # a shorter reply is never too long to be a label
_MAX_QUOTED_LENGTH = 300  # characters of a reply in a note
_MAX_QUOTED_ITEMS = 100  # of a list within a quoted reply
_LEAST_ONE_OFFS = 5  # replies that occur only once, before they suggest free text
ONE_LABEL = (
    "Multi-label models are not served, and probabilities, one-hot or not, are no labels. "
    "Wrap such a model in a function that gives one label per row."
)
REMEDY = (
    "Wrap the model as RemoteModel(model, classes=[...]), so that any other reply goes to "
    "review. If a label must be read out of each reply, add parse=."
)


def read_replies(output: Any, X: Table) -> np.ndarray:
    """Return the model's `output` as one plain value or note per row of X, in X's order.

    The values need not be labels: scores pass too. An output of several columns is returned
    as a 2-D array, for the caller to refuse.
    """
    n_rows = count_rows(X)
    output = in_order_of(output, X)
    if isinstance(output, list | tuple):
        # [[a], [b], [c]] is read as [a, b, c].
        is_column = all(_is_sequence(reply) and len(reply) == 1 for reply in output)
        flat_output = [reply[0] for reply in output] if is_column else output
        replies = _read_each(flat_output)
    else:
        replies = np.array(output)
        if replies.ndim == 2 and replies.shape[1] == 1:
            replies = replies[:, 0]
        if replies.ndim == 0:  # a single reply, without an array around it
            replies = _read_each([output])
        elif replies.ndim == 1 and replies.dtype == object:
            replies = _read_each(replies).astype(object)
    if len(replies) != n_rows:
        raise ValueError(
            f"The model returned {len(replies)} labels for {n_rows} rows. "
            "It must take a whole table and return one label per row."
        )
    return replies


def _read_each(replies: Any) -> np.ndarray:
    """Return the replies as an array of plain values and notes."""
    # Reading them one by one is slow, so do it only if some reply needs it.
    are_all_plain = set(map(type, replies)) <= PLAIN_TYPES
    if not are_all_plain or any(map(_quotes_a_url, set(replies))):
        return label_array(list(map(_read_one, replies)))
    return label_array(replies)


def _read_one(reply: Any) -> Any:
    """Return one reply as a plain value, or else as a note.

    Text that quotes a URL also becomes a note, which hides the URL: it may hold an API key.
    """
    value = plain_label(reply)
    if _is_plain_value(value) and not _quotes_a_url(value):
        return value
    return _no_label_note(reply)


def _quotes_a_url(reply: Any) -> bool:
    """Say whether a reply is a sentence with a URL in it, as the text of an error is."""
    return isinstance(reply, str) and "://" in reply and " " in reply.strip()


def _is_plain_value(reply: Any) -> bool:
    return pd.api.types.is_scalar(reply) or isinstance(reply, uuid.UUID)


def _is_sequence(reply: Any) -> bool:
    return isinstance(reply, list | tuple) or getattr(reply, "ndim", 0) == 1


def check_labels(output: Any, X: Table) -> np.ndarray:
    """Return one label or note per row of X, with None where the reply is missing.

    This is `read_replies` for a model that must give labels, so it refuses scores,
    probabilities, and several labels for a row.
    """
    labels = read_replies(output, X)
    if labels.ndim > 1 and labels.dtype.kind != "f":
        raise ValueError(
            f"The model returned several labels for a row, such as {labels.tolist()[0]}. "
            f"{ONE_LABEL}"
        )
    # An output of several columns holds floats here, and so is taken for probabilities.
    if labels.ndim > 1 or (labels.dtype.kind == "f" and np.any(labels % 1 > 0)):
        raise ValueError(
            "The model returned probabilities or continuous scores, such as "
            f"{labels[0].tolist()}, where one label per row is needed. Pass its "
            "predict, or ScoreModel(model, cutoffs) to cut a score into bands."
        )
    can_be_missing = labels.dtype.kind in "fO"  # floats or objects
    if can_be_missing and (missing := pd.isna(labels)).any():
        return np.where(missing, np.array(None), labels)
    return labels


def in_order_of(output: Any, X: Table) -> Any:
    """Return the output in the row order of X, if its index shows that it was reordered.

    Only a pandas output is reordered, and only if its index holds the labels of X's index
    in another order. Any other output is returned as it is.
    """
    if not all(isinstance(value, pd.Series | pd.DataFrame) for value in (output, X)):
        return output
    output_index = output.index
    input_index = X.index
    if (
        output_index.equals(input_index)
        or len(output_index) != len(input_index)
        or not output_index.isin(input_index).all()
    ):
        return output
    # Rows cannot be matched by repeated labels. Nor can they by 0, 1, 2, ..., which may be
    # X's labels after sorting, or just new row numbers.
    counts_from_zero = output_index.equals(pd.RangeIndex(len(output_index)))
    if counts_from_zero or not input_index.is_unique:
        if isinstance(output_index, pd.RangeIndex):  # new row numbers, so no reordering
            return output
        raise ValueError(
            "The model returned the index of X in another order, and its rows cannot be "
            "matched. Have it keep the order of X, or pass X.reset_index(drop=True)."
        )
    return output.loc[input_index]


def outside(labels: np.ndarray, classes: ArrayLike | None) -> np.ndarray:
    """Return a mask of the replies that are no valid label.

    With `classes`, those are the replies outside them. With None, they are the missing
    replies and the notes.
    """
    if classes is None:
        may_hold_text = labels.dtype.kind in "OU"  # objects or strings
        notes = list(filter(is_note, set(labels.tolist()))) if may_hold_text else []
        is_a_note = np.isin(labels, notes) if notes else False
        return pd.isna(labels) | is_a_note
    valid_labels = set(label_array(classes).tolist())
    replies = labels.tolist()
    if valid_labels.issuperset(replies):  # the usual case, and quick to test
        return np.zeros(len(labels), dtype=bool)
    return np.array([reply not in valid_labels for reply in replies])


def parsed(reply: Any, parse: Callable[[Any], Label], classes: ArrayLike | None) -> Label:
    """Return the label that the user's `parse` finds in a raw reply, or else a note.

    With `classes`, the label must be one of them, or another spelling of one.
    """
    if isinstance(reply, BaseException):
        return _no_label_note(reply)
    try:
        label = plain_label(parse(reply))
    except Exception as error:  # one odd reply must not fail the others
        return _no_label_note(reply, f", on which parse raised {describe(error)}")
    if label is None or not _is_plain_value(label):
        return _no_label_note(reply)
    if classes is None:
        return label
    label = respelt([label], classes)[0]
    return label if label in label_array(classes).tolist() else _no_label_note(reply)


def refusal(error: BaseException) -> str:
    """Return the note for a row that the vendor refused with this error."""
    return _note(f"The vendor refused this row: {describe(error)}")


def _no_label_note(reply: Any, failure: str = "") -> str:
    """Return the note for a reply that holds no label, with anything like a secret hidden.

    `failure` is a clause to append, which says why the reply could not be read.
    """
    if isinstance(reply, BaseException):
        return _note(f"The model failed on this row: {describe(reply)}")
    quoted = f'"{reply}"' if isinstance(reply, str) else _quote(reply)
    shown = shorten(without_secrets(quoted), _MAX_QUOTED_LENGTH)
    return _note(f"The model replied {shown}{failure}")


def _quote(reply: Any, depth: int = _MAX_DEPTH) -> str:
    """Return a reply as text for a note, without calling `repr` on an unknown object.

    Plain values are written out, and so are dicts, lists and pydantic models, down to
    `depth` levels. An error is worded by `describe`, which hides secrets. Any other object
    shows only its type, as in "<Response>", because its `repr` may contain an API key.
    """
    reply = plain_label(reply)
    if _is_plain_value(reply):
        return repr(reply)
    if isinstance(reply, BaseException):
        return f"<{describe(reply)}>"
    if hasattr(type(reply), "model_fields"):  # pydantic
        reply = dict(reply)
    if depth and isinstance(reply, Mapping):
        fields = (f"{name!r}: {_quote(value, depth - 1)}" for name, value in reply.items())
        return f"{{{', '.join(fields)}}}"
    if depth and _is_sequence(reply):
        items = (_quote(item, depth - 1) for item in list(reply)[:_MAX_QUOTED_ITEMS])
        return f"[{', '.join(items)}]"
    return f"<{type(reply).__name__}>"


def _note(text: str) -> str:
    """Return text as a note: with the prefix that marks one, and safe to write as UTF-8."""
    return NO_LABEL + encodable(text)


def respelt(replies: list[Any], classes: ArrayLike) -> list[Any]:
    """Return the replies, with each text that is a respelling of a class replaced by it.

    A respelling differs in case, spaces, quotes or a final stop, so "Yes." becomes "yes". A
    text that matches no class, or several, is kept.
    """
    classes_by_spelling: dict[str, list[Label]] = {}
    for label in set(label_array(classes).tolist()):
        classes_by_spelling.setdefault(_bare_spelling(str(label)), []).append(label)
    texts = {reply for reply in replies if isinstance(reply, str)}
    matches_by_text = {
        reply: classes_by_spelling.get(_bare_spelling(reply), []) for reply in texts
    }
    # A text that is kept goes through `encodable`, which puts "?" for what UTF-8 lacks.
    replacements = {
        reply: matches[0] if len(matches) == 1 else encodable(reply)
        for reply, matches in matches_by_text.items()
    }
    return [replacements[reply] if isinstance(reply, str) else reply for reply in replies]


def refuse_untidy(replies: np.ndarray) -> None:
    """Raise if the replies look like free text, or hold two spellings of one label.

    This is for a model that declares no classes, where each distinct reply would become a
    class. Free text shows as a reply that is far longer than most, or as many replies that
    occur only once.
    """
    counts = Counter(r for r in replies.tolist() if isinstance(r, str))
    first_by_spelling: dict[str, str] = {}
    for reply in counts:
        first = first_by_spelling.setdefault(_bare_spelling(reply), reply)
        if first != reply:
            raise ValueError(
                f"The model gave both {first!r} and {reply!r}, which look like one label. "
                f"{REMEDY}"
            )
    # Real classes come up again, so many one-offs among the distinct replies suggest free
    # text. With under 5 rows per distinct reply, some real classes occur once by chance, so
    # a greater share of one-offs is needed. Under 100 rows are too few to judge by.
    one_offs = [reply for reply, count in counts.items() if count == 1]
    least_share = 1 / 3 if len(replies) >= 5 * len(counts) else 2 / 3
    has_many_one_offs = (
        len(one_offs) >= max(_LEAST_ONE_OFFS, least_share * len(counts))
        and len(replies) >= 100
    )
    # Real classes are also about equally long. A reply is too long if it has over three
    # times the median number of words, and is as long as a sentence.
    words_per_row = [len(reply.split()) for reply in counts.elements()]
    median_words = np.median(words_per_row or [0])
    max_words = max(3 * median_words, _WORDS_IN_A_SENTENCE - 1)
    too_long = [reply for reply in counts if len(reply.split()) > max_words]
    suspect_one_offs = one_offs if has_many_one_offs else []
    suspects = too_long or suspect_one_offs
    if suspects:
        raise ValueError(
            f"The model's {len(counts)} different replies look like free text, such as "
            f"{[shorten(reply, 60) for reply in suspects[:3]]}. {REMEDY}"
        )


def _bare_spelling(text: str) -> str:
    """Return text without its case, outer spaces, quotes and final stop."""
    return fold_text(text).lstrip(_QUOTES).rstrip(_QUOTES + _STOPS)
