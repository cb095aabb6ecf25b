"""An estimator around one model, and a confidence in it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import has_fit_parameter

from .._reference import Replay
from .._table import Table, take_rows
from .._utils import fill_gaps, typed_like
from ..confidence import BaseConfidence, Scorer, fit_confidence
from ..models import fit_model, is_trained
from ._meta import split_rows
from ._model_wrapper import ModelWrapper

# Of the labelled rows, for a confidence that learns from the model's errors.
_KEPT_FROM_MODEL = 0.4


class ConfidenceWrapper(ModelWrapper):
    """Fits both, and keeps rows with which to check the model."""

    def get_metadata_routing(self) -> MetadataRouter:
        """Say where metadata goes: that of `fit` to the model, unless it is trained.

        Returns
        -------
        MetadataRouter
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if is_trained(self.estimator):
            return router
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=to_fit)

    def _for_models_fit(self, params: dict[str, Any], groups: Any = None) -> dict[str, Any]:
        """Return the parameters that the model's `fit` gets."""
        model, grouped = self.estimator, {} if groups is None else {"groups": groups}
        if is_trained(model):
            return params
        if get_config()["enable_metadata_routing"]:
            return dict(process_routing(self, "fit", **params, **grouped).estimator.fit)
        is_search = isinstance(model, GridSearchCV | RandomizedSearchCV)
        return params | (grouped if is_search or has_fit_parameter(model, "groups") else {})

    def _fit_both(
        self,
        confidence: BaseConfidence,
        X: Table,
        y: Any,
        rows: np.ndarray,
        seed: int,
        fit_params: Mapping[str, Any] | None = None,
    ) -> None:
        """Fit the model, unless it is trained, and the confidence, on these rows of X."""
        for_model, given = rows, y
        labels = y = None if y is None else np.asarray(y)
        if confidence.requires_labels and not is_trained(self.estimator):
            # Its errors on its own training rows would say nothing.
            labels, known = fill_gaps(np.asarray(y))
            labelled = rows[known[rows]]
            for_model = labelled[split_rows(len(labelled), _KEPT_FROM_MODEL, seed)[0]]
            rows = np.setdiff1d(rows, for_model)
        self._model = fit_model(
            self.estimator, X, typed_like(labels, given), for_model, fit_params
        )
        reference = take_rows(X, rows)
        fit_confidence(confidence, self._model, reference, None if y is None else y[rows])
        self.confidence_ = confidence
        self.classes_ = self._scorer.classes(reference, y)
        self._replay = None
        if self._scorer.search is None:  # a search keeps labelled rows anyway
            self._replay = Replay.record(
                self._model, self._schema, reference, regresses=False
            )

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.confidence_, self._model)

    def _stored_rows(self) -> Replay | None:
        search = self._scorer.search
        return search.replay() if search else self._replay
