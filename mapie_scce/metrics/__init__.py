"""Measures of a selective classifier, as functions on arrays and as scorers."""

from .._saving._saved import publish
from ._comparison import compare_models
from ._groups import group_report
from ._measures import (
    augrc,
    aurc,
    classification_quality,
    coverage,
    non_rejected_accuracy,
    rejection_quality,
    risk_coverage_curve,
    selective_confusion_matrix,
)
from ._queues import compare_queues
from ._scorer import make_selective_scorer
from ._segments import weak_segments

__all__ = [
    "augrc",
    "aurc",
    "classification_quality",
    "compare_models",
    "compare_queues",
    "coverage",
    "group_report",
    "make_selective_scorer",
    "non_rejected_accuracy",
    "rejection_quality",
    "risk_coverage_curve",
    "selective_confusion_matrix",
    "weak_segments",
]

publish(__name__)
