"""Linear imitations of a model that reads text, and linear models of its errors."""

import numpy as np
import pandas as pd

from .._reference._batch import ANY_OTHER
from .._reference._replay import Replay
from .._reference._rows import label_positions
from .._saving._parts import saved_as
from .._student._error_model import ErrorModel
from .._student._estimate import leads_of, measure_fidelity
from .._table._containers import count_rows, take_rows
from .._table._encoded import Encoded
from .._table._hashing import hash_rows
from .._table._schema import Schema
from .._utils._types import Model, Table
from ..models._door import ask_labels
from ..models._labels import invalid_labels
from ..models._outputs import as_array
from ._features import Encoder, TextFeatures, Views
from ._linear import Linear, fit_linear

MAX_TEXTS = 10_000


@saved_as("text student")
class TextStudent:
    """Learns the model's labels for the reference rows. It makes up no row."""

    def __init__(
        self, model: Model, features: TextFeatures, X: Table, encoder: Encoder
    ) -> None:
        self.features, schema = features, features.schema
        rows = np.sort(np.random.default_rng(0).permutation(count_rows(X))[:MAX_TEXTS])
        predictions = ask_labels(model, schema.as_given(take_rows(X, rows)))
        is_valid = ~invalid_labels(model, predictions)
        X = take_rows(X, rows[is_valid])
        predictions = as_array(predictions[is_valid].tolist())
        labels, self.classes = label_positions(predictions)
        encoded = Encoded(schema, X)
        self.seen = hash_rows(encoded.codes, 0)
        units = pd.factorize(self.seen)[0]
        self.models, left_out = _fit_views(
            features.views(X, encoder), labels, len(self.classes), units
        )
        scores = np.mean(left_out, axis=0)
        self.unit = float(np.median(np.abs(leads_of(scores, labels)))) or 1.0
        self.fidelity = measure_fidelity(scores, labels)
        # It has learned these rows by heart, so keep the scores that they would get if new.
        self.seen_confidence = self.distances(scores, labels)
        order = np.random.default_rng(0).permutation(len(labels))
        self.replay = Replay.near_boundary(
            schema,
            encoded.true_codes[order],
            predictions[order],
            self.seen_confidence[order],
        )

    def scores(self, views: Views) -> np.ndarray:
        """Return a score per row and class."""
        return np.mean(
            [model.scores(view) for model, view in zip(self.models, views, strict=True)],
            axis=0,
        )

    def distances(
        self, scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER
    ) -> np.ndarray:
        """Return each label's lead over `target`, or over all others, as a distance."""
        leads = leads_of(scores, labels, target) / self.unit
        return np.logaddexp(0, 2 * leads) / 2 * (labels < len(self.classes))


@saved_as("text error model")
class TextErrorModel(ErrorModel):
    """Its outcome models read the rows' views, and not their codes."""

    max_rows = MAX_TEXTS
    has_factors = False  # those of a text are always its words, as the student weighs them

    def _fit_outcomes(
        self,
        schema: Schema,
        rows: Views,
        truth: np.ndarray,
        n_classes: int,
        units: np.ndarray,
    ) -> np.ndarray:
        self.models, left_out = _fit_views(rows, truth, n_classes, units)
        return np.array([left_out[0], left_out[-1]])

    def _outcome_scores(self, rows: Views) -> np.ndarray:
        scores = [model.scores(view) for model, view in zip(self.models, rows, strict=True)]
        return np.array([scores[0], scores[-1]])


def _fit_views(
    views: Views, labels: np.ndarray, n_classes: int, units: np.ndarray
) -> tuple[list[Linear], list[np.ndarray]]:
    """Return a model of each view, and each one's out-of-sample scores."""
    fits = [fit_linear(view, labels, n_classes, units) for view in views]
    return [model for model, _ in fits], [scores for _, scores in fits]
