"""The percentile rule."""

from .._ranks import percentile_cutoff
from ..confidence._base import Evidence
from ._coverage import CoverageRule
from ._cutoffs import ranks_of


class PercentileSelectiveClassifier(CoverageRule):
    """Accept the confidences that the top `coverage` of the calibration rows reach.

    It has the parameters and attributes of `ConformalSelectiveClassifier`, and `cv`.

    Parameters
    ----------
    cv : int, splitter or iterable of splits, default=None
        Set the threshold from out-of-fold scores, then refit on all rows.
        `calibration_size` is then unused, and there is no finite-sample guarantee.
    """

    def _cutoff(self, calibration: Evidence) -> complex:
        return percentile_cutoff(ranks_of(calibration), self._ambiguity_coverage)
