"""Turn a model's raw replies, of any type, into labels or into replies that are none.

A reply that cannot be held as a plain value becomes a *note*: a sentence for the reviewer
that starts with `NO_LABEL`.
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
_SENTENCE = 8  # words
_LEAST_ONE_OFFS = 5
ONE_LABEL = (
    "Multi-label models are not served, and probabilities, one-hot or not, are no labels. "
    "Wrap such a model in a function that gives one label per row."
)
REMEDY = (
    "Wrap the model as RemoteModel(model, classes=[...]), so that any other reply goes to "
    "review. If a label must be read out of each reply, add parse=."
)


def read_replies(output: Any, X: Table) -> np.ndarray:
    """Return one plain value or note per row of X, in its order. Each may be a score.

    An array of several columns stays one, for the caller to refuse.
    """
    n_rows = count_rows(X)
    output = in_order_of(output, X)
    if isinstance(output, list | tuple):
        is_column = all(_is_sequence(reply) and len(reply) == 1 for reply in output)
        replies = _read_each([reply[0] for reply in output] if is_column else output)
    else:
        replies = np.array(output)
        if replies.ndim == 2 and replies.shape[1] == 1:
            replies = replies[:, 0]
        if replies.ndim == 0:  # squeezed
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
    if not set(map(type, replies)) <= PLAIN_TYPES or any(map(_quotes_a_url, set(replies))):
        return label_array(list(map(_read_one, replies)))
    return label_array(replies)


def _read_one(reply: Any) -> Any:
    value = plain_label(reply)
    return value if _is_value(value) and not _quotes_a_url(value) else _unread(reply)


def _quotes_a_url(reply: Any) -> bool:
    """Say whether a reply is a sentence with a URL in it, as the text of an error is."""
    return isinstance(reply, str) and "://" in reply and " " in reply.strip()


def _is_value(reply: Any) -> bool:
    return pd.api.types.is_scalar(reply) or isinstance(reply, uuid.UUID)


def _is_sequence(reply: Any) -> bool:
    return isinstance(reply, list | tuple) or getattr(reply, "ndim", 0) == 1


def check_labels(output: Any, X: Table) -> np.ndarray:
    """As `read_replies`, for a model that must give labels. A missing one is None."""
    labels = read_replies(output, X)
    if labels.ndim > 1 and labels.dtype.kind != "f":
        raise ValueError(
            f"The model returned several labels for a row, such as {labels.tolist()[0]}. "
            f"{ONE_LABEL}"
        )
    if labels.ndim > 1 or (labels.dtype.kind == "f" and np.any(labels % 1 > 0)):
        raise ValueError(
            "The model returned probabilities or continuous scores, such as "
            f"{labels[0].tolist()}, where one label per row is needed. Pass its "
            "predict, or ScoreModel(model, cutoffs) to cut a score into bands."
        )
    if labels.dtype.kind in "fO" and (missing := pd.isna(labels)).any():
        return np.where(missing, np.array(None), labels)
    return labels


def in_order_of(output: Any, X: Table) -> Any:
    """Undo a reordering of the rows, where the output's index shows one."""
    if not all(isinstance(value, pd.Series | pd.DataFrame) for value in (output, X)):
        return output
    given = output.index
    wanted = X.index
    if given.equals(wanted) or len(given) != len(wanted) or not given.isin(wanted).all():
        return output
    if given.equals(pd.RangeIndex(len(given))) or not wanted.is_unique:
        if isinstance(given, pd.RangeIndex):  # a fresh index, which says nothing
            return output
        raise ValueError(
            "The model returned the index of X in another order, and its rows cannot be "
            "matched. Have it keep the order of X, or pass X.reset_index(drop=True)."
        )
    return output.loc[wanted]


def outside(labels: np.ndarray, classes: ArrayLike | None) -> np.ndarray:
    """Say which replies are missing, or none of the `classes` if those are known."""
    if classes is None:
        notes = (
            list(filter(is_note, set(labels.tolist()))) if labels.dtype.kind in "OU" else []
        )
        return pd.isna(labels) | (np.isin(labels, notes) if notes else False)
    known = set(label_array(classes).tolist())
    replies = labels.tolist()
    if known.issuperset(replies):
        return np.zeros(len(labels), dtype=bool)
    return np.array([reply not in known for reply in replies])


