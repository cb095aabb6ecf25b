"""What a confidence has learned of the model, and the reasons that come of it.

Tables and text differ here: `_tables.py` and `_words.py` each have a subclass of
`Surrogate`, so that the code which asks for reasons is the same for both.

A reason has *changes*, which alter a row's label or its decision, and *factors*: values
whose weight speaks for the label if it is positive, and otherwise for a *rival* label. A
*link* is a group of columns that change together, such as a one-hot set. A *unit* is a link
or a lone column, and is known by the position of its first column.

Rows are held as *codes*, one float per cell. Their columns are not in the table's order:
column j of the codes is column `schema.places[j]` of the table.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from .._calibration._assessment import INVALID
from .._calibration._queue import Decided
from .._imitation._domain import Constraints, Domain, Link, positions_of
from .._imitation._error_model import ErrorModel, Inputs
from .._imitation._replay import Replay
from .._imitation._text import Encoder
from .._table._containers import Chunking, is_sparse, take_rows
from .._table._encoded import Encoded, differs
from .._table._schema import Schema
from .._utils._checks import check_option
from .._utils._labels import common_start, show_value
from .._utils._types import ColumnNames, ColumnWords, Label, Table
from ..explanation._explanations import Explanation, Explanations
from ..explanation._facts import Change, Details, Factor, Facts, Word, with_commas

_FACTORS_PER_SIDE = 2
_LEAST_SHARE = 0.2  # of the strongest factor, for a second on a side to be worth telling
_FIRST_YEAR = 1800  # a column whose numbers all lie between these two is taken for years
_LAST_YEAR = 2200
_MAX_IN_BRACKETS = 3  # of a link's columns, that are shown after its main one
_SHORT_DIGITS = 4  # significant digits of a factor, or of a derived value
_LINK_DIGITS = 6  # those of a value in a link
_EXTREME = 0.25  # the share of values that are called low, and high

KINDS = ("counterfactual", "acceptance", "semifactual")


def strongest(weights: np.ndarray) -> list[int]:
    """Return the positions of the factors to show: the best for the label, then against.

    The best on each side needs only the right sign. A runner-up must also be a fair share
    of the strongest factor of all.
    """
    least_for_runner_up = _LEAST_SHARE * np.abs(weights).max(initial=0)
    positions = []
    for support in (weights, -weights):  # for the label, and then against it
        best_first = np.argsort(-support, kind="stable")[:_FACTORS_PER_SIDE].tolist()
        for rank, j in enumerate(best_first):
            least = 0 if rank == 0 else least_for_runner_up
            if support[j] > least:
                positions.append(j)
    return positions


class Describer:
    """Puts the cells of some rows into words. A link's columns are described as one."""

    def __init__(
        self,
        encoded: Encoded,
        links: Sequence[Link],
        names: Mapping[Hashable, str],
        reference: np.ndarray | None = None,
    ) -> None:
        """Describe the `encoded` rows, with the user's own `names` for columns.

        A number is called high or low against the codes of the `reference` rows.
        """
        self.reference = reference
        self.encoded = encoded
        self.schema = encoded.schema
        self.names = names
        self.labels = self.schema.labels_with(names)  # the columns' names, for people
        self.values = self._cells(encoded.codes)
        self.units = {int(link.columns[0]): link for link in links}  # the links only

    def changes(
        self, before: np.ndarray, points: np.ndarray, shares: np.ndarray, domain: Domain
    ) -> list[tuple[Change, ...]]:
        """Return a `Change` for each changed cell of each row, the largest share first.

        The arrays are (n_rows, n_columns). `before` is the rows as rounded for people, and
        `points` the changed rows. `shares` has each unit's share of its row's change, in
        the unit's first column. The first changed cell of a link speaks for the whole link,
        and the others get the role "linked".
        """
        values_before = self._cells(before)
        values_after = self._cells(points)
        changed = differs(self.encoded.codes, points)
        changes: list[list[Change]] = [[] for _ in points]
        described = set()  # the pairs of a row and a unit that have a change already
        for i, j in zip(*np.nonzero(changed), strict=True):
            unit = int(domain.leader[j])
            # A derived column is computed from others, so no search has rounded its value.
            role = "derived" if j in domain.derived else "change"
            digits = _SHORT_DIGITS if role == "derived" else None
            if (i, unit) in described:
                role = "linked"
            described.add((i, unit))
            shown_name, shown_before = self._tell(unit, values_before[i], digits)
            _, shown_after = self._tell(unit, values_after[i], digits)
            share = float(shares[i, unit]) * (role == "change")  # 0 for the other roles
            changes[i].append(
                Change(
                    feature=self.schema.names[j],
                    value=self.values[i, j],
                    counterfactual=values_after[i, j],
                    share=share,
                    shown_feature=shown_name,
                    shown_value=shown_before,
                    shown_counterfactual=shown_after,
                    role=role,
                )
            )
        return [
            tuple(sorted(of_row, key=lambda change: -change.share)) for of_row in changes
        ]

    def factors(self, weights: np.ndarray, rivals: np.ndarray) -> list[tuple[Factor, ...]]:
        """Return each row's strongest factors. Both arrays are (n_rows, n_columns)."""
        weights = weights.copy()
        # A link is one factor, with the sum of its columns' weights.
        for unit, link in self.units.items():
            total = weights[:, link.columns].sum(axis=1)
            weights[:, link.columns] = 0
            weights[:, unit] = total

        def factor(i: int, j: int) -> Factor:
            name, value = self._tell(j, self.values[i], digits=_SHORT_DIGITS)
            rival = rivals[i, j] if weights[i, j] < 0 else None
            return Factor(name, value, float(weights[i, j]), rival, self._level(i, j))

        return [
            tuple(factor(i, j) for j in strongest(row_weights))
            for i, row_weights in enumerate(weights)
        ]

    @cached_property
    def _percentiles(self) -> np.ndarray:
        """The share of the reference rows below each cell, as (n_rows, n_columns).

        It is NaN where "high" or "low" would mean nothing: for a category, a linked column,
        a missing value, or a column with at most two values.
        """
        codes = self.encoded.codes
        shares = np.full(codes.shape, np.nan)
        linked = {j for link in self.units.values() for j in link.columns.tolist()}
        for j in set(np.flatnonzero(~self.schema.categorical).tolist()) - linked:
            column = np.zeros(0) if self.reference is None else self.reference[:, j]
            ordered = np.sort(column[~np.isnan(column)])
            if len(np.unique(ordered)) > 2:
                # The mean of these two counts half of the tied rows as below.
                n_below = ordered.searchsorted(codes[:, j])
                n_up_to = ordered.searchsorted(codes[:, j], side="right")
                shares[:, j] = (n_below + n_up_to) / (2 * len(ordered))
        return np.where(np.isnan(codes), np.nan, shares)

    def _level(self, i: int, j: int) -> str:
        """Return "low", "high", "early" or "late" for row i's cell j, or "" if ordinary."""
        share_below = self._percentiles[i, j]
        is_extreme = min(share_below, 1 - share_below) < _EXTREME  # False for NaN
        if not is_extreme:
            return ""
        is_quantity = isinstance(self.values[i, j], Real) and not self._is_year(j)
        if is_quantity:
            return "high" if share_below > 0.5 else "low"
        return "late" if share_below > 0.5 else "early"  # such as a date, or a year

    def _is_year(self, j: int) -> bool:
        """Guess whether column j holds years, from the range of its values."""
        codes = self.encoded.codes if self.reference is None else self.reference
        # Looking for values outside the range lets the missing ones pass.
        is_outside = (codes[:, j] < _FIRST_YEAR) | (codes[:, j] > _LAST_YEAR)
        return not np.any(is_outside)

    def _cells(self, codes: np.ndarray) -> np.ndarray:
        """Return the user's values for these codes, by row and column."""
        cells = np.empty(codes.shape, dtype=object)
        for j, column in enumerate(self.encoded.cell_values(codes)):
            cells[:, j] = list(column)
        return cells

    def _tell(self, unit: int, values: np.ndarray, digits: int | None) -> tuple[str, str]:
        """Return the name of a unit and its value in one row, both as people read them.

        `values` holds all cells of the row, and `digits` limits a lone number's significant
        digits. A one-hot set reads as one category. Any other link reads as its main
        column, with the others in brackets.
        """
        link = self.units.get(unit)
        if link is None:
            # Only a quantity gets thousands separators, so that 2024 is not "2,024".
            is_plain = self.schema.categorical[unit] or self._is_year(unit)
            show = show_value if is_plain else with_commas
            return self.labels[unit], show(values[unit], digits)
        columns = link.columns.tolist()
        prefix = common_start([str(self.schema.names[j]) for j in columns])
        # The shared prefix up to its last separator, such as "home" in "home_rent".
        stem = re.match(r"(.*\w)[_=:]+", prefix)
        # Flags that exclude each other are one category only if they share such a stem, or
        # if every row has one of them set.
        if link.is_one_hot and (stem or link.combinations.any(axis=1).all()):
            return self._tell_one_hot(columns, values, stem)
        # The main column is a category if there is one, and then the first in the table.
        main, *others = sorted(
            columns, key=lambda j: (not self.schema.categorical[j], self.schema.places[j])
        )
        in_brackets = ", ".join(
            f"{self.labels[j]} {show_value(values[j], _LINK_DIGITS)}"
            for j in others[:_MAX_IN_BRACKETS]
        )
        ellipsis = ", …" if len(others) > _MAX_IN_BRACKETS else ""
        main_value = show_value(values[main], _LINK_DIGITS)
        return self.labels[main], f"{main_value} ({in_brackets}{ellipsis})"

    def _tell_one_hot(
        self, columns: list[int], values: np.ndarray, stem: re.Match[str] | None
    ) -> tuple[str, str]:
        """Return the name of a one-hot set, and the value whose flag is set in one row.

        So `home_rent` and `home_own` are read as the values "rent" and "own" of `home`.
        `stem` has then matched "home_", with "home" as its group 1. It is None if the
        columns' names share no such prefix.
        """
        name, prefix_length = (stem[1], stem.end()) if stem else ("the category", 0)
        set_columns = [j for j in columns if pd.notna(values[j]) and values[j]]
        # The user's own words for a flag come first, and else its name without the prefix.
        levels = [
            self.names.get(self.schema.names[j], self.labels[j][prefix_length:])
            for j in set_columns
        ]
        shown = " and ".join(map(show_value, levels))
        return name, shown or "another value"


