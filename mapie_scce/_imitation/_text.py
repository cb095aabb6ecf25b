"""Linear imitations of a model that reads text, and linear models of its errors.

A *view* is a feature matrix of the rows, (n_rows, n_features). One view is of their words.
If the user gives an *encoder*, a second is of its vectors. Each view gets its own linear
model. Labels are class positions, and `units` numbers groups of rows, such as exact copies,
that must stay in one fold.

`on_grid` rounds to multiples of a power of two, so that a row gets the same score in any
batch.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from .._saving._parts import saved_as
from .._table._containers import columns_of, count_rows, take_rows
from .._table._encoded import Encoded, Features
from .._table._hashing import hash_rows
from .._table._schema import Schema
from .._table._words import WORD, encodable, texts_of
from .._utils._arrays import on_grid
from .._utils._labels import label_array
from .._utils._types import Model, Table
from ..models._query import invalid_labels, is_detached
from ._batch import ANY_OTHER
from ._discovery import find_identifiers
from ._error_model import ErrorModel
from ._reference import TrainingSet, label_positions
from ._replay import Replay
from ._student import label_margins, measure_fidelity

# A function from a list of strings to vectors, or an object with `encode` or `transform`.
Encoder: TypeAlias = Any
# The rows as each model reads them: by their words, and by the encoder if there is one.
Views: TypeAlias = list[Any]

_HASHING: dict[str, Any] = {"alternate_sign": False, "norm": None, "n_features": 2**20}
_COUNTERS = (
    HashingVectorizer(token_pattern=WORD.pattern, ngram_range=(1, 2), **_HASHING),
    HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), **_HASHING),
)
_MAX_TERMS = 30_000  # of each counter, for each column
_BITS = 10  # of an embedding that are kept: the last ones vary with the size of the batch
_WEIGHT_BITS = 12  # a linear model's weights are rounded to multiples of 2**-12
_MAX_DEVIATIONS = 4  # at which a column that is not text is clipped
_SHARPNESS = 2  # of the softplus that turns a margin into a distance

_FOLDS = 5
_COST_OF_WORDS = 0.5  # the machine's C, for a sparse view
_COST_OF_VECTORS = 1.0
_WIDE = 2**14  # columns; a wider view, such as a hasher's, may lose its unused ones

MAX_TEXTS = 10_000


@saved_as("terms")
class Terms(NamedTuple):
    """The hashed terms that one counter keeps for one column, and their weights."""

    kept: np.ndarray
    idf: np.ndarray


@saved_as("text features")
class TextFeatures:
    """TF-IDF of words, word pairs and runs of letters, beside the table's other columns."""

    def __init__(self, schema: Schema, X: Table, columns: Sequence[int]) -> None:
        """Learn the terms of each text column, and the scale of the other columns.

        `columns` are the positions of the text columns in the table.
        """
        self.schema = schema
        self.columns = list(columns)
        self.terms = [
            [_common_terms(counter.transform(texts)) for counter in _COUNTERS]
            for texts in self.texts(X)
        ]
        codes = Encoded(schema, X).codes
        # Find the table's other usable columns. `schema.places` holds the position in the
        # table of each column of the codes.
        is_other = ~np.isin(schema.places, self.columns) & ~find_identifiers(schema, codes)
        is_other[schema.protected] = False
        self.others = np.flatnonzero(is_other)
        self.features = None
        if is_other.any():
            self.features = Features(codes[:, is_other], schema.categorical[is_other])
            self.centre = self.features.standardise(codes[:, is_other]).mean(axis=0)

    def texts(self, X: Table) -> list[list[str]]:
        """Return the cells of each text column."""
        columns = columns_of(X)
        return [texts_of(columns[position]) for position in self.columns]

    def words(self, column: int, texts: list[str]) -> sparse.csr_matrix:
        """Return the TF-IDF of some texts. `column` counts among the text columns only."""
        blocks = []
        for counter, terms in zip(_COUNTERS, self.terms[column], strict=True):
            counts = counter.transform(map(encodable, texts))[:, terms.kept]
            # As with scikit-learn's `sublinear_tf`, a count c becomes 1 + log(c).
            counts.data = (1 + np.log(counts.data)) * terms.idf[counts.indices]
            blocks.append(normalize(counts))
        return sparse.hstack(blocks, format="csr")

    def views(self, X: Table, encoder: Encoder) -> Views:
        """Return a sparse matrix of the words, and with an encoder one of its vectors.

        Each has a row per row of X, and ends with the columns that are not text.
        """
        texts_by_column = self.texts(X)
        other_features = self._other_columns(X)
        words = [self.words(k, texts) for k, texts in enumerate(texts_by_column)]
        views = [sparse.hstack([*words, other_features], format="csr")]
        if encoder is not None:
            vectors = [_embed(encoder, texts) for texts in texts_by_column]
            if sparse.issparse(vectors[0]):
                views.append(sparse.hstack([*vectors, other_features], format="csr"))
            else:
                views.append(np.hstack([*vectors, other_features]))
        return views

    def _other_columns(self, X: Table) -> np.ndarray:
        """Return the features of the columns that are not text, to go beside the words.

        They are standardised and clipped. Dividing by the root of the number of columns
        keeps their length near that of the text's features, however many there are.
        """
        if self.features is None:
            return np.zeros((count_rows(X), 0))
        codes = Encoded(self.schema, X).codes[:, self.others]
        centred = self.features.standardise(codes) - self.centre
        clipped = np.clip(centred, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return on_grid(clipped / np.sqrt(len(self.others)), _BITS)


def _common_terms(counts: sparse.csr_matrix) -> Terms:
    """Return the terms that the most texts have, with scikit-learn's smoothed IDF.

    `counts` is (n_texts, n_hashed_terms).
    """
    n_texts_with_term = np.bincount(counts.indices, minlength=counts.shape[1])
    n_kept = np.clip(np.count_nonzero(n_texts_with_term), 1, _MAX_TERMS)
    commonest_first = np.argsort(-n_texts_with_term, kind="stable")
    kept = np.sort(commonest_first[:n_kept])
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + n_texts_with_term[kept]))
    return Terms(kept, idf)


