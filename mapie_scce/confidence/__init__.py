"""From rows to confidence."""

from ._base import BaseConfidence
from ._capabilities import Capabilities as Capabilities
from ._choose import fit_confidence as fit_confidence, make_confidence as make_confidence
from ._counterfactual import CounterfactualDistance
from ._ensemble import EnsembleAgreement
from ._estimated import EstimatedDistance
from ._measured_search import MeasuredSearch as MeasuredSearch
from ._outcome import OutcomeConfidence
from ._score_margin import ScoreMargin
from ._scorer import Scorer as Scorer
from ._softmax import SoftmaxResponse

__all__ = [
    "BaseConfidence",
    "CounterfactualDistance",
    "EnsembleAgreement",
    "EstimatedDistance",
    "OutcomeConfidence",
    "ScoreMargin",
    "SoftmaxResponse",
]
