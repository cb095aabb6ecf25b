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

_TOLERATED_OVERSHOOT = 0.01  # ties may raise the coverage by this much with no warning
_MAX_BATCHES_REMEMBERED = 100  # their cutoffs are kept, for a rerun
# The fields of a calibration that adapting changes.
_ADAPTED_FIELDS = (
    "threshold",
    "fallback",
    "own_cutoffs",
    "small_groups",
    "pools",
    "least_normality",
    "stated",
    "is_adapted",
)

# The size of the grid in `bound_errors`. Each cutoff takes a share of the risk, so a finer
# grid gives looser bounds.
_ROWS_PER_CUTOFF = 100
_LEAST_CUTOFFS = 10
_MAX_CUTOFFS = 100

LEAST_GROUP_SIZE = 30  # rows, for a group to get a threshold of its own


def exact(share: Any, name: str = "coverage") -> Fraction:
    """Return a share as it was typed: 0.55 is 11/20, not the float next to it."""
    check_share(share, name, one_allowed=True)
    return Fraction(str(share))


def rows_needed(coverage: Fraction) -> int:
    """Return the fewest calibration rows with which the conformal rule can reject.

    The lowest of n rows, as a cutoff, accepts a new row with the chance n / (n + 1). This
    is the least n for which that reaches `coverage`. A coverage of 1 needs no rows.
    """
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
    fittable = scores[(scores > 0) & (scores < np.inf)]
    n_zeros = int(np.sum(scores == 0))
    n_to_reject = (1 - coverage) * n - n_zeros  # among the fittable scores
    # No Gamma is fitted if the quantile lies among the zeros or the infinities, or if the
    # fittable scores are all nearly equal.
    has_quantile_inside = 0 < n_to_reject < len(fittable)
    if not has_quantile_inside or np.ptp(fittable) <= 1e-6 * fittable.max():
        return percentile_cutoff(ranks, coverage)

    # Fit on scores scaled to at most 1. The floor keeps a tiny score from becoming 0.
    largest = fittable.max()
    scaled = np.maximum(fittable / largest, 1e-300)
    shape, _, scale = stats.gamma.fit(scaled, floc=0)
    share_to_reject = float(n_to_reject / len(fittable))
    cutoff = largest * stats.gamma.ppf(share_to_reject, shape, scale=scale)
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
    ascending = ranks.order()
    cutoff = ranks.at(ascending[-k])
    n = len(ranks)
    n_accepted = int(np.sum(ranks.at_least(cutoff)))
    n_to_reject = n - k
    if ranks.n_invalid > n_to_reject:
        warn(
            f"The model gave no valid label for {ranks.n_invalid:,} of {n:,} calibration "
            f"rows that share a threshold. So it sends about {ranks.n_invalid / n:.0%} to "
            f"review, and not {1 - k / n:.0%}. Mend the model's prompt, its classes= or "
            "its parse=."
        )
    elif n_accepted - k > _TOLERATED_OVERSHOOT * n:
        # A tiebreak is a hash of the row's values, and is 0 unless ties are being broken.
        remedy = (
            "The tied rows are duplicates, which always share a decision."
            if cutoff.tiebreak
            else "Pass break_ties=True to the classifier to split them."
        )
        warn(
            f"Ties at the threshold raise the coverage of the calibration rows from "
            f"{k / n:.1%} to {n_accepted / n:.1%}. {remedy}"
        )
    return cutoff


def certified_cutoff(rows: Assessment, max_error: float, risk: float) -> Cutoff:
    """Return the lowest cutoff whose error bound is at most `max_error`.

    If there is none, warn and reject every row.
    """
    cutoffs, bounds = bound_errors(rows, risk)
    is_certified = bounds <= max_error
    if np.any(is_certified):
        return cutoffs.take(is_certified).at(0)  # the cutoffs ascend
    # Round up to four decimals, so that the quoted error would work as `max_error`.
    smallest_error = np.ceil(bounds.min() * 1e4) / 1e4
    warn(
        f"Every row is rejected: no threshold certifies max_error={max_error:g}. "
        f"The smallest error that {len(rows)} calibration rows certify "
        f"is {smallest_error:g}. Raise max_error, or calibrate on more rows."
    )
    return REJECT_ALL


