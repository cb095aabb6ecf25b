"""Apply a rule to the calibration rows, overall or by group, and look its cutoffs up."""

from typing import Any

import numpy as np

from .._estimator import forget
from .._messages import warn
from .._ranks import as_ranks, p_values
from ..confidence._base import Evidence
from ._groups import members

ATTRIBUTES = ("threshold_", "group_thresholds_", "band_")


def ranks_of(evidence: Evidence) -> np.ndarray:
    return as_ranks(evidence["confidence"], evidence.get("tiebreak", 0.0))


def subset(evidence: Evidence, rows: np.ndarray) -> Evidence:
    return {name: values[rows] for name, values in evidence.items()}


def set_cutoffs(rule: Any) -> None:
    calibration = rule._calibration
    pooled = rule._cutoff(calibration)
    rule.threshold_ = pooled.real
    forget(rule, "group_thresholds_")
    own: dict[Any, complex] = {}
    if "group" in calibration:
        small = []
        for group, rows in members(calibration["group"]):
            if len(rows) >= rule._least_group_size:
                own[group] = rule._cutoff(subset(calibration, rows))
            else:
                small.append(group)
        other = getattr(rule, "_small_group_cutoff", pooled)
        if small:
            warn(
                f"The groups {small[:10]} have fewer than the {rule._least_group_size} "
                f"calibration rows that a threshold needs. {_fate(rule)}"
            )
        rule.group_thresholds_ = {group: cutoff.real for group, cutoff in own.items()}
        rule.group_thresholds_ |= dict.fromkeys(small, other.real)
        pooled = other
    # Pairs of floats, to keep the saved state to the plainest types.
    rule._own_cutoffs = [(group, c.real, c.imag) for group, c in own.items()]
    rule._other_cutoff = (pooled.real, pooled.imag)
    _warn_if_failures_pass(rule)


def look_up(rule: Any, groups: np.ndarray) -> np.ndarray:
    cutoffs = np.full(len(groups), complex(*rule._other_cutoff))
    if own := {group: complex(*cutoff) for group, *cutoff in rule._own_cutoffs}:
        for group, rows in members(groups):
            cutoffs[rows] = own.get(group, cutoffs[rows[0]])
    return cutoffs


def cutoffs_of(rule: Any, evidence: Evidence) -> np.ndarray:
    """Return each row's cutoff, and warn of groups that calibration never saw."""
    if "group" in evidence:
        groups = [group for group, _ in members(evidence["group"])]
        if unseen := [group for group in groups if group not in rule.group_thresholds_]:
            warn(f"The groups {unseen[:10]} had no calibration rows. {_fate(rule)}")
    return look_up(rule, evidence.get("group", evidence["prediction"]))


def p_values_of(rule: Any, evidence: Evidence) -> np.ndarray:
    """Rank each row among the calibration rows that set its threshold."""
    known, ranks = ranks_of(rule._calibration), ranks_of(evidence)
    values = p_values(known, ranks)
    if "group" in evidence:
        peers = dict(members(rule._calibration["group"]))
        pools = not hasattr(rule, "_small_group_cutoff")
        for group, rows in members(evidence["group"]):
            own = known[peers.get(group, [])]
            if not pools or len(own) >= rule._least_group_size:
                values[rows] = p_values(own, ranks[rows])
    return values


def _fate(rule: Any) -> str:
    outcome = (
        "All their rows are accepted, which keeps the coverage guarantee."
        if hasattr(rule, "_small_group_cutoff")
        else "They get the threshold of all groups together."
    )
    return f"{outcome} Merge small groups, or calibrate on more of their rows."


def _warn_if_failures_pass(rule: Any) -> None:
    calibration = rule._calibration
    failed = calibration.get("failed", False) & (calibration["confidence"] == 0)
    cutoffs = look_up(rule, calibration.get("group", calibration["prediction"]))
    if np.any(failed & (cutoffs.real == 0)):
        warn(
            f"The search failed for {failed.mean():.1%} of the calibration rows, more than "
            "can be rejected. So the threshold is 0, and rows without a counterfactual "
            "are accepted. Loosen immutable or bounds, raise max_queries, or lower the "
            "coverage."
        )
