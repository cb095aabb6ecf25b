"""The experts' answers, which are known for only some rows, and everyone's skill."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._calibration._assessment import Assessment
from .._saving._parts import saved_as
from .._student._error_model import ErrorModel, rows_to_learn_from
from .._table._containers import take_rows
from .._table._encoded import Encoded
from .._utils._labels import class_positions, sorted_labels
from .._utils._types import Table
from ..selective._assessor import Assessor


def read_answers(
    expert: ArrayLike | None, y: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return a column per expert: 1 where right, 0 where wrong, NaN where not asked."""
    answers = np.array(expert, dtype=object)
    if answers.ndim not in (1, 2) or len(answers) != len(y):
        raise ValueError(
            f"expert must hold an answer for each of the {len(y)} rows, in one column per "
            f"expert, with None or NaN where there is none; got the shape {answers.shape}."
        )
    answers = answers.reshape(len(y), -1)
    missing = pd.isna(answers)
    if unknown := set(answers[~missing].tolist()) - set(classes.tolist()):
        raise ValueError(
            f"expert holds {list(unknown)[:5]}, which are not among the classes "
            f"{classes.tolist()}. Pass the experts' labels, with None where there is none."
        )
    answers[missing] = None
    return np.where(missing, np.nan, answers == y[:, None])


@saved_as("skills")
class Skills:
    """Where the model and each expert are likely to be right, one `ErrorModel` each."""

    def __init__(
        self,
        assessor: Assessor,
        X: Table,
        y: np.ndarray,
        held_out: np.ndarray,
        right: np.ndarray,
    ) -> None:
        """The model has not seen the `held_out` rows. `right` is from `read_answers`."""
        schema = assessor.schema
        chosen = rows_to_learn_from(held_out, X.shape[1])
        table = take_rows(X, chosen)
        rows = assessor.assess(table).with_truth(y[chosen])
        self.classes = sorted_labels(y, rows.prediction[~rows.is_invalid])
        self.model = ErrorModel(
            schema,
            Encoded(schema, table).codes,
            class_positions(y[chosen], self.classes),
            class_positions(rows.prediction, self.classes),
            rows.confidence,
            max(len(self.classes), 2),
        )
        # An expert's answer is unknown until they are asked. So they count as claiming
        # class 1, "right", on every row, with a constant confidence.
        self.experts = []
        for answers in right.T:
            chosen = rows_to_learn_from(np.flatnonzero(~np.isnan(answers)), X.shape[1])
            codes = Encoded(schema, take_rows(X, chosen)).codes
            claims = np.ones(len(chosen), int)
            self.experts.append(
                ErrorModel(schema, codes, answers[chosen].astype(int), claims, claims, 2)
            )

    def gains(self, codes: np.ndarray, rows: Assessment) -> np.ndarray:
        """Return each expert's lead in accuracy over the model, by row and expert."""
        labels = class_positions(rows.prediction, self.classes)
        claims = np.ones(len(rows), int)
        errors = [expert.doubts(codes, claims, claims).error for expert in self.experts]
        model_error = self.model.doubts(codes, labels, rows.confidence).error
        return model_error[:, None] - np.transpose(errors)
