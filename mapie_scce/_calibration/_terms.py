"""What a classifier promises, and all that is needed to judge its batches by that.

A classifier's *terms* are a summary of its calibration, with which a ledger, a monitor or
an audit can judge decisions without the classifier itself. An *answer* is an accepted row.
A threshold is *adapted* once the monitor has moved it. A *capacity* is a fixed length of
the review queue, which overrules the threshold.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._saving._parts import saved_as
from .._utils._labels import class_positions
from .._utils._types import Label
from ._assessment import CAPACITY, INVALID, NOVEL
from ._calibration import Calibration, Promises

Columns = Mapping[str, np.ndarray]  # of a table of decisions


@saved_as("classifier terms")
class Terms(NamedTuple):
    """A classifier's promises and calibration counts, as plain data that a ledger stores.

    If `rule` is empty, the classifier is known only by its `digest`. A count by class has
    one entry for each of `classes`, and a last one for any other label.
    """

    digest: str
    classes: list[Label]
    rule: str = ""
    model: str = ""  # its type; the user's name for it goes with each batch
    promises: Promises = Promises()
    unread: Any = ()  # the names of protected columns that the confidence cannot read
    by: str = ""  # what the groups with a threshold of their own go by
    thresholds: Any = ()  # the overall one and then each group's, before any adapting
    # Counts of the calibration rows.
    n_below: int = 0  # how many were rejected
    predictions: Any = ()  # how many got each prediction
    # Two lists by predicted class: the answers that have a true label, and the wrong ones.
    answers: Any = ()
    worth: float = 1.0  # of a calibration row as evidence; below 1 if customers repeat

    @classmethod
    def of(cls, calibration: Calibration, classes: np.ndarray, **facts: Any) -> "Terms":
        """Summarise a calibration as it was before the monitor adapted any threshold.

        `facts` are the fields that only the classifier knows, such as `rule` and `model`.
        """
        # The cutoffs from before any adapting are kept under the empty batch name.
        original = calibration.for_batch("")
        rows = original.rows
        accepted = original.passes(rows)
        predicted_class = class_positions(rows.prediction, classes)
        n_bins = len(classes) + 1  # the last bin counts any label outside `classes`

        # Two lists of counts by class: the answers with a true label, and the wrong ones.
        answers = []
        if rows.wrong is not None:
            # With no `labelled` mask, every row has a true label.
            has_label = True if rows.labelled is None else rows.labelled
            labelled_answers = accepted & has_label
            wrong_answers = labelled_answers & rows.wrong
            for subset in labelled_answers, wrong_answers:
                counts = np.bincount(predicted_class[subset], minlength=n_bins)
                answers.append(counts.tolist())
        group_thresholds = [cutoff.score for _, cutoff in original.own_cutoffs]
        return cls(
            digest=original.digest,
            classes=classes.tolist(),
            promises=original.promises(),
            thresholds=[original.threshold, *group_thresholds],
            n_below=int(np.sum(~accepted)),
            predictions=np.bincount(predicted_class, minlength=n_bins).tolist(),
            answers=answers,
            worth=rows.worth,
            **facts,
        )

    @property
    def n_rows(self) -> int:
        """How many rows set the threshold."""
        return sum(self.predictions)  # these are counts of rows, by predicted class

    @property
    def error_bound(self) -> float | None:
        """The promised limit on the share of answers that are wrong, or None.

        Some rules limit the wrong answers as a share of all rows instead. Dividing that by
        the coverage of the calibration rows turns it into a share of the answers.
        """
        share_of_all_rows = self.promises.wrong_answers
        n_answers = self.n_rows - self.n_below  # `n_below` counts the rejected rows
        if self.promises.error is None and share_of_all_rows is not None and n_answers:
            return min(share_of_all_rows * self.n_rows / n_answers, 1.0)
        return self.promises.error

    def was_adapted(self, columns: Columns) -> bool:
        """Say whether the monitor had moved the threshold that made these decisions.

        The sign is a row whose threshold matches none of the calibrated thresholds. If only
        the classifier's digest is known, `rule` is empty, and the result is False.
        """
        row_thresholds = columns["threshold"]
        used = np.unique(row_thresholds[~np.isnan(row_thresholds)])
        # A group with no threshold of its own may be accepted whole, which shows as -inf.
        calibrated = [*self.thresholds, -np.inf] if self.by else list(self.thresholds)
        # The tolerance allows for decisions from a file that has rounded their numbers.
        matches = np.isclose(used[:, None], calibrated, rtol=1e-3, atol=1e-4)
        is_calibrated = matches.any(axis=1)  # for each threshold that was used
        return bool(self.rule) and not is_calibrated.all()

    def covers(self, columns: Columns) -> np.ndarray:
        """Return a mask of the rows to which the error bound applies.

        These are the answers that the calibrated threshold would have given too. A row that
        was answered only because of a capacity or a lowered threshold is left out. After
        adapting, the highest calibrated threshold stands in for that of each group.
        """
        covered = columns["accepted"] & ~below_threshold(columns)
        if self.was_adapted(columns):
            is_below_calibrated = columns["confidence"] < max(self.thresholds)
            return covered & ~is_below_calibrated
        return covered


def below_threshold(columns: Columns) -> np.ndarray:
    """Return a mask of the rows that would be rejected if the queue had no capacity.

    A capacity can answer a row that is below its threshold, or reject one above it. So
    `accepted` alone does not tell. Novel rows and invalid replies count as rejected.
    """
    confidence = columns["confidence"]
    threshold = columns["threshold"]
    cause = pd.Series(columns["cause"], dtype=object)
    is_novel_or_invalid = cause.isin([NOVEL.name, INVALID.name])
    only_fills_queue = cause.isin([CAPACITY.name])
    # Above its threshold, the rule itself rejects a row only if it is novel or invalid. At
    # a tie, or with a threshold of NaN, the numbers do not tell. Such a rejection counts as
    # the rule's, unless its cause is the capacity.
    is_due_to_rule = np.where(
        confidence > threshold, is_novel_or_invalid, ~only_fills_queue
    )
    rejected_by_rule = ~columns["accepted"] & is_due_to_rule
    return rejected_by_rule | (confidence < threshold)
