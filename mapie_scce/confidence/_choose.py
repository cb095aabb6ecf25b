"""From a `confidence` parameter to an object that is ready to fit."""

from typing import Any

from sklearn.base import clone

from .._estimator import seed_unseeded
from ..explainers import BoundarySearch
from ._base import BaseConfidence
from ._counterfactual import CounterfactualDistance


def make_confidence(confidence: Any, seed: int, required: type = BaseConfidence) -> Any:
    """Return a checked clone of `confidence`, seeded where it has no seed of its own."""
    if confidence is None:
        confidence = CounterfactualDistance()
    if not isinstance(confidence, required):
        raise TypeError(
            f"confidence must be a {required.__name__}, such as "
            f"CounterfactualDistance(BoundarySearch()); got {confidence!r}."
        )
    confidence = clone(confidence)
    if isinstance(confidence, CounterfactualDistance):
        confidence._check_params()
        if confidence.explainer is None:
            confidence.explainer = BoundarySearch()
    return seed_unseeded(confidence, seed)
