"""Confidences from the model's own probabilities, or from those of its members."""

from typing import Any

import numpy as np
from scipy.special import entr

from .._calibration._assessment import Assessment
from .._imitation._reference import TrainingSet
from .._table._encoded import for_model
from .._utils._checks import check_option
from .._utils._labels import class_positions
from .._utils._types import Model, Table
from ..models._nested import ask_members, require_members
from ..models._query import (
    as_classifier,
    ask_labels,
    ask_probabilities,
    declared_classes,
    require_probabilities,
)
from ._base import BuiltInConfidence, Thresholds, with_probabilities


class ModelsOwnConfidence(BuiltInConfidence):
    """Base of the confidences that the model itself supplies, with no search."""

    _takes_sparse = True

    @property
    def _model(self) -> Model:
        return self.model_

    def score_samples(self, X: Table) -> np.ndarray:
        """Return the confidence of each row.

        Examples
        --------
        >>> from sklearn.linear_model import LogisticRegression
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> model = LogisticRegression().fit(X, X["age"] > 50)
        >>> ms.SoftmaxResponse().fit(model, X).score_samples(X[:1]).round(2).tolist()
        [1.0]
        """
        X = self._read(X)
        return self._score(for_model(self._schema, X))

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        model = as_classifier(model)
        self._check_model(model)
        self.model_ = model
        self._schema = data.schema

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        """Return the model's prediction and the confidence for each row."""
        model_input = for_model(self._schema, X)  # in the table type and dtypes of fit
        return Assessment(ask_labels(self.model_, model_input), self._score(model_input))

    def _check_model(self, model: Model) -> None:
        """Raise if the model cannot supply this confidence."""
        raise NotImplementedError

    def _score(self, X: Table) -> np.ndarray:
        """Return each row's confidence. X is already in the form that the model takes."""
        raise NotImplementedError


class SoftmaxResponse(ModelsOwnConfidence):
    """The probability of the model's prediction: the baseline where there are any.

    That is the largest one, unless the model has a cutoff of its own.

    See Also
    --------
    PlugInRule : The percentile rule on this confidence.

    Examples
    --------
    >>> from mapie_scce import SoftmaxResponse
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> SoftmaxResponse().fit(GaussianNB().fit(X, y), X).score_samples(X[:1]).round(2)
    array([1.])
    """

    _can_give_probabilities = True
    # Whether the score is the probability of the predicted label. If not, it is the largest
    # probability, as `PlugInRule` and confidences saved by earlier releases need.
    _follows_prediction = False

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        super()._fit_on_training_set(model, data)
        # Set at fit, so that a confidence saved by an earlier release keeps the class
        # defaults, False, and with them the scores that its threshold was set on.
        self._follows_prediction = True
        self._has_probabilities = True  # `_assess_by_class` gives those, not distances

    def _check_model(self, model: Model) -> None:
        require_probabilities(model)

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        assessment, _ = self._ask(for_model(self._schema, X))
        return assessment

    def _assess_by_class(self, X: Table, classes: np.ndarray) -> Assessment:
        """Assess the rows, and add the model's probability of each of the `classes`.

        They go into `class_distances` with a minus sign, so that a likelier class is
        nearer. A confidence saved by an earlier release gives distances instead.
        """
        if not self._has_probabilities:
            return super()._assess_by_class(X, classes)
        assessment, probabilities = self._ask(for_model(self._schema, X))
        class_columns = self._columns(classes, probabilities)
        return with_probabilities(assessment, probabilities, class_columns)

    def _ask(self, X: Table) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and the model's probabilities, as (n_rows, n_classes).

        With `_follows_prediction`, the confidence is the probability of the predicted
        label. Otherwise, or if that label has no column, it is the largest probability.
        """
        predictions = ask_labels(self.model_, X)
        probabilities = ask_probabilities(self.model_, X)
        columns = self._columns(predictions, probabilities)
        scores = probabilities.max(axis=1)
        if self._follows_prediction:
            # A label with no column has the position just past the last one.
            with_column = np.flatnonzero(columns < probabilities.shape[1])
            scores[with_column] = probabilities[with_column, columns[with_column]]
        return Assessment(predictions, scores), probabilities

    def _columns(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return each label's column in `probabilities`, or one past the last for none.

        A model that declares no classes is taken to predict the column numbers 0, 1, ...
        """
        classes = declared_classes(self.model_)
        if classes is None:
            classes = np.arange(probabilities.shape[1])
        return class_positions(labels.astype(object), classes.astype(object))

    def _score(self, X: Table) -> np.ndarray:
        assessment, _ = self._ask(X)
        return assessment.confidence


class EnsembleAgreement(ModelsOwnConfidence):
    """One minus the uncertainty of a forest, bagging or voting ensemble.

    Total uncertainty is the entropy of the members' mean probabilities. Its aleatoric
    part, from noise in the labels, is the mean of their own entropies. The epistemic
    rest, from a lack of data, is their disagreement. All are scaled to [0, 1].

    Parameters
    ----------
    kind : {"epistemic", "aleatoric", "total"}, default="epistemic"
        Which uncertainty. Fully grown trees and hard votes have no aleatoric part.

    Attributes
    ----------
    model_ : classifier
        The ensemble, or a Pipeline that ends in one.

    See Also
    --------
    SoftmaxResponse : Reads only the ensemble's mean probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from mapie_scce import EnsembleAgreement
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> forest = RandomForestClassifier(random_state=0).fit(X, X.sum(axis=1) > 0)
    >>> near, far = EnsembleAgreement().fit(forest, X).score_samples([[1, -1], [2, 2]])
    >>> bool(near < far)
    True
    """

    def __init__(self, kind: str = "epistemic") -> None:
        self.kind = kind

    def _check_model(self, model: Model) -> None:
        check_option(self.kind, "kind", ("epistemic", "aleatoric", "total"))
        require_members(model)

    def _score(self, X: Table) -> np.ndarray:
        """Return one minus each row's uncertainty, which is an entropy scaled to [0, 1]."""
        mean_probabilities: Any = 0  # becomes (n_rows, n_classes)
        aleatoric: Any = 0  # becomes the mean of the members' entropies, (n_rows,)
        # The members' weights sum to 1. `entr(p)` is -p * log(p).
        for weight, probabilities in ask_members(self.model_, X):
            mean_probabilities += weight * probabilities
            aleatoric += weight * entr(probabilities).sum(axis=1)
        total = entr(mean_probabilities).sum(axis=1)
        entropies = {"epistemic": total - aleatoric, "aleatoric": aleatoric, "total": total}
        # The entropy of equally likely classes. One class counts as two, to avoid 0 / 0.
        n_classes = mean_probabilities.shape[1]
        max_entropy = np.log(max(n_classes, 2))
        # Rounded, since a member's last digits can depend on the size of the batch.
        return np.round(1 - entropies[self.kind] / max_entropy, 10).clip(0, 1)
