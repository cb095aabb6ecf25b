"""Reject rows unlike any seen at fit, which are far from the boundary and so look sure.

*Codes* are a table's values as floats, with shape (n_rows, n_columns) and the columns in
the schema's order. A number is itself, and a missing value, or *gap*, is NaN. A category is
its position among the column's known `levels`, or negative if fit never saw it.
"""

from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from .._calibration._calibration import exact
from .._saving._parts import saved_as
from .._table._containers import count_rows, take_rows
from .._table._encoded import Encoded, mask_protected
from .._table._schema import Schema
from .._utils._checks import check_scores, check_share
from .._utils._estimator import seed_unseeded
from .._utils._labels import show_value
from .._utils._types import ColumnWords, Table

_MAX_ROWS = 20_000
_FAR = 1e6  # standard deviations, at which numbers are clipped so that they stay finite


@saved_as("detector")
class Detector:
    """A user's detector, with the encoding that lets it take a raw table.

    Numbers are standardised. Categories become their surprise, -log(share of rows). A
    number that had gaps at fit gets a second such column, for being missing or not.
    """

    def __init__(self, detector: BaseEstimator, schema: Schema, X: Table) -> None:
        """Learn the encoding from X, and fit `detector` on it in place."""
        self.schema = schema
        codes = Encoded(schema, X).codes
        numbers = pd.DataFrame(np.where(np.isfinite(codes), codes, np.nan))
        self.centre = numbers.mean().fillna(0).to_numpy()
        self.scale = numbers.std(ddof=0).replace(0, np.nan).fillna(1).to_numpy()
        # The low and the high end of each column's usual range: shape (2, n_columns).
        self.usual = numbers.quantile([0.002, 0.998]).to_numpy()
        # For each column, the share of rows in each slot, as `_slots` numbers them.
        self.shares = [
            np.bincount(slots, minlength=len(levels) + 2) / len(codes)
            for slots, levels in zip(self._slots(codes), schema.levels, strict=True)
        ]
        self.floor = 0.1 / len(codes)  # the share of an unseen value, to keep a finite log
        self.gappy = np.isnan(codes).any(axis=0)
        self.detector = detector
        detector.fit(self._features(X))

    def score(self, X: Table) -> np.ndarray:
        """Return each row's normality; lower is stranger."""
        scores = self.detector.score_samples(self._features(X))
        return check_scores(scores, "The output of novelty.score_samples")

    def unusual_values(
        self, X: Table, names: ColumnWords
    ) -> list[tuple[tuple[str, str], ...]]:
        """Return, for each row, its strangest cells as pairs of column name and value.

        Both are text for people to read. `names` has the user's own words for columns.
        """
        words = self.schema.labels_with(names)
        encoded = Encoded(self.schema, X)
        values = encoded.cell_values(encoded.codes)  # by column, and then by row
        return [
            tuple((words[j], show_value(values[j][i], digits=6)) for j in columns)
            for i, columns in enumerate(self._unusual_columns(encoded.codes))
        ]

    def _unusual_columns(self, codes: np.ndarray) -> list[list[int]]:
        """Return, for each row, at most three unusual columns, the strangest first.

        A number is unusual outside its usual range, and scores its distance from the mean
        in standard deviations. A category or a gap is unusual if under 0.5% of the rows of
        fit had it, and scores -log of that share.
        """
        shares = self._shares(codes)
        low, high = self.usual
        is_extreme = ~self.schema.categorical & ((codes < low) | (codes > high))
        extremity = np.where(is_extreme, np.abs(codes - self.centre) / self.scale, 0)
        strangeness = np.maximum(extremity, np.where(shares < 0.005, -np.log(shares), 0))
        order = np.argsort(-strangeness, axis=1, kind="stable")[:, :3]
        return [
            [int(j) for j in columns if row[j] > 0]
            for row, columns in zip(strangeness, order, strict=True)
        ]

    def _slots(self, codes: np.ndarray) -> np.ndarray:
        """Return each cell's index into its column's `shares`, as (n_columns, n_rows).

        Slot 0 is for a gap. Slot 1 is for any number, and for a category that fit never
        saw. A known category has the slot 2 + its code.
        """
        present = np.where(self.schema.categorical & (codes >= 0), codes + 2, 1)
        return np.where(np.isnan(codes), 0, present).astype(np.intp).T

    def _shares(self, codes: np.ndarray) -> np.ndarray:
        """Return how common each cell's category or gap was at fit."""
        pairs = zip(self.shares, self._slots(codes), strict=True)
        return np.maximum(
            np.column_stack([share[slots] for share, slots in pairs]), self.floor
        )

    def _features(self, X: Table) -> Any:
        """Return the rows as the detector takes them."""
        if isinstance(self.detector, Pipeline):
            # It brings its own preprocessing.
            return self.schema.as_given(mask_protected(self.schema, X))
        codes = Encoded(self.schema, X).codes
        categorical = self.schema.categorical
        numbers = np.nan_to_num(np.clip((codes - self.centre) / self.scale, -_FAR, _FAR))
        surprise = -np.log(self._shares(codes))
        # The schema has its own order of columns. The detector gets that of the table.
        table_order = np.argsort(self.schema.places)
        number_columns = table_order[~categorical[table_order]]
        surprise_columns = table_order[(categorical | self.gappy)[table_order]]
        return np.hstack([numbers[:, number_columns], surprise[:, surprise_columns]])


def check_novelty(detector: BaseEstimator, rate: float, coverage: Fraction) -> None:
    if not (hasattr(detector, "fit") and hasattr(detector, "score_samples")):
        raise TypeError(
            "novelty must be a detector with fit and score_samples, such as "
            f"IsolationForest() or LocalOutlierFactor(novelty=True); got {detector!r}."
        )
    check_share(rate, "novelty_rate")
    if exact(rate) >= 1 - coverage:
        raise ValueError(
            f"novelty_rate={rate} must be below the whole rejection rate, "
            f"1 - coverage = {float(1 - coverage):g}. Lower one of them."
        )


def fit_detector(
    detector: BaseEstimator, schema: Schema, X: Table, seed: int
) -> Detector | None:
    """Fit a clone of the user's detector on a sample of X, if there is one."""
    if detector is None:
        return None
    rows = np.random.default_rng(seed).permutation(count_rows(X))[:_MAX_ROWS]
    return Detector(seed_unseeded(clone(detector), seed), schema, take_rows(X, rows))
