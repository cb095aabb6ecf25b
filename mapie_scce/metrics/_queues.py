"""Which way of picking rows for review catches the most errors?"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils import check_consistent_length, check_random_state

from .._calibration._bounds import interval
from .._utils._checks import check_scores, check_share
from .._utils._labels import check_same_order, find_errors, plain_label, read_labels
from .._utils._types import Label, Seed

_RANDOM = "random"
_RISK = 0.05
_N_RESAMPLES = 500


@dataclass(frozen=True, eq=False, repr=False)
class QueueComparison:
    """What `compare_queues` returns."""

    table: pd.DataFrame
    _conclusion: str

    def __repr__(self) -> str:
        caught = self.table.pivot(index="queue", columns="review_rate", values="caught")
        caught = caught.loc[self.table["queue"].unique()].rename_axis(None)
        caught.columns = [f"{100 * rate:g}%" for rate in caught.columns]
        return (
            f"{self._conclusion}\nErrors caught, by the share of rows reviewed:\n"
            f"{caught.to_string(float_format='{:.0%}'.format)}"
        )


def compare_queues(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    confidences: Mapping[Hashable, ArrayLike],
    *,
    review_rates: Sequence[float] = (0.05, 0.1, 0.15, 0.2, 0.3),
    label: Label = None,
    random_state: Seed = 0,
) -> QueueComparison:
    """Compare ways to pick rows for review, by the share of the errors that they catch.

    Each queue takes the rows with the lowest scores. Tied rows count as they would on
    average in a random order. Use rows that no confidence was fitted on.

    Parameters
    ----------
    y_true : array-like
        The true label of every row. Gaps are refused.
    y_pred : array-like
        The model's predictions.
    confidences : dict
        From a queue's name to a score per row, which is higher where the model is surer.
    review_rates : list of floats in (0, 1), default=(0.05, 0.1, 0.15, 0.2, 0.3)
        The shares of the rows to send to review.
    label : label, default=None
        Count as errors only the rows with this true label that the model misses.
    random_state : int, RandomState or None, default=0
        Seeds the resampling behind the intervals.

    Returns
    -------
    comparison
        Its `table` has a row per `queue` and `review_rate`, and includes the queue
        "random". `caught` is the share of the errors that the queue holds, with the `low`
        and `high` end of a 95% interval. `error` is the share of errors among the rows
        left to answer. Printed, it says which queue is best on average over the rates, or
        that they cannot be told apart. Of equal queues, one is called best at most 5% of
        the time.

    See Also
    --------
    compare_models : Compares two models, and not two queues for one.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.metrics import compare_queues
    >>> margin = np.linspace(-1, 1, 1000)
    >>> queues = {"by margin": abs(margin)}
    >>> compare_queues(margin > 0.2, margin > 0, queues, review_rates=[0.1, 0.2])
    The queue 'by margin' is best: it catches more of the 100 errors than any other.
    Errors caught, by the share of rows reviewed:
               10%  20%
    by margin  50% 100%
    random     10%  20%
    """
    scores = _read_confidences(confidences, y_true, y_pred)
    rates = _read_rates(review_rates)
    is_error = _errors(y_true, y_pred, label)
    n_errors = int(is_error.sum())

    # One order for the rows, whichever they came in, so that the resamples are the same.
    order = np.lexsort([is_error, *scores])
    is_error = is_error[order]
    ranks = []
    for queue_scores in scores:
        # A row's rank is the position of its score among the distinct ones, lowest first.
        _, queue_ranks = np.unique(queue_scores[order], return_inverse=True)
        ranks.append(queue_ranks)
    ranks.append(np.zeros(len(order), dtype=int))  # the random queue, where all rows tie
    caught = _share_caught(ranks, is_error, weights=np.ones(len(order)), rates=rates)
    rng = check_random_state(random_state)
    # The Bayesian bootstrap: a resample gives each row a random weight. The shape is
    # (n_resamples, n_queues, n_rates).
    resamples = np.array(
        [
            _share_caught(ranks, is_error, rng.exponential(size=len(order)), rates)
            for _ in range(_N_RESAMPLES)
        ]
    )

    # Each end is the wider of two. The bootstrap's allows for chance in where a queue is
    # cut off, and the exact binomial one stays valid when there are few errors.
    exact_low, exact_high = interval(caught * n_errors, n_errors, 1 - _RISK)
    low = np.minimum(np.quantile(resamples, _RISK / 2, axis=0), exact_low)
    high = np.maximum(np.quantile(resamples, 1 - _RISK / 2, axis=0), exact_high)
    # The random queue, which is last, catches just the share that is reviewed.
    low[-1] = high[-1] = caught[-1] = rates
    names = [*confidences, _RANDOM]
    # The errors that a queue leaves, as a share of the rows that it leaves.
    remaining_error = is_error.mean() * (1 - caught) / (1 - rates)
    table = pd.DataFrame(
        {
            "queue": [name for name in names for _ in rates],
            "review_rate": np.tile(rates, len(names)),
            "caught": caught.ravel(),
            "low": low.ravel(),
            "high": high.ravel(),
            "error": remaining_error.ravel(),
        }
    )
    # The queues are judged by their means over the review rates.
    conclusion = _conclude(names, caught.mean(axis=1), resamples.mean(axis=2), n_errors)
    return QueueComparison(table, conclusion)


def _read_confidences(
    confidences: Mapping[Hashable, ArrayLike], y_true: ArrayLike, y_pred: ArrayLike
) -> list[np.ndarray]:
    """Check the user's `confidences`, and return an array of scores for each queue."""
    if not isinstance(confidences, Mapping) or not confidences or _RANDOM in confidences:
        raise ValueError(
            "confidences must be a dict of names and scores, such as "
            "{'ours': clf.score_samples(X)}. The name 'random' is taken."
        )
    named = {f"confidences[{name!r}]": values for name, values in confidences.items()}
    check_same_order(y_true=y_true, y_pred=y_pred, **named)
    scores = [check_scores(values, name) for name, values in named.items()]
    check_consistent_length(y_true, y_pred, *scores)
    return scores


