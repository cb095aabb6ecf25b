"""What the audit discloses about each protected column.

A protected column, such as sex, is one that the choice of rows for review should not read.
Its forms are the columns that are tied to it, such as the rest of its one-hot set. A proxy
is another column that gives it away in part. To test whether the model reads a protected
column, real rows are given other values in it. This is a swap, and the rows that the
values are copied from are the donors.
"""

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
    labels: np.ndarray  # (n_values, n_rows): the prediction for each row with each value
    changed: np.ndarray  # (n_rows,): whether any value changes the row's prediction
    n_asked: int  # how many altered rows were put to the model
    noise: tuple[int, int]  # labels that varied between two calls at fit, and of how many

    @property
    def is_read(self) -> bool:
        """Whether the model reads the column: more labels changed than noise explains.

        If no label varied between two calls at fit, a single change is proof.
        """
        n_varied, n_repeated = self.noise
        p_value = chance_of_rise(self.changed.sum(), self.n_asked, n_varied, n_repeated)
        return bool(p_value < 0.01 if n_varied else self.changed.any())

    @property
    def rate(self) -> Estimate:
        return Estimate.counted(self.changed.sum(), len(self.changed))

    @property
    def favour(self) -> str:
        """A sentence on which values make a label most and least frequent.

        The label is the one whose share of the predictions differs most between the values.
        """
        # A line per value, and a column per label.
        shares = pd.DataFrame([pd.Series(row).value_counts() for row in self.labels])
        shares = shares.fillna(0).reset_index(drop=True) / self.labels.shape[1]
        # Two labels have the same gap, once rounded. The rarer one shows it more plainly.
        gaps = (shares.max() - shares.min()).round(9)
        label = shares.loc[:, gaps == gaps.max()].mean().idxmin()
        by_value = shares[label]
        return (
            f"The same rows get {show_value(label)} most often as "
            f"{self.values[by_value.argmax()]} ({by_value.max():.1%}), and least often as "
            f"{self.values[by_value.argmin()]} ({by_value.min():.1%})."
            if gaps.max()
            else "On balance, no value gets any label more often."
        )


class Disclosure(NamedTuple):
    """What the page says of one protected column."""

    name: Hashable
    use: str  # sentences on whether it decides who is reviewed
    forms: tuple[Hashable, ...]  # the other columns that are tied to it
    companions: list[Hashable]  # proxies that are protected with it
    proxies: list[tuple[Hashable, float]]  # each with its strength, from 0 to 1
    alone: Swap | None  # None if the model could not be asked
    together: Swap | None  # with its forms, if it has any and changes nothing alone


