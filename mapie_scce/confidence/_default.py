"""What `confidence=None` stands for."""

from .._table._schema import Schema
from .._utils._types import Model
from ..models._real_rows import takes_real_rows_only
from ._base import BaseConfidence
from ._counterfactual import CounterfactualDistance
from ._estimated import EstimatedDistance
from ._text import TextDistance


def or_default(
    confidence: BaseConfidence | None,
    schema: Schema,
    model: Model,
    *,
    by_class: bool = False,
) -> BaseConfidence:
    """Return `confidence`, or for None the default that suits the data and the model.

    The default is `CounterfactualDistance`, except for text alone, and for a model that may
    not be asked about made-up rows. With `by_class`, raise a TypeError if the given
    confidence has neither a distance nor a probability for each class.
    """
    if confidence is None:
        if schema.is_text_alone:
            return TextDistance()
        if takes_real_rows_only(model):
            return EstimatedDistance()
        return CounterfactualDistance()
    gives_distances = getattr(confidence, "_measures_classes", False)
    gives_probabilities = getattr(confidence, "_can_give_probabilities", False)
    if by_class and not (gives_distances or gives_probabilities):
        raise TypeError(
            "confidence must be a CounterfactualDistance, EstimatedDistance, TextDistance, "
            "ScoreMargin, OutcomeConfidence or SoftmaxResponse, which score each class; "
            f"got {confidence!r}."
        )
    return confidence
