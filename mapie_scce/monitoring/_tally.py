"""Counts of a batch's rows, and the tests that compare them with the known rows'."""

import operator
import warnings
from typing import NamedTuple

import numpy as np

from .._calibration._bounds import chance_of_change, chance_of_rise
from .._calibration._calibration import Calibration
from .._saving._parts import saved_as
from .._table._containers import count_rows, is_sparse
from .._table._encoded import Encoded
from .._table._hashing import hash_rows
from .._table._profile import Profile, sample_rows
from .._table._reading import read_table
from .._table._schema import Schema
from .._utils._types import Table
from ..explanation._wording import show_value
from ._decisions import Decisions
from ._report import Alarm


@saved_as("tally")
class Tally(NamedTuple):
    n_rows: int
    n_below: int  # rejected by the threshold
    n_unclear: int  # perhaps so too
    labels: np.ndarray  # rows per predicted class, then those of any other label
    cells: np.ndarray  # sampled rows per column and bin

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, self, other))


def review_alarms(
    tally: Tally, calibration: Calibration, risk: float, scope: str
) -> list[Alarm]:
    """Test the share of rows below the threshold against that at calibration."""
    n, n_known = tally.n_rows, len(calibration.rows)
    known = int(np.sum(~calibration.passes(calibration.rows)))
    # Each further threshold lets one calibration row pass that a new row could not match.
    most = min(known + len(calibration.own_cutoffs), n_known)
    rise = chance_of_rise(tally.n_below, n, most, n_known)
    fall = chance_of_rise(n - tally.n_below - tally.n_unclear, n, n_known - known, n_known)
    if 2 * min(rise, fall) > risk:
        return []
    text = (
        f"The threshold sends {tally.n_below / n:.1%} of {scope} to review, against "
        f"{known / n_known:.1%} at calibration. If the model and the columns are right, "
        "recalibrate: monitor.recalibrated(), or calibrate on recent rows."
    )
    return [Alarm("review_rate", None, text)]


def prediction_alarms(
    tally: Tally, calibration: Calibration, classes: np.ndarray, risk: float, scope: str
) -> list[Alarm]:
    """Test each label's share against that at calibration."""
    n, n_known = tally.n_rows, len(calibration.rows)
    known = [np.sum(calibration.rows.prediction == label) for label in classes]
    known.append(n_known - sum(known))
    chances = [
        chance_of_change(now, n, before, n_known)
        for now, before in zip(tally.labels, known, strict=True)
    ]
    k = int(np.argmin(chances))
    if chances[k] * len(classes) > risk:
        return []
    label = (
        show_value(classes.tolist()[k]) if k < len(classes) else "a label unknown to fit"
    )
    text = (
        f"The model gives {label} to {tally.labels[k] / n:.1%} of {scope}, against "
        f"{known[k] / n_known:.1%} at calibration. If the model and the columns are right, "
        "the rows have changed: calibrate on recent ones, with their outcomes."
    )
    return [Alarm("predictions", None, text)]


def tally_of(
    X: Table, decided: Decisions, schema: Schema, profile: Profile | None
) -> tuple[Encoded | None, Tally]:
    """Return a sample of the batch's rows, and the batch's counts."""
    sample, cells = None, np.zeros((1, 1), int)
    if profile and count_rows(X) and not is_sparse(X):
        sample = Encoded(schema, reread(schema, sample_rows(X)))
        cells = profile.count(profile.codes_of(sample))
    labels = np.bincount(decided.labels, minlength=len(decided.classes) + 1)
    n_below = int(decided.below.sum())
    return sample, Tally(len(decided), n_below, decided.n_unclear, labels, cells)


def reread(schema: Schema, X: Table) -> Table:
    """Read rows as `decide` did, without repeating its warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # decide has given them
        return read_table(schema, X, "Monitor")


def key_of_rows(sample: Encoded | None, n_rows: int) -> int:
    """Return a hash of the batch's rows, whatever their order, or 0 if there is none."""
    if not sample or len(sample.codes) < n_rows:  # a mere sample depends on the order
        return 0
    return int(hash_rows(sample.codes, 0).sum())
