"""From a `confidence` parameter to an object that is ready to fit."""

from typing import Any, cast

from sklearn.base import clone

from .._table import Table
from .._utils import seed_unseeded
from ._base import BaseConfidence
from ._counterfactual import CounterfactualDistance


def make_confidence(
    confidence: Any, X: Table, seed: int | None = None, *, with_margins: bool = False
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
            "confidence must be a CounterfactualDistance, EstimatedDistance or "
            f"ScoreMargin, which give the distance to each class; got {confidence!r}."
        )
    if can.prepare:
        can.prepare(X)
    return confidence if seed is None else seed_unseeded(confidence, seed)


def fit_confidence(confidence: BaseConfidence, model: Any, X: Table, y: Any) -> None:
    if not confidence.requires_labels:
        confidence.fit(model, X)
    elif y is None:
        raise ValueError(
            f"{type(confidence).__name__} learns from true labels, and gets none here. "
            "Use it in a selective classifier, with y, or take EstimatedDistance()."
        )
    else:
        cast(Any, confidence).fit(model, X, y)
