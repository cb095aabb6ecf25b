"""The one base of every rule. It fits, calibrates, decides and explains.

- A *rule* is a subclass, which says how the threshold on the confidence is set.
- An `Assessment`, usually named `rows`, holds each row's prediction and confidence.
- An *outcome* is a row's true label. A *verdict* is a reviewer's label, which may train a
  confidence but cannot measure an error. A ledger marks a `y` that holds verdicts.
- A *unit* is a set of rows that are not independent, such as those of one customer.
- A *flaw* is a sentence that says why the calibration rows bound no error, or "".
- A `Profile` records how each column's values are spread, for the monitor to compare with.
- A `Schema` records the columns and dtypes of the table at fit.

`_read` and `_fitted` are inherited. `_read` checks a user's table against the schema.
`_fitted` is the `Assessor`, and raises a `NotFittedError` before `fit`.
"""

import copy
import zlib
from dataclasses import replace
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_scalar, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._calibration._assessment import Assessment, Cutoff
from .._calibration._calibration import LEAST_GROUP_SIZE, Calibration, Promises
from .._calibration._queue import Decided, decide_rows, fill_queue, queue_length
from .._calibration._shifts import warn_if_selected, why_no_bound
from .._calibration._terms import Terms
from .._calibration._usefulness import warn_if_queue_is_random
from .._imitation._protection import Protection
from .._imitation._reference import TrainingSet
from .._reasons._surrogate import Request
from .._table._containers import as_table, count_rows, index_of, take_rows, text_form_of
from .._table._hashing import digest_table
from .._table._profile import Profile, profile_of
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._estimator import atomic, draw_seed
from .._utils._labels import (
    batch_name,
    check_batch,
    check_same_order,
    check_spelling,
    count_outcomes,
    find_errors,
    holds_verdicts,
    typed_like,
    without_verdicts,
)
from .._utils._types import (
    BatchName,
    ColumnNames,
    ColumnOrFunction,
    ColumnWords,
    Folds,
    Label,
    Table,
)
from ..confidence._base import BaseConfidence
from ..confidence._counterfactual import prepare_with_explainer
from ..confidence._default import or_default
from ..explainers._base import BaseExplainer
from ..explanation._explanations import Explanations, Triage
from ..explanation._facts import Origin
from ..models._black_box import BlackBox
from ..models._nested import innermost
from ..models._query import as_classifier, is_cached, is_trained
from ._assessor import Assessor, check_by
from ._fingerprints import fingerprint, warn_if_too_good, warn_of_copies
from ._fitting import check_y, note_columns, params_for_model
from ._novelty import fit_detector
from ._splitting import Split, check_cv, split_folds
from ._wrapper import ClassifierWrapper

_VERDICTS_FLAW = (
    "y holds reviewers' verdicts, and reviewers who follow the model would hide its "
    "errors. Calibrate on outcomes alone, as in ledger.to_frame()['outcome']. If your "
    "reviewers define the truth, pass trust_verdicts=True to training_data."
)

Classifier = TypeVar("Classifier", bound="BaseSelectiveClassifier")


