"""The assessor: all that is needed to turn rows into an `Assessment`, and no threshold.

- A *reply* is whatever the model returns for a row. It is *invalid* if it is no label,
  such as an error message. `forget_replies` takes such replies out of a remote model's
  cache, so that their rows are asked about again next time.
- The *reference rows* are those from which the confidence learns.
- A *scorer* is a fitted confidence behind the library's internal interface. Its
  *surrogate* is what it has learned of the model, and finds the reasons for decisions.
- A `Replay` holds a few rows of fit with the model's replies, to notice a changed model.
- A *made-up* row is a variant of a real one, which a search puts to the model.
- *Private* columns hold identifiers or free text. A replay may hold *stand-ins* for their
  values, so that those are not saved.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._calibration._assessment import NOVEL, Assessment
from .._calibration._calibration import Calibration
from .._calibration._queue import Decided
from .._imitation._protection import Protection
from .._imitation._reference import TrainingSet
from .._imitation._replay import ModelCheck, Replay
from .._reasons._surrogate import Request, Surrogate, explain_rows
from .._saving._parts import saved_as
from .._table._containers import column_values, count_rows, take_rows
from .._table._encoded import conform, for_model
from .._table._reading import read_table, unseen_categories, without_unseen
from .._table._schema import Schema
from .._utils._estimator import overrides
from .._utils._labels import check_same_order, sorted_labels
from .._utils._types import ColumnOrFunction, Label, Model, Table
from ..confidence._base import BaseConfidence, Scorer, as_scorer, fit_confidence
from ..explanation._explanations import Explanations
from ..models._query import (
    ask_labels,
    ask_probabilities,
    ask_unchecked,
    ask_values,
    declared_classes,
    find_never_true,
    invalid_labels,
    is_trained,
    never_true,
    without_labels,
)
from ..models._real_rows import made_up_rows, require_made_up_rows, takes_real_rows_only
from ..models._remote import forget_replies
from ._fingerprints import row_hashes, tiebreak, warn_if_seen
from ._fitting import fit_model
from ._novelty import Detector
from ._splitting import deal_folds, split_rows

# The share of the labelled rows that the model is not fitted on, so that a user's
# confidence can learn the model's errors from them.
_SHARE_FOR_CONFIDENCE = 0.4


@saved_as("assessor")
@dataclass(frozen=True, eq=False)
class Assessor:
    """A model, the schema of its table, a fitted confidence, and what else a rule reads.

    The confidence refers to this one model object, and to no copy of it.
    """

    model: Model
    schema: Schema
    confidence: BaseConfidence
    replay: Replay | None = None  # rows with which to check the model
    regresses: bool = False
    classes: np.ndarray | None = None  # any other reply is no label
    non_labels: tuple[Label, ...] = ()  # replies that fit saw, and took for errors
    # Hashes of the rows of fit, to notice them among calibration rows.
    fingerprints: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    # A search for reasons, fitted from the classifier's `explainer`.
    for_reasons: BaseConfidence | None = None
    protection: Protection = Protection()  # noqa: RUF009
    # Options that add to each row's assessment.
    seed: int = 0
    by: ColumnOrFunction = None
    break_ties: bool = False
    detector: Detector | None = None
    set_classes: np.ndarray | None = None  # add the distance to each of these
    adds_positive: bool = False  # add the probability of the second class

    @classmethod
    def fit(
        cls,
        estimator: Model,
        confidence: BaseConfidence,
        schema: Schema,
        X: Table,
        y: ArrayLike | None,
        rows: np.ndarray,
        seed: int,
        fit_params: Mapping[str, Any] | None = None,
        groups: np.ndarray | None = None,
        for_reasons: BaseConfidence | None = None,
    ) -> "Assessor":
        """Fit the model, unless it is trained, and the confidence, and return the assessor.

        `rows` are the indices in X to fit on. `y` and `groups`, each row's customer, cover
        all of X. `confidence` is fitted in place. So is `for_reasons`, a separate search
        for explanations, if there is one.
        """
        labels = None if y is None else np.asarray(y)
        X_for_model = schema.as_given(X)
        # Indices into X. By default the model and the confidence learn from the same rows.
        model_rows = rows
        reference_rows = rows
        folds = None

        def fit_on(indices: np.ndarray) -> Model:
            return fit_model(estimator, X_for_model, y, indices, fit_params)

        # A confidence that learns from the model's errors needs rows that are new to the
        # model, since its errors on its own training rows would say nothing.
        if confidence.requires_labels and not is_trained(estimator):
            has_label = pd.notna(np.asarray(y))
            model_rows = rows[has_label[rows]]
            customers = _take_if_given(groups, model_rows)
            # Only a built-in confidence takes folds, and only through its built-in `fit`.
            if confidence._learns_out_of_fold and not overrides(confidence, "fit"):
                if customers is None:  # then keep identical rows in one fold
                    customers = row_hashes(schema, take_rows(X, model_rows))
                held_out_masks = deal_folds(np.asarray(y)[model_rows], customers, seed)
                # Cross-fit. Each fold is a pair: a model, and the positions within `rows`
                # of the rows that were held out from it. As this is a generator, a model
                # is fitted only when the confidence comes to its fold.
                folds = (
                    (
                        fit_on(model_rows[~held_out]),
                        pd.Index(rows).get_indexer(model_rows[held_out]),
                    )
                    for held_out in held_out_masks
                )
            else:
                # This confidence cannot take folds, so divide the rows between the two.
                model_part, _ = split_rows(
                    len(model_rows), _SHARE_FOR_CONFIDENCE, seed, groups=customers
                )
                model_rows = model_rows[model_part]
                reference_rows = np.setdiff1d(rows, model_rows)
        model = fit_on(model_rows)

        X_reference = take_rows(X, reference_rows)
        data = TrainingSet(
            schema.of_rows(X_reference),
            X_reference,
            y=_take_if_given(labels, reference_rows),
            groups=_take_if_given(groups, reference_rows),
            folds=folds,
            asked=[],  # collects the model's replies, so that no row is asked about twice
        )
        if for_reasons:
            # Raise before any query if the user allows this model only real rows.
            require_made_up_rows(model, user="An explainer", remedy="Leave out explainer=.")
        fit_confidence(confidence, model, data)
        if for_reasons:
            fit_confidence(for_reasons, model, data)

        scorer = as_scorer(confidence, model, schema)
        classes = scorer._find_classes(data, labels)
        # A frequent reply that is never a true label, such as "error", is no class.
        non_labels = []
        if data.y is not None:
            replies_at_indices = functools.partial(data.replies, model)
            non_labels = find_never_true(model, classes, replies_at_indices, data.y)

        # For the replay, reuse rows that the confidence has had labelled, if it kept any.
        replay = scorer._surrogate.replay() or Replay.record(model, data, regresses=False)
        replay = replay.to_keep(model, data, regresses=False)  # in a form that may be saved
        if is_trained(estimator):
            # A user's trained model may be random, so note which replies vary on their own.
            replay = replay.with_noise(model)
        return cls(
            model,
            schema,
            confidence,
            replay=replay,
            classes=without_labels(classes, non_labels),
            non_labels=tuple(non_labels),
            for_reasons=for_reasons,
            seed=seed,
        )

    @cached_property
    def scorer(self) -> Scorer:
        return as_scorer(self.confidence, self.model, self.schema)

    @property
    def reason_finder(self) -> Surrogate:
        """The surrogate of the classifier's `explainer`, or else of its confidence."""
        return cast(Scorer, self.for_reasons or self.scorer)._surrogate

    def read(self, X: Table, owner: str, *, empty_allowed: bool = False) -> Table:
        """Check a user's table, and return it aligned with that of fit.

        The other methods take such rows. `owner` names the estimator in errors.
        """
        X = read_table(self.schema, X, owner, empty_allowed=empty_allowed)
        # A model that reads the integer codes of a `category` dtype has learned nothing
        # about the code of a new category, so it gets that value as missing.
        unseen = unseen_categories(self.schema, X)
        if unseen and self._reads_codes:
            return without_unseen(self.schema, X, unseen)
        return X

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's label, or a regressor's number, for each row."""
        ask = ask_values if self.regresses else ask_labels
        replies = ask(self.model, for_model(self.schema, X))
        forget_replies(self.model, replies[self.is_invalid(replies)].tolist())
        return replies

    def is_invalid(self, replies: np.ndarray) -> np.ndarray:
        """Say which replies are no label, or from a regressor no number."""
        if self.regresses:
            return ~np.isfinite(replies)
        return invalid_labels(self.model, replies, self.classes)

    def ask(self, method: str, X: Table) -> np.ndarray:
        """Return what another method of the model gives, such as `predict_proba`."""
        return ask_unchecked(self.model, method, for_model(self.schema, X))

    def assess(
        self,
        X: Table,
        *,
        stop_at: Calibration | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> Assessment:
        """Return all that a rule needs to know of these rows.

        With `stop_at`, a search may stop once it knows on which side of that calibration's
        threshold a row lies. That saves queries, but the scores are then not exact.
        """
        groups = self._given_groups(X)
        # `_map` cuts X and `groups` into chunks, assesses each, and joins the results.
        rows = self.scorer._map(
            self._assess_chunk, X, groups, stop_at=stop_at, n_jobs=n_jobs, verbose=verbose
        )
        forget_replies(self.model, rows.prediction[rows.is_invalid].tolist())
        return rows

    def assess_and_learn_classes(
        self, X: Table, y: np.ndarray | None, *, n_jobs: int | None, verbose: int
    ) -> tuple["Assessor", Assessment]:
        """Assess the first calibration rows, and add any new predictions to the classes.

        Return an assessor that knows those classes too, and the assessment. Nothing is
        added if the model names its own classes, or if `set_classes` has already fixed the
        columns of the label sets.
        """
        if declared_classes(self.model) is not None or self.set_classes is not None:
            return self, self.assess(X, n_jobs=n_jobs, verbose=verbose)
        # Without `classes`, a label that fit has not seen is not marked as invalid.
        lenient_assessor = replace(self, classes=None)
        rows = lenient_assessor.assess(X, n_jobs=n_jobs, verbose=verbose)

        # A frequent reply that is never a true label, such as "error", is no new class.
        never_true_replies = []
        if y is not None:
            replies_to_labelled = rows.prediction[pd.notna(y)]
            never_true_replies = never_true(self.model, replies_to_labelled, y)
        classes = np.asarray(self.classes)
        classes_at_fit = set(classes.tolist())
        non_labels = {*self.non_labels, *never_true_replies} - classes_at_fit

        distinct_replies = sorted_labels(rows.prediction[~rows.is_invalid])
        added_classes = without_labels(distinct_replies, non_labels | classes_at_fit)
        if len(added_classes):
            classes = sorted_labels(classes, added_classes)
        updated_assessor = replace(self, classes=classes)
        forget_replies(self.model, non_labels)
        rows = updated_assessor._mark_invalid(rows)
        if _is_prediction(self.by):
            # A reply that has only now proved to be no label must not name a group.
            # `without_replies` puts None in its place.
            rows = replace(rows, group=rows.without_replies().prediction)
        return updated_assessor, rows

    def score(self, X: Table, *, n_jobs: int | None = None, verbose: int = 0) -> np.ndarray:
        """Return the confidence of each row, and nothing else."""
        rows = self.scorer._map(self._score_chunk, X, n_jobs=n_jobs, verbose=verbose)
        forget_replies(self.model, rows.prediction[rows.is_invalid].tolist())
        return rows.confidence

    def recall(self, X: Table, predictions: np.ndarray, scores: np.ndarray) -> Assessment:
        """Assess rows whose predictions and confidences are known, with no query."""
        rows = Assessment(predictions, scores)
        rows = self._add_options(rows, X, self._given_groups(X))
        return rows.without_replies()  # with None in place of each invalid reply

    def accepts(self, calibration: Calibration, X: Table) -> np.ndarray:
        """Say which of one chunk of made-up rows would get an answer.

        It never warns, unlike `assess`: the search for a reason calls it, on rows that are
        not the user's.
        """
        with made_up_rows(self.model):  # raises if the model is allowed only real rows
            rows = self._assess_chunk(X, self._given_groups(X), stop_at=calibration)
        return calibration.passes(rows)

    def tiebreak(self, X: Table) -> np.ndarray:
        """Return a number in [0, 1) for each row, from its values and the seed."""
        return tiebreak(self.schema, X, self.seed)

    def explain(
        self,
        X: Table,
        decided: Decided,
        index: pd.Index,
        request: Request,
        calibration: Calibration,
        n_jobs: int | None = None,
    ) -> Explanations:
        """Return the reasons for the `decided` rows of X, whose IDs are `index`.

        `request` holds the user's options for `explain`.
        """
        if request.kind != "counterfactual":
            # The other kinds cannot work if the user allows this model only real rows.
            require_made_up_rows(
                self.model, user=f"kind={request.kind!r}", remedy="Leave out kind=."
            )
        # Add what the search needs: the labels that a change may lead to, a test of whether
        # a changed row gets an answer, and the confidence's own weights for the columns.
        request = request._replace(
            classes=np.asarray(self.classes).tolist(),
            accepts=functools.partial(self.accepts, calibration),
            own_factors=self.scorer._factors,
            n_jobs=n_jobs,
        )
        if self._groups_may_be_protected:
            # A row's threshold, or its p-value within its group, would reveal that group.
            # So show no threshold, and the p-value among all calibration rows.
            pooled_p_values = calibration.rows.ranks.p_values(decided.rows.ranks)
            decided = decided.with_columns(
                threshold=np.full(len(index), np.nan), p_value=pooled_p_values
            )
        novel_indices = np.flatnonzero(decided.columns["cause"] == NOVEL.name)
        unusual = {}  # from a novel row's position to its strangest columns and values
        if self.detector and len(novel_indices):
            X_novel = take_rows(X, novel_indices)
            values = self.detector.unusual_values(X_novel, request.names)
            unusual = dict(zip(novel_indices.tolist(), values, strict=True))
        return explain_rows(
            self.reason_finder,
            self.schema,
            X,
            decided,
            index,
            request,
            calibration_scores=calibration.rows.confidence,
            unusual=unusual,
        )

    def warn_if_seen(self, X: Table) -> str:
        """Warn if these rows were given to fit. Return that as a sentence, or else ""."""
        return warn_if_seen(self.schema, self.fingerprints, X)

    @cached_property
    def stored_rows(self) -> Replay | None:
        """Some rows of fit with the model's replies at that time, to ask about again.

        It is None if no rows were stored, or if they hold stand-ins and the user allows the
        model only real rows.
        """
        replay = self.replay or self.scorer._surrogate.replay()
        if not (replay and len(replay.answers)):
            return None
        if replay.has_stand_ins and takes_real_rows_only(self.model):
            return None
        return replay

    @property
    def can_be_rivalled(self) -> bool:
        """Whether a new learner could know all that the model does, from the table alone.

        It could not if the model reads an identifier, such as the path of an image. Where
        there are private columns, the stored rows must show that the model ignores them.
        """
        replay = self.stored_rows
        # `reads_private` says that the stand-ins changed some of the model's replies.
        ignores_private = replay is not None and not replay.reads_private
        return not self.schema.private_names or ignores_private

    def check_model(self, *, afresh: bool = True) -> ModelCheck | None:
        """Ask the model about the stored rows again. Return None if there are none.

        With `afresh`, no reply comes from a remote model's cache.
        """
        if self.stored_rows is None:
            return None
        return self.stored_rows.check(self.model, regresses=self.regresses, afresh=afresh)

    @cached_property
    def _reads_codes(self) -> bool:
        """Whether the model reads the codes of a `category` dtype, and not its values."""
        replay = self.stored_rows
        if replay is None or takes_real_rows_only(self.model):
            return False  # the test cannot run: it asks about altered stored rows
        return replay.reads_codes(self.model, regresses=self.regresses)

    def _score_chunk(self, X: Table) -> Assessment:
        return self._mark_invalid(self.scorer._assess(X))

    def _assess_chunk(
        self, X: Table, groups: np.ndarray | None, stop_at: Calibration | None
    ) -> Assessment:
        """Ask the confidence about one chunk of rows, and add what the rule reads.

        `groups` are those that `by` reads from X. With `stop_at`, the confidence is told
        that calibration's thresholds, so that it may cut its search short.
        """

        def thresholds(predictions: np.ndarray) -> np.ndarray:
            """Return each row's threshold, which can depend on its prediction."""
            assert stop_at is not None
            group_of_row = self._groups(groups, predictions)
            return stop_at.cutoffs(len(predictions), group_of_row).score

        if self.set_classes is None:
            rows = self.scorer._assess(X, thresholds if stop_at else None)
        else:  # a rule with label sets also needs the distance to each class
            rows = self.scorer._assess_by_class(X, self.set_classes)
        if self.adds_positive:
            probabilities = ask_probabilities(self.model, for_model(self.schema, X))
            rows = replace(rows, positive=_positive_probability(probabilities))
        return self._add_options(rows, X, groups)

    def _add_options(
        self, rows: Assessment, X: Table, groups: np.ndarray | None
    ) -> Assessment:
        """Return the assessment with the fields that need no query to the model.

        These are `invalid`, `group`, `tiebreak`, and the novelty detector's `normality`.
        """
        rows = self._mark_invalid(rows)
        # Each invalid reply becomes None here, so that no error message names a group.
        predictions = rows.without_replies().prediction
        return replace(
            rows,
            group=self._groups(groups, predictions),
            tiebreak=self.tiebreak(X) if self.break_ties else None,
            normality=self.detector.score(X) if self.detector else None,
        )

    def _mark_invalid(self, rows: Assessment) -> Assessment:
        """Mark the rows whose reply is no label, and cap their confidence at 0."""
        invalid = self.is_invalid(rows.prediction)
        confidence = np.where(invalid, np.minimum(rows.confidence, 0), rows.confidence)
        return replace(rows, invalid=invalid, confidence=confidence)

    def _given_groups(self, X: Table) -> np.ndarray | None:
        return read_groups(self.by, self.schema, X)

    @property
    def _groups_may_be_protected(self) -> bool:
        """Whether `by` is a protected column, or a function that may read one."""
        names = self.schema.protected_names
        return bool(names) and (callable(self.by) or self.by in names)

    def _groups(
        self, given: np.ndarray | None, predictions: np.ndarray
    ) -> np.ndarray | None:
        """Return each row's group, or None without `by`.

        `given` are the groups that were read from X. With `by="prediction"` there are none,
        and the predictions are the groups.
        """
        is_by_prediction = given is None and self.by is not None
        return predictions if is_by_prediction else given

    def __sizeof__(self) -> int:
        # Under joblib, Dask sends an argument to each worker once only if it looks large.
        return super().__sizeof__() + self.fingerprints.nbytes


