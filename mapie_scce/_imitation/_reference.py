"""The reference rows: how they reach a confidence, and their labels from the model.

The *reference* rows are the rows of fit from which a confidence or an explainer learns.
They are kept as *codes*: one float per cell, with 0 in every protected column so that
nothing of ours can read those. A *query* is one row put to the model.
"""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from .._saving._parts import saved_as
from .._table._containers import (
    as_table,
    count_rows,
    names_of,
    refuse_sparse,
    take_rows,
    text_form_of,
)
from .._table._encoded import Encoded, for_model, spread
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._estimator import overrides
from .._utils._labels import join_labels, label_array
from .._utils._types import ColumnNames, Label, Model, Table
from ..models._query import as_classifier, ask_labels, check_first_replies, invalid_labels
from ..models._real_rows import takes_real_rows_only
from ._domain import Constraints, Domain

MAX_CLASSES = 200
_MAX_ROWS = 8_000  # in one block of the sample
_MAX_CELLS = 2_000_000  # likewise, for a wide table
_MAX_LABELLED = 200_000  # rows in all blocks, while rare classes are looked for
_RARE = 100  # a class with fewer rows in the sample is rare
_UNCONSTRAINED = Constraints()
_RECHECKED = 100  # rows that are asked about twice, to notice a random model


class TrainingSet(NamedTuple):
    """The reference rows with their one schema, and what else is known of them."""

    schema: Schema
    X: Table
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    # If the model has seen X: copies of it, each with the labelled rows that it has not.
    folds: Iterable[tuple[Model, np.ndarray]] | None = None
    # If one model serves the whole fit: the rows that it was asked about, and its replies.
    asked: list[tuple[np.ndarray, np.ndarray]] | None = None
    max_extra: float = np.inf  # queries beyond the rows, unless the user has set a cap

    def replies(self, model: Model, rows: np.ndarray) -> np.ndarray:
        """Return the model's replies to the rows at these indices, in their order.

        Replies are stored in `asked`, unless that is None, so that no row is asked about a
        second time.
        """
        # Each past call to the model is a pair: the rows' indices, and the replies.
        calls = [] if self.asked is None else self.asked
        # The empty first array lets this work when nothing has been asked yet.
        asked_before = np.concatenate([rows[:0], *(indices for indices, _ in calls)])
        new_rows = rows[~np.isin(rows, asked_before)]
        if len(new_rows):
            table = for_model(self.schema, take_rows(self.X, new_rows))
            replies = ask_labels(model, table)
            if not calls:
                check_first_replies(model, replies)
            calls.append((new_rows, replies))
        indices_by_call, replies_by_call = zip(*calls, strict=True)
        all_indices = pd.Index(np.concatenate(indices_by_call))
        all_replies = join_labels(replies_by_call)
        return all_replies[all_indices.get_indexer(rows)]

    def take(self, rows: np.ndarray) -> "TrainingSet":
        """Return the rows at these indices, without the folds, the replies or the cap."""
        X = take_rows(self.X, rows)
        y = None if self.y is None else self.y[rows]
        groups = None if self.groups is None else self.groups[rows]
        return TrainingSet(self.schema.of_rows(X), X, y, groups)


def read_training_set(X: Any, protected: ColumnNames = None) -> TrainingSet:
    """Read the arguments of a public `fit(model, X_reference, protected=...)`."""
    table = as_table(X)
    names = [protected] if isinstance(protected, str) else list(protected or ())
    if unknown := [name for name in names if name not in names_of(table)]:
        raise ValueError(f"protected names {unknown}, and X_reference has no such column.")
    schema = Schema(table, protected=names, text_form=text_form_of(X))
    return TrainingSet(schema, table, asked=[])  # an empty list, so that replies are kept


