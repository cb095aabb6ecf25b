"""Which rows are set aside to calibrate, so that no customer is on both sides.

A *customer*, or *unit*, is any set of rows that belong together and are not independent. It
is what scikit-learn's splitters call a group.
"""

import math
from collections.abc import Hashable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import model_selection
from sklearn.utils import check_consistent_length

from .._table._containers import TextForm, as_given, column_values, count_rows, names_of
from .._utils._checks import check_share, warn
from .._utils._labels import check_same_order
from .._utils._types import ColumnOrFunction, Folds, Model, Table
from ..models._query import is_trained

# A repeated index is taken for customers' IDs only within both of these limits.
_LEAST_CUSTOMERS = 30  # distinct values
_MAX_SHARE_OF_ROWS = 0.05  # that any one value has


class Split(NamedTuple):
    """What `calibration_split` says of a table."""

    units: np.ndarray | None  # each row's customer, as a number
    is_last: bool = False  # whether the last rows are held out, and not random ones
    # The customers' column, which only the model may read.
    hidden: tuple[Hashable, ...] = ()

    @classmethod
    def of(
        cls,
        given: ColumnOrFunction,
        X: Table,
        y: Any,
        text_form: TextForm,
        groups: ArrayLike | None = None,
    ) -> "Split":
        """Read the parameter `calibration_split`, which is `given`, for the table X.

        A function or a column name gives each row's customer. With None or "last", the
        customers come from `groups`, or else from a repeated index of X or y. If X was a
        sequence of texts, `text_form` lets the function get it as one again.
        """
        is_last = isinstance(given, str) and given == "last"
        if given is None or is_last:
            units = units_by_index(X, y) if groups is None else _number_customers(groups, X)
            return cls(units, is_last)
        if callable(given):
            customers = given(as_given(X, text_form))
            check_same_order(X=X, calibration_split=customers)
            return cls(_number_customers(customers, X))
        if not isinstance(given, str | int) or given not in names_of(X):
            raise ValueError(
                "calibration_split must be 'last', a function of X, or one of the columns "
                f"{names_of(X)[:20]}; got {given!r}."
            )
        customers = column_values(X, names_of(X).index(given))
        return cls(_number_customers(customers, X), hidden=(given,))

    def rows(
        self, n_rows: int, size: Any, seed: int, least: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices to fit on, and the indices to hold out.

        `size` is the share or count to hold out, and must come to at least `least` rows.
        """
        if not self.is_last:
            return split_rows(n_rows, size, seed, least, self.units)
        # The random split serves only to check `size`, and to turn it into a count.
        random_training, _ = split_rows(n_rows, size, seed, least)
        n_training = len(random_training)
        return np.arange(n_training), np.arange(n_training, n_rows)


def _number_customers(customers: Any, X: Table) -> np.ndarray:
    """Return each row's customer as an integer from 0. Missing IDs are one customer."""
    if np.size(customers) != count_rows(X):
        raise ValueError(
            "groups and calibration_split must give one customer per row; got "
            f"{np.size(customers):,} for {count_rows(X):,} rows."
        )
    return pd.factorize(np.ravel(customers), use_na_sentinel=False)[0]


def units_by_index(X: Table, y: Any) -> np.ndarray | None:
    """Return each row's customer as an integer, if the index looks like customers' IDs.

    It does if it repeats, with many values of which none is frequent. Otherwise return
    None, with a warning if the index repeats all the same. One customer on both sides of a
    split would make the calibration rows look easy.
    """
    indexed = [part for part in (X, y) if isinstance(part, pd.DataFrame | pd.Series)]
    if not indexed:
        return None
    index = indexed[0].index
    # Try the whole index and each of its levels. Of those that repeat, prefer the one with
    # the most distinct values: in (customer, month), that is the customer.
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    numberings = [
        pd.factorize(candidate, use_na_sentinel=False)[0]
        for candidate in [index, *levels]
        if not candidate.is_unique
    ]
    # Each numbering counts from 0, so the one with the largest maximum has the most values.
    for units in sorted(numberings, key=np.max, reverse=True):
        sizes = np.bincount(units)
        has_many_values = len(sizes) >= _LEAST_CUSTOMERS
        if has_many_values and sizes.max() <= _MAX_SHARE_OF_ROWS * len(units):
            return units
    if index.is_unique:
        return None
    sizes = np.bincount(numberings[0])  # the first numbering is that of the whole index
    warn(
        f"The index repeats, but with {len(sizes):,} values, of which one has "
        f"{sizes.max() / len(index):.0%} of the rows, it is not taken for customers' IDs. "
        "If some rows belong together, an error bound is then too low: say which, with "
        "calibration_split=. If none do, use reset_index(drop=True)."
    )
    return None


def split_rows(
    n_rows: int, size: Any, seed: int, least: int = 0, groups: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices to fit on, and those of random rows to hold out.

    `size` is the share or count to hold out, and must come to at least `least` rows. The
    draw is not stratified. With `groups`, whole groups are held out until there are that
    many rows, but one group is always left to fit on.
    """
    if not isinstance(size, Integral) and size != 0:
        check_share(size, "calibration_size, unless it is a count of rows,")
        # Round first: in floats 0.07 * 100 is a little over 7, and would become 8.
        size = math.ceil(round(size * n_rows, 9))
    if not least <= size < n_rows:
        raise ValueError(
            f"calibration_size sets {size} rows aside with n_samples={n_rows}. It must be "
            f"at least {least}, and leave rows to fit on. Change it, or pass more rows."
        )
    # From here on, `size` is a count. The first `size` rows of `order` are held out.
    order = np.random.default_rng([seed, n_rows]).permutation(n_rows)
    if groups is not None and size:
        check_consistent_length(order, groups)
        group_of_row, names = pd.factorize(np.ravel(groups), use_na_sentinel=False)
        if len(names) < 2:
            raise ValueError(
                "groups names a single group, and the split needs two or more."
            )
        # Put the groups in a random order, and cut at the first boundary between two of
        # them that holds out enough rows.
        turn_of_group = np.random.default_rng(seed).permutation(len(names))
        turn_of_row = turn_of_group[group_of_row]
        order = np.argsort(turn_of_row)
        group_ends = np.cumsum(np.bincount(turn_of_row))
        boundaries = group_ends[:-1]  # the last group is never held out
        first_large_enough = np.searchsorted(boundaries, size)
        size = boundaries[min(first_large_enough, len(boundaries) - 1)]
    held_out, training = np.split(order, [int(size)])
    return np.sort(training), np.sort(held_out)


def check_cv(cv: Folds, estimator: Model, split: Split) -> None:
    """Refuse `cv` for a model that we may not refit, or beside a split by time."""
    if cv is not None and split.is_last:
        raise ValueError(
            "cv holds out every row, and not the last ones. Pass only one of them."
        )
    if cv is not None and is_trained(estimator):
        raise ValueError(
            "cv refits the model on each fold, and a trained model is never refitted. "
            "Pass an unfitted model, or use calibration_size instead of cv."
        )


def split_folds(
    cv: Folds, X: Table, y: Any, groups: ArrayLike | None, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the training and the held-out rows of each fold."""
    if isinstance(cv, Integral):
        folding = (
            model_selection.StratifiedKFold
            if groups is None
            else model_selection.StratifiedGroupKFold
        )
        cv = folding(cv, shuffle=True, random_state=seed)
    if pd.isna(y).any():
        # A missing label gets the code -1, so the unlabelled rows are a stratum too.
        y, _ = pd.factorize(y)
    return model_selection.check_cv(cv).split(X, y, groups)


def deal_folds(
    y: np.ndarray, units: np.ndarray, seed: int, n_folds: int = 5
) -> list[np.ndarray]:
    """Return a mask of the held-out rows for each fold, each of shape (n_rows,).

    A unit stays whole, and counts under the label of its first row. The units of each class
    are dealt evenly among the folds, like cards. A class of one unit is never held out, so
    that every fold's model knows every class.
    """
    unit_of_row, _ = pd.factorize(units, use_na_sentinel=False)
    class_of_row, _ = pd.factorize(y)
    _, first_row_of_unit = np.unique(unit_of_row, return_index=True)
    class_of_unit = class_of_row[first_row_of_unit]
    # Line the units up by class, at random within each, and deal them out in turn.
    random_keys = np.random.default_rng(seed).random(len(class_of_unit))
    units_in_line = np.lexsort([random_keys, class_of_unit])
    position_in_line = np.argsort(units_in_line)
    n_units_by_class = np.bincount(class_of_unit)
    is_alone_in_class = n_units_by_class[class_of_unit] == 1
    # The fold -1 marks a unit that is never held out.
    fold_of_unit = np.where(is_alone_in_class, -1, position_in_line % n_folds)
    fold_of_row = fold_of_unit[unit_of_row]
    has_fold = fold_of_row >= 0
    if not has_fold.any():
        raise ValueError(
            f"With n_samples={len(y)} labelled rows, no class has two, so the model's "
            "errors cannot be learned. Pass more."
        )
    return [fold_of_row == fold for fold in np.unique(fold_of_row[has_fold])]
