"""What a confidence is."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._black_box import ask_labels
from .._estimator import Estimator
from .._ranks import check_scores
from .._table import Table

# Named arrays with one entry per row: "prediction" and "confidence" at least.
Evidence: TypeAlias = dict[str, np.ndarray]
# From the rows' predictions to the thresholds that their confidences must reach.
Thresholds: TypeAlias = Callable[[np.ndarray], np.ndarray]


class BaseConfidence(Estimator, metaclass=ABCMeta):
    """Base class of confidences: a number per row, higher where the model is surer.

    A row's score must not depend on the other rows that come with it, or the
    conformal guarantee is void.
    """

    _chunk_rows = 16_384

    @abstractmethod
    def fit(self, model: Any, X_reference: Table) -> "BaseConfidence":
        """Learn from a trained model and from rows that will not be used to calibrate."""

    @abstractmethod
    def score_samples(self, X: Table) -> np.ndarray:
        """Return the confidence of each row."""

    def _assess(
        self, model: Any, X: Table, thresholds: Thresholds | None = None
    ) -> Evidence:
        """Score one chunk, without warnings: it may run in another process.

        Given `thresholds`, a score need only fall on the right side of its own.
        """
        predictions = ask_labels(model, X)
        name = f"The output of {type(self).__name__}.score_samples"
        scores = check_scores(self.score_samples(X), name)
        if len(scores) != len(predictions):
            raise ValueError(
                f"{name} has {len(scores)} values for {len(predictions)} rows."
            )
        return {"prediction": predictions, "confidence": scores}

    def _report(self, evidence: Evidence) -> None:
        """Warn, once for all chunks, of what `_assess` met."""

    def _workers(self, n_jobs: int | None, verbose: int) -> dict[str, Any]:
        return {"chunk_rows": self._chunk_rows, "n_jobs": n_jobs, "verbose": verbose}
