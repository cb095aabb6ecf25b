"""From assessed rows to their decisions, and to the queue that goes to a person.

An *answer* is an accepted row. The *queue* holds the rejected rows, and the *spot checks*:
random answers that are reviewed too, to measure the error. `spot_checks` is their number if
it is an integer, and each answer's chance of being drawn if it is a float. A *capacity*
fixes the length of the queue, and overrules the threshold. A row is *invalid* if the model
gave no valid label for it, and *novel* if a detector finds it unlike the known rows.
"""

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
        # A polars column has one type, so an invalid reply such as "error" would turn
        # numeric labels into text. It becomes None instead.
        if container_of(given) == "polars" and invalid.any():
            predictions = np.where(invalid, np.array(None), columns["prediction"])
            columns = columns | {"prediction": predictions}
        return output_table(columns, given, index)

    def causes(self) -> list[Cause | None]:
        """Return why each row goes to review, or None for a row that gets an answer."""
        # Start from the confidence's own reason for doubting each row.
        possible_causes = self.rows.causes
        causes = [possible_causes[position] for position in self.rows.cause_positions]
        # The decision overrides that reason if the row is novel, has no valid label, or
        # only fills up the queue. A regressor's decisions have no column "cause".
        overriding = {cause.name: cause for cause in (NOVEL, INVALID, CAPACITY)}
        for i, name in enumerate(self.columns.get("cause", ())):
            causes[i] = overriding.get(name, causes[i])
        pairs = zip(causes, self.columns["accepted"], strict=True)
        return [None if accepted else cause for cause, accepted in pairs]


def decide_rows(calibration: Calibration, rows: Assessment) -> Decided:
    """Decide each row by its threshold, and return the columns that `decide` shows."""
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
        **rows.columns,  # any that the confidence adds
    }
    return Decided(columns, rows)


def queue_length(capacity: float | None, spot_checks: float, n_rows: int) -> int | None:
    """Check the arguments of `triage`, and return the capacity as a number of rows."""
    if not _is_chance(spot_checks):
        check_scalar(spot_checks, "spot_checks", Integral, min_val=0)
    elif spot_checks != 0:  # a chance of 0.0 is fine, though `check_share` refuses it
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
    """Draw the spot checks, and return the decisions and the indices of the queued rows.

    The decisions gain the column `spot_check`. With a `length`, just enough of the most
    urgent rows are rejected for the queue to have that length, whatever the threshold says.
    The queue lists the rejected rows by urgency, and then the spot checks.

    `tiebreak` has a float for each row, which is a hash of the row's values.
    """
    rows = decided.rows
    ranks = Ranks.of(calibration.ranking(rows), tiebreak)
    order = _order_by_urgency(ranks, rows.group, calibration.is_novel(rows))
    # Move the invalid rows to the front, since False sorts before True.
    is_valid = ~rows.is_invalid[order]
    order = order[np.argsort(is_valid, kind="stable")]

    # The bits of the rows' hashes give the seed. So a rerun of this batch draws the same
    # spot checks, and another batch draws others.
    seed = int(tiebreak.view(np.uint64).sum())
    rng = np.random.default_rng(seed)
    if _is_chance(spot_checks):
        n_checks = _draw_number_of_checks(
            spot_checks, decided.columns["accepted"], length, rng
        )
    else:
        n_checks = int(spot_checks)

    if length is not None:
        room = length - n_checks  # for rejected rows
        n_invalid = rows.is_invalid.sum()
        if n_invalid > room:
            warn(
                f"The queue overflows its capacity of {length:,} rows: the model gave no "
                f"valid label for {n_invalid:,}, such as "
                f"{rows.prediction[rows.is_invalid].tolist()[0]!r}, and those can get no "
                "answer. If it had an outage, run the batch again."
            )
        n_rejected = max(room, n_invalid)
        decided = _reject_only(order[:n_rejected], decided)

    accepted_in_order = decided.columns["accepted"][order]
    rejected_indices = order[~accepted_in_order]
    answer_indices = order[accepted_in_order]
    n_answers = len(answer_indices)
    check_indices = rng.choice(answer_indices, min(n_checks, n_answers), replace=False)
    is_spot_check = np.bincount(check_indices, minlength=len(rows)) > 0
    decided = decided.with_columns(spot_check=is_spot_check)
    if _is_chance(spot_checks):
        # Record each answer's chance, which shows that the batch was sampled even if no
        # answer was drawn.
        chance = spot_checks
        if n_checks == length:
            # The checks fill the whole queue, so the capacity may have cut them short. The
            # chance is then the share of the answers that was drawn.
            chance = len(check_indices) / max(n_answers, 1)
        decided = decided.with_columns(check_chance=np.full(len(rows), chance))
    return decided, np.append(rejected_indices, check_indices)


