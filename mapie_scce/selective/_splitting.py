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

# A repeated index names customers if it has this many values, and none has a larger share.
_LEAST_UNITS = 30
_LARGEST_UNIT = 0.05


class Split(NamedTuple):
    """What `calibration_split` says of a table."""

    units: np.ndarray | None  # each row's customer, as a number
    is_last: bool = False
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
            units = units_by_index(X, y) if groups is None else _numbered(groups, X)
            return cls(units, is_last)
        if callable(given):
            customers = given(as_given(X, text_form))
            check_same_order(X=X, calibration_split=customers)
            return cls(_numbered(customers, X))
        if not isinstance(given, str | int) or given not in names_of(X):
            raise ValueError(
                "calibration_split must be 'last', a function of X, or one of the columns "
                f"{names_of(X)[:20]}; got {given!r}."
            )
        customers = column_values(X, names_of(X).index(given))
        return cls(_numbered(customers, X), hidden=(given,))

    def rows(
        self, n_rows: int, size: Any, seed: int, least: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices to fit on, and the indices to hold out.

        `size` is the share or count to hold out, and must come to at least `least` rows.
        """
        if not self.is_last:
            return split_rows(n_rows, size, seed, least, self.units)
        # The random split serves only to check `size`, and to turn it into a count.
        n_kept = len(split_rows(n_rows, size, seed, least)[0])
        return np.arange(n_kept), np.arange(n_kept, n_rows)


def _numbered(customers: Any, X: Table) -> np.ndarray:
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
    candidates = [index, *map(index.get_level_values, range(index.nlevels))]
    repeating = [
        pd.factorize(c, use_na_sentinel=False)[0] for c in candidates if not c.is_unique
    ]
    for units in sorted(repeating, key=np.max, reverse=True):
        sizes = np.bincount(units)
        if len(sizes) >= _LEAST_UNITS and sizes.max() <= _LARGEST_UNIT * len(units):
            return units
    if index.is_unique:
        return None
    sizes = np.bincount(repeating[0])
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
        shuffled_group = np.random.default_rng(seed).permutation(len(names))[group_of_row]
        boundaries = np.cumsum(np.bincount(shuffled_group))[:-1]
        order = np.argsort(shuffled_group)
        size = boundaries[min(np.searchsorted(boundaries, size), len(boundaries) - 1)]
    return np.sort(order[int(size) :]), np.sort(order[: int(size)])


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
        y = pd.factorize(y)[0]  # the unlabelled rows are a stratum too
    return model_selection.check_cv(cv).split(X, y, groups)


def deal_folds(
    y: np.ndarray, units: np.ndarray, seed: int, n_folds: int = 5
) -> list[np.ndarray]:
    """Return a mask of the held-out rows for each fold, each of shape (n_rows,).

    A unit stays whole, and counts under the label of its first row. The units of each class
    are dealt evenly among the folds, like cards. A class of one unit is never held out, so
    that every fold's model knows every class.
    """
    unit_of_row = pd.factorize(units, use_na_sentinel=False)[0]
    _, first_rows = np.unique(unit_of_row, return_index=True)
    class_of_unit = pd.factorize(y)[0][first_rows]
    # Line the units up by class, at random within each, and deal them out in turn.
    random_keys = np.random.default_rng(seed).random(len(class_of_unit))
    position_in_line = np.argsort(np.lexsort([random_keys, class_of_unit]))
    shares_its_class = np.bincount(class_of_unit)[class_of_unit] > 1
    fold_of_unit = np.where(shares_its_class, position_in_line % n_folds, -1)  # -1: no fold
    fold = fold_of_unit[unit_of_row]
    if np.all(fold < 0):
        raise ValueError(
            f"With n_samples={len(y)} labelled rows, no class has two, so the model's "
            "errors cannot be learned. Pass more."
        )
    return [fold == k for k in np.unique(fold[fold >= 0])]
