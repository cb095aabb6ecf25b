"""What a confidence has learned of the model, and the reasons that come of it.

Tables and text differ here: `_tables.py` and `_words.py` each have a subclass of
`Surrogate`, so that the code which asks for reasons is the same for both.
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
_YEARS = 1800, 2200
_MAX_TOLD = 3
_EXTREME = 0.25  # the share of values that are called low, and high

KINDS = ("counterfactual", "acceptance", "semifactual")


def strongest(weights: np.ndarray) -> list[int]:
    """Return the positions of the factors to tell: the best for and against the label."""
    least = _LEAST_SHARE * np.abs(weights).max(initial=0)
    told = []
    for signed in weights, -weights:
        best = np.argsort(-signed, kind="stable")[:_FACTORS_PER_SIDE].tolist()
        told += [j for rank, j in enumerate(best) if signed[j] > (least if rank else 0)]
    return told


class Describer:
    """Words the cells of some rows. A link's columns are told as one."""

    def __init__(
        self,
        encoded: Encoded,
        links: Sequence[Link],
        names: Mapping[Hashable, str],
        reference: np.ndarray | None = None,
    ) -> None:
        """A number is called high or low against the codes of the `reference` rows."""
        self.reference = reference
        self.encoded = encoded
        self.schema = encoded.schema
        self.names = names
        self.labels = self.schema.labels_with(names)
        self.values = self._cells(encoded.codes)
        self.units = {int(link.columns[0]): link for link in links}

    def changes(
        self, before: np.ndarray, points: np.ndarray, shares: np.ndarray, domain: Domain
    ) -> list[tuple[Change, ...]]:
        """`before` are the rows as rounded for people, and `shares` are by unit."""
        rounded = self._cells(before)
        after = self._cells(points)
        changed = differs(self.encoded.codes, points)
        changes: list[list[Change]] = [[] for _ in points]
        told = set()
        for i, j in zip(*np.nonzero(changed), strict=True):
            unit = int(domain.leader[j])
            role = "derived" if j in domain.derived else "change"
            digits = 4 if role == "derived" else None
            if (i, unit) in told:
                role = "linked"
            told.add((i, unit))
            label, old = self._tell(unit, rounded[i], digits)
            new = self._tell(unit, after[i], digits)[1]
            share = float(shares[i, unit]) * (role == "change")
            changes[i].append(
                Change(
                    self.schema.names[j],
                    self.values[i, j],
                    after[i, j],
                    share,
                    label,
                    old,
                    new,
                    role,
                )
            )
        return [
            tuple(sorted(of_row, key=lambda change: -change.share)) for of_row in changes
        ]

    def factors(self, weights: np.ndarray, rivals: np.ndarray) -> list[tuple[Factor, ...]]:
        """Return each row's strongest factors. Both arrays are (n_rows, n_columns)."""
        weights = weights.copy()
        for unit, link in self.units.items():
            total = weights[:, link.columns].sum(axis=1)
            weights[:, link.columns] = 0
            weights[:, unit] = total

        def factor(i: int, j: int) -> Factor:
            name, value = self._tell(j, self.values[i], 4)
            rival = rivals[i, j] if weights[i, j] < 0 else None
            return Factor(name, value, float(weights[i, j]), rival, self._level(i, j))

        return [
            tuple(factor(i, j) for j in strongest(own)) for i, own in enumerate(weights)
        ]

    @cached_property
    def _percentiles(self) -> np.ndarray:
        """The share of the reference rows below each number, or NaN for any other cell."""
        codes = self.encoded.codes
        shares = np.full(codes.shape, np.nan)
        linked = {j for link in self.units.values() for j in link.columns.tolist()}
        for j in set(np.flatnonzero(~self.schema.categorical).tolist()) - linked:
            known = np.zeros(0) if self.reference is None else self.reference[:, j]
            known = np.sort(known[~np.isnan(known)])
            if len(np.unique(known)) > 2:
                ends = known.searchsorted(codes[:, j]) + known.searchsorted(
                    codes[:, j], "right"
                )
                shares[:, j] = ends / (2 * len(known))
        return np.where(np.isnan(codes), np.nan, shares)

    def _level(self, i: int, j: int) -> str:
        """Say whether a number is low or high, or a time early or late."""
        share = self._percentiles[i, j]
        if not min(share, 1 - share) < _EXTREME:
            return ""
        if isinstance(self.values[i, j], Real) and not self._is_year(j):
            return "high" if share > 0.5 else "low"
        return "late" if share > 0.5 else "early"

    def _is_year(self, j: int) -> bool:
        known = (self.encoded.codes if self.reference is None else self.reference)[:, j]
        return not np.any((known < _YEARS[0]) | (known > _YEARS[1]))

    def _cells(self, codes: np.ndarray) -> np.ndarray:
        """Return the user's values for these codes, by row and column."""
        cells = np.empty(codes.shape, dtype=object)
        for j, column in enumerate(self.encoded.cell_values(codes)):
            cells[:, j] = list(column)
        return cells

    def _tell(self, unit: int, values: np.ndarray, digits: int | None) -> tuple[str, str]:
        """Return the name of a unit, and its value in a row."""
        link = self.units.get(unit)
        if link is None:
            is_plain = self.schema.categorical[unit] or self._is_year(unit)
            show = show_value if is_plain else with_commas
            return self.labels[unit], show(values[unit], digits)
        columns = link.columns.tolist()
        start = common_start([str(self.schema.names[j]) for j in columns])
        stem = re.match(r"(.*\w)[_=:]+", start)
        # Flags that merely exclude each other are no category.
        if link.is_one_hot and (stem or link.combinations.any(axis=1).all()):
            return self._tell_one_hot(columns, values, stem)
        first, *others = sorted(
            columns, key=lambda j: (not self.schema.categorical[j], self.schema.places[j])
        )
        rest = ", ".join(
            f"{self.labels[j]} {show_value(values[j], 6)}" for j in others[:_MAX_TOLD]
        )
        more = ", …" if len(others) > _MAX_TOLD else ""
        return self.labels[first], f"{show_value(values[first], 6)} ({rest}{more})"

    def _tell_one_hot(
        self, columns: list[int], values: np.ndarray, stem: re.Match[str] | None
    ) -> tuple[str, str]:
        """Read `home_rent` and `home_own` as the values "rent" and "own" of `home`."""
        name, cut = (stem[1], stem.end()) if stem else ("the category", 0)
        hot = [
            self.names.get(self.schema.names[j], self.labels[j][cut:])
            for j in columns
            if pd.notna(values[j]) and values[j]
        ]
        return name, " and ".join(map(show_value, hot)) or "another value"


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
        """Refuse bad arguments, before the model is asked anything."""
        check_option(self.kind, "kind", kinds)
        schema.labels_with(self.names)
        locked = positions_of(schema, self.lock, "lock")
        return self._replace(names=self.names or {}, lock=[schema.names[j] for j in locked])


