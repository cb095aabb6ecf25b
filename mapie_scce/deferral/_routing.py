"""Let each model answer only the rows routed to it."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._saving._saved import Saved
from .._table._containers import as_table, take_rows, text_form_of
from .._table._reading import read_for_model
from .._table._schema import Schema
from .._utils._estimator import PairedScore
from .._utils._types import Model, Table
from ..models._query import ask_labels
from ..selective._fitting import allow_nan, clone_sharing_models, note_columns


class ModelRouter(PairedScore, ClassifierMixin, MetaEstimatorMixin, Saved, BaseEstimator):
    """A classifier around several models, which checks each table against that of fit."""

    def _wrapped(self) -> list[Model]:
        """Return the models among the parameters."""
        raise NotImplementedError

    def _remember_table(self, X: Any, hidden: Collection[Hashable] = ()) -> Table:
        """Record the columns of the X that was given to fit, and return X as a table.

        `hidden` names the columns that only the models may read, such as a customer's ID.
        """
        table = as_table(X)
        # If X is a sequence of texts, its text form says which container it came in.
        self._schema = Schema(table, hidden, text_form_of(X))
        note_columns(self, self._schema)  # sets `n_features_in_` and `feature_names_in_`
        return table

    def _read(self, X: Table) -> Table:
        """Check a user's table, and return it as the models take it."""
        check_is_fitted(self, "_schema")
        return read_for_model(self._schema, X, type(self).__name__)

    def __sklearn_clone__(self) -> BaseEstimator:
        return clone_sharing_models(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = allow_nan(self._wrapped())
        return tags


def answer(
    models: Sequence[Any], route: np.ndarray, X: Table, classes: np.ndarray
) -> np.ndarray:
    """Return each row's label from `models[route[i]]`. No model sees another's rows.

    The result has a dtype that holds `classes` and the labels of every model asked.
    """
    indices_by_model = {
        position: np.flatnonzero(route == position) for position in np.unique(route)
    }
    labels = [
        ask_labels(models[position], take_rows(X, indices))
        for position, indices in indices_by_model.items()
    ]
    check_same_labels(classes, *labels)
    # The empty slice of `classes` adds only its dtype.
    joined_labels = np.concatenate([classes[:0], *labels])
    joined_indices = np.concatenate(list(indices_by_model.values()))
    # Both run model by model. Sorting the indices puts the labels back in the order of X.
    return joined_labels[np.argsort(joined_indices)]


def check_same_labels(*label_sets: np.ndarray) -> None:
    """Refuse models of which some give text and others numbers."""
    if len({isinstance(labels[0], str) for labels in label_sets}) > 1:
        examples = [labels.tolist()[:3] for labels in label_sets]
        raise ValueError(
            f"The models name their classes differently: {examples}. Wrap one in a "
            "function that translates its labels."
        )
