"""What the rest of the library may ask of a calibrated classifier."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import ArrayLike

from .._calibration import Assessment, Calibration
from .._table import Table


@dataclass(frozen=True, eq=False)
class Inspection:
    calibration: Calibration
    # The classifier's rule, for other calibration rows.
    calibrate: Callable[[Assessment], Calibration]
    # Check and assess a user's rows, with their true labels.
    assess: Callable[[Table, ArrayLike], Assessment]
    # Say, with a warning, whether these rows were given to fit.
    warn_if_seen: Callable[[Table], bool]
