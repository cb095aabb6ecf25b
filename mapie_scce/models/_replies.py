"""Read a language model's replies as labels, and refuse those that cannot be read."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._table._words import encodable
from .._utils._labels import NO_LABEL, fold_text, shorten
from .._utils._types import Label

_QUOTES = " \"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
_STOPS = ".\u3002"
_SENTENCE = 8  # words
_LEAST_ONE_OFFS = 5
REMEDY = (
    "Wrap the model as RemoteModel(model, classes=[...]), so that any other reply goes to "
    "review. If a label must be read out of each reply, add parse=."
)


def parsed(reply: Any, parse: Callable[[Any], Label], classes: ArrayLike | None) -> Label:
    """Return the label in a raw reply, or else a note that quotes the reply."""
    try:
        label, failure = parse(reply), ""
    except Exception as error:  # one odd reply must not fail the others
        label, failure = None, f", on which parse raised {error!r}"
    if np.isscalar(label):
        if classes is None:
            return label
        if (label := respelt([label], classes)[0]) in np.asarray(classes).tolist():
            return label
    quoted = f'"{reply}"' if isinstance(reply, str) else repr(reply)
    return _note(f"The model replied {shorten(quoted, 300)}{shorten(failure, 200)}")


def refusal(error: BaseException) -> str:
    return _note(f"The vendor refused this row: {shorten(str(error) or repr(error), 300)}")


def _note(text: str) -> str:
    return NO_LABEL + encodable(text)


def respelt(replies: list[Any], classes: ArrayLike) -> list[Any]:
    """Put a class in place of each text that is another spelling of it, and of no other."""
    spellings: dict[str, list[Label]] = {}
    for label in set(np.asarray(classes).tolist()):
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
        if (other := spellings.setdefault(_bare(reply), reply)) != reply:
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
    if odd := [r for r in counts if len(r.split()) > longest] or once * has_tail:
        raise ValueError(
            f"The model's {len(counts)} different replies look like free text, such as "
            f"{[shorten(reply, 60) for reply in odd[:3]]}. {REMEDY}"
        )


def _bare(text: str) -> str:
    """Return text without its case, outer spaces, quotes and final stop."""
    return fold_text(text).lstrip(_QUOTES).rstrip(_QUOTES + _STOPS)