def _is_chance(spot_checks: float) -> bool:
    """Say whether `spot_checks` is a chance, which is a float, and not a count."""
    return isinstance(spot_checks, float | np.floating)


def _draw_number_of_checks(
    chance: float, accepted: np.ndarray, length: int | None, rng: np.random.Generator
) -> int:
    """Return a random number of spot checks, such that each answer has this `chance`.

    `accepted` is a mask over the whole batch, and `length` is the queue's capacity, if any.
    """
    if length is None:
        return int(rng.binomial(accepted.sum(), chance))
    # With a capacity, the number of answers depends on the number of checks. What is fixed
    # is the number of answers that nobody sees. Toss a coin for one answer after another,
    # until that many have gone unchecked: the number of checks is negative binomial.
    n_unseen = len(accepted) - length
    if n_unseen <= 0:
        return 0
    if chance == 1:  # no answer would ever go unchecked, so the checks fill the queue
        return length
    n_checks = int(rng.negative_binomial(n_unseen, 1 - chance))
    return min(n_checks, length)


def _cause_names(rows: Assessment, accepted: np.ndarray, novel: np.ndarray) -> np.ndarray:
    """Return the name of each row's cause of rejection, or "" if the row is accepted.

    An invalid label comes before novelty, and both before the confidence's own cause.
    """
    confidence_names = [cause.name for cause in rows.causes]
    names = np.array([*confidence_names, NOVEL.name, INVALID.name, ""], dtype=object)
    novel_position, invalid_position, blank_position = -3, -2, -1  # in `names`
    positions = np.select(
        [accepted, rows.is_invalid, novel],
        [blank_position, invalid_position, novel_position],
        default=rows.cause_positions,
    )
    return names[positions]


def _order_by_urgency(
    ranks: Ranks, groups: np.ndarray | None, novel: np.ndarray
) -> np.ndarray:
    """Return the row indices, with novel rows first, and otherwise from the least sure.

    With `groups`, rows are compared by their quantile within their own group. So a queue of
    any length takes about the same share of each group.
    """
    order = ranks.order()
    # `quantiles` and `is_ordinary` follow `order`, so a group's `positions` ascend in rank.
    quantiles = np.zeros(len(order))
    if groups is not None:
        for _, positions in members(groups[order]):
            quantiles[positions] = (np.arange(len(positions)) + 0.5) / len(positions)
    is_ordinary = ~novel[order]
    # `lexsort` sorts by its last key first, and is stable: equal quantiles keep `order`.
    return order[np.lexsort([quantiles, is_ordinary])]


def _reject_only(rejected: np.ndarray, decided: Decided) -> Decided:
    """Return decisions that reject the rows at the indices `rejected`, and no others."""
    columns, rows = decided
    accepted = np.bincount(rejected, minlength=len(rows)) == 0  # a mask of all other rows
    novel = columns["cause"] == NOVEL.name
    if np.any(novel & accepted):
        warn(
            f"{np.sum(novel & accepted)} novel rows get an answer, because {novel.sum()} "
            f"are novel and the queue has room for {len(rejected)}. Check the table, or "
            "raise capacity."
        )
    causes = _cause_names(rows, accepted, novel)
    # A row that passed its threshold is rejected only to fill the queue. Say so, unless
    # the confidence has a more specific cause for it than its usual one.
    passed_threshold = columns["accepted"]
    usual_cause = rows.causes[0].name
    causes[passed_threshold & (causes == usual_cause)] = CAPACITY.name
    return decided.with_columns(accepted=accepted, cause=causes)
