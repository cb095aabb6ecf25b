"""What the audit discloses about each protected column."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._calibration._bounds import chance_of_rise
from .._calibration._terms import Terms
from .._evidence._estimate import Estimate
from .._table._containers import column_values, count_rows, replace_column, take_rows
from .._table._encoded import Encoded
from .._table._profile import sample_rows
from .._utils._labels import show_list, show_value
from .._utils._types import Table
from ..models._query import is_detached, is_outage
from ..models._real_rows import made_up_rows, takes_real_rows_only
from ..selective._assessor import Assessor

_MAX_QUERIES = 2_000
_MAX_VALUES = 5  # of a protected column, swapped in


class Swap(NamedTuple):
    """What the model says of the same rows, with each of some values in a column."""

    values: list[str]
    labels: np.ndarray  # by value and row
    changed: np.ndarray  # by row: whether any value gives another label than its own
    n_asked: int  # changed rows
    noise: tuple[int, int]  # labels that varied between two calls at fit, and of how many

    @property
    def is_read(self) -> bool:
        """Whether more labels changed than a model that varies by itself would explain."""
        chance = chance_of_rise(self.changed.sum(), self.n_asked, *self.noise)
        return bool(chance < 0.01 if self.noise[0] else self.changed.any())

    @property
    def rate(self) -> Estimate:
        return Estimate.counted(self.changed.sum(), len(self.changed))

    @property
    def favour(self) -> str:
        """Say for which label the value matters most, and how."""
        shares = pd.DataFrame([pd.Series(row).value_counts() for row in self.labels])
        shares = shares.fillna(0).reset_index(drop=True) / self.labels.shape[1]
        # The rarer of two labels shows the gap more plainly.
        gaps = (shares.max() - shares.min()).round(9)
        label = shares.loc[:, gaps == gaps.max()].mean().idxmin()
        own = shares[label]
        return (
            f"The same rows get {show_value(label)} most often as "
            f"{self.values[own.argmax()]} ({own.max():.1%}), and least often as "
            f"{self.values[own.argmin()]} ({own.min():.1%})."
            if gaps.max()
            else "On balance, no value gets any label more often."
        )


class Disclosure(NamedTuple):
    name: Hashable
    use: str  # sentences on whether it decides who is reviewed
    forms: tuple[Hashable, ...]  # the other columns that are tied to it
    companions: list[Hashable]  # proxies that are protected with it
    proxies: list[tuple[Hashable, float]]
    alone: Swap | None  # None if the model could not be asked
    together: Swap | None  # with its forms, if it has any and changes nothing alone


def disclose(assessor: Assessor, X: Table | None, terms: list[Terms]) -> list[Disclosure]:
    """Ask the model about a sample of the rows, with other values in each protected column.

    These are the only made-up rows that differ from their own row in such a column.
    """
    protection = assessor.protection
    disclosures = []
    can_ask = bool(protection.forms) and X is not None and not is_detached(assessor.model)
    can_ask = can_ask and not takes_real_rows_only(assessor.model)
    if can_ask:
        X = sample_rows(X, _MAX_QUERIES)
        donors = {form: _donors(assessor, X, form[0]) for form in protection.forms}
        per_row = sum(len(rows) * min(len(form), 2) for form, rows in donors.items())
        rows = take_rows(X, np.arange(min(_MAX_QUERIES // (1 + per_row), count_rows(X))))
        labels = assessor.predict(rows)
    for form in protection.forms:
        name = form[0]
        alone = None
        together = None
        if can_ask:
            given = take_rows(X, donors[form])
            alone = _swap(assessor, rows, labels, given, form[:1])
            if form[1:] and not (alone and alone.is_read):
                together = _swap(assessor, rows, labels, given, form)
        proxies = [(column, u) for j, column, u in protection.proxies if j == name]
        companions = [k for j, *rest in protection.companions if j == name for k in rest]
        use = _use(str(name), terms)
        disclosures.append(
            Disclosure(name, use, form[1:], companions, proxies, alone, together)
        )
    return disclosures


def _use(name: str, terms: list[Terms]) -> str:
    """Say how the classifiers themselves use a column."""
    if any(own.by == name for own in terms):
        return (
            "It decides which rows go to review: each of its groups has its own threshold."
        )
    if any(own.by == "a function" for own in terms):
        return "The thresholds are set by a function of the rows, which may read it."
    others = {own.digest[:6] for own in terms if name not in own.unread}
    if others:
        return (
            f"The classifier {show_list(sorted(others))} may read it when choosing rows "
            "for review: it has its user's own confidence, or is not known to protect it."
        )
    return (
        "No reason shows it, and the choice of rows for review reads it only through what "
        "the model says, if at all."
    )


def _donors(assessor: Assessor, X: Table, name: Hashable) -> np.ndarray:
    """Return a row for each common value of a column, or for some across its range."""
    j = assessor.schema.position(name, "protected")
    codes = Encoded(assessor.schema, X).true_codes[:, j]
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    if len(first) > _MAX_VALUES and not assessor.schema.categorical[j]:
        quantiles = np.linspace(0.05, 0.95, _MAX_VALUES) * len(codes)
        return np.unique(first[np.searchsorted(np.cumsum(counts), quantiles)])
    return first[np.argsort(-counts, kind="stable")[:_MAX_VALUES]]


def _swap(
    assessor: Assessor,
    X: Table,
    own: np.ndarray,
    donors: Table,
    names: tuple[Hashable, ...],
) -> Swap | None:
    """Give the rows each donor's values in these columns, unless the model refuses."""
    places = [assessor.schema.table_names.index(name) for name in names]
    labels = np.tile(own.astype(object), (count_rows(donors), 1))
    values = column_values(donors, places[0]).tolist()
    n_asked = 0
    for k, value in enumerate(values):
        at = np.flatnonzero(~pd.Series(column_values(X, places[0])).isin([value]))
        variant = take_rows(X, at)
        n_asked = n_asked + len(at)
        for place in places:
            cells = column_values(donors, place)[[k] * len(at)]
            variant = replace_column(variant, place, cells)
        variant = variant.astype(X.dtype) if isinstance(X, np.ndarray) else variant
        try:
            with made_up_rows(assessor.model):
                replies = assessor.predict(variant) if len(at) else own[:0]
        except Exception as error:  # such as for a one-hot set with no flag on
            if is_outage(error, assessor.model):
                raise
            return None
        is_valid = ~assessor.is_invalid(replies) & ~assessor.is_invalid(own[at])
        labels[k, at[is_valid]] = replies[is_valid]
    shown = [show_value(value, 4) for value in values]
    stored = assessor.stored_rows
    noise = (len(stored.varied), len(stored.answers)) if stored else (0, 1)
    return Swap(shown, labels, np.any(labels != own.astype(object), axis=0), n_asked, noise)