def fit_part(part: Any, model: Model, data: TrainingSet) -> None:
    """Fit a confidence or an explainer: ours on `data`, and a user's by its `fit`.

    A user's `fit` gets the protected columns if it has a parameter for them, just as
    scikit-learn passes `sample_weight` to a `fit` that names it.
    """
    # Our own classes have this method. It is skipped if a user has replaced their `fit`.
    if hasattr(part, "_fit_on_training_set") and not overrides(part, "fit"):
        part._fit_on_training_set(model, data)
        return
    protected = list(data.schema.protected_names)
    y_if_needed = [data.y] if getattr(part, "requires_labels", False) else []
    options = {"protected": protected} if has_fit_parameter(part, "protected") else {}
    part.fit(model, data.schema.as_given(data.X), *y_if_needed, **options)

    # The user's part may be a subclass of ours, or hold one of ours. Refuse it if that was
    # fitted on protected columns without being told that they are protected.
    for candidate in [part, *vars(part).values()]:
        schema = getattr(candidate, "_schema", None)  # ours have one, once they are fitted
        if not isinstance(schema, Schema):
            continue
        should_protect = set(schema.names) & set(protected)
        if should_protect - set(schema.protected_names):
            raise ValueError(
                f"{type(part).__name__}.fit has fitted something that would read the "
                f"protected columns {protected}. Give that method the parameter "
                "protected=None, and pass it on, as in fit(model, X, protected=protected)."
            )


class OneClassError(ValueError):
    """There is no boundary to search for."""


