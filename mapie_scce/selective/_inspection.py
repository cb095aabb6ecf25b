"""What the rest of the library may ask of a calibrated classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._calibration import Assessment, Calibration
from .._reference import ModelCheck
from .._saving import saved_as
from .._table import Profile, Schema, Table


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


@dataclass(frozen=True, eq=False)
class Inspection:
    calibration: Calibration
    schema: Schema
    promises: Callable[[], Promises]
    # The columns of the rows that the promises rest on, unless they were sparse.
    profile: Callable[[], Profile | None]
    # The classifier's rule, for other calibration rows.
    calibrate: Callable[[Assessment], Calibration]
    # Check and assess a user's rows, with their true labels.
    assess: Callable[[Table, ArrayLike], Assessment]
    # Assess aligned rows from their predictions and confidences, with no query.
    recall: Callable[[Table, np.ndarray, np.ndarray], Assessment]
    # A copy of the classifier, calibrated on these unlabelled rows.
    recalibrated: Callable[[Assessment, Profile | None], Any]
    # Replay the stored rows, if there are any and a model is attached.
    check_model: Callable[[], ModelCheck | None]
    # Say, with a warning, whether these rows were given to fit.
    warn_if_seen: Callable[[Table], bool]
