"""What the rest of the library may ask of a confidence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .._calibration import Assessment
from .._table import Table
from ._measured_search import MeasuredSearch

# From the rows' predictions to the thresholds that their confidences must reach.
Thresholds: TypeAlias = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Capabilities:
    """What a confidence can do beyond `score_samples`. What it cannot do is None.

    Those that return an `Assessment` take one chunk of aligned rows. They never warn,
    because they may run in another process.
    """

    # Before the model is fitted: refuse what cannot work, and spell out default parts,
    # so that they can be seeded.
    prepare: Callable[[Table], None] | None = None
    # Labels and scores in one go.
    assess: Callable[[Table], Assessment] | None = None
    # As `assess`, but a score need only fall on the right side of its threshold.
    stop_early: Callable[[Table, Thresholds], Assessment] | None = None
    # As `assess`, with the distance to each of these classes.
    class_margins: Callable[[Table, np.ndarray], Assessment] | None = None
    # Whether a low score means that the row is close to the boundary.
    is_distance: bool = False
    # Whether `assess` does so little for a row that chunks should be large.
    is_light: bool = False
    # Warn, once for all chunks, of what the assessment met.
    report: Callable[[Assessment], None] | None = None
    # The search that gives reasons.
    search: Callable[[], MeasuredSearch] | None = None
    # By past outcomes, how far each cell of these rows speaks for these predictions.
    outcome_factors: Callable[[Table, np.ndarray], np.ndarray] | None = None