def _embed(encoder: Encoder, texts: list[str]) -> Any:
    """Return the encoder's vectors, at unit length. Sparse ones stay sparse."""
    if is_detached(encoder):  # `with_model(None)` has taken it away
        raise NotFittedError(
            "No encoder is attached. Attach the one of fit: with_model(model, "
            "encoder=encoder)."
        )
    methods = [getattr(encoder, name, None) for name in ("encode", "transform")]
    encode = next(filter(None, methods), encoder)  # with neither method, it is a function
    vectors = encode(texts)
    if hasattr(vectors, "detach"):  # a torch tensor
        vectors = vectors.detach().cpu().double()
    is_sparse = sparse.issparse(vectors)
    vectors = (
        sparse.csr_matrix(vectors, dtype=float) if is_sparse else np.asarray(vectors, float)
    )
    is_finite = np.isfinite(vectors.data if is_sparse else vectors).all()
    if vectors.ndim != 2 or vectors.shape[0] != len(texts) or not is_finite:
        raise ValueError(
            "encoder must return a vector of finite numbers for each text; for "
            f"{len(texts)} texts it returned the shape {vectors.shape}."
        )
    vectors = normalize(vectors)
    # Round in place, since an encoder's last bits vary with the size of the batch.
    values = vectors.data if is_sparse else vectors
    values[:] = on_grid(values, _BITS)
    return vectors


@saved_as("linear")
class Linear(NamedTuple):
    """A score per class, scaled to be a logit."""

    weights: np.ndarray
    intercepts: np.ndarray
    columns: np.ndarray | None = None  # of the view, that have a weight; by default all

    def scores(self, view: Any) -> np.ndarray:
        view = view if self.columns is None else view[:, self.columns]
        return view @ self.weights + self.intercepts


def fit_linear(
    view: Any, labels: np.ndarray, n_classes: int, units: np.ndarray
) -> tuple[Linear, np.ndarray]:
    """Return a linear support vector machine, and its out-of-fold scores for the rows.

    The scores are (n_rows, n_classes). Both they and the machine are multiplied by the one
    factor that makes the scores the best logits, as in temperature scaling. Rows with the
    same value in `units` share a fold.
    """
    # A very wide view that is mostly unused keeps only the columns in use.
    columns = None
    if view.shape[1] > _WIDE:
        _, nonzero_columns = view.nonzero()
        used = np.unique(nonzero_columns)
        if 0 < len(used) < view.shape[1] / 2:
            view = view[:, used]
            columns = used

    fold_of_unit = np.random.default_rng(0).permutation(units.max() + 1) % _FOLDS
    folds = fold_of_unit[units]
    out_of_fold = np.zeros((len(labels), n_classes))
    for fold in np.unique(folds):
        in_fold = folds == fold
        machine = _fit_machine(view[~in_fold], labels[~in_fold], n_classes)
        out_of_fold[in_fold] = machine.scores(view[in_fold])

    def log_loss(scale: float) -> float:
        log_probabilities = special.log_softmax(scale * out_of_fold, axis=1)
        return -log_probabilities[np.arange(len(labels)), labels].mean()

    scale = optimize.minimize_scalar(log_loss, bounds=(0.5, 10), method="bounded").x
    machine = _fit_machine(view, labels, n_classes)
    weights = on_grid(scale * machine.weights, _WEIGHT_BITS).astype(np.float32)
    return Linear(weights, scale * machine.intercepts, columns), scale * out_of_fold


