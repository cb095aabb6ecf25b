"""Let each model answer only the rows routed to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._table import Table, take_rows
from ..models import ask_labels


def answer(
    models: Sequence[Any], route: np.ndarray, X: Table, like: np.ndarray
) -> np.ndarray:
    """Return the labels, in a dtype that holds those of `like` and of every model."""
    rows = {position: np.flatnonzero(route == position) for position in np.unique(route)}
    labels = [
        ask_labels(models[position], take_rows(X, own)) for position, own in rows.items()
    ]
    check_same_labels(like, *labels)
    return np.concatenate([like[:0], *labels])[np.argsort(np.concatenate([*rows.values()]))]


def check_same_labels(*label_sets: np.ndarray) -> None:
    if len({isinstance(labels[0], str) for labels in label_sets}) > 1:
        examples = [labels.tolist()[:3] for labels in label_sets]
        raise ValueError(
            f"The models name their classes differently: {examples}. Wrap one in a "
            "function that translates its labels."
        )
