"""From rows to confidence."""

from ._base import BaseConfidence
from ._counterfactual import CounterfactualDistance
from ._softmax import SoftmaxResponse

__all__ = ["BaseConfidence", "CounterfactualDistance", "SoftmaxResponse"]
