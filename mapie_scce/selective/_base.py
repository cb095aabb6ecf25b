"""Deciding and explaining, for every rule."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._calibration import (
    Assessment,
    Ranks,
    check_queue_size,
    decision_columns,
    fill_capacity,
    order_by_urgency,
)
from .._reasons import Reasoner
from .._table import Table, conform, count_rows, index_of, output_table, take_rows
from ..confidence import Scorer
from ..explanation import Explanations, Triage
from ..metrics import find_errors
from ._fingerprints import tiebreak
from ._groups import read_groups
from ._inspected import InspectedClassifier
from ._novelty import unusual_values


class BaseSelectiveClassifier(InspectedClassifier):
    """Decides and explains. A rule supplies `_cutoff`."""

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's confidence; higher is surer."""
        X = self._align(X, empty_allowed=True)
        return self._map(self._score_chunk, X).confidence if count_rows(X) else np.zeros(0)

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
            confidence among the calibration rows), `counterfactual_found` (by the
            confidence's own search, so False if it has none) and `cause`: "" if
            accepted, else "ambiguous", "novel" or "no_counterfactual".
            `OutcomeConfidence` adds two columns, and the causes "outcomes" and "costly".
        """
        calibration, X = self._calibrated, self._align(X, empty_allowed=True)
        return output_table(decision_columns(calibration, self._assess(X)), like=X)

    def explain(
        self,
        X: Table,
        kind: str = "counterfactual",
        *,
        names: Mapping[Hashable, str] | None = None,
        lock: Iterable[Hashable] | None = None,
    ) -> Explanations:
        """Return the reason for each decision, on accepted and rejected rows alike.

        Parameters
        ----------
        X : table
            The rows to explain.
        kind : {"counterfactual", "acceptance", "semifactual"}, default="counterfactual"
            The change to show: a small one that gets another label; for a rejected
            row, the nearest that gets an answer; or a large one that still gets none.
        names : dict, default=None
            The words that people use for columns, in the text, the figure and the page.
        lock : list of column names, default=None
            Columns that the change leaves alone. It changes no decision.
        """
        calibration, X = self._calibrated, self._align(X, empty_allowed=True)
        reasoner = self._reasoner(kind, names, lock)
        rows = self._assess(X)
        columns = decision_columns(calibration, rows)
        return self._explain(
            reasoner, X, columns, output_table(columns, like=X), index_of(X)
        )

    def triage(
        self,
        X: Table,
        *,
        capacity: int | None = None,
        spot_checks: int = 0,
        names: Mapping[Hashable, str] | None = None,
        lock: Iterable[Hashable] | None = None,
    ) -> Triage:
        """Decide every row, and explain only those that go to a person.

        Parameters
        ----------
        X : table
            The batch.
        capacity : int, default=None
            The exact length of the queue, spot checks included, if there are that many
            rows. Novel rows come first, then the least confident; with `by`, the least
            confident within each group. That is a count and no conformal guarantee, and
            a row's fate then depends on its batch. By default the threshold decides.
        spot_checks : int, default=0
            How many random answered rows to add to the queue. They stay accepted, and
            their outcomes are a fair sample of the error.
        names, lock
            As for `explain`.

        Returns
        -------
        Triage
            Its `decisions` for all rows, and the `queue`.
        """
        calibration, X = self._calibrated, self._align(X, empty_allowed=True)
        check_queue_size(capacity, spot_checks)
        reasoner = self._reasoner("counterfactual", names, lock)
        rows = self._assess(X)
        columns = decision_columns(calibration, rows)
        ties = (
            tiebreak(self._schema, X, self._seed)
            if rows.tiebreak is None
            else rows.tiebreak
        )
        ranks = Ranks.of(self._ranking(rows), ties)
        order = order_by_urgency(ranks, rows.group, calibration.is_novel(rows))
        if capacity is not None:
            fill_capacity(columns, order, capacity - spot_checks, rows)
        answered = columns["accepted"][order]
        # Seeded by the batch: a rerun draws the same rows, and another night others.
        rng = np.random.default_rng(int(ties.view(np.uint64).sum()))
        checked = rng.choice(
            order[answered], min(spot_checks, answered.sum()), replace=False
        )
        columns["spot_check"] = np.bincount(checked, minlength=len(rows)) > 0
        at, decisions = np.append(order[~answered], checked), output_table(columns, like=X)
        queued = {name: values[at] for name, values in columns.items()}
        queue = self._explain(
            reasoner, take_rows(X, at), queued, take_rows(decisions, at), index_of(X)[at]
        )
        return Triage(decisions, queue)

    def score(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the classification quality, which abstaining alone does not raise."""
        predictions, accepted = self._accept(X)
        return float(
            np.average(
                find_errors(y, predictions) != accepted, weights=cast(Any, sample_weight)
            )
        )

    def _ranking(self, rows: Assessment) -> np.ndarray:
        """Return scores in the order in which a falling coverage would reject the rows."""
        return rows.confidence

    def _reasoner(self, kind: str, names: Any, lock: Any) -> Reasoner:
        search = Scorer(self._explainers_distance or self.confidence_, self._model).search
        lock = lock if isinstance(lock, str | int | None) else list(lock)
        return Reasoner(
            self._schema,
            self._scorer.can,
            search,
            self._accept_quietly,
            kind,
            names,
            lock,
            self.classes_.tolist(),
        )

    def _explain(
        self,
        reasoner: Reasoner,
        X: Table,
        columns: Mapping[str, np.ndarray],
        decisions: Table,
        index: pd.Index,
    ) -> Explanations:
        items = []
        if len(index):
            unusual = unusual_values(
                self._detector, X, columns["cause"] == "novel", reasoner.names
            )
            items = reasoner.explain(
                X, index, columns, unusual, self.calibration_scores_, self.n_jobs
            )
        return Explanations(items, decisions, take_rows(X, np.arange(0)))

    def _score_chunk(self, X: Table) -> Assessment:
        return self._scorer.assess(conform(self._schema, X))

    def _accept(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        calibration = self._calibrated
        rows = self._assess(self._align(X, empty_allowed=True), stop_early=True)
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
