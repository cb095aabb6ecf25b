"""Segments of a table in which the errors gather.

A segment is the rows that meet a few conditions, such as `age > 60 and sector == "retail"`.
Its score says by how many standard errors the model does worse there than on other rows.
"""

import contextlib
import itertools
import re
from collections.abc import Hashable, Iterator
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import rel_entr
from sklearn.utils import check_consistent_length, check_random_state, check_scalar

from .._calibration._bounds import chance_of_rise, interval
from .._evidence._counts import UNKNOWN, WRONG, outcomes_of
from .._table._containers import as_table, columns_of, refuse_sparse
from .._table._words import common_words, has_word, is_free_text, texts_of
from .._utils._labels import check_same_order
from .._utils._types import Cell, Seed, Table
from ._measures import check_accepted

_COLUMNS = ["segment", "query", "rows", "error", "error_low", "error_high", "reviewed"]
# A segment's error must be this many times that of all rows, since on a large table even a
# trifling difference is significant.
_LEAST_RATIO = 1.25
# The quantiles at which a number is cut.
_QUANTILES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_MAX_LEVELS = 30  # of a categorical column, the commonest
_MAX_WORDS = 500  # of a column of free text, the commonest
_MAX_CONDITIONS = 1_500  # those that score best alone are combined
_MAX_SEARCHED_ROWS = 25_000  # the other rows measure what was found
_MAX_SEGMENTS = 5  # to report
_LEAST_ROWS = 15  # a smaller segment says nothing
_LEAST_SCORE = 3.0  # in standard errors above the usual rate
_PRICE_OF_A_CONDITION = 0.5  # in the same unit, so that short rules win
_RISK = 0.025  # of reporting any segment where errors are random


class Condition(NamedTuple):
    """A test of one column: "<=", ">", "==", "missing" or "contains"."""

    name: Hashable
    operator: str
    value: Cell

    def holds(self, X: pd.DataFrame) -> np.ndarray:
        """Return which rows of X pass the test. A gap fails every comparison."""
        column = X[self.name]
        if self.operator == "missing":
            return column.isna().to_numpy()
        if self.operator == "contains":
            return np.array([has_word(text, self.value) for text in texts_of(column)])
        test = {"<=": column.le, ">": column.gt, "==": column.eq}[self.operator]
        return test(self.value).to_numpy(dtype=bool, na_value=False)

    @property
    def text(self) -> str:
        """The test in words, such as "age is above 60"."""
        if self.operator == "missing":
            return f"{self.name} is missing"
        verb = {"<=": "is at most", ">": "is above", "==": "is"}.get(
            self.operator, "contains"
        )
        value = f'"{self.value}"' if isinstance(self.value, str) else str(self.value)
        # A date is shown without its midnight, and a whole number without its ".0".
        value = value.removesuffix(" 00:00:00").removesuffix(".0")
        return f"{self.name} {verb} {value}"

    @property
    def query(self) -> str:
        """The test as an expression for `DataFrame.query`."""
        name = "`" + str(self.name).replace("`", "``") + "`"
        if self.operator == "missing":
            return f"{name}.isna()"
        if self.operator == "contains":
            # In Arrow's regular expressions, \b finds only the ends of an ASCII word.
            boundary = r"\b" if self.value.isascii() else ""
            pattern = f"(?i){boundary}{re.escape(self.value)}{boundary}"
            return f"{name}.str.contains({pattern!r}, na=False)"
        if isinstance(self.value, str | int | float):
            return f"{name} {self.operator} {self.value!r}"
        # `query` reads text as a time in an inequality, but not in a test with ==.
        if self.operator == "==" and isinstance(self.value, pd.Timestamp | pd.Timedelta):
            return f"{name} >= {str(self.value)!r} and {name} <= {str(self.value)!r}"
        # Any other value, such as a date or a Decimal, is written as text. To test it for
        # equality, the column must be made text too.
        as_text = ".astype('str')" if self.operator == "==" else ""
        return f"{name}{as_text} {self.operator} {str(self.value)!r}"