def _take_if_given(values: np.ndarray | None, indices: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[indices]


def _positive_probability(probabilities: np.ndarray) -> np.ndarray:
    """Return the probability of the second of two classes."""
    if probabilities.shape[1] != 2:
        raise ValueError(
            f"PlugInRuleAUC needs a model of two classes, and this one has "
            f"{probabilities.shape[1]}. Use PlugInRule."
        )
    return probabilities[:, 1]


def check_by(by: ColumnOrFunction, schema: Schema) -> None:
    """Refuse a `by` that is not None, "prediction", a function or a column's name."""
    if not (by is None or callable(by) or _is_prediction(by)):
        if not isinstance(by, str | int | np.integer):
            raise TypeError(
                "by must be 'prediction', a column name or a function of X; got a "
                f"{type(by).__name__}. For groups kept outside X, pass a function "
                "that looks them up by X's index."
            )
        schema.position(by, parameter="by")  # raises if there is no such column


def read_groups(by: ColumnOrFunction, schema: Schema, X: Table) -> np.ndarray | None:
    """Return each row's group, from the column or the function `by`.

    Return None if `by` is None, or if it is "prediction", which X alone cannot tell.
    """
    if by is None or _is_prediction(by):
        return None
    if not callable(by):
        # The schema has its own order of columns. `places` maps that to the table's order.
        position_in_schema = schema.position(by, parameter="by")
        position_in_table = schema.places[position_in_schema]
        return column_values(X, int(position_in_table))
    # The function gets the rows as the user gave them at fit. So an array is turned back
    # into that table type, and a table of texts into a sequence.
    X_as_at_fit = conform(schema, X) if isinstance(X, np.ndarray) else schema.as_given(X)
    returned = by(X_as_at_fit)
    check_same_order(X=X, groups=returned)
    groups = np.array(returned, dtype=object)
    if groups.shape != (count_rows(X),):
        raise ValueError(
            f"by must return one group per row; it returned the shape {groups.shape} "
            f"for {count_rows(X)} rows."
        )
    return groups


def _is_prediction(by: ColumnOrFunction) -> bool:
    return isinstance(by, str) and by == "prediction"
