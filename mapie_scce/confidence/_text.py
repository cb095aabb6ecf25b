"""A confidence for text, from the model's labels alone.

The *student* is a linear imitation of the model, trained on the model's labels. The
*schema* records the table's columns at fit.
"""

import functools
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np

from .._calibration._assessment import Assessment
from .._imitation._domain import positions_of
from .._imitation._reference import TrainingSet
from .._imitation._text import Encoder, TextFeatures, TextStudent
from .._reasons._words import TextSurrogate
from .._table._containers import refuse_sparse, take_rows
from .._table._encoded import conform, for_model
from .._table._schema import Schema
from .._table._words import Tokenizer, find_words
from .._utils._checks import warn
from .._utils._labels import class_positions
from .._utils._types import ColumnNames, Model, Table
from ..explainers._boundary import BoundarySearch
from ..models._query import as_classifier, ask_labels, is_detached
from ._base import BuiltInConfidence, Thresholds, as_distances, distances_by_class


class TextDistance(BuiltInConfidence):
    """How far a text is from another label, as an imitation of the model estimates it.

    X is a list or Series of strings, or a table with free text, whose other columns count
    too. `fit` trains a linear student on the model's labels for the reference rows, 10,000
    at most, and makes up no row. After that a row costs one query. A reason is the fewest
    of the row's own words without which the model gives another label.

    Parameters
    ----------
    columns : list of column names, default=None
        A table's columns of text. By default those with many different values, of about
        three words or more.
    encoder : function, or object with `encode` or `transform`, default=None
        From a list of strings to a vector each, such as a sentence transformer. It is used
        beside the words, and is never fitted or copied. To save a file without it, pass
        `encoder=None` to the classifier's `with_model`.
    tokenizer : callable, default=None
        From a text to its words, unaltered and in order, for the reasons. It changes no
        score. By default Thai and its like are cut only at spaces, and Japanese where the
        script changes.

    See Also
    --------
    EstimatedDistance : The same, for tables without text.
    OutcomeConfidence : Also learns from true labels.

    Notes
    -----
    X may be a list, an array or a Series of strings, and the model gets the same kind.
    MAPIE's own classes need a Series. The student reads words, word pairs and runs of
    letters.

    In a reason, a word is left out wherever it occurs, and every other character stays.
    Each word is then put back in turn, so that none is needless. A text always keeps one
    word. In a long document only the 60 words that count most are tried. Neighbouring words
    are shown as one phrase. `explain` has only its default `kind`.

    The monitor watches the words, the language and the lengths of the texts. It names a new
    word only if five rows of the batch share it and it holds no long number, and a saved
    monitor keeps that word. A `novelty` detector, and what `DeferringClassifier` learns of
    an expert, do not read the words.

    Examples
    --------
    >>> import mapie_scce as ms
    >>> things = ["card", "refund", "late refund", "new card", "card refund"]
    >>> texts = [f"{ask} my {thing}" for ask in ("where is", "about") for thing in things]
    >>> def router(texts):
    ...     return ["money" if "refund" in text else "cards" for text in texts]
    >>> near, far = ms.TextDistance().fit(router, texts).score_samples(["hello", "card"])
    >>> bool(near < far)
    True
    """

    _measures_classes = True
    tokenizer: Tokenizer = None

    def __init__(
        self,
        columns: ColumnNames = None,
        *,
        encoder: Encoder = None,
        tokenizer: Tokenizer = None,
    ) -> None:
        self.columns = columns
        self.encoder = encoder
        self.tokenizer = tokenizer

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        """Train the student on a model's labels, and warn if it cannot learn them."""
        schema = data.schema
        X = data.X
        names = self._checked_columns(schema, X)
        self._model = as_classifier(model)
        text_positions = [schema.table_names.index(name) for name in names]
        features = TextFeatures(schema, X, text_positions)
        self._student = TextStudent(self._model, features, data, self.encoder)
        # Try the tokenizer on one text, so that a faulty one fails now and not in a reason.
        texts_by_column = features.texts(take_rows(X, slice(1)))
        first_text = texts_by_column[0][0]
        find_words(first_text, self.tokenizer)
        fidelity = self._student.fidelity
        if fidelity.is_poor:
            warn(
                "The student cannot imitate the model, so its estimates say little. It "
                f"agrees with the model on {fidelity.agreement:.0%} of new rows. Pass "
                "more reference rows, or an encoder."
            )

    @property
    def _schema(self) -> Schema:  # type: ignore[override]
        return self._student.features.schema

    @cached_property
    def _surrogate(self) -> TextSurrogate:
        """The student and the model together, which encode texts and find the reasons."""
        return TextSurrogate(self._student, self._model, self.encoder, self.tokenizer)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, but none of the encoder's own: it is never altered."""
        return super().get_params(deep=False)

    def __sklearn_clone__(self) -> "TextDistance":
        """Return an unfitted copy that shares the encoder, which `clone` would copy."""
        return type(self)(**self.get_params())

    def _checked_columns(self, schema: Schema, X: Table) -> list[Hashable]:
        """Check the parameters, and return the names of the text columns."""
        refuse_sparse(X)
        encoder = self.encoder
        # Two things only look like an encoder: a string, which has an `encode` method, and
        # the placeholder that `with_model` leaves for a removed encoder.
        is_lookalike = isinstance(encoder, str) or is_detached(encoder)
        if is_lookalike or not (
            encoder is None
            or callable(encoder)
            or hasattr(encoder, "encode")
            or hasattr(encoder, "transform")
        ):
            raise TypeError(
                "encoder must be a function from strings to vectors, or have encode or "
                f"transform, as SentenceTransformer(name) does; got {encoder!r}."
            )
        if not (self.tokenizer is None or callable(self.tokenizer)):
            raise TypeError(f"tokenizer must be a function; got {self.tokenizer!r}.")
        positions = positions_of(schema, self.columns, parameter="columns")
        requested = [schema.names[j] for j in positions]
        # By default, take the columns that the schema has recognised as free text.
        candidates = requested or schema.text_names
        names = [name for name in candidates if name not in schema.protected_names]
        if not names:
            raise ValueError(
                "TextDistance found no free text that it may read. Name it with columns=, "
                "or use EstimatedDistance for a table without text."
            )
        return names

    def _prepare_for_fit(self, data: TrainingSet, explainer: BoundarySearch) -> None:
        """Check the parameters before the model is fitted. Text needs no `explainer`."""
        self._checked_columns(data.schema, data.X)

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        predictions = ask_labels(self._model, for_model(self._schema, X))
        return self._assess_predicted(X, predictions)

    def _assess_predicted(self, X: Table, predictions: np.ndarray) -> Assessment:
        """Estimate each row's distance to another label than its known prediction."""
        estimate = self._estimator(X, predictions)
        return as_distances(predictions, estimate())

    def _estimator(self, X: Table, predictions: np.ndarray) -> Callable[..., np.ndarray]:
        """Return a function that estimates a distance for each row.

        Called with a position in the student's classes, it gives the distances to that
        class. Called with nothing, it gives the distances to any label but the row's
        prediction. The texts are scored only once, here.
        """
        student = self._student
        table = conform(self._schema, X)  # in the table type and dtypes of fit
        features = self._surrogate.inputs(table)
        scores = student.scores(features)  # (n_rows, n_classes)
        predicted_columns = class_positions(predictions, student.classes)
        return functools.partial(student.distances, scores, predicted_columns)

    def _measure_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and the estimated distances, as (n_rows, n_classes)."""
        predictions = ask_labels(self._model, for_model(self._schema, X))
        # `estimate(k)` gives the distances to the student's class k, and `estimate()` those
        # to any label but the row's prediction.
        estimate = self._estimator(X, predictions)
        student_classes = self._student.classes
        distances = distances_by_class(estimate, student_classes, classes, len(predictions))
        return as_distances(predictions, estimate()), distances
