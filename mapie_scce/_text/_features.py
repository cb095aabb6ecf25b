"""Rows with text as matrices of numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from .._reference._discovery import find_identifiers
from .._saving._parts import saved_as
from .._table._containers import columns_of, count_rows
from .._table._encoded import Encoded
from .._table._features import Features
from .._table._schema import Schema
from .._table._words import WORD, texts_of
from .._utils._arrays import on_grid
from .._utils._types import Table
from ..models._door import is_detached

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


@saved_as("terms")
class Terms(NamedTuple):
    """The hashed terms that one counter keeps for one column, and their weights."""

    kept: np.ndarray
    idf: np.ndarray


@saved_as("text features")
class TextFeatures:
    """TF-IDF of words, word pairs and runs of letters, beside the table's other columns."""

    def __init__(self, schema: Schema, X: Table, columns: Sequence[int]) -> None:
        """`columns` are the positions of the text in the table."""
        self.schema, self.columns = schema, list(columns)
        self.terms = [
            [_common_terms(counter.transform(texts)) for counter in _COUNTERS]
            for texts in self.texts(X)
        ]
        codes = Encoded(schema, X).codes
        is_other = ~np.isin(schema.places, self.columns) & ~find_identifiers(schema, codes)
        is_other[schema.protected] = False
        self.others, self.features = np.flatnonzero(is_other), None
        if is_other.any():
            self.features = Features(codes[:, is_other], schema.categorical[is_other])
            self.centre = self.features.standardise(codes[:, is_other]).mean(axis=0)

    def texts(self, X: Table) -> list[list[str]]:
        """Return the cells of each text column."""
        columns = columns_of(X)
        return [texts_of(columns[position]) for position in self.columns]

    def words(self, column: int, texts: list[str]) -> sparse.csr_matrix:
        """Return the features of texts from one of the text columns."""
        blocks = []
        for counter, terms in zip(_COUNTERS, self.terms[column], strict=True):
            counts = counter.transform(texts)[:, terms.kept]
            counts.data = (1 + np.log(counts.data)) * terms.idf[counts.indices]
            blocks.append(normalize(counts))
        return sparse.hstack(blocks, format="csr")

    def views(self, X: Table, encoder: Encoder) -> Views:
        """Return a sparse matrix of the words, and a matrix of the encoder's vectors."""
        texts, others = self.texts(X), self._other_columns(X)
        words = [self.words(k, column) for k, column in enumerate(texts)]
        views = [sparse.hstack([*words, others], format="csr")]
        if encoder is not None:
            vectors = [_embed(encoder, column) for column in texts]
            if sparse.issparse(vectors[0]):
                views.append(sparse.hstack([*vectors, others], format="csr"))
            else:
                views.append(np.hstack([*vectors, others]))
        return views

    def _other_columns(self, X: Table) -> np.ndarray:
        if self.features is None:
            return np.zeros((count_rows(X), 0))
        numbers = self.features.standardise(Encoded(self.schema, X).codes[:, self.others])
        return on_grid(
            np.clip(numbers - self.centre, -4, 4) / np.sqrt(len(self.others)), _BITS
        )


def _common_terms(counts: sparse.csr_matrix) -> Terms:
    n_rows = np.bincount(counts.indices, minlength=counts.shape[1])
    n_kept = np.clip(np.count_nonzero(n_rows), 1, _MAX_TERMS)
    kept = np.sort(np.argsort(-n_rows, kind="stable")[:n_kept])
    return Terms(kept, 1 + np.log((1 + counts.shape[0]) / (1 + n_rows[kept])))


def _embed(encoder: Encoder, texts: list[str]) -> Any:
    """Return the encoder's vectors, at unit length. Sparse ones stay sparse."""
    if is_detached(encoder):
        raise NotFittedError(
            "No encoder is attached. Attach the one of fit: with_model(model, "
            "encoder=encoder)."
        )
    methods = [getattr(encoder, name, None) for name in ("encode", "transform")]
    vectors = next(filter(None, methods), encoder)(texts)
    if hasattr(vectors, "detach"):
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
    values = vectors.data if is_sparse else vectors
    values[:] = on_grid(values, _BITS)
    return vectors
