"""From assessed rows to their decisions, and to the queue that goes to a person."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from .._table._containers import container_of, output_table
from .._utils._checks import check_share, warn
from .._utils._types import Table
from ._assessment import CAPACITY, INVALID, NOVEL, Assessment, Cause, Ranks, members
from ._calibration import Calibration


class Decided(NamedTuple):
    """The columns of the table of decisions, and the assessment behind them."""

    columns: dict[str, np.ndarray]
    rows: Assessment

    def take(self, indices: np.ndarray) -> "Decided":
        columns = {name: values[indices] for name, values in self.columns.items()}
        return Decided(columns, self.rows.take(indices))

    def with_columns(self, **columns: np.ndarray) -> "Decided":
        return Decided(self.columns | columns, self.rows)

    def to_table(self, given: Table, index: pd.Index | None = None) -> Table:
        """Return the table of decisions, in the table type of the `given` rows."""
        columns = self.columns
        invalid = self.rows.is_invalid
        # A polars column has one type, so "error" would turn numeric labels into text.
        if container_of(given) == "polars" and invalid.any():
            predictions = np.where(invalid, np.array(None), columns["prediction"])
            columns = columns | {"prediction": predictions}
        return output_table(columns, given, index)

    def causes(self) -> list[Cause | None]:
        """Return each row's cause with its words, or None if it gets an answer."""
        causes = [self.rows.causes[position] for position in self.rows.cause_positions]
        others = {cause.name: cause for cause in (NOVEL, INVALID, CAPACITY)}
        for i, name in enumerate(self.columns.get("cause", ())):
            causes[i] = others.get(name, causes[i])
        pairs = zip(causes, self.columns["accepted"], strict=True)
        return [None if accepted else cause for cause, accepted in pairs]


def decide_rows(calibration: Calibration, rows: Assessment) -> Decided:
    """Decide each row by its threshold."""
    calibration.warn_of_unseen_groups(rows)
    accepted = calibration.passes(rows)
    found = np.zeros(len(rows), dtype=bool) if rows.found is None else rows.found
    columns = {
        "prediction": rows.prediction,
        "accepted": accepted,
        "confidence": rows.confidence,
        "threshold": calibration.thresholds(rows),
        "p_value": calibration.p_values(rows),
        "counterfactual_found": found,
        "cause": _cause_names(rows, accepted, calibration.is_novel(rows)),
        **rows.columns,
    }
    return Decided(columns, rows)


def queue_length(capacity: float | None, spot_checks: float, n_rows: int) -> int | None:
    """Check the arguments of `triage`, and return the capacity as a number of rows."""
    if not _is_chance(spot_checks):
        check_scalar(spot_checks, "spot_checks", Integral, min_val=0)
    elif spot_checks:
        check_share(spot_checks, "spot_checks, unless it is an integer,", one_allowed=True)
    if capacity is None:
        return None
    if isinstance(capacity, float | np.floating):
        check_share(capacity, "capacity, unless it is an integer,", one_allowed=True)
        length = round(capacity * n_rows)
    else:
        length = check_scalar(capacity, "capacity", Integral, min_val=0)
    if not _is_chance(spot_checks) and spot_checks > length:
        raise ValueError(
            f"spot_checks={spot_checks} exceeds capacity={capacity}, which includes them "
            f"and comes to {length} rows. Lower the first, or raise the second."
        )
    return length


def fill_queue(
    calibration: Calibration,
    decided: Decided,
    tiebreak: np.ndarray,
    length: int | None,
    spot_checks: float,
) -> tuple[Decided, np.ndarray]:
    """Return the decisions with `spot_check`, fitted to the queue's `length` if it has one.

    Also return the queue's rows: the rejected ones by urgency, and then the spot checks.
    """
    rows = decided.rows
    ranks = Ranks.of(calibration.ranking(rows), tiebreak)
    order = _order_by_urgency(ranks, rows.group, calibration.is_novel(rows))
    order = order[np.argsort(~rows.is_invalid[order], kind="stable")]
    # Seeded by the batch: a rerun draws the same rows, and another night others.
    rng = np.random.default_rng(int(tiebreak.view(np.uint64).sum()))
    n_checks = int(spot_checks)
    if _is_chance(spot_checks):
        n_checks = _draw_number(spot_checks, decided.columns["accepted"], length, rng)
    if length is not None:
        room = length - n_checks
        n_invalid = rows.is_invalid.sum()
        if n_invalid > room:
            warn(
                f"The queue overflows its capacity of {length:,} rows: the model gave no "
                f"valid label for {n_invalid:,}, such as "
                f"{rows.prediction[rows.is_invalid].tolist()[0]!r}, and those can get no "
                "answer. If it had an outage, run the batch again."
            )
        decided = _reject_only(order[: max(room, n_invalid)], decided)
    answered = decided.columns["accepted"][order]
    checked = rng.choice(order[answered], min(n_checks, answered.sum()), replace=False)
    decided = decided.with_columns(spot_check=np.bincount(checked, minlength=len(rows)) > 0)
    if _is_chance(spot_checks):
        # A batch in which no answer was drawn is sampled all the same, so note the chance.
        is_capped = n_checks == length
        chance = len(checked) / max(answered.sum(), 1) if is_capped else spot_checks
        decided = decided.with_columns(check_chance=np.full(len(rows), chance))
    return decided, np.append(order[~answered], checked)


def _is_chance(spot_checks: float) -> bool:
    return isinstance(spot_checks, float | np.floating)


def _draw_number(
    chance: float, accepted: np.ndarray, length: int | None, rng: np.random.Generator
) -> int:
    """Return how many answers are checked, if each has this chance."""
    if length is None:
        return int(rng.binomial(accepted.sum(), chance))
    # A capacity fixes the number of rows that nobody sees. Draw until that many are passed.
    n_unseen = len(accepted) - length
    if n_unseen <= 0:
        return 0
    if chance == 1:
        return length
    return min(int(rng.negative_binomial(n_unseen, 1 - chance)), length)


def _cause_names(rows: Assessment, accepted: np.ndarray, novel: np.ndarray) -> np.ndarray:
    causes = (*rows.causes, NOVEL, INVALID)
    names = np.array([*(cause.name for cause in causes), ""], dtype=object)
    chosen = np.select(
        [accepted, rows.is_invalid, novel], [-1, -2, -3], rows.cause_positions
    )
    return names[chosen]


def _order_by_urgency(
    ranks: Ranks, groups: np.ndarray | None, novel: np.ndarray
) -> np.ndarray:
    """Put novel rows first, and the others by their rank within their group."""
    order = ranks.order()
    shares = np.zeros(len(order))
    if groups is not None:
        for _, indices in members(groups[order]):
            shares[indices] = (np.arange(len(indices)) + 0.5) / len(indices)
    return order[np.lexsort([shares, ~novel[order]])]


def _reject_only(rejected: np.ndarray, decided: Decided) -> Decided:
    """Return decisions by which these rows are rejected, and no others."""
    columns, rows = decided
    accepted = np.bincount(rejected, minlength=len(rows)) == 0
    novel = columns["cause"] == NOVEL.name
    if np.any(novel & accepted):
        warn(
            f"{np.sum(novel & accepted)} novel rows get an answer, because {novel.sum()} "
            f"are novel and the queue has room for {len(rejected)}. Check the table, or "
            "raise capacity."
        )
    causes = _cause_names(rows, accepted, novel)
    causes[columns["accepted"] & (causes == rows.causes[0].name)] = CAPACITY.name
    return decided.with_columns(accepted=accepted, cause=causes)
