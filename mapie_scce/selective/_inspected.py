"""A classifier's side of the `Inspection`, for the audit page and the monitor."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._calibration import Assessment
from .._reference import ModelCheck
from .._table import Profile, Table
from ..models import is_detached
from ._calibrating import CalibratingClassifier
from ._groups import read_groups
from ._inspection import Inspection, Promises


class InspectedClassifier(CalibratingClassifier):
    """A rule that promises something supplies `_promises`."""

    def __capabilities__(self) -> Inspection:
        return Inspection(
            self._calibrated,
            self._schema,
            self._promises,
            self._known_profile,
            self._calibration_of,
            self._assess_labelled,
            self._recall,
            self._recalibrated,
            self._check_attached_model,
            lambda X: self._warn_if_seen(self._align(X)),
        )

    def _promises(self) -> Promises:
        return Promises()

    def _known_profile(self) -> Profile | None:
        """Format 1 has none, but a search has its reference rows."""
        if self._profile is None and (search := self._scorer.search):
            return search.reference.profile()
        return self._profile

    def _assess_labelled(self, X: Table, y: ArrayLike) -> Assessment:
        X = self._align(X)
        return self._assess(X, self._check_y(X, y, needed=True))

    def _recall(self, X: Table, predictions: np.ndarray, scores: np.ndarray) -> Assessment:
        groups = read_groups(self.by, self._schema, X)
        return self._complete(Assessment(predictions, scores), X, groups)

    def _recalibrated(self, rows: Assessment, profile: Profile | None) -> Any:
        if self._needs_labels:
            raise ValueError(
                f"{type(self).__name__} sets its threshold by true labels, which the "
                "monitor does not keep. Call calibrate(X, y) on a random sample of recent "
                "rows."
            )
        other = copy.copy(self)
        columns = {
            name: np.full(len(rows), np.nan) for name in self._calibrated.rows.columns
        }
        other._calibrate_on(replace(rows, columns=columns))  # noqa: SLF001
        other._profile = profile  # noqa: SLF001
        return other

    def _check_attached_model(self) -> ModelCheck | None:
        if is_detached(self._model) or self._stored_rows() is None:
            return None
        return self._check_model()