def weak_segments(
    X: Table,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    accepted: ArrayLike | None = None,
    *,
    max_conditions: int = 2,
    random_state: Seed = 0,
) -> pd.DataFrame:
    """Find segments of the rows in which the model's error is clearly above the rest's.

    They are searched for on one half of the rows, and measured on the other: a segment
    that is found and measured on the same rows always looks bad. A segment's error must be
    at least 1.25 times that of all rows.

    Parameters
    ----------
    X : table
        The rows. The columns of an array are called x0, x1 and so on. Free text is
        tested by its words.
    y_true : array-like
        The true labels. Rows where it is missing are not used, so the known ones must be a
        fair sample.
    y_pred : array-like
        The model's labels.
    accepted : array-like of bool, default=None
        Which rows got an answer. It only fills the column `reviewed`.
    max_conditions : int, default=2
        The most conditions that define a segment.
    random_state : int, RandomState or None, default=0
        Seeds the halves.

    Returns
    -------
    DataFrame
        Up to five segments, the worst first, or none. `segment` is readable, and `query`
        selects its `rows` with `DataFrame.query`. `error` is the model's, on the second
        half. `error_low` and `error_high` hold for all segments at once, with 95%
        confidence. `reviewed` is the share of its rows that went to review.

    Examples
    --------
    >>> import pandas as pd
    >>> from mapie_scce.metrics import weak_segments
    >>> X = pd.DataFrame({"sector": ["farming", "retail", "health"] * 100})
    >>> weak_segments(X, X["sector"] == "farming", [False] * 300)["segment"].tolist()
    ['sector is "farming"']
    """
    check_scalar(max_conditions, "max_conditions", Integral, min_val=1)
    X = as_table(X)
    refuse_sparse(X)
    check_same_order(X=X, y_true=y_true, y_pred=y_pred, accepted=accepted)
    check_consistent_length(X, y_true, accepted)
    if not isinstance(X, pd.DataFrame):
        names = (
            [f"x{j}" for j in range(X.shape[1])] if isinstance(X, np.ndarray) else X.columns
        )
        X = pd.DataFrame(dict(zip(names, columns_of(X), strict=True))).infer_objects()
    outcomes = outcomes_of(y_true, y_pred)
    labelled_indices = np.flatnonzero(outcomes != UNKNOWN)
    shuffled = check_random_state(random_state).permutation(labelled_indices)
    n_searched = min(len(shuffled) // 2, _MAX_SEARCHED_ROWS)
    searched = shuffled[:n_searched]
    measured = shuffled[n_searched:]
    wrong = outcomes == WRONG
    candidates = list(_search(X.iloc[searched], wrong[searched], max_conditions))
    reviewed = np.full(len(X), np.nan) if accepted is None else ~check_accepted(accepted)
    # Test each candidate on the measured half. The rows of a segment that passes are then
    # taken out, so that no later one is reported for overlapping it.
    is_remaining = np.zeros(len(X), dtype=bool)
    is_remaining[measured] = True
    confirmed = []
    for conditions, risk_share in zip(candidates, _shares(len(candidates)), strict=True):
        inside = np.all([condition.holds(X) for condition in conditions], axis=0)
        wrong_inside = wrong[is_remaining & inside]
        wrong_outside = wrong[is_remaining & ~inside]
        p_value = chance_of_rise(  # Fisher's exact test, one-sided
            wrong_inside.sum(), len(wrong_inside), wrong_outside.sum(), len(wrong_outside)
        )
        is_significant = p_value <= _RISK * risk_share
        if is_significant and wrong_inside.mean() >= _LEAST_RATIO * wrong[measured].mean():
            confirmed.append((conditions, inside))
            is_remaining &= ~inside
    records = []
    for conditions, inside in confirmed:
        # The error is reported on all its measured rows, even those in an earlier segment.
        wrong_inside = wrong[measured][inside[measured]]
        # The segments share the 5% risk, so that their intervals hold all at once.
        level = 1 - 0.05 / len(confirmed)
        low, high = map(float, interval(wrong_inside.sum(), len(wrong_inside), level))
        text = " and ".join(condition.text for condition in conditions)
        query = _query(conditions, X, inside)
        error = wrong_inside.mean()
        review_rate = reviewed[inside].mean()
        records.append((text, query, inside.sum(), error, low, high, review_rate))
    table = pd.DataFrame(records, columns=_COLUMNS)
    return table.sort_values("error", ascending=False, ignore_index=True)


def _shares(count: int) -> list[float]:
    """Return each of `count` candidates' share of the risk of a false finding.

    The first candidate is the likeliest to be real, so each gets twice the next one's.
    """
    weights = 0.5 ** np.arange(count)
    return (weights / weights.sum()).tolist()


def _search(
    X: pd.DataFrame, wrong: np.ndarray, max_conditions: int
) -> Iterator[list[Condition]]:
    """Yield the segment that stands out most, then the next among the other rows.

    `wrong` marks the model's errors, with shape (n_rows,). A segment starts as the best
    single condition or pair, and grows greedily up to `max_conditions`. Each condition
    after the first costs `_PRICE_OF_A_CONDITION` of its score. The search ends when no
    score reaches `_LEAST_SCORE`.
    """
    conditions = [c for name, column in X.items() for c in _conditions(name, column)]
    if not (conditions and wrong.any()):
        return
    masks = np.array([condition.holds(X) for condition in conditions])
    single_scores = _scores(masks.sum(axis=1), masks[:, wrong].sum(axis=1), wrong)
    best_singles = np.argsort(-single_scores, kind="stable")[:_MAX_CONDITIONS]
    kept = np.sort(best_singles)  # back in the order of the columns
    conditions = [conditions[k] for k in kept]
    masks = masks[kept].astype(np.float32)  # (n_conditions, n_rows)
    # Entry (i, j) counts the rows, or the errors, that meet both conditions i and j. So the
    # diagonal is for single conditions, which pay no price.
    sizes = masks @ masks.T
    errors = masks[:, wrong] @ masks[:, wrong].T
    pair_price = _PRICE_OF_A_CONDITION if max_conditions > 1 else np.inf  # inf bars pairs
    price = np.where(np.eye(len(masks)), 0, pair_price)
    for _ in range(_MAX_SEGMENTS):
        scores = _scores(sizes, errors, wrong) - price
        best_pair = np.unravel_index(scores.argmax(), scores.shape)
        chosen = list(dict.fromkeys(best_pair))  # one condition, if it is on the diagonal
        score = scores.max()
        # Add conditions to a pair while that pays. A single condition that has beaten
        # every pair is not grown.
        while 1 < len(chosen) < max_conditions:
            inside = masks[chosen].all(axis=0)
            narrower_scores = _scores(
                masks[:, inside].sum(axis=1), masks[:, inside & wrong].sum(axis=1), wrong
            )
            grown_score = narrower_scores.max() - len(chosen) * _PRICE_OF_A_CONDITION
            if grown_score <= score:
                break
            score = grown_score
            chosen.append(narrower_scores.argmax())
        if score < _LEAST_SCORE:
            return
        yield [conditions[k] for k in chosen]
        # Take this segment's rows out of the counts, and out of the further search.
        inside = masks[chosen].all(axis=0)
        sizes -= masks[:, inside] @ masks[:, inside].T
        errors -= masks[:, inside & wrong] @ masks[:, inside & wrong].T
        masks = masks[:, ~inside]
        wrong = wrong[~inside]


def _scores(sizes: np.ndarray, errors: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Return by how many standard errors each segment is worse than the other rows.

    `sizes` and `errors` count each segment's rows and errors, and have the shape of the
    result. `wrong` marks the errors among all rows. A segment that is too small, or no
    worse than the rest, scores 0.

    The score is sqrt(2 * log likelihood ratio), for one error rate inside the segment and
    another outside, against one for all. A few unlucky rows sway it less than a z-score.
    """
    rate = wrong.mean()
    sizes = sizes.astype(float)
    errors = errors.astype(float)
    inside = errors, sizes
    outside = wrong.sum() - errors, len(wrong) - sizes
    # The log ratio is the sum of observed * log(observed / expected), which is `rel_entr`,
    # over the wrong and the right rows on each side. Expected counts are at the one `rate`.
    log_ratio = sum(
        rel_entr(n_wrong, size * rate) + rel_entr(size - n_wrong, size * (1 - rate))
        for n_wrong, size in [inside, outside]
    )
    is_candidate = (sizes >= _LEAST_ROWS) & (errors > sizes * rate)
    # Rounding can leave the log ratio just below zero, hence the `abs`.
    return np.where(is_candidate, np.sqrt(2 * np.abs(log_ratio)), 0)


def _conditions(name: Hashable, column: pd.Series) -> Iterator[Condition]:
    """Yield the tests that are worth trying on a column.

    A number or a time with over two values is cut at its quantiles. Any other column is
    tested for its common values, and free text also for its common words.
    """
    present = column.dropna()
    if len(column) - len(present) >= _LEAST_ROWS:
        yield Condition(name, "missing", None)
    is_number_or_time = column.dtype.kind in "iufmM"
    if is_number_or_time and present.nunique() > 2:
        ordered = present.sort_values()
        quantile_positions = (np.array(_QUANTILES) * len(ordered)).astype(int)
        cuts = ordered.iloc[quantile_positions].tolist()
        # Round to three digits, which are easier to read, where that is precise enough.
        cuts = [
            float(f"{cut:.3g}") if isinstance(cut, float) and _can_round(cuts, cut) else cut
            for cut in cuts
        ]
        for cut, operator in itertools.product(dict.fromkeys(cuts), ("<=", ">")):
            if cut not in (np.inf, -np.inf):
                yield Condition(name, operator, cut)
    else:
        counts = present.value_counts()
        distinct_texts = [
            value for value in counts.index.tolist() if isinstance(value, str)
        ]
        if is_free_text(distinct_texts, len(present)):
            words = common_words(texts_of(present), _LEAST_ROWS)[:_MAX_WORDS]
            yield from (Condition(name, "contains", word) for word in words)
        top_counts = counts.iloc[:_MAX_LEVELS]
        common_values = top_counts.index[top_counts >= _LEAST_ROWS].tolist()
        yield from (Condition(name, "==", value) for value in common_values)


def _can_round(cuts: list[float], cut: float) -> bool:
    """Say whether `cut`, one of a column's ascending `cuts`, may be rounded to 3 digits.

    That moves it by at most 0.5% of its size. If the cuts span more than 30% of its size,
    the move is under 2% of their span, which is too little to matter.
    """
    return cuts[-1] - cuts[0] > 0.3 * abs(cut)


def _query(conditions: list[Condition], X: pd.DataFrame, inside: np.ndarray) -> str:
    """Return an expression for `X.query` that selects exactly the rows marked `inside`.

    It states the conditions if pandas can evaluate them. Failing that it lists the rows'
    index labels, and as a last resort it spells out the mask.
    """
    by_columns = " and ".join(condition.query for condition in conditions)
    for query in by_columns, f"index in {X.index[inside].tolist()!r}":
        with contextlib.suppress(Exception):  # pandas cannot name every column or label
            if np.array_equal(X.eval(query), inside):
                return query
    return repr(inside.tolist())
