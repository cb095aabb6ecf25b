"""Deciding and explaining, for every rule."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._calibration import Assessment, decision_columns
from .._reasons import KINDS, Reasoner, Reasons
from .._table import Table, output_table
from .._utils import check_option
from ..confidence import Scorer
from ..explanation import Explanations
from ..metrics import classification_quality
from ._calibrating import CalibratingClassifier
from ._groups import read_groups
from ._novelty import unusual_values


class BaseSelectiveClassifier(CalibratingClassifier):
    """Decides and explains. A rule supplies `_cutoff`."""

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's confidence; higher is surer."""
        X = self._align(X)
        return self._map(self._score_chunk, X).confidence

    def accept(self, X: Table) -> np.ndarray:
        """Return which rows get an answer: as `decide`, with fewer model queries."""
        return self._accept(X)[1]

    def predict_or_abstain(self, X: Table, label: Any = None) -> np.ndarray:
        """Return the model's labels, with `label` on rejected rows, as objects."""
        check_is_fitted(self, "_model")
        _refuse_real_class(label, self.classes_)
        predictions, accepted = self._accept(X)
        _refuse_real_class(label, predictions)
        answers = predictions.astype(object)
        answers[~accepted] = label
        return answers

    def decide(self, X: Table) -> Table:
        """Return one row of decision per row of X.

        Returns
        -------
        DataFrame
            polars for polars input, else pandas with the index of X. The columns are
            `prediction`, `accepted`, `confidence`, `threshold`, `p_value` (of the
            confidence among the calibration rows), `counterfactual_found` and `cause`:
            "" if accepted, else "ambiguous", "novel" or "no_counterfactual".
        """
        calibration, X = self._calibrated, self._align(X)
        return output_table(decision_columns(calibration, self._assess(X)), like=X)

    def explain(self, X: Table, kind: str = "counterfactual") -> Explanations:
        """Return the reason for each decision, on accepted and rejected rows alike.

        Parameters
        ----------
        X : table
            The rows to explain.
        kind : {"counterfactual", "acceptance", "semifactual"}, default="counterfactual"
            The change to show: the closest that gets another label; for a rejected
            row, the nearest that gets an answer; or a large one that still gets none.
        """
        calibration, X = self._calibrated, self._align(X)
        check_option(kind, "kind", KINDS)
        rows = self._assess(X, keep_closest=self._explainers_distance is None)
        decisions = decision_columns(calibration, rows)
        search = Scorer(self._explainers_distance or self.confidence_, self._model).search
        reasons = Reasons.none(len(rows))
        if search:
            reasoner = Reasoner(search, self._accept_quietly, kind)
            reasons = reasoner.find(X, decisions["accepted"], rows.closest, self.n_jobs)
        unusual = unusual_values(self._detector, X, calibration.is_novel(rows))
        return reasons.explain(X, decisions, unusual, calibration.rows.confidence)

    def score(self, X: Table, y: ArrayLike) -> float:
        """Return the classification quality, which abstaining alone does not raise."""
        return classification_quality(y, *self._accept(X))

    def _score_chunk(self, X: Table) -> Assessment:
        return self._scorer.assess(self._for_model(X))

    def _accept(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        calibration = self._calibrated
        rows = self._assess(self._align(X), stop_early=True)
        calibration.warn_of_unseen_groups(rows)
        return rows.prediction, calibration.passes(rows)

    def _accept_quietly(self, X: Table) -> np.ndarray:
        """Like `accept` on one chunk, without warnings: the rows are made up."""
        groups = read_groups(self.by, self._schema, X)
        return self._calibration.passes(self._assess_chunk(X, groups, stop_early=True))


def _refuse_real_class(label: Any, classes: np.ndarray) -> None:
    if label in set(classes.tolist()):
        raise ValueError(
            f"label={label!r} is one of the model's classes, so abstentions could not "
            "be told from answers. Choose another, such as None or 'review'."
        )
