"""The percentile rule."""

from .._calibration import Assessment, Cutoff, percentile_cutoff
from ._coverage import CoverageRule


class PercentileSelectiveClassifier(CoverageRule):
    """Accept the confidences that the top `coverage` of the calibration rows reach.

    It has the parameters and attributes of `ConformalSelectiveClassifier`, and `cv`.

    Parameters
    ----------
    cv : int, splitter or iterable of splits, default=None
        Set the threshold from out-of-fold scores, then refit on all rows.
        `calibration_size` is then unused, and there is no finite-sample guarantee.
    """

    def _cutoff(self, rows: Assessment) -> Cutoff:
        return percentile_cutoff(rows.ranks, self._ambiguity_coverage)
