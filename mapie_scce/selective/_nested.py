"""Decisions from inside a Pipeline or a search, and from behind a bare `predict`.

`unwrap_estimator` returns the selective classifier inside the wrappers, and X after the
Pipelines' transformers. It raises if that classifier lacks the given `method`.
"""

import copy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from .._saving._saved import Saved
from .._table._containers import as_table, take_rows, with_column, with_index
from .._utils._types import BatchName, ColumnNames, ColumnWords, Model, Table
from ..explanation._explanations import Triage
from ..models._nested import unwrap_estimator


def decide(estimator: Model, X: Table) -> Table:
    """Call `decide` on the selective classifier inside a fitted Pipeline or search.

    Parameters
    ----------
    estimator : estimator
        A selective classifier, or Pipelines and searches around one.
    X : table
        The rows, as the outermost estimator takes them.

    Returns
    -------
    DataFrame
        The decisions, with the index of X.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> pipeline = make_pipeline(ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0))
    >>> ms.decide(pipeline.fit(X), [[0.0, 1.0], [2.0, 1.0]])["accepted"].tolist()
    [False, True]
    """
    selective, transformed = unwrap_estimator(estimator, X)
    return with_index(selective.decide(transformed), given=X)


def explain(
    estimator: Model,
    X: Table,
    kind: str = "counterfactual",
    *,
    names: ColumnWords = None,
    lock: ColumnNames = None,
) -> Any:
    """Call `explain` on the selective classifier inside a fitted Pipeline or search.

    Reasons are in the columns that the selective classifier gets.

    Parameters
    ----------
    estimator : estimator
        A selective classifier, or Pipelines and searches around one.
    X : table
        The rows, as the outermost estimator takes them.
    kind : {"counterfactual", "acceptance", "semifactual"}, default="counterfactual"
        As in the classifier's own `explain`.
    names : dict, default=None
        The words that people use for columns.
    lock : list of column names, default=None
        Columns that the change leaves alone.

    Returns
    -------
    Explanations
        One per row, with the index of X.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> pipeline = make_pipeline(ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0))
    >>> ms.explain(pipeline.fit(X), [[-0.01, 1.0]])[0].counterfactual_label
    True
    """
    selective, transformed = unwrap_estimator(estimator, X, method="explain")
    explanations = selective.explain(transformed, kind, names=names, lock=lock)
    # A transformer may have dropped the index, so give explanation i the ID of row i of X.
    return explanations._reindexed(X, positions=np.arange(len(explanations)))


def triage(
    estimator: Model,
    X: Table,
    *,
    capacity: float | None = None,
    spot_checks: float = 0,
    names: ColumnWords = None,
    lock: ColumnNames = None,
    batch: BatchName | None = None,
) -> Triage:
    """Call `triage` on the selective classifier inside a fitted Pipeline or search.

    Reasons are in the columns that the selective classifier gets.

    Parameters
    ----------
    estimator : estimator
        A selective classifier, or Pipelines and searches around one.
    X : table
        The batch, as the outermost estimator takes it.
    capacity : int or float, default=None
        The length of the queue, as a number of rows or a share of the batch. By default
        the threshold decides.
    spot_checks : int or float, default=0
        How many random answered rows to add to the queue, or each answer's chance of that.
    names : dict, default=None
        The words that people use for columns.
    lock : list of column names, default=None
        Columns that the change leaves alone.
    batch : str, date or timestamp, default=None
        The batch's name.

    Returns
    -------
    Triage
        The decisions and the queue, with the index of X.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> pipeline = make_pipeline(ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0))
    >>> len(ms.triage(pipeline.fit(X), X, capacity=10).queue)
    10
    """
    selective, transformed = unwrap_estimator(estimator, X, method="triage")
    options = {
        "capacity": capacity,
        "spot_checks": spot_checks,
        "names": names,
        "lock": lock,
        "batch": batch,
    }
    if transformed is X:
        return selective.triage(X, **options)
    # With a default index, the IDs of the queued rows are their positions in X. From those
    # the queue gets the index of X back.
    if isinstance(transformed, pd.DataFrame):
        transformed = transformed.reset_index(drop=True)
    result = selective.triage(transformed, **options)
    positions_in_X = np.array(result.queue._ids, dtype=int)
    queue = result.queue._reindexed(X, positions_in_X)
    # `_origin.table` is a digest by which a ledger checks the rows that it is given. Drop
    # it, since the ledger may be given either the raw or the transformed rows.
    queue._origin = queue._origin._replace(table=None)
    return Triage(with_index(result.decisions, given=X), queue)


class Decider(Saved, BaseEstimator):
    """A fitted estimator whose `predict` returns the table of `decide`.

    Model servers and registries call only `predict`, which on a selective classifier
    gives a label for every row, rejected or not. JSON has no infinity or NaN, so here the
    first becomes the largest float, and the second None.

    Parameters
    ----------
    clf : selective classifier or regressor
        Fitted, or a fitted Pipeline or search around one. It is never fitted again.
    reasons : bool, default=False
        Add a `reason` column, which is empty for accepted rows. Each rejected row is then
        scored once more, and searched.

    See Also
    --------
    decide : The same table, as a function.

    Notes
    -----
    With MLflow's skops format, pass `skops_trusted_types`, as
    `skops.io.get_untrusted_types` lists them. skops cannot hold a torch module of your own.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from mapie_scce import Decider, PlugInRule
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = PlugInRule(GaussianNB(), random_state=0).fit(X, y)
    >>> Decider(clf).predict(X[:2])[["prediction", "accepted"]]
       prediction  accepted
    0           0      True
    1           0      True
    """

    def __init__(self, clf: Model, *, reasons: bool = False) -> None:
        self.clf = clf
        self.reasons = reasons

    def fit(self, X: Table = None, y: ArrayLike | None = None) -> "Decider":
        """Do nothing: the classifier is already fitted.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ms.Decider(clf.fit(X)).fit(X).predict(X).shape
        (100, 7)
        """
        return self

    def predict(self, X: Table) -> Table:
        """Return one row of decision per row of X.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> new = pd.DataFrame({"age": [50, 90]})
        >>> ms.Decider(clf.fit(X)).predict(new)["accepted"].tolist()
        [False, True]
        """
        decisions = _with_json_numbers(decide(self.clf, X))
        if not self.reasons:
            return decisions
        rejected = np.flatnonzero(~np.asarray(decisions["accepted"]))
        texts = np.full(len(decisions), "", dtype=object)
        if len(rejected):
            X_rejected = take_rows(as_table(X), rejected)
            explanations = explain(self.clf, X_rejected)
            texts[rejected] = [explanation.text for explanation in explanations]
        return with_column(decisions, "reason", texts)

    def __sklearn_clone__(self) -> "Decider":
        # The usual clone would reset the classifier, and `fit` does not train it again.
        return copy.copy(self)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.no_validation = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _with_json_numbers(decisions: Table) -> Table:
    """Return the decisions with only such numbers as JSON can hold.

    An infinity becomes the largest float of its sign, and NaN becomes None.
    """
    for name in decisions.columns:
        values = np.asarray(decisions[name])
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            finite: Any = np.nan_to_num(values)
            if np.isnan(values).any():
                finite = np.where(np.isnan(values), np.array(None), finite)
            decisions = with_column(decisions, name, finite)
    return decisions