class BaseSelectiveClassifier(ClassifierWrapper):
    """Once fitted, it holds an `Assessor` and a `Calibration`.

    The first turns rows into an `Assessment`, and the second decides them. A rule
    supplies `_cutoff`, and `_promises` if it makes any.
    """

    # A rule whose constructor lacks one of these does not offer it.
    cv: Folds = None
    by: ColumnOrFunction = None
    break_ties = False
    novelty: BaseEstimator | None = None
    explainer: BaseExplainer | None = None
    protected: ColumnNames = None

    # Under metadata routing, `fit` asks for `groups` by default, as splitters do.
    __metadata_request__fit: ClassVar = {"groups": True}
    # How many outcomes `fit` got. It is None in a classifier saved by an earlier release.
    _n_outcomes: int | None = None
    _needs_labels = False  # whether the rule sets its threshold by the true labels
    _bounds_error = False  # whether the calibration rows bound the error of the answers

    # What a rule supplies.

    def _cutoff(self, rows: Assessment) -> Cutoff:
        """Return the least (confidence, tiebreak) to accept, from one group's rows."""
        raise NotImplementedError("A rule supplies this, or its own _calibration_of.")

    def _calibration_of(self, rows: Assessment) -> Calibration:
        """Apply `_cutoff` to each group. A rule with no single cutoff replaces this."""
        return Calibration.from_rows(rows, self._cutoff, least_group_size=LEAST_GROUP_SIZE)

    def _promises(self, calibration: Calibration) -> Promises:
        """Return what the rule says of new rows."""
        return Promises()

    def _check_params(self) -> None:
        check_scalar(self.break_ties, "break_ties", (bool, np.bool_))

    # Fitting.

    @atomic
    def fit(
        self: Classifier,
        X: Table,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Classifier:
        """Set calibration rows aside, fit on the rest, and calibrate.

        Parameters
        ----------
        X : array, pandas or polars DataFrame
            The raw table, as the model takes it.
        y : array-like, default=None
            The true labels. A trained model needs none, unless the rule or the
            confidence does. Some may be None or NaN, unless the rule sets its threshold by
            them.
        groups : array-like, default=None
            Rows that belong together, such as those of one customer, stay on one side of
            every split. The coverage then holds for new groups, and only approximately.
            A search may keep `groups` from us, so prefer `calibration_split`, which
            overrules it. Without either, rows with the same index stay together, if it has
            at least 30 values and none has over 5% of the rows. Any other repeated index
            gets a warning.
        **fit_params
            Passed to the model's `fit`. Those with a value per row are sliced.

        Returns
        -------
        self

        Notes
        -----
        The model always gets the table type, column order and dtypes of `fit`. Convert
        pyarrow, Dask and narwhals tables first. Polars in gives polars out, and anything
        else gives pandas.

        - Later tables are matched by column name. A dtype is widened only where it cannot
          hold a value, and a column that was float32 is rounded to that.
        - X and y are paired by position. If they have the same index in different orders,
          the call is refused.
        - A value that a file has retyped is restored if it has one reading, such as 1 for
          the code "01". A value that cannot be read, such as the date "01/12/2024", gets an
          error that names the column. Free text is passed on as it is.
        - Unseen categories are appended to a `category` dtype. A model that reads the codes
          of categories gets them as missing.
        - Whole numbers stay whole in made-up rows. To have integer codes treated as
          categories, give them a `category` dtype. Changed values are exact to a
          microsecond, or to 15 digits.
        - A time counts as earlier or later. If the model reads its hour or weekday, `fit`
          warns.
        - A text column with over 20 values, and more than one per five rows, is taken for
          identifiers or free text. No search changes it, unless `bounds` or `linked` names
          it. `fit` warns if the model depends on it.
        - A sparse table works with `SoftmaxResponse`, and its queue shows no values.

        The confidence keeps up to 8,000 reference rows, fewer above 250 columns, and more
        of a rare class. It makes up 16 rows for each, from 3,000 to 21,600 in all.

        A `protected` column's other forms, such as its one-hot flags, are protected with
        it. `by` may still name one, and the queue then shows no threshold.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> len(clf.fit(X).calibration_scores_)
        25
        """
        self._check_params()
        as_classifier(self.estimator)  # refuses what is no model
        text_form = text_form_of(X)  # if X is a sequence of texts, the model gets one too
        X = as_table(X)
        check_same_order(X=X, y=y, groups=groups, **fit_params)

        # The labels take three forms. `labels` is y as an array, `outcomes` is that array
        # with None for each row that y marks as a verdict, and `model_y` is for the model.
        needs_y = self.__sklearn_tags__().target_tags.required
        labels = self._check_y(X, y, needed=needs_y)
        will_calibrate = self.calibration_size != 0 or self.cv is not None
        has_verdicts = will_calibrate and self._check_verdicts(y)
        outcomes = without_verdicts(labels, y)
        self._n_outcomes = count_outcomes(outcomes, y)
        model_y = typed_like(labels, y)  # a Series stays one: the model may read its index

        fit_params = params_for_model(self, fit_params, groups)
        # A rerun can reuse a remote model's cached replies only if it asks about the same
        # rows, so such a model gets a fixed seed by default.
        needs_fixed_seed = self.random_state is None and is_cached(self.estimator)
        seed = draw_seed(0 if needs_fixed_seed else self.random_state)
        self.__dict__.pop("_calibration", None)  # that of an earlier fit
        splitter = Split.of(self.calibration_split, X, model_y, text_form, groups)
        check_cv(self.cv, self.estimator, splitter)
        units = splitter.units

        # Each split is a pair: the indices to fit on, and the indices to calibrate on.
        if self.cv is None:
            splits = [splitter.rows(count_rows(X), self.calibration_size, seed)]
        else:
            # After the folds comes a fit on all rows, which is the one that is kept.
            final_split = np.arange(count_rows(X)), np.arange(0)
            splits = [*split_folds(self.cv, X, labels, units, seed), final_split]
        held_out = np.concatenate([testing for _, testing in splits])
        held_out_truth = None if outcomes is None else outcomes[held_out]
        self._refuse_missing_labels(held_out_truth)

        # Find the protected columns. A column that an explainer's constraints link to one
        # may be another form of it, and is then protected too.
        constraints = [
            part._constraints
            for part in self.get_params().values()
            if isinstance(part, BaseExplainer)
        ]
        final_training, _ = splits[-1]
        protection = Protection.of(self.protected, X, final_training, constraints)

        assessments = []
        for training, testing in splits:
            # Only the model may read the protected columns and the column of the units.
            hidden = {*protection.names, *splitter.hidden}
            schema = Schema(take_rows(X, training), hidden, text_form)
            self._fit_assessor(
                schema, X, model_y, training, seed, fit_params, units, protection
            )
            if len(testing):
                truth = None if labels is None else labels[testing]
                assessments.append(
                    self._assess_calibration_rows(take_rows(X, testing), truth)
                )
        if not assessments:  # calibration_size=0, so the user will call `calibrate`
            return self

        held_out_units = None if units is None else units[held_out]
        rows = replace(Assessment.join(assessments), unit=held_out_units)
        rows = self._with_labels(rows, held_out_truth)
        # Copied rows are a flaw, unless the user has said which rows belong together.
        # `warn_of_copies` both warns of that flaw and returns it.
        are_units_given = groups is not None or self.calibration_split not in (None, "last")
        flaw = "" if are_units_given else warn_of_copies(schema, X, labels)
        if has_verdicts:
            rows = rows.without_truth()
            flaw = _VERDICTS_FLAW
        self._calibrate_on(rows, profile_of(schema, X), flaw)
        warn_if_queue_is_random(self._calibration)

        # A model that came trained may have seen these rows, and then does far better on
        # them than a new learner. That comparison is unfair if the model reads identifiers
        # or free text, which tell a learner nothing. `can_be_rivalled` rules that out.
        is_comparison_fair = self._assessor.can_be_rivalled
        if is_comparison_fair and is_trained(self.estimator):
            warn_if_too_good(schema, X, labels, rows)
        return self

    @atomic
    def calibrate(self: Classifier, X: Table, y: ArrayLike | None = None) -> Classifier:
        """Set the threshold from these rows only. They must be new to `fit`.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf = clf.set_params(calibration_size=0).fit(X[::2])
        >>> len(clf.calibrate(X[1::2]).calibration_scores_)
        50
        """
        assessor = self._fitted  # raises a NotFittedError before `fit`
        schema = assessor.schema
        X = self._read(X)
        has_verdicts = self._check_verdicts(y)
        # Nothing is split here. `calibration_split` only says which rows form a unit.
        units = Split.of(self.calibration_split, X, y, schema.text_form).units
        labels = self._check_y(X, y, needed=self._needs_labels)
        self._refuse_missing_labels(labels)

        rows = self._assess_calibration_rows(X, labels)
        rows = self._with_labels(rows, labels)
        if has_verdicts:
            rows = rows.without_truth()  # verdicts cannot measure an error
        rows = replace(rows, unit=units)

        # To notice rows that are no random sample, such as a review queue, they are
        # compared with the earlier calibration, or else with predictions stored at fit.
        stored_rows = assessor.stored_rows
        predictions_at_fit = None if stored_rows is None else stored_rows.answers
        earlier_calibration = getattr(self, "_calibration", None)
        # Each `warn_` function warns of one flaw and also returns it, or else returns "".
        # All of them run, so that the user hears of every flaw. Only the first is stored.
        flaws = [
            _VERDICTS_FLAW if has_verdicts else "",
            assessor.warn_if_seen(X),
            warn_of_copies(schema, X, labels),
            warn_if_selected(rows, earlier_calibration, predictions_at_fit),
        ]
        first_flaw = next((flaw for flaw in flaws if flaw), "")
        self._calibrate_on(rows, profile_of(schema, X), first_flaw)

        # A model that came trained may have seen these rows, and then does far better on
        # them than a new learner. That comparison is unfair if the model reads identifiers
        # or free text, which tell a learner nothing. `can_be_rivalled` rules that out.
        is_comparison_fair = assessor.can_be_rivalled
        if is_comparison_fair and is_trained(self.estimator) and not first_flaw:
            warn_if_too_good(schema, X, labels, rows)
        return self

    def _fit_assessor(
        self,
        schema: Schema,
        X: Table,
        y: ArrayLike | None,
        training: np.ndarray,
        seed: int,
        fit_params: dict[str, Any],
        units: np.ndarray | None,
        protection: Protection,
    ) -> None:
        """Fit the model, the confidence and the novelty detector: all but the threshold.

        `training` holds the indices in X to fit on, and `schema` describes those rows.
        `units` numbers the unit of each row of X.
        """
        check_by(self.by, schema)
        data = TrainingSet(schema, take_rows(X, training))
        confidence = or_default(self._confidence, schema, self.estimator)
        # Both results are unfitted copies, which `Assessor.fit` fits in place.
        # `for_reasons` is a separate search for explanations, or None if the confidence
        # serves for those too.
        self.confidence_, for_reasons = prepare_with_explainer(
            confidence, self.explainer, data, seed
        )
        if protection.names:
            _warn_if_unprotected(self.confidence_)
        assessor = Assessor.fit(
            self.estimator,
            self.confidence_,
            schema,
            X,
            y,
            rows=training,
            seed=seed,
            fit_params=fit_params,
            groups=units,
            for_reasons=for_reasons,
        )
        self.classes_ = np.asarray(assessor.classes)
        self._assessor = replace(
            assessor,
            fingerprints=fingerprint(schema, data.X),
            protection=protection,
            by=self.by,
            break_ties=self.break_ties,
            detector=fit_detector(self.novelty, schema, data.X, seed),
            **self._assessor_options(),
        )
        note_columns(self, schema)  # sets `n_features_in_` and `feature_names_in_`

    def _assessor_options(self) -> dict[str, Any]:
        """Return further fields of the `Assessor` that this rule needs, by name."""
        return {}

    def _assess_calibration_rows(self, X: Table, y: np.ndarray | None) -> Assessment:
        """Assess calibration rows. Before the first calibration, also extend `classes_`.

        A model that names no classes may give these rows a label that it never gave in
        training. Once there is a calibration, such a label counts as invalid instead.
        """
        if hasattr(self, "_calibration"):  # the classes are settled
            return self._assess(X)
        self._assessor, rows = self._assessor.assess_and_learn_classes(
            X, y, n_jobs=self.n_jobs, verbose=self.verbose
        )
        self.classes_ = np.asarray(self._assessor.classes)
        return rows

    def _calibrate_on(
        self, rows: Assessment, profile: Profile | None, flaw: str = ""
    ) -> None:
        """Set the calibration from assessed rows. With a `flaw`, they bound no error."""
        # The calibration keeps its rows. So blank the model's replies that are no label,
        # such as error messages, which may quote a row's values.
        rows = rows.without_replies()
        calibration = self._calibration_of(rows)
        accepted = calibration.passes(rows)
        # One more flaw: the rows that have a true label may be no fair sample of all.
        flaw = flaw or why_no_bound(rows, accepted)

        # These facts go into `digest_`, so that two calibrations with the same scores
        # still differ if their rules, predictions or numbers of errors do.
        n_group_cutoffs = len(calibration.own_cutoffs)
        n_answers = int(accepted.sum())
        n_wrong = None if rows.wrong is None else int(rows.wrong.sum())
        predictions_as_text = ascii(rows.prediction.tolist())
        facts = [
            type(self).__name__,
            n_group_cutoffs,
            n_answers,
            n_wrong,
            rows.n_unlabelled,
            bool(flaw),
            zlib.crc32(predictions_as_text.encode()),
        ]
        self._calibration = replace(
            calibration,
            stated=self._promises(calibration),
            variant=ascii(facts),
            flaw=flaw,
            bounds_error=self._bounds_error,
            profile=profile,
        )

    def _calibrated_on(
        self: Classifier, rows: Assessment, profile: Profile | None
    ) -> Classifier:
        """Return a copy whose rule is applied to other assessed rows."""
        if self._needs_labels and rows.truth is None:
            raise ValueError(
                f"{type(self).__name__} sets its threshold by true labels, which the "
                "monitor does not keep. Call calibrate(X, y) on a random sample of recent "
                "rows."
            )
        other = copy.copy(self)
        other._calibrate_on(rows, profile)
        return other

    def _note_model(self, other_model: str) -> None:
        """Record whether `with_model` has attached a model that differs from that of fit.

        `other_model` is a digest of the predictions that differ, or "" for the same model.
        While it is not "", the calibration gives no error bound.
        """
        if hasattr(self, "_calibration"):
            self._calibration = replace(self._calibration, other_model=other_model)

    def _check_y(self, X: Table, y: ArrayLike | None, *, needed: bool) -> Any:
        """Return y as a checked array in which labels may be missing, or None for no y."""
        return check_y(self, X, y, needed=needed, gaps=True)

    def _check_verdicts(self, y: ArrayLike | None) -> bool:
        """Say whether y holds verdicts. Refuse them if the threshold would rest on them."""
        if holds_verdicts(y) and self._needs_labels:
            raise ValueError(
                f"{type(self).__name__} sets its threshold by true labels, but "
                f"{_VERDICTS_FLAW}"
            )
        return holds_verdicts(y)

    def _refuse_missing_labels(self, y: np.ndarray | None) -> None:
        """Raise if a calibration row has no true label, and the rule needs them all."""
        if self._needs_labels and y is not None and (n_unknown := pd.isna(y).sum()):
            raise ValueError(
                f"{type(self).__name__} sets its threshold by true labels, and y is NaN or "
                f"None for {n_unknown:,} of the {len(y):,} calibration rows. The known "
                "ones are rarely a fair sample. Use ConformalSelectiveClassifier, which "
                "needs none. Or fit with calibration_size=0, and calibrate on a random "
                "sample that is old enough to have every outcome."
            )

    def _with_labels(self, rows: Assessment, y: np.ndarray | None) -> Assessment:
        """Add the rows' true labels, if there are any."""
        if y is None or pd.isna(y).all():
            return rows
        check_spelling(y, self.classes_)  # refuses "Good" where the class is "good"
        return rows.with_truth(y)

    # Deciding.

    def decide(self, X: Table) -> Table:
        """Return one row of decision per row of X.

        Returns
        -------
        DataFrame
            polars for polars input, else pandas with the index of X. The columns are
            `prediction`, `accepted`, `confidence`, `threshold`, `p_value` (of the
            confidence among the calibration rows), `counterfactual_found` (by the
            confidence's own search, or in `triage` and `explain` for the reason) and
            `cause`: "" if accepted, else "ambiguous", "novel", "invalid_label" or one that
            the confidence names. A confidence may add columns of its own.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> new = pd.DataFrame({"age": [50, 90]})
        >>> clf.fit(X).decide(new)[["prediction", "accepted"]]
           prediction  accepted
        0       False     False
        1        True      True
        """
        calibration = self._calibrated
        X = self._read(X, empty_allowed=True)
        return decide_rows(calibration, self._assess(X)).to_table(X)

    def triage(
        self,
        X: Table,
        *,
        capacity: float | None = None,
        spot_checks: float = 0,
        names: ColumnWords = None,
        lock: ColumnNames = None,
        batch: BatchName | None = None,
    ) -> Triage:
        """Decide every row, and explain only those that go to a person.

        Parameters
        ----------
        X : table
            The batch.
        capacity : int or float, default=None
            The exact length of the queue, spot checks included, if there are that many
            rows. A float is a share of the batch, rounded to the nearest row. Rows that
            got no valid label are all queued, even beyond it, with a warning.
            Novel rows come first, then the least confident; with `by`, the least
            confident within each group. That is a count and no conformal guarantee, and
            a row's fate then depends on its batch. By default the threshold decides.
        spot_checks : int or float, default=0
            How many random answered rows to add to the queue. They stay accepted, and
            their outcomes are a fair sample of the error. A float is each answer's chance
            of being drawn, so that small batches get their share. The decisions then have
            the column `check_chance`.
        names, lock
            As for `explain`.
        batch : str, date or timestamp, default=None
            The batch's name. It becomes the column `batch`, by which the page, the monitor
            and the ledger know these rows.

        Returns
        -------
        Triage
            Its `decisions` for all rows, and the `queue`. The decisions have the columns
            of `decide`. A row that is queued only to fill `capacity` has that as its cause.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> tonight = clf.fit(X).triage(X, capacity=5, spot_checks=2, batch="2027-03-03")
        >>> tonight.queue.to_frame()["spot_check"].tolist()
        [False, False, False, True, True]
        """
        calibration = self._calibrated
        X_as_given = X
        X = self._read(X, empty_allowed=True)
        length = queue_length(capacity, spot_checks, count_rows(X))
        # The options for the explanations, checked before the model is asked anything.
        request = Request("counterfactual", names, lock).checked(self._assessor.schema)
        if batch is not None:
            check_batch(batch)
            # A rerun gets the thresholds of its first run, even if the monitor has moved
            # them since.
            calibration = calibration.for_batch(batch_name(batch))

        decided = decide_rows(calibration, self._assess(X))
        tiebreak = self._assessor.tiebreak(X)  # orders the rows of equal confidence
        decided, queue_indices = fill_queue(
            calibration, decided, tiebreak, length, spot_checks
        )
        if batch is not None:
            dtype = getattr(batch, "dtype", object)  # a numpy date keeps its dtype
            decided = decided.with_columns(batch=np.full(count_rows(X), batch, dtype))

        X_queued = take_rows(X, queue_indices)
        queued_decisions = decided.take(queue_indices)
        queued_ids = index_of(X)[queue_indices]
        queue = self._explain(X_queued, queued_decisions, queued_ids, request)
        # From this, a ledger learns which classifier and which table made the queue.
        table_digest = None if batch is None else digest_table(X_as_given)
        queue._origin = Origin(self._terms, table_digest)

        # The explanation's search may find a counterfactual where the confidence's found
        # none, so the queued rows take this column from the queue.
        has_counterfactual = decided.columns["counterfactual_found"].copy()
        has_counterfactual[queue_indices] = queue._decisions["counterfactual_found"]
        decided = decided.with_columns(counterfactual_found=has_counterfactual)
        return Triage(decided.to_table(X), queue)

    def explain(
        self,
        X: Table,
        kind: str = "counterfactual",
        *,
        names: ColumnWords = None,
        lock: ColumnNames = None,
    ) -> Explanations:
        """Return the reason for each decision, on accepted and rejected rows alike.

        Parameters
        ----------
        X : table
            The rows to explain.
        kind : {"counterfactual", "acceptance", "semifactual"}, default="counterfactual"
            The change to show: a small one that gets another label; for a rejected
            row, the nearest that gets an answer; or a large one that still gets none.
        names : dict, default=None
            The words that people use for columns, in the text, the figure and the page.
        lock : list of column names, default=None
            Columns that the change leaves alone. It changes no decision.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf.fit(X).explain(X[50:51]).changes[["feature", "value", "counterfactual"]]
          feature value counterfactual
        0     age    50             51
        """
        calibration = self._calibrated
        X = self._read(X, empty_allowed=True)
        # Refuse bad options before the model is asked anything.
        supported_kinds = self._assessor.reason_finder.kinds
        request = Request(kind, names, lock).checked(self._assessor.schema, supported_kinds)
        decided = decide_rows(calibration, self._assess(X))
        return self._explain(X, decided, index_of(X), request)

    def accept(self, X: Table) -> np.ndarray:
        """Return which rows get an answer: as `decide`, with fewer model queries.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf.fit(X).accept(pd.DataFrame({"age": [50, 90]})).tolist()
        [False, True]
        """
        _, accepted = self._accept(X)
        return accepted

    def predict_or_abstain(self, X: Table, label: Label = None) -> np.ndarray:
        """Return the model's labels, with `label` on rejected rows, as objects.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> new = pd.DataFrame({"age": [50, 90]})
        >>> clf.fit(X).predict_or_abstain(new, "review").tolist()
        ['review', True]
        """
        check_is_fitted(self, "_assessor")
        _refuse_real_class(label, self.classes_)
        predictions, accepted = self._accept(X)
        # The check above spares the queries. This one covers any answer outside `classes_`.
        _refuse_real_class(label, predictions[accepted])
        answers = predictions.astype(object)
        answers[~accepted] = label
        return answers

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's confidence; higher is surer.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> near, far = clf.fit(X).score_samples(pd.DataFrame({"age": [50, 90]}))
        >>> bool(near < far)
        True
        """
        X = self._read(X, empty_allowed=True)
        if not count_rows(X):
            return np.zeros(0)
        return self._assessor.score(X, n_jobs=self.n_jobs, verbose=self.verbose)

    def score(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the classification quality, which abstaining alone does not raise.

        It is the share of rows that are either answered and right, or rejected and wrong.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf.fit(X).score(pd.DataFrame({"age": [50, 90]}), [True, True])
        1.0
        """
        check_same_order(X=X, y=y, sample_weight=sample_weight)
        predictions, accepted = self._accept(X)
        is_wrong = find_errors(y, predictions)
        is_well_decided = is_wrong != accepted  # right and answered, or wrong and rejected
        return float(np.average(is_well_decided, weights=cast(Any, sample_weight)))

    def _assess(self, X: Table, stop_at: Calibration | None = None) -> Assessment:
        """Return the assessment of rows that `_read` has checked.

        With `stop_at`, a search may stop once it knows on which side of that calibration's
        threshold a row lies. That saves queries, but the scores are then not exact.
        """
        if not count_rows(X):
            # An empty assessment with the usual fields and dtypes, without a query.
            return self._calibrated.rows.take(np.arange(0))
        return self._assessor.assess(
            X, stop_at=stop_at, n_jobs=self.n_jobs, verbose=self.verbose
        )

    def _accept(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions, and which get an answer."""
        calibration = self._calibrated
        X = self._read(X, empty_allowed=True)
        # Only the side of the threshold matters here, so the searches may stop early.
        rows = self._assess(X, stop_at=calibration)
        calibration.warn_of_unseen_groups(rows)
        return rows.prediction, calibration.passes(rows)

    def _explain(
        self, X: Table, decided: Decided, index: pd.Index, request: Request
    ) -> Explanations:
        """Return the reasons for the `decided` rows of X, whose IDs are `index`."""
        return self._assessor.explain(
            X, decided, index, request, self._calibration, self.n_jobs
        )

    # What has been fitted, and what scikit-learn asks.

    @property
    def threshold_(self) -> float:
        """The least confidence that is accepted."""
        return self._calibrated.threshold

    @property
    def digest_(self) -> str:
        """The name by which a ledger knows this classifier. A new fit changes it."""
        return self._calibrated.digest

    @property
    def group_thresholds_(self) -> dict[Any, float]:
        """With `by`, the threshold of each group. These are used instead."""
        if self._calibrated.rows.group is None:
            raise AttributeError("group_thresholds_ exists only with by=.")
        return self._calibrated.group_thresholds

    @property
    def calibration_scores_(self) -> np.ndarray:
        """The confidences of the calibration rows."""
        return self._calibrated.rows.confidence

    @property
    def proxies_(self) -> pd.DataFrame:
        """The columns that give a protected one away: `protected`, `column` and `strength`.

        The strength is Theil's U, from 0 to 1. Those from 0.1 are listed. Each group of 30
        rows or more is also set against the rest, and the largest strength counts. Rows
        where the protected column is missing are left out. Free text counts by its words.
        """
        proxies = self._fitted.protection.proxies
        return pd.DataFrame(proxies, columns=["protected", "column", "strength"])

    @property
    def _calibrated(self) -> Calibration:
        """The calibration, or a `NotFittedError`."""
        check_is_fitted(self, "_assessor")
        if not hasattr(self, "_calibration"):
            raise NotFittedError(
                f"This {type(self).__name__} was fitted with calibration_size=0, so it has "
                "no threshold yet. Call calibrate on rows that fit has not seen."
            )
        return self._calibration

    @property
    def _known_outcomes(self) -> int:
        """How many outcomes `fit` got.

        A classifier saved by an earlier release did not count them. The number is then
        estimated from the share of its calibration rows that have a true label.
        """
        if self._n_outcomes is not None:
            return self._n_outcomes
        rows = self._calibrated.rows
        if rows.wrong is None:
            return 0
        n_training_rows = len(self._fitted.fingerprints)  # there is one hash for each
        labelled_share = 1 - rows.n_unlabelled / len(rows)
        return round((len(rows) + n_training_rows) * labelled_share)

    @property
    def _terms(self) -> Terms:
        """A summary of this classifier and its promises, as plain data.

        With it, a ledger, a monitor or an audit judges batches without the classifier.
        """
        calibration = self._calibrated
        # To name the user's own model, look inside Pipelines, searches and our wrappers,
        # and go from a bound method, such as `model.predict`, to its object.
        model = innermost(self.estimator)
        while isinstance(model, BlackBox):
            model = innermost(model.model)
        model = innermost(getattr(model, "__self__", model))
        # A function goes by its own name, and an object by that of its class. A model that
        # `with_model(None)` has detached is None.
        name = "" if model is None else getattr(model, "__name__", type(model).__name__)

        # Only of our own confidences do we know that they read no protected column.
        protected = self._fitted.protection.names
        unread_columns = []
        if _reads_no_protected_column(self.confidence_):
            unread_columns = sorted(map(str, protected))
        by_in_words = "a function" if callable(self.by) else str(self.by)
        return Terms.of(
            calibration,
            self.classes_,
            rule=f"{type(self).__name__}, with {type(self.confidence_).__name__}",
            model=name,
            unread=unread_columns,
            by="" if self.by is None else by_in_words,
        )

    @property
    def _confidence(self) -> BaseConfidence | None:
        """The `confidence` parameter. The plug-in rules lack it, and override this."""
        return self.confidence

    @property
    def _learns_from_labels(self) -> bool:
        """Whether the confidence needs true labels. The default one, None, does not."""
        return getattr(self._confidence, "requires_labels", False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = (
            self._needs_labels or self._learns_from_labels or not is_trained(self.estimator)
        )
        # A sparse table works if no option needs a dense one, and both the confidence and
        # the model take it.
        dense_only_options = self.novelty, self.explainer, self.protected
        needs_dense = any(option is not None for option in dense_only_options)
        tags.input_tags.sparse = not needs_dense and all(
            hasattr(part, "__sklearn_tags__") and get_tags(part).input_tags.sparse
            for part in (self._confidence, self.estimator)
        )
        return tags


def _refuse_real_class(label: Label, classes: np.ndarray) -> None:
    """Refuse a marker of abstention that is also a class."""
    if label in set(classes.tolist()):
        raise ValueError(
            f"label={label!r} is one of the model's classes, so abstentions could not "
            "be told from answers. Choose another, such as None or 'review'."
        )


def _warn_if_unprotected(confidence: BaseConfidence) -> None:
    """Warn of a user's own confidence that cannot be told which columns are protected."""
    # A confidence may hold other confidences among its parameters.
    for part in confidence, *confidence.get_params().values():
        if isinstance(part, BaseConfidence) and not has_fit_parameter(part, "protected"):
            warn(
                f"{type(part).__name__} gets the protected columns like any others, and so "
                "does whatever it fits. Give its fit the parameter protected=None, to be "
                "told their names, and pass that on to any confidence or explainer inside."
            )


def _reads_no_protected_column(confidence: BaseConfidence | None) -> bool:
    """Say whether the confidence is known to read no protected column.

    That is so if it is of one of this library's classes, and so is any `base` confidence
    that it builds on. Nothing is known of a user's class.
    """
    is_ours = type(confidence).__module__.startswith("mapie_scce.")
    base = getattr(confidence, "base", None)
    return is_ours and (base is None or _reads_no_protected_column(base))
