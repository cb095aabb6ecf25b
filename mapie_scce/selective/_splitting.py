"""Which rows are set aside to calibrate, so that no customer is on both sides."""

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
        is_last = isinstance(given, str) and given == "last"
        if given is None or is_last:
            return cls(
                units_by_index(X, y) if groups is None else _numbered(groups, X), is_last
            )
        if callable(given):
            customers = given(as_given(X, text_form))
            check_same_order(X=X, calibration_split=customers)
            return cls(_numbered(customers, X))
        if not isinstance(given, str | int) or given not in names_of(X):
            raise ValueError(
                "calibration_split must be 'last', a function of X, or one of the columns "
                f"{names_of(X)[:20]}; got {given!r}."
            )
        return cls(
            _numbered(column_values(X, names_of(X).index(given)), X), hidden=(given,)
        )

    def rows(
        self, n_rows: int, size: Any, seed: int, least: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to fit on, and those to hold out."""
        if not self.is_last:
            return split_rows(n_rows, size, seed, least, self.units)
        n_kept = len(split_rows(n_rows, size, seed, least)[0])
        return np.arange(n_kept), np.arange(n_kept, n_rows)


def _numbered(customers: Any, X: Table) -> np.ndarray:
    if np.size(customers) != count_rows(X):
        raise ValueError(
            "groups and calibration_split must give one customer per row; got "
            f"{np.size(customers):,} for {count_rows(X):,} rows."
        )
    return pd.factorize(np.ravel(customers), use_na_sentinel=False)[0]


def units_by_index(X: Table, y: Any) -> np.ndarray | None:
    """Number the customers, if the index repeats as their IDs would. Otherwise warn.

    One customer on both sides of a split would make the calibration rows look easy.
    """
    indexed = [part for part in (X, y) if isinstance(part, pd.DataFrame | pd.Series)]
    if not indexed:
        return None
    index = indexed[0].index
    # Of (customer, month), the customer is the level with the most values that repeats.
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
    """Return the rows to fit on, and a plain random `size` of rows to hold out.

    With `groups`, whole ones are held out, until there are that many rows.
    """
    if not isinstance(size, Integral) and size != 0:
        check_share(size, "calibration_size, unless it is a count of rows,")
        size = math.ceil(round(size * n_rows, 9))
    if not least <= size < n_rows:
        raise ValueError(
            f"calibration_size sets {size} rows aside with n_samples={n_rows}. It must be "
            f"at least {least}, and leave rows to fit on. Change it, or pass more rows."
        )
    order = np.random.default_rng([seed, n_rows]).permutation(n_rows)
    if groups is not None and size:
        check_consistent_length(order, groups)
        index, names = pd.factorize(np.ravel(groups), use_na_sentinel=False)
        if len(names) < 2:
            raise ValueError(
                "groups names a single group, and the split needs two or more."
            )
        turn = np.random.default_rng(seed).permutation(len(names))[index]
        ends = np.cumsum(np.bincount(turn))[:-1]
        order = np.argsort(turn)
        size = ends[min(np.searchsorted(ends, size), len(ends) - 1)]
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
    """Return a mask per fold. A unit stays whole, and each class is dealt evenly.

    A class of one unit is in no fold, so that every fold's model knows every class.
    """
    unit = pd.factorize(units, use_na_sentinel=False)[0]
    label = pd.factorize(y)[0][np.unique(unit, return_index=True)[1]]
    order = np.lexsort([np.random.default_rng(seed).random(len(label)), label])
    fold = np.where(np.bincount(label)[label] > 1, np.argsort(order) % n_folds, -1)[unit]
    if np.all(fold < 0):
        raise ValueError(
            f"With n_samples={len(y)} labelled rows, no class has two, so the model's "
            "errors cannot be learned. Pass more."
        )
    return [fold == k for k in np.unique(fold[fold >= 0])]
