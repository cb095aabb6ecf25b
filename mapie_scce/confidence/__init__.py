"""From rows to confidence."""

from ._base import BaseConfidence
from ._counterfactual import CounterfactualDistance, or_default, prepare_with_explainer
from ._estimated import EstimatedDistance, ScoreMargin
from ._outcome import OutcomeConfidence
from ._probabilities import EnsembleAgreement, SoftmaxResponse
from ._text import TextDistance
from ._using import BoundConfidence, fit_confidence, learns_out_of_fold, prepare_confidence

__all__ = [
    "BaseConfidence",
    "CounterfactualDistance",
    "EnsembleAgreement",
    "EstimatedDistance",
    "OutcomeConfidence",
    "ScoreMargin",
    "SoftmaxResponse",
    "TextDistance",
]
