"""The base of every explainer: it owns fitting, and rechecks every counterfactual.

Words used here:

- *Codes* are rows as an array of one float per cell, with a category as its position among
  the column's levels. `Encoded` converts a table to codes and back.
- A `Batch` holds the rows under search as codes, and asks the model about changed copies of
  them. Its `labels` and its `target` are positions in its `classes`, and its `open_rows`
  are the rows that do not have the target label yet.
- `points` are such changed copies, as (n_points, n_columns) codes. `source`, of shape
  (n_points,), gives the position of the row that each point was made from.
- A point *flips* if it gets the target label, or by default any other label than its row.
  It is *legal* if its columns can hold its values and it meets the user's constraints.
- A *query* is one row put to the model. A *student* is a small imitation of the model.
- `reference_` holds the model, and the reference rows with the model's labels for them. Its
  `schema` records the table's columns, and its `domain` holds the constraints.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._imitation._batch import ANY_OTHER, Batch, warn_of_blind_spots, warn_of_cycles
from .._imitation._domain import Constraints, Domain
from .._imitation._reference import (
    Reference,
    TrainingSet,
    read_training_set,
    report_unstable,
)
from .._imitation._student import Student
from .._saving._saved import Saved
from .._table._containers import Chunking, count_rows, map_chunks, refuse_sparse
from .._table._encoded import Encoded
from .._table._reading import read_table
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._estimator import atomic, draw_seed, overrides
from .._utils._types import ColumnNames, ColumnWords, Label, Linked, Model, Seed, Table
from ..models._query import is_metered
from ..models._real_rows import require_made_up_rows
from ._distances import closest_by_gower
from ._latent import LatentSpace
from ._paths import Bisection

# The advice in the error for a model that may not be asked about made-up rows.
USE_ESTIMATE = "Use confidence=EstimatedDistance(), which can do without them."


@dataclass(frozen=True, eq=False)
class Counterfactuals(Saved):
    """Rows to which the model gives another label than to the rows they vary.

    Parameters
    ----------
    rows : table
        The counterfactuals, in the user's table type and dtypes.
    source : ndarray of int
        The position in X that each belongs to, ascending.
    labels : ndarray
        The model's label for each.

    See Also
    --------
    BaseExplainer : Its `generate` returns these.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import GrowingSpheres
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = GrowingSpheres(2, random_state=0).fit(lambda X: X[:, 0] > 0, X)
    >>> found = search.generate([[-0.5, 0.0], [0.5, 0.0]])
    >>> found.source.tolist(), found.labels.tolist()
    ([0, 0, 1, 1], [True, True, False, False])
    """

    rows: Table
    source: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.source)


class Found(NamedTuple):
    """Verified counterfactuals of a batch, as codes, ordered by `source`."""

    points: np.ndarray
    source: np.ndarray
    labels: np.ndarray
    unstable: np.ndarray  # per row of the batch: the model contradicted itself

    def rechecked(self, batch: Batch) -> np.ndarray:
        """Recheck a few points with the model, and return the mask of unstable rows.

        A row is unstable if the model gave one of its points two different labels, either
        during the search or now. The mask has an entry per row of the batch. This costs
        queries, and leaves `self.unstable` as it is.
        """
        unstable_in_search = self.unstable
        unstable_in_recheck = batch.find_unstable(self.points, self.source, self.labels)
        return unstable_in_search | unstable_in_recheck


class BaseExplainer(Saved, BaseEstimator):
    """Base class of counterfactual generators.

    A subclass implements `propose`. The base rounds its candidates to legal values,
    enforces the constraints, asks the model about each, and keeps the closest
    that get another label. A subclass that overrides `fit` calls `super().fit`, and
    passes `protected` on.

    Parameters
    ----------
    n_counterfactuals : int, default=4
        The most counterfactuals to return for a row.
    immutable : list of column names, default=None
        Columns that no made-up row may change. Use positions for an array.
    bounds : dict, default=None
        The values that a column may change to: `(low, high)` for numbers and dates,
        with None for an open end, or a list of categories.
    max_queries : int, default=1000
        The most rows that the model is asked about, per row explained.
    random_state : int, RandomState or None, default=None
        Read once, at fit. Later randomness comes from that seed and a row's values.
    linked : "auto", list of lists of column names, or None, default="auto"
        Groups of columns that only take, together, the values of some reference row,
        and count as one change. "auto" finds one-hot sets and columns that determine
        others, a list adds to those, and None turns it off.
    derived : dict, default=None
        `{column: function of the table}`, recomputed in this order after each change.
    direction : dict, default=None
        `{column: "up" or "down"}`: the only way in which a column may move.
    valid : callable, default=None
        From a table to booleans. The model gets no made-up row that fails it.

    See Also
    --------
    check_explainer : Tests a subclass.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import BaseExplainer
    >>> class Jitter(BaseExplainer):
    ...     def propose(self, row, target, rng):
    ...         return row + rng.normal(size=(100, row.shape[1]))
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = Jitter(1, random_state=0).fit(lambda X: X[:, 0] > 0, X)
    >>> search.generate([[-0.5, 0.0]]).labels.tolist()
    [True]
    """

    n_jobs: int | None = None
    verbose = 0
    # A subclass's constructor need not offer these.
    linked: Linked = "auto"
    derived: Any = None
    direction: Any = None
    valid: Any = None
    _effort = "max_queries"  # the parameter that makes the search try harder
    _student: Student | None = None  # if the search has trained one
    _latent_space: LatentSpace | None = None  # if it searches in one

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        immutable: ColumnNames = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: Any = 1000,
        random_state: Seed = None,
        linked: Linked = "auto",
        derived: Mapping[Hashable, Callable[[Table], ArrayLike]] | None = None,
        direction: ColumnWords = None,
        valid: Callable[[Table], ArrayLike] | None = None,
    ) -> None:
        self.n_counterfactuals = n_counterfactuals
        self.immutable = immutable
        self.bounds = bounds
        self.max_queries = max_queries
        self.random_state = random_state
        self.linked = linked
        self.derived = derived
        self.direction = direction
        self.valid = valid

    @atomic
    def fit(
        self, model: Model, X_reference: Table, *, protected: ColumnNames = None
    ) -> "BaseExplainer":
        """Learn the table's columns and the model's labels from reference rows.

        Parameters
        ----------
        model : trained classifier or function
            It is only queried.
        X_reference : table
            Typical rows, on which the model predicts two classes or more. They must
            not be calibration rows.
        protected : list of column names, default=None
            Columns that it must neither read nor change. A classifier passes its own.

        Examples
        --------
        >>> from mapie_scce.explainers import BoundarySearch
        >>> import pandas as pd
        >>> X = pd.DataFrame({"age": range(100)})
        >>> search = BoundarySearch(1, random_state=0)
        >>> search = search.fit(lambda X: X["age"] > 50, X)
        """
        require_made_up_rows(model, type(self).__name__, USE_ESTIMATE)
        self._fit_on_training_set(model, read_training_set(X_reference, protected))
        return self

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        """Have the model label the reference rows, and let the subclass learn from them."""
        check_scalar(self.n_counterfactuals, "n_counterfactuals", Integral, min_val=1)
        check_scalar(self._budget, "max_queries", Integral, min_val=2)
        self._check_params()
        seed = draw_seed(self.random_state)
        self.reference_ = Reference(model, data, seed, self._constraints, self._fit_budget)
        # Through this batch, the model can be asked about mixtures of reference rows.
        batch = Batch.for_probing(self.reference_)
        # Warn if the model reads what the search cannot vary: identifiers, or the hour or
        # weekday of a time. Each check returns the most queries that it can have spent.
        self.reference_.n_queries += warn_of_blind_spots(batch)
        self.reference_.n_queries += warn_of_cycles(batch)
        self._prepare(batch)

    def generate(self, X: Table, target: Label = None) -> Counterfactuals:
        """Find counterfactuals for each row, and warn of rows that have none.

        Parameters
        ----------
        X : table
            Rows with the columns of fit, in any order.
        target : label, default=None
            The label to reach; by default, any other. Rows that have it already get
            no counterfactual.

        Examples
        --------
        >>> from mapie_scce.explainers import BoundarySearch
        >>> import pandas as pd
        >>> X = pd.DataFrame({"age": range(100)})
        >>> search = BoundarySearch(1, random_state=0)
        >>> search.fit(lambda X: X["age"] > 50, X).generate(X[40:41]).labels.tolist()
        [True]
        """
        check_is_fitted(self, "reference_")
        reference = self.reference_
        X = read_table(reference.schema, X, type(self).__name__)
        target_position = ANY_OTHER if target is None else reference.class_position(target)
        chunk_results = map_chunks(
            self._generate_chunk,
            X,
            np.arange(count_rows(X)),
            chunking=self._chunking,
            target=target_position,
        )
        # Each chunk gives these six arrays. The first three have an entry per
        # counterfactual, and the others an entry per row of X.
        points, source, labels, failed, unstable, errors = map(
            np.concatenate, zip(*chunk_results, strict=True)
        )
        report_unstable(unstable)
        if failed.any():
            warn(self._describe_failures(failed, errors))
        rows = Encoded(reference.schema, X).decode_for_user(points, source)
        return Counterfactuals(rows, source, labels)

    def propose(self, row: Table, target: Label, rng: np.random.Generator) -> Table:
        """Return candidate counterfactuals for one row, the most promising first.

        Parameters
        ----------
        row : table
            One row, in the table type of fit.
        target : label or None
            The label to reach, or None for any other than the row's.
        rng : numpy.random.Generator
            Seeded from the row's values. Use no other source of randomness.

        Returns
        -------
        table or None
            Rows with the same columns. Those past the query budget are not tried.

        Examples
        --------
        >>> from mapie_scce.explainers import BaseExplainer
        >>> import pandas as pd
        >>> X = pd.DataFrame({"age": range(100)})
        >>> class Older(BaseExplainer):
        ...     def propose(self, row, target, rng):
        ...         return row + 30
        >>> search = Older().fit(lambda X: X["age"] > 50, X)
        >>> search.generate(X[40:41]).rows["age"].tolist()
        [70]
        """
        raise NotImplementedError(f"{type(self).__name__} must implement propose.")

    @property
    def _chunking(self) -> Chunking:
        """How to split a table into chunks, and how many workers share them."""
        # A model that counts its queries must stay in this process, so it gets threads.
        threads = is_metered(self.reference_.model)
        return Chunking(self._chunk_rows, self.n_jobs, self.verbose, threads)

    @property
    def _schema(self) -> Schema:
        return self.reference_.schema

    @property
    def _constraints(self) -> Constraints:
        """The parameters that limit made-up rows, such as `immutable` and `bounds`."""
        return Constraints(*(getattr(self, name) for name in Constraints._fields))

    def _check_table(self, data: TrainingSet) -> None:
        """Refuse a table that cannot be searched, before a model is fitted on it."""
        refuse_sparse(data.X)
        if self._constraints.are_given:  # the user has set at least one
            # Built only for its checks: it raises if the constraints do not fit the table.
            Domain(data.schema, self._constraints, data.X)

    def _start_paths(self, batch: Batch) -> Bisection | None:
        """Return a search that the caller can run step by step, and so stop early.

        An explainer that does not search by bisection returns None.
        """
        return None

    @cached_property
    def _stand_in_student(self) -> Student:
        """A student from which to give reasons, for an explainer that trains none.

        It learns from the labels of the reference rows alone, and so costs no query.
        """
        return Student(Batch.for_probing(self.reference_), budget=0)

    def _check_params(self) -> None:
        """Refuse a subclass's bad parameters, before the model is asked anything."""

    def _prepare(self, batch: Batch) -> None:
        """Learn what a subclass needs from `reference_`, asking through `batch`."""

    @property
    def _budget(self) -> int:
        """The most queries per row."""
        return self.max_queries

    @property
    def _fit_budget(self) -> float:
        """The most queries at fit."""
        return np.inf

    @property
    def _chunk_rows(self) -> int:
        """How many rows to search at once, so that memory stays bounded."""
        # About 2**22 cells of candidates in all, and from 1 to 256 rows.
        cells_per_row = self._budget * self._n_columns
        return int(np.clip(2**22 // cells_per_row, 1, 256))

    @property
    def _n_columns(self) -> int:
        return self.reference_.codes.shape[1]

    def _propose(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return candidate `points` and their `source`, from a call of `propose` per row.

        The built-in explainers override this, to work on codes.
        """
        schema = self.reference_.schema
        points = [batch.codes[:0]]  # an empty start, so that `vstack` always has a shape
        source = []
        for i in batch.open_rows:
            row = batch.encoded.decode(batch.codes[[i]], np.array([i]))  # a one-row table
            # Seeded by a hash of the row's values, so other rows cannot affect the draws.
            rng = np.random.default_rng(batch.hashes[i])
            candidates = self.propose(row, _target_label(batch), rng)
            if candidates is not None and len(candidates):
                codes = Encoded(schema, schema.align(candidates)).codes
                # One query of the budget went to the row's own label.
                within_budget = codes[: self._budget - 1]
                points.append(within_budget)
                source += [i] * len(within_budget)
        return np.vstack(points), np.array(source, dtype=np.intp)

    def _find(self, batch: Batch) -> Found:
        """Return the batch's verified counterfactuals, for a confidence to measure.

        If a user's subclass overrides `generate`, they come from that method, and are
        verified here.
        """
        if not overrides(self, "generate"):
            return self._search(batch)
        result = self.generate(batch.encoded.table, _target_label(batch))
        schema = self.reference_.schema
        points = batch.codes[:0]  # no points, but the right number of columns
        if len(result):
            points = Encoded(schema, schema.align(result.rows)).codes
        return self._verify(batch, points, np.asarray(result.source, np.intp))

    def _generate_chunk(
        self, X: Table, positions: np.ndarray, target: int
    ) -> tuple[np.ndarray, ...]:
        """Search one chunk of rows, and return the six arrays that `generate` joins.

        `positions` says where the chunk's rows are in the whole table. The first three
        arrays have an entry per counterfactual: its codes, the position of its row in the
        whole table, and its label. The others have an entry per row: whether the search
        failed, whether the model contradicted itself, and any error that the search raised.
        """
        batch = Batch(self.reference_, X, target)
        found = self._search(batch)
        n_found_by_row = np.bincount(found.source, minlength=len(positions))
        # A row that has the target label already needs no counterfactual. Where any other
        # label will do, `target` is `ANY_OTHER`, which equals no row's label.
        failed = (n_found_by_row == 0) & (batch.labels != target)
        labels = batch.classes[found.labels]
        unstable = found.rechecked(batch)  # asks about a few of the points again
        return (
            found.points,
            positions[found.source],
            labels,
            failed,
            unstable,
            batch.search_errors,
        )

    def _search(self, batch: Batch) -> Found:
        """Propose candidates for the batch's rows, and keep those that flip."""
        points, source = self._propose(batch)
        return self._verify(batch, points, source)

    def _verify(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> Found:
        """Return the candidates that flip, at most `n_counterfactuals` for each row.

        Each is first made legal, and duplicates are dropped. The model is asked about the
        rest, and the closest by Gower's distance are kept.
        """
        points = batch.legalise(points, source)
        source_and_point = pd.DataFrame(np.column_stack([source, points]))
        is_repeat = source_and_point.duplicated().to_numpy()
        points = points[~is_repeat]
        source = source[~is_repeat]
        labels = batch.ask(points, source)
        flip_indices = np.flatnonzero(batch.flips(labels, source))
        closest = closest_by_gower(
            batch, points[flip_indices], source[flip_indices], self.n_counterfactuals
        )
        kept = flip_indices[closest]
        unstable = np.zeros(len(batch.codes), dtype=bool)  # nothing was asked twice yet
        return Found(points[kept], source[kept], labels[kept], unstable)

    def _describe_failures(self, failed: np.ndarray, errors: Any) -> str:
        """Return a message on how many rows have no counterfactual, and what to try.

        `failed` is a mask of the rows. `errors`, if given, has for each row the text of the
        error that its search raised, or None. The message names `_effort`, the parameter
        that makes this explainer try harder.
        """
        remedy = f"Raise {self._effort}, or give the explainer more varied reference rows."
        if self.reference_.domain.is_constrained:
            remedy = (
                "Their label may depend only on what immutable or bounds rule out. "
                f"Loosen those or the other constraints, or raise {self._effort}."
            )
        error_texts = () if errors is None else errors
        first_error = next((text for text in error_texts if text), None)
        if first_error:
            remedy += f" Its first error was {first_error}."
        return (
            f"{type(self).__name__} found no counterfactual for {failed.sum()} of "
            f"{len(failed)} rows within {self._budget} queries each. {remedy}"
        )


def _target_label(batch: Batch) -> Any:
    """Return the label that the search must reach, or None if any other will do."""
    return None if batch.target == ANY_OTHER else batch.classes[batch.target]


def check_explainer_type(explainer: Any) -> None:
    if not isinstance(explainer, BaseExplainer | None):
        raise TypeError(
            "explainer must be an instance of a BaseExplainer, such as "
            f"BoundarySearch(); got {explainer!r}."
        )
