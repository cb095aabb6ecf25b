"""The one place that decides whether a model's reply is a label."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._table._containers import take_rows
from .._utils._checks import warn
from .._utils._types import Label, Model, Table
from ._black_box import BlackBox, network_of
from ._door import ask_labels
from ._nested import innermost
from ._outputs import as_array, outside
from ._remote import forget_replies
from ._score import ScoreModel

_LEAST_UNTRUE = 20  # labelled rows with one reply, which is never a true label
_MAX_ASKED = 20_000  # labelled rows, to find that many


def invalid_labels(
    model: Model, replies: np.ndarray, classes: np.ndarray | None = None
) -> np.ndarray:
    """Say which replies are no label: missing, or outside the model's own classes.

    For a model that names none, `classes` are those that a classifier found at fit.
    """
    declared = declared_classes(model)
    return outside(replies, classes if declared is None else declared)


def declared_classes(model: Model) -> np.ndarray | None:
    """Return the classes that the model, or the user's wrapper of it, names."""
    if getattr(model, "__name__", "") == "predict":
        model = getattr(model, "__self__", model)
    model = innermost(model)
    if isinstance(model, BlackBox) and not isinstance(model, ScoreModel):
        return declared_classes(model.model) if model.classes is None else model.classes_
    return getattr(model, "classes_", None)


def never_true(model: Model, replies: np.ndarray, y: np.ndarray) -> list[Label]:
    """Return the replies that many labelled rows get, and that are no row's true label.

    "error" is such a reply. `replies` are those of labelled rows, and `y` is every label.
    """
    counts = Counter(replies[pd.notna(replies)].tolist())
    suspects = _suspects(model, np.array(list(counts), dtype=object), y)
    return [reply for reply in suspects if counts[reply] >= _LEAST_UNTRUE]


def find_never_true(
    model: Model, classes: np.ndarray, X: Table, y: np.ndarray
) -> list[Label]:
    """Return those of the `classes` that are `never_true` on the labelled rows of X.

    The model is asked only if some class is missing from y, and until that is settled.
    """
    suspects, labelled = _suspects(model, classes, y), np.flatnonzero(pd.notna(y))
    if not suspects or len(labelled) < _LEAST_UNTRUE:
        return []
    replies: list[Label] = []
    for rows in gen_batches(min(len(labelled), _MAX_ASKED), 500):
        replies += ask_labels(model, take_rows(X, labelled[rows])).tolist()
        found = never_true(model, np.array(replies, dtype=object), y)
        if set(suspects) <= set(found):
            break
    if found:
        forget_replies(model, found)
        warn(
            f"The model gives {found} to {_LEAST_UNTRUE} or more labelled rows, and that "
            "is never a true label. So it counts as no answer, and such rows go to review. "
            "If it is a real class, list all of them, as in BlackBox(model, classes=[...])."
        )
    return found


def without_labels(labels: np.ndarray, unwanted: Collection[Label]) -> np.ndarray:
    """Return the other labels, in the dtype that they have by themselves."""
    kept = [label for label in labels.tolist() if label not in unwanted]
    return labels if len(kept) == len(labels) else as_array(kept)


def _suspects(model: Model, replies: np.ndarray, y: np.ndarray) -> list[Label]:
    """Return the replies that y lacks, if y can tell: it has two classes or more."""
    truths = set(y[pd.notna(y)].tolist())
    if declared_classes(model) is not None or network_of(model) or len(truths) < 2:
        return []
    if truths.isdisjoint(replies.tolist()) and len(replies) > 1:  # y is spelt otherwise
        return []
    return [reply for reply in replies.tolist() if reply not in truths]