def parsed(reply: Any, parse: Callable[[Any], Label], classes: ArrayLike | None) -> Label:
    """Return the label that `parse` finds in a raw reply, or else a note."""
    if isinstance(reply, BaseException):
        return _unread(reply)
    try:
        label = plain_label(parse(reply))
    except Exception as error:  # one odd reply must not fail the others
        return _unread(reply, f", on which parse raised {describe(error)}")
    if label is None or not _is_value(label):
        return _unread(reply)
    if classes is None:
        return label
    label = respelt([label], classes)[0]
    return label if label in label_array(classes).tolist() else _unread(reply)


def refusal(error: BaseException) -> str:
    return _note(f"The vendor refused this row: {describe(error)}")


def _unread(reply: Any, failure: str = "") -> str:
    """Return the note for a reply that holds no label."""
    if isinstance(reply, BaseException):
        return _note(f"The model failed on this row: {describe(reply)}")
    quoted = f'"{reply}"' if isinstance(reply, str) else _quote(reply)
    return _note(f"The model replied {shorten(without_secrets(quoted), 300)}{failure}")


def _quote(reply: Any, depth: int = _MAX_DEPTH) -> str:
    """Write a reply's data. Any other object is only named: its text may hold a key."""
    reply = plain_label(reply)
    if _is_value(reply):
        return repr(reply)
    if isinstance(reply, BaseException):
        return f"<{describe(reply)}>"
    if hasattr(type(reply), "model_fields"):  # pydantic
        reply = dict(reply)
    if depth and isinstance(reply, Mapping):
        fields = (f"{name!r}: {_quote(value, depth - 1)}" for name, value in reply.items())
        return f"{{{', '.join(fields)}}}"
    if depth and _is_sequence(reply):
        return f"[{', '.join(_quote(item, depth - 1) for item in list(reply)[:100])}]"
    return f"<{type(reply).__name__}>"


def _note(text: str) -> str:
    return NO_LABEL + encodable(text)


def respelt(replies: list[Any], classes: ArrayLike) -> list[Any]:
    """Put a class in place of each text that is another spelling of it, and of no other."""
    spellings: dict[str, list[Label]] = {}
    for label in set(label_array(classes).tolist()):
        spellings.setdefault(_bare(str(label)), []).append(label)
    texts = {r for r in replies if isinstance(r, str)}
    fits = {r: spellings.get(_bare(r), []) for r in texts}
    read = {r: fit[0] if len(fit) == 1 else encodable(r) for r, fit in fits.items()}
    return [read[r] if isinstance(r, str) else r for r in replies]


def refuse_untidy(replies: np.ndarray) -> None:
    """Refuse replies that are respellings or free text, of a model that names no class."""
    counts = Counter(r for r in replies.tolist() if isinstance(r, str))
    spellings: dict[str, str] = {}
    for reply in counts:
        other = spellings.setdefault(_bare(reply), reply)
        if other != reply:
            raise ValueError(
                f"The model gave both {other!r} and {reply!r}, which look like one label. "
                f"{REMEDY}"
            )
    # Real classes come up again, and are about equally long.
    once = [reply for reply, count in counts.items() if count == 1]
    share = 1 / 3 if len(replies) >= 5 * len(counts) else 2 / 3
    has_tail = (
        len(once) >= max(_LEAST_ONE_OFFS, share * len(counts)) and len(replies) >= 100
    )
    lengths = [len(reply.split()) for reply in counts.elements()]
    longest = max(3 * np.median(lengths or [0]), _SENTENCE - 1)
    odd = [r for r in counts if len(r.split()) > longest] or once * has_tail
    if odd:
        raise ValueError(
            f"The model's {len(counts)} different replies look like free text, such as "
            f"{[shorten(reply, 60) for reply in odd[:3]]}. {REMEDY}"
        )


def _bare(text: str) -> str:
    """Return text without its case, outer spaces, quotes and final stop."""
    return fold_text(text).lstrip(_QUOTES).rstrip(_QUOTES + _STOPS)
