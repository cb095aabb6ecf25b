"""A rule applied to calibration rows. It knows no model and no estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .._saving import saved_as
from .._utils import warn
from ._assessment import Assessment
from ._cutoffs import conformal_cutoff, rows_needed
from ._error_bound import bound_with_ties
from ._groups import members
from ._ranks import ACCEPT_ALL, Cutoff, Ranks


@saved_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """Decides assessed rows, by group where they have groups."""

    rows: Assessment
    threshold: float = np.nan  # of all rows together
    fallback: Cutoff = ACCEPT_ALL  # for rows whose group has no cutoff of its own
    own_cutoffs: tuple[tuple[Any, Cutoff], ...] = ()
    small_groups: tuple[Any, ...] = ()
    pools: bool = True  # whether `fallback` is the cutoff of all rows together
    least_normality: float = -np.inf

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
        """Find the cutoffs. Small and unseen groups are pooled, or else accepted."""
        overall = find_cutoff(rows)
        groups = {} if rows.group is None else dict(members(rows.group))
        small = [group for group, own in groups.items() if len(own) < least_group_size]
        calibration = cls(
            rows,
            overall.score,
            overall if pools or not groups else ACCEPT_ALL,
            tuple((g, find_cutoff(rows.take(groups[g]))) for g in groups if g not in small),
            tuple(small),
            pools,
            _least_normality(rows.normality, novelty_rate),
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
        return cls.from_rows(rows, lambda own: conformal_cutoff(own.ranks, coverage))

    @property
    def group_thresholds(self) -> dict[Any, float]:
        own = {group: cutoff.score for group, cutoff in self.own_cutoffs}
        return own | dict.fromkeys(self.small_groups, self.fallback.score)

    def cutoffs(self, n_rows: int, groups: np.ndarray | None) -> Ranks:
        """Return the cutoff of each row."""
        table = np.tile(self.fallback, (n_rows, 1))
        if groups is not None and (own := dict(self.own_cutoffs)):
            for group, rows in members(groups):
                table[rows] = own.get(group, self.fallback)
        return Ranks(*table.T)

    def thresholds(self, rows: Assessment) -> np.ndarray:
        return self.cutoffs(len(rows), rows.group).score

    def is_sure(self, rows: Assessment) -> np.ndarray:
        return rows.ranks.reach(self.cutoffs(len(rows), rows.group))

    def is_novel(self, rows: Assessment) -> np.ndarray:
        if rows.normality is None:
            return np.zeros(len(rows), dtype=bool)
        return rows.normality < self.least_normality

    def passes(self, rows: Assessment) -> np.ndarray:
        return self.is_sure(rows) & ~self.is_novel(rows)

    def p_values(self, rows: Assessment) -> np.ndarray:
        """Rank each row among the calibration rows that set its threshold."""
        known, ranks = self.rows.ranks, rows.ranks
        values = known.p_values(ranks)
        if rows.group is not None and self.rows.group is not None:
            peers, own = dict(members(self.rows.group)), dict(self.own_cutoffs)
            for group, at in members(rows.group):
                if group in own or not self.pools:
                    values[at] = known.take(peers.get(group, [])).p_values(ranks.take(at))
        return values

    def error_bound(self, risk: float) -> float:
        """Bound the error of accepted rows, if the cutoffs were set without labels."""
        rows = self.rows.with_known_truth()
        if rows.wrong is None:
            raise ValueError(
                "error_bound needs the true labels of the calibration rows. Pass y to "
                "fit, or call calibrate(X, y)."
            )
        accepted = self.passes(rows)
        edges = [rows.ranks.equal(self.cutoffs(len(rows), rows.group))]
        if rows.normality is not None:
            edges.append(rows.normality == self.least_normality)
        # The error of all groups together is at most that of the worst one.
        groups = dict(members(np.zeros(len(rows)) if rows.group is None else rows.group))
        return max(
            bound_with_ties(
                rows.wrong[at],
                accepted[at],
                [edge[at] for edge in edges],
                risk / len(groups),
            )
            for at in groups.values()
        )

    def warn_of_unseen_groups(self, rows: Assessment) -> None:
        if rows.group is not None:
            seen = self.group_thresholds
            if unseen := [group for group, _ in members(rows.group) if group not in seen]:
                warn(f"The groups {unseen[:10]} had no calibration rows. {_fate(self)}")


def _fate(calibration: Calibration) -> str:
    outcome = "They get the threshold of all groups together."
    if not calibration.pools:
        but = "" if calibration.least_normality == -np.inf else " unless they are novel"
        outcome = f"All their rows are accepted{but}, which keeps the coverage guarantee."
    return f"{outcome} Merge small groups, or calibrate on more of their rows."


def _warn_if_failures_pass(calibration: Calibration) -> None:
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
    """Return the score under which a row's conformal p-value is at most `rate`."""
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