class Reasons(NamedTuple):
    """What was found for some rows: lists by row, and arrays by row and table column."""

    kind: str  # as in `Facts`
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
        """Return the rows' values, and any factors that the confidence has itself."""
        if is_sparse(X):  # its cells are too many to show, and have no names
            blank = [()] * X.shape[0]
            no_cells = np.zeros((X.shape[0], 0))
            return Reasons("none", blank, blank, blank, no_cells.astype(object), no_cells)
        describer = Describer(Encoded(self.schema, X), [], request.names or {})
        weights = np.zeros(X.shape)
        rivals = np.full(X.shape, None)
        put_own_factors(weights, rivals, describer, decided, request)
        nothing = [()] * len(weights)
        order = np.argsort(self.schema.places)
        factors = describer.factors(weights, rivals)
        values = describer.values[:, order]
        return Reasons("none", nothing, nothing, factors, values, weights[:, order])


def put_own_factors(
    weights: np.ndarray,
    rivals: np.ndarray,
    describer: Describer,
    decided: Decided,
    request: Request,
) -> np.ndarray:
    """Overwrite the factors of the rows whose cause has its own, and return those rows."""
    at = np.flatnonzero([bool(cause and cause.factors_from) for cause in decided.causes()])
    if len(at):
        rows = take_rows(describer.encoded.table, at)
        own_weights, own_rivals = request.own_factors(rows, decided.rows.prediction[at])
        weights[at] = own_weights[:, describer.schema.places]
        rivals[at] = own_rivals[:, None]
    return at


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
    """Put each row's reason beside its decision.

    `unusual` has the strangest values of the novel rows, by position.
    """
    no_rows = take_rows(X, np.arange(0))
    if not len(index):
        return Explanations([], decided.to_table(X, index), no_rows)
    found = finder.find_reasons(X, decided, request)
    if found.kind == "counterfactual" and "counterfactual_found" in decided.columns:
        has_change = np.array(list(map(bool, found.changes))) & ~decided.rows.is_invalid
        has_change |= decided.columns["counterfactual_found"]
        decided = decided.with_columns(counterfactual_found=has_change)
    names = [] if is_sparse(X) else schema.table_names
    labels = schema.in_table_order(schema.labels_with(request.names))
    shown = [j for j, name in enumerate(names) if name not in schema.protected_names]
    details = Details(
        take_rows(X, np.arange(len(index))),
        [names[j] for j in shown],
        found.values[:, shown],
        found.weights[:, shown],
        [labels[j] for j in shown],
        list(request.classes),
    )
    columns = {name: values.tolist() for name, values in decided.columns.items()}
    items = []
    for i, (row, cause) in enumerate(zip(index, decided.causes(), strict=True)):
        facts = Facts(
            row=row,
            kind=found.kind,
            prediction=columns["prediction"][i],
            accepted=columns["accepted"][i],
            confidence=columns["confidence"][i],
            threshold=columns["threshold"][i],
            cause=cause,
            counterfactual_label=found.labels[i] if found.changes[i] else None,
            changes=found.changes[i],
            unusual=(unusual or {}).get(i, ()),
            factors=found.factors[i],
            columns={name: columns[name][i] for name in decided.rows.columns},
            spot_check=columns["spot_check"][i] if "spot_check" in columns else None,
            meaning=decided.rows.meaning,
            words=found.words[i] if found.words else None,
        )
        if cause == INVALID:  # there is no label to explain
            facts = facts._replace(changes=(), factors=(), counterfactual_label=None)
        items.append(Explanation(facts, found.variants, i, calibration_scores, details))
    return Explanations(items, decided.to_table(X, index), no_rows)
