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

_MAX_ROWS = 20_000  # to fit the detector on
_MAX_DEVIATIONS = 1e6  # standardised numbers are clipped here, so that they stay finite

# For naming the unusual values of a novel row.
_USUAL_QUANTILES = [0.002, 0.998]  # a number outside these is unusual
_RARE_SHARE = 0.005  # a category or a gap that a smaller share of rows had is unusual
_MAX_COLUMNS_NAMED = 3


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
        # A constant or empty column gets the scale 1, to avoid dividing by 0 or NaN.
        self.scale = numbers.std(ddof=0).replace(0, np.nan).fillna(1).to_numpy()
        # The low and the high end of each column's usual range: shape (2, n_columns).
        self.usual = numbers.quantile(_USUAL_QUANTILES).to_numpy()
        # For each column, the share of rows in each slot. There is a slot for each known
        # category, after two others: one for gaps, and one for any other value.
        self.shares = [
            np.bincount(slots, minlength=len(levels) + 2) / len(codes)
            for slots, levels in zip(self._slots(codes), schema.levels, strict=True)
        ]
        # An unseen value counts as a tenth of a row, so that its log share is finite.
        self.floor = 0.1 / len(codes)
        self.gappy = np.isnan(codes).any(axis=0)  # which columns had a gap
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
        column_names = self.schema.labels_with(names)
        encoded = Encoded(self.schema, X)
        values = encoded.cell_values(encoded.codes)  # by column, and then by row
        unusual_columns_by_row = self._unusual_columns(encoded.codes)
        return [
            tuple((column_names[j], show_value(values[j][row], digits=6)) for j in columns)
            for row, columns in enumerate(unusual_columns_by_row)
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
        rarity = np.where(shares < _RARE_SHARE, -np.log(shares), 0)
        strangeness = np.maximum(extremity, rarity)  # 0 for a usual cell
        strangest = np.argsort(-strangeness, axis=1, kind="stable")[:, :_MAX_COLUMNS_NAMED]
        return [
            [int(j) for j in columns if row_strangeness[j] > 0]
            for row_strangeness, columns in zip(strangeness, strangest, strict=True)
        ]

    def _slots(self, codes: np.ndarray) -> np.ndarray:
        """Return each cell's index into its column's `shares`, as (n_columns, n_rows).

        Slot 0 is for a gap. Slot 1 is for any number, and for a category that fit never
        saw. A known category has the slot 2 + its code.
        """
        is_known_category = self.schema.categorical & (codes >= 0)
        slots = np.where(is_known_category, codes + 2, 1)
        slots = np.where(np.isnan(codes), 0, slots)
        return slots.astype(np.intp).T

    def _shares(self, codes: np.ndarray) -> np.ndarray:
        """Return the share of the rows of fit that had each cell's category or gap.

        The shape is that of `codes`. No share is below `floor`, so that its log is finite.
        """
        by_column = [
            share_of_slot[slots]
            for share_of_slot, slots in zip(self.shares, self._slots(codes), strict=True)
        ]
        return np.maximum(np.column_stack(by_column), self.floor)

    def _features(self, X: Table) -> Any:
        """Return the rows as the detector takes them."""
        if isinstance(self.detector, Pipeline):
            # It brings its own preprocessing, so it gets the raw table. Only the values of
            # the protected columns are hidden.
            return self.schema.as_given(mask_protected(self.schema, X))
        codes = Encoded(self.schema, X).codes
        categorical = self.schema.categorical
        standardised = (codes - self.centre) / self.scale
        clipped = np.clip(standardised, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        numbers = np.nan_to_num(clipped)  # a gap becomes 0, which is the mean
        surprise = -np.log(self._shares(codes))
        has_surprise = categorical | self.gappy  # categories, and numbers with gaps at fit
        # The detector gets the columns in the table's order, and not in the schema's.
        # `places` gives the position in the table of each column of the codes.
        table_order = np.argsort(self.schema.places)
        number_columns = table_order[~categorical[table_order]]
        surprise_columns = table_order[has_surprise[table_order]]
        return np.hstack([numbers[:, number_columns], surprise[:, surprise_columns]])


def check_novelty(detector: BaseEstimator, rate: float, coverage: Fraction) -> None:
    """Refuse what is no detector, or a `rate` that alone uses up all the rejections."""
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
    sample = np.random.default_rng(seed).permutation(count_rows(X))[:_MAX_ROWS]
    seeded_clone = seed_unseeded(clone(detector), seed)
    return Detector(seeded_clone, schema, take_rows(X, sample))
