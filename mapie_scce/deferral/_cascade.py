"""A cheap model first, and a costly one for the rows that it rejects."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, get_tags

from .._table._containers import count_rows, take_rows
from .._utils._estimator import atomic
from .._utils._labels import sorted_labels, typed_like
from .._utils._types import Model, Table
from ..models._nested import innermost, unwrap_estimator
from ..models._query import is_trained
from ..selective._fitting import check_y, fit_model
from ._routing import ModelRouter, answer, check_same_labels


class CascadeClassifier(ModelRouter):
    """Let `fallback` answer the rows that `selective` rejects. It sees no others.

    A counterfactual search asks the first model several times per row, so the cascade
    saves time only if `fallback` costs well over that.

    Parameters
    ----------
    selective : selective classifier
        The cheap model with its rule. Wrap a fitted one in `FrozenEstimator`.
    fallback : classifier or trained model
        The costly model, which may be another cascade.

    Attributes
    ----------
    selective_, fallback_ : classifier
        The fitted parts.

    See Also
    --------
    DeferringClassifier : Hands rows to a person.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import mapie_scce as ms
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> from sklearn.svm import SVC
    >>> first = ms.PlugInRule(GaussianNB(), coverage=0.6, random_state=0)
    >>> cascade = ms.CascadeClassifier(first, SVC()).fit(X[:600], y[:600])
    >>> print(cascade.route(X[600:]).mean().round(1))  # the share that the SVC answers
    0.4
    """

    def __init__(self, selective: Model, fallback: Model) -> None:
        self.selective = selective
        self.fallback = fallback

    @atomic
    def fit(self, X: Table, y: ArrayLike | None = None) -> "CascadeClassifier":
        """Fit both parts on all rows. Trained models need no `y`.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> cascade = ms.CascadeClassifier(clf, lambda X: X["age"] > 49)
        >>> len(cascade.fit(X).classes_)
        2
        """
        unwrapped = innermost(self.selective)  # out of any Pipeline or frozen wrapper
        is_selective = hasattr(unwrapped, "accept")
        # An unfitted search, such as a GridSearchCV, cannot be looked into yet, and passes.
        if not (is_selective or hasattr(unwrapped, "refit")):
            raise TypeError(
                "selective must be a selective classifier, such as "
                f"ConformalSelectiveClassifier(model); got {self.selective!r}."
            )
        X = self._remember_table(X)
        needs_y = self.__sklearn_tags__().target_tags.required
        labels = check_y(self, X, y, needed=needs_y, gaps=True)
        # The models get the data in the form that it came in, such as a Series or a list.
        y_given = typed_like(labels, y)
        X_given = self._schema.as_given(X)
        all_rows = np.arange(count_rows(X))
        self.selective_ = fit_model(self.selective, X_given, y_given, all_rows)
        self.fallback_ = fit_model(self.fallback, X_given, y_given, all_rows)
        class_sets = [
            m.classes_ for m in (self.selective_, self.fallback_) if hasattr(m, "classes_")
        ]
        check_same_labels(*class_sets)
        self.classes_ = sorted_labels(*class_sets)
        return self

    def route(self, X: Table) -> np.ndarray:
        """Return who answers each row: 0 is `selective` and 1 is `fallback`.

        If `fallback` is a cascade, its stages count on from 1.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> cascade = ms.CascadeClassifier(clf, lambda X: X["age"] > 49)
        >>> cascade.fit(X).route(pd.DataFrame({"age": [50, 90]})).tolist()
        [1, 0]
        """
        X = self._read(X)
        route = self._rejected(X).astype(int)
        rejected = np.flatnonzero(route)
        if len(rejected) and isinstance(innermost(self.fallback_), CascadeClassifier):
            next_cascade, X_rejected = unwrap_estimator(
                self.fallback_, take_rows(X, rejected), method="route"
            )
            route[rejected] += next_cascade.route(X_rejected)
        return route

    def predict(self, X: Table) -> np.ndarray:
        """Return the label from whichever model answers each row.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> cascade = ms.CascadeClassifier(clf, lambda X: X["age"] > 49)
        >>> cascade.fit(X).predict(pd.DataFrame({"age": [50, 90]})).tolist()
        [True, True]
        """
        X = self._read(X)
        models = [self.selective_, self.fallback_]
        route = self._rejected(X).astype(int)  # each row's position in `models`
        return answer(models, route, X, classes=self.classes_)

    def _rejected(self, X: Table) -> np.ndarray:
        """Return which rows `selective_` rejects. It may be inside a Pipeline or search."""
        selective, X = unwrap_estimator(self.selective_, X)
        return ~selective.accept(X)

    def _wrapped(self) -> list[Any]:
        return [self.selective, self.fallback]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = all(
            hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.sparse
            for model in self._wrapped()
        )
        tags.target_tags.required = any(
            not is_trained(model) and model.__sklearn_tags__().target_tags.required
            for model in self._wrapped()
        )
        return tags