@saved_as("reference")
class Reference:
    """A model and a sample of rows, as `codes`, with the model's `labels` for them.

    Labels are positions in `classes`. Those stand in order of first appearance, so
    that renaming the classes changes no result.
    """

    valid_classes: np.ndarray | None = None  # the classifier's, once it has found them

    def __init__(
        self,
        model: Model,
        data: TrainingSet,
        seed: int,
        constraints: Constraints = _UNCONSTRAINED,
        budget: float = np.inf,
    ) -> None:
        """Have the model label a sample of `data`, and learn the columns' legal values.

        `budget` is the most queries for the whole fit. A few rows are asked about twice, to
        notice a model whose labels vary.
        """
        self.model = as_classifier(model)
        self.seed = seed
        self.schema = data.schema
        X = data.X
        refuse_sparse(X)
        self.domain = Domain(self.schema, constraints, X)
        is_real_only = takes_real_rows_only(self.model)
        # Set aside the rows to ask about twice: at most a twentieth of the budget.
        # `_ask_again` may ask about each three times. A model that takes only real rows
        # gets a third as many, to stay within `_RECHECKED` queries even then.
        max_rechecked = _RECHECKED // 3 if is_real_only else _RECHECKED
        n_rechecked = int(min(max_rechecked, budget // 20))
        indices, predictions = self._sample(data, budget - n_rechecked)  # sets `n_queries`
        # Without a cap from the user, the fit may take `max_extra` more queries.
        self.budget = budget if budget < np.inf else self.n_queries + data.max_extra

        invalid = invalid_labels(self.model, predictions)  # replies such as "error"
        if invalid.any():
            indices = indices[~invalid]
            # Infer the dtype again, now that those replies no longer sway it.
            predictions = label_array(predictions[~invalid].tolist())
        self.labels, self.classes = label_positions(
            predictions, about=f" (n_features={X.shape[1]})"
        )
        encoded = Encoded(self.schema, take_rows(X, indices))
        self.codes = encoded.codes
        self.protected_codes = encoded.true_codes[:, self.schema.protected]
        self.domain.learn(self.schema, self.codes, constraints.linked)
        # Each column's minimum, maximum and standard deviation.
        self.low, self.high, self.scale = spread(self.codes)

        first_answers = predictions[:n_rechecked]
        second_answers = self._ask_again(take_rows(X, indices[:n_rechecked]), first_answers)
        report_unstable(second_answers != first_answers)
        self.n_queries += len(second_answers)
        if is_real_only:
            self.budget = self.n_queries  # nothing is left for made-up rows
        self.is_stable = bool(np.all(second_answers == first_answers))

    def _ask(self, X: Table) -> np.ndarray:
        return ask_labels(self.model, self.schema.as_given(X))

    def _sample(self, data: TrainingSet, budget: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of a random sample of the rows, and the model's labels.

        While some class is rare, or there is only one, further blocks of rows are labelled,
        within the `budget` of queries. Of those, only rows outside the common classes are
        kept.
        """
        order = np.random.default_rng(self.seed).permutation(count_rows(data.X))
        order = order[: int(min(_MAX_LABELLED, budget))]
        block_size = min(_MAX_ROWS, _MAX_CELLS // data.X.shape[1])
        indices = order[:block_size]
        labels = data.replies(self.model, indices)
        self.n_queries = len(indices)
        for start in range(block_size, len(order), block_size):
            class_sizes = pd.Series(labels).value_counts()
            has_enough = len(class_sizes) > 1 and class_sizes.min() >= _RARE
            if has_enough or len(class_sizes) > MAX_CLASSES:  # too many are refused later
                break
            block = order[start : start + block_size]
            block_labels = data.replies(self.model, block)
            self.n_queries += len(block)
            common_classes = class_sizes.index[class_sizes >= _RARE]
            is_rare = ~pd.Series(block_labels).isin(common_classes)
            indices = np.concatenate([indices, block[is_rare]])
            labels = join_labels([labels, block_labels[is_rare]])
        return indices, labels

    def _ask_again(self, X: Table, labels: np.ndarray) -> np.ndarray:
        """Return the model's labels for rows that it has given these `labels` before.

        A DataFrame loses its index, as made-up rows do. If the labels then differ, two more
        calls tell a random model from one that reads the index, which is refused.
        """
        if not isinstance(X, pd.DataFrame):
            return self._ask(X)
        without_index = self._ask(X.reset_index(drop=True))
        if np.any(without_index != labels):
            self.n_queries += 2 * len(X)
            # It reads the index if it repeats both answers: without the index, and with it.
            is_repeated = np.array_equal(without_index, self._ask(X.reset_index(drop=True)))
            if is_repeated and np.array_equal(labels, self._ask(X)):
                raise ValueError(
                    "The model's labels depend on the index of X, which made-up rows do "
                    "not have. Make it a column with X.reset_index(), have the model read "
                    "that, and list it in the explainer's immutable."
                )
        return without_index

    @property
    def true_codes(self) -> np.ndarray:
        """The codes with the protected values, from which to make rows for the model."""
        codes = self.codes.copy()
        if self.schema.protected_names:
            codes[:, self.schema.protected] = self.protected_codes
        return codes

    def class_position(self, label: Label) -> int:
        """Return the position of a user's `target` in `classes`."""
        classes = self.classes.tolist()
        if label not in classes:
            raise ValueError(
                f"target={label!r} is not a label that the model gave to a reference "
                f"row. Choose one of {classes}."
            )
        return int(classes.index(label))

    def for_reasons(self, lock: np.ndarray, classes: np.ndarray | None) -> "Reference":
        """Return a copy for finding the changes that are shown to people.

        The columns at the positions `lock` stay as they are, the others take only values
        that are fit to show, and a change must lead to one of the `classes`.
        """
        other = copy.copy(self)
        other.valid_classes = classes
        other.domain = self.domain.for_reasons(self.schema, self.codes, lock)
        return other


def report_unstable(unstable: np.ndarray) -> None:
    """Warn if the model gave some row two different labels."""
    if unstable.any():
        warn(
            f"The model gave different labels for the same row, for {unstable.sum()} of "
            f"{len(unstable)} rows. Scores are then not repeatable, and the guarantees "
            "may not hold. If the model is random, fix its seed. If it was retrained, "
            "which check_model() shows, fit again."
        )


def label_positions(
    predictions: np.ndarray, about: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """Return each prediction's class position, and the classes as they first appear.

    One class, or too many, is refused. `about` is added to the message on one class.
    """
    labels, classes = pd.factorize(predictions)
    classes = classes.astype(predictions.dtype)
    if len(classes) < 2:
        raise OneClassError(
            f"The model predicts one class, {classes.tolist()[0]!r}, on every "
            f"reference row{about}, so there is no counterfactual "
            "to find. Pass rows on which its labels differ, or check the model's "
            "threshold and sample_weight."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The model gave {len(classes)} different labels, and the limit is "
            f"{MAX_CLASSES}. If it gives a score that you cut into decisions, wrap it "
            "as ScoreModel(model, cutoffs). For a quantity, use SelectiveRegressor."
        )
    return labels, classes