class Request(NamedTuple):
    """The arguments of `explain`, and then what the classifier adds to them."""

    kind: str
    names: ColumnWords
    lock: ColumnNames
    classes: Sequence[Label] = ()  # a change must lead to one of these
    accepts: Any = None  # from made-up rows to which of them would get an answer
    own_factors: Any = None  # the confidence's `_factors`
    n_jobs: int | None = None

    def checked(self, schema: Schema, kinds: Sequence[str] = KINDS) -> "Request":
        """Return the request with `names` as a dict and `lock` as a list of names.

        Bad arguments are refused here, before the model is asked anything.
        """
        check_option(self.kind, "kind", kinds)
        schema.labels_with(self.names)  # called only for its checks
        locked = positions_of(schema, self.lock, "lock")
        return self._replace(names=self.names or {}, lock=[schema.names[j] for j in locked])


class Reasons(NamedTuple):
    """What was found for some rows: lists by row, and arrays by row and table column."""

    kind: str  # one of `KINDS`, or "handover"; "none" or "untried" if there was no search
    changes: Sequence[tuple[Change, ...]]
    labels: Sequence[Label]  # of the changed rows
    factors: Sequence[tuple[Factor, ...]]
    values: np.ndarray
    weights: np.ndarray
    variants: Table = None  # the changed rows
    words: Sequence[tuple[Word, ...]] | None = None


