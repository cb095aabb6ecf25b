"""An estimator around one model, which can be checked and exchanged."""

import copy
from typing import Any
from weakref import WeakKeyDictionary

from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from .._reference import ModelCheck, Replay
from .._table import Schema, Table, unseen_categories, without_unseen
from .._utils import warn
from ..models import BlackBox, as_classifier
from ._meta import MetaEstimator

_NO_ROWS = "This object is from a release that stored no rows for that. Fit it again."
_READS_CODES: "WeakKeyDictionary[Schema, bool]" = WeakKeyDictionary()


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
        elif (check := other._check_model()).share:  # noqa: SLF001
            warn(
                f"The new model answers {check.share:.1%} of the stored rows differently "
                "from the model of fit, so the guarantees may not hold. Attach that model, "
                f"or fit again with this one. {check.advice}".strip()
            )
        return other

    def check_model(self) -> float:
        """Return the share of stored rows whose answer has changed since `fit`.

        The model is asked about 200 rows at most. For a classifier, half of them lie near
        the boundary, so the share is larger than it would be among new rows. No cache
        is used, and if the model has one that is out of date, a warning says so.
        """
        check = self._check_model()
        if check.share and check.advice:
            warn(
                f"The model has changed, on {check.share:.1%} of the stored rows. "
                f"{check.advice}"
            )
        return check.share

    def _check_model(self) -> ModelCheck:
        check_is_fitted(self, "_model")
        if (replay := self._stored_rows()) is None:
            raise ValueError(f"The model cannot be checked. {_NO_ROWS}")
        return replay.check(self._model, regresses=is_regressor(self))

    def _align(self, X: Any, *, empty_allowed: bool = False) -> Table:
        X = super()._align(X, empty_allowed=empty_allowed)
        unseen = unseen_categories(self._schema, X)
        if unseen and hasattr(self, "_model") and (replay := self._stored_rows()):
            if self._schema not in _READS_CODES:
                _READS_CODES[self._schema] = replay.reads_codes(
                    self._model, regresses=is_regressor(self)
                )
            if _READS_CODES[self._schema]:
                return without_unseen(self._schema, X, unseen)
        return X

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
