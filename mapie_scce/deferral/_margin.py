"""A decision function for a model that gives only labels.

It rests on the confidence's `_class_distances`, of shape (n_rows, n_classes). For a class
that the model does not predict, that is how far the row must move to get that class, or
infinity if no way was found. For the predicted class it is the negated confidence, so the
sign marks the prediction. A confidence that has probabilities gives those, negated.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if

from .._imitation._reference import TrainingSet
from .._table._containers import as_table, count_rows, take_rows, text_form_of
from .._table._schema import Schema
from .._utils._estimator import PairedScore, atomic, draw_seed
from .._utils._labels import check_same_order, typed_like
from .._utils._types import Model, Seed, Table
from ..confidence._base import BaseConfidence, prepare_confidence
from ..confidence._default import or_default
from ..models._query import is_trained
from ..selective._assessor import Assessor
from ..selective._fitting import check_y, note_columns, params_for_model, route_to_model
from ..selective._wrapper import ModelWrapper

_ROWS_FOR_SCALE = 50


class CounterfactualMarginClassifier(PairedScore, ClassifierMixin, ModelWrapper):
    """Give a model the signed distance to its boundary as a `decision_function`.

    That gives a label-only model ROC curves and, through `CalibratedClassifierCV`,
    probabilities.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`. With `OutcomeConfidence`, it has
        `predict_proba` instead, and so serves MAPIE's own scores and risk controllers.
    random_state : int, RandomState or None, default=0
        Seeds an explainer that has no seed.

    See Also
    --------
    CounterfactualMarginScore : The same distances, for MAPIE.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> margins = ms.CounterfactualMarginClassifier(lambda X: X[:, 0] > 0).fit(X)
    >>> np.sign(margins.decision_function([[-1.0, 0.0], [2.0, 0.0]])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        estimator: Model,
        *,
        confidence: BaseConfidence | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.confidence = confidence
        self.random_state = random_state

    @atomic
    def fit(self, X: Table, y: ArrayLike | None = None, **fit_params: Any) -> Any:
        """Fit the model, unless it is trained, and the confidence.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> margins = ms.CounterfactualMarginClassifier(lambda X: X["age"] > 50)
        >>> margins.fit(X).classes_.tolist()
        [False, True]
        """
        seed = draw_seed(self.random_state)
        text_form = text_form_of(X)  # which container X came in, if it is only texts
        X = as_table(X)
        schema = Schema(X, text_form=text_form)
        all_indices = np.arange(count_rows(X))
        # `by_class` refuses a confidence that cannot score each class.
        template = or_default(self.confidence, schema, self.estimator, by_class=True)
        confidence = prepare_confidence(template, TrainingSet(schema, X), seed)  # a clone
        check_same_order(X=X, y=y, **fit_params)
        needs_y = self.__sklearn_tags__().target_tags.required
        labels = check_y(self, X, y, needed=needs_y, gaps=True)
        y = typed_like(labels, y)  # a Series again, if it came as one
        # The assessor fits the model and the confidence, and then holds both.
        self._assessor = Assessor.fit(
            self.estimator,
            confidence,
            schema,
            X,
            y,
            all_indices,
            seed,
            params_for_model(self, fit_params),
        )
        self.confidence_ = confidence
        self.classes_ = np.asarray(self._assessor.classes)
        note_columns(self, schema)  # sets `n_features_in_` and `feature_names_in_`
        # `_far` stands in for an infinite distance in `decision_function`. It is twice the
        # largest finite distance in a sample, or 1 if that is zero.
        shuffled = np.random.default_rng(seed).permutation(all_indices)
        sample = take_rows(X, shuffled[:_ROWS_FOR_SCALE])
        distances = np.abs(self._assessor.scorer._class_distances(sample, self.classes_))
        largest = float(distances[np.isfinite(distances)].max(initial=0))
        self._far = 2 * largest if largest else 1.0
        return self

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's labels.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> margins = ms.CounterfactualMarginClassifier(lambda X: X["age"] > 50)
        >>> margins.fit(X).predict(pd.DataFrame({"age": [50, 90]})).tolist()
        [False, True]
        """
        assessor = self._fitted  # holds the model; raises before `fit`
        return assessor.predict(self._read(X))

    def _gives_probabilities(self) -> bool:
        return getattr(self.confidence, "_can_give_probabilities", False)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the estimated chance that each class is the true one.

        The likeliest is not the model's label where past outcomes contradict that.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> margins = ms.CounterfactualMarginClassifier(lambda X: X["age"] > 50)
        >>> margins = margins.set_params(confidence=ms.OutcomeConfidence())
        >>> margins.fit(X, X["age"] > 55).predict_proba(X[:1]).round().tolist()
        [[1.0, 0.0]]
        """
        X = self._read(X)
        # For this kind of confidence, the distances are the negated probabilities.
        shares = -self._assessor.scorer._class_distances(X, self.classes_)
        shares[~shares.any(axis=1)] = 1  # a row of zeros gets equal chances
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(lambda self: not self._gives_probabilities())
    def decision_function(self, X: Table) -> np.ndarray:
        """Return the signed distances: positive for the model's label, else negative.

        With two classes there is one per row, that of `classes_[1]`. With more, there
        is a column per class. A class that cannot be reached gets a fixed far value.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> margins = ms.CounterfactualMarginClassifier(lambda X: X["age"] > 50)
        >>> (margins.fit(X).decision_function(pd.DataFrame({"age": [50, 90]})) > 0).tolist()
        [False, True]
        """
        X = self._read(X)
        distances = self._assessor.scorer._class_distances(X, self.classes_)
        # Only the predicted class has a negative entry, which is minus the confidence.
        is_predicted = np.signbit(distances)  # unlike `< 0`, this is True for -0.0
        magnitudes = np.where(np.isinf(distances), self._far, np.abs(distances))
        magnitudes = np.maximum(magnitudes, np.finfo(float).tiny)  # a zero keeps its sign
        if len(self.classes_) > 2:
            return np.where(is_predicted, magnitudes, -magnitudes)
        # The predicted class's entry, made positive for `classes_[1]` and else negative.
        return np.where(is_predicted[:, 1], magnitudes[:, 1], -magnitudes[:, 0])

    def get_metadata_routing(self) -> MetadataRouter:
        """Say where metadata goes: that of `fit` to the model, unless it is trained.

        Returns
        -------
        MetadataRouter
        """
        return route_to_model(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        learns = getattr(self.confidence, "requires_labels", False)
        tags.target_tags.required = learns or not is_trained(self.estimator)
        return tags