def disclose(assessor: Assessor, X: Table | None, terms: list[Terms]) -> list[Disclosure]:
    """Return a disclosure per protected column, with a test of whether the model reads it.

    The test asks the model about a sample of X, with other values in that column. These are
    the only made-up rows that differ from their own row in such a column. It is skipped if
    there are no rows, if the model is not attached, or if it may see only real rows.
    `terms` describes the classifier of each audited batch.
    """
    protection = assessor.protection
    disclosures = []
    can_ask = bool(protection.forms) and X is not None and not is_detached(assessor.model)
    can_ask = can_ask and not takes_real_rows_only(assessor.model)
    # Each entry of `protection.forms` is a protected column's name, and then its forms.
    if can_ask:
        X = sample_rows(X, _MAX_QUERIES)
        donors = {tied: _donors(assessor, X, tied[0]) for tied in protection.forms}
        # A row costs one query as it is, and one per donor: two if the column has forms.
        swaps_per_row = sum(
            len(indices) * min(len(tied), 2) for tied, indices in donors.items()
        )
        rows = take_rows(
            X, np.arange(min(_MAX_QUERIES // (1 + swaps_per_row), count_rows(X)))
        )
        predictions = assessor.predict(rows)
    for tied in protection.forms:
        name = tied[0]
        forms = tied[1:]
        alone = None
        together = None
        if can_ask:
            donor_rows = take_rows(X, donors[tied])
            alone = _swap(assessor, rows, predictions, donor_rows, names=tied[:1])
            if forms and not (alone and alone.is_read):
                together = _swap(assessor, rows, predictions, donor_rows, names=tied)
        proxies = [
            (proxy, strength)
            for protected, proxy, strength in protection.proxies
            if protected == name
        ]
        companions = [
            column
            for protected, *columns in protection.companions
            if protected == name
            for column in columns
        ]
        use = _use(str(name), terms)
        disclosures.append(
            Disclosure(name, use, forms, companions, proxies, alone, together)
        )
    return disclosures


def _use(name: str, terms: list[Terms]) -> str:
    """Return a sentence on whether a column can affect which rows go to review.

    `terms` describes the classifier of each batch: `by` is what its thresholds are grouped
    by, and `unread` lists the protected columns that its confidence cannot read.
    """
    if any(classifier.by == name for classifier in terms):
        return (
            "It decides which rows go to review: each of its groups has its own threshold."
        )
    if any(classifier.by == "a function" for classifier in terms):
        return "The thresholds are set by a function of the rows, which may read it."
    may_read = {
        classifier.digest[:6] for classifier in terms if name not in classifier.unread
    }
    if may_read:
        return (
            f"The classifier {show_list(sorted(may_read))} may read it when choosing rows "
            "for review: it has its user's own confidence, or is not known to protect it."
        )
    return (
        "No reason shows it, and the choice of rows for review reads it only through what "
        "the model says, if at all."
    )


def _donors(assessor: Assessor, X: Table, name: Hashable) -> np.ndarray:
    """Return the positions in X of up to `_MAX_VALUES` rows that differ in a column.

    They hold its commonest values. For a number with more values than that, they hold
    evenly spaced quantiles instead.
    """
    j = assessor.schema.position(name, "protected")
    # The ordinary `codes` are zero in a protected column, so that nothing can read it.
    codes = Encoded(assessor.schema, X).true_codes[:, j]
    _, first_indices, counts = np.unique(codes, return_index=True, return_counts=True)
    if len(first_indices) > _MAX_VALUES and not assessor.schema.categorical[j]:
        ranks = np.linspace(0.05, 0.95, _MAX_VALUES) * len(codes)
        return np.unique(first_indices[np.searchsorted(np.cumsum(counts), ranks)])
    return first_indices[np.argsort(-counts, kind="stable")[:_MAX_VALUES]]


def _swap(
    assessor: Assessor,
    X: Table,
    own: np.ndarray,
    donors: Table,
    names: tuple[Hashable, ...],
) -> Swap | None:
    """Return what the model predicts for X with each donor's values in the columns `names`.

    `own` holds its predictions for X as it is, and the first of `names` is the protected
    column. A row is not asked about again if it has the donor's value in that column. Where
    either reply is no valid label, the row keeps its prediction. Return None if the model
    raises an error on the altered rows, unless that is an outage, which is raised again.
    """
    column_positions = [assessor.schema.table_names.index(name) for name in names]
    labels = np.tile(own.astype(object), (count_rows(donors), 1))
    values = column_values(donors, column_positions[0]).tolist()
    n_asked = 0
    for k, value in enumerate(values):
        indices = np.flatnonzero(
            ~pd.Series(column_values(X, column_positions[0])).isin([value])
        )
        variant = take_rows(X, indices)
        n_asked = n_asked + len(indices)
        for position in column_positions:
            donor_values = column_values(donors, position)[[k] * len(indices)]
            variant = replace_column(variant, position, donor_values)
        variant = variant.astype(X.dtype) if isinstance(X, np.ndarray) else variant
        try:
            with made_up_rows(assessor.model):
                replies = assessor.predict(variant) if len(indices) else own[:0]
        except Exception as error:  # such as for a one-hot set with no flag on
            if is_outage(error, assessor.model):
                raise
            return None
        is_valid = ~assessor.is_invalid(replies) & ~assessor.is_invalid(own[indices])
        labels[k, indices[is_valid]] = replies[is_valid]
    shown = [show_value(value, 4) for value in values]
    # At fit, the model was asked twice about these rows, to see whether its labels vary.
    stored = assessor.stored_rows
    noise = (len(stored.varied), len(stored.answers)) if stored else (0, 1)
    changed = np.any(labels != own.astype(object), axis=0)
    return Swap(shown, labels, changed, n_asked, noise)
