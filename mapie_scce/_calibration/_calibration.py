"""A rule applied to calibration rows, and their cutoffs. It knows no model.

- A row's *rank* is the pair (confidence, tiebreak), and a *cutoff* is the least rank that
  is accepted. A *threshold* is the confidence of a cutoff.
- An *answer* is an accepted row, and the *coverage* is the share of such rows.
- The *risk* is the probability that a bound fails: one minus its confidence level.
- A row's *normality* is its score from a novelty detector. Below a limit it is *novel*.
- A calibration is *adapted* once the monitor has moved its cutoffs to follow recent rows.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from .._saving._parts import saved_as
from .._table._profile import Profile
from .._utils._checks import check_share, warn
from ._assessment import ACCEPT_ALL, REJECT_ALL, Assessment, Cutoff, Ranks, members
from ._bounds import bound_with_ties, inverse_design_effect, upper_bound

_TOLERATED_OVERSHOOT = 0.01
_REMEMBERED = 100  # batches, whose adapted cutoffs are kept for a rerun
# The fields of a calibration that adapting changes.
_ADAPTED = (
    *("threshold", "fallback", "own_cutoffs", "small_groups", "pools", "least_normality"),
    *("stated", "is_adapted"),
)

LEAST_GROUP_SIZE = 30  # rows, for a group to get a threshold of its own


def exact(share: Any, name: str = "coverage") -> Fraction:
    """Return a share as it was typed: 0.55 is 11/20, not the float next to it."""
    check_share(share, name, one_allowed=True)
    return Fraction(str(share))


def rows_needed(coverage: Fraction) -> int:
    """Return the fewest calibration rows with which the conformal rule can reject."""
    return 0 if coverage == 1 else math.ceil(coverage / (1 - coverage))


def percentile_cutoff(ranks: Ranks, coverage: Fraction) -> Cutoff:
    """Return the rank that a share `coverage` of the calibration rows reach."""
    return _kth_largest(ranks, math.ceil(coverage * len(ranks)))


def conformal_cutoff(ranks: Ranks, coverage: Fraction) -> Cutoff:
    """Return the `ceil(coverage * (n + 1))`-th largest rank, or else accept all.

    This is split conformal prediction (Vovk, Gammerman and Shafer, 2005). A new row is
    equally likely to take each of the n + 1 places among the calibration rows, so it
    reaches this one with a chance of at least `coverage`.
    """
    k = math.ceil(coverage * (len(ranks) + 1))
    if k <= len(ranks):
        return _kth_largest(ranks, k)
    if coverage < 1:
        warn(
            f"Every row is accepted: a coverage of {float(coverage):g} needs at least "
            f"{rows_needed(coverage)} calibration rows, and there are {len(ranks)}. "
            "Calibrate on more rows, or lower the coverage."
        )
    return ACCEPT_ALL


def gamma_cutoff(ranks: Ranks, coverage: Fraction) -> Cutoff:
    """Return the quantile of a fitted Gamma, and warn if it misses the coverage.

    A Gamma has no mass at 0 or at infinity. So it is fitted to the other scores, and the
    zeros count as rejected already.
    """
    scores = ranks.score
    n = len(ranks)
    if np.any(scores < 0):
        raise ValueError(
            f"A Gamma cannot fit negative scores, such as {scores.min():g}. "
            "Use the percentile or the conformal rule."
        )
    if coverage == 1:
        return Cutoff(0.0)
    body = scores[(scores > 0) & (scores < np.inf)]  # the scores that a Gamma can fit
    to_reject = (1 - coverage) * n - int(np.sum(scores == 0))  # how many of `body`
    if not 0 < to_reject < len(body) or np.ptp(body) <= 1e-6 * body.max():
        return percentile_cutoff(ranks, coverage)  # the quantile lies on a point mass
    # Fit on scores scaled to at most 1. The floor keeps one from underflowing to 0.
    unit = body.max()
    shape, _, scale = stats.gamma.fit(np.maximum(body / unit, 1e-300), floc=0)
    cutoff = unit * stats.gamma.ppf(float(to_reject / len(body)), shape, scale=scale)
    achieved = np.mean(scores >= cutoff)
    target = float(coverage)
    if abs(achieved - target) > sampling_error(target, n):
        warn(
            f"The Gamma fits the scores badly: it accepts {achieved:.1%} of the "
            f"calibration rows at a target coverage of {target:.1%}. Use the percentile "
            "or the conformal rule."
        )
    return Cutoff(float(cutoff))


def sampling_error(share: float, n: int) -> float:
    """Return how far a share measured on n rows may stray by chance.

    That is 2.5 standard errors, and one row more because a count is a whole number.
    """
    return 2.5 * math.sqrt(share * (1 - share) / n) + 1 / n


def _kth_largest(ranks: Ranks, k: int) -> Cutoff:
    """Return the k-th largest rank, as a cutoff that should accept k of the rows.

    Warn if it accepts fewer, because rows with no valid label never pass, or many more,
    because rows are tied with it.
    """
    cutoff = ranks.at(ranks.order()[-k])
    n = len(ranks)
    accepted = int(np.sum(ranks.at_least(cutoff)))
    if ranks.n_invalid > n - k:
        warn(
            f"The model gave no valid label for {ranks.n_invalid:,} of {n:,} calibration "
            f"rows that share a threshold. So it sends about {ranks.n_invalid / n:.0%} to "
            f"review, and not {1 - k / n:.0%}. Mend the model's prompt, its classes= or "
            "its parse=."
        )
    elif accepted - k > _TOLERATED_OVERSHOOT * n:
        # A tiebreak is a hash of the row's values, and is 0 unless ties are being broken.
        remedy = (
            "The tied rows are duplicates, which always share a decision."
            if cutoff.tiebreak
            else "Pass break_ties=True to the classifier to split them."
        )
        warn(
            f"Ties at the threshold raise the coverage of the calibration rows from "
            f"{k / n:.1%} to {accepted / n:.1%}. {remedy}"
        )
    return cutoff


def certified_cutoff(rows: Assessment, max_error: float, risk: float) -> Cutoff:
    """Return the lowest cutoff whose error bound is at most `max_error`."""
    cutoffs, bounds = bound_errors(rows, risk)
    valid = bounds <= max_error
    if np.any(valid):
        return cutoffs.take(valid).at(0)
    warn(
        f"Every row is rejected: no threshold certifies max_error={max_error:g}. "
        f"The smallest error that {len(rows)} calibration rows certify "
        f"is {np.ceil(bounds.min() * 1e4) / 1e4:g}. Raise max_error, or calibrate on "
        "more rows."
    )
    return REJECT_ALL


def bound_errors(rows: Assessment, risk: float) -> tuple[Ranks, np.ndarray]:
    """Return a grid of cutoffs, ascending, and error bounds that hold for all at once.

    This is Learn-then-Test (Angelopoulos and others, 2021) with Bonferroni's correction:
    each cutoff gets an exact binomial bound at an equal share of the risk. Each lies just
    above a calibration rank, so that the rows which pass it are a fair sample even with
    ties.
    """
    ranks = rows.ranks
    n = len(rows)
    order = ranks.order()
    # The grid is at evenly spaced ranks. It depends on no label.
    n_cutoffs = int(np.clip(n // 100, 10, 100))
    grid = ranks.take(order[np.arange(1, n_cutoffs) * n // n_cutoffs])
    # Step just above each rank: in the score, or in the tiebreak if ties are broken.
    if rows.tiebreak is None:
        grid = grid.take(grid.score < np.inf)  # no score lies above infinity
        scores = np.nextafter(grid.score, np.inf)
        tiebreaks = grid.tiebreak
    else:
        scores = grid.score
        tiebreaks = np.nextafter(grid.tiebreak, 1)
    cutoffs = Ranks.of(
        np.append(ACCEPT_ALL.score, scores), np.append(ACCEPT_ALL.tiebreak, tiebreaks)
    )

    # Count the answers and their errors at each cutoff. The first accepts every row.
    n_rejected = np.append(0, ranks.count_up_to(grid))
    errors_below = np.append(0, np.cumsum(np.asarray(rows.wrong)[order]))
    errors = errors_below[-1] - errors_below[n_rejected]
    # What a row is worth as evidence: less than 1 if a customer's rows err together.
    worth = np.ones(len(errors))
    if rows.unit is not None:
        wrong = np.asarray(rows.wrong)
        for k, start in enumerate(n_rejected):
            worth[k] = inverse_design_effect(wrong[order[start:]], rows.unit[order[start:]])
    return cutoffs, upper_bound(worth * errors, worth * (n - n_rejected), risk / n_cutoffs)


@saved_as("promises")
class Promises(NamedTuple):
    """What a rule says of new rows. What it does not say is None."""

    review_rate: float | None = None  # at most
    is_guaranteed: bool = False  # or else that rate is only an aim
    by_group: bool = False  # whether it holds within each group too
    error: float | None = None  # at most, among the answers
    error_level: float = 0.95  # the confidence in that
    is_certified: bool = False  # or else it is a bound from the calibration rows
    wrong_answers: float | None = None  # at most, among all rows
    # Certified caps, as pairs of a label and a share.
    errors: Any = ()  # among the answers with that prediction
    missed: Any = ()  # of the rows with that true label: answered otherwise


@saved_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """Decides assessed rows, by group where they have groups."""

    rows: Assessment
    threshold: float = np.nan  # of all rows together
    fallback: Cutoff = ACCEPT_ALL  # for rows whose group has no cutoff of its own
    own_cutoffs: tuple[tuple[Any, Cutoff], ...] = ()  # pairs of a group and its cutoff
    small_groups: tuple[Any, ...] = ()  # known groups that may have no cutoff of their own
    pools: bool = True  # whether `fallback` is the cutoff of all rows together
    least_normality: float = -np.inf  # a row below this is rejected as novel
    stated: Promises = Promises()  # noqa: RUF009
    bounds_error: bool = False  # whether the cutoffs ignore the labels, as a bound needs
    # Any of these three voids the bound. They come and go independently.
    flaw: str = ""  # of the rows, in words
    other_model: str = ""  # a digest of its answers, if they differ from those of fit
    is_adapted: bool = False
    profile: Profile | None = None  # of the columns of the rows, unless they were sparse
    variant: str = ""  # what tells it from other calibrations on the same scores
    # Once adapted: pairs of a recent batch's name and the `_ADAPTED` fields that decided
    # it. The first pair has the name "", and holds the fields from before any adapting.
    earlier: tuple[tuple[str, dict[str, Any]], ...] = ()

    @classmethod
    def from_rows(
        cls,
        rows: Assessment,
        find_cutoff: Callable[[Assessment], Cutoff],
        *,
        least_group_size: int = 1,
        pools: bool = True,
        novelty_rate: Fraction | None = None,
    ) -> "Calibration":
        """Return the calibration that `find_cutoff` gives, on all rows and on each group.

        A group with fewer than `least_group_size` rows gets no cutoff of its own, and nor
        does one that first appears later. With `pools`, such groups use the cutoff of all
        rows together, and otherwise they are accepted whole. `novelty_rate` is the share of
        ordinary rows that may be rejected as novel.
        """
        overall = find_cutoff(rows)
        groups = {} if rows.group is None else dict(members(rows.group))
        small = [
            group for group, indices in groups.items() if len(indices) < least_group_size
        ]
        calibration = cls(
            rows,
            threshold=overall.score,
            fallback=overall if pools or not groups else ACCEPT_ALL,
            own_cutoffs=tuple(
                (group, find_cutoff(rows.take(groups[group])))
                for group in groups
                if group not in small
            ),
            small_groups=tuple(small),
            pools=pools,
            least_normality=_least_normality(rows.normality, novelty_rate),
        )
        if small:
            warn(
                f"The groups {small[:10]} have fewer than the {least_group_size} "
                f"calibration rows that a threshold needs. {_fate(calibration)}"
            )
        _warn_if_failures_pass(calibration)
        return calibration

    @classmethod
    def conformal(cls, rows: Assessment, coverage: Fraction) -> "Calibration":
        """Apply the split-conformal rule."""
        return cls.from_rows(
            rows, lambda group_rows: conformal_cutoff(group_rows.ranks, coverage)
        )

    @property
    def group_thresholds(self) -> dict[Any, float]:
        """The threshold of each known group: its own, or else that of `fallback`."""
        thresholds = {group: cutoff.score for group, cutoff in self.own_cutoffs}
        small = [group for group in self.small_groups if group not in thresholds]
        return thresholds | dict.fromkeys(small, self.fallback.score)

    @property
    def void(self) -> str:
        """Why the rows do not bound the error, or "" if they do."""
        if self.is_adapted:
            return (
                "the monitor has moved the threshold. Measure the error with spot checks."
            )
        if self.other_model:
            return (
                "the attached model answers differently from the one that was calibrated. "
                "Attach that one, or call calibrate(X, y) again."
            )
        return self.flaw

    @cached_property
    def digest(self) -> str:
        """A short hash that tells this fit and calibration from others.

        It covers the calibration scores and the promises, but no cutoff. So it stays the
        same when the monitor adapts the threshold.
        """
        # Little-endian floats give the same bytes on every machine.
        contents = self.rows.confidence.astype("<f8").tobytes()
        aims = self.stated.review_rate, self.stated.error, self.stated.wrong_answers
        caps = [*self.stated.errors, *self.stated.missed]
        others = ascii((*aims, *caps)) + self.variant + self.other_model
        return hashlib.sha256(contents + others.encode()).hexdigest()[:16]

    def for_batch(self, name: str) -> "Calibration":
        """Return the calibration as it first decided a batch, so that a rerun is alike.

        The name "" gives the calibration from before any adapting. A name that is not
        remembered gives the present one.
        """
        cutoffs = dict(self.earlier).get(name)
        return replace(self, **cutoffs) if cutoffs else self

    def adapted(self, recent: Assessment, level: float, batch: str | None) -> "Calibration":
        """Return a copy whose cutoffs reject the least sure share `level` of `recent` rows.

        Each group with enough recent rows gets a cutoff of its own. The copy no longer
        guarantees its review rate. It remembers the present cutoffs under the name of the
        `batch` that the monitor has just checked, so that `for_batch` can restore them.
        """
        present = {name: getattr(self, name) for name in _ADAPTED}
        # The first entry, named "", is the state before any adapting, and is never dropped.
        first_entry, *batch_entries = self.earlier or [("", present)]
        if batch and batch not in dict(batch_entries):
            batch_entries.append((batch, present))
        original = self.for_batch("")

        def cutoff(rows: Assessment) -> Cutoff:
            """Return the rank below which the share `level` of these rows lie."""
            if not 0 < level < 1:
                return ACCEPT_ALL if level <= 0 else REJECT_ALL
            return rows.ranks.at(rows.ranks.order()[int(level * len(rows))])

        groups = [] if recent.group is None else members(recent.group)
        overall = cutoff(recent)
        return replace(
            self,
            threshold=overall.score,
            fallback=overall,
            own_cutoffs=tuple(
                (group, cutoff(recent.take(indices)))
                for group, indices in groups
                if len(indices) >= LEAST_GROUP_SIZE
            ),
            # Every group of the calibration stays known, even if it has no recent rows.
            small_groups=tuple(original.group_thresholds),
            pools=True,
            # At a level of 0 nothing is to be rejected, not even a novel row.
            least_normality=original.least_normality if level > 0 else -np.inf,
            stated=self.stated._replace(is_guaranteed=False, by_group=False),
            is_adapted=True,
            earlier=(first_entry, *batch_entries[-_REMEMBERED:]),
        )

    def cutoffs(self, n_rows: int, groups: np.ndarray | None) -> Ranks:
        """Return the cutoff of each row: that of its group, or else `fallback`."""
        table = np.tile(self.fallback, (n_rows, 1))  # shape (n_rows, 2)
        if groups is not None and (by_group := dict(self.own_cutoffs)):
            for group, indices in members(groups):
                table[indices] = by_group.get(group, self.fallback)
        scores, tiebreaks = table.T
        return Ranks(scores, tiebreaks)

    def thresholds(self, rows: Assessment) -> np.ndarray:
        """Return the least confidence that each row must have."""
        return self.cutoffs(len(rows), rows.group).score

    def is_sure(self, rows: Assessment) -> np.ndarray:
        """Say which rows reach their threshold."""
        return rows.ranks.at_least(self.cutoffs(len(rows), rows.group))

    def is_novel(self, rows: Assessment) -> np.ndarray:
        """Say which rows the novelty detector rejects."""
        if rows.normality is None:
            return np.zeros(len(rows), dtype=bool)
        return rows.normality < self.least_normality

    def passes(self, rows: Assessment) -> np.ndarray:
        """Say which rows get an answer."""
        return self.is_sure(rows) & ~self.is_novel(rows) & ~rows.is_invalid

    def p_values(self, rows: Assessment) -> np.ndarray:
        """Return each row's conformal p-value, among the rows that set its threshold.

        Those are the calibration rows of its own group, or all calibration rows if the row
        is decided by the pooled cutoff. A low value means an unusually low confidence.
        """
        known = self.rows.ranks
        ranks = rows.ranks
        values = known.p_values(ranks)
        if rows.group is not None and self.rows.group is not None:
            known_indices = dict(members(self.rows.group))
            own_cutoffs = dict(self.own_cutoffs)
            for group, indices in members(rows.group):
                if group in own_cutoffs or not self.pools:
                    peers = known.take(known_indices.get(group, []))
                    values[indices] = peers.p_values(ranks.take(indices))
        return values

    def ranking(self, rows: Assessment) -> np.ndarray:
        """Return scores in the order in which a falling coverage would reject the rows."""
        return rows.confidence

    def promises(self) -> Promises:
        """Return what the rule has `stated`, with the error bound if the rows give one.

        Every promise about errors is withdrawn if the bound is void, or if some calibration
        rows have no true label.
        """
        if self.void or self.rows.n_unlabelled:
            return self.stated._replace(
                error=None, is_certified=False, wrong_answers=None, errors=(), missed=()
            )
        if self.bounds_error and self.rows.wrong is not None:
            return self.stated._replace(error=self.error_bound(1 - self.stated.error_level))
        return self.stated

    def error_bound(self, risk: float, missing_at_random: bool = False) -> float:
        """Return a bound on the error of accepted rows, which fails with chance `risk`.

        It is valid only if the cutoffs were set without the true labels. With
        `missing_at_random`, calibration rows that have no true label are left out.
        Otherwise such rows raise an error.
        """
        self.refuse_if_void(missing_at_random)
        rows = self.rows.with_known_truth()
        if rows.wrong is None:
            raise ValueError(
                "error_bound needs the true labels of the calibration rows. Pass y to "
                "fit, or call calibrate(X, y)."
            )
        accepted = self.passes(rows)
        # Rows exactly at a threshold are no fair sample, so the bound treats them apart.
        edges = [rows.ranks.equal(self.cutoffs(len(rows), rows.group))]
        if rows.normality is not None:
            edges.append(rows.normality == self.least_normality)
        # The error of all groups together is at most that of the worst one.
        groups = dict(members(np.zeros(len(rows)) if rows.group is None else rows.group))
        # If the groups are the predictions, the group None holds the rows with no valid
        # label. It has no answers, and would raise the bound to 1.
        predictions = rows.without_replies().prediction
        if None in groups and np.array_equal(np.asarray(rows.group), predictions):
            del groups[None]
        bounds = (
            bound_with_ties(
                rows.wrong[indices],
                accepted[indices],
                [edge[indices] for edge in edges],
                risk=risk / len(groups),
                units=None if rows.unit is None else rows.unit[indices],
            )
            for indices in groups.values()
        )
        return max(bounds, default=1.0)

    def refuse_if_void(self, missing_at_random: bool = False) -> None:
        """Raise a ValueError if the calibration rows cannot bound the error."""
        if self.void:
            raise ValueError(f"There is no error bound: {self.void}")
        if self.rows.n_unlabelled and not missing_at_random:
            raise ValueError(
                f"There is no error bound: {self.rows.n_unlabelled:,} of the "
                f"{len(self.rows):,} calibration rows have no true label, and some "
                "outcomes may be learned of sooner than others. Calibrate on a random "
                "sample that is old enough to have them all. If chance alone decided which "
                "are known, pass missing_at_random=True."
            )

    def warn_of_unseen_groups(self, rows: Assessment) -> None:
        if rows.group is not None:
            seen = self.group_thresholds
            groups = members(rows.group[~rows.is_invalid])
            unseen = [group for group, _ in groups if group not in seen]
            if unseen:
                warn(f"The groups {unseen[:10]} had no calibration rows. {_fate(self)}")


def _fate(calibration: Calibration) -> str:
    """Say what happens to the rows of a group that has no threshold of its own."""
    outcome = "They get the threshold of all groups together."
    if not calibration.pools:
        but = "" if calibration.least_normality == -np.inf else " unless they are novel"
        outcome = f"All their rows are accepted{but}, which keeps the coverage guarantee."
    return f"{outcome} Merge small groups, or calibrate on more of their rows."


def _warn_if_failures_pass(calibration: Calibration) -> None:
    """Warn if so many searches for a counterfactual failed that the threshold fell to 0.

    The rows in question have the confidence 0, so such a threshold accepts them.
    """
    rows = calibration.rows
    if rows.failed is None:
        return
    failed = rows.failed & (rows.confidence == 0)
    if np.any(failed & (calibration.thresholds(rows) == 0)):
        warn(
            f"The search failed for {failed.mean():.1%} of the calibration rows, more than "
            "can be rejected. So the threshold is 0, and rows without a counterfactual "
            "are accepted. Loosen immutable or bounds, raise max_queries, or lower the "
            "coverage."
        )


def _least_normality(normality: np.ndarray | None, rate: Fraction | None) -> float:
    """Return the normality below which a row is rejected as novel, or -inf for no limit.

    A row below it has a conformal p-value of at most `rate` among the calibration rows'
    `normality`. So an ordinary row is rejected with at most that probability.
    """
    if normality is None or rate is None:
        return -np.inf
    n_rejected = int(rate * (len(normality) + 1))
    if n_rejected == 0:
        warn(
            f"No row can be rejected as novel: novelty_rate={float(rate):g} needs at least "
            f"{rows_needed(1 - rate)} calibration rows, and there are {len(normality)}. "
            "Calibrate on more rows, or raise novelty_rate."
        )
        return -np.inf
    return float(np.sort(normality)[n_rejected - 1])
