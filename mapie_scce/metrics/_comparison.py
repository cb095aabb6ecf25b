"""Is a new model better than the old one? Only the rows where they differ can tell."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special
from sklearn.utils import check_consistent_length, check_random_state

from .._calibration._bounds import interval
from .._evidence._counts import RIGHT, UNKNOWN, outcomes_of
from .._utils._labels import as_series, check_same_order, check_spelling, read_labels
from .._utils._types import Seed

# Labels for the first rows of `to_label` count as a random sample only if there are this
# many. Fewer could have been picked in another way, and be the first rows by chance.
_LEAST_SAMPLE = 10
_PRIOR = 4  # of Beta(4, 4), which suits some tens of labels


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare_models` returns."""

    differ: float
    transitions: pd.DataFrame
    to_label: pd.Index
    difference: float
    low: float
    high: float
    _n_labelled: int

    def __repr__(self) -> str:
        if not self.differ:
            return "The models agree on every row, so their errors on these rows are equal."
        lead = (
            f"The models differ on {len(self.to_label):,} rows ({self.differ:.1%}), and "
            f"{self._n_labelled:,} of those have an outcome. The new model changes the "
            "error by"
        )
        ends = f"{100 * self.low:+.1f} to {100 * self.high:+.1f}"
        finding = "that does not show which is better"
        if self.high < 0 or self.low > 0:
            finding = f"the new model is {'better' if self.high < 0 else 'worse'}"
        if np.isnan(self.difference):  # the labelled rows are no random sample
            return (
                f"{lead} {ends} points, whatever the other outcomes are: {finding}. For an "
                f"estimate, give the outcomes of the first {_LEAST_SAMPLE} or more rows of "
                "to_label, and no others."
            )
        points = f"{100 * self.difference:+.1f} points"
        return f"{lead} {points} ({ends}, with 95% confidence): {finding}."


def compare_models(
    old: ArrayLike,
    new: ArrayLike,
    y_true: ArrayLike | None = None,
    *,
    random_state: Seed = 0,
) -> Comparison:
    """Say how much more often a new model errs than the old one, from few labels.

    Their errors can differ only on the rows where their predictions do. Call it once to
    learn which those are, label as many from the start of `to_label` as you can afford,
    and call it again. You may look after every label: the intervals hold all at once.

    Parameters
    ----------
    old, new : array-like of shape (n_rows,)
        The two models' predictions for the same rows.
    y_true : array-like, default=None
        The true labels, with None or NaN where unknown. A Series may hold only some of the
        rows, by their index.
    random_state : int, RandomState or None, default=0
        Seeds the order of `to_label`. Keep it between the calls.

    Returns
    -------
    comparison
        It prints as a sentence. `differ` is the share of rows with two predictions, and
        `transitions` counts the rows by old and new one. `to_label` is the index of the
        rows that differ, in random order: that of a Series among the inputs, or else their
        positions. `difference` is the new error less the old, and `low` and `high` are its
        95% interval, if the labelled ones are a first part of `to_label`. Any other labels,
        such as a review queue's, are no random sample: `difference` is then NaN, and its
        ends allow for any label on the other rows.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from mapie_scce.metrics import compare_models
    >>> x = pd.Series(np.random.default_rng(0).normal(size=5000))
    >>> truth, old, new = x > 0, x > 0.2, x > -0.05
    >>> first = compare_models(old, new).to_label[:100]
    >>> result = compare_models(old, new, truth[first])
    >>> round(result.differ, 1), result.high < 0
    (0.1, True)
    """
    old, new, y_true = map(as_series, (old, new, y_true))
    check_same_order(old=old, new=new, y_true=y_true)
    check_consistent_length(old, new)
    old_labels = read_labels(old).astype(object)
    new_labels = read_labels(new).astype(object)
    n_rows = len(old_labels)
    if not n_rows:
        raise ValueError("There are no predictions to compare. Pass at least one row.")
    full_series = [
        v for v in (old, new, y_true) if isinstance(v, pd.Series) and len(v) == n_rows
    ]
    index = full_series[0].index if full_series else pd.RangeIndex(n_rows)
    # `outcomes_of` gives RIGHT where its two labels are equal, and UNKNOWN where the first
    # is missing.
    are_equal = outcomes_of(old_labels, new_labels) == RIGHT
    are_both_missing = pd.isna(old_labels) & pd.isna(new_labels)
    agree = are_equal | are_both_missing
    differing = check_random_state(random_state).permutation(np.flatnonzero(~agree))
    truth = _read_truth(y_true, index)
    check_spelling(truth, pd.unique(np.append(old_labels, new_labels)))
    old_outcomes = outcomes_of(truth, old_labels)[differing]
    new_outcomes = outcomes_of(truth, new_labels)[differing]
    is_known = old_outcomes != UNKNOWN
    old_is_right = old_outcomes[is_known] == RIGHT
    new_is_right = new_outcomes[is_known] == RIGHT
    # For each labelled row: 1 if only the new model is wrong, -1 if only the old, else 0.
    losses = old_is_right.astype(int) - new_is_right
    n_labelled = len(losses)
    # `differing` is shuffled, so labels for an unbroken start of it are a random sample.
    is_random_sample = is_known[:n_labelled].all() and n_labelled >= _LEAST_SAMPLE
    if n_labelled and (is_random_sample or is_known.all()):
        difference, low, high = _estimate(losses, len(differing), n_rows)
    else:
        # No estimate, only certain bounds: each unlabelled row could add -1 or 1.
        n_unlabelled = np.sum(~is_known)
        difference = np.nan if len(differing) else 0.0
        low = float((losses.sum() - n_unlabelled) / n_rows)
        high = float((losses.sum() + n_unlabelled) / n_rows)
    pairs = pd.DataFrame({"old": old_labels, "new": new_labels}).value_counts(dropna=False)
    transitions = pairs.unstack(fill_value=0)
    return Comparison(
        differ=len(differing) / n_rows,
        transitions=transitions,
        to_label=index[differing],
        difference=difference,
        low=low,
        high=high,
        _n_labelled=n_labelled,
    )


