"""An estimator around one model, which can be checked and exchanged."""

import copy
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from .._reference import Replay
from .._table import Table, take_rows
from .._utils import warn
from ..confidence import BaseConfidence, Scorer
from ..models import BlackBox, as_classifier, ask_labels
from ._meta import MetaEstimator, sorted_labels

_NO_ROWS = "This object is from a release that stored no rows for that. Fit it again."


class ModelWrapper(MetaEstimator):
    """Owns the model. Its fitted parts refer to that one object, and to no copy of it."""

    estimator: Any
    _model: Any
    _replay: Replay | None

    @property
    def estimator_(self) -> Any:
        """The fitted model. Assigning one is `with_model` in place, without the check."""
        return self._model

    @estimator_.setter
    def estimator_(self, model: Any) -> None:
        if hasattr(self, "_model"):
            self.__dict__.update(vars(self._copy_with(model)))
        else:
            self._model = model

    def with_model(self, model: Any) -> Any:
        """Return a fitted copy that asks `model`, and warn if it answers differently.

        Parameters
        ----------
        model : trained model or None
            The model of `fit`, such as a new client for it. None detaches the model, so
            that a saved file holds no client, token or lambda.

        Returns
        -------
        estimator
            It has the scores and the threshold of this one, which is left as it is.
        """
        check_is_fitted(self, "_model")
        other = self._copy_with(model)
        if model is None:
            return other
        if self._stored_rows() is None:
            warn(f"The new model was not compared with the old one. {_NO_ROWS}")
        elif changed := other.check_model():
            warn(
                f"The new model answers {changed:.1%} of the stored rows differently from "
                "the model of fit, so the guarantees may not hold. Attach that model, or "
                "fit again with this one."
            )
        return other

    def check_model(self) -> float:
        """Return the share of stored rows whose answer has changed since `fit`.

        The model is asked about 200 rows at most. For a classifier, half of them lie near
        the boundary, so the share is larger than it would be among new rows.
        """
        check_is_fitted(self, "_model")
        if (replay := self._stored_rows()) is None:
            raise ValueError(f"The model cannot be checked. {_NO_ROWS}")
        return replay.share_changed(self._model, regresses=is_regressor(self))

    def _stored_rows(self) -> Replay | None:
        return self._replay

    def _copy_with(self, model: Any) -> Any:
        if model is None:
            new = BlackBox(None)
        else:
            new = model if is_regressor(self) else as_classifier(model)
        draft = copy.copy(self)
        draft.estimator = None
        # The memo puts the new model wherever the old one was, in users' own parts too.
        other = copy.deepcopy(draft, {id(self._model): new})
        other.estimator = model
        return other


class ConfidenceWrapper(ModelWrapper):
    """Also owns a confidence in that model."""

    def _fit_confidence(self, confidence: BaseConfidence, X: Table, y: Any) -> None:
        """Fit it on the reference rows X. `y` only adds to the known classes."""
        confidence.fit(self._model, X)
        self.confidence_ = confidence
        self.classes_ = _find_classes(self._scorer, X, y)
        self._replay = None
        if self._scorer.search is None:  # a search keeps labelled rows anyway
            self._replay = Replay.record(self._model, self._schema, X, regresses=False)

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.confidence_, self._model)

    def _stored_rows(self) -> Replay | None:
        search = self._scorer.search
        return search.replay() if search else self._replay


def _find_classes(scorer: Scorer, X: Table, y: Any) -> np.ndarray:
    """Return the model's classes. A bare function has none, so collect its labels."""
    model = scorer.model
    if hasattr(model, "classes_"):
        return np.asarray(model.classes_)
    if scorer.search:
        labels = scorer.search.reference.classes
    else:
        labels = ask_labels(model, take_rows(X, slice(10_000)))
    if y is None or isinstance(y[0], str) != isinstance(labels[0], str):
        return sorted_labels(labels)
    return sorted_labels(labels, y)