def bound_errors(rows: Assessment, risk: float) -> tuple[Ranks, np.ndarray]:
    """Return a grid of cutoffs, ascending, and error bounds that hold for all at once.

    This is Learn-then-Test (Angelopoulos and others, 2021) with Bonferroni's correction:
    each cutoff gets an exact binomial bound at an equal share of the risk. The first cutoff
    accepts every row. Each other lies just above a calibration rank, so that the rows which
    pass it are a fair sample even with ties.
    """
    ranks = rows.ranks
    n = len(rows)
    order = ranks.order()
    # The grid is at evenly spaced ranks. It depends on no label.
    n_cutoffs = int(np.clip(n // _ROWS_PER_CUTOFF, _LEAST_CUTOFFS, _MAX_CUTOFFS))
    positions_in_order = np.arange(1, n_cutoffs) * n // n_cutoffs
    grid = ranks.take(order[positions_in_order])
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
    n_answers = n - n_rejected
    sorted_wrong = np.asarray(rows.wrong)[order]
    # Entry i is the number of errors among the i least sure rows, so the last is the total.
    errors_among_lowest = np.append(0, np.cumsum(sorted_wrong))
    n_errors = errors_among_lowest[-1] - errors_among_lowest[n_rejected]
    # What a row is worth as evidence: less than 1 if a customer's rows err together.
    worth = np.ones(len(cutoffs))
    if rows.unit is not None:
        sorted_customers = rows.unit[order]
        for k, first_answer in enumerate(n_rejected):
            worth[k] = inverse_design_effect(
                sorted_wrong[first_answer:], sorted_customers[first_answer:]
            )
    bounds = upper_bound(worth * n_errors, worth * n_answers, risk / n_cutoffs)
    return cutoffs, bounds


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
    # What the rule promises, before `promises` adds or withdraws the error bound.
    stated: Promises = Promises()  # noqa: RUF009
    bounds_error: bool = False  # whether the cutoffs ignore the labels, as a bound needs
    # Any of these three voids the bound. They come and go independently.
    flaw: str = ""  # a sentence on what is wrong with the rows, if anything
    other_model: str = ""  # a digest of a newly attached model's changed predictions
    is_adapted: bool = False
    profile: Profile | None = None  # of the columns of the rows, unless they were sparse
    variant: str = ""  # what tells it from other calibrations on the same scores
    # Once adapted: pairs of a recent batch's name and the `_ADAPTED_FIELDS` that decided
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
        indices_by_group = {} if rows.group is None else dict(members(rows.group))
        small_groups = [
            group
            for group, indices in indices_by_group.items()
            if len(indices) < least_group_size
        ]
        own_cutoffs = tuple(
            (group, find_cutoff(rows.take(indices)))
            for group, indices in indices_by_group.items()
            if group not in small_groups
        )
        # Where there are no groups at all, every row is decided by the fallback.
        falls_back_on_overall = pools or not indices_by_group
        calibration = cls(
            rows,
            threshold=overall.score,
            fallback=overall if falls_back_on_overall else ACCEPT_ALL,
            own_cutoffs=own_cutoffs,
            small_groups=tuple(small_groups),
            pools=pools,
            least_normality=_least_normality(rows.normality, novelty_rate),
        )
        if small_groups:
            warn(
                f"The groups {small_groups[:10]} have fewer than the {least_group_size} "
                "calibration rows that a threshold needs. "
                f"{_describe_fallback(calibration)}"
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
        # After adapting, `small_groups` may also list groups that have their own cutoff.
        without_own = [group for group in self.small_groups if group not in thresholds]
        return thresholds | dict.fromkeys(without_own, self.fallback.score)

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
        score_bytes = self.rows.confidence.astype("<f8").tobytes()
        aims = self.stated.review_rate, self.stated.error, self.stated.wrong_answers
        caps = [*self.stated.errors, *self.stated.missed]
        # `variant` has facts such as the rule's name. `other_model` marks a changed model.
        description = ascii((*aims, *caps)) + self.variant + self.other_model
        return hashlib.sha256(score_bytes + description.encode()).hexdigest()[:16]

    def for_batch(self, name: str) -> "Calibration":
        """Return the calibration as it first decided a batch, so that a rerun is alike.

        The name "" gives the calibration from before any adapting. A name that is not
        remembered gives the present one.
        """
        fields_by_batch = dict(self.earlier)
        fields = fields_by_batch.get(name)
        return replace(self, **fields) if fields else self

    def adapted(self, recent: Assessment, level: float, batch: str | None) -> "Calibration":
        """Return a copy whose cutoffs reject the least sure share `level` of `recent` rows.

        Each group with enough recent rows gets a cutoff of its own. The copy no longer
        guarantees its review rate. It remembers the present cutoffs under the name of the
        `batch` that the monitor has just checked, so that `for_batch` can restore them.
        """
        present_fields = {name: getattr(self, name) for name in _ADAPTED_FIELDS}
        # The first entry, named "", is the state before any adapting, and is never dropped.
        entries = self.earlier or (("", present_fields),)
        first_entry, *batch_entries = entries
        if batch and batch not in dict(batch_entries):
            batch_entries.append((batch, present_fields))
        original = self.for_batch("")

        def cutoff(rows: Assessment) -> Cutoff:
            """Return the rank below which the share `level` of these rows lie."""
            if not 0 < level < 1:
                return ACCEPT_ALL if level <= 0 else REJECT_ALL
            ranks = rows.ranks
            ascending = ranks.order()
            n_rejected = int(level * len(rows))
            return ranks.at(ascending[n_rejected])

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
            # List every group of the original calibration here, so that each stays known
            # even if it has no recent rows. A cutoff of its own still comes first.
            small_groups=tuple(original.group_thresholds),
            pools=True,
            # At a level of 0 nothing is to be rejected, not even a novel row.
            least_normality=original.least_normality if level > 0 else -np.inf,
            stated=self.stated._replace(is_guaranteed=False, by_group=False),
            is_adapted=True,
            earlier=(first_entry, *batch_entries[-_MAX_BATCHES_REMEMBERED:]),
        )

    def cutoffs(self, n_rows: int, groups: np.ndarray | None) -> Ranks:
        """Return the cutoff of each row: that of its group, or else `fallback`."""
        table = np.tile(self.fallback, (n_rows, 1))  # the columns are score and tiebreak
        cutoff_by_group = dict(self.own_cutoffs)
        if groups is not None and cutoff_by_group:
            for group, indices in members(groups):
                table[indices] = cutoff_by_group.get(group, self.fallback)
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
        calibration_ranks = self.rows.ranks
        new_ranks = rows.ranks
        p_values = calibration_ranks.p_values(new_ranks)
        if rows.group is not None and self.rows.group is not None:
            calibration_indices = dict(members(self.rows.group))
            own_cutoffs = dict(self.own_cutoffs)
            for group, indices in members(rows.group):
                uses_pooled_cutoff = self.pools and group not in own_cutoffs
                if not uses_pooled_cutoff:
                    # A group with no calibration rows has no peers, and the p-value 1.
                    peers = calibration_ranks.take(calibration_indices.get(group, []))
                    p_values[indices] = peers.p_values(new_ranks.take(indices))
        return p_values

    def ranking(self, rows: Assessment) -> np.ndarray:
        """Return a score for each row. As the coverage falls, the lowest go first."""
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
            bound = self.error_bound(risk=1 - self.stated.error_level)
            return self.stated._replace(error=bound)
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
        # `edges` has a mask of such rows for the confidence, and one for the normality.
        cutoffs = self.cutoffs(len(rows), rows.group)
        edges = [rows.ranks.equal(cutoffs)]
        if rows.normality is not None:
            edges.append(rows.normality == self.least_normality)

        # Where there are no groups, all rows form one.
        group_of_row = np.zeros(len(rows)) if rows.group is None else rows.group
        indices_by_group = dict(members(group_of_row))
        # If the groups are the predictions, the group None holds the rows with no valid
        # label. It has no answers, and would raise the bound to 1.
        predictions = rows.without_replies().prediction  # None where there is no label
        if None in indices_by_group and np.array_equal(group_of_row, predictions):
            del indices_by_group[None]
        # The error of all groups together is at most that of the worst one. The groups
        # share the risk, so that their bounds all hold at once.
        bounds = (
            bound_with_ties(
                rows.wrong[indices],
                accepted[indices],
                [edge[indices] for edge in edges],
                risk=risk / len(indices_by_group),
                units=None if rows.unit is None else rows.unit[indices],
            )
            for indices in indices_by_group.values()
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
        """Warn if some of these rows belong to a group that had no calibration rows."""
        if rows.group is not None:
            seen = self.group_thresholds
            # A row with no valid label is rejected whatever its group, so it is left out.
            groups = members(rows.group[~rows.is_invalid])
            unseen = [group for group, _ in groups if group not in seen]
            if unseen:
                fallback = _describe_fallback(self)
                warn(f"The groups {unseen[:10]} had no calibration rows. {fallback}")


def _describe_fallback(calibration: Calibration) -> str:
    """Say what happens to the rows of a group that has no threshold of its own."""
    outcome = "They get the threshold of all groups together."
    if not calibration.pools:
        rejects_novel = calibration.least_normality != -np.inf
        but = " unless they are novel" if rejects_novel else ""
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
    # A new row is equally likely to take each of the n + 1 places among the calibration
    # rows. So it falls below the k-th lowest with a chance of at most k / (n + 1).
    k = int(rate * (len(normality) + 1))
    if k == 0:
        warn(
            f"No row can be rejected as novel: novelty_rate={float(rate):g} needs at least "
            f"{rows_needed(1 - rate)} calibration rows, and there are {len(normality)}. "
            "Calibrate on more rows, or raise novelty_rate."
        )
        return -np.inf
    return float(np.sort(normality)[k - 1])
