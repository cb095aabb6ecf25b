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
_RISK = 0.01  # of taking a model's noise for a sign that it reads the column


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
        if not n_varied:
            return bool(self.changed.any())
        # Fisher's exact test, one-sided: do labels change more often than they varied?
        p_value = chance_of_rise(self.changed.sum(), self.n_asked, n_varied, n_repeated)
        return bool(p_value < _RISK)

    @property
    def rate(self) -> Estimate:
        """The share of the rows whose prediction some value changes, with its interval."""
        return Estimate.counted(self.changed.sum(), len(self.changed))

    @property
    def favour(self) -> str:
        """A sentence on which values make a label most and least frequent.

        The label is the one whose share of the predictions differs most between the values.
        """
        # A line per value, and a column per label.
        counts = pd.DataFrame([pd.Series(row).value_counts() for row in self.labels])
        n_rows = self.labels.shape[1]
        shares = counts.fillna(0).reset_index(drop=True) / n_rows
        # Gaps can tie, as they always do with two labels, and rounding keeps float error
        # from breaking the tie. The rarest of the tied labels shows the gap most plainly.
        gaps = (shares.max() - shares.min()).round(9)
        widest_gap_shares = shares.loc[:, gaps == gaps.max()]
        label = widest_gap_shares.mean().idxmin()
        if not gaps.max():
            return "On balance, no value gets any label more often."
        by_value = shares[label]
        return (
            f"The same rows get {show_value(label)} most often as "
            f"{self.values[by_value.argmax()]} ({by_value.max():.1%}), and least often as "
            f"{self.values[by_value.argmin()]} ({by_value.min():.1%})."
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

    The test asks the model about a sample of X, with other values in that column. Every
    other made-up row in this library keeps the protected values of the row that it comes
    from. The test is skipped if there are no rows, if the model is not attached, or if it
    may see only real rows. `assessor` holds the model, and `terms` describes the classifier
    of each audited batch.
    """
    protection = assessor.protection
    # Each of these tuples has a protected column's name, and then those of its forms.
    tied_sets = protection.forms
    can_ask = (
        bool(tied_sets)
        and X is not None
        and not is_detached(assessor.model)
        and not takes_real_rows_only(assessor.model)
    )
    if can_ask:
        X = sample_rows(X, _MAX_QUERIES)
        donor_indices = {tied: _donors(assessor, X, name=tied[0]) for tied in tied_sets}
        # Test as many rows as `_MAX_QUERIES` pays for. A row costs one query as it is, and
        # one per donor in each swap: of the column alone, and then with any forms.
        queries_per_row = 1
        for tied, indices in donor_indices.items():
            n_swaps = 2 if len(tied) > 1 else 1
            queries_per_row += n_swaps * len(indices)
        n_tested = min(_MAX_QUERIES // queries_per_row, count_rows(X))
        rows = take_rows(X, np.arange(n_tested))
        predictions = assessor.predict(rows)
    disclosures = []
    for tied in tied_sets:
        name = tied[0]
        forms = tied[1:]
        alone = None
        together = None
        if can_ask:
            donor_rows = take_rows(X, donor_indices[tied])
            alone = _swap(assessor, rows, predictions, donor_rows, names=(name,))
            is_read_alone = alone is not None and alone.is_read
            if forms and not is_read_alone:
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
        use = _describe_use(str(name), terms)
        disclosures.append(
            Disclosure(name, use, forms, companions, proxies, alone, together)
        )
    return disclosures


def _describe_use(name: str, terms: list[Terms]) -> str:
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
    # The page names a classifier by the start of its digest, which is a hash.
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
        quantile_ranks = np.linspace(0.05, 0.95, _MAX_VALUES) * len(codes)
        # The distinct values are sorted, so their running count says which has each rank.
        at_quantiles = np.searchsorted(np.cumsum(counts), quantile_ranks)
        return np.unique(first_indices[at_quantiles])
    commonest = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
    return first_indices[commonest]


def _swap(
    assessor: Assessor,
    X: Table,
    predictions: np.ndarray,
    donors: Table,
    names: tuple[Hashable, ...],
) -> Swap | None:
    """Return what the model predicts for X with each donor's values in the columns `names`.

    `predictions` are those for X as it is, and the first of `names` is the protected
    column. A row is not asked about again if it has the donor's value in that column. Where
    either reply is no valid label, the row keeps its prediction. Return None if the model
    raises an error on the altered rows, unless that is an outage, which is raised again.
    """
    column_positions = [assessor.schema.table_names.index(name) for name in names]
    protected_position = column_positions[0]
    # Shape (n_donors, n_rows). Each entry starts as the row's unaltered prediction.
    labels = np.tile(predictions.astype(object), (count_rows(donors), 1))
    protected_values = column_values(donors, protected_position).tolist()
    n_asked = 0
    for k, value in enumerate(protected_values):
        # Unlike `==`, `isin` also matches a missing value.
        has_value = pd.Series(column_values(X, protected_position)).isin([value])
        indices = np.flatnonzero(~has_value)
        altered = take_rows(X, indices)
        n_asked = n_asked + len(indices)
        for position in column_positions:
            donor_cell_repeated = column_values(donors, position)[[k] * len(indices)]
            altered = replace_column(altered, position, donor_cell_repeated)
        if isinstance(X, np.ndarray):
            altered = altered.astype(X.dtype)
        try:
            with made_up_rows(assessor.model):
                replies = assessor.predict(altered) if len(indices) else predictions[:0]
        except Exception as error:  # such as for a one-hot set with no flag on
            if is_outage(error, assessor.model):
                raise
            return None
        unaltered_replies = predictions[indices]
        is_valid = ~assessor.is_invalid(replies) & ~assessor.is_invalid(unaltered_replies)
        labels[k, indices[is_valid]] = replies[is_valid]
    shown_values = [show_value(value, digits=4) for value in protected_values]
    # At fit, the model was asked twice about the stored rows, to see whether its labels
    # vary. Without such rows, it counts as having no noise.
    stored = assessor.stored_rows
    n_varied = len(stored.varied) if stored else 0
    n_repeated = len(stored.answers) if stored else 1
    changed = np.any(labels != predictions.astype(object), axis=0)
    return Swap(shown_values, labels, changed, n_asked, noise=(n_varied, n_repeated))