def _read_truth(y_true: ArrayLike | None, index: pd.Index) -> np.ndarray:
    """Return a true label for each entry of `index`, with None or NaN where unknown."""
    if y_true is None:
        return np.full(len(index), None)
    if isinstance(y_true, pd.Series) and len(y_true) < len(index):
        if not (index.is_unique and y_true.index.isin(index).all()):
            raise ValueError(
                "y_true has some of the rows, and its index does not say which. Index it "
                "as to_label is, or pass a label or None for every row."
            )
        y_true = y_true.astype(object).reindex(index)
    check_consistent_length(index, y_true)
    return read_labels(y_true)


def _estimate(
    losses: np.ndarray, n_differing: int, n_rows: int
) -> tuple[float, float, float]:
    """Return the new model's error less the old one's, and the ends of its 95% interval.

    `losses` has an entry per sampled row on which the models differ: 1 if only the new
    model is wrong, -1 if only the old one is, and 0 if both are. The difference is the
    share of rows that differ, times the mean loss. Each of these two has an interval, and
    their margins are joined as standard errors are, by the root of the summed squares.
    """
    share = n_differing / n_rows
    mean_loss = losses.mean()
    # Map the losses from [-1, 1] to [0, 1], bound that share, and map its ends back. A row
    # on which both are wrong counts half each way, which only widens the interval.
    n_new_is_worse = (losses + 1).sum() / 2
    mean_loss_ends = 2 * _anytime_interval(n_new_is_worse, len(losses)) - 1
    share_ends = np.array(interval(n_differing, n_rows, confidence_level=0.95))
    # How far each interval alone would move the difference, as (down, up). A negative mean
    # loss swaps the ends of the share's interval, hence the sort.
    margins_from_loss = share * (mean_loss_ends - mean_loss)
    margins_from_share = np.sort(mean_loss * (share_ends - share))
    margin_below, margin_above = np.hypot(margins_from_loss, margins_from_share)
    difference = share * mean_loss
    low = difference - margin_below
    high = difference + margin_above
    return float(difference), float(low), float(high)


def _anytime_interval(count: float, total: int, risk: float = 0.05) -> np.ndarray:
    """Return the two ends of an interval for the share `count / total`.

    Unlike an ordinary interval, it stays valid if the user looks after every new label and
    stops at will. It keeps each share p whose likelihood is at least `risk` times the mean
    likelihood under a Beta prior. At the true p, the mean likelihood over that of p is a
    martingale, so the chance that it ever passes 1 / risk is at most `risk` (Robbins,
    1970).
    """
    rest = total - count
    # The likelihood of p is p^count * (1 - p)^rest. Its mean under the prior Beta(a, a) is
    # B(count + a, rest + a) / B(a, a), where B is the beta function.
    log_posterior_beta = special.betaln(count + _PRIOR, rest + _PRIOR)
    log_mean_likelihood = log_posterior_beta - special.betaln(_PRIOR, _PRIOR)

    def excess(p: float) -> float:
        """Return a number that is positive inside the interval, and zero at its ends."""
        log_likelihood = special.xlogy(count, p) + special.xlog1py(rest, -p)
        return log_likelihood - log_mean_likelihood - np.log(risk)

    # One end lies on each side of the observed share. The searches stop just short of 0
    # and 1, where the log likelihood is minus infinity.
    low = optimize.brentq(excess, 1e-300, count / total) if count else 0.0
    high = optimize.brentq(excess, count / total, 1 - 1e-16) if rest else 1.0
    return np.array([low, high])
