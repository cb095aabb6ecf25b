"""Notice calibration rows, or labels, that are no random sample."""

import numpy as np
import pandas as pd
from scipy import stats

from .._utils._checks import warn
from ._assessment import Assessment
from ._calibration import Calibration

_NEARLY_ALL = 0.95
# The p-values below which the rows, and the rows that have a label, count as selected.
_P_OF_ROWS = 1e-5
_P_OF_LABELS = 0.002


def warn_if_selected(
    rows: Assessment, earlier: Calibration | None, known_labels: np.ndarray | None
) -> str:
    """Compare with an `earlier` calibration, or else with the model's labels at fit.

    Return why the rows bound no error, or "" if they do not look selected.
    """
    traits = {}
    if earlier is not None:
        now, before = earlier.passes(rows), earlier.passes(earlier.rows)
        traits = {"were sent to review": (~now, ~before), "were answered": (now, before)}
        known_labels = earlier.rows.prediction
    if known_labels is not None and len(known_labels):
        label = rows.prediction[:1].tolist()[0]
        traits[f"get the label {label!r}"] = rows.prediction == label, known_labels == label
    for trait, (now, before) in traits.items():
        counts = [[mask.sum(), (~mask).sum()] for mask in (now, before)]
        least = max(_NEARLY_ALL, 1 - (1 - before.mean()) / 10)
        if now.mean() >= least and stats.fisher_exact(counts).pvalue < _P_OF_ROWS:
            warn(
                f"These calibration rows look selected: {now.mean():.0%} of them {trait}, "
                f"against {before.mean():.0%} of the earlier rows. The coverage and the "
                "error bound would not hold for others. Calibrate on a random sample of "
                "all rows; for late outcomes, use Monitor.record_outcomes."
            )
            return "the calibration rows look selected. Calibrate on a random sample."
    return ""


def are_selected(rows: Assessment, labelled: np.ndarray) -> bool:
    """Say whether having a true label clearly depends on the prediction or the confidence.

    So it does for a review queue, and for the loans that were approved.
    """
    if labelled.all() or not labelled.any():
        return False
    ranks = stats.rankdata(rows.confidence) / len(rows)
    traits = np.digitize(ranks, [0.15, 0.5]), pd.factorize(rows.prediction)[0]
    return any(
        stats.chi2_contingency(pd.crosstab(trait, labelled)).pvalue < _P_OF_LABELS
        for trait in traits
    )


def why_no_bound(rows: Assessment, accepted: np.ndarray) -> str:
    """Return why the known labels of these rows bound no error, or "" if they do."""
    if rows.labelled is None or not are_selected(rows, rows.labelled):
        return ""
    shares = (
        pd.Series(rows.labelled[accepted])
        .groupby(rows.prediction[accepted], sort=False)
        .mean()
    )
    classes = shares.index[shares >= _NEARLY_ALL].tolist()
    measurable = (
        f"only among the answers {classes}" if classes else "for no predicted class"
    )
    return (
        f"the {rows.labelled.sum():,} of {len(rows):,} calibration rows that have a true "
        f"label are no fair sample. From such labels the error is measurable {measurable}. "
        "To measure it, use triage(spot_checks=), and to watch it, Monitor(max_error=)."
    )
