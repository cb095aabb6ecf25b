"""The table of decisions."""

import numpy as np

from ._assessment import Assessment
from ._calibration import Calibration

_CAUSES = np.array(["novel", "", "no_counterfactual", "ambiguous"], dtype=object)


def decision_columns(calibration: Calibration, rows: Assessment) -> dict[str, np.ndarray]:
    calibration.warn_of_unseen_groups(rows)
    sure, novel = calibration.is_sure(rows), calibration.is_novel(rows)
    failed = np.zeros(len(rows), dtype=bool) if rows.failed is None else rows.failed
    return {
        "prediction": rows.prediction,
        "accepted": sure & ~novel,
        "confidence": rows.confidence,
        "threshold": calibration.thresholds(rows),
        "p_value": calibration.p_values(rows),
        "counterfactual_found": ~failed & (rows.failed is not None),
        "cause": _CAUSES[np.select([novel, sure, failed], [0, 1, 2], 3)],
        **rows.columns,
    }
