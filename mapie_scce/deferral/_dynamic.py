"""Pick, for each row, the model that is most competent around it.

A model's competence is a score for how likely it is to be right on one row. It is learned
on held-out rows, which no model was fitted on. `_places` holds those rows as standardised
features, and `_right` says which models got each of them right, with shape (n_places,
n_models). With clusters, they hold each cluster's centre and each model's accuracy in it.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_scalar

from .._imitation._reference import TrainingSet
from .._table._containers import (
    as_table,
    count_rows,
    refuse_sparse,
    take_rows,
    text_form_of,
)
from .._table._encoded import Encoded, Features
from .._utils._checks import check_option
from .._utils._estimator import atomic, draw_seed
from .._utils._labels import check_same_order, find_errors, sorted_labels, typed_like
from .._utils._types import ColumnOrFunction, Model, Seed, Table
from ..confidence._base import BaseConfidence, fit_confidence, prepare_confidence
from ..confidence._default import or_default
from ..models._query import ask_labels
from ..selective._fitting import check_y, fit_model
from ..selective._splitting import Split
from ..thresholds import conformal_p_values
from ._routing import ModelRouter, answer


class DynamicSelectionClassifier(ModelRouter):
    """Answer each row with the locally most competent of several models.

    Parameters
    ----------
    estimators : list of classifiers or trained models, or of (name, model) pairs
        The candidates.
    competence : {"neighbors", "clusters", "confidence"}, default="neighbors"
        A model's accuracy on the nearest held-out rows, its accuracy in the row's
        cluster of them, or its `confidence`.
    n_neighbors : int, default=25
        The size of the neighbourhood.
    n_clusters : int, default=8
        The number of clusters.
    calibration_size : float or int, default=0.25
        The share or count of rows held out from the models, to learn competence.
    calibration_split : "last", column name or function of X, default=None
        Which rows are set aside. "last" takes the last ones. A column or a function gives
        each row's customer, whose rows then stay together. The model still gets that
        column, and no confidence or reason reads it. By default, a repeated index does so.
    random_state : int, RandomState or None, default=0
        Seeds the split, the clusters and the searches.
    confidence : BaseConfidence, default=None
        For `competence="confidence"`. By default `CounterfactualDistance()`, compared by
        its conformal p-value: in our benchmarks that gains nothing over the best single
        model. One that learns from labels is compared directly: `OutcomeConfidence` gains
        half a point of accuracy there.
    n_selected : int, default=1
        How many of a row's most competent models vote. A tie goes to the most competent, so
        it takes three to make a difference.

    Attributes
    ----------
    estimators_ : list
        The fitted models.
    oracle_accuracy_ : float
        The share of held-out rows that any model gets right: the ceiling.

    See Also
    --------
    CascadeClassifier : Asks the models in turn.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> models = [lambda X: X[:, 1] < 0, lambda X: X[:, 1] > 0]
    >>> selector = ms.DynamicSelectionClassifier(models).fit(X, X[:, 0] * X[:, 1] > 0)
    >>> selector.route([[-1.0, 1.0], [1.0, 1.0]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        estimators: Sequence[Model],
        *,
        competence: str = "neighbors",
        n_neighbors: int = 25,
        n_clusters: int = 8,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        random_state: Seed = 0,
        confidence: BaseConfidence | None = None,
        n_selected: int = 1,
    ) -> None:
        self.estimators = estimators
        self.competence = competence
        self.n_neighbors = n_neighbors
        self.n_clusters = n_clusters
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.random_state = random_state
        self.confidence = confidence
        self.n_selected = n_selected

    @atomic
    def fit(self, X: Table, y: ArrayLike) -> "DynamicSelectionClassifier":
        """Fit the models, and learn their competence on rows that they have not seen.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> models, y = [lambda X: X[:, 0] > 0, lambda X: X[:, 1] > 0], X[:, 1] > 0
        >>> selector = ms.DynamicSelectionClassifier(models)
        >>> len(selector.fit(X, y).estimators_)
        2
        """
        check_option(self.competence, "competence", ("neighbors", "clusters", "confidence"))
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1)
        if not self._wrapped():
            raise ValueError(
                f"estimators must be a list of models; got {self.estimators!r}."
            )
        check_scalar(
            self.n_selected, "n_selected", Integral, min_val=1, max_val=len(self._wrapped())
        )
        # `split` knows which rows must stay together. Its `hidden` names any column of
        # customers, which only the models may read.
        split = Split.of(self.calibration_split, as_table(X), y, text_form_of(X))
        X = self._remember_table(X, split.hidden)
        refuse_sparse(X)
        labels = check_y(self, X, y, needed=True)
        seed = draw_seed(self.random_state)
        training, held_out = split.rows(count_rows(X), self.calibration_size, seed, least=1)
        # The models get the data in the form that it came in, such as a Series or a list.
        X_given = self._schema.as_given(X)
        y_given = typed_like(labels, y)
        self.estimators_ = [
            fit_model(model, X_given, y_given, rows=training) for model in self._wrapped()
        ]
        self.classes_ = sorted_labels(labels)
        X_held_out = take_rows(X, held_out)
        self._right = self._find_right(take_rows(X_given, held_out), labels[held_out])
        self.oracle_accuracy_ = float(self._right.any(axis=1).mean())
        if self.competence == "confidence":
            data = TrainingSet(self._schema, X, labels)
            self._fit_confidences(data.take(training), data.take(held_out), seed)
            return self
        # Neighbours and clusters are found among the standardised held-out rows.
        codes = Encoded(self._schema, X_held_out).codes  # a float for each cell
        self._features = Features(codes, self._schema.categorical)
        self._places = self._features.standardise(codes)
        if self.competence == "clusters":
            self._summarise_clusters(seed)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, and if `deep` those of named models, as `name__C`."""
        params = super().get_params(deep)
        if not deep:
            return params
        for name, model in self._named.items():
            model_params = model.get_params() if hasattr(model, "get_params") else {}
            params[name] = model
            params |= {f"{name}__{key}": value for key, value in model_params.items()}
        return params

    def set_params(self, **params: Any) -> "DynamicSelectionClassifier":
        """Set parameters. A model's name replaces it, and `name__C` reaches into it."""
        self.estimators = params.pop("estimators", self.estimators)
        new_models = {name: params.pop(name) for name in self._named if name in params}
        if new_models:
            estimators = []
            for item in self.estimators:
                if isinstance(item, tuple):
                    name, model = item
                    estimators.append((name, new_models.get(name, model)))
                else:
                    estimators.append(item)
            self.estimators = estimators
        return super().set_params(**params)

    @property
    def _named(self) -> dict[str, Any]:
        """The models that were given as (name, model) pairs, by name."""
        listed = self.estimators if isinstance(self.estimators, list | tuple) else []
        return dict(item for item in listed if isinstance(item, tuple))

    def route(self, X: Table) -> np.ndarray:
        """Return the position in `estimators` of each row's most competent model.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> models, y = [lambda X: X[:, 0] > 0, lambda X: X[:, 1] > 0], X[:, 1] > 0
        >>> selector = ms.DynamicSelectionClassifier(models)
        >>> selector.fit(X, y).route([[1.0, -1.0]]).tolist()
        [1]
        """
        ranking = self._ranking(self._read(X))  # (n_models, n_rows), most competent first
        return ranking[0]

    def predict(self, X: Table) -> np.ndarray:
        """Return the commonest label among a row's `n_selected` most competent models.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> models, y = [lambda X: X[:, 0] > 0, lambda X: X[:, 1] > 0], X[:, 1] > 0
        >>> selector = ms.DynamicSelectionClassifier(models)
        >>> selector.fit(X, y).predict([[1.0, -1.0]]).tolist()
        [False]
        """
        X = self._read(X)
        # A route names a model for each row: first its most competent, then its second, and
        # so on. `answer` returns each row's label from the model that the route names.
        routes = self._ranking(X)[: self.n_selected]
        votes = np.array(
            [answer(self.estimators_, route, X, self.classes_) for route in routes]
        )
        # `votes` and `n_agreeing` have shape (n_selected, n_rows). On a tie, argmax takes
        # the first vote, which is the most competent model's.
        n_agreeing = (votes[:, None] == votes).sum(axis=0)
        winners = n_agreeing.argmax(axis=0)
        return votes[winners, np.arange(len(winners))]

    def oracle_score(self, X: Table, y: ArrayLike) -> float:
        """Return the share of rows that any model gets right, which no choice can beat.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> models, y = [lambda X: X[:, 0] > 0, lambda X: X[:, 1] > 0], X[:, 1] > 0
        >>> selector = ms.DynamicSelectionClassifier(models)
        >>> selector.fit(X, y).oracle_score(X, y)
        1.0
        """
        check_same_order(X=X, y=y)
        is_right = self._find_right(self._read(X), y)  # (n_rows, n_models)
        return float(is_right.any(axis=1).mean())

    def _ranking(self, X: Table) -> np.ndarray:
        """Return the models' positions, most competent first, as (n_models, n_rows).

        A tiny multiple of each model's overall accuracy breaks ties.
        """
        overall_accuracy = self._right.mean(axis=0)
        competence = self._competence(X) + 1e-9 * overall_accuracy
        return np.argsort(-competence, axis=1, kind="stable").T

    def _fit_confidences(
        self, training: TrainingSet, held_out: TrainingSet, seed: int
    ) -> None:
        """Fit a confidence for each model, and keep what makes their scores comparable.

        A confidence that learns from labels must see the model's real errors, so it is
        fitted on the held-out rows. Its scores are compared directly, and its entry in
        `_scores` is None. Any other has a scale of its own, so its scores on the held-out
        rows are kept, for new scores to be ranked against.
        """
        self._confidences = []
        self._scores: list[Any] = []
        X_held_out = self._schema.as_given(held_out.X)
        for model in self.estimators_:
            template = or_default(self.confidence, training.schema, model)
            confidence = prepare_confidence(template, training, seed)  # a seeded clone
            needs_labels = confidence.requires_labels
            fit_confidence(confidence, model, held_out if needs_labels else training)
            self._confidences.append(confidence)
            scores = None if needs_labels else confidence.score_samples(X_held_out)
            self._scores.append(scores)

    def _summarise_clusters(self, seed: int) -> None:
        """Replace the held-out rows by their clusters' centres and accuracies."""
        n_distinct_rows = len(np.unique(self._places, axis=0))
        n_clusters = min(self.n_clusters, n_distinct_rows)
        clusters = KMeans(n_clusters, n_init=3, random_state=seed).fit(self._places)
        self._places = clusters.cluster_centers_
        self._right = np.array(
            [self._right[clusters.labels_ == c].mean(axis=0) for c in range(n_clusters)]
        )

    def _competence(self, X: Table) -> np.ndarray:
        """Return a score per row and model; higher is more competent."""
        if self.competence == "confidence":
            scores = [confidence.score_samples(X) for confidence in self._confidences]
            # `_scores` has each confidence's scores on the held-out rows, or None if they
            # are comparable as they are. Ranks among those put all models on one scale.
            if self._scores[0] is not None:
                scores = list(map(conformal_p_values, self._scores, scores))
            return np.column_stack(scores)
        if self.competence == "neighbors":
            n_nearest = min(self.n_neighbors, len(self._places))
        else:
            n_nearest = 1  # `_places` holds the clusters' centres, and a row is in one
        search = NearestNeighbors(n_neighbors=n_nearest, algorithm="brute")
        search.fit(self._places)
        codes = Encoded(self._schema, as_table(X)).codes  # a float for each cell
        features = self._features.standardise(codes)
        nearest = search.kneighbors(features, return_distance=False)
        return self._right[nearest].mean(axis=1)

    def _find_right(self, X: Table, y: ArrayLike) -> np.ndarray:
        """Return whether each model is right on each row, as (n_rows, n_models)."""
        wrong_by_model = [
            find_errors(y, ask_labels(model, X)) for model in self.estimators_
        ]
        return ~np.column_stack(wrong_by_model)

    def _wrapped(self) -> list[Any]:
        """Return the models without their names, or none if `estimators` is no list."""
        listed = self.estimators if isinstance(self.estimators, list | tuple) else []
        return [item[1] if isinstance(item, tuple) else item for item in listed]
