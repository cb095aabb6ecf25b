"""What each rule guarantees, in plain words."""

from ..selective import (
    BaseSelectiveClassifier,
    ConformalSelectiveClassifier,
    CostSelectiveClassifier,
    RiskControlledClassifier,
)


def promises(rule: BaseSelectiveClassifier) -> list[str]:
    if isinstance(rule, RiskControlledClassifier):
        if rule.error_bound(rule.confidence_level) == 1:
            return ["No error rate could be certified, so every row goes to review."]
        return [
            f"With {rule.confidence_level:.1%} confidence, at most {rule.max_error:.1%} of "
            "the answers are wrong. The share of rows sent to review is not guaranteed."
        ]
    if isinstance(rule, CostSelectiveClassifier):
        return [
            "The threshold had the least cost on the calibration rows. Neither the review "
            "rate nor the error rate is guaranteed."
        ]
    if isinstance(rule, ConformalSelectiveClassifier):
        # The rate of novel rows is controlled only in total.
        by_group = rule.by is not None and rule.novelty is None
        where = ", and within each group" if by_group else ""
        sentences = [
            f"On average over calibration sets{where}, at least "
            f"{rule.coverage:.1%} of rows get an answer. That alone says nothing about "
            "the answers being right."
        ]
    else:
        sentences = [
            f"The rule aims to answer {rule.coverage:.1%} of rows. That share is an "
            "estimate, with no guarantee."
        ]
    labelled = rule.__capabilities__().calibration.rows.wrong is not None
    if hasattr(rule, "error_bound") and labelled:
        sentences.append(
            f"With 95% confidence, at most {rule.error_bound(0.95):.1%} of the answers are "
            "wrong, by the labelled calibration rows."
        )
    return sentences