class ReasonFinder(Protocol):
    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons: ...


class Surrogate:
    """What a confidence has learned of the model. This base knows nothing of it."""

    kinds: Sequence[str] = KINDS  # of change, that `explain` may ask for
    chunking = Chunking()
    constraints = Constraints(linked="auto")
    encoder: Encoder = None
    error_model: type[ErrorModel] = ErrorModel  # learns the outcomes from `inputs`

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def classes(self) -> np.ndarray | None:
        """Return the labels that the model gave at fit, if it was asked."""
        return None

    def replay(self) -> Replay | None:
        """Return rows of fit with which to check the model, if any are kept."""
        return None

    def inputs(self, X: Table) -> Inputs:
        """Return rows as the outcome models read them."""
        return Encoded(self.schema, X).codes

    def as_if_new(self, X: Table, confidence: np.ndarray) -> np.ndarray:
        """Return the confidence that rows of fit would have if they were new."""
        return confidence

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        """Return no changes, but the rows' values and any factors of the confidence."""
        if is_sparse(X):  # its cells are too many to show, and have no names
            blank = [()] * X.shape[0]
            no_cells = np.zeros((X.shape[0], 0))
            return Reasons(
                kind="none",
                changes=blank,
                labels=blank,
                factors=blank,
                values=no_cells.astype(object),
                weights=no_cells,
            )
        describer = Describer(Encoded(self.schema, X), links=[], names=request.names or {})
        weights = np.zeros(X.shape)
        rivals = np.full(X.shape, None)
        put_own_factors(weights, rivals, describer, decided, request)
        nothing = [()] * len(weights)
        table_order = np.argsort(self.schema.places)
        factors = describer.factors(weights, rivals)
        values = describer.values[:, table_order]
        return Reasons(
            kind="none",
            changes=nothing,
            labels=nothing,
            factors=factors,
            values=values,
            weights=weights[:, table_order],
        )


