"""Notice calibration rows that were picked by an earlier decision."""

import numpy as np
from scipy import stats

from .._utils import warn
from ._assessment import Assessment
from ._calibration import Calibration

_NEARLY_ALL, _CHANCE = 0.95, 1e-5


def warn_if_selected(
    rows: Assessment, earlier: Calibration | None, known_labels: np.ndarray | None
) -> None:
    """Compare with an `earlier` calibration, or else with the model's labels at fit."""
    traits = {}
    if earlier is not None:
        now, before = earlier.passes(rows), earlier.passes(earlier.rows)
        traits = {"were sent to review": (~now, ~before), "were answered": (now, before)}
        known_labels = earlier.rows.prediction
    if known_labels is not None:
        label = rows.prediction[:1].tolist()[0]
        traits[f"get the label {label!r}"] = rows.prediction == label, known_labels == label
    for trait, (now, before) in traits.items():
        counts = [[own.sum(), (~own).sum()] for own in (now, before)]
        least = max(_NEARLY_ALL, 1 - (1 - before.mean()) / 10)
        if now.mean() >= least and stats.fisher_exact(counts).pvalue < _CHANCE:
            warn(
                f"These calibration rows look selected: {now.mean():.0%} of them {trait}, "
                f"against {before.mean():.0%} of the earlier rows. The coverage and the "
                "error bound would not hold for others. Calibrate on a random sample of "
                "all rows; for late outcomes, use Monitor.record_outcomes."
            )
            return
