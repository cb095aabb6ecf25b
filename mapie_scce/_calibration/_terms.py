"""What a classifier promises, and all that is needed to judge its batches by that."""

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
    """Plain data, which a ledger stores once. Without a `rule`, only the digest is known.

    Counts by class have one more entry, for any other label.
    """

    digest: str
    classes: list[Label]
    rule: str = ""
    model: str = ""  # its type; the user's name for it goes with each batch
    promises: Promises = Promises()
    unread: Any = ()  # the names of protected columns that the confidence cannot read
    by: str = ""  # what the groups with a threshold of their own go by
    thresholds: Any = ()  # before any adapting
    # Of the calibration rows.
    n_below: int = 0  # rejected
    predictions: Any = ()  # by class
    answers: Any = ()  # by class: how many passed and have a label, and how many are wrong

    @classmethod
    def of(cls, calibration: Calibration, classes: np.ndarray, **facts: Any) -> "Terms":
        calibration = calibration.for_batch("")
        rows = calibration.rows
        passes = calibration.passes(calibration.rows)
        labels = class_positions(rows.prediction, classes)
        size = len(classes) + 1
        answers = []
        if rows.wrong is not None:
            known = passes & (True if rows.labelled is None else rows.labelled)
            for subset in known, known & rows.wrong:
                answers.append(np.bincount(labels[subset], minlength=size).tolist())
        return cls(
            calibration.digest,
            classes.tolist(),
            promises=calibration.promises(),
            thresholds=[
                calibration.threshold,
                *(cutoff.score for _, cutoff in calibration.own_cutoffs),
            ],
            n_below=int(np.sum(~passes)),
            predictions=np.bincount(labels, minlength=size).tolist(),
            answers=answers,
            **facts,
        )

    @property
    def n_rows(self) -> int:
        """How many rows set the threshold."""
        return sum(self.predictions)

    @property
    def error_bound(self) -> float | None:
        """The bound among the answers. One on all rows is divided by the coverage."""
        share = self.promises.wrong_answers
        n_answers = self.n_rows - self.n_below
        if self.promises.error is None and share is not None and n_answers:
            return min(share * self.n_rows / n_answers, 1.0)
        return self.promises.error

    def was_adapted(self, columns: Columns) -> bool:
        """Say whether the monitor had moved the threshold that made these decisions."""
        used = np.unique(columns["threshold"][~np.isnan(columns["threshold"])])
        # A group with no threshold of its own may be accepted whole. A file rounds numbers.
        ours = [*self.thresholds, -np.inf] if self.by else list(self.thresholds)
        is_ours = np.isclose(used[:, None], ours, rtol=1e-3, atol=1e-4).any(axis=1)
        return bool(self.rule) and not is_ours.all()

    def covers(self, columns: Columns) -> np.ndarray:
        """Say which rows the bound is about: answers that calibration would give too."""
        covered = columns["accepted"] & ~below_threshold(columns)
        if self.was_adapted(columns):
            return covered & ~(columns["confidence"] < max(self.thresholds))
        return covered


def below_threshold(columns: Columns) -> np.ndarray:
    """Say which rows the threshold rejects, whatever a capacity has made of them."""
    confidence = columns["confidence"]
    threshold = columns["threshold"]
    cause = pd.Series(columns["cause"], dtype=object)
    rejected = ~columns["accepted"] & np.where(
        confidence > threshold,
        cause.isin([NOVEL.name, INVALID.name]),
        ~cause.isin([CAPACITY.name]),
    )
    return rejected | (confidence < threshold)
