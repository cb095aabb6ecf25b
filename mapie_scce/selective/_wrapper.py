"""What every estimator around one model offers: checking and exchanging that model.

The *stored rows* are a few rows of `fit`, kept with the model's predictions at that time. A
*check* asks the model about them again. Its `digest` is "" unless the model has surely
changed, and then identifies the rows whose prediction differs.
"""

import copy
from typing import TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, is_regressor
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._imitation._text import Encoder
from .._saving._saved import Saved
from .._table._containers import count_rows
from .._utils._checks import warn
from .._utils._types import Model, Table
from ..models._black_box import BlackBox
from ..models._query import as_classifier, has_probabilities
from ._assessor import Assessor
from ._fitting import allow_nan, clone_sharing_models, route_to_model

_NO_ROWS = (
    "This object holds no rows for that. Fit it again: it is from an early release, or "
    "else fit warned that its model takes no stand-ins for identifiers or texts."
)

Wrapper = TypeVar("Wrapper", bound="ModelWrapper")


class ModelWrapper(MetaEstimatorMixin, Saved, BaseEstimator):
    """Once fitted, it holds an `Assessor`, which holds the model."""

    estimator: Model
    _assessor: Assessor

    @property
    def estimator_(self) -> Model:
        """The fitted model."""
        return self._assessor.model

    def with_model(self: Wrapper, model: Model, *, encoder: Encoder = "keep") -> Wrapper:
        """Return a fitted copy that asks `model`, and warn if it answers differently.

        A `RemoteModel` answers that from its cache, if it can. So it costs nothing, and
        works after the vendor has retired the model. `check_model` asks afresh.

        Parameters
        ----------
        model : trained model or None
            The model of `fit`, such as a new client for it. None detaches the model, so
            that a saved file holds no client, token or lambda.
        encoder : encoder, None or "keep", default="keep"
            The same for the encoder of a `TextDistance`. By default the copy shares it.

        Returns
        -------
        estimator
            It has the scores and the threshold of this one, which is left as it is.

        Notes
        -----
        A saved classifier holds rows of `fit`, but no row's index, and only digests of
        identifiers and free text. A digest lets someone who guesses a value confirm it.
        Numbers are always held, so keep a numeric ID in the index. For text alone, it holds
        the 200 texts that `check_model` replays. Beside other columns, a text is replayed
        as those of its words that 10 texts share.

        A file in format 1 lacks some data, so fit again to get these: the monitor's check
        of the columns; `explain` on a regressor or a `DeferringClassifier`; `check_model`,
        unless the confidence is a `CounterfactualDistance`; and the `row` and factors of
        saved explanations. From format 2, a monitor's check of the columns is coarser, and
        can miss a fall below a column's least value.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> detached = clf.fit(X).with_model(None)  # ready to be saved
        >>> detached.with_model(lambda X: X["age"] > 50).check_model()
        0.0
        """
        other = self._copy_with(model, encoder)
        if model is None:
            return other
        # Have the copy's assessor ask about the stored rows. Cached replies will do.
        check = other._fitted.check_model(afresh=False)
        if check is None:
            warn(f"The new model was not compared with the old one. {_NO_ROWS}")
            return other
        other._note_model(check.digest)
        if check.digest:  # it is "" unless the model has surely changed
            warn(
                f"The new model answers {check.share:.1%} of the stored rows differently "
                "from the model of fit, so the guarantees may not hold. Attach that model, "
                "or fit again with this one."
            )
        return other

    def check_model(self) -> float:
        """Return the share of stored rows whose answer has changed since `fit`.

        The model is asked about 200 rows at most. For a classifier, half of them lie near
        the boundary, so the share is larger than it would be among new rows. No cached
        answer is used, and if the cache is out of date, a warning says so.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf.fit(X).check_model()
        0.0
        """
        check = self._fitted.check_model()
        if check is None:
            raise ValueError(f"The model cannot be checked. {_NO_ROWS}")
        has_surely_changed = bool(check.digest)
        # There is `advice` only if a cache holds replies, which are then out of date.
        if has_surely_changed and check.advice:
            warn(
                f"The model has changed, on {check.share:.1%} of the stored rows. "
                f"{check.advice}"
            )
        return check.share

    @property
    def _fitted(self) -> Assessor:
        """The assessor, or a `NotFittedError`."""
        check_is_fitted(self, "_assessor")
        return self._assessor

    def _note_model(self, other_model: str) -> None:
        """Let a subclass record that `with_model` has attached a model.

        `other_model` is the digest of the check: "" if the model predicts as it did at fit.
        """

    def _read(self, X: Table, *, empty_allowed: bool = False) -> Table:
        """Check a user's table, and return it with its columns as they were at fit."""
        return self._fitted.read(X, type(self).__name__, empty_allowed=empty_allowed)

    def _model_has(self, method: str) -> bool:
        """Say whether the model has this method.

        The `predict_proba` of a `BlackBox` does not count: it only one-hot encodes the
        label.
        """
        model = getattr(self, "estimator_", self.estimator)  # the fitted one, after `fit`
        if method == "predict_proba":
            return has_probabilities(model)
        return hasattr(model, method)

    def _copy_with(self: Wrapper, model: Model, encoder: Encoder = "keep") -> Wrapper:
        """Return a deep copy that holds another model, and perhaps another text encoder.

        The arguments are those of `with_model`. No model or encoder is itself copied.
        """
        if isinstance(encoder, str) and encoder != "keep":
            raise TypeError(f"Pass the encoder itself, None or 'keep'; got {encoder!r}.")
        if model is None:
            new_model = BlackBox(None)  # a placeholder, which raises if it is asked
        else:
            new_model = model if is_regressor(self) else as_classifier(model)
        draft = copy.copy(self)
        draft.estimator = None  # so that the old parameter is not copied
        # `deepcopy` takes an object in its memo as copied already. So this puts the new
        # model wherever the old one was, in users' own parts too.
        memo = {id(self._fitted.model): new_model}
        # A confidence for texts keeps its encoder here. For any other, this is None.
        old_encoder = self._fitted.scorer._surrogate.encoder
        if old_encoder is not None:
            # The string is "keep". None detaches the encoder.
            new_encoder = old_encoder if isinstance(encoder, str) else encoder
            memo[id(old_encoder)] = BlackBox(None) if new_encoder is None else new_encoder
        other = copy.deepcopy(draft, memo)
        other.estimator = model
        return other

    def __sklearn_clone__(self) -> BaseEstimator:
        return clone_sharing_models(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = allow_nan([self.estimator])
        return tags


class ClassifierWrapper(ClassifierMixin, ModelWrapper):
    """Gives the model's own answers, on every row, as scikit-learn expects."""

    classes_: np.ndarray

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's label for every row, rejected or not.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf.fit(X).predict(pd.DataFrame({"age": [50, 90]})).tolist()
        [False, True]
        """
        X = self._read(X, empty_allowed=True)
        if not count_rows(X):
            return self.classes_[:0]  # empty, with the dtype of the labels
        return self._assessor.predict(X)

    @available_if(lambda self: self._model_has("predict_proba"))
    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the model's own probabilities.

        Examples
        --------
        >>> from sklearn.linear_model import LogisticRegression
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(LogisticRegression(), random_state=0)
        >>> clf = clf.fit(X, X["age"] > 50)
        >>> clf.predict_proba(X[:1]).round(2).tolist()
        [[1.0, 0.0]]
        """
        return self._fitted.ask("predict_proba", self._read(X))

    @available_if(lambda self: self._model_has("decision_function"))
    def decision_function(self, X: Table) -> np.ndarray:
        """Return the model's own decision function.

        Examples
        --------
        >>> from sklearn.linear_model import LogisticRegression
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(LogisticRegression(), random_state=0)
        >>> clf = clf.fit(X, X["age"] > 50)
        >>> (clf.decision_function(X[::99]) > 0).tolist()
        [False, True]
        """
        return self._fitted.ask("decision_function", self._read(X))

    def get_metadata_routing(self) -> MetadataRouter:
        """Say where metadata goes: that of `fit` to the model, unless it is trained.

        Returns
        -------
        MetadataRouter
        """
        return route_to_model(self)
