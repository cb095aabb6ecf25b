"""From a `confidence` parameter to an object that is ready to fit."""

from typing import Any

from sklearn.base import clone

from .._table import Table
from .._utils import seed_unseeded
from ._base import BaseConfidence
from ._counterfactual import CounterfactualDistance


def make_confidence(
    confidence: Any, X: Table, seed: int, *, with_margins: bool = False
) -> BaseConfidence:
    """Return a checked clone of `confidence`, seeded where it has no seed of its own."""
    if confidence is None:
        confidence = CounterfactualDistance()
    if not isinstance(confidence, BaseConfidence):
        raise TypeError(
            "confidence must be a BaseConfidence, such as "
            f"CounterfactualDistance(BoundarySearch()); got {confidence!r}."
        )
    confidence = clone(confidence)
    can = confidence.__capabilities__()
    if with_margins and not can.class_margins:
        raise TypeError(
            "confidence must be a CounterfactualDistance, which gives the distance to "
            f"each class; got {confidence!r}."
        )
    if can.prepare:
        can.prepare(X)
    return seed_unseeded(confidence, seed)