def _fit_machine(view: Any, labels: np.ndarray, n_classes: int) -> Linear:
    """Fit a linear SVM, with a score for each of `n_classes`, even if `labels` lacks some.

    An absent class always scores -1, and a lone class 1. The classes are balanced, or every
    label that the model seldom gives would look doubtful.
    """
    seen = np.unique(labels)
    weights = np.zeros((view.shape[1], n_classes))
    intercepts = np.full(n_classes, -1.0)
    intercepts[seen] = 1
    if len(seen) > 1:
        cost = _COST_OF_WORDS if sparse.issparse(view) else _COST_OF_VECTORS
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of many classes, or a loose fit
            machine = LinearSVC(
                C=cost, tol=0.01, dual=True, class_weight="balanced", random_state=0
            ).fit(view, labels)
        # For two classes the SVM has one score, the second's. The first gets its negative.
        signs = np.array([-1, 1]) if len(seen) == 2 else 1
        weights[:, seen] = machine.coef_.T * signs
        intercepts[seen] = machine.intercept_ * signs
    return Linear(weights, intercepts)


@saved_as("text student")
class TextStudent:
    """Learns the model's labels for the reference rows. It makes up no row."""

    def __init__(
        self, model: Model, features: TextFeatures, data: TrainingSet, encoder: Encoder
    ) -> None:
        """Have the model label a sample of `data`, and fit a linear model per view."""
        self.features = features
        schema = features.schema
        shuffled = np.random.default_rng(0).permutation(count_rows(data.X))
        indices = np.sort(shuffled[:MAX_TEXTS])
        replies = data.replies(model, indices)
        is_valid = ~invalid_labels(model, replies)  # False for a reply such as "error"
        X = take_rows(data.X, indices[is_valid])
        predictions = label_array(replies[is_valid].tolist())
        labels, self.classes = label_positions(predictions)

        encoded = Encoded(schema, X)
        self.seen = hash_rows(encoded.codes, seed=0)  # to recognise these rows later
        units, _ = pd.factorize(self.seen)  # copies of a row stay in one fold
        self.models, out_of_fold = _fit_views(
            features.views(X, encoder), labels, len(self.classes), units
        )
        scores = np.mean(out_of_fold, axis=0)
        # Distances come in units of a typical row's margin.
        self.unit = float(np.median(np.abs(label_margins(scores, labels)))) or 1.0
        self.fidelity = measure_fidelity(scores, labels)
        # The final models have learned these rows by heart, and would be too sure of them.
        # So keep the confidences that they get out of fold.
        self.seen_confidence = self.distances(scores, labels)

        # Keep some rows, to tell later whether the model has changed. `near_boundary` needs
        # them in random order, and `true_codes` includes their protected values.
        order = np.random.default_rng(0).permutation(len(labels))
        self.replay = Replay.near_boundary(
            schema,
            encoded.true_codes[order],
            predictions[order],
            margins=self.seen_confidence[order],
        )

    def scores(self, views: Views) -> np.ndarray:
        """Return a score per row and class: the mean over the views' models."""
        return np.mean(
            [model.scores(view) for model, view in zip(self.models, views, strict=True)],
            axis=0,
        )

    def distances(
        self, scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER
    ) -> np.ndarray:
        """Estimate how far each row is from the `target` class, or from any other label.

        That is the softplus of its label's log-odds, in units of their typical size.
        Softplus is never negative, yet keeps in order the rows on which the student
        disagrees with the model. A label that was not seen at fit gives 0.
        """
        margins = label_margins(scores, labels, target) / self.unit
        softplus = np.logaddexp(0, _SHARPNESS * margins) / _SHARPNESS
        is_known_label = labels < len(self.classes)
        return softplus * is_known_label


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
        """Fit a model of the true label per view, and return their out-of-fold scores.

        The base class expects two models. So without an encoder, the one view counts twice.
        """
        self.models, out_of_fold = _fit_views(rows, truth, n_classes, units)
        return np.array([out_of_fold[0], out_of_fold[-1]])

    def _outcome_scores(self, rows: Views) -> np.ndarray:
        """Return the scores as (2, n_rows, n_classes). A lone view counts twice."""
        scores = [model.scores(view) for model, view in zip(self.models, rows, strict=True)]
        return np.array([scores[0], scores[-1]])


def _fit_views(
    views: Views, labels: np.ndarray, n_classes: int, units: np.ndarray
) -> tuple[list[Linear], list[np.ndarray]]:
    """Return a model of each view, and each one's out-of-sample scores."""
    fits = [fit_linear(view, labels, n_classes, units) for view in views]
    return [model for model, _ in fits], [scores for _, scores in fits]
