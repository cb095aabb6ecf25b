"""Segments of a table in which the errors gather."""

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
_LEAST_RATIO = 1.25  # to the error of all rows: on a large table, trifles are certain too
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
        column = X[self.name]
        if self.operator == "missing":
            return column.isna().to_numpy()
        if self.operator == "contains":
            return np.array([has_word(text, self.value) for text in texts_of(column)])
        test = {"<=": column.le, ">": column.gt, "==": column.eq}[self.operator]
        return test(self.value).to_numpy(dtype=bool, na_value=False)

    @property
    def text(self) -> str:
        if self.operator == "missing":
            return f"{self.name} is missing"
        verb = {"<=": "is at most", ">": "is above", "==": "is"}.get(
            self.operator, "contains"
        )
        value = f'"{self.value}"' if isinstance(self.value, str) else str(self.value)
        return f"{self.name} {verb} {value.removesuffix(' 00:00:00').removesuffix('.0')}"

    @property
    def query(self) -> str:
        name = "`" + str(self.name).replace("`", "``") + "`"
        if self.operator == "missing":
            return f"{name}.isna()"
        if self.operator == "contains":
            end = r"\b" * self.value.isascii()  # Arrow knows no other word's ends
            pattern = f"(?i){end}{re.escape(self.value)}{end}"
            return f"{name}.str.contains({pattern!r}, na=False)"
        if isinstance(self.value, str | int | float):
            return f"{name} {self.operator} {self.value!r}"
        if self.operator == "==" and isinstance(self.value, pd.Timestamp | pd.Timedelta):
            return f"{name} >= {str(self.value)!r} and {name} <= {str(self.value)!r}"
        as_text = ".astype('str')" if self.operator == "==" else ""  # a date, or a decimal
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
    order = check_random_state(random_state).permutation(
        np.flatnonzero(outcomes != UNKNOWN)
    )
    searched, measured = np.split(order, [min(len(order) // 2, _MAX_SEARCHED_ROWS)])
    wrong = outcomes == WRONG
    candidates = list(_search(X.iloc[searched], wrong[searched], max_conditions))
    reviewed = np.full(len(X), np.nan) if accepted is None else ~check_accepted(accepted)
    is_left = np.bincount(measured, minlength=len(X)) > 0
    found = []
    for conditions, share in zip(candidates, _shares(len(candidates)), strict=True):
        inside = np.all([condition.holds(X) for condition in conditions], axis=0)
        # Without the rows of worse segments, so that none is reported for repeating them.
        errors = wrong[is_left & inside]
        others = wrong[is_left & ~inside]
        is_sure = (
            chance_of_rise(errors.sum(), len(errors), others.sum(), len(others))
            <= _RISK * share
        )
        if is_sure and errors.mean() >= _LEAST_RATIO * wrong[measured].mean():
            found.append((conditions, inside))
            is_left &= ~inside
    records = []
    for conditions, inside in found:
        errors = wrong[measured][inside[measured]]
        ends = interval(errors.sum(), len(errors), 1 - 0.05 / len(found))
        text = " and ".join(condition.text for condition in conditions)
        query = _query(conditions, X, inside)
        records.append(
            (
                text,
                query,
                inside.sum(),
                errors.mean(),
                *map(float, ends),
                reviewed[inside].mean(),
            )
        )
    table = pd.DataFrame(records, columns=_COLUMNS)
    return table.sort_values("error", ascending=False, ignore_index=True)


def _shares(count: int) -> list[float]:
    """Split the risk among the candidates. The first, which is the likeliest, gets most."""
    weights = 0.5 ** np.arange(count)
    return (weights / weights.sum()).tolist()


def _search(
    X: pd.DataFrame, wrong: np.ndarray, max_conditions: int
) -> Iterator[list[Condition]]:
    """Yield the segment that stands out most, then the next among the other rows."""
    conditions = [c for name, column in X.items() for c in _conditions(name, column)]
    if not (conditions and wrong.any()):
        return
    masks = np.array([condition.holds(X) for condition in conditions])
    alone = _scores(masks.sum(axis=1), masks[:, wrong].sum(axis=1), wrong)
    best = np.sort(np.argsort(-alone, kind="stable")[:_MAX_CONDITIONS])
    conditions = [conditions[k] for k in best]
    masks = masks[best].astype(np.float32)
    # Every pair's rows and errors, by one product each. The diagonal has the single ones.
    sizes = masks @ masks.T
    errors = masks[:, wrong] @ masks[:, wrong].T
    price = np.where(
        np.eye(len(masks)), 0, _PRICE_OF_A_CONDITION if max_conditions > 1 else np.inf
    )
    for _ in range(_MAX_SEGMENTS):
        scores = _scores(sizes, errors, wrong) - price
        chosen = list(dict.fromkeys(np.unravel_index(scores.argmax(), scores.shape)))
        score = scores.max()
        while 1 < len(chosen) < max_conditions:
            inside = masks[chosen].all(axis=0)
            narrower = _scores(
                masks[:, inside].sum(axis=1), masks[:, inside & wrong].sum(axis=1), wrong
            )
            if narrower.max() - len(chosen) * _PRICE_OF_A_CONDITION <= score:
                break
            score = narrower.max() - len(chosen) * _PRICE_OF_A_CONDITION
            chosen.append(narrower.argmax())
        if score < _LEAST_SCORE:
            return
        yield [conditions[k] for k in chosen]
        inside = masks[chosen].all(axis=0)
        sizes -= masks[:, inside] @ masks[:, inside].T
        errors -= masks[:, inside & wrong] @ masks[:, inside & wrong].T
        masks = masks[:, ~inside]
        wrong = wrong[~inside]


def _scores(sizes: np.ndarray, errors: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Return by how many standard errors each segment is worse than the other rows.

    It is the root of the likelihood ratio, which a few unlucky rows sway less than a
    z-score.
    """
    rate = wrong.mean()
    sizes = sizes.astype(float)
    errors = errors.astype(float)
    evidence = sum(
        rel_entr(count, size * rate) + rel_entr(size - count, size * (1 - rate))
        for count, size in [(errors, sizes), (wrong.sum() - errors, len(wrong) - sizes)]
    )
    is_candidate = (sizes >= _LEAST_ROWS) & (errors > sizes * rate)
    return np.where(is_candidate, np.sqrt(2 * np.abs(evidence)), 0)


def _conditions(name: Hashable, column: pd.Series) -> Iterator[Condition]:
    """Yield the tests that are worth trying on a column."""
    present = column.dropna()
    if len(column) - len(present) >= _LEAST_ROWS:
        yield Condition(name, "missing", None)
    if column.dtype.kind in "iufmM" and present.nunique() > 2:
        ordered = present.sort_values()
        cuts = ordered.iloc[(np.array(_QUANTILES) * len(ordered)).astype(int)].tolist()
        cuts = [
            float(f"{cut:.3g}") if isinstance(cut, float) and _is_wide(cuts, cut) else cut
            for cut in cuts
        ]
        for cut, operator in itertools.product(dict.fromkeys(cuts), ("<=", ">")):
            if cut not in (np.inf, -np.inf):
                yield Condition(name, operator, cut)
    else:
        counts = present.value_counts()
        if is_free_text(
            [v for v in counts.index.tolist() if isinstance(v, str)], len(present)
        ):
            words = common_words(texts_of(present), _LEAST_ROWS)[:_MAX_WORDS]
            yield from (Condition(name, "contains", word) for word in words)
        counts = counts.iloc[:_MAX_LEVELS]
        yield from (
            Condition(name, "==", value)
            for value in counts.index[counts >= _LEAST_ROWS].tolist()
        )


def _is_wide(cuts: list[float], cut: float) -> bool:
    """Say whether a column spreads so widely that three digits tell its cuts apart."""
    return cuts[-1] - cuts[0] > 0.3 * abs(cut)


def _query(conditions: list[Condition], X: pd.DataFrame, inside: np.ndarray) -> str:
    """Return a query for these rows: by columns, or else by index, or else by position."""
    by_columns = " and ".join(condition.query for condition in conditions)
    for query in by_columns, f"index in {X.index[inside].tolist()!r}":
        with contextlib.suppress(Exception):  # pandas cannot name every column or label
            if np.array_equal(X.eval(query), inside):
                return query
    return repr(inside.tolist())