def put_own_factors(
    weights: np.ndarray,
    rivals: np.ndarray,
    describer: Describer,
    decided: Decided,
    request: Request,
) -> np.ndarray:
    """Write the confidence's own factors into `weights` and `rivals`, where it has any.

    It has them for rows whose cause of rejection sets `factors_from`, such as rows that
    past outcomes sent to review. Both arrays are (n_rows, n_columns), with columns in the
    order of the codes. Return the indices of the rows that were overwritten.
    """
    # The cause is None for a row that gets an answer.
    has_own_factors = [bool(cause and cause.factors_from) for cause in decided.causes()]
    indices = np.flatnonzero(has_own_factors)
    if len(indices):
        rows = take_rows(describer.encoded.table, indices)
        predictions = decided.rows.prediction[indices]
        # The confidence gives weights in the table's order of columns, and a rival per row.
        table_weights, row_rivals = request.own_factors(rows, predictions)
        weights[indices] = table_weights[:, describer.schema.places]
        rivals[indices] = row_rivals[:, None]
    return indices


def explain_rows(
    finder: ReasonFinder,
    schema: Schema,
    X: Table,
    decided: Decided,
    index: pd.Index,
    request: Request,
    calibration_scores: np.ndarray,
    unusual: Mapping[int, tuple[tuple[str, str], ...]] | None = None,
) -> Explanations:
    """Return an `Explanation` for each row of X, with its decision and its reason.

    `finder` supplies the changes and the factors, and `index` names the rows. In `decided`,
    `columns` is the table of decisions, and `rows` the confidence's assessment of the rows.
    `unusual` has the strangest values of the novel rows, by position. Protected columns are
    left out of the values and the weights that are shown.
    """
    no_rows = take_rows(X, np.arange(0))
    if not len(index):
        return Explanations([], decided.to_table(X, index), no_rows)
    reasons = finder.find_reasons(X, decided, request)
    # This search can find a counterfactual where that of the confidence found none.
    if reasons.kind == "counterfactual" and "counterfactual_found" in decided.columns:
        has_change = np.array([bool(changes) for changes in reasons.changes])
        found_now = has_change & ~decided.rows.is_invalid
        found_before = decided.columns["counterfactual_found"]
        decided = decided.with_columns(counterfactual_found=found_now | found_before)

    # What all the explanations share.
    names = [] if is_sparse(X) else schema.table_names
    names_for_people = schema.in_table_order(schema.labels_with(request.names))
    shown = [j for j, name in enumerate(names) if name not in schema.protected_names]
    details = Details(
        rows=take_rows(X, np.arange(len(index))),
        features=[names[j] for j in shown],
        values=reasons.values[:, shown],
        weights=reasons.weights[:, shown],
        labels=[names_for_people[j] for j in shown],
        classes=list(request.classes),
    )

    decisions = {name: values.tolist() for name, values in decided.columns.items()}
    items = []
    for i, (row_name, cause) in enumerate(zip(index, decided.causes(), strict=True)):
        facts = Facts(
            row=row_name,
            kind=reasons.kind,
            prediction=decisions["prediction"][i],
            accepted=decisions["accepted"][i],
            confidence=decisions["confidence"][i],
            threshold=decisions["threshold"][i],
            cause=cause,
            counterfactual_label=reasons.labels[i] if reasons.changes[i] else None,
            changes=reasons.changes[i],
            unusual=(unusual or {}).get(i, ()),
            factors=reasons.factors[i],
            columns={name: decisions[name][i] for name in decided.rows.columns},
            spot_check=decisions["spot_check"][i] if "spot_check" in decisions else None,
            meaning=decided.rows.meaning,
            words=reasons.words[i] if reasons.words else None,
        )
        if cause == INVALID:  # the model's reply was no label, so there is none to explain
            facts = facts._replace(changes=(), factors=(), counterfactual_label=None)
        items.append(Explanation(facts, reasons.variants, i, calibration_scores, details))
    return Explanations(items, decided.to_table(X, index), no_rows)
