"""What our meta-estimators share: tables, labels and splits."""

import copy
import math
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import Tags, check_consistent_length, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .._table import Encoded, Features, Schema, Table, conform, count_rows, read_table
from .._utils import Estimator, check_share, fill_gaps, read_labels, warn_if_reordered
from ..models import clone_parameter


class MetaEstimator(MetaEstimatorMixin, Estimator):
    """Wraps models, and checks every table against the one seen at fit."""

    def _wrapped(self) -> list[Any]:
        return [self.estimator]

    def _remember_table(self, X: Table) -> None:
        self._schema = Schema(X)
        self.n_features_in_ = X.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in self._schema.names):
            self.feature_names_in_ = np.array(self._schema.table_names, dtype=object)

    def _align(self, X: Any, *, empty_allowed: bool = False) -> Table:
        check_is_fitted(self, "n_features_in_")
        return read_table(self._schema, X, type(self).__name__, empty_allowed=empty_allowed)

    def _for_model(self, X: Any) -> Table:
        X = self._align(X)
        return conform(self._schema, X)

    def _learn_features(self, X: Table) -> np.ndarray:
        codes = Encoded(self._schema, X).codes
        self._features = Features(codes, self._schema.categorical)
        return self._features.standardise(codes)

    def _as_features(self, X: Table) -> np.ndarray:
        return self._features.standardise(Encoded(self._schema, X).codes)

    def _check_y(
        self, X: Table, y: ArrayLike | None, needed: bool, gaps: bool = False
    ) -> Any:
        if y is None:
            if needed:
                raise ValueError(
                    f"{type(self).__name__} requires y to be passed, but the target y is "
                    "None. Labels can be left out only for a trained model (a function, "
                    "BlackBox or FrozenEstimator) with a rule and a confidence "
                    "that do not use them."
                )
            return None
        labels = read_labels(y)
        if len(labels) != count_rows(X):
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {count_rows(X)} rows and "
                f"y has {len(labels)}. Pass one label per row."
            )
        warn_if_reordered(X, y, "y")
        filled = fill_gaps(labels)[0] if gaps else labels
        if pd.isna(filled).any() or (filled.dtype.kind == "f" and np.isinf(filled).any()):
            raise ValueError("y contains NaN or infinity. Leave those rows out.")
        if self.__sklearn_tags__().estimator_type == "classifier":
            check_classification_targets(filled)
        return labels

    def __sklearn_clone__(self) -> Any:
        params = self.get_params(deep=False)
        twin: Any = type(self)(
            **{name: clone_parameter(value) for name, value in params.items()}
        )
        # Settings that scikit-learn's own clone carries over.
        kept = vars(self).keys() & {"_metadata_request", "_sklearn_output_config"}
        vars(twin).update({name: copy.copy(vars(self)[name]) for name in kept})
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        known = [m for m in self._wrapped() if hasattr(m, "__sklearn_tags__")]
        tags.input_tags.allow_nan = all(get_tags(m).input_tags.allow_nan for m in known)
        return tags


def split_rows(
    n_rows: int, size: Any, seed: int, least: int = 0, groups: Any = None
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
        order, size = (
            np.argsort(turn),
            ends[min(np.searchsorted(ends, size), len(ends) - 1)],
        )
    return np.sort(order[int(size) :]), np.sort(order[: int(size)])