def _read_rates(review_rates: Sequence[float]) -> np.ndarray:
    """Check the review rates, and return the distinct ones in ascending order."""
    for rate in np.ravel(review_rates).tolist() or [None]:  # so that an empty list fails
        check_share(rate, "Each of review_rates")
    return np.unique(review_rates)


def _errors(y_true: ArrayLike, y_pred: ArrayLike, label: Label) -> np.ndarray:
    """Mark the rows that a queue should catch: all errors, or those on one true `label`."""
    is_error = find_errors(y_true, y_pred)
    if label is not None:
        truth = read_labels(y_true).astype(object)
        labels = set(truth.tolist())
        if plain_label(label) not in labels:
            raise ValueError(
                f"label={label!r} is none of the true labels, {sorted(labels, key=str)}."
            )
        is_error &= truth == plain_label(label)
    if not is_error.any():
        raise ValueError(
            "The model makes no such error on these rows, so no queue can catch one. Pass "
            "more rows, and none that the model was trained on."
        )
    return is_error


def _share_caught(
    ranks: list[np.ndarray], is_error: np.ndarray, weights: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """Return the share of the errors in each queue, of shape (n_queues, n_rates).

    `ranks` has an array per queue, in which the rows with rank 0 are reviewed first. Those
    arrays, `is_error` and `weights` have shape (n_rows,). Tied rows share a rank. Where a
    rate ends within a tie, linear interpolation gives the mean over all their orders.
    """
    caught = []
    for queue_ranks in ranks:
        # Running totals of weight, from no rank reviewed to all of them.
        n_reviewed = np.append(0, np.bincount(queue_ranks, weights).cumsum())
        n_caught = np.append(0, np.bincount(queue_ranks, weights * is_error).cumsum())
        n_rows = n_reviewed[-1]
        n_errors = n_caught[-1]
        caught.append(np.interp(rates * n_rows, n_reviewed, n_caught) / n_errors)
    return np.array(caught)


def _conclude(
    names: list[Hashable], caught: np.ndarray, resamples: np.ndarray, n_errors: int
) -> str:
    """Return a sentence on which queue is best, or on which cannot be told apart.

    `caught` is each queue's share of the errors, of shape (n_queues,), and `resamples` has
    the same for each resample, as (n_resamples, n_queues). The random queue is last.

    The best queue is compared with each other one by a one-sided z-test. The differences
    are paired, since all queues are resampled on the same rows.
    """
    best = int(caught.argmax())
    margins = caught[best] - caught
    resampled_margins = resamples[:, [best]] - resamples
    # One error more or less is never evidence, even if all resamples agree. So the share
    # that one error makes up is joined to each standard error.
    standard_errors = np.hypot(resampled_margins.std(axis=0), 1 / n_errors)
    # Any queue could have come first, so the risk of a false finding is split among them.
    critical_z = stats.norm.isf(_RISK / len(names))
    is_beaten = margins > critical_z * standard_errors
    beats_random = is_beaten[-1]
    if names[best] == _RANDOM or not beats_random:
        return (
            f"The queues cannot be told apart on these {n_errors:,} errors: none is "
            "clearly better than a random one."
        )
    if is_beaten.sum() == len(names) - 1:
        return (
            f"The queue {names[best]!r} is best: it catches more of the {n_errors:,} "
            "errors than any other."
        )
    tied_names = ", ".join(repr(names[k]) for k in np.flatnonzero(~is_beaten))
    return f"The queues {tied_names} cannot be told apart on these {n_errors:,} errors."
