"""The table of decisions."""

import numpy as np

from ._assessment import CAUSES, Assessment
from ._calibration import Calibration


def decision_columns(calibration: Calibration, rows: Assessment) -> dict[str, np.ndarray]:
    calibration.warn_of_unseen_groups(rows)
    sure, novel = calibration.is_sure(rows), calibration.is_novel(rows)
    found = np.zeros(len(rows), dtype=bool) if rows.failed is None else ~rows.failed
    return {
        "prediction": rows.prediction,
        "accepted": sure & ~novel,
        "confidence": rows.confidence,
        "threshold": calibration.thresholds(rows),
        "p_value": calibration.p_values(rows),
        "counterfactual_found": found,
        "cause": causes_of(rows, sure, novel),
        **rows.columns,
    }


def causes_of(rows: Assessment, sure: np.ndarray, novel: np.ndarray) -> np.ndarray:
    failed = np.zeros(len(rows), dtype=bool) if rows.failed is None else rows.failed
    own = 0 if rows.cause is None else rows.cause
    names = np.array([*CAUSES, "no_counterfactual", "", "novel"], dtype=object)
    return names[np.select([novel, sure, failed & (own == 0)], [-1, -2, -3], own)]
