"""What speaks for and against a prediction."""

import numpy as np

from .._calibration import Assessment
from .._table import Table, take_rows
from ..confidence import Scorer
from ..explanation import Factor, show_value


def outcome_factors(
    scorer: Scorer, X: Table, rows: Assessment, wanted: np.ndarray
) -> list[tuple[Factor, ...]]:
    factors: list[tuple[Factor, ...]] = [()] * len(rows)
    if scorer.can.outcome_factors and wanted.any():
        at = np.flatnonzero(wanted)
        encoded, weights = scorer.can.outcome_factors(take_rows(X, at), rows.prediction[at])
        values, schema = encoded.cell_values(encoded.codes), encoded.schema
        labels = schema.labels
        for i, own in enumerate(weights):
            factors[at[i]] = tuple(
                Factor(
                    schema.names[j],
                    values[j][i],
                    float(own[j]),
                    labels[j],
                    show_value(values[j][i], 6),
                )
                for j in np.argsort(-np.abs(own), kind="stable")
            )
    return factors
