"""A confidence for text, from the model's labels alone."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._calibration._assessment import Assessment
from .._reference._constraints import positions_of
from .._table._containers import as_table, columns_of, is_sparse, refuse_sparse, take_rows
from .._table._encoded import conform
from .._table._schema import Schema
from .._text._features import Encoder, TextFeatures
from .._text._student import TextReader, TextStudent
from .._utils._checks import warn
from .._utils._estimator import atomic
from .._utils._labels import class_positions
from .._utils._types import ColumnNames, Model, Table
from ..explainers._boundary import BoundarySearch
from ..models._door import as_classifier, is_detached
from ._base import DISTANCE, TOO_CLOSE, BaseConfidence
from ._using import BoundConfidence


class TextDistance(BaseConfidence):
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

    See Also
    --------
    EstimatedDistance : The same, for tables without text.
    OutcomeConfidence : Also learns from true labels.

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

    _takes_sparse = False

    def __init__(self, columns: ColumnNames = None, *, encoder: Encoder = None) -> None:
        self.columns = columns
        self.encoder = encoder

    @atomic
    def fit(self, model: Model, X_reference: Table) -> "TextDistance":
        """Train the student on a model's labels, and warn if it cannot learn them."""
        X = as_table(X_reference)
        schema = Schema(X)
        names, self._model = self._checked_columns(schema, X), as_classifier(model)
        features = TextFeatures(
            schema, X, [schema.table_names.index(name) for name in names]
        )
        self._student = TextStudent(self._model, features, X, self.encoder)
        if (fidelity := self._student.fidelity).is_poor:
            warn(
                "The student cannot imitate the model, so its estimates say little. It "
                f"agrees with the model on {fidelity.agreement:.0%} of new rows. Pass "
                "more reference rows, or an encoder."
            )
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's distance to another label."""
        check_is_fitted(self, "_student")
        return BoundConfidence(self, self._model).built_in_scores(
            self._student.features.schema, X
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, but none of the encoder's own: it is never altered."""
        return super().get_params(deep=False)

    def __sklearn_clone__(self) -> "TextDistance":
        return type(self)(**self.get_params())

    def _checked_columns(self, schema: Schema, X: Table) -> list[Hashable]:
        """Check the parameters, and return the names of the text columns."""
        refuse_sparse(X)
        encoder = self.encoder
        if (
            isinstance(encoder, str)
            or is_detached(encoder)
            or not (
                encoder is None
                or callable(encoder)
                or hasattr(encoder, "encode")
                or hasattr(encoder, "transform")
            )
        ):
            raise TypeError(
                "encoder must be a function from strings to vectors, or have encode or "
                f"transform, as SentenceTransformer(name) does; got {encoder!r}."
            )
        named = [schema.names[j] for j in positions_of(schema, self.columns, "columns")]
        names = [
            name
            for name in named or schema.text_names
            if name not in schema.protected_names
        ]
        if not names:
            raise ValueError(
                "TextDistance found no free text that it may read. Name it with columns=, "
                "or use EstimatedDistance for a table without text."
            )
        return names

    def _prepare_for_fit(self, X: Table, explainer: BoundarySearch) -> None:
        self._checked_columns(Schema(as_table(X)), X)

    def _text_reader(self) -> TextReader:
        return TextReader(self._student, self._model, self.encoder)

    def _assess_rows(self, X: Table) -> Assessment:
        return self._assess_classes(X, np.zeros(0))[0]

    def _assess_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        student = self._student
        predictions, labels, scores = self._text_reader().assess(
            conform(student.features.schema, X)
        )
        distances = np.full((len(labels), len(classes)), np.inf)
        for column, target in enumerate(class_positions(classes, student.classes)):
            if target < len(student.classes):
                distances[:, column] = student.distances(scores, labels, target)
        confidence = student.distances(scores, labels)
        return Assessment(
            predictions, confidence, causes=(TOO_CLOSE,), meaning=DISTANCE
        ), distances


def is_text_alone(X: Table) -> bool:
    """Say whether X is a sequence of texts, or a table of nothing but free text."""
    X = as_table(X)
    if is_sparse(X) or any(
        column.dtype.kind in "iufbmM" for column in columns_of(take_rows(X, slice(1)))
    ):
        return False
    return len(Schema(X).text_names) == X.shape[1]
